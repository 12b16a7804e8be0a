//! Turns request bodies into stored resources, and removes stored resources.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Arm, Caller, Stored, rules};
use crate::Contrary;
use crate::digest::{fingerprint, guid};
use crate::id::Id;
use crate::json::{Json, is_empty, member};
use crate::kinds::{Child, Form, Kind, LocationRule, Unlisted};
use crate::wire::{Failure, Outcome, require};

/// A resource that is about to be stored. Its kind's `admit` function completes or refuses it.
pub(crate) struct Draft<'a> {
    pub(crate) arm: &'a mut Arm,
    pub(crate) caller: &'a Caller,
    /// The body as the client sent it.
    pub(crate) sent: &'a Value,
    pub(crate) old: Option<Arc<Stored>>,
    pub(crate) new: Stored,
    /// Whether it came inside its parent's body.
    pub(crate) embedded: bool,
}

impl Arm {
    /// Stores a resource with its children, and returns their IDs, its own first. The caller rolls
    /// back on failure.
    pub(super) fn write(
        &mut self,
        kind: &'static Kind,
        id: &Id,
        sent: &Value,
        caller: &Caller,
    ) -> Outcome<Vec<Id>> {
        let savepoint = self.store.savepoint();
        let mut written = Vec::new();
        self.write_tree(kind, id, sent, caller, &mut written)?;
        // References are checked after all children are stored, since children refer to their siblings.
        for id in &written {
            let stored = self.find(id)?;
            rules::check_references(self, &stored, savepoint)?;
            (stored.kind.check)(self, &stored)?;
        }
        rules::check_nothing_in_use_is_gone(self, savepoint)?;
        Ok(written)
    }

    fn write_tree(
        &mut self,
        kind: &'static Kind,
        id: &Id,
        sent: &Value,
        caller: &Caller,
        written: &mut Vec<Id>,
    ) -> Outcome {
        let old = self.store.get(id).cloned();
        let mut new = match &old {
            Some(old) => Stored::clone(old),
            None => self.new_resource(kind, id, caller)?,
        };
        new.body = self.normalised_body(&new, sent, caller);
        rules::check_location(&mut new, old.as_deref())?;
        take_secrets(&mut new);
        if kind.location != LocationRule::Parent {
            for (name, value) in self.settings.policy_tags(id) {
                *member(member(&mut new.body, "tags"), &name) = value.into();
            }
        }
        new.body.fill((kind.defaults)());
        new.body.fill(json!({"properties": {}}));
        let mut draft = Draft {
            arm: self,
            caller,
            sent,
            old,
            new,
            embedded: !written.is_empty(),
        };
        (kind.admit)(&mut draft)?;
        let Draft { old, new, .. } = draft;
        rules::check_body(&new, old.as_deref())?;

        let id = new.id.clone();
        written.push(id.clone());
        self.store.put(new);
        kind.children
            .iter()
            .try_for_each(|child| self.write_children(&id, child, sent, caller, written))
    }

    fn new_resource(&mut self, kind: &'static Kind, id: &Id, caller: &Caller) -> Outcome<Stored> {
        kind.naming.check(id.name())?;
        // The parent's part of the ID keeps its stored casing, whatever the casing in this request's
        // URL.
        let parent = id.parent();
        let parent = self
            .store
            .get(&parent)
            .map_or(parent, |stored| stored.id.clone());
        self.last_rank += 1;
        Ok(Stored {
            id: if std::ptr::eq(kind, &crate::kinds::PLANTED) {
                id.clone()
            } else {
                kind.id_in(&parent, id.name())
            },
            kind,
            body: json!({}),
            state: "Succeeded".to_owned(),
            operation: None,
            etag: guid(),
            uid: guid(),
            rank: self.last_rank,
            tenant: caller.tenant.clone(),
            secrets: Default::default(),
            notes: Value::Null,
        })
    }

    /// Builds the body to store from `sent`, before defaults: drops ignored and unknown properties, and
    /// keeps the read-only ones.
    fn normalised_body(&self, current: &Stored, sent: &Value, caller: &Caller) -> Value {
        let kind = current.kind;
        let mut body = sent.clone();
        body.drop_nulls();
        let children = kind.children.iter().map(|child| child.path);
        let ignored = [
            "id",
            "name",
            "type",
            "etag",
            "eTag",
            "systemData",
            "properties.eTag",
            "properties.provisioningState",
        ];
        for path in children
            .chain(ignored)
            .chain(kind.read_only.iter().copied())
        {
            body.remove(path);
        }
        if let Some(schema) = kind.schema {
            schema.prune(
                &mut body,
                &caller.api_version,
                &self.settings.known_properties(&current.id),
            );
        }
        if let Some(replaced_whole) = kind.keeps_omitted {
            let mut kept = current.body.clone();
            for path in replaced_whole.iter().filter(|path| body.has(path)) {
                kept.remove(path);
            }
            body.fill(kept);
        }
        for path in kind
            .read_only
            .iter()
            .chain(&["systemData"])
            .filter(|path| current.body.has(path))
        {
            body.set(path, current.body.at(path).clone());
        }
        body
    }

