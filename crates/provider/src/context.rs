//! What all controllers of one manager share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::aso::{self, Policy, Store};
use capz_api::infrastructure::Kind;
use capz_api::names::label::WATCH_FILTER;
use capz_arm::Azure;
use capz_json::text;
use capz_plan::ownership::object::DefaultPolicy;
use capz_runtime::{
    ApiResource, Cache, Caches, Error, Events, LazyCache, Metrics, Object, ReconcileContext,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use serde_json::Value;

use crate::Settings;
use crate::shared::bundled_aso::BundledAso;
use crate::shared::discovery;
use crate::shared::identity_finalizers::IdentityFinalizers;
use crate::shared::locks::Locks;
use crate::shared::pace::Pace;
use crate::shared::regions::Regions;
use crate::shared::scale_set_lists::ScaleSetLists;
use crate::shared::shared_reads::SharedReads;
use crate::shared::startup_stagger::StartupStagger;
use crate::telemetry::ProviderMetrics;

/// Upstream's name, so that fields it applied stay ours after a takeover.
pub(crate) const FIELD_MANAGER: &str = "capz-manager";

/// The settings, clients and caches of the manager. Controllers call it `ctx`.
pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) azure: Azure,
    pub(crate) locks: Locks,
    pub(crate) pace: Pace,
    pub(crate) shared_reads: SharedReads,
    pub(crate) scale_set_lists: ScaleSetLists,
    pub(crate) caches: Caches,
    pub(crate) events: Events,
    pub(crate) secrets: LazyCache,
    pub(crate) config_maps: LazyCache,
    pub(crate) namespaces: Cache,
    pub(crate) identities: Cache,
    pub(crate) identity_finalizers: IdentityFinalizers,
    pub(crate) startup_stagger: StartupStagger,
    pub(crate) bundled_aso: Arc<BundledAso>,
    pub(crate) metrics: ProviderMetrics,
    /// The CRDs of an external service operator whose clusterctl label has been checked.
    pub(crate) checked_crds: Mutex<HashSet<String>>,
    pub(crate) regions: Regions,
    /// The caches of the built-in kinds by group and name, since a pass asks for them dozens of times.
    stored: Mutex<HashMap<(&'static str, &'static str), Cache>>,
    /// The ASO kinds outside our table that discovery has shown an external operator to serve.
    discovered: Mutex<HashMap<GroupVersionKind, ApiResource>>,
}

impl Context {
    pub(crate) async fn new(
        client: kube::Client,
        azure: Azure,
        settings: Settings,
        metrics: &Metrics,
    ) -> Result<Arc<Self>, Error> {
        let caches = Caches::new(client.clone(), settings.namespace.clone(), FIELD_MANAGER);
        // A cluster may use an identity of another namespace.
        let identities = caches
            .of_cluster_scoped(&Kind::ClusterIdentity.api_resource())
            .await?;
        Ok(Arc::new(Self {
            secrets: caches.lazy(&ApiResource::erase::<Secret>(&())).await?,
            config_maps: caches.lazy(&ApiResource::erase::<ConfigMap>(&())).await?,
            namespaces: caches
                .of_cluster_scoped(&ApiResource::erase::<Namespace>(&()))
                .await?,
            identity_finalizers: IdentityFinalizers::new(identities.clone()),
            identities,
            events: Events::new(client, "capz-controller-manager"),
            locks: Locks::default(),
            pace: Pace::default(),
            shared_reads: SharedReads::default(),
            scale_set_lists: ScaleSetLists::default(),
            startup_stagger: StartupStagger::default(),
            bundled_aso: Arc::default(),
            metrics: ProviderMetrics::new(metrics),
            checked_crds: Mutex::default(),
            regions: Regions::default(),
            stored: Mutex::default(),
            discovered: Mutex::default(),
            settings,
            azure,
            caches,
        }))
    }

    pub(crate) fn store(&self, store: Store) -> &LazyCache {
        match store {
            Store::Secret => &self.secrets,
            Store::ConfigMap => &self.config_maps,
        }
    }

    pub(crate) async fn cache(&self, kind: Kind) -> Result<Cache, Error> {
        self.caches.of(&kind.api_resource()).await
    }

    /// The cache of an ASO kind in its storage version, which needs no conversion webhook.
    pub(crate) async fn stored(&self, kind: &aso::Kind) -> Result<Cache, Error> {
        let key = (kind.group, kind.name);
        if let Some(known) = self.stored.lock().get(&key) {
            return Ok(known.clone());
        }
        let resource = aso_resource(kind, &kind.storage_version());
        let cache = self.caches.of(&resource).await?;
        self.stored.lock().insert(key, cache.clone());
        Ok(cache)
    }

