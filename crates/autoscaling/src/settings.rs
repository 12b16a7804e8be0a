//! The autoscaling settings that come from the manager's flags and environment.

use std::fmt;
use std::str::FromStr;

use capz_api::names::OPENSHIFT_CLUSTER_API;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Limits the manager to the MachineAutoscalers of one namespace. The ClusterAutoscaler and the
    /// sync are then run only by the manager of the namespace in which the autoscaler runs.
    pub namespace: Option<String>,
    /// Limits the controllers to objects with this `watch-filter` label.
    pub watch_filter: Option<String>,
    /// The namespace in which the manager runs.
    pub own_namespace: String,
    /// The subscription of an AzureCluster that names none.
    pub default_subscription: Option<String>,
    /// The ServiceAccount in `openshift-cluster-api` as which Machines and MachineSets are read and
    /// written on OpenShift.
    pub sync_account: Option<String>,
    pub autoscaler: Autoscaler,
}

impl Settings {
    pub(crate) fn sync_user(&self) -> Option<String> {
        let name = self.sync_account.as_ref()?;
        Some(format!(
            "system:serviceaccount:{OPENSHIFT_CLUSTER_API}:{name}"
        ))
    }
}

/// How to run the cluster autoscaler. Unset fields get defaults that suit the cluster.
#[derive(Clone, Debug, Default)]
pub struct Autoscaler {
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub provider: Option<Provider>,
    /// The version of the image, if its tag does not say.
    pub version: Option<String>,
    /// The default for a ClusterAutoscaler without `logVerbosity`.
    pub verbosity: Option<u8>,
    /// Appended to the generated arguments.
    pub extra_args: Vec<String>,
}

/// The autoscaler's `--cloud-provider`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Writes to objects of Cluster API only.
    ClusterApi,
    /// Writes to whichever half is authoritative. Only OpenShift's build has it.
    OpenShift,
}

impl FromStr for Provider {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::ClusterApi, Self::OpenShift].into_iter();
        all.find(|provider| provider.to_string() == text)
            .ok_or("use clusterapi or openshift")
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClusterApi => "clusterapi",
            Self::OpenShift => "openshift",
        })
    }
}
