//! Syncs each MachineSet and Machine of the Machine API with its twin in Cluster API: the object of the
//! same kind and name.
//!
//! - The two objects are a *pair*, and each is one *half* of it.
//! - One half is *authoritative*: its API's controllers act on it. The other half is its *mirror*.
//! - A *handover* changes which half is authoritative.
//!
//! A pair is reconciled through its Machine API half, which holds the pair's authority and conditions.

mod deletion;
mod handover;
mod machines;
mod pair;
mod replicas;
mod report;
mod sets;
mod synced_value;
mod unpaired;
mod user_data;

use std::sync::Arc;

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::Kind;
use capz_api::names::annotation;
use capz_runtime::{
    Cache, Controller, Error, LazyCache, Metrics, Object, ReconcileContext, Reconciler,
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::pair::{KindCaches, Pair};
use self::report::{Failure, Reason};
use self::unpaired::Unpaired;
use crate::authority::Authority;
use crate::context::Context;
use crate::convert::{ClusterInfo, status};
use crate::names::{Api, CLUSTER_LABEL, MACHINE, MACHINE_SET, SYNC_FINALIZER, built_in};

struct Syncer {
    ctx: Arc<Context>,
    sets: KindCaches,
    machines: KindCaches,
    clusters: Cache,
    azure_clusters: Cache,
    azure_machines: Cache,
    templates: Cache,
    secrets: LazyCache,
}

pub(crate) async fn start(ctx: &Arc<Context>, metrics: &Metrics) -> Result<JoinSet<()>, Error> {
    let kinds = async |kind| {
        Ok::<_, Error>(KindCaches {
            machine_api: ctx.groups(Api::Machine, kind).await?,
            cluster_api: ctx.groups(Api::Cluster, kind).await?,
        })
    };
    let caches = ctx.caches_of(Api::Cluster);
    let syncer = Arc::new(Syncer {
        ctx: ctx.clone(),
        sets: kinds(MACHINE_SET).await?,
        machines: kinds(MACHINE).await?,
        clusters: caches.of(&Cluster::api_resource()).await?,
        azure_clusters: caches.of(&Kind::Cluster.api_resource()).await?,
        azure_machines: caches.of(&Kind::Machine.api_resource()).await?,
        templates: caches.of(&Kind::MachineTemplate.api_resource()).await?,
        secrets: caches.lazy(&built_in::<Secret>()).await?,
    });
    let mut tasks = JoinSet::new();
    for (name, kinds) in [("machineset", &syncer.sets), ("machine", &syncer.machines)] {
        let (paired, unpaired) = (Paired(syncer.clone()), Unpaired(syncer.clone()));
        let names = [format!("{name}-sync"), format!("{name}-unpaired")];
        tasks.spawn(Controller::new(&names[0], &kinds.machine_api, paired, metrics).run());
        tasks.spawn(Controller::new(&names[1], &kinds.cluster_api, unpaired, metrics).run());
    }
    Ok(tasks)
}

struct Paired(Arc<Syncer>);

impl Reconciler for Paired {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let is_ours = object.has_finalizer(SYNC_FINALIZER)
            || is_azure(&object.value()) && !object.is_deleting();
        if !is_ours || !self.0.ctx.is_watched(&object) {
            return Ok(());
        }
        let kinds = self.0.kinds(&object.kind);
        let twin = kinds.get(pass, Api::Cluster, object.name());
        self.0.reconcile(pass, Pair::new(kinds, object, twin)).await
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        object.has_finalizer(SYNC_FINALIZER) && self.0.ctx.is_watched(object)
    }
}

impl Syncer {
    fn kinds(&self, kind: &str) -> &KindCaches {
        if kind == MACHINE_SET {
            &self.sets
        } else {
            &self.machines
        }
    }

    async fn reconcile(&self, pass: &ReconcileContext, mut pair: Pair<'_>) -> Result<(), Error> {
        let (active, is_migrating) = (pair.authority.active, pair.authority.is_migrating);
        if pair.authority.supports_handover && !is_migrating {
            pair.patch_status(Api::Machine, &Authority::settled(active))
                .await?;
        }
        if pair.is_deleting() {
            return if is_migrating {
                // End the handover first, since paused controllers delete nothing.
                self.finish_handover(pass, &mut pair, active).await
            } else {
                self.delete(pass, pair).await
            };
        }
        if is_migrating {
            // The final sync must see every write that the previously authoritative API made.
            pair.refresh(Api::Cluster).await?;
        }
        let outcome = self.mirror(pass, &mut pair).await;
        if outcome.as_ref().is_err_and(Failure::is_stale) {
            return Err(Error::Superseded);
        }
        self.report(pass, &mut pair, outcome).await
    }

