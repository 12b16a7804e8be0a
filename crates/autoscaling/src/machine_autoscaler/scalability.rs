//! Checks whether the configured autoscaler is able to scale a node group.

use capz_api::names::annotation::{PAUSED, REPLICAS_MANAGED_BY as MANAGED_BY};
use capz_runtime::Object;
use capz_runtime::conditions::Condition;
use serde_json::Value;

use super::Group;
use crate::Provider;
use crate::cluster_autoscaler::Release;
use crate::context::{Context, not_ready};
use crate::names::{Api, CAPACITY};
use crate::platform::{MIRROR_POLICY, OPENSHIFT_SYNC_GATE};

pub(super) const ACCELERATOR: &str = "cluster-api/accelerator";

/// The Ready condition if the autoscaler cannot scale `group`. `capacity` is that of the
/// group's template or pool.
pub(super) fn blocker(group: &Group, ctx: &Context, capacity: &Value) -> Option<Condition> {
    const USE_OPENSHIFT: &str = "give the manager OpenShift's build in --cluster-autoscaler-image, or set the MachineSet's spec.authoritativeAPI to ClusterAPI";
    let (release, platform) = (&ctx.release, ctx.platform);
    if let Some(mismatch) = release.mismatch(platform) {
        return Some(not_ready("ProviderUnavailable", mismatch));
    }
    let mut scaled = &group.authoritative;
    if group.active == Api::Machine && release.provider == Provider::ClusterApi {
        if release.skips_paused {
            let why = "from version 1.36, the clusterapi provider ignores the paused mirror through which it would scale this set";
            let message = format!("{why}; run an older one, {USE_OPENSHIFT}");
            return Some(not_ready("AutoscalerSkipsMirror", message));
        }
        if platform.has_openshift_sync {
            let why = format!(
                "with the gate {OPENSHIFT_SYNC_GATE}, OpenShift's own sync undoes what the clusterapi provider writes to a mirror"
            );
            let message = format!("{why}; {USE_OPENSHIFT}");
            return Some(not_ready("MirrorNotCarried", message));
        }
        let Some(mirror) = &group.mirror else {
            let why =
                "the clusterapi provider scales this set through its mirror, and there is none";
            let message = format!("{why}; see the Synchronized condition of {scaled}");
            return Some(not_ready("MirrorMissing", message));
        };
        if platform.has_mirror_policy {
            let why = format!(
                "OpenShift's admission policy {MIRROR_POLICY} refuses the delete mark that the clusterapi provider puts on a mirror, so this set can grow but not shrink"
            );
            return Some(not_ready(
                "MirrorReadOnly",
                format!("{why}; {USE_OPENSHIFT}"),
            ));
        }
        scaled = mirror;
    } else if group.active == Api::Cluster
        && let Some(blocker) = cluster_api_blocker(scaled, release)
    {
        return Some(blocker);
    }

    let is_known = |name: &str, older: &str| {
        let keys = [format!("{CAPACITY}{name}"), Api::Machine.key(older)];
        !capacity[name].is_null() || keys.iter().any(|key| scaled.annotation(key).is_some())
    };
    let can_grow = scaled.value()["spec"]["replicas"] != 0
        || is_known("cpu", "vCPU") && is_known("memory", "memoryMb");
    (!can_grow).then(|| {
        let remedy = format!("wait for its template's status.capacity, or annotate it with {CAPACITY}cpu and {CAPACITY}memory");
        not_ready("CapacityUnknown", format!("{scaled} is empty, and nothing says how large its Nodes are; {remedy}"))
    })
}

fn cluster_api_blocker(group: &Object, release: &Release) -> Option<Condition> {
    if let Some(owner) = group.owner(Api::Cluster.group(), "MachineDeployment") {
        let name = &owner.name;
        let message = format!("{group} is sized by its MachineDeployment; name {name} instead");
        return Some(not_ready("TargetOwned", message));
    }
    if let Some(manager) = group.annotation(MANAGED_BY).filter(|by| *by != "false") {
        let message = format!(
            "{group} has {MANAGED_BY}={manager}, so its replicas only report its size; switch that other autoscaler off"
        );
        return Some(not_ready("ReplicasManagedElsewhere", message));
    }
    let is_ignored = release.skips_paused && group.annotation(PAUSED).is_some();
    let message = format!(
        "the autoscaler ignores {group} while it is paused; remove its annotation {PAUSED}"
    );
    is_ignored.then(|| not_ready("TargetPaused", message))
}

/// Whether a group has GPUs but lacks the label that makes the autoscaler wait for their drivers.
pub(super) fn lacks_accelerator_label(group: &Object, capacity: &Value) -> bool {
    let keys = [Api::Machine.key("GPU"), format!("{CAPACITY}gpu-count")];
    let is_counted = |key: &String| group.annotation(key).is_some_and(|count| count != "0");
    let has_gpus = !capacity["nvidia.com/gpu"].is_null() || keys.iter().any(is_counted);
    let template = &group.value()["spec"]["template"];
    let has_label = |part: &Value| part["metadata"]["labels"][ACCELERATOR].is_string();
    let is_labelled = has_label(template) || has_label(&template["spec"]);
    let announced = group.annotation(&format!("{CAPACITY}labels"));
    has_gpus && !is_labelled && !announced.is_some_and(|labels| labels.contains(ACCELERATOR))
}
