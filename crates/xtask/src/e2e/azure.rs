//! The simulator's control endpoint, reached through the API server's proxy for pods.

use anyhow::Context;
use capz_sandbox::POD_PORT;
use capz_simulator::{Effect, Exchange, Filter, Resource, TokenRequest};
use http::Request;
use http::header::{CONTENT_TYPE, HOST};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::simulator::{NAME, NAMESPACE};

/// A fault's number.
#[derive(Clone, Copy)]
pub(super) struct Fault(u64);

pub(super) struct Azure(kube::Client);

impl Azure {
    pub(super) fn new(management: kube::Client) -> Self {
        Self(management)
    }

    pub(super) async fn authority(&self) -> anyhow::Result<String> {
        self.send(json!({"command": "authority"})).await
    }

    pub(super) async fn logins(&self) -> anyhow::Result<Vec<TokenRequest>> {
        self.send(json!({"command": "tokenRequests", "client": ""}))
            .await
    }

    pub(super) async fn requests(&self, filter: Filter) -> anyhow::Result<Vec<Exchange>> {
        self.send(json!({"command": "requests", "filter": filter}))
            .await
    }

    pub(super) async fn resources(&self) -> anyhow::Result<Vec<Resource>> {
        self.send(json!({"command": "resources", "scope": ""}))
            .await
    }

    pub(super) async fn inject_once(
        &self,
        filter: Filter,
        effect: Effect,
    ) -> anyhow::Result<Fault> {
        let command = json!({"command": "inject", "filter": filter, "effect": effect, "times": 1});
        self.send(command).await.map(Fault)
    }

    /// Returns the ID of the resource whose request met the fault.
    pub(super) async fn reached(&self, Fault(fault): Fault) -> anyhow::Result<String> {
        self.send(json!({"command": "reached", "fault": fault}))
            .await
    }

    pub(super) async fn finish(&self, Fault(fault): Fault) -> anyhow::Result<()> {
        self.send(json!({"command": "finish", "fault": fault}))
            .await
    }

    async fn send<T: DeserializeOwned>(&self, command: Value) -> anyhow::Result<T> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{NAME}:{POD_PORT}/proxy/control");
        let request = Request::post(path)
            .header(CONTENT_TYPE, "application/json")
            // The endpoint answers to no other name, and the API server passes this one on.
            .header(HOST, "localhost")
            .body(command.to_string().into_bytes())?;
        let answer = self.0.request(request).await;
        answer.with_context(|| format!("the simulator did not carry out {}", command["command"]))
    }
}
