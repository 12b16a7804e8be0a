//! The Kubernetes objects of each component.
//!
//! Workloads have the names that Microsoft's charts use, so that Helm refuses to add a second copy.
//! Accounts and roles have names of our own, so that none of the user's is overwritten.

mod access;
mod cloud;
mod pods;
mod storage;

use serde_json::{Value, json};

use super::options::Options;
use super::{Component, Facts};

pub(super) use cloud::controller_manager;
pub(super) use storage::storage_class;

/// Helm overwrites this label when it adopts an object, so we then treat the object as someone else's.
pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(super) const OURS: &str = "capz-rs";
/// The annotation with a digest of the object as delivered. Unlike the spec, it is not changed by
/// defaulting or by admission plug-ins.
pub(super) const REVISION: &str = "azure-addons.infrastructure.cluster.x-k8s.io/revision";
const NAMESPACE: &str = "kube-system";

/// What one component's objects depend on.
pub(super) struct Target<'a> {
    pub(super) tag: &'a str,
    pub(super) options: &'a Options,
    pub(super) facts: &'a Facts,
    pub(super) windows: bool,
    /// False if the control plane runs outside the cluster.
    pub(super) on_control_plane: bool,
}

impl Target<'_> {
    fn image(&self, folder: &str, name_and_tag: &str) -> String {
        format!("{}/{folder}/{name_and_tag}", self.options.registry())
    }

    fn component_image(&self, folder: &str, component: Component) -> String {
        let name = component.image().unwrap_or_default();
        self.image(folder, &format!("{name}:{}", self.tag))
    }
}

pub(super) fn of(component: Component, target: &Target) -> Vec<Value> {
    match component {
        Component::ControllerManager => controller_manager(target, 1),
        Component::NodeManager => cloud::node_manager(target),
        Component::DiskDriver | Component::FileDriver => storage::driver(component, target),
        Component::StorageClasses => Vec::new(),
    }
}

/// Adds the [`MANAGED_BY`] label and the [`REVISION`] annotation.
pub(super) fn with_markers(mut object: Value) -> Value {
    let digest = ring::digest::digest(&ring::digest::SHA256, object.to_string().as_bytes());
    let digest = digest.as_ref().iter().take(8);
    let revision: String = digest.map(|byte| format!("{byte:02x}")).collect();
    object["metadata"]["labels"][MANAGED_BY] = json!(OURS);
    object["metadata"]["annotations"][REVISION] = json!(format!("sha256-{revision}"));
    object
}

/// `object` with the merge patch `more` applied.
fn with(mut object: Value, more: Value) -> Value {
    capz_json::merge(&mut object, &more);
    object
}
