use std::collections::BTreeSet;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const CLUSTER: &str = "Microsoft.ContainerService/managedClusters";

/// One subscription's requests, on a clock of its own.
struct World {
    budget: Budget,
    cloud: Cloud,
    start: Instant,
}

#[derive(Clone, Copy)]
struct Call {
    kind: Kind,
    is_action: bool,
    is_drift_check: bool,
}

const GET: Call = Call {
    kind: Kind::Read,
    is_action: false,
    is_drift_check: false,
};
const PUT: Call = Call {
    kind: Kind::Write,
    ..GET
};
const CREDENTIALS: Call = Call {
    is_action: true,
    ..PUT
};

impl Call {
    fn as_drift_check(self) -> Self {
        Self {
            is_drift_check: true,
            ..self
        }
    }
}

impl World {
    fn new(share: Option<f64>) -> Self {
        Self {
            budget: Budget::new(share),
            cloud: Cloud::public(),
            start: Instant::now(),
        }
    }

    fn with<T>(&self, call: Call, cluster: usize, action: impl FnOnce(RequestInfo) -> T) -> T {
        let group = ArmId::group("sub", "demo").unwrap();
        action(RequestInfo {
            cloud: &self.cloud,
            client_id: "app",
            id: &group.provided(CLUSTER, &format!("c{cluster}")).unwrap(),
            resource_type: CLUSTER,
            kind: call.kind,
            is_action: call.is_action,
            is_drift_check: call.is_drift_check,
        })
    }

    /// The first request of a caller.
    fn ask(&self, call: Call, cluster: usize, at: Duration) -> Result<Duration, Error> {
        let admit = |it: RequestInfo| self.budget.admit(it, &Turns::default(), self.start + at);
        self.with(call, cluster, admit)
    }

