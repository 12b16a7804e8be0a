//! Machines as the Kubernetes nodes that they may become.

use std::collections::BTreeMap;

use serde_json::Value;

use super::flexible;
use super::instance::INSTANCE;
use super::machine::VM;
use super::sizes::Size;
use crate::arm::{Arm, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::{Guest, Instance};

/// The kubelet's default.
const MAX_PODS: &str = "110";

pub(crate) fn guests(arm: &Arm) -> impl Iterator<Item = Guest> {
    let machines = arm.store.below(&Id::default());
    let machines = machines.filter(|stored| stored.is(&VM) || stored.is(&INSTANCE));
    machines.filter_map(|machine| {
        Some(Guest {
            boot_mark: boot_mark(arm, machine)?.clone(),
            id: machine.id.to_string(),
            uid: machine.uid.clone(),
            is_running: ["Succeeded", "Updating"].contains(&machine.state.as_str())
                && !machine.notes.has("neverJoins"),
            node: Instance {
                address: address(arm, machine).unwrap_or_default(),
                ..node(machine)
            },
        })
    })
}

fn boot_mark<'a>(arm: &'a Arm, machine: &'a Stored) -> Option<&'a String> {
    let scale_set = match machine.is(&INSTANCE) {
        true => machine.id.parent(),
        false => machine.body.text(flexible::SCALE_SET).into(),
    };
    let own = machine.secrets.get("properties.osProfile.customData");
    own.or_else(|| {
        let secrets = &arm.store.get(&scale_set)?.secrets;
        secrets.get("properties.virtualMachineProfile.osProfile.customData")
    })
}

fn address(arm: &Arm, machine: &Stored) -> Option<String> {
    let interfaces = machine
        .body
        .items("properties.networkProfile.networkInterfaces");
    let interface = Id::from(interfaces.first()?.at("id").as_str()?);
    let first = arm.store.below(&interface).min_by_key(|part| part.rank)?;
    Some(first.body.text("properties.privateIPAddress").to_owned())
}

/// The Node that a kubelet and Azure's cloud provider would report for a VM or a scale set instance.
pub(in crate::kinds) fn node(machine: &Stored) -> Instance {
    let body = &machine.body;
    let size_name = body.text("properties.hardwareProfile.vmSize");
    let size = Size::named(size_name);
    let computer_name = body.at("properties.osProfile.computerName").as_str();
    let node_name = computer_name.unwrap_or(machine.id.name()).to_lowercase();

    let mut capacity = BTreeMap::from([("pods".to_owned(), MAX_PODS.to_owned())]);
    if let Some(size) = &size {
        capacity.insert("cpu".to_owned(), size.cpus.to_string());
        capacity.insert("memory".to_owned(), format!("{}Mi", size.memory_mib));
        capacity
            .extend((size.gpus > 0).then(|| ("nvidia.com/gpu".to_owned(), size.gpus.to_string())));
    }
    let region = body.text("location");
    let zone = match body.items("zones").first().and_then(Value::as_str) {
        Some(zone) => format!("{region}-{zone}"),
        None => "0".to_owned(),
    };
    let is_arm = size.is_some_and(|size| size.is_arm);
    let os = body.text("properties.storageProfile.osDisk.osType");
    let labels = [
        ("kubernetes.io/arch", if is_arm { "arm64" } else { "amd64" }),
        ("kubernetes.io/hostname", &node_name),
        ("kubernetes.io/os", &os.to_lowercase()),
        ("node.kubernetes.io/instance-type", size_name),
        ("topology.kubernetes.io/region", region),
        ("topology.kubernetes.io/zone", &zone),
    ];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned()));
    // The cloud provider lower-cases only the resource group's name in the provider ID.
    let id = machine.id.with_names(|collection, name| match collection {
        "resourceGroups" => name.to_lowercase(),
        _ => name.to_owned(),
    });
    Instance {
        cluster_id: String::new(),
        provider_id: format!("azure://{id}"),
        labels: labels.into(),
        taints: Vec::new(),
        capacity,
        address: machine.notes.text("address").to_owned(),
        kubelet_version: String::new(),
        node_name,
    }
}
