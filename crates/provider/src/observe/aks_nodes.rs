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
use crate::shared::scale_set_lists::ScaleSetList;
use crate::workload_client::{connect, with_timeout};

/// Asks Azure for the scale sets' instances, which needs no route to the workload cluster. Where that
/// is forbidden or the pool has no scale set, the workload cluster's Nodes are listed instead.
#[derive(Default)]
pub(crate) struct NodeFinder {
    in_azure: CachedRead<Option<Vec<String>>>,
    in_cluster: CachedRead<Option<Vec<String>>>,
    scale_sets: ScaleSetList,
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
                {
                    let stagger = &scope.ctx.startup_stagger;
                    let due = stagger.next_slot(nodes.pool.subscription(), SCALE_SETS, period);
                    self.in_azure.assume(key, published, due);
                }
                let known = self.in_azure.settled(key).and_then(Option::as_deref);
                let known = known.map(aks::scale_sets_of).unwrap_or_default();
                let (lists, scale_sets) = (&scope.ctx.scale_set_lists, &mut self.scale_sets);
                let read = async {
                    // While AKS reports no change, the nodes are in the scale sets that had them.
                    match list_instances(&access.client, &known).await {
                        Ok(ids) if !ids.is_empty() && nodes.are_all_among(Some(&ids)) => {
                            return Ok(Some(ids));
                        }
                        Err(error) if !error.is_not_found() => return Err(error),
                        _ => {}
                    }
                    let group = ArmId::group(nodes.pool.subscription(), &nodes.node_group)?;
                    let own = scale_sets
                        .read(lists, access, &group, nodes.pool.name())
                        .await?;
                    let ids = list_instances(&access.client, &own).await?;
                    Ok::<_, capz_arm::Error>(nodes.accept(!own.is_empty(), ids))
                };
                (self.in_azure.until(pass, period, key, read, is_complete)).await
            }
            Err(why) => Err(why),
        };
        match from_azure {
            Ok(Some(ids)) => return Ok(ids),
            Err(why) if why.reason == Reason::WaitingForRequestLimit => return Err(why.into()),
            _ => {}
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

/// The provider IDs of the instances of these scale sets.
async fn list_instances(
    client: &Client,
    scale_sets: &[ArmId],
) -> Result<Vec<String>, capz_arm::Error> {
    let mut instances = Vec::new();
    for id in scale_sets {
        instances.extend(client.list(id, "virtualMachines", COMPUTE_API, &[]).await?);
    }
    Ok(aks::provider_ids(&instances))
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
