//! Does for an AzureCluster that OpenShift manages what its installer and its Cluster API operator do:
//! builds the group, the network and the load balancer, and says that the AzureCluster is ready.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capz_json::text;
use capz_runtime::{
    ApiResource, Cache, Caches, Controller, Error, LazyCache, Metrics, Object, ReconcileContext,
    Reconciler, chain,
};
use capz_simulator::Control;
use k8s_openapi::api::core::v1::Secret;
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::CLUSTER_API_NAMESPACE as NAMESPACE;
use crate::api_server::ApiServer;
use crate::error::{Action, Result};
use crate::stand_in::built_in;

const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
const OPERATOR: &str = "cluster-capi-operator-infracluster-controller";
const CREDENTIALS: &str = "capz-manager-bootstrap-credentials";

/// The subscription in `object`, if that is the Secret from which OpenShift's provider takes its default.
pub fn openshift_subscription(object: &Value) -> Option<String> {
    const KEY: &str = "azure_subscription_id";
    let metadata = &object["metadata"];
    if object["kind"] != "Secret"
        || metadata["namespace"] != NAMESPACE
        || metadata["name"] != CREDENTIALS
    {
        return None;
    }
    let plain = object["stringData"][KEY].as_str().map(str::to_owned);
    plain.or_else(|| String::from_utf8(STANDARD.decode(object["data"][KEY].as_str()?).ok()?).ok())
}

/// The default subscription of a sandbox that is resumed.
pub(crate) async fn stored_subscription(client: &Client) -> Result<Option<String>> {
    let secrets = Api::<Secret>::namespaced(client.clone(), NAMESPACE);
    let found = secrets.get_opt(CREDENTIALS).await;
    Ok(openshift_subscription(&json!(
        found.action("read OpenShift's credentials")?
    )))
}

struct Installer {
    clusters: Cache,
    secrets: LazyCache,
    azure: Control,
}

/// The controller runs until the result is dropped.
pub(crate) async fn start(management: &ApiServer, azure: Control) -> Result<JoinSet<()>> {
    const ACTION: &str = "start the stand-in for OpenShift's installer";
    let caches = Caches::new(
        management.client.clone(),
        Some(NAMESPACE.to_owned()),
        "installer-stand-in",
    );
    let kind = GroupVersionKind::gvk("infrastructure.cluster.x-k8s.io", "v1beta1", "AzureCluster");
    let clusters = caches
        .of(&ApiResource::from_gvk(&kind))
        .await
        .action(ACTION)?;
    let installer = Installer {
        clusters: clusters.clone(),
        secrets: caches
            .lazy_here(&built_in::<Secret>())
            .await
            .action(ACTION)?,
        azure,
    };
    let controller = Controller::new("installer", &clusters, installer, &Metrics::default());
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let _watches = caches;
        controller.run().await;
    });
    Ok(tasks)
}

impl Reconciler for Installer {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        cluster: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let value = cluster.value();
        if cluster.annotation(MANAGED_BY) != Some(OPERATOR) || value["status"]["ready"] == true {
            return Ok(());
        }
        let secret = pass.fetch(&self.secrets, NAMESPACE, CREDENTIALS).await?;
        let Some(subscription) = secret.and_then(|it| openshift_subscription(&it.value())) else {
            return Ok(());
        };
        for (id, body) in resources(cluster.name(), &subscription, &value["spec"]) {
            let refused = |error| Error::Other(chain(&error));
            if self.azure.get(&id).await.map_err(refused)?.is_none() {
                self.azure.put(id, body).await.map_err(refused)?;
            }
        }
        let ready = json!({"ready": true});
        self.clusters
            .patch_shared_status(&cluster, &ready)
            .await
            .map(drop)
    }
}

/// Each resource's ID and body, under the names that OpenShift's installer gives.
fn resources(name: &str, subscription: &str, spec: &Value) -> [(String, Value); 5] {
    let (location, vnet) = (&spec["location"], &spec["networkSpec"]["vnet"]);
    let group = |name: &Value| {
        format!(
            "/subscriptions/{subscription}/resourceGroups/{}",
            text(name)
        )
    };
    let (own, of_network) = (group(&spec["resourceGroup"]), group(&vnet["resourceGroup"]));
    let id = |group: &str, type_: &str, name: &str| {
        format!("{group}/providers/Microsoft.Network/{type_}/{name}")
    };
    let with = |properties: Value| json!({"location": location, "properties": properties});
    let subnets = [("master", "10.0.0.0/17"), ("worker", "10.0.128.0/17")].map(|(role, range)| {
        json!({"name": format!("{name}-{role}-subnet"), "properties": {"addressPrefix": range}})
    });
    let network = json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}, "subnets": subnets});
    let address = id(&own, "publicIPAddresses", &format!("{name}-pip-v4"));
    let frontend =
        json!({"name": "public-lb-ip-v4", "properties": {"publicIPAddress": {"id": address}}});
    let balancer =
        json!({"frontendIPConfigurations": [frontend], "backendAddressPools": [{"name": name}]});
    [
        (own.clone(), with(json!({}))),
        (of_network.clone(), with(json!({}))),
        (
            id(&of_network, "virtualNetworks", text(&vnet["name"])),
            with(network),
        ),
        (address, with(json!({}))),
        (id(&own, "loadBalancers", name), with(balancer)),
    ]
}
