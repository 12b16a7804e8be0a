//! Syncs each MachineSet and Machine of the Machine API with the Cluster API object of the same kind
//! and name. In names, `mapi` is the Machine API and `capi` is Cluster API.
//!
//! - The two objects are a *pair*, and each is one *half* of it.
//! - One half is *authoritative*: its API's controllers act on it. The other half is its *mirror*.
//! - A *handover* changes which half is authoritative.
//!
//! A pair is reconciled through its Machine API half, which holds the pair's authority and conditions.

mod cluster_scope;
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
use capz_runtime::{Cache, Controller, Error, LazyCache, Object, ReconcileContext, Reconciler};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::cluster_scope::ClusterScope;
use self::pair::{Pair, PerApi};
use self::report::{Failure, Reason};
use self::unpaired::Unpaired;
use crate::authority::Authority;
use crate::context::Context;
use crate::convert::status;
use crate::names::{Api, CLUSTER_LABEL, MACHINE, MACHINE_SET, SYNC_FINALIZER, built_in};

/// The caches that the sync's controllers share.
struct Syncer {
    ctx: Arc<Context>,
    sets: PerApi<Cache>,
    machines: PerApi<Cache>,
    clusters: Cache,
    azure_clusters: Cache,
    azure_machines: Cache,
    templates: Cache,
    secrets: PerApi<LazyCache>,
}

pub(crate) async fn start(ctx: &Arc<Context>) -> Result<JoinSet<()>, Error> {
    let both_apis = async |kind| {
        Ok::<_, Error>(PerApi {
            machine_api: ctx.cache_of(Api::Machine, kind).await?,
            cluster_api: ctx.cache_of(Api::Cluster, kind).await?,
        })
    };
    let caches = ctx.caches_of(Api::Cluster);
    let secret = built_in::<Secret>();
    let secrets = |api| ctx.caches_of(api).lazy_here(&secret);
    let syncer = Arc::new(Syncer {
        ctx: ctx.clone(),
        sets: both_apis(MACHINE_SET).await?,
        machines: both_apis(MACHINE).await?,
        clusters: caches.of(&Cluster::api_resource()).await?,
        azure_clusters: caches.of(&Kind::Cluster.api_resource()).await?,
        azure_machines: caches.of(&Kind::Machine.api_resource()).await?,
        templates: caches.of(&Kind::MachineTemplate.api_resource()).await?,
        secrets: PerApi {
            machine_api: secrets(Api::Machine).await?,
            cluster_api: secrets(Api::Cluster).await?,
        },
    });
    let (mut tasks, metrics) = (JoinSet::new(), &ctx.metrics);
    for (name, caches) in [("machineset", &syncer.sets), ("machine", &syncer.machines)] {
        let (paired, unpaired) = (Paired(syncer.clone()), Unpaired(syncer.clone()));
        let names = [format!("{name}-sync"), format!("{name}-unpaired")];
        tasks.spawn(Controller::new(&names[0], &caches.machine_api, paired, metrics).run());
        tasks.spawn(Controller::new(&names[1], &caches.cluster_api, unpaired, metrics).run());
    }
    Ok(tasks)
}

/// Reconciles a Machine API object together with its Cluster API half.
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
        let caches = self.0.caches(&object.kind);
        let capi = caches.get(pass, Api::Cluster, object.name());
        Pair::new(&self.0, pass, object, capi).reconcile().await
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        object.has_finalizer(SYNC_FINALIZER) && self.0.ctx.is_watched(object)
    }
}

