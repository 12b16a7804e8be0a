//! Waiting for conditions. A wait that gives up says what is not ready, and where the log is.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{World, condition, is_ready};

/// How long a wait lasts before the test fails: `CAPZ_TEST_PATIENCE` seconds, or three minutes.
pub fn patience() -> Duration {
    let given = std::env::var("CAPZ_TEST_PATIENCE").ok();
    Duration::from_secs(given.map_or(180, |seconds| seconds.parse().unwrap()))
}

impl<M> World<M> {
    /// Polls until `poll` returns a value.
    pub async fn until_some<T>(&self, what: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = poll().await {
                return found;
            }
            if started.elapsed() > patience() {
                panic!("gave up waiting for {what}\n{}", self.describe().await);
            }
            let pause = (started.elapsed() / 5).as_millis().clamp(80, 500);
            sleep(Duration::from_millis(pause as u64)).await;
        }
    }

    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        self.until_some(what, async || holds().await.then_some(()))
            .await;
    }

    /// `holds` is given null while there is no such object.
    pub async fn until_object(
        &self,
        kind: &str,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let poll = async || Some(self.get(kind, name).await).filter(&holds);
        self.until_some(&format!("a state of {kind} {name}"), poll)
            .await
    }

    /// Waits for the Ready condition of the object's present generation.
    pub async fn until_ready(&self, kind: &str, name: &str) -> Value {
        self.until_object(kind, name, is_ready).await
    }

    /// Waits for the Ready condition to give this reason, and returns its message.
    pub async fn until_reason(&self, kind: &str, name: &str, reason: &str) -> String {
        let has_reason = |object: &Value| condition(object, "Ready")["reason"] == reason;
        let object = self.until_object(kind, name, has_reason).await;
        condition(&object, "Ready")["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Waits for the message of the Ready condition to contain `text`, and returns the condition.
    pub async fn until_message(&self, kind: &str, name: &str, text: &str) -> Value {
        let says = |object: &Value| {
            let message = condition(object, "Ready")["message"].as_str();
            message.is_some_and(|message| message.contains(text))
        };
        condition(&self.until_object(kind, name, says).await, "Ready").clone()
    }

    pub async fn until_gone(&self, kind: &str, name: &str) {
        self.until_object(kind, name, Value::is_null).await;
    }

    /// `holds` is given null while Azure has no such resource.
    pub async fn until_resource(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let poll = async || Some(self.resource(id).await).filter(&holds);
        self.until_some(&format!("a state of {id}"), poll).await
    }

    /// Deletes a Cluster, and waits until it and every object with its cluster-name label have gone.
    pub async fn delete_cluster(&self, name: &str) {
        self.delete("Cluster", name).await;
        self.until_gone("Cluster", name).await;
        self.until("the Cluster's objects to go", async || {
            let is_left = |object: &Value| {
                object["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] == name
            };
            !self.everything().await.iter().any(is_left)
        })
        .await;
    }

    async fn describe(&self) -> String {
        let mut lines = Vec::new();
        for object in self.everything().await {
            let deleting = object["metadata"]
                .get("deletionTimestamp")
                .map_or("", |_| " (deleting)");
            lines.push(format!(
                "{} {}{deleting}",
                object["kind"], object["metadata"]["name"]
            ));
            let conditions = object["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            for found in conditions.filter(|found| {
                found["message"]
                    .as_str()
                    .is_some_and(|text| !text.is_empty())
            }) {
                let [type_, status, reason, message] =
                    ["type", "status", "reason", "message"].map(|key| &found[key]);
                lines.push(format!("    {type_}={status} {reason} {message}"));
            }
        }
        let mut writes = self.writes().await;
        writes.dedup();
        lines.push(format!("writes, less repeats: {}", writes.join(", ")));
        lines.push(format!("the end of {}:", self.log.display()));
        let log = self.manager_log();
        lines.extend(
            log.lines()
                .skip(log.lines().count().saturating_sub(8))
                .map(str::to_owned),
        );
        lines.join("\n").replace('"', "")
    }
}
