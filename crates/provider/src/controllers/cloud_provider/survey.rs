//! Reads the input for decisions about a cluster's cloud provider. It writes nothing.
//!
//! These are plain requests, not watches: most of the kinds are large, some may not be installed,
//! and one cluster needs them rarely.

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_addons::{HELM_KINDS, Objects, Workload};
use capz_api::cluster_api;
use capz_api::names::{generated, label};
use capz_arm::Secret;
use capz_json::text;
use capz_runtime::{ApiResource, Error, Object};
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::SET;
use crate::workload_client::{connect, with_timeout};

const PAGE: u32 = 200;
const SYSTEM: &str = "kube-system";
const COMPONENT_KINDS: &[&str] = &[
    "Node",
    "Deployment",
    "DaemonSet",
    "CSIDriver",
    "StorageClass",
];
const VOLUME_KINDS: &[&str] = &["PersistentVolume", "CSINode", "Pod"];
/// The cloud controller manager renews its Lease every few seconds. The margin allows for clock skew.
const LEASE_LIFE: SignedDuration = SignedDuration::from_mins(2);

pub(super) fn resource(kind: &str) -> ApiResource {
    let (group, version) = match kind {
        "Cluster" | "Machine" | "MachineSet" | "MachineDeployment" | "MachinePool" => {
            (cluster_api::GROUP, cluster_api::VERSION)
        }
        "KubeadmControlPlane" => (cluster_api::CONTROL_PLANE_GROUP, cluster_api::VERSION),
        "KubeadmConfig" | "KubeadmConfigTemplate" => {
            (cluster_api::BOOTSTRAP_GROUP, cluster_api::VERSION)
        }
        SET => (cluster_api::ADDONS_GROUP, cluster_api::VERSION),
        helm if HELM_KINDS.contains(&helm) => (cluster_api::ADDONS_GROUP, "v1alpha1"),
        "Deployment" | "DaemonSet" => ("apps", "v1"),
        "StorageClass" | "CSIDriver" | "CSINode" => ("storage.k8s.io", "v1"),
        "Lease" => ("coordination.k8s.io", "v1"),
        _ => ("", "v1"),
    };
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// Reads from an API server, in one namespace or in all.
pub(super) struct Reader<'a>(pub(super) &'a Client, pub(super) Option<&'a str>);

impl Reader<'_> {
    fn api(&self, resource: &ApiResource) -> Api<Object> {
        match self.1 {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, resource),
            None => Api::all_with(self.0.clone(), resource),
        }
    }

    async fn get(&self, kind: &str, name: &str) -> Result<Option<Value>, Error> {
        // A reference is the user's text, and must stay one segment of the URL.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        if !(name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)) {
            return Ok(None);
        }
        match with_timeout(async { Ok(self.api(&resource(kind)).get(name).await) }).await? {
            Ok(found) => Ok(Some(found.value())),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(Error::kube(format!("read {kind} {name}"), error)),
        }
    }

    /// Lists page by page, to bound memory. A kind that is not served has no objects.
    async fn each(
        &self,
        kind: &str,
        labels: &str,
        mut take: impl FnMut(Value),
    ) -> Result<(), Error> {
        let resource = resource(kind);
        let api = self.api(&resource);
        let mut params = ListParams::default().labels(labels).limit(PAGE);
        loop {
            let page = match with_timeout(async { Ok(api.list(&params).await) }).await? {
                Ok(page) => page,
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
                Err(error) => return Err(Error::kube(format!("list {}", resource.plural), error)),
            };
            for item in page.items {
                // The items of a built-in kind's list have no `apiVersion` or `kind`.
                let mut item = item.value();
                (item["apiVersion"], item["kind"]) = (json!(resource.api_version), json!(kind));
                take(item);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Adds the objects of these kinds and names, if they exist.
    pub(super) async fn add_named(
        &self,
        objects: &mut Objects,
        named: Vec<(String, String)>,
    ) -> Result<(), Error> {
        for (kind, name) in named {
            objects.extend(self.get(&kind, &name).await?);
        }
        Ok(())
    }

    /// Adds the Helm proxies and other people's ClusterResourceSets, with the sources that they name.
    pub(super) async fn add_addons(
        &self,
        objects: &mut Objects,
        cluster: &Value,
    ) -> Result<(), Error> {
        let not_ours = format!("!{}", capz_addons::SET_LABEL);
        for kind in HELM_KINDS.into_iter().chain([SET]) {
            let labels = if kind == SET { &not_ours } else { "" };
            self.each(kind, labels, |it| objects.extend([it])).await?;
        }
        self.add_named(objects, capz_addons::sources(cluster, objects))
            .await
    }
}

/// The components and Nodes of a workload cluster, and the version of its API server.
pub(super) async fn workload(
    kubeconfig: &Secret,
    with_volumes: bool,
) -> Result<(Workload, String), Error> {
    let client = connect(kubeconfig).await?;
    let get_version = async {
        (client.apiserver_version().await).map_err(|error| Error::kube("reach it", error))
    };
    let version = with_timeout(get_version).await?.git_version;
    let (everywhere, system) = (Reader(&client, None), Reader(&client, Some(SYSTEM)));
    let mut workload = Workload::default();
    let volumes = VOLUME_KINDS.iter().filter(|_| with_volumes);
    for kind in COMPONENT_KINDS.iter().chain(volumes) {
        everywhere.each(kind, "", |it| workload.add(&it)).await?;
    }
    if !with_volumes {
        // Static and bare pods, which are few however large the cluster is.
        let labels = "!pod-template-hash,!controller-revision-hash";
        system.each("Pod", labels, |pod| workload.add(&pod)).await?;
    }
    let lease = system.get("Lease", "cloud-controller-manager").await?;
    workload.lease_is_held = lease.is_some_and(|lease| is_held(&lease["spec"]));
    Ok((workload, version))
}

fn is_held(lease: &Value) -> bool {
    let renewed = text(&lease["renewTime"]).parse().ok();
    !text(&lease["holderIdentity"]).is_empty()
        && renewed.is_some_and(|renewed| Timestamp::now().duration_since(renewed) < LEASE_LIFE)
}

/// A running Cluster, with the objects of its namespace that matter for an upgrade. None if there is no
/// such Cluster.
pub async fn read_cluster(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<(Value, Objects)>, Error> {
    let reader = Reader(client, Some(namespace));
    let Some(cluster) = reader.get("Cluster", name).await? else {
        return Ok(None);
    };
    let mut objects = Objects::from_iter([cluster.clone()]);
    let of_cluster = format!("{}={name}", label::CLUSTER_NAME);
    for (kind, labels) in [
        ("KubeadmControlPlane", ""),
        ("KubeadmConfigTemplate", ""),
        ("MachineDeployment", ""),
        ("MachinePool", ""),
        ("MachineSet", &of_cluster),
        ("Machine", &of_cluster),
        ("KubeadmConfig", &of_cluster),
    ] {
        reader.each(kind, labels, |it| objects.extend([it])).await?;
    }
    reader.add_addons(&mut objects, &cluster).await?;
    Ok(Some((cluster, objects)))
}

/// What a running Cluster holds, volumes included.
pub async fn read_workload(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Workload, Error> {
    let name = generated::kubeconfig(name);
    let secret = Reader(client, Some(namespace)).get("Secret", &name).await?;
    let encoded = secret
        .as_ref()
        .and_then(|secret| secret["data"][generated::KUBECONFIG_KEY].as_str());
    let kubeconfig = encoded.and_then(|text| BASE64_STANDARD.decode(text).ok());
    let kubeconfig = kubeconfig
        .ok_or_else(|| Error::Other(format!("there is no kubeconfig in Secret {name}")))?;
    Ok(workload(&kubeconfig.into(), true).await?.0)
}
