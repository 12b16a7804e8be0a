//! Reaching a workload cluster through its kubeconfig Secret.

use std::time::Duration;

use capz_arm::Secret;
use capz_runtime::Error;
use kube::Client;
use kube::config::Kubeconfig;

/// A private cluster may never be reachable from the manager.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn with_timeout<T>(
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::Other("the workload cluster's API server does not answer".into());
    tokio::time::timeout(TIMEOUT, work).await.map_err(late)?
}

pub(crate) async fn connect(content: &Secret) -> Result<Client, Error> {
    // A parser's message could quote the credentials.
    let kubeconfig = content
        .expose_str()
        .and_then(|text| Kubeconfig::from_yaml(text).ok())
        .ok_or_else(|| Error::Other("the kubeconfig cannot be parsed".into()))?;
    let in_sandbox = std::env::var_os("CAPZ_SANDBOX").is_some_and(|value| value == "true");
    match refusal(&kubeconfig, in_sandbox) {
        Some(refusal) => Err(Error::Other(refusal.into())),
        None => capz_runtime::connect_to(kubeconfig).await,
    }
}

fn refusal(kubeconfig: &Kubeconfig, in_sandbox: bool) -> Option<&'static str> {
    if !is_self_contained(kubeconfig) {
        return Some("the kubeconfig names a program or a file, which the manager will not use");
    }
    // A pasted Secret may lead to a real cluster, and its proxy would bypass the simulator's.
    (in_sandbox && names_proxy(kubeconfig))
        .then_some("the kubeconfig has a proxy-url, which the sandbox does not follow")
}

fn names_proxy(kubeconfig: &Kubeconfig) -> bool {
    let mut clusters = kubeconfig.clusters.iter().flat_map(|named| &named.cluster);
    clusters.any(|cluster| cluster.proxy_url.is_some())
}

/// The Secret lies in a user's namespace, and must not reach the manager's programs or files.
fn is_self_contained(kubeconfig: &Kubeconfig) -> bool {
    let mut users = kubeconfig.auth_infos.iter().flat_map(|it| &it.auth_info);
    let mut clusters = kubeconfig.clusters.iter().flat_map(|it| &it.cluster);
    users.all(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_none()
            && user.auth_provider.is_none()
            && files.iter().all(|file| file.is_none())
    }) && clusters.all(|cluster| cluster.certificate_authority.is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    fn behind(proxy: &str, server: &str) -> String {
        let cluster =
            json!({"server": server, "proxy-url": proxy, "insecure-skip-tls-verify": true});
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        });
        kubeconfig.to_string()
    }

    #[tokio::test]
    async fn a_kubeconfigs_proxy_is_used_outside_the_sandbox() {
        let _ = capz_runtime::serve::crypto().install_default();
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", proxy.local_addr().unwrap());
        for host in ["private.invalid:443", "127.0.0.1:1"] {
            let text = behind(&url, &format!("https://{host}"));
            let parsed = Kubeconfig::from_yaml(&text).unwrap();
            assert!(refusal(&parsed, true).unwrap().contains("proxy-url"));

            let client = connect(&Secret::new(text)).await.unwrap();
            let received = async {
                let (stream, _) = proxy.accept().await.unwrap();
                BufReader::new(stream).lines().next_line().await.unwrap()
            };
            let line = tokio::select! {
                biased;
                line = received => line.unwrap(),
                answer = client.apiserver_version() => panic!("{answer:?}"),
            };
            assert_eq!(line, format!("CONNECT {host} HTTP/1.1"));
        }
    }

    #[tokio::test]
    async fn a_proxy_of_an_unknown_kind_is_refused_without_its_password() {
        let text = behind("ftp://me:hunter2@127.0.0.1:1", "https://private.invalid");
        let error = connect(&Secret::new(text)).await.err().unwrap();
        assert_eq!(
            capz_runtime::chain(&error),
            "the proxy's URL must begin with http://, https:// or socks5://"
        );
    }

    #[test]
    fn a_kubeconfig_may_not_name_programs_or_files() {
        let with_user = |user: Value| {
            let text = json!({"users": [{"name": "a", "user": user}]}).to_string();
            is_self_contained(&Kubeconfig::from_yaml(&text).unwrap())
        };
        assert!(with_user(json!({"token": "abc"})));
        assert!(!with_user(json!({"tokenFile": "token"})));
        assert!(!with_user(json!({"client-key": "key"})));
        assert!(!with_user(json!({"exec": {"command": "true"}})));
    }
}
