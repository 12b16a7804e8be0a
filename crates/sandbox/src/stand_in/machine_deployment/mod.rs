//! The MachineDeployment controller: scales old MachineSets down and the one with the current template
//! up.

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
use super::scope::{Scope, replicas};
use super::status::bool_condition;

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
        let begun = Scope::begin(core, pass, (&core.deployments, FINALIZER), object);
        let Some(mut scope) = begun.await? else {
            return Ok(());
        };
        if scope.object.is_deleting() {
            return scope.reconcile_delete(&core.sets).await;
        }
        let own = json!({ DEPLOYMENT_LABEL: as_label(scope.object.name()) });
        if apply_defaults(&mut scope, own).await? {
            return Ok(());
        }
        let hash = hash_of(&scope.spec["template"]["spec"]);
        let limits = Limits::of(&scope.spec["rollout"]["strategy"], scope.replicas());
        let outcome = roll(&scope, &hash, limits).await;
        update_status(&mut scope, &hash, limits, &outcome);
        scope.finish().await.and(outcome)
    }
}

/// Hashes the fields of a Machine template whose change requires a rollout.
fn hash_of(spec: &Value) -> String {
    let without: Value = IN_PLACE.iter().map(|field| (*field, Value::Null)).collect();
    digest(&merged(spec.clone(), &without))
}

async fn roll(scope: &Scope<'_>, hash: &str, limits: Limits) -> Result<(), Error> {
    let (cache, template) = (&scope.core.sets, &scope.spec["template"]["spec"]);
    // Makes the Cluster an owner of the templates. A MachineSet would do this too, but a paused
    // deployment may have none.
    scope.template(&template["infrastructureRef"]).await?;
    scope.template(&template["bootstrap"]["configRef"]).await?;

    let is_paused = scope.spec["paused"] == true;
    let mut older = scope.owned(cache);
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
            let set = merged(as_set(scope, hash), &json!({ "spec": { "replicas": 0 } }));
            let name = generated_name(scope.object.name());
            create(cache, &scope.object, &name, set).await?
        }
    };
    if is_paused && !older.is_empty() {
        return Ok(());
    }

    let mut sets: Vec<_> = older.iter().map(|set| measure(scope, set)).collect();
    let mut target = measure(scope, &newest);
    rollout::step(limits, &mut target, &mut sets);
    let mut patch = if at.is_some() {
        as_set(scope, hash)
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

/// The metadata and spec of the MachineSet for the current template, without `replicas`.
fn as_set(scope: &Scope<'_>, hash: &str) -> Value {
    let labels = json!({ HASH_LABEL: hash });
    let template = merged(
        scope.spec["template"].clone(),
        &json!({ "metadata": { "labels": labels } }),
    );
    let mut annotations = scope
        .object
        .metadata
        .annotations
        .to_map()
        .unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    json!({
        "metadata": {
            "labels": template["metadata"]["labels"],
            "annotations": (!annotations.is_empty()).then_some(annotations),
        },
        "spec": {
            "clusterName": scope.cluster.name(),
            "deletion": scope.spec["deletion"],
            "selector": merged(scope.spec["selector"].clone(), &json!({ "matchLabels": labels })),
            "template": template,
        },
    })
}

fn measure(scope: &Scope<'_>, set: &Object) -> Set {
    let machines = scope.pass.owned_by(&scope.core.machines, set);
    let staying = machines.iter().filter(|one| !one.is_deleting());
    Set {
        replicas: replicas(&set.value()["spec"]),
        machines: machines.len(),
        deleting: machines.len() - staying.clone().count(),
        available: staying
            .filter(|one| scope.core.summaries.of(one).is_available)
            .count(),
    }
}

fn update_status(scope: &mut Scope<'_>, hash: &str, limits: Limits, outcome: &Result<(), Error>) {
    let sets = scope.owned(&scope.core.sets);
    let of_set = |set: &Arc<Object>| scope.pass.owned_by(&scope.core.machines, set);
    let machines: Vec<_> = sets.iter().flat_map(of_set).collect();
    let up_to_date = machines
        .iter()
        .filter(|one| one.label(HASH_LABEL) == Some(hash));
    scope.count(&machines, up_to_date.count(), outcome);
    let of_sets = sets.iter().map(|set| Conditions::of(&set.value()));
    let mut growing = of_sets.filter_map(|conditions| conditions.get("ScalingUp").cloned());
    if let Some(blocked) = growing.find(|condition| !condition.message.is_empty()) {
        scope.status.set_condition(blocked);
    }

    let available = machines
        .iter()
        .filter(|one| scope.core.summaries.of(one).is_available)
        .count();
    let is_available = available >= limits.min_available;
    let mut condition = bool_condition("Available", is_available, "Available");
    if !is_available {
        let message = format!("{available} of {} Machines are available", scope.replicas());
        condition = condition.with_message(&message);
    }
    scope.status.set_v1beta1_condition(condition.clone());
    scope.status.set_condition(condition);
    let phase = match machines.len().cmp(&scope.replicas()) {
        std::cmp::Ordering::Greater => "ScalingDown",
        _ if available < scope.replicas() => "ScalingUp",
        _ => "Running",
    };
    scope.status.set("phase", phase);
}
