//! The ClusterAutoscaler controller, which deploys the cluster autoscaler.

mod args;
mod objects;
mod release;

use std::sync::Arc;
use std::time::Duration;

use capz_api::Fault;
use capz_api::autoscaling::{self, ClusterAutoscaler};
use capz_api::infrastructure::parse;
use capz_api::names::{annotation, label};
use capz_json::text;
use capz_runtime::conditions::Condition;
use capz_runtime::{
    ApiResource, Cache, Controller, Error, Object, ReconcileContext, Reconciler, chain,
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::GroupVersionKind;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub(crate) use self::release::Release;
use crate::Provider;
use crate::context::{Context, not_ready, ready, standing_down};
use crate::names::{Api, MACHINE_SET, MAX_SIZE};

const NAME: &str = "default";
pub(crate) const DEPLOYMENT: &str = "cluster-autoscaler-default";
/// The autoscaler's ClusterRoles: one bound for the cluster, one in its own namespace.
pub(crate) const CLUSTER_ROLE: &str = "capz-cluster-autoscaler";
pub(crate) const NAMESPACE_ROLE: &str = "capz-cluster-autoscaler-own-namespace";

/// Cluster API puts this annotation, and one with the Cluster's name, on each Node that it manages.
const CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";

pub(crate) async fn start(ctx: &Arc<Context>, tasks: &mut JoinSet<()>) -> Result<(), Error> {
    let resource = autoscaling::cluster_autoscalers();
    let cache = ctx.caches.of_cluster_scoped(&resource).await?;
    let reconciler = ClusterAutoscalerReconciler {
        ctx: ctx.clone(),
        cache: cache.clone(),
    };
    tasks.spawn(Controller::new("clusterautoscaler", &cache, reconciler, &ctx.metrics).run());
    Ok(())
}

struct ClusterAutoscalerReconciler {
    ctx: Arc<Context>,
    cache: Cache,
}

/// Which Cluster API node groups have their Nodes in this cluster.
enum Discovery {
    /// The groups that these auto-discovery terms select.
    Only(String),
    /// We add no filter: Cluster API is absent, or the user passed a discovery flag.
    All,
    /// No group: this cluster only manages other clusters.
    NoGroups,
}

/// What has been said about a ClusterAutoscaler.
#[derive(Default)]
struct Reported {
    ready: Option<Condition>,
    /// The last generation whose warnings became events.
    generation: i64,
}

impl Reconciler for ClusterAutoscalerReconciler {
    type ObjectState = Reported;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        reported: &mut Self::ObjectState,
    ) -> Result<(), Error> {
        if object.is_deleting() || !self.ctx.is_watched(&object) {
            return Ok(());
        }
        let outcome = self.deploy(pass, &object).await;
        let condition = match &outcome {
            Ok(condition) => condition.clone(),
            Err(error) => not_ready("FailedUpdate", chain(error)),
        };
        let Self { ctx, cache } = self;
        ctx.report(cache, &object, condition, &mut reported.ready)
            .await?;
        let is_new =
            std::mem::replace(&mut reported.generation, object.generation()) != object.generation();
        if is_new
            && !ctx.platform.has_openshift_operator
            && let Ok(ClusterAutoscaler { spec, .. }) = object.parse()
        {
            for warning in spec.warnings() {
                ctx.events
                    .warning(&object, "IneffectiveLimit", &warning.to_string())
                    .await;
            }
        }
        outcome.map(drop)
    }

    fn writes_conditions(&self, object: &Object) -> bool {
        self.ctx.is_watched(object)
    }
}

