//! The credentials that would stop working, or no longer be renewed.

use std::collections::BTreeSet;

use capz_api::aso;
use capz_api::infrastructure::{AzureClusterIdentity, IdentitySpec, Kind, non_empty};
use capz_plan::kinds::aso::{Credential, Login};
use capz_runtime::{ApiResource, Error, Object};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Client;
use serde_json::Value;

use crate::credentials::identity::IDENTITY_KEY;
use crate::credentials::{lending, sharing};
use crate::finding::Finding;
use crate::shared::listing;
use crate::{install, secrets};

const EXTERNAL: &str =
    "keep your Azure Service Operator, and install with --service-operator external";

/// `secrets` holds each namespace with the credential Secret that one of its objects names, if any.
pub(super) async fn check(
    client: &Client,
    own_namespace: &str,
    secrets: BTreeSet<(String, Option<String>)>,
) -> Result<Vec<Finding>, Error> {
    let objects = list(client, &Kind::ClusterIdentity.api_resource()).await?;
    let parsed = objects
        .iter()
        .filter_map(|identity| identity.parse::<AzureClusterIdentity>().ok());
    let identities: Vec<IdentitySpec> = parsed.map(|identity| identity.spec).collect();
    let namespaces = list(client, &ApiResource::erase::<Namespace>(&())).await?;
    let mut findings = shared_secrets(client, &objects, &namespaces).await?;
    let mut federated = BTreeSet::new();
    for (namespace, named) in secrets {
        let name = named.as_deref().unwrap_or(Credential::NAMESPACE_SECRET);
        let (secret, read): (_, fn(&_) -> _) = match secret(client, &namespace, name).await? {
            None if named.is_none() => (
                secret(client, own_namespace, Credential::GLOBAL_SECRET).await?,
                Credential::global,
            ),
            found => (found, Credential::scoped),
        };
        // A Secret that names an AzureClusterIdentity is checked through that identity. A missing Secret
        // does not work with upstream either.
        let Some(secret) = secret.filter(|it| it.field("data")[IDENTITY_KEY].is_null()) else {
            continue;
        };
        // Nor does a malformed one.
        let Ok(credential) = read(&secrets::data_of(aso::Store::Secret, &secret)) else {
            continue;
        };
        let labels = namespaces.iter().find(|found| found.name() == namespace);
        let labels = labels
            .and_then(|found| found.metadata.labels.to_map())
            .unwrap_or_default();
        if !credential.additional_tenants.is_empty() {
            let message =
                format!("AZURE_ADDITIONAL_TENANTS is not supported; remove it, or {EXTERNAL}");
            findings.push(Finding::blocking(&secret, message));
        } else if let Err(refusal) =
            lending::lender(&credential, &namespace, &labels, || identities.clone())
        {
            findings.push(Finding::blocking(&secret, refusal));
        }
        // An owned Secret comes from a cluster's identity, which already trusts the provider's
        // ServiceAccount.
        if matches!(credential.login, Login::WorkloadIdentity) && secret.owners().is_empty() {
            federated.insert(credential.client_id);
        }
    }
    let message = format!(
        "it may trust only the service operator's account; make sure that it has a federated credential for system:serviceaccount:{own_namespace}:{}",
        install::ACCOUNT
    );
    findings.extend(
        federated
            .into_iter()
            .map(|id| Finding::warning(format!("client {id}"), &message)),
    );
    Ok(findings)
}

/// The identities whose Secret lies in a namespace that has not allowed its use. Their running clusters
/// go on with the copies that they have.
async fn shared_secrets(
    client: &Client,
    identities: &[Object],
    namespaces: &[Object],
) -> Result<Vec<Finding>, Error> {
    let azure_clusters = list(client, &Kind::Cluster.api_resource()).await?;
    let mut findings = Vec::new();
    for identity in identities {
        let spec = identity.parse_field::<IdentitySpec>("spec").ok();
        let Some(reference) = spec.and_then(|it| it.client_secret) else {
            continue;
        };
        let source = non_empty(&reference.namespace).unwrap_or(identity.namespace());
        let found = secret(client, source, &reference.name).await?;
        let namespace = namespaces.iter().find(|it| it.name() == source);
        let mut report = |user: &str, problem: &str| {
            if !sharing::allows(source, [found.as_ref(), namespace], user) {
                let remedy = sharing::remedy(source, &reference.name, user);
                findings.push(Finding::warning(identity, format!("{problem}; {remedy}")));
            }
        };
        report(
            identity.namespace(),
            "it names a Secret of another namespace, which new clusters and new secrets will not be read from",
        );
        let uses_it = |cluster: &&Object| {
            let named = cluster.field("spec")["identityRef"].take();
            named["name"] == identity.name()
                && named["namespace"] == identity.namespace()
                && cluster.namespace() != identity.namespace()
        };
        let users = azure_clusters.iter().filter(uses_it).map(Object::namespace);
        for user in BTreeSet::from_iter(users) {
            let problem = format!(
                "machines in namespace {user} that have no identity of their own will not get a new secret"
            );
            report(user, &problem);
        }
    }
    Ok(findings)
}

async fn list(client: &Client, kind: &ApiResource) -> Result<Vec<Object>, Error> {
    Ok(listing::values(client, kind, None)
        .await?
        .iter()
        .filter_map(object)
        .collect())
}

async fn secret(client: &Client, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
    let found = listing::named(
        client,
        &ApiResource::erase::<Secret>(&()),
        Some(namespace),
        name,
    )
    .await?;
    Ok(found.as_ref().and_then(object))
}

fn object(value: &Value) -> Option<Object> {
    serde_json::from_str(&value.to_string()).ok()
}
