//! Carries out an owner's deletion of ASO objects.
//!
//! The service operator deletes an owned object's resource only when the object has the owner's
//! [`DeleteAction`]. Objects of spared resources go last, since they are the evidence for the rest.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use capz_api::admission::is_protected;
use capz_api::aso::{Ready, Reason};
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::DELETION_PROTECTION;
use capz_arm::ArmId;
use capz_plan::graph::Resource;
use capz_plan::ownership::contents::Holdings;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::notes::Note;
use capz_plan::ownership::object::DeleteAction;
use capz_plan::ownership::survey::{Extent, Survey};
use capz_plan::ownership::types::is_container;
use capz_runtime::{Error, Object};

use super::report;
use super::survey::Surveyor;
use crate::direct::{Door, Scope};
use crate::driver::Run;
use crate::family::{Family, Member};
use crate::stall::{self, Problem, Stall};

/// How many leftovers are deleted at once. Each needs a journal in the owner's annotations.
const BATCH: usize = 50;

/// It belongs in the owner's memo.
#[derive(Default)]
pub(crate) struct Remover {
    pub(crate) surveyor: Surveyor,
    /// The resources that an event has been about.
    named: BTreeSet<ArmId>,
    /// The leftovers that have been dealt with. A group's list may go on showing them.
    swept: BTreeSet<ArmId>,
    /// The owner's notes as they were when all had been deleted or spared.
    notes_seen_to: Vec<Note>,
}

impl Remover {
    /// Deletes `members`, for an owner that has no other resources. It stalls until all are gone.
    pub(crate) async fn remove(
        &mut self,
        family: &Family<'_>,
        members: Vec<Member>,
        extent: &Extent,
    ) -> Result<(), Stall> {
        let mut members = self.undecided(family, members).await?;
        if members.is_empty()
            && !(extent.is_whole_cluster && self.has_notes_to_see_to(family.owner))
        {
            return Ok(());
        }
        let survey = self.surveyor.survey(family, &members, extent, None).await?;
        self.delete_next(family, &mut members, &survey, |_| true)
            .await?;
        let mut rest = survey.leftovers();
        rest.retain(|id| extent.is_whole_cluster && survey.needs_request(id));
        self.finish(family, members, &survey, &rest).await
    }

    /// Whether the owner has notes about resources that it has yet to delete or spare.
    pub(crate) fn has_notes_to_see_to(&self, owner: &Object) -> bool {
        Note::all(owner.metadata.annotations.as_ref()) != self.notes_seen_to
    }

    /// Carries on with what has been decided, and stalls until that is done. Returns the rest.
    pub(crate) async fn undecided(
        &mut self,
        family: &Family<'_>,
        members: Vec<Member>,
    ) -> Result<Vec<Member>, Stall> {
        if let Some(member) = members.iter().find(|it| {
            !it.object.is_deleting() && is_protected(it.object.annotation(DELETION_PROTECTION))
        }) {
            let message = format!(
                "{} has deletion protection; remove its annotation {DELETION_PROTECTION}",
                member.label()
            );
            return Err(Problem::error("DeletionProtected", message).into());
        }
        let ids = BTreeSet::from_iter(members.iter().filter_map(|member| member.view().id()));
        let is_decided = |member: &Member| match member.view().delete_action() {
            Some(DeleteAction::Delete(_) | DeleteAction::Keep) => true,
            Some(DeleteAction::GoesWith(holder)) => !ids.contains(&holder),
            Some(DeleteAction::Refused(_)) | None => false,
        };
        let (decided, rest): (Vec<_>, Vec<_>) = members.into_iter().partition(is_decided);
        for member in &decided {
            family.release(member).await?;
        }
        // An object that was only just made does not show yet whether its resource is ours.
        let is_unread = |it: &&Member| {
            it.view().is_on_trial() && !it.object.is_deleting() && Ready::of(&it.value).is_none()
        };
        wait_for(family, decided.iter().chain(rest.iter().filter(is_unread)))?;
        Ok(rest)
    }

