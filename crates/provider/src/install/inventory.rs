//! The object in which clusterctl notes this provider and its version. An install by kubectl leaves it
//! missing, or at upstream's version, and clusterctl would then refuse a move, or upgrade us to upstream.

use capz_api::names::label::CLUSTERCTL;
use capz_runtime::{ApiResource, Error};
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{PROVIDER, PROVIDER_LABEL};
use crate::shared::listing;

const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

pub(crate) fn kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(CLUSTERCTL, "v1alpha3", "Provider"))
}

/// The entries for Azure, in all namespaces.
pub(crate) async fn read(client: &Client) -> Result<Vec<Value>, Error> {
    let mut entries = listing::values(client, &kind(), None).await?;
    entries.retain(|it| it["type"] == "InfrastructureProvider" && it["providerName"] == "azure");
    Ok(entries)
}

/// Does nothing where clusterctl is not used, or has the provider in another namespace.
pub async fn update(client: &Client, namespace: &str) -> Result<(), Error> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind());
    let entries = read(client).await?;
    let own = entries
        .iter()
        .find(|it| it["metadata"]["namespace"] == namespace);
    let written = match own {
        Some(own) if own["version"] != VERSION => {
            let (name, patch) = (
                capz_json::text(&own["metadata"]["name"]),
                json!({"version": VERSION}),
            );
            api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
                .await
        }
        None if entries.is_empty() => {
            let labels = [
                (CLUSTERCTL, ""),
                ("clusterctl.cluster.x-k8s.io/core", "inventory"),
                (PROVIDER_LABEL, PROVIDER),
            ];
            let fields = json!({"providerName": "azure", "type": "InfrastructureProvider", "version": VERSION});
            let mut entry = DynamicObject::new(PROVIDER, &kind()).data(fields);
            entry.metadata.labels = Some(
                labels
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .into(),
            );
            api.create(&PostParams::default(), &entry).await
        }
        _ => return Ok(()),
    };
    match written {
        Ok(_) => tracing::info!("clusterctl's inventory now has azure:{VERSION}"),
        // There is no such kind, or clusterctl has just written the entry itself.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        Err(error) => return Err(Error::kube("update clusterctl's inventory", error)),
    }
    Ok(())
}
