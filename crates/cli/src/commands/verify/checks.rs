//! What a run checks, and how each check has ended. docs/verify.md lists the same names.

use std::collections::HashMap;

use super::say;

pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) claim: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Step,
    /// An assumption of the simulator's that the manager needs to be true.
    ReliedOn,
    /// One that the simulator chose as the harder case. The manager copes with either.
    Harmless,
}

macro_rules! checks {
    ($($constant:ident: $kind:ident, $name:literal, $claim:literal;)*) => {
        $(pub(super) const $constant: Check = Check { name: $name, kind: Kind::$kind, claim: $claim };)*
        pub(super) const ALL: &[Check] = &[$($constant),*];
    };
}

checks! {
    CREATE_GROUP: Step, "create-group", "A new resource group";
    AKS_CREATE: Step, "aks-create", "An AKS cluster with two pools, its network, and an identity with a federated credential";
    AKS_UPDATE: Step, "aks-update", "Tags, labels and settings are added";
    AKS_RESET: Step, "aks-reset", "They are removed again";
    AKS_UPGRADE: Step, "aks-upgrade", "The control plane goes to the next minor version";
    AKS_UPGRADE_POOLS: Step, "aks-upgrade-pools", "The pools follow";
    AKS_SCALE: Step, "aks-scale", "A pool grows";
    AKS_STOP: Step, "aks-stop", "An edit waits while the cluster is stopped, and is sent once it has started";
    AKS_DELETE: Step, "aks-delete", "Each resource is deleted, and the node group with them";
    SETS_CREATE: Step, "scale-set-create", "A private network with its load balancer and private link service, and a Uniform and a Flexible scale set";
    SETS_UPDATE: Step, "scale-set-update", "Tags and a security rule are added";
    SETS_UPGRADE: Step, "scale-set-upgrade", "Instances with another image replace the old ones";
    SETS_SCALE: Step, "scale-set-scale", "A scale set grows";
    SETS_STOP: Step, "scale-set-stop", "A deallocated scale set gets no write";
    SETS_DELETE: Step, "scale-set-delete", "Each resource is deleted";
    REMOVE_GROUP: Step, "remove-group", "Nothing is left";

    KUBECONFIG: ReliedOn, "aks-kubeconfig", "The credentials call gives a kubeconfig";
    RESET_VALUES: ReliedOn, "aks-reset-values", "The values that undo a removed setting take effect";
    AKS_PRECONDITIONS: ReliedOn, "aks-preconditions", "A pool honours If-Match and If-None-Match";
    POOLS_STAY: ReliedOn, "aks-upgrade-leaves-pools", "A cluster's PUT without pools upgrades only the control plane";
    SPOT_MARKS: ReliedOn, "aks-spot-marks", "A Spot pool has AKS's label and taint, and keeps them through our update";
    ABORT: ReliedOn, "aks-version-after-abort", "After an aborted upgrade, the earlier version is accepted again";
    NETWORK_PRECONDITION: ReliedOn, "network-if-match", "Network refuses an outdated If-Match";
    USAGES: ReliedOn, "network-usages", "A network reports each subnet's used addresses";
    LINK_INTERFACE: ReliedOn, "private-link-interface", "A private link service names its interface, which goes with it";
    KEEPS_OMITTED: ReliedOn, "scale-set-keeps-omitted", "A scale set keeps the size, network and extensions that a PUT omits";
    PATCH: ReliedOn, "scale-set-patch", "A PATCH changes only what it holds";
    SET_PRECONDITIONS: ReliedOn, "scale-set-preconditions", "A scale set honours If-Match and If-None-Match";
    INSTANCES: ReliedOn, "scale-set-instances", "An instance shows its host name, age and image";
    FLEXIBLE: ReliedOn, "flexible-instances", "A Flexible set's machines are named after it and listed in its group, and take their disk and interface along";
    REAPPLY: ReliedOn, "vm-reapply", "A virtual machine can be reapplied";

    POOL_ORDER: Harmless, "aks-pool-order", "Pools that are created with their cluster are listed in reverse";
    COUNT_WINS: Harmless, "aks-count-overrides-autoscaler", "A pool's count in a PUT overrides the autoscaler";
    STOPPED_REFUSES: Harmless, "aks-stopped-refuses-writes", "A stopped cluster refuses a write to a pool";
    PATCH_TAGS: Harmless, "patch-replaces-tags", "A PATCH replaces the tags whole";
}

