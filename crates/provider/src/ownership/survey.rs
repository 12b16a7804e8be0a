//! Fetches what an owner's deletion is planned from: its objects and records, others' objects for the
//! same resources, and what Azure says that its containers hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_arm::{ArmId, Client};
use capz_plan::ownership::contents::{Holdings, Inventory};
use capz_plan::ownership::notes::Note;
use capz_plan::ownership::object::resource_ids;
use capz_plan::ownership::survey::{Assets, Extent, Leaving, Survey};
use capz_runtime::NOTES;

use super::{azure, claims, restraints};
use crate::credentials;
use crate::engine::{self, hash};
use crate::family::{Family, Member};
use crate::lookup::Lookup;
use crate::stall::Stall;

/// It belongs in the owner's memo.
#[derive(Default)]
pub(crate) struct Surveyor {
    inventory: Lookup<Arc<Inventory>>,
    failures: u8,
    /// What has been seen as ours without tags. A disk no longer shows it once its machine is gone.
    recognised: BTreeSet<ArmId>,
    /// The objects of others that keep some of the owner's resources, as of the last survey.
    pub(super) keepers: Vec<Member>,
}

impl Surveyor {
    /// `client` is the cluster's own way into Azure. Without one, each object's credential is used.
    pub(crate) async fn survey(
        &mut self,
        family: &Family<'_>,
        members: &[Member],
        extent: &Extent,
        client: Option<&Client>,
    ) -> Result<Survey, Stall> {
        let mut evidence = Vec::new();
        for member in members {
            evidence.extend(family.evidence(member).await?.map(|found| (member, found)));
        }
        let objects = evidence.iter().map(|(member, found)| {
            let sent = member.object.annotation(NOTES).and_then(engine::last_body);
            Leaving {
                object: member.view(),
                evidence: found.view(),
                sent: sent.iter().flat_map(resource_ids).collect(),
            }
        });
        let assets = Assets {
            cluster: family.cluster_id(),
            generates: family.generates(),
            default_policy: restraints::default_policy(
                family.ctx,
                family.pass,
                family.owner.namespace(),
            ),
            objects: objects.collect(),
            notes: Note::all(family.owner.metadata.annotations.as_ref()),
            extent,
        };
        let keepers =
            claims::keepers(family.ctx, &assets.scopes(), members, &assets.cluster).await?;
        let views = Vec::from_iter(keepers.iter().map(Member::view));
        let (holdings, roots) = assets.holdings(&views);
        let inventory = self.read(family, members, client, holdings, &roots).await?;
        let survey = assets.survey(&views, inventory);
        self.keepers = keepers;
        Ok(survey)
    }

    async fn read(
        &mut self,
        family: &Family<'_>,
        members: &[Member],
        client: Option<&Client>,
        mut holdings: Holdings,
        roots: &BTreeSet<ArmId>,
    ) -> Result<Arc<Inventory>, Stall> {
        let Family { ctx, pass, .. } = *family;
        let mut clients = Vec::new();
        for member in members.iter().filter(|_| client.is_none()) {
            let Some(id) = member.view().id().filter(|id| roots.contains(id)) else {
                continue;
            };
            match credentials::for_object(ctx, pass, &member.object).await {
                Ok(access) => clients.push((id, access.client)),
                // It may be a credential that only the external operator can use.
                Err(Stall::Waiting(_)) if ctx.settings.external_operator => {}
                Err(stall) => return Err(stall),
            }
        }
        let client_for = |id: &ArmId| {
            let holder = clients
                .iter()
                .filter(|(root, _)| root.contains(id))
                .max_by_key(|(root, _)| root);
            client.or(holder.map(|(_, client)| client))
        };
        let question = hash(&(&holdings, roots, family.owner.is_deleting()));
        holdings.known.extend(self.recognised.iter().cloned());
        let failures = &mut self.failures;
        let read = async {
            let mut inventory = Inventory::new(holdings, roots);
            azure::fill(&mut inventory, client_for, failures).await?;
            Ok::<_, capz_arm::Error>(Arc::new(inventory))
        };
        let inventory = self.inventory.get(ctx, pass, question, read).await?;
        let parts = inventory
            .all()
            .filter(|id| inventory.maker(id).is_some() && inventory.is_ours(id));
        self.recognised.extend(parts.cloned());
        Ok(inventory)
    }
}
