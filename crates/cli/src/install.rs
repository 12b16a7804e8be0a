//! The objects that must be installed for the manager to run.

use serde_json::Value;

/// The provider's objects, and those of autoscaling.
pub fn objects(external_operator: bool) -> Vec<Value> {
    let mut objects = capz_provider::install::objects(external_operator);
    objects.extend(capz_autoscaling::install::objects());
    objects.iter_mut().for_each(capz_provider::install::label);
    objects
}
