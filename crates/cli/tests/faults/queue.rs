//! The fault points that are still to be tried, and the results of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write as _;

use crate::point::Point;
use crate::scenarios::Scenario;

/// After this many runs of a scenario that reach no point, its remaining points are given up. Timing
/// decides whether some writes are made at all, such as a third change of one status.
const MAX_EMPTY_RUNS: usize = 5;

#[derive(Default)]
pub(crate) struct FaultQueue {
    /// Whether a phase may meet one fault after another.
    pub(crate) is_packed: bool,
    pub(crate) pending: Vec<Point>,
    pub(crate) passed: Vec<Point>,
    /// Points whose fault needs a long-running operation, at a write that starts none.
    pub(crate) inapplicable: Vec<Point>,
    /// Points that were given up. A point at Azure is given up once two runs have missed it.
    pub(crate) missed: Vec<Point>,
    /// The points of a run, and what was wrong.
    pub(crate) failures: Vec<(Vec<Point>, String)>,
    /// A file that receives the name of each point that needs no further run.
    pub(crate) record: Option<File>,
    missed_once: Vec<Point>,
    running: BTreeMap<Scenario, usize>,
    empty_runs: BTreeMap<Scenario, usize>,
}

/// The points that one run tried.
#[derive(Default)]
pub(crate) struct RunReport {
    pub(crate) injected: Vec<Point>,
    pub(crate) inapplicable: Vec<Point>,
    pub(crate) missed: Vec<Point>,
}

impl FaultQueue {
    /// Replaces the pending points by `points`. Those that were still pending count as missed.
    pub(crate) fn start_stage(&mut self, points: Vec<Point>) {
        self.missed
            .extend(std::mem::replace(&mut self.pending, points));
        self.empty_runs.clear();
    }

    /// Picks the scenario for the next run: one that has more points in some phase than runs under way.
    pub(crate) fn begin(&mut self) -> Option<Scenario> {
        let wanted = |scenario: Scenario| {
            let own = || {
                self.pending
                    .iter()
                    .filter(|point| point.scenario == scenario.name())
            };
            let phases = BTreeSet::from_iter(own().map(|point| point.phase));
            let counts = phases
                .iter()
                .map(|phase| own().filter(|point| point.phase == *phase).count());
            (counts.max().unwrap_or(0)).div_ceil(if self.is_packed { 6 } else { 1 })
        };
        let count =
            |counts: &BTreeMap<_, usize>, scenario| counts.get(&scenario).copied().unwrap_or(0);
        let open = Scenario::ALL.into_iter().filter(|&scenario| {
            count(&self.empty_runs, scenario) < MAX_EMPTY_RUNS
                && count(&self.running, scenario) < wanted(scenario)
        });
        let scenario = open.min_by_key(|&scenario| count(&self.running, scenario))?;
        *self.running.entry(scenario).or_default() += 1;
        Some(scenario)
    }

    pub(crate) fn end(
        &mut self,
        scenario: Scenario,
        report: RunReport,
        outcome: Result<(), String>,
    ) {
        *self.running.entry(scenario).or_default() -= 1;
        let is_empty = report.injected.is_empty()
            && report.inapplicable.is_empty()
            && report.missed.is_empty();
        *self.empty_runs.entry(scenario).or_default() += usize::from(is_empty);
        let passed = report.injected.iter().filter(|_| outcome.is_ok());
        if let Some(record) = &mut self.record {
            passed.for_each(|point| writeln!(record, "passed {point}").unwrap());
            (report.inapplicable.iter())
                .for_each(|point| writeln!(record, "void {point}").unwrap());
        }
        self.inapplicable.extend(report.inapplicable);
        for point in report.missed {
            if self.missed_once.contains(&point) {
                self.missed.push(point);
            } else {
                self.missed_once.push(point.clone());
                self.pending.push(point);
            }
        }
        match outcome {
            Ok(()) => self.passed.extend(report.injected),
            Err(problem) => {
                eprintln!("{}", self.explain(&report.injected, &problem));
                self.failures.push((report.injected, problem));
            }
        }
    }

    pub(crate) fn has(&self, scenario: Scenario, phase: &str) -> bool {
        self.pending
            .iter()
            .any(|point| is_in(point, scenario, phase))
    }

    /// Removes and returns the first pending point of a phase that `fits`.
    pub(crate) fn take(
        &mut self,
        scenario: Scenario,
        phase: &str,
        fits: impl Fn(&Point) -> bool,
    ) -> Option<Point> {
        let mut points = self.pending.iter();
        let index = points.position(|point| is_in(point, scenario, phase) && fits(point))?;
        Some(self.pending.remove(index))
    }

    pub(crate) fn explain(&self, points: &[Point], problem: &str) -> String {
        let names = Vec::from_iter(points.iter().map(ToString::to_string)).join(";");
        let packed = if self.is_packed {
            "CAPZ_FAULTS_PACKED=1 "
        } else {
            ""
        };
        format!(
            "FAILED {problem}\n  replay: {packed}CAPZ_FAULTS='{names}' cargo test --workspace --test faults -- --nocapture\n"
        )
    }
}

fn is_in(point: &Point, scenario: Scenario, phase: &str) -> bool {
    point.scenario == scenario.name() && point.phase == phase
}
