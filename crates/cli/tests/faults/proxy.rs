//! A proxy between the manager and the API server. It describes each write, and can hold it, refuse it,
//! lose its answer, or delay a watch.

use std::collections::{BTreeSet, HashMap};
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use capz_sandbox::Sandbox;
use futures::stream;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use crate::point::{Fault, Point, Write};

/// How far a stale watch falls behind: several times the manager's quickest poll and first retry.
const LAG: Duration = Duration::from_millis(1500);

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;
/// Returns the point to inject at a write, if any. It is called before the write, and once it is stored.
pub(crate) type Chooser = Box<dyn Fn(&Write, bool) -> Option<Point> + Send>;

/// A write at which a fault is injected. The write is held until this is dropped.
pub(crate) struct Hit {
    pub(crate) point: Point,
    _hold: oneshot::Sender<()>,
}

/// The recorded writes and the planned fault of one namespace.
#[derive(Default)]
pub(crate) struct NamespaceState {
    /// The writes that were stored, except those of Events.
    pub(crate) writes: Vec<Write>,
    /// The writes that were sent, each with the number of the manager process that sent it.
    pub(crate) sent: Vec<(usize, String)>,
    /// The plurals of all kinds that were ever written.
    pub(crate) kinds: BTreeSet<String>,
    pub(crate) last_activity: Option<Instant>,
    /// A manager process that is about to be killed. Its writes are not forwarded.
    pub(crate) blocked_process: Option<usize>,
    pub(crate) trap: Option<(Chooser, oneshot::Sender<Hit>)>,
    /// How many of `writes` must be stored before the trap can trigger.
    pub(crate) min_writes: usize,
    /// How many had been stored at the last fault.
    pub(crate) injected_at: usize,
}

pub(crate) struct Proxy {
    pub(crate) port: u16,
    upstream: String,
    http: reqwest::Client,
    /// The number of the current manager process, which rises with each kill.
    process: AtomicUsize,
    last_activity: Mutex<Instant>,
    namespaces: Mutex<HashMap<String, Arc<Mutex<NamespaceState>>>>,
    /// A kind's plural, whether it lags or all the others do, and until when.
    lags: Mutex<Vec<(String, bool, Instant)>>,
}

impl Proxy {
    /// It holds no credential: the manager's own token is passed on.
    pub(crate) async fn start(sandbox: &Sandbox) -> Arc<Self> {
        let file = kube::config::Kubeconfig::read_from(sandbox.dir().join("kubeconfig"));
        let config = kube::Config::try_from(file.unwrap()).unwrap();
        let roots = config.root_cert.iter().flatten();
        let roots = roots.map(|der| reqwest::Certificate::from_der(der).unwrap());
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Arc::new(Self {
            port: listener.local_addr().unwrap().port(),
            upstream: format!("https://{}", config.cluster_url.authority().unwrap()),
            http: http.build().unwrap(),
            process: AtomicUsize::new(0),
            last_activity: Mutex::new(Instant::now()),
            namespaces: Mutex::default(),
            lags: Mutex::default(),
        });
        tokio::spawn(proxy.clone().serve(listener));
        proxy
    }

    pub(crate) fn namespace_state(&self, namespace: &str) -> Arc<Mutex<NamespaceState>> {
        let mut namespaces = self.namespaces.lock();
        namespaces.entry(namespace.to_owned()).or_default().clone()
    }

    pub(crate) fn process(&self) -> usize {
        self.process.load(Ordering::SeqCst)
    }

    pub(crate) fn note_activity(&self) {
        *self.last_activity.lock() = Instant::now();
    }

    /// For how long no run has had a write.
    pub(crate) fn silence(&self) -> Duration {
        self.last_activity.lock().elapsed()
    }

    pub(crate) fn note_kill(&self) {
        self.process.fetch_add(1, Ordering::SeqCst);
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (proxy, process) = (self.clone(), self.process());
            // An error closes the connection without an answer.
            let service = service_fn(move |request| proxy.clone().answer(request, process));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        process: usize,
    ) -> io::Result<Answer> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        head.headers.remove(HOST);
        let url = format!("{}{}", self.upstream, head.uri);
        let request = self.http.request(head.method.clone(), url);
        let request = request.headers(head.headers).body(body.clone());
        let send = async || request.send().await.map_err(io::Error::other);

        let path = head.uri.path();
        let in_namespace = path.split_once("/namespaces/");
        let target = in_namespace.and_then(|(_, rest)| rest.split_once('/'));
        let Some((namespace, resource)) = target.filter(|_| head.method != Method::GET) else {
            let is_watch = (head.uri.query()).is_some_and(|query| query.contains("watch=true"));
            let watched = path.rsplit('/').next().filter(|_| is_watch);
            return Ok(self.relay(send().await?, watched.map(str::to_owned)));
        };
        let state = self.namespace_state(namespace);
        if state.lock().blocked_process == Some(process) {
            return pending().await;
        }
        // Nothing reads an Event, so a kill before or after one equals a kill at the neighbouring write.
        if resource.starts_with("events") {
            return Ok(self.relay(send().await?, None));
        }

