//! The provider IDs of a pool's nodes.

use capz_api::aso::Store;
use capz_api::names::condition::READY;
use capz_api::names::generated;
use capz_arm::{ArmId, Client};
use capz_plan::kinds::{aks, embedded};
use capz_runtime::conditions::Conditions;
use capz_runtime::{Object, chain};
use serde::Deserialize;
use serde_json::Value;

use super::workload;
use crate::credentials::Access;
use crate::driver::Run;
use crate::engine::hash;
use crate::family::Member;
use crate::keyed;
use crate::lookup::Lookup;
use crate::operator::id_of;
use crate::stall::{Problem, Stall};

const SCALE_SETS: &str = "Microsoft.Compute/virtualMachineScaleSets";
const COMPUTE_API_VERSION: &str = "2024-03-01";

/// Asks Azure for the scale sets' instances, which needs no route to the workload cluster. Where
/// that is forbidden or the pool has no scale set, the Nodes tell.
#[derive(Default)]
pub(super) struct Nodes {
    in_azure: Lookup<Option<Vec<String>>>,
    in_cluster: Lookup<Option<Vec<String>>>,
}

impl Nodes {
    /// Cluster API deletes the Node of an ID that leaves the list, so doubt is never an empty list.
    pub(super) async fn provider_ids(
        &mut self,
        run: &Run<'_>,
        pool: &Member,
        managed_cluster: &Value,
        access: Result<Access, Problem>,
    ) -> Result<Vec<String>, Stall> {
        let waiting = || {
            Problem::info(
                "WaitingForNodes",
                format!("{}: waiting for its nodes to appear", pool.label()),
            )
        };
        let (id, group) = id_of(&pool.object)
            .zip(managed_cluster["nodeResourceGroup"].as_str())
            .ok_or_else(waiting)?;
        let status = pool.status();
        let count = status["count"]
            .as_u64()
            .and_then(|count| usize::try_from(count).ok());
        let question = hash(&(
            &id,
            count,
            &status["nodeImageVersion"],
            &status["currentOrchestratorVersion"],
            &status["conditions"][0]["lastTransitionTime"],
        ));
        // Deallocated instances stay in the scale set, and are not counted.
        let keeps_spares = status["scaleDownMode"] == "Deallocate";
        let complete = |ids: &Option<Vec<String>>| match (ids, count) {
            (Some(ids), Some(count)) => ids.len() == count || keeps_spares && ids.len() > count,
            (ids, _) => ids.is_some(),
        };

        let from_azure = match access {
            Ok(access) => {
                let question = hash(&(question, access.fingerprint));
                if self.in_azure.is_unasked()
                    && let published = published(&run.object)
                    && complete(&published)
                    && let Some(due) = run.ctx.spread.turn(id.subscription(), SCALE_SETS)
                {
                    self.in_azure.assume(question, published, due);
                }
                let list = list_instances(&access.client, &id, group, count == Some(0));
                (self.in_azure)
                    .until(run.ctx, run.pass, question, list, complete)
                    .await
            }
            Err(problem) => Err(problem),
        };
        if let Ok(Some(ids)) = from_azure {
            return Ok(ids);
        }

        let name = generated::kubeconfig(&run.cluster_name);
        let secret = keyed::read(
            run.ctx,
            run.pass,
            Store::Secret,
            run.object.namespace(),
            &name,
        )
        .await?;
        let kubeconfig = secret
            .and_then(|mut data| data.remove(generated::KUBECONFIG_KEY))
            .ok_or_else(waiting)?;
        let list = async {
            let nodes = workload::nodes(&kubeconfig, id.name()).await;
            let nodes = nodes
                .map_err(|error| Problem::warning("WorkloadClusterUnreachable", chain(&error)))?;
            let ids = embedded::node_provider_ids(id.name(), group, &nodes);
            Ok::<_, Problem>(ids.filter(|ids| !ids.is_empty() || count == Some(0)))
        };
        match self
            .in_cluster
            .until(run.ctx, run.pass, question, list, complete)
            .await
        {
            Ok(Some(ids)) => Ok(ids),
            other => Err(from_azure
                .err()
                .or(other.err())
                .unwrap_or_else(waiting)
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
    pool: &ArmId,
    group: &str,
    is_empty: bool,
) -> Result<Option<Vec<String>>, capz_arm::Error> {
    let group = ArmId::group(pool.subscription(), group)?;
    let listed = client
        .list(
            &group,
            &format!("providers/{SCALE_SETS}"),
            COMPUTE_API_VERSION,
            &[],
        )
        .await?;
    let scale_sets = aks::scale_sets(pool.name(), &listed);
    let mut instances = Vec::new();
    for scale_set in &scale_sets {
        let id = ArmId::parse(scale_set["id"].as_str().unwrap_or_default())?;
        instances.extend(
            client
                .list(&id, "virtualMachines", COMPUTE_API_VERSION, &[])
                .await?,
        );
    }
    Ok((is_empty || !scale_sets.is_empty()).then(|| aks::provider_ids(&instances)))
}
