//! Carries out an owner's deletion of ASO objects.
//!
//! The service operator deletes an owned object's resource only when the object has the owner's
//! [`DeleteAction`]. Objects of spared resources go last, since they are the evidence for the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use capz_api::admission::is_protected;
use capz_api::aso::Ready;
use capz_api::conditions::Reason;
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::DELETION_PROTECTION;
use capz_arm::ArmId;
use capz_plan::conditions::NotReady;
use capz_plan::graph::Resource;
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::notes::Note;
use capz_plan::ownership::object::DeleteAction;
use capz_plan::ownership::stages::{Stage, Stages};
use capz_plan::ownership::survey::{DeletionPlan, DeletionScope};
use capz_plan::ownership::types::is_container;
use capz_runtime::{Error, Object};

use super::survey::Surveyor;
use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects};
use crate::execute::deletion_events;
use crate::execute::direct::{AzureScope, DirectResources};
use crate::scope::Scope;

/// How many resources of a `Stage::Leftovers` are deleted at once. Each needs a journal on the owner.
const BATCH: usize = 50;

/// Part of the owner's state, kept between passes.
#[derive(Default)]
pub(crate) struct Remover {
    pub(crate) surveyor: Surveyor,
    /// The resources that have been reported in an event.
    reported: BTreeSet<ArmId>,
    /// The leftovers that have been deleted or spared. A group's list may go on showing them.
    handled_leftovers: BTreeSet<ArmId>,
    /// The owner's notes as they were when all had been deleted or spared.
    handled_notes: Vec<Note>,
}

impl Remover {
    /// Deletes `members`, for an owner that has no other resources. Returns `NotReady` until all are
    /// gone.
    pub(crate) async fn remove(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        members: Vec<LiveObject>,
        deletion_scope: &DeletionScope,
    ) -> Result<(), ReconcileError> {
        let mut members = self.undecided(owned, members).await?;
        if members.is_empty()
            && !(deletion_scope.is_whole_cluster && self.has_unhandled_notes(owned.owner))
        {
            return Ok(());
        }
        let survey = self
            .surveyor
            .survey(owned, &members, deletion_scope, None)
            .await?;
        self.delete_next(owned, &mut members, &survey, |_| true)
            .await?;
        let undeletable = Stages::of_objects(&survey, deletion_scope.is_whole_cluster).undeletable;
        self.finish(owned, members, &survey, &undeletable).await
    }

    /// Whether the owner has notes about resources that it has yet to delete or spare.
    pub(crate) fn has_unhandled_notes(&self, owner: &Object) -> bool {
        Note::all(owner.metadata.annotations.to_map().as_ref()) != self.handled_notes
    }

    /// Deletes the objects whose [`DeleteAction`] is set, and returns `NotReady` until they are gone.
    /// Then returns the others.
    pub(crate) async fn undecided(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        members: Vec<LiveObject>,
    ) -> Result<Vec<LiveObject>, ReconcileError> {
        if let Some(member) = members.iter().find(|it| {
            !it.object.is_deleting() && is_protected(it.object.annotation(DELETION_PROTECTION))
        }) {
            let message = format!(
                "{} has deletion protection; remove its annotation {DELETION_PROTECTION}",
                member.label()
            );
            return Err(NotReady::error(Reason::DeletionProtected, message).into());
        }
        let ids = BTreeSet::from_iter(members.iter().filter_map(|member| member.view().id()));
        let is_decided = |member: &LiveObject| match member.view().delete_action() {
            Some(DeleteAction::Delete(_) | DeleteAction::Keep) => true,
            Some(DeleteAction::GoesWith(holder)) => !ids.contains(&holder),
            Some(DeleteAction::Refused(_)) | None => false,
        };
        let (decided, rest): (Vec<_>, Vec<_>) = members.into_iter().partition(is_decided);
        for member in &decided {
            owned.release(member).await?;
        }
        // An object that was only just made does not show yet whether its resource is ours.
        let is_unread = |it: &&LiveObject| {
            it.view().has_initial_skip()
                && !it.object.is_deleting()
                && Ready::of(&it.value).is_none()
        };
        wait_for(owned, decided.iter().chain(rest.iter().filter(is_unread)))?;
        Ok(rest)
    }

    /// Starts deleting the `members` that are next in order, and returns `NotReady`. `Ok` means that
    /// none that `is_due` is left to delete.
    async fn delete_next(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        members: &mut [LiveObject],
        survey: &DeletionPlan,
        is_due: impl Fn(&LiveObject) -> bool,
    ) -> Result<(), ReconcileError> {
        let due = members.iter().filter(|it| is_due(it));
        let ids = Vec::from_iter(due.filter_map(|it| it.view().id()));
        let mut nodes = survey.declared();
        nodes.retain(|node| ids.contains(&node.id));
        let next = survey.deletion.next(&nodes);

        // Resources that are deleted with their parent are marked first, so that none is written after
        // the DELETE.
        for member in members.iter_mut() {
            if let Some(id) = member.view().id()
                && let Some(&holder) = next.iter().find(|it| it.contains(&id) && ***it != id)
            {
                let action = DeleteAction::GoesWith(holder.clone());
                owned.set_delete_action(member, &action).await?;
            }
        }
        let mut begun = Vec::new();
        for member in members.iter_mut() {
            let Some(id) = member.view().id().filter(|id| next.contains(&id)) else {
                continue;
            };
            deletion_events::going_with(owned.ctx, owned.owner, &id, survey).await;

            let action = DeleteAction::Delete(if is_container(&id) {
                survey.inventory.owned_resources().clone()
            } else {
                OwnedResources::default()
            });
            owned.set_delete_action(member, &action).await?;
            owned.release(member).await?;
            begun.push(&*member);
        }
        wait_for(owned, begun)
    }

