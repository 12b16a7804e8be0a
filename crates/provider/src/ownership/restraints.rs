//! What the user has said must not be deleted, other than on an ASO object itself.

use capz_api::admission::is_protected;
use capz_api::aso::Policy;
use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_api::names::annotation::{DELETION_PROTECTION, PROTECTED_BY};
use capz_plan::ownership::deletion::Spared;
use capz_plan::ownership::object::DefaultPolicy;
use capz_runtime::{Object, ReconcileContext};
use kube::api::ObjectMeta;

use crate::context::Context;
use crate::driver::Run;

/// The policy of a Namespace, else the manager's.
pub(crate) fn default_policy(
    ctx: &Context,
    pass: &ReconcileContext,
    namespace: &str,
) -> DefaultPolicy {
    let found = pass.get(&ctx.namespaces, "", namespace);
    match found.and_then(|found| Policy::parse(found.annotation(RECONCILE_POLICY)?)) {
        Some(policy) => DefaultPolicy {
            policy,
            source: format!("Namespace {namespace}"),
        },
        None => DefaultPolicy {
            policy: ctx.settings.default_policy,
            source: "the manager".to_owned(),
        },
    }
}

/// The name of an object, if it has deletion protection.
fn protected(kind: &str, metadata: &ObjectMeta) -> Option<String> {
    let value = metadata.annotations.as_ref()?.get(DELETION_PROTECTION);
    let name = metadata.name.as_deref()?;
    is_protected(value.map(String::as_str)).then(|| format!("{kind} {name}"))
}

/// The protected Cluster or MachinePool above `object`. Once that is gone, the copy on `object` counts.
fn inherited(object: &Object, kind: &str, above: Option<&ObjectMeta>) -> Option<String> {
    match above {
        Some(above) => protected(kind, above),
        None => object.annotation(PROTECTED_BY).map(str::to_owned),
    }
}

/// The value for the annotation [`PROTECTED_BY`] of the run's object.
pub(crate) fn protected_by(run: &Run, is_pool: bool) -> Option<String> {
    match is_pool {
        true => inherited(
            &run.object,
            "MachinePool",
            run.machine_pool.as_ref().map(|it| &it.metadata),
        ),
        false => inherited(
            &run.object,
            "Cluster",
            run.cluster.as_ref().map(|it| &it.metadata),
        ),
    }
}

/// The protection of an infrastructure cluster or a control plane of the run's Cluster.
pub(crate) fn of_cluster(run: &Run, object: &Object) -> Option<Spared> {
    let cluster = run.cluster.as_ref().map(|it| &it.metadata);
    let own = protected(&object.kind, &object.metadata);
    own.or_else(|| inherited(object, "Cluster", cluster))
        .map(Spared::Protected)
}

/// The protection of a pool, given its MachinePool if that still exists.
pub(crate) fn of_pool(pool: &Object, machine_pool: Option<&Object>) -> Option<Spared> {
    let own = protected(&pool.kind, &pool.metadata);
    own.or_else(|| inherited(pool, "MachinePool", machine_pool.map(|it| &it.metadata)))
        .map(Spared::Protected)
}
