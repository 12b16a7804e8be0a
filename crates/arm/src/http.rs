//! The HTTP layer: sends one request with limits on time and size, and reads the headers of the response.

use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, RequestBuilder, StatusCode};
use serde_json::Value;
use tracing::field::Empty;

use crate::idle::IDLE_LIMIT;
use crate::{Class, Error, Options};

/// Twice the largest response that Resource Manager allows a provider to send.
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Three times the longest wait that Azure documents. The cap keeps one bad header from blocking a
/// subscription indefinitely, and a wait from outliving the `IdleMap` entry that records it.
const MAX_RETRY_AFTER: Duration = IDLE_LIMIT;

/// How to reach Entra and Resource Manager. Managed identity never uses a proxy.
#[derive(Clone, Default)]
pub enum Proxy {
    /// As `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    #[default]
    FromEnvironment,
    /// Without a proxy, whatever the environment says.
    Direct,
    /// Through the proxy at `url`, except for the hosts in `no_proxy`, a list in `NO_PROXY` syntax.
    Url { url: String, no_proxy: String },
}

/// A request that was sent, as reported to an [`Observer`].
#[derive(Clone, Copy, Debug)]
pub struct Exchange<'a> {
    /// The ARM type that the request was about, or `login` for a token request.
    pub resource_type: &'a str,
    /// The HTTP method.
    pub method: &'a str,
    /// The HTTP status, if a whole response came.
    pub status: Option<u16>,
    /// The time until the last byte, or until the failure.
    pub duration: Duration,
    /// The subscription in the request's path, or nothing.
    pub subscription: &'a str,
    /// Azure's count of the `reads`, `writes` or `deletes` that the subscription has left.
    pub remaining: Option<(&'static str, u32)>,
}

