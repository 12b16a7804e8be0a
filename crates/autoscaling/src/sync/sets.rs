//! The mirror of a MachineSet, and its AzureMachineTemplates.

use std::sync::Arc;

use capz_api::Fault;
use capz_api::infrastructure::Kind;
use capz_api::names::label;
use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Map, Value, json};

use super::pair::Pair;
use super::report::{Failure, Reason, no_taints};
use super::{ClusterScope, Syncer, machine_spec};
use crate::convert::{self, Conversion, Metadata};
use crate::names::{Api, SET_LABEL};

impl Syncer {
    pub(super) async fn set_to_cluster_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let (own, twin) = (pair.value(Api::Machine), pair.value(Api::Cluster));
        let mut conversion = convert::set_to_cluster_api(&own, &scope.info, &twin);
        conversion
            .faults
            .extend(unexpected_owner(&pair.machine_api, ""));
        if conversion.faults.is_empty() {
            let made = async {
                pair.add_finalizers().await?;
                self.ensure_template(pass, pair, &conversion, scope).await
            };
            made.await.map_err(Failure::from_error(Reason::Template))?;
        }
        write_cluster_api_half(pair, &conversion, scope.as_owner()).await?;
        let current = infrastructure_name(&pair.value(Api::Cluster)).to_owned();
        let pruning = self
            .delete_templates(pass, pair.machine_api.name(), &current)
            .await;
        pruning.map_err(Failure::from_error(Reason::Template))
    }

    pub(super) async fn set_to_machine_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let existing = pair.value(Api::Machine);
        let found = self.infrastructure(pass, &pair.value(Api::Cluster));
        let template = found
            .as_ref()
            .map(|found| found.value())
            .unwrap_or_default();
        let size = &template["spec"]["template"]["spec"]["vmSize"];
        if found.is_ok() && *size != machine_spec(&existing)["providerSpec"]["value"]["vmSize"] {
            let removed = remove_copied_sizes(pair).await;
            removed.map_err(Failure::from_error(Reason::Update(Api::Cluster)))?;
        }
        let set = pair.value(Api::Cluster);
        let mut conversion = convert::set_to_machine_api(&set, &template, &scope.info, &existing);
        let owner_faults = pair
            .cluster_api
            .iter()
            .filter_map(|set| unexpected_owner(set, "Cluster"));
        conversion.faults.extend(owner_faults);
        let written = pair.update(Api::Machine, &conversion).await;
        found.and(written)
    }

    /// The AzureMachineTemplate of a set of Cluster API, or the AzureMachine of a Machine.
    pub(super) fn infrastructure(
        &self,
        pass: &ReconcileContext,
        object: &Value,
    ) -> Result<Arc<Object>, Failure> {
        let kind = &machine_spec(object)["infrastructureRef"]["kind"];
        let is_template = kind == Kind::MachineTemplate.name();
        let cache = if is_template {
            &self.templates
        } else {
            &self.azure_machines
        };
        let (namespace, name) = (Api::Cluster.namespace(), infrastructure_name(object));
        let found = pass
            .get(cache, namespace, name)
            .filter(|found| *kind == found.kind);
        found.ok_or_else(|| {
            let kind = text(kind);
            let message = format!("infrastructureRef names {kind} {namespace}/{name}, which is missing or not Azure's; create it, or correct the reference");
            Failure::new(Reason::Infrastructure, message)
        })
    }

    async fn ensure_template(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
        conversion: &Conversion,
        scope: &ClusterScope,
    ) -> Result<(), Error> {
        let name = text(&conversion.spec["template"]["spec"]["infrastructureRef"]["name"]);
        if pass
            .get(&self.templates, Api::Cluster.namespace(), name)
            .is_some()
        {
            return Ok(());
        }
        let metadata = json!({
            "labels": {SET_LABEL: pair.machine_api.name(), label::CLUSTER_NAME: scope.info.name},
            "ownerReferences": scope.as_owner(),
        });
        let spec = json!({"template": {"spec": conversion.azure}});
        let created = pair.create_in(&self.templates, name, metadata, &spec);
        created.await.map(drop)
    }

    /// Deletes the templates that the sync created for a set, except the one named `keep`.
    pub(super) async fn delete_templates(
        &self,
        pass: &ReconcileContext,
        set: &str,
        keep: &str,
    ) -> Result<(), Error> {
        for template in pass.in_namespace(&self.templates, Api::Cluster.namespace()) {
            if is_generated_for(&template, set) && template.name() != keep {
                self.templates.delete(&template).await?;
            }
        }
        Ok(())
    }
}

pub(super) async fn write_cluster_api_half(
    pair: &mut Pair<'_>,
    conversion: &Conversion,
    owners: Value,
) -> Result<(), Failure> {
    if pair.cluster_api.is_some() {
        pair.update(Api::Cluster, conversion).await?;
    } else {
        Failure::from_faults(Api::Cluster, &conversion.faults)?;
        let created = pair.create(conversion, owners).await;
        created.map_err(Failure::from_error(Reason::Create))?;
    }
    // An older CRD without the `taints` field drops it silently.
    let has_taints = |object: &Value| machine_spec(object)["taints"].is_array();
    if has_taints(&json!({"spec": conversion.spec})) && !has_taints(&pair.value(Api::Cluster)) {
        return Failure::from_faults(Api::Cluster, &[no_taints()]);
    }
    Ok(())
}

/// Removes the capacity annotations that were copied from the Machine API, since they would override
/// the new template's capacity.
async fn remove_copied_sizes(pair: &mut Pair<'_>) -> Result<(), Error> {
    let [machine_api, cluster_api] =
        Api::BOTH.map(|api| Metadata::of(&pair.value(api)["metadata"]).annotations);
    let stale = convert::copied_sizes(&cluster_api, &machine_api);
    if stale.is_empty() {
        return Ok(());
    }
    let removed: Map<_, _> = stale.into_iter().map(|key| (key, Value::Null)).collect();
    pair.patch(Api::Cluster, &json!({"metadata": {"annotations": removed}}))
        .await
}

fn infrastructure_name(object: &Value) -> &str {
    text(&machine_spec(object)["infrastructureRef"]["name"])
}

/// A fault if an owner is not of the `expected` kind, since that owner would control only one half.
pub(super) fn unexpected_owner(object: &Object, expected: &str) -> Option<Fault> {
    let owner = object
        .owners()
        .iter()
        .find(|owner| owner.kind != expected)?;
    Some(Fault::new(
        "metadata.ownerReferences",
        format!(
            "names {} {}, which has no counterpart in the other API",
            owner.kind, owner.name
        ),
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
