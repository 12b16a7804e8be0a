//! The two machine APIs, and the names that their controllers and the autoscaler agree on.

use std::fmt;

use capz_api::cluster_api;
use capz_api::names::{OPENSHIFT_CLUSTER_API, annotation};
use capz_runtime::ApiResource;
use kube::core::GroupVersionKind;
use serde::{Deserialize, Serialize};

/// The ServiceAccount of Cluster API's namespace that OpenShift's admission policies allow to write mirrors.
pub const OPENSHIFT_SYNC_ACCOUNT: &str = "capi-controllers";

pub(crate) const MACHINE_SET: &str = "MachineSet";
pub(crate) const MACHINE: &str = "Machine";

/// Annotations that both APIs have, each under its own group.
pub(crate) const MIN_SIZE: &str = "cluster-api-autoscaler-node-group-min-size";
pub(crate) const MAX_SIZE: &str = "cluster-api-autoscaler-node-group-max-size";

/// The annotation on a node group that names the MachineAutoscaler that set its limits.
pub(crate) const LIMITS_OWNER: &str = "autoscaling.openshift.io/machineautoscaler";
/// The prefix of the annotations that describe a group's Nodes, for scaling up from zero.
pub(crate) const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io/";

pub(crate) const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub(crate) const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";

/// The finalizer on both halves of a pair.
pub(crate) const SYNC_FINALIZER: &str = "sync.machine.openshift.io/finalizer";
/// The prefix of the annotations in which the sync keeps its state.
pub(crate) const SYNC_STATE: &str = "sigs.k8s.io/cluster-api-provider-azure-sync-";

/// The name of the autoscaler's ServiceAccount and container.
pub(crate) const AUTOSCALER: &str = "cluster-autoscaler";

/// One of the two APIs that may own a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Api {
    #[serde(rename = "MachineAPI")]
    Machine,
    #[serde(rename = "ClusterAPI")]
    Cluster,
}

impl Api {
    pub(crate) const BOTH: [Self; 2] = [Self::Machine, Self::Cluster];

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Machine => Self::Cluster,
            Self::Cluster => Self::Machine,
        }
    }

    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::Machine => "machine.openshift.io",
            Self::Cluster => cluster_api::GROUP,
        }
    }

    /// Where OpenShift keeps this API's objects.
    pub(crate) fn namespace(self) -> &'static str {
        match self {
            Self::Machine => "openshift-machine-api",
            Self::Cluster => OPENSHIFT_CLUSTER_API,
        }
    }

    pub(crate) fn resource(self, kind: &str) -> ApiResource {
        let version = match self {
            Self::Machine => "v1beta1",
            Self::Cluster => cluster_api::VERSION,
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group(), version, kind))
    }

    /// A label or annotation of this API.
    pub(crate) fn key(self, name: &str) -> String {
        format!("{}/{name}", self.group())
    }

    /// Whether `key` is in this API's group or in a subdomain of it.
    pub(crate) fn owns(self, key: &str) -> bool {
        let domain = key.split_once('/').map(|(domain, _)| domain);
        let before = domain.and_then(|domain| domain.strip_suffix(self.group()));
        before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
    }

    /// The delete marks: annotations that make a scale-down remove this Machine first. The first one is
    /// the current name.
    pub(crate) fn delete_marks(self) -> &'static [&'static str] {
        match self {
            Self::Machine => &[
                "machine.openshift.io/delete-machine",
                "machine.openshift.io/cluster-api-delete-machine",
            ],
            Self::Cluster => &[annotation::DELETE_MACHINE],
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Machine => "the Machine API",
            Self::Cluster => "Cluster API",
        })
    }
}

pub(crate) fn built_in<K: kube::Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}
