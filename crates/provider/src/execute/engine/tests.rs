//! The engine against the simulator, with its journal in memory and no API server.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use capz_api::conditions::{Reason, Severity};
use capz_api::names::tag;
use capz_arm::{ArmId, Azure, Client, Cloud, Credential, Login, Options, Proxy};
use capz_plan::graph::{Desired, ManagementPolicy, Outcome, UpdatePolicy};
use capz_plan::ownership::contents::OwnedResources;
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::{Basis, Claim, ClusterId};
use capz_runtime::{Error, Topics};
use capz_simulator::{Call, Control, Effect, Filter, Injected, Simulator};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use super::journal::Entry;
use super::{
    Engine, EngineState, EventSink, Intent, Job, Journal, OwnershipEvidence, RecordStore, Scheduler,
};
use crate::shared::locks::Locks;

const SUBSCRIPTION: &str = "aaaaaaaa-0000-0000-0000-000000000000";
const API_VERSION: &str = "2024-03-01";
const JOURNAL: &str = "journal";
const SYNC_PERIOD: Duration = Duration::from_secs(600);

/// What an object would hold and be told.
struct MemoryHost {
    control: Control,
    annotations: BTreeMap<String, String>,
    /// Each saved journal, with the number of writes that Azure had received by then.
    history: Vec<(usize, Entry)>,
    /// Whether someone has edited the object since it was read.
    is_stale: bool,
    /// Makes every save fail once Azure has received this many writes.
    fails_after_writes: Option<usize>,
    events: Mutex<Vec<String>>,
    wake: Mutex<Option<Instant>>,
}

impl RecordStore for &mut MemoryHost {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    fn salt(&self) -> &str {
        "salt"
    }

    fn has_controller(&self) -> bool {
        false
    }

    async fn save_if_unchanged(&mut self, patch: Option<Value>) -> Result<(), Error> {
        match patch {
            _ if self.is_stale => Err(Error::Superseded),
            Some(patch) => self.save(patch).await,
            None => Ok(()),
        }
    }

    async fn save(&mut self, patch: Value) -> Result<(), Error> {
        let writes = self.control.writes(SUBSCRIPTION).await.unwrap().len();
        if self.fails_after_writes.is_some_and(|it| writes >= it) {
            return Err(Error::Other("the store is down".to_owned()));
        }
        for (key, text) in patch["metadata"]["annotations"].as_object().unwrap() {
            let text = text.as_str().unwrap().to_owned();
            self.annotations.insert(key.clone(), text);
        }
        let entry = serde_json::from_str(&self.annotations[JOURNAL]).unwrap();
        self.history.push((writes, entry));
        Ok(())
    }
}

impl EventSink for &mut MemoryHost {
    async fn normal(&self, reason: &str, _: &str) {
        self.events.lock().push(reason.to_owned());
    }

    async fn warning(&self, reason: &str, _: &str) {
        self.events.lock().push(format!("warning: {reason}"));
    }

    fn corrected_drift(&self, _: &ArmId) {
        self.events.lock().push("drift".to_owned());
    }
}

impl Scheduler for &mut MemoryHost {
    fn wake_at(&self, time: Instant) {
        *self.wake.lock() = Some(time);
    }

    fn follow(&self, _: &Topics, _: &str) {}
}

#[derive(Clone, Copy)]
enum Goal {
    Write,
    Delete,
}

/// One resource of the cluster `team/fern`, in a resource group that exists.
struct World {
    control: Control,
    options: Options,
    client: Client,
    credential: u64,
    locks: Locks,
    state: EngineState,
    host: MemoryHost,
    desired: Desired,
    policy: ManagementPolicy,
    unmet_need: Option<&'static str>,
    _simulator: Simulator,
    _folder: TempDir,
}

fn client(options: &Options) -> Client {
    let credential = Credential {
        tenant_id: "11111111-1111-1111-1111-111111111111".into(),
        client_id: "22222222-2222-2222-2222-222222222222".into(),
        login: Login::ClientSecret("secret".into()),
    };
    let azure = Azure::new(options.clone()).unwrap();
    azure.client(&Cloud::public(), &credential).unwrap()
}

fn group() -> ArmId {
    ArmId::group(SUBSCRIPTION, "demo").unwrap()
}

fn tags_of(cluster: &str) -> Value {
    json!({tag::ownership(cluster): tag::OWNED, tag::CLUSTER: format!("team/{cluster}")})
}

impl World {
    /// The resource is a load balancer, which a cluster never shares with another.
    async fn start() -> Self {
        let body = json!({"location": "eastus", "sku": {"name": "Standard"}});
        Self::start_with("Microsoft.Network/loadBalancers", body).await
    }

