//! AzureManagedCluster: it builds nothing, and passes the control plane's endpoint on.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{ControlPlaneSpec, Kind, ManagedClusterStatus};
use capz_plan::conditions::{Readiness, set_ready};
use serde_json::json;

use crate::controllers::infra::InfraReconciler;
use crate::error::ReconcileError;
use crate::scope::Scope;

pub(super) struct ManagedCluster;

impl InfraReconciler for ManagedCluster {
    type ObjectState = ();
    type Status = ManagedClusterStatus;
    const KIND: Kind = Kind::ManagedCluster;
    const FINALIZER: Option<&'static str> = None;

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        (): &mut (),
        _: &mut ManagedClusterStatus,
    ) -> Result<(), ReconcileError> {
        let control_plane = scope.control_plane(Kind::ManagedControlPlane).await?;
        let spec: ControlPlaneSpec = control_plane.parse_field("spec")?;
        let endpoint = spec.control_plane_endpoint;
        if endpoint.is_set() {
            scope
                .patch(&json!({"spec": {"controlPlaneEndpoint": endpoint}}))
                .await?;
        }
        Ok(())
    }

    fn update_status(_: &mut Scope, status: &mut ManagedClusterStatus, readiness: &Readiness) {
        set_ready(
            &mut status.ready,
            &mut status.initialization,
            readiness.is_ok(),
        );
    }
}
