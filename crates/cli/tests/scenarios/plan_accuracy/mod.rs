//! What `capz plan` shows is what the manager then does to Azure.

mod cases;
mod from_cluster;
mod random;
mod requests;

use std::collections::BTreeMap;
use std::time::Instant;

use capz_harness::{CLUSTER, Objects, World, condition, is_ours, is_ready};
use capz_harness::{kind_and_name, patience};
use capz_simulator::Exchange;
use serde_json::{Value, json};

use self::requests::Prediction;

const POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
const LIVE: &str = "--from old.json --live";
const OFFLINE: &str = "--from old.json";
const FROM_CLUSTER: &str = "--from old.json --from-cluster --live";

/// Azure's resources, by their IDs in lower case.
type Snapshot = BTreeMap<String, Value>;

/// A world whose manifests change step by step.
struct Run {
    world: World,
    applied: Objects,
    /// The number of writes that earlier steps account for. A late write fails the next step.
    checked: usize,
    /// Further flags for `capz plan`.
    flags: &'static str,
}

impl Run {
    /// Creates the objects, and checks the plan for that too.
    async fn start(world: World, objects: Objects) -> Self {
        let mut run = Self {
            world,
            applied: Objects::default(),
            checked: 0,
            flags: "",
        };
        run.change(objects, &[LIVE]).await;
        run
    }

    /// Makes one plan for each of `modes`, and one from the management cluster, applies `new`, and checks
    /// each plan. Returns the plans of `modes`.
    async fn change(&mut self, new: Objects, modes: &[&str]) -> Vec<Value> {
        let modes = [modes, &[FROM_CLUSTER]].concat();
        let mut plans = self.plans(&self.applied, &new, &modes).await;
        self.apply_and_check(new, &plans).await;
        plans.pop();
        plans
    }

    /// Saves the manifests in the namespace that they are applied to.
    fn save(&self, old: &Objects, new: &Objects) {
        for (file, mut objects) in [("old.json", old.clone()), ("new.json", new.clone())] {
            for object in &mut objects.0 {
                object["metadata"]["namespace"] = json!(self.world.namespace);
            }
            self.world.save_objects(file, &objects);
        }
    }

    async fn plans(&self, old: &Objects, new: &Objects, modes: &[&str]) -> Vec<Value> {
        self.save(old, new);
        let mut plans = Vec::new();
        for mode in modes {
            let plan = self.world.plan(&format!("{mode} {}", self.flags)).await;
            assert_eq!(plan["refusals"], Value::Null, "{mode}");
            plans.push(plan);
        }
        plans
    }

    async fn apply_and_check(&mut self, new: Objects, plans: &[Value]) {
        let before = self.snapshot().await;
        self.world.apply(new.clone()).await;
        let old = std::mem::replace(&mut self.applied, new);
        self.delete_missing(&old).await;
        self.check(plans, &before).await;
    }

    /// Waits for the manager, and compares each plan with what it has done since Azure was as `before`.
    async fn check(&mut self, plans: &[Value], before: &Snapshot) {
        // An object can look ready before the manager has seen an edit of its owner. If a predicted
        // request never comes, the comparison below names it.
        let (prediction, started) = (Prediction::of(&plans[0]), Instant::now());
        let is_done = async || {
            prediction.is_covered_by(&self.writes().await) || started.elapsed() > patience() / 2
        };
        self.world.until("the predicted requests", is_done).await;
        self.until_settled().await;

        let (writes, after) = (self.writes().await, self.snapshot().await);
        for plan in plans {
            Prediction::of(plan).assert_matches(&writes, before, &after);
        }
        self.checked += writes.len();
    }

    /// Checks that no write followed the last step, not even from a new manager.
    async fn finish(mut self) {
        self.world.assert_quiet().await;
        assert_eq!(self.world.writes_after(self.checked).await, [""; 0]);
    }

    /// The manifests that outlast the cluster.
    fn credentials(&self) -> Objects {
        let is_kept = |object: &&Value| {
            let [kind, name] = kind_and_name(object);
            kind == "AzureClusterIdentity" || name.ends_with("-credential")
        };
        Objects(self.applied.0.iter().filter(is_kept).cloned().collect())
    }

