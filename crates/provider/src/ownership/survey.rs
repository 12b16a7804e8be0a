//! Collects all that an owner's deletion is planned from: its objects and records, other objects for
//! the same resources, and what Azure says that its containers hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_arm::{ArmId, Client};
use capz_plan::ownership::contents::{Holdings, Inventory, node_group};
use capz_plan::ownership::deletion::{Deletion, Node, Spared};
use capz_plan::ownership::notes::{About, Note};
use capz_plan::ownership::object::{DeleteAction, resource_ids};
use capz_plan::ownership::types::is_container;
use capz_plan::ownership::{Basis, Claim, Evidence, OwnershipRecord};

use super::{azure, claims, restraints};
use crate::credentials;
use crate::engine::{self, hash};
use crate::family::{Family, Member};
use crate::lookup::Lookup;
use crate::stall::Stall;

/// What is being deleted besides ASO objects. The default is for a part of a cluster that lives on.
#[derive(Default)]
pub(crate) struct Extent<'a> {
    pub(crate) is_whole_cluster: bool,
    /// The cluster's own way into Azure. Without one, each object's credential is used.
    pub(crate) client: Option<&'a Client>,
    /// The resources without an ASO object, with their records and what they refer to.
    pub(crate) direct: Vec<(ArmId, OwnershipRecord, Vec<ArmId>)>,
    pub(crate) workload_group: Option<&'a ArmId>,
    /// Why nothing at all may be deleted.
    pub(crate) hold: Option<Spared>,
}

/// It belongs in the owner's memo.
#[derive(Default)]
pub(crate) struct Surveyor {
    inventory: Lookup<Arc<Inventory>>,
    failures: u8,
    /// What has been seen as ours without tags. A disk no longer shows it once its machine is gone.
    recognised: BTreeSet<ArmId>,
}

pub(crate) struct Survey {
    /// The owner's resources, and then those of others that matter to them.
    pub(crate) nodes: Vec<Node>,
    pub(crate) own: usize,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) deletion: Deletion,
    /// The objects of others that keep some of the owner's resources.
    pub(crate) keepers: Vec<Member>,
}

impl Surveyor {
    pub(crate) async fn survey(
        &mut self,
        family: &Family<'_>,
        members: &[Member],
        extent: &Extent<'_>,
    ) -> Result<Survey, Stall> {
        let mut notes = Note::all(family.owner.metadata.annotations.as_ref());
        notes.retain(|_| extent.is_whole_cluster);
        let mut evidence = Vec::new();
        for member in members {
            evidence.extend(family.evidence(member).await?.map(|found| (member, found)));
        }
        let nodes_by = |inventory: &Inventory| {
            let objects = evidence
                .iter()
                .filter_map(|(member, found)| of_object(family, member, &found.view(), inventory));
            let direct = extent
                .direct
                .iter()
                .filter_map(|it| of_direct(family, it, inventory));
            let mut nodes = Vec::from_iter(objects.chain(direct));
            for node in notes.iter().filter_map(|note| of_note(note, inventory)) {
                // A borrowed resource that has been handed over is no longer another's.
                nodes.retain(|other| other.id != node.id || other.spared != Some(Spared::NotOurs));
                nodes.push(node);
            }
            for node in &mut nodes {
                node.spared = node.spared.take().or_else(|| extent.hold.clone());
            }
            nodes
        };

        let assumed = nodes_by(&Inventory::default());
        let handed_over = notes.iter().filter_map(|note| match &note.about {
            About::HandedOver(from) => Some((note.id.clone(), from.clone())),
            About::Record { .. } | About::Kept(_) => None,
        });
        let mut holdings = Holdings {
            handed_over: handed_over.collect(),
            ..Holdings::default()
        };
        let going = assumed.iter().filter(|node| node.spared.is_none());
        let mut targets = BTreeSet::from_iter(going.map(|node| node.id.clone()));
        holdings.known = targets
            .iter()
            .filter(|id| is_on_record(members, id))
            .cloned()
            .collect();
        targets.extend(holdings.handed_over.keys().cloned());
        if extent.hold.is_none() {
            holdings.workload_group = extent.workload_group.cloned();
        }

        let (cluster, scopes) = (
            family.cluster_id(),
            Vec::from_iter(targets.iter().chain(&holdings.workload_group)),
        );
        let keepers = claims::keepers(family.ctx, &scopes, members, &cluster).await?;
        let mut others = keepers
            .iter()
            .filter_map(|keeper| keeper.view().cluster())
            .filter(|other| *other != cluster);
        holdings.is_shared = others.clone().next().is_some();
        holdings.has_namesake = others.any(|other| other.name == cluster.name);
        holdings.cluster = (extent.is_whole_cluster && family.generates()).then(|| cluster.clone());
        let clusters = members
            .iter()
            .filter_map(|it| Some((it.view().id()?, it.status())));
        holdings.node_groups = clusters
            .filter(|(id, _)| targets.contains(id))
            .filter_map(|(id, status)| node_group(&id, status))
            .collect();

        // While a cluster lives, a resource in use is waited for and not spared.
        let mut roots = scopes;
        roots.retain(|id| extent.is_whole_cluster || is_container(id));
        let inventory = self
            .read(family, members, extent, &holdings, &roots)
            .await?;

        let mut nodes = nodes_by(&inventory);
        let own = nodes.len();
        for keeper in &keepers {
            let view = keeper.view();
            let Some(id) = view.id() else { continue };
            let spared = view.keeps(&id, Some(&cluster));
            nodes.push(Node {
                id,
                spared,
                uses: view.uses(),
            });
        }
        let deletion = Deletion::plan(&nodes, &inventory);
        Ok(Survey {
            nodes,
            own,
            inventory,
            deletion,
            keepers,
        })
    }

