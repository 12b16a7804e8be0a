//! AzureManagedControlPlane: the groups, the network, the AKS cluster and its child resources.

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::{
    AzureManagedControlPlane, ControlPlaneSpec, ControlPlaneStatus, Endpoint, Kind,
};
use capz_api::names::{condition, finalizer, generated};
use capz_arm::{ArmId, Secret};
use capz_plan::conditions::{NotReady, Readiness};
use capz_plan::graph::Observed;
use capz_plan::kinds::aks::plan::{self as planner, ControlPlaneAction, ControlPlaneInput};
use capz_plan::kinds::aks::{self, Health};
use capz_plan::kinds::aso::Data;
use capz_plan::kinds::embedded::KubeconfigSource;
use capz_plan::ownership::stages::Stages;
use capz_plan::ownership::survey::DeletionScope;
use capz_plan::takeover;
use capz_runtime::Backoff;
use kube::core::GroupVersionKind;

use super::{applier, inputs, request};
use crate::controllers::aks::cluster_info::ClusterInfo;
use crate::controllers::aks::pools::Pools;
use crate::controllers::aks::{kubeconfig, update_control_plane_status};
use crate::controllers::infra::InfraReconciler;
use crate::credentials::identity::{self, ClusterCredential};
use crate::error::ReconcileError;
use crate::execute::aso::objects::OwnedAsoObjects;
use crate::execute::aso::removal::Remover;
use crate::execute::direct::{AzureScope, DirectResources};
use crate::scope::Scope;
use crate::shared::Access;
use crate::shared::cached_read::CachedRead;

const FINALIZER: &str = finalizer::MANAGED_CONTROL_PLANE;
/// Kubeadm's bootstrap provider wants a key beside the CA's certificate, and AKS hands none out.
const PLACEHOLDER_KEY: &str = "foo";

pub(super) struct ControlPlane;

#[derive(Default)]
pub(super) struct ObjectState {
    token: Backoff,
    cluster_info: ClusterInfo,
    health: CachedRead<Health>,
    remover: Remover,
    /// Deletes the resources that other clusters have handed over to this one.
    direct: DirectResources,
}

impl InfraReconciler for ControlPlane {
    type ObjectState = ObjectState;
    type Status = ControlPlaneStatus;
    const KIND: Kind = Kind::ManagedControlPlane;
    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn aso_types(scope: &Scope) -> Vec<GroupVersionKind> {
        aks::child_types(&scope.object.parse().unwrap_or_default())
    }

    fn direct(state: &mut ObjectState) -> Option<&mut DirectResources> {
        Some(&mut state.direct)
    }

    async fn reconcile_normal(
        scope: &mut Scope<'_>,
        cluster: &Cluster,
        state: &mut ObjectState,
        status: &mut ControlPlaneStatus,
    ) -> Result<(), ReconcileError> {
        let control_plane: AzureManagedControlPlane = scope.object.parse()?;
        let credential = sign_in(scope, &control_plane).await?;
        credential.hold(scope.ctx, &scope.object, FINALIZER).await?;
        let key = aks::managed_cluster_key(&control_plane);
        let existing = applier(scope, &control_plane).find(&key).await?;
        let managed_cluster = existing
            .as_ref()
            .map(|it| OwnedAsoObjects::of(scope).view(it));
        let pools = Pools::for_creation(
            scope,
            Kind::ManagedMachinePool,
            existing.as_ref().map(|it| &it.value),
            status.initialized,
        )
        .await?;
        let (generated, listed) = applier(scope, &control_plane)
            .generated(&planner::OPTIONAL_KINDS)
            .await?;
        let (mut observed, mut kubeconfigs, mut health) = (Observed::default(), None, None);
        loop {
            let plan = planner::control_plane(&ControlPlaneInput {
                inputs: inputs(scope.ctx, cluster, &control_plane, managed_cluster.as_ref()),
                managed_cluster: managed_cluster.as_ref(),
                pools: &pools.planned(),
                generated: &generated,
                age: scope.age(),
                gates: &scope.ctx.settings.gates,
                kubeconfigs: kubeconfigs.as_ref(),
                health: health.as_ref(),
                observed: &observed,
            });
            scope.patch(&plan.patch).await?;
            applier(scope, &control_plane)
                .execute(
                    &plan.objects,
                    Some((&key, existing.as_ref())),
                    &mut observed,
                )
                .await?;
            for action in &plan.actions {
                match action {
                    ControlPlaneAction::PublishKubeconfigs(source, endpoint) => {
                        let published = publish_kubeconfigs(
                            scope,
                            &control_plane.spec,
                            source,
                            endpoint,
                            &credential.access,
                            state,
                        )
                        .await;
                        kubeconfigs = Some(scope.readiness_of(published)?);
                    }
                    ControlPlaneAction::ReadHealth(id) => {
                        health = Some(
                            read_health(scope, &credential.access, id, &mut state.health).await,
                        )
                    }
                }
            }
            if let Some(result) = scope.conclude(plan, status) {
                return result.and(listed.map_err(Into::into));
            }
        }
    }

