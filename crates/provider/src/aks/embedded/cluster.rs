//! AzureASOManagedCluster: what the AKS cluster stands on, and the endpoint for Cluster API.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureAsoManagedCluster, AzureAsoManagedControlPlane, Kind};
use capz_api::names::finalizer;
use kube::core::GroupVersionKind;
use serde_json::json;

use crate::driver::{Role, Run};
use crate::ownership::removal::Remover;
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

pub(super) struct ManagedCluster;

impl Role for ManagedCluster {
    type ObjectState = Remover;
    const KIND: Kind = Kind::AsoManagedCluster;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_CLUSTER);

    fn types(run: &Run) -> Vec<GroupVersionKind> {
        super::types(run)
    }

    async fn build(run: &mut Run<'_>, _: &Cluster, remover: &mut Remover) -> Result<(), Stall> {
        if run.is_ending() {
            let message = "the Cluster is being deleted, and its pools and control plane go first";
            return Err(Problem::info(DELETING, message).into());
        }
        let control_plane: AzureAsoManagedControlPlane = run
            .control_plane(Kind::AsoManagedControlPlane)
            .await?
            .parse()?;
        let own: AzureAsoManagedCluster = run.object.parse()?;
        super::keep(run, &own.spec.resources, None, remover).await?;

        let endpoint = &control_plane.status.control_plane_endpoint;
        crate::aks::pools::wait_for(endpoint.is_set(), control_plane.name())?;
        Ok(run
            .patch(&json!({"spec": {"controlPlaneEndpoint": endpoint}}))
            .await?)
    }

    async fn remove(run: &mut Run<'_>, remover: &mut Remover) -> Result<(), Stall> {
        // When a whole file is deleted, this may come first, and AKS lives in our resources.
        if let Some(control_plane) = run.unfinished(Kind::AsoManagedControlPlane).await?.first() {
            let message = format!("waiting for {control_plane} to be deleted; delete the Cluster");
            return Err(Problem::info(DELETING, message).into());
        }
        crate::aks::wait_for_pools(run, &[Kind::AsoManagedMachinePool]).await?;
        let members = run.family().members(&Self::types(run)).await?;
        super::remove_all(run, members, remover).await
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        run.set_readiness(verdict);
    }
}
