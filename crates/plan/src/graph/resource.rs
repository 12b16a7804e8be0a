//! A resource that is sent to Azure directly, without an ASO object.

use capz_arm_types::ArmId;
use capz_json::drop_nulls;
use serde_json::Value;

use crate::converge::State;
use crate::graph::{Desired, Directives, ResourceType};
use crate::ownership::{Claim, ClusterId, Purpose, is_adopted};

/// One Azure resource of an owner. In a list, each comes after those that it depends on.
#[derive(Clone, Debug)]
pub struct Resource {
    pub type_: ResourceType,
    pub desired: Desired,
    /// The owner's condition that reports on it.
    pub condition: &'static str,
    pub policy: ManagementPolicy,
}

/// All that the engine needs for a resource that no Kubernetes object stands for.
#[derive(Clone, Debug)]
pub struct Request {
    pub desired: Desired,
    pub policy: ManagementPolicy,
    pub claim: Claim,
}

/// What may be done to a resource, and what shows that it is ours besides tags and records.
#[derive(Clone, Debug, Default)]
pub struct ManagementPolicy {
    pub update: UpdatePolicy,
    /// See [`Claim::part_of`](crate::ownership::Claim::part_of).
    pub part_of: Option<ArmId>,
    /// See [`Claim::principal`](crate::ownership::Claim::principal).
    pub principal: Option<String>,
    /// Whether the list of its group, or the cluster that handed it over, has shown it to be ours.
    pub is_established: bool,
    /// Tells from Azure's answer whether others still use the resource. It is then not deleted.
    pub in_use: Option<fn(&Value) -> bool>,
    /// A body that was written before the resource had a journal, so that its values can be removed.
    pub inherited: Option<Value>,
}

/// When a resource is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum UpdatePolicy {
    /// Whenever it differs from what is desired.
    #[default]
    Converge,
    /// When it is missing, or its last operation failed.
    CreateOrRepair,
    /// When it is missing.
    Create,
    /// Never. It is only read.
    Observe,
    /// It is only read, but if it has failed, Azure is asked to apply its own copy of it again.
    Reapply,
}

impl Resource {
    /// Nulls in `body` mean "not set".
    pub fn new(type_: ResourceType, id: ArmId, mut body: Value) -> Self {
        drop_nulls(&mut body);
        let api_version = type_.api_version().to_owned();
        Self {
            type_,
            desired: Desired {
                id,
                api_version,
                body,
                secrets: Vec::new(),
                depends_on: Vec::new(),
                directives: Directives::default(),
            },
            condition: type_.condition(),
            policy: ManagementPolicy::default(),
        }
    }

    /// A resource without a body, to be read or deleted.
    pub fn bare(type_: ResourceType, id: ArmId) -> Self {
        Self::new(type_, id, Value::Null)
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
    pub fn with_update_policy(mut self, update: UpdatePolicy) -> Self {
        self.policy.update = update;
        self
    }

    /// It is not deleted while `in_use` holds for Azure's answer.
    #[must_use]
    pub fn kept_while(mut self, in_use: fn(&Value) -> bool) -> Self {
        self.policy.in_use = Some(in_use);
        self
    }

    /// It is ours without tags or a record if it lies in `whole`, or points to it.
    #[must_use]
    pub fn part_of(mut self, whole: &ArmId) -> Self {
        self.policy.part_of = Some(whole.clone());
        self
    }

    /// It is ours without tags or a record if the owner's object shows that it `was_created`.
    #[must_use]
    pub fn ours_if(mut self, was_created: bool) -> Self {
        self.policy.part_of = was_created.then(|| self.id().clone());
        self
    }

    /// Whether applying it may write, or only reads.
    pub fn purpose(&self) -> Purpose {
        match self.policy.update {
            UpdatePolicy::Observe | UpdatePolicy::Reapply => Purpose::Read,
            _ => Purpose::Write,
        }
    }
}

impl ManagementPolicy {
    /// Whether a resource of ours that exists is written when it differs.
    pub fn allows_update(&self, observed: &Value) -> bool {
        match self.update {
            UpdatePolicy::Converge => true,
            UpdatePolicy::CreateOrRepair => matches!(State::of(observed), State::Failed(_)),
            UpdatePolicy::Create | UpdatePolicy::Observe | UpdatePolicy::Reapply => false,
        }
    }

    /// Whether a resource of ours is due for the action `reapply`.
    pub fn asks_for_reapply(&self, observed: &Value) -> bool {
        self.update == UpdatePolicy::Reapply && matches!(State::of(observed), State::Failed(_))
    }

    pub fn is_in_use(&self, observed: &Value) -> bool {
        self.in_use.is_some_and(|in_use| in_use(observed))
    }

    /// The claim of `cluster` to the resource `id`. `adopted` is the owner's adoption annotation.
    pub fn claim(&self, cluster: &ClusterId, id: &ArmId, adopted: Option<&str>) -> Claim {
        Claim {
            generated_by: Some(cluster.clone()),
            is_adopted: self.is_established || is_adopted(adopted, id),
            part_of: self.part_of.clone(),
            principal: self.principal.clone(),
        }
    }
}
