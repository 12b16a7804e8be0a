//! Resources that go to the engine directly, with no ASO object to stand for them.

use capz_arm_types::ArmId;
use capz_json::drop_nulls;
use serde_json::Value;

use crate::converge::State;
use crate::kinds::aso::Desired;

/// One Azure resource of an owner. In a list, each comes after those that it depends on.
#[derive(Clone, Debug)]
pub struct Resource {
    pub desired: Desired,
    /// The type of the owner's condition that reports on it.
    pub condition: &'static str,
    pub terms: Terms,
}

/// What may be done to a resource.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub upkeep: Upkeep,
    /// See [`Claim::part_of`](crate::ownership::Claim::part_of).
    pub part_of: Option<ArmId>,
    /// See [`Claim::principal`](crate::ownership::Claim::principal).
    pub principal: Option<String>,
    /// Whether a look at its group, or the cluster that handed it over, has shown it to be ours.
    pub is_established: bool,
    /// Given Azure's answer: whether others still use the resource, so that deletion leaves it.
    pub in_use: Option<fn(&Value) -> bool>,
    /// What was written before the resource had a journal, so that it too can be withdrawn.
    pub inherited: Option<Value>,
}

/// Which writes a resource gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Upkeep {
    /// Whenever it differs.
    #[default]
    Converge,
    /// When it is missing, or its last operation failed.
    CreateOrRepair,
    /// When it is missing.
    Create,
    /// None. It is read, and its absence is reported.
    Observe,
}

impl Resource {
    /// A resource that is kept as desired. Nulls in `body` mean "not set".
    pub fn new(id: ArmId, api_version: &str, condition: &'static str, mut body: Value) -> Self {
        drop_nulls(&mut body);
        Self {
            desired: Desired {
                id,
                api_version: api_version.to_owned(),
                body,
                secrets: Vec::new(),
                depends_on: Vec::new(),
            },
            condition,
            terms: Terms::default(),
        }
    }

    pub fn id(&self) -> &ArmId {
        &self.desired.id
    }

    /// It is written after these, and deleted before them.
    #[must_use]
    pub fn after(mut self, needed: impl IntoIterator<Item = ArmId>) -> Self {
        self.desired.depends_on.extend(needed);
        self
    }

    #[must_use]
    pub fn kept(mut self, upkeep: Upkeep) -> Self {
        self.terms.upkeep = upkeep;
        self
    }

    /// It is ours without tags or a record if it lies in `whole`, or points to it.
    #[must_use]
    pub fn part_of(mut self, whole: &ArmId) -> Self {
        self.terms.part_of = Some(whole.clone());
        self
    }

    /// It is ours without tags or a record, since its owner's object shows that it was built.
    #[must_use]
    pub fn presumed_ours(self) -> Self {
        let id = self.id().clone();
        self.part_of(&id)
    }
}

impl Terms {
    /// Whether a resource of ours that exists is written when it differs.
    pub fn is_kept_up(&self, observed: &Value) -> bool {
        match self.upkeep {
            Upkeep::Converge => true,
            Upkeep::CreateOrRepair => matches!(State::of(observed), State::Failed(_)),
            Upkeep::Create | Upkeep::Observe => false,
        }
    }

    pub fn is_in_use(&self, observed: &Value) -> bool {
        self.in_use.is_some_and(|in_use| in_use(observed))
    }
}
