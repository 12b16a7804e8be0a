//! AzureMachineTemplate: the cloud provider's configuration for its nodes, and their capacity. It has no
//! Azure resource, and so no planner.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureMachineTemplate, Kind, MachineTemplateStatus};
use capz_api::names::condition::{CAPACITY_KNOWN, CLOUD_PROVIDER_CONFIG_READY};
use capz_plan::kinds::self_managed::sizes::Demand;
use capz_runtime::Error;

use super::azure_json::AzureJson;
use super::cluster_scope::ClusterScope;
use crate::controllers::infra::InfraReconciler;
use crate::error::ReconcileError;
use crate::scope::Scope;

pub(super) struct MachineTemplate;

impl InfraReconciler for MachineTemplate {
    type ObjectState = AzureJson;
    type Status = MachineTemplateStatus;
    const KIND: Kind = Kind::MachineTemplate;
    const FINALIZER: Option<&'static str> = None;

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        _: &Cluster,
        azure_json: &mut AzureJson,
        status: &mut MachineTemplateStatus,
    ) -> Result<(), ReconcileError> {
        let (template, cluster): (AzureMachineTemplate, _) =
            (scope.object.parse()?, ClusterScope::of(scope).await?);
        let written = azure_json
            .ensure(
                scope,
                &cluster.network,
                &cluster.request(),
                &template.spec.template.spec.identity,
            )
            .await;
        let readiness = scope.readiness_of(written)?;
        scope.conditions.add(CLOUD_PROVIDER_CONFIG_READY, readiness);
        Self::reconcile_paused(scope, status).await?;
        Ok(scope.conditions.readiness()?)
    }

    /// The mirror of an OpenShift MachineSet is always paused, and the autoscaler reads its capacity too.
    async fn reconcile_paused(
        scope: &mut Scope<'_>,
        status: &mut MachineTemplateStatus,
    ) -> Result<(), Error> {
        let readiness = scope.readiness_of(report_capacity(scope, status).await)?;
        scope.conditions.add(CAPACITY_KNOWN, readiness);
        Ok(())
    }
}

async fn report_capacity(
    scope: &Scope<'_>,
    status: &mut MachineTemplateStatus,
) -> Result<(), ReconcileError> {
    let (template, cluster): (AzureMachineTemplate, _) =
        (scope.object.parse()?, ClusterScope::of(scope).await?);
    let (spec, azure) = (
        &template.spec.template.spec.vm,
        cluster.sign_in(scope).await?,
    );
    let region = scope.region(&azure.access, &cluster.network.spec.location);
    if !region.catalogue().await?.report_capacity(spec, status) {
        // This reads a newer catalogue, and otherwise gives the reason.
        region
            .check(&Demand {
                spec,
                at: "spec.template.spec",
                zones: &[],
                count: 0,
            })
            .await?;
    }
    Ok(())
}
