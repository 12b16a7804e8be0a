//! What would make Azure refuse a machine, found before anything is created for it.

use capz_api::Fault;
use capz_api::conditions::Reason;
use capz_api::infrastructure::VmSpec;

use super::{Catalogue, Size};
use crate::conditions::NotReady;

/// Machines that are about to be created.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub spec: &'a VmSpec,
    /// Where `spec` lies in its object, for naming fields.
    pub at: &'a str,
    pub zones: &'a [String],
    /// How many are to be added, for the quota.
    pub count: u64,
}

impl Demand<'_> {
    pub(super) fn size_error(&self, reason: Reason, problem: &str, remedy: &str) -> NotReady {
        let problem = format!("{} {problem}", self.spec.vm_size);
        let fault = Fault::new(format!("{}.vmSize", self.at), problem, remedy);
        NotReady::invalid(reason, fault)
    }
}

impl Catalogue {
    /// The size, if the subscription may use it in those zones and it can do what the spec asks.
    pub fn fit(&self, demand: &Demand) -> Result<&Size, NotReady> {
        let region = &self.region;
        let Some(size) = self.size(&demand.spec.vm_size) else {
            let problem = format!("is not offered in {region}");
            let remedy = format!("choose one that `az vm list-skus --location {region}` lists");
            return Err(demand.size_error(Reason::SizeNotAvailable, &problem, &remedy));
        };
        if size.restricted {
            let problem = format!("is restricted for this subscription in {region}");
            let remedy = "choose another size, or ask Azure support for access";
            return Err(demand.size_error(Reason::SizeNotAvailable, &problem, remedy));
        }
        if let Some(zone) = demand.zones.iter().find(|zone| !size.zones.contains(*zone)) {
            let problem = format!("is not available in zone {zone} of {region}");
            let open = Vec::from_iter(size.zones.iter().map(String::as_str)).join(", ");
            let remedy = match open.as_str() {
                "" => "choose another size, or use no failure domain".to_owned(),
                open => format!("choose another size, or keep to the failure domains {open}"),
            };
            return Err(demand.size_error(Reason::ZoneNotAvailable, &problem, &remedy));
        }
        if let Some((problem, other)) = size.missing_capability(demand) {
            let remedy = format!("choose another size{other}");
            return Err(demand.size_error(Reason::SizeNotCapable, &problem, &remedy));
        }
        Ok(size)
    }
}

impl Size {
    /// What the size lacks for this demand, and a remedy besides choosing another size.
    fn missing_capability(&self, demand: &Demand) -> Option<(String, &'static str)> {
        let spec = demand.spec;
        let security = spec.security_profile.clone().unwrap_or_default();
        let is_confidential = spec.os_disk.confidential_encryption().is_some();
        let disks = spec.data_disks.iter().map(|disk| &disk.managed_disk);
        let mut disks = disks.chain([&spec.os_disk.managed_disk]).flatten();
        let exceeds = |count: usize, most: Option<usize>| most.is_some_and(|most| count > most);
        let features = [
            (
                self.cpus < 2 || self.memory_gib.round() < 2.0,
                "has less than the 2 CPUs and 2 GiB that a node needs",
                "",
            ),
            (
                spec.os_disk.diff_disk_settings.is_some() && !self.ephemeral_os_disk,
                "has no room for an ephemeral system disk",
                ", or remove osDisk.diffDiskSettings",
            ),
            (
                security.encryption_at_host == Some(true) && !self.encryption_at_host,
                "cannot encrypt on the host",
                ", or remove securityProfile.encryptionAtHost",
            ),
            (
                is_confidential && !self.confidential,
                "is not a confidential size",
                ", such as Standard_DC2as_v5",
            ),
            (
                (security.has_secure_boot() || security.has_tpm())
                    && !(is_confidential || self.trusted_launch),
                "has no trusted launch",
                ", or remove securityProfile.uefiSettings",
            ),
            (
                self.premium_storage == Some(false)
                    && disks.any(|disk| disk.storage_account_type.starts_with("Premium")),
                "cannot attach Premium disks",
                ", or use StandardSSD_LRS",
            ),
            (
                exceeds(spec.data_disks.len(), self.max_data_disks),
                "cannot attach that many data disks",
                ", or use fewer",
            ),
            (
                exceeds(spec.network_interfaces.len(), self.max_interfaces),
                "cannot have that many network interfaces",
                ", or use fewer",
            ),
        ];
        if let Some((_, problem, remedy)) = features.into_iter().find(|(lacks, ..)| *lacks) {
            return Some((problem.to_owned(), remedy));
        }

        if spec.ultra_ssd_enabled() != Some(true) && !spec.has_ultra_disk() {
            return None;
        }
        let lacks_ultra = |zone: &&String| !self.ultra_zones.contains(*zone);
        let place = match demand.zones {
            [] => self.ultra_zones.is_empty().then(|| "here".to_owned())?,
            zones => format!("in zone {}", zones.iter().find(lacks_ultra)?),
        };
        Some((format!("has no Ultra disks {place}"), " or zone"))
    }
}
