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
use crate::kinds::aks::{
    self, EMBEDDED_MARK, Scaler, field_refusal, refusal, without_machine_pool,
};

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
        target.agree(&path, bare(wanted).into(), "spec.version")?;
        target.set(&path, versions::for_cluster(wanted, observed).into())?;
    }
    for (key, ranges) in [
        ("serviceCidr", cluster.service_cidrs()),
        ("podCidr", cluster.pod_cidrs()),
    ] {
        if let Some(range) = ranges.first() {
            let path = ["networkProfile", key];
            target.agree(
                &path,
                range.as_str().into(),
                "the Cluster's spec.clusterNetwork",
            )?;
            target.set(&path, range.as_str().into())?;
        }
    }
    export_kubeconfig(&mut target, cluster.name(), observed)?;

    target.agree(
        &["agentPoolProfiles"],
        Value::Null,
        "the Cluster's MachinePools",
    )?;
    if let Some(pools) = embed {
        let mut objects = Vec::new();
        for pool in pools
            .iter()
            .filter(|pool| !pool.infrastructure.is_deleting())
        {
            let resources = machine_pool(control_plane, pool, &Value::Null)?;
            objects.extend(find(&resources, AGENT_POOL).cloned());
        }
        target.set(&["agentPoolProfiles"], aks::profiles(&objects)?.into())?;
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
    let computed = exports["secretExpressions"]
        .as_array()
        .into_iter()
        .flatten();
    let mut destinations = named.map(|(_, destination)| destination).chain(computed);
    let needs_no_copy = KubeconfigSource::of(target.object, observed).is_some_and(|source| {
        !source.needs_token && source.secret == ours && source.key == generated::KUBECONFIG_KEY
    });
    if needs_no_copy || destinations.all(|destination| destination["name"] != ours) {
        return Ok(());
    }
    Err(target.refuse(
        Reason::ConflictingValue,
        &["operatorSpec"],
        format!("exports to Secret {ours}, where Cluster API needs a kubeconfig under the key value that works without a login plugin"),
        "export to a Secret of another name".into(),
    ))
}

/// The objects of a pool. `observed` is the status of its ManagedClustersAgentPool, or null.
pub fn machine_pool(
    control_plane: &AzureAsoManagedControlPlane,
    pool: &Pool,
    observed: &Value,
) -> Result<Vec<Value>, NotReady> {
    let name = pool.infrastructure.name();
    let machine_pool = pool
        .machine_pool
        .ok_or_else(|| without_machine_pool(name))?;
    let mut resources = pool.infrastructure.spec.resources.clone();
    let mut target = Target::first(name, &mut resources, AGENT_POOL)?;

    if let Some(wanted) = machine_pool.version() {
        let path = ["orchestratorVersion"];
        target.agree(&path, bare(wanted).into(), "the MachinePool's version")?;
        let embedded = find(&control_plane.spec.resources, MANAGED_CLUSTER);
        let ceiling = Ceiling {
            desired: non_empty(&control_plane.spec.version)
                .or_else(|| embedded?["spec"]["kubernetesVersion"].as_str()),
            running: non_empty(&control_plane.status.version),
        };
        ceiling.admit(name, wanted, observed)?;
        target.set(&path, versions::for_pool(wanted, observed).into())?;
    }

    let scaler = Scaler::of(target.object, machine_pool);
    if let Some(other) = machine_pool
        .replicas_managed_by()
        .filter(|by| *by != EMBEDDED_MARK)
        && scaler == Scaler::Aks
    {
        return Err(target.refuse(
            Reason::ConflictingValue,
            &["enableAutoScaling"],
            format!("is true, but the MachinePool's replicas are managed by {other:?}"),
            "switch it off, or remove the MachinePool's replicas-managed-by annotation".into(),
        ));
    }
    if let Some(count) = Scaler::count(target.object, machine_pool, observed) {
        target.agree(
            &["count"],
            machine_pool.replicas().into(),
            "the MachinePool's replicas",
        )?;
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
        let found = resources
            .iter_mut()
            .enumerate()
            .find(|(_, resource)| is_kind(resource, kind));
        let (index, object) = found.ok_or_else(|| {
            refusal(
                Reason::MissingResource,
                format!("{owner}: spec.resources has no {kind}"),
                "add one, of group containerservice.azure.com",
            )
        })?;
        Ok(Self {
            object,
            place: format!("{owner}: spec.resources[{index}].spec"),
        })
    }

    fn refuse(&self, reason: Reason, path: &[&str], problem: String, remedy: String) -> NotReady {
        field_refusal(
            reason,
            Fault::new(path.join("."), problem, remedy).under(&self.place),
        )
    }

    /// Refuses a value of the user's that differs from `ours`, which comes from `source`.
    fn agree(&self, path: &[&str], ours: Value, source: &str) -> Result<(), NotReady> {
        let theirs = path
            .iter()
            .fold(&self.object["spec"], |value, key| &value[key]);
        if theirs.is_null() || *theirs == ours {
            return Ok(());
        }
        let problem = match ours {
            Value::Null => format!("is filled in from {source}"),
            ours => format!("is {theirs}, but {source} says {ours}"),
        };
        Err(self.refuse(
            Reason::ConflictingValue,
            path,
            problem,
            "remove the field".into(),
        ))
    }

    fn set(&mut self, path: &[&str], value: Value) -> Result<(), NotReady> {
        let slot = ["spec"]
            .iter()
            .chain(path)
            .try_fold(&mut *self.object, |parent, key| {
                (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
            });
        if let Some(slot) = slot {
            *slot = value;
            return Ok(());
        }
        let problem = "cannot be set, because a field above it is not an object";
        Err(self.refuse(
            Reason::InvalidSpec,
            path,
            problem.into(),
            "correct that field".into(),
        ))
    }
}
