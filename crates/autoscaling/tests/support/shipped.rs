//! What OpenShift ships, from the folder that `CAPZ_OPENSHIFT` names. See "Real programs" in
//! docs/development.md.

use std::path::{Path, PathBuf};

use capz_sandbox::{ClusterApi, ReleasedController};
use serde_json::Value;

fn folder() -> Option<PathBuf> {
    std::env::var_os("CAPZ_OPENSHIFT").map(PathBuf::from)
}

pub(crate) fn has_openshifts_manifests() -> bool {
    folder().is_some()
}

pub(crate) fn has_openshifts_core() -> bool {
    folder().is_some_and(|folder| folder.join("manager").is_file())
}

/// Its Azure provider, whose webhooks then check what the sync writes.
pub(super) fn provider() -> Option<ReleasedController> {
    Some(ReleasedController {
        name: "openshift-provider",
        manager: folder()?.join("provider"),
        components: read("provider.yaml"),
    })
}

/// Its build of Cluster API's core, if the folder has one.
pub(super) fn core() -> Option<ClusterApi> {
    let folder = folder().filter(|_| has_openshifts_core())?;
    let read = |file: &Path| std::fs::read_to_string(file).map(|text| super::documents(&text));
    Some(ClusterApi::in_folder(&folder, read).unwrap())
}

pub(super) fn policies_and_roles() -> Vec<Value> {
    read("operator.yaml")
}

fn read(file: &str) -> Vec<Value> {
    let text = folder().map(|folder| std::fs::read_to_string(folder.join(file)).unwrap());
    super::documents(&text.unwrap_or_default())
}
