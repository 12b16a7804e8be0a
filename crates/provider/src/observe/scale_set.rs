//! Reading a scale set with all its instances. Azure allows twelve reads of one scale set a minute, so
//! the answer is cached until something suggests that it has changed.

use capz_plan::kinds::self_managed::pool::PoolMachines;
use std::sync::Arc;
use std::time::Duration;

use capz_api::cluster_api::MachinePool;
use capz_api::conditions::Reason;
use capz_api::infrastructure::AzureMachinePool;
use capz_arm::ArmId;
use capz_plan::azure::COMPUTE_API;
use capz_plan::conditions::NotReady;
use capz_plan::graph::{Observed, ResourceRecord};
use capz_plan::kinds::self_managed::pool::{self, Listing, ScaleSet};
use capz_runtime::Backoff;

use crate::error::azure_error;
use crate::execute::ownership_reads::Absence;
use crate::scope::Scope;
use crate::shared::Access;
use crate::shared::cached_read::{CachedRead, RetryableError, hash};

#[derive(Default)]
pub(crate) struct ScaleSetReader {
    cached: CachedRead<Option<Arc<ScaleSet>>>,
    /// Whether the objects have yet to be matched to the latest answer.
    pub(crate) is_new: bool,
    absences: Absences,
}

/// The pool whose scale set is read.
pub(crate) struct Query<'a> {
    pub(crate) access: &'a Access,
    pub(crate) id: &'a ArmId,
    pub(crate) pool: &'a AzureMachinePool,
    pub(crate) machine_pool: &'a MachinePool,
    pub(crate) machines: &'a PoolMachines,
    /// The provider IDs of the instances that are not being deleted.
    pub(crate) provider_ids: &'a (dyn Fn() -> Vec<String> + Sync),
}

/// The 404s that must be confirmed before a scale set or an instance counts as gone.
#[derive(Default)]
struct Absences {
    scale_set: Absence,
    /// The instances for which Azure last answered 404, and since when.
    instances: (Vec<ArmId>, Absence),
}

/// Why there is no answer yet.
enum ReadError {
    Azure(capz_arm::Error),
    /// Azure answers 404 for something that we have seen. It is read again after this time.
    UnconfirmedAbsence(Duration),
}

impl From<capz_arm::Error> for ReadError {
    fn from(error: capz_arm::Error) -> Self {
        Self::Azure(error)
    }
}

impl RetryableError for ReadError {
    fn not_ready(&self) -> NotReady {
        match self {
            Self::Azure(error) => azure_error(error),
            Self::UnconfirmedAbsence(_) => NotReady::info(
                Reason::Creating,
                "Azure answers that the scale set or an instance does not exist; checking that",
            ),
        }
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        match self {
            Self::Azure(error) => error.delay(backoff, sync_period),
            Self::UnconfirmedAbsence(wait) => *wait,
        }
    }

    fn puts_check_off(&self) -> bool {
        matches!(self, Self::Azure(error) if error.puts_check_off())
    }
}

impl ScaleSetReader {
    /// `None` if Azure says that there is no scale set.
    pub(crate) async fn read(
        &mut self,
        scope: &Scope<'_>,
        query: &Query<'_>,
        observed: &Observed,
    ) -> Result<Option<Arc<ScaleSet>>, NotReady> {
        let is_autoscaled = query.machine_pool.replicas_managed_by().is_some();
        // The journal among the annotations changes as each write begins and ends.
        let annotations = &scope.object.metadata.annotations;
        let key = hash(&(
            query.access.fingerprint,
            query.machine_pool.replicas(),
            is_autoscaled,
            annotations,
            query.machines.change_marker(),
        ));
        let record = ResourceRecord::find(&observed.records, query.id);
        let has_been_seen = record.is_some_and(|it| it.ownership.basis.is_ours())
            || !query.pool.spec.provider_id.is_empty();
        let read = async {
            self.is_new = true;
            read(query, has_been_seen, &mut self.absences).await
        };
        // No event tells us when an autoscaler adds an instance, or Azure evicts one.
        let sync_period =
            match is_autoscaled || query.pool.spec.template.vm.spot_vm_options.is_some() {
                true => scope.ctx.settings.autoscaled_period(),
                false => scope.ctx.settings.sync_period,
            };
        self.cached
            .until(scope.pass, sync_period, key, read, |live| {
                query.machines.are_at_rest(live.as_deref())
            })
            .await
    }
}

async fn read(
    query: &Query<'_>,
    has_been_seen: bool,
    absences: &mut Absences,
) -> Result<Option<Arc<ScaleSet>>, ReadError> {
    let client = &query.access.client;
    let Some(body) = client.get(query.id, COMPUTE_API).await? else {
        if has_been_seen
            && let Some(wait) = absences
                .scale_set
                .confirm(client, query.id, COMPUTE_API)
                .await?
        {
            return Err(ReadError::UnconfirmedAbsence(wait));
        }
        return Ok(None);
    };
    absences.scale_set = Absence::None;
    let mut not_found = Vec::new();
    let listing = Listing::of(query.id, &body);
    let filter = Vec::from_iter(listing.filter.as_deref().map(|filter| ("$filter", filter)));
    let listed = client.list(&listing.scope, listing.collection, COMPUTE_API, &filter);
    let mut listed = listed.await?;

    // A list may lag, so a missing instance is read by ID before its Machine is deleted.
    let ids = listed
        .iter()
        .filter_map(|vm| ArmId::parse(vm["id"].as_str()?).ok());
    let ids: std::collections::HashSet<_> = ids.collect();
    for provider_id in (query.provider_ids)() {
        if let Some(id) = pool::instance_id(query.id, &provider_id).filter(|id| !ids.contains(id)) {
            match client.get(&id, COMPUTE_API).await? {
                Some(instance) => listed.push(instance),
                None => not_found.push(id),
            }
        }
    }
    if not_found != absences.instances.0 {
        absences.instances = (not_found, Absence::None);
    }
    if !absences.instances.0.is_empty()
        && let Some(wait) = absences.instances.1.wait()
    {
        return Err(ReadError::UnconfirmedAbsence(wait));
    }
    let live = ScaleSet::read(query.id, &body, &listed);
    Ok(Some(Arc::new(live)))
}
