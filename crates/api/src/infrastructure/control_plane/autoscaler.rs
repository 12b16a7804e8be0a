//! Settings of the autoscaler that AKS runs. Azure takes them all as strings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const COUNT: &str = r"^(\d+)$";
const MINUTES: &str = r"^(\d+)m$";
const SECONDS: &str = r"^(\d+)s$";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AutoscalerProfile {
    /// Whether pools of similar nodes are kept at similar sizes.
    #[schemars(extend("default" = "false", "enum" = ["true", "false"]))]
    pub balance_similar_node_groups: Option<String>,
    /// How the pool to grow is chosen.
    #[schemars(extend("default" = "random", "enum" = ["least-waste", "most-pods", "priority", "random"]))]
    pub expander: Option<String>,
    /// How many empty nodes may be removed at once.
    #[schemars(extend("default" = "10"))]
    pub max_empty_bulk_delete: Option<String>,
    /// Seconds that pods get to stop when their node is removed.
    #[schemars(extend("default" = "600"), pattern(COUNT))]
    pub max_graceful_termination_sec: Option<String>,
    /// How long a new node may take to appear, in minutes.
    #[schemars(extend("default" = "15m"), pattern(MINUTES))]
    pub max_node_provision_time: Option<String>,
    /// The percentage of unready nodes above which scaling stops.
    #[schemars(extend("default" = "45"), pattern(COUNT), length(min = 1, max = 3))]
    pub max_total_unready_percentage: Option<String>,
    /// How old a pending pod must be to count, such as 90s or 2m.
    #[schemars(extend("default" = "0s"))]
    pub new_pod_scale_up_delay: Option<String>,
    /// How many nodes may be unready whatever their percentage.
    #[schemars(extend("default" = "3"), pattern(COUNT))]
    pub ok_total_unready_count: Option<String>,
    /// The delay of scale-down after a scale-up, in minutes.
    #[schemars(extend("default" = "10m"), pattern(MINUTES))]
    pub scale_down_delay_after_add: Option<String>,
    /// The delay of scale-down after a node was removed, in seconds.
    #[schemars(extend("default" = "10s"), pattern(SECONDS))]
    pub scale_down_delay_after_delete: Option<String>,
    /// The delay of scale-down after a failed attempt, in minutes.
    #[schemars(extend("default" = "3m"), pattern(MINUTES))]
    pub scale_down_delay_after_failure: Option<String>,
    /// How long a node must be unneeded before it is removed, in minutes.
    #[schemars(extend("default" = "10m"), pattern(MINUTES))]
    pub scale_down_unneeded_time: Option<String>,
    /// The same for a node that is not ready, in minutes.
    #[schemars(extend("default" = "20m"), pattern(MINUTES))]
    pub scale_down_unready_time: Option<String>,
    /// The requested share of a node, 0 to 1, below which it may be removed.
    #[schemars(extend("default" = "0.5"))]
    pub scale_down_utilization_threshold: Option<String>,
    /// The time between two decisions, in seconds.
    #[schemars(extend("default" = "10s"), pattern(SECONDS))]
    pub scan_interval: Option<String>,
    /// Whether pods with local storage keep their node.
    #[schemars(extend("default" = "false", "enum" = ["true", "false"]))]
    pub skip_nodes_with_local_storage: Option<String>,
    /// Whether pods of kube-system keep their node.
    #[schemars(extend("default" = "true", "enum" = ["true", "false"]))]
    pub skip_nodes_with_system_pods: Option<String>,
}
