//! The two halves of a MachineSet or a Machine, and the writes that are the same for both kinds.

use std::sync::Arc;

use capz_api::names::{annotation, condition};
use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Cache, Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::carry::{Half, Halves, Move};
use super::report::{Failure, Reason};
use crate::authority::Authority;
use crate::convert::{Conversion, pruned};
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER, SYNC_STATE};

/// One kind in both APIs.
pub(super) struct Kinds {
    pub(super) machine_api: Cache,
    pub(super) cluster_api: Cache,
}

impl Kinds {
    pub(super) fn of(&self, api: Api) -> &Cache {
        match api {
            Api::Machine => &self.machine_api,
            Api::Cluster => &self.cluster_api,
        }
    }

    pub(super) fn get(&self, pass: &ReconcileContext, api: Api, name: &str) -> Option<Arc<Object>> {
        pass.get(self.of(api), api.namespace(), name)
    }
}

pub(super) struct Pair<'a> {
    kinds: &'a Kinds,
    pub(super) machine_api: Arc<Object>,
    pub(super) cluster_api: Option<Arc<Object>>,
    pub(super) authority: Authority,
}

impl<'a> Pair<'a> {
    pub(super) fn new(
        kinds: &'a Kinds,
        machine_api: Arc<Object>,
        cluster_api: Option<Arc<Object>>,
    ) -> Self {
        Self {
            kinds,
            authority: Authority::of(&machine_api.value()),
            machine_api,
            cluster_api,
        }
    }

    pub(super) fn kind(&self) -> &'a str {
        &self.kinds.machine_api.resource().kind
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

    /// Whether that API's own controller says that it leaves its half alone.
    pub(super) fn reports_paused(&self, api: Api) -> bool {
        let conditions = Conditions::of(&self.value(api));
        conditions
            .get(condition::PAUSED)
            .is_some_and(Condition::is_true)
    }

    pub(super) async fn patch(&mut self, api: Api, patch: &Value) -> Result<(), Error> {
        if let Some(half) = self.half(api) {
            let written = self.kinds.of(api).patch(half, patch).await?;
            self.replace(api, written);
        }
        Ok(())
    }

    pub(super) async fn patch_status(&mut self, api: Api, status: &Value) -> Result<(), Error> {
        if let Some(half) = self.half(api) {
            let written = self.kinds.of(api).patch_shared_status(half, status).await?;
            self.replace(api, written);
        }
        Ok(())
    }

    /// Holds the halves that exist, so that the deletion of either is seen.
    pub(super) async fn hold(&mut self) -> Result<(), Error> {
        for api in Api::BOTH {
            let finalizers = self
                .half(api)
                .map(|half| half.finalizers_with(SYNC_FINALIZER));
            self.patch(api, &json!({"metadata": {"finalizers": finalizers}}))
                .await?;
        }
        Ok(())
    }

    /// Creates Cluster API's half.
    pub(super) async fn create(
        &mut self,
        conversion: &Conversion,
        owners: Value,
    ) -> Result<(), Error> {
        let mut metadata = conversion.metadata.patch(&Value::Null);
        capz_json::combine(
            &mut metadata,
            json!({"ownerReferences": owners, "finalizers": [SYNC_FINALIZER]}),
        );
        let cache = &self.kinds.cluster_api;
        let mut object = new_object(cache, Api::Cluster, self.machine_api.name(), metadata);
        capz_json::combine(&mut object, pause(self.starts_paused()));
        object["spec"] = conversion.spec.clone();
        self.cluster_api = Some(cache.create(&pruned(object)).await?);
        Ok(())
    }

    /// Whether what is now created in Cluster API must be paused.
    pub(super) fn starts_paused(&self) -> bool {
        self.authority.ruler == Api::Machine || self.authority.is_migrating
    }

    /// Brings an existing mirror up to date. With faults, it still gets the metadata: limits that
    /// were lifted must not live on there.
    pub(super) async fn update(&mut self, to: Api, conversion: &Conversion) -> Result<(), Failure> {
        let held = self.value(to);
        let mut patch = json!({"metadata": conversion.metadata.patch(&held["metadata"])});
        // Webhooks pad a spec with empty values, which are no reason to write.
        if conversion.faults.is_empty() && pruned(held["spec"].clone()) != conversion.spec {
            patch["spec"] = capz_json::replacing(&held["spec"], &conversion.spec);
        }
        let written = self.patch(to, &patch).await;
        written.map_err(|error| Failure::refused(Reason::Update(to), error))?;
        Failure::unless_sound(to, &conversion.faults)
    }

