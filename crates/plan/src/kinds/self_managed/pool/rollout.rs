//! Which of a pool's instances go, and how many are added.
//!
//! The decision rests on nothing but what exists now, so a rollout survives a restart, and an edit in
//! the middle of one simply starts another.

use capz_api::infrastructure::{DeletePolicy, IntOrPercent, RollingUpdate};

use crate::kinds::self_managed::fnv1a;

/// One instance.
#[derive(Clone, Debug, Default)]
pub struct PoolMember {
    pub name: String,
    /// It has an outdated image or size.
    pub outdated: bool,
    /// Its Node is ready.
    pub ready: bool,
    /// Azure says that its last operation failed.
    pub failed: bool,
    /// Its Machine is annotated to be deleted first.
    pub marked: bool,
    /// It is being drained or deleted.
    pub leaving: bool,
}

/// A rollout strategy, with percentages resolved to numbers of instances.
#[derive(Clone, Copy, Debug)]
pub struct RolloutLimits {
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
    pub policy: DeletePolicy,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ScaleActions {
    /// The names of the members to drain and delete.
    pub remove: Vec<String>,
    pub add: usize,
}

impl PoolMember {
    /// A failed update, such as of a disk, can leave a node that works.
    pub fn is_broken(&self) -> bool {
        self.failed && !self.ready
    }
}

impl RolloutLimits {
    pub fn of(strategy: &RollingUpdate, replicas: usize) -> Self {
        let hundredths = |share: &IntOrPercent| {
            let hundredths = share.hundredths_of(replicas as u64).unwrap_or_default();
            usize::try_from(hundredths).unwrap_or(usize::MAX)
        };
        let surge = hundredths(&strategy.max_surge).div_ceil(100);
        let unavailable = hundredths(&strategy.max_unavailable) / 100;
        Self {
            replicas,
            surge,
            // In a small pool both percentages can come to zero, which would block the rollout.
            unavailable: unavailable.max(usize::from(surge == 0)),
            policy: strategy.delete_policy,
        }
    }
}

/// Chooses the instances to remove and the number to add. `members` come oldest first.
pub fn decide(limits: &RolloutLimits, members: &[PoolMember]) -> ScaleActions {
    let RolloutLimits {
        replicas, surge, ..
    } = *limits;
    let (broken, mut staying): (Vec<_>, Vec<_>) = members
        .iter()
        .filter(|member| !member.leaving)
        .partition(|member| member.is_broken());
    match limits.policy {
        DeletePolicy::Oldest => {}
        DeletePolicy::Newest => staying.reverse(),
        DeletePolicy::Random => staying.sort_by_key(|member| fnv1a(&member.name).reverse_bits()),
    }
    staying.sort_by_key(|member| (!member.marked, member.ready, !member.outdated));

    let mut removed = take_surplus(limits, &mut staying);
    if is_rolling(&staying) {
        removed.extend(take_outdated(limits, &mut staying));
    }
    removed.extend(take_surplus(limits, &mut staying));

    let current = staying.iter().filter(|member| !member.outdated).count();
    // A broken member is not replaced until it is gone, or failures would pile up.
    let broken_count = members.iter().filter(|member| member.is_broken()).count();
    let mut add = replicas.saturating_sub(current + broken_count);
    // Outside a rollout, a slow drain must not hold up the node that its pods are waiting for.
    if members.iter().any(|member| member.outdated) {
        add = add.min((replicas + surge).saturating_sub(members.len()));
    }
    let removed = broken.into_iter().chain(removed);
    ScaleActions {
        remove: removed.map(|member| member.name.clone()).collect(),
        add,
    }
}

fn is_rolling(staying: &[&PoolMember]) -> bool {
    staying.iter().any(|member| member.outdated)
}

/// Takes the first members out of `staying`, as far as there are too many.
fn take_surplus<'a>(
    limits: &RolloutLimits,
    staying: &mut Vec<&'a PoolMember>,
) -> Vec<&'a PoolMember> {
    let room = limits.replicas + if is_rolling(staying) { limits.surge } else { 0 };
    staying
        .drain(..staying.len().saturating_sub(room))
        .collect()
}

/// Takes as many outdated members out of `staying` as the pool can spare.
fn take_outdated<'a>(
    limits: &RolloutLimits,
    staying: &mut Vec<&'a PoolMember>,
) -> Vec<&'a PoolMember> {
    let min_available = limits.replicas.saturating_sub(limits.unavailable);
    let count = |is: fn(&PoolMember) -> bool| staying.iter().filter(|member| is(member)).count();
    let mut spare_ready = count(|member| member.ready).saturating_sub(min_available);
    // Unready old members count as if they worked. When the workload cluster is out of reach all
    // look unready, and a bad image must not cost the pool the nodes that could still recover.
    let mut spare = count(|member| member.ready || member.outdated).saturating_sub(min_available);
    let is_retired = |member: &mut &PoolMember| {
        let is_removed =
            (member.outdated || member.marked) && spare > 0 && (!member.ready || spare_ready > 0);
        spare -= usize::from(is_removed);
        spare_ready -= usize::from(is_removed && member.ready);
        is_removed
    };
    staying.extract_if(.., is_retired).collect()
}
