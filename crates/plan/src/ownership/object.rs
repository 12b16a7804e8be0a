//! What the metadata of an ASO object says about the ownership of its resource.

use capz_api::admission::is_protected;
use capz_api::aso::Policy;
use capz_api::aso::annotation::{RECONCILE_POLICY, RESOURCE_ID};
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::{
    ADOPT, DELETION, DELETION_PROTECTION, OWNER, OWNERSHIP, PRE_PAUSE_POLICY, PROTECTED_BY,
};
use capz_arm_types::ArmId;
use capz_json::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::OwnedResources;
use super::deletion::Spared;
use super::types::{IfFound, if_found, is_container};
use super::{Basis, Claim, ClusterId, OwnershipRecord};
use crate::azure::ROLE_ASSIGNMENTS;
use crate::children::GENERATED;
use crate::takeover;

/// Marks an object of an external service operator whose policy `detach-on-delete` was set by its owner
/// as a precaution, and not by the user.
pub const DETACHED: &str = "capz-rs.infrastructure.cluster.x-k8s.io/detached-by-owner";

/// The fields of a status that name what the resource uses. Others name what uses it.
const USED_IN_STATUS: [&str; 4] = [
    "agentPoolProfiles",
    "networkSecurityGroup",
    "publicIpAddresses",
    "routeTable",
];

/// The object that generated or embedded an ASO object. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub cluster: String,
}

/// What an owner has decided for the resource of an object that is being deleted. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeleteAction {
    /// The engine deletes the resource, after checking that everything in it is among these resources.
    Delete(OwnedResources),
    /// It is deleted with the resource that holds it.
    GoesWith(ArmId),
    /// The engine refused the deletion, so the owner must decide again.
    Refused(Spared),
    Keep,
}

/// The policy for objects that have none of their own, and where it comes from.
#[derive(Clone, Debug, Default)]
pub struct DefaultPolicy {
    pub policy: Policy,
    /// The Namespace or the manager, as a message names it.
    pub source: String,
}

/// An ASO object of any kind and version. Most methods read only its `kind` and `metadata`.
#[derive(Clone, Copy)]
pub struct AsoObject<'a>(pub &'a Value);

impl Owner {
    /// Whether its kind generates ASO objects, rather than embedding the user's.
    pub fn generates(&self) -> bool {
        Kind::named(&self.kind).is_some_and(|kind| !kind.embeds_resources())
    }
}

impl DefaultPolicy {
    /// Why nothing that was generated under this policy may be deleted.
    pub fn reason_to_spare(&self) -> Option<Spared> {
        (!self.policy.may_delete()).then(|| Spared::Policy(self.source.clone()))
    }
}

/// The patch that stores a value in an annotation.
pub fn annotating(key: &str, value: &impl Serialize) -> Value {
    json!({"metadata": {"annotations": {key: json!(value).to_string()}}})
}

impl<'a> AsoObject<'a> {
    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub(crate) fn stored<T: DeserializeOwned>(self, key: &str) -> Option<T> {
        serde_json::from_str(self.annotation(key)?).ok()
    }