    fn write_children(
        &mut self,
        parent: &Id,
        child: &Child,
        sent: &Value,
        caller: &Caller,
        written: &mut Vec<Id>,
    ) -> Outcome {
        let is_sent = sent.has(child.path);
        require(
            !is_sent || sent.at(child.path).is_array(),
            "InvalidRequestFormat",
            format!("{} must be a list.", child.path),
        )?;
        let mut listed: Vec<(Id, Value)> = Vec::new();
        for item in sent.items(child.path) {
            let name = item.at("name").as_str().map_or_else(
                || Id::from(item.text("id")).name().to_owned(),
                str::to_owned,
            );
            child.kind.naming.check(&name)?;
            let id = child.kind.id_in(parent, &name);
            require(
                listed.iter().all(|(other, _)| *other != id),
                "DuplicateResourceName",
                format!("{} lists '{name}' twice.", child.path),
            )?;
            listed.push((id, child.body_of(item)));
        }
        let erases = match child.unlisted {
            Unlisted::Erased => true,
            Unlisted::KeptWithoutListSince(version) => {
                let is_contrary = child.path.ends_with("extensionProfile.extensions")
                    && (self.settings).is_contrary(parent, Contrary::ErasesOmittedExtensions);
                is_sent || is_contrary || caller.api_version.as_str() < version
            }
            Unlisted::Kept => false,
        };
        for stored in self.store.of_kind(parent, child.kind) {
            if erases && listed.iter().all(|(id, _)| *id != stored.id) {
                self.erase(&stored.id);
            }
        }
        // AKS does not promise to keep the order of pools. Reversing it exposes clients that rely on
        // the order.
        if child.form == Form::Flat {
            listed.reverse();
        }
        listed
            .iter()
            .try_for_each(|(id, body)| self.write_tree(child.kind, id, body, caller, written))
    }

    /// Removes a resource, everything below it, and the resources that are deleted along with those.
    pub(crate) fn erase(&mut self, id: &Id) {
        let Some(top) = self.store.get(id) else {
            return;
        };
        let to_delete: Vec<_> = [top]
            .into_iter()
            .chain(self.store.below(id))
            .cloned()
            .collect();
        for stored in &to_delete {
            self.store.remove(&stored.id);
        }
        for stored in &to_delete {
            (stored.kind.after_delete)(self, stored);
        }
    }

    /// Like `erase`, but fails if a remaining resource still uses one of the removed ones.
    pub(super) fn erase_unused(&mut self, id: &Id) -> Outcome {
        let savepoint = self.store.savepoint();
        self.atomically(|arm| {
            arm.erase(id);
            rules::check_nothing_in_use_is_gone(arm, savepoint)
        })
    }

    /// Gives a resource a new ETag. Where a parent and its children share one, all of them get it.
    pub(super) fn renew_etag(&mut self, kind: &Kind, id: &Id) {
        let owner = if kind.etag == crate::kinds::Etag::SharedWithChildren {
            id.root()
        } else {
            id.clone()
        };
        self.store.edit(&owner, |stored| stored.etag = guid());
        if let crate::kinds::Etag::Aks(_) = kind.etag {
            for child in kind.children {
                for pool in self.store.of_kind(id, child.kind) {
                    self.store.edit(&pool.id, |stored| stored.etag = guid());
                }
            }
        }
    }
}

impl Child {
    /// The child's own body, from its entry in the parent's list.
    fn body_of(&self, item: &Value) -> Value {
        let mut body = item.clone();
        if self.form != Form::Flat {
            return body;
        }
        body.remove("name");
        json!({"properties": body})
    }
}

/// Moves write-only values out of the body. One that is absent keeps its earlier value.
fn take_secrets(new: &mut Stored) {
    for path in new.kind.secrets {
        if let Some(secret) = new.body.remove(path).filter(|secret| !is_empty(secret)) {
            new.secrets
                .insert((*path).to_owned(), fingerprint(&secret.to_string()));
        }
    }
}

impl Draft<'_> {
    /// The resource that contains this one.
    pub(crate) fn parent(&self) -> Outcome<Arc<Stored>> {
        self.arm.find(&self.new.id.parent())
    }

    /// Refuses the write with a 400 unless `holds`.
    pub(crate) fn require(
        &self,
        holds: bool,
        code: &str,
        problem: impl std::fmt::Display,
    ) -> Outcome {
        if holds {
            Ok(())
        } else {
            Err(Failure::bad_request(
                code,
                format!("{}: {problem}.", self.new.id.name()),
            ))
        }
    }
}
