//! One watch for each kind, shared by every controller.

use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, PartialObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::object::revision_of;
use crate::queue::Queue;
use crate::store::{Change, Entry, Store};
use crate::{Error, Key, Object, Topics, Writer, chain};

/// Starts each kind's watch when it is first asked for. The watches end when this is dropped.
pub struct Caches {
    client: Client,
    namespace: Option<String>,
    field_manager: &'static str,
    started: Mutex<HashMap<(ApiResource, Scope), Arc<Shared>>>,
    watches: Mutex<JoinSet<()>>,
}

/// Which objects a watch covers. Each variant belongs to one getter of [`Caches`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Namespaced,
    Everywhere,
    Named(&'static str),
    NamedHere(&'static str),
    Labelled(&'static str),
    Lazy,
    LazyHere,
}

/// A cache of one kind. Read it through a [`ReconcileContext`](crate::ReconcileContext). It
/// dereferences to a [`Writer`].
#[derive(Clone)]
pub struct Cache(pub(crate) Writer);

/// A cache for kinds such as Secret, of which we need few objects. It watches only metadata, and
/// fetches and keeps an object when it is first read.
#[derive(Clone)]
pub struct LazyCache(pub(crate) Writer);

/// The state of one watch, shared by its task and by every handle to its cache.
pub(crate) struct Shared {
    pub(crate) client: Client,
    pub(crate) resource: ApiResource,
    /// Its API version and kind, of which all cached objects share one copy.
    pub(crate) type_: [SmolStr; 2],
    pub(crate) field_manager: &'static str,
    pub(crate) store: RwLock<Store>,
    pub(crate) topics: Topics,
    /// The work queues of the controllers that reconcile this kind.
    pub(crate) queues: Mutex<Vec<Arc<Queue>>>,
    /// `None` until the first list ends. An error holds its message, and whether the kind is not served.
    listed: watch::Sender<Option<Result<(), (String, bool)>>>,
}

impl Caches {
    /// `namespace` limits the watches of [`Caches::of`]. `field_manager` is sent with every write.
    pub fn new(client: Client, namespace: Option<String>, field_manager: &'static str) -> Self {
        Self {
            client,
            namespace,
            field_manager,
            started: Mutex::default(),
            watches: Mutex::default(),
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The cache of a namespaced kind, once it is filled.
    pub async fn of(&self, resource: &ApiResource) -> Result<Cache, Error> {
        self.synced(resource, Scope::Namespaced).await.map(Cache)
    }

    /// The cache of a kind across all namespaces, or of a cluster-scoped kind.
    pub async fn of_cluster_scoped(&self, resource: &ApiResource) -> Result<Cache, Error> {
        self.synced(resource, Scope::Everywhere).await.map(Cache)
    }

    /// The objects of one name, in any namespace.
    pub async fn named(&self, resource: &ApiResource, name: &'static str) -> Result<Cache, Error> {
        self.synced(resource, Scope::Named(name)).await.map(Cache)
    }

    /// Like [`Caches::named`], but limited to the namespace of [`Caches::of`].
    pub async fn named_here(
        &self,
        resource: &ApiResource,
        name: &'static str,
    ) -> Result<Cache, Error> {
        self.synced(resource, Scope::NamedHere(name))
            .await
            .map(Cache)
    }

    /// The objects that match a label selector, in any namespace.
    pub async fn labelled(
        &self,
        resource: &ApiResource,
        selector: &'static str,
    ) -> Result<Cache, Error> {
        self.synced(resource, Scope::Labelled(selector))
            .await
            .map(Cache)
    }

    /// The lazy cache of a namespaced kind. It spans all namespaces, since an identity may keep its
    /// Secret anywhere.
    pub async fn lazy(&self, resource: &ApiResource) -> Result<LazyCache, Error> {
        self.synced(resource, Scope::Lazy).await.map(LazyCache)
    }

    /// Like [`Caches::lazy`], but limited to the namespace of [`Caches::of`].
    pub async fn lazy_here(&self, resource: &ApiResource) -> Result<LazyCache, Error> {
        self.synced(resource, Scope::LazyHere).await.map(LazyCache)
    }

    async fn synced(&self, resource: &ApiResource, scope: Scope) -> Result<Writer, Error> {
        let shared = self
            .started
            .lock()
            .entry((resource.clone(), scope))
            .or_insert_with(|| self.start(resource, scope))
            .clone();
        let mut listed = shared.listed.subscribe();
        let outcome = listed.wait_for(Option::is_some).await;
        match outcome.ok().and_then(|result| result.clone()) {
            Some(Err((problem, unserved))) => Err(Error::Unlistable {
                kind: format!("{} {}", resource.api_version, resource.kind),
                problem,
                unserved,
            }),
            _ => Ok(Writer(shared)),
        }
    }

    fn start(&self, resource: &ApiResource, scope: Scope) -> Arc<Shared> {
        let shared = Arc::new(Shared {
            client: self.client.clone(),
            resource: resource.clone(),
            type_: [&resource.api_version, &resource.kind].map(SmolStr::new),
            field_manager: self.field_manager,
            store: RwLock::new(Store::new(matches!(scope, Scope::Lazy | Scope::LazyHere))),
            topics: Topics::default(),
            queues: Mutex::default(),
            listed: watch::Sender::new(None),
        });
        let client = self.client.clone();
        let all = watcher::Config::default();
        let config = match scope {
            Scope::Named(name) | Scope::NamedHere(name) => {
                all.fields(&format!("metadata.name={name}"))
            }
            Scope::Labelled(selector) => all.labels(selector),
            _ => all,
        };
        let mut watches = self.watches.lock();
        let namespace = self.namespace.as_deref();
        let namespace = namespace.filter(|_| {
            matches!(
                scope,
                Scope::Namespaced | Scope::NamedHere(_) | Scope::LazyHere
            )
        });
        if matches!(scope, Scope::Lazy | Scope::LazyHere) {
            let api = api_in::<PartialObjectMeta<DynamicObject>>(client, namespace, resource);
            watches.spawn(shared.clone().watch(api, config, |item| {
                Entry::Unread(revision_of(item.meta().resource_version.as_deref()))
            }));
        } else {
            let api = api_in::<Object>(client, namespace, resource);
            let type_ = shared.type_.clone();
            let entry = move |object: Object| Entry::Read(Arc::new(object.of_kind(type_.clone())));
            watches.spawn(shared.clone().watch(api, config, entry));
        }
        shared
    }
}

fn api_in<K>(client: Client, namespace: Option<&str>, resource: &ApiResource) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, resource),
        None => Api::all_with(client, resource),
    }
}

impl Shared {
    async fn watch<K>(
        self: Arc<Self>,
        api: Api<K>,
        config: watcher::Config,
        entry: impl Fn(K) -> Entry,
    ) where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let key = |item: &K| Key::new(&item.namespace().unwrap_or_default(), &item.name_any());
        let mut events = watcher(api, config).default_backoff().boxed();
        let mut logged = String::new();
        while let Some(event) = events.next().await {
            if !matches!(event, Ok(watcher::Event::Init) | Err(_)) {
                logged.clear();
            }
            match event {
                Ok(watcher::Event::Init) => self.store.write().begin_listing(),
                Ok(watcher::Event::InitApply(item) | watcher::Event::Apply(item)) => {
                    self.update(|store| store.on_event(key(&item), entry(item)));
                }
                Ok(watcher::Event::Delete(item)) => {
                    self.update(|store| {
                        store.deleted(
                            key(&item),
                            revision_of(item.meta().resource_version.as_deref()),
                        )
                    });
                }
                Ok(watcher::Event::InitDone) => {
                    self.update(Store::end_listing);
                    self.listed.send_replace(Some(Ok(())));
                }
                Err(error) => self.watch_failed(&error, &mut logged),
            }
        }
    }

    /// `logged` is the last problem logged since the watch last worked. It is not logged again.
    fn watch_failed(&self, error: &watcher::Error, logged: &mut String) {
        let problem = match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status)) => status.message.clone(),
            // The API server routinely expires old watches.
            watcher::Error::WatchError(status) if status.code == 410 => return,
            other => chain(other),
        };
        if *logged != problem {
            tracing::warn!(kind = self.resource.kind, "watch interrupted: {problem}");
            logged.clone_from(&problem);
        }
        if !matches!(*self.listed.borrow(), Some(Ok(()))) {
            let unserved = matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404);
            self.listed.send_replace(Some(Err((problem, unserved))));
        }
    }

    /// Edits the store, then queues each changed object and the objects whose passes read it.
    pub(crate) fn update<C: IntoIterator<Item = Change>>(
        &self,
        edit: impl FnOnce(&mut Store) -> C,
    ) {
        let changes = edit(&mut self.store.write());
        for change in changes {
            for topic in &change.topics {
                self.topics.notify(topic);
            }
            for queue in self.queues.lock().iter() {
                queue.add_for(&change.key, change.revision);
            }
        }
    }
}

