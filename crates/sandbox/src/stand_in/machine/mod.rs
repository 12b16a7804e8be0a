//! The Machine controller: owns the bootstrap config and the infrastructure machine, and finds the
//! Node.

mod deletion;
pub(super) mod group;
pub(super) mod schema;
pub(super) mod summary;

use std::sync::Arc;
use std::time::Duration;

use capz_runtime::conditions::Condition;
use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

pub(super) use self::schema::KIND;
use super::contract::{DATA_SECRET_CREATED, External, PROVISIONED};
use super::objects::merged;
use super::remote::Remote;
use super::scope::Scope;
use super::status::{bool_condition, mirror, renamed};
use super::{Core, node};

const FINALIZER: &str = "machine.cluster.x-k8s.io";
const BOOTSTRAPPED: &str = "initialization.bootstrapDataSecretCreated";
const IS_PROVISIONED: &str = "initialization.infrastructureProvisioned";

pub(super) struct Machines(pub(super) Arc<Core>);

impl Reconciler for Machines {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        machine: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let core = &*self.0;
        let Some(scope) = Scope::begin(core, pass, (&core.machines, FINALIZER), machine).await?
        else {
            return Ok(());
        };
        let (machine, spec) = (&scope.object, &scope.spec);
        let config = &spec["bootstrap"]["configRef"];
        let step = MachineScope {
            config: core.providers.follow(pass, machine, config).await?,
            infrastructure: (core
                .providers
                .follow(pass, machine, &spec["infrastructureRef"]))
            .await?,
            remote: core.remotes.connect(pass, &scope.cluster).await,
            scope,
        };
        step.run().await
    }
}

struct MachineScope<'a> {
    scope: Scope<'a>,
    config: Option<External>,
    infrastructure: Option<External>,
    remote: Result<Remote, Error>,
}