impl Pair<'_> {
    async fn reconcile(&mut self) -> Result<(), Error> {
        let (active, is_migrating) = (self.authority.active, self.authority.is_migrating);
        if self.authority.supports_handover && !is_migrating {
            self.patch_status(Api::Machine, &Authority::settled(active))
                .await?;
        }
        if self.is_deleting() {
            if is_migrating {
                // End the handover first, since paused controllers delete nothing.
                return self.finish_handover(active).await;
            }
            return self.delete().await;
        }
        if is_migrating {
            // The final sync must see every write that the previously authoritative API made.
            self.refresh(Api::Cluster).await?;
        }
        let outcome = self.mirror().await;
        if outcome.as_ref().is_err_and(Failure::is_stale) {
            return Err(Error::Superseded);
        }
        self.report(outcome).await
    }

    /// Creates or updates the mirror from the authoritative half.
    async fn mirror(&mut self) -> Result<(), Failure> {
        let (authority, active) = (self.authority, self.authority.active);
        let failed = Failure::from_error(Reason::Update(active.other()));
        if let Some(capi) = &self.cluster_api {
            let is_adoptable =
                active == Api::Cluster || capi.annotation(annotation::PAUSED).is_some();
            if !capi.has_finalizer(SYNC_FINALIZER) && (capi.is_deleting() || !is_adoptable) {
                let message = format!(
                    "{capi} of Cluster API is in use and is not a mirror; rename one of the two, or wait if it is being deleted"
                );
                return Err(Failure::new(Reason::Create, message));
            }
            self.add_finalizers().await.map_err(failed)?;
            if authority.next() == Api::Machine {
                self.set_paused(true).await.map_err(failed)?;
            }
            // Before converting, so that a set that cannot be converted can still be scaled.
            let synced = if self.is_set() {
                self.sync_replicas().await
            } else {
                self.sync_delete_mark().await
            };
            synced.map_err(failed)?;
        }
        // A missing Cluster API half is always created, even if it will be authoritative.
        let capi = self.cluster_api.as_ref();
        let to = capi.map_or(Api::Cluster, |_| active.other());
        let scope = self
            .syncer
            .cluster_scope(self.pass, &self.cluster_name())
            .await?;
        match (self.is_set(), to) {
            (true, Api::Cluster) => self.set_to_cluster_api(&scope).await?,
            (true, Api::Machine) => self.set_to_machine_api(&scope).await?,
            (false, Api::Cluster) => self.machine_to_cluster_api(&scope).await?,
            (false, Api::Machine) => self.machine_to_machine_api(&scope).await?,
        }
        self.sync_user_data(&scope, to).await.map_err(failed)
    }

    /// Copies the status to the mirror, sets the `Synchronized` condition, and advances a handover.
    async fn report(&mut self, outcome: Result<(), Failure>) -> Result<(), Error> {
        let (active, desired) = (self.authority.active, self.authority.desired);
        let is_migrating = self.authority.is_migrating;
        if is_migrating && desired == active {
            return self.finish_handover(active).await;
        }
        let capi = self.cluster_api.as_ref();
        if capi.is_some_and(|capi| capi.has_finalizer(SYNC_FINALIZER)) && !is_migrating {
            let (source, to) = (self.value(active), active.other());
            let copied = match self.is_set() {
                true => status::of_set(&source, to),
                false => status::of_machine(&source, &self.value(to), to),
            };
            self.patch_status(to, &copied).await?;
        }

        let mut status = json!({});
        let condition = match &outcome {
            Err(failure) => failure.condition(self.kind()),
            Ok(()) if desired == active => report::synchronized(None),
            Ok(()) => {
                let blocker = self.handover_blocker().await?;
                if blocker.is_none() && is_migrating {
                    return self.finish_handover(desired).await;
                } else if blocker.is_none() {
                    status = self.authority.migrating();
                }
                report::synchronized(blocker.as_deref())
            }
        };
        let mapi = self.value(Api::Machine);
        if self.authority.supports_handover && outcome.is_ok() {
            // The CRD allows this field to decrease only at the end of a handover.
            let generation = self.half(active).map(|half| half.generation());
            status["synchronizedGeneration"] =
                json!(generation.max(mapi["status"]["synchronizedGeneration"].as_i64()));
        }
        status["conditions"] = report::conditions_with(&mapi, condition);
        self.patch_status(Api::Machine, &status).await?;
        outcome.or_else(|failure| failure.retry.map_or(Ok(()), Err))
    }

    fn cluster_name(&self) -> String {
        let (mapi, capi) = (self.value(Api::Machine), self.value(Api::Cluster));
        let places = [
            &capi["spec"]["clusterName"],
            &mapi["metadata"]["labels"][CLUSTER_LABEL],
            &mapi["spec"]["template"]["metadata"]["labels"][CLUSTER_LABEL],
        ];
        let name = places.into_iter().find_map(Value::as_str);
        name.unwrap_or_default().to_owned()
    }
}

impl Syncer {
    fn caches(&self, kind: &str) -> &PerApi<Cache> {
        match kind {
            MACHINE_SET => &self.sets,
            _ => &self.machines,
        }
    }
}

/// The spec of a Machine, or of the Machines of a set.
fn machine_spec(object: &Value) -> &Value {
    let spec = &object["spec"];
    spec.pointer("/template/spec").unwrap_or(spec)
}

/// Machines of other clouds are ignored. A new mirror may have no provider spec yet.
fn is_azure(object: &Value) -> bool {
    let kind = &machine_spec(object)["providerSpec"]["value"]["kind"];
    kind.is_null() || kind == "AzureMachineProviderSpec"
}
