//! The cluster that a machine or a pool belongs to, and access to its subscription.

use std::sync::Arc;

use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{self, AzureCluster, Kind};
use capz_api::names::{annotation, finalizer};
use capz_arm::ArmId;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::self_managed::Network;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::deletion::{MachineDeletion, Spared};
use capz_plan::ownership::object::AsoObject;
use capz_runtime::{Error, Object, ReconcileContext};

use crate::context::Context;
use crate::credentials::identity;
use crate::error::ReconcileError;
use crate::execute::direct::{AzureScope, has_journals};
use crate::scope::Scope;
use crate::shared::Access;
use crate::shared::aso_metadata::metadata_of;

/// A self-managed cluster, as seen from one of its parts.
pub(super) struct ClusterScope {
    pub(super) object: Arc<Object>,
    pub(super) azure_cluster: AzureCluster,
    pub(super) network: Network,
}

impl ClusterScope {
    /// The AzureCluster that the object's Cluster refers to.
    pub(super) async fn of(scope: &Scope<'_>) -> Result<Self, ReconcileError> {
        let waiting = |what: &str| {
            NotReady::info(
                Reason::WaitingForClusterInfrastructure,
                format!("waiting for {what}"),
            )
        };
        let cluster = scope
            .cluster
            .as_ref()
            .ok_or_else(|| waiting("the Cluster"))?;
        let reference = cluster.spec.infrastructure_ref.as_ref();
        let reference = reference.ok_or_else(|| waiting("the Cluster's spec.infrastructureRef"))?;
        if reference.group() != infrastructure::GROUP || reference.kind != Kind::Cluster.name() {
            let message = format!(
                "an {} needs a Cluster whose spec.infrastructureRef names an AzureCluster",
                scope.object.kind
            );
            return Err(NotReady::error(Reason::WrongInfrastructure, message).into());
        }
        let cache = scope.ctx.cache(Kind::Cluster).await?;
        let found = scope
            .pass
            .get(&cache, scope.object.namespace(), &reference.name);
        let object = found.ok_or_else(|| waiting(&format!("AzureCluster {}", reference.name)))?;
        Self::new(scope, object)
    }

    /// The cluster of a pool, which may also be an AKS cluster that the pool adds nodes to.
    pub(super) async fn of_pool(scope: &Scope<'_>) -> Result<Self, ReconcileError> {
        if !is_in_aks(scope) {
            return Self::of(scope).await;
        }
        let object = scope.control_plane(Kind::ManagedControlPlane).await?;
        let azure_cluster = capz_plan::kinds::self_managed::pool::aks_host(&object.parse()?);
        Self::described_by(scope, object, azure_cluster)
    }

