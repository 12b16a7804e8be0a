//! The objects that must be installed for the manager to run.

use capz_autoscaling::OPENSHIFT_SYNC_ACCOUNT;
use capz_provider::install::{Workload, openshift, subject};
use serde_json::Value;

/// The provider's objects, and those of autoscaling.
pub fn objects(external_operator: bool) -> Vec<Value> {
    let mut objects = capz_provider::install::objects(external_operator);
    objects.extend(capz_autoscaling::install::objects());
    objects.iter_mut().for_each(capz_provider::install::label);
    objects
}

/// The manager's flags that the objects of [`for_openshift`] are made for.
pub(crate) fn openshift_flags() -> [String; 3] {
    [
        "--controllers=autoscaling".to_owned(),
        "--webhook-port=0".to_owned(),
        sync_flag(),
    ]
}

/// All that OpenShift lacks, with the manager's Deployment.
pub(crate) fn for_openshift(workload: &Workload) -> Vec<Value> {
    let mut objects = openshift::objects(workload, &openshift_flags());
    objects.extend(capz_autoscaling::install::for_openshift(&subject()));
    objects
}

/// For a sandbox with OpenShift's namespaces, where the manager also plays OpenShift's provider.
pub fn for_openshift_sandbox() -> Vec<Value> {
    [
        objects(false),
        capz_autoscaling::install::sync_roles(&subject()),
    ]
    .concat()
}

/// The manager's flag for writing mirrors under OpenShift's admission policies.
pub fn sync_flag() -> String {
    format!("--openshift-sync-account={OPENSHIFT_SYNC_ACCOUNT}")
}
