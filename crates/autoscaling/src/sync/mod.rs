//! Keeps each MachineSet and Machine of the Machine API in step with its twin in Cluster API.
//!
//! A pair is reconciled under its Machine API half, which holds all of its state.

mod carry;
mod deletion;
mod handover;
mod machines;
mod pair;
mod replicas;
mod report;
mod sets;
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

use self::pair::{Kinds, Pair};
use self::report::{Failure, Reason};
use self::unpaired::Unpaired;
use crate::authority::Authority;
use crate::context::Context;
use crate::convert::{Site, status};
use crate::names::{Api, CLUSTER_LABEL, MACHINE, MACHINE_SET, SYNC_FINALIZER, built_in};

struct Mirrors {
    ctx: Arc<Context>,
    sets: Kinds,
    machines: Kinds,
    clusters: Cache,
    azure_clusters: Cache,
    azure_machines: Cache,
    templates: Cache,
    secrets: LazyCache,
}

pub(crate) async fn start(ctx: &Arc<Context>, metrics: &Metrics) -> Result<JoinSet<()>, Error> {
    let kinds = async |kind| {
        Ok::<_, Error>(Kinds {
            machine_api: ctx.groups(Api::Machine, kind).await?,
            cluster_api: ctx.groups(Api::Cluster, kind).await?,
        })
    };
    let beside = ctx.caches_of(Api::Cluster);
    let mirrors = Arc::new(Mirrors {
        ctx: ctx.clone(),
        sets: kinds(MACHINE_SET).await?,
        machines: kinds(MACHINE).await?,
        clusters: beside.of(&Cluster::api_resource()).await?,
        azure_clusters: beside.of(&Kind::Cluster.api_resource()).await?,
        azure_machines: beside.of(&Kind::Machine.api_resource()).await?,
        templates: beside.of(&Kind::MachineTemplate.api_resource()).await?,
        secrets: beside.lazy(&built_in::<Secret>()).await?,
    });
    let mut tasks = JoinSet::new();
    for (name, kinds) in [
        ("machineset", &mirrors.sets),
        ("machine", &mirrors.machines),
    ] {
        let (paired, unpaired) = (Paired(mirrors.clone()), Unpaired(mirrors.clone()));
        let names = [format!("{name}-sync"), format!("{name}-unpaired")];
        tasks.spawn(Controller::new(&names[0], &kinds.machine_api, paired, metrics).run());
        tasks.spawn(Controller::new(&names[1], &kinds.cluster_api, unpaired, metrics).run());
    }
    Ok(tasks)
}

struct Paired(Arc<Mirrors>);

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

impl Mirrors {
    fn kinds(&self, kind: &str) -> &Kinds {
        if kind == MACHINE_SET {
            &self.sets
        } else {
            &self.machines
        }
    }

    async fn reconcile(&self, pass: &ReconcileContext, mut pair: Pair<'_>) -> Result<(), Error> {
        let Authority {
            ruler,
            is_migrating,
            can_move,
            ..
        } = pair.authority;
        if can_move && !is_migrating {
            pair.patch_status(Api::Machine, &Authority::settled(ruler))
                .await?;
        }
        if pair.is_deleting() {
            return if is_migrating {
                // Paused controllers delete nothing.
                self.finish_handover(pass, &mut pair, ruler).await
            } else {
                self.delete(pass, pair).await
            };
        }
        if is_migrating {
            // The last sync must see all that happened before the old side stopped.
            pair.refresh(Api::Cluster).await?;
        }
        let outcome = self.mirror(pass, &mut pair).await;
        if outcome.as_ref().is_err_and(Failure::is_stale) {
            return Err(Error::Superseded);
        }
        self.report(pass, &mut pair, outcome).await
    }