    /// Like [`Self::of_pool`]. `None` if AKS has been deleted, and the scale set with it.
    pub(super) async fn of_pool_during_deletion(
        scope: &Scope<'_>,
    ) -> Result<Option<Self>, ReconcileError> {
        if !is_in_aks(scope) {
            return Ok(Some(
                Self::during_deletion(scope)
                    .await?
                    .ok_or_else(|| Self::gone("this pool's scale set"))?,
            ));
        }
        match Self::of_pool(scope).await {
            Err(ReconcileError::NotReady(_))
                if scope.cluster.as_ref().is_some_and(Cluster::is_deleting) =>
            {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Like [`Self::of`] during a deletion. `None` once the AzureCluster, which says where the
    /// resources are, is gone for good.
    pub(super) async fn during_deletion(scope: &Scope<'_>) -> Result<Option<Self>, ReconcileError> {
        let error = match Self::of(scope).await {
            Err(error @ ReconcileError::NotReady(_))
                if scope.cluster.as_ref().is_none_or(|c| c.is_deleting()) =>
            {
                error
            }
            found => return found.map(Some),
        };
        let cache = scope.ctx.cache(Kind::Cluster).await?;
        let mut labelled =
            (scope.pass).of_cluster(&cache, scope.object.namespace(), &scope.cluster_name);
        match (labelled.pop(), &scope.cluster) {
            (None, _) => Ok(None),
            (Some(object), None) => Self::new(scope, object).map(Some),
            (Some(_), Some(_)) => Err(error),
        }
    }

    /// Why `what` cannot be deleted when [`Self::during_deletion`] finds no cluster.
    pub(super) fn gone(what: &str) -> NotReady {
        let message = format!(
            "the AzureCluster is gone, so {what} cannot be reached; \
             create it again, or delete {what} in Azure and remove the finalizer"
        );
        NotReady::error(Reason::ClusterGone, message)
    }

    pub(super) fn new(scope: &Scope<'_>, object: Arc<Object>) -> Result<Self, ReconcileError> {
        let azure_cluster = object.parse()?;
        Self::described_by(scope, object, azure_cluster)
    }

    /// For an `object` of any kind that can be described as an AzureCluster.
    fn described_by(
        scope: &Scope<'_>,
        object: Arc<Object>,
        azure_cluster: AzureCluster,
    ) -> Result<Self, ReconcileError> {
        let settings = &scope.ctx.settings;
        // An AzureCluster may outlive its Cluster.
        let mut cluster = scope.cluster.clone().unwrap_or_default();
        cluster.metadata.name = Some(scope.cluster_name.clone());
        cluster.metadata.namespace = Some(object.namespace().to_owned());
        let subscription = settings.default_subscription.as_deref();
        let suffix = settings
            .secret_cloud
            .as_ref()
            .and_then(|it| it.vm_dns_suffix.as_deref());
        let network = Network::of(&cluster, &azure_cluster, subscription, &settings.gates)?;
        Ok(Self {
            network: network.with_secret_dns_suffix(suffix)?,
            object,
            azure_cluster,
        })
    }

    /// Returns `NotReady` until the cluster's infrastructure has been ready once.
    pub(super) fn provisioned(&self) -> Result<(), NotReady> {
        if self.azure_cluster.status.is_provisioned() {
            return Ok(());
        }
        let message = format!("waiting for {} to be ready", self.object);
        Err(NotReady::info(
            Reason::WaitingForClusterInfrastructure,
            message,
        ))
    }

    /// Signs in with the cluster's identity. A deletion falls back on the cluster's credential Secret.
    pub(super) async fn sign_in(&self, scope: &Scope<'_>) -> Result<AzureScope, ReconcileError> {
        let access = match identity::grant(scope, &self.request()).await {
            Ok(granted) => granted.access,
            Err(error) => identity::fallback_access(scope, error).await?,
        };
        self.azure_scope(scope, access).await
    }

    /// Fails with `NameTaken` if an earlier cluster has the same name and resource group, except during
    /// a deletion.
    pub(super) async fn azure_scope(
        &self,
        scope: &Scope<'_>,
        access: Access,
    ) -> Result<AzureScope, ReconcileError> {
        let Network {
            group, cluster_id, ..
        } = &self.network;
        let mut azure = AzureScope::new(access, group.clone(), cluster_id.clone());
        let Some(other) =
            earlier_conflicting_cluster(scope.ctx, scope.pass, &self.object, cluster_id, group)
                .await?
        else {
            return Ok(azure);
        };
        if !(scope.object.is_deleting() || scope.is_ending()) {
            let message = format!(
                "Cluster {other} has the same name and the resource group {}; choose another name or resource group",
                group.name()
            );
            return Err(NotReady::error(Reason::NameTaken, message).into());
        }
        // A machine's own resources have a name that no other has.
        azure.conflicting_cluster =
            (scope.object.kind != Kind::Machine.name()).then(|| format!("Cluster {other}"));
        Ok(azure)
    }

    pub(super) fn request(&self) -> identity::Request<'_> {
        let spec = &self.network.spec;
        identity::Request {
            identity: spec.identity_ref.as_ref(),
            subscription: self.network.group.subscription(),
            environment: &spec.azure_environment,
        }
    }

    /// What becomes of the resources of a machine or a pool that is being deleted. When the whole
    /// cluster is deleted, this is `NotReady` until the AzureCluster has decided.
    pub(super) fn machine_deletion(&self, scope: &Scope<'_>) -> Result<MachineDeletion, NotReady> {
        let object = &self.object;
        if let Some(reason) =
            reason_to_keep(scope, object).filter(|_| scope.is_ending() || object.is_deleting())
        {
            return Ok(MachineDeletion::Keep(reason));
        }
        let decides = scope.is_ending()
            && object.kind == Kind::Cluster.name()
            && object.has_finalizer(finalizer::AZURE_CLUSTER)
            && scope.ctx.watches(object)
            && [annotation::MANAGED_BY, annotation::PAUSED]
                .iter()
                .all(|key| object.annotation(key).is_none());
        if !decides {
            return Ok(MachineDeletion::Separately);
        }
        let decided = object
            .annotation(annotation::MACHINE_DELETION)
            .and_then(|it| serde_json::from_str(it).ok());
        decided.ok_or_else(|| {
            NotReady::info(
                Reason::Deleting,
                format!("waiting for {object} to list its resource group"),
            )
        })
    }
}

/// Why none of a cluster's resources may be deleted with it, if the user has said so.
pub(super) fn reason_to_keep(scope: &Scope, azure_cluster: &Object) -> Option<Spared> {
    let default = || {
        scope
            .ctx
            .default_policy(scope.pass, azure_cluster.namespace())
            .reason_to_spare()
    };
    scope.cluster_protection(azure_cluster).or_else(default)
}

/// The self-managed cluster of another namespace that has `azure_cluster`'s name and group, and came
/// first. The two would give their resources the same names and the same upstream tag.
async fn earlier_conflicting_cluster(
    ctx: &Context,
    pass: &ReconcileContext,
    azure_cluster: &Object,
    cluster: &ClusterId,
    group: &ArmId,
) -> Result<Option<ClusterId>, Error> {
    let types = capz_plan::kinds::self_managed::cluster::child_types();
    let Some(groups) = ctx.aso_objects_if_served(&types[0]).await? else {
        return Ok(None);
    };
    let azure_clusters = ctx.cache(Kind::Cluster).await?;
    let rank = |it: &Object| {
        (
            !has_journals(it),
            it.metadata.creation_timestamp.clone(),
            it.namespace().to_owned(),
        )
    };
    for other in groups.by_resource_id(group.as_str()) {
        if other.namespace() != azure_cluster.namespace()
            && let Some(owner) = AsoObject(&metadata_of(&other)).owner()
            && (owner.kind.as_str(), &owner.cluster) == (Kind::Cluster.name(), &cluster.name)
            && let Some(found) = pass.get(&azure_clusters, other.namespace(), &owner.name)
            && rank(&found) < rank(azure_cluster)
        {
            return Ok(Some(ClusterId::new(other.namespace(), &owner.cluster)));
        }
    }
    Ok(None)
}

fn is_in_aks(scope: &Scope) -> bool {
    let infrastructure = scope
        .cluster
        .as_ref()
        .and_then(|it| it.spec.infrastructure_ref.as_ref());
    infrastructure.is_some_and(|it| it.kind == Kind::ManagedCluster.name())
}
