//! The objects in a world's namespace. A kind is given by name, or as `Kind.group` where names clash.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::core::GroupVersionKind;
use kube::discovery::{Discovery, Scope};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Objects, World, kind_and_name};

/// Each served kind in its preferred version, and whether it has a namespace.
static KINDS: Mutex<Vec<(ApiResource, bool)>> = Mutex::new(Vec::new());

impl<M> World<M> {
    /// Server-side apply: a field that an earlier call set, and this one leaves out, is removed.
    pub async fn apply(&self, objects: impl Into<Objects>) {
        self.try_apply(objects).await.unwrap();
    }

    /// The error lists each validation failure, with its field.
    pub async fn try_apply(&self, objects: impl Into<Objects>) -> Result<(), String> {
        let mut objects = objects.into().0;
        for object in &mut objects {
            if object["metadata"]["namespace"].is_null() && object["kind"] != "Namespace" {
                object["metadata"]["namespace"] = json!(self.namespace);
            }
            if let Some(filter) = self
                .watch_filter
                .as_ref()
                .filter(|_| crate::is_ours(object))
            {
                object["metadata"]["labels"]["cluster.x-k8s.io/watch-filter"] = json!(filter);
            }
        }
        self.sandbox
            .apply(&objects)
            .await
            .map_err(|error| format!("{error}: {error:?}"))
    }

    /// Replaces an object by its manifest, as `kubectl replace` does, and returns what was stored.
    pub async fn try_replace(&self, manifest: &Value) -> Result<Value, String> {
        let ([_, name], api) = (kind_and_name(manifest), self.api_of(manifest));
        let mut object: DynamicObject = serde_json::from_value(manifest.clone()).unwrap();
        loop {
            object.metadata.resource_version =
                api.get(name).await.unwrap().metadata.resource_version;
            match api.replace(name, &PostParams::default(), &object).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                other => {
                    return other
                        .map(|stored| json!(stored))
                        .map_err(|error| error.to_string());
                }
            }
        }
    }

    /// The API for an object's kind, in its version.
    pub(crate) fn api_of(&self, object: &Value) -> Api<DynamicObject> {
        let api_version = object["apiVersion"].as_str().unwrap();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            group,
            version,
            object["kind"].as_str().unwrap(),
        ));
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    /// Null if there is no such object.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        json!(self.api(kind).await.get_opt(name).await.unwrap())
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        all(&self.api(kind).await).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.try_patch(kind, name, patch).await.unwrap();
    }

    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<(), String> {
        let (api, params) = (self.api(kind).await, PatchParams::default());
        let patched = api.patch(name, &params, &Patch::Merge(patch)).await;
        patched.map(drop).map_err(|error| error.to_string())
    }

    /// Asks for the deletion, and does not wait for it.
    pub async fn delete(&self, kind: &str, name: &str) {
        self.try_delete(kind, name).await.unwrap();
    }

    pub async fn try_delete(&self, kind: &str, name: &str) -> Result<(), String> {
        let deleted = self
            .api(kind)
            .await
            .delete(name, &DeleteParams::default())
            .await;
        deleted.map(drop).map_err(|error| error.to_string())
    }

    /// One value of a Secret, decoded.
    pub async fn secret(&self, name: &str, key: &str) -> Option<String> {
        let secret = self.get("Secret", name).await;
        let bytes = BASE64_STANDARD
            .decode(secret["data"][key].as_str()?)
            .unwrap();
        Some(String::from_utf8(bytes).unwrap())
    }

    /// The events with this reason, in their `v1` form.
    pub async fn events(&self, reason: &str) -> Vec<Value> {
        let mut events = self.list("Event.").await;
        events.retain(|event| event["reason"] == reason);
        events
    }

    /// The Nodes of a workload cluster, read through its kubeconfig Secret.
    pub async fn nodes(&self, cluster: &str) -> Vec<Value> {
        let client = self.sandbox.workload_client(&self.namespace, cluster).await;
        let node = ApiResource::erase::<k8s_openapi::api::core::v1::Node>(&());
        all(&Api::all_with(client.unwrap(), &node)).await
    }

    /// Every Secret, ConfigMap, and object of Cluster API or ASO.
    pub async fn everything(&self) -> Vec<Value> {
        self.api("Secret").await;
        let kinds = KINDS
            .lock()
            .clone()
            .into_iter()
            .filter(|(kind, namespaced)| {
                let is_ours = ["cluster.x-k8s.io", "azure.com"]
                    .iter()
                    .any(|end| kind.group.ends_with(end));
                *namespaced && (is_ours || ["Secret", "ConfigMap"].contains(&kind.kind.as_str()))
            });
        let lists = kinds.map(|(kind, _)| async move {
            let api = Api::namespaced_with(self.client.clone(), &self.namespace, &kind);
            let mut objects = all(&api).await;
            objects
                .iter_mut()
                .for_each(|object| object["kind"] = json!(kind.kind));
            objects
        });
        // Each list under way needs a connection of its own.
        futures::stream::iter(lists).buffered(4).concat().await
    }

    pub async fn api(&self, kind: &str) -> Api<DynamicObject> {
        let (name, group) = kind
            .split_once('.')
            .map_or((kind, None), |(name, group)| (name, Some(group)));
        let find = || {
            let is_meant = |found: &ApiResource| {
                found.kind == name && group.is_none_or(|group| found.group == group)
            };
            KINDS
                .lock()
                .iter()
                .find(|(found, _)| is_meant(found))
                .cloned()
        };
        if find().is_none() {
            let discovery = Discovery::new(self.client.clone()).run().await.unwrap();
            let groups = discovery.groups_alphabetical().into_iter();
            let kinds = groups.flat_map(|group| group.resources_by_stability());
            *KINDS.lock() =
                Vec::from_iter(kinds.map(|(kind, what)| (kind, what.scope == Scope::Namespaced)));
        }
        match find().unwrap_or_else(|| panic!("the kind {kind} is not served")) {
            (kind, true) => Api::namespaced_with(self.client.clone(), &self.namespace, &kind),
            (kind, false) => Api::all_with(self.client.clone(), &kind),
        }
    }
}

async fn all(api: &Api<DynamicObject>) -> Vec<Value> {
    let list = api.list(&ListParams::default()).await.unwrap();
    list.items.iter().map(|object| json!(object)).collect()
}
