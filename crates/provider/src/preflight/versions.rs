//! The versions of Kubernetes, Cluster API and upstream that a takeover needs, and who installs upstream.

use capz_api::cluster_api::{GROUP, VERSION};
use capz_api::version::is_newer;
use capz_json::{items, text};
use capz_runtime::Error;
use kube::Client;
use kube::api::ListParams;
use serde_json::Value;

use crate::finding::{Finding, subject};
use crate::install::{self, DEPLOYMENT, UPSTREAM_MINORS, inventory, settings};
use crate::shared::listing;

/// The webhooks have match conditions, which became stable in it.
const OLDEST_KUBERNETES: &str = "1.30.0";

pub(super) async fn check(client: &Client, own_namespace: &str) -> Result<Vec<Finding>, Error> {
    let server = client.apiserver_version().await;
    let server = server.map_err(|error| Error::kube("ask for the version of Kubernetes", error))?;
    let mut findings = Vec::from_iter(kubernetes(&server.git_version));
    let groups = client.list_api_groups().await;
    let groups = groups
        .map_err(|error| Error::kube("look for Cluster API", error))?
        .groups;
    let mut versions = groups
        .iter()
        .filter(|it| it.name == GROUP)
        .flat_map(|it| &it.versions);
    if versions.all(|it| it.version != VERSION) {
        let message =
            format!("it does not serve {GROUP}/{VERSION}; upgrade it to 1.11 or later first");
        findings.push(Finding::blocking("Cluster API's core", message));
    }
    let entries = inventory::read(client).await?;
    findings.extend(entries.iter().filter_map(|it| upstream(it, own_namespace)));
    if entries.is_empty() {
        let params = ListParams::default().fields(&format!("metadata.name={DEPLOYMENT}"));
        let managers = listing::selected(
            client,
            &listing::kind("apps/v1", "Deployment"),
            None,
            params,
        )
        .await?;
        findings.extend(
            managers
                .iter()
                .filter_map(|it| without_inventory(it, own_namespace)),
        );
    }
    if listing::named(
        client,
        &listing::kind("v1", "Namespace"),
        None,
        own_namespace,
    )
    .await?
    .is_none()
    {
        findings.push(Finding::blocking(
            format!("Namespace {own_namespace}"),
            "it does not exist; give the provider's --namespace",
        ));
    }
    let kind = listing::kind(
        "operator.cluster.x-k8s.io/v1alpha2",
        "InfrastructureProvider",
    );
    findings.extend(
        listing::values(client, &kind, Some(own_namespace))
            .await?
            .iter()
            .filter_map(operator),
    );
    Ok(findings)
}

fn kubernetes(version: &str) -> Option<Finding> {
    let release = version.split(['-', '+']).next().unwrap_or_default();
    let message = format!(
        "the manager needs {OLDEST_KUBERNETES} or later; upgrade the management cluster first"
    );
    is_newer(OLDEST_KUBERNETES, release)
        .then(|| Finding::blocking(format!("Kubernetes {version}"), message))
}

/// `entry` is one of clusterctl's inventory.
fn upstream(entry: &Value, own_namespace: &str) -> Option<Finding> {
    let (version, namespace) = (
        text(&entry["version"]),
        text(&entry["metadata"]["namespace"]),
    );
    let (oldest, newest) = (UPSTREAM_MINORS.start(), UPSTREAM_MINORS.end());
    let minor = version
        .strip_prefix("v1.")
        .and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
    let message = match minor {
        _ if namespace != own_namespace => {
            format!("the provider is not in {own_namespace}; run this with --namespace {namespace}")
        }
        Some(minor) if minor < *oldest => {
            format!("{version} is too old to take over; upgrade it to 1.{oldest} or later first")
        }
        Some(minor) if minor > *newest => format!(
            "{version} is newer than 1.{newest}, the last that this release knows; use a later capz-rs"
        ),
        _ => return None,
    };
    Some(Finding::blocking(subject(entry), message))
}

/// The tag of a manager's image stands in for clusterctl's entry.
fn without_inventory(manager: &Value, own_namespace: &str) -> Option<Finding> {
    let image = text(&settings::container(manager)["image"]);
    let tag = image.split('@').next()?.rsplit(':').next()?;
    let mut entry = manager.clone();
    entry["version"] = tag.into();
    let is_unknown = !tag.starts_with("v1.") && !install::is_ours(manager);
    let unknown = || {
        Finding::warning(
            subject(manager),
            format!(
                "its image shows no version; make sure that it is 1.{} or later",
                UPSTREAM_MINORS.start()
            ),
        )
    };
    upstream(&entry, own_namespace).or_else(|| is_unknown.then(unknown))
}

/// Cluster API Operator applies its overrides to whichever release it installs.
fn operator(provider: &Value) -> Option<Finding> {
    let mut containers = items(&provider["spec"]["deployment"]["containers"]);
    let field = containers.find_map(|it| {
        ["imageUrl", "command"]
            .into_iter()
            .find(|key| !it[key].is_null())
    })?;
    let message = format!(
        "spec.deployment.containers sets {field}, which would hold for our manager too; remove it with the edit that sets the version"
    );
    Some(Finding::warning(subject(provider), message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_oldest_kubernetes_is_recognised_however_a_vendor_writes_it() {
        for (version, is_too_old) in [
            ("v1.29.15", true),
            ("v1.30.0-eks-4096722", false),
            ("v1.34.3+k3s1", false),
            ("v1.9.0", true),
        ] {
            assert_eq!(kubernetes(version).is_some(), is_too_old, "{version}");
        }
    }

    #[test]
    fn without_an_inventory_the_image_tells_the_version() {
        let blocks = |image: &str| {
            let pod = json!({"containers": [{"name": "manager", "image": image}]});
            let manager =
                json!({"metadata": {"namespace": "a"}, "spec": {"template": {"spec": pod}}});
            without_inventory(&manager, "a").map(|it| it.blocks)
        };
        let images = ["r:5000/c:v1.15.0", "r/c:v1.26.0@sha256:00", "r/c@sha256:00"];
        assert_eq!(images.map(blocks), [Some(true), None, Some(false)]);
    }

    #[test]
    fn only_the_series_of_our_metadata_are_taken_over() {
        let said = |version: &str, namespace: &str| {
            let entry = json!({"metadata": {"namespace": namespace}, "version": version});
            upstream(&entry, "capz-system")
                .map(|it| it.message)
                .unwrap_or_default()
        };
        for version in ["v1.17.0", "v1.28.3", "v2.1.0"] {
            assert_eq!(said(version, "capz-system"), "");
        }
        assert!(said("v1.16.2", "capz-system").contains("too old"));
        assert!(said("v1.29.0", "capz-system").contains("later capz-rs"));
        assert!(said("v1.26.0", "azure").contains("--namespace azure"));
    }
}
