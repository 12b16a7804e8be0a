//! From the Machine API's provider spec to the spec of an AzureMachine.
//!
//! Wherever the two default differently, the Machine API's default is written out.

use serde_json::{Value, json};

use super::fields::{Fields, pruned};
use super::{ClusterInfo, strip_id};
use crate::names::Api;

pub(super) const CREDENTIALS: &str = "azure-cloud-credentials";
const USER_DATA: &str = "worker-user-data";

/// A VM in Cluster API's terms: the AzureMachine spec, plus two fields that belong to the Machine.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Vm {
    pub(super) azure: Value,
    pub(super) zone: String,
    pub(super) user_data: String,
}

pub(super) fn convert(spec: &mut Fields, cluster: &ClusterInfo) -> Vm {
    spec.take("apiVersion");
    spec.implied("kind", "AzureMachineProviderSpec");
    spec.implied("credentialsSecret.name", CREDENTIALS);
    spec.implied("credentialsSecret.namespace", Api::Machine.namespace());
    spec.implied("userDataSecret.namespace", Api::Machine.namespace());
    cluster_wide(spec, cluster);

    let identity = match spec.text("managedIdentity") {
        id if id.is_empty() => None,
        id if strip_id(&id, "/subscriptions/").is_some() => Some(format!("azure://{id}")),
        name => Some(format!("azure://{}{name}", cluster.identity_prefix())),
    };
    let ultra = [("Enabled", true), ("Disabled", false)];
    let azure = json!({
        "vmSize": spec.text("vmSize"),
        "capacityReservationGroupID": spec.text("capacityReservationGroupID"),
        "sshPublicKey": spec.text("sshPublicKey"),
        "additionalTags": spec.take("tags"),
        "allocatePublicIP": flag(spec, "publicIP").then_some(true),
        "image": spec.within("image", |image| self::image(image, cluster)),
        "osDisk": spec.within("osDisk", os_disk),
        "dataDisks": spec.each("dataDisks", data_disk),
        "additionalCapabilities": {"ultraSSDEnabled": spec.translate("ultraSSDCapability", &ultra)},
        "identity": identity.as_ref().map(|_| "UserAssigned"),
        "userAssignedIdentities": identity.map(|id| [json!({"providerID": id})]),
        "networkInterfaces": [{
            "subnetName": spec.text("subnet"),
            "acceleratedNetworking": flag(spec, "acceleratedNetworking"),
            "privateIPConfigs": 1,
        }],
        "spotVMOptions": spec.within("spotVMOptions", |spot| {
            let options = json!({"maxPrice": price(spot.take("maxPrice")), "evictionPolicy": "Delete"});
            spot.is_set().then_some(options)
        }),
        "securityProfile": spec.within("securityProfile", security),
        "diagnostics": {"boot": spec.within("diagnostics.boot", diagnostics)},
    });
    let user_data = Some(spec.text("userDataSecret.name")).filter(|name| !name.is_empty());
    Vm {
        azure: pruned(azure),
        zone: spec.text("zone"),
        user_data: user_data.unwrap_or_else(|| USER_DATA.to_owned()),
    }
}

fn cluster_wide(spec: &mut Fields, cluster: &ClusterInfo) {
    for (field, value, cluster_field) in cluster.provider_spec_fields() {
        let given = spec.text(field);
        // An empty `publicLoadBalancer` means none. The other fields default to the cluster's values.
        let is_default = given.is_empty() && field != "publicLoadBalancer";
        if !is_default && !given.eq_ignore_ascii_case(value) {
            let problem = format!("is {given:?}, but Cluster API gives every machine {value:?}");
            let remedy = format!("make it equal to spec.{cluster_field} of the AzureCluster");
            spec.refuse(field, &problem, &remedy);
        }
    }
}

fn flag(fields: &mut Fields, path: &str) -> bool {
    fields.translate(path, &[(true, true), (false, false)]) == Some(true)
}

/// The schemaless provider spec may hold a fractional number, but a CRD quantity needs it as a string.
fn price(price: Value) -> Value {
    if price.is_f64() {
        price.to_string().into()
    } else {
        price
    }
}

