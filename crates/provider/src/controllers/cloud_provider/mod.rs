//! Delivers Azure's cloud provider and storage drivers to self-managed clusters.
//!
//! This is a second controller of AzureCluster, so that a workload cluster that does not answer does
//! not block the infrastructure. It owns one condition. Nothing is delivered or changed without first
//! reading the workload cluster, since only that shows what others have installed.

mod set;
mod survey;

use std::sync::Arc;

use capz_addons::{Delivery, Facts, Objects, Reason as AddonReason, Status};
use capz_api::aso::Store;
use capz_api::cluster_api::{self, Cluster, Machine};
use capz_api::conditions::Reason;
use capz_api::infrastructure::Kind;
use capz_api::names::condition::CLOUD_PROVIDER_READY;
use capz_api::names::{annotation, generated, label};
use capz_arm::Secret;
use capz_plan::conditions::NotReady;
use capz_runtime::conditions::{Condition, Conditions, Severity};
use capz_runtime::{
    Cache, Controller, Error, Metrics, Object, ReconcileContext, Reconciler, chain,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use set::AddonSet;
use survey::Reader;

use crate::context::Context;
use crate::error::{ReconcileError, to_condition};
use crate::secrets;
use crate::shared::cached_read::{CachedRead, hash};

pub use survey::{read_cluster, read_workload};

const SET: &str = "ClusterResourceSet";
/// Passes mostly wait for other API servers, some of which never answer.
const CONCURRENCY: usize = 50;

pub(crate) async fn task(
    ctx: &Arc<Context>,
    metrics: &Metrics,
) -> Result<BoxFuture<'static, ()>, Error> {
    let cache = ctx.cache(Kind::Cluster).await?;
    let machines = Machine::api_resource();
    let reconciler = Addons {
        ctx: ctx.clone(),
        cache: cache.clone(),
        clusters: ctx.caches.of(&Cluster::api_resource()).await?,
        control_plane: ctx.caches.labelled(&machines, label::CONTROL_PLANE).await?,
    };
    let controller = Controller::new("cloudprovider", &cache, reconciler, metrics);
    Ok(controller.concurrency(CONCURRENCY).run().boxed())
}

struct Addons {
    ctx: Arc<Context>,
    cache: Cache,
    clusters: Cache,
    /// Only these Machines matter, so that a large rollout of workers wakes nothing here.
    control_plane: Cache,
}

#[derive(Default)]
struct ObjectState {
    /// The [`Inputs::key`] of the last check.
    key: u64,
    outcome: CachedRead<Outcome>,
}

#[derive(Clone, Default)]
struct Outcome {
    /// None leaves the condition as it is.
    condition: Option<Condition>,
    /// If false, the check is repeated soon, with back-off.
    is_settled: bool,
}

/// What one pass has read from the caches.
struct Inputs<'a> {
    object: &'a Arc<Object>,
    cluster: &'a Arc<Object>,
    machines: Vec<Arc<Object>>,
    set: AddonSet<'a>,
    kubeconfig: Option<Secret>,
    has_windows: bool,
    /// Whether the Cluster has the label that asks us to install the cloud provider.
    is_managed: bool,
}

impl Reconciler for Addons {
    type ObjectState = ObjectState;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        state: &mut ObjectState,
    ) -> Result<(), Error> {
        let (ctx, namespace) = (&*self.ctx, object.namespace());
        let owner = object.owner(cluster_api::GROUP, Cluster::KIND);
        let Some(cluster) =
            owner.and_then(|owner| pass.get(&self.clusters, namespace, &owner.name))
        else {
            return Ok(());
        };
        let is_paused =
            capz_plan::kinds::is_paused(Some(&cluster.parse()?), |key| object.annotation(key));
        if is_paused || object.is_deleting() || cluster.is_deleting() || !ctx.watches(&object) {
            return Ok(());
        }
        let is_managed = capz_addons::is_managed(&cluster.value());
        let set = AddonSet::of(ctx, pass, &cluster).await?;
        if !is_managed {
            set.remove(&self.clusters).await?;
            if object.annotation(annotation::MANAGED_BY).is_some() {
                return self.report(&object, None).await;
            }
        }

        let secret = generated::kubeconfig(cluster.name());
        let secret = secrets::read(ctx, pass, Store::Secret, namespace, &secret).await?;
        let inputs = Inputs {
            kubeconfig: secret.and_then(|mut data| data.remove(generated::KUBECONFIG_KEY)),
            machines: pass.of_cluster(&self.control_plane, namespace, cluster.name()),
            has_windows: is_managed && self.has_windows(pass, &cluster).await?,
            object: &object,
            cluster: &cluster,
            set,
            is_managed,
        };
        let key = inputs.key();
        if std::mem::replace(&mut state.key, key) != key {
            state.outcome = CachedRead::default();
        }
        let check = self.check(&inputs).map(Ok::<_, NotReady>);
        let period = ctx.settings.sync_period;
        let outcome = state
            .outcome
            .until(pass, period, key, check, |it| it.is_settled)
            .await;
        match outcome.ok().and_then(|outcome| outcome.condition) {
            // Without the label, an unreachable cluster gets no condition.
            Some(condition)
                if !is_managed && condition.reason == Reason::WaitingForControlPlane.as_str() =>
            {
                self.report(&object, None).await
            }
            Some(condition) => self.report(&object, Some(condition)).await,
            None => Ok(()),
        }
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.ctx.watches(object) && object.annotation(annotation::MANAGED_BY).is_none()
    }
}

