//! The fault sweep: a clean run of each story, and then the same again with a fault at a write.
//! docs/faults.md has the method and the variables.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod agenda;
mod azure;
mod choice;
mod crew;
#[path = "../harness/mod.rs"]
mod harness;
mod kinds;
mod point;
mod proxy;
mod run;
mod state;
mod stories;

use std::collections::{BTreeMap, BTreeSet};
use std::env::var;
use std::fs::OpenOptions;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use agenda::{Agenda, Tally};
use crew::{Crew, Hand};
use point::Point;
use run::{Recorded, Run};
use stories::Story;

/// How many runs share the manager at a time.
const HANDS: usize = 30;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_fault_ends_as_the_clean_run_does() {
    let wanted = var("CAPZ_FAULTS").ok();
    let starts = Vec::from_iter(wanted.iter().flat_map(|wanted| wanted.split(';')));
    let is_wanted = |story: &Story| {
        let fits = |start: &&str| *start == "all" || start.starts_with(story.name());
        starts.is_empty() || starts.iter().any(fits)
    };
    let stories = Vec::from_iter(Story::ALL.into_iter().filter(is_wanted));
    assert!(!stories.is_empty(), "CAPZ_FAULTS names no story");

    let mut crew = Crew::start().await;
    let record = async |number: usize, hand: Hand| {
        let story = stories[number];
        (story, Run::new(&hand, story).await.record().await)
    };
    let clean = BTreeMap::from_iter(crew.employ(stories.len(), record).await);
    let offered = Vec::from_iter(
        clean
            .iter()
            .flat_map(|(story, clean)| choice::offered(*story, clean)),
    );
    let seed = var("CAPZ_FAULTS_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut agenda = Agenda::default();
    agenda.is_packed = var("CAPZ_FAULTS_PACKED").is_ok();
    agenda.pending = match starts.as_slice() {
        [] => choice::sample(offered, seed),
        // Whole stories.
        starts if starts.iter().all(|start| !start.contains(' ')) => choice::full(offered, seed),
        starts => choice::named(&offered, starts.iter().copied()),
    };
    describe(&clean, &agenda.pending);
    // Timing decides whether some writes are made. In a sample, a few of those are a large part.
    let may_be_unreached = match agenda.pending.len() {
        points if starts.is_empty() => (points - 1) / 2,
        points => points / 20,
    };
    if let Ok(path) = var("CAPZ_FAULTS_RECORD") {
        resume(&mut agenda, &path);
    }

    // The points of a replay belong in one run, and a sample is to take few.
    let is_replay = starts.iter().any(|start| start.contains('#'));
    let hands = if is_replay { 1 } else { HANDS };
    let mut stages = vec![std::mem::take(&mut agenda.pending)];
    if !is_replay && !starts.is_empty() {
        // A death must wait for every other run, so it would wait out each of their back-offs.
        let (deaths, others) = stages
            .remove(0)
            .into_iter()
            .partition(|point| point.fault.is_death());
        stages = vec![others, deaths];
    }
    let agenda = Arc::new(Mutex::new(agenda));
    for points in stages {
        agenda.lock().open(points);
        let hand = async |_, hand| work(&hand, &clean, &agenda).await;
        crew.employ(hands, hand).await;
    }
    conclude(&agenda.lock(), may_be_unreached);
}

async fn work(hand: &Hand, clean: &BTreeMap<Story, Vec<Recorded>>, agenda: &Arc<Mutex<Agenda>>) {
    let next = || agenda.lock().begin();
    while let Some(story) = next() {
        let (mut run, mut tally) = (Run::new(hand, story).await, Tally::default());
        let disturbed = AssertUnwindSafe(run.disturb(&clean[&story], agenda, &mut tally));
        let outcome = disturbed.catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Err("the run panicked".to_owned()));
        let place = |problem| {
            format!(
                "{}, {problem}\n  log: {}",
                run.namespace(),
                hand.log.display()
            )
        };
        agenda.lock().end(story, tally, outcome.map_err(place));
    }
}

/// Leaves out the points that the file has, and has further ones added to it.
fn resume(agenda: &mut Agenda, path: &str) {
    let file = OpenOptions::new().create(true).append(true).open(path);
    agenda.record = Some(file.unwrap());
    let text = std::fs::read_to_string(path).unwrap();
    let done = BTreeSet::from_iter(
        text.lines()
            .filter_map(|line| Some(line.split_once(' ')?.1)),
    );
    agenda
        .pending
        .retain(|point| !done.contains(point.to_string().as_str()));
    println!(
        "{path} has {} points; {} are left",
        done.len(),
        agenda.pending.len()
    );
}

fn describe(clean: &BTreeMap<Story, Vec<Recorded>>, points: &[Point]) {
    for (story, phases) in clean {
        for Recorded { name, writes, .. } in phases {
            let in_azure = writes.iter().filter(|write| write.azure.is_some()).count();
            let own = points
                .iter()
                .filter(|point| (point.story, point.phase) == (story.name(), name));
            println!(
                "{} {name}: {in_azure} writes to Azure, {} to Kubernetes, {} points",
                story.name(),
                writes.len() - in_azure,
                own.count()
            );
        }
    }
}

fn conclude(agenda: &Agenda, may_be_unreached: usize) {
    let unreached = Vec::from_iter(agenda.pending.iter().chain(&agenda.missed));
    unreached
        .iter()
        .for_each(|point| println!("never reached: {point}"));
    let failed: usize = agenda.failures.iter().map(|(points, _)| points.len()).sum();
    println!(
        "{} points passed, {failed} were in {} runs that failed, {} were never reached, and {} need an operation where there is none",
        agenda.passed.len(),
        agenda.failures.len(),
        unreached.len(),
        agenda.void.len(),
    );
    let failures = agenda
        .failures
        .iter()
        .map(|(points, problem)| agenda.explain(points, problem));
    assert!(
        agenda.failures.is_empty(),
        "{}",
        String::from_iter(failures)
    );
    assert!(
        unreached.len() <= may_be_unreached,
        "too few points were reached"
    );
}
