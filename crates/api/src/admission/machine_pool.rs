//! The rules for AzureManagedMachinePool and its template.

use std::collections::BTreeSet;

use capz_json::{list, text};
use serde_json::Value;

use super::check::{Check, is_label_word, is_match};
use super::update::{Field, Update, fields};
use super::{Change, Context};
use crate::Fault;
use crate::infrastructure::{
    AzureManagedMachinePool, KubeletConfig, MachinePoolSpec, OsType, PoolMode, ScaleSetPriority,
};
use crate::names::MAX_POOLS;
use crate::names::annotation::DELETE_FOR_MOVE;

pub(super) fn validate(check: &mut Check, pool: &AzureManagedMachinePool, context: &Context) {
    let spec = &pool.spec;
    name(check, pool);
    if spec.mode == PoolMode::System && spec.os_type != OsType::Linux {
        let problem = "must be Linux for a system pool";
        check.refuse("spec.osType", problem, "use Linux, or mode User");
    }
    check.within("spec.maxPods", spec.max_pods, 10..=250);
    let is_reserved = |key: &&String| key.starts_with("kubernetes.azure.com");
    for key in spec.node_labels.keys().filter(is_reserved) {
        let problem = "is reserved for AKS";
        let remedy = "use a key outside kubernetes.azure.com";
        check.refuse(&format!("spec.nodeLabels.{key}"), problem, remedy);
    }
    public_ip_prefix(check, spec);
    if let Some(config) = &spec.kubelet_config {
        kubelet(check, config);
    }
    kernel(check, spec);
    if check.is_template {
        return;
    }

    let subnet = &spec.subnet_name;
    let is_valid = is_match!(subnet, "[a-zA-Z0-9][-._a-zA-Z0-9]{0,78}[a-zA-Z0-9]");
    let what = "a subnet's name";
    let remedy = "use 2 to 80 letters, digits or . _ -, with a letter or digit at each end";
    check.format("spec.subnetName", subnet, is_valid, what, remedy);
    azure_limits(check, spec);
    let patches = &spec.aso_managed_clusters_agent_pool_patches;
    check.patches(
        "spec.asoManagedClustersAgentPoolPatches",
        patches,
        "ManagedClustersAgentPool",
        None,
    );
    // A pool that is being renamed has two objects for a while.
    let names =
        BTreeSet::from_iter(other_pools(pool.name(), context).map(|other| other.pool_name()));
    if names.len() >= MAX_POOLS && !names.contains(pool.pool_name()) {
        let problem =
            format!("would be one more than the {MAX_POOLS} pools that AKS allows a cluster");
        let remedy = "delete a pool, or use another cluster";
        check.refuse("spec.name", problem, remedy);
    }
}

/// The cluster's other pools, except those that are being deleted.
fn other_pools<'a>(
    name: &str,
    context: &'a Context,
) -> impl Iterator<Item = &'a AzureManagedMachinePool> {
    let pools = context.pools.iter();
    pools.filter(move |other| other.name() != name && !other.is_deleting())
}

fn name(check: &mut Check, pool: &AzureManagedMachinePool) {
    let max_len = match pool.spec.os_type {
        OsType::Linux => 12,
        OsType::Windows => 6,
    };
    let name = pool.pool_name();
    let remedy = format!(
        "set it to at most {max_len} lower-case letters and digits, starting with a letter"
    );
    let is_valid = name.len() <= max_len && is_match!(name, "[a-z][a-z0-9]*");
    check.format("spec.name", name, is_valid, "a pool name", &remedy);
}

fn public_ip_prefix(check: &mut Check, spec: &MachinePoolSpec) {
    const FIELD: &str = "spec.nodePublicIPPrefixID";
    let id = &spec.node_public_ip_prefix_id;
    let is_valid = is_match!(
        id,
        r"(?i)/?subscriptions/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/resourceGroups/[^/]+/providers/Microsoft\.Network/publicIPPrefixes/[^/]+"
    );
    let remedy = "write /subscriptions/<GUID>/resourceGroups/<group>/providers/Microsoft.Network/publicIPPrefixes/<name>";
    check.format(FIELD, id, is_valid, "the ID of a public IP prefix", remedy);
    if !id.is_empty() && spec.enable_node_public_ip != Some(true) {
        let remedy = "set that to true, or remove this field";
        check.refuse(FIELD, "needs enableNodePublicIP", remedy);
    }
}

