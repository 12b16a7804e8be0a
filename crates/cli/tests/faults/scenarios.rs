//! The scenarios of the sweep: three small clusters, from creation to deletion.

use capz_harness::kubeadm::SSH_KEY;
use capz_harness::{CLUSTER, Objects, World};
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::kinds;

const OLD: &str = "v1.33.5";
const NEW: &str = "v1.34.3";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scenario {
    /// An AKS cluster with one pool, in a group of its own.
    Aks,
    /// An AzureCluster and its machines in a borrowed group, so that each resource must be deleted
    /// separately.
    Machines,
    /// A scale set in a borrowed group and network.
    Pools,
}

pub(crate) enum Edit {
    Create(Objects),
    Patch(&'static str, &'static str, Value),
    Delete(&'static str, &'static str),
}

/// One step of a scenario. The last phase deletes the cluster.
pub(crate) struct Phase {
    pub(crate) name: &'static str,
    pub(crate) edits: Vec<Edit>,
    /// The edit that reverts `edits`, if a user could make one.
    pub(crate) undo: Option<Edit>,
    /// What a clean run must end with: the suffix of a path in the [`State`](crate::state::State), and
    /// its value. `None` means that the path must not exist.
    pub(crate) outcome: Vec<(&'static str, Option<&'static str>)>,
}

impl Scenario {
    pub(crate) const ALL: [Self; 3] = [Self::Aks, Self::Machines, Self::Pools];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Aks => "aks",
            Self::Machines => "machines",
            Self::Pools => "pools",
        }
    }

    /// Creates what the scenario borrows.
    pub(crate) async fn prepare(self, world: &World<()>) {
        match self {
            Self::Aks => {}
            Self::Machines => world.provide(&world.group(CLUSTER), json!({})).await,
            Self::Pools => {
                world
                    .create_external_cluster(world.bare_cluster(json!({})))
                    .await
            }
        }
    }

    pub(crate) fn phases(self, world: &World<()>) -> Vec<Phase> {
        let mut phases = match self {
            Self::Aks => aks(world),
            Self::Machines => machines(world),
            Self::Pools => pools(world),
        };
        phases.push(Phase {
            name: "delete",
            edits: vec![Edit::Delete("Cluster", CLUSTER)],
            undo: None,
            outcome: vec![("Cluster/fern metadata.name", None)],
        });
        phases
    }
}

impl Edit {
    /// Plain requests, since an apply would double them with its dry run.
    pub(crate) async fn make(&self, world: &World<()>) {
        match self {
            Self::Create(objects) => {
                for object in &objects.0 {
                    let api = kinds::api(world, object["kind"].as_str().unwrap());
                    let object = serde_json::from_value(object.clone()).unwrap();
                    api.create(&PostParams::default(), &object).await.unwrap();
                }
            }
            Self::Patch(kind, name, patch) => world.patch(kind, name, patch.clone()).await,
            Self::Delete(kind, name) => world.delete(kind, name).await,
        }
    }
}

fn upgrade(pool: &'static str) -> Edit {
    let spec = json!({"spec": {"template": {"spec": {"version": NEW}}}});
    Edit::Patch("MachinePool", pool, spec)
}

fn scale(pool: &'static str, replicas: u32) -> Edit {
    Edit::Patch("MachinePool", pool, json!({"spec": {"replicas": replicas}}))
}

/// An identity with a role on the subscription, which deleting a resource group would not remove.
fn with_role(name: &str) -> Value {
    json!({"identity": "SystemAssigned", "systemAssignedIdentityRole": {"name": name}})
}

/// The name of a role assignment must be unique, so it is derived from the subscription's ID.
fn role_name(world: &World<()>) -> String {
    format!("11111111{}", &world.subscription[8..])
}

