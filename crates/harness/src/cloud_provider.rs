//! The cloud provider's components in the workload cluster of `fern`.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{CLUSTER, World, condition, kind_and_name};

pub const LABEL: &str = "infrastructure.cluster.x-k8s.io/azure-addons";

/// A patch that sets the add-on label of a Cluster. Null removes the label.
pub fn labelled(value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {LABEL: value.into()}}})
}

/// A workload cluster's API server; its namespaced objects are those of `kube-system`.
pub struct Guest(Client);

impl World {
    pub async fn guest(&self) -> Guest {
        let client = async || {
            self.sandbox
                .workload_client(&self.namespace, CLUSTER)
                .await
                .ok()
        };
        Guest(self.until_some("the workload cluster", client).await)
    }

    /// Waits until the AzureCluster's `CloudProviderReady` has this reason, and `text` in its message.
    pub async fn until_cloud_provider(&self, reason: &str, text: &str) -> Value {
        let says = |object: &Value| {
            let found = condition(object, "CloudProviderReady");
            found["reason"] == reason && found["message"].as_str().unwrap().contains(text)
        };
        let object = self.until_object("AzureCluster", CLUSTER, says).await;
        condition(&object, "CloudProviderReady").clone()
    }

    /// The names of the Nodes that wait for a cloud provider.
    pub async fn waiting_nodes(&self) -> Vec<String> {
        let nodes = self.nodes(CLUSTER).await.into_iter();
        let waiting = nodes.filter(|node| {
            node["spec"]["taints"]
                .to_string()
                .contains("/uninitialized")
        });
        waiting
            .map(|node| node["metadata"]["name"].to_string())
            .collect()
    }
}

impl Guest {
    pub fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = |group| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        match kind {
            "Deployment" | "DaemonSet" => {
                Api::namespaced_with(self.0.clone(), "kube-system", &resource("apps"))
            }
            "PersistentVolume" => Api::all_with(self.0.clone(), &resource("")),
            _ => Api::all_with(self.0.clone(), &resource("storage.k8s.io")),
        }
    }

    /// Null if there is no such object.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(kind).get_opt(name).await.unwrap())
    }

    pub async fn apply(&self, object: Value) {
        let [kind, name] = kind_and_name(&object);
        let params = PatchParams::apply("test");
        self.api(kind)
            .patch(name, &params, &Patch::Apply(&object))
            .await
            .unwrap();
    }

    /// What capz has installed: each workload with its image's tag, then CSI drivers and storage
    /// classes.
    pub async fn delivered(&self) -> Vec<String> {
        let ours = ListParams::default().labels("app.kubernetes.io/managed-by=capz-rs");
        let mut found = Vec::new();
        for kind in ["Deployment", "DaemonSet", "CSIDriver", "StorageClass"] {
            for object in self.api(kind).list(&ours).await.unwrap() {
                let image =
                    object.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
                let tag = image
                    .and_then(|image| image.rsplit(':').next())
                    .unwrap_or(kind);
                found.push(format!("{} {tag}", object.metadata.name.unwrap()));
            }
        }
        found
    }
}
