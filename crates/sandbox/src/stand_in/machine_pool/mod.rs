//! The MachinePool controller: owns the infrastructure pool, and copies its provider IDs and replica
//! count.

mod kind;
mod machines;
mod nodes;

use std::cmp::Ordering;
use std::sync::Arc;

use capz_runtime::conditions::{Condition, Severity};
use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde::Deserialize;
use serde_json::json;

pub(super) use self::kind::KIND;
use super::contract::{DATA_SECRET_CREATED, External, POOL_PROVISIONED, Reference};
use super::names::with_v_prefix;
use super::remote::Remote;
use super::status::{StatusUpdate, mirror};
use super::{CLUSTER_LABEL, Core, is_paused};

const FINALIZER: &str = "machinepool.cluster.x-k8s.io";
const MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
const BOOTSTRAPPED: &str = "initialization.bootstrapDataSecretCreated";
const PROVISIONED: &str = "initialization.infrastructureProvisioned";
/// The counter of ready Nodes. v1beta2's `readyReplicas` only repeats the provider's count.
const READY_NODES: &str = "deprecated.v1beta1.readyReplicas";

#[derive(Deserialize)]
struct MachinePool {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    cluster_name: String,
    replicas: u64,
    #[serde(default, rename = "providerIDList")]
    provider_ids: Vec<String>,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: MachineSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineSpec {
    bootstrap: Bootstrap,
    infrastructure_ref: Reference,
    version: Option<String>,
    #[serde(default)]
    min_ready_seconds: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bootstrap {
    config_ref: Option<Reference>,
}

pub(super) struct MachinePools(pub(super) Arc<Core>);

impl Reconciler for MachinePools {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        pool: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let core = &*self.0;
        let MachinePool { spec } = pool.parse()?;
        let Some(cluster) = pass.get_spec(&core.clusters, pool.namespace(), &spec.cluster_name)
        else {
            return Ok(());
        };
        let mut status = StatusUpdate::of(&pool);
        let paused = is_paused(&cluster, &pool);
        status.set_paused(paused);
        if paused {
            return status.write(&core.machine_pools, &pool).await.map(drop);
        }

        let machine = &spec.template.spec;
        let step = MachinePoolScope {
            core,
            pass,
            config: match &machine.bootstrap.config_ref {
                Some(config) => core.providers.find(pass, &pool, config).await?,
                None => None,
            },
            infrastructure: core
                .providers
                .find(pass, &pool, &machine.infrastructure_ref)
                .await?,
            pool: pool.clone(),
            cluster,
            spec,
            status,
        };
        if pool.is_deleting() {
            step.delete().await
        } else {
            step.reconcile_normal().await
        }
    }
}

/// One pass over a pool that is not paused.
struct MachinePoolScope<'a> {
    core: &'a Core,
    pass: &'a ReconcileContext,
    pool: Arc<Object>,
    cluster: Arc<Object>,
    spec: Spec,
    config: Option<External>,
    infrastructure: Option<External>,
    status: StatusUpdate,
}

