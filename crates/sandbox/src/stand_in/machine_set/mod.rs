//! The MachineSet: it keeps a number of Machines of one template.

mod kind;

use std::sync::Arc;

use capz_runtime::{Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

pub(super) use self::kind::{DEPLOYMENT, KIND, selector};
use super::machine::group::is_marked;
use super::names::{as_label, normalised, version_key};
use super::objects::{merged, selection, selector_text};
use super::work::Work;
use super::{CLUSTER_LABEL, Core};

const FINALIZER: &str = "cluster.x-k8s.io/machineset";
const SET_LABEL: &str = "cluster.x-k8s.io/set-name";
const SKIP_CHECKS: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
const FEWEST: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";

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
        let Some(mut work) = Work::begin(core, pass, (&core.sets, FINALIZER), set).await? else {
            return Ok(());
        };
        if work.object.is_deleting() {
            return work.release_after(&core.machines).await;
        }
        let has_selector = work.spec["selector"]
            .as_object()
            .is_some_and(|s| !s.is_empty());
        let own = json!({ SET_LABEL: as_label(work.object.name()) });
        if apply_defaults(&mut work, if has_selector { json!({}) } else { own }).await? {
            return Ok(());
        }
        let outcome = scale(&work).await;
        let machines = work.owned(&core.machines);
        work.count(&machines, machines.len(), &outcome);
        work.finish().await.and(outcome)
    }
}

/// Does what core's webhook does to a set or a deployment. Returns whether the spec changed.
pub(super) async fn apply_defaults(work: &mut Work<'_>, labels: Value) -> Result<bool, Error> {
    let labels = merged(labels, &json!({ CLUSTER_LABEL: work.cluster.name() }));
    let fewest = work
        .object
        .annotation(FEWEST)
        .and_then(|text| text.parse().ok());
    let defaults = json!({
        "replicas": work.spec["replicas"].as_u64().or(fewest).unwrap_or(1),
        "selector": { "matchLabels": labels },
        "template": {
            "metadata": { "labels": labels },
            "spec": { "version": normalised(&work.spec["template"]["spec"]["version"]) },
        },
    });
    work.report
        .set("selector", selector_text(&work.spec["selector"]));
    work.amend(defaults).await
}

async fn scale(work: &Work<'_>) -> Result<(), Error> {
    let own = json!({ "metadata": { "labels": { SET_LABEL: as_label(work.object.name()) } } });
    let template = merged(work.spec["template"].clone(), &own);
    adopt(work).await?;
    let mut machines = work.owned(&work.core.machines);

    // A Machine that is going still counts, and its place is filled only when it has gone.
    if work.spec["deletion"]["order"] != "Oldest" {
        machines.reverse();
    }
    machines.sort_by_cached_key(|one| {
        (
            !one.is_deleting(),
            !is_marked(one),
            work.core.summaries.of(one).is_ready,
        )
    });
    let (surplus, kept) = machines.split_at(machines.len().saturating_sub(work.replicas()));
    for machine in surplus {
        work.core.machines.delete(machine).await?;
    }
    work.propagate(&template, kept).await?;

    let infrastructure = work
        .template(&template["spec"]["infrastructureRef"])
        .await?;
    let config = work
        .template(&template["spec"]["bootstrap"]["configRef"])
        .await?;
    if kept.len() < work.replicas() && !work.cluster.is_deleting() && may_grow(work).await? {
        for _ in kept.len()..work.replicas() {
            work.add_machine(&template, infrastructure.as_ref(), config.as_ref())
                .await?;
        }
    }
    Ok(())
}

/// Takes control of the Machines that the selector matches and nobody controls.
async fn adopt(work: &Work<'_>) -> Result<(), Error> {
    let (cache, set) = (&work.core.machines, &work.object);
    let selects = selection(set, &work.spec["selector"])?;
    for machine in work
        .pass
        .of_cluster(cache, set.namespace(), work.cluster.name())
    {
        if machine.controller().is_none() && !machine.is_deleting() && selects(&machine) {
            let owners = machine.owners_with(set.as_owner(true));
            let patch = json!({ "metadata": { "ownerReferences": owners } });
            cache.patch(&machine, &patch).await?;
        }
    }
    Ok(())
}

/// No Machine is added while the control plane is being made or upgraded.
async fn may_grow(work: &Work<'_>) -> Result<bool, Error> {
    let skipped = work.object.annotation(SKIP_CHECKS).unwrap_or_default();
    if skipped
        .split(',')
        .any(|check| ["All", "ControlPlaneIsStable"].contains(&check.trim()))
    {
        return Ok(true);
    }
    let field = work.cluster.value()["spec"]["controlPlaneRef"].take();
    let Some(plane) = work
        .core
        .providers
        .follow(work.pass, &work.cluster, &field)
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
