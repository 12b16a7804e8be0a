//! The defaults of an AzureCluster. Admission stores them, but the planner applies them again, since
//! objects may be older than a default. The names are upstream's: resources are found by them.

use super::*;
use crate::infrastructure::common::fill;

const NETWORK_RANGE: &str = "10.0.0.0/8";
const CONTROL_PLANE_RANGE: &str = "10.0.0.0/16";
pub(crate) const BASTION_RANGE: &str = "10.255.255.224/27";
const IDLE_MINUTES: i32 = 4;

impl AzureCluster {
    /// The spec with every default filled in.
    pub fn defaulted(&self) -> AzureClusterSpec {
        let (mut spec, cluster) = (self.spec.clone(), self.name());
        spec.add_missing_subnets(cluster);
        spec.fill_settings();
        spec.fill_names(cluster);
        spec
    }
}

impl AzureClusterSpec {
    fn add_missing_subnets(&mut self, cluster: &str) {
        for role in [SubnetRole::ControlPlane, SubnetRole::Node] {
            let is_needed = role == SubnetRole::Node || self.has_control_plane();
            if is_needed && self.network_spec.subnets_for(role).next().is_none() {
                let mut subnet = SubnetSpec {
                    role: Some(role),
                    name: default_subnet_name(cluster, role),
                    ..SubnetSpec::default()
                };
                if role == SubnetRole::Node {
                    // Unlike the node subnets in the spec, this one has no number in its names.
                    subnet.nat_gateway.name = format!("{cluster}-node-natgw");
                }
                self.network_spec.subnets.push(subnet);
            }
        }
    }

    /// The defaults that do not depend on the cluster's name, and so suit a template too.
    pub(crate) fn fill_settings(&mut self) {
        fill(&mut self.azure_environment, "AzurePublicCloud");
        let has_control_plane = self.has_control_plane();
        let network = &mut self.network_spec;
        fill_range(&mut network.vnet.cidr_blocks, NETWORK_RANGE);
        let mut node_subnets = 0;
        for subnet in &mut network.subnets {
            match subnet.role {
                Some(SubnetRole::Node) => {
                    node_subnets += 1;
                    let range = format!("10.{node_subnets}.0.0/16");
                    fill_range(&mut subnet.cidr_blocks, &range);
                }
                Some(SubnetRole::ControlPlane | SubnetRole::Cluster) => {
                    fill_range(&mut subnet.cidr_blocks, CONTROL_PLANE_RANGE);
                }
                Some(SubnetRole::Bastion) | None => {}
            }
            for rule in &mut subnet.security_group.security_rules {
                rule.direction.get_or_insert(SecurityDirection::Inbound);
            }
        }
        if let Some(bastion) = &mut self.bastion_spec.azure_bastion {
            fill(&mut bastion.subnet.name, "AzureBastionSubnet");
            fill_range(&mut bastion.subnet.cidr_blocks, BASTION_RANGE);
            bastion.subnet.role.get_or_insert(SubnetRole::Bastion);
        }

        if has_control_plane {
            let balancer = network.api_server_lb.get_or_insert_default();
            fill(&mut balancer.type_, LoadBalancerSpec::PUBLIC);
            fill(&mut balancer.sku, LoadBalancerSpec::STANDARD);
            balancer.idle_timeout_in_minutes.get_or_insert(IDLE_MINUTES);
        } else {
            network.api_server_lb = None;
        }
        // A NAT gateway carries no IPv6.
        if has_control_plane && !network.is_private() && network.has_ipv6_nodes() {
            network.node_outbound_lb.get_or_insert_default();
        }
        let outbound = [
            &mut network.node_outbound_lb,
            &mut network.control_plane_outbound_lb,
        ];
        for balancer in outbound.into_iter().flatten() {
            balancer.type_ = LoadBalancerSpec::PUBLIC.into();
            balancer.sku = LoadBalancerSpec::STANDARD.into();
            balancer.idle_timeout_in_minutes.get_or_insert(IDLE_MINUTES);
        }
    }

    fn fill_names(&mut self, cluster: &str) {
        fill(&mut self.resource_group, cluster);
        let network = &mut self.network_spec;
        fill(&mut network.vnet.name, &format!("{cluster}-vnet"));
        fill(&mut network.vnet.resource_group, &self.resource_group);
        for peering in &mut network.vnet.peerings {
            fill(&mut peering.resource_group, &self.resource_group);
        }
        name_subnets(&mut network.subnets, cluster);

        if let Some(balancer) = &mut network.api_server_lb {
            name_api_server(balancer, cluster);
        }
        if let Some(balancer) = &mut network.node_outbound_lb {
            fill(&mut balancer.name, cluster);
            let pool = format!("{}-outboundBackendPool", balancer.name);
            name_outbound(balancer, &pool, &format!("pip-{cluster}-node-outbound"));
        }
        if let Some(balancer) = &mut network.control_plane_outbound_lb {
            fill(&mut balancer.name, &format!("{cluster}-outbound-lb"));
            let pool = format!("{cluster}-outbound-lb-outboundBackendPool");
            let address = format!("pip-{cluster}-controlplane-outbound");
            name_outbound(balancer, &pool, &address);
        }
        if let Some(bastion) = &mut self.bastion_spec.azure_bastion {
            let name = format!("{cluster}-azure-bastion");
            fill(&mut bastion.name, &name);
            fill(&mut bastion.public_ip.name, &format!("{name}-pip"));
        }
    }
}

