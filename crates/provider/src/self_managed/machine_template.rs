//! AzureMachineTemplate: the cloud provider's configuration for its nodes, and their capacity.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureMachineTemplate, Kind};
use capz_api::names::condition::{CAPACITY_KNOWN, CLOUD_PROVIDER_CONFIG_READY};
use capz_plan::kinds::self_managed::sizes::Demand;

use super::azure_json::AzureJson;
use super::home::Home;
use super::sizes;
use crate::driver::{Role, Run};
use crate::stall::Stall;
use crate::verdicts::Verdicts;

pub(super) struct MachineTemplate;

impl Role for MachineTemplate {
    type ObjectState = AzureJson;
    const KIND: Kind = Kind::MachineTemplate;
    const FINALIZER: Option<&'static str> = None;

    async fn build(run: &mut Run<'_>, _: &Cluster, memo: &mut AzureJson) -> Result<(), Stall> {
        let template: AzureMachineTemplate = run.object.parse()?;
        let identity = &template.spec.template.spec.identity;
        let home = Home::of(run).await?;
        let mut verdicts = Verdicts::default();
        let kept = memo
            .keep(run, &home.network, &home.request(), identity)
            .await;
        verdicts.add(CLOUD_PROVIDER_CONFIG_READY, kept)?;
        verdicts.add(CAPACITY_KNOWN, report_capacity(run).await)?;
        verdicts.report(run)
    }

    async fn remove(_: &mut Run<'_>, _: &mut AzureJson) -> Result<(), Stall> {
        Ok(())
    }

    /// The mirror of an OpenShift MachineSet is paused for good, and the autoscaler reads it too.
    async fn while_paused(run: &mut Run<'_>) -> Result<(), Stall> {
        let mut verdicts = Verdicts::default();
        verdicts.add(CAPACITY_KNOWN, report_capacity(run).await)?;
        verdicts.report(run)
    }
}

async fn report_capacity(run: &mut Run<'_>) -> Result<(), Stall> {
    let template: AzureMachineTemplate = run.object.parse()?;
    let spec = &template.spec.template.spec.vm;
    let home = Home::of(run).await?;
    let (scope, location) = (home.scope(run).await?, &home.network.spec.location);
    let catalogue = sizes::catalogue(run, &scope.access, location).await?;
    sizes::report_capacity(run, &catalogue, spec);
    if catalogue.size(&spec.vm_size).is_some() {
        return Ok(());
    }
    let demand = Demand {
        spec,
        at: "spec.template.spec",
        zones: &[],
        count: 0,
    };
    Ok(sizes::check(run, &scope.access, location, &demand).await?)
}
