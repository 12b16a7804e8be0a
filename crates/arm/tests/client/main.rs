//! Tests the client against the simulator for what Azure usually does, and against a scripted mock for
//! what it does rarely or never should.

#![expect(clippy::unwrap_used, reason = "test code")]

mod environment;
mod keys;
mod login;
#[path = "../support/mock.rs"]
mod mock;
mod operations;
mod requests;
mod simulated;
mod throttling;

use capz_arm::{ArmId, Client, Cloud, Error, Operation, Progress};
use mock::{MockAzure, ReceivedRequest, Reply};
use serde_json::json;

const VERSION: &str = "2024-01-01";
const VNET: &str = "Microsoft.Network/virtualNetworks";
const AKS: &str = "Microsoft.ContainerService/managedClusters";

fn cloud() -> Cloud {
    Cloud::custom("https://login.test", "https://arm.test", "api://arm").unwrap()
}

fn resource(subscription: &str, arm_type: &str, name: &str) -> ArmId {
    ArmId::group(subscription, "demo")
        .unwrap()
        .provided(arm_type, name)
        .unwrap()
}

fn vnet() -> ArmId {
    resource("sub", VNET, "net")
}

fn refusal(status: u16, code: &str) -> Reply {
    Reply::new(
        status,
        json!({"error": {"code": code, "message": "Refused."}}),
    )
}

async fn put(client: &Client, id: &ArmId) -> Result<Progress, Error> {
    client.put(id, VERSION, &json!({}), None).await
}

#[track_caller]
fn running(progress: Result<Progress, Error>) -> Operation {
    match progress {
        Ok(Progress::Running { operation, .. }) => operation,
        other => panic!("expected a running operation, got {other:?}"),
    }
}

impl MockAzure {
    fn client(&self) -> Client {
        self.client_in(&cloud())
    }
}

impl ReceivedRequest {
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// A field of the form or the query.
    fn field(&self, name: &str) -> Option<String> {
        let mut fields = url::form_urlencoded::parse(&self.body).chain(self.url.query_pairs());
        fields
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }
}
