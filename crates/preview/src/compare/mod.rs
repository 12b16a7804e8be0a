//! Compares a draft with what Azure has, as its answers or the earlier objects show it.
//!
//! Either way the engine's own [`Comparison`](capz_plan::graph::Comparison) decides. The manager's journals,
//! or else the earlier objects, supply the record of what was last applied. Without that record no field
//! counts as removed.

mod additions;
mod azure;
mod capacity;
mod comparator;
mod exposure;
mod fields;
mod limits;
mod owners;
mod questions;
mod removal;
mod replanning;
mod sets;
mod subnets;
mod unknown;

use std::collections::{BTreeSet, HashMap, HashSet};

use capz_api::Fault;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::contents::Inventory;

use self::azure::Azure;
use self::comparator::Comparator;
use self::owners::Owners;
use self::removal::Removal;
use super::{Action, Draft, Finding, Findings, Planned, Preview, admit, gaps};

pub use self::capacity::{Offer, Region};
pub(super) use self::limits::check_counts;
pub(super) use self::owners::note_annotations;
pub use self::questions::{Live, Questions};

impl Draft<'_> {
    /// For each cluster that loses resources, and for objects of no cluster: what Azure must still be
    /// asked, once `live` has the answers to the [`Questions`].
    pub fn inventories(&self, earlier: &Draft, live: &Live) -> HashMap<ClusterId, Inventory> {
        let azure = Azure::new(self, Some(earlier), Some(live));
        let applied = self.removable(&earlier.resources, &self.findings);
        Removal::new(applied, &self.resources, &azure).inventories()
    }

    /// Decides each resource's action. With neither `earlier` nor `live`, nothing is taken to exist.
    pub fn compare(
        mut self,
        earlier: Option<&Draft>,
        live: Option<&Live>,
    ) -> Result<Preview, Vec<Finding>> {
        let mut azure = Azure::new(&self, earlier, live);
        let mut findings = Findings {
            faults: std::mem::take(&mut self.findings.faults),
            warnings: std::mem::take(&mut self.findings.warnings),
            gaps: std::mem::take(&mut self.findings.gaps),
            ..Findings::default()
        };
        limits::allow_reverts(&self.resources, &azure, &mut findings);
        let refused: BTreeSet<_> = findings.faults.iter().map(|found| found.object).collect();
        let mut compared = Findings::default();
        for resource in &self.resources {
            if let Some(observed) = azure.get(&resource.id)
                && !(resource.basis.frozen || refused.contains(&resource.source))
            {
                limits::check_version(resource, observed, &mut compared);
            }
        }
        let (new, old) = crate::side_by_side(
            || self.replanned(&azure),
            || earlier.and_then(|draft| draft.replanned(&azure)),
        );
        // Azure may have changed so much that the earlier objects can no longer be planned.
        let applied = match (&old, earlier) {
            (Some(old), _) if old.findings.faults.is_empty() => &old.resources[..],
            (_, Some(draft)) => &draft.resources,
            (_, None) => &[],
        };
        let mut resources = match new {
            Some(new) => self.accepted(new, &mut findings)?,
            None => std::mem::take(&mut self.resources),
        };

        let removal = Removal::new(self.removable(applied, &findings), &resources, &azure);
        let mut withdrawn = removal.withdrawn(live, &mut compared);
        // What another cluster takes the name of is created once the first is gone.
        if azure.forget_deleted(&withdrawn, &resources) {
            resources = match self.replanned(&azure) {
                Some(new) => self.accepted(new, &mut findings)?,
                None => self.resources_of(&Default::default(), &mut Findings::default()),
            };
        }
        let comparator = Comparator {
            owners: Owners::decide(&resources, &azure, &HashSet::new()),
            azure: &azure,
            applied: (applied.iter().filter(|old| !azure.is_forgotten(&old.id)))
                .map(|old| (&old.id, old))
                .collect(),
        };
        resources.retain(|it| self.scope.has(&it.basis.cluster));
        withdrawn.retain(|it| self.scope.has(&it.basis.cluster));
        comparator.decide_all(&mut resources, &mut compared);
        sets::apply(
            &mut resources,
            &comparator,
            self.options.has_records,
            &mut compared,
        );
        sets::add_deleted_disks(&mut resources, &comparator);
        sets::add_deleted_disks(&mut withdrawn, &comparator);
        exposure::note(&mut resources, &comparator);
        self.drop_guesses(&mut resources, earlier, &azure);
        if let Some(live) = live {
            capacity::check(&resources, live, &self.objects, &mut compared);
            limits::check_offered(&resources, live, &mut compared);
            subnets::check(&resources, live, &mut compared);
            if self.options.has_records {
                resources.extend(additions::find(&resources, applied, &comparator, live));
            }
        }
        // What a webhook refuses never reaches Azure, so Azure's own refusal would only repeat it.
        compared.faults.retain(|it| !refused.contains(&it.object));
        if self.options.has_records {
            compared
                .warnings
                .retain(|it| self.is_object_in_scope(it.object));
        }
        findings.faults.append(&mut compared.faults);
        findings.warnings.append(&mut compared.warnings);

        let mut refused_deletions = earlier.map_or(Vec::new(), |it| {
            admit::deletions(&self.objects, &it.objects)
        });
        refused_deletions.extend(limits::last_system_pools(&withdrawn, &resources, &azure));
        resources.append(&mut withdrawn);
        let unread = azure.unread_entries(&resources, earlier.is_none());
        resources.extend(unread);
        let gaps = gaps::entries(&self, &findings.gaps, earlier).into_iter();
        resources.extend(gaps.filter(|it| self.scope.has(&it.basis.cluster)));
        resources.sort_by_key(|it| it.withdrawn);
        resources.iter_mut().for_each(|it| self.finish(it, earlier));
        let preview = Preview {
            resources,
            warnings: self.located(findings.warnings),
            refusals: self.located(findings.faults),
            refused_deletions: earlier.map_or(Vec::new(), |old| {
                refused_deletions.retain(|it| self.scope.has(&old.entry(it.object).cluster()));
                old.located(BTreeSet::from_iter(refused_deletions))
            }),
        };
        // Freeing a fleet's drafts takes a tenth of the time of planning it, so the caller does not wait.
        let spent = (self.objects, self.resources, old);
        drop(std::thread::Builder::new().spawn(move || drop(spent)));
        Ok(preview)
    }

    /// Those of the `applied` resources that are deleted if this draft lacks them.
    fn removable<'r>(&self, applied: &'r [Planned], findings: &Findings) -> Vec<&'r Planned> {
        let incomplete = gaps::incomplete(&findings.gaps);
        // A management cluster has each machine of a set.
        let is_set = |it: &Planned| it.count.is_some() && self.options.has_records;
        Vec::from_iter(
            applied
                .iter()
                .filter(|it| !incomplete.contains(&it.basis.cluster) && !is_set(it)),
        )
    }

    /// Leaves out what only looks new, because neither Azure nor the earlier objects show its cluster.
    fn drop_guesses(&self, resources: &mut Vec<Planned>, earlier: Option<&Draft>, azure: &Azure) {
        let incomplete = gaps::incomplete(earlier.map_or(&[], |it| &it.findings.gaps));
        resources.retain(|it| {
            let is_unknown = incomplete.contains(&it.basis.cluster) && !azure.was_asked(it)
                || earlier.is_none() && azure.is_unread(&it.basis.cluster);
            !(is_unknown && azure.get(&it.id).is_none())
        });
    }

    fn finish(&self, resource: &mut Planned, earlier: Option<&Draft>) {
        let draft = earlier.filter(|_| resource.withdrawn);
        resource.source = draft
            .map_or(&self.expanded, |it| &it.expanded)
            .input_of(resource.source);
        let cluster = &resource.basis.cluster;
        resource.cluster = (!cluster.name.is_empty()).then(|| cluster.to_string());
        if resource.action == Action::Unknown {
            let has_changed = resource.input_changed != Some(false) || self.scope.is_rehearsal;
            resource.input_changed = Some(has_changed);
        }
    }
}

/// A fault of a resource, worded to be reported on the object that it comes from.
fn about(resource: &Planned, problem: &str, remedy: &str) -> Fault {
    let problem = format!("{}: {problem}", resource.id.short_name());
    Fault::new("", problem, remedy)
}
