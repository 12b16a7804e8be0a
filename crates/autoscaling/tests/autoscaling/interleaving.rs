//! The autoscaler, a user, handovers and restarts, in an order that a seed decides.

use std::collections::BTreeSet;

use fastrand::Rng;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::openshift;
use crate::support::samples::machine_set;
use crate::support::*;

const ROUNDS: usize = 8;
const APIS: [&str; 2] = ["MachineAPI", "ClusterAPI"];

struct Scenario<'a> {
    world: &'a World,
    admin: Actor,
    autoscaler: Actor,
    set: String,
    random: Rng,
    log: Vec<String>,
    /// Every Machine that was ever seen, and those that the autoscaler has marked.
    seen: BTreeSet<String>,
    marked: BTreeSet<String>,
    /// The last value of the label that the user sets.
    edit: Option<String>,
}

/// The counts that were accepted in one round.
#[derive(Default)]
struct Requests {
    /// The sum of the autoscaler's changes, and its last count.
    autoscaler: Option<(i64, i64)>,
    user: Option<i64>,
}

#[tokio::test]
async fn the_halves_converge_and_only_marked_machines_are_removed() {
    let world = openshift().await;
    let seeds = std::env::var("CAPZ_TEST_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut scenario = Scenario {
            world: &world,
            admin: world.admin(),
            autoscaler: world.autoscaler(),
            set: format!("seed{seed}"),
            random: Rng::with_seed(seed),
            log: Vec::new(),
            seen: BTreeSet::new(),
            marked: BTreeSet::new(),
            edit: None,
        };
        scenario
            .admin
            .create(MAPI_SET, &scenario.set, machine_set(&scenario.set, 3))
            .await
            .unwrap();
        let mut count = scenario.converge().await;
        for _ in 0..ROUNDS {
            count = scenario.round(count).await;
        }
    }
}

