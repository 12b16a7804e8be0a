//! Converts annotations. Keys in one API's group are renamed or dropped, never copied to the other API.

use capz_api::Fault;
use capz_api::infrastructure::{Price, Tags};

use crate::names::{Api, CAPACITY, LIMITS_OWNER, MAX_SIZE, MIN_SIZE, SYNC_STATE};

/// Annotations in an API's group that describe only that API's object, and so are not copied.
const NOT_COPIED: [&str; 7] = [
    "paused",
    "instance-state",
    "conversion-data",
    "cloned-from-name",
    "cloned-from-groupkind",
    "delete-machine",
    "cluster-api-delete-machine",
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The one pair of keys that differ in more than their group.
const NO_DRAIN: (&str, &str) = (
    "machine.openshift.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-node-draining",
);

/// For each VM size annotation: its Machine API name, its name under [`CAPACITY`], and the factor that
/// converts the first value to the second.
const SIZES: [(&str, &str, u64); 4] = [
    ("vCPU", "cpu", 1),
    ("memoryMb", "memory", 1 << 20),
    ("GPU", "gpu-count", 1),
    ("maxPods", "maxPods", 1),
];
const GPU_TYPE: &str = "gpu-type";
const NVIDIA: &str = "nvidia.com/gpu";
const ARCHITECTURE: &str = "kubernetes.io/arch=";

/// Whether the annotation is an autoscaling limit, or names the MachineAutoscaler that set the limits.
pub(super) fn is_limit(key: &str) -> bool {
    let is_size = |api: Api| key == api.key(MIN_SIZE) || key == api.key(MAX_SIZE);
    key == LIMITS_OWNER || Api::BOTH.into_iter().any(is_size)
}

/// Renames the other API's annotations to the keys of `to`, and drops those that must not be copied.
pub(super) fn convert(annotations: Tags, to: Api) -> Tags {
    let from = to.other();
    let converted = annotations.into_iter().filter_map(|(key, value)| {
        let key = match key.strip_prefix(&from.key("")) {
            _ if key == NO_DRAIN.0 && to == Api::Cluster => NO_DRAIN.1.to_owned(),
            _ if key == NO_DRAIN.1 && to == Api::Machine => NO_DRAIN.0.to_owned(),
            Some(name) if !NOT_COPIED.contains(&name) => to.key(name),
            _ if from.owns(&key) || key.starts_with(&to.key("")) => return None,
            _ if key == LAST_APPLIED || key.starts_with(SYNC_STATE) => return None,
            _ => key,
        };
        Some((key, value))
    });
    converted.collect()
}

/// The Node labels and taints in a set's template, formatted for the capacity annotations.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeMetadata {
    /// `key=value`.
    pub(super) labels: Vec<String>,
    /// `key=value:Effect`.
    pub(super) taints: Vec<String>,
}

impl NodeMetadata {
    fn lists(&self) -> [(String, &[String]); 2] {
        [
            (capacity("labels"), &self.labels),
            (capacity("taints"), &self.taints),
        ]
    }
}

pub(super) fn set_to_cluster_api(
    mut source: Tags,
    node: &NodeMetadata,
    faults: &mut Vec<Fault>,
) -> Tags {
    drop_bad_limits(&mut source, Api::Machine, faults);
    for (name, alias, factor) in SIZES {
        let key = Api::Machine.key(name);
        let Some(given) = source.remove(&key) else {
            continue;
        };
        let Some(amount) = given.parse().ok().and_then(|n: u64| n.checked_mul(factor)) else {
            faults.push(not_a_count(&key, &given));
            continue;
        };
        // Overwrite the capacity annotation: nothing else updates it when the VM size changes.
        source.insert(capacity(alias), amount.to_string());
        let type_ = source.get(&capacity(GPU_TYPE));
        if name == "GPU" && type_.is_none_or(|type_| type_.is_empty() || type_ == NVIDIA) {
            let type_ = if amount == 0 { "" } else { NVIDIA };
            source.insert(capacity(GPU_TYPE), type_.to_owned());
        }
    }
    for (key, added) in node.lists() {
        edit_list(&mut source, key, |entries| {
            let new = added.iter().filter(|entry| !entries.contains(entry));
            entries.extend(new.cloned().collect::<Vec<_>>());
        });
    }
    convert(source, Api::Cluster)
}

