//! Installs a controller's components, with its webhooks pointed at a process on loopback.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capz_json::text;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::error::{Action, Result};

pub(crate) const FIELD_MANAGER: &str = "capz-sandbox";
pub(crate) const CRD: &str = "CustomResourceDefinition";
const POLICY: &str = "ValidatingAdmissionPolicy";

/// The kinds to install, in order. A controller runs as a child process here, so its Deployment,
/// Service and certificates are skipped.
const KINDS: [&str; 11] = [
    "Namespace",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
    CRD,
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    POLICY,
    "ValidatingAdmissionPolicyBinding",
];

/// Where a controller's webhooks are served.
#[derive(Clone, Copy)]
pub(crate) struct Webhooks<'a> {
    pub(crate) port: u16,
    /// The certificate, in PEM, of the CA that signed the webhooks' serving certificate.
    pub(crate) authority: &'a str,
}

/// Installs the components among `objects`, and returns once their CRDs are established.
pub(crate) async fn components(
    client: &Client,
    objects: &[Value],
    webhooks: Webhooks<'_>,
) -> Result<()> {
    for kind in KINDS {
        // If a policy's parameter kind is not served yet, the API server checks again only after 30 s.
        if kind == POLICY {
            for crd in of_kind(objects, CRD) {
                wait_until_established(client, text(&crd["metadata"]["name"])).await?;
            }
        }
        let writes: Vec<_> = of_kind(objects, kind)
            .map(|object| write(client, webhooks.redirect(without_aggregated_rules(object))))
            .collect();
        stream::iter(writes)
            .buffer_unordered(4)
            .try_collect::<()>()
            .await?;
    }
    Ok(())
}

/// Whether every aggregated ClusterRole among `objects` has received its rules.
pub(crate) async fn roles_are_aggregated(client: &Client, objects: &[Value]) -> bool {
    let roles = Api::<ClusterRole>::all(client.clone());
    for role in of_kind(objects, "ClusterRole") {
        if role.get("aggregationRule").is_some() {
            let stored = roles.get(text(&role["metadata"]["name"])).await;
            if !stored.is_ok_and(|role| role.rules.is_some_and(|rules| !rules.is_empty())) {
                return false;
            }
        }
    }
    true
}

pub(crate) fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

pub(crate) fn kind_of(object: &Value) -> GroupVersionKind {
    let api_version = text(&object["apiVersion"]);
    let (group, version) = capz_json::split_api_version(api_version);
    GroupVersionKind::gvk(group, version, text(&object["kind"]))
}

/// Kubernetes fills in an aggregated role's rules, and applying an empty list would erase them.
fn without_aggregated_rules(object: &Value) -> Value {
    let mut object = object.clone();
    if object.get("aggregationRule").is_some() {
        capz_json::merge(&mut object, &json!({ "rules": null }));
    }
    object
}

async fn write(client: &Client, object: Value) -> Result<()> {
    let resource = ApiResource::from_gvk(&kind_of(&object));
    let api: Api<DynamicObject> = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let name = text(&object["metadata"]["name"]);
    let params = PatchParams::apply(FIELD_MANAGER).force();
    // This applies the whole object. Only the response is cut down to the metadata.
    api.patch_metadata(name, &params, &Patch::Apply(&object))
        .await
        .action(format!("install {} {name}", resource.kind))?;
    Ok(())
}

pub(crate) async fn wait_until_established(client: &Client, crd: &str) -> Result<()> {
    let action = format!("wait for the CRD {crd} to be established");
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let served = async {
        loop {
            let status = crds.get(crd).await?.status.unwrap_or_default();
            let mut conditions = status.conditions.into_iter().flatten();
            if conditions.any(|c| c.type_ == "Established" && c.status == "True") {
                return Ok::<_, kube::Error>(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(120), served).await;
    outcome.action(&action)?.action(&action)
}

impl Webhooks<'_> {
    fn redirect(self, mut object: Value) -> Value {
        if let Some(config) = object.pointer_mut("/spec/conversion/webhook/clientConfig") {
            *config = self.client_config(config);
        }
        let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
        for webhook in webhooks.into_iter().flatten() {
            if let Some(config) = webhook.get_mut("clientConfig") {
                *config = self.client_config(config);
            }
        }
        object
    }

    fn client_config(self, original: &Value) -> Value {
        json!({
            "url": format!("https://127.0.0.1:{}{}", self.port, text(&original["service"]["path"])),
            "caBundle": STANDARD.encode(self.authority),
        })
    }
}
