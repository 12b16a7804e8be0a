//! Reads for commands that look at a management cluster once, and keep no cache.

use capz_runtime::{ApiResource, Error};
use kube::api::{DynamicObject, ListParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

const PAGE: u32 = 500;

/// All objects of a kind, or those of one namespace. A kind that is not served has none.
pub(crate) async fn values(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
) -> Result<Vec<Value>, Error> {
    selected(client, kind, namespace, ListParams::default()).await
}

pub(crate) async fn selected(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    params: ListParams,
) -> Result<Vec<Value>, Error> {
    let api = &api(client, kind, namespace);
    pages(kind, params, |params| async move {
        api.list(&params).await.map(|it| json!(it))
    })
    .await
}

/// Like [`values`], with nothing but each object's metadata.
pub(crate) async fn metadata(client: &Client, kind: &ApiResource) -> Result<Vec<Value>, Error> {
    let api = &api(client, kind, None);
    pages(kind, ListParams::default(), |params| async move {
        api.list_metadata(&params).await.map(|it| json!(it))
    })
    .await
}

pub(crate) async fn named(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<Value>, Error> {
    // The name may be a user's text, so it goes into a query, where it is escaped, and not a path.
    let params = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(selected(client, kind, namespace, params).await?.pop())
}

async fn pages<F>(
    kind: &ApiResource,
    params: ListParams,
    list: impl Fn(ListParams) -> F,
) -> Result<Vec<Value>, Error>
where
    F: Future<Output = kube::Result<Value>>,
{
    let (mut params, mut objects) = (params.limit(PAGE), Vec::new());
    loop {
        let mut page = match list(params.clone()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(objects),
            page => page.map_err(|error| {
                Error::kube(format!("list the objects of kind {}", kind.kind), error)
            })?,
        };
        for object in page["items"].as_array_mut().into_iter().flatten() {
            capz_json::merge(
                object,
                &json!({"apiVersion": kind.api_version, "kind": kind.kind}),
            );
            objects.push(object.take());
        }
        match page["metadata"]["continue"]
            .as_str()
            .filter(|it| !it.is_empty())
        {
            Some(token) => params = params.continue_token(token),
            None => return Ok(objects),
        }
    }
}

pub(crate) fn api(
    client: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
) -> Api<DynamicObject> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, kind),
        None => Api::all_with(client.clone(), kind),
    }
}

/// For Kubernetes' own kinds, and others whose plural is regular.
pub(crate) fn kind(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = capz_json::split_api_version(api_version);
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

/// The entry of a CRD's `versions` in which new objects are stored.
pub(crate) fn storage(definition: &Value) -> &Value {
    let mut versions = capz_json::items(&definition["spec"]["versions"]);
    versions
        .find(|it| it["storage"] == true)
        .unwrap_or(&Value::Null)
}

/// The version that can be listed without a conversion webhook.
pub(crate) fn as_stored(definition: &Value) -> ApiResource {
    let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
    let [group, version, kind, plural] = [
        &spec["group"],
        &storage(definition)["name"],
        &names["kind"],
        &names["plural"],
    ]
    .map(capz_json::text);
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}