    /// Reports the resources that stay, hands them over to the clusters that still use them, and
    /// deletes their ASO objects.
    async fn finish(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        mut members: Vec<LiveObject>,
        survey: &DeletionPlan,
        without_object: &[ArmId],
    ) -> Result<(), ReconcileError> {
        hand_over(owned, &survey.to_hand_over(), &self.surveyor.other_users).await?;
        for (id, reason) in survey.spared() {
            self.report_spared(owned, id, &reason).await;
        }
        for id in without_object {
            self.report_spared(owned, id, &Spared::NoObject).await;
        }
        let (mut owner, notes) = (owned.owner.clone(), survey.to_keep());
        if survey.inventory.owned_resources().cluster.is_some() && !notes.is_empty() {
            owner = owned.cache.patch(&owner, &Note::saving(&notes)).await?;
        }
        self.handled_notes = Note::all(owner.metadata.annotations.to_map().as_ref());
        let rank = |id: ArmId| survey.deletion.rank(&id);
        members.sort_by_cached_key(|it| Reverse(it.view().id().map_or(usize::MAX, rank)));
        for member in &mut members {
            owned.set_delete_action(member, &DeleteAction::Keep).await?;
            owned.release(member).await?;
        }
        wait_for(owned, &members)
    }

    /// Takes the stages of a cluster's deletion in turn. `Ok` means that all have ended.
    pub(crate) async fn run_stages(
        &mut self,
        scope: &mut Scope<'_>,
        azure: &AzureScope,
        direct: &mut DirectResources,
        mut members: Vec<LiveObject>,
        plan: &DeletionPlan,
        stages: Stages,
    ) -> Result<(), ReconcileError> {
        for stage in stages.stages {
            match stage {
                Stage::Resources(resources) => {
                    direct.delete(scope, azure, &resources).await?.readiness()?
                }
                Stage::Objects(kinds) => {
                    let is_due = |it: &LiveObject| {
                        kinds.is_none_or(|kinds| kinds.contains(&it.object.kind.as_str()))
                    };
                    self.delete_next(&OwnedAsoObjects::of(scope), &mut members, plan, is_due)
                        .await?;
                }
                Stage::Leftovers(mut resources) => {
                    resources.retain(|it| !self.handled_leftovers.contains(it.id()));
                    for id in resources.iter().map(Resource::id) {
                        if self.reported.insert(id.clone()) {
                            deletion_events::going_with(scope.ctx, &scope.object, id, plan).await;
                        }
                    }
                    for batch in resources.chunks(BATCH) {
                        direct.delete(scope, azure, batch).await?.readiness()?;
                        self.handled_leftovers
                            .extend(batch.iter().map(|it| it.id().clone()));
                        direct.forget(scope, azure, batch.iter().collect()).await?;
                    }
                }
            }
        }
        let (owned, undeletable) = (OwnedAsoObjects::of(scope), &stages.undeletable);
        self.finish(&owned, members, plan, undeletable).await
    }

    /// Emits one event for each resource that stays in Azure.
    async fn report_spared(&mut self, owned: &OwnedAsoObjects<'_>, id: &ArmId, reason: &Spared) {
        if self.reported.insert(id.clone()) {
            deletion_events::spared(owned.ctx, owned.owner, id, reason).await;
        }
    }
}

/// Annotates each cluster that still uses our resources, so that it deletes them when it is deleted
/// itself.
async fn hand_over(
    owned: &OwnedAsoObjects<'_>,
    notes: &[Note],
    other_users: &[LiveObject],
) -> Result<(), Error> {
    for other_user in other_users.iter().filter(|_| !notes.is_empty()) {
        if let Some(owner) = other_user.view().owner().filter(|owner| owner.generates())
            && let Some(kind @ (Kind::Cluster | Kind::ManagedControlPlane)) =
                Kind::named(&owner.kind)
        {
            let cache = owned.ctx.cache(kind).await?;
            if let Some(new_owner) = cache.peek(other_user.object.namespace(), &owner.name) {
                let patch = Note::saving(notes);
                cache.patch_unconditionally(&new_owner, &patch).await?;
            }
        }
    }
    Ok(())
}

/// Returns `NotReady` unless `members` is empty.
fn wait_for<'m>(
    owned: &OwnedAsoObjects,
    members: impl IntoIterator<Item = &'m LiveObject>,
) -> Result<(), ReconcileError> {
    let not_ready = |member: &LiveObject| match owned.readiness(member) {
        Err(reported) if member.object.is_deleting() => reported,
        _ => NotReady::info(Reason::Deleting, "being deleted").about(&member.label()),
    };
    Ok(NotReady::worst(members.into_iter().map(not_ready))?)
}
