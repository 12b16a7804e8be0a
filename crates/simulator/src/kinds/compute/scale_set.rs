//! Scale sets, and the instances of Uniform ones.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::flexible::{self, is_flexible};
use super::instance::{self, INSTANCE};
use super::{
    COMPUTE, EXTENSION_REQUIRED, capacity, check_data_disks, extension_defaults,
    fill_machine_profile,
};
use crate::arm::{Arm, Draft, OperationFault, Stored};
use crate::digest::{fingerprint, guid};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::{
    BackRef, Child, Etag, Form, Kind, LocationRule, Pace, Reference, Unlisted, identity,
};
use crate::wire::{Outcome, require};

const PROFILE: &str = "properties.virtualMachineProfile";

macro_rules! ip_configuration {
    ($path:literal) => {
        concat!(
            "properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations.*.",
            "properties.ipConfigurations.*.properties.",
            $path
        )
    };
}

pub(in crate::kinds) static SCALE_SET: Kind = Kind {
    name: "Microsoft.Compute/virtualMachineScaleSets",
    create: Pace::slow(201, 39).retry_after(10),
    update: Pace::slow(200, 21).retry_after(10),
    delete: Pace::slow(202, 17).retry_after(10),
    poll_waits: &[37],
    etag: Etag::Quoted,
    since: &[("2023-09-01", "etag")],
    required: &["sku.name"],
    immutable: &[
        "properties.orchestrationMode",
        "properties.virtualMachineProfile.priority",
    ],
    read_only: &["properties.uniqueId", "properties.timeCreated"],
    secrets: &[
        "properties.virtualMachineProfile.osProfile.adminPassword",
        "properties.virtualMachineProfile.osProfile.customData",
    ],
    keeps_omitted: Some(&[
        "tags",
        "identity",
        "properties.virtualMachineProfile.storageProfile.imageReference",
    ]),
    defaults: || {
        json!({
            "sku": {"tier": "Standard", "capacity": 0},
            "properties": {
                "orchestrationMode": "Uniform", "uniqueId": guid(), "timeCreated": Timestamp::now(),
            },
        })
    },
    references: &[
        Reference::blocking(ip_configuration!("subnet.id"), BackRef::None),
        Reference::blocking(
            ip_configuration!("loadBalancerBackendAddressPools.*.id"),
            BackRef::None,
        ),
        Reference::blocking(
            ip_configuration!("loadBalancerInboundNatPools.*.id"),
            BackRef::None,
        ),
    ],
    children: &[Child {
        path: "properties.virtualMachineProfile.extensionProfile.extensions",
        kind: &EXTENSION,
        form: Form::Brief,
        unlisted: Unlisted::KeptWithoutListSince(""),
    }],
    check_request,
    admit,
    on_complete: match_capacity,
    after_delete: |arm, scale_set| {
        for vm in flexible::instances(arm, &scale_set.id) {
            arm.erase(&vm.id);
        }
    },
    ..COMPUTE
};

pub(super) static EXTENSION: Kind = Kind {
    name: "Microsoft.Compute/virtualMachineScaleSets/extensions",
    location: LocationRule::Parent,
    create: Pace::slow(201, 20).retry_after(10),
    update: Pace::slow(200, 20).retry_after(10),
    delete: Pace::slow(202, 10).retry_after(10),
    poll_waits: &[37],
    required: EXTENSION_REQUIRED,
    secrets: &["properties.protectedSettings"],
    defaults: extension_defaults,
    ..COMPUTE
};

/// The scale set's instances, oldest first.
pub(super) fn instances(arm: &Arm, scale_set: &Stored) -> Vec<Arc<Stored>> {
    match is_flexible(scale_set) {
        true => flexible::instances(arm, &scale_set.id),
        false => arm.store.of_kind(&scale_set.id, &INSTANCE),
    }
}

/// Lowers a scale set's capacity after an instance is deleted or evicted. The instance is not replaced.
pub(super) fn lose_instance(arm: &mut Arm, scale_set: &Id) {
    let Some(stored) = arm.store.get(scale_set) else {
        return;
    };
    let capacity = stored.body.at("sku.capacity").as_u64().unwrap_or_default();
    let left = instances(arm, stored).len() as u64;
    arm.store.edit(scale_set, |stored| {
        stored
            .body
            .set("sku.capacity", capacity.saturating_sub(1).max(left));
        stored.etag = guid();
    });
}

