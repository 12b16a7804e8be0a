//! AzureManagedControlPlane: the groups, the network, the AKS cluster and what hangs on it.

use capz_api::cluster_api::Cluster;
use capz_api::features::Gate;
use capz_api::infrastructure::{AzureManagedControlPlane, AzureManagedMachinePool, Kind};
use capz_api::names::{condition, finalizer, generated};
use capz_arm::{ArmId, Secret};
use capz_plan::children::{Child, FirstPools};
use capz_plan::kinds::aks::{self, Inputs};
use capz_plan::kinds::aso::Data;
use capz_plan::kinds::embedded::{KubeconfigSource, MANAGED_CLUSTER};
use capz_plan::ownership::leftovers::Leftovers;
use capz_plan::ownership::survey::Extent;
use capz_runtime::Backoff;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};

use super::{health, keeper, request};
use crate::aks::pools::{Pools, first_pools_problem};
use crate::aks::{kubeconfig, workload};
use crate::credentials::bridge::{self, Granted};
use crate::credentials::{Access, holds};
use crate::direct::{Door, Scope};
use crate::driver::{Role, Run};
use crate::family::Member;
use crate::lookup::Lookup;
use crate::ownership::removal::Remover;
use crate::ownership::restraints;
use crate::stall::{Problem, Stall};
use crate::verdicts::Verdicts;

const FINALIZER: &str = finalizer::MANAGED_CONTROL_PLANE;
/// The kinds that a user may drop from the spec, with their conditions. The others' names are fixed.
const OPTIONAL: [(&str, &str); 3] = [
    ("PrivateEndpoint", condition::PRIVATE_ENDPOINTS_READY),
    ("FleetsMember", condition::FLEET_READY),
    ("Extension", condition::AKS_EXTENSIONS_READY),
];
/// Kubeadm's bootstrap provider wants a key beside the CA's certificate, and AKS hands none out.
const PLACEHOLDER_KEY: &str = "foo";

pub(super) struct ControlPlane;

#[derive(Default)]
pub(super) struct ObjectState {
    token: Backoff,
    cluster_info: workload::ClusterInfo,
    health: Lookup<Value>,
    remover: Remover,
    /// For what other clusters have handed over.
    door: Door,
}

impl Role for ControlPlane {
    type ObjectState = ObjectState;
    const KIND: Kind = Kind::ManagedControlPlane;
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn types(run: &Run) -> Vec<GroupVersionKind> {
        aks::child_types(&run.object.parse().unwrap_or_default())
    }

    fn door(memo: &mut ObjectState) -> Option<&mut Door> {
        Some(&mut memo.door)
    }

    async fn build(
        run: &mut Run<'_>,
        cluster: &Cluster,
        memo: &mut ObjectState,
    ) -> Result<(), Stall> {
        let control_plane: AzureManagedControlPlane = run.object.parse()?;
        let granted = sign_in(run, &control_plane).await?;
        granted.hold(run.ctx, &run.object, FINALIZER).await?;

        let key = aks::managed_cluster_key(&control_plane);
        let existing = keeper(run, &control_plane).find(&key).await?;
        let default_subscription = run.ctx.settings.default_subscription.as_deref();
        // Another's cluster is not ours to report on, or to hand out.
        let usable = existing
            .as_ref()
            .filter(|found| run.family().unusable(found).is_none());
        let observed = existing.as_ref().map_or(&Value::Null, Member::status);
        let inputs = Inputs {
            cluster,
            control_plane: &control_plane,
            default_subscription,
            observed,
        };
        crate::aks::report_version(run, usable.map_or(&Value::Null, Member::status));

        // A cluster that runs must stay reachable, whatever else is stuck.
        let built = build_children(run, &inputs, existing.as_ref()).await;
        let connected = connect(run, &inputs, usable, &granted.access, memo).await;
        let healthy = check_health(run, &inputs, &granted.access, memo).await;
        built.and(connected).and(healthy)
    }

