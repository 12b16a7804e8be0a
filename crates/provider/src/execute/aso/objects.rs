//! The ASO objects of one owner: finding, creating, updating and pausing them.

use std::sync::Arc;

use capz_api::aso::{self, Policy};
use capz_api::names::annotation::{MAY_CREATE, OWNER, OWNERSHIP};
use capz_api::names::label::{CLUSTER_NAME, WATCH_FILTER};
use capz_arm::ArmId;
use capz_json::text;
use capz_plan::children;
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::ChildObject;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy, Owner, annotating};
use capz_plan::ownership::{Basis, ClusterId, OwnershipRecord};
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::clusterctl_move;
use crate::context::Context;
use crate::error::ReconcileError;
use crate::execute::aso::claim::claim_early;
use crate::scope::Scope;

pub(crate) struct OwnedAsoObjects<'a> {
    pub(crate) ctx: &'a Context,
    pub(crate) pass: &'a ReconcileContext,
    pub(crate) owner: &'a Arc<Object>,
    /// The cache of the owner's kind.
    pub(crate) cache: &'a Cache,
    pub(crate) cluster: &'a str,
    /// Whether the owner's Cluster or Namespace is being deleted.
    pub(crate) is_ending: bool,
}

/// What is known about the resource of a new ASO object.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// It may be created if it is missing.
    Unblocked,
    /// It needs something that is not ready, so for now it is only read.
    Blocked,
    /// It exists under this ID, and is ours.
    Claimed(&'a ArmId),
}

/// An ASO object that exists.
#[derive(Clone)]
pub(crate) struct LiveObject {
    pub(crate) cache: Cache,
    pub(crate) object: Arc<Object>,
    /// The same as JSON, in the version that its cache holds.
    pub(crate) value: Value,
}

/// The group, version and kind of a planned object.
pub(crate) fn type_of(object: &Value) -> GroupVersionKind {
    let (group, version) = capz_json::split_api_version(text(&object["apiVersion"]));
    GroupVersionKind::gvk(group, version, text(&object["kind"]))
}

pub(crate) fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

impl<'a> OwnedAsoObjects<'a> {
    pub(crate) fn of(scope: &'a Scope) -> Self {
        Self {
            ctx: scope.ctx,
            pass: scope.pass,
            owner: &scope.object,
            cache: scope.cache,
            cluster: &scope.cluster_name,
            is_ending: scope.is_ending(),
        }
    }

    pub(crate) fn cluster_id(&self) -> ClusterId {
        ClusterId::new(self.owner.namespace(), self.cluster)
    }

    pub(super) fn default_policy(&self) -> DefaultPolicy {
        self.ctx.default_policy(self.pass, self.owner.namespace())
    }

    /// What the owner annotation says about `owner`, an object of this cluster.
    pub(super) fn as_owner(&self, owner: &Object) -> Owner {
        Owner {
            kind: owner.kind.to_string(),
            name: owner.name().to_owned(),
            cluster: self.cluster.to_owned(),
        }
    }

    /// Whether the owner generates its ASO objects, rather than embedding the user's.
    pub(crate) fn generates(&self) -> bool {
        self.as_owner(self.owner).generates()
    }

    /// The object of this type and name, whoever controls it.
    pub(crate) async fn find(
        &self,
        type_: &GroupVersionKind,
        name: &str,
    ) -> Result<Option<LiveObject>, Error> {
        let Some(cache) = self.ctx.aso_objects_if_served(type_).await? else {
            return Ok(None);
        };
        let found = self.pass.get(&cache, self.owner.namespace(), name);
        Ok(found.map(|object| LiveObject::new(&cache, object)))
    }

    /// The owner's members: the ASO objects of these types that it controls.
    pub(crate) async fn members(
        &self,
        types: &[GroupVersionKind],
    ) -> Result<Vec<LiveObject>, Error> {
        let mut members: Vec<LiveObject> = Vec::new();
        for type_ in types {
            let Some(cache) = self.ctx.aso_objects_if_served(type_).await? else {
                continue;
            };
            for object in self.pass.owned_by(&cache, self.owner) {
                // One kind may be listed in several versions.
                if self.is_owner_of(&object)
                    && members.iter().all(|it| it.object.uid() != object.uid())
                {
                    members.push(LiveObject::new(&cache, object));
                }
            }
        }
        Ok(members)
    }

    /// Whether the owner reference, or failing that the owner annotation, names this owner.
    /// A restore from a backup drops owner references. So does the garbage collector in a foreground
    /// deletion, from an object whose ASO parent is still there.
    fn is_owner_of(&self, object: &Object) -> bool {
        let note = || json!(self.as_owner(self.owner)).to_string();
        let is_noted = || object.annotation(OWNER) == Some(&note());
        object.is_controlled_by(self.owner) || object.controller().is_none() && is_noted()
    }

    /// Whether the owner may change the object. Any other is the user's, or another cluster's.
    pub(crate) fn controls(&self, member: &LiveObject) -> bool {
        let object = &member.object;
        // What upstream or an earlier release made has only these marks.
        let is_marked = || {
            capz_plan::takeover::has_legacy_label(&object.metadata.expanded(), self.cluster)
                || object.label(CLUSTER_NAME) == Some(self.cluster)
                    && object.annotation(children::GENERATED).is_some()
        };
        self.is_owner_of(object) || object.controller().is_none() && is_marked()
    }

