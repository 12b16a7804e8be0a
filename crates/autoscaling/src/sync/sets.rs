//! The mirror of a MachineSet, and its AzureMachineTemplates.

use std::sync::Arc;

use capz_api::Fault;
use capz_api::infrastructure::Kind;
use capz_api::names::label;
use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Map, Value, json};

use super::pair::{Pair, metadata_patch};
use super::report::{Failure, Reason};
use super::{ClusterScope, Syncer, machine_spec};
use crate::convert::{self, Conversion, Metadata};
use crate::names::{Api, SET_LABEL};

impl Pair<'_> {
    pub(super) async fn set_to_cluster_api(&mut self, scope: &ClusterScope) -> Result<(), Failure> {
        let (mapi, capi) = (self.value(Api::Machine), self.value(Api::Cluster));
        let mut conversion = convert::set_to_cluster_api(&mapi, &scope.info, &capi);
        let owner_fault = unexpected_owner(&self.machine_api, "");
        conversion.faults.extend(owner_fault);
        let failed = Failure::from_error(Reason::Template);
        if conversion.faults.is_empty() {
            self.add_finalizers().await.map_err(failed)?;
            let ensured = self.ensure_template(&conversion, scope).await;
            ensured.map_err(failed)?;
        }
        self.write_capi_half(&conversion, scope.as_owner()).await?;
        let current = infrastructure_name(&self.value(Api::Cluster)).to_owned();
        self.delete_templates(&current).await.map_err(failed)
    }

    pub(super) async fn set_to_machine_api(&mut self, scope: &ClusterScope) -> Result<(), Failure> {
        let existing = self.value(Api::Machine);
        let found = self.infrastructure();
        let template = found.as_ref().map_or(Value::Null, |found| found.value());
        let size = &template["spec"]["template"]["spec"]["vmSize"];
        if found.is_ok() && *size != machine_spec(&existing)["providerSpec"]["value"]["vmSize"] {
            let removed = self.remove_copied_sizes().await;
            removed.map_err(Failure::from_error(Reason::Update(Api::Cluster)))?;
        }
        let set = self.value(Api::Cluster);
        let mut conversion = convert::set_to_machine_api(&set, &template, &scope.info, &existing);
        let capi = self.cluster_api.as_ref();
        let owner_fault = capi.and_then(|set| unexpected_owner(set, "Cluster"));
        conversion.faults.extend(owner_fault);
        found.and(self.update(Api::Machine, &conversion).await)
    }

    /// Removes the capacity annotations that were copied from the Machine API, since they would
    /// override the new template's capacity.
    async fn remove_copied_sizes(&mut self) -> Result<(), Error> {
        let [machine_api, cluster_api] =
            Api::BOTH.map(|api| Metadata::of(&self.value(api)["metadata"]).annotations);
        let stale = convert::copied_sizes(&cluster_api, &machine_api);
        if stale.is_empty() {
            return Ok(());
        }
        let removed: Map<_, _> = stale.into_iter().map(|key| (key, Value::Null)).collect();
        self.patch(Api::Cluster, &metadata_patch("annotations", removed))
            .await
    }

    async fn ensure_template(&self, new: &Conversion, scope: &ClusterScope) -> Result<(), Error> {
        let (templates, namespace) = (&self.syncer.templates, Api::Cluster.namespace());
        let name = text(&new.spec["template"]["spec"]["infrastructureRef"]["name"]);
        if self.pass.get(templates, namespace, name).is_none() {
            let labels = json!({SET_LABEL: self.name(), label::CLUSTER_NAME: scope.info.name});
            let metadata = json!({"labels": labels, "ownerReferences": scope.as_owner()});
            let spec = json!({"template": {"spec": new.azure}});
            self.create_in(templates, name, metadata, &spec).await?;
        }
        Ok(())
    }

    /// Deletes the templates that the sync created for this set, except the one named `keep`.
    pub(super) async fn delete_templates(&self, keep: &str) -> Result<(), Error> {
        let templates = &self.syncer.templates;
        for template in self.pass.in_namespace(templates, Api::Cluster.namespace()) {
            if is_generated_for(&template, self.name()) && template.name() != keep {
                templates.delete(&template).await?;
            }
        }
        Ok(())
    }
}

impl Syncer {
    /// The AzureMachineTemplate of a set of Cluster API, or the AzureMachine of a Machine.
    pub(super) fn infrastructure(
        &self,
        pass: &ReconcileContext,
        object: &Value,
    ) -> Result<Arc<Object>, Failure> {
        let kind = &machine_spec(object)["infrastructureRef"]["kind"];
        let cache = match kind == Kind::MachineTemplate.name() {
            true => &self.templates,
            false => &self.azure_machines,
        };
        let (namespace, name) = (Api::Cluster.namespace(), infrastructure_name(object));
        let found = pass.get(cache, namespace, name);
        found.filter(|found| *kind == *found.kind).ok_or_else(|| {
            let kind = text(kind);
            let message = format!("infrastructureRef names {kind} {namespace}/{name}, which is missing or not Azure's; create it, or correct the reference");
            Failure::new(Reason::Infrastructure, message)
        })
    }
}

fn infrastructure_name(object: &Value) -> &str {
    text(&machine_spec(object)["infrastructureRef"]["name"])
}

/// A fault if an owner is not of the `expected` kind, since that owner would control only one half.
pub(super) fn unexpected_owner(object: &Object, expected: &str) -> Option<Fault> {
    let owner = object.owners().iter().find(|it| it.kind != expected)?;
    let (kind, name) = (&owner.kind, &owner.name);
    Some(Fault::new(
        "metadata.ownerReferences",
        format!("names {kind} {name}, which has no counterpart in the other API"),
        "remove the reference, or do without a mirror",
    ))
}

/// Whether the sync created this template for `set`. The name is checked too, because a user's copy of
/// the template would have the same label.
pub(super) fn is_generated_for(template: &Object, set: &str) -> bool {
    let hash = template.name().strip_prefix(&format!("{set}-"));
    template.label(SET_LABEL) == Some(set)
        && hash.is_some_and(|hash| hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok())
}