    async fn remove(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
        crate::aks::wait_for_pools(run, &[Kind::ManagedMachinePool, Kind::MachinePool]).await?;
        remove_resources(run, memo).await?;
        holds::release(run.ctx, &run.object, FINALIZER).await?;
        // Early releases of upstream put this one here.
        let rest: Vec<_> = run
            .object
            .finalizers()
            .iter()
            .filter(|held| *held != finalizer::AZURE_CLUSTER)
            .collect();
        Ok(run
            .patch(&json!({"metadata": {"finalizers": rest}}))
            .await?)
    }

    fn summarise(run: &mut Run, verdict: Result<(), &Problem>) {
        crate::aks::summarise_control_plane(run, verdict);
        if let Some(outage) = health::outage(run) {
            run.set_condition(condition::AVAILABLE, Err(&outage));
        }
        run.set_status(json!({"ready": run.status("initialized") == true}));
    }
}

async fn remove_resources(run: &mut Run<'_>, memo: &mut ObjectState) -> Result<(), Stall> {
    let members = run.family().members(&ControlPlane::types(run)).await?;
    if members.is_empty() && !memo.remover.has_notes_to_see_to(&run.object) {
        return Ok(());
    }
    let access = match sign_in(run, &run.object.parse()?).await {
        Ok(granted) => Ok(granted.access),
        Err(stall) => bridge::last_copy(run, stall).await,
    };
    let members = memo.remover.undecided(&run.family(), members).await?;
    let access = access?;
    let extent = Extent {
        is_whole_cluster: true,

        hold: restraints::of_cluster(run, &run.object),
        ..Extent::default()
    };
    let (mut members, remover) = (members, &mut memo.remover);
    let survey = remover
        .surveyor
        .survey(&run.family(), &members, &extent, Some(&access.client))
        .await?;
    remover
        .delete_next(&run.family(), &mut members, &survey, |_| true)
        .await?;

    let mut ids = survey.leftovers();
    ids.retain(|id| survey.needs_request(id));
    let subscription = ArmId::of_subscription(&access.subscription).map_err(aks::Blocked::from)?;
    let mut scope = Scope::new(access, subscription, run.family().cluster_id());
    scope.holdings = survey.inventory.holdings().clone();
    let Leftovers {
        first,
        last,
        unknown,
    } = Leftovers::of(&ids);
    remover
        .sweep(
            run,
            &scope,
            &mut memo.door,
            &survey,
            &[first, last].concat(),
        )
        .await?;
    remover
        .finish(&run.family(), members, &survey, &unknown)
        .await
}

async fn sign_in(
    run: &mut Run<'_>,
    control_plane: &AzureManagedControlPlane,
) -> Result<Granted, Stall> {
    let granted = bridge::sign_in(run, &request(run.ctx, &control_plane.spec)?).await?;
    run.drop_condition(condition::NETWORK_INFRASTRUCTURE_READY);
    Ok(granted)
}

async fn plan(
    run: &Run<'_>,
    inputs: &Inputs<'_>,
    existing: Option<&Member>,
) -> Result<Vec<Child>, Stall> {
    let first_pools = FirstPools::of(
        existing.map(|member| &member.value),
        inputs.control_plane.status.initialized,
    );
    if first_pools == FirstPools::Planned {
        let pools = Pools::<AzureManagedMachinePool>::of(run, Kind::ManagedMachinePool).await?;
        let planned = aks::control_plane(inputs, Some(&pools.planned()));
        return Ok(planned.map_err(|blocked| first_pools_problem(run, blocked))?);
    }
    let mut planned = aks::control_plane(inputs, None)?;
    if let Some(child) = planned
        .iter_mut()
        .find(|child| child.key.kind == MANAGED_CLUSTER)
    {
        first_pools.restore(&mut child.object);
    }
    Ok(planned)
}

