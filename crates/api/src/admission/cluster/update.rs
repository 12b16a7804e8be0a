//! What cannot change in an AzureCluster.

use capz_json::is_empty;

use super::{owns_network, with_defaults};
use crate::admission::check::Check;
use crate::admission::update::{Field, Update, fields};
use crate::infrastructure::{AzureCluster, AzureClusterSpec, Price, parse};

fields! {
    Cluster {
        IMMUTABLE = [
            "spec.resourceGroup", "spec.subscriptionID", "spec.location", "spec.azureEnvironment",
            "spec.extendedLocation", "spec.cloudProviderConfigOverrides",
            "spec.networkSpec.vnet.name", "spec.networkSpec.vnet.resourceGroup",
            "spec.networkSpec.privateDNSZone", "spec.networkSpec.privateDNSZoneName",
            "spec.networkSpec.privateDNSZoneResourceGroup",
            "spec.networkSpec.controlPlaneOutboundLB",
        ];
        IMMUTABLE_ONCE_SET = [
            "spec.controlPlaneEndpoint.host", "spec.controlPlaneEndpoint.port",
            "spec.bastionSpec.azureBastion",
        ];

        API_SERVER_NAME = "spec.networkSpec.apiServerLB.name";
        API_SERVER_SKU = "spec.networkSpec.apiServerLB.sku";
        API_SERVER_TYPE = "spec.networkSpec.apiServerLB.type";
        API_SERVER_SETTINGS = [
            "spec.networkSpec.apiServerLB.idleTimeoutInMinutes",
            "spec.networkSpec.apiServerLB.availabilityZones",
        ];
        BACKEND_POOL_NAME = "spec.networkSpec.apiServerLB.backendPool.name";
        FRONTEND_NAME = "spec.networkSpec.apiServerLB.frontendIPs[].name";
        PRIVATE_IP = "spec.networkSpec.apiServerLB.frontendIPs[].privateIP";
        PUBLIC_IP_NAME = "spec.networkSpec.apiServerLB.frontendIPs[].publicIP.name";
        DNS_NAME = "spec.networkSpec.apiServerLB.frontendIPs[].publicIP.dnsName";

        NODE_OUTBOUND = "spec.networkSpec.nodeOutboundLB";
        NODE_OUTBOUND_IMMUTABLE = [
            "spec.networkSpec.nodeOutboundLB.name",
            "spec.networkSpec.nodeOutboundLB.availabilityZones",
        ];
        NODE_OUTBOUND_IMMUTABLE_WITH_IPV6 = [
            "spec.networkSpec.nodeOutboundLB.id",
            "spec.networkSpec.nodeOutboundLB.idleTimeoutInMinutes",
        ];

        SUBNET_NAME = "spec.networkSpec.subnets[].name";
        SECURITY_GROUP_NAME = "spec.networkSpec.subnets[].securityGroup.name";
        ROUTE_TABLE_NAME = "spec.networkSpec.subnets[].routeTable.name";
        NAT_GATEWAY_NAME = "spec.networkSpec.subnets[].natGateway.name";
        SUBNET_RANGES = "spec.networkSpec.subnets[].cidrBlocks";
    }
}

pub(in crate::admission) fn validate_update(check: &mut Check, update: Update) {
    let (Ok(old_cluster), Ok(new_cluster)) = (parse::<AzureCluster>(update.old), parse(update.new))
    else {
        return;
    };
    let [old, new] =
        [&old_cluster, &new_cluster].map(|cluster| canonical(cluster, check.is_template));
    super::private_links::validate_update(check, &old, &new);
    check.compare_specs([&old, &new], |check, update| {
        check.immutable(update, IMMUTABLE);
        check.immutable_once_set(update, IMMUTABLE_ONCE_SET);
        if old.has_control_plane() && !new.has_control_plane() {
            let (field, remedy) = ("spec.controlPlaneEnabled", "create a new cluster instead");
            check.refuse(field, "cannot be turned off", remedy);
        } else if old.has_control_plane() {
            api_server(check, update);
        }
        let node_outbound = update.at(NODE_OUTBOUND);
        if node_outbound.was_set() && node_outbound.is_set() {
            check.immutable(update, NODE_OUTBOUND_IMMUTABLE);
            if new.network_spec.has_ipv6_nodes() {
                check.immutable(update, NODE_OUTBOUND_IMMUTABLE_WITH_IPV6);
            }
        }
        for subnet in update.items_by(SUBNET_NAME) {
            check.immutable(subnet, SECURITY_GROUP_NAME);
            check.immutable_once_set(subnet, [ROUTE_TABLE_NAME, NAT_GATEWAY_NAME]);
            if owns_network(&old_cluster) {
                check.immutable(subnet, SUBNET_RANGES);
            }
        }
    });
}

/// The spec in a normal form, so that equivalent values compare equal. Upstream omits `false`, and
/// stores quantities with a suffix.
fn canonical(cluster: &AzureCluster, is_template: bool) -> AzureClusterSpec {
    let mut spec = with_defaults(cluster, is_template);
    let network = &mut spec.network_spec;
    let balancers = [
        &mut network.api_server_lb,
        &mut network.node_outbound_lb,
        &mut network.control_plane_outbound_lb,
    ];
    (balancers.into_iter().flatten()).for_each(|balancer| balancer.availability_zones.sort());

    let Some(overrides) = &mut spec.cloud_provider_config_overrides else {
        return spec;
    };
    let back_offs = &mut overrides.back_offs;
    let mut flags = vec![&mut back_offs.cloud_provider_backoff];
    let mut quantities = vec![
        &mut back_offs.cloud_provider_backoff_exponent,
        &mut back_offs.cloud_provider_backoff_jitter,
    ];
    for limit in &mut overrides.rate_limits {
        flags.push(&mut limit.config.cloud_provider_rate_limit);
        quantities.push(&mut limit.config.cloud_provider_rate_limit_qps);
        quantities.push(&mut limit.config.cloud_provider_rate_limit_qps_write);
    }
    for flag in flags {
        flag.take_if(|on| !*on);
    }
    for quantity in quantities.into_iter().flatten() {
        if let Some(amount) = quantity.amount() {
            *quantity = Price::Text(format!("{amount:.6}"));
        }
    }
    spec
}

/// Machines refer to the backend pool and frontend of the API server's load balancer, and certificates
/// contain its address, so none of these can change.
fn api_server(check: &mut Check, update: Update) {
    check.immutable(update, [API_SERVER_NAME, API_SERVER_SKU, API_SERVER_TYPE]);
    check.immutable(update, API_SERVER_SETTINGS);
    // The default names of the pool and the frontends derive from these, and would repeat the fault.
    if update.at(API_SERVER_NAME).is_change() || update.at(API_SERVER_TYPE).is_change() {
        return;
    }
    check.immutable(update, BACKEND_POOL_NAME);
    for field in [PRIVATE_IP, PUBLIC_IP_NAME, DNS_NAME] {
        // Frontends may be reordered, so compare the first on each side that has the field.
        let first = |object| field.in_items(object).position(|value| !is_empty(value));
        let Some(from) = first(update.old) else {
            continue;
        };
        let frontend = update.item(from, first(update.new).unwrap_or(from));
        check.immutable(frontend, field);
        if field != DNS_NAME && !frontend.at(field).is_change() {
            check.immutable(frontend, FRONTEND_NAME);
        }
    }
}
