//! AzureCluster: the groups, the network and the load balancers of a self-managed cluster.

mod deletion;

use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureClusterStatus, Kind};
use capz_api::names::{annotation, condition, finalizer};
use capz_plan::children::Key;
use capz_plan::conditions::{NotReady, Readiness, set_ready};
use capz_plan::kinds::self_managed::cluster;
use capz_runtime::Error;
use kube::core::GroupVersionKind;
use serde_json::json;

use super::cluster_scope::ClusterScope;
use crate::controllers::infra::InfraReconciler;
use crate::credentials::identity;
use crate::error::ReconcileError;
use crate::execute::aso::applier::AsoApplier;
use crate::execute::aso::objects::{LiveObject, OwnedAsoObjects};
use crate::execute::aso::removal::Remover;
use crate::execute::direct::DirectResources;
use crate::scope::Scope;

const FINALIZER: &str = finalizer::AZURE_CLUSTER;

pub(super) struct AzureCluster;

#[derive(Default)]
pub(super) struct ObjectState {
    direct: DirectResources,
    remover: Remover,
}

impl InfraReconciler for AzureCluster {
    type ObjectState = ObjectState;
    type Status = AzureClusterStatus;
    const KIND: Kind = Kind::Cluster;
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn aso_types(_: &Scope) -> Vec<GroupVersionKind> {
        cluster::child_types()
    }

    fn direct(state: &mut ObjectState) -> Option<&mut DirectResources> {
        Some(&mut state.direct)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        state: &mut ObjectState,
        status: &mut AzureClusterStatus,
    ) -> Result<(), ReconcileError> {
        if scope.is_ending() {
            deletion::prepare(scope, state).await?;
            return Err(NotReady::info(
                Reason::Deleting,
                "the Cluster is being deleted, and its machines go first",
            )
            .into());
        }
        // An object restored from a backup taken during a deletion may still have this annotation.
        scope
            .patch(&json!({"metadata": {"annotations": {annotation::MACHINE_DELETION: null}}}))
            .await?;
        let cluster_scope = ClusterScope::new(scope, scope.object.clone())?;
        let credential = identity::sign_in(scope, &cluster_scope.request()).await?;
        credential.hold(scope.ctx, &scope.object, FINALIZER).await?;
        let azure = cluster_scope.azure_scope(scope, credential.access).await?;

        let catalogue = scope
            .region(&azure.access, &cluster_scope.network.spec.location)
            .catalogue()
            .await;
        let zones = catalogue.map(|it| it.zones());
        let stored_spec = cluster_scope.object.field("spec");
        let keys = Vec::from_iter(
            cluster::parts(&cluster_scope.network)?
                .into_iter()
                .map(|part| part.child.key),
        );
        let (generated, listed) = applier(scope).generated(&cluster::OPTIONAL_KINDS).await?;
        let mut observed = azure.observed(&scope.object);
        loop {
            // The ASO objects are reread for each plan, since a step may have recorded who owns a subnet.
            let (objects, owned) = (find_all(scope, &keys).await?, OwnedAsoObjects::of(scope));
            let plan = cluster::plan(&cluster::Input {
                azure_cluster: &cluster_scope.azure_cluster,
                stored_spec: &stored_spec,
                network: &cluster_scope.network,
                zones: &zones,
                objects: &objects
                    .iter()
                    .map(|(key, object)| (key.clone(), owned.view(object)))
                    .collect(),
                generated: &generated,
                observed: &observed,
            });
            scope.patch(&plan.patch).await?;
            applier(scope)
                .execute(&plan.objects, None, &mut observed)
                .await?;
            state
                .direct
                .execute(scope, &azure, &plan.resources, &mut observed)
                .await?;
            if let Some(result) = scope.conclude(plan, status) {
                return result.and(listed.map_err(Into::into));
            }
        }
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        state: &mut ObjectState,
    ) -> Result<(), ReconcileError> {
        deletion::delete(scope, state).await?;
        Ok(scope
            .ctx
            .identity_finalizers
            .release(&scope.object, FINALIZER)
            .await?)
    }

    /// `ready` never goes back to false: machines wait for it, and must still be replaced when one security
    /// rule is refused.
    fn update_status(scope: &mut Scope, status: &mut AzureClusterStatus, readiness: &Readiness) {
        scope
            .conditions
            .inform(condition::NETWORK_INFRASTRUCTURE_READY, readiness.clone());
        let is_ready = status.ready || readiness.is_ok();
        set_ready(&mut status.ready, &mut status.initialization, is_ready);
        status.long_running_operation_states.clear();
    }
}

fn applier<'a>(scope: &'a Scope) -> AsoApplier<'a> {
    AsoApplier::new(scope, cluster::child_types())
}

async fn find_all(scope: &Scope<'_>, keys: &[Key]) -> Result<Vec<(Key, LiveObject)>, Error> {
    let (applier, mut objects) = (applier(scope), Vec::new());
    for key in keys {
        objects.extend(applier.find(key).await?.map(|object| (key.clone(), object)));
    }
    Ok(objects)
}
