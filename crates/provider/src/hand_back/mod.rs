//! The way back to upstream.
//!
//! The steps follow from what the management cluster holds, and from nothing else. Only the first is
//! carried out before the cluster is read again, so a run may end at any point and begin anew.

mod checks;
mod objects;
mod schema;
mod state;
mod steps;
#[cfg(test)]
mod tests;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_runtime::{ApiResource, Error};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use self::state::{State, Target};
pub use self::steps::Step;
use self::steps::{Change, Wait, Write};
use crate::finding::Finding;
use crate::install::{self, Workload};
use crate::shared::listing;

const WRITES_AT_ONCE: usize = 8;
/// How often a step is tried while others keep changing its objects.
const TRIES: usize = 5;
const PATIENCE: Duration = Duration::from_secs(120);
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub struct HandBack {
    /// Its default namespace is the provider's.
    client: Client,
    target: Target,
    /// All that an install of ours may have created.
    components: Vec<Value>,
}

pub struct Plan {
    pub findings: Vec<Finding>,
    pub steps: Vec<Step>,
}

impl HandBack {
    /// `crds` are upstream's, and `installed` are our objects besides those of the [`Workload`].
    pub fn new(client: Client, crds: Vec<Value>, installed: &[Value]) -> Self {
        let workload = Workload::with_defaults()
            .objects()
            .into_iter()
            .chain([install::disruption_budget()]);
        Self {
            client,
            target: Target::new(crds),
            components: workload.chain(installed.iter().cloned()).collect(),
        }
    }

    /// It only reads.
    pub async fn plan(&self) -> Result<Plan, Error> {
        let state = State::read(&self.client, &self.components).await?;
        Ok(Plan {
            findings: Finding::folded(checks::all(&state, &self.target)),
            steps: steps::all(&state, &self.target),
        })
    }

    /// Carries out a plan that nothing blocks. `report` is called as each step begins.
    pub async fn run(&self, mut plan: Plan, mut report: impl FnMut(&Step)) -> Result<(), Error> {
        let mut done: Vec<&str> = Vec::new();
        while let Some(step) = plan.steps.first() {
            if let Some(Finding {
                subject, message, ..
            }) = plan.findings.iter().find(|it| it.blocks)
            {
                return Err(Error::Other(format!("{subject}: {message}")));
            }
            match done.iter().filter(|it| **it == step.title).count() {
                0 => report(step),
                TRIES => {
                    return Err(Error::Other(format!(
                        "something undoes this step: {}. Suspend whatever applies {}",
                        step.title,
                        step.details().join(", ")
                    )));
                }
                _ => {}
            }
            done.push(step.title);
            self.carry_out(step).await?;
            plan = self.plan().await?;
        }
        Ok(())
    }

    async fn carry_out(&self, step: &Step) -> Result<(), Error> {
        for phase in &step.phases {
            if let Some(wait) = &phase.after {
                self.wait_for(wait).await?;
            }
            let writes = stream::iter(&phase.writes).map(|it| self.write(it));
            writes
                .buffer_unordered(WRITES_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        Ok(())
    }

    async fn write(&self, write: &Write) -> Result<(), Error> {
        let (api, name) = (
            listing::api(&self.client, &write.kind, write.namespace.as_deref()),
            &write.name,
        );
        let params = PatchParams {
            field_manager: Some("capz-hand-back".to_owned()),
            ..PatchParams::default()
        };
        let written = match &write.change {
            Change::Patch(patch) => api
                .patch(name, &params, &Patch::Merge(patch))
                .await
                .map(drop),
            Change::Status(patch) => api
                .patch_status(name, &params, &Patch::Merge(patch))
                .await
                .map(drop),
            Change::Delete => api
                .delete(name, &DeleteParams::background())
                .await
                .map(drop),
        };
        match written {
            // The next plan sees what has become of it. Only a write with a resourceVersion can conflict.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            other => other
                .map_err(|error| Error::kube(format!("change {} {name}", write.kind.kind), error)),
        }
    }

    async fn wait_for(&self, wait: &Wait) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let obstacle = match wait {
                Wait::ManagerStopped => state::running_manager(&self.client).await?,
                Wait::StoredAs(kinds) => self.not_yet_stored(kinds).await?,
            };
            match obstacle {
                None => return Ok(()),
                Some(obstacle) if Instant::now() > deadline => return Err(Error::Other(obstacle)),
                Some(_) => tokio::time::sleep(CHECK_PERIOD).await,
            }
        }
    }

    /// Discovery shows, as a hash, the version in which the API server has begun to store each kind.
    async fn not_yet_stored(&self, kinds: &[ApiResource]) -> Result<Option<String>, Error> {
        for kind in kinds {
            let hash = Sha256::digest(format!("{}/{}", kind.api_version, kind.kind));
            let expected = BASE64_STANDARD.encode(&hash[..8]);
            let served = match self
                .client
                .list_api_group_resources(&kind.api_version)
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => {
                    listed
                        .map_err(|error| {
                            Error::kube(format!("look up {}", kind.api_version), error)
                        })?
                        .resources
                }
            };
            if !served.iter().any(|it| {
                it.name == kind.plural
                    && it
                        .storage_version_hash
                        .as_ref()
                        .is_none_or(|it| *it == expected)
            }) {
                return Ok(Some(format!(
                    "the API server does not store {} as {} yet",
                    kind.kind, kind.version
                )));
            }
        }
        Ok(None)
    }
}
