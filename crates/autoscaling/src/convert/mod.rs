//! Converts MachineSets and Machines between the Machine API and Cluster API. Pure.
//!
//! Every field is converted or named in a fault. `prior` is the other half as it stands, or null:
//! what only that API can say (its selector, its authority, how a value is spelled) is kept from it.
//! Replica counts and delete marks are not converted here but carried.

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
pub(crate) use self::machine::{is_same_vm, machine_to_cluster_api, machine_to_machine_api};
pub use self::metadata::Metadata;
pub use self::set::{set_to_cluster_api, set_to_machine_api};

/// What the other half should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Conversion {
    /// Sound even if there are faults.
    pub metadata: Metadata,
    pub spec: Value,
    /// Towards Cluster API: the spec of an AzureMachine.
    pub azure: Value,
    pub faults: Vec<Fault>,
}

/// What the Machine API says for each machine, and Cluster API once for the cluster.
#[derive(Clone, Debug)]
pub struct Site {
    /// The Cluster's name, which is OpenShift's infrastructure name.
    pub(crate) cluster: String,
    pub(crate) subscription: String,
    location: String,
    resource_group: String,
    vnet: String,
    vnet_group: String,
    outbound_balancer: String,
}

impl Site {
    pub fn of(cluster: &str, azure: &AzureCluster) -> Self {
        let (spec, network) = (&azure.spec, &azure.spec.network_spec);
        let group = non_empty(&spec.resource_group).unwrap_or(azure.name());
        let balancer = network.node_outbound_lb.as_ref();
        Self {
            cluster: cluster.to_owned(),
            subscription: spec.subscription_id.clone(),
            location: spec.location.clone(),
            resource_group: group.to_owned(),
            vnet: network.vnet.name.clone(),
            vnet_group: non_empty(&network.vnet.resource_group)
                .unwrap_or(group)
                .to_owned(),
            outbound_balancer: balancer.map(|lb| lb.name.clone()).unwrap_or_default(),
        }
    }

    /// Each field of a provider spec, its value, and the AzureCluster's field for it.
    fn shared(&self) -> [(&'static str, &str, &'static str); 5] {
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

    /// What begins the ID of every resource in the subscription.
    fn scope(&self) -> String {
        format!("/subscriptions/{}", self.subscription)
    }

    /// What precedes the name in the ID of an identity in the cluster's group.
    fn identities(&self) -> String {
        let (scope, group) = (self.scope(), &self.resource_group);
        format!(
            "{scope}/resourceGroups/{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
        )
    }
}

/// ARM IDs are compared without regard to case.
fn strip_id<'a>(id: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = id.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
