//! From the spec of an AzureMachine to the Machine API's provider spec.

use capz_api::infrastructure::{self, Kind, VmUserIdentity};
use capz_api::{Fault, admission};
use serde_json::{Value, json};

use super::azure_spec::{self, CREDENTIALS, SECURITY_TYPES, Vm};
use super::fields::{Fields, pruned};
use super::{ClusterInfo, strip_id};
use crate::names::Api;

/// `at` is the spec's field path, which is used in faults.
pub(super) fn convert(vm: &Vm, at: &str, cluster: &ClusterInfo) -> (Value, Vec<Fault>) {
    // Apply the defaults that an AzureMachine created from this spec would get.
    let mut machine = json!({
        "apiVersion": infrastructure::API_VERSION,
        "kind": Kind::Machine.name(),
        "spec": vm.azure,
    });
    admission::default(&mut machine, None, String::new);
    Fields::read(&machine["spec"], at, Api::Machine, |spec| {
        pruned(provider_spec(spec, vm, cluster))
    })
}

fn provider_spec(spec: &mut Fields, vm: &Vm, cluster: &ClusterInfo) -> Value {
    spec.take("providerID");
    spec.implied("enableIPForwarding", false);
    spec.implied("disableExtensionOperations", false);
    spec.implied("disableVMBootstrapExtension", true);
    let azure_machine_zone = spec.text("failureDomain");
    let (subnet, is_accelerated) = interface(spec);
    let ultra = [(true, "Enabled"), (false, "Disabled")];
    let mut converted = json!({
        "apiVersion": Api::Machine.resource("").api_version,
        "kind": "AzureMachineProviderSpec",
        "credentialsSecret": {"name": CREDENTIALS, "namespace": Api::Machine.namespace()},
        "userDataSecret": {"name": vm.user_data},
        "zone": infrastructure::non_empty(&vm.zone).unwrap_or(&azure_machine_zone),
        "vmSize": spec.take("vmSize"),
        "capacityReservationGroupID": spec.take("capacityReservationGroupID"),
        "sshPublicKey": spec.take("sshPublicKey"),
        "tags": spec.take("additionalTags"),
        "publicIP": spec.take("allocatePublicIP") == true,
        "subnet": subnet,
        "acceleratedNetworking": is_accelerated.then_some(true),
        "managedIdentity": identity(spec, cluster),
        "image": spec.within("image", |image| self::image(image, cluster)),
        "osDisk": spec.within("osDisk", os_disk),
        "dataDisks": spec.each("dataDisks", |disk| {
            let mut disk = azure_spec::shared_data_disk(disk);
            disk["deletionPolicy"] = "Delete".into();
            disk
        }),
        "ultraSSDCapability": spec.translate("additionalCapabilities.ultraSSDEnabled", &ultra),
        "spotVMOptions": spec.within("spotVMOptions", |spot| {
            spot.implied("evictionPolicy", "Delete");
            spot.is_set().then(|| json!({"maxPrice": spot.take("maxPrice")}))
        }),
        "securityProfile": spec.within("securityProfile", security),
        "diagnostics": {"boot": spec.within("diagnostics.boot", diagnostics)},
    });
    for (field, value, _) in cluster.provider_spec_fields() {
        converted[field] = value.into();
    }
    converted
}

fn interface(spec: &mut Fields) -> (String, bool) {
    let interfaces = spec.each("networkInterfaces", |interface| {
        interface.implied("privateIPConfigs", 1);
        let subnet = interface.text("subnetName");
        let is_accelerated = interface.take("acceleratedNetworking").as_bool();
        let problem = "must be set in the Machine API";
        if subnet.is_empty() {
            interface.refuse("subnetName", problem, "set it");
        }
        if is_accelerated.is_none() {
            interface.refuse("acceleratedNetworking", problem, "set it");
        }
        (subnet, is_accelerated == Some(true))
    });
    only_one(spec, "networkInterfaces", interfaces).unwrap_or_default()
}

