//! The evidence for the ownership decision, as far as manifests and Azure's answers give it.

use std::collections::HashMap;

use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{Kind, non_empty, parse};
use capz_api::names::annotation::ADOPT_RESOURCES;
use capz_arm_types::ArmId;
use capz_json::text;
use capz_plan::azure::GROUPS;
use capz_plan::ownership::presumed::Presumed;
use capz_plan::ownership::{Evidence, OwnershipRecord, is_adopted, protection};

use super::Azure;
use crate::Planned;
use crate::index::Index;
use crate::resources::owner_of;

/// Notes what each resource's source, MachinePool and Cluster say about it.
pub(crate) fn note_annotations(index: &Index, resources: &mut [Planned]) {
    for resource in resources {
        let (id, basis) = (&resource.id, &mut resource.basis);
        let source = index.at(resource.source);
        basis.owner = owner_of(source, &basis.cluster);
        basis.default_policy = index.default_policy(source.namespace());
        basis.claim.is_adopted |= is_adopted(source.annotation(ADOPT_RESOURCES), id);
        let (namespace, name) = (source.namespace(), &basis.cluster.name);
        let cluster = index.get([cluster_api::GROUP, Cluster::KIND, namespace, name]);
        let parsed = cluster.and_then(|it| parse::<Cluster>(it.object).ok());
        basis.is_cluster_paused = parsed.is_some_and(|it| it.is_paused());
        let machine_pool = cluster.iter().flat_map(|it| index.members(*it)).find(|it| {
            let reference = it.field("spec.template.spec.infrastructureRef");
            reference["kind"] == source.kind() && reference["name"] == source.name()
        });
        let chain = [Some(source), machine_pool.copied(), cluster].into_iter();
        basis.protected_by = protection::of_manifests(chain.flatten().map(|it| it.object));
        let group = non_empty(text(source.field("spec.resourceGroup"))).unwrap_or(source.name());
        basis.is_workload_group = Kind::of(source.object) == Some(Kind::Cluster)
            && id.has_type(GROUPS)
            && id.name().eq_ignore_ascii_case(group);
    }
}

/// Who owns each existing resource, as a manager without records would decide.
#[derive(Default)]
pub(super) struct Owners(HashMap<ArmId, Presumed>);

impl Owners {
    pub(super) fn decide(resources: &[Planned], azure: &Azure) -> Self {
        let mut parents_first = Vec::from_iter(resources);
        parents_first.sort_by_key(|resource| &resource.id);
        let (mut owners, no_record) = (Self::default(), OwnershipRecord::default());
        for resource in parents_first {
            if let Some(observed) = azure.get(&resource.id) {
                let is_live = azure.answer(&resource.id).is_some();
                let presumed =
                    Presumed::of(&owners.evidence(resource, &no_record), observed, is_live);
                owners.0.insert(resource.id.clone(), presumed);
            }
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