    async fn start_with_network() -> Self {
        let space = json!({"addressSpace": {"addressPrefixes": ["10.1.0.0/16"]}});
        let body = json!({"location": "eastus", "properties": space});
        Self::start_with("Microsoft.Network/virtualNetworks", body).await
    }

    async fn start_with(arm_type: &str, mut body: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let simulator = Simulator::start(capz_simulator::Options::new(folder.path()));
        let simulator = simulator.await.unwrap();
        let environment = HashMap::<_, _>::from_iter(simulator.environment());
        let options = Options {
            proxy: Proxy::Url {
                url: environment["HTTPS_PROXY"].clone(),
                no_proxy: String::new(),
            },
            extra_roots: std::fs::read(&environment["SSL_CERT_FILE"]).unwrap(),
            managed_identity_host: Some(environment["AZURE_POD_IDENTITY_AUTHORITY_HOST"].clone()),
            ..Options::default()
        };
        let control = simulator.control();
        let location = json!({"location": "eastus"});
        control.put(group(), location).await.unwrap();
        body["tags"] = tags_of("fern");
        Self {
            client: client(&options),
            credential: 0,
            options,
            locks: Locks::default(),
            state: EngineState::default(),
            host: MemoryHost {
                control: control.clone(),
                annotations: BTreeMap::new(),
                history: Vec::new(),
                is_stale: false,
                fails_after_writes: None,
                events: Mutex::default(),
                wake: Mutex::default(),
            },
            control,
            desired: Desired {
                id: group().provided(arm_type, "fern").unwrap(),
                api_version: API_VERSION.to_owned(),
                body,
                secrets: Vec::new(),
                depends_on: Vec::new(),
                directives: Default::default(),
            },
            policy: ManagementPolicy::default(),
            unmet_need: None,
            _simulator: simulator,
            _folder: folder,
        }
    }

    async fn created(mut self) -> Self {
        assert_eq!(self.finish(Goal::Write).await, Outcome::Settled);
        self
    }

    /// One run. `None` if the engine lets its last report stand.
    async fn run(&mut self, goal: Goal) -> Result<Option<Outcome>, Error> {
        let engine = Engine {
            locks: &self.locks,
            pace: &Default::default(),
            sync_period: SYNC_PERIOD,
            autoscaled_sync_period: SYNC_PERIOD,
        };
        let job = Job {
            client: &self.client,
            id: &self.desired.id,
            api_version: API_VERSION,
            intent: match goal {
                Goal::Write => Intent::Write(&self.desired),
                Goal::Delete => Intent::Delete,
            },
            policy: &self.policy,
            evidence: OwnershipEvidence {
                claim: &Claim {
                    generated_by: Some(ClusterId::new("team", "fern")),
                    ..Claim::default()
                },
                parent: None,
                earlier_claim: &|| None,
                owner: "AzureCluster fern",
                owned_resources: &OwnedResources::default(),
            },
            context: 0,
            credential: self.credential,
            unmet_need: self.unmet_need,
            need_delays_updates: false,
            parent_revision: None,
            has_initial_skip: false,
            sharing: None,
        };
        let journal = Journal::open(&mut self.host, JOURNAL);
        let report = engine.run(&job, journal, &mut self.state).await?;
        Ok(report.map(|report| report.outcome))
    }

    /// One run that asks Azure, however recent the last report is.
    async fn step(&mut self, goal: Goal) -> Outcome {
        self.state.forget();
        self.run(goal).await.unwrap().unwrap()
    }

    /// Runs whenever the engine asks to be woken, for as long as Azure is working.
    async fn finish(&mut self, goal: Goal) -> Outcome {
        let runs = async {
            loop {
                match self.step(goal).await {
                    Outcome::Working(_) => tokio::time::sleep(self.wait()).await,
                    outcome => return outcome,
                }
            }
        };
        let outcome = tokio::time::timeout(Duration::from_secs(60), runs).await;
        outcome.expect("the engine is still working")
    }

    /// Loses all but the annotations.
    fn restart(&mut self) {
        (self.state, self.locks) = Default::default();
        self.client = client(&self.options);
    }

    /// How long it is until the engine wants to run again.
    fn wait(&self) -> Duration {
        self.host.wake.lock().unwrap() - Instant::now()
    }

    fn journal(&self) -> &Entry {
        &self.host.history.last().unwrap().1
    }

    fn events(&self) -> Vec<String> {
        self.host.events.lock().clone()
    }