impl Inputs<'_> {
    /// A hash of everything in the management cluster whose change calls for a new check.
    fn key(&self) -> u64 {
        let cluster = self.cluster.value();
        let machines = self.machines.iter().map(|machine| {
            let value = machine.value();
            let (spec, status) = (&value["spec"], &value["status"]);
            json!([machine.uid(), spec["version"], status["phase"]])
        });
        let (metadata, status) = (&cluster["metadata"], &cluster["status"]);
        let parts = json!([
            metadata["labels"],
            metadata["annotations"],
            cluster["spec"],
            status["initialization"],
            Vec::from_iter(machines)
        ]);
        let (parts, revisions) = (parts.to_string(), self.set.revisions());
        hash(&(parts, &self.kubeconfig, self.has_windows, revisions))
    }
}

impl Addons {
    /// Reads the specs rather than the Nodes, so that the node manager is there before the first
    /// Windows Node.
    async fn has_windows(&self, pass: &ReconcileContext, cluster: &Object) -> Result<bool, Error> {
        let templates = pass.owned_by(&self.ctx.cache(Kind::MachineTemplate).await?, cluster);
        let is_windows = |machine: &Value| machine["osDisk"]["osType"] == "Windows";
        let template_of = |object: &Arc<Object>| object.field("spec")["template"].clone();
        if templates
            .iter()
            .any(|it| is_windows(&template_of(it)["spec"]))
        {
            return Ok(true);
        }
        let cache = self.ctx.cache(Kind::MachinePool).await?;
        let pools = pass.of_cluster(&cache, cluster.namespace(), cluster.name());
        Ok(pools.iter().any(|it| is_windows(&template_of(it))))
    }

    async fn check(&self, inputs: &Inputs<'_>) -> Outcome {
        self.deliver(inputs).await.unwrap_or_else(|error| Outcome {
            condition: error
                .not_ready()
                .map(|not_ready| to_condition(CLOUD_PROVIDER_READY, &Err(not_ready))),
            is_settled: false,
        })
    }

    /// Reads the workload cluster and, if `is_managed`, updates the ClusterResourceSet.
    async fn deliver(&self, inputs: &Inputs<'_>) -> Result<Outcome, ReconcileError> {
        let Some(kubeconfig) = &inputs.kubeconfig else {
            let message = "waiting for the Cluster's kubeconfig";
            let waiting = NotReady::info(Reason::WaitingForControlPlane, message);
            let condition = Some(to_condition(CLOUD_PROVIDER_READY, &Err(waiting)));
            // No polling is needed: the Secret's creation requeues the object.
            return Ok(Outcome {
                condition,
                is_settled: true,
            });
        };
        let (workload, served) = survey::workload(kubeconfig, false).await.map_err(|error| {
            let message = format!("waiting for the workload cluster: {}", chain(&error));
            NotReady::info(Reason::WaitingForControlPlane, message)
        })?;

        let cluster = inputs.cluster.value();
        let reader = Reader(self.ctx.caches.client(), Some(inputs.cluster.namespace()));
        let mut objects = Objects::from_iter(inputs.machines.iter().map(|machine| machine.value()));
        let kubeadm = capz_addons::kubeadm_references(&cluster, &objects);
        reader.add_named(&mut objects, kubeadm).await?;
        if inputs.is_managed {
            reader.add_addons(&mut objects, &cluster).await?;
        }
        let mut facts = Facts::of(&cluster, &objects);
        facts.fall_back_on(&served);
        facts.has_windows = inputs.has_windows;

        let status = if inputs.is_managed {
            let delivery = Delivery::of(&cluster, &facts, &workload).map_err(|fault| {
                let message = format!("{}: {fault}", inputs.cluster);
                NotReady::error(Reason::InvalidSettings, message)
            })?;
            let status = delivery.status(&facts, &workload);
            // Cluster API does not notice a deleted object, so force one reapply each time one goes
            // missing.
            let before = Conditions::of(&inputs.object.value());
            let was_delivering = (before.get(CLOUD_PROVIDER_READY))
                .is_some_and(|before| before.reason == AddonReason::Delivering.name());
            let reapply = status.reason == AddonReason::Delivering && !was_delivering;
            let Inputs { set, object, .. } = inputs;
            set.ensure(&delivery, object, &self.clusters, reapply)
                .await?;
            status
        } else {
            Status::of_unmanaged(&facts, &workload)
        };
        Ok(Outcome {
            is_settled: status.reason.is_ready(),
            condition: Some(condition(&status)),
        })
    }

    async fn report(
        &self,
        object: &Arc<Object>,
        condition: Option<Condition>,
    ) -> Result<(), Error> {
        let mut conditions = Conditions::of(&object.value());
        let before = conditions
            .get(CLOUD_PROVIDER_READY)
            .map(|before| before.reason.clone());
        match &condition {
            Some(condition) => conditions.set(condition.clone()),
            None if before.is_none() => return Ok(()),
            None => conditions.retain(|found| found.type_ != CLOUD_PROVIDER_READY),
        }
        let status = json!({"conditions": conditions});
        self.cache.patch_shared_status(object, &status).await?;
        let is_new_warning = |now: &Condition| {
            now.severity > Some(Severity::Info) && before.as_ref() != Some(&now.reason)
        };
        if let Some(now) = condition.filter(is_new_warning) {
            let events = &self.ctx.events;
            events.warning(object, &now.reason, &now.message).await;
        }
        Ok(())
    }
}

fn condition(Status { reason, message }: &Status) -> Condition {
    let condition = Condition::new(CLOUD_PROVIDER_READY, reason.is_ready(), &reason.name())
        .with_message(message);
    match (reason.is_ready(), reason.is_warning()) {
        (true, _) => condition,
        (false, true) => condition.with_severity(Severity::Warning),
        (false, false) => condition.with_severity(Severity::Info),
    }
}
