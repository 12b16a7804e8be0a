//! Private link services, with their network interfaces.

use serde_json::{Value, json};

use super::interfaces::INTERFACE;
use super::{PART, SUBNET_ID, TOP, dynamic_address};
use crate::arm::{Draft, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{BackRef, Child, Kind, Reference};
use crate::wire::Outcome;

const ADDRESSES: &str = "properties.ipConfigurations";
const FRONTENDS: &str = "properties.loadBalancerFrontendIpConfigurations";
const INTERFACES: &str = "properties.networkInterfaces";
const ALIAS: &str = "properties.alias";

pub(super) static SERVICE: Kind = Kind {
    name: "Microsoft.Network/privateLinkServices",
    required: &[FRONTENDS],
    read_only: &[ALIAS, INTERFACES, "properties.privateEndpointConnections"],
    defaults: || json!({"properties": {"fqdns": [], "enableProxyProtocol": false, "privateEndpointConnections": []}}),
    references: &[Reference::blocking(
        "properties.loadBalancerFrontendIpConfigurations.*.id",
        BackRef::One("properties.privateLinkService"),
    )],
    children: &[Child::at(ADDRESSES, &NAT_ADDRESS)],
    admit: create_interface,
    after_delete: |arm, service| arm.erase(&interface_of(service)),
    ..TOP
};

pub(super) static NAT_ADDRESS: Kind = Kind {
    name: "Microsoft.Network/privateLinkServices/ipConfigurations",
    busy_states: ("Succeeded", "Succeeded"),
    required: &[SUBNET_ID],
    defaults: || {
        let mut defaults = dynamic_address();
        defaults.fill(json!({"properties": {"primary": false, "privateIPAddressVersion": "IPv4"}}));
        defaults
    },
    references: &[Reference::non_blocking(SUBNET_ID)],
    admit: |draft| {
        let subnet = draft.arm.store.get(&draft.new.body.text(SUBNET_ID).into());
        draft.require(
            subnet.is_none_or(|it| {
                it.body
                    .is("properties.privateLinkServiceNetworkPolicies", "Disabled")
            }),
            "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled",
            "its subnet has privateLinkServiceNetworkPolicies enabled",
        )
    },
    ..PART
};

fn interface_of(service: &Stored) -> Id {
    service
        .body
        .items(INTERFACES)
        .first()
        .map_or("", |it| it.text("id"))
        .into()
}

fn create_interface(draft: &mut Draft) -> Outcome {
    let has_address = !draft.sent.items(ADDRESSES).is_empty();
    draft.require(
        has_address,
        "InvalidRequestFormat",
        "it needs an IP configuration",
    )?;
    if draft.old.is_some() {
        return Ok(());
    }
    let new = &mut draft.new;
    let id = INTERFACE.id_in(
        &new.id.parent(),
        &format!("{:.39}.nic.{}", new.id.name(), new.uid),
    );
    let alias = format!(
        "{}.{}.{}.azure.privatelinkservice",
        new.id.name(),
        new.uid,
        new.body.text("location")
    );
    new.body.set(ALIAS, alias);
    new.body.set(INTERFACES, json!([{"id": id.as_str()}]));
    let address = |given: &Value| {
        let [subnet, method, address] = ["subnet", "privateIPAllocationMethod", "privateIPAddress"]
            .map(|key| &given["properties"][key]);
        json!({"name": given["name"], "properties": {
            "subnet": subnet, "privateIPAllocationMethod": method, "privateIPAddress": address, "primary": given["properties"]["primary"],
        }})
    };
    let body = json!({
        "location": new.body.at("location"),
        "properties": {
            "macAddress": "", "privateLinkService": {"id": new.id.as_str()},
            "ipConfigurations": Vec::from_iter(draft.sent.items(ADDRESSES).iter().map(address)),
        },
    });
    draft.arm.provision(&id, &body, &draft.new.tenant)
}
