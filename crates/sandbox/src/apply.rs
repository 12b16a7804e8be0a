//! Applies a user's objects: all of them, or none.

use std::collections::BTreeSet;
use std::collections::hash_map::{Entry, HashMap};

use capz_json::text;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::core::{GroupVersionKind, Status};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::error::{Action, Error, Refusal, Result};
use crate::install::{self, CRD, FIELD_MANAGER, kind_of};
use crate::stand_in;

/// Server-side apply, after a dry run of every object. Missing namespaces are created.
pub(crate) async fn apply(client: &Client, objects: &[Value]) -> Result<()> {
    let mut batch = Batch {
        client,
        objects,
        kinds: HashMap::new(),
        new_namespaces: Vec::new(),
        new_crds: Vec::new(),
    };
    if let Err(error) = batch.dry_run().await {
        batch.roll_back().await?;
        return Err(error);
    }
    // Providers build nothing until a Cluster exists. Applying Clusters last lets them see the complete
    // set of objects.
    let is_cluster = |object: &&Value| {
        let kind = kind_of(object);
        kind.group == stand_in::GROUP && kind.kind == "Cluster"
    };
    let (clusters, parts): (Vec<_>, Vec<_>) = objects.iter().partition(is_cluster);
    for object in parts.into_iter().chain(clusters) {
        let sent = batch.send(object, false).await;
        sent.action(format!("apply {}", describe(object)))?;
    }
    Ok(())
}

struct Batch<'a> {
    client: &'a Client,
    objects: &'a [Value],
    /// Each kind that was looked up, and whether it is namespaced.
    kinds: HashMap<GroupVersionKind, (ApiResource, bool)>,
    /// The namespaces and CRDs that were created for the dry run. They are removed if it fails.
    new_namespaces: Vec<String>,
    new_crds: Vec<String>,
}

impl Batch<'_> {
    async fn dry_run(&mut self) -> Result<()> {
        let mut refusals = Vec::new();
        let mut order: Vec<_> = self.objects.iter().enumerate().collect();
        order.sort_by_key(|(_, object)| object["kind"] != CRD);
        let mut namespaces = BTreeSet::new();
        for (index, object) in order {
            let check = async {
                if let Some(namespace) = object["metadata"]["namespace"].as_str()
                    && !namespace.is_empty()
                    && namespaces.insert(namespace)
                {
                    self.ensure_namespace(namespace).await?;
                }
                self.send(object, true).await
            };
            match check.await {
                Ok(()) if object["kind"] == CRD => self.ensure_crd(object).await?,
                Ok(()) => {}
                Err(kube::Error::Api(status)) => refusals.extend(explain(index, object, &status)),
                Err(error) => return Err(error).action(format!("check {}", describe(object))),
            }
        }
        if refusals.is_empty() {
            Ok(())
        } else {
            Err(Error::Refused(refusals))
        }
    }

    async fn ensure_namespace(&mut self, name: &str) -> kube::Result<()> {
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.to_owned());
        let namespaces = Api::all(self.client.clone());
        match namespaces.create(&PostParams::default(), &namespace).await {
            Ok(_) => self.new_namespaces.push(name.to_owned()),
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn ensure_crd(&mut self, crd: &Value) -> Result<()> {
        let name = text(&crd["metadata"]["name"]);
        let action = format!("apply {}", describe(crd));
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        if crds.get_metadata_opt(name).await.action(&action)?.is_none() {
            self.send(crd, false).await.action(&action)?;
            self.new_crds.push(name.to_owned());
            install::wait_until_established(self.client, name).await?;
        }
        // Discovery may not list a new kind yet.
        let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
        for version in spec["versions"].as_array().into_iter().flatten() {
            let kind = GroupVersionKind::gvk(
                text(&spec["group"]),
                text(&version["name"]),
                text(&names["kind"]),
            );
            let resource = ApiResource::from_gvk_with_plural(&kind, text(&names["plural"]));
            self.kinds
                .insert(kind, (resource, spec["scope"] == "Namespaced"));
        }
        Ok(())
    }

    async fn roll_back(&self) -> Result<()> {
        let params = DeleteParams::default();
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        for name in &self.new_crds {
            let deleted = crds.delete(name, &params).await;
            deleted.action(format!("roll back the CRD {name}"))?;
        }
        let namespaces = Api::<Namespace>::all(self.client.clone());
        for name in &self.new_namespaces {
            // The namespace is empty, so its finalizer is cleared here. Waiting for the namespace
            // controller would block the next attempt.
            let finalized = json!({ "metadata": { "name": name }, "spec": { "finalizers": [] } });
            let action = format!("roll back the namespace {name}");
            let finalized: Namespace = serde_json::from_value(finalized).action(&action)?;
            let removal = async {
                let post = PostParams::default();
                namespaces
                    .replace_subresource("finalize", name, &post, &finalized)
                    .await?;
                // The first DELETE marks the namespace as terminating, and the second removes it.
                for _ in 0..2 {
                    namespaces.delete(name, &params).await?;
                }
                Ok(())
            };
            match removal.await {
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                other => other.action(&action)?,
            }
        }
        Ok(())
    }

    async fn send(&mut self, object: &Value, is_dry_run: bool) -> kube::Result<()> {
        let client = self.client.clone();
        let api: Api<DynamicObject> = match self.resolve(kind_of(object)).await? {
            (resource, true) => match text(&object["metadata"]["namespace"]) {
                "" => Api::namespaced_with(client, "default", resource),
                namespace => Api::namespaced_with(client, namespace, resource),
            },
            (resource, false) => Api::all_with(client, resource),
        };
        let name = text(&object["metadata"]["name"]);
        if name.is_empty() || name.contains(['/', '%', '?', '#', ' ']) || name.starts_with('.') {
            return Err(refused(&format!(
                "metadata.name: {name:?} is not a valid name"
            )));
        }
        let mut params = PatchParams::apply(FIELD_MANAGER)
            .force()
            .validation_strict();
        params.dry_run = is_dry_run;
        api.patch_metadata(name, &params, &Patch::Apply(object))
            .await
            .map(drop)
    }

    async fn resolve(&mut self, kind: GroupVersionKind) -> kube::Result<&(ApiResource, bool)> {
        let entry = match self.kinds.entry(kind) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        match kube::discovery::pinned_kind(self.client, entry.key()).await {
            Ok((resource, capabilities)) => {
                let is_namespaced = capabilities.scope == kube::discovery::Scope::Namespaced;
                Ok(entry.insert((resource, is_namespaced)))
            }
            Err(kube::Error::Api(status)) if !status.is_not_found() => {
                Err(kube::Error::Api(status))
            }
            Err(kube::Error::Api(_) | kube::Error::Discovery(_)) => Err(refused(&format!(
                "kind: the sandbox serves no {} in {}",
                entry.key().kind,
                entry.key().api_version(),
            ))),
            Err(other) => Err(other),
        }
    }
}

