//! What is deleted with a machine. It is found by name, so that neither a creation that failed halfway
//! nor a lost virtual machine leaves anything behind.

use capz_api::Fault;
use capz_json::list;

use super::{MachineResources, compute_id};
use crate::graph::ResourceType::{
    AvailabilitySet, Disk, InboundNatRule, NetworkInterface, PublicIp, VirtualMachine,
};
use crate::graph::{Resource, ResourceRecord};

impl MachineResources<'_> {
    /// All that the machine may have in its cluster's group. The virtual machine comes last.
    pub fn deletion(&self, records: &[ResourceRecord]) -> Result<Vec<Resource>, Fault> {
        let (network, spec) = (self.network, &self.machine.spec);
        // Until the machine has been created, a resource of its name may be someone else's.
        let ours_if_created = |type_, id| Resource::bare(type_, id).ours_if(self.is_created());
        let ids =
            |resources: &[Resource]| Vec::from_iter(resources.iter().map(|it| it.id().clone()));

        let mut resources = Vec::new();
        if spec.allocate_public_ip {
            resources.push(Resource::bare(PublicIp, self.public_ip_id()?));
        }
        resources.extend(
            self.nat_rule_id()?
                .map(|id| ours_if_created(InboundNatRule, id)),
        );
        let used = ids(&resources);
        resources.extend(
            self.interface_ids()?
                .into_iter()
                .map(|id| ours_if_created(NetworkInterface, id).after(used.clone())),
        );

        // The record comes first, since the labels that name the set may have changed.
        let named = self
            .availability_set_name()
            .and_then(|name| compute_id(network, "availabilitySets", &name).ok());
        let set = ResourceRecord::written(records, AvailabilitySet)
            .next()
            .or(named.map(|id| Resource::bare(AvailabilitySet, id)));
        resources.extend(set.map(|set| {
            set.kept_while(|set| !list(&set["properties"]["virtualMachines"]).is_empty())
        }));

        // Disks that the disk driver attached are persistent volumes, and stay.
        let has_created_vm = self.is_created()
            || ResourceRecord::find(records, &self.vm)
                .is_some_and(|it| it.ownership.basis.is_ours());
        let suffixes = spec.vm.data_disks.iter().map(|disk| &*disk.name_suffix);
        for suffix in std::iter::once("OSDisk").chain(suffixes) {
            let id = compute_id(network, "disks", &format!("{}_{suffix}", self.vm.name()))?;
            resources.push(
                Resource::bare(Disk, id)
                    .ours_if(has_created_vm)
                    .kept_while(|disk| disk["managedBy"].is_string()),
            );
        }
        resources.push(ours_if_created(VirtualMachine, self.vm.clone()).after(ids(&resources)));
        Ok(resources)
    }
}
