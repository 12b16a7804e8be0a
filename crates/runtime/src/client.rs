//! Connecting to an API server.

use std::net::IpAddr;
use std::path::Path;

use kube::config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::leader::LeaseGuard;
use crate::{Error, Metrics, chain};

/// Connects through a kubeconfig file; without one, through `KUBECONFIG` or the pod's account.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    match kubeconfig {
        Some(path) => connect_to(Kubeconfig::read_from(path).map_err(|e| unusable(&e))?).await,
        None => client_for(infer_config().await.map_err(|e| unusable(&e))?),
    }
}

/// Connects to the current context of a kubeconfig.
pub async fn connect_to(kubeconfig: Kubeconfig) -> Result<Client, Error> {
    let config = config_from(kubeconfig, None).await;
    client_for(config.map_err(|e| unusable(&e))?)
}

/// Loads a context of a kubeconfig, by default its current one.
pub async fn config_from(
    kubeconfig: Kubeconfig,
    context: Option<String>,
) -> Result<Config, KubeconfigError> {
    let context = context.or_else(|| kubeconfig.current_context.clone());
    let proxy = proxy_of(&kubeconfig, context.as_deref()).map(str::parse);
    let proxy = proxy.transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let mut config =
        direct_to_loopback(Config::from_custom_kubeconfig(kubeconfig, &options).await?);
    // As in kubectl, `proxy-url` holds for any server, whatever NO_PROXY says.
    config.proxy_url = proxy.or(config.proxy_url);
    Ok(config)
}

/// Loads the configuration that `KUBECONFIG` names, or that of the pod's account.
pub async fn infer_config() -> Result<Config, InferConfigError> {
    Config::infer().await.map(direct_to_loopback)
}

fn proxy_of<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let context = (kubeconfig.contexts.iter()).find(|named| Some(&*named.name) == context)?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == *name)?;
    let proxy = cluster.cluster.as_ref()?.proxy_url.as_deref();
    proxy.filter(|url| !url.is_empty())
}

/// As in kubectl, a proxy from the environment does not apply to this machine.
fn direct_to_loopback(mut config: Config) -> Config {
    let host = config.cluster_url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if host == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
        config.proxy_url = None;
    }
    config
}

/// Connects with a configuration that is already loaded.
pub fn client_for(config: Config) -> Result<Client, Error> {
    Client::try_from(config).map_err(|error| match error {
        // Its own message quotes the URL, with any password.
        kube::Error::ProxyProtocolUnsupported { .. } => {
            Error::Other("the proxy's URL must begin with http://, https:// or socks5://".into())
        }
        other => unusable(&other),
    })
}

/// A client whose requests are counted, and which sends none once `lease_guard` has run out.
pub fn supervised(client: &Client, metrics: &Metrics, lease_guard: Option<LeaseGuard>) -> Client {
    let (inner, metrics) = (client.clone(), metrics.clone());
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (inner, metrics, lease_guard) = (inner.clone(), metrics.clone(), lease_guard.clone());
        async move {
            if lease_guard.is_some_and(|lease_guard| !lease_guard.is_valid()) {
                // The process is about to end. An error would only be retried and reported.
                std::future::pending::<()>().await;
            }
            let method = request.method().clone();
            let response = inner.send(request).await;
            metrics.requested(&method, response.as_ref().ok().map(http::Response::status));
            response
        }
    });
    Client::new(service, client.default_namespace())
}

/// A client whose requests count as `user`'s. Its own user needs the right to impersonate that one.
pub fn impersonating(client: &Client, user: &str) -> Result<Client, Error> {
    let user = http::HeaderValue::from_str(user).map_err(|error| unusable(&error))?;
    let inner = client.clone();
    let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        request
            .headers_mut()
            .insert("impersonate-user", user.clone());
        let inner = inner.clone();
        async move { inner.send(request).await }
    });
    Ok(Client::new(service, client.default_namespace()))
}

fn unusable(error: &dyn std::error::Error) -> Error {
    let problem = chain(error);
    Error::Other(format!("no usable Kubernetes configuration: {problem}"))
}
