//! Reading a scale set with all its instances. Azure allows twelve reads of one scale set a minute,
//! so the answer stands until something suggests that it has changed.

use std::sync::Arc;
use std::time::Duration;

use capz_arm::ArmId;
use capz_plan::graph::Terms;
use capz_plan::kinds::self_managed::pool::{self, Listing, ScaleSet};
use capz_plan::kinds::self_managed::profile::COMPUTE_VERSION;
use capz_plan::ownership::Evidence;
use capz_runtime::Backoff;

use super::Site;
use super::roster::{Objects, Roster};
use crate::direct;
use crate::driver::Run;
use crate::engine::hash;
use crate::lookup::{Lookup, Setback};
use crate::ownership::azure::Absence;
use crate::stall::{Problem, Stall};
use crate::verdicts::CREATING;

#[derive(Default)]
pub(super) struct Survey {
    lookup: Lookup<Option<Arc<ScaleSet>>>,
    /// Whether the objects have yet to be matched to the latest answer.
    is_new: bool,
    absences: Absences,
}

#[derive(Default)]
struct Absences {
    scale_set: Absence,
    /// The instances that Azure has last denied, and since when.
    instances: (Vec<ArmId>, Absence),
}

/// Why there is no answer yet.
enum Unread {
    Azure(capz_arm::Error),
    /// Azure denies something that we have seen, and is asked again after this time.
    Denied(Duration),
}

impl From<capz_arm::Error> for Unread {
    fn from(error: capz_arm::Error) -> Self {
        Self::Azure(error)
    }
}

impl Setback for Unread {
    fn problem(&self) -> Problem {
        match self {
            Self::Azure(error) => error.into(),
            Self::Denied(_) => Problem::info(
                CREATING,
                "Azure answers that the scale set or an instance does not exist; checking that",
            ),
        }
    }

    fn delay(&self, backoff: &mut Backoff, sync_period: Duration) -> Duration {
        match self {
            Self::Azure(error) => error.delay(backoff, sync_period),
            Self::Denied(wait) => *wait,
        }
    }
}

impl Survey {
    /// What Azure has, and the objects that stand for it, which are brought up to date.
    pub(super) async fn roster(&mut self, run: &Run<'_>, site: &Site) -> Result<Roster, Stall> {
        let objects = Objects::of(run).await?;
        let question = hash(&(
            site.scope.access.fingerprint,
            site.replicas(),
            site.is_scaled_elsewhere(),
            // The journal there changes as each write begins and ends.
            &run.object.metadata.annotations,
            objects.tidings(),
        ));
        let record = direct::ownership(&run.object, &site.scope, &site.id);
        let has_been_seen = record.basis.is_ours() || !site.pool.spec.provider_id.is_empty();
        let (is_new, absences) = (&mut self.is_new, &mut self.absences);
        let read = async {
            *is_new = true;
            read(site, &objects, has_been_seen, absences).await
        };
        // An instance may fail while its Node is awaited, or vanish before its Node is missed.
        let is_healthy = objects.all_have_ready_nodes();
        let is_final = |live: &Option<Arc<ScaleSet>>| {
            is_healthy && live.as_deref().is_none_or(ScaleSet::is_at_rest)
        };
        // Nobody tells us when an autoscaler adds an instance, or Azure evicts one.
        let is_lively =
            site.is_scaled_elsewhere() || site.pool.spec.template.vm.spot_vm_options.is_some();
        let lookup = &mut self.lookup;
        lookup.at_least_every(is_lively.then_some(run.ctx.settings.autoscaled_sync_period));
        let live = lookup
            .until(run.ctx, run.pass, question, read, is_final)
            .await?;
        if let Some(live) = &live {
            let claim = site.scope.claim(&run.object, &site.id, &Terms::default());
            let evidence = Evidence {
                id: &site.id,
                claim: &claim,
                record: &record,
                parent: None,
                earlier_claim: None,
            };
            let owner = format!("{} {}", run.object.kind, run.object.name());
            if let Some(message) =
                evidence.name_taken(&evidence.decide(&live.marks).0, true, &owner)
            {
                return Err(Problem::error("NameTaken", message).into());
            }
        }
        let roster = Roster::new(run, site, live, objects, self.is_new).await?;
        self.is_new = false;
        Ok(roster)
    }
}

async fn read(
    site: &Site,
    objects: &Objects,
    has_been_seen: bool,
    absences: &mut Absences,
) -> Result<Option<Arc<ScaleSet>>, Unread> {
    let client = &site.scope.access.client;
    let Some(body) = client.get(&site.id, COMPUTE_VERSION).await? else {
        if has_been_seen
            && let Some(wait) = absences
                .scale_set
                .confirm(client, &site.id, COMPUTE_VERSION)
                .await?
        {
            return Err(Unread::Denied(wait));
        }
        return Ok(None);
    };
    absences.scale_set = Absence::None;
    let mut denied = Vec::new();
    let listing = Listing::of(&site.id, &body);
    let query = Vec::from_iter(listing.filter.as_deref().map(|filter| ("$filter", filter)));
    let listed = client.list(&listing.scope, listing.collection, COMPUTE_VERSION, &query);
    let mut listed = listed.await?;

    // A list may lag, and a Machine is about to be deleted on its word.
    let ids = listed
        .iter()
        .filter_map(|vm| ArmId::parse(vm["id"].as_str()?).ok());
    let ids: std::collections::HashSet<_> = ids.collect();
    for provider_id in objects.provider_ids_in_service() {
        if let Some(id) = pool::instance_id(&site.id, &provider_id).filter(|id| !ids.contains(id)) {
            match client.get(&id, COMPUTE_VERSION).await? {
                Some(instance) => listed.push(instance),
                None => denied.push(id),
            }
        }
    }
    if denied != absences.instances.0 {
        absences.instances = (denied, Absence::None);
    }
    if !absences.instances.0.is_empty()
        && let Some(wait) = absences.instances.1.wait()
    {
        return Err(Unread::Denied(wait));
    }
    let live = ScaleSet::read(&site.id, &body, &listed);
    Ok(Some(Arc::new(live)))
}
