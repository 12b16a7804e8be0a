//! What the metadata of an ASO object says about the ownership of its resource.

use capz_api::admission::is_protected;
use capz_api::aso::Policy;
use capz_api::aso::annotation::{RECONCILE_POLICY, RESOURCE_ID};
use capz_api::infrastructure::Kind;
use capz_api::names::annotation::{
    ADOPT, DELETION, DELETION_PROTECTION, OWNER, OWNERSHIP, PRE_PAUSE_POLICY, PROTECTED_BY,
};
use capz_api::names::label::CLUSTER_NAME;
use capz_arm_types::ArmId;
use capz_json::{items, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::OwnedResources;
use super::deletion::Spared;
use super::types::{IfFound, if_found, is_container};
use super::{Basis, Claim, ClusterId, OwnershipRecord};
use crate::azure::ROLE_ASSIGNMENTS;
use crate::children::GENERATED;

/// On an object of an external service operator: its policy `detach-on-delete` is the owner's
/// precaution, and not the user's choice.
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

/// What an owner has decided about the resource of an object that goes. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeleteAction {
    /// The engine deletes it, once it has checked that all in it is among these holdings.
    Delete(OwnedResources),
    /// It is deleted with the resource that holds it.
    GoesWith(ArmId),
    /// The engine has refused the deletion, and the owner decides anew.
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

/// An ASO object of any kind and version. Most questions need only its `kind` and `metadata`.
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
    pub fn restraint(&self) -> Option<Spared> {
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

    fn stored<T: DeserializeOwned>(self, key: &str) -> Option<T> {
        serde_json::from_str(self.annotation(key)?).ok()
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

    /// The ID that the service operator has tied it to.
    pub fn id(self) -> Option<ArmId> {
        self.annotation(RESOURCE_ID)?.parse().ok()
    }

    pub fn delete_action(self) -> Option<DeleteAction> {
        self.stored(DELETION)
    }

    /// An object that upstream or an earlier release made has only an owner reference.
    pub fn owner(self) -> Option<Owner> {
        let by_reference = || {
            let metadata = &self.0["metadata"];
            let reference =
                items(&metadata["ownerReferences"]).find(|it| it["controller"] == true)?;
            Some(Owner {
                kind: Kind::named(text(&reference["kind"]))?.name().to_owned(),
                name: text(&reference["name"]).to_owned(),
                cluster: text(&metadata["labels"][CLUSTER_NAME]).to_owned(),
            })
        };
        self.stored(OWNER).or_else(by_reference)
    }

    /// Whether one of our controllers keeps it, so that only that one deletes its resource.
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

    /// How a message names whoever wrote it.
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
        format!(
            "{} {}/{}",
            text(&self.0["kind"]),
            self.namespace(),
            text(&self.0["metadata"]["name"])
        )
    }

    /// Its own policy, as it is when it is not paused.
    pub fn own_policy(self) -> Option<Policy> {
        let policy = self
            .annotation(PRE_PAUSE_POLICY)
            .or(self.annotation(RECONCILE_POLICY));
        Policy::parse(policy?).map(|policy| match policy {
            Policy::DetachOnDelete if self.annotation(DETACHED).is_some() => Policy::Manage,
            policy => policy,
        })
    }

    /// The policy that applies now. The `manage` of a generated object is its owner's and not the
    /// user's, so it does not override the default.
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
    pub fn restraint(self, default: &DefaultPolicy) -> Option<Spared> {
        let has_own_say = self.own_policy().is_some()
            && !self.is_generated()
            && self.annotation(DETACHED).is_none();
        self.own_restraint()
            .or_else(|| default.restraint().filter(|_| !has_own_say))
    }

    fn own_restraint(self) -> Option<Spared> {
        let is_chosen = |policy: Policy| !policy.may_delete() && !self.is_on_trial();
        self.protection().or_else(|| {
            self.own_policy()
                .is_some_and(is_chosen)
                .then(|| Spared::Policy(self.label()))
        })
    }

    fn protection(self) -> Option<Spared> {
        let own = is_protected(self.annotation(DELETION_PROTECTION)).then(|| self.label());
        own.or(self.annotation(PROTECTED_BY).map(str::to_owned))
            .map(Spared::Protected)
    }

    /// Whether its policy is the `skip` that its owner gives it until the resource has proved to be
    /// missing or ours, and not the user's choice.
    pub fn is_on_trial(self) -> bool {
        self.own_policy() == Some(Policy::Skip)
            && matches!(self.record().basis, Basis::Unknown | Basis::Foreign)
            && self
                .annotation(GENERATED)
                .is_none_or(|fields| !fields.contains(RECONCILE_POLICY))
            && (self.is_owned() || self.generated_by().is_some())
    }

    /// An object without a record is upstream's or an earlier release's. If it was allowed to write
    /// its resource, that is ours.
    pub fn record(self) -> OwnershipRecord {
        let was_managed = self.id().is_some() && self.own_policy().is_none_or(Policy::may_write);
        let inherited = || {
            if was_managed {
                Basis::Inherited
            } else {
                Basis::Unknown
            }
            .into()
        };
        self.stored(OWNERSHIP).unwrap_or_else(inherited)
    }

    pub fn claim(self) -> Claim {
        let generated_by = self.generated_by().filter(|_| self.is_owned());
        let policy = self.own_policy();
        let is_adopted = match generated_by {
            // Its owner leaves it at `skip` until the resource has proved to be missing or ours.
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

    /// The place of its claim among those to one resource, if it makes one. The lowest wins: the
    /// one that has the resource, else the oldest.
    fn rank(self) -> Option<impl Ord + use<'a>> {
        let basis = self.record().basis;
        let is_looking = self.is_generated() && basis == Basis::Unknown;
        let may_write = self.own_policy().is_none_or(Policy::may_write);
        let has_it = basis.is_ours() || matches!(basis, Basis::Creating | Basis::Found);
        let is_claim = (basis.is_ours() || is_looking || may_write)
            && self.delete_action() != Some(DeleteAction::Keep);
        let metadata = &self.0["metadata"];
        let age = (
            text(&metadata["creationTimestamp"]),
            self.namespace(),
            text(&metadata["name"]),
        );
        is_claim.then_some((!has_it, basis == Basis::Foreign, age))
    }

    /// Which of the `others`, all tied to the same resource, has the earliest claim, if that comes
    /// before this one's.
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

    /// Why its resource must outlast a deletion by someone else, if it must. `deleter` is the
    /// cluster that is being deleted, if any, and `target` the resource that it would delete.
    pub fn keeps(self, target: &ArmId, deleter: Option<&ClusterId>) -> Option<Spared> {
        let id = self.id().filter(|id| target.contains(id))?;
        let is_ours = self.record().basis.is_ours();
        if let Some(restraint) = self
            .protection()
            .or(self.own_restraint().filter(|_| is_ours))
        {
            return Some(restraint);
        }
        let is_content = id == *target || id.parent().is_some_and(|parent| is_container(&parent));
        let wants_it = match self.owner() {
            _ if matches!(
                self.delete_action(),
                Some(DeleteAction::Keep | DeleteAction::Delete(_))
            ) =>
            {
                false
            }
            None => !self.is_deleting() && self.own_policy().is_none_or(Policy::may_write),
            Some(_) if if_found(&id) == IfFound::Borrow => true,
            // Whoever was refused a cluster's resource must not get it by waiting for its deletion.
            Some(_) => match deleter {
                Some(deleter) if self.record().basis == Basis::Foreign => {
                    self.cluster().as_ref() == Some(deleter)
                        || !self.is_generated() && self.namespace() == deleter.namespace
                }
                _ => true,
            },
        };
        (is_content && wants_it && !id.has_type(ROLE_ASSIGNMENTS))
            .then(|| Spared::Declared(self.holder()))
    }

    /// The resources that its own refers to. It needs the whole object.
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
