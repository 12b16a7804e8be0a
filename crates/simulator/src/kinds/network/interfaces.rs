//! Public and private addresses, and the network interfaces that hold them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::json;

use super::{IN_SUBNET, PART, SUBNET_ID, TOP, WITH_PUBLIC_IP, dynamic_address, prefixes};
use crate::arm::{Arm, Draft, Stored};
use crate::digest;
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{BackRef, Child, Etag, Kind, Naming, Pace, Provider, Reference};
use crate::wire::{Failure, Outcome, require};

pub(super) const ADDRESS: &str = "properties.privateIPAddress";

const IN_BACKEND_POOLS: Reference = Reference::blocking(
    "properties.loadBalancerBackendAddressPools.*.id",
    BackRef::List("properties.backendIPConfigurations"),
);

pub(in crate::kinds) static PUBLIC_IP: Kind = Kind {
    name: "Microsoft.Network/publicIPAddresses",
    create: Pace::slow(201, 3).retry_after(1),
    update: Pace::slow(200, 3).retry_after(1),
    poll_waits: &[2],
    in_use: (400, "PublicIPAddressCannotBeDeleted"),
    immutable: &["sku.name", "zones", "properties.publicIPAddressVersion"],
    read_only: &[
        "properties.ipAddress",
        "properties.ipConfiguration",
        "properties.natGateway",
    ],
    defaults: || {
        json!({
            "sku": {"name": "Standard", "tier": "Regional"},
            "properties": {
                "publicIPAddressVersion": "IPv4", "publicIPAllocationMethod": "Static", "idleTimeoutInMinutes": 4,
                "ipTags": [], "ddosSettings": {"protectionMode": "VirtualNetworkInherited"},
            },
        })
    },
    since: &[("2022-05-01", "properties.ddosSettings")],
    admit: |draft| {
        let body = &mut draft.new.body;
        if let Some(label) = body.at("properties.dnsSettings.domainNameLabel").as_str() {
            let name = format!("{label}.{}.cloudapp.azure.com", body.text("location"));
            body.set("properties.dnsSettings.fqdn", name);
        }
        Ok(())
    },
    on_complete: assign_public_address,
    ..TOP
};

pub(super) static INTERFACE: Kind = Kind {
    name: "Microsoft.Network/networkInterfaces",
    create: Pace::at_once(201),
    update: Pace::at_once(200),
    in_use: (400, "NicInUse"),
    read_only: &["properties.virtualMachine"],
    defaults: || {
        json!({"kind": "Regular", "properties": {
            "dnsSettings": {"dnsServers": [], "appliedDnsServers": [], "internalDomainNameSuffix": "internal.cloudapp.net"},
            "enableAcceleratedNetworking": false, "vnetEncryptionSupported": false, "enableIPForwarding": false,
            "hostedWorkloads": [], "tapConfigurations": [], "nicType": "Standard", "allowPort25Out": true,
            "auxiliaryMode": "None",
        }})
    },
    since: &[
        ("2021-02-01", "kind"),
        ("2021-08-01", "properties.allowPort25Out"),
        ("2021-08-01", "properties.auxiliaryMode"),
    ],
    references: &[Reference::blocking(
        "properties.networkSecurityGroup.id",
        BackRef::List("properties.networkInterfaces"),
    )],
    children: &[Child::at("properties.ipConfigurations", &IP_CONFIGURATION)],
    check: |arm, interface| {
        let has_address = arm.store.below(&interface.id).next().is_some();
        require(
            has_address,
            "NicMustHaveAtLeastOneIpConfiguration",
            "A network interface needs an IP configuration.",
        )
    },
    ..TOP
};

pub(super) static IP_CONFIGURATION: Kind = Kind {
    name: "Microsoft.Network/networkInterfaces/ipConfigurations",
    required: &[SUBNET_ID],
    defaults: || json!({"properties": {"privateIPAllocationMethod": "Dynamic", "privateIPAddressVersion": "IPv4"}}),
    references: &[
        Reference {
            back_ref: BackRef::ListInCapitals("properties.ipConfigurations"),
            ..IN_SUBNET
        },
        WITH_PUBLIC_IP,
        IN_BACKEND_POOLS,
        Reference::blocking(
            "properties.loadBalancerInboundNatRules.*.id",
            BackRef::One("properties.backendIPConfiguration"),
        ),
    ],
    admit: admit_ip_configuration,
    ..PART
};

