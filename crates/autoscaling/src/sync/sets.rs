//! The mirror of a MachineSet, and its AzureMachineTemplates.

use std::sync::Arc;

use capz_api::Fault;
use capz_api::infrastructure::Kind;
use capz_api::names::label;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Map, Value, json};

use super::pair::{Pair, new_object, pause};
use super::report::{Failure, Reason, no_taints};
use super::{Home, Mirrors, machine_spec};
use crate::convert::{self, Conversion, Metadata, pruned};
use crate::names::{Api, SET_LABEL};

impl Mirrors {
    pub(super) async fn set_to_cluster_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        home: &Home,
    ) -> Result<(), Failure> {
        let (own, twin) = (pair.value(Api::Machine), pair.value(Api::Cluster));
        let mut conversion = convert::set_to_cluster_api(&own, &home.site, &twin);
        conversion
            .faults
            .extend(strange_owner(&pair.machine_api, ""));
        if conversion.faults.is_empty() {
            let made = async {
                pair.hold().await?;
                self.keep_template(pass, pair, &conversion, home).await
            };
            made.await
                .map_err(|error| Failure::refused(Reason::Template, error))?;
        }
        write_cluster_api_half(pair, &conversion, home.as_owner()).await?;
        let current = infrastructure_name(&pair.value(Api::Cluster)).to_owned();
        let pruning = self
            .delete_templates(pass, pair.machine_api.name(), &current)
            .await;
        pruning.map_err(|error| Failure::refused(Reason::Template, error))
    }

    pub(super) async fn set_to_machine_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        home: &Home,
    ) -> Result<(), Failure> {
        let prior = pair.value(Api::Machine);
        let found = self.infrastructure(pass, &pair.value(Api::Cluster));
        let template = found
            .as_ref()
            .map(|found| found.value())
            .unwrap_or_default();
        let size = &template["spec"]["template"]["spec"]["vmSize"];
        if found.is_ok() && *size != machine_spec(&prior)["providerSpec"]["value"]["vmSize"] {
            let forgotten = forget_size(pair).await;
            forgotten.map_err(|error| Failure::refused(Reason::Update(Api::Cluster), error))?;
        }
        let mut conversion =
            convert::set_to_machine_api(&pair.value(Api::Cluster), &template, &home.site, &prior);
        let strangers = pair
            .cluster_api
            .iter()
            .filter_map(|set| strange_owner(set, "Cluster"));
        conversion.faults.extend(strangers);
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
            let kind = kind.as_str().unwrap_or_default();
            let message = format!("infrastructureRef names {kind} {namespace}/{name}, which is missing or not Azure's; create it, or correct the reference");
            Failure::new(Reason::Infrastructure, message)
        })
    }

    async fn keep_template(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
        conversion: &Conversion,
        home: &Home,
    ) -> Result<(), Error> {
        let name = conversion.spec["template"]["spec"]["infrastructureRef"]["name"]
            .as_str()
            .unwrap_or_default();
        if pass
            .get(&self.templates, Api::Cluster.namespace(), name)
            .is_some()
        {
            return Ok(());
        }
        let metadata = json!({
            "labels": {SET_LABEL: pair.machine_api.name(), label::CLUSTER_NAME: home.site.cluster},
            "ownerReferences": home.as_owner(),
        });
        let mut template = new_object(&self.templates, Api::Cluster, name, metadata);
        capz_json::combine(&mut template, pause(pair.starts_paused()));
        template["spec"] = json!({"template": {"spec": conversion.azure}});
        self.templates.create(&pruned(template)).await.map(drop)
    }

    /// Deletes the templates that were made for a set, but for one.
    pub(super) async fn delete_templates(
        &self,
        pass: &ReconcileContext,
        set: &str,
        keep: &str,
    ) -> Result<(), Error> {
        for template in pass.in_namespace(&self.templates, Api::Cluster.namespace()) {
            if is_made_for(&template, set) && template.name() != keep {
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
        Failure::unless_sound(Api::Cluster, &conversion.faults)?;
        let created = pair.create(conversion, owners).await;
        created.map_err(|error| Failure::refused(Reason::Create, error))?;
    }
    // A CRD from before there were taints drops them without a word.
    let has_taints = |object: &Value| machine_spec(object)["taints"].is_array();
    if has_taints(&json!({"spec": conversion.spec})) && !has_taints(&pair.value(Api::Cluster)) {
        return Failure::unless_sound(Api::Cluster, &[no_taints()]);
    }
    Ok(())
}

/// The capacity annotations that came from the Machine API would win over the new template's.
async fn forget_size(pair: &mut Pair<'_>) -> Result<(), Error> {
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
    machine_spec(object)["infrastructureRef"]["name"]
        .as_str()
        .unwrap_or_default()
}

/// An owner other than one of the `expected` kind would go on steering one half only.
pub(super) fn strange_owner(object: &Object, expected: &str) -> Option<Fault> {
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

/// A user's copy of such a template has the label too, but not such a name.
pub(super) fn is_made_for(template: &Object, set: &str) -> bool {
    let hash = template.name().strip_prefix(&format!("{set}-"));
    template.label(SET_LABEL) == Some(set)
        && hash.is_some_and(|hash| hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok())
}
