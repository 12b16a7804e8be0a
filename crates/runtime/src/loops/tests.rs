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

/// Asks for `count` passes, `apart` from each other. Returns the guard, how many ran, and the time.
fn run(
    count: u32,
    apart: Duration,
    pass: impl Fn(u32) -> PassSummary,
) -> (LoopGuard, u32, Instant) {
    let (mut guard, mut ran, mut now) = (LoopGuard::default(), 0, Instant::now());
    for number in 0..count {
        now += apart;
        if guard.admits(now) {
            guard.record(now, pass(number));
            ran += 1;
        }
    }
    (guard, ran, now)
}

#[test]
fn a_repeated_write_is_slowed_until_nothing_asks_for_a_pass() {
    // A minute of it.
    let (mut guard, ran, now) = run(3000, FAST, |_| writing(1));
    assert_eq!(ran, REPEATS + 1 + 5);
    let message = guard.finding().unwrap().message("thing");
    assert!(message.contains("Thing ns/a: spec.price"), "{message}");

    let due = guard.slowed_until().unwrap();
    assert!(now < due && guard.admits(due));
    guard.record(due, PassSummary::default());
    assert!(guard.finding().is_some());
    assert!(guard.admits(due + SLOW_PERIOD));
    assert_eq!((guard.finding(), guard.slowed_until()), (None, None));
}

#[test]
fn two_writes_that_undo_each_other_are_a_loop() {
    let (guard, ..) = run(100, FAST, |number| writing((number % 2).into()));
    assert!(matches!(guard.finding(), Some(Finding::RepeatedWrite(_))));
}

#[test]
fn a_loop_is_found_without_any_write_or_with_a_new_one_each_time() {
    let at_once = |_| PassSummary {
        timer: Some(Duration::ZERO),
        next_timer: Some(Duration::ZERO),
        ..PassSummary::default()
    };
    for (guard, ran, _) in [
        run(3000, FAST, at_once),
        run(3000, FAST, |_| PassSummary::default()),
        run(3000, FAST, |number| writing(number.into())),
    ] {
        assert_eq!(guard.finding(), Some(&Finding::TooManyPasses));
        assert!(ran < PASSES + 30, "{ran}");
    }
}

#[test]
fn a_write_to_azure_that_is_repeated_on_a_short_timer_stays_slowed() {
    let poll = Some(Duration::from_millis(250));
    let pass = |_| PassSummary {
        timer: poll,
        next_timer: poll,
        ..writing(1)
    };
    let (mut guard, ..) = run(REPEATS + 2, Duration::from_millis(250), pass);
    assert!(guard.admits(guard.slowed_until().unwrap()));
    assert!(guard.finding().is_some());
}

#[test]
fn busy_objects_are_not_loops() {
    let after = |timer, pass| PassSummary {
        timer: Some(timer),
        ..pass
    };
    let growing_pool = |number: u32| PassSummary {
        objects_read: 2000,
        ..writing(number.into())
    };
    let poll = Duration::from_millis(100);
    for (guard, ..) in [
        run(20_000, FAST, growing_pool),
        run(5000, poll, |_| after(poll, PassSummary::default())),
        run(5000, PACED, |_| after(PACED, writing(1))),
        run(5000, WRITE_COST, |_| writing(1)),
    ] {
        assert_eq!(guard.finding(), None);
    }
}

#[test]
fn a_race_that_is_always_lost_is_reported_until_a_pass_succeeds() {
    let lost = |_| PassSummary {
        lost_race: Some("could not create Thing ns/a: it exists".to_owned()),
        ..PassSummary::default()
    };
    assert_eq!(run(50, FAST, lost).0.finding(), None);
    let (mut guard, _, now) = run(12, PACED, lost);
    assert_eq!(guard.finding().unwrap().reason(), "WriteConflict");
    assert_eq!(guard.slowed_until(), None);
    guard.record(now, PassSummary::default());
    assert_eq!(guard.finding(), None);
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