/// Called after each request, on the task that made it.
pub type Observer = Arc<dyn Fn(&Exchange<'_>) + Send + Sync>;

/// Returns whether this process may still send requests. A leader that has lost its Lease may not.
pub type Permit = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Http {
    client: reqwest::Client,
    observer: Option<Observer>,
    permit: Option<Permit>,
    parent_span: fn() -> tracing::Span,
}

impl Http {
    /// For Entra and Resource Manager.
    pub(crate) fn remote(options: &Options) -> Result<Self, Error> {
        let roots = Certificate::from_pem_bundle(&options.extra_roots).map_err(unusable)?;
        let builder = reqwest::Client::builder()
            .https_only(true)
            .tls_certs_merge(roots);
        let builder = match &options.proxy {
            Proxy::FromEnvironment => builder,
            Proxy::Direct => builder.no_proxy(),
            Proxy::Url { url, no_proxy } => {
                let proxy = reqwest::Proxy::all(url).map_err(unusable)?;
                builder.proxy(proxy.no_proxy(reqwest::NoProxy::from_string(no_proxy)))
            }
        };
        Self::build(builder, options)
    }

    /// For the metadata service, which speaks plain HTTP and answers only its own machine.
    pub(crate) fn link_local(options: &Options) -> Result<Self, Error> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        Self::build(builder, options)
    }

    fn build(builder: reqwest::ClientBuilder, options: &Options) -> Result<Self, Error> {
        // This fails only if a crypto provider is already installed, which is fine.
        #[expect(
            deprecated,
            reason = "the alternative, aws-lc, needs more build tools than a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Operators and Microsoft's support pick out CAPZ's traffic by the first product name.
        let version = env!("CARGO_PKG_VERSION");
        let user_agent = format!(
            "cluster-api-provider-azure/{version} capz-rs/{version} {}",
            options.user_agent_suffix
        );
        let client = builder
            .user_agent(user_agent.trim_end())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(options.timeout)
            .build()
            .map_err(unusable)?;
        Ok(Self {
            client,
            observer: options.observer.clone(),
            permit: options.permit.clone(),
            parent_span: options.parent_span,
        })
    }

    pub(crate) fn request(&self, method: reqwest::Method, url: url::Url) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends `request` once. Any HTTP status is `Ok`; only the lack of a response is an error.
    pub(crate) async fn send(
        &self,
        request: RequestBuilder,
        resource_type: &str,
    ) -> Result<Response, Error> {
        let request = request
            .build()
            .map_err(|error| Error::invalid_request(&causes(error)))?;
        if self.permit.as_ref().is_some_and(|permit| !permit()) {
            std::future::pending::<()>().await;
        }
        // Traces and logs get only the path, because the query of a poll URL is signed.
        let (method, path) = (request.method().clone(), request.url().path().to_owned());
        let span = tracing::info_span!(
            target: "trace",
            parent: &(self.parent_span)(),
            "request",
            otel.name = format!("{method} {resource_type}"),
            otel.kind = "client",
            url.path = path,
            http.response.status_code = Empty,
            az.correlation_request_id = Empty,
        );
        let started = Instant::now();
        let response = self.receive(request).await;
        let received = response.as_ref().ok();
        let status = received.map(|response| response.status.as_u16());
        let request_id = received.and_then(|it| it.header("x-ms-correlation-request-id"));
        span.record("http.response.status_code", status.map(i64::from));
        span.record("az.correlation_request_id", request_id);
        let left = |bucket| Some((bucket, received?.remaining(bucket)?));
        let subscription = path.strip_prefix("/subscriptions/").unwrap_or_default();
        let exchange = Exchange {
            resource_type,
            method: method.as_str(),
            status,
            duration: started.elapsed(),
            subscription: subscription.split('/').next().unwrap_or_default(),
            remaining: ["reads", "writes", "deletes"].into_iter().find_map(left),
        };
        tracing::debug!(?exchange, "Azure request");
        if let Some(observer) = &self.observer {
            observer(&exchange);
        }
        response
    }

    async fn receive(&self, request: reqwest::Request) -> Result<Response, Error> {
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let failed = |error| transport_error(&host, error);
        let mut response = self.client.execute(request).await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                return Err(Error::too_large(&format!(
                    "{host} answered with more than {} MiB",
                    MAX_RESPONSE_BYTES >> 20
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }
}

pub(crate) struct Response {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let value = self.headers.get(name)?.to_str().ok()?.trim();
        (!value.is_empty()).then_some(value)
    }

    /// The body; `null` if there is none.
    pub(crate) fn json(&self) -> Result<Value, Error> {
        let body = self
            .body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.body);
        if body.trim_ascii().is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_slice(body).map_err(|_| self.unreadable("is not JSON"))
    }

    /// The error for a response that breaks the protocol. It does not quote the body.
    pub(crate) fn unreadable(&self, problem: &str) -> Error {
        let message = format!("the answer (HTTP {}) {problem}", self.status.as_u16());
        Error::unreadable(&message).with_status(self.status)
    }

    /// What Azure says is left in one of the subscription's buckets.
    pub(crate) fn remaining(&self, bucket: &str) -> Option<u32> {
        let name = |scope| format!("x-ms-ratelimit-remaining-subscription-{scope}{bucket}");
        let count = |scope| self.header(&name(scope))?.parse().ok();
        ["", "global-"].into_iter().filter_map(count).min()
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let millis = |name| self.header(name)?.parse().ok().map(Duration::from_millis);
        let seconds_or_date = || {
            let value = self.header("retry-after")?;
            if let Ok(seconds) = value.parse() {
                return Some(Duration::from_secs(seconds));
            }
            let date = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
            let wait = date.duration_since(Timestamp::now());
            Some(wait.try_into().unwrap_or_default())
        };
        let wait = millis("retry-after-ms").or_else(|| millis("x-ms-retry-after-ms"));
        let wait = wait.or_else(seconds_or_date)?;
        Some(wait.min(MAX_RETRY_AFTER))
    }
}

fn transport_error(host: &str, error: reqwest::Error) -> Error {
    let remedy = "if this lasts, check DNS, firewalls, HTTPS_PROXY and SSL_CERT_FILE";
    if error.is_timeout() {
        let message = format!("{host} did not answer in time");
        return Error::new(Class::RetrySoon, "RequestTimedOut", &message, remedy);
    }
    let message = format!("no answer from {host}: {}", causes(error));
    Error::new(Class::RetrySoon, "ConnectionFailed", &message, remedy)
}

fn unusable(error: reqwest::Error) -> Error {
    Error::misconfigured(
        "InvalidHttpSettings",
        &format!("cannot set up the HTTP client: {}", causes(error)),
        "check the proxy, the CA certificates (SSL_CERT_FILE) and the user agent suffix",
    )
}

/// The chain of causes, without the URL, which may be signed.
fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |&cause| cause.source())
        .fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

#[cfg(test)]
impl Response {
    pub(crate) fn of(status: u16, headers: &[(&'static str, &str)], body: impl ToString) -> Self {
        let name = reqwest::header::HeaderName::from_static;
        Self {
            status: StatusCode::from_u16(status).unwrap(),
            headers: headers
                .iter()
                .map(|(key, value)| (name(key), value.parse().unwrap()))
                .collect(),
            body: body.to_string().into_bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_every_form_and_bounded() {
        let wait = |headers| Response::of(429, headers, "").retry_after();
        assert_eq!(
            wait(&[("retry-after", "1200")]),
            Some(Duration::from_secs(1200))
        );
        assert_eq!(
            wait(&[("retry-after", "9"), ("x-ms-retry-after-ms", "250")]),
            Some(Duration::from_millis(250))
        );
        assert_eq!(
            wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]),
            Some(Duration::ZERO)
        );
        assert_eq!(
            wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]),
            Some(MAX_RETRY_AFTER)
        );
        assert_eq!(
            wait(&[("retry-after", "18446744073709551615")]),
            Some(MAX_RETRY_AFTER)
        );
        assert_eq!(wait(&[("retry-after", "-1")]), None);
    }
}
