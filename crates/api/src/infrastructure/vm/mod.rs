//! The virtual machine settings that AzureMachine and AzureMachinePool share.

mod disks;
mod identity;
mod image;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::disks::*;
pub use self::identity::*;
pub use self::image::*;
use super::{Price, Tags};

// Flattened into both specs. A doc comment would end up in their descriptions.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmSpec {
    /// The size of the virtual machine, such as Standard_D2s_v5. It needs 2 CPUs and 2 GiB.
    pub vm_size: String,
    /// What the system disk is made from; by default the reference image of the Kubernetes version.
    pub image: Option<Image>,
    /// The system disk.
    pub os_disk: OsDisk,
    /// Empty disks that are created and deleted with the machine.
    #[serde(default)]
    pub data_disks: Vec<DataDisk>,
    /// An authorized-keys line in base64, for user capi on Linux. By default a key whose private half
    /// nobody has.
    #[serde(default)]
    pub ssh_public_key: String,
    /// The network interfaces, the primary one first. By default one.
    #[serde(default)]
    pub network_interfaces: Vec<NetworkInterface>,
    /// The older spelling of subnetName of the only network interface.
    #[serde(default)]
    pub subnet_name: String,
    /// The older spelling of acceleratedNetworking of the only network interface.
    pub accelerated_networking: Option<bool>,
    /// Optional features of the host.
    pub additional_capabilities: Option<AdditionalCapabilities>,
    /// Where Azure keeps the serial console's output.
    pub diagnostics: Option<Diagnostics>,
    /// Encryption on the host, trusted launch and confidential computing.
    pub security_profile: Option<VmSecurityProfile>,
    /// Makes it a Spot machine, which is cheaper and which Azure may take away.
    #[serde(rename = "spotVMOptions")]
    pub spot_vm_options: Option<SpotOptions>,
    /// Extensions to install.
    #[serde(default)]
    pub vm_extensions: Vec<VmExtension>,
    /// With false, an extension reports whether bootstrapping succeeded. Public cloud only.
    #[serde(rename = "disableVMBootstrapExtension")]
    pub disable_vm_bootstrap_extension: Option<bool>,
}

impl VmSpec {
    pub fn is_windows(&self) -> bool {
        self.os_disk.os_type == WINDOWS
    }

    /// The network interfaces, whichever way they were written. There is at least one.
    pub fn interfaces(&self) -> Vec<NetworkInterface> {
        if self.network_interfaces.is_empty() {
            return vec![NetworkInterface {
                subnet_name: self.subnet_name.clone(),
                private_ip_configs: None,
                accelerated_networking: self.accelerated_networking,
            }];
        }
        self.network_interfaces.clone()
    }

    pub fn has_ultra_disk(&self) -> bool {
        self.data_disks.iter().any(DataDisk::is_ultra)
    }

    /// Whether Ultra disks can be attached, if the spec says or implies it.
    pub fn ultra_ssd_enabled(&self) -> Option<bool> {
        let capabilities = self.additional_capabilities.as_ref();
        capabilities
            .and_then(|capabilities| capabilities.ultra_ssd_enabled)
            .or(self.has_ultra_disk().then_some(true))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkInterface {
    /// A subnet of the cluster. By default the only one for the machine's role.
    pub subnet_name: String,
    /// How many private IPv4 addresses the interface gets; by default 1.
    #[serde(rename = "privateIPConfigs")]
    pub private_ip_configs: Option<i64>,
    /// Bypasses the host's virtual switch. By default on, if the size supports it.
    pub accelerated_networking: Option<bool>,
}

impl NetworkInterface {
    /// Azure's limit of private addresses on one interface.
    pub(crate) const MAX_ADDRESSES: i64 = 256;

    /// The number of private IPv4 addresses.
    pub fn addresses(&self) -> i64 {
        let asked = self.private_ip_configs.unwrap_or(1);
        asked.clamp(1, Self::MAX_ADDRESSES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct AdditionalCapabilities {
    /// Lets Ultra disks be attached. By default on, if a data disk is one.
    #[serde(rename = "ultraSSDEnabled")]
    pub ultra_ssd_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Diagnostics {
    /// The console output and screenshot of the boot. By default Managed.
    pub boot: Option<BootDiagnostics>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BootDiagnostics {
    /// Whether they are kept by Azure, in a storage account of yours, or not at all.
    pub storage_account_type: DiagnosticsStorage,
    /// Your storage account, for UserManaged.
    pub user_managed: Option<UserManagedDiagnostics>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DiagnosticsStorage {
    #[default]
    Managed,
    UserManaged,
    Disabled,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct UserManagedDiagnostics {
    /// The account's blob endpoint.
    #[serde(rename = "storageAccountURI")]
    #[schemars(length(max = 1024), pattern("^https://"))]
    pub storage_account_uri: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VmSecurityProfile {
    /// Encrypts temporary disks and disk caches on the host.
    pub encryption_at_host: Option<bool>,
    /// The kind of protection that uefiSettings configure.
    pub security_type: Option<SecurityType>,
    /// Secure boot and the virtual TPM. Either needs a securityType.
    pub uefi_settings: Option<UefiSettings>,
}

impl VmSecurityProfile {
    pub fn has_secure_boot(&self) -> bool {
        let uefi = self.uefi_settings.as_ref();
        uefi.is_some_and(|uefi| uefi.secure_boot_enabled == Some(true))
    }

    pub fn has_tpm(&self) -> bool {
        let uefi = self.uefi_settings.as_ref();
        uefi.is_some_and(|uefi| uefi.v_tpm_enabled == Some(true))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SecurityType {
    #[serde(rename = "ConfidentialVM")]
    ConfidentialVm,
    TrustedLaunch,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UefiSettings {
    /// Boots only signed components.
    pub secure_boot_enabled: Option<bool>,
    /// Gives the machine a virtual Trusted Platform Module.
    pub v_tpm_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpotOptions {
    /// The most to pay, in US dollars an hour; by default, or with -1, up to the regular price.
    pub max_price: Option<Price>,
    /// What becomes of an evicted machine. By default Deallocate, or Delete with an ephemeral disk.
    pub eviction_policy: Option<EvictionPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum EvictionPolicy {
    Deallocate,
    Delete,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VmExtension {
    /// The extension's type, which is also its name on the machine.
    pub name: String,
    /// Who publishes it.
    pub publisher: String,
    /// The version of its handler, such as 2.1.
    pub version: String,
    /// Its settings.
    #[serde(default)]
    pub settings: Tags,
    /// Settings that Azure encrypts and never returns.
    #[serde(default)]
    pub protected_settings: Tags,
}

impl std::fmt::Debug for VmExtension {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VmExtension")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