impl ClusterAutoscalerReconciler {
    /// Validates the spec, applies the autoscaler's objects, and returns the Ready condition.
    async fn deploy(&self, pass: &ReconcileContext, object: &Object) -> Result<Condition, Error> {
        let (platform, release) = (self.ctx.platform, &self.ctx.release);
        if platform.has_openshift_operator {
            return Ok(standing_down());
        }
        let parsed = parse::<ClusterAutoscaler>(&object.value());
        let mut faults = match &parsed {
            Ok(parsed) => parsed.spec.faults(),
            Err(fault) => vec![fault.clone()],
        };
        if object.name() != NAME {
            faults.push(Fault::new(
                "metadata.name",
                "must be default, as a cluster has one autoscaler",
                "create it again under that name",
            ));
        }
        // If the spec is invalid, a running autoscaler keeps its last valid arguments.
        let (Ok(parsed), []) = (parsed, &faults[..]) else {
            let faults: Vec<_> = faults.iter().map(Fault::to_string).collect();
            return Ok(not_ready("FailedValidation", faults.join(". ")));
        };
        if let Some(mismatch) = release.mismatch(platform) {
            return Ok(not_ready("ProviderUnavailable", mismatch));
        }

        let (scope, namespace) = (self.discovery_scope(pass).await?, &release.namespace);
        let discovery = match &scope {
            Discovery::Only(terms) => Some(terms.clone()),
            Discovery::All => None,
            Discovery::NoGroups => Some(format!("namespace={namespace},clusterName=none.invalid")),
        };
        let args = args::args(&parsed.spec, &self.ctx, discovery);
        let uses_cluster_api = self.uses_cluster_api(pass).await?;
        let mut deployment = Value::Null;
        for (name, desired) in objects::objects(release, platform, &args, uses_cluster_api) {
            deployment = self.apply(pass, object, name, desired).await?;
        }

        let status = &deployment["status"];
        let place = format!("Deployment {namespace}/{DEPLOYMENT}");
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        let is_running = status["observedGeneration"] == deployment["metadata"]["generation"]
            && counts.iter().all(|count| status[count] == 1);
        let mut condition = match scope {
            Discovery::NoGroups => not_ready(
                "NotSelfManaged",
                "no Node here belongs to a Cluster, so the autoscaler has no group to scale; run one for each workload cluster instead",
            ),
            _ if is_running => ready("ClusterAutoscalerReady", &format!("{place} is available")),
            _ => not_ready(
                "Progressing",
                format!("waiting for {place} to become available"),
            ),
        };
        for warning in parsed.spec.warnings() {
            condition.message += &format!(". {warning}");
        }
        Ok(condition)
    }

    /// While its Cluster API support is enabled, the `openshift` provider of 1.36 removes no Machine
    /// API Node. So we enable that support only while there is a Cluster API group to scale.
    async fn uses_cluster_api(&self, pass: &ReconcileContext) -> Result<bool, Error> {
        if self.ctx.release.provider == Provider::ClusterApi {
            return Ok(true);
        } else if self.ctx.platform.lacks_cluster_api {
            return Ok(false);
        }
        let sets = self.ctx.cache_of(Api::Cluster, MACHINE_SET).await?;
        let limit = Api::Cluster.key(MAX_SIZE);
        let sets = pass.in_namespace(&sets, Api::Cluster.namespace());
        Ok(sets.iter().any(|set| {
            set.annotation(&limit).is_some() && set.annotation(annotation::PAUSED).is_none()
        }))
    }

    /// The autoscaler removes machines whose Nodes it cannot find, so it must never see the groups
    /// of another cluster.
    async fn discovery_scope(&self, pass: &ReconcileContext) -> Result<Discovery, Error> {
        let platform = self.ctx.platform;
        let mut given = self.ctx.settings.autoscaler.extra_args.iter();
        if platform.lacks_cluster_api
            || given.any(|arg| arg.starts_with("--node-group-auto-discovery"))
        {
            return Ok(Discovery::All);
        }
        if platform.has_machine_api {
            let namespace = Api::Cluster.namespace();
            return Ok(Discovery::Only(format!("namespace={namespace}")));
        }
        let nodes = kube::Api::<Node>::all(self.ctx.caches.client().clone());
        let nodes = nodes.list_metadata(&ListParams::default()).await;
        let nodes = nodes.map_err(|error| Error::kube("list the Nodes", error))?;
        let terms = nodes.iter().find_map(|node| {
            let [namespace, name] =
                [CLUSTER_NAMESPACE, label::CLUSTER_NAME].map(|key| node.annotations().get(key));
            Some(format!("namespace={},clusterName={}", namespace?, name?))
        });
        if terms.is_none() {
            pass.wake_in(Duration::from_mins(1));
        }
        Ok(terms.map_or(Discovery::NoGroups, Discovery::Only))
    }

    /// Applies `desired` if the stored object differs, and returns the stored object.
    async fn apply(
        &self,
        pass: &ReconcileContext,
        owner: &Object,
        name: &'static str,
        mut desired: Value,
    ) -> Result<Value, Error> {
        let (group, version) = capz_json::split_api_version(text(&desired["apiVersion"]));
        let kind = text(&desired["kind"]);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let cache = self.ctx.caches.named(&resource, name).await?;
        desired["metadata"]["ownerReferences"] = json!([owner.as_owner(true)]);
        if let Some(stored) = pass.get(&cache, text(&desired["metadata"]["namespace"]), name) {
            // OpenShift ships this ServiceAccount, so it must not be deleted with the
            // ClusterAutoscaler.
            let is_foreign = resource.kind == "ServiceAccount" && !stored.is_controlled_by(owner);
            if is_foreign || objects::is_subset(&desired, &stored.value()) {
                return Ok(stored.value());
            }
        }
        Ok(cache.apply(&desired).await?.value())
    }
}
