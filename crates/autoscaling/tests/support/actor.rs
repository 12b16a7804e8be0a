//! A test client that calls the API server as one user.

use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{condition, is_settled, merged, name, text, until};

/// A kind in a namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Kind {
    api_version: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) namespace: &'static str,
}

const MAPI: &str = "openshift-machine-api";
const CAPI: &str = "openshift-cluster-api";
const AZURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
pub(crate) const MAPI_SET: Kind = Kind::new("machine.openshift.io/v1beta1", "MachineSet", MAPI);
pub(crate) const MAPI_MACHINE: Kind = Kind::new("machine.openshift.io/v1beta1", "Machine", MAPI);
pub(crate) const CAPI_SET: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachineSet", CAPI);
pub(crate) const CAPI_MACHINE: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "Machine", CAPI);
pub(crate) const AZURE_MACHINE: Kind = Kind::new(AZURE, "AzureMachine", CAPI);
pub(crate) const TEMPLATE: Kind = Kind::new(AZURE, "AzureMachineTemplate", CAPI);
pub(crate) const LIMITS: Kind = Kind::new(
    "autoscaling.openshift.io/v1beta1",
    "MachineAutoscaler",
    MAPI,
);
pub(crate) const CLUSTER_AUTOSCALER: Kind =
    Kind::new("autoscaling.openshift.io/v1", "ClusterAutoscaler", "");
pub(crate) const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", MAPI);
pub(crate) const CLUSTER_BINDING: Kind =
    Kind::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "");
pub(crate) const SECRET: Kind = Kind::new("v1", "Secret", MAPI);
pub(crate) const EVENT: Kind = Kind::new("v1", "Event", MAPI);

pub(crate) const CAPI_MARK: &str = "cluster.x-k8s.io/delete-machine";
pub(crate) const MAPI_MARK: &str = "machine.openshift.io/delete-machine";
pub(crate) const PAUSED: &str = "cluster.x-k8s.io/paused";

impl Kind {
    pub(crate) const fn new(
        api_version: &'static str,
        kind: &'static str,
        namespace: &'static str,
    ) -> Self {
        Self {
            api_version,
            kind,
            namespace,
        }
    }

    pub(crate) const fn within(self, namespace: &'static str) -> Self {
        Self { namespace, ..self }
    }

    pub(crate) fn object(self, name: &str, fields: Value) -> Value {
        let namespace = Some(self.namespace).filter(|namespace| !namespace.is_empty());
        let metadata = json!({"name": name, "namespace": namespace});
        merged(
            fields,
            json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}),
        )
    }

    pub(crate) fn reference(self, name: &str) -> Value {
        json!({"apiVersion": self.api_version, "kind": self.kind, "name": name})
    }
}

pub(crate) struct Actor {
    client: Client,
    is_dry: bool,
}

/// The error is the API server's message.
pub(crate) type Outcome = Result<(), String>;

impl Actor {
    pub(super) fn new(config: kube::Config) -> Self {
        Self {
            client: config.try_into().unwrap(),
            is_dry: false,
        }
    }

    /// Makes this client's writes dry runs.
    pub(crate) fn dry(self) -> Self {
        Self {
            is_dry: true,
            ..self
        }
    }

    pub(crate) fn api(&self, kind: Kind) -> Api<DynamicObject> {
        let (group, version) = kind
            .api_version
            .split_once('/')
            .unwrap_or(("", kind.api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind.kind));
        match kind.namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    /// Returns null if the object does not exist.
    pub(crate) async fn get(&self, kind: Kind, name: &str) -> Value {
        json!(self.api(kind).get_opt(name).await.unwrap())
    }

    /// The objects whose names begin with `<prefix>-`.
    pub(crate) async fn list(&self, kind: Kind, prefix: &str) -> Vec<Value> {
        let all = self
            .api(kind)
            .list(&ListParams::default())
            .await
            .unwrap()
            .items;
        let all = all.iter().map(|object| json!(object));
        all.filter(|object| name(object).starts_with(&format!("{prefix}-")))
            .collect()
    }

    pub(crate) async fn create(&self, kind: Kind, name: &str, fields: Value) -> Outcome {
        let object = serde_json::from_value(kind.object(name, fields)).unwrap();
        let params = PostParams {
            dry_run: self.is_dry,
            field_manager: None,
        };
        outcome(self.api(kind).create(&params, &object).await)
    }

    pub(crate) async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Outcome {
        outcome(
            self.api(kind)
                .patch(name, &self.params(), &Patch::Merge(patch))
                .await,
        )
    }

    pub(crate) async fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api(kind)
            .patch_status(name, &self.params(), &patch)
            .await
            .unwrap();
    }

