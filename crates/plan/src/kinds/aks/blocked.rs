//! Why nothing can be planned yet.

use capz_api::Fault;
use capz_arm_types::InvalidId;

/// Something that must change, or arrive, before there is a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {remedy}")]
pub struct Blocked {
    pub reason: Reason,
    pub problem: String,
    pub remedy: String,
}

/// The closed set of causes, fit for a condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    WaitingForMachinePool,
    WaitingForControlPlaneUpgrade,
    NoSystemPool,
    NoSubscription,
    PoolVersionTooNew,
    NameConflict,
    InvalidPatch,
    InvalidSpec,
    /// An AzureASOManaged kind lacks the resource that it is about.
    MissingResource,
    /// An embedded resource sets a field that Cluster API decides.
    ConflictingValue,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WaitingForMachinePool => "WaitingForMachinePool",
            Self::WaitingForControlPlaneUpgrade => "WaitingForControlPlaneUpgrade",
            Self::NoSystemPool => "NoSystemPool",
            Self::NoSubscription => "NoSubscription",
            Self::PoolVersionTooNew => "PoolVersionTooNew",
            Self::NameConflict => "NameConflict",
            Self::InvalidPatch => "InvalidPatch",
            Self::InvalidSpec => "InvalidSpec",
            Self::MissingResource => "MissingResource",
            Self::ConflictingValue => "ConflictingValue",
        }
    }

    /// Whether this ends by itself in the usual course of things. Otherwise the user moves next.
    pub fn is_wait(self) -> bool {
        matches!(
            self,
            Self::WaitingForMachinePool | Self::WaitingForControlPlaneUpgrade
        )
    }
}

impl Blocked {
    pub(crate) fn new(
        reason: Reason,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            reason,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub(crate) fn by_fault(reason: Reason, fault: Fault) -> Self {
        let problem = format!("{} {}", fault.field, fault.problem);
        Self::new(reason, problem.trim_start(), fault.remedy)
    }

    pub(crate) fn without_machine_pool(pool: &str) -> Self {
        Self::new(
            Reason::WaitingForMachinePool,
            format!("pool {pool} has no MachinePool yet"),
            "if this lasts, create a MachinePool whose infrastructureRef names it",
        )
    }
}

impl From<InvalidId> for Blocked {
    fn from(error: InvalidId) -> Self {
        Self::new(
            Reason::InvalidSpec,
            error.to_string(),
            "correct that name in the spec",
        )
    }
}
