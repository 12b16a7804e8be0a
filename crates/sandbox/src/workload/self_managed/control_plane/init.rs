//! Creates the objects that `kubeadm init` leaves in a cluster. The control plane provider updates them
//! afterwards.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{MANAGER, NAMESPACE};

const CONFIG: &str = "kubeadm-config";
const PROXY: &str = "kube-proxy";

pub(super) async fn configure(client: &Client, version: &str) -> kube::Result<()> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    if maps.get_metadata_opt(CONFIG).await?.is_some() {
        return Ok(());
    }
    let params = PatchParams::apply(MANAGER);
    Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE)
        .patch(PROXY, &params, &Patch::Apply(proxy(version)))
        .await?;

    // The ConfigMap is written last, because its existence marks the whole setup as done.
    let configuration = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": version,
    });
    let map = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": CONFIG },
        "data": { "ClusterConfiguration": configuration.to_string() },
    });
    maps.patch(CONFIG, &params, &Patch::Apply(map))
        .await
        .map(drop)
}

/// The kube-proxy DaemonSet. No controller creates pods for it.
fn proxy(version: &str) -> Value {
    let labels = json!({ "k8s-app": PROXY });
    let image = format!("registry.k8s.io/{PROXY}:{}", version.replace('+', "_"));
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": { "name": PROXY, "labels": labels },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": { "containers": [{ "name": PROXY, "image": image }] },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_has_the_first_machines_version_as_a_valid_tag() {
        let set: DaemonSet = serde_json::from_value(proxy("v1.34.3+build.1")).unwrap();
        let pod = set.spec.unwrap().template.spec.unwrap();
        assert_eq!(
            pod.containers[0].image.as_deref(),
            Some("registry.k8s.io/kube-proxy:v1.34.3_build.1")
        );
    }
}