    /// Whether a new object only reads its resource until that has proved to be missing or ours. Our
    /// own operator makes sure of that by itself, but generated objects start so for any operator.
    fn needs_initial_skip(&self, wanted: &Value) -> bool {
        let default = self.default_policy();
        Policy::of(wanted).is_none()
            && (self.generates()
                || self.ctx.is_external(wanted) && default.policy == Policy::Manage)
    }

    pub(crate) async fn create(
        &self,
        wanted: &Value,
        start: Start<'_>,
    ) -> Result<LiveObject, ReconcileError> {
        let claimed = match start {
            Start::Claimed(id) => Some(id),
            Start::Unblocked | Start::Blocked => None,
        };
        let cache = self.ctx.aso_objects(&type_of(wanted)).await?;
        let mut wanted = self.as_stored(&cache, wanted)?;
        let has_initial_skip = claimed.is_none() && self.needs_initial_skip(&wanted);
        if has_initial_skip {
            drop_exports(&mut wanted);
        }
        let mut object = children::recorded(&wanted);
        let identity = json!({
            "apiVersion": wanted["apiVersion"],
            "kind": wanted["kind"],
            "metadata": {"namespace": self.owner.namespace(), "name": name_of(&wanted), "ownerReferences": [self.owner.as_owner(true)]},
        });
        capz_json::combine(&mut object, identity);
        let unclaimed = || annotating(OWNERSHIP, &OwnershipRecord::default());
        capz_json::combine(&mut object, claimed.map_or_else(unclaimed, claiming));
        if has_initial_skip {
            capz_json::combine(&mut object, children::with_policy(Policy::Skip));
            if matches!(start, Start::Unblocked) && !self.ctx.is_external(&object) {
                object["metadata"]["annotations"][MAY_CREATE] = "true".into();
            }
        }
        self.add_owner_metadata(&cache, &mut object).await;
        let is_skipped = Policy::of(&object) == Some(Policy::Skip);
        if is_skipped && !self.ctx.is_external(&object) {
            claim_early(self.ctx, self.pass, &mut object).await;
        }
        Ok(LiveObject::new(&cache, cache.create(&object).await?))
    }

    /// The patch that records who owns the object's resource, if that has just become known.
    pub(crate) async fn ownership_patch(
        &self,
        member: &LiveObject,
        wanted: &Value,
    ) -> Result<Option<Value>, Error> {
        let is_external = self.ctx.is_external(&member.value);
        // An external operator would take our `manage` for the user's, and let it override `skip`.
        let is_held = is_external && !self.default_policy().policy.may_write();
        if is_held
            || !self.needs_initial_skip(wanted)
            || !(is_external || children::has_initial_skip(&member.value))
        {
            return Ok(None);
        }
        let evidence = self.evidence(member).await?;
        Ok(evidence
            .and_then(|it| children::ownership_patch(&member.value, &it.view(), is_external)))
    }

    /// Takes control of an object and updates it to `wanted`.
    pub(crate) async fn update(
        &self,
        member: &mut LiveObject,
        wanted: &Value,
    ) -> Result<(), ReconcileError> {
        self.recover(member).await?;
        if member.object.is_deleting() || member.view().delete_action().is_some() {
            return Ok(());
        }
        let owners = member.object.owners_with(self.owner.as_owner(true));
        let mut patch = json!({"metadata": {"ownerReferences": owners}});
        if !children::awaits_status(&member.value) {
            // One patch, so that the operator never sees the earlier policy with the earlier spec.
            let mut wanted = self.as_stored(&member.cache, wanted)?;
            let ownership = self.ownership_patch(member, &wanted).await?;
            let policy = ownership.as_ref().and_then(Policy::of);
            let will_write = policy.is_some_and(Policy::may_write);
            let is_undecided = member.view().has_initial_skip() && !will_write;
            // Until the resource exists there is nothing to export, and no reason for a write.
            let is_early = !member.view().exists()
                && member.value["spec"]["operatorSpec"].is_null()
                && !self.ctx.is_external(&member.value);
            if self.needs_initial_skip(&wanted) && (is_undecided || is_early) {
                drop_exports(&mut wanted);
            }
            if self.ctx.is_external(&member.value) {
                children::omit_cluster_tag(&mut wanted, &member.value);
            }
            let parts = [
                children::resume(&member.value),
                Some(children::patch(&member.value, &wanted)),
                ownership,
            ];
            for part in parts.into_iter().flatten() {
                capz_json::combine(&mut patch, part);
            }
            if will_write && member.view().has_initial_skip() && self.generates() {
                children::drop_managed_fields(&mut patch);
            }
        }
        self.add_owner_metadata(&member.cache, &mut patch).await;
        Ok(member.patch(&patch).await?)
    }

