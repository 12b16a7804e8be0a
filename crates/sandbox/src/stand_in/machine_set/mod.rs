//! The MachineSet controller: keeps the desired number of Machines of one template.

mod kind;

use std::sync::Arc;

use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

pub(super) use self::kind::{DEPLOYMENT, KIND, selector};
use super::machine::group::has_delete_annotation;
use super::names::{as_label, version_key, with_v_prefix};
use super::objects::{merged, selection, selector_text};
use super::scope::Scope;
use super::{CLUSTER_LABEL, Core};

const FINALIZER: &str = "cluster.x-k8s.io/machineset";
const SET_LABEL: &str = "cluster.x-k8s.io/set-name";
const SKIP_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
const AUTOSCALER_MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";

pub(super) struct MachineSets(pub(super) Arc<Core>);

impl Reconciler for MachineSets {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        set: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let core = &*self.0;
        let Some(mut scope) = Scope::begin(core, pass, (&core.sets, FINALIZER), set).await? else {
            return Ok(());
        };
        if scope.object.is_deleting() {
            return scope.reconcile_delete(&core.machines).await;
        }
        let has_selector = scope.spec["selector"]
            .as_object()
            .is_some_and(|s| !s.is_empty());
        let own = json!({ SET_LABEL: as_label(scope.object.name()) });
        if apply_defaults(&mut scope, if has_selector { json!({}) } else { own }).await? {
            return Ok(());
        }
        let outcome = scale(&scope).await;
        let machines = scope.owned(&core.machines);
        scope.count(&machines, machines.len(), &outcome);
        scope.finish().await.and(outcome)
    }
}

/// Applies the defaults of Cluster API's webhook to a MachineSet or MachineDeployment. Returns whether
/// the spec changed.
pub(super) async fn apply_defaults(scope: &mut Scope<'_>, labels: Value) -> Result<bool, Error> {
    let labels = merged(labels, &json!({ CLUSTER_LABEL: scope.cluster.name() }));
    let min_size = scope
        .object
        .annotation(AUTOSCALER_MIN_SIZE)
        .and_then(|text| text.parse().ok());
    let defaults = json!({
        "replicas": scope.spec["replicas"].as_u64().or(min_size).unwrap_or(1),
        "selector": { "matchLabels": labels },
        "template": {
            "metadata": { "labels": labels },
            "spec": { "version": with_v_prefix(&scope.spec["template"]["spec"]["version"]) },
        },
    });
    scope
        .status
        .set("selector", selector_text(&scope.spec["selector"]));
    scope.patch_spec(defaults).await
}

async fn scale(scope: &Scope<'_>) -> Result<(), Error> {
    let own = json!({ "metadata": { "labels": { SET_LABEL: as_label(scope.object.name()) } } });
    let template = merged(scope.spec["template"].clone(), &own);
    adopt(scope).await?;
    let mut machines = scope.owned(&scope.core.machines);

    // A Machine that is being deleted still counts, so it is replaced only after it is gone.
    if scope.spec["deletion"]["order"] != "Oldest" {
        machines.reverse();
    }
    machines.sort_by_cached_key(|one| {
        (
            !one.is_deleting(),
            !has_delete_annotation(one),
            scope.core.summaries.of(one).is_ready,
        )
    });
    let (surplus, kept) = machines.split_at(machines.len().saturating_sub(scope.replicas()));
    for machine in surplus {
        scope.core.machines.delete(machine).await?;
    }
    scope.propagate(&template, kept).await?;

    let infrastructure = scope
        .template(&template["spec"]["infrastructureRef"])
        .await?;
    let config = scope
        .template(&template["spec"]["bootstrap"]["configRef"])
        .await?;
    if kept.len() < scope.replicas() && !scope.cluster.is_deleting() && may_grow(scope).await? {
        for _ in kept.len()..scope.replicas() {
            scope
                .add_machine(&template, infrastructure.as_ref(), config.as_ref())
                .await?;
        }
    }
    Ok(())
}

/// Adopts the Machines that match the selector and have no controller.
async fn adopt(scope: &Scope<'_>) -> Result<(), Error> {
    let (cache, set) = (&scope.core.machines, &scope.object);
    let selects = selection(set, &scope.spec["selector"])?;
    for machine in scope
        .pass
        .of_cluster(cache, set.namespace(), scope.cluster.name())
    {
        if machine.controller().is_none() && !machine.is_deleting() && selects(&machine) {
            let owners = machine.owners_with(set.as_owner(true));
            let patch = json!({ "metadata": { "ownerReferences": owners } });
            cache.patch(&machine, &patch).await?;
        }
    }
    Ok(())
}

/// The preflight check: no Machine is added while the control plane is being created or upgraded.
async fn may_grow(scope: &Scope<'_>) -> Result<bool, Error> {
    let skipped = scope.object.annotation(SKIP_CHECKS).unwrap_or_default();
    if skipped
        .split(',')
        .any(|check| ["All", "ControlPlaneIsStable"].contains(&check.trim()))
    {
        return Ok(true);
    }
    let field = scope.cluster.value()["spec"]["controlPlaneRef"].take();
    let Some(plane) = scope
        .core
        .providers
        .follow(scope.pass, &scope.cluster, &field)
        .await?
    else {
        return Ok(field.is_null());
    };
    let wanted = plane.read::<String>("spec.version")?;
    let running = plane.read::<String>("status.version")?;
    Ok(
        match (wanted, running.filter(|version| !version.is_empty())) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(wanted), Some(running)) => version_key(&wanted) <= version_key(&running),
        },
    )
}
