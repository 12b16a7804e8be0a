//! The sizes of virtual machines that a region offers to a subscription, and whether a spec can run
//! on one.

mod bundled;
mod fit;
mod quota;

use std::collections::{BTreeMap, BTreeSet};

use capz_api::infrastructure::{
    Architecture, MachineTemplateStatus, NodeInfo, NodeOs, Price, VmSpec,
};
use capz_json::items;
use serde_json::Value;

pub use capz_api::names::region_name;

pub use self::fit::Demand;
pub use self::quota::Quota;

/// The parts that we need of one region's SKU list, which is megabytes long in full.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    region: String,
    /// By name in lower case, since Azure takes any.
    sizes: BTreeMap<String, Size>,
    /// The most fault domains of an availability set with managed disks, if the region has such sets.
    pub(super) fault_domains: Option<u32>,
}

/// One size in one region. A limit or a feature that Azure does not state is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Size {
    name: String,
    /// The name of the quota that it counts against.
    family: String,
    cpus: u64,
    memory_gib: f64,
    gpus: u64,
    pub(super) architecture: Architecture,
    pub(super) accelerated_networking: bool,
    ephemeral_os_disk: bool,
    encryption_at_host: bool,
    confidential: bool,
    trusted_launch: bool,
    premium_storage: Option<bool>,
    max_data_disks: Option<usize>,
    max_interfaces: Option<usize>,
    /// Whether the subscription may not use it anywhere in the region.
    restricted: bool,
    /// The zones in which the subscription may use it.
    zones: BTreeSet<String>,
    /// The zones with Ultra disks for it, and `""` if there are such disks outside zones.
    ultra_zones: BTreeSet<String>,
}

impl Catalogue {
    /// The collection below a subscription that [`Catalogue::read`] takes.
    pub const COLLECTION: &str = "providers/Microsoft.Compute/skus";
    pub const API_VERSION: &str = "2021-07-01";

    /// The `$filter` that limits the collection to a region.
    pub fn filter(region: &str) -> String {
        format!("location eq '{}'", region_name(region).replace('\'', "''"))
    }

    pub fn read(region: &str, skus: &[Value]) -> Self {
        let of_type = |type_: &'static str| {
            let is_of_type = move |sku: &&Value| is(&sku["resourceType"], type_);
            skus.iter().filter(is_of_type)
        };
        let sizes = of_type("virtualMachines").map(Size::read);
        Self {
            region: region_name(region),
            sizes: sizes.map(|size| (size.name.to_lowercase(), size)).collect(),
            fault_domains: of_type("availabilitySets")
                .find(|sku| is(&sku["name"], "Aligned"))
                .and_then(|sku| number(sku, "MaximumPlatformFaultDomainCount")),
        }
    }

    pub fn size(&self, name: &str) -> Option<&Size> {
        self.sizes.get(&name.to_lowercase())
    }

    /// Sets `status.capacity` and `status.nodeInfo`, from which the autoscaler grows a group from zero.
    /// For a size that is not known, it clears them and returns false.
    pub fn report_capacity(&self, spec: &VmSpec, status: &mut MachineTemplateStatus) -> bool {
        (status.capacity, status.node_info) = Default::default();
        self.size(&spec.vm_size)
            .map(|size| size.report_capacity(spec, status))
            .is_some()
    }

    /// The zones in which the subscription may use any size at all, sorted.
    pub fn zones(&self) -> Vec<String> {
        let zones = self.sizes.values().flat_map(|size| &size.zones);
        BTreeSet::from_iter(zones).into_iter().cloned().collect()
    }
}