    async fn read(
        &mut self,
        family: &Family<'_>,
        members: &[Member],
        extent: &Extent<'_>,
        holdings: &Holdings,
        roots: &[&ArmId],
    ) -> Result<Arc<Inventory>, Stall> {
        let Family { ctx, pass, .. } = *family;
        let mut clients = Vec::new();
        for member in members.iter().filter(|_| extent.client.is_none()) {
            let Some(id) = member.view().id().filter(|id| roots.contains(&id)) else {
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
            extent.client.or(holder.map(|(_, client)| client))
        };
        let mut all = holdings.clone();
        all.known.extend(self.recognised.iter().cloned());
        let failures = &mut self.failures;
        let read = async {
            let mut inventory = Inventory::new(all, roots.iter().copied());
            azure::fill(&mut inventory, client_for, failures).await?;
            Ok::<_, capz_arm::Error>(Arc::new(inventory))
        };
        let question = hash(&(holdings, roots, family.owner.is_deleting()));
        let inventory = self.inventory.get(ctx, pass, question, read).await?;
        let parts = inventory
            .all()
            .filter(|id| inventory.maker(id).is_some() && inventory.is_ours(id));
        self.recognised.extend(parts.cloned());
        Ok(inventory)
    }
}

impl Survey {
    /// The owner's own resources, less those that were handed over to it.
    pub(crate) fn declared(&self) -> Vec<Node> {
        let own = self.nodes[..self.own].iter();
        own.filter(|node| !self.inventory.holdings().handed_over.contains_key(&node.id))
            .cloned()
            .collect()
    }

    /// Whether a resource is neither spared nor deleted with another.
    pub(crate) fn needs_request(&self, id: &ArmId) -> bool {
        self.deletion.keeps(id).is_none() && self.deletion.goes_with(&self.nodes, id).is_none()
    }

    /// What is ours and is not spared, but has no object among `members` to delete it.
    pub(crate) fn leftovers(&self, members: &[Member]) -> Vec<ArmId> {
        let listed = self
            .inventory
            .all()
            .filter(|id| self.inventory.is_separate(id) && self.inventory.is_ours(id));
        let mut ids =
            BTreeSet::from_iter(listed.chain(self.nodes[..self.own].iter().map(|node| &node.id)));
        for id in members.iter().filter_map(|member| member.view().id()) {
            if !self.inventory.holdings().handed_over.contains_key(&id) {
                ids.remove(&id);
            }
        }
        ids.into_iter()
            .filter(|id| self.deletion.keeps(id).is_none())
            .cloned()
            .collect()
    }
}

/// Whether a resource is known to be ours, and not just left for the engine to decide.
fn is_on_record(members: &[Member], id: &ArmId) -> bool {
    let member = members
        .iter()
        .find(|member| member.view().id().as_ref() == Some(id));
    member.is_none_or(|member| member.exists() || member.view().record().basis.is_or_will_be_ours())
}

/// `None` if nothing shows that its resource exists, and it has not been allowed to create one.
fn of_object(
    family: &Family,
    member: &Member,
    evidence: &Evidence,
    inventory: &Inventory,
) -> Option<Node> {
    let view = member.view();
    let id = evidence.id.clone();
    let observed = inventory
        .seen(&id)
        .or(member.exists().then(|| member.status()));
    let ownership = observed.map(|observed| evidence.decide(observed).0);
    let may_exist =
        view.record().basis.is_ours() || view.own_policy().is_none_or(|policy| policy.may_write());
    if ownership.is_none() && (!may_exist || view.record().basis == Basis::Foreign) {
        return None;
    }
    let refused = match view.delete_action() {
        Some(DeleteAction::Refused(reason)) => Some(reason),
        _ => None,
    };
    let default = restraints::default_policy(family.ctx, family.pass, family.owner.namespace());
    let by_ownership = ownership.as_ref().and_then(Spared::by);
    let spared = match by_ownership {
        Some(Spared::Found) | None => view.restraint(&default).or(by_ownership).or(refused),
        not_ours => not_ours,
    };
    // The last body has IDs where a spec may have the names of objects.
    let sent = view
        .annotation(capz_runtime::NOTES)
        .and_then(engine::last_body);
    let mut uses = view.uses();
    uses.extend(sent.iter().flat_map(resource_ids));
    Some(Node { id, spared, uses })
}

fn of_direct(
    family: &Family,
    (id, record, uses): &(ArmId, OwnershipRecord, Vec<ArmId>),
    inventory: &Inventory,
) -> Option<Node> {
    let claim = Claim {
        generated_by: Some(family.cluster_id()),
        ..Claim::default()
    };
    let evidence = Evidence {
        id,
        claim: &claim,
        record,
        parent: None,
        earlier_claim: None,
    };
    let spared = inventory
        .seen(id)
        .and_then(|seen| Spared::by(&evidence.decide(seen).0));
    record.basis.is_or_will_be_ours().then(|| Node {
        id: id.clone(),
        spared,
        uses: uses.clone(),
    })
}

fn of_note(note: &Note, inventory: &Inventory) -> Option<Node> {
    let spared = match &note.about {
        About::HandedOver(_)
            if inventory.seen(&note.id).is_none() || !inventory.is_ours(&note.id) =>
        {
            return None;
        }
        About::Record { record, .. } if !record.basis.is_ours() => return None,
        About::Record {
            policy: Some(_), ..
        } => Some(Spared::Policy("its earlier object".to_owned())),
        About::HandedOver(_) | About::Record { .. } => None,
        About::Kept(reason) => Some(reason.clone()),
    };
    Some(Node {
        id: note.id.clone(),
        spared,
        uses: note.uses.clone(),
    })
}
