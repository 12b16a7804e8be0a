//! AzureASOManagedControlPlane: the AKS cluster and its kubeconfig.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{AzureAsoManagedControlPlane, AzureAsoManagedMachinePool, Kind};
use capz_api::names::finalizer;
use capz_plan::children::FirstPools;
use capz_plan::kinds::embedded::{self, KubeconfigSource, MANAGED_CLUSTER};
use capz_runtime::Backoff;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use crate::aks::kubeconfig;
use crate::aks::pools::{Pools, first_pools_problem};
use crate::credentials;
use crate::driver::{Role, Run};
use crate::family::Member;
use crate::ownership::removal::Remover;
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};

pub(super) struct ControlPlane;

#[derive(Default)]
pub(super) struct ObjectState {
    /// For failures to get the kubeconfig's token.
    token: Backoff,
    remover: Remover,
}

impl Role for ControlPlane {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::AsoManagedControlPlane;
    const FINALIZER: Option<&'static str> = Some(finalizer::ASO_MANAGED_CONTROL_PLANE);

    fn types(run: &Run) -> Vec<GroupVersionKind> {
        super::types(run)
    }

    async fn build(
        run: &mut Run<'_>,
        cluster: &Cluster,
        memo: &mut ObjectState,
    ) -> Result<(), Stall> {
        let control_plane: AzureAsoManagedControlPlane = run.object.parse()?;
        let seen = super::managed_cluster(run, &control_plane).await?;
        // Another control plane's cluster is not ours to report on, or to hand out.
        let existing = seen.as_ref().filter(|found| {
            super::rival(run, found).is_none() && run.family().unusable(found).is_none()
        });
        crate::aks::report_version(run, existing.map_or(&Value::Null, Member::status));

        // A cluster that runs must stay reachable, whatever else is stuck.
        let built = match plan(run, cluster, &control_plane, existing).await {
            Ok(resources) => {
                super::keep(
                    run,
                    &resources,
                    Some((MANAGED_CLUSTER, seen.as_ref())),
                    &mut memo.remover,
                )
                .await
            }
            Err(stall) => Err(stall),
        };
        built.and(connect(run, existing, &mut memo.token).await)
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        let types = Self::types(run);
        let members = run.family().members(&types).await?;
        if let Some(heir) = super::heir(run, &types).await? {
            let protection = restraints::of_cluster(run, &run.object);
            return Ok(run.family().pass_on(members, &heir, protection).await?);
        }
        crate::aks::wait_for_pools(run, &[Kind::AsoManagedMachinePool]).await?;
        super::remove_all(run, members, &mut memo.remover).await
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        crate::aks::summarise_control_plane(run, verdict);
        run.set_status(json!({"ready": verdict.is_ok()}));
    }
}

async fn plan(
    run: &Run<'_>,
    cluster: &Cluster,
    control_plane: &AzureAsoManagedControlPlane,
    existing: Option<&Member>,
) -> Result<Vec<Value>, Stall> {
    let observed = existing.map_or(&Value::Null, Member::status);
    let first_pools = FirstPools::of(
        existing.map(|member| &member.value),
        control_plane.status.initialized,
    );
    if first_pools == FirstPools::Planned {
        let pools =
            Pools::<AzureAsoManagedMachinePool>::of(run, Kind::AsoManagedMachinePool).await?;
        let planned =
            embedded::control_plane(cluster, control_plane, observed, Some(&pools.planned()));
        return Ok(planned.map_err(|blocked| first_pools_problem(run, blocked))?);
    }
    let mut resources = embedded::control_plane(cluster, control_plane, observed, None)?;
    if let Some(managed_cluster) = resources
        .iter_mut()
        .find(|resource| resource["kind"] == MANAGED_CLUSTER)
    {
        first_pools.restore(managed_cluster);
    }
    Ok(resources)
}

async fn connect(
    run: &mut Run<'_>,
    existing: Option<&Member>,
    backoff: &mut Backoff,
) -> Result<(), Stall> {
    let waiting = || {
        Problem::info(
            "WaitingForEndpoint",
            "waiting for AKS to report the API server's address",
        )
    };
    let existing = existing.ok_or_else(waiting)?;
    let endpoint = embedded::endpoint(existing.status()).ok_or_else(waiting)?;
    let source = KubeconfigSource::of(&existing.value, existing.status()).ok_or_else(waiting)?;
    kubeconfig::share(run, &source, &existing.object).await?;
    let client = async {
        Ok(credentials::for_object(run.ctx, run.pass, &existing.object)
            .await?
            .client)
    };
    kubeconfig::publish(run, &source, client, backoff).await?;
    run.set_status(json!({"controlPlaneEndpoint": endpoint}));
    Ok(())
}
