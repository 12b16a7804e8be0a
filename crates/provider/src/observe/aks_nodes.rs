//! Finds the provider IDs of an AKS agent pool's nodes, for `spec.providerIDList`.

use capz_api::conditions::Reason;
use capz_api::names::condition::READY;
use capz_api::names::generated;
use capz_api::names::label::NODE_AGENT_POOL;
use capz_arm::{ArmId, Client, Secret};
use capz_plan::azure::{COMPUTE_API, SCALE_SETS};
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks::{self, PoolNodes};
use capz_plan::kinds::embedded;
use capz_runtime::conditions::Conditions;
use capz_runtime::{Error, Object, chain};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::ReconcileError;
use crate::scope::Scope;
use crate::shared::Access;
use crate::shared::cached_read::{CachedRead, hash};
use crate::workload_client::{connect, with_timeout};

/// Asks Azure for the scale sets' instances, which needs no route to the workload cluster. Where that
/// is forbidden or the pool has no scale set, the workload cluster's Nodes are listed instead.
#[derive(Default)]
pub(crate) struct NodeFinder {
    in_azure: CachedRead<Option<Vec<String>>>,
    in_cluster: CachedRead<Option<Vec<String>>>,
}

impl NodeFinder {
    /// Cluster API deletes the Node of an ID that leaves the list, so an uncertain result is an error,
    /// never an empty list.
    pub(crate) async fn provider_ids(
        &mut self,
        scope: &Scope<'_>,
        nodes: &PoolNodes,
        access: Result<&Access, NotReady>,
    ) -> Result<Vec<String>, ReconcileError> {
        let (pass, period, key) = (scope.pass, scope.ctx.settings.sync_period, hash(nodes));
        let is_complete = |ids: &Option<Vec<String>>| nodes.are_all_among(ids.as_ref());
        let from_azure = match access {
            Ok(access) => {
                let key = hash(&(key, access.fingerprint));
                if self.in_azure.is_unread()
                    && let published = published(&scope.object)
                    && is_complete(&published)
                    && let Some(due) = scope
                        .ctx
                        .startup_stagger
                        .next_slot(nodes.pool.subscription(), SCALE_SETS)
                {
                    self.in_azure.assume(key, published, due);
                }
                self.in_azure
                    .until(
                        pass,
                        period,
                        key,
                        list_instances(&access.client, nodes),
                        is_complete,
                    )
                    .await
            }
            Err(why) => Err(why),
        };
        if let Ok(Some(ids)) = from_azure {
            return Ok(ids);
        }
        let name = generated::kubeconfig(&scope.cluster_name);
        let secret = scope.secret(&name).await?;
        let kubeconfig = secret
            .and_then(|mut data| data.remove(generated::KUBECONFIG_KEY))
            .ok_or_else(|| nodes.waiting())?;
        let list = async {
            let listed = list_nodes(&kubeconfig, nodes.pool.name()).await;
            let listed = listed.map_err(|error| {
                NotReady::warning(Reason::WorkloadClusterUnreachable, chain(&error))
            })?;
            let ids = embedded::node_provider_ids(nodes.pool.name(), &nodes.node_group, &listed);
            Ok::<_, NotReady>(ids.and_then(|ids| nodes.accept(!ids.is_empty(), ids)))
        };
        match self
            .in_cluster
            .until(pass, period, key, list, is_complete)
            .await
        {
            Ok(Some(ids)) => Ok(ids),
            other => Err(from_azure
                .err()
                .or(other.err())
                .unwrap_or_else(|| nodes.waiting())
                .into()),
        }
    }
}

/// The IDs that an earlier manager found, if it left the pool ready.
fn published(pool: &Object) -> Option<Vec<String>> {
    let pool = pool.value();
    let is_ready = Conditions::of(&pool).current(READY)?.is_true();
    Vec::deserialize(&pool["spec"]["providerIDList"])
        .ok()
        .filter(|_| is_ready)
}

async fn list_instances(
    client: &Client,
    nodes: &PoolNodes,
) -> Result<Option<Vec<String>>, capz_arm::Error> {
    let group = ArmId::group(nodes.pool.subscription(), &nodes.node_group)?;
    let listed = client
        .list(&group, &format!("providers/{SCALE_SETS}"), COMPUTE_API, &[])
        .await?;
    let scale_sets = aks::scale_sets(nodes.pool.name(), &listed);
    let mut instances = Vec::new();
    for scale_set in &scale_sets {
        let id = ArmId::parse(capz_json::text(&scale_set["id"]))?;
        instances.extend(
            client
                .list(&id, "virtualMachines", COMPUTE_API, &[])
                .await?,
        );
    }
    Ok(nodes.accept(!scale_sets.is_empty(), aks::provider_ids(&instances)))
}

/// The Nodes of one agent pool.
async fn list_nodes(kubeconfig: &Secret, pool: &str) -> Result<Vec<Value>, Error> {
    let selector = kube::core::Selector::from(kube::core::Expression::Equal(
        NODE_AGENT_POOL.into(),
        pool.into(),
    ));
    with_timeout(async {
        let listed = Api::<Node>::all(connect(kubeconfig).await?)
            .list(&ListParams::default().labels_from(&selector))
            .await;
        let listed =
            listed.map_err(|error| Error::kube("list the workload cluster's Nodes", error))?;
        Ok(listed.iter().map(|node| json!(node)).collect())
    })
    .await
}