    /// The row of a kind that the built-in operator serves. Any other ASO kind is an external operator's.
    pub(crate) fn built_in(&self, group: &str, kind: &str) -> Option<&'static aso::Kind> {
        let Settings {
            external_operator,
            external_kinds,
            ..
        } = &self.settings;
        aso::kind(group, kind).filter(|it| !(*external_operator || external_kinds.contains(it)))
    }

    /// Whether an external operator serves this ASO object.
    pub(crate) fn is_external(&self, object: &Value) -> bool {
        let (group, _) = capz_json::split_api_version(text(&object["apiVersion"]));
        self.built_in(group, text(&object["kind"])).is_none()
    }

    /// Whether an external operator serves any of the kinds that clusters are built from.
    pub(crate) fn has_external_kinds(&self) -> bool {
        self.settings.external_operator || !self.settings.external_kinds.is_empty()
    }

    /// The cache through which ASO objects of a type are read and written. With the built-in operator it
    /// is the storage version's. An external operator's storage version is unknown. The version may be
    /// empty, for any.
    pub(crate) async fn aso_objects(&self, type_: &GroupVersionKind) -> Result<Cache, Error> {
        if let Some(kind) = self.built_in(&type_.group, &type_.kind) {
            return self.stored(kind).await;
        }
        let resource = match aso::kind(&type_.group, &type_.kind) {
            Some(kind) if !type_.version.is_empty() => aso_resource(kind, &type_.version),
            _ if aso::is_aso_group(&type_.group) => self.discover(type_).await?,
            _ => {
                return Err(unserved(
                    type_,
                    "it is not a kind of Azure Service Operator",
                ));
            }
        };
        self.caches.of(&resource).await
    }

    /// Like [`Self::aso_objects`], but `None` if the type is not served.
    pub(crate) async fn aso_objects_if_served(
        &self,
        type_: &GroupVersionKind,
    ) -> Result<Option<Cache>, Error> {
        if_served(self.aso_objects(type_).await)
    }

    async fn discover(&self, type_: &GroupVersionKind) -> Result<ApiResource, Error> {
        if let Some(known) = self.discovered.lock().get(type_) {
            return Ok(known.clone());
        }
        let found = discovery::find(self.caches.client(), type_).await?;
        let problem = "it is not installed; install Azure Service Operator with that kind's CRD";
        let resource = found.ok_or_else(|| unserved(type_, problem))?;
        self.discovered
            .lock()
            .insert(type_.clone(), resource.clone());
        Ok(resource)
    }

    /// The caches of all ASO kinds. Of an external operator's kinds, only those that clusters are built
    /// from are watched.
    pub(crate) async fn aso_caches(&self) -> Result<Vec<Cache>, Error> {
        let mut caches = Vec::new();
        if self.has_external_kinds() {
            let self_managed = capz_plan::kinds::self_managed::cluster::child_types();
            let mut types = capz_plan::kinds::aks::child_types(&Default::default());
            let is_extra = |it: &GroupVersionKind| {
                matches!(
                    &*it.kind,
                    "NatGateway" | "BastionHost" | "PrivateLinkService"
                )
            };
            types.extend(self_managed.into_iter().filter(is_extra));
            types.retain(|it| self.built_in(&it.group, &it.kind).is_none());
            for type_ in &types {
                caches.extend(self.aso_objects_if_served(type_).await?);
            }
        }
        for kind in self.built_in_kinds() {
            caches.push(self.stored(kind).await?);
        }
        Ok(caches)
    }

    pub(crate) fn built_in_kinds(&self) -> impl Iterator<Item = &'static aso::Kind> {
        let is_served = |it: &&aso::Kind| !self.settings.external_kinds.contains(it);
        aso::KINDS
            .iter()
            .filter(move |it| !self.settings.external_operator && is_served(it))
    }

    /// The reconcile policy of a Namespace, else the manager's.
    pub(crate) fn default_policy(&self, pass: &ReconcileContext, namespace: &str) -> DefaultPolicy {
        let found = pass.get(&self.namespaces, "", namespace);
        match found.and_then(|found| Policy::parse(found.annotation(RECONCILE_POLICY)?)) {
            Some(policy) => DefaultPolicy {
                policy,
                source: format!("Namespace {namespace}"),
            },
            None => DefaultPolicy {
                policy: self.settings.default_policy,
                source: "the manager".to_owned(),
            },
        }
    }

    /// Whether `--watch-filter` selects this object.
    pub(crate) fn watches(&self, object: &Object) -> bool {
        let filter = self.settings.watch_filter.as_deref();
        filter.is_none_or(|filter| object.label(WATCH_FILTER) == Some(filter))
    }
}

/// A kind that is not served has no objects. Any other failure proves nothing, and stays an error.
pub(crate) fn if_served(cache: Result<Cache, Error>) -> Result<Option<Cache>, Error> {
    match cache {
        Err(Error::Unlistable { unserved: true, .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn unserved(type_: &GroupVersionKind, problem: &str) -> Error {
    Error::Unlistable {
        kind: format!("{} {}", type_.api_version(), type_.kind),
        problem: problem.to_owned(),
        unserved: true,
    }
}

fn aso_resource(kind: &aso::Kind, version: &str) -> ApiResource {
    let type_ = GroupVersionKind::gvk(kind.group, version, kind.name);
    ApiResource::from_gvk_with_plural(&type_, kind.plural)
}