fn aks(world: &World<()>) -> Vec<Phase> {
    const PLANE: &str = "AzureManagedControlPlane";
    const POOL: &str = "fern-system";
    let objects = world
        .template_with("aks.yaml", &[("KUBERNETES_VERSION", OLD)])
        .without("MachinePool", "fern-apps")
        .without("AzureManagedMachinePool", "fern-apps")
        .set(PLANE, CLUSTER, json!({"sshPublicKey": SSH_KEY}));
    let replicas = "MachinePool/fern-system spec.providerIDList.length";
    vec![
        Phase {
            name: "create",
            edits: vec![Edit::Create(objects)],
            undo: Some(Edit::Delete("Cluster", CLUSTER)),
            outcome: vec![(replicas, Some("1"))],
        },
        Phase {
            name: "upgrade",
            edits: vec![
                Edit::Patch(PLANE, CLUSTER, json!({"spec": {"version": NEW}})),
                upgrade(POOL),
            ],
            undo: None,
            outcome: vec![(
                "agentPools/system properties.currentOrchestratorVersion",
                Some(&NEW[1..]),
            )],
        },
        Phase {
            name: "scale",
            edits: vec![scale(POOL, 2)],
            undo: Some(scale(POOL, 1)),
            outcome: vec![(replicas, Some("2"))],
        },
    ]
}

fn machines(world: &World<()>) -> Vec<Phase> {
    let network = json!({"networkSpec": {"subnets": [{"name": "all", "role": "cluster"}]}});
    let older =
        |name: &str, objects: Objects| objects.set("Machine", name, json!({"version": OLD}));
    let old = older("old", world.worker("old", with_role(&role_name(world))));
    let running = Some("Succeeded");
    vec![
        Phase {
            name: "network",
            edits: vec![Edit::Create(world.bare_cluster(network))],
            undo: Some(Edit::Delete("Cluster", CLUSTER)),
            outcome: vec![("AzureCluster/fern status.ready", Some("true"))],
        },
        Phase {
            name: "create",
            edits: vec![Edit::Create(
                world.control_plane_machine("first", json!({})),
            )],
            undo: None,
            outcome: vec![(
                "virtualMachines/first properties.provisioningState",
                running,
            )],
        },
        Phase {
            name: "scale",
            edits: vec![Edit::Create(old)],
            undo: Some(Edit::Delete("Machine", "old")),
            outcome: vec![("virtualMachines/old properties.provisioningState", running)],
        },
        Phase {
            name: "upgrade",
            edits: vec![
                Edit::Create(world.worker("new", json!({}))),
                Edit::Delete("Machine", "old"),
            ],
            undo: None,
            outcome: vec![
                ("virtualMachines/new properties.provisioningState", running),
                ("virtualMachines/old name", None),
            ],
        },
    ]
}

fn pools(world: &World<()>) -> Vec<Phase> {
    let mut spec = with_role(&role_name(world));
    spec["template"] = json!({"sshPublicKey": SSH_KEY});
    // So that reverting a scale-up keeps the original instance.
    spec["strategy"] = json!({"rollingUpdate": {"deletePolicy": "Newest"}});
    let older = json!({"template": {"spec": {"version": OLD}}});
    let pool = world
        .scale_set_pool("web", 1, spec)
        .set("MachinePool", "web", older);
    let replicas = "MachinePool/web spec.providerIDList.length";
    vec![
        Phase {
            name: "create",
            edits: vec![Edit::Create(pool)],
            undo: Some(Edit::Delete("Cluster", CLUSTER)),
            outcome: vec![(replicas, Some("1"))],
        },
        Phase {
            name: "upgrade",
            edits: vec![upgrade("web")],
            undo: None,
            outcome: vec![
                (replicas, Some("1")),
                ("web/virtualMachines/0 name", None),
                (
                    "web/virtualMachines/1 properties.latestModelApplied",
                    Some("true"),
                ),
            ],
        },
        Phase {
            name: "scale",
            edits: vec![scale("web", 2)],
            undo: Some(scale("web", 1)),
            outcome: vec![(replicas, Some("2"))],
        },
    ]
}
