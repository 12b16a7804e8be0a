//! Preserves the ownership records of an owner's ASO objects when objects are lost, renamed,
//! transferred to another owner or deleted.

use std::sync::Arc;

use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::names::annotation::{ADOPT_RESOURCES, DELETION, OWNER, OWNERSHIP, PROTECTED_BY};
use capz_arm::ArmId;
use capz_plan::children;
use capz_plan::conditions::Readiness;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::notes::{About, Note};
use capz_plan::ownership::object::{AsoObject, DeleteAction, annotating};
use capz_plan::ownership::{Claim, Evidence, OwnershipRecord, is_adopted};
use capz_runtime::{Error, Key, Object};
use serde_json::{Value, json};

use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects};
use crate::execute::aso::other_claims;
use crate::shared::aso_metadata::metadata_of;

/// The parts of an [`Evidence`].
pub(crate) struct ObjectEvidence {
    id: ArmId,
    claim: Claim,
    record: OwnershipRecord,
    parent: Option<OwnershipRecord>,
    earlier_claim: Option<String>,
}

impl ObjectEvidence {
    pub(crate) fn view(&self) -> Evidence<'_> {
        Evidence {
            id: &self.id,
            claim: &self.claim,
            record: &self.record,
            parent: self.parent.as_ref(),
            earlier_claim: self.earlier_claim.as_deref(),
        }
    }
}

