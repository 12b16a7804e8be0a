//! Executes the steps for the ASO objects that an owner generates.

use std::collections::HashMap;

use capz_api::conditions::Reason;
use capz_api::names::annotation::OWNER;
use capz_api::names::label::CLUSTER_NAME;
use capz_plan::children::{self, Child, Key};
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::{ObjectStep, Observed};
use capz_plan::ownership::object::{AsoObject, Owner};
use capz_plan::ownership::survey::DeletionScope;
use capz_runtime::{Error, Object};
use kube::core::GroupVersionKind;

use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects, Start};
use crate::execute::aso::removal::Remover;
use crate::scope::Scope;

pub(crate) struct AsoApplier<'a> {
    scope: &'a Scope<'a>,
    owned: OwnedAsoObjects<'a>,
    /// Every type that is generated for the owner.
    types: Vec<GroupVersionKind>,
}

impl<'a> AsoApplier<'a> {
    pub(crate) fn new(scope: &'a Scope, types: Vec<GroupVersionKind>) -> Self {
        Self {
            scope,
            owned: OwnedAsoObjects::of(scope),
            types,
        }
    }

    /// Takes the steps of a plan, and adds their results to `observed`.
    ///
    /// `seen` is the version of an object that the planner saw. If the object has changed since, the
    /// plan may be stale, and the pass ends with a conflict.
    pub(crate) async fn execute(
        &self,
        steps: &[ObjectStep],
        seen: Option<(&Key, Option<&LiveObject>)>,
        observed: &mut Observed,
    ) -> Result<(), Error> {
        for step in steps {
            let readiness = self.scope.readiness_of(self.take(step, seen).await)?;
            observed.objects.insert(step.key().clone(), readiness);
        }
        Ok(())
    }

    async fn take(
        &self,
        step: &ObjectStep,
        seen: Option<(&Key, Option<&LiveObject>)>,
    ) -> Result<(), ReconcileError> {
        match step {
            ObjectStep::Apply { child, unmet_need } => {
                let found = match seen.filter(|(key, _)| **key == child.key) {
                    Some((_, seen)) => seen.cloned(),
                    None => self.find(&child.key).await?,
                };
                self.apply(child, found, unmet_need.as_deref()).await
            }
            ObjectStep::Delete(key) => {
                let mut members = self.of_kind(key.kind).await?;
                members.retain(|member| member.object.name() == key.name);
                let (mut remover, deletion_scope) = (Remover::default(), DeletionScope::default());
                remover.remove(&self.owned, members, &deletion_scope).await
            }
        }
    }

