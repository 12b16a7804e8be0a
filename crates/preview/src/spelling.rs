//! Typos in Cluster API's objects. We have none of their schemas, so only near misses of the names that
//! affect a plan are caught. Ignoring those would silently give a wrong plan.

use capz_api::admission::closest;
use capz_api::{Fault, cluster_api, infrastructure};
use serde_json::Value;

use super::index::Entry;

const GROUPS: [&str; 4] = [
    cluster_api::GROUP,
    infrastructure::GROUP,
    cluster_api::BOOTSTRAP_GROUP,
    cluster_api::CONTROL_PLANE_GROUP,
];
const KINDS: [&str; 6] = [
    "Cluster",
    "Machine",
    "MachineDeployment",
    "MachinePool",
    "MachineSet",
    "KubeadmControlPlane",
];
/// The fields whose own fields are checked too.
const SECTIONS: &str = "spec template machineTemplate clusterNetwork pods services topology controlPlane workers machineDeployments machinePools";
const FIELDS: &str = "replicas version clusterName infrastructureRef controlPlaneRef controlPlaneEndpoint bootstrap failureDomain failureDomains kubeadmConfigSpec cidrBlocks";

pub(super) fn typos(entry: Entry) -> Vec<Fault> {
    let (group, kind) = (entry.group(), entry.kind());
    if let Some(meant) = closest(group, GROUPS).filter(|meant| *meant != group) {
        return vec![typo("apiVersion", "names an unknown group", meant)];
    }
    if !GROUPS.contains(&group) || group == infrastructure::GROUP {
        return Vec::new();
    }
    let mut faults = Vec::new();
    match closest(kind, KINDS) {
        Some(meant) if meant == kind => walk("", entry.object, &mut faults),
        // `admit` reports a wrong case. Kinds such as RKE2ControlPlane are not typos.
        Some(meant) if group == cluster_api::GROUP && !meant.eq_ignore_ascii_case(kind) => {
            faults.push(typo("kind", "is not a kind", meant));
        }
        _ => {}
    }
    faults
}

fn walk(path: &str, section: &Value, faults: &mut Vec<Fault>) {
    for (index, item) in capz_json::items(section).enumerate() {
        walk(&format!("{path}[{index}]"), item, faults);
    }
    for (key, value) in section.as_object().into_iter().flatten() {
        let field = format!("{path}.{key}");
        let field = field.trim_start_matches('.');
        match closest(key, SECTIONS.split(' ').chain(FIELDS.split(' '))) {
            Some(_) if key == "apiVersion" => {}
            Some(meant) if meant != key => faults.push(typo(field, "is not a field", meant)),
            Some("replicas") if value.as_i64().is_some_and(i64::is_negative) => {
                faults.push(Fault::new(field, "is negative", "give 0 or more"));
            }
            Some(key) if SECTIONS.split(' ').any(|section| section == key) => {
                walk(field, value, faults)
            }
            _ => {}
        }
    }
}

fn typo(field: &str, problem: &str, meant: &str) -> Fault {
    Fault::new(field, problem, format!("did you mean {meant}?"))
}