impl OwnedAsoObjects<'_> {
    /// `None` until the service operator has claimed a resource for the object.
    pub(crate) async fn evidence(
        &self,
        member: &LiveObject,
    ) -> Result<Option<ObjectEvidence>, Error> {
        let Some(mut evidence) = self.evidence_without_parent(member) else {
            return Ok(None);
        };
        let is_ours = evidence.record.basis.is_ours();
        if !is_ours && let Some(parent) = evidence.id.parent() {
            let caches = self.ctx.aso_caches().await?;
            let objects = caches
                .iter()
                .flat_map(|it| it.by_resource_id(parent.as_str()));
            let mut metadata = objects.map(|object| metadata_of(&object));
            let ours = metadata.find(|it| AsoObject(it).cluster() == Some(self.cluster_id()));
            evidence.parent = ours.map(|it| AsoObject(&it).record());
        }
        Ok(Some(evidence))
    }

    fn evidence_without_parent(&self, member: &LiveObject) -> Option<ObjectEvidence> {
        let (view, id) = (member.view(), member.view().id()?);
        let mut claim = view.claim();
        if self.generates() {
            claim.generated_by = Some(self.cluster_id());
            claim.is_adopted |= is_adopted(self.owner.annotation(ADOPT_RESOURCES), &id);
        }
        let earlier_claim =
            other_claims::earlier_claim(self.pass, &member.cache, &member.object, &id);
        Some(ObjectEvidence {
            id,
            claim,
            record: view.record(),
            parent: None,
            earlier_claim,
        })
    }

    /// An error if the object only reads a resource that it would need for itself.
    pub(crate) fn usable(&self, member: &LiveObject) -> Readiness {
        if children::has_initial_skip(&member.value)
            && let Some(evidence) = self.evidence_without_parent(member)
        {
            return children::usable(member.view(), &evidence.view());
        }
        Ok(())
    }

    /// Gives an object the record of an earlier one for the same resource.
    pub(super) async fn inherit_record(
        &self,
        member: &mut LiveObject,
        record: &OwnershipRecord,
        policy: Option<&str>,
    ) -> Result<(), Error> {
        let mut patch = annotating(OWNERSHIP, record);
        if member.view().has_initial_skip() && record.basis.is_or_will_be_ours() {
            let is_external = self.ctx.is_external(&member.value);
            capz_json::combine(&mut patch, children::policy_patch(true, is_external));
        }
        if let Some(policy) = policy {
            patch["metadata"]["annotations"][RECONCILE_POLICY] = policy.into();
        }
        member.patch(&patch).await
    }

    /// Repairs an object that is still in the spec. If someone has deleted it, it is released without
    /// its resource, and its replacement inherits its ownership record.
    pub(crate) async fn recover(&self, member: &mut LiveObject) -> Result<(), ReconcileError> {
        if member.object.is_deleting() {
            // The owner's own deletion may be about to follow, and then that decides.
            let key = Key::new("", self.owner.namespace());
            let namespace = self.ctx.namespaces.get_fresh(&key).await?;
            let is_ending = self.is_ending || namespace.is_none_or(|it| it.is_deleting());
            let action = member.view().delete_action();
            let is_decided = matches!(action, Some(DeleteAction::Delete(_) | DeleteAction::Keep));
            if !is_ending && !is_decided {
                self.replace(member).await?;
            }
            return Ok(());
        }
        let id = member.view().id();
        for note in Note::all(self.owner.metadata.annotations.to_map().as_ref()) {
            if let About::Record { record, policy } = &note.about
                && id.as_ref() == Some(&note.id)
                && member.view().delete_action().is_none()
            {
                self.inherit_record(member, record, policy.as_deref())
                    .await?;
                let patch = Note::removing(&note.id);
                self.cache.patch(self.owner, &patch).await?;
                return Err(Error::Superseded.into());
            }
        }
        // An object that left the spec has come back before its deletion began.
        match member.view().delete_action() {
            Some(DeleteAction::Keep) => Ok(member.delete().await?),
            Some(_) => Ok(member
                .patch(&json!({"metadata": {"annotations": {DELETION: null}}}))
                .await?),
            None => Ok(()),
        }
    }

    /// Deletes an object without its resource, so that the next pass recreates it.
    pub(crate) async fn replace(&self, member: &mut LiveObject) -> Result<(), Error> {
        let view = member.view();
        if let Some(id) = view.id() {
            let policy = view
                .own_policy()
                .filter(|it| !it.may_delete() && !view.has_initial_skip());
            let about = About::Record {
                record: view.record(),
                policy: policy.map(|it| it.as_str().to_owned()),
            };
            self.cache.confirm(self.owner).await?;
            let patch = Note::saving(&[Note::new(id, about)]);
            self.cache.patch(self.owner, &patch).await?;
        }
        self.set_delete_action(member, &DeleteAction::Keep).await?;
        member.delete().await
    }

    /// Makes `new_owner` the owner of `members`, so that one deletion of the whole cluster covers them.
    pub(crate) async fn transfer_to(
        &self,
        members: Vec<LiveObject>,
        new_owner: &Arc<Object>,
        protection: Option<Spared>,
    ) -> Result<(), Error> {
        let owner = self.as_owner(new_owner);
        let protected_by = protection.and_then(|it| match it {
            Spared::Protected(by) => Some(by),
            _ => None,
        });
        for mut member in members {
            let mut owners = member.object.owners_with(new_owner.as_owner(true));
            owners.retain(|it| it.controller != Some(true) || it.uid == new_owner.uid());
            let mut patch = annotating(OWNER, &owner);
            // The deletion of the last system pool would never end, so the new owner decides again.
            if matches!(member.view().delete_action(), Some(DeleteAction::Delete(_))) {
                patch["metadata"]["annotations"][DELETION] = Value::Null;
            }
            let marks = json!({children::CLUSTER_DELETING: "true", PROTECTED_BY: protected_by.as_deref().or(member.object.annotation(PROTECTED_BY))});
            let metadata = json!({"ownerReferences": owners, "annotations": marks});
            capz_json::combine(&mut patch, json!({"metadata": metadata}));
            member.patch(&patch).await?;
        }
        Ok(())
    }

    /// Tells the service operator what becomes of the resource when the object goes. An external
    /// operator reads only the policy.
    pub(crate) async fn set_delete_action(
        &self,
        member: &mut LiveObject,
        action: &DeleteAction,
    ) -> Result<(), Error> {
        let (view, is_external) = (member.view(), self.ctx.is_external(&member.value));
        let mut patch = annotating(DELETION, action);
        let parts = match action {
            DeleteAction::Delete(_) => {
                let evidence = self.evidence(member).await?;
                let evidence = evidence.filter(|_| view.has_initial_skip() && view.exists());
                let record = evidence.map(|it| it.view().decide(&member.value["status"]).1);
                let manage =
                    (is_external || record.is_some()).then(|| children::policy_patch(true, false));
                let recorded = record.map(|it| annotating(OWNERSHIP, &it));
                vec![children::resume(&member.value), manage, recorded]
            }
            _ => vec![is_external.then(|| children::pause(&member.value))],
        };
        for part in parts.into_iter().flatten() {
            capz_json::combine(&mut patch, part);
        }
        // An object that upstream made is marked as ours only by its first update.
        if !view.is_owned() {
            patch["metadata"]["annotations"][children::GENERATED] = "{}".into();
        }
        member.patch(&patch).await
    }

    /// Deletes an object whose [`DeleteAction`] is set. If another object of the namespace declares a
    /// resource that stays, the record passes to that one, so that a rename changes nothing.
    pub(crate) async fn release(&self, member: &LiveObject) -> Result<(), Error> {
        let view = member.view();
        if view.delete_action() == Some(DeleteAction::Keep) && view.record().basis.is_ours() {
            for mut successor in member.others_for_resource() {
                let other = successor.view();
                if other.cluster() == view.cluster()
                    && !other.record().basis.is_ours()
                    && other.delete_action().is_none()
                {
                    self.inherit_record(&mut successor, &view.record(), None)
                        .await?;
                }
            }
        }
        member.delete().await
    }
}