fn image(image: &mut Fields, cluster: &ClusterInfo) -> Value {
    let types = [
        ("ID", false),
        ("MarketplaceNoPlan", false),
        ("MarketplaceWithPlan", true),
    ];
    let has_plan = image.translate("type", &types) == Some(true);
    let marketplace = json!({
        "publisher": image.text("publisher"),
        "offer": image.text("offer"),
        "sku": image.text("sku"),
        "version": image.text("version"),
        "thirdPartyImage": has_plan,
    });
    let id = image.text("resourceID");
    if id.is_empty() {
        if marketplace["publisher"] == "" {
            let remedy = "set resourceID, or a Marketplace image";
            image.refuse("", "names no image", remedy);
        }
        return json!({"marketplace": marketplace});
    }
    if has_plan {
        let problem = "cannot have a purchase plan in Cluster API";
        let remedy = "remove it, and so use the Marketplace image itself";
        image.refuse("resourceID", problem, remedy);
    }
    if strip_id(&id, "/resourceGroups/").is_none() {
        let remedy = "leave the subscription out, as the Machine API adds it";
        image.refuse("resourceID", "does not begin with /resourceGroups/", remedy);
    }
    json!({"id": format!("{}{id}", cluster.subscription_prefix())})
}

fn os_disk(disk: &mut Fields) -> Value {
    let location = "diskSettings.ephemeralStorageLocation";
    let ephemeral = disk.translate(location, &[("Local", "Local")]);
    json!({
        "osType": disk.take_or("osType", "Linux"),
        "diskSizeGB": disk.take("diskSizeGB"),
        "cachingType": disk.take_or("cachingType", "None"),
        "managedDisk": disk.within("managedDisk", managed_os_disk),
        "diffDiskSettings": {"option": ephemeral},
    })
}

/// Reads the OS disk's `managedDisk`, which has the same shape in both APIs.
pub(super) fn managed_os_disk(disk: &mut Fields) -> Value {
    json!({
        "storageAccountType": disk.take("storageAccountType"),
        "diskEncryptionSet": {"id": disk.take("diskEncryptionSet.id")},
        "securityProfile": {
            "securityEncryptionType": disk.take("securityProfile.securityEncryptionType"),
            "diskEncryptionSet": {"id": disk.take("securityProfile.diskEncryptionSet.id")},
        },
    })
}

/// Reads the data disk fields that both APIs share, and fills in the Machine API's defaults.
pub(super) fn shared_data_disk(disk: &mut Fields) -> Value {
    json!({
        "nameSuffix": disk.take("nameSuffix"),
        "diskSizeGB": disk.take("diskSizeGB"),
        "lun": disk.take_or("lun", 0),
        "cachingType": disk.take_or("cachingType", "None"),
        "managedDisk": {
            "storageAccountType": disk.take_or("managedDisk.storageAccountType", "Premium_LRS"),
            "diskEncryptionSet": {"id": disk.take("managedDisk.diskEncryptionSet.id")},
        },
    })
}

fn data_disk(disk: &mut Fields) -> Value {
    if disk.take("deletionPolicy") != "Delete" {
        let problem = "is not Delete, and Cluster API deletes data disks with their machine";
        disk.refuse("deletionPolicy", problem, "set it to Delete");
    }
    shared_data_disk(disk)
}

/// Each security type, and the block of the Machine API that holds its settings.
pub(super) const SECURITY_TYPES: [(&str, &str); 2] = [
    ("TrustedLaunch", "trustedLaunch"),
    ("ConfidentialVM", "confidentialVM"),
];

fn security(profile: &mut Fields) -> Value {
    let types = SECURITY_TYPES.map(|(name, block)| (name, (name, block)));
    let type_ = profile.translate("settings.securityType", &types);
    let uefi = type_.map(|(_, block)| {
        profile.within(&format!("settings.{block}.uefiSettings"), |uefi| {
            json!({
                "secureBootEnabled": uefi.take("secureBoot") == "Enabled",
                "vTpmEnabled": uefi.take("virtualizedTrustedPlatformModule") == "Enabled",
            })
        })
    });
    json!({
        "encryptionAtHost": profile.take("encryptionAtHost"),
        "securityType": type_.map(|(name, _)| name),
        "uefiSettings": uefi,
    })
}

fn diagnostics(boot: &mut Fields) -> Value {
    let types = [
        ("AzureManaged", "Managed"),
        ("CustomerManaged", "UserManaged"),
    ];
    json!({
        "storageAccountType": boot.translate("storageAccountType", &types).unwrap_or("Disabled"),
        "userManaged": {"storageAccountURI": boot.take("customerManaged.storageAccountURI")},
    })
}
