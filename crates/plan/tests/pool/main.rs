//! The planner of AzureMachinePool.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod bodies;
mod rollout;
mod updates;

use capz_api::admission::PLACEHOLDER_SSH_KEY;
use capz_api::features::Gates;
use capz_api::infrastructure::parse;
use capz_arm_types::Secret;
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::pool::{ModelInputs, ScaleSetModel};
use capz_plan::kinds::self_managed::sizes::Catalogue;
use serde_json::Value;

const GROUP: &str = "/subscriptions/sub/resourceGroups/fern/providers";
const PROFILE: &str = "/properties/virtualMachineProfile";

/// `@` stands for the start of an ID in the cluster's group.
fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&text.replace('@', GROUP)).expect(text)
}

/// Has the keys `cluster` (the AzureCluster), `owner` (the MachinePool), `pool` and `data`.
#[derive(Clone)]
struct World(Value);

impl World {
    fn plain() -> Self {
        Self(yaml(&format!(
            "
            cluster:
              metadata: {{name: fern}}
              spec: {{location: westeurope, subscriptionID: sub}}
            owner:
              metadata: {{name: p}}
              spec: {{clusterName: fern, replicas: 3, template: {{spec: {{version: v1.34.3}}}}}}
            pool:
              metadata: {{name: p}}
              spec:
                location: westeurope
                template: {{vmSize: Standard_D2s_v3, osDisk: {{}}, sshPublicKey: {PLACEHOLDER_SSH_KEY}}}
            data: join"
        )))
    }

    fn with(mut self, patch: &str) -> Self {
        json_patch::merge(&mut self.0, &yaml(patch));
        self
    }

    fn spec(self, fields: &str) -> Self {
        self.with(&format!("pool: {{spec: {{{fields}}}}}"))
    }

    fn template(self, fields: &str) -> Self {
        self.spec(&format!("template: {{{fields}}}"))
    }

    fn network(&self) -> Network {
        let cluster = parse(&yaml("metadata: {name: fern}")).unwrap();
        let azure_cluster = parse(&self.0["cluster"]).unwrap();
        Network::of(&cluster, &azure_cluster, None, &Gates::default()).unwrap()
    }

    fn planned<T>(&self, plan: impl FnOnce(&ModelInputs) -> T) -> T {
        plan(&ModelInputs {
            network: &self.network(),
            pool: &parse(&self.0["pool"]).unwrap(),
            machine_pool: &parse(&self.0["owner"]).unwrap(),
            catalogue: Catalogue::bundled("westeurope").as_ref(),
            bootstrap_data: &Secret::new(self.0["data"].as_str().unwrap()),
            password: &Secret::new("password"),
        })
    }

    fn model(&self) -> ScaleSetModel {
        self.planned(ScaleSetModel::of).unwrap()
    }

    /// The body that creates the scale set with three instances.
    fn body(&self) -> Value {
        self.model().scale_set(None, Some(3)).desired.body
    }
}
