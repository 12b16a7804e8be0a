//! The read-only check before a takeover: finds what would stop working once upstream is replaced.

use std::collections::BTreeSet;

use capz_api::aso::{self, annotation};
use capz_api::infrastructure::{AzureClusterIdentity, IdentitySpec, Kind, non_empty};
use capz_api::names::label::CLUSTERCTL;
use capz_plan::kinds::aso::{Credential, Login};
use capz_runtime::{ApiResource, Error, Object};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Definition;
use kube::api::ListParams;
use kube::core::GroupVersionKind;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use crate::credentials::identity::IDENTITY_KEY;
use crate::credentials::{lending, sharing};
use crate::{clusterctl_move, install, secrets};

const EXTERNAL: &str =
    "keep your Azure Service Operator, and install with --service-operator external";

/// One thing to fix before switching from upstream.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub subject: String,
    /// What is wrong, and the remedy.
    pub message: String,
    /// Whether something would stop working for certain.
    pub blocks: bool,
}

/// Checks a management cluster whose provider runs in `own_namespace`.
pub async fn check(
    client: &Client,
    own_namespace: &str,
    external_operator: bool,
) -> Result<Vec<Finding>, Error> {
    let ours = install::objects(external_operator);
    let (mut findings, mut secrets) = (Vec::new(), BTreeSet::new());
    let definitions = Api::<Definition>::all(client.clone());
    let listed = definitions.list_metadata(&ListParams::default()).await;
    for listed in listed.map_err(|error| Error::kube("list the CRDs", error))? {
        let name = listed.name_any();
        let is_aso = aso::is_aso_group(name.split_once('.').unwrap_or_default().1);
        let successor = ours.iter().find(|it| it["metadata"]["name"] == name);
        let mut report = |message| findings.push(Finding::blocking(format!("CRD {name}"), message));
        if is_aso && external_operator && !listed.labels().contains_key(CLUSTERCTL) {
            report(clusterctl_move::unlabelled(&name));
        }
        if successor.is_none() && (external_operator || !is_aso) {
            continue;
        }
        let definition = definitions.get(&name).await;
        let definition =
            definition.map_err(|error| Error::kube(format!("read the CRD {name}"), error))?;
        let objects = match is_aso {
            true => list(client, &as_stored(&definition)).await?,
            false => Vec::new(),
        };
        let Some(successor) = successor else {
            if let Some(first) = objects.first() {
                let count = objects.len();
                report(format!(
                    "the built-in service operator does not serve this kind, of which there are {count}, such as {}; {EXTERNAL}",
                    first.key()
                ));
            }
            continue;
        };

        let serves = |version: &str| {
            capz_json::items(&successor["spec"]["versions"]).any(|served| served["name"] == version)
        };
        let stored = definition.status.and_then(|status| status.stored_versions);
        for version in stored.iter().flatten().filter(|version| !serves(version)) {
            report(format!(
                "objects may be stored as {version}, which is not served; rewrite each with `kubectl get {name} -A -o json | kubectl replace -f -`, then remove {version} from the CRD's status.storedVersions"
            ));
        }
        for object in objects {
            let written = object.value()["spec"]["originalVersion"].take();
            if let Some(version) = written.as_str().filter(|version| !serves(version)) {
                let message = format!(
                    "it is written in {version}, which is not served; apply it in a newer version"
                );
                findings.push(Finding::blocking(&object, message));
            }
            let named = object.annotation(annotation::CREDENTIAL_FROM);
            secrets.insert((object.namespace().to_owned(), named.map(str::to_owned)));
        }
    }
    findings.extend(credentials(client, own_namespace, secrets).await?);
    Ok(findings)
}

/// `secrets` holds each namespace with the credential Secret that one of its objects names, if any.
async fn credentials(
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
            .and_then(|found| found.metadata.labels.clone())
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
    findings.extend(federated.into_iter().map(|client_id| Finding {
        subject: format!("client {client_id}"),
        message: format!("it may trust only the service operator's account; make sure that it has a federated credential for system:serviceaccount:{own_namespace}:{}", install::ACCOUNT),
        blocks: false,
    }));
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
                findings.push(Finding {
                    subject: identity.to_string(),
                    message: format!("{problem}; {remedy}"),
                    blocks: false,
                });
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

impl Finding {
    fn blocking(subject: impl ToString, message: String) -> Self {
        Self {
            subject: subject.to_string(),
            message,
            blocks: true,
        }
    }
}

/// The version that can be listed without a conversion webhook.
fn as_stored(definition: &Definition) -> ApiResource {
    let spec = &definition.spec;
    let version = spec.versions.iter().find(|version| version.storage);
    let version = version.map_or("", |version| &version.name);
    let type_ = GroupVersionKind::gvk(&spec.group, version, &spec.names.kind);
    ApiResource::from_gvk_with_plural(&type_, &spec.names.plural)
}

async fn list(client: &Client, kind: &ApiResource) -> Result<Vec<Object>, Error> {
    let api = Api::all_with(client.clone(), kind);
    let action = format!("list the objects of kind {}", kind.kind);
    match api.list(&ListParams::default()).await {
        Ok(list) => Ok(list.items),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(Error::kube(action, error)),
    }
}

async fn secret(client: &Client, namespace: &str, name: &str) -> Result<Option<Object>, Error> {
    // The name is a user's annotation, so it goes into a query, where it is escaped, and not a path.
    let params = ListParams::default().fields(&format!("metadata.name={name}"));
    let kind = ApiResource::erase::<Secret>(&());
    let api = Api::<Object>::namespaced_with(client.clone(), namespace, &kind);
    let listed = (api.list(&params).await)
        .map_err(|error| Error::kube(format!("read the Secret {namespace}/{name}"), error))?;
    Ok(listed.items.into_iter().next().map(|mut secret| {
        "Secret".clone_into(&mut secret.kind);
        secret
    }))
}
