//! Requests to Resource Manager as one identity.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, HeaderName, IF_MATCH, IF_NONE_MATCH};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::{Position, Url};

use crate::azure::Shared;
use crate::budget::{self, Kind, RequestInfo, Turns};
use crate::error::{ArmErrorBody, secrets_in};
use crate::http::Response;
use crate::login::{Identity, Tokens};
use crate::operation::Verb;
use crate::{
    ArmId, Class, Cloud, Error, Operation, Precondition, Progress, Recorded, Token, registration,
};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const MAX_LIST_PAGES: usize = 1000;
const MAX_LIST_BYTES: usize = 64 << 20;

/// Acts as one identity in one cloud. Get one from [`Azure::client`](crate::Azure::client).
///
/// A write that ends in a timeout, a lost connection or a 5xx may still have been applied: read
/// before writing again.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) turns: Arc<Turns>,
}

struct Request<'a> {
    method: Method,
    /// Always from [`Cloud::resolve`], which ensures that the token goes only to Resource Manager.
    url: Url,
    id: &'a ArmId,
    resource_type: String,
    kind: Kind,
    body: Option<&'a Value>,
    precondition: Option<&'a Precondition>,
    /// Secrets to mask in the response's error message, in addition to those in `body`.
    secrets: &'a [&'a str],
}

impl<'a> Request<'a> {
    fn new(method: Method, url: Url, id: &'a ArmId) -> Self {
        let kind = match method {
            Method::GET => Kind::Read,
            Method::DELETE => Kind::Delete,
            _ => Kind::Write,
        };
        Self {
            method,
            url,
            id,
            resource_type: id.resource_type(),
            kind,
            body: None,
            precondition: None,
            secrets: &[],
        }
    }
}

impl Client {
    /// The cloud that this client talks to.
    pub fn cloud(&self) -> &Cloud {
        &self.identity.cloud
    }

