//! One Azure resource of a preview.

use std::sync::Arc;

use capz_api::infrastructure::VmSpec;
use capz_arm_types::ArmId;
use capz_plan::graph::{Desired, Directives, ManagementPolicy, Request, Resource, UpdatePolicy};
use capz_plan::journal::JournalEntry;
use capz_plan::kinds::aso::AsoResource;
use capz_plan::kinds::self_managed::machine::sets::SetSpec;
use capz_plan::ownership::object::{DefaultPolicy, Owner};
use capz_plan::ownership::{Claim, ClusterId, OwnershipRecord};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// One Azure resource, or a set of identical ones.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub id: ArmId,
    #[serde(rename = "type")]
    pub arm_type: String,
    pub api_version: String,
    /// The namespace and name of the Cluster that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub action: Action,
    /// For an unknown action: whether what it depends on has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_changed: Option<bool>,
    /// For a set of identical machines, or of their parts: how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The resources of this preview that must exist first.
    pub depends_on: Vec<ArmId>,
    /// The body of the PUT, with secrets masked.
    pub body: Value,
    /// What differs from the existing resource.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Whether running nodes are drained and replaced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaces_nodes: bool,
    /// How many nodes an AKS pool or a set of machines loses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removes_nodes: Option<u64>,
    /// How the change widens access to a cluster that exists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exposes: Vec<String>,
    /// Whether someone has added it in Azure to what a cluster has there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub added_by_hand: bool,
    /// For a deletion that takes no request of its own: the resource that it is deleted with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_with: Option<ArmId>,
    /// A note that explains or qualifies the action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
    /// The position of the object that it comes from.
    #[serde(skip)]
    pub source: usize,
    /// Whether only the earlier objects have it. Then `source` is a position among those.
    #[serde(skip)]
    pub withdrawn: bool,
    /// Whether it stands for the resources of an object, which are not known. Then `arm_type` is that
    /// object's kind.
    #[serde(skip)]
    pub is_placeholder: bool,
    /// Whether it is deleted because its Cluster is.
    #[serde(skip)]
    pub is_with_cluster: bool,
    /// Whether some of its values could not be compared.
    #[serde(skip)]
    pub is_partly_compared: bool,
    /// The request, with its secrets.
    #[serde(skip)]
    pub(super) desired: Desired,
    #[serde(skip)]
    pub(super) basis: ComparisonBasis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    /// The plan cannot work out what happens.
    Unknown,
    None,
}

/// What a change means for those who run a cluster, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Delete,
    /// Running nodes are replaced.
    Replace,
    /// Access to a cluster that exists is widened.
    Exposure,
    /// Something has changed, to an effect that the plan cannot work out.
    Unknown,
    Update,
    Create,
}

/// One value that changes. Null means that there is none.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Dotted, from the top of the body. A list item is identified by its name.
    pub field: String,
    pub before: Value,
    pub after: Value,
    /// Whether the manager's record shows that someone has changed it in Azure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drift: bool,
}

impl Change {
    pub(super) fn new(field: impl Into<String>, before: Value, after: Value) -> Self {
        Self {
            field: field.into(),
            before,
            after,
            drift: false,
        }
    }
}

/// The virtual machines that a resource runs.
#[derive(Clone, Debug)]
pub(super) struct Machines {
    pub(super) spec: VmSpec,
    /// The path of `spec` in the resource's source, for naming fields.
    pub(super) at: String,
    pub(super) zones: Vec<String>,
    pub(super) count: u64,
    /// How many more a rollout needs for a while.
    pub(super) surge: u64,
}

/// What the management cluster has stored about a resource.
#[derive(Clone, Debug)]
pub(super) struct Records {
    /// `None` if the manager has yet to see the resource.
    pub(super) journal: Option<JournalEntry<IgnoredAny>>,
    pub(super) ownership: OwnershipRecord,
}

