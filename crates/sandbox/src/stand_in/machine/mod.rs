//! The Machine: it controls a bootstrap config and an infrastructure machine, and finds its Node.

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
use super::report::{mirror, plain, renamed};
use super::work::Work;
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
        let Some(work) = Work::begin(core, pass, (&core.machines, FINALIZER), machine).await?
        else {
            return Ok(());
        };
        let (machine, spec) = (&work.object, &work.spec);
        let config = &spec["bootstrap"]["configRef"];
        let step = Step {
            config: core.providers.follow(pass, machine, config).await?,
            infrastructure: (core
                .providers
                .follow(pass, machine, &spec["infrastructureRef"]))
            .await?,
            remote: core.remotes.connect(pass, &work.cluster).await,
            work,
        };
        step.run().await
    }
}

struct Step<'a> {
    work: Work<'a>,
    config: Option<External>,
    infrastructure: Option<External>,
    remote: Result<Remote, Error>,
}

impl Step<'_> {
    async fn run(mut self) -> Result<(), Error> {
        // A refusal to take a part must not hold up a deletion.
        let mut claimed = Ok(());
        for part in self.config.iter().chain(&self.infrastructure) {
            let (machine, cluster) = (&self.work.object, self.work.cluster.name());
            claimed = claimed.and(part.claim(machine, true, cluster).await);
            self.work.report.copy_failure(part)?;
        }
        let spec = merged(self.observe_bootstrap()?, &self.observe_infrastructure()?);
        if self.work.amend(spec).await? {
            return Ok(());
        }
        let ready_for = self.observe_node().await?;

        let mut waiting_for = None;
        if self.work.object.is_deleting() {
            waiting_for = self.delete_next().await?;
            if waiting_for.is_none() {
                return self.work.release().await;
            }
        }
        self.describe(ready_for, waiting_for);
        self.work.finish().await?;
        claimed.and(self.remote.map(drop))
    }

    /// Returns what the spec is to take over.
    fn observe_bootstrap(&mut self) -> Result<Value, Error> {
        let has_data = self.work.spec["bootstrap"]["dataSecretName"].is_string();
        let fallback = plain("BootstrapConfigReady", has_data, "Ready");
        let (mut condition, mut spec) = (fallback.clone(), json!({}));
        if let Some(config) = &self.config {
            condition = mirror(config, "Ready", fallback);
            if !has_data
                && config.has_reached(&DATA_SECRET_CREATED)?
                && let Some(name) = config.read::<String>("status.dataSecretName")?
            {
                spec = json!({ "bootstrap": { "dataSecretName": name } });
            }
        }
        let report = &mut self.work.report;
        report.set(BOOTSTRAPPED, has_data.then_some(true));
        report.set_older(renamed(condition.clone(), "BootstrapReady"));
        report.set_condition(condition);
        Ok(spec)
    }

    /// Returns what the spec is to take over.
    fn observe_infrastructure(&mut self) -> Result<Value, Error> {
        const CONDITION: &str = "InfrastructureReady";
        let report = &mut self.work.report;
        let was_provisioned = report.get(IS_PROVISIONED) == true;
        let mut spec = json!({});
        let condition = if let Some(infrastructure) = &self.infrastructure {
            let is_provisioned = was_provisioned || infrastructure.has_reached(&PROVISIONED)?;
            let id = infrastructure.read::<String>("spec.providerID")?;
            if let Some(id) = id.filter(|id| is_provisioned && !id.is_empty()) {
                spec["providerID"] = json!(id);
                if let Some(domain) = infrastructure.read::<String>("spec.failureDomain")? {
                    spec["failureDomain"] = json!(domain);
                }
                report.set(IS_PROVISIONED, true);
                report.set(
                    "addresses",
                    infrastructure.read::<Vec<Value>>("status.addresses")?,
                );
                report.set(
                    "failureDomain",
                    infrastructure.read::<String>("status.failureDomain")?,
                );
            }
            mirror(
                infrastructure,
                "Ready",
                plain(CONDITION, is_provisioned, "Ready"),
            )
        } else {
            let reason = if was_provisioned {
                "ObjectDeleted"
            } else {
                "ObjectDoesNotExist"
            };
            let kind = self.work.spec["infrastructureRef"]["kind"]
                .as_str()
                .unwrap_or_default();
            Condition::new(CONDITION, false, reason)
                .with_message(&format!("there is no such {kind}"))
        };
        report.set_older(condition.clone());
        report.set_condition(condition);
        Ok(spec)
    }

    /// Returns for how long the Node has been ready, if it is.
    async fn observe_node(&mut self) -> Result<Option<Duration>, Error> {
        let Work {
            pass,
            object,
            spec,
            cluster,
            report,
            ..
        } = &mut self.work;
        let id = spec["providerID"].as_str();
        let (mut ready_for, mut why) = (None, "no Node has the Machine's provider ID");
        match (&self.remote, id) {
            (_, None) => why = "there is no provider ID yet",
            (Ok(Remote::Imagined), _) => {
                report.set("nodeRef.name", object.name());
                ready_for = Some(Duration::MAX);
            }
            (Ok(Remote::Connected { nodes, .. }), Some(id)) => {
                if let Some(node) = node::find(pass, nodes, id) {
                    let itself = object.as_owner(true);
                    let mut marks = node::marks(cluster, object.controller().unwrap_or(&itself));
                    marks["metadata"]["annotations"]["cluster.x-k8s.io/machine"] =
                        json!(object.name());
                    nodes.patch_regardless(&node, &marks).await?;
                    report.set("nodeRef.name", node.name());
                    report.set("nodeInfo", &node.value()["status"]["nodeInfo"]);
                    (ready_for, why) = (node::ready_for(&node), "the Node is not ready");
                }
            }
            _ => why = "the cluster's API server is not reachable",
        }
        let why = if ready_for.is_some() { "" } else { why };
        let condition = |type_| plain(type_, ready_for.is_some(), type_).with_message(why);
        report.set_older(condition("NodeHealthy"));
        report.set_condition(condition("NodeHealthy"));
        report.set_condition(condition("NodeReady"));
        Ok(ready_for)
    }

    fn describe(&mut self, ready_for: Option<Duration>, deleting: Option<&str>) {
        let Work {
            pass, spec, report, ..
        } = &mut self.work;
        let reason = deleting.unwrap_or("NotDeleting");
        report.set_condition(Condition::new("Deleting", deleting.is_some(), reason));
        report.summarise_older(&["InfrastructureReady", "BootstrapReady"]);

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
                .find_map(|(type_, wanted)| match report.conditions.get(type_) {
                    Some(found) if found.is_true() == wanted => None,
                    Some(found) if found.message.is_empty() => {
                        Some(format!("* {type_}: {}", found.reason))
                    }
                    Some(found) => Some(format!("* {type_}: {}", found.message)),
                    None => Some(format!("* {type_}: not reported yet")),
                });
        let is_ready = fault.is_none();
        report.set_condition(
            plain("Ready", is_ready, "Ready").with_message(&fault.unwrap_or_default()),
        );

        let settling = Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or_default());
        let rest = settling.saturating_sub(ready_for.unwrap_or_default());
        if is_ready && !rest.is_zero() {
            pass.wake_in(rest);
        }
        report.set_condition(plain("Available", is_ready && rest.is_zero(), "Available"));

        let phase = match deleting {
            Some(_) => "Deleting",
            None if report.get("nodeRef").is_object() => "Running",
            None if spec["providerID"].is_string() => "Provisioned",
            None if report.get(BOOTSTRAPPED) == true => "Provisioning",
            None => "Pending",
        };
        report.set("phase", phase);
    }
}
