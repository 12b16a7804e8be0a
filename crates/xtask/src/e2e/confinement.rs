//! Prevents a controller from reaching real Azure. The settings are part of its Deployment, so no pod
//! ever runs without them.

use anyhow::Context;
use serde_json::{Value, json};

const NAME: &str = "simulator-authority";
const MOUNT: &str = "/var/run/simulator";

pub(super) struct Confinement {
    /// The simulator's proxy. It answers for Azure's hosts itself, and refuses all others.
    pub(super) proxy: String,
    /// The only certificate authority that a controller trusts by default, as PEM.
    pub(super) authority: String,
}

impl Confinement {
    /// The objects that take the place of a Deployment.
    pub(super) fn confine(&self, mut deployment: Value) -> anyhow::Result<[Value; 2]> {
        let authority = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": deployment["metadata"]["namespace"], "name": NAME},
            "data": {"ca.pem": self.authority},
        });
        let variables = [
            ("HTTPS_PROXY", &*self.proxy),
            ("NO_PROXY", "$(KUBERNETES_SERVICE_HOST)"),
            ("SSL_CERT_FILE", &format!("{MOUNT}/ca.pem")),
            ("SSL_CERT_DIR", MOUNT),
            // Managed identity uses no proxy, and would otherwise ask the node's metadata address.
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &self.proxy),
        ];
        let pod = deployment.pointer_mut("/spec/template/spec");
        let pod = pod.context("a Deployment has no pod template")?;
        list(pod, "volumes")?.push(json!({"name": NAME, "configMap": {"name": NAME}}));
        for container in list(pod, "containers")? {
            list(container, "volumeMounts")?.push(json!({"name": NAME, "mountPath": MOUNT}));
            let env = list(container, "env")?;
            for (name, value) in variables {
                env.retain(|old| old["name"] != name);
                env.push(json!({"name": name, "value": value}));
            }
        }
        Ok([authority, deployment])
    }
}

fn list<'a>(parent: &'a mut Value, key: &str) -> anyhow::Result<&'a mut Vec<Value>> {
    let parent = parent.as_object_mut();
    let list = parent.and_then(|parent| parent.entry(key).or_insert(json!([])).as_array_mut());
    list.with_context(|| format!("a Deployment's {key} is not a list"))
}
