//! Writing: from a client's body to stored resources, and taking them away again.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Arm, Caller, Stored, rules};
use crate::digest::{fingerprint, guid};
use crate::id::Id;
use crate::json::{Json, is_empty, member};
use crate::kinds::{Child, Form, Kind, Place, Unlisted};
use crate::wire::{Failure, Outcome, require};

/// A resource on its way into the store, for its kind to complete or refuse.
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
        let mark = self.store.mark();
        let mut written = Vec::new();
        self.write_tree(kind, id, sent, caller, &mut written)?;
        // Only now, since children refer to their siblings.
        for id in &written {
            let stored = self.find(id)?;
            rules::check_references(self, &stored, mark)?;
            (stored.kind.check)(self, &stored)?;
        }
        rules::check_nothing_in_use_is_gone(self, mark)?;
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
            None => self.blank(kind, id, caller)?,
        };
        new.body = self.understood(&new, sent, caller);
        rules::check_place(&mut new, old.as_deref())?;
        take_secrets(&mut new);
        if kind.place != Place::Parent {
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

    fn blank(&mut self, kind: &'static Kind, id: &Id, caller: &Caller) -> Outcome<Stored> {
        kind.naming.check(id.name())?;
        // What contains a resource keeps its casing, whatever this request's URL had.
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

    /// The body that results from `sent`, before defaults.
    fn understood(&self, current: &Stored, sent: &Value, caller: &Caller) -> Value {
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
        if let Some(replaced_whole) = kind.absent_keeps {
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
                is_sent || caller.api_version.as_str() < version
            }
            Unlisted::Kept => false,
        };
        for stored in self.store.of_kind(parent, child.kind) {
            if erases && listed.iter().all(|(id, _)| *id != stored.id) {
                self.erase(&stored.id);
            }
        }
        // Nothing promises that AKS keeps the order of pools, so no client may come to rely on it.
        if child.form == Form::Flat {
            listed.reverse();
        }
        listed
            .iter()
            .try_for_each(|(id, body)| self.write_tree(child.kind, id, body, caller, written))
    }

    /// Removes a resource, all below it, and whatever else goes with those.
    pub(crate) fn erase(&mut self, id: &Id) {
        let Some(top) = self.store.get(id) else {
            return;
        };
        let doomed: Vec<_> = [top]
            .into_iter()
            .chain(self.store.below(id))
            .cloned()
            .collect();
        for stored in &doomed {
            self.store.remove(&stored.id);
        }
        for stored in &doomed {
            (stored.kind.erased)(self, stored);
        }
    }

    /// Erases, unless something that stays would be left referring to what goes.
    pub(super) fn erase_unused(&mut self, id: &Id) -> Outcome {
        let mark = self.store.mark();
        self.atomically(|arm| {
            arm.erase(id);
            rules::check_nothing_in_use_is_gone(arm, mark)
        })
    }

    /// Gives a resource a new ETag, and its family too where they share one.
    pub(super) fn retag(&mut self, kind: &Kind, id: &Id) {
        let owner = if kind.etag == crate::kinds::Etag::Family {
            id.root()
        } else {
            id.clone()
        };
        self.store.edit(&owner, |stored| stored.etag = guid());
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
