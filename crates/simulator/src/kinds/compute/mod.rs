//! Microsoft.Compute.

mod attachments;
mod capacity;
mod disk;
mod flexible;
mod instance;
mod instance_view;
mod machine;
mod node;
mod scale_set;
mod sizes;

use http::Method;
use serde_json::{Value, json};

pub(crate) use flexible::passes_filter;
pub(super) use instance::INSTANCE;
pub(crate) use instance_view::expand;
pub(crate) use node::guests;
pub(super) use node::node;
pub(super) use scale_set::SCALE_SET;
pub(crate) use scale_set::evict;
pub use sizes::Size;

use super::{Endpoint, Kind, Naming, Provider};
use crate::arm::{Arm, RequestContext};
use crate::cloud;
use crate::json::Json;
use crate::wire::{Outcome, Reply, require};

pub(super) const KINDS: &[&Kind] = &[
    &SCALE_SET,
    &scale_set::EXTENSION,
    &INSTANCE,
    &machine::VM,
    &machine::EXTENSION,
    &machine::AVAILABILITY_SET,
    &disk::DISK,
];

pub(super) const ENDPOINTS: &[Endpoint] = &[
    (Method::GET, "Microsoft.Compute", provider),
    (Method::GET, "Microsoft.Compute/skus/", sizes::list),
    (
        Method::GET,
        "Microsoft.Compute/locations/usages/",
        capacity::usages,
    ),
    (
        Method::POST,
        "Microsoft.Compute/virtualMachines/reapply/",
        reapply,
    ),
    (
        Method::POST,
        "Microsoft.Compute/virtualMachineScaleSets/deallocate/",
        instance_view::deallocate,
    ),
    (
        Method::GET,
        "Microsoft.Compute/virtualMachines/instanceView/",
        instance_view::get,
    ),
    (
        Method::GET,
        "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView/",
        instance_view::get,
    ),
];

/// The resource provider, from which the cloud controller learns each region's zones.
fn provider(_: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let zones =
        cloud::regions().map(|region| json!({"location": region, "zones": cloud::zones(region)}));
    let machines =
        json!({"resourceType": "virtualMachines", "zoneMappings": Vec::from_iter(zones)});
    let body = json!({
        "id": ctx.id.as_str(), "namespace": "Microsoft.Compute", "registrationState": "Registered", "resourceTypes": [machines],
    });
    Ok(Reply::json(200, body))
}

/// Changes nothing but the provisioning state.
fn reapply(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    arm.act(ctx, 30, |_| Ok(vec![ctx.id.clone()]))
}

const COMPUTE: Kind = Kind {
    provider: Provider::Compute,
    naming: Naming::Common(64),
    ..Kind::BASE
};

const EXTENSION_REQUIRED: &[&str] = &["properties.publisher", "properties.type"];

fn extension_defaults() -> Value {
    json!({"properties": {"autoUpgradeMinorVersion": false, "settings": {}}})
}

/// A disk of 4 TiB or more has no cache. `profile` is a VM's `properties`, or a scale set's model.
fn check_data_disks(profile: &Value) -> Outcome {
    let is_too_large = |disk: &Value| {
        disk.at("diskSizeGB").as_u64() >= Some(4096)
            && disk.has("caching")
            && !disk.is("caching", "None")
    };
    require(
        !profile
            .items("storageProfile.dataDisks")
            .iter()
            .any(is_too_large),
        "InvalidParameter",
        "Only the caching type None is supported for a disk of more than 4095 GB.",
    )
}

/// Applies the defaults that a VM's `properties` and a scale set's `virtualMachineProfile` share.
fn fill_machine_profile(profile: &mut Value, caching: &str) {
    let is_windows = profile.has("osProfile.windowsConfiguration")
        || profile.is("storageProfile.osDisk.osType", "Windows");
    profile.fill(json!({"storageProfile": {"osDisk": {
        "osType": if is_windows { "Windows" } else { "Linux" }, "createOption": "FromImage", "caching": caching,
        "diskSizeGB": if is_windows { 127 } else { 30 }, "managedDisk": {"storageAccountType": "Standard_LRS"},
    }}}));
    profile.each("osProfile", &mut |os| {
        os.fill(json!({"secrets": [], "allowExtensionOperations": true, "requireGuestProvisionSignal": true}));
        os.fill(match is_windows {
            true => json!({"windowsConfiguration": {"provisionVMAgent": true}}),
            false => json!({"linuxConfiguration": {"provisionVMAgent": true, "disablePasswordAuthentication": false}}),
        });
    });
}