    /// Creates or updates the mirror from the authoritative half.
    async fn mirror(&self, pass: &ReconcileContext, pair: &mut Pair<'_>) -> Result<(), Failure> {
        let (authority, active) = (pair.authority, pair.authority.active);
        let failed = Failure::from_error(Reason::Update(active.other()));
        if let Some(twin) = &pair.cluster_api {
            let is_adoptable =
                active == Api::Cluster || twin.annotation(annotation::PAUSED).is_some();
            if !twin.has_finalizer(SYNC_FINALIZER) && (twin.is_deleting() || !is_adoptable) {
                let message = format!(
                    "{twin} of Cluster API is in use and is not a mirror; rename one of the two, or wait if it is being deleted"
                );
                return Err(Failure::new(Reason::Create, message));
            }
            pair.add_finalizers().await.map_err(failed)?;
            if authority.next() == Api::Machine {
                self.set_paused(pass, pair, true).await.map_err(failed)?;
            }
            // Before converting, so that a set that cannot be converted can still be scaled.
            let synced = if pair.is_set() {
                self.sync_replicas(pair).await
            } else {
                pair.sync_delete_mark().await
            };
            synced.map_err(failed)?;
        }
        // A missing Cluster API half is always created, even if it will be authoritative.
        let to = if pair.cluster_api.is_none() {
            Api::Cluster
        } else {
            active.other()
        };
        let scope = self.cluster_scope(pass, &cluster_name(pair))?;
        match (pair.is_set(), to) {
            (true, Api::Cluster) => self.set_to_cluster_api(pass, pair, &scope).await?,
            (true, Api::Machine) => self.set_to_machine_api(pass, pair, &scope).await?,
            (false, Api::Cluster) => self.machine_to_cluster_api(pass, pair, &scope).await?,
            (false, Api::Machine) => self.machine_to_machine_api(pass, pair, &scope).await?,
        }
        self.sync_user_data(pass, pair, &scope, to)
            .await
            .map_err(failed)
    }

    /// Copies the status to the mirror, sets the `Synchronized` condition, and advances a handover.
    async fn report(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        outcome: Result<(), Failure>,
    ) -> Result<(), Error> {
        let Authority {
            active,
            desired,
            is_migrating,
            supports_handover,
        } = pair.authority;
        if is_migrating && desired == active {
            return self.finish_handover(pass, pair, active).await;
        }
        let is_paired = pair
            .cluster_api
            .as_ref()
            .is_some_and(|twin| twin.has_finalizer(SYNC_FINALIZER));
        if is_paired && !is_migrating {
            let copy = if pair.is_set() {
                status::of_set
            } else {
                status::of_machine
            };
            pair.patch_status(active.other(), &copy(&pair.value(active), active.other()))
                .await?;
        }

        let mut status = json!({});
        let condition = match &outcome {
            Err(failure) => failure.condition(pair.kind()),
            Ok(()) if desired == active => report::synchronized(None),
            Ok(()) => {
                let blocker = self.handover_blocker(pass, pair).await?;
                if blocker.is_none() && is_migrating {
                    return self.finish_handover(pass, pair, desired).await;
                } else if blocker.is_none() {
                    status = pair.authority.migrating();
                }
                report::synchronized(blocker.as_deref())
            }
        };
        let own = pair.value(Api::Machine);
        if supports_handover && outcome.is_ok() {
            // The CRD allows this field to decrease only at the end of a handover.
            let generation = pair.half(active).map(|half| half.generation());
            status["synchronizedGeneration"] =
                json!(generation.max(own["status"]["synchronizedGeneration"].as_i64()));
        }
        capz_json::combine(
            &mut status,
            json!({"conditions": report::conditions_with(&own, condition)}),
        );
        pair.patch_status(Api::Machine, &status).await?;
        outcome.or_else(|failure| failure.retry.map_or(Ok(()), Err))
    }

    fn cluster_scope(&self, pass: &ReconcileContext, name: &str) -> Result<ClusterScope, Failure> {
        let namespace = Api::Cluster.namespace();
        let missing = |what: String| Failure::new(Reason::Infrastructure, what);
        if name.is_empty() {
            return Err(missing(format!(
                "the label {CLUSTER_LABEL} is missing; set it to the name of the Cluster in {namespace}"
            )));
        }
        let cluster = pass.get(&self.clusters, namespace, name);
        let cluster = cluster.ok_or_else(|| {
            missing(format!(
                "there is no Cluster {namespace}/{name}; create it and its AzureCluster"
            ))
        })?;
        let reference = &cluster.value()["spec"]["infrastructureRef"];
        let azure = reference["name"]
            .as_str()
            .filter(|_| reference["kind"] == Kind::Cluster.name());
        let azure = azure.and_then(|name| pass.get(&self.azure_clusters, namespace, name));
        let azure = azure.ok_or_else(|| {
            missing(format!(
                "{cluster} has no AzureCluster; create one and name it in spec.infrastructureRef"
            ))
        })?;
        let parsed = azure
            .parse()
            .map_err(Failure::from_error(Reason::Infrastructure))?;
        let info = ClusterInfo::of(name, &parsed);
        if info.subscription.is_empty() {
            return Err(missing(format!(
                "{azure} has no spec.subscriptionID, which the IDs of images and identities need; set it"
            )));
        }
        Ok(ClusterScope { cluster, info })
    }
}

/// The Cluster that a pair belongs to.
struct ClusterScope {
    cluster: Arc<Object>,
    info: ClusterInfo,
}

impl ClusterScope {
    fn as_owner(&self) -> Value {
        let mut owner = self.cluster.as_owner(false);
        owner.block_owner_deletion = Some(true);
        json!([owner])
    }
}

fn cluster_name(pair: &Pair) -> String {
    let (own, twin) = (pair.value(Api::Machine), pair.value(Api::Cluster));
    let places = [
        &twin["spec"]["clusterName"],
        &own["metadata"]["labels"][CLUSTER_LABEL],
        &own["spec"]["template"]["metadata"]["labels"][CLUSTER_LABEL],
    ];
    places
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or_default()
        .to_owned()
}

/// The spec of a Machine, or of the Machines of a set.
fn machine_spec(object: &Value) -> &Value {
    object
        .pointer("/spec/template/spec")
        .unwrap_or(&object["spec"])
}

/// Machines of other clouds are ignored. A new mirror may have no provider spec yet.
fn is_azure(object: &Value) -> bool {
    let kind = &machine_spec(object)["providerSpec"]["value"]["kind"];
    kind.is_null() || kind == "AzureMachineProviderSpec"
}
