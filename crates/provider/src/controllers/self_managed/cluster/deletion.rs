//! Deleting an AzureCluster.

use capz_api::conditions::Reason;
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::MACHINE_DELETION;
use capz_json::is_empty;
use capz_plan::conditions::NotReady;
use capz_plan::graph::Resource;
use capz_plan::kinds::self_managed::cluster;
use capz_plan::ownership::deletion::MachineDeletion;
use capz_plan::ownership::object::annotating;
use capz_plan::ownership::stages::Stages;
use capz_plan::ownership::survey::{DeletionPlan, DeletionScope};

use super::ObjectState;
use crate::controllers::self_managed::cluster_scope::{ClusterScope, reason_to_keep};
use crate::credentials::identity;
use crate::error::ReconcileError;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects};
use crate::execute::direct::{AzureScope, has_journals};
use crate::scope::Scope;

/// The result of surveying a cluster for deletion.
struct Deletion {
    azure: AzureScope,
    plan: DeletionPlan,
    /// The resources without an ASO object that the spec names or has named.
    direct: Vec<Resource>,
    machines: MachineDeletion,
}

/// Stops all writes, and records what becomes of the machines' resources. Returns a machine or a pool
/// that still exists.
pub(super) async fn prepare(
    scope: &mut Scope<'_>,
    state: &mut ObjectState,
) -> Result<Option<String>, ReconcileError> {
    let members = OwnedAsoObjects::of(scope)
        .members(&cluster::child_types())
        .await?;
    OwnedAsoObjects::of(scope)
        .mark_ending(&cluster::child_types())
        .await?;
    let machines = [
        scope.unfinished(Kind::Machine).await?,
        scope.unfinished(Kind::MachinePool).await?,
    ]
    .concat();
    let is_due = scope.is_ending() && scope.object.annotation(MACHINE_DELETION).is_none();
    // A protection or a policy is not recorded: each machine checks it, and so notices when it is lifted.
    if !machines.is_empty() && is_due && reason_to_keep(scope, &scope.object).is_none() {
        let decided = match has_written(scope) {
            true => survey(scope, &members, state).await?.machines,
            false => MachineDeletion::Separately,
        };
        scope.patch(&annotating(MACHINE_DELETION, &decided)).await?;
    }
    Ok(machines.first().map(ToString::to_string))
}

pub(super) async fn delete(
    scope: &mut Scope<'_>,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    if let Some(machine) = prepare(scope, state).await? {
        let message =
            format!("waiting for {machine} to be deleted; deleting the Cluster does that");
        return Err(NotReady::info(Reason::Deleting, message).into());
    }
    let members = OwnedAsoObjects::of(scope)
        .members(&cluster::child_types())
        .await?;
    if members.is_empty() && !has_written(scope) {
        return Ok(());
    }
    let members = state
        .remover
        .undecided(&OwnedAsoObjects::of(scope), members)
        .await?;
    let Deletion {
        azure,
        plan,
        direct,
        machines,
    } = survey(scope, &members, state).await?;
    let stages = Stages::of_azure_cluster(&plan, direct, machines.deleted_group(&azure.group));
    state
        .remover
        .run_stages(scope, &azure, &mut state.direct, members, &plan, stages)
        .await
}

/// Upstream keeps no journals, but records the network's ID before it writes anything directly.
fn has_written(scope: &Scope) -> bool {
    has_journals(&scope.object)
        || !is_empty(&scope.object.field("spec")["networkSpec"]["vnet"]["id"])
}

/// Signs in, reads what the cluster's containers hold, and plans what is deleted or spared.
async fn survey(
    scope: &mut Scope<'_>,
    members: &[LiveObject],
    state: &mut ObjectState,
) -> Result<Deletion, ReconcileError> {
    let cluster_scope = ClusterScope::new(scope, scope.object.clone())?;
    let access = match identity::sign_in(scope, &cluster_scope.request()).await {
        Ok(credential) => credential.access,
        Err(error) => identity::fallback_access(scope, error).await?,
    };
    let mut azure = cluster_scope.azure_scope(scope, access).await?;
    let network = &cluster_scope.network;
    let hold = reason_to_keep(scope, &cluster_scope.object);
    let mut records = azure.records(&scope.object);
    let direct = if has_written(scope) {
        cluster::resources_to_delete(network, &records)?
    } else {
        Vec::new()
    };
    let has_resources = has_written(scope) && azure.conflicting_cluster.is_none();
    records.retain(|_| has_resources);
    let deletion_scope = DeletionScope {
        is_whole_cluster: true,
        direct: records,
        workload_group: has_resources.then(|| network.group.clone()),
        hold: hold.clone(),
    };
    let plan = state
        .remover
        .surveyor
        .survey(
            &OwnedAsoObjects::of(scope),
            members,
            &deletion_scope,
            Some(&azure.access.client),
        )
        .await?;
    azure.owned_resources = plan.inventory.owned_resources().clone();
    let (direct, machines) = match hold {
        Some(reason) => (Vec::new(), MachineDeletion::Keep(reason)),
        None => (
            direct,
            plan.deletion
                .of_machines(&plan.declared(), &network.group, &network.vnet),
        ),
    };
    Ok(Deletion {
        azure,
        plan,
        direct,
        machines,
    })
}
