//! Which instances go and how many come.

use capz_api::infrastructure::{DeletePolicy, parse};
use capz_plan::kinds::self_managed::pool::rollout::{PoolMember, RolloutLimits, decide};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::yaml;

/// Members are words, named by their position: `o`utdated or `n`ew, then any of `-` (unready),
/// `!` (failed), `*` (marked) and `>` (leaving).
fn moves(replicas: usize, strategy: &str, members: &str) -> (String, usize) {
    let member = |(position, word): (usize, &str)| PoolMember {
        name: position.to_string(),
        outdated: word.starts_with('o'),
        ready: !word.contains('-'),
        failed: word.contains('!'),
        marked: word.contains('*'),
        leaving: word.contains('>'),
    };
    let members = Vec::from_iter(members.split_whitespace().enumerate().map(member));
    let limits = RolloutLimits::of(&parse(&yaml(&format!("{{{strategy}}}"))).unwrap(), replicas);
    let moves = decide(&limits, &members);
    (moves.remove.join(" "), moves.add)
}

#[test]
fn each_situation_has_its_move() {
    for (why, replicas, strategy, members, remove, add) in [
        ("settled", 2, "", "n n", "", 0),
        ("growth", 5, "", "n n-", "", 3),
        ("oldest first", 1, "", "n n n", "0 1", 0),
        ("newest first", 2, "deletePolicy: Newest", "n n n", "2", 0),
        ("the unready before the oldest", 2, "", "n n n-", "2", 0),
        ("the marked before the unready", 2, "", "n n- n*", "2", 0),
        (
            "a mark alone removes nothing",
            2,
            "maxUnavailable: 1",
            "n n*",
            "",
            0,
        ),
        (
            "one that is leaving is not chosen twice",
            2,
            "",
            "n> n n",
            "",
            0,
        ),
        (
            "a drain does not hold up its replacement",
            3,
            "maxSurge: 0",
            "n> n> n",
            "",
            2,
        ),
        (
            "a failed instance goes before it is replaced",
            2,
            "",
            "n n-!",
            "1",
            0,
        ),
        (
            "a failed instance whose node works stays",
            2,
            "",
            "n n!",
            "",
            0,
        ),
        ("surge", 3, "", "o o o", "", 1),
        (
            "a percentage of surge rounds up",
            5,
            "maxSurge: 25%",
            "o o o o o",
            "",
            2,
        ),
        ("the new one is awaited", 3, "", "o o o n-", "", 0),
        ("then an old one goes", 3, "", "o o o n", "0", 0),
        ("and is awaited too", 3, "", "o> o o n", "", 0),
        ("no surge beyond the last", 3, "maxSurge: 3", "o n n", "", 1),
        (
            "without surge",
            3,
            "maxSurge: 0, maxUnavailable: 2",
            "o o o",
            "0 1",
            0,
        ),
        (
            "shares that round to nothing",
            3,
            "maxSurge: 0, maxUnavailable: 10%",
            "o o o",
            "0",
            0,
        ),
        ("all look unready", 3, "", "o- o- o- n-", "", 0),
        ("a broken pool is replaced too", 3, "", "o- o- o- n", "0", 0),
        ("a bad image is taken back", 3, "", "n n n o-", "3", 0),
        ("to nothing", 0, "", "o n", "0 1", 0),
    ] {
        assert_eq!(
            moves(replicas, strategy, members),
            (remove.to_owned(), add),
            "{why}"
        );
    }
}

fn limits() -> impl Strategy<Value = RolloutLimits> {
    let policies = [
        DeletePolicy::Oldest,
        DeletePolicy::Newest,
        DeletePolicy::Random,
    ];
    let parts = (
        0..8usize,
        0..4usize,
        0..4usize,
        proptest::sample::select(policies.to_vec()),
    );
    parts.prop_map(|(replicas, surge, unavailable, policy)| RolloutLimits {
        replicas,
        surge,
        unavailable: unavailable.max(usize::from(surge == 0)),
        policy,
    })
}

fn members() -> impl Strategy<Value = Vec<PoolMember>> {
    let rarely = || proptest::bool::weighted(0.15);
    let flags = (any::<bool>(), rarely(), rarely(), rarely(), rarely());
    proptest::collection::vec(flags, 0..10).prop_map(|all| {
        let member = |(number, (outdated, unready, failed, marked, leaving)): (
            usize,
            (_, bool, _, _, _),
        )| PoolMember {
            name: format!("first-{number}"),
            ready: !unready,
            outdated,
            failed,
            marked,
            leaving,
        };
        all.into_iter().enumerate().map(member).collect()
    })
}

fn serving(members: &[PoolMember]) -> usize {
    members
        .iter()
        .filter(|member| member.ready && !member.leaving)
        .count()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// `luck` says, round by round, whose node joins or whose drain ends. After it, all do.
    #[test]
    fn from_any_state_a_pool_settles_within_its_limits(
        limits in limits(),
        mut members in members(),
        luck in proptest::collection::vec(any::<u32>(), 0..12),
    ) {
        let least = limits.replicas.saturating_sub(limits.unavailable);
        let is_keeper = |m: &&PoolMember| !(m.outdated || m.leaving || m.failed && !m.ready);
        let missing = limits.replicas.saturating_sub(members.iter().filter(is_keeper).count());
        let has_marks = members.iter().any(|member| member.marked);
        let is_shrinking = members.iter().filter(|member| !member.leaving).count() > limits.replicas;
        let mut made = 0;
        for luck in luck.into_iter().chain([u32::MAX; 40]) {
            let moves = decide(&limits, &members);
            let (before, is_rolling) = (serving(&members), members.iter().any(|member| member.outdated));
            for name in &moves.remove {
                let member = members.iter_mut().find(|member| member.name == *name).unwrap();
                prop_assert!(!std::mem::replace(&mut member.leaving, true));
            }
            // A marked member goes on an autoscaler's word, whatever the others' health.
            prop_assert!(has_marks && is_shrinking || serving(&members) >= before.min(least));
            for _ in 0..moves.add {
                made += 1;
                members.push(PoolMember { name: format!("made-{made}"), ..PoolMember::default() });
            }
            prop_assert!(moves.add == 0 || !is_rolling || members.len() <= limits.replicas + limits.surge);

            let mut bits = (0..).map(|bit| luck.rotate_right(bit) & 1 == 1);
            members.retain_mut(|member| {
                let is_lucky = bits.next() == Some(true);
                member.ready |= is_lucky && !member.outdated && !member.failed;
                !(member.leaving && is_lucky)
            });
        }
        prop_assert_eq!((members.len(), serving(&members)), (limits.replicas, limits.replicas));
        prop_assert!(members.iter().all(|member| !member.outdated));
        // No instance is made only to be thrown away.
        prop_assert!(has_marks || is_shrinking || made == missing);
    }
}
