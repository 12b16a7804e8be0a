//! Writes kubeconfigs, and builds clients from kubeconfigs that point at loopback.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::error::{Action, Result};
use crate::pki::Identity;

/// The context name of the API server that clusters share with `WorkloadApi::Shared`. It is not a valid
/// AKS cluster name, so it cannot collide with one.
pub(crate) const SHARED: &str = "capz-sandbox.shared";

/// The connection details of an API server.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) authority: String,
}

impl Endpoint {
    pub(crate) fn with_certificate(&self, identity: &Identity) -> Result<String> {
        self.kubeconfig(&json!({
            "client-certificate-data": STANDARD.encode(&identity.certificate),
            "client-key-data": STANDARD.encode(&identity.key),
        }))
    }

    pub(crate) fn with_token(&self, token: &str) -> Result<String> {
        self.kubeconfig(&json!({ "token": token }))
    }

    fn kubeconfig(&self, user: &Value) -> Result<String> {
        let name = &self.name;
        let cluster = json!({
            "server": self.url,
            "certificate-authority-data": STANDARD.encode(&self.authority),
        });
        serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
            "clusters": [{ "name": name, "cluster": cluster }],
            "users": [{ "name": name, "user": user }],
        }))
        .action("write a kubeconfig")
    }
}

/// Returns `kubeconfig` with its `proxy-url` set to the HTTP proxy at `gateway`.
pub(crate) fn through(gateway: SocketAddr, kubeconfig: &str) -> Result<String> {
    let mut config: Value = serde_saphyr::from_str(kubeconfig)
        // The parser's message could quote a key.
        .map_err(|_| "it is not YAML")
        .action("read a kubeconfig")?;
    for named in config["clusters"].as_array_mut().into_iter().flatten() {
        named["cluster"]["proxy-url"] = json!(format!("http://{gateway}"));
    }
    serde_saphyr::to_string(&config).action("write a kubeconfig")
}

/// The Secret in which a control plane provider keeps a cluster's kubeconfig.
pub(crate) fn secret_name(cluster: &str) -> String {
    format!("{cluster}-kubeconfig")
}

pub(crate) fn in_secret(secret: &Secret) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get("value")?.0.clone()).ok()
}

/// Whether a kubeconfig names only servers on this machine and runs no program.
///
/// Pasted manifests may hold the kubeconfig Secret of a real cluster, which must never be used.
pub(crate) fn is_local(kubeconfig: &str) -> bool {
    Kubeconfig::from_yaml(kubeconfig).is_ok_and(|config| {
        let mut servers = config.clusters.iter().flat_map(|named| &named.cluster);
        let mut users = config.auth_infos.iter().flat_map(|named| &named.auth_info);
        servers.all(|cluster| cluster.server.as_deref().is_some_and(is_loopback))
            && users.all(|user| user.exec.is_none() && user.auth_provider.is_none())
    })
}

pub(crate) fn is_shared(kubeconfig: &str) -> bool {
    Kubeconfig::from_yaml(kubeconfig)
        .is_ok_and(|config| config.current_context.as_deref() == Some(SHARED))
}

pub(crate) fn is_loopback(url: &str) -> bool {
    reqwest::Url::parse(url)
        .is_ok_and(|url| matches!(url.host_str(), Some("127.0.0.1" | "localhost")))
}

/// Builds a client bound to the calling Tokio runtime. Refuses a kubeconfig that is not local.
pub(crate) fn client(kubeconfig: &str) -> Result<Client> {
    const ACTION: &str = "make a Kubernetes client";
    if !is_local(kubeconfig) {
        return Err("the cluster has no API server in this sandbox").action(ACTION);
    }
    let parsed = Kubeconfig::from_yaml(kubeconfig).action(ACTION)?;
    let mut config = Config::try_from(parsed).action(ACTION)?;
    // The user's HTTPS_PROXY is not meant for loopback.
    config.proxy_url = None;
    Client::try_from(config).action(ACTION)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(url: &str, user: &Value) -> String {
        let endpoint = Endpoint {
            name: "demo".to_owned(),
            url: url.to_owned(),
            authority: String::new(),
        };
        endpoint.kubeconfig(user).unwrap()
    }

    #[test]
    fn only_loopback_kubeconfigs_without_programs_are_local() {
        let token = json!({ "token": "t" });
        let exec = json!({ "exec": { "command": "kubelogin" } });
        assert!(is_local(&kubeconfig("https://127.0.0.1:6443", &token)));
        assert!(!is_local(&kubeconfig("https://127.0.0.1:6443", &exec)));
        assert!(!is_local(&kubeconfig("https://demo.invalid", &token)));
        assert!(!is_local(&kubeconfig(
            "https://127.0.0.1@demo.invalid",
            &token
        )));
        assert!(!is_local("{"));
    }
}
