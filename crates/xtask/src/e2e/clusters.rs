//! One cluster from each of the two main templates: their creation, and their deletion.

use anyhow::{Context, ensure};
use capz_json::list;
use kube::api::{DeleteParams, DynamicObject};
use kube::discovery::{Discovery, Scope, verbs};
use kube::{Api, ResourceExt};

use super::azure::Azure;
use super::clusterctl::Clusterctl;
use super::management::{Kind, Management, condition, kind_of, require};

pub(super) const NAMESPACE: &str = "capz-e2e";
pub(super) const AKS: &str = "aks";
pub(super) const SELF_MANAGED: &str = "self-managed";
/// Workers in each cluster. Each has one more Node: AKS in its system pool, the other for its control
/// plane.
pub(super) const WORKERS: usize = 1;

const CLOUD_PROVIDER_READY: &str = "CloudProviderReady";
const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CLUSTER: Kind = (CORE, "Cluster");
pub(super) const MACHINE: Kind = (CORE, "Machine");
pub(super) const MACHINE_DEPLOYMENT: Kind = (CORE, "MachineDeployment");
pub(super) const MACHINE_POOL: Kind = (CORE, "MachinePool");

/// Creates both clusters, waits until they are available, and returns the applied objects.
pub(super) async fn create(
    management: &Management,
    clusterctl: &Clusterctl,
) -> anyhow::Result<Vec<DynamicObject>> {
    management.create_namespace(NAMESPACE).await?;
    let workers = format!("--worker-machine-count={WORKERS}");
    let mut objects = Vec::new();
    for (name, flavour) in [(AKS, "--flavor=aks"), (SELF_MANAGED, "--flavor=")] {
        let flags = [flavour, &workers, "--target-namespace", NAMESPACE];
        objects.extend(clusterctl.generate_cluster(name, &flags).await?);
    }
    for object in &objects {
        // Retry, because a webhook's Service may route to its pod only a moment after the pod is ready.
        let applied = management.until(async || management.apply(object).await);
        applied.await?;
    }
    until_available(management, WORKERS).await?;
    Ok(objects)
}

/// Waits until both clusters are Available, and Cluster API has seen `workers` + 1 Nodes in each.
pub(super) async fn until_available(management: &Management, workers: usize) -> anyhow::Result<()> {
    let available = management.until(async || {
        for name in [AKS, SELF_MANAGED] {
            let cluster = management.get(CLUSTER, NAMESPACE, name).await?;
            require(&cluster, "Available")?;
            let (selector, mut nodes) = (format!("cluster.x-k8s.io/cluster-name={name}"), 0);
            for pool in management.list(MACHINE_POOL, NAMESPACE, &selector).await? {
                nodes += list(&pool["status"]["nodeRefs"]).len();
            }
            for machine in management.list(MACHINE, NAMESPACE, &selector).await? {
                require(&machine, "NodeReady")?;
                require(&machine, "Available")?;
                nodes += 1;
            }
            let wanted = workers + 1;
            ensure!(nodes == wanted, "{name} has {nodes} Nodes, not {wanted}");
        }
        Ok(())
    });
    available.await
}

/// Waits for `CloudProviderReady` to show that the manager found every component in the workload
/// cluster.
pub(super) async fn until_cloud_provider_is_delivered(
    management: &Management,
) -> anyhow::Result<()> {
    let kind = ("infrastructure.cluster.x-k8s.io/v1beta1", "AzureCluster");
    let delivered = management.until(async || {
        let cluster = management.get(kind, NAMESPACE, SELF_MANAGED).await?;
        // No container runs on a simulated Node.
        match condition(&cluster, CLOUD_PROVIDER_READY)["reason"] == "NotRunning" {
            true => Ok(()),
            false => require(&cluster, CLOUD_PROVIDER_READY),
        }
    });
    delivered.await
}

/// Deletes the Clusters, and then their identities. Everything else must be deleted automatically.
pub(super) async fn delete(
    management: &Management,
    azure: &Azure,
    objects: &[DynamicObject],
) -> anyhow::Result<()> {
    let delete_all = async |kind: &str| {
        for object in objects.iter().filter(|object| kind_of(object) == kind) {
            let (api, name) = (management.api_of(object)?, object.name_any());
            let deleted = api.delete(&name, &DeleteParams::default()).await;
            deleted.with_context(|| format!("cannot delete {kind} {name}"))?;
        }
        anyhow::Ok(())
    };
    delete_all(CLUSTER.1).await?;
    let gone = management.until(async || {
        let left = management.list(CLUSTER, NAMESPACE, "").await?.len();
        ensure!(left == 0, "{left} of the Clusters are still there");
        Ok(())
    });
    gone.await?;
    // No waiting here: a Cluster must not disappear before its Azure resources do.
    let left = Vec::from_iter(azure.resources().await?.into_iter().map(|left| left.id));
    ensure!(left.is_empty(), "Azure still has {}", left.join(", "));

    delete_all("AzureClusterIdentity").await?;
    let empty = management.until(async || {
        let left = leftovers(management).await?;
        ensure!(left.is_empty(), "{NAMESPACE} still has {}", left.join(", "));
        Ok(())
    });
    empty.await
}

/// Every object in the namespace, except events and what Kubernetes puts into each namespace.
async fn leftovers(management: &Management) -> anyhow::Result<Vec<String>> {
    const BUILT_IN: [&str; 2] = ["ServiceAccount/default", "ConfigMap/kube-root-ca.crt"];
    let client = &management.client;
    let mut left = Vec::new();
    for group in Discovery::new(client.clone()).run().await?.groups() {
        for (resource, can) in group.resources_by_stability() {
            let is_listed = can.scope == Scope::Namespaced && can.supports_operation(verbs::LIST);
            if is_listed && resource.kind != "Event" {
                let api =
                    Api::<DynamicObject>::namespaced_with(client.clone(), NAMESPACE, &resource);
                for object in api.list_metadata(&Default::default()).await? {
                    left.push(format!("{}/{}", resource.kind, object.name_any()));
                }
            }
        }
    }
    left.retain(|object| !BUILT_IN.contains(&&**object));
    Ok(left)
}
