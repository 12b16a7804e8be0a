//! Virtual networks, their subnets and their peerings.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{CHILD, PART, TOP, add_guid, overlap};
use crate::arm::{Arm, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::compute::INSTANCE;
use crate::kinds::{BackRef, Child, Kind, Naming, Pace, Reference, Unlisted};
use crate::wire::{Failure, Outcome, require};

const ADDRESS_SPACE: &str = "properties.addressSpace.addressPrefixes";
const REMOTE: &str = "properties.remoteVirtualNetwork.id";

pub(super) static VNET: Kind = Kind {
    name: "Microsoft.Network/virtualNetworks",
    naming: Naming::Common(64),
    create: Pace::slow(201, 3).retry_after(3),
    update: Pace::slow(200, 3).retry_after(3),
    required: &[ADDRESS_SPACE],
    defaults: || json!({"properties": {"enableDdosProtection": false, "privateEndpointVNetPolicies": "Disabled"}}),
    since: &[("2024-03-01", "properties.privateEndpointVNetPolicies")],
    children: &[
        Child {
            unlisted: Unlisted::KeptWithoutListSince("2023-09-01"),
            ..Child::at("properties.subnets", &SUBNET)
        },
        Child {
            unlisted: Unlisted::KeptWithoutListSince(""),
            ..Child::at("properties.virtualNetworkPeerings", &PEERING)
        },
    ],
    check: check_ranges,
    ..TOP
};

pub(super) static SUBNET: Kind = Kind {
    name: "Microsoft.Network/virtualNetworks/subnets",
    create: Pace::slow(201, 2).retry_after(3),
    update: Pace::slow(200, 2).retry_after(3),
    in_use: (400, "InUseSubnetCannotBeDeleted"),
    read_only: &["properties.ipConfigurations", "properties.privateEndpoints"],
    defaults: || {
        json!({"properties": {
            "privateEndpointNetworkPolicies": "Disabled", "privateLinkServiceNetworkPolicies": "Enabled",
        }})
    },
    references: &[
        Reference::blocking(
            "properties.networkSecurityGroup.id",
            BackRef::List("properties.subnets"),
        ),
        Reference::blocking(
            "properties.routeTable.id",
            BackRef::List("properties.subnets"),
        ),
        Reference::blocking(
            "properties.natGateway.id",
            BackRef::List("properties.subnets"),
        ),
    ],
    children: &[Child::at("properties.delegations", &DELEGATION)],
    admit: |draft| {
        let is_in_use = draft
            .arm
            .store
            .referrers(&draft.new.id)
            .any(|(_, reference)| reference.blocks_deletion);
        let now = prefixes(&draft.new);
        let is_covered = |before: &IpNet| now.iter().any(|prefix| prefix.contains(before));
        let keeps_range = draft
            .old
            .as_ref()
            .is_none_or(|old| prefixes(old).iter().all(is_covered));
        draft.require(
            keeps_range || !is_in_use,
            "InUseSubnetCannotBeUpdated",
            "a subnet in use cannot give up addresses",
        )
    },
    render: render_subnet,
    check: |arm, subnet| check_ranges(arm, &*arm.find(&subnet.id.parent())?),
    ..CHILD
};

pub(super) static DELEGATION: Kind = Kind {
    name: "Microsoft.Network/virtualNetworks/subnets/delegations",
    busy_states: ("Succeeded", "Succeeded"),
    required: &["properties.serviceName"],
    defaults: || json!({"properties": {"actions": ["Microsoft.Network/virtualNetworks/subnets/join/action"]}}),
    ..PART
};

pub(super) static PEERING: Kind = Kind {
    name: "Microsoft.Network/virtualNetworks/virtualNetworkPeerings",
    required: &[REMOTE],
    immutable: &[REMOTE],
    references: &[Reference {
        fails_if_busy: true,
        ..Reference::non_blocking(REMOTE)
    }],
    defaults: || {
        json!({"properties": {
            "allowVirtualNetworkAccess": true, "allowForwardedTraffic": false, "allowGatewayTransit": false,
            "useRemoteGateways": false, "doNotVerifyRemoteGateways": false, "peerCompleteVnets": true,
            "routeServiceVips": {},
        }})
    },
    since: &[
        ("2021-02-01", "properties.peeringSyncLevel"),
        ("2021-02-01", "properties.remoteVirtualNetworkAddressSpace"),
        ("2023-11-01", "properties.peerCompleteVnets"),
    ],
    render: render_peering,
    ..CHILD
};

/// The ranges of a network or a subnet, as they were written.
fn ranges(stored: &Stored) -> impl Iterator<Item = &Value> {
    let body = &stored.body;
    let single = Some(body.at("properties.addressPrefix")).filter(|prefix| !prefix.is_null());
    single
        .into_iter()
        .chain(body.items("properties.addressPrefixes"))
        .chain(body.items(ADDRESS_SPACE))
}

pub(in crate::kinds) fn prefixes(stored: &Stored) -> Vec<IpNet> {
    ranges(stored)
        .filter_map(|range| range.as_str()?.parse().ok())
        .collect()
}

fn check_notation(stored: &Stored) -> Outcome {
    require(
        ranges(stored).next().is_some(),
        "NoAddressPrefixOrPoolProvided",
        format!("{} has no address prefix.", stored.id.name()),
    )?;
    for range in ranges(stored) {
        let invalid = |code| {
            Failure::bad_request(
                code,
                format!(
                    "The address prefix {range} of {} is not valid.",
                    stored.id.name()
                ),
            )
        };
        let prefix: IpNet = range
            .as_str()
            .and_then(|range| range.parse().ok())
            .ok_or_else(|| invalid("InvalidAddressPrefixFormat"))?;
        if prefix != prefix.trunc() {
            return Err(invalid("InvalidCIDRNotation"));
        }
    }
    Ok(())
}

/// Checks that the subnets lie inside the network's address space and do not overlap.
fn check_ranges(arm: &Arm, vnet: &Stored) -> Outcome {
    check_notation(vnet)?;
    let space = prefixes(vnet);
    let mut taken: Vec<IpNet> = Vec::new();
    for subnet in arm.store.of_kind(&vnet.id, &SUBNET) {
        check_notation(&subnet)?;
        let (name, own) = (subnet.id.name(), prefixes(&subnet));
        let is_inside = own
            .iter()
            .all(|prefix| space.iter().any(|range| range.contains(prefix)));
        require(
            is_inside,
            "NetcfgSubnetRangeOutsideVnet",
            format!("Subnet '{name}' lies outside its network's address space."),
        )?;
        let is_clear = own
            .iter()
            .all(|prefix| !taken.iter().any(|other| overlap(prefix, other)));
        require(
            is_clear,
            "NetcfgSubnetRangesOverlap",
            format!("Subnet '{name}' overlaps another subnet."),
        )?;
        taken.extend(own);
    }
    Ok(())
}

/// Adds to a subnet's list the scale set instances that have no stored interface, such as those of agent
/// pools.
fn render_subnet(arm: &Arm, subnet: &Stored, body: &mut Value) {
    for (user, _) in arm.store.referrers(&subnet.id) {
        let scale_set = match user.notes.at("scaleSet").as_str() {
            Some(of_pool) => Id::from(of_pool),
            None => user.id.clone(),
        };
        let instances = arm.store.of_kind(&scale_set, &INSTANCE).into_iter();
        for instance in instances.filter(|it| !it.body.has("properties.networkProfile")) {
            let id = instance
                .id
                .child("networkInterfaces", scale_set.name())
                .child("ipConfigurations", "ipconfig1");
            body.push("properties.ipConfigurations", json!({"id": id.as_str()}));
        }
    }
}

fn render_peering(arm: &Arm, peering: &Stored, body: &mut Value) {
    add_guid(peering, body);
    let (local, remote) = (peering.id.parent(), Id::from(peering.body.text(REMOTE)));
    let is_mutual = arm
        .store
        .of_kind(&remote, &PEERING)
        .iter()
        .any(|other| other.body.is(REMOTE, local.as_str()));
    let space = arm
        .store
        .get(&remote)
        .map(|remote| remote.body.at("properties.addressSpace"));
    let (state, sync) = match space {
        None => ("Disconnected", "RemoteNotInSync"),
        Some(_) if is_mutual => ("Connected", "FullyInSync"),
        Some(_) => ("Initiated", "RemoteNotInSync"),
    };
    body.merge(&json!({"properties": {
        "peeringState": state, "peeringSyncLevel": sync,
        "remoteAddressSpace": space, "remoteVirtualNetworkAddressSpace": space,
    }}));
}
