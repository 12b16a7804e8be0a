//! Takes manifests through the planner and the engine, and compares what is sent with what was planned.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::admission::generate_ssh_key;
use capz_arm::{ArmId, Client};
use capz_plan::graph::{Outcome, Request, Resource, ResourceType};
use capz_plan::ownership::Purpose;
use capz_preview::{Action, Draft, Finding, Options, Planned};
use capz_provider::{Finished, Standalone};
use serde_json::Value;
use tokio::time::Instant;

use super::requests::{PATIENCE, Requests};
use crate::commands::plan::live;
use crate::manifests::{Manifests, Substitution, Variables};

/// A step is planned again until nothing is written. A rollout takes two rounds, and one to see that.
const ROUNDS: usize = 4;

pub(super) struct Setting {
    pub(super) group: ArmId,
    /// The name of the cloud.
    pub(super) environment: String,
    pub(super) location: String,
    pub(super) size: String,
    /// The Kubernetes version to create, the one to upgrade to, and the one whose upgrade is aborted.
    pub(super) versions: [String; 3],
}

pub(super) struct Trial<'a> {
    pub(super) setting: &'a Setting,
    pub(super) requests: Requests,
    variables: Variables,
    engine: Standalone,
    /// The manifests as they are now, and as they were last applied.
    pub(super) objects: Vec<Value>,
    applied: Vec<Value>,
}

impl Setting {
    pub(super) fn objects(&self, template: &str) -> anyhow::Result<Vec<Value>> {
        let mut variables = Variables::default().filling(Substitution::Always);
        variables.extend([
            ("SUBSCRIPTION", self.group.subscription()),
            ("GROUP", self.group.name()),
            ("ENVIRONMENT", &self.environment),
            ("LOCATION", &self.location),
            ("SIZE", &self.size),
            ("VERSION", &self.versions[0]),
            ("SSH_KEY", &generate_ssh_key()),
        ]);
        Ok(Manifests::parse("the test's manifests", template, variables)?.objects())
    }
}

impl<'a> Trial<'a> {
    pub(super) fn new(setting: &'a Setting, variables: Variables, client: Client) -> Self {
        Self {
            setting,
            requests: Requests(client.clone()),
            variables,
            engine: Standalone::new(client, super::say),
            objects: Vec::new(),
            applied: Vec::new(),
        }
    }

    /// Creates what a template holds. What earlier steps may have left is no longer looked at.
    pub(super) async fn create(&mut self, template: &str) -> anyhow::Result<String> {
        (self.objects, self.applied) = (self.setting.objects(template)?, Vec::new());
        self.apply().await
    }

    /// Merges a patch into the spec of the objects of a kind whose name ends so.
    pub(super) fn edit(&mut self, kind: &str, ending: &str, spec: &Value) {
        let is_meant = |it: &&mut Value| {
            it["kind"] == kind && capz_json::text(&it["metadata"]["name"]).ends_with(ending)
        };
        for object in self.objects.iter_mut().filter(is_meant) {
            capz_json::merge(&mut object["spec"], spec);
        }
    }

    /// Takes the manifests as applied, whatever became of them.
    pub(super) fn forget_earlier(&mut self) {
        self.applied.clone_from(&self.objects);
    }

    pub(super) async fn delete(&mut self) -> anyhow::Result<String> {
        self.objects.clear();
        self.apply().await
    }

    /// What `capz plan --from --live` would show.
    pub(super) async fn plan(
        &self,
        objects: &[Value],
        earlier: &[Value],
    ) -> anyhow::Result<Vec<Planned>> {
        let refused = |faults: Vec<Finding>| {
            let faults = BTreeSet::from_iter(faults.iter().map(|it| it.fault.to_string()));
            anyhow!("the plan refuses it: {}", Vec::from_iter(faults).join("; "))
        };
        let options = Options::default();
        let (draft, earlier) =
            Draft::with_earlier((objects.to_vec(), options), (earlier.to_vec(), options))
                .map_err(refused)?;
        let (live, _) = live::ask(&self.variables, &draft, Some(&earlier)).await?;
        if let Some(why) = live.unread.values().next() {
            bail!("{why}");
        }
        let preview = draft
            .compare(Some(&earlier), Some(&live))
            .map_err(refused)?;
        match preview.refusals.is_empty() {
            true => Ok(preview.resources),
            false => Err(refused(preview.refusals)),
        }
    }

    /// The request for one resource of the manifests as they are now.
    pub(super) async fn request_for(&self, id: &ArmId) -> anyhow::Result<Request> {
        let planned = self.plan(&self.objects, &self.objects).await?;
        let found = planned
            .iter()
            .find(|it| it.id == *id)
            .and_then(Planned::request);
        found.with_context(|| format!("the plan lacks {}", id.short_name()))
    }

