//! Syncs a set's replica count between its halves. Delete marks are synced before a lower count.

use std::collections::BTreeMap;
use std::sync::Arc;

use capz_runtime::{Error, Object};

use super::pair::{Pair, delete_mark, delete_mark_patch};
use super::synced_value::{MachineCounts, SyncAction};
use crate::names::{Api, MACHINE_SET};

/// Why the mirror's count was overruled: the event's reason, and the end of its message.
const BOTH_CHANGED: (&str, &str) = ("ScaleOverruled", "it was changed there at the same time");
const UNMARKED: (&str, &str) = (
    "ScaleDownRefused",
    "fewer would remove a Machine that is not marked",
);

/// The Machines of one set that are not being deleted.
pub(super) struct SetMachines<'a> {
    pub(super) pairs: Vec<Pair<'a>>,
    /// The Machines that only one half of the set has, with that half's API.
    pub(super) unpaired: Vec<(Api, Arc<Object>)>,
}

impl<'a> Pair<'a> {
    pub(super) async fn sync_replicas(&mut self) -> Result<(), Error> {
        while let Some((synced, mut action)) = self.next_action().await? {
            let (asked, count) = (synced.mirror.value, synced.authoritative.value);
            let mut why = BOTH_CHANGED;
            // Read the Machines after the count, to see every mark that the autoscaler set for it.
            let mut members = None;
            if action != SyncAction::CopyToMirror && Some(asked) < synced.agreed_value() {
                members = Some(self.list_members().await?);
            }
            if let Some(members) = &members
                && action == SyncAction::CopyFromMirror
                && synced.would_remove_unmarked(&members.counts(synced.active))
            {
                (action, why) = (SyncAction::Overrule, UNMARKED);
            }
            if let Some(members) = members.filter(|_| action == SyncAction::Overrule) {
                members.withdraw_marks(synced.active.other()).await?;
            }
            self.apply_action(&synced, action).await?;

            let (events, mapi) = (&self.syncer.ctx.events, &self.machine_api);
            match action {
                SyncAction::CopyToMirror => {}
                SyncAction::CopyFromMirror => {
                    let note = format!("the autoscaler scaled the mirror from {count} to {asked}");
                    events.normal(mapi, "ScaleCarried", &note).await;
                }
                SyncAction::Overrule => {
                    let note = format!(
                        "the autoscaler asked the mirror for {asked} replicas, but {} keeps {count}: {}",
                        synced.active, why.1
                    );
                    events.warning(mapi, why.0, &note).await;
                }
            }
        }
        Ok(())
    }

    /// Reads a set's Machines from the API server, and puts each delete mark on both halves.
    pub(super) async fn list_members(&self) -> Result<SetMachines<'a>, Error> {
        let machines = &self.syncer.machines;
        let list = async |api: Api| {
            let all = machines.of(api).list_fresh(api.namespace()).await?;
            let in_set = all.into_iter().filter(|machine| {
                let owner = machine.owner(api.group(), MACHINE_SET);
                !machine.is_deleting() && owner.is_some_and(|owner| owner.name == self.name())
            });
            let by_name = in_set.map(|machine| (machine.name().to_owned(), machine));
            Ok::<_, Error>(BTreeMap::from_iter(by_name))
        };
        let (mapi_machines, mut capi_machines) =
            tokio::try_join!(list(Api::Machine), list(Api::Cluster))?;
        let (mut pairs, mut unpaired) = (Vec::new(), Vec::new());
        for (name, machine) in mapi_machines {
            let Some(capi) = capi_machines.remove(&name) else {
                unpaired.push((Api::Machine, machine));
                continue;
            };
            let mut pair = Pair::new(self.syncer, self.pass, machine, Some(capi));
            pair.sync_delete_mark().await?;
            pairs.push(pair);
        }
        unpaired.extend(capi_machines.into_values().map(|it| (Api::Cluster, it)));
        Ok(SetMachines { pairs, unpaired })
    }
}

impl SetMachines<'_> {
    fn counts(&self, api: Api) -> MachineCounts {
        let paired = self.pairs.iter().filter_map(|pair| pair.half(api));
        let single = self.unpaired.iter().filter(|(side, _)| *side == api);
        let mut counts = MachineCounts::default();
        for machine in paired.chain(single.map(|(_, machine)| machine)) {
            counts.live += 1;
            if delete_mark(machine, api).is_some() {
                counts.marked += 1;
            } else if machine.value()["status"]["nodeRef"].is_null() {
                counts.nodeless += 1;
            }
        }
        counts
    }

    /// Removes the delete marks that were set in `api`. Otherwise a later scale-down would remove those
    /// Machines, although their Nodes may be running Pods again by then.
    async fn withdraw_marks(self, api: Api) -> Result<(), Error> {
        for mut pair in self.pairs {
            let synced = pair.synced_value();
            if synced.is_some_and(|synced| synced.agreed().is_some_and(|last| last.origin == api)) {
                pair.patch(api, &delete_mark_patch(api, None)).await?;
                pair.sync_delete_mark().await?;
            }
        }
        Ok(())
    }
}
