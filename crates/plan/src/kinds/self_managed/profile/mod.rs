//! The VM profile: all that a single virtual machine and a scale set's model have in common. Both
//! come from [`profile`], so a setting cannot reach one and miss the other.

mod extensions;
mod identity;
mod image;
mod storage;

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::Fault;
use capz_api::infrastructure::{
    DiagnosticsStorage, EvictionPolicy, Image, NetworkInterface, Price, SecurityType, Tags, VmSpec,
};
use capz_arm_types::{ArmId, Secret};
use capz_json::drop_nulls;
use serde_json::{Value, json};

use super::network::misnamed;
use super::sizes::Size;
use crate::azure::decode_base64;
use crate::graph::{Resource, ResourceType};

pub use self::extensions::is_bootstrap_extension;
pub(super) use self::extensions::{Extension, extensions};
pub(super) use self::identity::{RoleAssignment, identity, role_assignments};

const ADMIN: &str = "capi";

/// What a profile is made from.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) spec: &'a VmSpec,
    /// Where `spec` lies in its object, for naming fields.
    pub(crate) at: &'a str,
    /// That object's annotations, which choose among the default Windows images.
    pub(crate) annotations: Option<&'a Tags>,
    pub(crate) shape: Shape<'a>,
    /// The Kubernetes version, for the default image.
    pub(crate) version: Option<&'a str>,
    /// `None` when planning offline for a size that the bundled catalogue lacks.
    pub(crate) size: Option<&'a Size>,
    /// The cluster's `azureEnvironment`.
    pub(crate) environment: &'a str,
    /// As the bootstrap provider wrote it, not yet in base64.
    pub(crate) bootstrap_data: &'a Secret,
    /// The administrator password, which Windows needs although nobody is meant to know it.
    pub(crate) password: &'a Secret,
}

/// What the profile is for, with its name in Azure.
#[derive(Clone, Copy)]
pub(crate) enum Shape<'a> {
    Machine(&'a str),
    ScaleSet(&'a str),
}

/// The parts of a VM's or a scale set's request body. It holds secrets, and so has no `Debug`.
pub(crate) struct Profile {
    /// A VM's `properties` or a scale set's `virtualMachineProfile`, less size, network and extensions.
    pub(crate) properties: Value,
    /// JSON pointers to the secrets in `properties`.
    pub(crate) secrets: Vec<&'static str>,
    /// The resource's `plan`, or null.
    pub(crate) plan: Value,
    /// The resource's `properties.additionalCapabilities`, or null.
    pub(crate) additional_capabilities: Value,
    /// The spec's image, or the default one.
    pub(crate) image: Image,
    /// The interfaces, each with `accelerated_networking` decided if the size is known.
    pub(crate) interfaces: Vec<NetworkInterface>,
    pub(crate) extensions: Vec<Extension>,
}

pub(crate) fn profile(inputs: &Inputs) -> Result<Profile, Fault> {
    let spec = inputs.spec;
    let image = image::spec_or_default(inputs)?;
    let spot = spec.spot_vm_options.as_ref();
    let default_eviction = match spec.os_disk.diff_disk_settings {
        Some(_) => EvictionPolicy::Delete,
        None => EvictionPolicy::Deallocate,
    };
    let eviction = spot.map(|spot| spot.eviction_policy.unwrap_or(default_eviction));
    let price = spot.and_then(|spot| spot.max_price.as_ref().and_then(Price::amount));
    let mut properties = json!({
        "osProfile": operating_system(inputs)?,
        "storageProfile": storage::profile(spec, inputs.shape, image::reference(&image)),
        "securityProfile": security(spec),
        "diagnosticsProfile": diagnostics(spec),
        "priority": spot.map(|_| "Spot"),
        "evictionPolicy": eviction,
        "billingProfile": price.map(|price| json!({"maxPrice": price})),
    });
    drop_nulls(&mut properties);

    let mut secrets = vec!["/osProfile/customData"];
    secrets.extend(spec.is_windows().then_some("/osProfile/adminPassword"));
    let ultra = spec.ultra_ssd_enabled();
    Ok(Profile {
        properties,
        secrets,
        plan: image::plan(&image),
        additional_capabilities: json!(ultra.map(|on| json!({"ultraSSDEnabled": on}))),
        image,
        interfaces: interfaces(spec, inputs.size),
        extensions: extensions(spec, inputs.size, inputs.environment),
    })
}

pub(super) fn interfaces(spec: &VmSpec, size: Option<&Size>) -> Vec<NetworkInterface> {
    let mut interfaces = spec.interfaces();
    for interface in &mut interfaces {
        let capable = size.map(|size| size.accelerated_networking);
        interface.accelerated_networking = interface.accelerated_networking.or(capable);
    }
    interfaces
}

/// The tags of a compute resource as a resource of their own, so that a change of tags sends nothing
/// else.
pub(crate) fn tags(compute: &ArmId, tags: &Tags) -> Result<Resource, Fault> {
    let id = compute.provided("Microsoft.Resources/tags", "default");
    let body = json!({"properties": {"tags": tags}});
    let id = id.map_err(misnamed)?;
    Ok(Resource::new(ResourceType::Tags, id, body))
}

fn operating_system(inputs: &Inputs) -> Result<Value, Fault> {
    let mut os = json!({
        "adminUsername": ADMIN,
        "customData": BASE64_STANDARD.encode(inputs.bootstrap_data.expose()),
    });
    match inputs.shape {
        Shape::Machine(name) => os["computerName"] = name.into(),
        Shape::ScaleSet(name) => os["computerNamePrefix"] = name.into(),
    }
    if inputs.spec.is_windows() {
        os["adminPassword"] = inputs.password.expose_str().into();
        // An update would restart the node without draining it.
        os["windowsConfiguration"] = json!({"enableAutomaticUpdates": false});
        return Ok(os);
    }
    let key = decode_base64(&inputs.spec.ssh_public_key);
    let key = key.and_then(|key| String::from_utf8(key).ok());
    let key = key.filter(|key| !key.is_empty()).ok_or_else(|| {
        Fault::new(
            format!("{}.sshPublicKey", inputs.at),
            "is not a public key in base64",
            "use the output of `base64 -w0 < key.pub`",
        )
    })?;
    os["linuxConfiguration"] = json!({
        "disablePasswordAuthentication": true,
        "ssh": {"publicKeys": [{"path": format!("/home/{ADMIN}/.ssh/authorized_keys"), "keyData": key}]},
    });
    Ok(os)
}

/// The `securityProfile`. Its type is sent only with a setting that needs it: alone, it would rule out
/// first-generation images and protect nothing.
fn security(spec: &VmSpec) -> Option<Value> {
    let profile = spec.security_profile.as_ref()?;
    let type_ = match spec.os_disk.confidential_encryption() {
        Some(_) => Some(SecurityType::ConfidentialVm),
        None if profile.has_secure_boot() || profile.has_tpm() => Some(SecurityType::TrustedLaunch),
        None => None,
    };
    (type_.is_some() || profile.encryption_at_host.is_some()).then(|| {
        json!({
            "encryptionAtHost": profile.encryption_at_host,
            "securityType": type_,
            "uefiSettings": type_.and(profile.uefi_settings.as_ref()),
        })
    })
}

fn diagnostics(spec: &VmSpec) -> Value {
    let boot = spec.diagnostics.as_ref().and_then(|all| all.boot.clone());
    let boot = boot.unwrap_or_default();
    json!({"bootDiagnostics": {
        "enabled": boot.storage_account_type != DiagnosticsStorage::Disabled,
        "storageUri": boot.user_managed.map(|account| account.storage_account_uri),
    }})
}
