//! Writes changes of a typed AzureCluster spec back into its JSON, and carries what the controller
//! wrote over an update.

use serde_json::{Value, json};

use super::defaults::{default_api_server_ip_name, default_subnet_name};
use super::*;
use crate::infrastructure::common::fill;
use crate::names::tag;

impl AzureClusterSpec {
    /// Applies the difference between this spec and `edited` to `stored`, the JSON that this spec was
    /// parsed from. Everything else in `stored` stays as it was written.
    pub fn apply_changes(&self, edited: &Self, stored: &mut Value) {
        apply_diff(stored, &json!(self), &json!(edited));
    }

    /// Keeps what the controller wrote into `old`, and the defaults that depend on a subnet's place in
    /// the list. Applying a manifest again replaces whole lists, and must not undo those.
    pub(crate) fn inherit(&mut self, old: &Self, cluster: &str) {
        let endpoint = &mut self.control_plane_endpoint;
        fill(&mut endpoint.host, &old.control_plane_endpoint.host);
        if endpoint.port == 0 {
            endpoint.port = old.control_plane_endpoint.port;
        }
        let (network, old) = (&mut self.network_spec, &old.network_spec);
        if network.vnet.id.is_empty() {
            network.vnet.id.clone_from(&old.vnet.id);
            let is_ownership_tag = |(key, _): &(String, _)| key.starts_with(&tag::ownership(""));
            let ownership_tags = old.vnet.tags.clone().into_iter().filter(is_ownership_tag);
            network.vnet.tags.extend(ownership_tags);
        }
        if network.vnet.cidr_blocks.is_empty() {
            network.vnet.cidr_blocks.clone_from(&old.vnet.cidr_blocks);
        }

        for role in [SubnetRole::ControlPlane, SubnetRole::Node] {
            if network.subnets_for(role).next().is_none() {
                let added = old.subnets_for(role);
                let added =
                    added.filter(|subnet| subnet.name == default_subnet_name(cluster, role));
                network.subnets.extend(added.cloned());
            }
        }
        for subnet in &mut network.subnets {
            if let Some(old) = old.subnets.iter().find(|old| old.name == subnet.name) {
                subnet.inherit(old);
            }
        }

        // Keep the default frontend: the controller wrote its DNS name, and manifests do not list it.
        if let Some(old) = &old.api_server_lb
            && old.frontend_ips.len() == 1
            && old
                .public_ips()
                .any(|ip| ip.name == default_api_server_ip_name(cluster))
            && self.control_plane_enabled != Some(false)
        {
            let balancer = network.api_server_lb.get_or_insert_default();
            if balancer.frontend_ips.is_empty() && !balancer.is_internal() {
                balancer.frontend_ips.clone_from(&old.frontend_ips);
            }
        }
        let frontends = (network.api_server_lb.iter_mut()).flat_map(|it| &mut it.frontend_ips);
        for ip in frontends.filter_map(|frontend| frontend.public_ip.as_mut()) {
            let mut earlier = old.api_server_lb.iter().flat_map(|it| it.public_ips());
            if let Some(earlier) = earlier.find(|earlier| earlier.name == ip.name) {
                fill(&mut ip.dns_name, &earlier.dns_name);
            }
        }
    }
}

impl SubnetSpec {
    fn inherit(&mut self, old: &Self) {
        fill(&mut self.id, &old.id);
        if self.cidr_blocks.is_empty() {
            self.cidr_blocks.clone_from(&old.cidr_blocks);
        }
        fill(&mut self.route_table.name, &old.route_table.name);
        let (gateway, old) = (&mut self.nat_gateway, &old.nat_gateway);
        fill(&mut gateway.name, &old.name);
        if gateway.name == old.name {
            fill(&mut gateway.ip.name, &old.ip.name);
            fill(&mut gateway.id, &old.id);
        }
    }
}

/// Applies the difference between `before` and `after` to `stored`. A value of the wrong type is left
/// for validation to report.
fn apply_diff(stored: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }
    match (before, after) {
        (Value::Object(before), Value::Object(after)) if stored.is_object() || stored.is_null() => {
            for key in before.keys().chain(after.keys()) {
                let [old_value, new_value] =
                    [before, after].map(|it| it.get(key).unwrap_or(&Value::Null));
                if old_value != new_value {
                    apply_diff(&mut stored[key], old_value, new_value);
                }
            }
            if let Value::Object(fields) = stored {
                fields.retain(|_, field| !field.is_null());
            }
        }
        (Value::Array(before), Value::Array(after)) if stored.is_array() => {
            let Value::Array(items) = stored else { return };
            items.resize(after.len(), Value::Null);
            for (index, (item, new_value)) in items.iter_mut().zip(after).enumerate() {
                apply_diff(item, before.get(index).unwrap_or(&Value::Null), new_value);
            }
        }
        _ if stored.is_null() || stored == before || before.is_object() && after.is_null() => {
            *stored = capz_json::without_empty(after);
        }
        _ => {}
    }
}
