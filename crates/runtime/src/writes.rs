//! Writes to Kubernetes. A patch that changes nothing is not sent, and each response updates the cache.

use std::sync::Arc;

use kube::Resource;
use kube::api::{
    Api, ApiResource, DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::core::Request;
use serde_json::{Value, json};

use crate::cache::Shared;
use crate::store::Entry;
use crate::{Error, Key, Object, loops};

type Prepared = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// The object as the API server has it after a request.
type Written = Result<Arc<Object>, Error>;

/// The writing half of a cache.
#[derive(Clone)]
pub struct Writer(pub(crate) Arc<Shared>);

impl Writer {
    pub fn resource(&self) -> &ApiResource {
        &self.0.resource
    }

    /// Creates an object. It fails if the name is taken, so a stale cache overwrites nobody's work.
    pub async fn create(&self, object: &Value) -> Written {
        let key = key_of(object);
        let params = PostParams {
            field_manager: Some(self.0.field_manager.into()),
            dry_run: false,
        };
        let body = object.to_string().into_bytes();
        let request = self.collection(object, &key).create(&params, body);
        self.write("create", &key, object, request).await
    }

    /// Server-side apply, taking over fields that others manage.
    pub async fn apply(&self, object: &Value) -> Written {
        let key = key_of(object);
        let params = PatchParams::apply(self.0.field_manager).force();
        let request =
            self.collection(object, &key)
                .patch(&key.name, &params, &Patch::Apply(object));
        self.write("apply", &key, object, request).await
    }

    /// Applies a JSON merge patch to metadata and spec, provided that `object` is still current.
    pub async fn patch(&self, object: &Arc<Object>, patch: &Value) -> Written {
        let guard = json!({"metadata": {"resourceVersion": object.metadata.resource_version}});
        self.send_patch(object, patch, guard).await
    }

    /// Like [`Writer::patch`], but succeeds even if the object has changed since it was read. For data
    /// that must not be lost to a conflict.
    pub async fn patch_unconditionally(&self, object: &Arc<Object>, patch: &Value) -> Written {
        let guard = json!({"metadata": {"uid": object.uid()}});
        self.send_patch(object, patch, guard).await
    }

    /// Applies a JSON merge patch to the status.
    pub async fn patch_status(&self, object: &Arc<Object>, status: &Value) -> Written {
        self.send_status(object, status, json!({})).await
    }

    /// Like [`Writer::patch_status`], provided that `object` is still current. For a status that
    /// another controller writes too.
    pub async fn patch_shared_status(&self, object: &Arc<Object>, status: &Value) -> Written {
        let guard = json!({"metadata": {"resourceVersion": object.metadata.resource_version}});
        self.send_status(object, status, guard).await
    }

    /// Makes `status` the whole status.
    pub async fn set_status(&self, object: &Arc<Object>, status: &Value) -> Written {
        let patch = capz_json::replacing(&object.field("status"), status);
        self.patch_status(object, &patch).await
    }

    pub async fn add_finalizer(&self, object: &Arc<Object>, finalizer: &str) -> Written {
        let patch = json!({"metadata": {"finalizers": object.finalizers_with(finalizer)}});
        self.patch(object, &patch).await
    }

    /// Removes a finalizer. An object that no longer exists is not an error.
    pub async fn remove_finalizer(
        &self,
        object: &Arc<Object>,
        finalizer: &str,
    ) -> Result<(), Error> {
        if !object.has_finalizer(finalizer) {
            return Ok(());
        }
        let mut rest = object.finalizers().to_vec();
        rest.retain(|held| held != finalizer);
        let patch = json!({"metadata": {"finalizers": rest}});
        ignore_not_found(self.patch(object, &patch).await)
    }

    /// Starts the deletion of exactly this object, never of a successor with its name.
    pub async fn delete(&self, object: &Object) -> Result<(), Error> {
        if object.is_deleting() {
            return Ok(());
        }
        let preconditions = Preconditions {
            uid: object.metadata.uid.clone(),
            resource_version: None,
        };
        let params = DeleteParams::background().preconditions(preconditions);
        let request = self.at(object.namespace()).delete(object.name(), &params);
        let key = object.key();
        ignore_not_found(self.write("delete", &key, &Value::Null, request).await)
    }

    /// Asks the API server rather than the cache.
    pub async fn get_fresh(&self, key: &Key) -> Result<Option<Arc<Object>>, Error> {
        let params = GetParams::default();
        let request = self.at(&key.namespace).get(&key.name, &params);
        match self.send("read", key, request).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Fails with [`Error::Superseded`] unless the API server has exactly this revision of `object`.
    pub async fn confirm(&self, object: &Object) -> Result<(), Error> {
        let fresh = self.get_fresh(&object.key()).await?;
        let is_current = fresh.is_some_and(|fresh| fresh.revision() == object.revision());
        is_current.then_some(()).ok_or(Error::Superseded)
    }

    /// Asks the API server for all objects of a namespace. The cache is left as it is.
    pub async fn list_fresh(&self, namespace: &str) -> Result<Vec<Arc<Object>>, Error> {
        let api = Api::<Object>::namespaced_with(self.0.client.clone(), namespace, self.resource());
        let action = || format!("list {} in {namespace}", self.resource().plural);
        let list = api.list(&ListParams::default()).await;
        let list = list.map_err(|error| Error::kube(action(), error))?;
        Ok(list.items.into_iter().map(Arc::new).collect())
    }

    async fn send_status(&self, object: &Arc<Object>, status: &Value, guard: Value) -> Written {
        let Some(changes) = status_changes(&object.field("status"), status) else {
            return Ok(object.clone());
        };
        let changes = json!({"status": changes});
        let mut patch = changes.clone();
        capz_json::combine(&mut patch, guard);
        let (params, patch) = (self.patch_params(), Patch::Merge(patch));
        let (key, api) = (object.key(), self.at(object.namespace()));
        let request = api.patch_subresource("status", &key.name, &params, &patch);
        self.write("update the status of", &key, &changes, request)
            .await
    }

    async fn send_patch(&self, object: &Arc<Object>, patch: &Value, guard: Value) -> Written {
        let Some(changes) = changes(object, patch) else {
            return Ok(object.clone());
        };
        let mut patch = changes.clone();
        capz_json::combine(&mut patch, guard);
        let (key, api) = (object.key(), self.at(object.namespace()));
        let request = api.patch(&key.name, &self.patch_params(), &Patch::Merge(patch));
        self.write("update", &key, &changes, request).await
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams {
            field_manager: Some(self.0.field_manager.into()),
            ..PatchParams::default()
        }
    }

    fn at(&self, namespace: &str) -> Request {
        collection_of(self.resource(), namespace)
    }

    /// A whole object is written in its own version, which may not be the one that is watched.
    fn collection(&self, object: &Value, key: &Key) -> Request {
        let mut resource = self.resource().clone();
        if let Some(api_version) = object["apiVersion"].as_str() {
            api_version.clone_into(&mut resource.api_version);
        }
        collection_of(&resource, &key.namespace)
    }

    /// Sends a write. If it changed the object, its `content` is recorded for loop detection.
    async fn write(&self, verb: &str, key: &Key, content: &Value, request: Prepared) -> Written {
        let before = self.0.store.read().get(key).map(Entry::revision);
        let after = self.send(verb, key, request).await?;
        if before != Some(after.revision()) {
            loops::note_write(verb, &self.resource().kind, key, content);
        }
        Ok(after)
    }

    async fn send(&self, verb: &str, key: &Key, request: Prepared) -> Written {
        let resource = self.resource();
        let failed = |error| Error::kube(format!("{verb} {} {key}", resource.kind), error);
        let request = request.map_err(|error| failed(kube::Error::BuildRequest(error)))?;
        // Record the cause first, since the watch event may arrive before the response.
        let mut queues = Vec::new();
        if request.method() != http::Method::GET
            && let Some(cause) = crate::change::cause(&resource.kind, key)
        {
            queues = self.0.queues.lock().clone();
            for queue in &queues {
                queue.causes.lock().insert(key.clone(), cause.clone());
            }
        }
        // Parsed here, because the client would log the text of a response that it cannot parse.
        let text = self.0.client.request_text(request).await;
        for queue in queues.iter().filter(|_| text.is_err()) {
            queue.causes.lock().remove(key);
        }
        let text = text.map_err(failed)?;
        let object =
            serde_json::from_str(&text).map_err(|error| failed(kube::Error::SerdeError(error)))?;
        let object: Arc<Object> = Arc::new(object);
        if object.kind == resource.kind && object.api_version == resource.api_version {
            self.0.update(|store| store.on_response(object.clone()));
        }
        Ok(object)
    }
}

/// The part of a merge patch that would change `object`. Most patches change nothing, so only the
/// fields that it names are parsed.
fn changes(object: &Object, patch: &Value) -> Option<Value> {
    let named = patch.as_object().into_iter().flatten();
    let fields = named.map(|(name, _)| (name.clone(), object.field(name)));
    capz_json::effective(&fields.collect(), patch)
}

/// The part of a merge patch that would change a status. An empty status says nothing, and Cluster
/// API's schemas refuse it.
fn status_changes(stored: &Value, patch: &Value) -> Option<Value> {
    capz_json::effective(stored, patch).filter(|changes| *changes != json!({}))
}

fn collection_of(resource: &ApiResource, namespace: &str) -> Request {
    let namespace = Some(namespace).filter(|name| !name.is_empty());
    Request::new(Object::url_path(resource, namespace))
}

fn key_of(object: &Value) -> Key {
    let text = |field: &str| capz_json::text(&object["metadata"][field]);
    Key::new(text("namespace"), text("name"))
}

fn ignore_not_found(result: Written) -> Result<(), Error> {
    match result {
        Err(error) if !error.is_gone() => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_created_only_with_something_in_it() {
        let counted = json!({"replicas": 0});
        for (patch, written) in [
            (json!({}), None),
            (json!({"selector": null}), None),
            (counted.clone(), Some(counted)),
        ] {
            assert_eq!(status_changes(&Value::Null, &patch), written);
        }
    }
}