        let what = describe(&head.method, resource, &body);
        self.note_activity();
        let plural = resource.split('/').next().unwrap().to_owned();
        state.lock().kinds.insert(plural.clone());
        state.lock().sent.push((process, what.clone()));
        match trigger(&state, &what, false, process).await {
            Some(Fault::Throttled) => return Ok(refusal(429, "TooManyRequests")),
            Some(Fault::ServerError) => return Ok(refusal(500, "InternalError")),
            Some(fault @ (Fault::StaleKind | Fault::StaleOthers)) => {
                let lag = (plural, fault == Fault::StaleKind, Instant::now() + LAG);
                self.lags.lock().push(lag);
            }
            _ => {}
        }
        let answer = send().await?;
        if answer.status().is_success() && trigger(&state, &what, true, process).await.is_some() {
            return Err(io::Error::other("the answer is lost"));
        }
        Ok(self.relay(answer, None))
    }

    fn relay(self: Arc<Self>, answer: reqwest::Response, watched: Option<String>) -> Answer {
        let mut head = Response::builder().status(answer.status());
        for (name, value) in answer.headers() {
            head = head.header(name, value);
        }
        let chunks = stream::try_unfold(answer, move |mut answer| {
            let (proxy, watched) = (self.clone(), watched.clone());
            async move {
                let chunk = answer.chunk().await.map_err(io::Error::other)?;
                if let Some(end) = watched.and_then(|plural| proxy.end_of_lag(&plural)) {
                    sleep_until(end).await;
                }
                Ok(chunk.map(|chunk| (Frame::data(chunk), answer)))
            }
        });
        head.body(StreamBody::new(chunks).boxed_unsync()).unwrap()
    }

    fn end_of_lag(&self, plural: &str) -> Option<Instant> {
        let mut lags = self.lags.lock();
        lags.retain(|(.., end)| Instant::now() < *end);
        let own = lags
            .iter()
            .filter(|(kind, lags, _)| (kind == plural) == *lags);
        own.map(|(.., end)| *end).max()
    }
}

/// Triggers the trap if it matches this write, and returns once the write is released. It never returns
/// if the manager is to be killed at this write.
async fn trigger(
    state: &Mutex<NamespaceState>,
    what: &str,
    is_stored: bool,
    process: usize,
) -> Option<Fault> {
    let (hold, released) = oneshot::channel();
    let fault = {
        let mut state = state.lock();
        let write = Write::after(&state.writes, what);
        state.last_activity = Some(Instant::now());
        state.writes.extend(is_stored.then(|| write.clone()));
        let (choose, _) =
            (state.trap.as_ref()).filter(|_| state.writes.len() >= state.min_writes)?;
        let point = choose(&write, is_stored)?;
        state.injected_at = state.writes.len();
        let fault = point.fault;
        if fault.is_death() {
            state.blocked_process = Some(process);
        }
        let _ = state.trap.take()?.1.send(Hit { point, _hold: hold });
        fault
    };
    let _ = released.await;
    if state.lock().blocked_process == Some(process) {
        pending::<()>().await;
    }
    Some(fault)
}

/// As in `POST secrets/fern-ca`, or `PATCH azuremachines/first annotations,finalizers`.
fn describe(method: &Method, resource: &str, body: &[u8]) -> String {
    if *method == Method::DELETE || resource.ends_with("/status") {
        return format!("{method} {resource}");
    }
    let body: Value = serde_json::from_slice(body).unwrap();
    if *method == Method::POST {
        let name = body["metadata"]["name"].as_str().unwrap_or_default();
        return format!("POST {resource}/{name}");
    }
    let metadata = body["metadata"].as_object().into_iter().flatten();
    let fields = metadata.chain(body.as_object().into_iter().flatten());
    let addressing = [
        "apiVersion",
        "kind",
        "metadata",
        "name",
        "namespace",
        "resourceVersion",
        "uid",
    ];
    let set = fields
        .map(|(key, _)| key.as_str())
        .filter(|key| !addressing.contains(key));
    format!("{method} {resource} {}", Vec::from_iter(set).join(","))
}

fn refusal(code: u16, reason: &str) -> Answer {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": "the sweep refuses this write",
    });
    let body = Full::from(status.to_string()).map_err(|never| match never {});
    let head = Response::builder()
        .status(code)
        .header(CONTENT_TYPE, "application/json");
    head.body(body.boxed_unsync()).unwrap()
}
