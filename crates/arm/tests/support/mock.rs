//! A scripted stand-in for every host that the client may call.
//!
//! It is reached as a proxy and ends every tunnel itself, so whichever host a request names, the
//! request stays on loopback and is on record.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Response};
use capz_arm::{Azure, Client, Cloud, Credential, Login, Options, Proxy};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls_pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use url::Url;

const HOSTS: [&str; 10] = [
    "127.0.0.1",
    "arm.test",
    "login.test",
    "other.test",
    "login.microsoftonline.com",
    "login.microsoftonline.us",
    "login.chinacloudapi.cn",
    "management.azure.com",
    "management.usgovcloudapi.net",
    "management.chinacloudapi.cn",
];

/// One scripted response.
#[derive(Clone, Default)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: String,
    /// The request is taken, and never answered.
    pub(crate) withheld: bool,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            body: body.to_string(),
            ..Self::default()
        }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub(crate) struct ReceivedRequest {
    pub(crate) method: String,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

/// The requests of one kind: the responses still to give, and what has come so far.
#[derive(Default)]
pub(crate) struct Script {
    replies: Mutex<VecDeque<Reply>>,
    seen: Mutex<Vec<ReceivedRequest>>,
}

impl Script {
    pub(crate) fn push(&self, reply: Reply) {
        self.replies.lock().push_back(reply);
    }

    pub(crate) fn seen(&self) -> Vec<ReceivedRequest> {
        self.seen.lock().clone()
    }

    pub(crate) fn last(&self) -> ReceivedRequest {
        self.seen
            .lock()
            .last()
            .expect("no request has come")
            .clone()
    }
}

pub(crate) struct MockAzure {
    /// Token requests. Beyond the script, the nth gets `token-<n>`.
    pub(crate) logins: Script,
    /// All other requests. Beyond the script, they get 200 and `{}`.
    pub(crate) arm: Script,
    pub(crate) proxy: String,
    pub(crate) metadata: String,
    pub(crate) root: String,
}

impl MockAzure {
    pub(crate) async fn start() -> Arc<Self> {
        let identity = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "the workspace builds with ring alone")]
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::ring::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
        let tls = TlsAcceptor::from(Arc::new(tls));

        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let metadata = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Arc::new(Self {
            logins: Script::default(),
            arm: Script::default(),
            proxy: format!("http://{}", proxy.local_addr().unwrap()),
            metadata: format!("http://{}", metadata.local_addr().unwrap()),
            root: identity.cert.pem(),
        });
        let router = Router::new().fallback(answer).with_state(mock.clone());
        tokio::spawn(axum::serve(metadata, router.clone()).into_future());
        tokio::spawn(async move {
            while let Ok((stream, _)) = proxy.accept().await {
                tokio::spawn(tunnel(stream, tls.clone(), router.clone()));
            }
        });
        mock
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            proxy: Proxy::Url {
                url: self.proxy.clone(),
                no_proxy: String::new(),
            },
            extra_roots: self.root.clone().into(),
            managed_identity_host: Some(self.metadata.clone()),
            ..Options::default()
        }
    }

    pub(crate) fn azure(&self) -> Azure {
        Azure::new(self.options()).unwrap()
    }

    /// A client that shares nothing with any other, as after a restart.
    pub(crate) fn client_in(&self, cloud: &Cloud) -> Client {
        self.azure()
            .client(
                cloud,
                &credential(Login::ClientSecret("first-secret".into())),
            )
            .unwrap()
    }
}

pub(crate) fn credential(login: Login) -> Credential {
    Credential {
        tenant_id: "tenant".into(),
        client_id: "app".into(),
        login,
    }
}

async fn tunnel(mut stream: TcpStream, tls: TlsAcceptor, router: Router) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    http1::Builder::new()
        .serve_connection(stream, TowerToHyperService::new(router))
        .await
        .map_err(std::io::Error::other)
}

async fn answer(State(mock): State<Arc<MockAzure>>, request: Request) -> Response<Body> {
    let (head, body) = request.into_parts();
    let seen = ReceivedRequest {
        method: head.method.to_string(),
        url: format!(
            "https://{}{}",
            head.headers["host"].to_str().unwrap(),
            head.uri
        )
        .parse()
        .unwrap(),
        headers: head.headers,
        body: to_bytes(body, usize::MAX).await.unwrap().into(),
    };
    let is_login = seen.url.path().contains("/oauth2/");
    let script = if is_login { &mock.logins } else { &mock.arm };
    let number = {
        let mut log = script.seen.lock();
        log.push(seen);
        log.len()
    };
    let reply = script.replies.lock().pop_front();
    let reply =
        reply.unwrap_or_else(|| Reply::new(200, if is_login { token(number) } else { json!({}) }));
    if reply.withheld {
        std::future::pending::<()>().await;
    }
    let response = Response::builder().status(reply.status);
    let response = reply
        .headers
        .iter()
        .fold(response, |response, (name, value)| {
            response.header(name, value)
        });
    response.body(reply.body.into()).unwrap()
}

/// Serves as Entra's response and as the metadata service's.
fn token(number: usize) -> Value {
    json!({
        "access_token": format!("token-{number}"),
        "token_type": "Bearer",
        "resource": "any",
        "expires_in": 3600,
        "expires_on": (jiff::Timestamp::now().as_second() + 3600).to_string(),
    })
}
