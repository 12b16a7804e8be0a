//! Changes that complete immediately, without an operation: those made through the control endpoint,
//! and those that Azure makes itself.

use serde_json::Value;

use super::operation::Verb;
use super::{Arm, Caller, NEWEST_VERSION, Stored, rules};
use crate::Resource;
use crate::entra::DEFAULT_TENANT;
use crate::id::Id;
use crate::json::Json;
use crate::kinds;
use crate::wire::{Failure, Outcome};

impl Arm {
    /// What a GET of the newest API version would return.
    pub(crate) fn show(&self, id: &Id) -> Option<Value> {
        self.store
            .get(id)
            .map(|stored| self.render(stored, NEWEST_VERSION))
    }

    pub(crate) fn resources_in<'a>(
        &'a self,
        scope: &Id,
    ) -> impl Iterator<Item = Resource> + use<'a> {
        self.store
            .get(scope)
            .into_iter()
            .chain(self.store.below(scope))
            .map(|stored| Resource {
                cloud: self.cloud,
                id: stored.id.to_string(),
                resource_type: stored.type_name(),
                body: self.render(stored, NEWEST_VERSION),
            })
    }

    pub(crate) fn put_now(&mut self, id: &Id, body: &Value) -> Outcome<Value> {
        self.atomically(|arm| {
            arm.check_writable(id)?;
            arm.provision(id, body, DEFAULT_TENANT)
        })?;
        Ok(self.show(id).unwrap_or_default())
    }

    /// Creates or updates a resource on behalf of another one, as AKS does with a pool's scale set.
    pub(crate) fn provision(&mut self, id: &Id, body: &Value, tenant: &str) -> Outcome {
        let planted = id.group().map(|_| &kinds::PLANTED);
        let kind = kinds::of(id)
            .or(planted)
            .ok_or_else(|| Failure::not_simulated(format_args!("the type of {id}")))?;
        let members = self.atomically(|arm| {
            arm.find_container(id)?;
            arm.write(kind, id, body, &Caller::internal(tenant))
        })?;
        for id in &members {
            self.store.edit(id, |stored| {
                if stored.operation.is_none() {
                    "Succeeded".clone_into(&mut stored.state);
                }
            });
        }
        self.renew_etag(kind, id);
        self.apply_effects(Verb::Update, &members)
    }

    pub(crate) fn edit_now(&mut self, id: &Id, patch: &Value) -> Outcome<Value> {
        if !patch.is_object() {
            return Err(Failure::bad_request(
                "InvalidRequestContent",
                "A patch must be an object.",
            ));
        }
        let mut patch = patch.clone();
        let state = patch.remove("properties.provisioningState");
        self.change_now(id, |stored| {
            stored.body.merge(&patch);
            if let Some(Value::String(state)) = state {
                stored.state = state;
            }
        })?;
        Ok(self.show(id).unwrap_or_default())
    }

    /// Edits a stored resource, and applies the side effects of an update.
    pub(crate) fn change_now(&mut self, id: &Id, change: impl FnOnce(&mut Stored)) -> Outcome {
        let stored = self.find(id)?;
        self.atomically(|arm| {
            arm.store.edit(id, change);
            arm.renew_etag(stored.kind, id);
            // If an operation is running, it applies the side effects when it ends.
            if stored.operation.is_some() {
                Ok(())
            } else {
                arm.apply_effects(Verb::Update, std::slice::from_ref(id))
            }
        })
    }

    pub(crate) fn set_tags(&mut self, id: &Id, tags: Value) -> Outcome {
        rules::check_tags(&tags)?;
        let kind = self.find(id)?.kind;
        self.store.edit(id, |stored| stored.body.set("tags", tags));
        self.renew_etag(kind, id);
        Ok(())
    }

    pub(crate) fn delete_now(&mut self, id: &Id) -> Outcome {
        let stored = self.find(id)?;
        (stored.kind.before_delete)(self, &stored)?;
        self.erase_unused(id)?;
        self.renew_etag(stored.kind, id);
        Ok(())
    }
}