fn check_request(sent: &Value, old: Option<&Stored>) -> Outcome {
    require(
        old.is_none() || !sent.has("sku") || sent.has("sku.capacity"),
        "InvalidParameter",
        "Required parameter 'sku.capacity' is missing (null).",
    )?;
    let disks = sent.at(PROFILE).items("storageProfile.dataDisks");
    require(
        !disks.iter().any(|disk| disk.has("name")),
        "InvalidParameter",
        "Parameter 'dataDisk.name' is not allowed.",
    )
}

/// Trusted launch can be added to a scale set only with a second-generation image. The simulator knows
/// those by their names.
fn check_trusted_launch(draft: &Draft) -> Outcome {
    let is_on = |it: &Stored| {
        it.body
            .at(PROFILE)
            .is("securityProfile.securityType", "TrustedLaunch")
    };
    let is_added = is_on(&draft.new) && draft.old.as_deref().is_some_and(|old| !is_on(old));
    let image = draft
        .new
        .body
        .at(PROFILE)
        .at("storageProfile.imageReference")
        .to_string()
        .to_lowercase();
    draft.require(
        !is_added || image.contains("gen2") || image.contains("-g2"),
        "BadRequest",
        "trusted launch needs an image of the second generation",
    )
}

fn admit(draft: &mut Draft) -> Outcome {
    if is_flexible(&draft.new) {
        let body = &draft.new.body;
        for (holds, problem) in [
            (
                body.has("properties.platformFaultDomainCount"),
                "needs platformFaultDomainCount",
            ),
            (
                body.at(PROFILE).has("networkProfile.networkApiVersion"),
                "needs networkApiVersion",
            ),
            (
                !body.has("properties.overprovision"),
                "takes no overprovision",
            ),
        ] {
            draft.require(
                holds,
                "InvalidParameter",
                format!("a Flexible scale set {problem}"),
            )?;
        }
    } else {
        let uniform =
            json!({"overprovision": true, "doNotRunExtensionsOnOverprovisionedVMs": false});
        draft.new.body.fill(json!({"properties": uniform}));
    }
    check_data_disks(draft.new.body.at(PROFILE))?;
    check_trusted_launch(draft)?;
    let count = draft
        .new
        .body
        .at("sku.capacity")
        .as_u64()
        .filter(|count| *count <= 1000);
    draft.require(
        count.is_some(),
        "InvalidParameter",
        "sku.capacity must be from 0 to 1000",
    )?;
    capacity::check_allowed(draft.arm, &draft.new, count.unwrap_or_default())?;
    identity::assign(&mut draft.new);
    draft.new.body.each(PROFILE, &mut |profile| {
        if crate::json::is_empty(profile.at("extensionProfile")) {
            profile.remove("extensionProfile");
        }
        // A notification that is switched off is not returned.
        if profile.at("scheduledEventsProfile.terminateNotificationProfile.enable") == false {
            profile.remove("scheduledEventsProfile.terminateNotificationProfile");
        }
        fill_machine_profile(profile, "None");
        profile.each("osProfile.linuxConfiguration", &mut |linux| linux.fill(json!({"enableVMAgentPlatformUpdates": false})));
        profile.each("networkProfile.networkInterfaceConfigurations.*.properties", &mut |nic| {
            nic.fill(json!({
                "enableAcceleratedNetworking": false, "disableTcpStateTracking": false, "enableIPForwarding": false,
                "dnsSettings": {"dnsServers": []},
            }));
            nic.each("ipConfigurations.*.properties", &mut |address| address.fill(json!({"privateIPAddressVersion": "IPv4"})));
        });
    });
    Ok(())
}

/// A hash of the scale set's model: everything that a new instance takes from it.
pub(super) fn model(scale_set: &Stored) -> String {
    fingerprint(
        &json!([
            scale_set.body.at("sku.name"),
            scale_set.body.at(PROFILE),
            scale_set.secrets
        ])
        .to_string(),
    )
}

