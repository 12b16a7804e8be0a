//! Asks a management cluster which kinds it serves, since the versions depend on what is installed.

use anyhow::{Context, bail};
use capz_api::{aso, cluster_api, infrastructure};
use capz_runtime::ApiResource;
use kube::Client;
use kube::discovery::Discovery;

/// The kinds of Cluster API, its providers and ASO, each in one version.
pub(crate) async fn kinds(client: &Client) -> anyhow::Result<Vec<ApiResource>> {
    let mut groups = vec![
        cluster_api::GROUP,
        cluster_api::BOOTSTRAP_GROUP,
        cluster_api::CONTROL_PLANE_GROUP,
        infrastructure::GROUP,
    ];
    groups.extend(aso::KINDS.iter().map(|kind| kind.group));
    let discovery = || Discovery::new(client.clone()).filter(&groups);
    let served = match discovery().run_aggregated().await {
        Ok(served) if served.has_group(cluster_api::GROUP) => served,
        // Aggregated discovery needs Kubernetes 1.30 or later.
        _ => (discovery().run().await)
            .context("could not reach the management cluster; check --kubeconfig and --context")?,
    };
    if !served.has_group(cluster_api::GROUP) {
        bail!("this cluster does not run Cluster API; check --kubeconfig and --context");
    }
    let mut kinds = Vec::new();
    for group in served.groups_alphabetical() {
        let mut versions = vec![group.preferred_version_or_latest()];
        versions.extend(group.versions());
        let resources = versions.iter().flat_map(|it| group.versioned_resources(it));
        let mut resources = Vec::from_iter(resources.map(|(kind, _)| kind));
        resources.sort_by(|a, b| {
            a.kind
                .cmp(&b.kind)
                .then(storage_rank(b).cmp(&storage_rank(a)))
        });
        resources.dedup_by(|a, b| a.kind == b.kind);
        kinds.extend(resources);
    }
    Ok(kinds)
}

/// Highest for the version in which a kind is stored. That one needs no conversion webhook, so it can be
/// read while the manager is down. Upstream's ASO stores in its newest stable storage version.
fn storage_rank(found: &ApiResource) -> (bool, Option<&str>) {
    let version = found.version.as_str();
    match aso::kind(&found.group, &found.kind) {
        Some(kind) => {
            let date = version.trim_start_matches("v1api").trim_start_matches('v');
            let is_stable = version.ends_with("storage")
                && !version.contains("preview")
                && date.starts_with('2');
            (version == kind.storage_version(), is_stable.then_some(date))
        }
        None => {
            let is_ours = infrastructure::Kind::named(&found.kind).is_some();
            (is_ours && version == infrastructure::VERSION, None)
        }
    }
}