/// What a comparison needs to know about a resource.
#[derive(Clone, Debug, Default)]
pub(super) struct ComparisonBasis {
    pub(super) policy: ManagementPolicy,
    /// Whether it is left as it is, because of a pause or a policy.
    pub(super) frozen: bool,
    pub(super) is_cluster_paused: bool,
    pub(super) default_policy: DefaultPolicy,
    /// The protected object that keeps it if its source is deleted.
    pub(super) protected_by: Option<String>,
    /// The cluster that generates or embeds it. For an object of no cluster, the name is empty.
    pub(super) cluster: ClusterId,
    pub(super) claim: Claim,
    /// Whether it is the group of a self-managed cluster's machines.
    pub(super) is_workload_group: bool,
    /// The object that it comes from.
    pub(super) owner: Owner,
    /// Its ASO object, if it has one.
    pub(super) object: Option<Arc<AsoResource>>,
    /// Whether that object is stored, though its owner no longer asks for it.
    pub(super) is_leftover: bool,
    /// `None` without a management cluster.
    pub(super) records: Option<Box<Records>>,
    /// Whether it is deleted to make room for a new one, as the disk of a replaced machine is.
    pub(super) is_replaced: bool,
    pub(super) machines: Option<Machines>,
    /// For an AKS pool that is updated: its properties in Azure.
    pub(super) held: Value,
    /// For a virtual machine: the tags that are kept up to date by a request of their own.
    pub(super) tags: Option<Value>,
    /// The tags that it was given last, according to the management cluster.
    pub(super) earlier_tags: Option<Value>,
    /// For a virtual machine: the disks that its PUT creates, and that each take a DELETE.
    pub(super) disks: Vec<ArmId>,
    /// The differences that its update policy does not allow to be written.
    pub(super) unapplied: Vec<Change>,
    /// For the virtual machine of a set: the set's spec, and how many machines it has already.
    pub(super) set: Option<SetSpec>,
    pub(super) running: Option<u64>,
    /// For the resources of a set, and those of each of its machines: the set's name.
    pub(super) set_name: Option<String>,
    /// For a scale set: the instances that are deleted, and how many are created.
    pub(super) removed: Vec<ArmId>,
    pub(super) added: usize,
}

impl Planned {
    /// What the engine would be given, with its secrets. `None` for an entry that only informs.
    pub fn request(&self) -> Option<Request> {
        self.desired.body.is_object().then(|| Request {
            desired: self.desired.clone(),
            policy: self.basis.policy.clone(),
            claim: self.basis.claim.clone(),
        })
    }

    /// For a scale set: the instances that are deleted, once those that replace them are there.
    pub fn removed_instances(&self) -> &[ArmId] {
        &self.basis.removed
    }

    /// The worst first. An unknown action has one only if its input has changed.
    pub fn effects(&self) -> impl Iterator<Item = Effect> + use<> {
        let own = match self.action {
            Action::Delete if self.basis.is_replaced => None,
            Action::Delete => Some(Effect::Delete),
            Action::Unknown if self.input_changed == Some(false) => None,
            Action::Unknown => Some(Effect::Unknown),
            Action::Update | Action::Replace => Some(Effect::Update),
            Action::Create => Some(Effect::Create),
            Action::None => None,
        };
        let replace = self.replaces_nodes.then_some(Effect::Replace);
        let exposure = (!self.exposes.is_empty()).then_some(Effect::Exposure);
        let removal = self.removes_nodes.map(|_| Effect::Delete);
        [removal, replace, exposure, own].into_iter().flatten()
    }

    /// A resource that is sent to Azure directly, without an ASO object.
    pub(super) fn direct(resource: &Resource, source: usize) -> Self {
        let mut planned = Self::new(resource.desired.clone(), source);
        planned.basis.policy = resource.policy.clone();

        if resource.policy.update == UpdatePolicy::Observe {
            planned.freeze("only read");
        }
        planned
    }

    pub(super) fn new(desired: Desired, source: usize) -> Self {
        Self {
            id: desired.id.clone(),
            arm_type: desired.id.resource_type(),
            api_version: desired.api_version.clone(),
            cluster: None,
            action: Action::Create,
            input_changed: None,
            count: None,
            depends_on: desired.depends_on.clone(),
            body: desired.masked_body(),
            changes: Vec::new(),
            replaces_nodes: false,
            removes_nodes: None,
            exposes: Vec::new(),
            added_by_hand: false,
            deleted_with: None,
            remark: None,
            source,
            withdrawn: false,
            is_placeholder: false,
            is_with_cluster: false,
            is_partly_compared: false,
            desired,
            basis: ComparisonBasis::default(),
        }
    }

    /// A resource that no manifest declares.
    pub(super) fn undeclared(id: ArmId, source: usize) -> Self {
        let desired = Desired {
            id,
            api_version: String::new(),
            body: Value::Null,
            secrets: Vec::new(),
            depends_on: Vec::new(),
            directives: Directives::default(),
        };
        Self::new(desired, source)
    }

    /// Rules out any write, whatever its state in Azure.
    pub(super) fn freeze(&mut self, why: &str) {
        self.basis.frozen = true;
        self.conclude(Action::None, why);
    }

    pub(super) fn conclude(&mut self, action: Action, remark: impl Into<String>) {
        (self.action, self.remark) = (action, Some(remark.into()));
    }

    /// The status that its ASO object would have for Azure's answer.
    pub(super) fn status(&self, observed: &Value) -> Value {
        let object = self.basis.object.as_ref();
        let mut status = object.map_or_else(|| observed.clone(), |it| it.status(observed));
        status["id"] = self.id.as_str().into();
        status
    }

    /// The namespace, kind and name of its ASO object.
    pub(super) fn object_key(&self) -> Option<[&str; 3]> {
        let object = self.basis.object.as_ref()?.object();
        let metadata = &object["metadata"];
        let parts = [&metadata["namespace"], &object["kind"], &metadata["name"]];
        Some(parts.map(capz_json::text))
    }
}
