//! What a new manager may take from the one before it, so that it need not read all of Azure at once.

use capz_api::infrastructure::Kind;
use capz_api::names::condition::READY;
use capz_arm::ArmId;
use capz_runtime::Error;
use capz_runtime::conditions::{Condition, Conditions};
use tokio::time::Instant;

use crate::execute::engine;
use crate::scope::Scope;

/// Whether the object is ready for its present spec, has no write in flight, and is not being deleted.
pub(super) fn is_at_rest(scope: &Scope<'_>) -> bool {
    let object = &scope.object;
    let conditions = Conditions::of_status(&object.field("status"), object.metadata.generation);
    let is_busy = |it: &engine::Activity| it.operation.is_some() || it.is_unconfirmed;
    conditions.current(READY).is_some_and(Condition::is_true)
        && !(object.is_deleting() || scope.is_ending())
        && !engine::activities(object).iter().any(is_busy)
}

/// Makes an edit of the cluster's own provider objects, such as of their tags, wake a waiting object.
pub(super) async fn follow_cluster(scope: &Scope<'_>) -> Result<(), Error> {
    let specs = scope.cluster.iter().map(|cluster| &cluster.spec);
    let references = specs.flat_map(|it| it.infrastructure_ref.iter().chain(&it.control_plane_ref));
    for reference in Vec::from_iter(references) {
        if let Some(kind) = Kind::named(&reference.kind) {
            let cache = scope.ctx.cache(kind).await?;
            (scope.pass).get_spec(&cache, scope.object.namespace(), &reference.name);
        }
    }
    Ok(())
}

/// When to reconcile a VM or a scale set that was left at rest. A change brings that forward.
pub(super) fn first_check(scope: &Scope<'_>) -> Option<Instant> {
    let kind = Kind::named(&scope.object.kind)?;
    if !(matches!(kind, Kind::Machine | Kind::MachinePool) && is_at_rest(scope)) {
        return None;
    }
    let spec = scope.object.field("spec");
    if let Some(owner) = &scope.machine_pool
        && owner.field("spec")["replicas"] != capz_json::items(&spec["providerIDList"]).count()
    {
        return None;
    }
    let id = ArmId::parse(spec["providerID"].as_str()?.strip_prefix("azure://")?).ok()?;
    let period = match kind {
        Kind::MachinePool => scope.ctx.settings.autoscaled_period(),
        _ => scope.ctx.settings.sync_period,
    };
    let stagger = &scope.ctx.startup_stagger;
    Some(stagger.next_slot(id.subscription(), kind.name(), period))
}
