//! AzureMachinePool: one scale set, and an AzureMachinePoolMachine for each of its instances.

mod deletion;
mod machines;

use capz_plan::kinds::self_managed::pool::ScaleSet;
use std::sync::Arc;

use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureMachinePool, Kind, ScaleSetStatus};
use capz_api::names::{condition, finalizer};
use capz_arm::ArmId;
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::Observed;
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::pool::{self, Action};
use capz_plan::kinds::self_managed::sizes::Demand;
use serde_json::json;

use self::machines::MachineObjects;
use super::azure_json::AzureJson;
use super::bootstrap::{self, Password};
use super::cluster_scope::ClusterScope;
use crate::controllers::infra::InfraReconciler;
use crate::error::{ReconcileError, split};
use crate::execute::direct::{AzureScope, DirectResources};
use crate::observe::scale_set::{Query, ScaleSetReader};
use crate::scope::Scope;

pub(super) struct Pool;

#[derive(Default)]
pub(super) struct ObjectState {
    direct: DirectResources,
    reader: ScaleSetReader,
    azure_json: AzureJson,
    password: Password,
}

/// What stays the same throughout a pass.
struct MachinePoolScope {
    pool: AzureMachinePool,
    machine_pool: MachinePool,
    network: Network,
    azure: AzureScope,
    scale_set_id: ArmId,
}

impl InfraReconciler for Pool {
    type ObjectState = ObjectState;
    type Status = ScaleSetStatus;
    const KIND: Kind = Kind::MachinePool;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE_POOL);
    const IS_POOL: bool = true;

    fn direct(state: &mut ObjectState) -> Option<&mut DirectResources> {
        Some(&mut state.direct)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        state: &mut ObjectState,
        status: &mut ScaleSetStatus,
    ) -> Result<(), ReconcileError> {
        let inputs = &MachinePoolScope::of(scope, &mut state.azure_json).await?;
        let (azure, location) = (&inputs.azure, &inputs.network.spec.location);
        let catalogue = scope.region(&azure.access, location).catalogue().await;
        let bootstrap_data = split(bootstrap::data(scope, inputs.machine_pool.machine()).await)?;
        let stored_interfaces = scope.object.field("spec")["template"]["networkInterfaces"].take();
        let mut observed = azure.observed(&scope.object);
        let mut objects = MachineObjects::of(scope).await?;
        let mut scale_set = read(scope, inputs, &objects, &observed, &mut state.reader).await?;
        let (mut size_check, mut are_machines_fresh) = (None, false);
        loop {
            let plan = pool::plan(&pool::Input {
                network: &inputs.network,
                pool: &inputs.pool,
                machine_pool: &inputs.machine_pool,
                stored_interfaces: &stored_interfaces,
                gates: &scope.ctx.settings.gates,
                catalogue: catalogue.as_deref().map(Some).map_err(Clone::clone),
                bootstrap_data: bootstrap_data.as_ref().map_err(Clone::clone),
                password: &state.password.0,
                scale_set: scale_set.as_deref(),
                is_new_answer: state.reader.is_new,
                machines: &objects.view,
                are_machines_fresh,
                size_check: size_check.as_ref(),
                observed: &observed,
            });
            scope.patch(&plan.patch).await?;
            state
                .direct
                .execute(scope, azure, &plan.resources, &mut observed)
                .await?;
            for action in &plan.actions {
                match action {
                    Action::SyncMachines => {
                        objects.sync(scope, inputs, scale_set.as_deref()).await?
                    }
                    Action::ReportVanished { name, is_gone } => {
                        objects.report_vanished(scope, name, *is_gone).await?
                    }
                    Action::DeleteOrphan(name) => objects.delete(name).await?,
                    Action::RemoveInstance(name) => objects.remove_instance(scope, name).await?,
                    &Action::CheckSize { count } => {
                        let demand = Demand {
                            count,
                            ..pool::demand(&inputs.pool, &inputs.machine_pool)
                        };
                        size_check =
                            Some(scope.region(&azure.access, location).check(&demand).await);
                    }
                    Action::ReadScaleSet => {
                        scale_set =
                            read(scope, inputs, &objects, &observed, &mut state.reader).await?
                    }
                    Action::ListMachines => {
                        objects.list_machines(scope, &inputs.machine_pool).await?;
                        are_machines_fresh = true;
                    }
                    Action::SetReplicas(replicas) => {
                        scope
                            .patch_machine_pool(&json!({"spec": {"replicas": replicas}}))
                            .await?
                    }
                }
            }
            if plan.actions.contains(&Action::SyncMachines) {
                (state.reader.is_new, objects, are_machines_fresh) =
                    (false, MachineObjects::of(scope).await?, false);
            }
            if let Some(result) = scope.conclude(plan, status) {
                return result;
            }
        }
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        state: &mut ObjectState,
    ) -> Result<(), ReconcileError> {
        deletion::delete(scope, &mut state.direct).await
    }

    fn update_status(scope: &mut Scope, status: &mut ScaleSetStatus, _: &Readiness) {
        status.infrastructure_machine_kind = Kind::MachinePoolMachine.name().to_owned();
        // Cluster API's MachinePool controller crashes if these two fields are set.
        (status.failure_reason, status.failure_message) = Default::default();
        // Upstream reports this on the pool. We report it on each instance.
        scope
            .conditions
            .remove_unused([condition::BOOTSTRAP_SUCCEEDED]);
        if scope.object.is_deleting() {
            (status.ready, status.provisioning_state) = (false, "Deleting".to_owned());
        }
    }
}

