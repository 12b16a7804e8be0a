//! Adoption changes nothing, even if Azure has changed since `capz adopt` printed the manifests.
//!
//! When a resource is first seen and its request is still the printed one, each difference is someone
//! else's change. Those paths go into the record, and are left alone until they are edited.

use serde_json::Value;

use super::{Compared, LastApplied, digests, tree};
use crate::graph::Desired;

/// A version is a floor, so the one that is asked for follows Azure's. An upgrade is always an edit.
const VERSIONS: [&str; 2] = ["kubernetesVersion", "orchestratorVersion"];
const COUNT: &str = "properties.count";

/// A hash of a request, without the fields that depend on what Azure has.
pub fn as_found_hash(desired: &Desired) -> String {
    let mut body = desired.masked_body();
    if let Some(Value::Object(properties)) = body.get_mut("properties") {
        let is_autoscaled = properties.get("enableAutoScaling") == Some(&true.into());
        properties.retain(|key, _| {
            !(VERSIONS.contains(&key.as_str())
                || key == "agentPoolProfiles"
                || key == "count" && is_autoscaled)
        });
    }
    digests::hash(&body.to_string(), 9)
}

/// Whether this is the first sight of a resource whose request `capz adopt` printed.
pub(super) fn is_first_sight(desired: &Desired, record: &LastApplied) -> bool {
    let printed = desired.directives.as_found.as_ref();
    record.bodies().next().is_none() && printed.is_some_and(|it| *it == as_found_hash(desired))
}

/// The paths to leave alone from now on. `found` are those that were left alone so far.
pub(super) fn paths(
    desired: &Desired,
    observed: &Value,
    record: &LastApplied,
    found: &[String],
) -> Vec<String> {
    let is_first = is_first_sight(desired, record);
    if desired.directives.as_found.is_none() || !is_first && found.is_empty() {
        return Vec::new();
    }
    if !is_first {
        let is_kept = |path: &&String| {
            let wanted = tree::find(&desired.body, path);
            record.bodies().all(|sent| tree::find(sent, path) == wanted)
        };
        return found.iter().filter(is_kept).cloned().collect();
    }
    let differences = Compared::of(desired, observed, record).differences;
    let mut paths = Vec::from_iter(differences.into_iter().map(|it| it.path));
    paths.retain(|path| !VERSIONS.iter().any(|version| path.ends_with(version)));
    // An autoscaler that was switched on meanwhile has yet to change the count.
    if observed["properties"]["enableAutoScaling"] == true
        && desired.body["properties"]["count"].is_number()
        && !paths.iter().any(|path| path == COUNT)
    {
        paths.push(COUNT.to_owned());
    }
    paths
}
