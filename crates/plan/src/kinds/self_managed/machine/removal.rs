//! What goes with a machine. It is found by name, so that neither a failure halfway nor a lost
//! virtual machine leaves anything behind.

use capz_api::Fault;
use capz_api::names::condition;
use capz_arm_types::ArmId;
use capz_json::list;
use serde_json::Value;

use super::{Blueprint, compute_id};
use crate::azure::ROLE_ASSIGNMENTS;
use crate::graph::Resource;
use crate::kinds::self_managed::NETWORK_API;
use crate::kinds::self_managed::profile::COMPUTE_VERSION;

const DISK_API: &str = "2023-10-02";
const EXTENSION: &str = "Microsoft.Compute/virtualMachines/extensions";
const SET: &str = "Microsoft.Compute/availabilitySets";

fn bare(id: ArmId, api_version: &str, condition: &'static str) -> Resource {
    Resource::new(id, api_version, condition, Value::Null)
}

impl Blueprint<'_> {
    /// All that the machine may have left in its cluster's group. `journalled` is what it has
    /// written to, with API versions, and `has_made_vm` whether its records show the machine as ours.
    pub fn remains(
        &self,
        journalled: &[(ArmId, String)],
        has_made_vm: bool,
    ) -> Result<Vec<Resource>, Fault> {
        let (network, spec) = (self.network, &self.machine.spec);
        // Until the machine is born, its name may be that of somebody else's.
        let if_born = |resource: Resource| {
            if self.is_born() {
                resource.presumed_ours()
            } else {
                resource
            }
        };
        let mut resources = Vec::new();
        if spec.allocate_public_ip {
            let address = bare(
                self.public_ip_id()?,
                NETWORK_API,
                condition::PUBLIC_IPS_READY,
            );
            resources.push(address);
        }
        let rule = self.nat_rule_id()?;
        resources.extend(
            rule.map(|id| if_born(bare(id, NETWORK_API, condition::INBOUND_NAT_RULES_READY))),
        );
        let below = Vec::from_iter(resources.iter().map(|each| each.id().clone()));
        resources.extend(self.interface_ids()?.into_iter().map(|id| {
            if_born(bare(id, NETWORK_API, condition::NETWORK_INTERFACES_READY)).after(below.clone())
        }));

        // The labels that name the set may have changed since.
        let mut written = journalled.iter().map(|(id, _)| id);
        let named = self.availability_set_name();
        let named = named.and_then(|name| compute_id(network, "availabilitySets", &name).ok());
        let set = written.find(|id| id.has_type(SET)).cloned();
        resources.extend(set.or(named).map(|id| {
            let mut set = bare(id, COMPUTE_VERSION, condition::AVAILABILITY_SET_READY);
            set.terms.in_use = Some(|set| !list(&set["properties"]["virtualMachines"]).is_empty());
            set
        }));

        // Disks that the disk driver attached are its volumes, and stay.
        let suffixes = spec.vm.data_disks.iter().map(|disk| &*disk.name_suffix);
        for suffix in std::iter::once("OSDisk").chain(suffixes) {
            let id = compute_id(network, "disks", &format!("{}_{suffix}", self.vm.name()))?;
            let mut disk = bare(id, DISK_API, condition::DISKS_READY);
            disk.terms.in_use = Some(|disk| disk["managedBy"].is_string());
            resources.push(if self.is_born() || has_made_vm {
                disk.presumed_ours()
            } else {
                disk
            });
        }

        let below = Vec::from_iter(resources.iter().map(|each| each.id().clone()));
        let vm = bare(self.vm.clone(), COMPUTE_VERSION, condition::VM_RUNNING);
        resources.push(if_born(vm).after(below));
        Ok(resources)
    }

    /// The roles that we granted. They lie outside the group, and Azure would keep them for ever.
    pub fn granted(journalled: &[(ArmId, String)]) -> Vec<Resource> {
        let roles = journalled
            .iter()
            .filter(|(id, _)| id.has_type(ROLE_ASSIGNMENTS));
        let roles = roles.map(|(id, api_version)| {
            bare(id.clone(), api_version, condition::ROLE_ASSIGNMENT_READY)
        });
        roles.collect()
    }

    /// The extensions that we installed, and that are no longer `planned`.
    pub fn dropped(journalled: &[(ArmId, String)], planned: &[Resource]) -> Vec<Resource> {
        let dropped = journalled.iter().filter(|(id, _)| {
            id.has_type(EXTENSION) && planned.iter().all(|planned| planned.id() != id)
        });
        let dropped = dropped
            .map(|(id, api_version)| bare(id.clone(), api_version, condition::VM_EXTENSIONS_READY));
        dropped.collect()
    }
}