    /// Makes the mirror what the authoritative half says.
    async fn mirror(&self, pass: &ReconcileContext, pair: &mut Pair<'_>) -> Result<(), Failure> {
        let Authority {
            ruler,
            wanted,
            is_migrating,
            ..
        } = pair.authority;
        let refused = |error| Failure::refused(Reason::Update(ruler.other()), error);
        if let Some(twin) = &pair.cluster_api {
            let is_idle = ruler == Api::Cluster || twin.annotation(annotation::PAUSED).is_some();
            if !twin.has_finalizer(SYNC_FINALIZER) && (twin.is_deleting() || !is_idle) {
                let message = format!(
                    "{twin} of Cluster API is in use, and is no mirror; rename one of the two, or wait if it is being deleted"
                );
                return Err(Failure::new(Reason::Create, message));
            }
            pair.hold().await.map_err(refused)?;
            if Api::Machine == if is_migrating { wanted } else { ruler } {
                self.set_paused(pass, pair, true).await.map_err(refused)?;
            }
            // Before the conversion, so that a set that does not convert can still be scaled.
            let carried = if pair.is_set() {
                self.carry_replicas(pair).await
            } else {
                pair.carry_mark().await
            };
            carried.map_err(refused)?;
        }
        // A missing half is made from the Machine API's, even if it is to rule.
        let to = if pair.cluster_api.is_none() {
            Api::Cluster
        } else {
            ruler.other()
        };
        let home = self.home(pass, &cluster_name(pair))?;
        match (pair.is_set(), to) {
            (true, Api::Cluster) => self.set_to_cluster_api(pass, pair, &home).await?,
            (true, Api::Machine) => self.set_to_machine_api(pass, pair, &home).await?,
            (false, Api::Cluster) => self.machine_to_cluster_api(pass, pair, &home).await?,
            (false, Api::Machine) => self.machine_to_machine_api(pass, pair, &home).await?,
        }
        self.share_user_data(pass, pair, &home, to)
            .await
            .map_err(refused)
    }

    /// Copies the status, says how the sync went, and takes a handover a step further.
    async fn report(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        outcome: Result<(), Failure>,
    ) -> Result<(), Error> {
        let Authority {
            ruler,
            wanted,
            is_migrating,
            can_move,
        } = pair.authority;
        if is_migrating && wanted == ruler {
            return self.finish_handover(pass, pair, ruler).await;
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
            pair.patch_status(ruler.other(), &copy(&pair.value(ruler), ruler.other()))
                .await?;
        }

        let mut status = json!({});
        let condition = match &outcome {
            Err(failure) => failure.condition(pair.kind()),
            Ok(()) if wanted == ruler => report::synchronized(None),
            Ok(()) => {
                let obstacle = self.obstacle(pass, pair).await?;
                if obstacle.is_none() && is_migrating {
                    return self.finish_handover(pass, pair, wanted).await;
                } else if obstacle.is_none() {
                    status = pair.authority.migrating();
                }
                report::synchronized(obstacle.as_deref())
            }
        };
        let own = pair.value(Api::Machine);
        if can_move && outcome.is_ok() {
            // The schema lets it fall only at the end of a handover.
            let generation = pair.half(ruler).map(|half| half.generation());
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

    fn home(&self, pass: &ReconcileContext, name: &str) -> Result<Home, Failure> {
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
            .map_err(|error| Failure::refused(Reason::Infrastructure, error))?;
        let site = Site::of(name, &parsed);
        if site.subscription.is_empty() {
            return Err(missing(format!(
                "{azure} has no spec.subscriptionID, which the IDs of images and identities need; set it"
            )));
        }
        Ok(Home { cluster, site })
    }
}

/// The Cluster that a pair belongs to.
struct Home {
    cluster: Arc<Object>,
    site: Site,
}

impl Home {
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

/// Another cloud's machines are none of our business. A mirror may begin with no provider spec.
fn is_azure(object: &Value) -> bool {
    let kind = &machine_spec(object)["providerSpec"]["value"]["kind"];
    kind.is_null() || kind == "AzureMachineProviderSpec"
}
