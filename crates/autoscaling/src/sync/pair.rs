//! The two halves of a MachineSet or a Machine, and the writes that are the same for both kinds.

use std::sync::Arc;

use capz_api::infrastructure::non_empty;
use capz_api::names::annotation;
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::report::{Failure, Reason, no_taints};
use super::synced_value::{HalfValue, SyncAction, SyncedValue};
use super::{Syncer, machine_spec};
use crate::authority::Authority;
use crate::convert::{Conversion, pruned};
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER, SYNC_STATE};

/// One value for each API.
pub(super) struct PerApi<T> {
    pub(super) machine_api: T,
    pub(super) cluster_api: T,
}

impl<T> PerApi<T> {
    pub(super) fn of(&self, api: Api) -> &T {
        match api {
            Api::Machine => &self.machine_api,
            Api::Cluster => &self.cluster_api,
        }
    }
}

impl PerApi<Cache> {
    pub(super) fn get(&self, pass: &ReconcileContext, api: Api, name: &str) -> Option<Arc<Object>> {
        pass.get(self.of(api), api.namespace(), name)
    }
}

/// A pair during one pass. The other files of this module add the steps of its sync.
pub(super) struct Pair<'a> {
    pub(super) syncer: &'a Syncer,
    pub(super) pass: &'a ReconcileContext,
    pub(super) caches: &'a PerApi<Cache>,
    pub(super) machine_api: Arc<Object>,
    pub(super) cluster_api: Option<Arc<Object>>,
    pub(super) authority: Authority,
}

impl<'a> Pair<'a> {
    pub(super) fn new(
        syncer: &'a Syncer,
        pass: &'a ReconcileContext,
        machine_api: Arc<Object>,
        cluster_api: Option<Arc<Object>>,
    ) -> Self {
        Self {
            syncer,
            pass,
            caches: syncer.caches(&machine_api.kind),
            authority: Authority::of(&machine_api.value()),
            machine_api,
            cluster_api,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.machine_api.name()
    }

    pub(super) fn kind(&self) -> &'a str {
        &self.caches.machine_api.resource().kind
    }

    pub(super) fn is_set(&self) -> bool {
        self.kind() == MACHINE_SET
    }

    pub(super) fn half(&self, api: Api) -> Option<&Arc<Object>> {
        match api {
            Api::Machine => Some(&self.machine_api),
            Api::Cluster => self.cluster_api.as_ref(),
        }
    }

    /// A half as JSON; null if it does not exist.
    pub(super) fn value(&self, api: Api) -> Value {
        self.half(api).map(|half| half.value()).unwrap_or_default()
    }

    pub(super) fn is_deleting(&self) -> bool {
        let mut halves = Api::BOTH.into_iter().filter_map(|api| self.half(api));
        halves.any(|half| half.is_deleting() && half.has_finalizer(SYNC_FINALIZER))
    }

    /// The AzureMachineTemplate or AzureMachine of Cluster API's half.
    pub(super) fn infrastructure(&self) -> Result<Arc<Object>, Failure> {
        let capi = self.value(Api::Cluster);
        self.syncer.infrastructure(self.pass, &capi)
    }

    pub(super) async fn patch(&mut self, api: Api, patch: &Value) -> Result<(), Error> {
        if let Some(half) = self.half(api) {
            let written = self.caches.of(api).patch(half, patch).await?;
            self.replace(api, written);
        }
        Ok(())
    }

    pub(super) async fn patch_status(&mut self, api: Api, status: &Value) -> Result<(), Error> {
        if let Some(half) = self.half(api) {
            let cache = self.caches.of(api);
            let written = cache.patch_shared_status(half, status).await?;
            self.replace(api, written);
        }
        Ok(())
    }