impl MachineScope<'_> {
    async fn run(mut self) -> Result<(), Error> {
        // A failure to set the owner is returned at the end, so that it cannot block a deletion.
        let mut owners_set = Ok(());
        for part in self.config.iter().chain(&self.infrastructure) {
            let (machine, cluster) = (&self.scope.object, self.scope.cluster.name());
            owners_set = owners_set.and(part.set_owner(machine, true, cluster).await);
            self.scope.status.copy_failure(part)?;
        }
        let spec = merged(self.observe_bootstrap()?, &self.observe_infrastructure()?);
        if self.scope.patch_spec(spec).await? {
            return Ok(());
        }
        let ready_for = self.observe_node().await?;

        let mut waiting_for = None;
        if self.scope.object.is_deleting() {
            waiting_for = self.delete_next().await?;
            if waiting_for.is_none() {
                return self.scope.remove_finalizer().await;
            }
        }
        self.update_status(ready_for, waiting_for);
        self.scope.finish().await?;
        owners_set.and(self.remote.map(drop))
    }

    /// Updates the status from the provider's object, and returns the fields to copy to the Machine's
    /// spec.
    fn observe_bootstrap(&mut self) -> Result<Value, Error> {
        let has_data = self.scope.spec["bootstrap"]["dataSecretName"].is_string();
        let fallback = bool_condition("BootstrapConfigReady", has_data, "Ready");
        let (mut condition, mut spec) = (fallback.clone(), json!({}));
        if let Some(config) = &self.config {
            condition = mirror(config, "Ready", fallback);
            if !has_data
                && config.is_set(&DATA_SECRET_CREATED)?
                && let Some(name) = config.read::<String>("status.dataSecretName")?
            {
                spec = json!({ "bootstrap": { "dataSecretName": name } });
            }
        }
        let status = &mut self.scope.status;
        status.set(BOOTSTRAPPED, has_data.then_some(true));
        status.set_v1beta1_condition(renamed(condition.clone(), "BootstrapReady"));
        status.set_condition(condition);
        Ok(spec)
    }

    /// Updates the status from the provider's object, and returns the fields to copy to the Machine's
    /// spec.
    fn observe_infrastructure(&mut self) -> Result<Value, Error> {
        const CONDITION: &str = "InfrastructureReady";
        let status = &mut self.scope.status;
        let was_provisioned = status.get(IS_PROVISIONED) == true;
        let mut spec = json!({});
        let condition = if let Some(infrastructure) = &self.infrastructure {
            let is_provisioned = was_provisioned || infrastructure.is_set(&PROVISIONED)?;
            let id = infrastructure.read::<String>("spec.providerID")?;
            if let Some(id) = id.filter(|id| is_provisioned && !id.is_empty()) {
                spec["providerID"] = json!(id);
                if let Some(domain) = infrastructure.read::<String>("spec.failureDomain")? {
                    spec["failureDomain"] = json!(domain);
                }
                status.set(IS_PROVISIONED, true);
                status.set(
                    "addresses",
                    infrastructure.read::<Vec<Value>>("status.addresses")?,
                );
                status.set(
                    "failureDomain",
                    infrastructure.read::<String>("status.failureDomain")?,
                );
            }
            mirror(
                infrastructure,
                "Ready",
                bool_condition(CONDITION, is_provisioned, "Ready"),
            )
        } else {
            let reason = if was_provisioned {
                "ObjectDeleted"
            } else {
                "ObjectDoesNotExist"
            };
            let kind = self.scope.spec["infrastructureRef"]["kind"]
                .as_str()
                .unwrap_or_default();
            Condition::new(CONDITION, false, reason)
                .with_message(&format!("there is no such {kind}"))
        };
        status.set_v1beta1_condition(condition.clone());
        status.set_condition(condition);
        Ok(spec)
    }

    /// Returns for how long the Node has been ready, if it is.
    async fn observe_node(&mut self) -> Result<Option<Duration>, Error> {
        let Scope {
            pass,
            object,
            spec,
            cluster,
            status,
            ..
        } = &mut self.scope;
        let id = spec["providerID"].as_str();
        let (mut ready_for, mut why) = (None, "no Node has the Machine's provider ID");
        match (&self.remote, id) {
            (_, None) => why = "there is no provider ID yet",
            (Ok(Remote::NoApiServer), _) => {
                status.set("nodeRef.name", object.name());
                ready_for = Some(Duration::MAX);
            }
            (Ok(Remote::Connected { nodes, .. }), Some(id)) => {
                if let Some(node) = node::find(pass, nodes, id) {
                    let itself = object.as_owner(true);
                    let mut owner_annotations =
                        node::owner_annotations(cluster, object.controller().unwrap_or(&itself));
                    owner_annotations["metadata"]["annotations"]["cluster.x-k8s.io/machine"] =
                        json!(object.name());
                    nodes
                        .patch_unconditionally(&node, &owner_annotations)
                        .await?;
                    status.set("nodeRef.name", node.name());
                    status.set("nodeInfo", &node.value()["status"]["nodeInfo"]);
                    (ready_for, why) = (node::ready_for(&node), "the Node is not ready");
                }
            }
            _ => why = "the cluster's API server is not reachable",
        }
        let why = if ready_for.is_some() { "" } else { why };
        let condition = |type_| bool_condition(type_, ready_for.is_some(), type_).with_message(why);
        status.set_v1beta1_condition(condition("NodeHealthy"));
        status.set_condition(condition("NodeHealthy"));
        status.set_condition(condition("NodeReady"));
        Ok(ready_for)
    }

    fn update_status(&mut self, ready_for: Option<Duration>, deleting: Option<&str>) {
        let Scope {
            pass, spec, status, ..
        } = &mut self.scope;
        let reason = deleting.unwrap_or("NotDeleting");
        status.set_condition(Condition::new("Deleting", deleting.is_some(), reason));
        status.summarise_v1beta1(&["InfrastructureReady", "BootstrapReady"]);

        let own = ["BootstrapConfigReady", "InfrastructureReady", "NodeHealthy"];
        let gates = spec["readinessGates"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|gate| {
                let type_ = gate["conditionType"].as_str().unwrap_or_default();
                (type_, gate["polarity"] != "Negative")
            });
        let parts = [("Deleting", false)]
            .into_iter()
            .chain(own.map(|type_| (type_, true)));
        let fault =
            parts
                .chain(gates)
                .find_map(|(type_, wanted)| match status.conditions.get(type_) {
                    Some(found) if found.is_true() == wanted => None,
                    Some(found) if found.message.is_empty() => {
                        Some(format!("* {type_}: {}", found.reason))
                    }
                    Some(found) => Some(format!("* {type_}: {}", found.message)),
                    None => Some(format!("* {type_}: not reported yet")),
                });
        let is_ready = fault.is_none();
        status.set_condition(
            bool_condition("Ready", is_ready, "Ready").with_message(&fault.unwrap_or_default()),
        );

        let min_ready = Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or_default());
        let rest = min_ready.saturating_sub(ready_for.unwrap_or_default());
        if is_ready && !rest.is_zero() {
            pass.wake_in(rest);
        }
        status.set_condition(bool_condition(
            "Available",
            is_ready && rest.is_zero(),
            "Available",
        ));

        let phase = match deleting {
            Some(_) => "Deleting",
            None if status.get("nodeRef").is_object() => "Running",
            None if spec["providerID"].is_string() => "Provisioned",
            None if status.get(BOOTSTRAPPED) == true => "Provisioning",
            None => "Pending",
        };
        status.set("phase", phase);
    }
}