async fn build_children(
    run: &mut Run<'_>,
    inputs: &Inputs<'_>,
    existing: Option<&Member>,
) -> Result<(), Stall> {
    let planned = plan(run, inputs, existing).await?;
    let keeper = keeper(run, inputs.control_plane);
    let mut verdicts = Verdicts::default();
    for child in &planned {
        let kept = match child.key.kind {
            MANAGED_CLUSTER => keeper.keep_seen(child, existing).await,
            _ => keeper.keep(child).await,
        };
        verdicts.add(child.condition, kept)?;
    }
    let keys = Vec::from_iter(planned.iter().map(|child| &child.key));
    keeper.prune(&keys, &OPTIONAL, &mut verdicts).await?;
    verdicts.drop_unused(run, OPTIONAL.map(|(_, type_)| type_));
    verdicts.report(run)
}

/// Publishes how to reach the cluster: its endpoint, its kubeconfigs and its CA.
async fn connect(
    run: &mut Run<'_>,
    inputs: &Inputs<'_>,
    existing: Option<&Member>,
    access: &Access,
    memo: &mut ObjectState,
) -> Result<(), Stall> {
    let (spec, observed) = (&inputs.control_plane.spec, inputs.observed);
    let (Some(endpoint), Some(existing)) = (aks::endpoint(observed), existing) else {
        return Err(Problem::info(
            "WaitingForEndpoint",
            "waiting for AKS to report the API server's address",
        )
        .into());
    };
    let source = KubeconfigSource::of(&existing.value, observed).ok_or_else(|| {
        Problem::error(
            "NoKubeconfig",
            format!(
                "{} exports no kubeconfig; set its spec.operatorSpec.secrets.adminCredentials",
                existing.label()
            ),
        )
    })?;
    let content = kubeconfig::publish(
        run,
        &source,
        async { Ok(access.client.clone()) },
        &mut memo.token,
    )
    .await?;

    let cluster = run.cluster_name.clone();
    if spec.has_managed_entra() {
        let theirs = kubeconfig::exported(
            run,
            &generated::aso_user_kubeconfig(&cluster),
            generated::KUBECONFIG_KEY,
        )
        .await?;
        let data = Data::from([(generated::KUBECONFIG_KEY.to_owned(), theirs)]);
        kubeconfig::keep(run, &generated::user_kubeconfig(&cluster), &data, |_| false).await?;
    }
    let authority = aks::kubeconfig::certificate_authority(&content)?;
    memo.cluster_info.keep(
        &content,
        aks::kubeconfig::cluster_info(&authority, &endpoint)?,
    );
    let data = Data::from([
        ("tls.crt".to_owned(), authority.into()),
        ("tls.key".to_owned(), Secret::new(PLACEHOLDER_KEY)),
    ]);
    kubeconfig::keep(run, &generated::ca(&cluster), &data, |_| false).await?;

    run.patch(&json!({"spec": {"controlPlaneEndpoint": endpoint}}))
        .await?;
    run.set_status(json!({
        "oidcIssuerProfile": aks::oidc_issuer_url(observed).map(|url| json!({"issuerURL": url})),
        "autoUpgradeVersion": aks::running_version(observed).filter(|_| spec.upgrades_itself()),
    }));
    Ok(())
}

async fn check_health(
    run: &mut Run<'_>,
    inputs: &Inputs<'_>,
    access: &Access,
    memo: &mut ObjectState,
) -> Result<(), Stall> {
    if !run.ctx.settings.gates.enabled(Gate::AksResourceHealth) || inputs.observed["id"].is_null() {
        run.drop_condition(condition::AZURE_RESOURCE_AVAILABLE);
        return Ok(());
    }
    let verdict = health::check(run, access, &inputs.managed_cluster_id()?, &mut memo.health).await;
    run.set_condition(
        condition::AZURE_RESOURCE_AVAILABLE,
        verdict.as_ref().copied(),
    );
    Ok(verdict?)
}
