//! Poll URLs, and each provider's way of answering them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::operation::{Operation, OperationFault, Verb};
use super::{Arm, RequestContext};
use crate::Latency;
use crate::digest::fingerprint;
use crate::id::Id;
use crate::json::Json;
use crate::kinds::Provider;
use crate::wire::{Failure, Outcome, Reply};

const COLLECTIONS: [&str; 5] = [
    "operations",
    "operationResults",
    "DiskOperations",
    "privateDnsOperationStatuses",
    "privateDnsOperationResults",
];

pub(super) fn is_poll(id: &Id) -> bool {
    COLLECTIONS
        .iter()
        .any(|collection| collection.eq_ignore_ascii_case(id.collection()))
}

/// The two URLs of an operation.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// `Azure-AsyncOperation`: the body tells the status.
    Status,
    /// `Location`: the HTTP status code tells the status.
    Result,
}

impl Operation {
    fn url(&self, link: Link, ctx: &RequestContext) -> String {
        let subscription = self.target.subscription().unwrap_or_default();
        let namespace = self.kind.name.split('/').next().unwrap_or_default();
        let region = subscription.provided(&format!("{namespace}/locations"), &self.region);
        let version = ctx.caller.api_version.as_str();
        let choose = |status, result| if link == Link::Status { status } else { result };
        let (scope, collection, version) = match self.kind.provider {
            Provider::Groups => (subscription, "operationresults", version),
            Provider::Dns => {
                let scope = self
                    .target
                    .group()
                    .unwrap_or_default()
                    .child("providers", namespace);
                (
                    scope,
                    choose("privateDnsOperationStatuses", "privateDnsOperationResults"),
                    version,
                )
            }
            Provider::Compute => (region, "operations", version),
            Provider::Disks => (region, "DiskOperations", version),
            Provider::Aks => (
                region,
                choose("operations", "operationresults"),
                "2025-03-01",
            ),
            Provider::Fleet => (
                region,
                choose("operations", "operationresults"),
                "2016-03-30",
            ),
            Provider::Extensions => (self.target.clone(), "operations", version),
            _ => (region, choose("operations", "operationResults"), version),
        };
        let monitor = if link == Link::Result && !collection.ends_with("esults") {
            "monitor=true&"
        } else {
            ""
        };
        let path = scope.child(collection, &self.name).url_path();
        format!(
            "{}{path}?{monitor}api-version={version}&{}",
            ctx.request.origin,
            self.signature()
        )
    }

    /// The signature parameters of a poll URL. They are as long as Azure's, to catch a client that
    /// truncates or rebuilds the URL.
    fn signature(&self) -> String {
        let seal = fingerprint(&self.name);
        format!(
            "t={}&c={}&s={}&h={seal}",
            self.started.as_microsecond(),
            seal.repeat(40),
            seal.repeat(5)
        )
    }

    /// The `status` of a running operation. For AKS it is free text.
    fn progress(&self) -> &'static str {
        let stages: &[_] = match (self.kind.provider, self.verb) {
            (Provider::Extensions, Verb::Delete) => &["Deleting"],
            (Provider::Extensions, _) => &["Creating"],
            (Provider::Aks, Verb::Create) if self.target.is_nested() => &[
                "CreatingAgentPool",
                "CreatingAgentPool: 0/1 nodes completed",
            ],
            (Provider::Aks, Verb::Create) => &[
                "InProgress",
                "ProvisioningControlPlane",
                "CreatingAgentPools: 0/1 nodes completed",
            ],
            (Provider::Aks, Verb::Update) if !self.target.is_nested() => {
                &["InProgress", "ProvisioningControlPlane", "ReconcilingDNS"]
            }
            _ => &["InProgress"],
        };
        nth_or_last(stages, self.polls).unwrap_or_default()
    }
}

fn nth_or_last<T: Copy>(items: &[T], index: usize) -> Option<T> {
    items.get(index).or(items.last()).copied()
}

impl Arm {
    /// Adds the headers that tell a client how to follow an operation.
    pub(super) fn add_operation_headers(
        &self,
        reply: Reply,
        operation: Option<String>,
        ctx: &RequestContext,
    ) -> Reply {
        let Some(operation) = operation.and_then(|name| self.operations.get(&name)) else {
            return reply;
        };
        let location = match (operation.kind.provider, reply.status) {
            // Azure names one of its own internal hosts here, which no client should follow.
            (Provider::Extensions, 201) => Some(format!(
                "https://{}.rp.kubernetesconfiguration.azure.com{}",
                self.region_of(operation),
                operation.target.url_path()
            )),
            (Provider::Extensions, _) => None,
            (_, status) => (status == 202).then(|| operation.url(Link::Result, ctx)),
        };
        let status =
            (operation.kind.provider != Provider::Groups).then(|| operation.url(Link::Status, ctx));
        reply
            .header("azure-asyncoperation", status)
            .header("location", location)
            .header(
                "retry-after",
                self.retry_after(operation, operation.retry_after),
            )
    }

