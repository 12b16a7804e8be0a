//! Serving webhooks, probes and metrics.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SupportedCipherSuite};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::Metrics;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: i32 = 1024;
const METRICS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The crypto provider for every TLS connection.
#[expect(
    deprecated,
    reason = "the alternative, aws-lc, needs more than a C compiler to build"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // Each watch has a connection of its own, and a handshake with P-384 takes many times as long.
    let groups = &mut provider.kx_groups;
    groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// `tls.crt` and `tls.key` in a folder. New connections are rare, so the files are read for each one,
/// and a renewed certificate needs no restart.
#[derive(Debug)]
pub struct ServingCertificate {
    folder: PathBuf,
    last_good: parking_lot::Mutex<Arc<CertifiedKey>>,
}

impl ServingCertificate {
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            last_good: read_pair(folder)?.into(),
        })
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut last_good = self.last_good.lock();
        match read_pair(&self.folder) {
            Ok(pair) => *last_good = pair,
            Err(error) => tracing::warn!("keeping the previous serving certificate: {error}"),
        }
        Some(last_good.clone())
    }
}

fn read_pair(folder: &Path) -> io::Result<Arc<CertifiedKey>> {
    let unusable = |file: &str, error: &dyn std::error::Error| {
        let path = folder.join(file);
        io::Error::other(format!("cannot use {}: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt"))
        .and_then(Iterator::collect)
        .map_err(|error| unusable("tls.crt", &error))?;
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key"))
        .map_err(|error| unusable("tls.key", &error))?;
    CertifiedKey::from_der(chain, key, &crypto())
        .map(Arc::new)
        .map_err(|error| unusable("tls.key", &error))
}

/// How TLS is served.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Unless it is empty, `suites` lists the allowed TLS 1.2 cipher suites by their IANA names.
    pub fn new(
        certificate: ServingCertificate,
        only_tls13: bool,
        suites: &[String],
    ) -> io::Result<Self> {
        let mut crypto = crypto();
        let name = |suite: &SupportedCipherSuite| format!("{:?}", suite.suite());
        crypto.cipher_suites.retain(|suite| {
            suite.tls13().is_some()
                || !only_tls13 && (suites.is_empty() || suites.contains(&name(suite)))
        });
        let has_tls12 = crypto.cipher_suites.iter().any(|it| it.tls13().is_none());
        if !(has_tls12 || only_tls13) {
            return Err(io::Error::other(
                "none of the cipher suites is supported; name one of ECDHE with AES-GCM or ChaCha20",
            ));
        }
        let versions = [&rustls::version::TLS13, &rustls::version::TLS12];
        let config = ServerConfig::builder_with_provider(crypto.into())
            .with_protocol_versions(&versions[..1 + usize::from(has_tls12)])
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificate));
        Ok(Self(TlsAcceptor::from(Arc::new(config))))
    }
}

/// Like [`https`], and counts the calls.
pub async fn webhooks(
    listener: TcpListener,
    tls: Tls,
    router: Router,
    metrics: Metrics,
) -> io::Result<()> {
    let count = async |State(metrics): State<Metrics>, request: Request, next: Next| {
        let path = request.uri().path().to_owned();
        let response = next.run(request).await;
        // Label only successful paths, or any client could create unlimited time series.
        let status = response.status();
        metrics.reviewed(if status.is_success() { &path } else { "" }, status);
        response
    };
    let router = router.layer(from_fn_with_state(metrics, count));
    https(listener, tls, router).await
}

/// Serves `router` over HTTPS until dropped.
pub async fn https(listener: TcpListener, Tls(acceptor): Tls, router: Router) -> io::Result<()> {
    let (mut listener, mut connections) = (listener, JoinSet::new());
    loop {
        tokio::select! {
            // axum's `accept` retries after errors such as running out of file descriptors.
            (stream, _) = axum::serve::Listener::accept(&mut listener) => {
                connections.spawn(serve_connection(stream, acceptor.clone(), router.clone()));
            }
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!("connection ended: {error}");
                }
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .map_err(io::Error::other)
}

/// Listens on `address`. `[::]` means all IPv4 and IPv6 addresses, or IPv4 only if IPv6 is missing.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Ready, or the reason why not.
pub type Readiness = Result<(), String>;

/// Serves `/healthz` and `/readyz` until dropped.
pub async fn probes(
    listener: TcpListener,
    readiness: watch::Receiver<Readiness>,
) -> io::Result<()> {
    let readyz = async move || match readiness.borrow().clone() {
        Ok(()) => (StatusCode::OK, "ok".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    };
    let router = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(readyz));
    axum::serve(listener, router).await
}

/// Serves `/metrics` over HTTP to anyone, until dropped.
pub async fn metrics(listener: TcpListener, metrics: Metrics) -> io::Result<()> {
    axum::serve(listener, metrics_router(metrics)).await
}

/// Serves `/metrics` over HTTPS to those whom Kubernetes allows to read that path, until dropped.
pub async fn guarded_metrics(
    listener: TcpListener,
    tls: Tls,
    metrics: Metrics,
    client: kube::Client,
) -> io::Result<()> {
    let guard = from_fn_with_state(client, crate::access::check);
    https(listener, tls, metrics_router(metrics).route_layer(guard)).await
}

fn metrics_router(metrics: Metrics) -> Router {
    let render = async move || ([(header::CONTENT_TYPE, METRICS_TEXT)], metrics.render());
    Router::new().route("/metrics", get(render))
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    #[tokio::test]
    async fn the_unspecified_address_listens_on_ipv4_and_ipv6() {
        let listener = listen((Ipv6Addr::UNSPECIFIED, 0).into()).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).await.is_ok();
        let ipv6 = has_ipv6.then_some(IpAddr::from(Ipv6Addr::LOCALHOST));
        for address in ipv6.into_iter().chain([Ipv4Addr::LOCALHOST.into()]) {
            TcpStream::connect((address, port)).await.unwrap();
            let (_, peer) = listener.accept().await.unwrap();
            assert_eq!(peer.ip().to_canonical(), address);
        }
    }
}
