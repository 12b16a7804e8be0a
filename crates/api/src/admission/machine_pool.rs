//! The rules for AzureManagedMachinePool and its template.

use std::collections::BTreeSet;

use capz_json::{list, text};
use serde_json::Value;

use super::check::{Check, is_match};
use super::update::{Field, Update, fields};
use super::{Change, Context};
use crate::Fault;
use crate::infrastructure::{
    AzureManagedMachinePool, KubeletConfig, MachinePoolSpec, OsType, PoolMode, ScaleSetPriority,
};
use crate::names::MOST_POOLS;
use crate::names::annotation;

pub(super) fn validate(check: &mut Check, pool: &AzureManagedMachinePool, context: &Context) {
    let spec = &pool.spec;
    name(check, pool);
    if spec.mode == PoolMode::System && spec.os_type != OsType::Linux {
        check.refuse(
            "spec.osType",
            "must be Linux for a system pool",
            "use Linux, or mode User",
        );
    }
    check.within("spec.maxPods", spec.max_pods, 10..=250);
    for key in spec
        .node_labels
        .keys()
        .filter(|key| key.starts_with("kubernetes.azure.com"))
    {
        check.refuse(
            &format!("spec.nodeLabels.{key}"),
            "is reserved for AKS",
            "use a key outside kubernetes.azure.com",
        );
    }
    public_ip_prefix(check, spec);
    if let Some(config) = &spec.kubelet_config {
        kubelet(check, config);
    }
    kernel(check, spec);
    if check.is_template {
        return;
    }

    check.format(
        "spec.subnetName",
        &spec.subnet_name,
        is_match!(
            &spec.subnet_name,
            "[a-zA-Z0-9][-._a-zA-Z0-9]{0,78}[a-zA-Z0-9]"
        ),
        "a subnet's name",
        "use 2 to 80 letters, digits or . _ -, with a letter or digit at each end",
    );
    azure_limits(check, spec);
    check.patches(
        "spec.asoManagedClustersAgentPoolPatches",
        &spec.aso_managed_clusters_agent_pool_patches,
    );
    // A pool that is being renamed has two objects for a while.
    let names =
        BTreeSet::from_iter(other_pools(pool.name(), context).map(|other| other.pool_name()));
    if names.len() >= MOST_POOLS && !names.contains(pool.pool_name()) {
        let problem =
            format!("would be one more than the {MOST_POOLS} pools that AKS allows a cluster");
        check.refuse(
            "spec.name",
            problem,
            "delete a pool, or use another cluster",
        );
    }
}

/// The cluster's other pools, except those that are being deleted.
fn other_pools<'a>(
    name: &str,
    context: &'a Context,
) -> impl Iterator<Item = &'a AzureManagedMachinePool> {
    context
        .pools
        .iter()
        .filter(move |other| other.name() != name && !other.is_deleting())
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
    check.format(
        "spec.name",
        name,
        name.len() <= max_len && is_match!(name, "[a-z][a-z0-9]*"),
        "a pool name",
        &remedy,
    );
}

fn public_ip_prefix(check: &mut Check, spec: &MachinePoolSpec) {
    const FIELD: &str = "spec.nodePublicIPPrefixID";
    let id = &spec.node_public_ip_prefix_id;
    check.format(
        FIELD,
        id,
        is_match!(id, r"(?i)/?subscriptions/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/resourceGroups/[^/]+/providers/Microsoft\.Network/publicIPPrefixes/[^/]+"),
        "the ID of a public IP prefix",
        "write /subscriptions/<GUID>/resourceGroups/<group>/providers/Microsoft.Network/publicIPPrefixes/<name>",
    );
    if !id.is_empty() && spec.enable_node_public_ip != Some(true) {
        check.refuse(
            FIELD,
            "needs enableNodePublicIP",
            "set that to true, or remove this field",
        );
    }
}

fn kubelet(check: &mut Check, config: &KubeletConfig) {
    let period = config.cpu_cfs_quota_period.as_deref().unwrap_or_default();
    let field = "spec.kubeletConfig.cpuCfsQuotaPeriod";
    check.format(
        field,
        period,
        period.ends_with("ms"),
        "in milliseconds",
        "write it like 100ms",
    );
    if let (Some(low), Some(high)) = (
        config.image_gc_low_threshold,
        config.image_gc_high_threshold,
    ) && low > high
    {
        let problem = format!("{low} is above imageGcHighThreshold, which is {high}");
        check.refuse(
            "spec.kubeletConfig.imageGcLowThreshold",
            problem,
            "lower it",
        );
    }
    for (index, sysctl) in config.allowed_unsafe_sysctls.iter().flatten().enumerate() {
        check.format(
            &format!("spec.kubeletConfig.allowedUnsafeSysctls[{index}]"),
            sysctl,
            is_match!(sysctl, r"kernel\.(shm.+|msg.+|sem)|fs\.mqueue\..+|net\..+"),
            "a sysctl that AKS allows",
            "use kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* or net.*",
        );
    }
}

