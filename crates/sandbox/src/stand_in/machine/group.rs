//! What the owners of Machines share: making them from templates, and counting them.

use std::sync::Arc;

use capz_json::effective;
use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error, Object, chain};
use serde_json::{Value, json};

use crate::stand_in::CLUSTER_LABEL;
use crate::stand_in::contract::{External, Reference};
use crate::stand_in::names::generated_name;
use crate::stand_in::objects::{create, merged};
use crate::stand_in::report::plain;
use crate::stand_in::work::Work;

/// The fields of a Machine's spec that change without a new Machine.
pub(in crate::stand_in) const IN_PLACE: [&str; 3] =
    ["deletion", "minReadySeconds", "readinessGates"];

/// An object that is made for one Machine, and takes its name.
pub(in crate::stand_in) struct Part {
    /// Its name is yet to be set.
    pub(in crate::stand_in) reference: Reference,
    /// Its `metadata` and `spec`.
    pub(in crate::stand_in) content: Value,
}

impl Work<'_> {
    /// The template that a field refers to. It becomes the Cluster's, which a provider waits for.
    pub(in crate::stand_in) async fn template(&self, field: &Value) -> Result<Option<Part>, Error> {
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
        template.share_with(&self.cluster).await?;
        let origin = json!({ "metadata": { "annotations": {
            "cluster.x-k8s.io/cloned-from-name": name,
            "cluster.x-k8s.io/cloned-from-groupkind":
                format!("{kind}.{}", field["apiGroup"].as_str().unwrap_or_default()),
        }}});
        Ok(Some(Part {
            content: merged(template.value["spec"]["template"].clone(), &origin),
            reference: reference.with_kind(kind.strip_suffix("Template").unwrap_or(kind)),
        }))
    }

    /// Makes a Machine from its `metadata` and `spec`, after its parts. A failure leaves no part.
    pub(in crate::stand_in) async fn add_machine(
        &self,
        machine: &Value,
        infrastructure: Option<&Part>,
        config: Option<&Part>,
    ) -> Result<(), Error> {
        let name = generated_name(self.object.name());
        let mut machine = merged(
            json!({ "metadata": { "labels": { CLUSTER_LABEL: self.cluster.name() } } }),
            machine,
        );
        let mut made = Vec::new();
        let outcome = async {
            if let Some(part) = infrastructure {
                let reference = self.add_part(part, &name, &machine, &mut made).await?;
                machine["spec"]["infrastructureRef"] = reference;
            }
            if let Some(part) = config {
                let reference = self.add_part(part, &name, &machine, &mut made).await?;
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

    async fn add_part(
        &self,
        part: &Part,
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

    /// Brings to existing Machines those changes of their template that need no new Machine.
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

    /// Reports the counters and conditions of a group, and why `outcome` kept it from growing.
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
        let report = &mut self.report;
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
            report.set(counter, count);
        }
        let fault = outcome.as_ref().err().filter(|error| !error.is_stale());
        let fault = fault.map(|error| chain(error)).unwrap_or_default();
        let own = |type_, holds| plain(type_, holds, type_);
        for condition in [
            own("ScalingUp", total < wanted).with_message(&fault),
            own("ScalingDown", total > wanted),
            own("RollingOut", up_to_date < total),
            own("Deleting", false),
            plain("MachinesReady", ready == total, "Ready"),
            plain("MachinesUpToDate", up_to_date == total, "UpToDate"),
        ] {
            report.set_condition(condition);
        }
        let is_ready = ready >= wanted;
        report.set_older(Condition::new(
            "Ready",
            is_ready,
            if is_ready { "Ready" } else { "ScalingUp" },
        ));
    }
}

/// Whether somebody has asked for this Machine to be the next to go.
pub(in crate::stand_in) fn is_marked(machine: &Object) -> bool {
    machine
        .annotation("cluster.x-k8s.io/delete-machine")
        .is_some()
}
