//! The KubeadmControlPlane controller: adds and replaces Machines one at a time, spread across failure
//! domains.

use std::sync::Arc;

use capz_runtime::{Cache, Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use super::CONFIG;
use crate::stand_in::contract::Reference;
use crate::stand_in::machine::group::{ClonedObject, has_delete_annotation};
use crate::stand_in::names::{as_label, digest, version_key, with_v_prefix};
use crate::stand_in::objects::{has_node, is_condition_true, merged};
use crate::stand_in::scope::Scope;
use crate::stand_in::status::bool_condition;
use crate::stand_in::{CLUSTER_LABEL, CONTROL_PLANE_LABEL, Core};

const FINALIZER: &str = "kubeadm.controlplane.cluster.x-k8s.io";
const NAME_LABEL: &str = "cluster.x-k8s.io/control-plane-name";
/// A Machine annotation: the hash of the version, infrastructure template and kubeadm config that it
/// was created from.
const SPEC_HASH: &str = "capz-sandbox/made-from";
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
        let Some(mut scope) = Scope::begin(core, pass, (planes, FINALIZER), plane).await? else {
            return Ok(());
        };
        if scope.object.is_deleting() {
            return scope.reconcile_delete(&core.machines).await;
        }
        let spec = &scope.spec;
        if scope
            .patch_spec(json!({ "version": with_v_prefix(&spec["version"]) }))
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
        let outcome = step(&scope, &hash).await;
        let remote = core.remotes.connect(pass, &scope.cluster).await;
        let is_reachable = remote.as_ref().is_ok_and(|remote| remote.is_reachable());
        update_status(&mut scope, &hash, is_reachable, &outcome);
        scope.finish().await.and(outcome).and(remote.map(drop))
    }
}

async fn step(scope: &Scope<'_>, hash: &str) -> Result<(), Error> {
    let own = json!({ "metadata": { "labels": {
        CONTROL_PLANE_LABEL: "", NAME_LABEL: as_label(scope.object.name()),
    }}});
    let template = merged(scope.spec["machineTemplate"].clone(), &own);
    let infrastructure = scope
        .template(&template["spec"]["infrastructureRef"])
        .await?;
    let cluster = scope.cluster.value();
    if cluster["status"]["initialization"]["infrastructureProvisioned"] != true
        || !cluster["spec"]["controlPlaneEndpoint"]["host"].is_string()
        || scope.cluster.is_deleting()
    {
        return Ok(());
    }
    let machines = scope.owned(&scope.core.machines);
    scope.propagate(&template, &machines).await?;
    if machines.iter().any(|machine| machine.is_deleting()) {
        return Ok(());
    }

    let is_current = |machine: &Object| machine.annotation(SPEC_HASH) == Some(hash);
    let current: Vec<_> = machines.iter().filter(|one| is_current(one)).collect();
    let surge = &scope.spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"];
    let may_surge = (surge != 0 && surge != "0") || scope.replicas() == 1;
    let is_rolling = current.len() < machines.len();
    let max_machines = scope.replicas() + usize::from(is_rolling && may_surge);

    if machines.len() < max_machines && current.len() < scope.replicas() {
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
                "metadata": { "annotations": { SPEC_HASH: hash } },
                "spec": { "version": scope.spec["version"], "failureDomain": emptiest },
            }),
        );
        let config = config(&scope.spec["kubeadmConfigSpec"], machines.is_empty());
        return scope
            .add_machine(&machine, infrastructure.as_ref(), config.as_ref())
            .await;
    }

    let candidate = machines.iter().min_by_key(|one| {
        let crowding = count_in(&domain_of(one), &machines);
        (
            !has_delete_annotation(one),
            is_current(one),
            is_condition_true(one, "Ready"),
            std::cmp::Reverse(crowding),
        )
    });
    if let Some(to_delete) = candidate.filter(|_| is_rolling || machines.len() > scope.replicas())
        && machines
            .iter()
            .all(|one| one.name() == to_delete.name() || has_node(one))
    {
        scope.core.machines.delete(to_delete).await?;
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

/// Builds a Machine's KubeadmConfig. The first Machine initializes the cluster, and the others join it.
fn config(spec: &Value, is_first: bool) -> Option<ClonedObject> {
    let unused = if is_first {
        "joinConfiguration"
    } else {
        "initConfiguration"
    };
    let reference = json!({ "apiGroup": CONFIG.group, "kind": CONFIG.name, "name": "" });
    Some(ClonedObject {
        reference: Reference::at(&reference)?,
        content: json!({ "spec": merged(spec.clone(), &json!({ unused: null })) }),
    })
}

fn update_status(
    scope: &mut Scope<'_>,
    hash: &str,
    is_reachable: bool,
    outcome: &Result<(), Error>,
) {
    let machines = scope.owned(&scope.core.machines);
    let current = machines
        .iter()
        .filter(|one| one.annotation(SPEC_HASH) == Some(hash));
    scope.count(&machines, current.count(), outcome);

    let specs: Vec<_> = machines
        .iter()
        .map(|one| one.value()["spec"].take())
        .collect();
    let has_machine = is_reachable && specs.iter().any(|spec| spec["providerID"].is_string());
    let is_initialized = has_machine || scope.status.get(INITIALIZED) == true;
    let is_available = is_reachable && machines.iter().any(|one| is_condition_true(one, "Ready"));
    let selector = format!(
        "{CLUSTER_LABEL}={},{CONTROL_PLANE_LABEL}",
        scope.cluster.name()
    );
    let status = &mut scope.status;
    status.set("selector", selector);
    if is_initialized {
        status.set(INITIALIZED, true);
        let versions = specs.iter().filter_map(|spec| spec["version"].as_str());
        status.set(
            "version",
            versions.min_by_key(|version| version_key(version)),
        );
    }
    status.set_condition(bool_condition("Initialized", is_initialized, "Initialized"));
    let why = if is_available {
        ""
    } else {
        "no control plane Machine is ready"
    };
    status.set_condition(bool_condition("Available", is_available, "Available").with_message(why));
}