    /// `wanted` with the annotations that it inherits, and in the cache's version, which saves the API
    /// server a call to the conversion webhook.
    fn as_stored(&self, cache: &Cache, wanted: &Value) -> Result<Value, NotReady> {
        let object = children::with_inherited(wanted, |key| self.owner.annotation(key));
        let api_version = &cache.resource().api_version;
        if object["apiVersion"] == *api_version {
            return Ok(object);
        }
        Ok(aso::convert(object, api_version)?)
    }

    /// Adds the owner annotation and the owner's watch filter label, and checks that `clusterctl move`
    /// would find the object.
    async fn add_owner_metadata(&self, cache: &Cache, object: &mut Value) {
        capz_json::combine(object, annotating(OWNER, &self.as_owner(self.owner)));
        if let Some(filter) = self.owner.label(WATCH_FILTER) {
            let label = json!({"metadata": {"labels": {WATCH_FILTER: filter}}});
            capz_json::combine(object, label);
        }
        clusterctl_move::check_crd(self.ctx, cache.resource(), self.owner).await;
    }

    pub(crate) async fn pause(&self, types: &[GroupVersionKind]) -> Result<(), Error> {
        for mut member in self.members(types).await? {
            // Under `skip` the object would go at once, and its resource be left behind for good.
            if !member.object.is_deleting() {
                member.patch(&children::pause(&member.value)).await?;
            }
        }
        Ok(())
    }

    /// Marks the owner's objects as those of a cluster that is being deleted.
    pub(crate) async fn mark_ending(&self, types: &[GroupVersionKind]) -> Result<(), Error> {
        let mark = json!({"metadata": {"annotations": {children::CLUSTER_DELETING: "true"}}});
        for mut member in self.members(types).await? {
            member.patch(&mark).await?;
        }
        Ok(())
    }

    /// Whether an object is ready for its present spec. The message names the object.
    pub(crate) fn readiness(&self, member: &LiveObject) -> Readiness {
        children::readiness(&member.value, self.usable(member), || {
            let claimed_by = member
                .object
                .annotation(aso::annotation::OPERATOR_NAMESPACE);
            let is_left_over = !self.ctx.settings.external_operator
                && self.ctx.is_external(&member.value)
                && claimed_by == Some(&self.ctx.settings.own_namespace);
            let left_over = is_left_over.then(|| format!(
                "its CRD now belongs to another Azure Service Operator; to hand the object over, remove its annotation {}",
                aso::annotation::OPERATOR_NAMESPACE
            ));
            self.ctx.bundled_aso.notice(self.pass).or(left_over)
        })
    }

    /// An object as a planner takes it.
    pub(crate) fn view<'m>(&self, member: &'m LiveObject) -> ChildObject<'m> {
        let usable = self.usable(member);
        ChildObject {
            value: &member.value,
            is_controlled: self.controls(member),
            is_ready: usable.is_ok()
                && !member.object.is_deleting()
                && aso::is_ready(&member.value),
            usable,
        }
    }
}

impl LiveObject {
    pub(crate) fn new(cache: &Cache, object: Arc<Object>) -> Self {
        Self {
            cache: cache.clone(),
            value: object.value(),
            object,
        }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} {}", self.object.kind, self.object.name())
    }

    pub(crate) fn view(&self) -> AsoObject<'_> {
        AsoObject(&self.value)
    }

    /// The values of its resource that are not as its spec says, and are left so.
    pub(crate) fn remaining(&self) -> Option<String> {
        let ready = aso::Ready::of(&self.value).filter(|it| it.ready && !it.message.is_empty())?;
        Some(format!("{}: {}", self.label(), ready.message))
    }

    /// The other ASO objects that have claimed the same Azure resource.
    pub(crate) fn others_for_resource(&self) -> Vec<Self> {
        let claimants = self
            .view()
            .id()
            .map(|id| self.cache.by_resource_id(id.as_str()));
        let is_other = |other: &Arc<Object>| other.uid() != self.object.uid();
        let others = claimants.into_iter().flatten().filter(is_other);
        others.map(|other| Self::new(&self.cache, other)).collect()
    }

    pub(crate) async fn patch(&mut self, patch: &Value) -> Result<(), Error> {
        if capz_json::effective(&self.value, patch).is_some() {
            self.object = self.cache.patch(&self.object, patch).await?;
            self.value = self.object.value();
        }
        Ok(())
    }

    pub(crate) async fn delete(&self) -> Result<(), Error> {
        self.cache.delete(&self.object).await
    }
}

/// The patch that claims an existing resource for an object, and records it as created by us.
pub(crate) fn claiming(id: &ArmId) -> Value {
    let mut patch = annotating(OWNERSHIP, &OwnershipRecord::from(Basis::Created));
    let claim =
        json!({"finalizers": [aso::FINALIZER], "annotations": {aso::annotation::RESOURCE_ID: id}});
    capz_json::combine(&mut patch, json!({"metadata": claim}));
    patch
}

/// Removes `spec.operatorSpec`: an operator exports even under `skip`, and the resource may be another's.
fn drop_exports(wanted: &mut Value) {
    if let Some(Value::Object(spec)) = wanted.get_mut("spec") {
        spec.remove("operatorSpec");
    }
}
