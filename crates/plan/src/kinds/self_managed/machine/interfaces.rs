//! A machine's network interfaces, its public address and its NAT rule.

use capz_api::Fault;
use capz_api::infrastructure::{NetworkInterface, SubnetRole, non_empty};
use capz_arm_types::ArmId;
use capz_json::{list, null_if_empty};
use serde_json::{Value, json};

use super::MachineResources;
use crate::graph::{Resource, ResourceType, UpdatePolicy};
use crate::kinds::self_managed::network::misnamed;
use crate::kinds::self_managed::profile;
use crate::kinds::self_managed::sizes::Size;

const SSH: i64 = 22;
const FIRST_FALLBACK_PORT: i64 = 2201;

/// The load balancer's frontend port for SSH to a control plane machine: the port of the existing NAT
/// rule named `rule`, or else the first free one.
pub fn nat_port(balancer: &Value, rule: &str) -> i64 {
    let port = |rule: &Value| rule["properties"]["frontendPort"].as_i64();
    let [nat, others] =
        ["inboundNatRules", "loadBalancingRules"].map(|key| list(&balancer["properties"][key]));
    let is_this_rule = |found: &&Value| {
        let name = found["name"].as_str();
        name.is_some_and(|name| name.eq_ignore_ascii_case(rule))
    };
    let taken = Vec::from_iter(nat.iter().chain(others).filter_map(port));
    let mut candidates = std::iter::once(SSH).chain(FIRST_FALLBACK_PORT..);
    let existing_port = nat.iter().find(is_this_rule).and_then(port);
    existing_port
        .or_else(|| candidates.find(|port| !taken.contains(port)))
        .unwrap_or(SSH)
}

