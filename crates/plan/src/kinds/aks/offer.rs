//! The Kubernetes versions that AKS offers in a region.

use std::collections::BTreeMap;

use capz_api::version::is_newer;
use capz_json::{fields_of, items, text};
use serde_json::Value;

/// Each patch version that AKS offers, with those that it may be upgraded to.
#[derive(Clone, Debug, Default)]
pub struct OfferedVersions(BTreeMap<String, Vec<String>>);

impl OfferedVersions {
    pub const API_VERSION: &str = "2025-08-01";

    /// The collection below a subscription that [`Self::read`] takes.
    pub fn collection(region: &str) -> String {
        format!("providers/Microsoft.ContainerService/locations/{region}/kubernetesVersions")
    }

    pub fn read(minors: &[Value]) -> Self {
        let patches = minors.iter().flat_map(|it| fields_of(&it["patchVersions"]));
        let upgrades = |patch: &Value| {
            items(&patch["upgrades"])
                .map(|it| text(it).to_owned())
                .collect()
        };
        Self(
            patches
                .map(|(version, patch)| (version.clone(), upgrades(patch)))
                .collect(),
        )
    }

    /// Three versions that a control plane can run in turn: the two newest, after the newest of the
    /// minor before that can be upgraded to the first of those.
    pub fn last_upgrades(&self) -> Option<[&str; 3]> {
        let mut all = Vec::from_iter(self.0.keys().map(String::as_str));
        all.sort_by(|a, b| is_newer(a, b).cmp(&is_newer(b, a)));
        let (last, second) = (all.pop()?, all.pop()?);
        let minor = |version: &'_ str| version.rsplit_once('.').map(|it| it.0.to_owned());
        let leads_there =
            |it: &&str| minor(it) != minor(second) && self.check(second, Some(it)).is_ok();
        Some([all.into_iter().rfind(leads_there)?, second, last])
    }

    /// Checks that AKS has the `wanted` version, which may lack its patch number, and that a control plane
    /// may go there `from` the one that it runs. The error is the newest version that it may have.
    pub fn check(&self, wanted: &str, from: Option<&str>) -> Result<(), Option<&str>> {
        // AKS lists no upgrades for a version that it no longer offers.
        let possible = match from.and_then(|from| self.0.get(from)) {
            Some(upgrades) => Vec::from_iter(upgrades),
            None => Vec::from_iter(self.0.keys()),
        };
        let minor = |version: &str| Vec::from_iter(version.split('.').take(2)).join(".");
        if self.0.is_empty()
            || possible
                .iter()
                .any(|it| *it == wanted || minor(it) == wanted)
        {
            return Ok(());
        }
        let newest = |a: &'_ String, b: &'_ String| is_newer(a, b).cmp(&is_newer(b, a));
        let nearest = possible.into_iter().max_by(|a, b| {
            let [is_near, other] = [a, b].map(|it| minor(it) == minor(wanted));
            is_near.cmp(&other).then(newest(a, b))
        });
        Err(nearest.map(String::as_str))
    }
}
