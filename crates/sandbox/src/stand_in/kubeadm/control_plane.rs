//! The KubeadmControlPlane: it adds and replaces Machines one at a time, across failure domains.

use std::sync::Arc;

use capz_runtime::{Cache, Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use super::CONFIG;
use crate::stand_in::contract::Reference;
use crate::stand_in::machine::group::{Part, is_marked};
use crate::stand_in::names::{as_label, digest, normalised, version_key};
use crate::stand_in::objects::{has_node, holds, merged};
use crate::stand_in::report::plain;
use crate::stand_in::work::Work;
use crate::stand_in::{CLUSTER_LABEL, CONTROL_PLANE_LABEL, Core};

const FINALIZER: &str = "kubeadm.controlplane.cluster.x-k8s.io";
const NAME_LABEL: &str = "cluster.x-k8s.io/control-plane-name";
/// On a Machine: stands for all that it was made from.
const MADE_FROM: &str = "capz-sandbox/made-from";
const INITIALIZED: &str = "initialization.controlPlaneInitialized";

pub(in crate::stand_in) struct ControlPlanes(pub Arc<Core>, pub Cache);

impl Reconciler for ControlPlanes {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        plane: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let Self(core, planes) = self;
        let Some(mut work) = Work::begin(core, pass, (planes, FINALIZER), plane).await? else {
            return Ok(());
        };
        if work.object.is_deleting() {
            return work.release_after(&core.machines).await;
        }
        let spec = &work.spec;
        if work
            .amend(json!({ "version": normalised(&spec["version"]) }))
            .await?
        {
            return Ok(());
        }
        let template = &spec["machineTemplate"]["spec"]["infrastructureRef"];
        let hash = digest(&json!([
            spec["version"],
            template,
            spec["kubeadmConfigSpec"]
        ]));
        let outcome = step(&work, &hash).await;
        let remote = core.remotes.connect(pass, &work.cluster).await;
        let is_reachable = remote.as_ref().is_ok_and(|remote| remote.is_reachable());
        describe(&mut work, &hash, is_reachable, &outcome);
        work.finish().await.and(outcome).and(remote.map(drop))
    }
}

async fn step(work: &Work<'_>, hash: &str) -> Result<(), Error> {
    let own = json!({ "metadata": { "labels": {
        CONTROL_PLANE_LABEL: "", NAME_LABEL: as_label(work.object.name()),
    }}});
    let template = merged(work.spec["machineTemplate"].clone(), &own);
    let infrastructure = work
        .template(&template["spec"]["infrastructureRef"])
        .await?;
    let cluster = work.cluster.value();
    if cluster["status"]["initialization"]["infrastructureProvisioned"] != true
        || !cluster["spec"]["controlPlaneEndpoint"]["host"].is_string()
        || work.cluster.is_deleting()
    {
        return Ok(());
    }
    let machines = work.owned(&work.core.machines);
    work.propagate(&template, &machines).await?;
    if machines.iter().any(|machine| machine.is_deleting()) {
        return Ok(());
    }

    let is_current = |machine: &Object| machine.annotation(MADE_FROM) == Some(hash);
    let current: Vec<_> = machines.iter().filter(|one| is_current(one)).collect();
    let surge = &work.spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"];
    let may_surge = (surge != 0 && surge != "0") || work.replicas() == 1;
    let is_rolling = current.len() < machines.len();
    let most = work.replicas() + usize::from(is_rolling && may_surge);

    if machines.len() < most && current.len() < work.replicas() {
        if !machines.iter().all(|machine| has_node(machine)) {
            return Ok(());
        }
        let domains = cluster["status"]["failureDomains"]
            .as_array()
            .into_iter()
            .flatten();
        let domains = domains.filter(|domain| domain["controlPlane"] == true);
        let emptiest = domains.map(|domain| &domain["name"]).min_by_key(|name| {
            (
                count_in(name, current.iter().copied()),
                count_in(name, &machines),
            )
        });
        let machine = merged(
            template,
            &json!({
                "metadata": { "annotations": { MADE_FROM: hash } },
                "spec": { "version": work.spec["version"], "failureDomain": emptiest },
            }),
        );
        let config = config(&work.spec["kubeadmConfigSpec"], machines.is_empty());
        return work
            .add_machine(&machine, infrastructure.as_ref(), config.as_ref())
            .await;
    }

    let next_to_go = machines.iter().min_by_key(|one| {
        let crowding = count_in(&domain_of(one), &machines);
        (
            !is_marked(one),
            is_current(one),
            holds(one, "Ready"),
            std::cmp::Reverse(crowding),
        )
    });
    if let Some(going) = next_to_go.filter(|_| is_rolling || machines.len() > work.replicas())
        && machines
            .iter()
            .all(|one| one.name() == going.name() || has_node(one))
    {
        work.core.machines.delete(going).await?;
    }
    Ok(())
}

fn domain_of(machine: &Object) -> Value {
    machine.value()["spec"]["failureDomain"].clone()
}

fn count_in<'a>(domain: &Value, machines: impl IntoIterator<Item = &'a Arc<Object>>) -> usize {
    let machines = machines.into_iter();
    machines
        .filter(|machine| domain_of(machine) == *domain)
        .count()
}

/// The first Machine starts the cluster, and the others join it.
fn config(spec: &Value, is_first: bool) -> Option<Part> {
    let unused = if is_first {
        "joinConfiguration"
    } else {
        "initConfiguration"
    };
    let reference = json!({ "apiGroup": CONFIG.group, "kind": CONFIG.name, "name": "" });
    Some(Part {
        reference: Reference::at(&reference)?,
        content: json!({ "spec": merged(spec.clone(), &json!({ unused: null })) }),
    })
}

fn describe(work: &mut Work<'_>, hash: &str, is_reachable: bool, outcome: &Result<(), Error>) {
    let machines = work.owned(&work.core.machines);
    let current = machines
        .iter()
        .filter(|one| one.annotation(MADE_FROM) == Some(hash));
    work.count(&machines, current.count(), outcome);

    let specs: Vec<_> = machines
        .iter()
        .map(|one| one.value()["spec"].take())
        .collect();
    let has_come_up = is_reachable && specs.iter().any(|spec| spec["providerID"].is_string());
    let is_initialized = has_come_up || work.report.get(INITIALIZED) == true;
    let is_available = is_reachable && machines.iter().any(|one| holds(one, "Ready"));
    let selector = format!(
        "{CLUSTER_LABEL}={},{CONTROL_PLANE_LABEL}",
        work.cluster.name()
    );
    let report = &mut work.report;
    report.set("selector", selector);
    if is_initialized {
        report.set(INITIALIZED, true);
        let versions = specs.iter().filter_map(|spec| spec["version"].as_str());
        report.set(
            "version",
            versions.min_by_key(|version| version_key(version)),
        );
    }
    report.set_condition(plain("Initialized", is_initialized, "Initialized"));
    let why = if is_available {
        ""
    } else {
        "no control plane Machine is ready"
    };
    report.set_condition(plain("Available", is_available, "Available").with_message(why));
}
