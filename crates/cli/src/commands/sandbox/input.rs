//! The manifests to apply to a sandbox. They are checked before anything starts, and applied all or
//! none.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use capz_api::cluster_api::Cluster;
use capz_api::names::generated;
use capz_api::{Fault, aso};
use capz_plan::kinds::aso::Credential;
use capz_sandbox::{ClusterApi, Sandbox};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use serde_json::Value;

use super::args::Up;
use super::screen::{Screen, quoted};
use crate::manifests::{Document, Manifests, Problem, Problems, Substitution, Variables};

const EXAMPLE: &str = include_str!("../../../../../templates/aks.yaml");
const OPENSHIFT_EXAMPLE: &str = include_str!("../../../../../templates/openshift.yaml");

pub(super) struct Input {
    documents: Vec<Document>,
    warnings: Vec<Problem>,
    is_example: bool,
    /// The default subscription that the manifests give OpenShift's provider.
    pub(super) subscription: Option<String>,
    pub(super) cluster_api: Option<ClusterApi>,
}

impl Input {
    pub(super) fn read(up: &Up) -> anyhow::Result<Self> {
        let variables = up.manifests.variables()?;
        let release = up.cluster_api.as_deref();
        let cluster_api = release.map(|dir| read_cluster_api(dir, &variables));
        let is_example = up.manifests.files.is_empty();
        let (mut warnings, mut subscription) = (Vec::new(), None);
        let documents = if up.empty || (is_example && up.no_manager) {
            Vec::new()
        } else {
            let mut manifests = if is_example && up.openshift {
                Manifests::parse("templates/openshift.yaml", OPENSHIFT_EXAMPLE, variables)?
            } else if is_example {
                Manifests::parse("templates/aks.yaml", EXAMPLE, variables)?
            } else {
                Manifests::read(&up.manifests.files, variables)?
            };
            let mut objects = manifests.documents.iter().map(|document| &document.object);
            subscription = objects
                .find_map(capz_sandbox::openshift_subscription)
                .filter(|_| up.openshift);
            if let Some(subscription) = &subscription {
                manifests
                    .variables
                    .set("AZURE_SUBSCRIPTION_ID", subscription);
            }
            warnings = manifests.plan(Some(&up.gates()))?.warnings;
            manifests.documents
        };
        if up.cluster_api.is_none() {
            refuse_topologies(&documents)?;
        }
        Ok(Self {
            documents,
            warnings,
            is_example,
            subscription,
            cluster_api: cluster_api.transpose()?,
        })
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.documents.iter().map(|document| &document.object)
    }

    /// Returns what it applied. The example is not added to a resumed sandbox's clusters.
    pub(super) async fn apply(
        &self,
        sandbox: &Sandbox,
        screen: &Screen,
    ) -> anyhow::Result<&[Document]> {
        if self.documents.is_empty() || (self.is_example && has_clusters(sandbox).await?) {
            return Ok(&[]);
        }
        for warning in &self.warnings {
            screen.say(&format!("warning: {warning}"));
        }
        match sandbox.apply(&objects(&self.documents)).await {
            Err(capz_sandbox::Error::Refused(refusals)) => {
                let problems = refusals.into_iter().map(|refusal| {
                    let field = refusal.field.unwrap_or_default();
                    let fault = Fault::new(field, refusal.problem, refusal.remedy);
                    self.documents[refusal.index].problem(fault)
                });
                return Err(Problems(problems.collect())).context("nothing was applied");
            }
            other => other?,
        }
        screen.say(&format!("Applied {} objects", self.documents.len()));
        self.hint_at_missing_credentials(sandbox, screen).await?;
        Ok(&self.documents)
    }

    /// Prints how to create each missing credential Secret, which ASO templates leave to users.
    async fn hint_at_missing_credentials(
        &self,
        sandbox: &Sandbox,
        screen: &Screen,
    ) -> anyhow::Result<()> {
        let wanted = self.documents.iter().flat_map(|document| {
            credentials_of(&document.object).map(|name| (document.namespace(), name))
        });
        for (namespace, name) in wanted.collect::<BTreeSet<_>>() {
            let secrets = Api::<Secret>::namespaced(sandbox.client()?, namespace);
            // The provider makes these itself, from a cluster's identity.
            if name.ends_with(&generated::aso_credential(""))
                || !matches!(secrets.get_metadata_opt(name).await, Ok(None))
            {
                continue;
            }
            let mut azure = Variables::default();
            azure.load(&sandbox.dir().join("azure.env"))?;
            screen.say(&format!(
                "warning: the credential Secret {namespace}/{name} does not exist, and its objects will wait for it. Add it to your files, or run:"
            ));
            let kubectl = super::screen::kubectl(&sandbox.dir().join("kubeconfig"));
            let (namespace, name) = (quoted(namespace), quoted(name));
            let command = format!("{kubectl} -n {namespace} create secret generic {name}");
            screen.say(&format!("  {command} \\"));
            for key in [
                "AZURE_SUBSCRIPTION_ID",
                "AZURE_TENANT_ID",
                "AZURE_CLIENT_ID",
            ] {
                let value = quoted(azure.get(key).unwrap_or_default());
                screen.say(&format!("    --from-literal={key}={value} \\"));
            }
            screen.say("    --from-literal=AZURE_CLIENT_SECRET=anything");
        }
        Ok(())
    }
}

async fn has_clusters(sandbox: &Sandbox) -> anyhow::Result<bool> {
    let clusters = Api::<DynamicObject>::all_with(sandbox.client()?, &Cluster::api_resource());
    let params = ListParams::default().limit(1);
    let first = clusters.list_metadata(&params).await;
    let first = first.context("could not list the Clusters")?;
    Ok(!first.items.is_empty())
}

/// Rejects a Cluster with a topology, which the stand-in for Cluster API would store but never build.
fn refuse_topologies(documents: &[Document]) -> Result<(), Problems> {
    let fault = Fault::new(
        "spec.topology",
        "the stand-in for Cluster API has no ClusterClass",
        "run the real core with --cluster-api and CLUSTER_TOPOLOGY=true",
    );
    let clusters = documents.iter().filter(|found| found.kind() == "Cluster");
    let refused = clusters.filter(|cluster| cluster.object["spec"]["topology"].is_object());
    let problems = refused.map(|cluster| cluster.problem(fault.clone()));
    Problems(problems.collect()).or(())
}

/// The credential Secrets used by an ASO object, or by the ASO objects embedded in `object`.
fn credentials_of(object: &Value) -> impl Iterator<Item = &str> {
    let embedded = object["spec"]["resources"].as_array().into_iter().flatten();
    let of_aso = embedded
        .chain([object])
        .filter(|object| aso::kind_of(object).is_ok());
    of_aso.map(|object| {
        let named = &object["metadata"]["annotations"][aso::annotation::CREDENTIAL_FROM];
        named.as_str().unwrap_or(Credential::NAMESPACE_SECRET)
    })
}

fn read_cluster_api(dir: &Path, variables: &Variables) -> anyhow::Result<ClusterApi> {
    let release = ClusterApi::in_folder(dir, |file| {
        let variables = variables.clone().filling(Substitution::Always);
        Manifests::read(&[file.to_owned()], variables).map(|read| objects(&read.documents))
    });
    release.context("--cluster-api")
}

fn objects(documents: &[Document]) -> Vec<Value> {
    documents.iter().map(|found| found.object.clone()).collect()
}