    async fn calls(&self, filter: Filter) -> Vec<Call> {
        let requests = self.control.requests(filter).await.unwrap();
        requests.iter().map(|request| request.call).collect()
    }

    async fn requests(&self) -> Vec<Call> {
        self.calls(Filter::subscription(SUBSCRIPTION)).await
    }

    async fn writes(&self) -> Vec<Call> {
        self.calls(Filter::subscription(SUBSCRIPTION).writes())
            .await
    }

    async fn in_azure(&self) -> Option<Value> {
        self.control.get(&self.desired.id).await.unwrap()
    }

    async fn inject(&self, call: Call, effect: Effect) -> Injected {
        let filter = Filter::under(&self.desired.id).call(call);
        self.control.inject_once(filter, effect).await.unwrap()
    }

    /// Creates the resource as another client would.
    async fn put_with_tags(&self, tags: Value) -> Option<Value> {
        let mut body = self.desired.body.clone();
        body["tags"] = tags;
        self.control.put(&self.desired.id, body).await.unwrap();
        self.in_azure().await
    }
}

#[tokio::test]
async fn the_intention_to_create_is_saved_before_the_request() {
    let world = World::start().await.created().await;

    let (writes_before, intention) = &world.host.history[0];
    assert_eq!(*writes_before, 0);
    assert_eq!(intention.ownership.basis, Basis::Creating);
    assert!(intention.record.is_creating());

    assert_eq!(world.requests().await[..2], [Call::Get, Call::Put]);
    assert_eq!(world.writes().await, [Call::Put]);
    assert_eq!(world.in_azure().await.unwrap()["tags"], tags_of("fern"));
    let journal = world.journal();
    assert_eq!(journal.ownership.basis, Basis::Created);
    assert!(journal.operation.is_none() && !journal.record.is_unconfirmed());
    assert_eq!(world.events(), ["Creating"]);
}

#[tokio::test]
async fn a_resource_that_is_as_desired_is_not_written_again() {
    let mut world = World::start().await.created().await;
    let (requests, saves) = (world.requests().await.len(), world.host.history.len());

    assert_eq!(world.run(Goal::Write).await.unwrap(), None);
    assert_eq!(world.requests().await.len(), requests);
    assert!(world.wait() > SYNC_PERIOD / 2);

    world.restart();
    assert_eq!(world.step(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.requests().await[requests..], [Call::Get]);
    assert_eq!(world.host.history.len(), saves);
}

#[tokio::test]
async fn an_edit_is_written_at_once_and_keeps_what_others_have_added() {
    let mut world = World::start().await;
    world.desired.body["tags"]["old"] = json!("1");
    let mut world = world.created().await;
    let theirs = json!({"tags": {"theirs": "1"}});
    world.control.edit(&world.desired.id, theirs).await.unwrap();

    world.desired.body["tags"] = tags_of("fern");
    world.desired.body["tags"]["new"] = json!("1");
    assert!(world.run(Goal::Write).await.unwrap().is_some());
    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);

    let mut expected = world.desired.body["tags"].clone();
    expected["theirs"] = json!("1");
    assert_eq!(world.in_azure().await.unwrap()["tags"], expected);
    assert_eq!(world.writes().await, [Call::Put, Call::Put]);
    assert_eq!(world.events(), ["Creating", "Updating"]);
}

#[tokio::test]
async fn drift_is_corrected_if_the_policy_allows_it() {
    let mut world = World::start().await;
    world.desired.body["tags"]["stage"] = json!("live");
    let mut world = world.created().await;
    let drift = json!({"tags": {"stage": "test"}});
    world.control.edit(&world.desired.id, drift).await.unwrap();

    world.policy.update = UpdatePolicy::Create;
    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.writes().await, [Call::Put]);

    world.policy.update = UpdatePolicy::Converge;
    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.in_azure().await.unwrap()["tags"]["stage"], "live");
    assert_eq!(
        world.events(),
        ["Creating", "Updating", "drift", "DriftCorrected"]
    );
}

#[tokio::test]
async fn a_creation_waits_for_what_it_needs() {
    let mut world = World::start().await;
    world.unmet_need = Some("waiting for the network");
    let blocked = Outcome::Blocked("waiting for the network".to_owned());
    assert_eq!(world.step(Goal::Write).await, blocked);
    assert_eq!(world.run(Goal::Write).await.unwrap(), None);
    assert_eq!(world.writes().await, []);

    world.unmet_need = None;
    assert!(world.run(Goal::Write).await.unwrap().is_some());
    assert_eq!(world.writes().await, [Call::Put]);
}

