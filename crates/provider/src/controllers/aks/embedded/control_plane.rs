//! AzureASOManagedControlPlane: the AKS cluster and its kubeconfig.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AsoControlPlaneStatus, AzureAsoManagedControlPlane, Kind};
use capz_api::names::finalizer;
use capz_plan::conditions::Readiness;
use capz_plan::kinds::embedded::plan::Embedded;
use capz_plan::kinds::embedded::plan::{self as planner, Action, ControlPlaneInput};
use capz_plan::kinds::embedded::{KubeconfigSource, MANAGED_CLUSTER};
use capz_runtime::{Backoff, Object};
use kube::core::GroupVersionKind;

use crate::controllers::aks::pools::Pools;
use crate::controllers::aks::{kubeconfig, update_control_plane_status};
use crate::controllers::infra::InfraReconciler;
use crate::credentials;
use crate::error::ReconcileError;
use crate::execute::aso::objects::OwnedAsoObjects;
use crate::execute::aso::removal::Remover;
use crate::scope::Scope;

pub(super) struct ControlPlane;

#[derive(Default)]
pub(super) struct ObjectState {
    /// For failures to get the kubeconfig's token.
    token: Backoff,
    remover: Remover,
}

impl InfraReconciler for ControlPlane {
    type ObjectState = ObjectState;
    type Status = AsoControlPlaneStatus;
    const KIND: Kind = Kind::AsoManagedControlPlane;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_CONTROL_PLANE);

    fn aso_types(scope: &Scope) -> Vec<GroupVersionKind> {
        super::types_of(&scope.object)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        cluster: &Cluster,
        state: &mut ObjectState,
        status: &mut AsoControlPlaneStatus,
    ) -> Result<(), ReconcileError> {
        let control_plane: AzureAsoManagedControlPlane = scope.object.parse()?;
        let seen = super::managed_cluster(scope, &control_plane).await?;
        // Another control plane's cluster is not reported on, and its credentials are not handed out.
        let managed_cluster = seen
            .as_ref()
            .filter(|it| super::other_controller(scope, it).is_none());
        let managed_cluster = managed_cluster
            .map(|it| OwnedAsoObjects::of(scope).view(it))
            .filter(|it| it.usable.is_ok());
        let object = managed_cluster.as_ref().map(|it| it.value);
        let pools = Pools::for_creation(
            scope,
            Kind::AsoManagedMachinePool,
            object,
            status.initialized,
        )
        .await?;
        let (mut embedded, mut kubeconfig) = (None, None);
        loop {
            let plan = planner::control_plane(&ControlPlaneInput {
                cluster,
                control_plane: &control_plane,
                managed_cluster: managed_cluster.as_ref(),
                pools: &pools.planned(),
                age: scope.age(),
                embedded: embedded.as_ref(),
                kubeconfig: kubeconfig.as_ref(),
            });
            for action in &plan.actions {
                match (action, &seen) {
                    (Action::Embed(resources), _) => {
                        let seen = Some((MANAGED_CLUSTER, seen.as_ref()));
                        let result =
                            super::apply::embed(scope, resources, seen, &mut state.remover).await;
                        // The kubeconfig is still published after an error.
                        embedded = Some(match result {
                            Ok(embedded) => embedded,
                            Err(error) => Embedded {
                                statuses: status.resources.clone(),
                                readiness: scope.readiness_of(Err(error.into()))?,
                            },
                        });
                    }
                    (Action::PublishKubeconfig(source), Some(exporter)) => {
                        let published =
                            publish_kubeconfig(scope, source, &exporter.object, &mut state.token)
                                .await;
                        kubeconfig = Some(scope.readiness_of(published)?);
                    }
                    (Action::PublishKubeconfig(_), None) => {}
                }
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
        let types = Self::aso_types(scope);
        let members = OwnedAsoObjects::of(scope).members(&types).await?;
        if let Some(new_owner) = super::new_owner(scope, &types).await? {
            let protection = scope.cluster_protection(&scope.object);
            return Ok(OwnedAsoObjects::of(scope)
                .transfer_to(members, &new_owner, protection)
                .await?);
        }
        crate::controllers::aks::wait_for_pools(scope, &[Kind::AsoManagedMachinePool]).await?;
        super::remove_all(scope, members, &mut state.remover).await
    }

    fn update_status(scope: &mut Scope, status: &mut AsoControlPlaneStatus, readiness: &Readiness) {
        update_control_plane_status(
            scope,
            &mut status.initialized,
            &mut status.initialization,
            readiness,
        );
        status.ready = readiness.is_ok();
    }
}

async fn publish_kubeconfig(
    scope: &Scope<'_>,
    source: &KubeconfigSource,
    exporter: &Object,
    backoff: &mut Backoff,
) -> Result<(), ReconcileError> {
    kubeconfig::add_exporter_as_owner(scope, source, exporter).await?;
    let client = async {
        Ok(credentials::for_object(scope.ctx, scope.pass, exporter)
            .await?
            .client)
    };
    kubeconfig::publish(scope, source, client, backoff)
        .await
        .map(drop)
}
