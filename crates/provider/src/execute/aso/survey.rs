//! Fetches what an owner's deletion is planned from: its objects and records, others' objects for the
//! same resources, and what Azure says that its containers hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_arm::{ArmId, Client};
use capz_plan::ownership::contents::{Inventory, OwnedResources};
use capz_plan::ownership::notes::Note;
use capz_plan::ownership::object::resource_ids;
use capz_plan::ownership::survey::{DeletionPlan, DeletionScope, OwnedObject, OwnerResources};
use capz_runtime::JOURNAL_PREFIX;

use crate::credentials;
use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects};
use crate::execute::aso::other_claims;
use crate::execute::{engine, ownership_reads};
use crate::shared::cached_read::{CachedRead, hash};

/// Part of the owner's state, kept between passes.
#[derive(Default)]
pub(crate) struct Surveyor {
    inventory: CachedRead<Arc<Inventory>>,
    /// How often a read for the inventory has failed.
    failures: u8,
    /// Untagged resources that have been seen to be ours. A disk loses that evidence once its machine
    /// is gone.
    recognised: BTreeSet<ArmId>,
    /// The objects of others that still use some of the owner's resources, as of the last survey.
    pub(super) other_users: Vec<LiveObject>,
}

impl Surveyor {
    /// `client` has the cluster's credential. Without one, each object's credential is used.
    pub(crate) async fn survey(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        members: &[LiveObject],
        deletion_scope: &DeletionScope,
        client: Option<&Client>,
    ) -> Result<DeletionPlan, ReconcileError> {
        let mut evidence = Vec::new();
        for member in members {
            evidence.extend(owned.evidence(member).await?.map(|found| (member, found)));
        }
        let objects = evidence.iter().map(|(member, found)| {
            let sent = member
                .object
                .annotation(JOURNAL_PREFIX)
                .and_then(engine::last_body);
            OwnedObject {
                object: member.view(),
                evidence: found.view(),
                sent: sent.iter().flat_map(resource_ids).collect(),
            }
        });
        let resources = OwnerResources {
            cluster: owned.cluster_id(),
            generates: owned.generates(),
            default_policy: owned.default_policy(),
            objects: objects.collect(),
            notes: Note::all(owned.owner.metadata.annotations.to_map().as_ref()),
            deletion_scope,
        };
        let other_users =
            other_claims::other_users(owned.ctx, &resources.scopes(), members, &resources.cluster)
                .await?;
        let views = Vec::from_iter(other_users.iter().map(LiveObject::view));
        let (owned_resources, roots) = resources.owned_resources(&views);
        let inventory = self
            .read(owned, members, client, owned_resources, &roots)
            .await?;
        let survey = resources.survey(&views, inventory);
        self.other_users = other_users;
        Ok(survey)
    }

    /// Lists the contents of `roots` in Azure, unless the cached inventory is still valid.
    async fn read(
        &mut self,
        owned: &OwnedAsoObjects<'_>,
        members: &[LiveObject],
        client: Option<&Client>,
        mut owned_resources: OwnedResources,
        roots: &BTreeSet<ArmId>,
    ) -> Result<Arc<Inventory>, ReconcileError> {
        let OwnedAsoObjects { ctx, pass, .. } = *owned;
        let mut clients = Vec::new();
        for member in members.iter().filter(|_| client.is_none()) {
            let Some(id) = member.view().id().filter(|id| roots.contains(id)) else {
                continue;
            };
            match credentials::for_object(ctx, pass, &member.object).await {
                Ok(access) => clients.push((id, access.client)),
                // It may be a credential that only the external operator can use.
                Err(ReconcileError::NotReady(_)) if ctx.is_external(&member.value) => {}
                Err(error) => return Err(error),
            }
        }
        let client_for = |id: &ArmId| {
            let holders = clients.iter().filter(|(root, _)| root.contains(id));
            let holder = holders.max_by_key(|(root, _)| root);
            client.or(holder.map(|(_, client)| client))
        };
        let cache_key = hash(&(&owned_resources, roots, owned.owner.is_deleting()));
        owned_resources
            .known
            .extend(self.recognised.iter().cloned());
        let failures = &mut self.failures;
        let read = async {
            let mut inventory = Inventory::new(owned_resources, roots);
            ownership_reads::fill(&mut inventory, client_for, failures).await?;
            Ok::<_, capz_arm::Error>(Arc::new(inventory))
        };
        let period = ctx.settings.sync_period;
        let inventory = self
            .inventory
            .current(pass, period, cache_key, read)
            .await?;
        let is_part = |id: &&ArmId| inventory.created_for(id).is_some() && inventory.is_ours(id);
        let parts = inventory.all().filter(is_part);
        self.recognised.extend(parts.cloned());
        Ok(inventory)
    }
}
