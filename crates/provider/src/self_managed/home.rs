//! The cluster that a machine or a pool belongs to, and the way into its subscription.

use std::sync::Arc;

use capz_api::aso::Reason;
use capz_api::infrastructure::{self, AzureCluster, Kind};
use capz_api::names::{annotation, finalizer};
use capz_plan::kinds::self_managed::Network;
use capz_plan::ownership::deletion::{MachineDeletion, Spared};
use capz_runtime::Object;

use crate::credentials::{Access, bridge};
use crate::direct::Scope;
use crate::driver::Run;
use crate::ownership::{claims, restraints};
use crate::stall::{Problem, Stall};
use crate::verdicts::DELETING;

pub(super) const WAITING_FOR_CLUSTER: &str = "WaitingForClusterInfrastructure";

/// A self-managed cluster, as seen from one of its parts.
pub(super) struct Home {
    pub(super) object: Arc<Object>,
    pub(super) azure_cluster: AzureCluster,
    pub(super) network: Network,
}

impl Home {
    /// The AzureCluster that the run's Cluster refers to.
    pub(super) async fn of(run: &Run<'_>) -> Result<Self, Stall> {
        let waiting =
            |what: &str| Problem::info(WAITING_FOR_CLUSTER, format!("waiting for {what}"));
        let cluster = run.cluster.as_ref().ok_or_else(|| waiting("the Cluster"))?;
        let reference = cluster.spec.infrastructure_ref.as_ref();
        let reference = reference.ok_or_else(|| waiting("the Cluster's spec.infrastructureRef"))?;
        if reference.group() != infrastructure::GROUP || reference.kind != Kind::Cluster.name() {
            let message = format!(
                "an {} needs a Cluster whose spec.infrastructureRef names an AzureCluster",
                run.object.kind
            );
            return Err(Problem::error("WrongInfrastructure", message).into());
        }
        let cache = run.ctx.cache(Kind::Cluster).await?;
        let found = run
            .pass
            .get(&cache, run.object.namespace(), &reference.name);
        let object = found.ok_or_else(|| waiting(&format!("AzureCluster {}", reference.name)))?;
        Self::at(run, object)
    }

    /// `None` once the AzureCluster has gone for good, and with it all that says where its parts lie.
    pub(super) async fn remaining(run: &Run<'_>) -> Result<Option<Self>, Stall> {
        let stall = match Self::of(run).await {
            Err(stall @ Stall::Waiting(_))
                if run.cluster.as_ref().is_none_or(|c| c.is_deleting()) =>
            {
                stall
            }
            found => return found.map(Some),
        };
        let cache = run.ctx.cache(Kind::Cluster).await?;
        let mut labelled = (run.pass).of_cluster(&cache, run.object.namespace(), &run.cluster_name);
        match (labelled.pop(), &run.cluster) {
            (None, _) => Ok(None),
            (Some(object), None) => Self::at(run, object).map(Some),
            (Some(_), Some(_)) => Err(stall),
        }
    }

    /// Why `what` cannot be deleted when nothing is [remaining](Self::remaining).
    pub(super) fn gone(what: &str) -> Problem {
        let message = format!(
            "the AzureCluster is gone, and with it the way to {what}; \
             create it again, or delete {what} in Azure and remove the finalizer"
        );
        Problem::error("ClusterGone", message)
    }

    pub(super) fn at(run: &Run<'_>, object: Arc<Object>) -> Result<Self, Stall> {
        let azure_cluster = object.parse()?;
        Self::described_by(run, object, azure_cluster)
    }

    /// For an `object` of any kind that can be described as an AzureCluster.
    pub(super) fn described_by(
        run: &Run<'_>,
        object: Arc<Object>,
        azure_cluster: AzureCluster,
    ) -> Result<Self, Stall> {
        let settings = &run.ctx.settings;
        // An AzureCluster may outlive its Cluster.
        let mut cluster = run.cluster.clone().unwrap_or_default();
        cluster.metadata.name = Some(run.cluster_name.clone());
        cluster
            .metadata
            .namespace
            .clone_from(&object.metadata.namespace);
        let subscription = settings.default_subscription.as_deref();
        Ok(Self {
            network: Network::of(&cluster, &azure_cluster, subscription, &settings.gates)?,
            object,
            azure_cluster,
        })
    }

    /// Stalls until the cluster's infrastructure has been completed once.
    pub(super) fn provisioned(&self) -> Result<(), Problem> {
        let status = &self.azure_cluster.status;
        if status.ready || status.initialization.provisioned == Some(true) {
            return Ok(());
        }
        let message = format!("waiting for {} to be ready", self.object);
        Err(Problem::info(WAITING_FOR_CLUSTER, message))
    }

    /// Signs in with the cluster's identity. A deletion makes do with the last copy of it.
    pub(super) async fn scope(&self, run: &Run<'_>) -> Result<Scope, Stall> {
        let access = match bridge::grant(run, &self.request()).await {
            Ok(granted) => granted.access,
            Err(stall) => bridge::last_copy(run, stall).await?,
        };
        self.scope_with(run, access).await
    }

    /// Only an object that is being deleted gets a scope in a cluster that an earlier one has the
    /// name and the group of.
    pub(super) async fn scope_with(&self, run: &Run<'_>, access: Access) -> Result<Scope, Stall> {
        let Network {
            group, cluster_id, ..
        } = &self.network;
        let mut scope = Scope::new(access, group.clone(), cluster_id.clone());
        let Some(other) =
            claims::earlier_namesake(run.ctx, run.pass, &self.object, cluster_id, group).await?
        else {
            return Ok(scope);
        };
        if !(run.object.is_deleting() || run.is_ending()) {
            let message = format!(
                "Cluster {other} has the same name and the resource group {}; choose another name or resource group",
                group.name()
            );
            return Err(Problem::error(Reason::NameTaken, message).into());
        }
        // A machine's own resources have a name that no other has.
        scope.namesake =
            (run.object.kind != Kind::Machine.name()).then(|| format!("Cluster {other}"));
        Ok(scope)
    }

    pub(super) fn request(&self) -> bridge::Request<'_> {
        let spec = &self.network.spec;
        bridge::Request {
            identity: spec.identity_ref.as_ref(),
            subscription: self.network.group.subscription(),
            environment: &spec.azure_environment,
        }
    }

    /// What becomes of the resources of a machine or a pool that is being deleted. When the whole
    /// cluster goes, it stalls until the AzureCluster has found that out.
    pub(super) fn machine_deletion(&self, run: &Run<'_>) -> Result<MachineDeletion, Problem> {
        let object = &self.object;
        if let Some(reason) = hold(run, object).filter(|_| run.is_ending() || object.is_deleting())
        {
            return Ok(MachineDeletion::Keep(reason));
        }
        let decides = run.is_ending()
            && object.kind == Kind::Cluster.name()
            && object.has_finalizer(finalizer::AZURE_CLUSTER)
            && run.ctx.watches(object)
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
            Problem::info(
                DELETING,
                format!("waiting for {object} to list its resource group"),
            )
        })
    }
}

/// Why none of a cluster's resources may be deleted with it, if the user has said so.
pub(super) fn hold(run: &Run, azure_cluster: &Object) -> Option<Spared> {
    let default =
        || restraints::default_policy(run.ctx, run.pass, azure_cluster.namespace()).restraint();
    restraints::of_cluster(run, azure_cluster).or_else(default)
}
