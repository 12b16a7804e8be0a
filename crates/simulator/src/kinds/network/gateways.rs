//! NAT gateways, bastion hosts and VPN gateways.

use serde_json::{Value, json};

use super::{IN_SUBNET, PART, SUBNET_ID, TOP, WITH_PUBLIC_IP, dynamic_address, prefixes};
use crate::arm::{Arm, Draft, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{BackRef, Child, Kind, Pace, Reference};
use crate::wire::Outcome;

pub(super) static NAT_GATEWAY: Kind = Kind {
    name: "Microsoft.Network/natGateways",
    create: Pace::slow(201, 7).retry_after(10),
    in_use: (400, "InUseNatGatewayCannotBeDeleted"),
    read_only: &["properties.subnets"],
    defaults: || json!({"sku": {"name": "Standard", "tier": "Regional"}, "properties": {"idleTimeoutInMinutes": 4, "type": "Public"}}),
    references: &[Reference::blocking(
        "properties.publicIpAddresses.*.id",
        BackRef::One("properties.natGateway"),
    )],
    ..TOP
};

pub(super) static BASTION: Kind = Kind {
    name: "Microsoft.Network/bastionHosts",
    create: Pace::slow(201, 525).retry_after(10),
    update: Pace::slow(200, 525).retry_after(10),
    delete: Pace::slow(202, 430).retry_after(10),
    defaults: || json!({"sku": {"name": "Basic"}, "properties": {"scaleUnits": 2}}),
    children: &[Child::at("properties.ipConfigurations", &BASTION_ADDRESS)],
    on_complete: |arm, bastion| {
        let name = format!("bst-{}.bastion.azure.com", bastion.uid);
        arm.store.edit(&bastion.id, |stored| {
            stored.body.fill(json!({"properties": {"dnsName": name}}))
        });
        Ok(())
    },
    render: |_, _, body| {
        let address = body
            .all("properties.ipConfigurations.*.properties.publicIPAddress.id")
            .pop()
            .cloned();
        body.set("properties.publicUri", address);
    },
    ..TOP
};

const ADDRESS: Kind = Kind {
    defaults: dynamic_address,
    references: &[IN_SUBNET, WITH_PUBLIC_IP],
    ..PART
};

pub(super) static BASTION_ADDRESS: Kind = Kind {
    name: "Microsoft.Network/bastionHosts/bastionHostIpConfigurations",
    busy_states: ("Succeeded", "Succeeded"),
    admit: |draft| require_subnet(draft, "AzureBastionSubnet"),
    ..ADDRESS
};

pub(super) static VPN_GATEWAY: Kind = Kind {
    name: "Microsoft.Network/virtualNetworkGateways",
    create: Pace::slow(201, 1200).retry_after(10),
    update: Pace::slow(200, 600).retry_after(10),
    delete: Pace::slow(202, 600).retry_after(10),
    etag_header: false,
    defaults: || {
        json!({"properties": {
            "packetCaptureDiagnosticState": "None", "enablePrivateIpAddress": false, "isMigrateToCSES": false,
            "natRules": [], "virtualNetworkGatewayPolicyGroups": [], "enableBgpRouteTranslationForNat": false,
            "disableIPSecReplayProtection": false, "enableBgp": false, "activeActive": false, "sku": {"capacity": 2},
        }})
    },
    children: &[Child::at("properties.ipConfigurations", &VPN_ADDRESS)],
    render: render_vpn_gateway,
    ..TOP
};

pub(super) static VPN_ADDRESS: Kind = Kind {
    name: "Microsoft.Network/virtualNetworkGateways/ipConfigurations",
    admit: |draft| require_subnet(draft, "GatewaySubnet"),
    ..ADDRESS
};

fn require_subnet(draft: &Draft, name: &str) -> Outcome {
    let is_right = Id::from(draft.new.body.text(SUBNET_ID))
        .name()
        .eq_ignore_ascii_case(name);
    draft.require(
        is_right,
        "InvalidRequestFormat",
        format_args!("its subnet must be named {name}"),
    )
}

/// While its operation runs, a gateway shows VPN client settings and no BGP addresses. Afterwards it
/// shows BGP addresses and no client settings.
fn render_vpn_gateway(arm: &Arm, gateway: &Stored, body: &mut Value) {
    super::add_guid(gateway, body);
    let is_built = gateway.operation.is_none();
    let mut bgp = json!({"asn": if is_built { 65515 } else { 0 }, "peerWeight": 0});
    for configuration in arm.store.of_kind(&gateway.id, &VPN_ADDRESS) {
        let target = |path| {
            arm.store
                .get(&configuration.body.text(path).into())
                .filter(|_| is_built)
        };
        let last =
            target(SUBNET_ID).and_then(|subnet| prefixes(subnet).first()?.hosts().next_back());
        let mut peering = json!({
            "ipconfigurationId": configuration.id.as_str(), "customBgpIpAddresses": [],
            "defaultBgpIpAddresses": Vec::from_iter(last),
            "tunnelIpAddresses": target(WITH_PUBLIC_IP.path).map(|public| [public.body.at("properties.ipAddress")]),
        });
        peering.drop_nulls();
        bgp.merge(&json!({"bgpPeeringAddress": last}));
        bgp.push("bgpPeeringAddresses", peering);
    }
    body.fill(json!({"properties": {"bgpSettings": bgp}}));
    if !is_built {
        body.fill(json!({"properties": {"vpnClientConfiguration": {
            "vpnClientProtocols": ["OpenVPN", "IkeV2"], "vpnAuthenticationTypes": [], "vpnClientRootCertificates": [],
            "vpnClientRevokedCertificates": [], "vngClientConnectionConfigurations": [], "radiusServers": [],
            "vpnClientIpsecPolicies": [],
        }}}));
    }
}
