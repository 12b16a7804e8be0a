//! The ManagedClustersAgentPool object, and its copy in the request that creates the cluster.

use std::collections::BTreeMap;

use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureManagedMachinePool, MachinePoolSpec, Tags, non_empty};
use capz_api::names::{MAX_POOLS, condition};
use capz_json::null_if_empty;
use serde_json::{Value, json};

use super::network::subnet_id;
use super::types::aks_api;
use super::versions::{self, Ceiling};
use super::{Child, Inputs, Key, Pool, Scaler, managed_cluster_key};
use crate::azure::AKS_PREFIX;
use crate::children::{reference, renamed};
use crate::conditions::NotReady;
use crate::kinds::aks::refusal;

/// The object whose status [`agent_pool`] takes.
pub fn agent_pool_key(pool: &AzureManagedMachinePool) -> Key {
    Key::new("ManagedClustersAgentPool", pool.name())
}

/// The ASO object of one pool. `observed` is its status, or null while it has none.
pub fn agent_pool(inputs: &Inputs, pool: &Pool, observed: &Value) -> Result<Child, NotReady> {
    let (infrastructure, spec) = (pool.infrastructure, &pool.infrastructure.spec);
    let name = infrastructure.name();
    let machine_pool = pool.machine_pool(name)?;
    if let Some(wanted) = machine_pool.version() {
        let ceiling = Ceiling {
            desired: Some(versions::managed_cluster_version(inputs)),
            running: inputs.observed["currentKubernetesVersion"].as_str(),
        };
        ceiling.admit(name, wanted, observed)?;
    }

    let cluster = managed_cluster_key(inputs.control_plane);
    let generated = json!({
        "azureName": infrastructure.pool_name(),
        "owner": cluster.as_owner(),
        "type": "VirtualMachineScaleSets",
        "mode": spec.mode,
        "vmSize": spec.sku,
        "orchestratorVersion": machine_pool.version().map(|wanted| versions::managed_pool_version(inputs, wanted, observed)),
        "osType": spec.os_type,
        "osDiskType": spec.os_disk_type,
        "osDiskSizeGB": spec.os_disk_size_gb.filter(|size| *size != 0),
        "availabilityZones": null_if_empty(&spec.availability_zones),
        "maxPods": spec.max_pods,
        "nodeLabels": null_if_empty(labels(spec, observed)),
        "nodeTaints": null_if_empty(taints(spec, observed)),
        "tags": null_if_empty(&spec.additional_tags),
        "enableAutoScaling": spec.scaling.is_some(),
        "minCount": spec.scaling.as_ref().map(|range| range.min_size),
        "maxCount": spec.scaling.as_ref().map(|range| range.max_size),
        "scaleDownMode": spec.scale_down_mode,
        "scaleSetPriority": spec.scale_set_priority,
        "spotMaxPrice": spot_price(infrastructure)?,
        "vnetSubnetReference": reference(subnet_id(inputs, non_empty(&spec.subnet_name))?.as_str()),
        "enableFIPS": spec.enable_fips,
        "enableEncryptionAtHost": spec.enable_encryption_at_host,
        "enableUltraSSD": spec.enable_ultra_ssd,
        "enableNodePublicIP": spec.enable_node_public_ip,
        "nodePublicIPPrefixReference": reference(&spec.node_public_ip_prefix_id),
        "kubeletDiskType": spec.kubelet_disk_type,
        "kubeletConfig": spec.kubelet_config,
        "linuxOSConfig": linux_config(spec),
    });
    let field = format!("pool {name}: spec.asoManagedClustersAgentPoolPatches");
    let api = aks_api(inputs.control_plane);
    let key = agent_pool_key(infrastructure);
    let mut child = Child::new(api, key, condition::AGENT_POOLS_READY, generated)
        .after(cluster)
        .patched(&field, &spec.aso_managed_clusters_agent_pool_patches)?;

    // After the patches, since one of them may switch autoscaling on.
    if let Some(count) = Scaler::count(&child.object, machine_pool, observed)
        && let Some(Value::Object(spec)) = child.object.get_mut("spec")
    {
        spec.entry("count").or_insert(count.into());
    }
    Ok(child)
}

