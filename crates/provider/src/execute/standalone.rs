//! Runs the engine with no Kubernetes, for one resource at a time. Its journals last as long as the
//! process.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use capz_api::conditions::Severity;
use capz_api::names::annotation::JOURNAL;
use capz_arm::{ArmId, Client};
use capz_json::{fields_of, text};
use capz_plan::graph::{Outcome, Request};
use capz_plan::ownership::Purpose;
use capz_plan::ownership::contents::OwnedResources;
use capz_runtime::{Error, Topics};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::engine::{
    self, Engine, EngineState, EventSink, Intent, Job, Journal, OwnershipEvidence, RecordStore,
    Scheduler,
};
use crate::shared::locks::Locks;
use crate::shared::pace::Pace;

/// No wait between two tries is longer.
const SYNC_PERIOD: Duration = Duration::from_secs(30);
/// How often in a row an error that may pass is met, before it is the outcome.
const TRIES: u32 = 4;

pub struct Standalone {
    client: Client,
    locks: Locks,
    pace: Pace,
    hosts: HashMap<ArmId, MemoryHost>,
    say: fn(&str),
}

/// How the work on a resource ended.
#[derive(Debug)]
pub struct Finished {
    /// Never `Working` or `Blocked`, unless time ran out.
    pub outcome: Outcome,
    /// How many changes Azure accepted.
    pub writes: usize,
    /// The notes of the warning events, such as that Azure does not return a field as sent.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct MemoryHost {
    annotations: BTreeMap<String, String>,
    writes: Mutex<usize>,
    warnings: Mutex<Vec<String>>,
    wake: Mutex<Option<Instant>>,
}

impl Standalone {
    /// `say` gets each error that is tried again.
    pub fn new(client: Client, say: fn(&str)) -> Self {
        Self {
            client,
            locks: Locks::default(),
            pace: Pace::default(),
            hosts: HashMap::new(),
            say,
        }
    }

    /// Writes or deletes a resource, as a manager that has just started would, and waits for the result.
    pub async fn finish(
        &mut self,
        request: &Request,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<Finished, Error> {
        let id = &request.desired.id;
        let journal_of = |id: &ArmId| self.hosts.get(id)?.annotations.get(JOURNAL);
        let parent = id.parent().and_then(|it| journal_of(&it).cloned());
        let mut policy = request.policy.clone();
        policy.inherited = parent
            .as_ref()
            .and_then(|it| engine::first_pool(it, id.name()));
        let is_ours = |id: &&ArmId| {
            journal_of(id)
                .and_then(|it| engine::ownership_in(it))
                .is_some_and(|it| it.basis.is_ours())
        };
        let owned_resources = OwnedResources {
            cluster: request.claim.generated_by.clone(),
            known: self.hosts.keys().filter(is_ours).cloned().collect(),
            ..OwnedResources::default()
        };
        let parent = parent.and_then(|it| engine::ownership_in(&it));
        let job = Job {
            client: &self.client,
            id,
            api_version: &request.desired.api_version,
            intent: match purpose {
                Purpose::Read => Intent::Read,
                Purpose::Write => Intent::Write(&request.desired),
                Purpose::Delete => Intent::Delete,
            },
            policy: &policy,
            evidence: OwnershipEvidence {
                claim: &request.claim,
                parent: parent.as_ref(),
                earlier_claim: &|| None,
                owner: "its owner",
                owned_resources: &owned_resources,
            },
            context: 0,
            credential: 0,
            unmet_need: None,
            need_delays_updates: false,
            parent_revision: None,
            has_initial_skip: false,
            sharing: None,
        };
        let engine = Engine {
            locks: &self.locks,
            pace: &self.pace,
            sync_period: SYNC_PERIOD,
            autoscaled_sync_period: SYNC_PERIOD,
        };
        let host = self.hosts.entry(id.clone()).or_default();
        let (mut state, mut failures, deadline) =
            (EngineState::default(), 0, Instant::now() + patience);
        loop {
            let report = engine
                .run(&job, Journal::open(&mut *host, JOURNAL), &mut state)
                .await?;
            if let Some(outcome) = report.map(|it| it.outcome) {
                failures = if matches!(outcome, Outcome::Failed(_)) {
                    failures + 1
                } else {
                    0
                };
                let goes_on = match &outcome {
                    Outcome::Working(_) | Outcome::Blocked(_) => true,
                    Outcome::Failed(why) => {
                        why.severity != Severity::Error
                            && failures < TRIES
                            && *host.writes.lock() < TRIES as usize
                    }
                    _ => false,
                };
                if !goes_on || Instant::now() > deadline {
                    return Ok(Finished {
                        outcome,
                        writes: std::mem::take(host.writes.get_mut()),
                        warnings: std::mem::take(host.warnings.get_mut()),
                    });
                }
                if let Outcome::Failed(why) = &outcome {
                    (self.say)(&format!(
                        "Trying {} again after {}: {why}",
                        id.short_name(),
                        why.reason.as_str()
                    ));
                }
            }
            tokio::time::sleep_until(host.wake.get_mut().take().unwrap_or_else(Instant::now)).await;
        }
    }
}

impl RecordStore for &mut MemoryHost {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// The journals never leave the process.
    fn salt(&self) -> &str {
        ""
    }

    fn has_controller(&self) -> bool {
        true
    }

    async fn save_if_unchanged(&mut self, patch: Option<Value>) -> Result<(), Error> {
        self.save(patch.unwrap_or_default()).await
    }

    async fn save(&mut self, patch: Value) -> Result<(), Error> {
        let annotations = fields_of(&patch["metadata"]["annotations"]);
        self.annotations
            .extend(annotations.map(|(key, value)| (key.clone(), text(value).to_owned())));
        Ok(())
    }
}

impl EventSink for &mut MemoryHost {
    async fn normal(&self, reason: &str, _: &str) {
        *self.writes.lock() +=
            usize::from(["Creating", "Updating", "Deleting", "Reapplying"].contains(&reason));
    }

    async fn warning(&self, _: &str, note: &str) {
        self.warnings.lock().push(note.to_owned());
    }

    fn corrected_drift(&self, _: &ArmId) {}
}

impl Scheduler for &mut MemoryHost {
    fn wake_at(&self, time: Instant) {
        *self.wake.lock() = Some(time);
    }

    /// With one resource at a time, no lock is ever waited for.
    fn follow(&self, _: &Topics, _: &str) {}
}
