//! Builds the ASO ManagedCluster object from an AzureManagedControlPlane.

use capz_api::conditions::Reason;
use capz_api::infrastructure::{
    ClusterRanges, ControlPlaneSpec, LoadBalancerProfile, LoadBalancerSku, ManagedIdentityType,
    SecurityProfile, non_empty,
};
use capz_api::names::{condition, generated};
use capz_json::null_if_empty;
use serde_json::{Map, Value, json};

use super::network::{group_key, subnet_key};
use super::types::aks_api;
use super::{COMMON, Child, Inputs, Pool, is_entra_only, managed_cluster_key, pool, versions};
use crate::azure::decode_base64;
use crate::children::{reference, references, renamed};
use crate::conditions::NotReady;
use crate::kinds::aks::{field_refusal, refusal};

pub(super) fn managed_cluster(inputs: &Inputs, embed: Option<&[Pool]>) -> Result<Child, NotReady> {
    let control_plane = inputs.control_plane;
    let spec = &control_plane.spec;
    let kubelet = non_empty(&spec.kubelet_user_assigned_identity);
    let generated = json!({
        "azureName": control_plane.name(),
        "owner": group_key(control_plane.resource_group()).as_owner(),
        "location": spec.location,
        "tags": inputs.tags(control_plane.name(), COMMON),
        "sku": {"name": "Base", "tier": spec.tier()},
        "kubernetesVersion": versions::managed_cluster_version(inputs),
        "nodeResourceGroup": control_plane.node_resource_group(),
        "dnsPrefix": control_plane.dns_prefix(),
        "enableRBAC": true,
        // This placeholder tells AKS to use the managed identity.
        "servicePrincipalProfile": {"clientId": "msi"},
        "identity": identity(spec),
        "identityProfile": kubelet.map(|id| json!({"kubeletidentity": {"resourceReference": reference(id)}})),
        "linuxProfile": linux_profile(spec)?,
        "networkProfile": network_profile(inputs)?,
        "apiServerAccessProfile": api_server_access(spec),
        "httpProxyConfig": http_proxy(spec),
        "aadProfile": entra(spec),
        "disableLocalAccounts": spec.disable_local_accounts.filter(|_| spec.has_managed_entra()),
        "oidcIssuerProfile": spec.oidc_issuer_profile,
        "securityProfile": spec.security_profile.as_ref().map(security),
        "addonProfiles": addons(spec),
        "autoScalerProfile": renamed(&spec.autoscaler_profile, kebab_case),
        "autoUpgradeProfile": spec.upgrade_channel().map(|channel| json!({"upgradeChannel": channel})),
        "agentPoolProfiles": embed.map(|pools| pool::embedded(inputs, pools)).transpose()?,
        "operatorSpec": exports(inputs),
    });
    let (api, key) = (aks_api(control_plane), managed_cluster_key(control_plane));
    let patches = &spec.aso_managed_cluster_patches;
    Child::new(api, key, condition::MANAGED_CLUSTER_RUNNING, generated)
        .after(group_key(control_plane.resource_group()))
        .after(subnet_key(inputs))
        .patched("spec.asoManagedClusterPatches", patches)
}

fn identity(spec: &ControlPlaneSpec) -> Value {
    match &spec.identity {
        Some(identity) if identity.type_ == ManagedIdentityType::UserAssigned => json!({
            "type": identity.type_,
            "userAssignedIdentities": references([&identity.user_assigned_identity_resource_id]),
        }),
        _ => json!({"type": ManagedIdentityType::SystemAssigned}),
    }
}

fn linux_profile(spec: &ControlPlaneSpec) -> Result<Option<Value>, NotReady> {
    let Some(encoded) = spec.ssh_public_key.as_deref().and_then(non_empty) else {
        return Ok(None);
    };
    let Some(Ok(key)) = decode_base64(encoded).map(String::from_utf8) else {
        let problem = "spec.sshPublicKey is not text in base64";
        let remedy = "set it to the output of `base64 < key.pub`";
        return Err(refusal(Reason::InvalidSpec, problem, remedy));
    };
    let ssh = json!({"publicKeys": [{"keyData": key}]});
    Ok(Some(json!({"adminUsername": "azureuser", "ssh": ssh})))
}

fn network_profile(inputs: &Inputs) -> Result<Value, NotReady> {
    let spec = &inputs.control_plane.spec;
    let ranges = ClusterRanges::of(inputs.cluster, spec)
        .map_err(|mut faults| field_refusal(Reason::InvalidSpec, faults.remove(0)))?;
    Ok(json!({
        "networkPlugin": spec.network_plugin,
        "networkPluginMode": spec.network_plugin_mode,
        "networkPolicy": spec.network_policy,
        "networkDataplane": spec.network_dataplane,
        "outboundType": spec.outbound_type,
        "podCidr": ranges.pods,
        "serviceCidr": ranges.services,
        "dnsServiceIP": ranges.dns,
        "loadBalancerSku": match spec.load_balancer_sku {
            LoadBalancerSku::Basic => "basic",
            LoadBalancerSku::Standard => "standard",
        },
        "loadBalancerProfile": spec.load_balancer_profile.as_ref().map(load_balancer),
    }))
}