    /// Adds our finalizer to each half that exists, so that the sync sees the deletion of either.
    pub(super) async fn add_finalizers(&mut self) -> Result<(), Error> {
        for api in Api::BOTH {
            let half = self.half(api);
            let held = half.map(|half| half.finalizers_with(SYNC_FINALIZER));
            self.patch(api, &metadata_patch("finalizers", held)).await?;
        }
        Ok(())
    }

    /// Creates or updates Cluster API's half. `owners` are only given to a new one.
    pub(super) async fn write_capi_half(
        &mut self,
        new: &Conversion,
        owners: Value,
    ) -> Result<(), Failure> {
        if self.cluster_api.is_some() {
            self.update(Api::Cluster, new).await?;
        } else {
            Failure::from_faults(Api::Cluster, &new.faults)?;
            let metadata = mirror_metadata(new, owners);
            let created =
                self.create_in(&self.caches.cluster_api, self.name(), metadata, &new.spec);
            self.cluster_api = Some(created.await.map_err(Failure::from_error(Reason::Create))?);
        }
        // An older CRD without the `taints` field drops it silently.
        let has_taints = |object: &Value| machine_spec(object)["taints"].is_array();
        if has_taints(&json!({"spec": new.spec})) && !has_taints(&self.value(Api::Cluster)) {
            return Failure::from_faults(Api::Cluster, &[no_taints()]);
        }
        Ok(())
    }

    /// Creates an object in Cluster API's namespace, paused unless Cluster API is acting on this pair.
    pub(super) async fn create_in(
        &self,
        cache: &Cache,
        name: &str,
        metadata: Value,
        spec: &Value,
    ) -> Result<Arc<Object>, Error> {
        let mut object = new_object(cache, Api::Cluster, name, metadata);
        capz_json::combine(&mut object, pause_patch(self.starts_paused()));
        object["spec"] = spec.clone();
        cache.create(&pruned(object)).await
    }

    /// Whether new Cluster API objects of this pair must be created paused.
    pub(super) fn starts_paused(&self) -> bool {
        self.authority.active == Api::Machine || self.authority.is_migrating
    }

    /// Updates an existing mirror. The metadata is written even if the conversion has faults, so that
    /// removed limits do not remain on the mirror.
    pub(super) async fn update(&mut self, to: Api, conversion: &Conversion) -> Result<(), Failure> {
        let stored = self.value(to);
        let mut patch = json!({"metadata": conversion.metadata.patch(&stored["metadata"])});
        // Webhooks add empty values to a spec. Ignore those when comparing.
        if conversion.faults.is_empty() && pruned(stored["spec"].clone()) != conversion.spec {
            patch["spec"] = capz_json::replacing(&stored["spec"], &conversion.spec);
        }
        let written = self.patch(to, &patch).await;
        written.map_err(Failure::from_error(Reason::Update(to)))?;
        Failure::from_faults(to, &conversion.faults)
    }

    /// The next write that syncs a set's replica count or a Machine's delete mark.
    ///
    /// The source half is read from the API server after the target half was read. So if the
    /// conditional write to the target succeeds, there was an instant at which both halves had the
    /// values used here.
    pub(super) async fn next_action(&mut self) -> Result<Option<(SyncedValue, SyncAction)>, Error> {
        loop {
            let synced = self.synced_value();
            let Some((action, synced)) = synced.and_then(|it| Some((it.next()?, it))) else {
                return Ok(None);
            };
            if !self.refresh(synced.target(action).other()).await? {
                return Ok(Some((synced, action)));
            }
        }
    }

    pub(super) async fn apply_action(
        &mut self,
        synced: &SyncedValue,
        action: SyncAction,
    ) -> Result<(), Error> {
        let (to, (value, record)) = (synced.target(action), synced.value_and_record(action));
        let mut patch = if self.is_set() {
            json!({"spec": {"replicas": value}})
        } else {
            let from = self.half(to.other());
            delete_mark_patch(to, from.and_then(|from| delete_mark(from, to.other())))
        };
        patch["metadata"]["annotations"][agreed_key()] = json!(record).to_string().into();
        self.patch(to, &patch).await
    }