    fn throttle(&self, call: Call, code: &str, headers: &[(&'static str, &str)]) -> Duration {
        let response = Response::of(429, headers, format!(r#"{{"code": "{code}"}}"#));
        let body = ArmErrorBody::from_response(&response);
        let refusal = body.refusal(&response, &[]);
        let hold = |it: RequestInfo| self.budget.hold(it, &body, refusal, self.start);
        self.with(call, 0, hold).retry_after().unwrap()
    }

    /// Each caller arrives at its time, makes `requests` in one turn, and starts again when told to. Gives
    /// the second of each request with its caller, and the number of refusals.
    fn run(&self, callers: &[(Call, Duration)], requests: usize) -> (Vec<(f64, usize)>, usize) {
        let mut due = BTreeSet::from_iter(callers.iter().enumerate().map(|(n, it)| (it.1, n)));
        let (mut sent, mut refusals) = (Vec::new(), 0);
        while let Some((at, caller)) = due.pop_first() {
            let turns = Turns::default();
            let admit = |it: RequestInfo| self.budget.admit(it, &turns, self.start + at);
            for _ in 0..requests {
                match self.with(callers[caller].0, caller, admit) {
                    Ok(pause) => sent.push(((at + pause).as_secs_f64(), caller)),
                    Err(error) => {
                        refusals += 1;
                        assert!(refusals < 100_000, "caller {caller} never finishes");
                        let wait = error.retry_after().unwrap() + Duration::from_millis(1);
                        due.insert((at + wait, caller));
                        break;
                    }
                }
            }
        }
        (sent, refusals)
    }
}

/// Whether a bucket of Azure's would have let all of these requests pass.
fn fits(sent: &[(f64, usize)], size: f64, refill: f64) -> bool {
    let mut times = Vec::from_iter(sent.iter().map(|(at, _)| *at));
    times.sort_by(f64::total_cmp);
    let mut numbered = times.iter().enumerate();
    numbered.all(|(earlier, at)| earlier as f64 + 1.0 <= size + refill * at + 1e-6)
}

#[test]
fn credentials_are_asked_for_in_order_within_our_share_of_the_limit() {
    let (sent, refusals) = World::new(Some(0.8)).run(&[(CREDENTIALS, Duration::ZERO); 100], 1);
    assert!(sent.iter().map(|(_, caller)| *caller).eq(0..100));
    assert!(fits(&sent, 48.0, 0.8));
    assert_eq!((sent[47].0, sent[99].0.round()), (0.0, 65.0));
    assert_eq!(refusals, 52);
}

#[test]
fn a_turn_is_finished_and_all_of_its_requests_count() {
    let (sent, refusals) = World::new(Some(0.8)).run(&[(GET, Duration::ZERO); 500], 3);
    assert!(fits(&sent, 200.0, 20.0));
    assert!(sent[1499].0 < 70.0, "{:?}", sent[1499]);
    assert!(refusals < 1000, "{refusals}");
}

#[test]
fn a_turn_is_cut_short_once_at_most_however_slow_the_refill() {
    for share in [Some(0.04), Some(0.25), Some(0.9), None] {
        for call in [CREDENTIALS, CREDENTIALS.as_drift_check()] {
            let world = World::new(share);
            world.throttle(CREDENTIALS, "Throttled", &[("retry-after", "1")]);
            let (sent, _) = world.run(&[(call, Duration::ZERO); 100], 2);
            assert!(sent.len() <= 300, "{share:?}: {}", sent.len());
            assert!(share.is_none() || fits(&sent, 60.0, 1.0), "{share:?}");
        }
    }
}

#[test]
fn drift_checks_use_half_of_our_share_and_an_edit_overtakes_them() {
    let mut callers = vec![(CREDENTIALS.as_drift_check(), Duration::ZERO); 200];
    let (sent, _) = World::new(Some(0.8)).run(&callers, 1);
    assert!(fits(&sent, 24.0, 0.4));

    callers.extend([(CREDENTIALS, 30 * SECOND); 60]);
    let (sent, _) = World::new(Some(0.8)).run(&callers, 1);
    assert!(fits(&sent, 48.0, 0.8));
    let later = sent.iter().filter(|(at, _)| *at > 30.0);
    let order = Vec::from_iter(later.map(|(_, caller)| *caller >= 200));
    assert!(order.is_sorted_by(|a, b| a >= b), "{order:?}");
}

#[test]
fn a_long_queue_for_credentials_holds_up_no_other_write() {
    let world = World::new(Some(0.8));
    for cluster in 0..1000 {
        let _ = world.ask(CREDENTIALS, cluster, Duration::ZERO);
    }
    assert!(world.ask(PUT, 0, Duration::ZERO).is_ok());
}

#[test]
fn a_caller_that_never_comes_back_loses_its_place() {
    let world = World::new(Some(0.8));
    for cluster in 0..200 {
        let _ = world.ask(CREDENTIALS, cluster, Duration::ZERO);
    }
    let refusal = world.ask(CREDENTIALS, 200, 100 * SECOND).unwrap_err();
    assert!(refusal.is_queued());
    assert!(world.ask(CREDENTIALS, 200, 150 * SECOND).is_ok());
}

#[test]
fn after_a_429_the_waiting_requests_leave_one_by_one() {
    for share in [None, Some(1.0)] {
        let world = World::new(share);
        world.throttle(CREDENTIALS, "Throttled", &[("retry-after", "30")]);
        let (sent, _) = world.run(&[(CREDENTIALS, SECOND); 20], 1);
        assert!(sent.iter().map(|(at, _)| *at as u32).eq(30..50), "{sent:?}");
    }
}

#[test]
fn requests_that_arrive_after_a_hold_do_not_prolong_it() {
    let world = World::new(Some(0.9));
    let response = Response::of(429, &[("retry-after", "10")], r#"{"code": "Throttled"}"#);
    let body = ArmErrorBody::from_response(&response);
    world.with(GET, 0, |cluster| {
        let list = RequestInfo {
            id: &ArmId::of_subscription("sub").unwrap(),
            ..cluster
        };
        (world.budget).hold(list, &body, body.refusal(&response, &[]), world.start)
    });
    // Two reads a second, each of another cluster. The hold lets under one a second pass.
    let callers = Vec::from_iter((0..600).map(|number| (GET, number * SECOND / 2)));
    let (sent, _) = world.run(&callers, 1);
    assert!(sent[0].0 >= 10.0);
    assert_eq!(sent.last(), Some(&(299.5, 599)));
}

#[test]
fn a_hold_lasts_as_long_as_the_longest_wait_that_azure_named() {
    let world = World::new(None);
    let hold = |headers| world.throttle(PUT, "SubscriptionRequestsThrottled", headers);
    assert_eq!(hold(&[]), DEFAULT_HOLD);
    assert_eq!(hold(&[("retry-after", "120")]), 120 * SECOND);
    assert_eq!(hold(&[("retry-after", "5")]), 120 * SECOND);

    let early = world.ask(PUT, 0, 119 * SECOND).unwrap_err();
    assert_eq!(
        (early.retry_after(), early.is_queued()),
        (Some(SECOND), false)
    );
    assert!(world.ask(PUT, 0, 120 * SECOND).is_ok());
}

#[test]
fn requests_stop_short_of_the_count_that_azure_reports() {
    let report = |world: &World, left| {
        let counts = [
            ("x-ms-ratelimit-remaining-subscription-writes", left),
            (
                "x-ms-ratelimit-remaining-subscription-global-writes",
                "2999",
            ),
        ];
        let response = Response::of(200, &counts, "");
        world.with(PUT, 0, |it| world.budget.record(it, &response, world.start));
    };
    let admitted = |world: &World, call, at| {
        let is_admitted = |cluster: &usize| world.ask(call, *cluster, at).is_ok();
        (0..500).take_while(is_admitted).count()
    };
    let mut world = World::new(None);
    assert_eq!(admitted(&world, PUT, Duration::ZERO), 500);
    report(&world, "3");
    assert_eq!(admitted(&world, PUT, Duration::ZERO), 3);
    assert_eq!(admitted(&world, PUT, 10 * SECOND), 100);
    assert_eq!(admitted(&world, GET, Duration::ZERO), 500);
    world.cloud = Cloud::china();
    assert_eq!(admitted(&world, PUT, Duration::ZERO), 500);

    // A quarter of the 200 is left to others.
    let world = World::new(Some(0.75));
    world.ask(PUT, 0, Duration::ZERO).unwrap();
    report(&world, "53");
    assert_eq!(admitted(&world, PUT, Duration::ZERO), 3);
}
