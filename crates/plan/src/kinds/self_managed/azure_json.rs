//! The cloud provider's configuration file, which bootstrap configs copy onto every node.

use capz_api::infrastructure::{CloudProviderOverrides, Price, VmIdentity, VmIdentityType};
use capz_arm_types::Secret;
use capz_json::drop_nulls;
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

use super::Network;
use crate::kinds::aso::Data;

/// The keys of the Secret. Manifests may use any of them, and all have the same content.
const KEYS: [&str; 3] = [
    "control-plane-azure.json",
    "worker-node-azure.json",
    "azure.json",
];

/// What the file is made from.
pub struct Inputs<'a> {
    pub network: &'a Network,
    pub identity: &'a VmIdentity,
    /// Of the cluster's AzureClusterIdentity.
    pub tenant_id: &'a str,
    pub client_id: &'a str,
    pub client_secret: Option<&'a Secret>,
    /// The client ID of the first user-assigned identity, if it has been read from Azure.
    pub user_client_id: Option<&'a str>,
    /// Whether nodes may belong to Flexible scale sets.
    pub has_pools: bool,
}

/// The content of an `<object>-azure-json` Secret.
pub fn data(inputs: &Inputs) -> Data {
    let mut text = Vec::new();
    let formatter = PrettyFormatter::with_indent(b"    ");
    let mut writer = serde_json::Serializer::with_formatter(&mut text, formatter);
    (file(inputs).serialize(&mut writer)).expect("JSON can be written to memory");
    let text = Secret::from(text);
    KEYS.map(|key| (key.to_owned(), text.clone())).into()
}

/// Whether the content of such a Secret has this client secret in it.
pub fn holds(data: &Data, client_secret: &Secret) -> bool {
    let wanted = client_secret
        .expose_str()
        .map(|text| text.strip_suffix('\n').unwrap_or(text));
    let mut files = data
        .values()
        .filter_map(|file| serde_json::from_slice::<Value>(file.expose()).ok());
    files.any(|file| wanted.is_some() && file["aadClientSecret"].as_str() == wanted)
}

fn file(inputs: &Inputs) -> Value {
    let (network, spec) = (inputs.network, &inputs.network.spec);
    let vnet = &spec.network_spec.vnet;
    let mut subnets = spec.network_spec.subnets.iter();
    let subnet = subnets.find(|subnet| subnet.holds_nodes());
    let subnet = subnet.cloned().unwrap_or_default();
    let balancer = spec.network_spec.node_outbound_lb.as_ref();
    let edge = network.extended_location();
    // The route table of a borrowed network may be in any group, so the cloud provider's default applies.
    let is_table_elsewhere =
        !network.group.contains(&network.vnet) && vnet.is_owned_by(&network.cluster);

    let is_managed = inputs.identity.identity != VmIdentityType::None;
    let secret = inputs.client_secret.and_then(Secret::expose_str);
    let secret = secret.map(|secret| secret.strip_suffix('\n').unwrap_or(secret));
    // The cloud provider takes the identity's resource ID too.
    let user = inputs.identity.user_assigned_identities.first();
    let user = user.map(|user| inputs.user_client_id.map_or(user.id(), str::to_owned));

    let mut file = json!({
        "cloud": spec.azure_environment,
        "tenantId": inputs.tenant_id,
        "subscriptionId": network.group.subscription(),
        "aadClientId": (!is_managed).then_some(inputs.client_id),
        "aadClientSecret": secret.filter(|_| !is_managed),
        "resourceGroup": spec.resource_group,
        "securityGroupName": subnet.security_group.name,
        "securityGroupResourceGroup": vnet.resource_group,
        "location": spec.location,
        "extendedLocationType": edge["type"],
        "extendedLocationName": edge["name"],
        // This type covers standalone VMs too.
        "vmType": "vmss",
        "vnetName": vnet.name,
        "vnetResourceGroup": vnet.resource_group,
        "subnetName": subnet.name,
        "routeTableName": subnet.route_table.name,
        "routeTableResourceGroup": is_table_elsewhere.then_some(&vnet.resource_group),
        "loadBalancerSku": "Standard",
        "loadBalancerName": balancer.map_or("", |balancer| &balancer.name),
        "maximumLoadBalancerRuleCount": 250,
        "useManagedIdentityExtension": is_managed,
        "useInstanceMetadata": true,
        "enableVmssFlexNodes": inputs.has_pools.then_some(true),
        "userAssignedIdentityID": user,
    });
    if let Some(overrides) = &spec.cloud_provider_config_overrides {
        capz_json::merge(&mut file, &overrides_json(overrides));
    }
    drop_nulls(&mut file);
    file
}

/// The overrides keep their names, but quantities become numbers.
fn overrides_json(overrides: &CloudProviderOverrides) -> Value {
    let number = |quantity: &Option<Price>| quantity.as_ref().and_then(Price::amount);
    let back_offs = &overrides.back_offs;
    let mut all = json!(back_offs);
    all["cloudProviderBackoffExponent"] = json!(number(&back_offs.cloud_provider_backoff_exponent));
    all["cloudProviderBackoffJitter"] = json!(number(&back_offs.cloud_provider_backoff_jitter));
    for limit in &overrides.rate_limits {
        let mut config = json!(limit.config);
        config["cloudProviderRateLimitQPS"] =
            json!(number(&limit.config.cloud_provider_rate_limit_qps));
        config["cloudProviderRateLimitQPSWrite"] =
            json!(number(&limit.config.cloud_provider_rate_limit_qps_write));
        match limit.name.as_str() {
            "defaultRateLimit" => capz_json::merge(&mut all, &config),
            name => all[name] = config,
        }
    }
    all
}
