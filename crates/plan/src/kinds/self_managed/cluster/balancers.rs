//! Load balancers. The cloud provider adds its own entries to their lists, and machines their NAT
//! rules.

use capz_api::Fault;
use capz_api::infrastructure::{FrontendIp, LoadBalancerPort, LoadBalancerSpec, Tags};
use capz_arm_types::ArmId;
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::Network;
use super::addresses::PUBLIC_IPS;
use crate::graph::{Resource, ResourceType};
use crate::kinds::self_managed::network::misnamed;

const PROBE: &str = "HTTPSProbe";

pub(super) fn all(network: &Network) -> Result<Vec<Resource>, Fault> {
    let spec = &network.spec.network_spec;
    let balancers = [
        (&spec.api_server_lb, "apiserver"),
        (&network.second_balancer(), "apiserver-internal"),
        (&spec.node_outbound_lb, "nodeOutbound"),
        (&spec.control_plane_outbound_lb, "controlPlaneOutbound"),
    ];
    let present = balancers
        .into_iter()
        .filter_map(|(spec, role)| Some(balancer(network, spec.as_ref()?, role)));
    present.collect()
}

/// One load balancer. `role` is its role tag; the API server's also get rules and a probe.
fn balancer(network: &Network, spec: &LoadBalancerSpec, role: &str) -> Result<Resource, Fault> {
    let id = network.id("loadBalancers", &spec.name)?;
    let part = |type_, name: &str| {
        let part = id.child(type_, name).map_err(misnamed);
        part.map(|id| json!({"id": id}))
    };
    let pool = json!({"id": network.pool(spec)?});
    let mut needs = vec![network.group.clone()];
    let (mut frontends, mut frontend_ids) = (Vec::new(), Vec::<Value>::new());
    for listed in spec.frontends() {
        let (frontend, needed) = frontend(network, spec, listed)?;
        frontends.push(frontend);
        needs.extend(needed);
        frontend_ids.push(part("frontendIPConfigurations", &listed.name)?);
    }

    let (mut rules, mut probes) = (Vec::new(), Vec::new());
    if role.starts_with("apiserver") {
        let (probe, port) = (part("probes", PROBE)?, network.api_server_port);
        let rule = |name: &str, frontend_side: i32, backend_side: i32| {
            json!({"name": name, "properties": {
                "protocol": "Tcp",
                "frontendIPConfiguration": frontend_ids.first(),
                "frontendPort": frontend_side,
                "backendAddressPool": pool,
                "backendPort": backend_side,
                "probe": probe,
                "idleTimeoutInMinutes": spec.idle_timeout_in_minutes,
                "loadDistribution": "Default",
                "enableFloatingIP": false,
                // The outbound rule provides SNAT.
                "disableOutboundSnat": true,
            }})
        };
        rules.push(rule("LBRuleHTTPS", frontend_port(network), port));
        let additional = additional_ports(network)?;
        rules.extend(additional.iter().map(|it| rule(&it.name, it.port, it.port)));
        probes.push(json!({"name": PROBE, "properties": {
            "protocol": "Https",
            "port": port,
            "requestPath": "/readyz",
            "intervalInSeconds": 15,
            "probeThreshold": 1,
        }}));
    }
    let outbound = (!spec.is_internal() && !frontend_ids.is_empty()).then(|| {
        json!({"name": "OutboundNATAllProtocols", "properties": {
            "protocol": "All",
            "frontendIPConfigurations": frontend_ids,
            "backendAddressPool": pool,
            "idleTimeoutInMinutes": spec.idle_timeout_in_minutes,
        }})
    });
    let body = json!({
        "location": network.spec.location,
        "extendedLocation": network.extended_location(),
        "sku": {"name": LoadBalancerSpec::STANDARD},
        "tags": network.tags(None, Some(role), &Tags::new()),
        "properties": {
            "frontendIPConfigurations": frontends,
            "backendAddressPools": [{"name": spec.backend_pool.name}],
            "loadBalancingRules": rules,
            "probes": probes,
            "outboundRules": Vec::from_iter(outbound),
        },
    });
    Ok(Resource::new(ResourceType::LoadBalancer, id, body).after(needs))
}

/// The ports that need a rule beside the API server's. Azure takes one rule for each port.
fn additional_ports(network: &Network) -> Result<Vec<&LoadBalancerPort>, Fault> {
    let (frontend_side, backend_side) = (frontend_port(network), network.api_server_port);
    let listed = &network.spec.network_spec.additional_api_server_lb_ports;
    match listed.iter().position(|entry| entry.port == frontend_side) {
        Some(index) if frontend_side != backend_side => Err(Fault::new(
            format!("spec.networkSpec.additionalAPIServerLBPorts[{index}].port"),
            format!(
                "{frontend_side} is passed on already, to the API server's port {backend_side}"
            ),
            "remove this entry",
        )),
        _ => Ok(listed
            .iter()
            .filter(|it| it.port != frontend_side)
            .collect()),
    }
}

/// A frontend, and the address or the subnet that it refers to.
fn frontend(
    network: &Network,
    balancer: &LoadBalancerSpec,
    frontend: &FrontendIp,
) -> Result<(Value, Option<ArmId>), Fault> {
    if let Some(ip) = &frontend.public_ip {
        // Its zones are those of the address; Azure refuses any here.
        let address = network.id(PUBLIC_IPS, &ip.name)?;
        let properties = json!({"publicIPAddress": {"id": address}});
        let body = json!({"name": frontend.name, "properties": properties});
        return Ok((body, Some(address)));
    }
    let subnet = network.spec.network_spec.control_plane_subnet();
    let subnet = subnet.map(|it| network.subnet_id(&it.name)).transpose()?;
    let body = json!({
        "name": frontend.name,
        "zones": null_if_empty(&balancer.availability_zones),
        "properties": {
            "subnet": {"id": subnet},
            "privateIPAllocationMethod": "Static",
            "privateIPAddress": balancer.private_ip(),
        },
    });
    Ok((body, subnet))
}

/// The port on which clients reach the API server.
pub(super) fn frontend_port(network: &Network) -> i32 {
    match network.spec.control_plane_endpoint.port {
        0 => network.api_server_port,
        chosen => chosen,
    }
}
