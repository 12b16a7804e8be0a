//! Backing a namespace up, and restoring it as different tools do.

use std::collections::HashMap;

use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::{World, kind_and_name};

impl<M> World<M> {
    /// Every object, in the version in which it is stored or was written.
    pub async fn backup(&self) -> Vec<Value> {
        let mut objects = self.everything().await;
        objects.retain(|object| object["metadata"]["name"] != "kube-root-ca.crt");
        for object in &mut objects {
            let [kind, name] = kind_and_name(object);
            let (api_version, stored) = (
                object["apiVersion"].as_str().unwrap_or("v1"),
                stored_version(object),
            );
            if stored
                .as_deref()
                .is_some_and(|stored| stored != api_version)
            {
                let api = self.api_of(&json!({"apiVersion": stored, "kind": kind}));
                *object = json!(api.get(name).await.unwrap());
            } else {
                object["apiVersion"] = json!(api_version);
            }
        }
        objects
    }

    /// Deletes objects and strips their finalizers. No manager may be running.
    pub async fn wipe(&self, objects: &[Value]) {
        self.until("the objects to go", async || {
            let mut rest = self.everything().await;
            rest.retain(|found| {
                objects
                    .iter()
                    .any(|object| kind_and_name(object) == kind_and_name(found))
            });
            for [kind, name] in rest.iter().map(kind_and_name) {
                let _ = self.try_delete(kind, name).await;
                let _ = self
                    .try_patch(kind, name, json!({"metadata": {"finalizers": null}}))
                    .await;
            }
            rest.is_empty()
        })
        .await;
    }

    /// Creates objects with new UIDs. Unless `whole`, they lack their status and owner references.
    pub async fn restore(&self, objects: &[Value], whole: bool) {
        let (mut rest, mut uids) = (Vec::from_iter(objects), HashMap::new());
        // Cluster API's objects come last, or it would reconcile a Cluster whose other objects are
        // missing.
        rest.sort_by_key(|object| {
            object["apiVersion"]
                .as_str()
                .unwrap()
                .starts_with("cluster.")
        });
        for object in &rest {
            let mut new = (*object).clone();
            let dropped = json!({"uid": null, "resourceVersion": null, "managedFields": null, "ownerReferences": null});
            json_patch::merge(&mut new, &json!({"metadata": dropped, "status": null}));
            let (api, [_, name]) = (self.api_of(object), kind_and_name(object));
            let created = api
                .create(
                    &PostParams::default(),
                    &serde_json::from_value(new).unwrap(),
                )
                .await;
            uids.insert(&object["metadata"]["uid"], created.unwrap().metadata.uid);
            if let Some(status) = object.get("status").filter(|_| whole) {
                let patch = Patch::Merge(json!({"status": status}));
                api.patch_status(name, &PatchParams::default(), &patch)
                    .await
                    .unwrap();
            }
        }
        for object in rest.iter().filter(|_| whole) {
            let mut owners = object["metadata"]["ownerReferences"].clone();
            for owner in owners.as_array_mut().into_iter().flatten() {
                owner["uid"] = json!(uids[&owner["uid"]]);
            }
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": owners}}));
            self.api_of(object)
                .patch(kind_and_name(object)[1], &PatchParams::default(), &patch)
                .await
                .unwrap();
        }
    }
}

fn stored_version(object: &Value) -> Option<String> {
    let (group, _) = object["apiVersion"].as_str()?.split_once('/')?;
    let kind = capz_api::aso::kind(group, object["kind"].as_str()?)?;
    Some(format!("{group}/{}", kind.storage_version()))
}
