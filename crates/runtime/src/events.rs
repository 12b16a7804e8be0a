//! Kubernetes Events. They are best effort: a failure to write one is only logged.
//!
//! kube's recorder is not used, since it folds events of one reason together whatever their text.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use serde_json::json;

use crate::{Error, Object};

/// The API server refuses a longer note or reason.
const LONGEST_NOTE: usize = 1024;
const LONGEST_REASON: usize = 128;
/// Leaves room for the suffix that makes an event's name unique.
const LONGEST_NAME: usize = 200;
/// An event that repeats within this time increments its series count instead of creating a new Event.
const SERIES_WINDOW: SignedDuration = SignedDuration::from_mins(6);

#[derive(Clone)]
pub struct Events {
    client: kube::Client,
    controller: String,
    instance: String,
    /// Recent events, by a hash of the object's UID and the event's type, reason and note.
    recent: Arc<Mutex<HashMap<u64, Series>>>,
}

#[derive(Clone, Copy)]
struct Series {
    first: Timestamp,
    last: Timestamp,
    count: i32,
}

impl Events {
    pub fn new(client: kube::Client, controller: &str) -> Self {
        Self {
            client,
            controller: controller.to_owned(),
            instance: std::env::var("POD_NAME").unwrap_or_else(|_| controller.to_owned()),
            recent: Arc::default(),
        }
    }

    pub async fn normal(&self, object: &Object, reason: &str, note: &str) {
        tracing::info!(reason, "{note}");
        self.publish(object, "Normal", reason, note).await;
    }

    pub async fn warning(&self, object: &Object, reason: &str, note: &str) {
        tracing::warn!(reason, "{note}");
        self.publish(object, "Warning", reason, note).await;
    }

    async fn publish(&self, object: &Object, type_: &str, reason: &str, note: &str) {
        let mut hasher = DefaultHasher::new();
        (object.uid(), type_, reason, note).hash(&mut hasher);
        let key = hasher.finish();
        let Series { first, last, count } = self.count(key);

        let prefix = &object.name()[..object.name().floor_char_boundary(LONGEST_NAME)];
        let prefix = prefix.trim_end_matches(['-', '.']);
        let name = format!("{prefix}.{:x}", first.as_nanosecond());
        let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
        let api = Api::<Event>::namespaced(self.client.clone(), namespace);
        let written = if count > 1 {
            let series = json!({"series": {"count": count, "lastObservedTime": MicroTime(last)}});
            (api.patch(&name, &PatchParams::default(), &Patch::Merge(series))).await
        } else {
            let mut event = Event {
                type_: Some(type_.to_owned()),
                reason: Some(reason[..reason.floor_char_boundary(LONGEST_REASON)].to_owned()),
                note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
                action: Some("Reconcile".to_owned()),
                event_time: Some(MicroTime(first)),
                regarding: Some(object.reference()),
                reporting_controller: Some(self.controller.clone()),
                reporting_instance: Some(self.instance.clone()),
                ..Event::default()
            };
            event.metadata.name = Some(name);
            api.create(&PostParams::default(), &event).await
        };
        if let Err(error) = written {
            self.recent.lock().remove(&key);
            tracing::debug!("{}", Error::kube("write an event", error));
        }
    }

    fn count(&self, key: u64) -> Series {
        let (now, mut recent) = (Timestamp::now(), self.recent.lock());
        let is_open = |series: &Series| now.duration_since(series.last) < SERIES_WINDOW;
        // A scan for each event would be slow in a large fleet.
        if recent.len() == recent.capacity() || recent.get(&key).is_some_and(|it| !is_open(it)) {
            recent.retain(|_, series| is_open(series));
        }
        let series = recent.entry(key).or_insert(Series {
            first: now,
            last: now,
            count: 0,
        });
        (series.last, series.count) = (now, series.count.saturating_add(1));
        *series
    }
}