    /// As the autoscaler does it: an absolute count, with no resource version.
    pub(crate) async fn scale(&self, kind: Kind, name: &str, replicas: i64) -> Outcome {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        outcome(
            self.api(kind)
                .patch_scale(name, &self.params(), &patch)
                .await,
        )
    }

    /// As the autoscaler does it: by replacing the whole Machine.
    pub(crate) async fn mark(&self, kind: Kind, name: &str, is_marked: bool) -> Outcome {
        let key = if kind == MAPI_MACHINE {
            MAPI_MARK
        } else {
            CAPI_MARK
        };
        loop {
            let patch = super::annotation_patch(
                key,
                is_marked.then_some("2026-01-02 03:04:05.6 +0000 UTC m=+7"),
            );
            let machine = self.get(kind, name).await;
            if machine.is_null() {
                return Err(format!("{name} has gone"));
            }
            let marked = serde_json::from_value(merged(machine, patch)).unwrap();
            match self
                .api(kind)
                .replace(name, &PostParams::default(), &marked)
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => return outcome(other),
            }
        }
    }

    pub(crate) async fn delete(&self, kind: Kind, name: &str, params: DeleteParams) {
        self.api(kind).delete(name, &params).await.unwrap();
    }

    /// `holds` is given null while there is no such object.
    pub(crate) async fn until(
        &self,
        kind: Kind,
        name: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        until(async || {
            let mut object = self.get(kind, name).await;
            if holds(&object) {
                return Ok(object);
            }
            object
                .pointer_mut("/metadata/managedFields")
                .map(Value::take);
            Err(format!("{kind:?} {name} is {object}"))
        })
        .await
    }

    /// Waits for a condition to give this reason, and returns its message.
    pub(crate) async fn until_reason(
        &self,
        kind: Kind,
        name: &str,
        type_: &str,
        reason: &str,
    ) -> String {
        let found = self
            .until(kind, name, |object| {
                condition(object, type_)["reason"] == reason
            })
            .await;
        text(&condition(&found, type_)["message"]).to_owned()
    }

    /// Waits for both halves of a set to ask for `count` Machines, and to have the same ones.
    pub(crate) async fn until_machines(&self, set: &str, count: i64) -> Vec<String> {
        until(async || {
            let mut seen = Vec::new();
            for (sets, machines) in [(MAPI_SET, MAPI_MACHINE), (CAPI_SET, CAPI_MACHINE)] {
                let machines = self.list(machines, set).await;
                let names: Vec<_> = machines
                    .iter()
                    .map(|machine| name(machine).to_owned())
                    .collect();
                let is_steady = machines
                    .iter()
                    .all(|machine| machine["metadata"]["deletionTimestamp"].is_null());
                seen.push((
                    self.get(sets, set).await["spec"]["replicas"].as_i64(),
                    is_steady,
                    names,
                ));
            }
            match &seen[0] {
                (Some(replicas), true, names)
                    if seen[0] == seen[1] && [*replicas, names.len() as i64] == [count; 2] =>
                {
                    Ok(names.clone())
                }
                _ => Err(format!(
                    "{set} should have {count} Machines, and has {seen:?}"
                )),
            }
        })
        .await
    }

    /// Asks for a handover, and waits for its end.
    pub(crate) async fn hand_over(&self, kind: Kind, name: &str, to: &str) -> Value {
        let patch = json!({"spec": {"authoritativeAPI": to}});
        until(async || self.patch(kind, name, patch.clone()).await).await;
        self.until(kind, name, |object| is_settled(object, to))
            .await
    }

    fn params(&self) -> PatchParams {
        PatchParams {
            dry_run: self.is_dry,
            ..PatchParams::default()
        }
    }
}

fn outcome<T>(result: kube::Result<T>) -> Outcome {
    match result {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) => Err(status.message),
        Err(other) => panic!("{other}"),
    }
}
