//! Selects the fault points to try, from the writes of a clean run.

use std::collections::BTreeMap;

use crate::point::{Fault, Point, Write};
use crate::run::Recorded;
use crate::scenarios::Scenario;

/// Points that once failed. Every sample has them.
const PINNED: [&str; 1] = [
    // The conditions of resources that are checked only during creation were never updated.
    "machines create DiesAfter Kubernetes PATCH azuremachines/first spec #2",
];

/// Every fault at every write that it fits.
pub(crate) fn candidates(scenario: Scenario, clean: &[Recorded]) -> Vec<Point> {
    let mut points = Vec::new();
    for fault in Fault::ALL {
        for phase in clean
            .iter()
            .filter(|phase| phase.can_be_undone || fault != Fault::Reverted)
        {
            let writes = phase.writes.iter().filter(|write| fault.fits(write));
            points.extend(writes.map(|write| Point {
                scenario: scenario.name(),
                phase: phase.name,
                fault,
                write: write.clone(),
            }));
        }
    }
    points
}

/// The full sweep: kills and lost answers at every write, and a few of each other fault in each phase,
/// both at Azure and at Kubernetes.
pub(crate) fn full(points: Vec<Point>, seed: u64) -> Vec<Point> {
    draw(points, seed, |point| {
        let most = match point.fault {
            Fault::DiesBefore | Fault::DiesAfter | Fault::AnswerLost => usize::MAX,
            Fault::ApiServerRestarts => usize::from(point.phase == "create"),
            _ => 2,
        };
        (Some((point.fault, point.write.azure.is_some())), most)
    })
}

/// The default sample: the pinned points, and one point in each other phase. That takes one run of each
/// scenario.
pub(crate) fn sample(mut points: Vec<Point>, seed: u64) -> Vec<Point> {
    let pinned = named(&points, PINNED);
    // A restart of the API server takes as long as all the rest, and a revert ends a run early.
    let is_excluded = |fault| matches!(fault, Fault::ApiServerRestarts | Fault::Reverted);
    let has_pin = |point: &Point| {
        pinned
            .iter()
            .any(|it| (it.scenario, it.phase) == (point.scenario, point.phase))
    };
    points.retain(|point| {
        !is_excluded(point.fault) && !has_pin(point) && is_in_every_run(&point.write)
    });
    [draw(points, seed, |_| (None, 1)), pinned].concat()
}

/// Whether every run makes this write. In Kubernetes, timing decides how often a status or a journal is
/// patched, and whether the manager or the garbage collector deletes an object.
fn is_in_every_run(write: &Write) -> bool {
    let depends_on_timing =
        write.nth > 1 || write.what.ends_with("/status") || write.what.starts_with("DELETE");
    write.azure.is_some() || !depends_on_timing
}

/// The points whose names begin with one of `starts`.
pub(crate) fn named<'a>(points: &[Point], starts: impl IntoIterator<Item = &'a str>) -> Vec<Point> {
    let found = starts.into_iter().flat_map(|start| {
        let own = Vec::from_iter(
            points
                .iter()
                .filter(|point| point.to_string().starts_with(start)),
        );
        assert!(!own.is_empty(), "the clean run has no point {start:?}");
        own
    });
    found.cloned().collect()
}

/// Draws points at random. `quota` gives a point's class within its phase, and how many of that class
/// are wanted. A point's rank depends on its name alone, so changes to other writes seldom change the
/// draw.
fn draw(
    points: Vec<Point>,
    seed: u64,
    quota: impl Fn(&Point) -> (Option<(Fault, bool)>, usize),
) -> Vec<Point> {
    let mut points = Vec::from_iter(points.into_iter().enumerate());
    points.sort_by_cached_key(|(_, point)| {
        let mix = |state: u64, byte| fastrand::Rng::with_seed(state ^ u64::from(byte)).u64(..);
        point.to_string().bytes().fold(seed, mix)
    });
    let mut drawn = BTreeMap::<_, usize>::new();
    points.retain(|(_, point)| {
        let (class, most) = quota(point);
        let count = drawn
            .entry((point.scenario, point.phase, class))
            .or_default();
        *count += 1;
        *count <= most
    });
    points.sort_by_key(|(place, _)| *place);
    points.into_iter().map(|(_, point)| point).collect()
}