    /// Makes the delete mark the same on both halves.
    pub(super) async fn sync_delete_mark(&mut self) -> Result<(), Error> {
        while let Some((synced, action)) = self.next_action().await? {
            self.apply_action(&synced, action).await?;
        }
        Ok(())
    }

    pub(super) fn synced_value(&self) -> Option<SyncedValue> {
        let half = |api| {
            let object = self.half(api)?;
            let value = if self.is_set() {
                object.value()["spec"]["replicas"].as_i64().unwrap_or(1)
            } else {
                delete_mark(object, api).is_some().into()
            };
            let record = object.annotation(&agreed_key());
            let record = record.and_then(|text| serde_json::from_str(text).ok());
            Some(HalfValue { value, record })
        };
        let active = self.authority.active;
        Some(SyncedValue {
            pair: self.machine_api.uid().to_owned(),
            active,
            authoritative: half(active)?,
            mirror: half(active.other())?,
            initial: (!self.is_set()).then_some(0),
        })
    }

    /// Reads a half from the API server, and says whether it had changed.
    pub(super) async fn refresh(&mut self, api: Api) -> Result<bool, Error> {
        let Some(stored) = self.half(api) else {
            return Ok(false);
        };
        let fresh = self.caches.of(api).get_fresh(&stored.key()).await?;
        let fresh = fresh.filter(|fresh| {
            fresh.uid() == stored.uid() && fresh.is_deleting() == stored.is_deleting()
        });
        let fresh = fresh.ok_or(Error::Superseded)?;
        if api == Api::Machine && Authority::of(&fresh.value()) != self.authority {
            return Err(Error::Superseded);
        }
        let has_changed = fresh.metadata.resource_version != stored.metadata.resource_version;
        self.replace(api, fresh);
        Ok(has_changed)
    }

    fn replace(&mut self, api: Api, object: Arc<Object>) {
        match api {
            Api::Machine => self.machine_api = object,
            Api::Cluster => self.cluster_api = Some(object),
        }
    }
}

/// The annotation that holds the sync record: the value that the halves last agreed on.
fn agreed_key() -> String {
    format!("{SYNC_STATE}agreed")
}

pub(super) fn delete_mark(machine: &Object, api: Api) -> Option<&str> {
    api.delete_marks()
        .iter()
        .find_map(|key| machine.annotation(key))
}

/// The patch that sets or removes a Machine's delete mark.
pub(super) fn delete_mark_patch(api: Api, mark: Option<&str>) -> Value {
    let keys = api.delete_marks();
    let annotations = match mark {
        // The Machine API ignores a delete mark with an empty value.
        Some(mark) => json!({keys[0]: non_empty(mark).unwrap_or("yes")}),
        None => keys.iter().map(|key| (*key, Value::Null)).collect(),
    };
    metadata_patch("annotations", annotations)
}

pub(super) fn metadata_patch(field: &str, value: impl serde::Serialize) -> Value {
    json!({"metadata": {field: value}})
}

/// The metadata that a new mirror is created with.
pub(super) fn mirror_metadata(conversion: &Conversion, owners: Value) -> Value {
    let mut metadata = conversion.metadata.patch(&Value::Null);
    metadata["finalizers"] = json!([SYNC_FINALIZER]);
    metadata["ownerReferences"] = owners;
    metadata
}

/// The patch that pauses or unpauses an object of Cluster API.
pub(super) fn pause_patch(is_paused: bool) -> Value {
    json!({"metadata": {"annotations": {annotation::PAUSED: is_paused.then_some("")}}})
}

/// An object of the cache's kind in the namespace of `api`.
pub(super) fn new_object(cache: &Cache, api: Api, name: &str, mut metadata: Value) -> Value {
    metadata["namespace"] = api.namespace().into();
    metadata["name"] = name.into();
    let resource = cache.resource();
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata})
}
