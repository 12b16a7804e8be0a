//! One run of a scenario, with its faults and the checks after each phase.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use capz_harness::{CLUSTER, World, patience};
use capz_simulator::{Call, Exchange};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::azure::{self, Trap};
use crate::kinds;
use crate::point::{Fault, Point, Write};
use crate::proxy::{Hit, NamespaceState};
use crate::queue::{FaultQueue, RunReport};
use crate::scenarios::{Phase, Scenario};
use crate::shared_manager::{Action, Worker};
use crate::state::State;

/// The state is read only once the manager has not written for this long, which is longer than its poll
/// interval. That only saves requests: no check relies on it.
const QUIET_TIME: Duration = Duration::from_millis(400);

/// In a packed sweep, how many writes to Kubernetes pass between a fault and the next one there.
const GAP: usize = 4;
/// More writes than this in one run are a loop.
const MAX_WRITES: usize = 1000;

/// What one phase of a clean run did.
pub(crate) struct Recorded {
    pub(crate) name: &'static str,
    pub(crate) can_be_undone: bool,
    pub(crate) writes: Vec<Write>,
    pub(crate) state: State,
    /// Each creation and deletion in Azure or Kubernetes.
    effects: Vec<String>,
}

/// An attempt to inject one fault in a phase.
struct Attempt<'a> {
    phase: &'a Phase,
    goal: &'a State,
    /// The phase's previous fault. Without one, the phase is yet to begin.
    last: Option<Fault>,
}

pub(crate) struct Run<'a> {
    worker: &'a Worker,
    scenario: Scenario,
    world: World<()>,
    proxy_state: Arc<Mutex<NamespaceState>>,
    /// The IDs of what was in Azure before the scenario began.
    borrowed: Vec<String>,
    /// The number of the last write to Azure that a phase has accounted for.
    seen: u64,
}

