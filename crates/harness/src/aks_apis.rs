//! The two APIs for AKS, so that one scenario can run on each. Their examples use the same names.

use serde_json::{Value, json};

use crate::{CLUSTER, Objects, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AksApi {
    /// The AzureManaged kinds.
    Managed,
    /// The AzureASOManaged kinds.
    Embedded,
}

impl AksApi {
    pub fn pick<T>(self, managed: T, embedded: T) -> T {
        match self {
            Self::Managed => managed,
            Self::Embedded => embedded,
        }
    }

    pub fn control_plane(self) -> &'static str {
        self.pick("AzureManagedControlPlane", "AzureASOManagedControlPlane")
    }

    pub fn pool(self) -> &'static str {
        self.pick("AzureManagedMachinePool", "AzureASOManagedMachinePool")
    }

    pub fn template(self) -> &'static str {
        self.pick("aks.yaml", "aks-aso.yaml")
    }
}

impl Objects {
    /// Merges `fields` into an object's spec or, if it embeds resources, into that of the first.
    pub fn set(mut self, kind: &str, name: &str, fields: Value) -> Self {
        set(&mut self.find(kind, name)["spec"], &fields);
        self
    }
}

fn set(spec: &mut Value, fields: &Value) {
    match spec.pointer_mut("/resources/0/spec") {
        Some(embedded) => json_patch::merge(embedded, fields),
        None => json_patch::merge(spec, fields),
    }
}

impl<M> World<M> {
    /// [`Objects::set`] for an object that exists.
    pub async fn set(&self, kind: &str, name: &str, fields: Value) {
        let mut spec = self.get(kind, name).await["spec"].take();
        set(&mut spec, &fields);
        let resources = spec.get("resources");
        let patch = resources.map_or(fields, |resources| json!({"resources": resources}));
        self.patch(kind, name, json!({"spec": patch})).await;
    }

    /// The MachinePool and the provider's pool, both called `fern-<name>`, of an additional user pool.
    pub fn pool_of(&self, api: AksApi, name: &str, replicas: u32) -> Objects {
        let mut example = self.template(api.template());
        let objects = ["MachinePool", api.pool()].map(|kind| {
            let text = example.find(kind, "fern-apps").to_string();
            serde_json::from_str(&text.replace("apps\"", &format!("{name}\""))).unwrap()
        });
        let full = format!("{CLUSTER}-{name}");
        Objects(objects.into()).set("MachinePool", &full, json!({"replicas": replicas}))
    }

    pub fn pool_id(&self, name: &str) -> String {
        format!("{}/agentPools/{name}", self.aks_id())
    }

    /// Waits until a resource has succeeded with this value of a property. Returns all its properties.
    pub async fn until_property(&self, id: &str, key: &str, value: Value) -> Value {
        let holds = |found: &Value| {
            found["properties"][key] == value
                && found["properties"]["provisioningState"] == "Succeeded"
        };
        self.until_resource(id, holds).await["properties"].take()
    }

    /// The writes that followed the first `count`.
    pub async fn writes_after(&self, count: usize) -> Vec<String> {
        self.writes().await.split_off(count)
    }
}

/// Generates one test for each [`AksApi`] from a scenario that takes one.
#[macro_export]
macro_rules! on_both_apis {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn managed() {
                super::$scenario($crate::AksApi::Managed).await;
            }

            #[tokio::test]
            async fn embedded() {
                super::$scenario($crate::AksApi::Embedded).await;
            }
        }
    )+};
}