#[tokio::test]
async fn a_restart_resumes_the_operation_in_the_journal() {
    let mut world = World::start_with_network().await;
    let held = world.inject(Call::Put, Effect::HoldOperation).await;
    let creating = Outcome::Working("Azure is creating the resource".to_owned());
    assert_eq!(world.step(Goal::Write).await, creating);
    assert!(world.journal().operation.is_some());

    world.restart();
    assert_eq!(world.step(Goal::Write).await, creating);
    assert_eq!(world.requests().await, [Call::Get, Call::Put, Call::Poll]);
    assert!(world.locks.take(&world.desired.id).is_none());

    held.finish().await.unwrap();
    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.writes().await, [Call::Put]);
    assert_eq!(world.journal().ownership.basis, Basis::Created);
    assert!(world.journal().operation.is_none());
    assert!(world.locks.take(&world.desired.id).is_some());
}

#[tokio::test]
async fn a_restart_before_the_operation_is_saved_sends_no_second_request() {
    let mut world = World::start_with_network().await;
    let held = world.inject(Call::Put, Effect::HoldOperation).await;
    world.host.fails_after_writes = Some(1);
    assert!(world.run(Goal::Write).await.is_err());
    assert!(world.journal().operation.is_none());

    world.host.fails_after_writes = None;
    world.restart();
    let outcome = world.step(Goal::Write).await;
    assert!(matches!(outcome, Outcome::Working(_)), "{outcome:?}");

    held.finish().await.unwrap();
    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.writes().await, [Call::Put]);
    assert_eq!(world.journal().ownership.basis, Basis::Created);
    assert!(!world.journal().record.is_unconfirmed());
}

#[tokio::test]
async fn a_resource_of_another_cluster_is_neither_written_nor_deleted() {
    let mut world = World::start().await;
    let before = world.put_with_tags(tags_of("moss")).await;

    let outcome = world.finish(Goal::Write).await;
    let names_owner = |text: &str| text.contains("belongs to Cluster team/moss");
    assert!(
        matches!(&outcome, Outcome::NameTaken(text) if names_owner(text)),
        "{outcome:?}"
    );
    let spared = Outcome::Spared(Spared::NotOurs);
    assert_eq!(world.finish(Goal::Delete).await, spared);

    assert_eq!(world.journal().ownership.basis, Basis::Foreign);
    assert_eq!(world.writes().await, []);
    assert_eq!(world.in_azure().await, before);
}

#[tokio::test]
async fn a_network_that_already_exists_is_used_and_left_as_it_is() {
    let mut world = World::start_with_network().await;
    let before = world.put_with_tags(json!({})).await;

    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    let spared = Outcome::Spared(Spared::NotOurs);
    assert_eq!(world.finish(Goal::Delete).await, spared);

    assert_eq!(world.writes().await, []);
    assert_eq!(world.in_azure().await, before);
}

#[tokio::test]
async fn nothing_is_sent_if_the_intention_cannot_be_saved() {
    let mut world = World::start().await;
    world.host.fails_after_writes = Some(0);
    assert!(matches!(world.run(Goal::Write).await, Err(Error::Other(_))));
    assert_eq!(world.writes().await, []);

    world.host.fails_after_writes = None;
    assert!(world.run(Goal::Write).await.unwrap().is_some());
    assert_eq!(world.writes().await, [Call::Put]);
}

#[tokio::test]
async fn no_update_or_deletion_rests_on_a_stale_object() {
    let mut world = World::start().await.created().await;
    world.desired.body["tags"]["new"] = json!("1");
    world.host.is_stale = true;
    for goal in [Goal::Write, Goal::Delete] {
        assert!(matches!(world.run(goal).await, Err(Error::Superseded)));
    }
    assert_eq!(world.writes().await, [Call::Put]);
}

#[tokio::test]
async fn a_refusal_is_reported_and_not_repeated_at_once() {
    for (status, code, severity, least_wait) in [
        (
            400,
            "PropertyChangeNotAllowed",
            Severity::Error,
            SYNC_PERIOD,
        ),
        (
            403,
            "AuthorizationFailed",
            Severity::Warning,
            Duration::from_secs(10),
        ),
    ] {
        let mut world = World::start().await;
        world.inject(Call::Put, Effect::refuse(status, code)).await;
        let Outcome::Failed(why) = world.step(Goal::Write).await else {
            panic!("{code} was not reported");
        };
        assert_eq!(why.reason, Reason::Azure(code.to_owned()));
        assert_eq!(why.severity, severity, "{code}");
        assert_eq!(world.journal().ownership.basis, Basis::Missing);

        assert!(world.wait() > least_wait, "{code}");
        assert_eq!(world.run(Goal::Write).await.unwrap(), None);
        assert_eq!(world.writes().await, [Call::Put]);
    }
}