    fn region_of(&self, operation: &Operation) -> &str {
        self.store
            .get(&operation.target.parent())
            .map_or("", |parent| parent.body.text("location"))
    }

    /// The `Retry-After` that Azure would send. With a fixed latency, it is capped at the time left.
    pub(super) fn retry_after(&self, operation: &Operation, recorded: Option<u64>) -> Option<u64> {
        if self.latency == Latency::Recorded {
            return recorded;
        }
        let left = Timestamp::now()
            .duration_until(operation.due)
            .as_secs_f64()
            .ceil() as u64;
        // A held or blocked operation has no known end, and 0 would make the client poll in a busy
        // loop.
        let is_open_ended =
            operation.waiting || matches!(operation.operation_fault, OperationFault::Hold(_));
        recorded.map(|seconds| seconds.min(left.max(u64::from(is_open_ended))))
    }

    pub(super) fn poll(&mut self, ctx: &RequestContext) -> Outcome<Reply> {
        let name = ctx.id.name();
        let unknown = || {
            Failure::new(
                404,
                "NotFound",
                format!("The operation '{name}' was not found."),
            )
        };
        let operation = self.operations.get(name).ok_or_else(unknown)?;
        for (parameter, value) in url::form_urlencoded::parse(operation.signature().as_bytes()) {
            if ctx.request.parameter(&parameter).as_deref() != Some(&*value) {
                return Err(Failure::gateway(
                    400,
                    "InvalidSignature",
                    "Poll the URL exactly as it was given.",
                ));
            }
        }
        let is_result =
            ctx.id.collection().ends_with("esults") || ctx.request.parameter("monitor").is_some();
        let reply = self.report(
            operation,
            if is_result {
                Link::Result
            } else {
                Link::Status
            },
            ctx,
        );
        self.operations.count_poll(name);
        reply
    }

    fn report(&self, operation: &Operation, link: Link, ctx: &RequestContext) -> Outcome<Reply> {
        let provider = operation.kind.provider;
        let resource = || {
            self.store
                .get(&operation.target)
                .map(|stored| self.render(stored, &ctx.caller.api_version))
        };
        let Some(ending) = &operation.ending else {
            let wait = operation
                .retry_after
                .and(nth_or_last(operation.kind.poll_waits, operation.polls));
            let reply = match (link, provider) {
                // Azure sometimes leaves the URL out, and the client must keep the old one.
                (Link::Result, Provider::Groups) if operation.polls == 0 => Reply::empty(202),
                (Link::Result, _) => {
                    Reply::empty(202).header("location", Some(operation.url(link, ctx)))
                }
                (Link::Status, Provider::Dns) => Reply::json(202, status_body(operation, ctx))
                    .header("azure-asyncoperation", Some(operation.url(link, ctx)))
                    .header("location", Some(operation.url(Link::Result, ctx))),
                (Link::Status, _) => Reply::json(200, status_body(operation, ctx)),
            };
            return Ok(reply.header("retry-after", self.retry_after(operation, wait)));
        };
        match (link, &ending.error) {
            (Link::Result, Some((code, message))) => Err(Failure::new(409, code, message)),
            (Link::Result, None) if matches!(provider, Provider::Aks | Provider::Fleet) => {
                Ok(Reply::empty(204))
            }
            (Link::Result, None) => Ok(Reply {
                body: resource().filter(|_| operation.verb != Verb::Delete),
                ..Reply::empty(200)
            }),
            (Link::Status, error) => {
                let mut body = status_body(operation, ctx);
                if let Some(disk) =
                    resource().filter(|_| provider == Provider::Disks && error.is_none())
                {
                    body.set("properties.output", disk);
                }
                Ok(Reply::json(200, body))
            }
        }
    }
}

fn status_body(operation: &Operation, ctx: &RequestContext) -> Value {
    let (provider, ending) = (operation.kind.provider, operation.ending.as_ref());
    let mut body = json!({"status": ending.map_or(operation.progress(), |ending| &ending.status)});
    match provider {
        Provider::Network | Provider::Dns => {}
        Provider::Extensions => body.fill(json!({"id": ctx.id.as_str(), "name": operation.name})),
        _ => body.fill(json!({"name": operation.name, "startTime": operation.started, "endTime": ending.map(|ending| ending.time)})),
    }
    if let Some((code, message)) = ending.and_then(|ending| ending.error.as_ref()) {
        body.set("error", json!({"code": code, "message": message}));
        if provider == Provider::Network && code == "Canceled" {
            body.push(
                "error.details",
                json!({"code": "CanceledAndSupersededDueToAnotherOperation", "message": message}),
            );
        }
    } else if provider == Provider::Aks
        && operation.verb == Verb::Delete
        && !operation.target.is_nested()
    {
        // Every recorded deletion of a cluster carries this error, even beside `Succeeded`.
        body.set("error", json!({"code": "NotLatestOperation", "message": "The cluster's goal state is not saved yet."}));
    }
    body.drop_nulls();
    body
}
