//! The MachineSet controller: maintains the replica count and the VM capacity annotations.

use std::sync::Arc;

use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use capz_simulator::Size;
use serde_json::{Value, json};

use super::{MachineApi, NAMESPACE, key, provider_spec, unless_paused};
use crate::stand_in::names::generated_name;
use crate::stand_in::objects::{create, has_node, selector_text};

const NODE_LABELS: &str = "capacity.cluster-autoscaler.kubernetes.io/labels";

pub(super) struct Sets(pub(super) Arc<MachineApi>);

impl Reconciler for Sets {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        set: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let MachineApi { sets, machines, .. } = &*self.0;
        if set.is_deleting() {
            return Ok(());
        }
        // The real controller writes these annotations whichever API is authoritative.
        let set = sets.patch(&set, &size_annotations(&set)).await?;
        let Some(set) = unless_paused(sets, &set).await? else {
            return Ok(());
        };
        let spec = &set.value()["spec"];
        let wanted = spec["replicas"].as_u64().unwrap_or(1) as usize;
        let is_counted =
            |machine: &Arc<Object>| machine.is_controlled_by(&set) && !machine.is_deleting();
        let mut own = pass.owned_by(machines, &set);
        own.retain(is_counted);
        if own.len() != wanted {
            // A Machine's delete annotation and the set's replica count arrive on different watches, so
            // the cached Machines may be stale.
            own = machines.list_fresh(NAMESPACE).await?;
            own.retain(is_counted);
        }

        own.sort_by_key(|machine| machine.metadata.creation_timestamp.clone());
        if spec["deletePolicy"] != "Oldest" {
            own.reverse();
        }
        own.sort_by_cached_key(|machine| (!has_delete_annotation(machine), has_node(machine)));
        let (surplus, kept) = own.split_at(own.len().saturating_sub(wanted));
        for machine in surplus {
            machines.delete(machine).await?;
        }
        for _ in kept.len()..wanted {
            create(
                machines,
                &set,
                &generated_name(set.name()),
                spec["template"].clone(),
            )
            .await?;
        }

        let ready = kept.iter().filter(|machine| has_node(machine)).count();
        let status = json!({
            "replicas": kept.len(),
            "readyReplicas": ready,
            "availableReplicas": ready,
            "labelSelector": Some(selector_text(&spec["selector"])).filter(|all| !all.is_empty()),
            "observedGeneration": set.generation(),
        });
        sets.patch_shared_status(&set, &status).await.map(drop)
    }
}

fn size_annotations(set: &Object) -> Value {
    let name = provider_spec(&set.value()["spec"]["template"]["spec"])["vmSize"].clone();
    let Some(size) = name.as_str().and_then(Size::named) else {
        return json!({});
    };
    let mut labels = set.annotation(NODE_LABELS).unwrap_or_default().to_owned();
    if !labels.contains("kubernetes.io/arch=") {
        let architecture = if size.is_arm { "arm64" } else { "amd64" };
        labels = format!("kubernetes.io/arch={architecture},{labels}");
    }
    json!({ "metadata": { "annotations": {
        key("vCPU"): size.cpus.to_string(),
        key("memoryMb"): size.memory_mib.to_string(),
        key("GPU"): size.gpus.to_string(),
        NODE_LABELS: labels.trim_end_matches(','),
    }}})
}

fn has_delete_annotation(machine: &Object) -> bool {
    let marks = ["delete-machine", "cluster-api-delete-machine"];
    marks
        .iter()
        .any(|name| machine.annotation(&key(name)).is_some())
}
