//! Code shared by the owners of Machines: creating Machines from templates, and counting them.

use std::sync::Arc;

use capz_json::effective;
use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error, Object, chain};
use serde_json::{Value, json};

use crate::stand_in::CLUSTER_LABEL;
use crate::stand_in::contract::{External, Reference};
use crate::stand_in::names::generated_name;
use crate::stand_in::objects::{create, merged};
use crate::stand_in::scope::Scope;
use crate::stand_in::status::bool_condition;

/// The fields of a Machine's spec that are updated in place, without a rollout.
pub(in crate::stand_in) const IN_PLACE: [&str; 3] =
    ["deletion", "minReadySeconds", "readinessGates"];

/// An infrastructure machine or bootstrap config to create for one Machine, under the Machine's name.
pub(in crate::stand_in) struct ClonedObject {
    /// The reference to the new object. Its name is set at creation.
    pub(in crate::stand_in) reference: Reference,
    /// Its `metadata` and `spec`.
    pub(in crate::stand_in) content: Value,
}

impl Scope<'_> {
    /// Reads the template that `field` references. Also makes the Cluster an owner of the template,
    /// which providers wait for.
    pub(in crate::stand_in) async fn template(
        &self,
        field: &Value,
    ) -> Result<Option<ClonedObject>, Error> {
        let Some(reference) = Reference::at(field) else {
            return Ok(None);
        };
        let Reference { kind, name, .. } = &reference;
        let found = self
            .core
            .providers
            .find(self.pass, &self.object, &reference)
            .await?;
        let template: External =
            found.ok_or_else(|| Error::Other(format!("there is no {kind} {name}")))?;
        template.add_cluster_owner(&self.cluster).await?;
        let origin = json!({ "metadata": { "annotations": {
            "cluster.x-k8s.io/cloned-from-name": name,
            "cluster.x-k8s.io/cloned-from-groupkind":
                format!("{kind}.{}", field["apiGroup"].as_str().unwrap_or_default()),
        }}});
        Ok(Some(ClonedObject {
            content: merged(template.value["spec"]["template"].clone(), &origin),
            reference: reference.with_kind(kind.strip_suffix("Template").unwrap_or(kind)),
        }))
    }

    /// Creates the infrastructure machine and the bootstrap config, and then the Machine from its
    /// `metadata` and `spec`. On failure, deletes what it has created.
    pub(in crate::stand_in) async fn add_machine(
        &self,
        machine: &Value,
        infrastructure: Option<&ClonedObject>,
        config: Option<&ClonedObject>,
    ) -> Result<(), Error> {
        let name = generated_name(self.object.name());
        let mut machine = merged(
            json!({ "metadata": { "labels": { CLUSTER_LABEL: self.cluster.name() } } }),
            machine,
        );
        let mut made = Vec::new();
        let outcome = async {
            if let Some(part) = infrastructure {
                let reference = self.create_clone(part, &name, &machine, &mut made).await?;
                machine["spec"]["infrastructureRef"] = reference;
            }
            if let Some(part) = config {
                let reference = self.create_clone(part, &name, &machine, &mut made).await?;
                machine["spec"]["bootstrap"]["configRef"] = reference;
            }
            machine["spec"]["clusterName"] = json!(self.cluster.name());
            create(&self.core.machines, &self.object, &name, machine).await
        }
        .await;
        if outcome.is_err() {
            for (cache, part) in made {
                cache.delete(&part).await?;
            }
        }
        outcome.map(drop)
    }

    async fn create_clone(
        &self,
        part: &ClonedObject,
        name: &str,
        machine: &Value,
        made: &mut Vec<(Cache, Arc<Object>)>,
    ) -> Result<Value, Error> {
        let mut reference = part.reference.clone();
        name.clone_into(&mut reference.name);
        let found = self.core.providers.cache_of(self.pass, &reference).await?;
        let missing = || Error::Other(format!("there is no CRD for {}", reference.kind));
        let (_, cache) = found.ok_or_else(missing)?;
        let object = json!({
            "apiVersion": cache.resource().api_version,
            "kind": reference.kind,
            "metadata": merged(machine["metadata"].clone(), &json!({
                "namespace": self.object.namespace(),
                "name": name,
                "ownerReferences": [self.object.as_owner(false)],
            })),
        });
        let created = cache.create(&merged(part.content.clone(), &object)).await?;
        made.push((cache, created));
        Ok(json!(reference))
    }

    /// Copies the template's metadata and in-place fields to existing Machines.
    pub(in crate::stand_in) async fn propagate(
        &self,
        template: &Value,
        machines: &[Arc<Object>],
    ) -> Result<(), Error> {
        let mut patch = merged(json!({}), &json!({ "metadata": template["metadata"] }));
        for field in IN_PLACE {
            patch["spec"][field] = template["spec"][field].clone();
        }
        for machine in machines {
            if effective(&self.core.summaries.of(machine).in_place, &patch).is_some() {
                self.core.machines.patch(machine, &patch).await?;
            }
        }
        Ok(())
    }

    /// Sets the replica counters and conditions of a group of Machines. An error in `outcome` becomes
    /// the message of `ScalingUp`.
    pub(in crate::stand_in) fn count(
        &mut self,
        machines: &[Arc<Object>],
        up_to_date: usize,
        outcome: &Result<(), Error>,
    ) {
        let (wanted, total) = (self.replicas(), machines.len());
        let (mut ready, mut available) = (0, 0);
        for summary in machines.iter().map(|one| self.core.summaries.of(one)) {
            ready += usize::from(summary.is_ready);
            available += usize::from(summary.is_available);
        }
        let status = &mut self.status;
        for (counter, count) in [
            ("replicas", total),
            ("readyReplicas", ready),
            ("availableReplicas", available),
            ("upToDateReplicas", up_to_date),
            ("deprecated.v1beta1.readyReplicas", ready),
            ("deprecated.v1beta1.availableReplicas", available),
            ("deprecated.v1beta1.unavailableReplicas", total - available),
            ("deprecated.v1beta1.updatedReplicas", up_to_date),
        ] {
            status.set(counter, count);
        }
        let fault = outcome.as_ref().err().filter(|error| !error.is_stale());
        let fault = fault.map(|error| chain(error)).unwrap_or_default();
        let own = |type_, holds| bool_condition(type_, holds, type_);
        for condition in [
            own("ScalingUp", total < wanted).with_message(&fault),
            own("ScalingDown", total > wanted),
            own("RollingOut", up_to_date < total),
            own("Deleting", false),
            bool_condition("MachinesReady", ready == total, "Ready"),
            bool_condition("MachinesUpToDate", up_to_date == total, "UpToDate"),
        ] {
            status.set_condition(condition);
        }
        let is_ready = ready >= wanted;
        status.set_v1beta1_condition(Condition::new(
            "Ready",
            is_ready,
            if is_ready { "Ready" } else { "ScalingUp" },
        ));
    }
}

/// Whether the Machine is annotated to be deleted first on scale-down.
pub(in crate::stand_in) fn has_delete_annotation(machine: &Object) -> bool {
    machine
        .annotation("cluster.x-k8s.io/delete-machine")
        .is_some()
}