/// The spec's node labels, plus those that AKS added and refuses to remove.
fn labels(spec: &MachinePoolSpec, observed: &Value) -> Tags {
    let live = observed["nodeLabels"].as_object().into_iter().flatten();
    let added = live.filter(|(key, _)| key.starts_with(AKS_PREFIX));
    let added = added.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
    added.chain(spec.node_labels.clone()).collect()
}

fn taints(spec: &MachinePoolSpec, observed: &Value) -> Vec<String> {
    let mut taints: Vec<String> = spec.taints.iter().map(ToString::to_string).collect();
    let live = observed["nodeTaints"].as_array().into_iter().flatten();
    for taint in live.filter_map(Value::as_str) {
        if taint.starts_with(AKS_PREFIX) && !taints.iter().any(|ours| ours == taint) {
            taints.push(taint.to_owned());
        }
    }
    taints
}

fn spot_price(pool: &AzureManagedMachinePool) -> Result<Option<Value>, NotReady> {
    let Some(price) = &pool.spec.spot_max_price else {
        return Ok(None);
    };
    price.number().map(Some).ok_or_else(|| {
        let problem = format!("pool {}: spec.spotMaxPrice is not a price", pool.name());
        refusal(Reason::InvalidSpec, problem, r#"write it like "0.05""#)
    })
}

fn linux_config(spec: &MachinePoolSpec) -> Option<Value> {
    let config = spec.linux_os_config.as_ref()?;
    let azure_spelling = |key: &str| key.replace("TCP", "Tcp").replace("IPLocal", "IpLocal");
    Some(json!({
        "swapFileSizeMB": config.swap_file_size_mb,
        "sysctls": renamed(&config.sysctls, azure_spelling),
        "transparentHugePageDefrag": config.transparent_huge_page_defrag,
        "transparentHugePageEnabled": config.transparent_huge_page_enabled,
    }))
}

/// The `agentPoolProfiles` of a cluster that has yet to be created.
pub(super) fn embedded(inputs: &Inputs, pools: &[Pool]) -> Result<Vec<Value>, NotReady> {
    let wanted = pools.iter().filter(|it| !it.infrastructure.is_deleting());
    let objects = wanted.map(|pool| Ok(agent_pool(inputs, pool, &Value::Null)?.object));
    profiles(&objects.collect::<Result<Vec<_>, NotReady>>()?)
}

/// Pool objects as `agentPoolProfiles`, sorted by name. They are derived from the very objects that are
/// created later, so those objects need no write.
pub(crate) fn profiles(pools: &[Value]) -> Result<Vec<Value>, NotReady> {
    let mut profiles = BTreeMap::new();
    for pool in pools {
        let name = capz_api::aso::azure_name(pool).unwrap_or_default();
        let mut profile = pool["spec"].as_object().cloned().unwrap_or_default();
        profile.retain(|key, _| !matches!(key.as_str(), "azureName" | "owner" | "operatorSpec"));
        profile.insert("name".into(), name.as_str().into());
        if profiles.contains_key(&name) {
            let problem = format!("two pools of this cluster are named {name} in AKS");
            let remedy = "delete one, and create it with another name";
            return Err(refusal(Reason::NameConflict, problem, remedy));
        }
        profiles.insert(name, Value::from(profile));
    }
    let count = profiles.len();
    if count > MAX_POOLS {
        let problem = format!("AKS allows {MAX_POOLS} pools, and this cluster has {count}");
        let remedy = "remove some, or split the cluster";
        return Err(refusal(Reason::InvalidSpec, problem, remedy));
    }
    if !profiles.values().any(|profile| profile["mode"] == "System") {
        let problem = "AKS cannot be created without a system pool";
        let remedy = "add a pool with mode System, and its MachinePool";
        return Err(refusal(Reason::NoSystemPool, problem, remedy));
    }
    Ok(profiles.into_values().collect())
}