impl MachinePoolScope {
    async fn of(scope: &mut Scope<'_>, azure_json: &mut AzureJson) -> Result<Self, ReconcileError> {
        let (pool, cluster): (AzureMachinePool, _) =
            (scope.object.parse()?, ClusterScope::of_pool(scope).await?);
        azure_json
            .ensure_and_report(scope, &cluster, &pool.spec.identity)
            .await?;
        cluster.provisioned()?;
        let scale_set_id = pool::scale_set_id(&cluster.network, &pool)?;
        if let Some(other) = other_owner(scope, &pool) {
            let message = format!(
                "AzureMachinePool {other} has the scale set {}; give this pool a name with another ending",
                scale_set_id.name()
            );
            return Err(NotReady::error(Reason::NameTaken, message).into());
        }
        Ok(Self {
            azure: cluster.sign_in(scope).await?,
            machine_pool: scope.parse_machine_pool()?.unwrap_or_default(),
            network: cluster.network,
            pool,
            scale_set_id,
        })
    }
}

/// The other pool of the cluster that has this one's scale set. Windows names are shortened, and so
/// may coincide.
fn other_owner(scope: &Scope, pool: &AzureMachinePool) -> Option<String> {
    if !pool.spec.provider_id.is_empty() {
        return None;
    }
    let rank = |pool: &AzureMachinePool| {
        let created = pool.metadata.creation_timestamp.clone();
        (
            pool.spec.provider_id.is_empty(),
            created,
            pool.name().to_owned(),
        )
    };
    let siblings = scope
        .pass
        .of_cluster(scope.cache, pool.namespace(), &scope.cluster_name);
    let mut siblings = siblings
        .iter()
        .filter_map(|other| other.parse::<AzureMachinePool>().ok());
    let other = siblings.find(|other| {
        other.name() != pool.name()
            && other.scale_set_name() == pool.scale_set_name()
            && rank(other) < rank(pool)
    });
    other.map(|other| other.name().to_owned())
}

async fn read(
    scope: &Scope<'_>,
    inputs: &MachinePoolScope,
    objects: &MachineObjects,
    observed: &Observed,
    reader: &mut ScaleSetReader,
) -> Result<Option<Arc<ScaleSet>>, NotReady> {
    let query = Query {
        access: &inputs.azure.access,
        id: &inputs.scale_set_id,
        pool: &inputs.pool,
        machine_pool: &inputs.machine_pool,
        machines: &objects.view,
        provider_ids: &|| objects.provider_ids_in_service(),
    };
    reader.read(scope, &query, observed).await
}