/// The name of the subnet that is added when none serves `role`.
pub(super) fn default_subnet_name(cluster: &str, role: SubnetRole) -> String {
    match role {
        SubnetRole::ControlPlane => format!("{cluster}-controlplane-subnet"),
        _ => format!("{cluster}-node-subnet"),
    }
}

/// The name of the API server's public address, unless the spec lists one.
pub(super) fn default_api_server_ip_name(cluster: &str) -> String {
    format!("pip-{cluster}-apiserver")
}

fn name_subnets(subnets: &mut [SubnetSpec], cluster: &str) {
    let mut node_subnets = 0;
    for subnet in subnets.iter_mut() {
        let (prefix, number) = match subnet.role {
            Some(SubnetRole::Node) => {
                node_subnets += 1;
                (format!("{cluster}-node"), format!("-{node_subnets}"))
            }
            Some(SubnetRole::ControlPlane) => (format!("{cluster}-controlplane"), String::new()),
            Some(SubnetRole::Cluster) => (cluster.to_owned(), String::new()),
            Some(SubnetRole::Bastion) | None => continue,
        };
        fill(&mut subnet.name, &format!("{prefix}-subnet{number}"));
        fill(&mut subnet.security_group.name, &format!("{prefix}-nsg"));
        if !subnet.holds_nodes() {
            continue;
        }
        let table = format!("{prefix}-routetable");
        fill(&mut subnet.route_table.name, &table);
        // An ID marks a subnet that was there before gateways became the default.
        let uses_outbound_lb = subnet.role == Some(SubnetRole::Node) && subnet.has_ipv6();
        let gateway = &mut subnet.nat_gateway;
        if subnet.id.is_empty() && !uses_outbound_lb {
            fill(&mut gateway.name, &format!("{prefix}-natgw{number}"));
        }
        if !gateway.name.is_empty() {
            fill(&mut gateway.ip.name, &format!("pip-{}", gateway.name));
        }
    }
    // The control plane reaches pods by the routes that the cloud provider writes for the nodes.
    let nodes = subnets.iter().find(|subnet| subnet.holds_nodes());
    let table = nodes.map_or_else(String::new, |subnet| subnet.route_table.name.clone());
    for subnet in subnets {
        if subnet.role == Some(SubnetRole::ControlPlane) {
            fill(&mut subnet.route_table.name, &table);
        }
    }
}

fn name_api_server(balancer: &mut LoadBalancerSpec, cluster: &str) {
    let is_internal = balancer.is_internal();
    let kind = if is_internal { "internal" } else { "public" };
    fill(&mut balancer.name, &format!("{cluster}-{kind}-lb"));
    let pool = format!("{}-backendPool", balancer.name);
    fill(&mut balancer.backend_pool.name, &pool);
    if balancer.frontend_ips.is_empty() {
        let name = format!("{}-frontEnd", balancer.name);
        balancer.frontend_ips.push(if is_internal {
            FrontendIp {
                name,
                private_ip: LoadBalancerSpec::DEFAULT_PRIVATE_IP.into(),
                public_ip: None,
            }
        } else {
            public_frontend(name, default_api_server_ip_name(cluster))
        });
    }
}

/// Defaults the backend pool of an outbound load balancer to `pool`, and regenerates its frontends.
/// Their public IPs are named `address`, with a number if there are several.
fn name_outbound(balancer: &mut LoadBalancerSpec, pool: &str, address: &str) {
    fill(&mut balancer.backend_pool.name, pool);
    let count = *balancer.frontend_ips_count.get_or_insert(1);
    // Validation refuses a larger count, but runs later. The cap keeps it from exhausting memory.
    let frontends = (1..=count.min(LoadBalancerSpec::MAX_FRONTENDS)).map(|index| {
        let number = match count {
            1 => String::new(),
            _ => format!("-{index}"),
        };
        let name = format!("{}-frontEnd{number}", balancer.name);
        public_frontend(name, format!("{address}{number}"))
    });
    balancer.frontend_ips = frontends.collect();
}

fn public_frontend(name: String, address: String) -> FrontendIp {
    FrontendIp {
        name,
        private_ip: String::new(),
        public_ip: Some(PublicIpSpec {
            name: address,
            ..PublicIpSpec::default()
        }),
    }
}

fn fill_range(ranges: &mut Vec<String>, default: &str) {
    if ranges.is_empty() {
        ranges.push(default.to_owned());
    }
}
