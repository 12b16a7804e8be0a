//! Converts MachineSets and Machines between the Machine API and Cluster API, without any I/O.
//!
//! Every field is either converted or reported in a fault. `existing` is the current object in the
//! target API, or null. It supplies what the source cannot: the selector, `authoritativeAPI`, and the
//! form in which equivalent values are written. Replica counts and delete marks are synced separately,
//! by `sync::synced_value`.

mod annotations;
mod azure_spec;
mod fields;
mod machine;
mod metadata;
mod provider_spec;
mod set;
pub(crate) mod status;

use capz_api::Fault;
use capz_api::infrastructure::{AzureCluster, non_empty};
use serde_json::Value;

pub(crate) use self::annotations::copied_sizes;
pub use self::fields::pruned;
pub(crate) use self::machine::{
    follow_set, is_same_vm, machine_to_cluster_api, machine_to_machine_api,
};
pub use self::metadata::Metadata;
pub use self::set::{set_to_cluster_api, set_to_machine_api};

/// The desired state of the object in the target API.
#[derive(Clone, Debug, PartialEq)]
pub struct Conversion {
    /// Valid even if there are faults.
    pub metadata: Metadata,
    pub spec: Value,
    /// The AzureMachine spec, when converting to Cluster API.
    pub azure: Value,
    pub faults: Vec<Fault>,
    node: annotations::NodeMetadata,
}

/// The cluster-wide settings of an AzureCluster, which the Machine API repeats in each provider spec.
#[derive(Clone, Debug)]
pub struct ClusterInfo {
    /// The Cluster's name, which is OpenShift's infrastructure name.
    pub(crate) name: String,
    pub(crate) subscription: String,
    location: String,
    resource_group: String,
    vnet: String,
    vnet_group: String,
    outbound_balancer: String,
}

impl ClusterInfo {
    pub fn of(name: &str, azure: &AzureCluster) -> Self {
        let (spec, network) = (&azure.spec, &azure.spec.network_spec);
        let group = non_empty(&spec.resource_group).unwrap_or(azure.name());
        let vnet_group = non_empty(&network.vnet.resource_group).unwrap_or(group);
        let balancer = network.node_outbound_lb.as_ref();
        Self {
            name: name.to_owned(),
            subscription: spec.subscription_id.clone(),
            location: spec.location.clone(),
            resource_group: group.to_owned(),
            vnet: network.vnet.name.clone(),
            vnet_group: vnet_group.to_owned(),
            outbound_balancer: balancer.map(|lb| lb.name.clone()).unwrap_or_default(),
        }
    }

    /// For each cluster-wide setting: its provider spec field, its value, and its AzureCluster field.
    fn provider_spec_fields(&self) -> [(&'static str, &str, &'static str); 5] {
        [
            ("location", &self.location, "location"),
            ("resourceGroup", &self.resource_group, "resourceGroup"),
            ("vnet", &self.vnet, "networkSpec.vnet.name"),
            (
                "networkResourceGroup",
                &self.vnet_group,
                "networkSpec.vnet.resourceGroup",
            ),
            (
                "publicLoadBalancer",
                &self.outbound_balancer,
                "networkSpec.nodeOutboundLB.name",
            ),
        ]
    }

    /// The prefix of every resource ID in the subscription.
    fn subscription_prefix(&self) -> String {
        format!("/subscriptions/{}", self.subscription)
    }

    /// The ID prefix of the user-assigned identities in the cluster's resource group.
    fn identity_prefix(&self) -> String {
        let (subscription_prefix, group) = (self.subscription_prefix(), &self.resource_group);
        format!(
            "{subscription_prefix}/resourceGroups/{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
        )
    }
}

/// Like `str::strip_prefix`, but ignores case, as ARM does.
fn strip_id<'a>(id: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = id.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
