//! The simulator's control endpoint, reached through the API server's proxy for pods.

use anyhow::Context;
use capz_sandbox::POD_PORT;
use capz_simulator::{Effect, Exchange, Filter, Resource, TokenRequest};
use http::Request;
use http::header::{CONTENT_TYPE, HOST};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::simulator::{NAME, NAMESPACE};

pub(super) struct Azure(pub(super) kube::Client);

impl Azure {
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

    /// Makes the simulator apply `effect` to the next matching request. Returns the ID of this fault.
    pub(super) async fn inject_once(&self, filter: Filter, effect: Effect) -> anyhow::Result<u64> {
        let command = json!({"command": "inject", "filter": filter, "effect": effect, "times": 1});
        self.send(command).await
    }

    /// Returns the ID of the resource whose request met the fault.
    pub(super) async fn reached(&self, fault: u64) -> anyhow::Result<String> {
        self.send(json!({"command": "reached", "fault": fault}))
            .await
    }

    pub(super) async fn finish(&self, fault: u64) -> anyhow::Result<()> {
        self.send(json!({"command": "finish", "fault": fault}))
            .await
    }

    async fn send<T: DeserializeOwned>(&self, command: Value) -> anyhow::Result<T> {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{NAME}:{POD_PORT}/proxy/control");
        let request = Request::post(path)
            .header(CONTENT_TYPE, "application/json")
            // The endpoint accepts no other Host header, and the API server's proxy forwards this one.
            .header(HOST, "localhost")
            .body(command.to_string().into_bytes())?;
        let answer = self.0.request(request).await;
        answer.with_context(|| format!("the simulator did not carry out {}", command["command"]))
    }
}
