//! ClusterAutoscaler.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::admission::check::is_label_word;
use crate::duration::is_duration;
use crate::infrastructure::{Condition, Object};

pub type ClusterAutoscaler = Object<ClusterAutoscalerSpec, ClusterAutoscalerStatus>;

/// Runs the cluster autoscaler for this cluster. Only the object named default counts. What is not
/// set keeps the autoscaler's own default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAutoscalerSpec {
    /// Keys of taints that a new Node carries only until it is set up.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub startup_taints: Vec<String>,
    /// The longest wait for a Pod to end when its Node is removed, in seconds.
    pub max_pod_grace_period: Option<i32>,
    /// How long a new machine has to become a Node, such as 15m.
    pub max_node_provision_time: Option<String>,
    /// Pods of a lower priority neither add a Node nor keep one.
    pub pod_priority_threshold: Option<i32>,
    /// Bounds for the cluster as a whole.
    pub resource_limits: ResourceLimits,
    /// When Nodes are removed.
    pub scale_down: Option<ScaleDown>,
    /// When Nodes are added.
    pub scale_up: ScaleUp,
    /// Keeps groups with similar machines and labels at similar sizes.
    pub balance_similar_node_groups: Option<bool>,
    /// Leaves DaemonSets out when judging how busy a Node is.
    pub ignore_daemonsets_utilization: Option<bool>,
    /// Keeps a Node that has a Pod with an emptyDir or hostPath volume.
    pub skip_nodes_with_local_storage: Option<bool>,
    /// Labels in which groups may differ and still count as alike.
    pub balancing_ignored_labels: Vec<String>,
    /// How much the autoscaler logs.
    #[schemars(range(min = 0))]
    pub log_verbosity: Option<i32>,
    /// How a group is chosen for new Pods. Each breaks the ties of the one before.
    #[schemars(length(max = 3), extend("x-kubernetes-list-type" = "set"))]
    pub expanders: Vec<Expander>,
    /// Whether a group below its minimum is grown without a Pod asking for it.
    #[schemars(extend("default" = "Disabled"))]
    pub enforce_node_group_min_size: Option<Switch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Expander {
    LeastWaste,
    Priority,
    Random,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceLimits {
    /// The most Nodes, whether autoscaled or not.
    #[schemars(range(min = 0))]
    pub max_nodes_total: Option<i32>,
    /// The CPUs of all Nodes.
    pub cores: Option<ResourceRange>,
    /// The memory of all Nodes, in GiB.
    pub memory: Option<ResourceRange>,
    /// The GPUs of all Nodes, by type.
    pub gpus: Vec<GpuLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ResourceRange {
    /// The lower limit.
    #[schemars(range(min = 0))]
    pub min: i32,
    /// The upper limit.
    pub max: i32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct GpuLimit {
    /// The value of the Node label cluster-api/accelerator.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub type_: String,
    /// The fewest GPUs.
    #[schemars(range(min = 0))]
    pub min: i32,
    /// The most GPUs.
    #[schemars(range(min = 1))]
    pub max: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    /// With false, no Node is removed and the other fields have no effect.
    pub enabled: bool,
    /// The pause after a Node was added, such as 10m.
    pub delay_after_add: Option<String>,
    /// The pause after a Node was removed.
    pub delay_after_delete: Option<String>,
    /// The pause after a removal failed.
    pub delay_after_failure: Option<String>,
    /// How long a Node must have been unneeded before it is removed.
    pub unneeded_time: Option<String>,
    /// The share of a Node that its Pods request, below which it may be removed, such as "0.5".
    pub utilization_threshold: Option<String>,
    /// Whether a Node is cordoned before it is drained.
    pub cordon_node_before_terminating: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScaleUp {
    /// How old a pending Pod must be to add a Node, such as 10s.
    pub new_pod_scale_up_delay: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ClusterAutoscalerStatus {
    /// Ready says whether the autoscaler runs as specified.
    pub conditions: Vec<Condition>,
}

impl ClusterAutoscalerSpec {
    /// Every value with which the autoscaler would not start.
    pub fn faults(&self) -> Vec<Fault> {
        let (down, up) = (self.scale_down.clone().unwrap_or_default(), &self.scale_up);
        let mut faults = Vec::new();
        for (field, text) in [
            ("maxNodeProvisionTime", &self.max_node_provision_time),
            ("scaleDown.delayAfterAdd", &down.delay_after_add),
            ("scaleDown.delayAfterDelete", &down.delay_after_delete),
            ("scaleDown.delayAfterFailure", &down.delay_after_failure),
            ("scaleDown.unneededTime", &down.unneeded_time),
            ("scaleUp.newPodScaleUpDelay", &up.new_pod_scale_up_delay),
        ] {
            if let Some(text) = text.as_ref().filter(|text| !is_duration(text)) {
                let problem = format!("{text:?} is not a duration");
                faults.push(Fault::new(field, problem, "write one such as 90s or 1h30m"));
            }
        }
        if let Some(text) = &down.utilization_threshold
            && !text.parse().is_ok_and(|it: f64| it > 0.0 && it < 1.0)
        {
            let field = "scaleDown.utilizationThreshold";
            let problem = format!("{text:?} is not a number above 0 and below 1");
            faults.push(Fault::new(field, problem, "write one such as \"0.5\""));
        }
        let limits = self.resource_limits.faults().into_iter();
        faults.extend(limits.map(|fault| fault.under("resourceLimits")));
        faults.into_iter().map(|f| f.under("spec")).collect()
    }

    /// Every value that the autoscaler accepts, and that can have no effect.
    pub fn warnings(&self) -> Vec<Fault> {
        let gpus = self.resource_limits.gpus.iter().enumerate();
        let unmatched = gpus.filter(|(_, gpu)| !is_label_word(&gpu.type_));
        let warning = |(index, gpu): (usize, &GpuLimit)| {
            let field = format!("spec.resourceLimits.gpus[{index}].type");
            let problem = format!(
                "{:?} cannot be a label's value, so it limits no Node",
                gpu.type_
            );
            Fault::new(field, problem, GPU_TYPE_REMEDY)
        };
        unmatched.map(warning).collect()
    }
}

const GPU_TYPE_REMEDY: &str = "use the value of the Node label cluster-api/accelerator";

impl ResourceLimits {
    fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut ranges = vec![
            ("cores".to_owned(), self.cores),
            ("memory".to_owned(), self.memory),
        ];
        for (index, GpuLimit { type_, min, max }) in self.gpus.iter().cloned().enumerate() {
            ranges.push((format!("gpus[{index}]"), Some(ResourceRange { min, max })));
            // The flag is type:min:max.
            if type_.contains(':') {
                let field = format!("gpus[{index}].type");
                faults.push(Fault::new(
                    field,
                    "must not contain a colon",
                    GPU_TYPE_REMEDY,
                ));
            }
        }
        for (field, range) in ranges {
            if let Some(ResourceRange { min, max }) = range.filter(|range| range.min > range.max) {
                let problem = format!("{min} is above max, which is {max}");
                let remedy = "lower min or raise max";
                faults.push(Fault::new(format!("{field}.min"), problem, remedy));
            }
        }
        faults
    }
}
