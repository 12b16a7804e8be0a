//! AzureASOManagedCluster: the resources that the AKS cluster needs, and the endpoint for Cluster API.

use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{AsoClusterStatus, Kind};
use capz_api::names::finalizer;
use capz_plan::conditions::{NotReady, Readiness, set_ready};
use capz_plan::kinds::embedded::plan::{self as planner, ClusterInput};
use kube::core::GroupVersionKind;

use crate::controllers::infra::InfraReconciler;
use crate::error::ReconcileError;
use crate::execute::aso::objects::OwnedAsoObjects;
use crate::execute::aso::removal::Remover;
use crate::scope::Scope;

pub(super) struct ManagedCluster;

impl InfraReconciler for ManagedCluster {
    type ObjectState = Remover;
    type Status = AsoClusterStatus;
    const KIND: Kind = Kind::AsoManagedCluster;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_CLUSTER);

    fn aso_types(scope: &Scope) -> Vec<GroupVersionKind> {
        super::types_of(&scope.object)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        remover: &mut Remover,
        status: &mut AsoClusterStatus,
    ) -> Result<(), ReconcileError> {
        if scope.is_ending() {
            let message = "the Cluster is being deleted, and its pools and control plane go first";
            return Err(NotReady::info(Reason::Deleting, message).into());
        }
        let control_plane = &scope
            .control_plane(Kind::AsoManagedControlPlane)
            .await?
            .parse()?;
        let (cluster, mut embedded) = (&scope.object.parse()?, None);
        loop {
            let plan = planner::cluster(&ClusterInput {
                cluster,
                control_plane,
                embedded: embedded.as_ref(),
            });
            scope.patch(&plan.patch).await?;
            for resources in &plan.actions {
                embedded = Some(super::apply::embed(scope, resources, None, remover).await?);
            }
            if let Some(result) = scope.conclude(plan, status) {
                return result;
            }
        }
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        remover: &mut Remover,
    ) -> Result<(), ReconcileError> {
        // `kubectl delete -f` may delete this object first, while AKS still uses its resources.
        if let Some(control_plane) = scope
            .unfinished(Kind::AsoManagedControlPlane)
            .await?
            .first()
        {
            let message = format!("waiting for {control_plane} to be deleted; delete the Cluster");
            return Err(NotReady::info(Reason::Deleting, message).into());
        }
        crate::controllers::aks::wait_for_pools(scope, &[Kind::AsoManagedMachinePool]).await?;
        let members = OwnedAsoObjects::of(scope)
            .members(&Self::aso_types(scope))
            .await?;
        super::remove_all(scope, members, remover).await
    }

    fn update_status(_: &mut Scope, status: &mut AsoClusterStatus, readiness: &Readiness) {
        set_ready(
            &mut status.ready,
            &mut status.initialization,
            readiness.is_ok(),
        );
    }
}
