//! The read-only check before a takeover: finds what would stop working once upstream is replaced, and
//! the settings to install with.

mod credentials;
mod installed;
mod kinds;
mod versions;

use std::collections::BTreeSet;

use capz_api::aso::annotation::CREDENTIAL_FROM;
use capz_api::names::OPENSHIFT_CLUSTER_API;
use capz_json::text;
use capz_runtime::Error;
use kube::Client;
use serde_json::Value;

use self::installed::Installed;
use crate::finding::{Finding, subject};
use crate::install::DEPLOYMENT;
use crate::shared::listing;

pub struct Report {
    pub findings: Vec<Finding>,
    /// What differs from a default install, in the form of [`settings`](crate::install::settings).
    pub settings: Vec<Value>,
}

/// Checks a management cluster whose provider runs in `own_namespace`.
pub async fn check(
    client: &Client,
    own_namespace: &str,
    external_operator: bool,
) -> Result<Report, Error> {
    let deployments = listing::kind("apps/v1", "Deployment");
    let namespace = Some(OPENSHIFT_CLUSTER_API);
    if let Some(found) = listing::named(client, &deployments, namespace, DEPLOYMENT).await? {
        let message = "it is OpenShift's, which would put it back after a takeover; install beside it with capz manifests --openshift";
        return Ok(Report {
            findings: vec![Finding::blocking(subject(&found), message)],
            settings: Vec::new(),
        });
    }
    let mut findings = versions::check(client, own_namespace).await?;
    let installed = Installed::read(client, own_namespace).await?;
    let settings = installed.settings(&mut findings);
    let objects = kinds::check(client, own_namespace, external_operator, &mut findings).await?;
    findings.extend(installed.out_of_scope(&objects));
    let secrets = objects.iter().map(|it| &it["metadata"]).map(|metadata| {
        let named = metadata["annotations"][CREDENTIAL_FROM].as_str();
        (
            text(&metadata["namespace"]).to_owned(),
            named.map(str::to_owned),
        )
    });
    findings.extend(credentials::check(client, own_namespace, BTreeSet::from_iter(secrets)).await?);
    Ok(Report {
        findings: Finding::folded(findings),
        settings,
    })
}
