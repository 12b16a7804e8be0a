//! The kubeconfigs that AKS hands out, and what is made from them.

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::conditions::Reason;
use capz_api::infrastructure::Endpoint;
use capz_arm_types::Secret;
use capz_json::items;
use serde_json::{Value, json};

use crate::conditions::NotReady;

/// The scope of an Entra token that the API servers of AKS accept, in every cloud.
pub const TOKEN_SCOPE: &str = "6dae42f8-4368-4678-94ff-3960e28e3630/.default";

/// The error for a kubeconfig that cannot be used. `problem` must not quote its content.
fn unusable(problem: &str) -> NotReady {
    let message = format!("the kubeconfig from AKS {problem}");
    NotReady::warning(Reason::UnusableKubeconfig, message)
}

fn parse(kubeconfig: &Secret) -> Result<Value, NotReady> {
    let parsed = kubeconfig
        .expose_str()
        .and_then(|text| serde_saphyr::from_str(text).ok());
    parsed.ok_or_else(|| unusable("is not YAML"))
}

fn print(kubeconfig: &Value) -> Result<String, NotReady> {
    serde_saphyr::to_string(kubeconfig).map_err(|_| unusable("cannot be written as YAML"))
}

/// The kubeconfig with every user signing in by `token`, since controllers can run no login plugin.
pub fn with_token(kubeconfig: &Secret, token: &Secret) -> Result<Secret, NotReady> {
    let token = token
        .expose_str()
        .ok_or_else(|| unusable("cannot hold a token that is not text"))?;
    let mut kubeconfig = parse(kubeconfig)?;
    let users = kubeconfig.get_mut("users").and_then(Value::as_array_mut);
    let users = users
        .filter(|users| !users.is_empty())
        .ok_or_else(|| unusable("has no user"))?;
    for user in users.iter_mut().filter_map(Value::as_object_mut) {
        user.insert("user".into(), json!({"token": token}));
    }
    print(&kubeconfig).map(Secret::new)
}

/// The PEM certificate of the authority that the current context trusts.
pub fn certificate_authority(kubeconfig: &Secret) -> Result<Vec<u8>, NotReady> {
    let kubeconfig = parse(kubeconfig)?;
    let entry = |list: &str, name: &Value| items(&kubeconfig[list]).find(|it| it["name"] == *name);
    let current = entry("contexts", &kubeconfig["current-context"])
        .and_then(|context| entry("clusters", &context["context"]["cluster"]));
    let cluster = current.unwrap_or(&kubeconfig["clusters"][0]);
    let encoded = cluster["cluster"]["certificate-authority-data"].as_str();
    let authority = encoded.and_then(|data| BASE64_STANDARD.decode(data).ok());
    authority.ok_or_else(|| unusable("has no certificate authority"))
}

/// The key `kubeconfig` of the ConfigMap `kube-public/cluster-info`, which kubeadm joins by.
pub fn cluster_info(authority: &[u8], endpoint: &Endpoint) -> Result<String, NotReady> {
    let cluster = json!({
        "certificate-authority-data": BASE64_STANDARD.encode(authority),
        "server": format!("{}:{}", endpoint.host, endpoint.port),
    });
    let clusters = json!([{"name": "", "cluster": cluster}]);
    print(&json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters}))
}