impl Size {
    fn read(sku: &Value) -> Self {
        let flag = |name| capability(sku, name).map(|value| value.eq_ignore_ascii_case("true"));
        let restrictions = |type_: &'static str| {
            items(&sku["restrictions"]).filter(move |found| is(&found["type"], type_))
        };
        let restricted = restrictions("Location").next().is_some();
        let closed: BTreeSet<_> = restrictions("Zone")
            .flat_map(|found| texts(&found["restrictionInfo"]["zones"]))
            .collect();
        let places = || items(&sku["locationInfo"]);
        let has_ultra = |holder: &&Value| {
            capability(holder, "UltraSSDAvailable").is_some_and(|v| v.eq_ignore_ascii_case("true"))
        };
        let details = places().flat_map(|place| items(&place["zoneDetails"]));
        Self {
            name: sku["name"].as_str().unwrap_or_default().to_owned(),
            family: sku["family"].as_str().unwrap_or_default().to_owned(),
            cpus: number(sku, "vCPUs").unwrap_or_default(),
            memory_gib: number(sku, "MemoryGB").unwrap_or_default(),
            gpus: number(sku, "GPUs").unwrap_or_default(),
            architecture: match capability(sku, "CpuArchitectureType") {
                Some(name) if name.eq_ignore_ascii_case("Arm64") => Architecture::Arm64,
                _ => Architecture::Amd64,
            },
            accelerated_networking: flag("AcceleratedNetworkingEnabled") == Some(true),
            ephemeral_os_disk: flag("EphemeralOSDiskSupported") == Some(true),
            encryption_at_host: flag("EncryptionAtHostSupported") == Some(true),
            confidential: capability(sku, "ConfidentialComputingType").is_some(),
            trusted_launch: flag("TrustedLaunchDisabled") != Some(true),
            premium_storage: flag("PremiumIO"),
            max_data_disks: number(sku, "MaxDataDiskCount"),
            max_interfaces: number(sku, "MaxNetworkInterfaces"),
            restricted,
            zones: places()
                .flat_map(|place| texts(&place["zones"]))
                .filter(|zone| !restricted && !closed.contains(zone))
                .collect(),
            // Azure's answers spell this one key with a capital, its reference without.
            ultra_zones: details
                .filter(has_ultra)
                .flat_map(|detail| texts(&detail["name"]).chain(texts(&detail["Name"])))
                .chain(has_ultra(&sku).then(String::new))
                .collect(),
        }
    }

    fn report_capacity(&self, spec: &VmSpec, status: &mut MachineTemplateStatus) {
        let memory = if self.memory_gib.fract() == 0.0 {
            format!("{}Gi", self.memory_gib)
        } else {
            format!("{}Mi", (self.memory_gib * 1024.0).trunc())
        };
        // Azure lists no vendor. The sizes with AMD's cards are known by their names.
        let name = self.name.to_lowercase();
        let amd_cards = ["mi300", "_v620", "_v710"];
        let is_amd = amd_cards.iter().any(|card| name.contains(card))
            || name.starts_with("standard_nv") && name.ends_with("as_v4");
        let mut set = |key: &str, amount| status.capacity.insert(key.into(), Price::Text(amount));
        set("cpu", self.cpus.to_string());
        set("memory", memory);
        if self.gpus > 0 {
            let vendor = if is_amd { "amd" } else { "nvidia" };
            set(&format!("{vendor}.com/gpu"), self.gpus.to_string());
        }
        status.node_info = Some(NodeInfo {
            architecture: Some(self.architecture),
            operating_system: Some(match spec.is_windows() {
                true => NodeOs::Windows,
                false => NodeOs::Linux,
            }),
        });
    }
}

fn is(value: &Value, text: &str) -> bool {
    value.as_str().is_some_and(|v| v.eq_ignore_ascii_case(text))
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    items(list).filter_map(|item| Some(item.as_str()?.to_owned()))
}

fn capability<'a>(holder: &'a Value, name: &str) -> Option<&'a str> {
    items(&holder["capabilities"]).find(|found| is(&found["name"], name))?["value"].as_str()
}

fn number<T: std::str::FromStr>(sku: &Value, name: &str) -> Option<T> {
    capability(sku, name)?.parse().ok()
}
