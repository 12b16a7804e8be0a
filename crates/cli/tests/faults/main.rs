//! The fault sweep: a clean run of each scenario, and then the same again with a fault at a write.
//! docs/faults.md has the method and the variables.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod azure;
mod kinds;
mod point;
mod proxy;
mod queue;
mod run;
mod scenarios;
mod selection;
mod shared_manager;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::env::var;
use std::fs::OpenOptions;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use point::Point;
use queue::{FaultQueue, RunReport};
use run::{Recorded, Run};
use scenarios::Scenario;
use shared_manager::{SharedManager, Worker};

/// How many runs share the manager at a time.
const WORKERS: usize = 30;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_fault_ends_as_the_clean_run_does() {
    let wanted = var("CAPZ_FAULTS").ok();
    let starts = Vec::from_iter(wanted.iter().flat_map(|wanted| wanted.split(';')));
    let is_wanted = |scenario: &Scenario| {
        let fits = |start: &&str| *start == "all" || start.starts_with(scenario.name());
        starts.is_empty() || starts.iter().any(fits)
    };
    let scenarios = Vec::from_iter(Scenario::ALL.into_iter().filter(is_wanted));
    assert!(!scenarios.is_empty(), "CAPZ_FAULTS names no scenario");

    let mut manager = SharedManager::start().await;
    let record = async |number: usize, worker: Worker| {
        let scenario = scenarios[number];
        (scenario, Run::new(&worker, scenario).await.record().await)
    };
    let clean = BTreeMap::from_iter(manager.run_workers(scenarios.len(), record).await);
    let candidates = Vec::from_iter(
        clean
            .iter()
            .flat_map(|(scenario, clean)| selection::candidates(*scenario, clean)),
    );
    let seed = var("CAPZ_FAULTS_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut queue = FaultQueue::default();
    queue.is_packed = var("CAPZ_FAULTS_PACKED").is_ok();
    queue.pending = match starts.as_slice() {
        [] => selection::sample(candidates, seed),
        // Whole scenarios.
        starts if starts.iter().all(|start| !start.contains(' ')) => {
            selection::full(candidates, seed)
        }
        starts => selection::named(&candidates, starts.iter().copied()),
    };
    describe(&clean, &queue.pending);
    // Timing decides whether some writes are made. The sample leaves those out, so it must reach all.
    let may_be_unreached = if starts.is_empty() {
        0
    } else {
        queue.pending.len() / 20
    };
    if let Ok(path) = var("CAPZ_FAULTS_RECORD") {
        resume(&mut queue, &path);
    }

    // The points of a replay must all be in one run, so it has one worker.
    let is_replay = starts.iter().any(|start| start.contains('#'));
    let workers = if is_replay { 1 } else { WORKERS };
    let mut stages = vec![std::mem::take(&mut queue.pending)];
    if !is_replay && !starts.is_empty() {
        // A kill waits for every other run, including the back-offs that other faults cause, so kills
        // come last.
        let (deaths, others) = stages
            .remove(0)
            .into_iter()
            .partition(|point| point.fault.is_death());
        stages = vec![others, deaths];
    }
    let queue = Arc::new(Mutex::new(queue));
    for points in stages {
        queue.lock().start_stage(points);
        let worker = async |_, worker| work(&worker, &clean, &queue).await;
        manager.run_workers(workers, worker).await;
    }
    assert_passed(&queue.lock(), may_be_unreached);
}

async fn work(
    worker: &Worker,
    clean: &BTreeMap<Scenario, Vec<Recorded>>,
    queue: &Arc<Mutex<FaultQueue>>,
) {
    let next = || queue.lock().begin();
    while let Some(scenario) = next() {
        let (mut run, mut report) = (Run::new(worker, scenario).await, RunReport::default());
        let faulted = AssertUnwindSafe(run.run_with_faults(&clean[&scenario], queue, &mut report));
        let outcome = faulted.catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err("the run panicked".to_owned()));
        let place = |problem| {
            format!(
                "{}, {problem}\n  log: {}",
                run.namespace(),
                worker.log.display()
            )
        };
        queue.lock().end(scenario, report, outcome.map_err(place));
    }
}

/// Skips the points that the file lists, and records further ones in it.
fn resume(queue: &mut FaultQueue, path: &str) {
    let file = OpenOptions::new().create(true).append(true).open(path);
    queue.record = Some(file.unwrap());
    let text = std::fs::read_to_string(path).unwrap();
    let done = BTreeSet::from_iter(
        text.lines()
            .filter_map(|line| Some(line.split_once(' ')?.1)),
    );
    queue
        .pending
        .retain(|point| !done.contains(point.to_string().as_str()));
    println!(
        "{path} has {} points; {} are left",
        done.len(),
        queue.pending.len()
    );
}

fn describe(clean: &BTreeMap<Scenario, Vec<Recorded>>, points: &[Point]) {
    for (scenario, phases) in clean {
        for Recorded { name, writes, .. } in phases {
            let in_azure = writes.iter().filter(|write| write.azure.is_some()).count();
            let own = points
                .iter()
                .filter(|point| (point.scenario, point.phase) == (scenario.name(), name));
            println!(
                "{} {name}: {in_azure} writes to Azure, {} to Kubernetes, {} points",
                scenario.name(),
                writes.len() - in_azure,
                own.count()
            );
        }
    }
}

fn assert_passed(queue: &FaultQueue, may_be_unreached: usize) {
    let unreached = Vec::from_iter(queue.pending.iter().chain(&queue.missed));
    unreached
        .iter()
        .for_each(|point| println!("never reached: {point}"));
    let failed: usize = queue.failures.iter().map(|(points, _)| points.len()).sum();
    println!(
        "{} points passed, {failed} were in {} runs that failed, {} were never reached, and {} need an operation where there is none",
        queue.passed.len(),
        queue.failures.len(),
        unreached.len(),
        queue.inapplicable.len(),
    );
    let failures = queue
        .failures
        .iter()
        .map(|(points, problem)| queue.explain(points, problem));
    assert!(queue.failures.is_empty(), "{}", String::from_iter(failures));
    assert!(
        unreached.len() <= may_be_unreached,
        "{} points were never reached, and at most {may_be_unreached} may be",
        unreached.len()
    );
}