    pub(super) async fn write(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> anyhow::Result<Finished> {
        Ok(self
            .engine
            .finish(request, Purpose::Write, patience)
            .await?)
    }

    /// Brings Azure to the manifests as they are now, and says what that took.
    pub(super) async fn apply(&mut self) -> anyhow::Result<String> {
        let started = Instant::now();
        let mut planned = self.plan(&self.objects, &self.applied).await?;
        self.forget_earlier();
        let promised = BTreeSet::from_iter(planned.iter().flat_map(promised));
        let mut sent = Vec::new();
        for _ in 0..ROUNDS {
            let before = sent.len();
            for resource in &planned {
                self.carry_out(resource, &mut sent).await?;
            }
            if sent.len() == before {
                compare(&promised, &sent)?;
                return Ok(format!(
                    "{} s; writes as planned: {}",
                    started.elapsed().as_secs(),
                    sent.len()
                ));
            }
            planned = self.plan(&self.objects, &self.objects).await?;
        }
        bail!("it does not settle; written: {}", names(&sent))
    }

    /// Like [`Self::apply`], where nothing may be written.
    pub(super) async fn apply_nothing(&mut self) -> anyhow::Result<String> {
        let planned = self.plan(&self.objects, &self.applied).await?;
        let promised = Vec::from_iter(planned.iter().flat_map(promised));
        ensure!(promised.is_empty(), "the plan writes {}", names(&promised));
        self.apply().await
    }

    /// Adds a resource to `sent` for each write that it gets.
    async fn carry_out(&mut self, resource: &Planned, sent: &mut Vec<ArmId>) -> anyhow::Result<()> {
        let Some(request) = resource.request() else {
            return Ok(());
        };
        if resource.withdrawn {
            return match promised(resource).is_empty() {
                true => Ok(()),
                false => self.finish(&request, Purpose::Delete, sent).await,
            };
        }
        self.finish(&request, Purpose::Write, sent).await?;
        for id in resource.removed_instances() {
            let instance = Resource::bare(ResourceType::ScaleSetInstance, id.clone()).ours_if(true);
            let cluster = request.claim.generated_by.clone().unwrap_or_default();
            let request = Request {
                claim: instance.policy.claim(&cluster, id, None),
                desired: instance.desired,
                policy: instance.policy,
            };
            self.finish(&request, Purpose::Delete, sent).await?;
        }
        Ok(())
    }

    async fn finish(
        &mut self,
        request: &Request,
        purpose: Purpose,
        sent: &mut Vec<ArmId>,
    ) -> anyhow::Result<()> {
        let id = &request.desired.id;
        let Finished {
            outcome,
            writes,
            warnings,
        } = self.engine.finish(request, purpose, PATIENCE).await?;
        sent.extend(std::iter::repeat_n(id.clone(), writes));
        let problem = match outcome {
            Outcome::Settled | Outcome::Absent if warnings.is_empty() => return Ok(()),
            Outcome::Settled | Outcome::Absent => warnings.join("; "),
            Outcome::Held(why) | Outcome::Failed(why) => format!("{}: {why}", why.reason.as_str()),
            Outcome::Working(why) | Outcome::Blocked(why) => format!("after an hour, still {why}"),
            Outcome::NameTaken(why) => why,
            Outcome::Spared(why) => format!("not deleted: {why}"),
        };
        bail!("{}: {problem}", id.short_name())
    }
}

/// The resources that an entry of a plan says are written.
fn promised(resource: &Planned) -> Vec<ArmId> {
    let is_written = resource.action != Action::None
        && resource.deleted_with.is_none()
        && resource.request().is_some();
    let removed = resource
        .removed_instances()
        .iter()
        .filter(|_| !resource.withdrawn);
    is_written
        .then_some(&resource.id)
        .into_iter()
        .chain(removed)
        .cloned()
        .collect()
}

fn compare(promised: &BTreeSet<ArmId>, sent: &[ArmId]) -> anyhow::Result<()> {
    let unplanned = names(sent.iter().filter(|id| !promised.contains(id)));
    ensure!(
        unplanned.is_empty(),
        "written, but not in the plan: {unplanned}"
    );
    let unsent = names(promised.iter().filter(|id| !sent.contains(id)));
    ensure!(unsent.is_empty(), "in the plan, but not written: {unsent}");
    Ok(())
}

fn names<'a>(ids: impl IntoIterator<Item = &'a ArmId>) -> String {
    Vec::from_iter(ids.into_iter().map(ArmId::short_name)).join(", ")
}

/// Decodes a value of Azure's that holds YAML in base64.
pub(super) fn yaml_in(value: &Value) -> Option<Value> {
    serde_saphyr::from_slice(&BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
}