    async fn writes(&self) -> Vec<Exchange> {
        let writes = self.world.filter().writes();
        self.world.requests(writes).await.split_off(self.checked)
    }

    async fn snapshot(&self) -> Snapshot {
        let all = self.world.azure.resources(&self.world.subscription).await;
        let all = all.unwrap().into_iter();
        all.map(|it| (it.id.to_lowercase(), it.body)).collect()
    }

    /// Deletes the topmost of the objects that have left the manifests, and waits for all to go.
    async fn delete_missing(&self, old: &Objects) {
        let is_missing = |object: &&Value| !has(&self.applied, kind_and_name(object));
        let missing = Vec::from_iter(old.0.iter().filter(is_missing));
        if missing.iter().any(|object| object["kind"] == "Cluster") {
            return self.world.delete_cluster(CLUSTER).await;
        }
        let is_deleted = |object: &&&Value| {
            let kind = object["kind"].as_str().unwrap();
            is_aso(object) || ["Machine", "MachineDeployment", "MachinePool"].contains(&kind)
        };
        for object in missing.iter().filter(is_deleted) {
            let owner = &object["spec"]["owner"]["name"];
            if missing.iter().all(|it| it["metadata"]["name"] != *owner) {
                let [kind, name] = kind_and_name(object);
                self.world.delete(kind, name).await;
            }
        }
        for object in missing.iter().filter(is_deleted) {
            let [kind, name] = kind_and_name(object);
            self.world.until_gone(kind, name).await;
        }
    }

    async fn until_settled(&self) {
        let (world, objects) = (&self.world, &self.applied.0);
        if objects.iter().any(|it| it["spec"]["paused"] == true) {
            let has_stopped = |object: &Value| {
                // A ClusterResourceSet belongs to no one Cluster, and so is not paused with it.
                object["kind"] == "ClusterResourceSet"
                    || condition(object, "Paused")["status"] != "False"
                        && object["metadata"]["annotations"][BLOCK_MOVE].is_null()
            };
            let all_stopped = async || world.everything().await.iter().all(has_stopped);
            world.until("the pause", all_stopped).await;
            return world.until_idle().await;
        }
        for object in objects {
            let [kind, name] = kind_and_name(object);
            let replicas = object["spec"]["replicas"].as_u64().unwrap_or_default();
            let infrastructure = &object["spec"]["template"]["spec"]["infrastructureRef"];
            match kind {
                "KubeadmControlPlane" => {
                    world.until_machines_ready().await;
                    let are_ready = async || world.list("AzureMachine").await.iter().all(is_ready);
                    world.until("the AzureMachines", are_ready).await;
                }
                "MachinePool" if infrastructure["kind"] == "AzureMachinePool" => {
                    let replicas = replicas.try_into().unwrap();
                    world.until_scale_set_has(name, replicas).await;
                }
                "MachinePool" => drop(world.until_pool_has(name, replicas).await),
                "AzureClusterIdentity" | "AzureMachineTemplate" => {}
                _ if is_ours(object) => drop(world.until_ready(kind, name).await),
                _ => {}
            }
        }
        world.until_idle().await;
    }
}

fn has(objects: &Objects, key: [&str; 2]) -> bool {
    objects.0.iter().any(|object| kind_and_name(object) == key)
}

fn is_aso(object: &Value) -> bool {
    let api_version = object["apiVersion"].as_str().unwrap();
    api_version.contains(".azure.com/")
}

fn paused(objects: Objects) -> Objects {
    objects.set("Cluster", CLUSTER, json!({"paused": true}))
}

fn with_policy(policy: &str) -> Value {
    json!({"metadata": {"annotations": {POLICY: policy}}})
}

/// Gives the ASO object of an AKS control plane or pool the policy `detach-on-delete`.
fn detached(mut objects: Objects, kind: &str, name: &str) -> Objects {
    let patch = with_policy("detach-on-delete");
    let spec = &mut objects.find(kind, name)["spec"];
    match kind {
        "AzureManagedControlPlane" => spec["asoManagedClusterPatches"] = json!([patch.to_string()]),
        "AzureManagedMachinePool" => {
            spec["asoManagedClustersAgentPoolPatches"] = json!([patch.to_string()]);
        }
        _ => json_patch::merge(&mut spec["resources"][0], &patch),
    }
    objects
}