/// Builds an error in the API server's format, for a problem that the sandbox detects itself.
fn refused(message: &str) -> kube::Error {
    kube::Error::Api(Box::new(Status::failure(message, "BadRequest")))
}

fn describe(object: &Value) -> String {
    format!(
        "{} {}",
        text(&object["kind"]),
        text(&object["metadata"]["name"])
    )
}

fn explain(index: usize, object: &Value, status: &Status) -> Vec<Refusal> {
    let refusal = |(field, problem): (Option<&str>, &str)| {
        let (problem, remedy) = match (field, problem) {
            (_, "field not declared in schema") => (
                "is not a field of this kind",
                "check its spelling and indentation",
            ),
            (Some("kind"), _) => (problem, "check kind and apiVersion, or add the kind's CRD"),
            _ => (problem, "correct the manifest as the API server says"),
        };
        Refusal {
            index,
            object: describe(object),
            field: field.map(str::to_owned),
            problem: problem.to_owned(),
            remedy,
        }
    };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    // The other causes name no field, or repeat a fault for the scale subresource.
    let with_field = causes.filter(|cause| cause.field.starts_with(char::is_alphabetic));
    let mut faults: Vec<_> = with_field
        .map(|cause| (Some(cause.field.as_str()), cause.message.as_str()))
        .collect();
    if faults.is_empty() {
        faults = faults_in(&status.message);
    }
    faults.into_iter().map(refusal).collect()
}

/// Parses faults from an error message. Server-side apply reports unknown and mistyped fields only
/// there, as `.a.b: problem`.
fn faults_in(message: &str) -> Vec<(Option<&str>, &str)> {
    let named = message.lines().filter_map(|line| {
        let line = line.split_once("): ").map_or(line, |(_, rest)| rest);
        let (field, problem) = line.trim().split_once(": ")?;
        let is_path = field.starts_with('.') || ["kind", "metadata.name"].contains(&field);
        is_path.then(|| (Some(field.trim_start_matches('.')), problem))
    });
    let faults: Vec<_> = named.collect();
    if faults.is_empty() {
        vec![(None, message)]
    } else {
        faults
    }
}