    /// Begins the deletion of those of `members` whose turn it is, and then stalls. `Ok` means that
    /// none that `is_due` is left to delete.
    pub(crate) async fn delete_next(
        &mut self,
        family: &Family<'_>,
        members: &mut [Member],
        survey: &Survey,
        is_due: impl Fn(&Member) -> bool,
    ) -> Result<(), Stall> {
        let ids = Vec::from_iter(
            members
                .iter()
                .filter(|it| is_due(it))
                .filter_map(|it| it.view().id()),
        );
        let mut nodes = survey.declared();
        nodes.retain(|node| ids.contains(&node.id));
        let next = survey.deletion.next(&nodes);

        // What goes along is marked first, so that none of it is written after the DELETE.
        for member in members.iter_mut() {
            let holder = member
                .view()
                .id()
                .and_then(|id| next.iter().find(|it| it.contains(&id) && ***it != id));
            if let Some(holder) = holder {
                family
                    .decide(member, &DeleteAction::GoesWith((*holder).clone()))
                    .await?;
            }
        }
        let mut begun = Vec::new();
        for member in members.iter_mut() {
            let Some(id) = member.view().id().filter(|id| next.contains(&id)) else {
                continue;
            };
            report::going_with(
                family.ctx,
                family.owner,
                &id,
                &Vec::from_iter(survey.going_with(&id)),
            )
            .await;

            let holdings = if is_container(&id) {
                survey.inventory.holdings().clone()
            } else {
                Holdings::default()
            };
            family
                .decide(member, &DeleteAction::Delete(holdings))
                .await?;
            family.release(member).await?;
            begun.push(&*member);
        }
        wait_for(family, begun)
    }

    /// Names what stays, passes it on to whoever still uses it, and deletes its objects.
    pub(crate) async fn finish(
        &mut self,
        family: &Family<'_>,
        mut members: Vec<Member>,
        survey: &Survey,
        without_object: &[ArmId],
    ) -> Result<(), Stall> {
        hand_over(family, &survey.to_hand_over(), &self.surveyor.keepers).await?;
        for (id, reason) in survey.spared() {
            self.name(family, id, &reason).await;
        }
        for id in without_object {
            self.name(family, id, &Spared::NoObject).await;
        }
        let (mut owner, notes) = (family.owner.clone(), survey.to_keep());
        if survey.inventory.holdings().cluster.is_some() && !notes.is_empty() {
            owner = family.cache.patch(&owner, &Note::saving(&notes)).await?;
        }
        self.notes_seen_to = Note::all(owner.metadata.annotations.as_ref());
        members.sort_by_cached_key(|it| {
            Reverse(
                it.view()
                    .id()
                    .map_or(usize::MAX, |id| survey.deletion.rank(&id)),
            )
        });
        for member in &mut members {
            family.decide(member, &DeleteAction::Keep).await?;
            family.release(member).await?;
        }
        wait_for(family, &members)
    }

    /// Deletes resources that have no object, round by round. It stalls until all are gone.
    pub(crate) async fn sweep(
        &mut self,
        run: &mut Run<'_>,
        scope: &Scope,
        door: &mut Door,
        survey: &Survey,
        rounds: &[Vec<Resource>],
    ) -> Result<(), Stall> {
        for round in rounds {
            let rest = Vec::from_iter(
                round
                    .iter()
                    .filter(|it| !self.swept.contains(it.id()))
                    .cloned(),
            );
            for id in rest
                .iter()
                .map(Resource::id)
                .filter(|id| self.named.insert((*id).clone()))
            {
                report::going_with(
                    run.ctx,
                    &run.object,
                    id,
                    &Vec::from_iter(survey.going_with(id)),
                )
                .await;
            }
            for batch in rest.chunks(BATCH) {
                door.delete(run, scope, batch).await?.into_result()?;
                self.swept.extend(batch.iter().map(|it| it.id().clone()));
                door.forget_deleted(run, scope, batch).await?;
            }
        }
        Ok(())
    }

    /// Says once that a resource stays.
    async fn name(&mut self, family: &Family<'_>, id: &ArmId, reason: &Spared) {
        if self.named.insert(id.clone()) {
            report::spared(family.ctx, family.owner, id, reason).await;
        }
    }
}

/// Notes on each cluster that keeps something of ours that it is to delete what we leave.
async fn hand_over(family: &Family<'_>, notes: &[Note], keepers: &[Member]) -> Result<(), Error> {
    for keeper in keepers.iter().filter(|_| !notes.is_empty()) {
        if let Some(owner) = keeper.view().owner().filter(|owner| owner.generates())
            && let Some(kind @ (Kind::Cluster | Kind::ManagedControlPlane)) =
                Kind::named(&owner.kind)
        {
            let cache = family.ctx.cache(kind).await?;
            if let Some(heir) = cache.peek(keeper.object.namespace(), &owner.name) {
                cache.patch_regardless(&heir, &Note::saving(notes)).await?;
            }
        }
    }
    Ok(())
}

/// Stalls if there is any of `members`.
fn wait_for<'m>(
    family: &Family,
    members: impl IntoIterator<Item = &'m Member>,
) -> Result<(), Stall> {
    let problem = |member: &Member| {
        let problem = family
            .problem(member)
            .filter(|_| member.object.is_deleting());
        problem.unwrap_or_else(|| {
            Problem::info(
                Reason::Deleting,
                format!("{}: being deleted", member.label()),
            )
        })
    };
    stall::worst(members.into_iter().map(problem)).map_or(Ok(()), |problem| Err(problem.into()))
}