impl MachinePoolScope<'_> {
    async fn reconcile_normal(mut self) -> Result<(), Error> {
        let data_secret = self.observe_bootstrap()?;
        let remote = self.core.remotes.connect(self.pass, &self.cluster).await;
        let is_reachable = remote.as_ref().is_ok_and(Remote::is_reachable);
        let members = self.observe_infrastructure(is_reachable)?;

        let generation = self.pool.generation();
        self.update(data_secret, members).await?;
        if self.pool.generation() != generation {
            // The write causes another pass, which reports on the new generation.
            return Ok(());
        }
        let mut outcome = Ok(());
        for part in self.config.iter().chain(&self.infrastructure) {
            outcome = outcome.and(part.set_owner(&self.pool, true, self.cluster.name()).await);
        }
        outcome = outcome.and(match remote {
            Ok(remote) => {
                (self.sync_machines(&remote).await).and(self.observe_nodes(&remote).await)
            }
            Err(error) => Err(error),
        });
        self.finish().await.and(outcome)
    }

    /// Returns the name of the bootstrap data's Secret, if a provider has made one.
    fn observe_bootstrap(&mut self) -> Result<Option<String>, Error> {
        let created = match &self.config {
            Some(config) => config.is_set(&DATA_SECRET_CREATED)?,
            None => self.spec.template.spec.bootstrap.config_ref.is_none(),
        };
        let reason = if created {
            "Ready"
        } else {
            "WaitingForDataSecret"
        };
        let fallback = Condition::new("BootstrapReady", created, reason);
        self.status.set(BOOTSTRAPPED, created);
        let Some(config) = &self.config else {
            self.status.set_v1beta1_condition(fallback);
            return Ok(None);
        };
        self.status
            .set_v1beta1_condition(mirror(config, "Ready", fallback));
        Ok(config.read("status.dataSecretName")?.filter(|_| created))
    }

    /// Updates the status from the infrastructure pool. Returns its provider IDs if they can be
    /// trusted.
    fn observe_infrastructure(&mut self, is_reachable: bool) -> Result<Option<Vec<String>>, Error> {
        const CONDITION: &str = "InfrastructureReady";
        let Some(infrastructure) = &self.infrastructure else {
            let kind = &self.spec.template.spec.infrastructure_ref.kind;
            let missing = Condition::new(CONDITION, false, "IncorrectExternalRef")
                .with_severity(Severity::Error)
                .with_message(&format!("there is no such {kind}"));
            self.status.set_v1beta1_condition(missing);
            return Ok(None);
        };
        if infrastructure.is_deleting() {
            return Ok(None);
        }
        let ready = infrastructure.is_set(&POOL_PROVISIONED)?;
        let reason = if ready {
            "Ready"
        } else {
            "WaitingForInfrastructure"
        };
        let fallback = Condition::new(CONDITION, ready, reason);
        self.status.set(PROVISIONED, ready);
        self.status
            .set_v1beta1_condition(mirror(infrastructure, "Ready", fallback));
        self.status.copy_failure(infrastructure)?;
        self.status.set("upToDateReplicas", self.spec.replicas);
        if !(ready && is_reachable) {
            return Ok(None);
        }

        if let Some(replicas) = infrastructure.read::<u64>("status.replicas")? {
            for counter in ["replicas", "readyReplicas", "availableReplicas"] {
                self.status.set(counter, replicas);
            }
        }
        let members: Vec<String> = infrastructure
            .read("spec.providerIDList")?
            .unwrap_or_default();
        // Copying a list that is not filled in yet would delete every Node.
        Ok((!members.is_empty() || self.count("replicas") == 0).then_some(members))
    }

    /// Writes the pool's own metadata and spec.
    async fn update(
        &mut self,
        data_secret: Option<String>,
        members: Option<Vec<String>>,
    ) -> Result<(), Error> {
        let members = members.as_ref().unwrap_or(&self.spec.provider_ids);
        let version = self.spec.template.spec.version.as_ref();
        let mut patch = json!({
            "metadata": {
                "finalizers": self.pool.finalizers_with(FINALIZER),
                "labels": { CLUSTER_LABEL: self.cluster.name() },
                "ownerReferences": self.pool.owners_with(self.cluster.as_owner(false)),
            },
            "spec": {
                "providerIDList": (!members.is_empty()).then_some(members),
                "template": { "spec": {
                    "version": with_v_prefix(&json!(version)),
                }},
            },
        });
        if let Some(name) = data_secret {
            patch["spec"]["template"]["spec"]["bootstrap"] = json!({ "dataSecretName": name });
        }
        self.pool = self.core.machine_pools.patch(&self.pool, &patch).await?;
        Ok(())
    }

    async fn delete(self) -> Result<(), Error> {
        let parts: Vec<_> = self.config.iter().chain(&self.infrastructure).collect();
        for part in &parts {
            part.delete().await?;
        }
        if !parts.is_empty() {
            return self.finish().await;
        }
        // The workload cluster may be gone already, so errors here must not block the pool's deletion.
        if let Ok(Remote::Connected { nodes, .. }) =
            self.core.remotes.connect(self.pass, &self.cluster).await
        {
            let _ = self.delete_retired(&nodes).await;
        }
        self.core
            .machine_pools
            .remove_finalizer(&self.pool, FINALIZER)
            .await
    }

    async fn finish(mut self) -> Result<(), Error> {
        let phase = self.phase();
        self.status.set("phase", phase);
        self.status
            .set("observedGeneration", self.pool.generation());
        self.status
            .summarise_v1beta1(&["BootstrapReady", "InfrastructureReady", "ReplicasReady"]);
        self.status
            .write(&self.core.machine_pools, &self.pool)
            .await
            .map(drop)
    }

    fn phase(&self) -> &'static str {
        if self.pool.is_deleting() {
            return "Deleting";
        }
        if self.status.get(PROVISIONED) != true {
            return match (
                self.status.get("nodeRefs").is_array(),
                self.status.get(BOOTSTRAPPED) == true,
            ) {
                (true, _) => "Provisioned",
                (false, true) => "Provisioning",
                (false, false) => "Pending",
            };
        }
        let is_autoscaled = self
            .pool
            .annotation(MANAGED_BY)
            .is_some_and(|by| by != "false");
        match self.count(READY_NODES).cmp(&self.spec.replicas) {
            Ordering::Equal => "Running",
            _ if is_autoscaled => "Scaling",
            Ordering::Less => "ScalingUp",
            Ordering::Greater => "ScalingDown",
        }
    }

    fn count(&self, path: &str) -> u64 {
        self.status.get(path).as_u64().unwrap_or_default()
    }
}