/// The assumptions that no run tries, each with the reason.
pub(super) const NEVER_TRIED: [(&str, &str); 5] = [
    (
        "How a lack of quota or capacity shows, and what a failed scale-up leaves",
        "It would have to use up your quota",
    ),
    (
        "That nothing replaces an evicted Spot instance",
        "Azure decides when to evict",
    ),
    (
        "The shape of a trusted access binding",
        "It needs a workspace or a backup vault",
    ),
    (
        "The length of pages, tokens, poll URLs and operations, and the wording of errors",
        "The manager takes what Azure gives. The recording shows it",
    ),
    (
        "That the name of a size or an image tells its properties",
        "Only the simulator reads them so",
    ),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Passed,
    Failed,
    /// Azure is easier on a client than the simulator.
    Differs,
    /// The subscription or the timing gave no chance to try it.
    NotTried,
}

/// The verdict of each check that was reached, with what was seen.
#[derive(Default)]
pub(super) struct Results(HashMap<&'static str, (Verdict, String)>);

impl Verdict {
    pub(super) fn as_str(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::Differs => "differs",
            Self::NotTried => "not tried",
        }
    }
}

impl Results {
    /// Returns whether the check has passed. Of two results for one check, a failure stays.
    pub(super) fn note(&mut self, check: &Check, result: anyhow::Result<String>) -> bool {
        let has_passed = result.is_ok();
        let (verdict, detail) = match result {
            Ok(detail) => (Verdict::Passed, detail),
            Err(error) if check.kind == Kind::Harmless => (Verdict::Differs, format!("{error:#}")),
            Err(error) => (Verdict::Failed, format!("{error:#}")),
        };
        self.set(check, verdict, &detail);
        has_passed
    }

    pub(super) fn skip(&mut self, check: &Check, why: &str) {
        self.set(check, Verdict::NotTried, why);
    }

    fn set(&mut self, check: &Check, verdict: Verdict, detail: &str) {
        let detail = detail.replace("\n    fix: ", "; ");
        say(format!("{:<9} {}  {detail}", verdict.as_str(), check.name).trim_end());
        if self.of(check).is_none_or(|it| it.0 != Verdict::Failed) {
            self.0.insert(check.name, (verdict, detail));
        }
    }

    pub(super) fn of(&self, check: &Check) -> Option<&(Verdict, String)> {
        self.0.get(check.name)
    }

    pub(super) fn failed(&self) -> impl Iterator<Item = &'static Check> {
        ALL.iter()
            .filter(|it| self.of(it).is_some_and(|it| it.0 == Verdict::Failed))
    }

    pub(super) fn have_passed(&self) -> bool {
        self.failed().next().is_none() && ALL.iter().all(|it| self.of(it).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_assumption() {
        let manual = include_str!("../../../../../docs/verify.md");
        for check in ALL.iter().filter(|it| it.kind != Kind::Step) {
            assert!(
                manual.contains(&format!("`{}`", check.name)),
                "{}",
                check.name
            );
        }
    }

    #[test]
    fn a_run_passes_only_if_every_check_was_reached_and_none_failed() {
        let mut results = Results::default();
        for check in ALL {
            assert!(!results.have_passed());
            results.note(check, Ok(String::new()));
        }
        results.note(&POOL_ORDER, Err(anyhow::anyhow!("in order")));
        results.skip(&SPOT_MARKS, "no Spot");
        assert!(results.have_passed());
        results.note(&FLEXIBLE, Err(anyhow::anyhow!("a disk is left")));
        results.note(&FLEXIBLE, Ok(String::new()));
        assert!(!results.have_passed());
    }
}
