//! Reads a machine's ownership, addresses, identities and unapplied edits from Azure's answers.

use capz_api::infrastructure::MachineAddress;
use capz_arm_types::ArmId;
use capz_json::{fields_of, items, list};
use serde_json::Value;

use super::MachineResources;
use crate::json::id_of;

impl MachineResources<'_> {
    /// Whether a virtual machine was made for this cluster.
    pub fn is_ours(&self, vm: &Value) -> bool {
        self.network.cluster_id.is_tagged_on(vm)
    }

    pub(super) fn interfaces_of(&self, vm: &Value) -> Vec<ArmId> {
        let references = items(&vm["properties"]["networkProfile"]["networkInterfaces"]);
        references.filter_map(id_of).collect()
    }

    /// The machine's name, then each private address with its public one. `observed` gives Azure's
    /// answer about a resource; without one for each interface, the addresses are not known.
    pub fn addresses(
        &self,
        vm: &Value,
        observed: impl Fn(&ArmId) -> Option<Value>,
    ) -> Option<Vec<MachineAddress>> {
        let entry = |type_: &str, address: &str| MachineAddress {
            type_: type_.to_owned(),
            address: address.to_owned(),
        };
        let mut addresses = vec![entry("InternalDNS", self.vm.name())];
        for id in self.interfaces_of(vm) {
            for configuration in items(&observed(&id)?["properties"]["ipConfigurations"]) {
                let properties = &configuration["properties"];
                let private = properties["privateIPAddress"].as_str();
                addresses.extend(private.map(|address| entry("InternalIP", address)));
                let public = id_of(&properties["publicIPAddress"]).and_then(|id| observed(&id));
                let public = public.unwrap_or_default();
                let public = public["properties"]["ipAddress"].as_str();
                addresses.extend(public.map(|address| entry("ExternalIP", address)));
            }
        }
        Some(addresses)
    }

    /// The first user-assigned identity of the spec that the virtual machine lacks.
    pub fn missing_identity(&self, vm: &Value) -> Option<String> {
        let held = || fields_of(&vm["identity"]["userAssignedIdentities"]);
        let wanted = self.machine.spec.identity.user_assigned_identities.iter();
        wanted
            .map(|identity| identity.id())
            .find(|id| !held().any(|(other, _)| other.eq_ignore_ascii_case(id)))
    }

    /// The spec fields that were edited but are never applied to an existing virtual machine.
    pub fn unapplied(
        &self,
        vm: &Value,
        observed: impl Fn(&ArmId) -> Option<Value>,
    ) -> Vec<&'static str> {
        let spec = &self.machine.spec;
        let size = vm["properties"]["hardwareProfile"]["vmSize"].as_str();
        let primary = self.interfaces_of(vm).first().and_then(observed);
        let has_ultra = vm["properties"]["additionalCapabilities"]["ultraSSDEnabled"] == true;
        let fields = [
            (
                "spec.vmSize",
                size.is_some_and(|size| !size.eq_ignore_ascii_case(&spec.vm.vm_size)),
            ),
            (
                "spec.failureDomain",
                !self.zones.is_empty() && list(&vm["zones"]) != self.zones,
            ),
            (
                "spec.additionalCapabilities",
                (spec.vm.ultra_ssd_enabled()).is_some_and(|wanted| wanted != has_ultra),
            ),
            (
                "spec.dnsServers",
                primary.is_some_and(|interface| {
                    list(&interface["properties"]["dnsSettings"]["dnsServers"]) != spec.dns_servers
                }),
            ),
        ];
        let fields = fields.into_iter().filter(|(_, differs)| *differs);
        fields.map(|(field, _)| field).collect()
    }
}
