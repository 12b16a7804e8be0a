//! The MachineDeployment: it moves Machines from older MachineSets to one of its present template.

mod rollout;

use std::sync::Arc;

use capz_runtime::conditions::Conditions;
use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use self::rollout::{Limits, Set};
use super::Core;
use super::machine::group::IN_PLACE;
pub(super) use super::machine_set::DEPLOYMENT as KIND;
use super::machine_set::apply_defaults;
use super::names::{as_label, digest, generated_name};
use super::objects::{create, merged};
use super::report::plain;
use super::work::{Work, replicas};

const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const HASH_LABEL: &str = "machine-template-hash";

pub(super) struct Deployments(pub(super) Arc<Core>);

impl Reconciler for Deployments {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        object: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let core = &*self.0;
        let begun = Work::begin(core, pass, (&core.deployments, FINALIZER), object);
        let Some(mut work) = begun.await? else {
            return Ok(());
        };
        if work.object.is_deleting() {
            return work.release_after(&core.sets).await;
        }
        let own = json!({ DEPLOYMENT_LABEL: as_label(work.object.name()) });
        if apply_defaults(&mut work, own).await? {
            return Ok(());
        }
        let hash = hash_of(&work.spec["template"]["spec"]);
        let limits = Limits::of(&work.spec["rollout"]["strategy"], work.replicas());
        let outcome = roll(&work, &hash, limits).await;
        describe(&mut work, &hash, limits, &outcome);
        work.finish().await.and(outcome)
    }
}

/// Stands for all of a template that takes a new Machine to change.
fn hash_of(spec: &Value) -> String {
    let without: Value = IN_PLACE.iter().map(|field| (*field, Value::Null)).collect();
    digest(&merged(spec.clone(), &without))
}

async fn roll(work: &Work<'_>, hash: &str, limits: Limits) -> Result<(), Error> {
    let (cache, template) = (&work.core.sets, &work.spec["template"]["spec"]);
    // A set would do this too, but a paused deployment has none.
    work.template(&template["infrastructureRef"]).await?;
    work.template(&template["bootstrap"]["configRef"]).await?;

    let is_paused = work.spec["paused"] == true;
    let mut older = work.owned(cache);
    older.retain(|set| !set.is_deleting());
    let at = older
        .iter()
        .position(|set| set.label(HASH_LABEL) == Some(hash));
    let newest = match at {
        Some(at) => older.remove(at),
        None if is_paused => match older.pop() {
            Some(last) => last,
            None => return Ok(()),
        },
        None => {
            let set = merged(as_set(work, hash), &json!({ "spec": { "replicas": 0 } }));
            let name = generated_name(work.object.name());
            create(cache, &work.object, &name, set).await?
        }
    };
    if is_paused && !older.is_empty() {
        return Ok(());
    }

    let mut sets: Vec<_> = older.iter().map(|set| measure(work, set)).collect();
    let mut target = measure(work, &newest);
    rollout::step(limits, &mut target, &mut sets);
    let mut patch = if at.is_some() {
        as_set(work, hash)
    } else {
        json!({})
    };
    patch["spec"]["replicas"] = json!(target.replicas);
    cache.patch(&newest, &patch).await?;
    for (object, set) in older.iter().zip(sets) {
        let patch = json!({ "spec": { "replicas": set.replicas } });
        let object = cache.patch(object, &patch).await?;
        if set.replicas == 0 && set.machines == 0 {
            cache.delete(&object).await?;
        }
    }
    Ok(())
}

/// The metadata and spec of the set for the present template, but for its size.
fn as_set(work: &Work<'_>, hash: &str) -> Value {
    let labels = json!({ HASH_LABEL: hash });
    let template = merged(
        work.spec["template"].clone(),
        &json!({ "metadata": { "labels": labels } }),
    );
    let mut annotations = work.object.metadata.annotations.clone().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    json!({
        "metadata": {
            "labels": template["metadata"]["labels"],
            "annotations": (!annotations.is_empty()).then_some(annotations),
        },
        "spec": {
            "clusterName": work.cluster.name(),
            "deletion": work.spec["deletion"],
            "selector": merged(work.spec["selector"].clone(), &json!({ "matchLabels": labels })),
            "template": template,
        },
    })
}

fn measure(work: &Work<'_>, set: &Object) -> Set {
    let machines = work.pass.owned_by(&work.core.machines, set);
    let staying = machines.iter().filter(|one| !one.is_deleting());
    Set {
        replicas: replicas(&set.value()["spec"]),
        machines: machines.len(),
        going: machines.len() - staying.clone().count(),
        available: staying
            .filter(|one| work.core.summaries.of(one).is_available)
            .count(),
    }
}

fn describe(work: &mut Work<'_>, hash: &str, limits: Limits, outcome: &Result<(), Error>) {
    let sets = work.owned(&work.core.sets);
    let of_set = |set: &Arc<Object>| work.pass.owned_by(&work.core.machines, set);
    let machines: Vec<_> = sets.iter().flat_map(of_set).collect();
    let up_to_date = machines
        .iter()
        .filter(|one| one.label(HASH_LABEL) == Some(hash));
    work.count(&machines, up_to_date.count(), outcome);
    let of_sets = sets.iter().map(|set| Conditions::of(&set.value()));
    let mut growing = of_sets.filter_map(|conditions| conditions.get("ScalingUp").cloned());
    if let Some(hindered) = growing.find(|condition| !condition.message.is_empty()) {
        work.report.set_condition(hindered);
    }

    let available = machines
        .iter()
        .filter(|one| work.core.summaries.of(one).is_available)
        .count();
    let is_available = available >= limits.fewest_available;
    let mut condition = plain("Available", is_available, "Available");
    if !is_available {
        let message = format!("{available} of {} Machines are available", work.replicas());
        condition = condition.with_message(&message);
    }
    work.report.set_older(condition.clone());
    work.report.set_condition(condition);
    let phase = match machines.len().cmp(&work.replicas()) {
        std::cmp::Ordering::Greater => "ScalingDown",
        _ if available < work.replicas() => "ScalingUp",
        _ => "Running",
    };
    work.report.set("phase", phase);
}