/// Matches the instances to `sku.capacity`: removes the newest ones, or adds new ones to the emptiest
/// zones until a zone is full.
fn match_capacity(arm: &mut Arm, scale_set: &Stored) -> Outcome {
    let wanted = scale_set
        .body
        .at("sku.capacity")
        .as_u64()
        .unwrap_or_default()
        .min(1000) as usize;
    let instances = instances(arm, scale_set);
    for surplus in instances.iter().skip(wanted) {
        arm.erase(&surplus.id);
    }
    let mut zones: Vec<_> = scale_set
        .body
        .items("zones")
        .iter()
        .filter_map(Value::as_str)
        .map(|zone| (0, zone))
        .collect();
    if zones.is_empty() {
        zones.push((0, ""));
    }
    for (count, zone) in &mut zones {
        *count = instances
            .iter()
            .filter(|instance| capacity::zone_of(instance) == *zone)
            .count();
    }
    // Instance IDs are never used twice.
    let first = scale_set
        .notes
        .at("nextInstance")
        .as_u64()
        .unwrap_or_default();
    for number in (first..).take(wanted.saturating_sub(instances.len())) {
        let Some((count, zone)) = zones.iter_mut().min() else {
            break;
        };
        capacity::check_capacity(arm, scale_set, zone)?;
        *count += 1;
        let mut body = instance_body(scale_set, number, zone);
        let id = if is_flexible(scale_set) {
            flexible::add(arm, scale_set, number, body)?
        } else {
            let id = INSTANCE.id_in(&scale_set.id, &number.to_string());
            for extension in arm.store.of_kind(&scale_set.id, &EXTENSION) {
                let properties = json!({"provisioningState": "Succeeded"});
                body.push(
                    "resources",
                    json!({"name": extension.id.name(), "properties": properties}),
                );
            }
            let interfaces = scale_set
                .body
                .at(PROFILE)
                .at("networkProfile.networkInterfaceConfigurations");
            if !interfaces.is_null() {
                body.set(instance::CONFIGURATIONS, interfaces.clone());
            }
            arm.provision(&id, &body, &scale_set.tenant)?;
            id
        };
        let boot_fails = arm.settings.subscription(&id).boot_fails;
        arm.store.edit(&id, |instance| {
            instance.notes.set("model", model(scale_set));
            if boot_fails {
                instance.notes.set("neverJoins", true);
            }
        });
        arm.store.edit(&scale_set.id, |stored| {
            stored.notes.set("nextInstance", number + 1)
        });
    }
    Ok(())
}

fn instance_body(scale_set: &Stored, number: u64, zone: &str) -> Value {
    let (body, profile) = (&scale_set.body, scale_set.body.at(PROFILE));
    let digits = (0..6)
        .rev()
        .filter_map(|place| char::from_digit((number / 36u64.pow(place) % 36) as u32, 36));
    let computer_name = format!(
        "{}{}",
        profile.text("osProfile.computerNamePrefix"),
        digits.collect::<String>().to_uppercase()
    );
    json!({
        "location": body.at("location"), "tags": body.at("tags"), "zones": (!zone.is_empty()).then_some([zone]),
        "sku": {"name": body.at("sku.name"), "tier": "Standard"},
        "properties": {
            "vmId": guid(), "timeCreated": Timestamp::now(), "hardwareProfile": {"vmSize": body.at("sku.name")},
            "osProfile": {"computerName": computer_name}, "storageProfile": profile.at("storageProfile"),
        },
    })
}

pub(crate) fn evict(arm: &mut Arm, instance: &Id, operation_fault: OperationFault) -> Outcome {
    let stored = arm.find(instance)?;
    let scale_set =
        arm.find(&flexible::owning_scale_set(&stored).unwrap_or_else(|| instance.parent()))?;
    let is_spot = scale_set.is(&SCALE_SET) && scale_set.body.at(PROFILE).is("priority", "Spot");
    require(
        is_spot,
        "BadRequest",
        format!("{instance} is not an instance of a Spot scale set."),
    )?;
    arm.start_deletion(&stored, operation_fault).map(drop)
}
