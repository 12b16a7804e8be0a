//! Registers simulated instances as Nodes, in place of kubelets and the cloud controller manager.

use std::collections::BTreeMap;
use std::time::Duration;

use capz_runtime::chain;
use capz_simulator::Instance;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;

const RETRY: Duration = Duration::from_secs(1);

/// Keeps the Nodes in sync with `instances`, until that channel closes.
pub(super) async fn follow(client: &Client, mut instances: watch::Receiver<Vec<Instance>>) {
    let mut registry = Registry {
        nodes: Api::all(client.clone()),
        written: BTreeMap::new(),
    };
    loop {
        let wanted = instances.borrow_and_update().clone();
        let outcome = registry.update(wanted).await;
        if let Err(error) = &outcome {
            tracing::warn!("could not update the Nodes: {}", chain(error));
        }
        tokio::select! {
            changed = instances.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(RETRY), if outcome.is_err() => {}
        }
    }
}

struct Registry {
    nodes: Api<Node>,
    /// Only a changed instance is written again: as with a kubelet, a deleted Node stays deleted.
    written: BTreeMap<String, Instance>,
}

impl Registry {
    async fn update(&mut self, wanted: Vec<Instance>) -> kube::Result<()> {
        self.remove_all_but(&wanted).await?;
        let mut outcome = Ok(());
        for instance in wanted {
            if self.written.get(&instance.node_name) != Some(&instance) {
                // If the API server refuses one Node, still register the others.
                let registered = register(&self.nodes, &instance).await;
                if registered.is_ok() {
                    self.written.insert(instance.node_name.clone(), instance);
                }
                outcome = outcome.and(registered);
            }
        }
        outcome
    }

    async fn remove_all_but(&mut self, wanted: &[Instance]) -> kube::Result<()> {
        self.written.retain(|_, instance| wanted.contains(instance));
        let of_pools = ListParams::default().labels("kubernetes.azure.com/agentpool");
        for node in self.nodes.list(&of_pools).await? {
            let id = node
                .spec
                .as_ref()
                .and_then(|spec| spec.provider_id.as_ref());
            if let Some(id) = id.filter(|id| id.starts_with("azure://"))
                && !wanted.iter().any(|instance| instance.provider_id == *id)
            {
                self.nodes
                    .delete(&node.name_any(), &DeleteParams::default())
                    .await?;
            }
        }
        Ok(())
    }
}

/// Creates or updates an instance's Node. An empty provider ID or address is left out.
pub(super) async fn register(nodes: &Api<Node>, instance: &Instance) -> kube::Result<()> {
    let params = PatchParams::apply("kubelet").force();
    let name = &instance.node_name;
    let created = nodes
        .patch(name, &params, &Patch::Apply(node(instance)))
        .await?;
    let status = status(instance, &json!(created.metadata.creation_timestamp));
    nodes
        .patch_status(name, &params, &Patch::Apply(status))
        .await
        .map(drop)
}

fn node(instance: &Instance) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": instance.node_name, "labels": instance.labels },
        "spec": { "providerID": instance.provider_id, "taints": instance.taints },
    })
}

fn status(instance: &Instance, since: &Value) -> Value {
    let label = |key: &str| instance.labels.get(key).map_or("", String::as_str);
    let addresses: Vec<_> = [
        ("InternalIP", &instance.address),
        ("Hostname", &instance.node_name),
    ]
    .into_iter()
    .filter(|(_, address)| !address.is_empty())
    .map(|(type_, address)| json!({ "type": type_, "address": address }))
    .collect();
    // Cluster API calls a Node healthy only when it reports all four.
    let conditions = [
        ("Ready", "True"),
        ("MemoryPressure", "False"),
        ("DiskPressure", "False"),
        ("PIDPressure", "False"),
    ];
    let conditions = conditions.map(|(type_, status)| {
        json!({
            "type": type_,
            "status": status,
            "reason": "Simulated",
            "message": "this Node is simulated and runs no containers",
            "lastHeartbeatTime": since,
            "lastTransitionTime": since,
        })
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "status": {
            "capacity": instance.capacity,
            "allocatable": instance.capacity,
            "addresses": addresses,
            "conditions": conditions,
            "nodeInfo": {
                "kubeletVersion": instance.kubelet_version,
                "operatingSystem": label("kubernetes.io/os"),
                "architecture": label("kubernetes.io/arch"),
            },
        },
    })
}