impl Scenario<'_> {
    /// Makes several changes without waiting in between. Returns the count on which the halves settle.
    async fn round(&mut self, before: i64) -> i64 {
        // The clusterapi provider writes to one half, and the openshift provider to either.
        let half = if self.random.u8(..3) == 0 {
            (MAPI_SET, MAPI_MACHINE)
        } else {
            (CAPI_SET, CAPI_MACHINE)
        };
        let (mut requests, mut is_stopped) = (Requests::default(), false);
        for _ in 0..self.random.u8(2..7) {
            let what = match self.random.u8(..12) {
                0 | 1 => self.autoscale(half, 1, &mut requests).await,
                2..=5 => self.autoscale(half, -1, &mut requests).await,
                6 => self.edit(&mut requests).await,
                7 | 8 => self.ask_for_handover().await,
                9 => {
                    self.world.stop().await;
                    is_stopped = true;
                    "stop".to_owned()
                }
                _ => {
                    self.world.restart();
                    is_stopped = false;
                    "restart".to_owned()
                }
            };
            self.log.push(what);
        }
        if is_stopped {
            self.world.restart();
        }

        let after = self.converge().await;
        self.log.push(format!("settled on {after}"));
        let is_right = match (requests.autoscaler, requests.user) {
            (None, None) => after == before,
            (Some((change, _)), None) => after == before + change,
            (None, Some(count)) => after == count,
            (Some((_, asked)), Some(count)) => after == asked || after == count,
        };
        assert!(is_right, "{}: {:#?}", self.set, self.log);
        after
    }

    async fn autoscale(
        &mut self,
        (sets, machines): (Kind, Kind),
        change: i64,
        requests: &mut Requests,
    ) -> String {
        let count = replicas(&self.admin.get(sets, &self.set).await);
        let mut victim = None;
        if change < 0 {
            let all = self.autoscaler.list(machines, &self.set).await;
            self.seen
                .extend(all.iter().map(|machine| name(machine).to_owned()));
            let idle: Vec<_> = all
                .iter()
                .map(name)
                .filter(|name| !self.marked.contains(*name))
                .collect();
            let Some(chosen) = self.random.choice(idle).filter(|_| count > 1) else {
                return "nothing to remove".to_owned();
            };
            self.marked.insert(chosen.to_owned());
            if let Err(refusal) = self.autoscaler.mark(machines, chosen, true).await {
                return format!("mark {chosen}: {refusal}");
            }
            victim = Some(chosen.to_owned());
        }
        let is_accepted = resize(&self.autoscaler, sets, &self.set, count, count + change).await;
        if is_accepted {
            let sum = requests.autoscaler.map_or(0, |(sum, _)| sum);
            requests.autoscaler = Some((sum + change, count + change));
        } else if let Some(victim) = &victim {
            let _ = self.autoscaler.mark(machines, victim, false).await;
        }
        format!(
            "autoscaler in {}: {count}{change:+}, {victim:?}, accepted {is_accepted}",
            sets.namespace
        )
    }

    /// Adds a machine and changes a label, on the half that the user takes to be authoritative.
    async fn edit(&mut self, requests: &mut Requests) -> String {
        let active = self.admin.get(MAPI_SET, &self.set).await["status"]["authoritativeAPI"].take();
        let sets = if active == APIS[1] {
            CAPI_SET
        } else {
            MAPI_SET
        };
        let count = replicas(&self.admin.get(sets, &self.set).await);
        let is_accepted = resize(&self.admin, sets, &self.set, count, count + 1).await;
        if is_accepted {
            requests.user = Some(count + 1);
        }
        let value = format!("edit{}", self.log.len());
        let label = json!({"spec": {"template": {"metadata": {"labels": {"edit": value}}}}});
        // Once a handover is requested, the policy's stale cache may admit an edit that is then lost.
        let is_calm =
            self.admin.get(MAPI_SET, &self.set).await["spec"]["authoritativeAPI"] == active;
        if is_calm && self.admin.patch(sets, &self.set, label).await.is_ok() {
            self.edit = Some(value);
        }
        format!(
            "user in {}: {count}+1, accepted {is_accepted}",
            sets.namespace
        )
    }

    /// Requests a handover of the set, or of one of its Machines that has a VM.
    async fn ask_for_handover(&mut self) -> String {
        let mut machines = self.admin.list(MAPI_MACHINE, &self.set).await;
        machines.retain(|machine| machine["spec"]["providerID"].is_string());
        let (kind, object) = match self
            .random
            .choice(machines)
            .filter(|_| self.random.u8(..3) == 0)
        {
            Some(machine) => (MAPI_MACHINE, machine),
            None => (MAPI_SET, self.admin.get(MAPI_SET, &self.set).await),
        };
        let to = APIS[usize::from(object["spec"]["authoritativeAPI"] == APIS[0])];
        let outcome = self
            .admin
            .patch(
                kind,
                name(&object),
                json!({"spec": {"authoritativeAPI": to}}),
            )
            .await;
        format!("hand {} to {to}: {outcome:?}", name(&object))
    }

    async fn converge(&mut self) -> i64 {
        let (admin, set) = (&self.admin, &self.set);
        let (count, machines) = until(async || {
            let halves = async || {
                [
                    admin.get(MAPI_SET, set).await,
                    admin.get(CAPI_SET, set).await,
                ]
            };
            let sets = halves().await;
            let [own, twins] = [
                admin.list(MAPI_MACHINE, set).await,
                admin.list(CAPI_MACHINE, set).await,
            ];
            let is_synced =
                |object: &Value| is_settled(object, text(&object["spec"]["authoritativeAPI"]));
            let is_staying = |machine: &Value| machine["metadata"]["deletionTimestamp"].is_null();
            let count = replicas(&sets[0]);
            let edit = |set: &Value| {
                set["spec"]["template"]["metadata"]["labels"]["edit"] == json!(self.edit)
            };
            let checks = [
                sets.iter()
                    .all(|half| replicas(half) == count && edit(half)),
                sets[..1].iter().chain(&own).all(is_synced),
                own.len() as i64 == count && own.iter().map(name).eq(twins.iter().map(name)),
                own.iter().chain(&twins).all(is_staying),
                own.iter().zip(&twins).all(|(a, b)| {
                    annotation(a, MAPI_MARK).is_null() == annotation(b, CAPI_MARK).is_null()
                }),
                // The sync needs this record to tell the next round's first write from a stale mirror.
                sets.iter().any(|half| {
                    half["metadata"]["annotations"]
                        .to_string()
                        .contains(&format!(r#"\"value\":{count}"#))
                }),
                sets == halves().await,
            ];
            let status = &sets[0]["status"];
            checks
                .iter()
                .all(|holds| *holds)
                .then_some((count, own))
                .ok_or(format!("{set}: {checks:?} {status} after {:#?}", self.log))
        })
        .await;

        let now: BTreeSet<_> = machines
            .iter()
            .map(|machine| name(machine).to_owned())
            .collect();
        let lost: Vec<_> = self
            .seen
            .difference(&now)
            .filter(|name| !self.marked.contains(*name))
            .collect();
        assert!(
            lost.is_empty(),
            "{set} lost unmarked {lost:?}: {:#?}",
            self.log
        );
        // A mark that was withdrawn or taken back protects its Machine again.
        let still = machines
            .iter()
            .filter(|machine| annotation(machine, MAPI_MARK).is_string());
        (self.marked, self.seen) = (still.map(|machine| name(machine).to_owned()).collect(), now);
        count
    }
}

fn replicas(set: &Value) -> i64 {
    set["spec"]["replicas"].as_i64().unwrap_or(-1)
}

/// Writes `/scale` only if the count is still `from`, so that the test knows each request's effect.
async fn resize(actor: &Actor, sets: Kind, set: &str, from: i64, to: i64) -> bool {
    let steps = json!([
        {"op": "test", "path": "/spec/replicas", "value": from},
        {"op": "replace", "path": "/spec/replicas", "value": to},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(steps).unwrap());
    actor
        .api(sets)
        .patch_scale(set, &PatchParams::default(), &patch)
        .await
        .is_ok()
}
