//! Converts the AzureManaged kinds into ASO objects, and Azure's answers into status for Cluster API.
//!
//! Objects come out with `apiVersion`, `kind`, `metadata.name` and `spec`, plus whatever a user's
//! patch adds. Ownership, labels, credentials and policy are added by [`crate::children`].

mod addons;
mod cluster;
pub mod kubeconfig;
mod network;
pub(crate) mod nodes;
mod observed;
mod offer;
pub mod plan;
mod pool;
mod replicas;
mod types;
pub(crate) mod versions;

use capz_api::Fault;
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::conditions::{Reason, Severity};
use capz_api::infrastructure::{
    AzureManagedControlPlane, AzureManagedMachinePool, non_empty, parse_patch,
};
use capz_arm_types::ArmId;
use serde_json::{Value, json};

use crate::azure::MANAGED_CLUSTERS;
use crate::children::{Child, Key};
use crate::conditions::NotReady;
use crate::ownership::ClusterId;
use crate::tags::{COMMON, tags};

pub use nodes::{PoolAction, PoolNodes, PoolProgress};
pub use observed::{
    Health, endpoint, listed_pools, oidc_issuer_url, provider_ids, running_version, scale_sets,
    scale_sets_of,
};
pub(crate) use observed::{first_endpoint, is_entra_only};
pub use offer::OfferedVersions;
pub(crate) use pool::profiles;
pub use pool::{agent_pool, agent_pool_key};
pub use replicas::follow_replicas;
pub(crate) use replicas::{EMBEDDED_MARK, Scaler};
pub use types::{bare_agent_pool, child_types};

/// What every part of one AKS cluster is planned from.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub cluster: &'a Cluster,
    pub control_plane: &'a AzureManagedControlPlane,
    /// For a control plane that names no subscription.
    pub default_subscription: Option<&'a str>,
    /// The status of the ManagedCluster object; null while there is none.
    pub observed: &'a Value,
}

/// An agent pool, with the MachinePool that refers to it once that is known.
#[derive(Debug)]
pub struct Pool<'a, Infrastructure = AzureManagedMachinePool> {
    pub infrastructure: &'a Infrastructure,
    pub machine_pool: Option<&'a MachinePool>,
}

/// The ASO objects of a control plane, each after those that it needs.
///
/// AKS takes its first pools inside the request that creates it. Pass all pools of the Cluster as
/// `embed` until it exists, and `None` from then on.
pub fn control_plane(inputs: &Inputs, embed: Option<&[Pool]>) -> Result<Vec<Child>, NotReady> {
    let mut children = network::groups(inputs);
    children.extend([network::virtual_network(inputs), network::subnet(inputs)]);
    children.push(cluster::managed_cluster(inputs, embed)?);
    children.extend(network::private_endpoints(inputs)?);
    children.extend(addons::fleet_member(inputs)?);
    children.extend(addons::extensions(inputs)?);

    match crate::children::name_conflict(&children) {
        Some((problem, remedy)) => Err(refusal(Reason::NameConflict, problem, remedy)),
        None => Ok(children),
    }
}

/// The ManagedCluster object whose status is [`Inputs::observed`].
pub fn managed_cluster_key(control_plane: &AzureManagedControlPlane) -> Key {
    Key::new("ManagedCluster", control_plane.name())
}

impl Inputs<'_> {
    pub fn subscription(&self) -> Result<&str, NotReady> {
        let named = non_empty(&self.control_plane.spec.subscription_id);
        let subscription = named.or(self.default_subscription.and_then(non_empty));
        let problem = "spec.subscriptionID is not set, and there is no default";
        let remedy = "set it, or set AZURE_SUBSCRIPTION_ID";
        subscription.ok_or_else(|| refusal(Reason::NoSubscription, problem, remedy))
    }

    pub fn managed_cluster_id(&self) -> Result<ArmId, NotReady> {
        let group = self.group_id(self.control_plane.resource_group())?;
        Ok(group.provided(MANAGED_CLUSTERS, self.control_plane.name())?)
    }

    fn group_id(&self, name: &str) -> Result<ArmId, NotReady> {
        Ok(ArmId::group(self.subscription()?, name)?)
    }

    /// The tags that mark resource `name` as this cluster's, and the user's.
    fn tags(&self, name: &str, role: Option<&str>) -> Value {
        let users = &self.control_plane.spec.additional_tags;
        let cluster = ClusterId::of(self.cluster);
        json!(tags(&cluster, Some(name), role, &[users]))
    }
}

impl Child {
    /// Applies the user's merge patches, which are found in `field`.
    fn patched(mut self, field: &str, patches: &[String]) -> Result<Self, NotReady> {
        for (index, text) in patches.iter().enumerate() {
            let patch = parse_patch(text).map_err(|it| it.under(&format!("{field}[{index}]")));
            let mut patch = patch.map_err(|fault| field_refusal(Reason::InvalidPatch, fault))?;
            // Admission refuses other keys, but upstream stored such patches and ignored those keys.
            patch.retain(|key, _| key == "spec" || key == "metadata");
            capz_json::merge(&mut self.object, &patch.into());
        }
        Ok(self)
    }
}

/// An error that the user must correct.
pub(crate) fn refusal(
    reason: Reason,
    problem: impl Into<String>,
    remedy: impl Into<String>,
) -> NotReady {
    NotReady::invalid(reason, Fault::new("", problem, remedy))
}

/// Like [`refusal`], for a fault in one field. The message starts with the field.
pub(crate) fn field_refusal(reason: Reason, fault: Fault) -> NotReady {
    let problem = format!("{} {}", fault.field, fault.problem);
    refusal(reason, problem.trim_start(), fault.remedy)
}

impl<'a, Infrastructure> Pool<'a, Infrastructure> {
    /// The MachinePool, or the condition of waiting for it. `name` is the pool's.
    pub(crate) fn machine_pool(&self, name: &str) -> Result<&'a MachinePool, NotReady> {
        self.machine_pool.ok_or_else(|| {
            let remedy = "if this lasts, create a MachinePool whose infrastructureRef names it";
            let fault = Fault::new("", format!("pool {name} has no MachinePool yet"), remedy);
            NotReady::new(Severity::Info, Reason::WaitingForMachinePool, fault)
        })
    }
}