/// Only its scale set instance writes it.
const OF_INSTANCE: Kind = Kind {
    provider: Provider::Compute,
    etag: Etag::None,
    ..PART
};

pub(in crate::kinds) static INSTANCE_INTERFACE: Kind = Kind {
    name: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces",
    naming: Naming::Any,
    children: &[Child::at(
        "properties.ipConfigurations",
        &INSTANCE_IP_CONFIGURATION,
    )],
    ..OF_INSTANCE
};

pub(super) static INSTANCE_IP_CONFIGURATION: Kind = Kind {
    name: "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces/ipConfigurations",
    naming: Naming::Any,
    defaults: dynamic_address,
    references: &[IN_SUBNET, IN_BACKEND_POOLS],
    admit: admit_ip_configuration,
    ..OF_INSTANCE
};

fn admit_ip_configuration(draft: &mut Draft) -> Outcome {
    let new = &mut draft.new;
    let siblings = draft.arm.store.of_kind(&new.id.parent(), new.kind);
    let is_first = siblings.first().is_none_or(|first| first.id == new.id);
    new.body.fill(json!({"properties": {"primary": is_first}}));
    assign_private_address(draft)
}

/// Validates a static address, or assigns a dynamic one: the previous address, or else the lowest free
/// one.
pub(super) fn assign_private_address(draft: &mut Draft) -> Outcome {
    let (body, subnet_id) = (&draft.new.body, Id::from(draft.new.body.text(SUBNET_ID)));
    // A missing subnet is reported later, by the common check of references.
    let Some(subnet) = draft.arm.store.get(&subnet_id) else {
        return Ok(());
    };
    let address_of = |stored: &Stored| stored.body.text(ADDRESS).parse::<IpAddr>().ok();
    let others = draft
        .arm
        .store
        .referrers(&subnet_id)
        .filter(|(other, _)| other.id != draft.new.id);
    let taken: BTreeSet<_> = others.filter_map(|(other, _)| address_of(other)).collect();
    let is_v6 = body.is("properties.privateIPAddressVersion", "IPv6");
    let ranges: Vec<_> = prefixes(subnet)
        .into_iter()
        .filter(|range| range.addr().is_ipv6() == is_v6)
        .collect();
    // Azure reserves a subnet's first four addresses and its last.
    let is_reserved = |address: &IpAddr| {
        ranges.iter().any(|range| {
            let mut first = std::iter::once(range.network()).chain(
                range
                    .hosts()
                    .filter(|host| *host != range.network())
                    .take(3),
            );
            *address == range.broadcast() || first.any(|kept| kept == *address)
        })
    };
    if body.is("properties.privateIPAllocationMethod", "Static") {
        let address = address_of(&draft.new)
            .filter(|address| ranges.iter().any(|range| range.contains(address)));
        draft.require(
            address.is_some(),
            "PrivateIPAddressNotInSubnet",
            "the address lies outside the subnet",
        )?;
        draft.require(
            !address.as_ref().is_some_and(is_reserved),
            "PrivateIPAddressInReservedRange",
            "the address is reserved",
        )?;
        return draft.require(
            !address.is_some_and(|address| taken.contains(&address)),
            "PrivateIPAddressInUse",
            "the address is taken",
        );
    }
    let had = draft
        .old
        .as_deref()
        .filter(|old| old.body.is(SUBNET_ID, subnet_id.as_str()))
        .and_then(address_of);
    let free = || {
        ranges
            .iter()
            .flat_map(|range| range.hosts())
            .find(|host| !taken.contains(host) && !is_reserved(host))
    };
    let full = || {
        Failure::bad_request(
            "SubnetIsFull",
            format!("Subnet {} has no free address.", subnet_id.name()),
        )
    };
    let address = had.or_else(free).ok_or_else(full)?;
    draft.new.body.set(ADDRESS, address.to_string());
    Ok(())
}

/// Assigns an address from the ranges reserved for benchmarks and documentation, so that it belongs to
/// no real host.
fn assign_public_address(arm: &mut Arm, public_ip: &Stored) -> Outcome {
    let number = digest::number(&public_ip.uid);
    let address = match public_ip
        .body
        .is("properties.publicIPAddressVersion", "IPv6")
    {
        true => Ipv6Addr::from_bits((0x2001_0db8 << 96) + u128::from(number)).to_string(),
        false => Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number % (1 << 17))
            .to_string(),
    };
    arm.store.edit(&public_ip.id, |stored| {
        stored.body.set("properties.ipAddress", address)
    });
    Ok(())
}
