//! The evidence for the ownership decision, as far as manifests and Azure's answers give it.

use std::collections::HashMap;

use capz_api::admission::is_protected;
use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{Kind, non_empty};
use capz_api::names::annotation::{ADOPT_RESOURCES, DELETION_PROTECTION};
use capz_arm_types::ArmId;
use capz_json::text;
use capz_plan::azure::GROUPS;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::AsoObject;
use capz_plan::ownership::types::{IfFound, has_tags, if_found};
use capz_plan::ownership::{Basis, Evidence, Ownership, OwnershipRecord, is_adopted};
use serde_json::Value;

use super::Azure;
use crate::Planned;
use crate::index::Index;

/// Whose a resource that exists is.
pub(super) struct Owned {
    pub(super) ownership: Ownership,
    /// Whether only the manager's records can tell, and it is taken to have created the resource.
    pub(super) is_assumed: bool,
    /// What the manager would say in place of using it.
    pub(super) name_taken: Option<String>,
}

/// Notes what the annotations of each resource's source and Cluster say about it.
pub(crate) fn note_annotations(index: &Index, objects: &[Value], resources: &mut [Planned]) {
    let protection = |object: &Value| {
        let label = format!(
            "{} {}",
            text(&object["kind"]),
            text(&object["metadata"]["name"])
        );
        is_protected(AsoObject(object).annotation(DELETION_PROTECTION))
            .then_some(Spared::Protected(label))
    };
    for Planned {
        id, source, basis, ..
    } in resources
    {
        let source = &objects[*source];
        basis.owner = format!(
            "{} {}",
            text(&source["kind"]),
            text(&source["metadata"]["name"])
        );
        basis.claim.is_adopted |= is_adopted(AsoObject(source).annotation(ADOPT_RESOURCES), id);
        let cluster = basis.cluster.as_ref().and_then(|cluster| {
            let namespace = non_empty(&cluster.namespace).unwrap_or("default");
            index.get(cluster_api::GROUP, Cluster::KIND, namespace, &cluster.name)
        });
        let machine_pool = cluster
            .into_iter()
            .flat_map(|it| index.members(it))
            .map(|it| it.object)
            .find(|it| {
                let reference = &it["spec"]["template"]["spec"]["infrastructureRef"];
                reference["kind"] == source["kind"]
                    && reference["name"] == source["metadata"]["name"]
            });
        // The nearest annotation counts.
        let mut chain = [Some(source), machine_pool, cluster.map(|it| it.object)]
            .into_iter()
            .flatten();
        let annotated = chain.find(|it| AsoObject(it).annotation(DELETION_PROTECTION).is_some());
        basis.protection = annotated.and_then(protection);
        let group = text(&source["spec"]["resourceGroup"]);
        let group = non_empty(group).unwrap_or(text(&source["metadata"]["name"]));
        basis.is_workload_group = Kind::of(source) == Some(Kind::Cluster)
            && id.has_type(GROUPS)
            && id.name().eq_ignore_ascii_case(group);
    }
}

/// Decides about each of `resources` that exists, as a manager without records would.
pub(super) fn decide(resources: &[Planned], azure: &Azure) -> HashMap<ArmId, Owned> {
    let mut parents_first = Vec::from_iter(resources);
    parents_first.sort_by_key(|resource| &resource.id);
    let (mut records, mut decided) = (HashMap::<&ArmId, OwnershipRecord>::new(), HashMap::new());
    for Planned { id, basis, .. } in parents_first {
        let Some(observed) = azure.get(id) else {
            continue;
        };
        let unknown = OwnershipRecord::default();
        let evidence = Evidence {
            id,
            claim: &basis.claim,
            record: &unknown,
            parent: id.parent().and_then(|parent| records.get(&parent)),
            earlier_claim: None,
        };
        let (mut ownership, mut record) = evidence.decide(observed);
        let is_assumed = match ownership {
            Ownership::Found => true,
            Ownership::Foreign(_) => {
                !has_tags(id) && (if_found(id) != IfFound::Borrow || azure.answer(id).is_none())
            }
            Ownership::Ours | Ownership::Released => false,
        };
        if is_assumed {
            (ownership, record) = (Ownership::Ours, Basis::Created.into());
        }
        let name_taken = evidence.name_taken(&ownership, true, &basis.owner);
        records.insert(id, record);
        decided.insert(
            id.clone(),
            Owned {
                ownership,
                is_assumed: is_assumed && azure.answer(id).is_some(),
                name_taken,
            },
        );
    }
    decided
}
