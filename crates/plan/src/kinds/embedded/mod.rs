//! The ASO objects that the AzureASOManaged kinds embed, with what Cluster API decides filled in.
//!
//! Only the first ManagedCluster of a control plane and the first ManagedClustersAgentPool of a pool
//! are touched. A value that the user set as well must agree with ours.

mod adopt;
mod observed;
pub mod plan;

use capz_api::Fault;
use capz_api::cluster_api::Cluster;
use capz_api::conditions::Reason;
use capz_api::infrastructure::{
    AzureAsoManagedControlPlane, AzureAsoManagedMachinePool, non_empty,
};
use capz_api::names::generated;
use capz_api::version::bare;
use serde_json::{Value, json};

use crate::conditions::NotReady;
use crate::kinds::aks::versions::{self, Ceiling};
use crate::kinds::aks::{self, EMBEDDED_MARK, Scaler, field_refusal, refusal};

pub use crate::kinds::aso::AGENT_POOL;
pub use adopt::{adopt_cluster, adopt_pool, asks_for_adoption, fits_adoption};
pub use observed::{KubeconfigSource, endpoint, node_provider_ids};

pub const MANAGED_CLUSTER: &str = "ManagedCluster";

pub type Pool<'a> = aks::Pool<'a, AzureAsoManagedMachinePool>;

/// The first of `resources` that is of this AKS kind.
pub fn find<'a>(resources: &'a [Value], kind: &str) -> Option<&'a Value> {
    resources.iter().find(|resource| is_kind(resource, kind))
}

fn is_kind(resource: &Value, kind: &str) -> bool {
    let api_version = resource["apiVersion"].as_str().unwrap_or_default();
    resource["kind"] == kind && api_version.starts_with("containerservice.azure.com/")
}

/// The objects of a control plane. `observed` is the status of its ManagedCluster, or null.
///
/// Pass all pools of the Cluster as `embed` until AKS exists, and `None` from then on.
pub fn control_plane(
    cluster: &Cluster,
    control_plane: &AzureAsoManagedControlPlane,
    observed: &Value,
    embed: Option<&[Pool]>,
) -> Result<Vec<Value>, NotReady> {
    let mut resources = control_plane.spec.resources.clone();
    let mut target = Target::first(control_plane.name(), &mut resources, MANAGED_CLUSTER)?;

    if let Some(wanted) = non_empty(&control_plane.spec.version) {
        let path = ["kubernetesVersion"];
        target.check_conflict(&path, bare(wanted).into(), "spec.version")?;
        target.set(&path, versions::cluster_version(wanted, observed).into())?;
    }
    let (services, pods) = (cluster.service_cidrs(), cluster.pod_cidrs());
    for (key, ranges) in [("serviceCidr", services), ("podCidr", pods)] {
        if let Some(range) = ranges.first() {
            let (path, source) = (["networkProfile", key], "the Cluster's spec.clusterNetwork");
            target.check_conflict(&path, range.as_str().into(), source)?;
            target.set(&path, range.as_str().into())?;
        }
    }
    export_kubeconfig(&mut target, cluster.name(), observed)?;

    let path = ["agentPoolProfiles"];
    target.check_conflict(&path, Value::Null, "the Cluster's MachinePools")?;
    if let Some(pools) = embed {
        let mut objects = Vec::new();
        for pool in pools.iter().filter(|it| !it.infrastructure.is_deleting()) {
            let resources = machine_pool(control_plane, pool, &Value::Null)?;
            objects.extend(find(&resources, AGENT_POOL).cloned());
        }
        target.set(&path, aks::profiles(&objects)?.into())?;
    }
    Ok(resources)
}

/// Makes sure that the service operator exports a kubeconfig that ours can be made from.
fn export_kubeconfig(target: &mut Target, cluster: &str, observed: &Value) -> Result<(), NotReady> {
    let ours = generated::kubeconfig(cluster);
    if KubeconfigSource::of(target.object, observed).is_none() {
        let (credentials, name) = match aks::is_entra_only(&target.object["spec"], observed) {
            true => ("userCredentials", generated::aso_user_kubeconfig(cluster)),
            false => ("adminCredentials", ours.clone()),
        };
        let destination = json!({"name": name, "key": generated::KUBECONFIG_KEY});
        target.set(&["operatorSpec", "secrets", credentials], destination)?;
    }

    // The operator rewrites all of a Secret that it exports to, and so would undo any copy of ours.
    let exports = &target.object["spec"]["operatorSpec"];
    let named = exports["secrets"].as_object().into_iter().flatten();
    let computed = capz_json::items(&exports["secretExpressions"]);
    let mut destinations = named.map(|(_, destination)| destination).chain(computed);
    let needs_no_copy = KubeconfigSource::of(target.object, observed).is_some_and(|source| {
        !source.needs_token && source.secret == ours && source.key == generated::KUBECONFIG_KEY
    });
    if needs_no_copy || destinations.all(|destination| destination["name"] != ours) {
        return Ok(());
    }
    let problem = format!(
        "exports to Secret {ours}, where Cluster API needs a kubeconfig under the key value that works without a login plugin"
    );
    let remedy = "export to a Secret of another name";
    Err(target.conflict(&["operatorSpec"], &problem, remedy))
}