    async fn reconcile_delete(
        scope: &mut Scope<'_>,
        state: &mut ObjectState,
    ) -> Result<(), ReconcileError> {
        crate::controllers::aks::wait_for_pools(
            scope,
            &[Kind::ManagedMachinePool, Kind::MachinePool],
        )
        .await?;
        remove_resources(scope, state).await?;
        scope
            .ctx
            .identity_finalizers
            .release(&scope.object, FINALIZER)
            .await?;
        Ok(scope
            .patch(&takeover::without_early_finalizer(
                scope.object.finalizers(),
            ))
            .await?)
    }

    fn update_status(scope: &mut Scope, status: &mut ControlPlaneStatus, readiness: &Readiness) {
        update_control_plane_status(
            scope,
            &mut status.initialized,
            &mut status.initialization,
            readiness,
        );
        status.ready = status.initialized;
    }
}

async fn remove_resources(
    scope: &mut Scope<'_>,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    let members = OwnedAsoObjects::of(scope)
        .members(&ControlPlane::aso_types(scope))
        .await?;
    if members.is_empty() && !state.remover.has_unhandled_notes(&scope.object) {
        return Ok(());
    }
    let access = match sign_in(scope, &scope.object.parse()?).await {
        Ok(granted) => Ok(granted.access),
        Err(error) => identity::fallback_access(scope, error).await,
    };
    let members = state
        .remover
        .undecided(&OwnedAsoObjects::of(scope), members)
        .await?;
    let access = access?;
    let deletion_scope = DeletionScope {
        is_whole_cluster: true,

        hold: scope.cluster_protection(&scope.object),
        ..DeletionScope::default()
    };
    let plan = state
        .remover
        .surveyor
        .survey(
            &OwnedAsoObjects::of(scope),
            &members,
            &deletion_scope,
            Some(&access.client),
        )
        .await?;
    let subscription = ArmId::of_subscription(&access.subscription).map_err(NotReady::from)?;
    let mut azure = AzureScope::new(
        access,
        subscription,
        OwnedAsoObjects::of(scope).cluster_id(),
    );
    azure.owned_resources = plan.inventory.owned_resources().clone();
    let stages = Stages::of_managed_control_plane(&plan);
    state
        .remover
        .run_stages(scope, &azure, &mut state.direct, members, &plan, stages)
        .await
}

async fn sign_in(
    scope: &mut Scope<'_>,
    control_plane: &AzureManagedControlPlane,
) -> Result<ClusterCredential, ReconcileError> {
    let granted = identity::sign_in(scope, &request(scope.ctx, &control_plane.spec)?).await?;
    scope
        .conditions
        .remove_unused([condition::NETWORK_INFRASTRUCTURE_READY]);
    Ok(granted)
}

/// Writes the Secrets with the cluster's kubeconfigs and its CA.
async fn publish_kubeconfigs(
    scope: &Scope<'_>,
    spec: &ControlPlaneSpec,
    source: &KubeconfigSource,
    endpoint: &Endpoint,
    access: &Access,
    state: &mut ObjectState,
) -> Result<(), ReconcileError> {
    let content = kubeconfig::publish(
        scope,
        source,
        async { Ok(access.client.clone()) },
        &mut state.token,
    )
    .await?;
    let cluster = &scope.cluster_name;
    if spec.has_managed_entra() {
        let exported = kubeconfig::exported(
            scope,
            &generated::aso_user_kubeconfig(cluster),
            generated::KUBECONFIG_KEY,
        )
        .await?;
        let data = Data::from([(generated::KUBECONFIG_KEY.to_owned(), exported)]);
        kubeconfig::ensure(scope, &generated::user_kubeconfig(cluster), &data, |_| {
            false
        })
        .await?;
    }
    let authority = aks::kubeconfig::certificate_authority(&content)?;
    if state.cluster_info.is_due(scope) {
        let info = aks::kubeconfig::cluster_info(&authority, endpoint)?;
        state.cluster_info.ensure(&content, info);
    }
    let data = Data::from([
        ("tls.crt".to_owned(), authority.into()),
        ("tls.key".to_owned(), Secret::new(PLACEHOLDER_KEY)),
    ]);
    kubeconfig::ensure(scope, &generated::ca(cluster), &data, |_| false).await?;
    Ok(())
}

async fn read_health(
    scope: &Scope<'_>,
    access: &Access,
    cluster: &ArmId,
    cached: &mut CachedRead<Health>,
) -> Result<Health, NotReady> {
    let read = async {
        let id = cluster.provided("Microsoft.ResourceHealth/availabilityStatuses", "current")?;
        let answer = access.client.get(&id, "2022-10-01").await?;
        Ok::<_, capz_arm::Error>(Health::of(&answer.unwrap_or_default(), scope.age()))
    };
    let period = scope.ctx.settings.sync_period;
    cached
        .until(scope.pass, period, access.fingerprint, read, |health| {
            *health == Health::Available
        })
        .await
}