fn kubelet(check: &mut Check, config: &KubeletConfig) {
    let period = config.cpu_cfs_quota_period.as_deref().unwrap_or_default();
    let field = "spec.kubeletConfig.cpuCfsQuotaPeriod";
    let is_valid = period.ends_with("ms");
    let remedy = "write it like 100ms";
    check.format(field, period, is_valid, "in milliseconds", remedy);
    if let Some(low) = config.image_gc_low_threshold
        && let Some(high) = config.image_gc_high_threshold
        && low > high
    {
        let problem = format!("{low} is above imageGcHighThreshold, which is {high}");
        let field = "spec.kubeletConfig.imageGcLowThreshold";
        check.refuse(field, problem, "lower it");
    }
    for (index, sysctl) in config.allowed_unsafe_sysctls.iter().flatten().enumerate() {
        let field = format!("spec.kubeletConfig.allowedUnsafeSysctls[{index}]");
        let is_valid = is_match!(sysctl, r"kernel\.(shm.+|msg.+|sem)|fs\.mqueue\..+|net\..+");
        let remedy = "use kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* or net.*";
        check.format(&field, sysctl, is_valid, "a sysctl that AKS allows", remedy);
    }
}

fn kernel(check: &mut Check, spec: &MachinePoolSpec) {
    let Some(config) = &spec.linux_os_config else {
        return;
    };
    let kubelet = spec.kubelet_config.as_ref();
    let tolerates_swap = kubelet.is_some_and(|it| it.fail_swap_on == Some(false));
    if config.swap_file_size_mb.is_some() && !tolerates_swap {
        let problem = "would stop the kubelet from starting";
        let remedy = "set kubeletConfig.failSwapOn to false";
        check.refuse("spec.linuxOSConfig.swapFileSizeMB", problem, remedy);
    }
    let Some(sysctls) = &config.sysctls else {
        return;
    };
    let range = sysctls.net_ipv4_ip_local_port_range.as_deref();
    let range = range.unwrap_or_default();
    let (first, last) = range.split_once(' ').unwrap_or_default();
    let ports = first.parse::<u16>().ok().zip(last.parse::<u16>().ok());
    let field = "spec.linuxOSConfig.sysctls.netIpv4IPLocalPortRange";
    let is_valid =
        matches!(ports, Some((first @ 1024..=60999, last @ 32768..=65000)) if first <= last);
    let what = "a port range that AKS allows";
    let remedy = r#"write "first last", with the first in 1024-60999 and the last, no lower, in 32768-65000"#;
    check.format(field, range, is_valid, what, remedy);
    // Upstream's schema starts at 1, but Azure's at 10.
    let interval = sysctls.net_ipv4_tcp_keepalive_intvl;
    let field = "spec.linuxOSConfig.sysctls.netIpv4TCPkeepaliveIntvl";
    check.within(field, interval, 10..=75);
}

