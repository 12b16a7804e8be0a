//! The objects of one cluster with one pool, as JSON that a test can edit.

use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::infrastructure::{AzureManagedControlPlane, AzureManagedMachinePool, parse};
use capz_plan::children::Child;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks::{self, Inputs, Pool};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn yaml(text: &str) -> Value {
    let text = text.replace("@/", "/subscriptions/sub/resourceGroups/g/providers/");
    serde_saphyr::from_str(&text).expect(&text)
}

pub(crate) fn typed<T: DeserializeOwned>(object: &Value) -> T {
    parse(object).expect("the object fits its type")
}

/// Has the keys `cluster`, `controlPlane`, `machinePool` and `pool`, and the statuses of their ASO
/// objects as `observed` and `observedPool`.
#[derive(Clone)]
pub(crate) struct World(pub(crate) Value);

impl World {
    pub(crate) fn everything() -> Self {
        Self(yaml(include_str!("everything.yaml")))
    }

    /// Nothing but what is required, and no default filled in.
    pub(crate) fn plain() -> Self {
        Self(yaml(
            "
            cluster: {metadata: {name: fern}}
            controlPlane:
              metadata: {name: fern}
              spec: {version: v1.31.4, location: westeurope, resourceGroupName: rg, identityRef: {name: id}}
            machinePool: {spec: {replicas: 2, template: {spec: {version: v1.31.4}}}}
            pool:
              metadata: {name: fern-0}
              spec: {name: sys0, mode: System, sku: Standard_D2s_v3}",
        ))
    }

    pub(crate) fn with(mut self, patch: &str) -> Self {
        json_patch::merge(&mut self.0, &yaml(patch));
        self
    }

    pub(crate) fn plan<T>(&self, planner: impl FnOnce(&Inputs, Pool) -> T) -> T {
        let cluster: Cluster = typed(&self.0["cluster"]);
        let control_plane: AzureManagedControlPlane = typed(&self.0["controlPlane"]);
        let infrastructure: AzureManagedMachinePool = typed(&self.0["pool"]);
        let machine_pool: Option<MachinePool> = typed(&self.0["machinePool"]);
        let inputs = Inputs {
            cluster: &cluster,
            control_plane: &control_plane,
            default_subscription: Some("default-sub"),
            observed: &self.0["observed"],
        };
        planner(
            &inputs,
            Pool {
                infrastructure: &infrastructure,
                machine_pool: machine_pool.as_ref(),
            },
        )
    }

    /// The control plane's objects at creation.
    pub(crate) fn creation(&self) -> Result<Vec<Child>, NotReady> {
        self.plan(|inputs, pool| aks::control_plane(inputs, Some(&[pool])))
    }

    pub(crate) fn pool(&self) -> Result<Child, NotReady> {
        self.plan(|inputs, pool| aks::agent_pool(inputs, &pool, &self.0["observedPool"]))
    }
}