    fn name(self) -> &'a str {
        text(&self.0["metadata"]["name"])
    }

    pub(crate) fn kind_and_name(self) -> String {
        format!("{} {}", text(&self.0["kind"]), self.name())
    }

    pub fn namespace(self) -> &'a str {
        text(&self.0["metadata"]["namespace"])
    }

    pub fn is_deleting(self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_string()
    }

    /// Whether its resource was there when it was last read. It needs the whole object.
    pub fn exists(self) -> bool {
        self.0["status"]["id"].is_string()
    }

    /// The resource ID that the service operator has recorded on the object.
    pub fn id(self) -> Option<ArmId> {
        self.annotation(RESOURCE_ID)?.parse().ok()
    }

    pub fn delete_action(self) -> Option<DeleteAction> {
        self.stored(DELETION)
    }

    /// The object that generated or embedded it.
    pub fn owner(self) -> Option<Owner> {
        self.stored(OWNER).or_else(|| takeover::owner(self))
    }

    /// Whether one of our controllers maintains the object. Only that controller may delete its resource.
    pub fn is_owned(self) -> bool {
        self.annotation(GENERATED).is_some()
    }

    /// The cluster that generated it.
    pub fn generated_by(self) -> Option<ClusterId> {
        let owner = self.owner().filter(Owner::generates)?;
        Some(ClusterId::new(self.namespace(), &owner.cluster))
    }

    /// The cluster that generated or embedded it.
    pub fn cluster(self) -> Option<ClusterId> {
        Some(ClusterId::new(self.namespace(), &self.owner()?.cluster))
    }

    /// The object's owner, or else the object itself, formatted for a message.
    pub fn holder(self) -> String {
        let namespace = self.namespace();
        match self.owner() {
            Some(owner) if !owner.cluster.is_empty() => format!(
                "{} {} of Cluster {namespace}/{}",
                owner.kind, owner.name, owner.cluster
            ),
            Some(owner) => format!("{} {namespace}/{}", owner.kind, owner.name),
            None => self.label(),
        }
    }

    fn label(self) -> String {
        let kind = text(&self.0["kind"]);
        format!("{kind} {}/{}", self.namespace(), self.name())
    }

    /// The value of its reconcile-policy annotation, or while it is paused, the value before the pause.
    pub(crate) fn unpaused_policy(self) -> Option<&'a str> {
        self.annotation(PRE_PAUSE_POLICY)
            .or(self.annotation(RECONCILE_POLICY))
    }

    /// The policy that the object itself sets, ignoring a pause and a [`DETACHED`] mark.
    pub fn own_policy(self) -> Option<Policy> {
        Policy::parse(self.unpaused_policy()?).map(|policy| match policy {
            Policy::DetachOnDelete if self.annotation(DETACHED).is_some() => Policy::Manage,
            policy => policy,
        })
    }

    /// Whether the object sets no policy, or one that allows writes.
    pub(crate) fn allows_writes(self) -> bool {
        self.own_policy().is_none_or(Policy::may_write)
    }

    /// The effective policy. On a generated object, `manage` was set by the owner and not by the user,
    /// so it does not override the default.
    pub fn policy(self, default: &DefaultPolicy) -> Policy {
        match Policy::of(self.0) {
            Some(own) if own == Policy::Skip || !self.is_generated() => own,
            Some(own) if default.policy == Policy::Manage => own,
            _ => default.policy,
        }
    }

    fn is_generated(self) -> bool {
        self.is_owned() && self.generated_by().is_some()
    }

    /// Why the user does not want its resource deleted, if so.
    pub fn reason_to_spare(self, default: &DefaultPolicy) -> Option<Spared> {
        let overrides_default = self.own_policy().is_some()
            && !self.is_generated()
            && self.annotation(DETACHED).is_none();
        self.own_reason_to_spare()
            .or_else(|| default.reason_to_spare().filter(|_| !overrides_default))
    }

    fn own_reason_to_spare(self) -> Option<Spared> {
        let forbids = self.own_policy().is_some_and(|policy| !policy.may_delete());
        let by_policy =
            || (forbids && !self.has_initial_skip()).then(|| Spared::Policy(self.label()));
        self.protection().or_else(by_policy)
    }

    fn protection(self) -> Option<Spared> {
        let own = is_protected(self.annotation(DELETION_PROTECTION)).then(|| self.label());
        own.or(self.annotation(PROTECTED_BY).map(str::to_owned))
            .map(Spared::Protected)
    }

    /// Whether the policy is still the initial `skip`, which the owner sets until the resource proves
    /// to be missing or ours. A `skip` that the user chose does not count.
    pub fn has_initial_skip(self) -> bool {
        self.own_policy() == Some(Policy::Skip)
            && matches!(self.record().basis, Basis::Unknown | Basis::Foreign)
            && self
                .annotation(GENERATED)
                .is_none_or(|fields| !fields.contains(RECONCILE_POLICY))
            && (self.is_owned() || self.generated_by().is_some())
    }

    /// The stored ownership record, or else one inferred from the object.
    pub fn record(self) -> OwnershipRecord {
        self.stored(OWNERSHIP)
            .unwrap_or_else(|| takeover::ownership_basis(self).into())
    }

    pub fn claim(self) -> Claim {
        let generated_by = self.generated_by().filter(|_| self.is_owned());
        let policy = self.own_policy();
        let is_adopted = match generated_by {
            // The owner sets `manage` only for a missing or own resource, so here the user set it.
            Some(_) => {
                policy == Some(Policy::Manage)
                    && matches!(self.record().basis, Basis::Unknown | Basis::Foreign)
            }
            None => {
                policy == Some(Policy::Manage) && self.annotation(DETACHED).is_none()
                    || self.annotation(ADOPT) == Some("true")
            }
        };
        Claim {
            generated_by,
            is_adopted,
            ..Claim::default()
        }
    }

    /// The rank of the object's claim among all claims to one resource, if it makes one. The lowest
    /// wins: the object that already has the resource, or else the oldest.
    fn rank(self) -> Option<impl Ord + use<'a>> {
        let basis = self.record().basis;
        let is_checking = self.is_generated() && basis == Basis::Unknown;
        let has_it = basis.is_ours() || matches!(basis, Basis::Creating | Basis::Found);
        let is_claim = (basis.is_ours() || is_checking || self.allows_writes())
            && self.delete_action() != Some(DeleteAction::Keep);
        let created = text(&self.0["metadata"]["creationTimestamp"]);
        let age = (created, self.namespace(), self.name());
        is_claim.then_some((!has_it, basis == Basis::Foreign, age))
    }

    /// The object among `others`, all for the same resource, whose claim comes first, if it also comes
    /// before this object's.
    pub fn earlier_claim<'o>(
        self,
        others: impl IntoIterator<Item = AsoObject<'o>>,
    ) -> Option<AsoObject<'o>>
    where
        'a: 'o,
    {
        let this: AsoObject<'o> = AsoObject(self.0);
        let ranked = others
            .into_iter()
            .filter_map(|other| Some((other.rank()?, other)));
        let (rank, first) = ranked.min_by(|a, b| a.0.cmp(&b.0))?;
        this.rank().is_none_or(|own| rank < own).then_some(first)
    }

    /// Why the object's resource must survive a deletion by someone else, if it must. `deleter` is the
    /// cluster that is being deleted, if any, and `target` the resource that it would delete.
    pub fn keeps(self, target: &ArmId, deleter: Option<&ClusterId>) -> Option<Spared> {
        let id = self.id().filter(|id| target.contains(id))?;
        let is_ours = self.record().basis.is_ours();
        let own_reason_to_spare = self.own_reason_to_spare().filter(|_| is_ours);
        if let Some(reason_to_spare) = self.protection().or(own_reason_to_spare) {
            return Some(reason_to_spare);
        }
        let is_content = id == *target || id.parent().is_some_and(|parent| is_container(&parent));
        let action = self.delete_action();
        let is_decided = matches!(action, Some(DeleteAction::Keep | DeleteAction::Delete(_)));
        let still_declares_it = match self.owner() {
            _ if is_decided => false,
            None => !self.is_deleting() && self.allows_writes(),
            Some(_) if if_found(&id) == IfFound::Borrow => true,
            // An object that was refused a cluster's resource must not get it when that cluster is
            // deleted.
            Some(_) => match deleter {
                Some(deleter) if self.record().basis == Basis::Foreign => {
                    self.cluster().as_ref() == Some(deleter)
                        || !self.is_generated() && self.namespace() == deleter.namespace
                }
                _ => true,
            },
        };
        (is_content && still_declares_it && !id.has_type(ROLE_ASSIGNMENTS))
            .then(|| Spared::Declared(self.holder()))
    }

    /// The resources that the object's resource refers to. This needs the whole object.
    pub fn uses(self) -> Vec<ArmId> {
        let status = &self.0["status"];
        let in_status = USED_IN_STATUS.iter().map(|key| &status[key]);
        let gateway = (self.0["kind"] == "VirtualNetworksSubnet").then(|| &status["natGateway"]);
        let spec = (self.record().basis != Basis::Foreign).then(|| &self.0["spec"]);
        in_status
            .chain(gateway)
            .chain(spec)
            .flat_map(resource_ids)
            .collect()
    }
}

/// Every resource ID in a spec or a body. Some maps have them as keys.
pub fn resource_ids(value: &Value) -> Vec<ArmId> {
    match value {
        Value::String(text) => text.parse().into_iter().collect(),
        Value::Array(items) => items.iter().flat_map(resource_ids).collect(),
        Value::Object(fields) => {
            let keys = fields.keys().filter_map(|key| key.parse().ok());
            keys.chain(fields.values().flat_map(resource_ids)).collect()
        }
        _ => Vec::new(),
    }
}
