//! The evidence for the ownership decision, as far as objects and Azure's answers give it.

use std::collections::{HashMap, HashSet};

use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{Kind, non_empty, parse};
use capz_api::names::annotation::{ADOPT_RESOURCES, JOURNAL};
use capz_arm_types::ArmId;
use capz_json::text;
use capz_plan::azure::GROUPS;
use capz_plan::journal::JournalEntry;
use capz_plan::kinds::aso::AsoResource;
use capz_plan::ownership::object::AsoObject;
use capz_plan::ownership::presumed::Presumed;
use capz_plan::ownership::{Basis, Evidence, OwnershipRecord, is_adopted, protection};
use serde::de::IgnoredAny;

use super::Azure;
use crate::index::{Entry, Index};
use crate::planned::Records;
use crate::resources::owner_of;
use crate::{Planned, stored};

/// Notes what each resource's source, MachinePool and Cluster say about it.
pub(crate) fn note_annotations(index: &Index, resources: &mut [Planned]) {
    let (mut journals, mut clusters) = (HashMap::new(), HashMap::new());
    for resource in resources {
        let (id, basis) = (&resource.id, &mut resource.basis);
        let source = index.at(resource.source);
        basis.owner = owner_of(source, &basis.cluster);
        basis.default_policy = index.default_policy(source.namespace());
        basis.claim.is_adopted |= is_adopted(source.annotation(ADOPT_RESOURCES), id);
        let (namespace, name) = (source.namespace(), &basis.cluster.name);
        let cluster = index.get([cluster_api::GROUP, Cluster::KIND, namespace, name]);
        let of_cluster = cluster.map(|it| {
            &*clusters
                .entry(it.at)
                .or_insert_with(|| ClusterFacts::of(index, it))
        });
        basis.is_cluster_paused = of_cluster.is_some_and(|it| it.is_paused);
        let machine_pool = of_cluster.and_then(|it| it.pools.get(&[source.kind(), source.name()]));
        if index.draft.options.has_records && resource.count.is_none() {
            let journals = journals
                .entry(source.at)
                .or_insert_with(|| stored::journals(source));
            basis.records = Some(Box::new(records_of(
                basis.object.as_deref(),
                journals.remove(id),
            )));
        }
        let chain = [Some(source), machine_pool.copied(), cluster].into_iter();
        basis.protected_by = protection::of_manifests(chain.flatten().map(|it| it.object));
        let group = non_empty(text(source.field("spec.resourceGroup"))).unwrap_or(source.name());
        basis.is_workload_group = Kind::of(source.object) == Some(Kind::Cluster)
            && id.has_type(GROUPS)
            && id.name().eq_ignore_ascii_case(group);
    }
}

struct ClusterFacts<'a> {
    is_paused: bool,
    /// Its MachinePools, by the kind and name of their infrastructure.
    pools: HashMap<[&'a str; 2], Entry<'a>>,
}

impl<'a> ClusterFacts<'a> {
    fn of(index: &Index<'a>, cluster: Entry<'a>) -> Self {
        let pools = index.members(cluster).iter().map(|it| {
            let reference = it.field("spec.template.spec.infrastructureRef");
            ([text(&reference["kind"]), text(&reference["name"])], *it)
        });
        Self {
            is_paused: parse::<Cluster>(cluster.object).is_ok_and(|it| it.is_paused()),
            pools: pools.collect(),
        }
    }
}

/// An ASO object has its own records. `journal` is the one that the owner has for a direct resource.
fn records_of(object: Option<&AsoResource>, journal: Option<JournalEntry<IgnoredAny>>) -> Records {
    let entry = object.map(|it| Entry {
        at: 0,
        object: it.object(),
    });
    match entry.filter(|it| it.is_stored()) {
        Some(entry) => Records {
            journal: entry.annotation(JOURNAL).and_then(JournalEntry::read),
            ownership: AsoObject(entry.object).record(),
        },
        None => Records {
            ownership: journal
                .as_ref()
                .map(|it| it.ownership.clone())
                .unwrap_or_default(),
            journal,
        },
    }
}

/// Who owns each existing resource: by the manager's records, or as a manager without any would decide.
#[derive(Default)]
pub(super) struct Owners(HashMap<ArmId, Presumed>);

impl Owners {
    /// `taken` are the resources to which another cluster has an earlier claim.
    pub(super) fn decide<'a>(
        resources: impl IntoIterator<Item = &'a Planned>,
        azure: &Azure,
        taken: &HashSet<&ArmId>,
    ) -> Self {
        let mut parents_first = Vec::from_iter(resources);
        parents_first.sort_by_key(|resource| &resource.id);
        let (mut owners, no_record) = (Self::default(), OwnershipRecord::default());
        for resource in parents_first {
            let Some(observed) = azure.get(&resource.id) else {
                continue;
            };
            let is_live = azure.answer(&resource.id).is_some();
            let stored = resource.basis.records.as_ref().map(|it| &it.ownership);
            let stored = stored.filter(|it| is_live || it.basis != Basis::Unknown);
            let evidence = Evidence {
                earlier_claim: taken.contains(&resource.id).then_some("another cluster"),
                ..owners.evidence(resource, stored.unwrap_or(&no_record))
            };
            let presumed = match stored.is_some() || evidence.earlier_claim.is_some() {
                true => Presumed::by_record(&evidence, observed),
                false => Presumed::of(&evidence, observed, is_live),
            };
            owners.0.insert(resource.id.clone(), presumed);
        }
        owners
    }

    pub(super) fn get(&self, id: &ArmId) -> Option<&Presumed> {
        self.0.get(id)
    }

    pub(super) fn evidence<'a>(
        &'a self,
        resource: &'a Planned,
        record: &'a OwnershipRecord,
    ) -> Evidence<'a> {
        let parent = resource.id.parent().and_then(|parent| self.get(&parent));
        Evidence {
            id: &resource.id,
            claim: &resource.basis.claim,
            record,
            parent: parent.map(|it| &it.record),
            earlier_claim: None,
        }
    }
}