/// The Machine API's controller writes a set's size and architecture even when it is not authoritative,
/// so the values in `existing` are kept.
pub(super) fn set_to_machine_api(
    mut source: Tags,
    node: &NodeMetadata,
    existing: &Tags,
    faults: &mut Vec<Fault>,
) -> Tags {
    drop_bad_limits(&mut source, Api::Cluster, faults);
    let mut converted = convert(source, Api::Machine);
    for (name, alias, factor) in SIZES {
        let (key, alias) = (Api::Machine.key(name), capacity(alias));
        let type_ = converted.get(&capacity(GPU_TYPE)).map(String::as_str);
        let is_supported = name != "GPU" || matches!(type_, None | Some("" | NVIDIA));
        let amount = converted.get(&alias).cloned().map(Price::Text);
        let amount = amount.and_then(|amount| amount.amount());
        let amount = amount.map(|amount| amount / factor as f64);
        let Some(amount) = amount.filter(|n| is_supported && n.fract() == 0.0 && *n >= 0.0) else {
            continue;
        };
        if existing.contains_key(&alias) && !existing.contains_key(&key) {
            continue;
        }
        converted.remove(&alias);
        if name == "GPU" {
            converted.remove(&capacity(GPU_TYPE));
        }
        let kept = existing.get(&key).filter(|_| name != "maxPods").cloned();
        converted.insert(key, kept.unwrap_or_else(|| amount.to_string()));
    }
    for (key, added) in node.lists() {
        let stored = entries(existing.get(&key));
        let architecture = stored.iter().find(|entry| entry.starts_with(ARCHITECTURE));
        edit_list(&mut converted, key, |entries| {
            entries.retain(|entry| stored.contains(entry) || !added.contains(entry));
            if let Some(architecture) = architecture.filter(|entry| !entries.contains(entry)) {
                entries.retain(|entry| !entry.starts_with(ARCHITECTURE));
                entries.push(architecture.clone());
            }
        });
    }
    converted
}

/// The capacity annotations of a Cluster API set that are copies of the Machine API's size annotations.
pub(crate) fn copied_sizes(cluster_api: &Tags, machine_api: &Tags) -> Vec<String> {
    let keys = Vec::from_iter(SIZES[..3].iter().map(|size| Api::Machine.key(size.0)));
    let mut sizes = machine_api.clone();
    sizes.retain(|key, _| keys.contains(key));
    let mut copies = set_to_cluster_api(sizes, &NodeMetadata::default(), &mut Vec::new());
    copies.retain(|key, value| cluster_api.get(key) == Some(value));
    copies.into_keys().collect()
}

/// One malformed or inverted limit stops the autoscaler for every group.
fn drop_bad_limits(annotations: &mut Tags, api: Api, faults: &mut Vec<Fault>) {
    let (keys, earlier_faults) = ([api.key(MIN_SIZE), api.key(MAX_SIZE)], faults.len());
    let [min, max] = keys.each_ref().map(|key| {
        let given = annotations.get(key).map_or("0", String::as_str);
        let count = given.parse::<i32>().ok().filter(|count| *count >= 0);
        faults.extend(count.is_none().then(|| not_a_count(key, given)));
        count
    });
    if let Some((min, max)) = min.zip(max).filter(|(min, max)| min > max) {
        faults.push(Fault::new(
            format!("metadata.annotations.{}", keys[0]),
            format!("{min} is above the maximum, which is {max}"),
            "correct the limits, or leave them to a MachineAutoscaler",
        ));
    }
    if faults.len() > earlier_faults {
        annotations.retain(|key, _| !keys.contains(key));
    }
}

fn not_a_count(key: &str, given: &str) -> Fault {
    Fault::new(
        format!("metadata.annotations.{key}"),
        format!("{given:?} is not a whole number of 0 or more"),
        "correct or remove it",
    )
}

fn capacity(name: &str) -> String {
    format!("{CAPACITY}{name}")
}

fn entries(list: Option<&String>) -> Vec<String> {
    let entries = list.into_iter().flat_map(|list| list.split(','));
    let entries = entries.filter(|entry| !entry.is_empty());
    entries.map(str::to_owned).collect()
}

fn edit_list(annotations: &mut Tags, key: String, edit: impl FnOnce(&mut Vec<String>)) {
    let mut entries = entries(annotations.remove(&key).as_ref());
    edit(&mut entries);
    if !entries.is_empty() {
        annotations.insert(key, entries.join(","));
    }
}
