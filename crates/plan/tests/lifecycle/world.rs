//! One object of each kind, as JSON that a test can edit.

use capz_api::admission::PLACEHOLDER_SSH_KEY;
use capz_api::features::Gates;
use capz_api::infrastructure::AzureAsoManagedControlPlane;
use capz_api::infrastructure::parse;
use capz_arm_types::Secret;
use capz_plan::kinds::self_managed::Network;
use capz_plan::kinds::self_managed::machine::MachineResources;
use capz_plan::kinds::self_managed::pool::ModelInputs;
use capz_plan::kinds::self_managed::sizes::Catalogue;
use capz_plan::kinds::{aks, embedded};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) const GROUP: &str = "/subscriptions/sub/resourceGroups/fern/providers";

const OBJECTS: &str = "
cluster: {metadata: {name: fern, namespace: default}}
azureCluster:
  metadata: {name: fern}
  spec: {location: westeurope, subscriptionID: sub}
  status: {failureDomains: {'1': {}, '2': {}}}
machine: {spec: {version: v1.34.3}}
azureMachine:
  metadata: {name: m}
  spec: {vmSize: Standard_D2s_v3, osDisk: {}, sshPublicKey: SSH_KEY, networkInterfaces: [{privateIPConfigs: 1}]}
machinePool:
  metadata: {name: p}
  spec: {clusterName: fern, replicas: 3, template: {spec: {version: v1.34.3}}}
azureMachinePool:
  metadata: {name: p}
  spec: {location: westeurope, template: {vmSize: Standard_D2s_v3, osDisk: {}, sshPublicKey: SSH_KEY}}
managedControlPlane:
  metadata: {name: fern}
  spec: {version: v1.34.3, location: westeurope, resourceGroupName: fern, subscriptionID: sub, identityRef: {name: id}}
managedPool:
  metadata: {name: sys0}
  spec: {name: sys0, mode: System, sku: Standard_D2s_v3}
embeddedControlPlane:
  metadata: {name: fern}
  spec:
    version: v1.34.3
    resources:
    - apiVersion: containerservice.azure.com/v1api20240901
      kind: ManagedCluster
      metadata: {name: fern}
      spec: {location: westeurope, owner: {name: fern}}
embeddedPool:
  metadata: {name: sys0}
  spec:
    resources:
    - apiVersion: containerservice.azure.com/v1api20240901
      kind: ManagedClustersAgentPool
      metadata: {name: sys0}
      spec: {mode: System, owner: {name: fern}}
";

/// `@` stands for the start of an ID in the cluster's group.
pub(crate) fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&text.replace('@', GROUP)).expect(text)
}

#[derive(Clone)]
pub(crate) struct World(pub(crate) Value);

impl World {
    pub(crate) fn plain() -> Self {
        Self(yaml(&OBJECTS.replace("SSH_KEY", PLACEHOLDER_SSH_KEY)))
    }

    pub(crate) fn with(mut self, patch: &str) -> Self {
        json_patch::merge(&mut self.0, &yaml(patch));
        self
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> T {
        parse(&self.0[key]).expect(key)
    }

    pub(crate) fn network(&self) -> Network {
        Network::of(
            &self.get("cluster"),
            &self.get("azureCluster"),
            None,
            &Gates::default(),
        )
        .unwrap()
    }

    pub(crate) fn machine<T>(&self, ask: impl FnOnce(&MachineResources) -> T) -> T {
        ask(&MachineResources::new(
            &self.network(),
            &self.get("machine"),
            &self.get("azureMachine"),
        )
        .unwrap())
    }

    pub(crate) fn machine_pool<T>(&self, ask: impl FnOnce(&ModelInputs) -> T) -> T {
        ask(&ModelInputs {
            network: &self.network(),
            pool: &self.get("azureMachinePool"),
            machine_pool: &self.get("machinePool"),
            catalogue: Catalogue::bundled("westeurope").as_ref(),
            bootstrap_data: &Secret::new("join"),
            password: &Secret::new("password"),
        })
    }

    /// The key `managedCluster` holds the ASO object, once there is one.
    pub(crate) fn managed<T>(&self, ask: impl FnOnce(aks::Inputs, aks::Pool) -> T) -> T {
        let inputs = aks::Inputs {
            cluster: &self.get("cluster"),
            control_plane: &self.get("managedControlPlane"),
            default_subscription: None,
            observed: &self.0["managedCluster"]["status"],
        };
        ask(
            inputs,
            aks::Pool {
                infrastructure: &self.get("managedPool"),
                machine_pool: Some(&self.get("machinePool")),
            },
        )
    }

    pub(crate) fn embedded<T>(
        &self,
        ask: impl FnOnce(&AzureAsoManagedControlPlane, embedded::Pool) -> T,
    ) -> T {
        ask(
            &self.get("embeddedControlPlane"),
            embedded::Pool {
                infrastructure: &self.get("embeddedPool"),
                machine_pool: Some(&self.get("machinePool")),
            },
        )
    }
}
