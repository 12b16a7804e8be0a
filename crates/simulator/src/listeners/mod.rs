//! The two loopback listeners.
//!
//! One serves HTTPS, and acts as both the login host and the ARM host of the public cloud. The other
//! serves plain HTTP: the CONNECT proxy, the VM metadata service and the control endpoint.

mod tls;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub(crate) use tls::crypto;

use crate::folder::{Folder, Ports};
use crate::state::Shared;
use crate::wire::{Failure, Outcome, Reply, Request};
use crate::{Cloud, Error, control, entra};

/// ARM takes requests of up to 4 MB.
const LARGEST_REQUEST: usize = 4 << 20;
/// A direct edit may make a resource larger than any request could.
const LARGEST_COMMAND: usize = 64 << 20;

type HttpRequest = http::Request<Incoming>;
type HttpResponse = Response<Full<Bytes>>;

/// The host that a TLS client asked for.
#[derive(Clone, Copy)]
enum VirtualHost {
    Login(Cloud),
    Arm(Cloud),
    Loopback,
}

impl VirtualHost {
    fn named(authority: &str) -> Option<Self> {
        let host = authority.strip_suffix(":443")?;
        Cloud::ALL
            .into_iter()
            .flat_map(|cloud| {
                [
                    (cloud.login_host(), Self::Login(cloud)),
                    (cloud.arm_host(), Self::Arm(cloud)),
                ]
            })
            .find_map(|(name, virtual_host)| {
                name.eq_ignore_ascii_case(host).then_some(virtual_host)
            })
    }
}

pub(crate) struct Listeners {
    https: std::net::TcpListener,
    http: std::net::TcpListener,
    ports: Ports,
    tls: TlsAcceptor,
    authority: String,
}

impl Listeners {
    pub(crate) fn bind(folder: &Folder) -> Result<Self, Error> {
        // Stored poll URLs and running clients name the old ports, so those are tried first.
        let before = Ports::of(folder.path()).unwrap_or_default();
        let (https, https_port) = listen(before.https).map_err(Error::serve)?;
        let (http, http_port) = listen(before.http).map_err(Error::serve)?;
        let ports = Ports {
            https: https_port,
            http: http_port,
        };
        let (tls, authority) = tls::acceptor(folder)?;
        Ok(Self {
            https,
            http,
            ports,
            tls,
            authority,
        })
    }

    /// The certificate that clients must trust, as PEM.
    pub(crate) fn authority(&self) -> &str {
        &self.authority
    }

    pub(crate) fn ports(&self) -> Ports {
        self.ports
    }

    pub(crate) async fn serve(self, shared: &Arc<Shared>) -> io::Result<()> {
        let (https, http) = (
            TcpListener::from_std(self.https)?,
            TcpListener::from_std(self.http)?,
        );
        let server = Server {
            shared: Arc::clone(shared),
            tls: self.tls,
        };
        loop {
            tokio::select! {
                stream = accept(&https) => tokio::spawn(server.clone().secure(stream, VirtualHost::Loopback)),
                stream = accept(&http) => tokio::spawn(server.clone().plain(stream)),
            };
        }
    }
}