impl Cache {
    /// Reads an object without subscribing to its changes, for callers that are not reconcilers.
    pub fn peek(&self, namespace: &str, name: &str) -> Option<Arc<Object>> {
        let store = self.0.0.store.read();
        store.get(&Key::new(namespace, name))?.object()
    }

    /// Every object, without subscribing.
    pub fn peek_all(&self) -> Vec<Arc<Object>> {
        self.0.0.store.read().starting_at("").collect()
    }

    /// The objects of a namespace, without subscribing.
    pub fn peek_namespace(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.0.0.store.read().in_namespace(namespace)
    }

    /// The ASO objects in any namespace that have this Azure resource ID, without subscribing.
    pub fn by_resource_id(&self, resource_id: &str) -> Vec<Arc<Object>> {
        self.0.0.store.read().by_resource_id(resource_id, false)
    }

    /// Like [`Cache::by_resource_id`], but includes the objects of the resource's descendants.
    pub fn by_resource_id_within(&self, resource_id: &str) -> Vec<Arc<Object>> {
        self.0.0.store.read().by_resource_id(resource_id, true)
    }

    /// The first `wanted` object, without subscribing. The search starts in the namespace `near`.
    pub fn find(&self, near: &str, wanted: impl Fn(&Arc<Object>) -> bool) -> Option<Arc<Object>> {
        self.0.0.store.read().starting_at(near).find(wanted)
    }
}

impl LazyCache {
    /// Takes an object that another cache of the kind holds whole, which saves a request and a copy.
    pub fn share(&self, object: &Arc<Object>) {
        let key = object.key();
        self.0.0.update(|store| {
            let is_same = store.get(&key)?.revision() == object.revision();
            is_same.then(|| store.on_shared(object.clone()))?
        });
    }
}

impl Deref for Cache {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.0
    }
}

impl Deref for LazyCache {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.0
    }
}
