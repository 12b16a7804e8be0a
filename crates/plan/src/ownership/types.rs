//! What the ownership rules need to know about each type of Azure resource.

use capz_arm_types::ArmId;

use crate::azure::{
    DISKS, DNS_LINKS, DNS_ZONES, GROUPS, NAT_GATEWAYS, NETWORKS, PEERINGS, PUBLIC_IPS,
    RESOURCES_API, ROLE_ASSIGNMENTS, ROUTE_TABLES, SECURITY_GROUPS, SUBNETS,
};

pub(super) const FLEETS: &str = "Microsoft.ContainerService/fleets";
pub(super) const IDENTITIES: &str = "Microsoft.ManagedIdentity/userAssignedIdentities";

/// What a cluster does when a resource that it would generate already exists and is not its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfFound {
    /// It uses the resource, and never creates one in its place.
    Borrow,
    /// It uses the resource if that needs no write.
    BorrowIfEqual,
    /// It stops with `NameTaken`.
    Refuse,
}

pub fn if_found(id: &ArmId) -> IfFound {
    const SHARED: [&str; 9] = [
        GROUPS,
        NETWORKS,
        SUBNETS,
        SECURITY_GROUPS,
        ROUTE_TABLES,
        NAT_GATEWAYS,
        PUBLIC_IPS,
        DNS_ZONES,
        DNS_LINKS,
    ];
    if is_any(id, &SHARED) {
        IfFound::Borrow
    } else if is_any(id, &[ROLE_ASSIGNMENTS, PEERINGS])
        || id.parent().is_some_and(|it| it.has_type(DNS_ZONES))
    {
        IfFound::BorrowIfEqual
    } else {
        IfFound::Refuse
    }
}

/// Whether a generated resource of this type gets the cluster's tags.
pub fn has_tags(id: &ArmId) -> bool {
    let is_top_level = id.parent().is_some_and(|parent| parent.has_type(GROUPS));
    is_any(id, &[GROUPS, DNS_LINKS]) || is_top_level && !is_any(id, &[DISKS, ROLE_ASSIGNMENTS])
}

/// Whether others may put their own resources into this one. The children of any other type, such as
/// the pools of an AKS cluster, are parts of their parent.
pub fn is_container(id: &ArmId) -> bool {
    is_any(id, &[GROUPS, NETWORKS, DNS_ZONES, FLEETS, IDENTITIES])
}

pub(super) fn is_any(id: &ArmId, types: &[&str]) -> bool {
    let own = id.resource_type();
    types.iter().any(|type_| type_.eq_ignore_ascii_case(&own))
}

/// The list that must lack a resource before it counts as gone.
#[derive(Debug, PartialEq, Eq)]
pub struct ParentList {
    pub parent: ArmId,
    pub collection: String,
    /// The API version, unless it is the one that the resource is read in.
    pub api_version: Option<&'static str>,
}

/// `None` for a subscription, and for a resource's tags, which exist whenever the resource does.
pub fn parent_list(id: &ArmId) -> Option<ParentList> {
    let parent = id
        .parent()
        .filter(|_| !id.has_type("Microsoft.Resources/tags"))?;
    let below = id
        .as_str()
        .split('/')
        .skip(parent.as_str().split('/').count());
    let below = Vec::from_iter(below);
    Some(ParentList {
        collection: below.split_last()?.1.join("/"),
        api_version: id.has_type(GROUPS).then_some(RESOURCES_API),
        parent,
    })
}