    /// The next move for the replica count of a set, or the delete mark of a Machine.
    ///
    /// A move's source has been read from the API server, after its target. So if the conditional
    /// write succeeds, both were as they are here at one instant.
    pub(super) async fn next_move(&mut self) -> Result<Option<(Halves, Move)>, Error> {
        loop {
            let Some(halves) = self.halves() else {
                return Ok(None);
            };
            let Some(step) = halves.next() else {
                return Ok(None);
            };
            if !self.refresh(halves.target(step).other()).await? {
                return Ok(Some((halves, step)));
            }
        }
    }

    pub(super) async fn make_move(&mut self, halves: &Halves, step: Move) -> Result<(), Error> {
        let (to, (value, record)) = (halves.target(step), halves.write(step));
        let mut patch = if self.is_set() {
            json!({"spec": {"replicas": value}})
        } else {
            let mark = self
                .half(to.other())
                .and_then(|from| delete_mark(from, to.other()));
            marking(to, mark)
        };
        patch["metadata"]["annotations"][agreed_key()] = json!(record).to_string().into();
        self.patch(to, &patch).await
    }

    /// Makes the delete mark the same on both halves.
    pub(super) async fn carry_mark(&mut self) -> Result<(), Error> {
        while let Some((halves, step)) = self.next_move().await? {
            self.make_move(&halves, step).await?;
        }
        Ok(())
    }

    pub(super) fn halves(&self) -> Option<Halves> {
        let half = |api| {
            let object = self.half(api)?;
            let value = if self.is_set() {
                object.value()["spec"]["replicas"].as_i64().unwrap_or(1)
            } else {
                delete_mark(object, api).is_some().into()
            };
            let record = object.annotation(&agreed_key());
            let record = record.and_then(|text| serde_json::from_str(text).ok());
            Some(Half { value, record })
        };
        let ruler = self.authority.ruler;
        Some(Halves {
            pair: self.machine_api.uid().to_owned(),
            ruler,
            authoritative: half(ruler)?,
            mirror: half(ruler.other())?,
            initial: (!self.is_set()).then_some(0),
        })
    }

    /// Reads a half from the API server, and says whether it had changed.
    pub(super) async fn refresh(&mut self, api: Api) -> Result<bool, Error> {
        let Some(held) = self.half(api) else {
            return Ok(false);
        };
        let fresh = self.kinds.of(api).get_fresh(&held.key()).await?;
        let fresh = fresh
            .filter(|fresh| fresh.uid() == held.uid() && fresh.is_deleting() == held.is_deleting());
        let fresh = fresh.ok_or(Error::Superseded)?;
        if api == Api::Machine && Authority::of(&fresh.value()) != self.authority {
            return Err(Error::Superseded);
        }
        let has_changed = fresh.metadata.resource_version != held.metadata.resource_version;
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

fn agreed_key() -> String {
    format!("{SYNC_STATE}agreed")
}

pub(super) fn delete_mark(machine: &Object, api: Api) -> Option<&str> {
    api.delete_marks()
        .iter()
        .find_map(|key| machine.annotation(key))
}

/// The patch that sets or removes a Machine's delete mark.
pub(super) fn marking(api: Api, mark: Option<&str>) -> Value {
    let mut annotations = json!({});
    match mark {
        // The Machine API overlooks an empty one.
        Some(mark) => {
            annotations[api.delete_marks()[0]] = json!(if mark.is_empty() { "yes" } else { mark })
        }
        None => api
            .delete_marks()
            .iter()
            .for_each(|key| annotations[key] = Value::Null),
    }
    json!({"metadata": {"annotations": annotations}})
}

/// The patch that pauses or unpauses an object of Cluster API.
pub(super) fn pause(is_paused: bool) -> Value {
    json!({"metadata": {"annotations": {annotation::PAUSED: is_paused.then_some("")}}})
}

/// An object of the cache's kind in the namespace of `api`.
pub(super) fn new_object(cache: &Cache, api: Api, name: &str, mut metadata: Value) -> Value {
    capz_json::combine(
        &mut metadata,
        json!({"namespace": api.namespace(), "name": name}),
    );
    let resource = cache.resource();
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata})
}
