use serde_json::json;

use super::*;
use crate::Key;

const FAST: Duration = Duration::from_millis(20);

fn writing(fingerprint: u64) -> PassSummary {
    let description = "update Thing ns/a: spec.price".to_owned();
    PassSummary {
        writes: vec![Write {
            fingerprint,
            description,
        }],
        ..PassSummary::default()
    }
}

fn after(timer: Duration, pass: PassSummary) -> PassSummary {
    let timer = Some(timer);
    PassSummary { timer, ..pass }
}

struct Run {
    guard: LoopGuard,
    now: Instant,
    passes: u32,
}

impl Run {
    fn of(count: u32, apart: Duration, pass: impl Fn(u32) -> PassSummary) -> Self {
        let (guard, now) = (LoopGuard::default(), Instant::now());
        let run = Self {
            guard,
            now,
            passes: 0,
        };
        run.then(count, apart, pass)
    }

    /// Asks for `count` passes, `apart` from each other.
    fn then(mut self, count: u32, apart: Duration, pass: impl Fn(u32) -> PassSummary) -> Self {
        for number in 0..count {
            self.now += apart;
            if !self.guard.is_paused(self.now) {
                self.guard.record(self.now, pass(number));
                self.passes += 1;
            }
        }
        self
    }
}

fn idle(_: u32) -> PassSummary {
    PassSummary::default()
}

#[test]
fn a_repeated_write_is_slowed_and_named_for_as_long_as_it_lasts() {
    let mut run = Run::of(REPEATS + 1, FAST, |_| writing(1));
    // A minute of it.
    for _ in 0..60 {
        run = run.then(50, FAST, |_| writing(1));
        let message = run.guard.finding().unwrap().message("thing");
        assert!(message.contains("Thing ns/a: spec.price"), "{message}");
    }
    assert_eq!(run.passes, REPEATS + 1 + 12);
}

#[test]
fn a_loop_ends_while_ordinary_changes_go_on() {
    for looping in [Run::of(500, FAST, |_| writing(1)), Run::of(500, FAST, idle)] {
        assert!(looping.guard.finding().is_some());
        let calm = looping.then(16, PACED, |number| writing(u64::from(number) + 2));
        assert_eq!(calm.guard.finding(), None);
    }
}

#[test]
fn passes_are_arranged_for_the_end_of_the_pause_and_of_the_report() {
    let Run { mut guard, now, .. } = Run::of(REPEATS + 1, FAST, |_| writing(1));
    assert_eq!(guard.next_pass(now, Some(now)), Some(now + PAUSE));
    guard.record(now + PAUSE, idle(0));
    assert_eq!(guard.next_pass(now + PAUSE, None), Some(now + CLEAR_AFTER));
    guard.record(now + CLEAR_AFTER, idle(0));
    assert_eq!((guard.finding(), guard.next_pass(now, None)), (None, None));
}

#[test]
fn two_writes_that_undo_each_other_are_a_loop() {
    let run = Run::of(100, FAST, |number| writing((number % 2).into()));
    assert!(matches!(
        run.guard.finding(),
        Some(Finding::RepeatedWrite(_))
    ));
}

#[test]
fn a_loop_is_found_without_any_write_or_with_a_new_one_each_time() {
    let at_once = |_| after(Duration::ZERO, idle(0));
    for run in [
        Run::of(3000, FAST, at_once),
        Run::of(3000, FAST, idle),
        Run::of(3000, FAST, |number| writing(number.into())),
    ] {
        assert_eq!(run.guard.finding(), Some(&Finding::TooManyPasses));
        assert!(run.passes <= PASSES + 60 * 2 + 12, "{}", run.passes);
    }
}

#[test]
fn a_write_to_azure_that_is_repeated_on_a_short_timer_is_a_loop() {
    let poll = Duration::from_millis(250);
    let run = Run::of(100, poll, |_| after(poll, writing(1)));
    assert!(run.guard.finding().is_some());
}

#[test]
fn busy_objects_are_not_loops() {
    let reading = |count: u32, created: u32| PassSummary {
        read: ObjectsRead {
            count: count as usize,
            newest: jiff::Timestamp::from_second(created.into()).ok(),
        },
        ..PassSummary::default()
    };
    let shrinking_pool = |number| reading(2000 - number / 10, 0);
    let long_rollout = |number| reading(80, number / 50);
    let poll = Duration::from_millis(100);
    for run in [
        Run::of(20_000, FAST, shrinking_pool),
        Run::of(20_000, FAST, long_rollout),
        Run::of(5000, poll, |_| after(poll, idle(0))),
        Run::of(5000, PACED, |_| after(PACED, writing(1))),
        Run::of(5000, WRITE_COST, |_| writing(1)),
    ] {
        assert_eq!(run.guard.finding(), None);
        assert_eq!(run.passes % 5000, 0);
    }
}

#[test]
fn a_race_that_is_always_lost_is_reported_until_a_pass_succeeds() {
    let lost = |_| PassSummary {
        conflict: Some("could not create Thing ns/a: it exists".to_owned()),
        ..PassSummary::default()
    };
    assert_eq!(Run::of(50, FAST, lost).guard.finding(), None);
    let run = Run::of(12, PACED, lost);
    assert_eq!(run.guard.finding().unwrap().reason(), "WriteConflict");
    assert_eq!(run.passes, 12);
    assert_eq!(run.then(1, FAST, idle).guard.finding(), None);
}

#[tokio::test]
async fn a_write_is_described_without_its_values() {
    let patch = json!({"data": {"password": "hunter2"}, "metadata": {"labels": {"a": "b"}}});
    let key = Key::new("ns", "a");
    let pass = async { note_write("update", "Secret", &key, &patch) };
    let ((), writes) = recording_writes(pass).await;
    assert_eq!(
        writes[0].description,
        "update Secret ns/a: data.password, metadata.labels.a"
    );
}