fn listen(preferred: u16) -> io::Result<(std::net::TcpListener, u16)> {
    let bind = |port| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = bind(preferred).or_else(|_| bind(0))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
        {
            Ok(stream) => return stream,
            Err(error) => {
                // Usually a temporary lack of file descriptors.
                tracing::warn!(%error, "the simulator could not accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

#[derive(Clone)]
struct Server {
    shared: Arc<Shared>,
    tls: TlsAcceptor,
}

impl Server {
    async fn secure(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        virtual_host: VirtualHost,
    ) {
        let served = async {
            let stream = TokioIo::new(self.tls.accept(stream).await?);
            let service = service_fn(|request| self.answer_secure(request, virtual_host));
            http1::Builder::new()
                .serve_connection(stream, service)
                .await
                .map_err(io::Error::other)
        };
        if let Err(error) = served.await {
            tracing::debug!(%error, "a TLS connection to the simulator broke");
        }
    }

    async fn plain(self, stream: TcpStream) {
        let service = service_fn(|request| async {
            io::Result::Ok(respond(self.answer_plain(request).await))
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        if let Err(error) = connection.with_upgrades().await {
            tracing::debug!(%error, "a connection to the simulator broke");
        }
    }

    /// An error closes the connection without an answer.
    async fn answer_secure(
        &self,
        request: HttpRequest,
        virtual_host: VirtualHost,
    ) -> io::Result<HttpResponse> {
        let (cloud, is_login) = match virtual_host {
            VirtualHost::Login(cloud) => (cloud, true),
            VirtualHost::Arm(cloud) => (cloud, false),
            VirtualHost::Loopback => (Cloud::Public, entra::serves(request.uri().path())),
        };
        let reply = match read(request, cloud, LARGEST_REQUEST).await {
            Err(failure) => Some(failure.into()),
            Ok(request) if is_login => Some(
                self.shared
                    .with(|state| state.entra.login(&request, &state.settings)),
            ),
            Ok(request) => self.shared.serve(&request).await,
        };
        reply
            .map(|reply| respond(Ok(reply)))
            .ok_or_else(|| io::Error::other("the answer was lost on purpose"))
    }

    async fn answer_plain(&self, request: HttpRequest) -> Outcome<Reply> {
        if let Some(authority) = request.uri().authority().map(ToString::to_string) {
            return self.proxy(request, authority);
        }
        let request = read(request, Cloud::Public, LARGEST_COMMAND).await?;
        match (&request.method, request.path.trim_end_matches('/')) {
            (&Method::POST, "/control") => Ok(control::serve(&self.shared, &request).await),
            (&Method::GET, "/metadata/identity/oauth2/token") => Ok(self
                .shared
                .with(|state| state.entra.managed_identity(&request, &state.settings))),
            (&Method::POST, "/tokenreviews") => {
                Ok(self.shared.with(|state| state.entra.review(&request)))
            }
            (method, path) => Err(Failure::not_simulated(format_args!(
                "{method} {path} over plain HTTP"
            ))),
        }
    }

    fn proxy(&self, request: HttpRequest, authority: String) -> Outcome<Reply> {
        let Some(virtual_host) =
            VirtualHost::named(&authority).filter(|_| request.method() == Method::CONNECT)
        else {
            // Anything before an @ is a credential, which must not be logged.
            let host = authority.rsplit('@').next().unwrap_or_default();
            tracing::warn!(host, "the simulator's proxy refused a host");
            self.shared
                .with(|state| state.refused_hosts.insert(host.to_owned()));
            let message = format!(
                "The simulator stands in for Azure's login and ARM hosts over HTTPS, not for {host}."
            );
            return Err(Failure::new(403, "HostRefused", message));
        };
        let server = self.clone();
        tokio::spawn(async move {
            if let Ok(tunnel) = hyper::upgrade::on(request).await {
                server.secure(TokioIo::new(tunnel), virtual_host).await;
            }
        });
        Ok(Reply::empty(200))
    }
}

async fn read(request: HttpRequest, cloud: Cloud, limit: usize) -> Outcome<Request> {
    let (parts, body) = request.into_parts();
    let body = Limited::new(body, limit).collect().await.map_err(|error| {
        Failure::gateway(
            413,
            "RequestEntityTooLarge",
            format!("The body could not be read within {limit} bytes: {error}."),
        )
    })?;
    let host = parts
        .headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or(cloud.arm_host());
    Ok(Request {
        cloud,
        origin: format!("https://{host}"),
        method: parts.method,
        path: parts.uri.path().to_owned(),
        query: parts.uri.query().unwrap_or_default().to_owned(),
        headers: parts.headers,
        body: body.to_bytes(),
    })
}

fn respond(reply: Outcome<Reply>) -> HttpResponse {
    let reply = reply.unwrap_or_else(Reply::from);
    let body = reply
        .body
        .as_ref()
        .map(|body| Bytes::from(body.to_string()));
    let mut response = Response::new(Full::new(body.unwrap_or_default()));
    *response.status_mut() =
        StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    if reply.body.is_some() {
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/json; charset=utf-8"),
        );
    }
    for (name, value) in reply.headers {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.append(name, value);
        }
    }
    response
}