#[tokio::test]
async fn a_failed_operation_is_reported_and_then_repaired() {
    let mut world = World::start_with_network().await;
    let failure = Effect::fail_operation("InternalServerError");
    world.inject(Call::Put, failure).await;
    let outcome = world.finish(Goal::Write).await;
    let reason = Reason::Azure("InternalServerError".to_owned());
    assert!(
        matches!(&outcome, Outcome::Failed(why) if why.reason == reason),
        "{outcome:?}"
    );
    assert!(world.journal().operation.is_none());

    assert_eq!(world.finish(Goal::Write).await, Outcome::Settled);
    assert_eq!(world.writes().await, [Call::Put, Call::Put]);
    let network = world.in_azure().await.unwrap();
    assert_eq!(network["properties"]["provisioningState"], "Succeeded");
}

#[tokio::test]
async fn a_deletion_is_sent_once_and_followed_across_a_restart() {
    let mut world = World::start_with_network().await.created().await;
    let held = world.inject(Call::Delete, Effect::HoldOperation).await;
    let deleting = Outcome::Working("Azure is deleting the resource".to_owned());
    assert_eq!(world.step(Goal::Delete).await, deleting);
    world.restart();
    assert_eq!(world.step(Goal::Delete).await, deleting);

    held.finish().await.unwrap();
    assert_eq!(world.finish(Goal::Delete).await, Outcome::Absent);
    assert_eq!(world.in_azure().await, None);
    assert_eq!(world.writes().await, [Call::Put, Call::Delete]);
    assert_eq!(world.events(), ["Creating", "Deleting"]);
}

#[tokio::test]
async fn one_404_does_not_end_a_deletion() {
    let mut world = World::start().await.created().await;
    let denial = Effect::refuse(404, "ResourceNotFound");
    world.inject(Call::Get, denial).await;

    assert_eq!(world.finish(Goal::Delete).await, Outcome::Absent);
    assert_eq!(world.in_azure().await, None);
    assert_eq!(world.writes().await, [Call::Put, Call::Delete]);
}

#[tokio::test]
async fn a_network_that_holds_a_subnet_of_another_is_not_deleted() {
    let mut world = World::start_with_network().await.created().await;
    let subnet = world.desired.id.child("subnets", "theirs").unwrap();
    let body = json!({"properties": {"addressPrefix": "10.1.0.0/24"}});
    world.control.put(&subnet, body).await.unwrap();

    let spared = Outcome::Spared(Spared::Holds(subnet));
    assert_eq!(world.finish(Goal::Delete).await, spared);
    assert_eq!(world.writes().await, [Call::Put]);
}

#[tokio::test]
async fn a_new_credential_brings_a_check_forward_which_may_wait() {
    let mut world = World::start().await.created().await;
    let before = world.requests().await.len();
    world.credential += 1;
    assert_eq!(
        world.run(Goal::Write).await.unwrap(),
        Some(Outcome::Settled)
    );
    assert_eq!(world.run(Goal::Write).await.unwrap(), None);
    assert_eq!(world.requests().await[before..], [Call::Get]);

    world.credential += 1;
    world
        .inject(Call::Get, Effect::Throttle { seconds: 30 })
        .await;
    assert_eq!(world.run(Goal::Write).await.unwrap(), None);
    assert!(world.state.is_settled() && world.state.is_queued());
}

#[tokio::test]
async fn a_resource_that_stays_busy_is_in_the_end_read_once_in_a_period() {
    let mut world = World::start().await.created().await;
    let busy = json!({"properties": {"provisioningState": "Updating"}});
    world.control.edit(&world.desired.id, busy).await.unwrap();
    assert!(matches!(world.step(Goal::Write).await, Outcome::Working(_)));
    assert!(world.wait() < SYNC_PERIOD / 100);

    let (fingerprint, _) = world.state.last.unwrap();
    world.state.last = Some((fingerprint, Instant::now()));
    world.state.working_since = Some(Instant::now() - SYNC_PERIOD * 5);
    world.run(Goal::Write).await.unwrap();
    assert!(world.wait() > SYNC_PERIOD * 9 / 10);

    // An edit that waits for the end makes that matter again.
    world.desired.body["tags"]["team"] = "blue".into();
    world.run(Goal::Write).await.unwrap();
    assert!(world.wait() < SYNC_PERIOD / 100);
}