/// Refuses values that upstream accepts, but that Azure would reject minutes later.
fn azure_limits(check: &mut Check, spec: &MachinePoolSpec) {
    let is_system = spec.mode == PoolMode::System;
    let remedy = "set it to a machine size, such as Standard_D2s_v3";
    check.required("spec.sku", &spec.sku, remedy);
    check.within("spec.osDiskSizeGB", spec.os_disk_size_gb, 0..=2048);
    check.tags("spec.additionalTags", &spec.additional_tags, 0);
    if is_system && spec.scale_set_priority == Some(ScaleSetPriority::Spot) {
        let problem = "cannot be Spot for a system pool";
        check.refuse("spec.scaleSetPriority", problem, "use mode User");
    }
    if let Some(price) = &spec.spot_max_price
        && !price.is_spot_limit()
    {
        let remedy = "use an amount above 0, or -1 for no limit";
        check.refuse("spec.spotMaxPrice", "is not a price", remedy);
    }
    if let Some(range) = &spec.scaling {
        let min_nodes = i64::from(is_system);
        check.within("spec.scaling.minSize", range.min_size, min_nodes..=1000);
        let lowest = range.min_size.unwrap_or(0).clamp(min_nodes, 1000);
        check.within("spec.scaling.maxSize", range.max_size, lowest..=1000);
        for (field, size) in [
            ("spec.scaling.minSize", range.min_size),
            ("spec.scaling.maxSize", range.max_size),
        ] {
            if size.is_none() {
                let remedy = "give the autoscaler both ends of its range";
                check.refuse(field, "is required", remedy);
            }
        }
    }
    for (key, value) in &spec.node_labels {
        label(check, &format!("spec.nodeLabels.{key}"), key, value);
    }
    for (index, taint) in spec.taints.iter().enumerate() {
        let field = format!("spec.taints[{index}]");
        label(check, &field, &taint.key, &taint.value);
    }
}

/// Validates the key and value of a label or a taint, which have the same syntax.
fn label(check: &mut Check, field: &str, key: &str, value: &str) {
    const WORD: &str = "at most 63 letters, digits or . _ -, with a letter or digit at each end";
    let is_key = match key.split_once('/') {
        Some((domain, name)) => {
            is_match!(domain, "[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?") && is_label_word(name)
        }
        None => is_label_word(key),
    };
    if !is_key {
        let remedy = format!("after an optional domain and /, use {WORD}");
        check.refuse(field, format!("{key:?} is not a valid key"), remedy);
    }
    let remedy = format!("use {WORD}");
    check.format(field, value, is_label_word(value), "a valid value", &remedy);
}

fields! {
    ManagedMachinePool {
        IMMUTABLE = [
            "spec.name", "spec.sku", "spec.osType", "spec.osDiskType", "spec.osDiskSizeGB",
            "spec.maxPods", "spec.scaleSetPriority", "spec.enableUltraSSD",
            "spec.enableNodePublicIP", "spec.nodePublicIPPrefixID", "spec.kubeletDiskType",
            "spec.kubeletConfig", "spec.linuxOSConfig",
        ];
        IMMUTABLE_ONCE_SET = ["spec.subnetName", "spec.enableFIPS"];
        ENCRYPTION_AT_HOST = "spec.enableEncryptionAtHost";
        ZONES = "spec.availabilityZones";
    }
}

pub(super) fn validate_update(check: &mut Check, update: Update) {
    check.immutable(update, IMMUTABLE);
    check.immutable_once_set(update, IMMUTABLE_ONCE_SET);
    if !check.is_template {
        check.immutable_once_set(update, ENCRYPTION_AT_HOST);
    }
    let zones = update.at(ZONES);
    let sorted = |zones: &Value| {
        let mut zones = list(zones).to_vec();
        zones.sort_by_key(Value::to_string);
        zones
    };
    if sorted(zones.old) != sorted(zones.new) {
        check.unchanged(zones);
    }
}

/// Refuses to delete a system pool, or to change its mode, if it is the cluster's last one.
pub fn last_system_pool(change: Change, context: &Context) -> Option<Fault> {
    let metadata = &change.object()["metadata"];
    let cluster = context.cluster.as_ref().filter(|it| !it.is_deleting())?;
    let is_moved = metadata["annotations"].get(DELETE_FOR_MOVE).is_some();
    let (name, cluster) = (text(&metadata["name"]), cluster.name());
    let has_another = other_pools(name, context).any(|other| other.spec.mode == PoolMode::System);
    if is_moved || !metadata["deletionTimestamp"].is_null() || has_another {
        return None;
    }
    let problem = format!("{name} is the last system pool of Cluster {cluster}, and AKS needs one");
    let remedy = "add another system pool first, or delete the Cluster";
    Some(Fault::new("spec.mode", problem, remedy))
}