fn kernel(check: &mut Check, spec: &MachinePoolSpec) {
    let Some(config) = &spec.linux_os_config else {
        return;
    };
    let tolerates_swap = spec
        .kubelet_config
        .as_ref()
        .is_some_and(|kubelet| kubelet.fail_swap_on == Some(false));
    if config.swap_file_size_mb.is_some() && !tolerates_swap {
        let problem = "would stop the kubelet from starting";
        check.refuse(
            "spec.linuxOSConfig.swapFileSizeMB",
            problem,
            "set kubeletConfig.failSwapOn to false",
        );
    }
    let Some(sysctls) = &config.sysctls else {
        return;
    };
    let range = sysctls
        .net_ipv4_ip_local_port_range
        .as_deref()
        .unwrap_or_default();
    let ports = range
        .split_once(' ')
        .and_then(|(a, b)| a.parse::<u16>().ok().zip(b.parse::<u16>().ok()));
    check.format(
        "spec.linuxOSConfig.sysctls.netIpv4IPLocalPortRange",
        range,
        matches!(ports, Some((first @ 1024..=60999, last @ 32768..=65000)) if first <= last),
        "a port range that AKS allows",
        r#"write "first last", with the first in 1024-60999 and the last, no lower, in 32768-65000"#,
    );
    // Upstream's schema starts at 1, but Azure's at 10.
    let interval = sysctls.net_ipv4_tcp_keepalive_intvl;
    check.within(
        "spec.linuxOSConfig.sysctls.netIpv4TCPkeepaliveIntvl",
        interval,
        10..=75,
    );
}

/// Refuses values that upstream accepts, but that Azure would reject minutes later.
fn azure_limits(check: &mut Check, spec: &MachinePoolSpec) {
    let is_system = spec.mode == PoolMode::System;
    check.required(
        "spec.sku",
        &spec.sku,
        "set it to a machine size, such as Standard_D2s_v3",
    );
    check.within("spec.osDiskSizeGB", spec.os_disk_size_gb, 0..=2048);
    check.tags("spec.additionalTags", &spec.additional_tags, 0);
    if is_system && spec.scale_set_priority == Some(ScaleSetPriority::Spot) {
        check.refuse(
            "spec.scaleSetPriority",
            "cannot be Spot for a system pool",
            "use mode User",
        );
    }
    if spec
        .spot_max_price
        .as_ref()
        .is_some_and(|price| !price.is_spot_limit())
    {
        check.refuse(
            "spec.spotMaxPrice",
            "is not a price",
            "use an amount above 0, or -1 for no limit",
        );
    }
    if let Some(range) = &spec.scaling {
        let min_nodes = i64::from(is_system);
        check.within("spec.scaling.minSize", range.min_size, min_nodes..=1000);
        check.within(
            "spec.scaling.maxSize",
            range.max_size,
            range.min_size.unwrap_or(0).clamp(min_nodes, 1000)..=1000,
        );
        for (field, size) in [
            ("spec.scaling.minSize", range.min_size),
            ("spec.scaling.maxSize", range.max_size),
        ] {
            if size.is_none() {
                check.refuse(
                    field,
                    "is required",
                    "give the autoscaler both ends of its range",
                );
            }
        }
    }
    for (key, value) in &spec.node_labels {
        label(check, &format!("spec.nodeLabels.{key}"), key, value);
    }
    for (index, taint) in spec.taints.iter().enumerate() {
        label(
            check,
            &format!("spec.taints[{index}]"),
            &taint.key,
            &taint.value,
        );
    }
}

/// Validates the key and value of a label or a taint, which have the same syntax.
fn label(check: &mut Check, field: &str, key: &str, value: &str) {
    const WORD: &str = "at most 63 letters, digits or . _ -, with a letter or digit at each end";
    let is_word = |text: &str| is_match!(text, "[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?");
    let is_key = match key.split_once('/') {
        Some((domain, name)) => {
            is_match!(domain, "[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?") && is_word(name)
        }
        None => is_word(key),
    };
    if !is_key {
        check.refuse(
            field,
            format!("{key:?} is not a valid key"),
            format!("after an optional domain and /, use {WORD}"),
        );
    }
    check.format(
        field,
        value,
        is_word(value),
        "a valid value",
        &format!("use {WORD}"),
    );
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
pub(super) fn last_system_pool(change: Change, context: &Context) -> Option<Fault> {
    let metadata = &change.object()["metadata"];
    let cluster = context
        .cluster
        .as_ref()
        .filter(|cluster| !cluster.is_deleting())?;
    let is_being_removed = metadata["annotations"]
        .get(annotation::DELETE_FOR_MOVE)
        .is_some()
        || !metadata["deletionTimestamp"].is_null();
    let name = text(&metadata["name"]);
    if is_being_removed
        || other_pools(name, context).any(|other| other.spec.mode == PoolMode::System)
    {
        return None;
    }
    Some(Fault::new(
        "spec.mode",
        format!(
            "{name} is the last system pool of Cluster {}, and AKS needs one",
            cluster.name()
        ),
        "add another system pool first, or delete the Cluster",
    ))
}