/// The objects of a pool. `observed` is the status of its ManagedClustersAgentPool, or null.
pub fn machine_pool(
    control_plane: &AzureAsoManagedControlPlane,
    pool: &Pool,
    observed: &Value,
) -> Result<Vec<Value>, NotReady> {
    let name = pool.infrastructure.name();
    let machine_pool = pool.machine_pool(name)?;
    let mut resources = pool.infrastructure.spec.resources.clone();
    let mut target = Target::first(name, &mut resources, AGENT_POOL)?;

    if let Some(wanted) = machine_pool.version() {
        let path = ["orchestratorVersion"];
        target.check_conflict(&path, bare(wanted).into(), "the MachinePool's version")?;
        let embedded = find(&control_plane.spec.resources, MANAGED_CLUSTER);
        let ceiling = Ceiling {
            desired: non_empty(&control_plane.spec.version)
                .or_else(|| embedded?["spec"]["kubernetesVersion"].as_str()),
            running: non_empty(&control_plane.status.version),
        };
        ceiling.admit(name, wanted, observed)?;
        target.set(&path, versions::pool_version(wanted, observed).into())?;
    }

    if Scaler::of(target.object, machine_pool) == Scaler::Aks
        && let Some(other) = machine_pool.replicas_managed_by()
        && other != EMBEDDED_MARK
    {
        let problem = format!("is true, but the MachinePool's replicas are managed by {other:?}");
        let remedy = "switch it off, or remove the MachinePool's replicas-managed-by annotation";
        return Err(target.conflict(&["enableAutoScaling"], &problem, remedy));
    }
    if let Some(count) = Scaler::count(target.object, machine_pool, observed) {
        let replicas = machine_pool.replicas().into();
        target.check_conflict(&["count"], replicas, "the MachinePool's replicas")?;
        target.set(&["count"], count.into())?;
    }
    Ok(resources)
}

/// The embedded object that is being filled in. Paths start below its `spec`.
struct Target<'a> {
    object: &'a mut Value,
    /// The path of the object's spec within its owner, for messages.
    place: String,
}

impl<'a> Target<'a> {
    fn first(owner: &str, resources: &'a mut [Value], kind: &str) -> Result<Self, NotReady> {
        let Some(index) = resources.iter().position(|it| is_kind(it, kind)) else {
            let problem = format!("{owner}: spec.resources has no {kind}");
            let remedy = "add one, of group containerservice.azure.com";
            return Err(refusal(Reason::MissingResource, problem, remedy));
        };
        Ok(Self {
            object: &mut resources[index],
            place: format!("{owner}: spec.resources[{index}].spec"),
        })
    }

    fn conflict(&self, path: &[&str], problem: &str, remedy: &str) -> NotReady {
        let fault = Fault::new(path.join("."), problem, remedy);
        field_refusal(Reason::ConflictingValue, fault.under(&self.place))
    }

    /// Refuses a value of the user's that differs from `ours`, which comes from `source`.
    fn check_conflict(&self, path: &[&str], ours: Value, source: &str) -> Result<(), NotReady> {
        let theirs = path.iter().fold(&self.object["spec"], |it, key| &it[key]);
        if theirs.is_null() || *theirs == ours {
            return Ok(());
        }
        let problem = match ours {
            Value::Null => format!("is filled in from {source}"),
            ours => format!("is {theirs}, but {source} says {ours}"),
        };
        Err(self.conflict(path, &problem, "remove the field"))
    }

    fn set(&mut self, path: &[&str], value: Value) -> Result<(), NotReady> {
        let mut slot = &mut *self.object;
        for key in ["spec"].iter().chain(path) {
            if !(slot.is_object() || slot.is_null()) {
                let problem = "cannot be set, because a field above it is not an object";
                let fault = Fault::new(path.join("."), problem, "correct that field");
                return Err(field_refusal(Reason::InvalidSpec, fault.under(&self.place)));
            }
            slot = &mut slot[key];
        }
        *slot = value;
        Ok(())
    }
}