    /// Reads a resource. `None` means that Azure said it, its parent or its group is not there.
    /// A subscription that is not there is an [error](Error::is_subscription_missing).
    pub async fn get(&self, id: &ArmId, api_version: &str) -> Result<Option<Value>, Error> {
        let request = Request::new(Method::GET, self.url(id, None, api_version)?, id);
        match self.send(&request).await {
            Ok(response) => match response.json()? {
                resource @ Value::Object(_) => Ok(Some(resource)),
                _ => Err(response.unreadable("is not a resource")),
            },
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Creates or replaces a resource.
    pub async fn put(
        &self,
        id: &ArmId,
        api_version: &str,
        body: &Value,
        precondition: Option<&Precondition>,
    ) -> Result<Progress, Error> {
        let mut request = Request::new(Method::PUT, self.url(id, None, api_version)?, id);
        request.body = Some(body);
        request.precondition = precondition;
        self.change(request, Verb::Write, api_version).await
    }

    /// Changes part of a resource.
    pub async fn patch(
        &self,
        id: &ArmId,
        api_version: &str,
        body: &Value,
        precondition: Option<&Precondition>,
    ) -> Result<Progress, Error> {
        let mut request = Request::new(Method::PATCH, self.url(id, None, api_version)?, id);
        request.body = Some(body);
        request.precondition = precondition;
        self.change(request, Verb::Write, api_version).await
    }

    /// Deletes a resource. If it does not exist, the result is [`Progress::Done`].
    pub async fn delete(&self, id: &ArmId, api_version: &str) -> Result<Progress, Error> {
        self.delete_with(id, api_version, &[]).await
    }

    /// Like [`Client::delete`], with parameters such as `forceDeletion`.
    pub async fn delete_with(
        &self,
        id: &ArmId,
        api_version: &str,
        query: &[(&str, &str)],
    ) -> Result<Progress, Error> {
        let mut url = self.url(id, None, api_version)?;
        url.query_pairs_mut().extend_pairs(query);
        let request = Request::new(Method::DELETE, url, id);
        match self.change(request, Verb::Delete, api_version).await {
            Err(error) if error.is_not_found() => Ok(Progress::Done),
            progress => progress,
        }
    }

    /// Calls an action that answers at once, such as `listClusterAdminCredential`.
    pub async fn post(&self, id: &ArmId, action: &str, api_version: &str) -> Result<Value, Error> {
        let request = Request::new(Method::POST, self.url(id, Some(action), api_version)?, id);
        let response = self.send(&request).await?;
        if response.status == StatusCode::ACCEPTED {
            return Err(response.unreadable("begins an operation where a result was expected"));
        }
        response.json()
    }

    /// Begins an action that takes time, such as `deleteMachines`.
    pub async fn start(
        &self,
        id: &ArmId,
        action: &str,
        api_version: &str,
        body: Option<&Value>,
    ) -> Result<Progress, Error> {
        let mut request = Request::new(Method::POST, self.url(id, Some(action), api_version)?, id);
        request.body = body;
        self.change(request, Verb::Action, api_version).await
    }

    /// Asks once how an operation is doing. Of its errors, only a [failed](Error::is_operation_failed)
    /// and a [lost](Error::is_operation_lost) operation end the polling.
    pub async fn poll(&self, operation: &Operation) -> Result<Progress, Error> {
        self.poll_write(operation, &Value::Null).await
    }

    /// Like [`Client::poll`], but masks the secrets of `body`, which started the operation.
    pub async fn poll_write(&self, operation: &Operation, body: &Value) -> Result<Progress, Error> {
        let secrets = secrets_in(body);
        let mut request = Request::new(Method::GET, operation.url(self.cloud())?, operation.id());
        request.kind = Kind::Poll;
        request.secrets = &secrets;
        match self.send(&request).await {
            Ok(response) => operation.on_poll_response(self.cloud(), &response, &secrets),
            Err(error) => operation.on_poll_error(error),
        }
    }

    /// Reads every page of a collection under `scope`, such as `agentPools` or
    /// `providers/Microsoft.Compute/skus`. `query` adds parameters such as `$filter`.
    /// The result is whole, or an error.
    pub async fn list(
        &self,
        scope: &ArmId,
        collection: &str,
        api_version: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        self.list_pages(scope, collection, api_version, query, |page| {
            items.extend(page)
        })
        .await?;
        Ok(items)
    }

    /// Like [`Client::list`], but hands over each page as it arrives, so that a long list is never held
    /// whole. After an error, the pages so far are only a part of the list.
    pub async fn list_pages(
        &self,
        scope: &ArmId,
        collection: &str,
        api_version: &str,
        query: &[(&str, &str)],
        mut take: impl FnMut(Vec<Value>),
    ) -> Result<(), Error> {
        let mut url = self.url(scope, Some(collection), api_version)?;
        url.query_pairs_mut().extend_pairs(query);
        let mut request = Request::new(Method::GET, url, scope);
        if let Ok(item) = ArmId::parse(&format!("{scope}/{collection}/item")) {
            request.resource_type = item.resource_type();
        }

        let (mut visited, mut bytes) = (HashSet::new(), 0);
        while visited.insert(request.url.clone()) {
            let response = self.send(&request).await?;
            let mut page = response.json()?;
            // AKS has its Kubernetes versions under another key.
            let key = if page["values"].is_array() {
                "values"
            } else {
                "value"
            };
            let Some(Value::Array(values)) = page.get_mut(key) else {
                return Err(response.unreadable("is not a list"));
            };
            take(std::mem::take(values));
            let Some(next) = page["nextLink"].as_str().filter(|link| !link.is_empty()) else {
                return Ok(());
            };
            bytes += response.body.len();
            if visited.len() == MAX_LIST_PAGES || bytes > MAX_LIST_BYTES {
                let message = format!("the list of {collection} does not end");
                return Err(Error::too_large(&message));
            }
            let endpoint = self.cloud().resource_manager();
            request.url = self.cloud().resolve(next).ok_or_else(|| {
                response.unreadable(&format!("has a next page that is not at {endpoint}"))
            })?;
        }
        let message = format!("the pages of {collection} lead in a circle");
        Err(Error::unreadable(&message))
    }

    /// A token for `scope`, such as `<application ID>/.default`. To keep a copy fresh, ask again at
    /// [`Token::renew_at`].
    pub async fn token(&self, scope: &str) -> Result<Token, Error> {
        let sign_in = || self.shared.authenticator.sign_in(&self.identity, scope);
        self.tokens.get(scope, sign_in).await
    }

    fn url(&self, id: &ArmId, below: Option<&str>, api_version: &str) -> Result<Url, Error> {
        let mut path = id.to_string();
        for segment in below.into_iter().flat_map(|below| below.split('/')) {
            path.extend(["/", capz_arm_types::segment(segment)?]);
        }
        let path = utf8_percent_encode(&path, ESCAPED_IN_PATH).to_string();
        let no_address = || Error::invalid_request(&format!("{id} has no address"));
        let mut url = self.cloud().resolve(&path).ok_or_else(no_address)?;
        url.query_pairs_mut()
            .append_pair("api-version", api_version);
        Ok(url)
    }

    /// Sends a request that may begin a long-running operation.
    async fn change(
        &self,
        request: Request<'_>,
        verb: Verb,
        api_version: &str,
    ) -> Result<Progress, Error> {
        let resource = self.url(request.id, None, api_version)?;
        let response = self.send(&request).await?;
        Operation::begin(self.cloud(), request.id, resource, verb, &response)
    }

    /// Sends `request`, and registers a resource provider if the request failed for lack of it.
    async fn send(&self, request: &Request<'_>) -> Result<Response, Error> {
        let (error, error_body) = match self.exchange(request).await? {
            Outcome::Accepted(response) => return Ok(response),
            Outcome::Refused(error, error_body) => (error, error_body),
        };
        let info = self.request_info(request);
        // An unregistered provider has no resources, so "not found" settles a read or a delete.
        let needed =
            request.kind == Kind::Write || (request.kind != Kind::Poll && !error.is_not_found());
        if needed
            && let Some(registrations) = &self.shared.registrations
            && let Some(namespace) = registration::missing_provider(&error_body, &info)
        {
            let register = self.register(request.id, namespace);
            return Err(registrations
                .ensure(&self.identity, info, namespace, register)
                .await);
        }
        Err(error)
    }

    async fn register(&self, id: &ArmId, namespace: &str) -> Result<(), Error> {
        let subscription = ArmId::of_subscription(id.subscription())?;
        let action = format!("providers/{namespace}/register");
        let url = self.url(&subscription, Some(&action), registration::API_VERSION)?;
        let request = Request::new(Method::POST, url, &subscription);
        match self.exchange(&request).await? {
            Outcome::Accepted(_) => Ok(()),
            Outcome::Refused(error, _) => Err(error),
        }
    }

    /// One round trip, with the token cache and the budget kept up to date.
    async fn exchange(&self, request: &Request<'_>) -> Result<Outcome, Error> {
        let Shared { http, budget, .. } = &*self.shared;
        let scope = self.cloud().scope();
        let token = self.token(&scope).await?;
        let bearer = token.secret.expose_str().unwrap_or_default();
        // Check the budget after the login, since throttling may have begun in the meantime.
        let info = self.request_info(request);
        let pause = budget.admit(info, &self.turns, Instant::now())?;
        // A change must follow at once on what its caller has checked, so it borrows instead.
        if !pause.is_zero() && request.method == Method::GET {
            tokio::time::sleep(pause).await;
        }

        let mut builder = http
            .request(request.method.clone(), request.url.clone())
            .bearer_auth(bearer)
            .header(ACCEPT, "application/json");
        if let Some(body) = request.body {
            builder = builder.json(body);
        } else if request.method == Method::POST {
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        builder = match request.precondition {
            Some(Precondition::Unchanged(etag)) => builder.header(IF_MATCH, etag),
            Some(Precondition::Absent) => builder.header(IF_NONE_MATCH, "*"),
            None => builder,
        };
        let response = http.send(builder, &request.resource_type).await?;
        budget.record(info, &response, Instant::now());
        if let Some(recorder) = &self.shared.recorder {
            let headers = response.headers.keys().map(HeaderName::as_str);
            recorder(Recorded {
                id: request.id,
                method: request.method.as_str(),
                url: &request.url[Position::BeforePath..],
                precondition: request.precondition,
                request: request.body,
                status: response.status.as_u16(),
                headers: headers
                    .filter_map(|name| Some((name, response.header(name)?)))
                    .collect(),
                response: response.json().unwrap_or_default(),
            });
        }
        if response.status.is_success() {
            return Ok(Outcome::Accepted(response));
        }

        if response.status == StatusCode::UNAUTHORIZED {
            self.tokens.rejected(&scope, &token);
        }
        let mut secrets = request.body.map(secrets_in).unwrap_or_default();
        secrets.extend(request.secrets);
        secrets.push(bearer);
        let error_body = ArmErrorBody::from_response(&response);
        let mut error = error_body.refusal(&response, &secrets);
        if error.class() == Class::Throttled {
            error = budget.hold(info, &error_body, error, Instant::now());
        }
        Ok(Outcome::Refused(error, error_body))
    }

    fn request_info<'a>(&'a self, request: &'a Request<'_>) -> RequestInfo<'a> {
        RequestInfo {
            cloud: self.cloud(),
            client_id: &self.identity.credential.client_id,
            id: request.id,
            resource_type: &request.resource_type,
            kind: request.kind,
            is_action: request.method == Method::POST,
            is_drift_check: budget::is_drift_check(),
        }
    }
}

enum Outcome {
    Accepted(Response),
    Refused(Error, ArmErrorBody),
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.identity).finish()
    }
}
