//! AzureMachine: one virtual machine with all that belongs to it.

mod deletion;

use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{self, AzureMachine, AzureMachineStatus, Kind};
use capz_api::names::{annotation, condition, finalizer};
use capz_arm::Secret;
use capz_json::is_empty;
use capz_plan::azure::{NETWORK_API, provider_id};
use capz_plan::conditions::{Readiness, set_ready};
use capz_plan::kinds::self_managed::machine::{self, CheckSize, CreationInputs, MachineResources};
use capz_plan::kinds::self_managed::sizes::Demand;
use capz_runtime::Error;

use super::azure_json::{self, AzureJson};
use super::bootstrap::{self, Password};
use super::cluster_scope::ClusterScope;
use crate::controllers::infra::InfraReconciler;
use crate::error::ReconcileError;
use crate::execute::direct::{AzureScope, DirectResources};
use crate::scope::Scope;
use crate::shared::cached_read::CachedRead;

pub(super) struct Machine;

#[derive(Default)]
pub(super) struct ObjectState {
    direct: DirectResources,
    azure_json: AzureJson,
    password: Password,
    nat_port: CachedRead<i64>,
}

impl InfraReconciler for Machine {
    type ObjectState = ObjectState;
    type Status = AzureMachineStatus;
    const KIND: Kind = Kind::Machine;
    const FINALIZER: Option<&'static str> = Some(finalizer::AZURE_MACHINE);
    const IS_MACHINE: bool = true;

    fn direct(state: &mut ObjectState) -> Option<&mut DirectResources> {
        Some(&mut state.direct)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        state: &mut ObjectState,
        status: &mut AzureMachineStatus,
    ) -> Result<(), ReconcileError> {
        let (object, owner): (AzureMachine, _) = (scope.object.parse()?, owner(scope)?);
        let cluster = ClusterScope::of(scope).await?;
        // A machine that is not made from a template has an azure.json of its own.
        let template = format!("{}.{}", Kind::MachineTemplate, infrastructure::GROUP);
        if object.annotation(annotation::CLONED_FROM_KIND) != Some(&template)
            && !scope.ctx.settings.own_machine_configs
        {
            state
                .azure_json
                .ensure_and_report(scope, &cluster, &object.spec.identity)
                .await?;
        }
        let machine = MachineResources::new(&cluster.network, &owner, &object)?;
        let prepared = prepare(scope, &cluster, &machine, &owner).await;
        if let Some(why) = prepared
            .as_ref()
            .err()
            .and_then(ReconcileError::not_ready)
            .filter(|_| !machine.is_created())
        {
            scope.conditions.inform(condition::VM_RUNNING, Err(why));
        }
        let (azure, bootstrap_data) = prepared?;
        let result = converge(
            scope,
            &cluster,
            &azure,
            &machine,
            bootstrap_data.as_ref(),
            state,
            status,
        )
        .await;

        let is_new =
            || !machine.is_created() && !is_empty(&scope.object.field("spec")["providerID"]);
        if owner.is_control_plane() && is_new() {
            azure_json::check_credential(scope, &cluster, &object.spec.identity).await?;
        }
        result
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        state: &mut ObjectState,
    ) -> Result<(), ReconcileError> {
        deletion::delete(scope, &mut state.direct).await
    }

    fn update_status(_: &mut Scope, status: &mut AzureMachineStatus, readiness: &Readiness) {
        set_ready(
            &mut status.ready,
            &mut status.initialization,
            readiness.is_ok(),
        );
    }
}

/// Signs in, and gives the bootstrap data if the machine has yet to be created.
async fn prepare(
    scope: &Scope<'_>,
    cluster: &ClusterScope,
    machine: &MachineResources<'_>,
    owner: &cluster_api::Machine,
) -> Result<(AzureScope, Option<Secret>), ReconcileError> {
    let mut bootstrap_data = None;
    if !machine.is_created() {
        cluster.provisioned()?;
        bootstrap_data = Some(bootstrap::data(scope, &owner.spec).await?);
    }
    Ok((cluster.sign_in(scope).await?, bootstrap_data))
}

async fn converge(
    scope: &mut Scope<'_>,
    cluster: &ClusterScope,
    azure: &AzureScope,
    machine: &MachineResources<'_>,
    bootstrap_data: Option<&Secret>,
    state: &mut ObjectState,
    status: &mut AzureMachineStatus,
) -> Result<(), ReconcileError> {
    let location = &cluster.network.spec.location;
    // If the catalogue of VM sizes cannot be read, the size check keeps a new machine from being created.
    let catalogue = scope.region(&azure.access, location).catalogue().await;
    let mut size_check = catalogue.as_ref().err().cloned().map(Err);
    let nat_port = if machine.is_created() {
        0
    } else {
        free_port(scope, azure, machine, state).await?
    };
    let stored_interfaces = scope.object.field("spec")["networkInterfaces"].take();
    let mut observed = azure.observed(&scope.object);
    loop {
        let plan = machine::plan(&machine::Input {
            machine,
            creation: bootstrap_data.map(|bootstrap_data| CreationInputs {
                bootstrap_data,
                password: &state.password.0,
                nat_port,
            }),
            stored_interfaces: &stored_interfaces,
            catalogue: catalogue.as_deref().ok(),
            size_check: size_check.as_ref(),
            other_owner: &|| other_owner(scope, machine),
            observed: &observed,
        });
        scope.patch(&plan.patch).await?;
        state
            .direct
            .execute(scope, azure, &plan.resources, &mut observed)
            .await?;
        for &CheckSize { count } in &plan.actions {
            size_check = Some(
                scope
                    .region(&azure.access, location)
                    .check(&Demand {
                        count,
                        ..machine.demand()
                    })
                    .await,
            );
        }
        if let Some(result) = scope.conclude(plan, status) {
            return result;
        }
    }
}

/// The port of a control plane machine's NAT rule. It is read again until the rule exists, since another
/// machine may take it first.
async fn free_port(
    scope: &Scope<'_>,
    azure: &AzureScope,
    machine: &MachineResources<'_>,
    state: &mut ObjectState,
) -> Result<i64, ReconcileError> {
    let Some((balancer, rule)) = machine
        .nat_rule_id()?
        .and_then(|rule| Some((rule.parent()?, rule)))
    else {
        return Ok(0);
    };
    let read = async {
        let found = azure.access.client.get(&balancer, NETWORK_API).await;
        found.map(|found| machine::nat_port(&found.unwrap_or_default(), rule.name()))
    };
    let (period, exists) = (scope.ctx.settings.sync_period, state.direct.is_ready(&rule));
    Ok(state
        .nat_port
        .until(scope.pass, period, azure.access.fingerprint, read, |_| {
            exists
        })
        .await?)
}

/// The Machine, or an empty one if it is gone.
fn owner(scope: &Scope) -> Result<cluster_api::Machine, Error> {
    let owner = scope
        .machine
        .as_ref()
        .map(|owner| owner.parse())
        .transpose();
    Ok(owner?.unwrap_or_default())
}

/// Another AzureMachine of the cluster whose provider ID names the same virtual machine.
fn other_owner(scope: &Scope<'_>, machine: &MachineResources<'_>) -> Option<String> {
    let id = provider_id(machine.vm());
    let siblings =
        scope
            .pass
            .of_cluster(scope.cache, scope.object.namespace(), &scope.cluster_name);
    let mut others = siblings
        .iter()
        .filter(|other| other.uid() != scope.object.uid());
    Some(
        others
            .find(|it| it.mentions(&id) && it.field("spec")["providerID"] == id.as_str())?
            .name()
            .to_owned(),
    )
}
