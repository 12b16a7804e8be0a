//! A stand-in for OpenShift's Machine API on Azure, for `--openshift`.
//!
//! Like the real controllers, it acts only on objects whose `authoritativeAPI` is `MachineAPI`, reports
//! that in their `Paused` condition, and knows nothing about their Cluster API mirrors.

mod crd;
mod machine;
mod set;
mod vm;

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Cache, Caches, Controller, Error, LazyCache, Metrics, Object};
use capz_simulator::Control;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api_server::ApiServer;
use crate::error::{Action, Result};
use crate::install::{self, Webhooks};
use crate::stand_in::built_in;

const GROUP: &str = "machine.openshift.io";
const NAMESPACE: &str = "openshift-machine-api";
const ACCOUNT: &str = "system:serviceaccount:openshift-machine-api:machine-api-controllers";

struct MachineApi {
    sets: Cache,
    machines: Cache,
    secrets: LazyCache,
    azure: Control,
}

/// Installs the namespaces and CRDs. The controllers run until the result is dropped.
pub(crate) async fn start(management: &ApiServer, azure: Control) -> Result<JoinSet<()>> {
    const ACTION: &str = "start the stand-in for the Machine API";
    let namespace =
        |name| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    let objects = [
        namespace(NAMESPACE),
        namespace("openshift-cluster-api"),
        crd::machine_sets(),
        crd::machines(),
    ];
    let no_webhooks = Webhooks {
        port: 0,
        authority: "",
    };
    install::components(&management.client, &objects, no_webhooks).await?;

    let caches = Caches::new(
        management.client_as(ACCOUNT)?,
        Some(NAMESPACE.to_owned()),
        "machine-api-stand-in",
    );
    let api = Arc::new(MachineApi {
        sets: caches
            .of(&crd::resource("MachineSet"))
            .await
            .action(ACTION)?,
        machines: caches.of(&crd::resource("Machine")).await.action(ACTION)?,
        secrets: caches.lazy(&built_in::<Secret>()).await.action(ACTION)?,
        azure,
    });
    let metrics = Metrics::default();
    let sets = Controller::new(
        "machine-api-set",
        &api.sets,
        set::Sets(api.clone()),
        &metrics,
    );
    let machines = Controller::new(
        "machine-api-machine",
        &api.machines,
        machine::Machines(api.clone()),
        &metrics,
    );
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let _watches = caches;
        tokio::join!(sets.run(), machines.run());
    });
    Ok(tasks)
}

/// Sets the object's `Paused` condition, and returns the object unless it is paused.
async fn unless_paused(cache: &Cache, object: &Arc<Object>) -> Result<Option<Arc<Object>>, Error> {
    let value = object.value();
    let authority = ["status", "spec"]
        .iter()
        .find_map(|part| value[part]["authoritativeAPI"].as_str());
    let is_paused = authority.is_some_and(|api| api != "MachineAPI");
    // Only the status is passed, because Machine API conditions have no `observedGeneration`.
    let mut conditions = Conditions::of(&json!({ "status": value["status"] }));
    let reason = if is_paused {
        "AuthoritativeAPINotMachineAPI"
    } else {
        "AuthoritativeAPIMachineAPI"
    };
    conditions.set(Condition::new("Paused", is_paused, reason));
    let object = cache
        .patch_shared_status(object, &json!({ "conditions": conditions }))
        .await?;
    Ok((!is_paused).then_some(object))
}

fn key(name: &str) -> String {
    format!("{GROUP}/{name}")
}

fn provider_spec(machine_spec: &Value) -> &Value {
    &machine_spec["providerSpec"]["value"]
}