fn load_balancer(profile: &LoadBalancerProfile) -> Value {
    let list = |key: &str, ids: &[String]| (!ids.is_empty()).then(|| json!({key: references(ids)}));
    json!({
        "managedOutboundIPs": profile.managed_outbound_ips.map(|count| json!({"count": count})),
        "outboundIPPrefixes": list("publicIPPrefixes", &profile.outbound_ip_prefixes),
        "outboundIPs": list("publicIPs", &profile.outbound_ips),
        "allocatedOutboundPorts": profile.allocated_outbound_ports,
        "idleTimeoutInMinutes": profile.idle_timeout_in_minutes,
    })
}

fn api_server_access(spec: &ControlPlaneSpec) -> Option<Value> {
    let profile = spec.api_server_access_profile.as_ref()?;
    Some(json!({
        "authorizedIPRanges": null_if_empty(&profile.authorized_ip_ranges),
        "enablePrivateCluster": profile.enable_private_cluster,
        "enablePrivateClusterPublicFQDN": profile.enable_private_cluster_public_fqdn,
        "privateDNSZone": profile.private_dns_zone.as_deref().and_then(non_empty),
    }))
}

fn http_proxy(spec: &ControlPlaneSpec) -> Option<Value> {
    let proxy = spec.http_proxy_config.as_ref()?;
    Some(json!({
        "httpProxy": proxy.http_proxy,
        "httpsProxy": proxy.https_proxy,
        "noProxy": null_if_empty(&proxy.no_proxy),
        "trustedCa": proxy.trusted_ca,
    }))
}

fn entra(spec: &ControlPlaneSpec) -> Option<Value> {
    let profile = spec.aad_profile.as_ref()?;
    Some(json!({
        "managed": profile.managed,
        "enableAzureRBAC": profile.managed,
        "adminGroupObjectIDs": null_if_empty(&profile.admin_group_object_ids),
    }))
}

fn security(profile: &SecurityProfile) -> Value {
    let kms = profile.azure_key_vault_kms.as_ref().map(|kms| {
        json!({
            "enabled": kms.enabled,
            "keyId": kms.key_id,
            "keyVaultNetworkAccess": non_empty(&kms.key_vault_network_access),
            "keyVaultResourceReference": reference(&kms.key_vault_resource_id),
        })
    });
    let defender = profile.defender.as_ref().map(|defender| {
        json!({
            "logAnalyticsWorkspaceResourceReference": reference(&defender.log_analytics_workspace_resource_id),
            "securityMonitoring": defender.security_monitoring,
        })
    });
    json!({
        "azureKeyVaultKms": kms,
        "defender": defender,
        "imageCleaner": profile.image_cleaner,
        "workloadIdentity": profile.workload_identity,
    })
}

fn addons(spec: &ControlPlaneSpec) -> Value {
    let entries = spec.addon_profiles.iter().map(|addon| {
        let profile = json!({"enabled": addon.enabled, "config": null_if_empty(&addon.config)});
        (addon.name.clone(), profile)
    });
    null_if_empty(entries.collect::<Map<_, _>>())
}

fn kebab_case(camel_case: &str) -> String {
    let letters = camel_case
        .chars()
        .flat_map(|c| [c.is_ascii_uppercase().then_some('-'), Some(c)]);
    letters.flatten().collect::<String>().to_lowercase()
}

/// Asks the service operator for the kubeconfigs that AKS will hand out, and for the issuer's URL.
fn exports(inputs: &Inputs) -> Value {
    let (cluster, spec) = (inputs.cluster.name(), &inputs.control_plane.spec);
    let kubeconfig = |name: String| json!({"name": name, "key": generated::KUBECONFIG_KEY});
    let issuer =
        json!({"name": generated::oidc_issuer(cluster), "key": generated::OIDC_ISSUER_KEY});
    let local_accounts = json!({"disableLocalAccounts": spec.disable_local_accounts});
    let entra_only = is_entra_only(&local_accounts, inputs.observed);
    json!({
        "secrets": {
            "adminCredentials": (!entra_only).then(|| kubeconfig(generated::aso_kubeconfig(cluster))),
            "userCredentials": (entra_only || spec.has_managed_entra()).then(|| kubeconfig(generated::aso_user_kubeconfig(cluster))),
        },
        "configMaps": spec.has_oidc_issuer().then(|| json!({"oidcIssuerProfile": issuer})),
    })
}