fn identity(spec: &mut Fields, cluster: &ClusterInfo) -> Option<String> {
    spec.translate("identity", &[("None", ()), ("UserAssigned", ())]);
    let ids = spec.each("userAssignedIdentities", |identity| {
        let provider_id = identity.text("providerID");
        VmUserIdentity { provider_id }.id()
    });
    let id = only_one(spec, "userAssignedIdentities", ids)?;
    let name = strip_id(&id, &cluster.identity_prefix());
    Some(name.unwrap_or(&id).to_owned())
}

fn only_one<T>(spec: &mut Fields, list: &str, items: Vec<T>) -> Option<T> {
    if items.len() > 1 {
        let problem = "has several items, and the Machine API takes one";
        spec.refuse(list, problem, "remove the others");
    }
    items.into_iter().next()
}

fn image(image: &mut Fields, cluster: &ClusterInfo) -> Value {
    if !image.is_set() {
        image.refuse("", "has no default in the Machine API", "set it");
        return Value::Null;
    }
    let mut id = image.text("id");
    for source in ["computeGallery", "sharedGallery"] {
        let fields = [
            "subscriptionID",
            "resourceGroup",
            "gallery",
            "name",
            "version",
        ];
        let [subscription, group, gallery, name, version] =
            image.within(source, |source| fields.map(|field| source.text(field)));
        if !gallery.is_empty() {
            id = format!(
                "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/galleries/{gallery}/images/{name}/versions/{version}"
            );
        }
    }
    if !id.is_empty() {
        let local =
            strip_id(&id, &cluster.subscription_prefix()).filter(|rest| rest.starts_with('/'));
        if local.is_none() {
            let problem = "is not in the cluster's subscription, as the Machine API needs";
            image.refuse("", problem, "copy it there");
        }
        return json!({"resourceID": local});
    }
    image.within("marketplace", |offer| {
        let has_plan = offer.take("thirdPartyImage") == true;
        json!({
            "publisher": offer.take("publisher"),
            "offer": offer.take("offer"),
            "sku": offer.take("sku"),
            "version": offer.take("version"),
            "type": if has_plan { "MarketplaceWithPlan" } else { "MarketplaceNoPlan" },
        })
    })
}

fn os_disk(disk: &mut Fields) -> Value {
    json!({
        "osType": disk.take("osType"),
        "diskSizeGB": disk.take("diskSizeGB"),
        "cachingType": disk.take("cachingType"),
        "managedDisk": disk.within("managedDisk", azure_spec::managed_os_disk),
        "diskSettings": {"ephemeralStorageLocation": disk.take("diffDiskSettings.option")},
    })
}

fn security(profile: &mut Fields) -> Value {
    let mut converted = json!({"encryptionAtHost": profile.take("encryptionAtHost")});
    let types = SECURITY_TYPES.map(|(name, block)| (name, (name, block)));
    let type_ = profile.translate("securityType", &types);
    let [boot, tpm] = ["secureBootEnabled", "vTpmEnabled"].map(|field| {
        let is_on = profile.take(&format!("uefiSettings.{field}")) == true;
        if is_on { "Enabled" } else { "Disabled" }
    });
    if let Some((name, block)) = type_ {
        let uefi = json!({"secureBoot": boot, "virtualizedTrustedPlatformModule": tpm});
        converted["settings"] = json!({"securityType": name, block: {"uefiSettings": uefi}});
    }
    converted
}

fn diagnostics(boot: &mut Fields) -> Value {
    let types = [
        ("Disabled", ""),
        ("Managed", "AzureManaged"),
        ("UserManaged", "CustomerManaged"),
    ];
    json!({
        "storageAccountType": boot.translate("storageAccountType", &types),
        "customerManaged": {"storageAccountURI": boot.take("userManaged.storageAccountURI")},
    })
}
