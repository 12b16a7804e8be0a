//! Applies manifests to a workload cluster.

use capz_json::text;
use capz_runtime::Error;
use kube::api::{DynamicObject, PostParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::install::kind_of;

/// Other objects may depend on these kinds, so they are applied first.
const FIRST: [&str; 3] = ["Namespace", "CustomResourceDefinition", "ServiceAccount"];

/// Creates missing objects and, if `updates` is set, replaces existing ones. Continues after a failure.
pub(super) async fn apply(
    client: &Client,
    texts: impl Iterator<Item = &String>,
    updates: bool,
) -> Result<(), Error> {
    let mut objects = Vec::new();
    for text in texts {
        // The parser's message would quote the text, which may be a Secret's.
        let documents: Vec<Value> = serde_saphyr::from_multiple(text)
            .map_err(|_| Error::Other("a resource is neither YAML nor JSON".to_owned()))?;
        for document in documents {
            match document {
                Value::Null => {}
                Value::Array(items) => objects.extend(items),
                object => objects.push(object),
            }
        }
    }
    objects.sort_by_key(|object| !FIRST.contains(&text(&object["kind"])));
    let mut outcome = Ok(());
    for object in objects {
        let action = format!(
            "apply {} {}",
            text(&object["kind"]),
            text(&object["metadata"]["name"])
        );
        let put = put(client, object, updates).await;
        // Use `Error::Other`, so that a workload cluster's error is never mistaken for a stale cache of
        // the management cluster.
        outcome =
            outcome.and(put.map_err(|error| Error::Other(Error::kube(action, error).to_string())));
    }
    outcome
}

async fn put(client: &Client, mut object: Value, updates: bool) -> kube::Result<()> {
    let (resource, capabilities) = pinned_kind(client, &kind_of(&object)).await?;
    let namespace = text(&object["metadata"]["namespace"]);
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Namespaced if !namespace.is_empty() => {
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
        _ => Api::all_with(client.clone(), &resource),
    };
    let name = text(&object["metadata"]["name"]).to_owned();
    let parse = |object| serde_json::from_value(object).map_err(kube::Error::SerdeError);
    let params = PostParams::default();
    match api.get_metadata_opt(&name).await? {
        None => api.create(&params, &parse(object)?).await.map(drop),
        Some(existing) if updates => {
            object["metadata"]["resourceVersion"] = json!(existing.metadata.resource_version);
            api.replace(&name, &params, &parse(object)?).await.map(drop)
        }
        Some(_) => Ok(()),
    }
}
