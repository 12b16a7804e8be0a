//! The planner of AzureMachine, the size checks and azure.json.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod azure_json;
mod bodies;
mod life;

use capz_api::admission::PLACEHOLDER_SSH_KEY;
use capz_api::features::Gates;
use capz_api::infrastructure::parse;
use capz_plan::conditions::NotReady;
use capz_plan::graph::{Resource, ResourceType};
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::machine::MachineResources;
use capz_plan::kinds::self_managed::sizes::Catalogue;
use capz_plan::rehearsal;
use serde_json::Value;

const GROUP: &str = "/subscriptions/sub/resourceGroups/fern/providers";
const CONTROL_PLANE: &str = "owner: {metadata: {labels: {cluster.x-k8s.io/control-plane: ''}}}";

/// `@` stands for the start of an ID in the cluster's group.
fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&text.replace('@', GROUP)).expect(text)
}

/// Has the keys `cluster` (the AzureCluster), `owner` (the Machine) and `machine`.
struct World(Value);

impl World {
    /// A worker `m` in a region with zones.
    fn plain() -> Self {
        Self(yaml(&format!(
            "
            cluster:
              metadata: {{name: fern}}
              spec: {{location: westeurope, subscriptionID: sub}}
              status: {{failureDomains: {{'1': {{}}, '2': {{}}}}}}
            owner:
              metadata: {{labels: {{cluster.x-k8s.io/deployment-name: md}}}}
              spec: {{version: v1.34.3}}
            machine:
              metadata: {{name: m}}
              spec: {{vmSize: Standard_D2s_v3, osDisk: {{}}, sshPublicKey: {PLACEHOLDER_SSH_KEY}}}"
        )))
    }

    fn with(mut self, patch: &str) -> Self {
        json_patch::merge(&mut self.0, &yaml(patch));
        self
    }

    fn spec(self, fields: &str) -> Self {
        self.with(&format!("machine: {{spec: {{{fields}}}}}"))
    }

    fn network(&self) -> Network {
        let cluster = parse(&yaml("metadata: {name: fern}")).unwrap();
        let azure_cluster = parse(&self.0["cluster"]).unwrap();
        Network::of(&cluster, &azure_cluster, None, &Gates::default()).unwrap()
    }

    /// What a new machine creates. Its tags are a part of the virtual machine by then.
    fn try_plan(&self) -> Result<Vec<Resource>, NotReady> {
        let catalogue = Catalogue::bundled("westeurope");
        let mut resources = self.resources(|machine| {
            rehearsal::machine(
                machine,
                catalogue.as_ref(),
                &rehearsal::check_size(catalogue.as_ref(), &machine.demand()),
                false,
            )
        })?;
        resources.retain(|it| it.type_ != ResourceType::Tags);
        Ok(resources)
    }

    fn plan(&self) -> Vec<Resource> {
        self.try_plan().unwrap()
    }

    fn resources<T>(&self, ask: impl FnOnce(&MachineResources) -> T) -> T {
        let (owner, machine) = (parse(&self.0["owner"]), parse(&self.0["machine"]));
        ask(&MachineResources::new(&self.network(), &owner.unwrap(), &machine.unwrap()).unwrap())
    }

    /// Expects the body of the resource `name` to hold `expected`, in which null means absent.
    #[track_caller]
    fn assert_body(&self, name: &str, expected: &str) {
        let plan = self.plan();
        let resource = plan.iter().rfind(|each| each.id().name() == name);
        assert_holds(&resource.expect(name).desired.body, &yaml(expected), name);
    }
}

fn names(resources: &[Resource]) -> Vec<&str> {
    resources.iter().map(|each| each.id().name()).collect()
}

#[track_caller]
fn assert_holds(actual: &Value, expected: &Value, path: &str) {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            for (key, value) in fields {
                assert_holds(&actual[key], value, &format!("{path}.{key}"));
            }
        }
        (Value::Array(items), Value::Array(found)) if items.len() == found.len() => {
            for (index, item) in items.iter().enumerate() {
                assert_holds(&found[index], item, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}