impl MachineResources<'_> {
    /// The subnet of an interface that names none.
    pub fn default_subnet(&self) -> Result<&str, Fault> {
        let role = match self.is_control_plane() {
            true => SubnetRole::ControlPlane,
            false => SubnetRole::Node,
        };
        let subnet = self.network.default_subnet(role).ok_or_else(|| {
            let subnets = self.network.spec.network_spec.subnets_for(role);
            let names = Vec::from_iter(subnets.map(|subnet| subnet.name.as_str()));
            Fault::new(
                "spec.networkInterfaces",
                format!(
                    "names no subnet, and the cluster has {} for this role",
                    names.len()
                ),
                match names.join(", ").as_str() {
                    "" => "add one to the AzureCluster".to_owned(),
                    names => format!("set subnetName to one of {names}"),
                },
            )
        })?;
        Ok(&subnet.name)
    }

    /// The ID of a control plane machine's NAT rule, whose parent is the load balancer.
    pub fn nat_rule_id(&self) -> Result<Option<ArmId>, Fault> {
        let frontend = self.network.api_server_frontend()?;
        let frontend = frontend.filter(|_| self.is_control_plane());
        let rule = frontend.map(|(balancer, _)| balancer.child("inboundNatRules", self.vm.name()));
        rule.transpose().map_err(misnamed)
    }

    pub(super) fn nat_rule(&self, port: i64) -> Result<Option<Resource>, Fault> {
        let parts = self.nat_rule_id()?.zip(self.network.api_server_frontend()?);
        Ok(parts.map(|(id, (balancer, frontend))| {
            let body = json!({"name": id.name(), "properties": {
                "protocol": "Tcp",
                "frontendIPConfiguration": {"id": frontend},
                "frontendPort": port,
                "backendPort": SSH,
                "enableFloatingIP": false,
                "idleTimeoutInMinutes": 4,
            }});
            Resource::new(ResourceType::InboundNatRule, id, body)
                .with_update_policy(UpdatePolicy::CreateOrRepair)
                .part_of(&balancer)
                .after([balancer])
        }))
    }

    pub(super) fn public_ip_id(&self) -> Result<ArmId, Fault> {
        let name = format!("pip-{}", self.vm.name());
        self.network.id("publicIPAddresses", &name)
    }

    /// A control plane machine is reached through the load balancer alone.
    pub(super) fn has_public_ip(&self) -> bool {
        self.machine.spec.allocate_public_ip && !self.is_control_plane()
    }

    pub(super) fn public_ip(&self) -> Result<Option<Resource>, Fault> {
        if !self.has_public_ip() {
            return Ok(None);
        }
        let (network, id) = (self.network, self.public_ip_id()?);
        let body = json!({
            "location": network.spec.location,
            "extendedLocation": network.extended_location(),
            "zones": null_if_empty(&network.zones),
            "sku": {"name": "Standard"},
            "tags": network.tags(Some(id.name()), None, &self.machine.spec.additional_tags),
            "properties": {"publicIPAddressVersion": "IPv4", "publicIPAllocationMethod": "Static"},
        });
        let address = Resource::new(ResourceType::PublicIp, id, body)
            .with_update_policy(UpdatePolicy::CreateOrRepair);
        Ok(Some(address))
    }

    pub(super) fn interface_ids(&self) -> Result<Vec<ArmId>, Fault> {
        let (vm, count) = (self.vm.name(), self.machine.spec.vm.interfaces().len());
        let names = (0..count).map(|index| match count {
            1 => format!("{vm}-nic"),
            _ => format!("{vm}-nic-{index}"),
        });
        names
            .map(|name| self.network.id("networkInterfaces", &name))
            .collect()
    }

    pub(super) fn interfaces(&self, size: Option<&Size>) -> Result<Vec<Resource>, Fault> {
        let specs = profile::interfaces(&self.machine.spec.vm, size);
        let pairs = self.interface_ids()?.into_iter().zip(&specs).enumerate();
        pairs
            .map(|(index, (id, spec))| self.interface(id, spec, index == 0))
            .collect()
    }

    /// The public IP and the network interfaces of an existing VM. None of them is recreated.
    pub(super) fn attached(&self, vm: &Value, size: Option<&Size>) -> Result<Vec<Resource>, Fault> {
        let address = self
            .public_ip()?
            .map(|ip| ip.with_update_policy(UpdatePolicy::Observe));
        // Without the size, a repair could change accelerated networking, so interfaces are only read.
        let planned = size.and_then(|_| self.interfaces(size).ok());
        let planned = planned.unwrap_or_default();
        let interfaces = self.interfaces_of(vm).into_iter().map(|id| {
            let known = planned
                .iter()
                .find(|planned| *planned.id() == id)
                .cloned()
                .map(|it| it.ours_if(true));
            known.unwrap_or_else(|| {
                Resource::bare(ResourceType::NetworkInterface, id)
                    .with_update_policy(UpdatePolicy::Observe)
            })
        });
        Ok(address.into_iter().chain(interfaces).collect())
    }

    fn interface(
        &self,
        id: ArmId,
        spec: &NetworkInterface,
        is_primary: bool,
    ) -> Result<Resource, Fault> {
        let (network, machine) = (self.network, &self.machine.spec);
        let subnet_name = non_empty(&spec.subnet_name).map_or_else(|| self.default_subnet(), Ok)?;
        let subnet = network.subnet_id(subnet_name)?;
        let (mut pools, mut rule, mut address) = (Vec::new(), None, None);
        if is_primary {
            pools = self.pools(subnet_name)?;
            rule = self
                .nat_rule_id()?
                .filter(|_| !network.spec.network_spec.is_private());
            address = self.has_public_ip().then(|| self.public_ip_id());
        }
        let address = address.transpose()?;

        let reference = |id: &ArmId| json!({"id": id});
        let mut configurations = vec![json!({"name": "pipConfig", "properties": {
            "primary": true,
            "subnet": reference(&subnet),
            "privateIPAllocationMethod": "Dynamic",
            "loadBalancerBackendAddressPools": Vec::from_iter(pools.iter().map(reference)),
            "loadBalancerInboundNatRules": rule.as_ref().map(|rule| [reference(rule)]),
            "publicIPAddress": address.as_ref().map(reference),
        }})];
        configurations.extend((1..spec.addresses()).map(|number| {
            json!({"name": format!("{}-{number}", id.name()), "properties": {
                "primary": false,
                "subnet": reference(&subnet),
                "privateIPAllocationMethod": "Dynamic",
            }})
        }));
        configurations.extend(network.spec.network_spec.vnet.has_ipv6().then(|| {
            json!({"name": "ipConfigv6", "properties": {
                "primary": false,
                "subnet": reference(&subnet),
                "privateIPAddressVersion": "IPv6",
            }})
        }));
        let body = json!({
            "location": network.spec.location,
            "extendedLocation": network.extended_location(),
            "tags": self.tags(id.name(), None),
            "properties": {
                "enableAcceleratedNetworking": spec.accelerated_networking,
                "enableIPForwarding": machine.enable_ip_forwarding,
                "dnsSettings": {"dnsServers": is_primary.then(|| null_if_empty(&machine.dns_servers))},
                "ipConfigurations": configurations,
            },
        });
        let balancers = pools.iter().filter_map(ArmId::parent);
        let needs = balancers.chain([subnet]).chain(rule).chain(address);
        Ok(Resource::new(ResourceType::NetworkInterface, id, body)
            .with_update_policy(UpdatePolicy::CreateOrRepair)
            .after(needs))
    }

    /// The backend pools of the primary interface. A worker's outbound traffic uses its own public IP,
    /// else its subnet's NAT gateway, else a load balancer.
    fn pools(&self, subnet: &str) -> Result<Vec<ArmId>, Fault> {
        if self.is_control_plane() {
            return self.network.control_plane_pools();
        }
        let subnet = self.network.subnet(subnet);
        if self.has_public_ip() || subnet.is_some_and(|subnet| subnet.gateway().is_some()) {
            return Ok(Vec::new());
        }
        Ok(Vec::from_iter(self.network.node_outbound_pool()?))
    }
}
