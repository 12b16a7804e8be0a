//! Looks up kinds that a user has named, and that no table of ours knows.

use capz_runtime::{ApiResource, Error};
use kube::core::GroupVersionKind;
use kube::{Client, discovery};

/// `None` if the cluster does not serve the type. Without a version, the most stable one is taken.
pub(crate) async fn find(
    client: &Client,
    type_: &GroupVersionKind,
) -> Result<Option<ApiResource>, Error> {
    // Both become part of a URL's path.
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    if !(is_plain(&type_.group) && is_plain(&type_.version)) {
        return Ok(None);
    }
    let found = if type_.version.is_empty() {
        let group = discovery::group(client, &type_.group).await;
        group.map(|group| {
            let mut resources = group.resources_by_stability().into_iter();
            resources.find(|(it, _)| it.kind == type_.kind)
        })
    } else {
        discovery::pinned_kind(client, type_).await.map(Some)
    };
    match found {
        Ok(found) => Ok(found.map(|(resource, _)| resource)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Discovery(_)) => Ok(None),
        Err(error) => Err(Error::kube(
            format!("look up the kind {}", type_.kind),
            error,
        )),
    }
}
