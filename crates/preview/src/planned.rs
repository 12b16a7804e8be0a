//! One Azure resource of a preview.

use capz_api::infrastructure::VmSpec;
use capz_arm_types::ArmId;
use capz_plan::graph::{Desired, ManagementPolicy, Resource, UpdatePolicy};
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::{Claim, ClusterId};
use serde::Serialize;
use serde_json::Value;

/// One Azure resource, or a set of like ones.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub id: ArmId,
    #[serde(rename = "type")]
    pub arm_type: String,
    pub api_version: String,
    pub action: Action,
    /// For a set of like machines, or of their parts: how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The resources of this preview that must exist first.
    pub depends_on: Vec<ArmId>,
    /// The body of the PUT, with secrets masked.
    pub body: Value,
    /// What differs from the resource as it stands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Whether running nodes are drained, and made anew.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaces_nodes: bool,
    /// For a deletion that takes no request of its own: the resource that it goes with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_with: Option<ArmId>,
    /// What the action alone does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
    /// The position of the object that it comes from.
    #[serde(skip)]
    pub source: usize,
    /// Whether only the earlier objects have it. Then `source` is a position among those.
    #[serde(skip)]
    pub withdrawn: bool,
    #[serde(skip)]
    pub(super) basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    None,
}

/// One value that changes. Null stands for none.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Dotted, from the top of the body. An item of a list goes by its name.
    pub field: String,
    pub before: Value,
    pub after: Value,
}

/// The virtual machines that a resource runs.
#[derive(Clone, Debug)]
pub(super) struct Machines {
    pub(super) spec: VmSpec,
    /// Where `spec` lies in the resource's source, for naming fields.
    pub(super) at: String,
    pub(super) zones: Vec<String>,
    pub(super) count: u64,
}

/// What a comparison needs to know of a resource.
#[derive(Clone, Debug)]
pub(super) struct Basis {
    pub(super) desired: Desired,
    pub(super) policy: ManagementPolicy,
    /// Whether it is left as it is, because of a pause or a policy.
    pub(super) frozen: bool,
    /// Why the user does not want it deleted, if so.
    pub(super) restraint: Option<Spared>,
    /// The deletion protection that holds if its source is deleted.
    pub(super) protection: Option<Spared>,
    /// The cluster that generates or embeds it.
    pub(super) cluster: Option<ClusterId>,
    pub(super) claim: Claim,
    /// Whether it is the group of a self-managed cluster's machines.
    pub(super) is_workload_group: bool,
    /// The kind and name of the object that it comes from.
    pub(super) owner: String,
    /// The service operator's object for it, if it has one.
    pub(super) object: Option<Resource>,
    pub(super) machines: Option<Machines>,
    /// For a set's machine: what Cluster API replaces it for, each with the words for that.
    pub(super) rollout: Vec<(&'static str, Value)>,
    /// For the same: how many of them there are already.
    pub(super) running: Option<u64>,
    /// Whether an autoscaler decides the number of machines, once there are any.
    pub(super) scaled_elsewhere: bool,
    /// For a scale set: whether its strategy forbids replacing instances.
    pub(super) never_rolls: bool,
}

impl Planned {
    /// A resource that goes to the engine directly.
    pub(super) fn direct(resource: &capz_plan::graph::Resource, source: usize) -> Self {
        let mut planned = Self::new(resource.desired.clone(), source);
        planned.basis.policy = resource.policy.clone();
        planned.basis.claim.part_of = resource.policy.part_of.clone();
        if resource.policy.update == UpdatePolicy::Observe {
            planned.freeze("only read");
        }
        planned
    }

    #[must_use]
    pub(super) fn with_machines(mut self, machines: Machines) -> Self {
        self.basis.machines = Some(machines);
        self
    }

    pub(super) fn new(desired: Desired, source: usize) -> Self {
        Self {
            id: desired.id.clone(),
            arm_type: desired.id.resource_type(),
            api_version: desired.api_version.clone(),
            action: Action::Create,
            count: None,
            depends_on: desired.depends_on.clone(),
            body: desired.masked_body(),
            changes: Vec::new(),
            replaces_nodes: false,
            deleted_with: None,
            remark: None,
            source,
            withdrawn: false,
            basis: Basis {
                desired,
                policy: ManagementPolicy::default(),
                frozen: false,
                restraint: None,
                protection: None,
                cluster: None,
                claim: Claim::default(),
                is_workload_group: false,
                owner: String::new(),
                object: None,
                machines: None,
                rollout: Vec::new(),
                running: None,
                scaled_elsewhere: false,
                never_rolls: false,
            },
        }
    }

    /// Rules out any write, whatever Azure holds.
    pub(super) fn freeze(&mut self, why: &str) {
        self.basis.frozen = true;
        self.conclude(Action::None, why);
    }

    pub(super) fn conclude(&mut self, action: Action, remark: impl Into<String>) {
        (self.action, self.remark) = (action, Some(remark.into()));
    }

    /// The namespace, kind and name of the service operator's object.
    pub(super) fn object_key(&self) -> Option<[&str; 3]> {
        let object = self.basis.object.as_ref()?.object();
        let metadata = &object["metadata"];
        let parts = [&metadata["namespace"], &object["kind"], &metadata["name"]];
        Some(parts.map(|part| part.as_str().unwrap_or_default()))
    }
}
