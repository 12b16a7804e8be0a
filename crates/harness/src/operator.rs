//! Objects of the service operator, and the Secrets that they sign in with.

use serde_json::{Value, json};

use crate::World;

impl World {
    /// A credential Secret for this world's subscription and client. The name `aso-credential` makes it
    /// the namespace's default. Without a client secret it selects workload identity.
    pub fn credential(&self, name: &str, client_secret: Option<&str>) -> Value {
        let mut data = json!({
            "AZURE_SUBSCRIPTION_ID": self.subscription,
            "AZURE_TENANT_ID": self.tenant,
            "AZURE_CLIENT_ID": self.client_id,
        });
        if let Some(secret) = client_secret {
            data["AZURE_CLIENT_SECRET"] = json!(secret);
        }
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
    }

    pub fn resource_group(&self, name: &str, annotations: Value) -> Value {
        json!({
            "apiVersion": "resources.azure.com/v1api20200601",
            "kind": "ResourceGroup",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"location": "westeurope"},
        })
    }
}
