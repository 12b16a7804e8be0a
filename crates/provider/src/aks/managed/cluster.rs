//! AzureManagedCluster: it builds nothing, and passes the control plane's endpoint on.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{ControlPlaneSpec, Kind};
use serde_json::json;

use crate::driver::{Role, Run};
use crate::stall::{Problem, Stall};

pub(super) struct ManagedCluster;

impl Role for ManagedCluster {
    type ObjectState = ();
    const KIND: Kind = Kind::ManagedCluster;
    const FINALIZER: Option<&'static str> = None;

    async fn build(run: &mut Run<'_>, _: &Cluster, (): &mut ()) -> Result<(), Stall> {
        let control_plane = run.control_plane(Kind::ManagedControlPlane).await?;
        let spec: ControlPlaneSpec = control_plane.parse_field("spec")?;
        let endpoint = spec.control_plane_endpoint;
        if endpoint.is_set() {
            run.patch(&json!({"spec": {"controlPlaneEndpoint": endpoint}}))
                .await?;
        }
        Ok(())
    }

    async fn remove(_: &mut Run<'_>, (): &mut ()) -> Result<(), Stall> {
        Ok(())
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_readiness(verdict);
    }
}
