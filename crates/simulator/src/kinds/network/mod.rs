//! Microsoft.Network.

mod balancer;
mod endpoints;
mod gateways;
mod interfaces;
mod link_services;
mod traffic;
mod usage;
mod vnet;

use http::Method;
use ipnet::IpNet;
use serde_json::{Value, json};

pub(super) use interfaces::{INSTANCE_INTERFACE, PUBLIC_IP};
pub(super) use vnet::prefixes;

use super::{BackRef, Endpoint, Etag, Kind, LocationRule, Pace, Provider, Reference};
use crate::arm::Stored;
use crate::json::Json;

pub(super) const KINDS: &[&Kind] = &[
    &vnet::VNET,
    &vnet::SUBNET,
    &vnet::DELEGATION,
    &vnet::PEERING,
    &interfaces::PUBLIC_IP,
    &interfaces::INTERFACE,
    &interfaces::IP_CONFIGURATION,
    &INSTANCE_INTERFACE,
    &interfaces::INSTANCE_IP_CONFIGURATION,
    &traffic::SECURITY_GROUP,
    &traffic::SECURITY_RULE,
    &traffic::ROUTE_TABLE,
    &traffic::ROUTE,
    &balancer::LOAD_BALANCER,
    &balancer::FRONTEND,
    &balancer::BACKEND_POOL,
    &balancer::RULE,
    &balancer::PROBE,
    &balancer::NAT_RULE,
    &balancer::NAT_POOL,
    &balancer::OUTBOUND_RULE,
    &gateways::NAT_GATEWAY,
    &gateways::BASTION,
    &gateways::BASTION_ADDRESS,
    &gateways::VPN_GATEWAY,
    &gateways::VPN_ADDRESS,
    &endpoints::PRIVATE_ENDPOINT,
    &endpoints::CONNECTION,
    &endpoints::MANUAL_CONNECTION,
    &endpoints::ZONE_GROUP,
    &endpoints::ZONE_CONFIG,
    &link_services::SERVICE,
    &link_services::NAT_ADDRESS,
];

pub(super) const ENDPOINTS: &[Endpoint] = &[(
    Method::GET,
    "Microsoft.Network/virtualNetworks/usages/",
    usage::list,
)];

/// The base for top-level resources. Microsoft.Network reports `Updating` even during creation.
const TOP: Kind = Kind {
    provider: Provider::Network,
    create: Pace::slow(201, 3).retry_after(10),
    update: Pace::slow(200, 3).retry_after(10),
    delete: Pace::slow(202, 10).retry_after(10),
    poll_waits: &[10, 20, 20, 40, 40, 80, 160, 100],
    busy_states: ("Updating", "Updating"),
    etag: Etag::SharedWithChildren,
    etag_header: true,
    render: |_, stored, body| add_guid(stored, body),
    ..Kind::BASE
};

/// A child that is written by its own URL, or with its parent.
const CHILD: Kind = Kind {
    location: LocationRule::Parent,
    render: |_, _, _| {},
    ..TOP
};

/// A child that is written only with its parent.
const PART: Kind = Kind {
    create: Pace::NOT_SIMULATED,
    update: Pace::NOT_SIMULATED,
    delete: Pace::NOT_SIMULATED,
    ..CHILD
};

const SUBNET_ID: &str = "properties.subnet.id";

/// The references that every IP configuration has.
const IN_SUBNET: Reference =
    Reference::blocking(SUBNET_ID, BackRef::List("properties.ipConfigurations"));
const WITH_PUBLIC_IP: Reference = Reference::blocking(
    "properties.publicIPAddress.id",
    BackRef::One("properties.ipConfiguration"),
);

fn dynamic_address() -> Value {
    json!({"properties": {"privateIPAllocationMethod": "Dynamic"}})
}

fn add_guid(stored: &Stored, body: &mut Value) {
    body.set("properties.resourceGuid", stored.uid.as_str());
}

pub(super) fn overlap(left: &IpNet, right: &IpNet) -> bool {
    left.contains(right) || right.contains(left)
}
