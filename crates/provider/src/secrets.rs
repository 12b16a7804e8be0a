//! Reading and writing Secrets and ConfigMaps.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::aso::Store;
use capz_arm::Secret;
use capz_plan::kinds::aso::Data;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Map, Value, json};

use crate::context::Context;

/// The content of a Secret or a ConfigMap, if there is one of this name.
pub(crate) async fn read(
    ctx: &Context,
    pass: &ReconcileContext,
    store: Store,
    namespace: &str,
    name: &str,
) -> Result<Option<Data>, Error> {
    let object = pass.fetch(ctx.store(store), namespace, name).await?;
    Ok(object.map(|object| data_of(store, &object)))
}

pub(crate) fn data_of(store: Store, object: &Object) -> Data {
    let data = object.field("data");
    let entries = data.as_object().into_iter().flatten();
    let decoded = entries.filter_map(|(key, text)| {
        let content = match store {
            Store::Secret => BASE64_STANDARD.decode(text.as_str()?).ok()?.into(),
            Store::ConfigMap => Secret::new(text.as_str()?),
        };
        Some((key.clone(), content))
    });
    decoded.collect()
}

/// A Secret or a ConfigMap that belongs to one of our objects, in that object's namespace.
pub(crate) struct OwnedData<'a> {
    pub(crate) store: Store,
    pub(crate) name: &'a str,
    pub(crate) data: &'a Data,
    pub(crate) labels: Value,
    /// Applies at creation only: Kubernetes lets no Secret change its type.
    pub(crate) secret_type: Option<&'a str>,
    /// Also at creation only.
    pub(crate) finalizer: Option<&'a str>,
    pub(crate) owner: &'a Object,
    pub(crate) controlled: bool,
}

impl OwnedData<'_> {
    /// Creates or updates the object. One that exists is left alone, and the result is `None`,
    /// unless `is_ours` accepts it.
    pub(crate) async fn write(
        &self,
        ctx: &Context,
        pass: &ReconcileContext,
        is_ours: impl FnOnce(&Object) -> bool,
    ) -> Result<Option<Arc<Object>>, Error> {
        let (cache, namespace) = (ctx.store(self.store), self.owner.namespace());
        let owner = self.owner.as_owner(self.controlled);
        let Some(existing) = pass.fetch(cache, namespace, self.name).await? else {
            let mut object = json!({
                "apiVersion": "v1",
                "kind": cache.resource().kind,
                "metadata": {"namespace": namespace, "name": self.name, "labels": self.labels, "ownerReferences": [owner]},
                "data": self.encoded(),
            });
            if let Some(secret_type) = self.secret_type {
                capz_json::combine(&mut object, json!({"type": secret_type}));
            }
            if let Some(finalizer) = self.finalizer {
                object["metadata"]["finalizers"] = json!([finalizer]);
            }
            return cache.create(&object).await.map(Some);
        };
        if !is_ours(&existing) {
            return Ok(None);
        }
        let mut patch = json!({
            "metadata": {"ownerReferences": existing.owners_with(owner)},
            "data": capz_json::replacing(&existing.field("data"), &self.encoded()),
        });
        if !self.labels.is_null() {
            capz_json::combine(&mut patch, json!({"metadata": {"labels": self.labels}}));
        }
        cache.patch(&existing, &patch).await.map(Some)
    }

    /// Whether `existing` has no owner and holds just this content, as ours does after a restore
    /// from a backup.
    pub(crate) fn is_orphaned_copy(&self, existing: &Object) -> bool {
        existing.owners().is_empty() && existing.field("data") == self.encoded()
    }

    fn encoded(&self) -> Value {
        let entries = self.data.iter().map(|(key, content)| {
            let text = match self.store {
                Store::Secret => BASE64_STANDARD.encode(content.expose()),
                Store::ConfigMap => String::from_utf8_lossy(content.expose()).into_owned(),
            };
            (key.clone(), text.into())
        });
        Value::Object(entries.collect::<Map<_, _>>())
    }
}
