//! Requests that do not go through the engine: those of a person, and those that try an assumption.

use std::time::Duration;

use anyhow::Context;
use capz_arm::{ArmId, Client, Error, Precondition, Progress};
use serde_json::Value;
use tokio::time::Instant;

use crate::azure::{retrying, with_remedy};

/// The longest wait for one resource.
pub(super) const PATIENCE: Duration = Duration::from_hours(1);

pub(super) struct Requests(pub(super) Client);

impl Requests {
    pub(super) async fn find(
        &self,
        id: &ArmId,
        api_version: &str,
    ) -> anyhow::Result<Option<Value>> {
        retrying(|| self.0.get(id, api_version))
            .await
            .map_err(with_remedy)
    }

    pub(super) async fn get(&self, id: &ArmId, api_version: &str) -> anyhow::Result<Value> {
        let found = self.find(id, api_version).await?;
        found.with_context(|| format!("{} does not exist", id.short_name()))
    }

    pub(super) async fn list(
        &self,
        scope: &ArmId,
        collection: &str,
        api_version: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Vec<Value>> {
        retrying(|| self.0.list(scope, collection, api_version, query))
            .await
            .map_err(with_remedy)
    }

    pub(super) async fn put(
        &self,
        id: &ArmId,
        api_version: &str,
        body: &Value,
    ) -> anyhow::Result<()> {
        self.finish(|| self.0.put(id, api_version, body, None))
            .await
    }

    pub(super) async fn act(
        &self,
        id: &ArmId,
        action: &str,
        api_version: &str,
    ) -> anyhow::Result<()> {
        self.finish(|| self.0.start(id, action, api_version, None))
            .await
    }

    pub(super) async fn delete(&self, id: &ArmId, api_version: &str) -> anyhow::Result<()> {
        self.finish(|| self.0.delete(id, api_version)).await
    }

    /// Sends a resource back as it is, with a precondition that it does not meet.
    pub(super) async fn check_is_refused(
        &self,
        id: &ArmId,
        api_version: &str,
        unmet: &Precondition,
    ) -> anyhow::Result<String> {
        let header = match unmet {
            Precondition::Unchanged(_) => "an outdated If-Match",
            Precondition::Absent => "If-None-Match: *",
        };
        let body = self.get(id, api_version).await?;
        match retrying(|| self.0.put(id, api_version, &body, Some(unmet))).await {
            Err(error) if error.status() == Some(412) => {
                Ok(format!("{header} gives {}", error.code()))
            }
            Err(error) => Err(with_remedy(error)),
            Ok(progress) => {
                self.follow(progress).await?;
                anyhow::bail!("{} accepted a write with {header}", id.short_name())
            }
        }
    }

    /// Begins a change, and waits for its end.
    pub(super) async fn finish<F>(&self, begin: impl Fn() -> F) -> anyhow::Result<()>
    where
        F: Future<Output = Result<Progress, Error>>,
    {
        self.follow(retrying(begin).await.map_err(with_remedy)?)
            .await
    }

    async fn follow(&self, mut progress: Progress) -> anyhow::Result<()> {
        let started = Instant::now();
        while let Progress::Running {
            operation,
            retry_after,
        } = progress
        {
            anyhow::ensure!(
                started.elapsed() < PATIENCE,
                "Azure is still working on {} after an hour",
                operation.id().short_name()
            );
            let pause =
                (started.elapsed() / 4).clamp(Duration::from_millis(250), Duration::from_secs(15));
            tokio::time::sleep(retry_after.unwrap_or(pause)).await;
            progress = retrying(|| self.0.poll(&operation))
                .await
                .map_err(with_remedy)?;
        }
        Ok(())
    }
}

/// The precondition that a resource is still as it was in this answer.
pub(super) fn unchanged_since(answer: &Value) -> Option<Precondition> {
    let places = [
        &answer["etag"],
        &answer["eTag"],
        &answer["properties"]["eTag"],
    ];
    let etag = places.into_iter().find_map(Value::as_str)?;
    Some(Precondition::Unchanged(etag.to_owned()))
}
