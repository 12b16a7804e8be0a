//! Microsoft.Compute.

mod capacity;
mod disk;
mod flexible;
mod machine;
mod node;
mod scale_set;
mod sizes;

use http::Method;
use serde_json::{Value, json};

pub(crate) use flexible::passes_filter;
pub(crate) use node::guests;
pub(super) use node::node;
pub(crate) use scale_set::evict;
pub(super) use scale_set::{INSTANCE, SCALE_SET};
pub use sizes::Size;

use super::{Endpoint, Kind, Naming, Provider};
use crate::json::Json;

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
    (Method::GET, "Microsoft.Compute/skus/", sizes::list),
    (
        Method::GET,
        "Microsoft.Compute/locations/usages/",
        capacity::usages,
    ),
];

const COMPUTE: Kind = Kind {
    provider: Provider::Compute,
    naming: Naming::Common(64),
    ..Kind::BASE
};

const EXTENSION_REQUIRED: &[&str] = &["properties.publisher", "properties.type"];

fn extension_defaults() -> Value {
    json!({"properties": {"autoUpgradeMinorVersion": false, "settings": {}}})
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
