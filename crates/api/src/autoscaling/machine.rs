//! MachineAutoscaler.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::infrastructure::{Condition, Object, non_empty};

pub type MachineAutoscaler = Object<MachineAutoscalerSpec, MachineAutoscalerStatus>;

/// The range within which the cluster autoscaler may size one group of machines.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineAutoscalerSpec {
    /// The fewest machines. With 0, the group grows from nothing.
    #[schemars(range(min = 0))]
    pub min_replicas: i32,
    /// The most machines.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// The group.
    pub scale_target_ref: ScaleTarget,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTarget {
    /// A version of machine.openshift.io or of cluster.x-k8s.io. Only the group counts.
    #[serde(default)]
    pub api_version: String,
    /// MachineSet, MachineDeployment or MachinePool.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The group's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineAutoscalerStatus {
    /// The group that these limits were last applied to. They are removed from it when the spec names
    /// another.
    pub last_target_ref: Option<ScaleTarget>,
    /// Ready says whether the limits are in place and the autoscaler can act on them.
    pub conditions: Vec<Condition>,
}

impl ScaleTarget {
    pub fn group(&self) -> &str {
        // A bare group is accepted too.
        non_empty(capz_json::api_group(&self.api_version)).unwrap_or(&self.api_version)
    }
}

impl MachineAutoscalerSpec {
    /// What is wrong with the limits.
    pub fn fault(&self) -> Option<Fault> {
        let (min, max) = (self.min_replicas, self.max_replicas);
        let problem = format!("{min} is not between 0 and spec.maxReplicas, which is {max}");
        let remedy = "lower minReplicas or raise maxReplicas";
        (!(0..=max).contains(&min)).then(|| Fault::new("spec.minReplicas", problem, remedy))
    }
}
