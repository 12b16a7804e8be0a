//! A stand-in for OpenShift's Machine API on Azure, for `--openshift`.
//!
//! Like the real controllers, it acts only on objects whose `authoritativeAPI` is `MachineAPI`, reports
//! that in their `Paused` condition, and knows nothing about their Cluster API mirrors.

mod crd;
mod installer;
mod machine;
mod set;
mod vm;

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Cache, Caches, Controller, Error, LazyCache, Metrics, Object};
use capz_simulator::Control;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DynamicObject, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use self::installer::openshift_subscription;
pub(crate) use self::installer::{start as start_installer, stored_subscription};
use crate::api_server::ApiServer;
use crate::error::{Action, Result};
use crate::install::{self, Webhooks};
use crate::stand_in::built_in;

const GROUP: &str = "machine.openshift.io";
const NAMESPACE: &str = "openshift-machine-api";
const CLUSTER_API_NAMESPACE: &str = "openshift-cluster-api";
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
    let mut objects = vec![
        namespace(NAMESPACE),
        namespace(CLUSTER_API_NAMESPACE),
        crd::machine_sets(),
        crd::machines(),
    ];
    objects.extend(sync_account());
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

/// False while admission policies refuse every MachineSet. An API server that starts with a stored
/// policy looks for its parameter's kind before it serves CRDs, and again only after 30 s.
pub(crate) async fn policies_work(client: &Client) -> bool {
    let resource = crd::resource("MachineSet");
    let sets = Api::<DynamicObject>::namespaced_with(client.clone(), NAMESPACE, &resource);
    let params = PostParams {
        dry_run: true,
        field_manager: None,
    };
    let outcome = sets
        .create(&params, &DynamicObject::new("trial", &resource))
        .await;
    !outcome.is_err_and(|error| error.to_string().contains("failed to configure policy"))
}

/// The ServiceAccount that OpenShift has for a sync, with its rights on the Machines and MachineSets of
/// both APIs.
fn sync_account() -> Vec<Value> {
    const NAME: &str = "capi-controllers";
    const RBAC: &str = "rbac.authorization.k8s.io";
    let metadata = |namespace| json!({"namespace": namespace, "name": NAME});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(CLUSTER_API_NAMESPACE)});
    let subject =
        json!({"kind": "ServiceAccount", "namespace": CLUSTER_API_NAMESPACE, "name": NAME});
    let mut objects = vec![account];
    for (namespace, group) in [
        (NAMESPACE, GROUP),
        (CLUSTER_API_NAMESPACE, crate::stand_in::GROUP),
    ] {
        let rule = |resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let rules = [
            rule(
                &["machines", "machinesets"],
                &[
                    "get", "list", "watch", "create", "update", "patch", "delete",
                ],
            ),
            rule(
                &["machines/status", "machinesets/status"],
                &["update", "patch"],
            ),
            rule(
                &[
                    "clusters/finalizers",
                    "machines/finalizers",
                    "machinesets/finalizers",
                ],
                &["update"],
            ),
        ];
        let (version, role) = (
            format!("{RBAC}/v1"),
            json!({"apiGroup": RBAC, "kind": "Role", "name": NAME}),
        );
        objects.extend([
            json!({"apiVersion": version, "kind": "Role", "metadata": metadata(namespace), "rules": rules}),
            json!({"apiVersion": version, "kind": "RoleBinding", "metadata": metadata(namespace), "roleRef": role, "subjects": [subject]}),
        ]);
    }
    objects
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