impl<'a> Run<'a> {
    pub(crate) async fn new(worker: &'a Worker, scenario: Scenario) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!(
            "{}-run{}",
            scenario.name(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let proxy_state = worker.proxy.namespace_state(&namespace);
        let world = World::in_sandbox(worker.sandbox.clone(), worker.log.clone(), namespace).await;
        scenario.prepare(&world).await;
        let borrowed = world.resources().await;
        Self {
            worker,
            scenario,
            world,
            proxy_state,
            borrowed,
            seen: 0,
        }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.world.namespace
    }

    /// A run without faults.
    pub(crate) async fn record(mut self) -> Vec<Recorded> {
        let mut recorded: Vec<Recorded> = Vec::new();
        let phases = self.scenario.phases(&self.world);
        for (index, phase) in phases.iter().enumerate() {
            self.proxy_state.lock().writes.clear();
            self.begin(phase).await;
            let state = self.until_outcome(phase).await;
            let writes = self.proxy_state.lock().writes.clone();
            let requests = self.requests().await;
            recorded.push(Recorded {
                name: phase.name,
                can_be_undone: phase.undo.is_some(),
                effects: self.effects(&requests),
                writes: [azure::writes(&self.world, &requests), writes].concat(),
                state,
            });
            let closed = self
                .close(&recorded[index].state, index + 2 == phases.len())
                .await;
            closed
                .unwrap_or_else(|problem| panic!("{} {}: {problem}", self.namespace(), phase.name));
        }
        assert_eq!(
            self.world.resources().await,
            self.borrowed,
            "a clean run leaks"
        );
        self.clean_up().await;
        let states = Vec::from_iter(recorded.iter().map(|phase| phase.state.clone()));
        for phase in &mut recorded {
            states.iter().for_each(|other| phase.state.cover(other));
        }
        recorded
    }

    async fn until_outcome(&self, phase: &Phase) -> State {
        let look = async || {
            self.until_writes_pause().await;
            let written = self.proxy_state.lock().kinds.clone();
            let state = State::at_rest(&self.world, &written).await?;
            let holds = |(path, value): &(&str, _)| state.find(path) == *value;
            phase.outcome.iter().all(holds).then_some(state)
        };
        let what = format!("the phase {} to end", phase.name);
        let rest = async || {
            let first = look().await?;
            self.worker.request(Action::Idle).await;
            let is_same = first.difference(&self.world, &mut 0).await.is_none();
            is_same.then_some(first)
        };
        self.world.until_some(&what, rest).await
    }

    /// A run that injects those of the queue's points that it reaches.
    pub(crate) async fn run_with_faults(
        &mut self,
        clean: &[Recorded],
        queue: &Arc<Mutex<FaultQueue>>,
        report: &mut RunReport,
    ) -> Result<(), String> {
        let (phases, last) = (self.scenario.phases(&self.world), clean.len() - 1);
        let mut index = 0;
        loop {
            let phase = &phases[index];
            let in_phase = |problem| format!("{}: {problem}", phase.name);
            let fault = self
                .inject(phase, &clean[index].state, queue, report)
                .await
                .map_err(in_phase)?;
            let is_reverted = fault == Some(Fault::Reverted);
            // Reverting the first phase deletes the cluster.
            let goal = match is_reverted {
                true => index.checked_sub(1).unwrap_or(last),
                false => index,
            };
            if is_reverted {
                self.settle(&clean[goal].state).await.map_err(in_phase)?;
            }
            let requests = self.requests().await;
            // What is left to delete depends on how far the scenario has come.
            let allows_deletions = is_reverted || index == last;
            self.check_effects(&requests, &clean[index], allows_deletions)
                .map_err(in_phase)?;
            // Once the Cluster is gone, a new manager would have nothing to reconcile.
            self.close(&clean[goal].state, fault.is_some() && goal != last)
                .await
                .map_err(in_phase)?;
            if goal == last {
                self.clean_up().await;
                return Ok(());
            }
            // The deletion always follows: only that shows what the manager has lost track of.
            let has_more = phases[index + 1..]
                .iter()
                .any(|later| queue.lock().has(self.scenario, later.name));
            index = if has_more && !is_reverted {
                index + 1
            } else {
                last
            };
        }
    }

    async fn begin(&self, phase: &Phase) {
        for edit in &phase.edits {
            edit.make(&self.world).await;
        }
        self.proxy_state.lock().last_activity = Some(Instant::now());
    }

    /// Runs a phase until its faults are injected or its goal is reached. Returns the last fault.
    async fn inject(
        &self,
        phase: &Phase,
        goal: &State,
        queue: &Arc<Mutex<FaultQueue>>,
        report: &mut RunReport,
    ) -> Result<Option<Fault>, String> {
        self.proxy_state.lock().writes.clear();
        let mut last = None;
        loop {
            let attempt = Attempt { phase, goal, last };
            let requests = azure::writes(&self.world, &self.requests().await);
            let made = |point: &Point| {
                requests
                    .iter()
                    .filter(|it| it.what == point.write.what)
                    .count()
            };
            let is_ahead = |point: &Point| {
                point.write.azure.is_some()
                    && made(point) < point.write.nth
                    && may_follow(last, point)
            };
            // A point at Azure must be set up in advance. One at Kubernetes goes to the first run that
            // reaches it, so that no run is wasted.
            let in_azure = queue.lock().take(self.scenario, phase.name, is_ahead);
            let met = match in_azure {
                Some(point) => self.in_azure(&attempt, made(&point), point, report).await?,
                None => self.in_kubernetes(&attempt, queue.clone(), report).await?,
            };
            self.proxy_state.lock().last_activity = Some(Instant::now());
            if met.is_none() {
                return Ok(last);
            }
            last = met;
            if met == Some(Fault::Reverted) {
                return Ok(last);
            }
            if !queue.lock().is_packed {
                return self.settle(goal).await.map(|()| last);
            }
        }
    }

    async fn in_azure(
        &self,
        attempt: &Attempt<'_>,
        made: usize,
        point: Point,
        report: &mut RunReport,
    ) -> Result<Option<Fault>, String> {
        let trap = Trap::set(&self.world, point, made).await;
        let point = &trap.point;
        if attempt.last.is_none() {
            self.begin(attempt.phase).await;
        }
        tokio::select! {
            () = trap.triggered() => {}
            settled = self.settle(attempt.goal) => {
                trap.release().await;
                report.missed.push(point.clone());
                return settled.map(|()| None);
            }
        }
        let stored = self.proxy_state.lock().writes.len();
        self.proxy_state.lock().injected_at = stored;
        self.undo_for(point, attempt.phase).await;
        match trap.inject(&self.world, self.worker).await {
            true => report.injected.push(point.clone()),
            false => report.inapplicable.push(point.clone()),
        }
        Ok(Some(point.fault))
    }

    async fn in_kubernetes(
        &self,
        attempt: &Attempt<'_>,
        queue: Arc<Mutex<FaultQueue>>,
        report: &mut RunReport,
    ) -> Result<Option<Fault>, String> {
        let (scenario, phase, last) = (self.scenario, attempt.phase.name, attempt.last);
        let choose = move |write: &Write, is_stored| {
            queue.lock().take(scenario, phase, |point| {
                point.write == *write
                    && point.fault.follows_the_write() == is_stored
                    && may_follow(last, point)
            })
        };
        let (trigger, mut triggered) = oneshot::channel::<Hit>();
        {
            let mut state = self.proxy_state.lock();
            state.trap = Some((Box::new(choose), trigger));
            state.min_writes = last.map_or(0, |_| state.injected_at + GAP);
        }
        if last.is_none() {
            self.begin(attempt.phase).await;
        }
        let hit = tokio::select! {
            hit = &mut triggered => hit.unwrap(),
            settled = self.settle(attempt.goal) => {
                self.proxy_state.lock().trap = None;
                match triggered.await {
                    Ok(hit) => hit,
                    Err(_) => return settled.map(|()| None),
                }
            }
        };
        report.injected.push(hit.point.clone());
        self.undo_for(&hit.point, attempt.phase).await;
        match hit.point.fault {
            fault if fault.is_death() => self.worker.request(Action::Kill).await,
            Fault::ApiServerRestarts => self.worker.request(Action::RestartApiServer).await,
            _ => {}
        }
        Ok(Some(hit.point.fault))
    }

    async fn undo_for(&self, point: &Point, phase: &Phase) {
        if let Some(undo) = phase
            .undo
            .as_ref()
            .filter(|_| point.fault == Fault::Reverted)
        {
            undo.make(&self.world).await;
        }
    }

    async fn until_writes_pause(&self) {
        let activity = || self.proxy_state.lock().last_activity;
        while let Some(left) = activity().and_then(|at| QUIET_TIME.checked_sub(at.elapsed()))
            && self.proxy_state.lock().sent.len() <= MAX_WRITES
        {
            sleep(left).await;
        }
    }

    /// Waits until the state equals `goal`, without help from the periodic check for drift.
    async fn settle(&self, goal: &State) -> Result<(), String> {
        let (started, mut next_source) = (Instant::now(), 0);
        loop {
            self.until_writes_pause().await;
            let activity = self.proxy_state.lock().last_activity;
            match goal.difference(&self.world, &mut next_source).await {
                None if self.proxy_state.lock().last_activity == activity => return Ok(()),
                // Time out only once no run writes any more, since until then the machine may just be
                // slow.
                Some(difference)
                    if self.worker.proxy.silence().min(started.elapsed()) > patience() =>
                {
                    return Err(format!("it does not end as the clean run\n{difference}"));
                }
                _ if self.proxy_state.lock().sent.len() > MAX_WRITES => {
                    return Err("the manager never stops writing".to_owned());
                }
                _ => sleep((started.elapsed() / 3).clamp(QUIET_TIME, 10 * QUIET_TIME)).await,
            }
        }
    }

    /// The writes to Azure since the last phase, refused ones too.
    async fn requests(&self) -> Vec<Exchange> {
        self.world
            .requests(self.world.filter().writes().after(self.seen))
            .await
    }

    fn effects(&self, requests: &[Exchange]) -> Vec<String> {
        let in_azure = requests.iter().zip(azure::writes(&self.world, requests));
        let in_azure = in_azure.filter(|(request, _)| match request.call {
            Call::Delete => request.status < 300,
            _ => request.status == 201,
        });
        let mut in_kubernetes = self.proxy_state.lock().writes.clone();
        in_kubernetes.retain(|write| !write.what.starts_with("PATCH"));
        let writes = in_azure.map(|(_, write)| write).chain(in_kubernetes);
        writes.map(|write| write.what).collect()
    }

    /// Checks that nothing was created more often than in the clean run, or deleted that was kept there.
    fn check_effects(
        &self,
        requests: &[Exchange],
        clean: &Recorded,
        allows_deletions: bool,
    ) -> Result<(), String> {
        let effects = self.effects(requests);
        for effect in &effects {
            let [now, then] =
                [&effects, &clean.effects].map(|all| all.iter().filter(|it| *it == effect).count());
            let is_fine = match effect.starts_with("DELETE") {
                true => allows_deletions || then > 0,
                false => now <= then,
            };
            if !is_fine {
                return Err(format!(
                    "{effect} took effect {now} times, and in the clean run {then} times"
                ));
            }
        }
        Ok(())
    }

    /// Checks that nothing borrowed was written. With `checks_quiet`, also starts a new manager, which
    /// has no cached state and so compares everything with Azure. It must write nothing to Azure or
    /// Kubernetes, except that it may refresh the status of each ASO object once.
    async fn close(&mut self, goal: &State, checks_quiet: bool) -> Result<(), String> {
        let requests = self.requests().await;
        let is_borrowed = |id: &str| self.borrowed.iter().any(|it| it.eq_ignore_ascii_case(id));
        if let Some(request) = requests.iter().find(|request| is_borrowed(&request.id)) {
            return Err(format!(
                "{:?} of {}, which is borrowed",
                request.call, request.id
            ));
        }
        self.seen = requests.last().map_or(self.seen, |last| last.number);
        if !checks_quiet {
            return Ok(());
        }

        self.proxy_state.lock().sent.clear();
        self.worker.request(Action::Restart).await;
        let sent = std::mem::take(&mut self.proxy_state.lock().sent);
        let own = sent
            .iter()
            .filter(|(process, _)| *process == self.worker.proxy.process());
        let mut late = Vec::from_iter(own.map(|(_, what)| what.clone()));
        for what in BTreeSet::from_iter(late.clone())
            .iter()
            .filter(|what| is_aso_status(what))
        {
            late.remove(late.iter().position(|it| it == what).unwrap());
        }
        late.extend(
            azure::writes(&self.world, &self.requests().await)
                .into_iter()
                .map(|write| write.what),
        );
        if !late.is_empty() {
            return Err(format!("writes after settling: {late:?}"));
        }
        // Neither such a refresh nor the old manager's retry of a stored write may change the state.
        if !sent.is_empty()
            && let Some(difference) = goal.difference(&self.world, &mut 0).await
        {
            return Err(format!("it changed after settling\n{difference}"));
        }
        Ok(())
    }

    /// Deletes the run's remaining objects, which every later manager would have to list.
    async fn clean_up(&self) {
        self.world.delete("AzureClusterIdentity", CLUSTER).await;
        let secrets = self.world.api("Secret").await;
        let all = secrets
            .delete_collection(&Default::default(), &Default::default())
            .await;
        all.unwrap();
    }
}

fn is_aso_status(what: &str) -> bool {
    let plural = what.split([' ', '/']).nth(1);
    what.ends_with("/status") && plural.is_some_and(kinds::is_aso_kind)
}

/// A kill never follows another fault: the restart could hide bad state in the manager's memory.
fn may_follow(last: Option<Fault>, point: &Point) -> bool {
    last.is_none_or(Fault::is_death) || !point.fault.is_death()
}
