//! What OpenShift ships, from the folder that `CAPZ_OPENSHIFT` names. See "Real programs" in
//! docs/development.md.

use std::path::PathBuf;

use capz_sandbox::ReleasedController;
use serde_json::Value;

fn folder() -> Option<PathBuf> {
    std::env::var_os("CAPZ_OPENSHIFT").map(PathBuf::from)
}

pub(crate) fn has_openshifts_manifests() -> bool {
    folder().is_some()
}

/// Its Azure provider, whose webhooks then check what the sync writes.
pub(super) fn provider() -> Option<ReleasedController> {
    Some(ReleasedController {
        name: "openshift-provider",
        manager: folder()?.join("provider"),
        components: read("provider.yaml"),
    })
}

pub(super) fn policies_and_roles() -> Vec<Value> {
    read("operator.yaml")
}

fn read(file: &str) -> Vec<Value> {
    let text = folder().map(|folder| std::fs::read_to_string(folder.join(file)).unwrap());
    super::documents(&text.unwrap_or_default())
}
