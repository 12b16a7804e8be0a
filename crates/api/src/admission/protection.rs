//! Deletion protection, which is set on an object or inherited from its Cluster.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Context;
use crate::infrastructure::{GROUP, Kind};
use crate::names::annotation::{DELETE_FOR_MOVE, DELETION_PROTECTION};
use crate::names::label::CLUSTER_NAME;
use crate::{Fault, aso, cluster_api};

/// API groups, each with plural resource names, as in the rules of a webhook.
type Resources = Vec<(&'static str, Vec<String>)>;

const POOLS: [Kind; 3] = [
    Kind::MachinePool,
    Kind::ManagedMachinePool,
    Kind::AsoManagedMachinePool,
];

/// Whether a value of the annotation [`DELETION_PROTECTION`] enables protection. Any value but `false`
/// does, so that a typo is safe.
pub fn is_protected(value: Option<&str>) -> bool {
    value.is_some_and(|value| value != "false")
}

/// The resources that inherit a Cluster's protection. Machines and templates can always be deleted.
pub fn cluster_parts() -> Resources {
    let others = [
        Kind::Cluster,
        Kind::ManagedCluster,
        Kind::ManagedControlPlane,
        Kind::AsoManagedCluster,
        Kind::AsoManagedControlPlane,
    ];
    let ours = others.into_iter().chain(POOLS).map(Kind::plural).collect();
    let machine_groups = vec!["machinepools".to_owned(), "machinedeployments".to_owned()];
    let control_planes = vec!["kubeadmcontrolplanes".to_owned()];
    vec![
        (cluster_api::GROUP, machine_groups),
        (cluster_api::CONTROL_PLANE_GROUP, control_planes),
        (GROUP, ours),
    ]
}

/// All resources that the annotation can protect. ASO's are included even with an external service
/// operator, since the annotation is ours.
pub fn protectable() -> Resources {
    let aso_groups = BTreeSet::from_iter(aso::KINDS.iter().map(|kind| kind.group));
    let mut all = cluster_parts();
    all.push((cluster_api::GROUP, vec!["clusters".to_owned()]));
    for group in aso_groups {
        all.push((group, vec!["*".to_owned()]));
    }
    all
}

/// The name of the Cluster that `object` is a part of.
pub(super) fn cluster_of(object: &Value) -> Option<&str> {
    let label = object["metadata"]["labels"][CLUSTER_NAME].as_str();
    let name = label.or(object["spec"]["clusterName"].as_str());
    name.filter(|name| !name.is_empty() && !super::is_aso(object))
}

pub(super) fn is_infrastructure_pool(object: &Value) -> bool {
    Kind::of(object).is_some_and(|kind| POOLS.contains(&kind))
}

/// Whether the parts of this Cluster inherit deletion protection from it.
pub fn protects_parts(cluster: Option<&cluster_api::Cluster>) -> bool {
    cluster.is_some_and(|it| !it.is_deleting() && is_protected(it.annotation(DELETION_PROTECTION)))
}

/// Why `object` may not be deleted. `clusterctl move` deletes an object only after it has copied it.
pub(super) fn refusal(object: &Value, context: &Context) -> Option<Fault> {
    let annotations = &object["metadata"]["annotations"];
    let own_setting = annotations[DELETION_PROTECTION].as_str();
    let field = format!("metadata.annotations[{DELETION_PROTECTION}]");
    if annotations.get(DELETE_FOR_MOVE).is_some() {
        return None;
    }
    if own_setting.is_some() {
        let problem = "protects this object from deletion";
        return is_protected(own_setting)
            .then(|| Fault::new(field, problem, "remove the annotation first"));
    }
    let cluster = (context.cluster.as_ref()).filter(|it| protects_parts(Some(it)))?;
    // Cluster API deletes a pool's infrastructure once the deletion of its MachinePool has been
    // admitted.
    let is_in_use = context.machine_pools.iter().any(|pool| {
        let reference = pool.infrastructure_ref();
        object["kind"] == reference.kind
            && object["metadata"]["name"] == reference.name
            && !pool.is_deleting()
    });
    (is_in_use || !is_infrastructure_pool(object)).then(|| {
        let name = cluster.name();
        let problem = format!("is not set, and Cluster {name} has deletion protection");
        Fault::new(field, problem, "set it to false to delete this part alone")
    })
}
