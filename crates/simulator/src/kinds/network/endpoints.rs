//! Private endpoints, with their network interfaces and DNS zone groups.

use serde_json::{Value, json};

use super::interfaces::{ADDRESS, INTERFACE};
use super::{CHILD, PART, SUBNET_ID, TOP};
use crate::arm::{Arm, Draft, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{BackRef, Child, Kind, Pace, Reference};
use crate::wire::Outcome;

const SERVICE: &str = "properties.privateLinkServiceId";
const ZONE: &str = "properties.privateDnsZoneId";
const INTERFACES: &str = "properties.networkInterfaces";
const DNS: &str = "properties.customDnsConfigs";

pub(super) static PRIVATE_ENDPOINT: Kind = Kind {
    name: "Microsoft.Network/privateEndpoints",
    create: Pace::slow(201, 40).retry_after(10),
    required: &[SUBNET_ID],
    immutable: &[SUBNET_ID],
    read_only: &[INTERFACES, DNS],
    defaults: || {
        json!({"properties": {
            "customNetworkInterfaceName": "", "ipConfigurations": [], "customDnsConfigs": [], "isIPv6EnabledPrivateEndpoint": false,
        }})
    },
    references: &[Reference::blocking(
        SUBNET_ID,
        BackRef::List("properties.privateEndpoints"),
    )],
    children: &[
        Child::at("properties.privateLinkServiceConnections", &CONNECTION),
        Child::at(
            "properties.manualPrivateLinkServiceConnections",
            &MANUAL_CONNECTION,
        ),
    ],
    admit: create_interface,
    on_complete: publish_names,
    after_delete: |arm, endpoint| arm.erase(&interface_of(endpoint)),
    ..TOP
};

pub(super) static CONNECTION: Kind = Kind {
    name: "Microsoft.Network/privateEndpoints/privateLinkServiceConnections",
    busy_states: ("Succeeded", "Succeeded"),
    required: &[SERVICE],
    references: &[Reference::non_blocking(SERVICE)],
    defaults: || connection_state("Approved"),
    ..PART
};

pub(super) static MANUAL_CONNECTION: Kind = Kind {
    name: "Microsoft.Network/privateEndpoints/manualPrivateLinkServiceConnections",
    defaults: || connection_state("Pending"),
    ..CONNECTION
};

pub(super) static ZONE_GROUP: Kind = Kind {
    name: "Microsoft.Network/privateEndpoints/privateDnsZoneGroups",
    children: &[Child::at("properties.privateDnsZoneConfigs", &ZONE_CONFIG)],
    ..CHILD
};

pub(super) static ZONE_CONFIG: Kind = Kind {
    name: "Microsoft.Network/privateEndpoints/privateDnsZoneGroups/privateDnsZoneConfigs",
    required: &[ZONE],
    read_only: &["properties.recordSets"],
    references: &[Reference::non_blocking(ZONE)],
    render: render_records,
    ..PART
};

fn connection_state(status: &str) -> Value {
    json!({"properties": {"privateLinkServiceConnectionState": {"status": status, "description": status, "actionsRequired": "None"}}})
}

fn interface_of(endpoint: &Stored) -> Id {
    endpoint
        .body
        .items(INTERFACES)
        .first()
        .map_or("", |interface| interface.text("id"))
        .into()
}

fn create_interface(draft: &mut Draft) -> Outcome {
    let lists = draft.new.kind.children.iter();
    let connection = lists.flat_map(|list| draft.sent.items(list.path)).next();
    draft.require(
        connection.is_some(),
        "PrivateEndpointMustHaveOneConnection",
        "a private endpoint needs a connection",
    )?;
    let (Some(connection), None) = (connection, &draft.old) else {
        return Ok(());
    };

    let new = &mut draft.new;
    let name = match new.body.text("properties.customNetworkInterfaceName") {
        // Names have at most 80 characters.
        "" => format!("{:.39}.nic.{}", new.id.name(), new.uid),
        custom => custom.to_owned(),
    };
    INTERFACE.naming.check(&name)?;
    let id = INTERFACE.id_in(&new.id.parent(), &name);
    new.body.set(INTERFACES, json!([{"id": id.as_str()}]));
    let group = connection
        .items("properties.groupIds")
        .first()
        .and_then(Value::as_str)
        .unwrap_or_default();
    // The simulator knows the FQDN only for storage accounts.
    let service = Id::from(connection.text(SERVICE));
    let is_storage = service.collection().eq_ignore_ascii_case("storageAccounts");
    let names =
        Vec::from_iter(is_storage.then(|| format!("{}.{group}.core.windows.net", service.name())));
    let address = new
        .body
        .all("properties.ipConfigurations.*.properties.privateIPAddress")
        .first()
        .copied();
    let body = json!({
        "location": new.body.at("location"), "managedBy": new.id.as_str(),
        "properties": {
            "macAddress": "", "privateEndpoint": {"id": new.id.as_str()},
            "ipConfigurations": [{"name": format!("privateEndpointIpConfig.{}", new.uid), "properties": {
                "subnet": new.body.at("properties.subnet"),
                "privateIPAddress": address, "privateIPAllocationMethod": address.map(|_| "Static"),
                "privateLinkConnectionProperties": {"groupId": group, "requiredMemberName": group, "fqdns": names},
            }}],
        },
    });
    draft.require(
        draft.arm.store.get(&id).is_none(),
        "NicNameInUse",
        format_args!("the network interface {name} exists already"),
    )?;
    draft.arm.provision(&id, &body, &draft.new.tenant)
}

fn publish_names(arm: &mut Arm, endpoint: &Stored) -> Outcome {
    let mut published = Vec::new();
    for configuration in arm.store.below(&interface_of(endpoint)) {
        for name in configuration
            .body
            .items("properties.privateLinkConnectionProperties.fqdns")
        {
            published.push(json!({"fqdn": name, "ipAddresses": [configuration.body.at(ADDRESS)]}));
        }
    }
    arm.store
        .edit(&endpoint.id, |stored| stored.body.set(DNS, published));
    Ok(())
}

fn render_records(arm: &Arm, config: &Stored, body: &mut Value) {
    let Some(endpoint) = arm.store.get(&config.id.root()) else {
        return;
    };
    let zone = Id::from(config.body.text(ZONE));
    let records = endpoint.body.items(DNS).iter().map(|entry| {
        let name = entry.text("fqdn").split('.').next().unwrap_or_default();
        json!({
            "recordType": "A", "recordSetName": name, "fqdn": format!("{name}.{}", zone.name()), "ttl": 10,
            "provisioningState": config.state, "ipAddresses": entry.at("ipAddresses"),
        })
    });
    body.set("properties.recordSets", records.collect::<Value>());
}
