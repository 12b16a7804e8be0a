//! What the manager listens on: webhooks, metrics and probes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use capz_provider::Settings;
use capz_runtime::Metrics;
use capz_runtime::serve::{self, Readiness, ServingCertificate, Tls};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Every IPv4 and IPv6 address, since the kubelet probes a pod's first address, which may be either.
const ANY: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
const TLS_13: &str = "VersionTLS13";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Serving")]
pub(super) struct Args {
    /// The port of the webhooks; 0 serves none
    #[arg(long, value_name = "PORT", default_value_t = 9443)]
    pub(super) webhook_port: u16,

    /// The address of the webhooks; :: is every one, of IPv4 and IPv6
    #[arg(long, value_name = "ADDRESS", default_value_t = ANY)]
    webhook_bind_address: IpAddr,

    /// The folder with tls.crt and tls.key, for webhooks and metrics
    #[arg(long, value_name = "DIR", default_value = capz_provider::install::CERTIFICATES)]
    webhook_cert_dir: PathBuf,

    /// Where to serve /healthz and /readyz; 0 serves neither
    #[arg(long, value_name = "ADDRESS", default_value = ":9440", value_parser = address)]
    health_addr: Address,

    /// Where to serve /metrics, over HTTPS and to those whom Kubernetes allows; 0 serves none
    #[arg(long, value_name = "ADDRESS", default_value = ":8443", value_parser = address)]
    diagnostics_address: Address,

    /// Serve /metrics over plain HTTP and to anyone
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    insecure_diagnostics: bool,

    /// The oldest TLS that is served
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12", value_parser = ["VersionTLS12", TLS_13])]
    tls_min_version: String,

    /// The cipher suites of TLS 1.2 that are served, by their IANA names [default: all that are supported]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    tls_cipher_suites: Vec<String>,
}

impl Args {
    /// The servers run until the result is dropped.
    pub(super) async fn start(
        &self,
        client: &kube::Client,
        settings: &Settings,
        metrics: &Metrics,
        readiness: watch::Receiver<Readiness>,
    ) -> anyhow::Result<JoinSet<io::Result<()>>> {
        let mut servers = JoinSet::new();
        if self.webhook_port != 0 {
            let tls = self.tls().context("the webhooks cannot be served")?;
            let address = (self.webhook_bind_address, self.webhook_port).into();
            let listener = listen(address, "--webhook-port").await?;
            let router = capz_provider::webhooks::router(client.clone(), settings);
            servers.spawn(serve::webhooks(listener, tls, router, metrics.clone()));
        }
        if let Address(Some(address)) = self.diagnostics_address {
            let listener = listen(address, "--diagnostics-address").await?;
            let (metrics, client) = (metrics.clone(), client.clone());
            match (!self.insecure_diagnostics).then(|| self.tls()) {
                None => drop(servers.spawn(serve::metrics(listener, metrics))),
                Some(Ok(tls)) => {
                    servers.spawn(serve::guarded_metrics(listener, tls, metrics, client));
                }
                Some(Err(error)) => tracing::warn!("metrics are not served: {error:#}"),
            }
        }
        if let Address(Some(address)) = self.health_addr {
            let listener = listen(address, "--health-addr").await?;
            servers.spawn(serve::probes(listener, readiness));
        }
        Ok(servers)
    }

    fn tls(&self) -> anyhow::Result<Tls> {
        let certificate = ServingCertificate::in_folder(&self.webhook_cert_dir)
            .context("there is no certificate; give its folder in --webhook-cert-dir")?;
        let mut suites = self.tls_cipher_suites.clone();
        suites.retain(|name| !name.is_empty());
        Tls::new(certificate, self.tls_min_version == TLS_13, &suites)
            .context("--tls-cipher-suites")
    }
}

async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    serve::listen(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// A listen address, or `None` if the server is disabled.
#[derive(Clone, Copy)]
struct Address(Option<SocketAddr>);

fn address(text: &str) -> Result<Address, &'static str> {
    if text == "0" {
        return Ok(Address(None));
    }
    let on = |host, port: &str| Some(SocketAddr::new(host, port.parse().ok()?));
    let parsed = match text.split_once(':') {
        Some(("", port)) => on(ANY, port),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST.into(), port),
        _ => text.parse().ok(),
    };
    let parsed = parsed.ok_or("give an address such as :9440, 127.0.0.1:9440 or [::1]:9440")?;
    Ok(Address(Some(parsed)))
}