    /// The objects of these kinds that we have generated. Upstream kept some that had left the spec, and a
    /// takeover is no reason to delete those.
    ///
    /// A kind that cannot be listed only postpones its own deletions, so that error is given beside the rest.
    pub(crate) async fn generated(
        &self,
        kinds: &[(&'static str, &str)],
    ) -> Result<(Vec<Key>, Readiness), Error> {
        let (mut keys, mut readiness) = (Vec::new(), Ok(()));
        for (kind, _) in kinds {
            match self.of_kind(kind).await {
                Ok(members) => {
                    let generated = members.iter().filter(|member| member.view().is_owned());
                    keys.extend(generated.map(|member| Key {
                        kind,
                        name: member.object.name().to_owned(),
                    }));
                }
                Err(error) => readiness = self.scope.readiness_of(Err(error.into()))?,
            }
        }
        Ok((keys, readiness))
    }

    async fn of_kind(&self, kind: &str) -> Result<Vec<LiveObject>, Error> {
        let types = Vec::from_iter(self.types.iter().filter(|it| it.kind == kind).cloned());
        self.owned.members(&types).await
    }

    /// The cluster's object for `key`.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<LiveObject>, Error> {
        let Some(type_) = self.type_of(key) else {
            return Ok(None);
        };
        self.owned.find(type_, &self.resolve(key).await?).await
    }

    fn type_of(&self, key: &Key) -> Option<&GroupVersionKind> {
        self.types.iter().find(|type_| type_.kind == key.kind)
    }

    /// The name of the cluster's object for `key`. It is upstream's, unless another cluster's object has
    /// that. A user's own object of that name is used.
    async fn resolve(&self, key: &Key) -> Result<String, Error> {
        let OwnedAsoObjects {
            ctx, pass, owner, ..
        } = self.owned;
        let cache = match self.type_of(key) {
            Some(type_) => ctx.aso_objects_if_served(type_).await?,
            None => None,
        };
        let Some(cache) = cache else {
            return Ok(key.name.clone());
        };
        let (namespace, second) = (owner.namespace(), key.second_name(self.owned.cluster));
        let is_taken = || {
            let first = pass.get(&cache, namespace, &key.name);
            first.is_some_and(|it| self.is_another_clusters(&it))
        };
        if cache.peek(namespace, &second).is_none() && !is_taken() {
            return Ok(key.name.clone());
        }
        pass.get(&cache, namespace, &second);
        Ok(second)
    }

    fn is_another_clusters(&self, object: &Object) -> bool {
        let is_other = |cluster: &str| !cluster.is_empty() && cluster != self.owned.cluster;
        let noted = object
            .annotation(OWNER)
            .and_then(|it| serde_json::from_str(it).ok());
        match noted.or_else(|| AsoObject(&object.value()).owner()) {
            Some(owner) => !Owner::generates(&owner) || is_other(&owner.cluster),
            None => {
                object.annotation(children::GENERATED).is_some()
                    && object.label(CLUSTER_NAME).is_some_and(is_other)
            }
        }
    }

    async fn apply(
        &self,
        child: &Child,
        found: Option<LiveObject>,
        unmet_need: Option<&str>,
    ) -> Result<(), ReconcileError> {
        let owned = &self.owned;
        let mut names = HashMap::new();
        for key in child.owner_key().into_iter().chain([child.key.clone()]) {
            names.insert(key.clone(), self.resolve(&key).await?);
        }
        let mut wanted =
            children::of_cluster(&child.named(|key| names[key].clone()), owned.cluster);
        let member = match found {
            Some(member) if !owned.controls(&member) => member,
            Some(mut member) if let Some(need) = unmet_need => {
                owned.recover(&mut member).await?;
                let settled = owned.ownership_patch(&member, &wanted).await?;
                if let Some(settled) = settled.filter(|_| member.view().exists()) {
                    member.patch(&settled).await?;
                }
                let waiting =
                    NotReady::info(Reason::Creating, format!("{}: {need}", member.label()));
                return owned.readiness(&member).map_err(|_| waiting.into());
            }
            Some(mut member) => {
                // `spec.owner` is immutable, and the name of the owner's object may have changed since.
                let owner = &member.value["spec"]["owner"];
                if owner["name"].is_string() {
                    wanted["spec"]["owner"] = owner.clone();
                }
                owned.update(&mut member, &wanted).await?;
                member
            }
            None => {
                self.await_needs(child).await?;
                let start = unmet_need.map_or(Start::Unblocked, |_| Start::Blocked);
                owned.create(&wanted, start).await?
            }
        };
        self.scope.remaining.lock().extend(member.remaining());
        let policy = member.view().policy(&owned.default_policy());
        let owner = format!("{} {}", owned.owner.kind, owned.owner.name());
        let explain = |why| children::for_generated_object(why, member.view(), policy, &owner);
        Ok(owned.readiness(&member).map_err(explain)?)
    }

    async fn await_needs(&self, child: &Child) -> Result<(), ReconcileError> {
        for key in &child.needs {
            let needed = self.find(key).await?;
            if needed.is_none_or(|needed| self.owned.readiness(&needed).is_err()) {
                let message = format!("waiting for {} {}", key.kind, key.name);
                return Err(NotReady::info(Reason::Creating, message).into());
            }
        }
        Ok(())
    }
}
