//! Deleting one half of a pair deletes the other. The exception is a set's Machine API mirror, which
//! can be deleted on its own.

use capz_api::names::annotation;
use capz_runtime::{Error, ReconcileContext};
use serde_json::json;

use super::Syncer;
use super::pair::Pair;
use crate::authority::Authority;
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER};

impl Syncer {
    pub(super) async fn delete(
        &self,
        pass: &ReconcileContext,
        mut pair: Pair<'_>,
    ) -> Result<(), Error> {
        let (kinds, active) = (self.kinds(pair.kind()), pair.authority.active);
        let twin = pair.cluster_api.clone();
        // An object of the same name without our finalizer is unrelated, or was already released.
        pair.cluster_api = twin
            .clone()
            .filter(|twin| twin.has_finalizer(SYNC_FINALIZER));
        let is_twin_staying = twin.as_ref().is_some_and(|twin| !twin.is_deleting());

        if is_twin_staying && self.is_detaching(pass, &pair) {
            self.orphan_machines(&pair, Api::Machine).await?;
        } else {
            for api in Api::BOTH {
                if let Some(half) = pair.half(api).filter(|half| !half.is_deleting()) {
                    if api != active {
                        self.orphan_machines(&pair, api).await?;
                    }
                    return kinds.of(api).delete(half).await;
                }
            }
            let working = pair.half(active).zip(own_finalizer(active, pair.is_set()));
            if working.is_some_and(|(half, finalizer)| half.has_finalizer(finalizer)) {
                return Ok(());
            }
            if !is_twin_staying {
                self.delete_infrastructure(pass, &pair).await?;
            }
        }
        // Release the Machine API half last, since it holds the pair's state.
        for api in [Api::Cluster, Api::Machine] {
            let Some(half) = pair.half(api) else { continue };
            // A mirror's controller is paused, so it would never remove its own finalizer.
            let paused_finalizer = own_finalizer(api, pair.is_set()).filter(|_| api != active);
            let mut rest = half.finalizers().to_vec();
            rest.retain(|name| name != SYNC_FINALIZER && Some(name.as_str()) != paused_finalizer);
            pair.patch(api, &json!({"metadata": {"finalizers": rest}}))
                .await?;
        }
        Ok(())
    }

    /// Whether only the Machine API mirror is being deleted, and the Cluster API half stays.
    fn is_detaching(&self, pass: &ReconcileContext, pair: &Pair) -> bool {
        if pair.authority.active == Api::Machine {
            return false;
        }
        let Some(owner) = pair.machine_api.owner(Api::Machine.group(), MACHINE_SET) else {
            return pair.is_set();
        };
        // Foreground deletion of a set's mirror also deletes the mirrors of its Machines.
        let [own, twin] = Api::BOTH.map(|api| self.sets.get(pass, api, &owner.name));
        twin.is_some_and(|set| !set.is_deleting())
            && own.is_none_or(|set| {
                set.is_deleting() && Authority::of(&set.value()).active == Api::Cluster
            })
    }

    /// Removes the owner references from a mirror set's Machines. Otherwise the garbage collector would
    /// delete them, and the sync would then delete the real Machines.
    async fn orphan_machines(&self, pair: &Pair<'_>, api: Api) -> Result<(), Error> {
        let Some(set) = pair.half(api).filter(|_| pair.is_set()) else {
            return Ok(());
        };
        let machines = self.machines.of(api);
        for machine in machines.list_fresh(api.namespace()).await? {
            let mut owners = machine.owners().to_vec();
            owners.retain(|owner| owner.uid != set.uid());
            if owners.len() < machine.owners().len() && !machine.is_deleting() {
                machines
                    .patch(&machine, &json!({"metadata": {"ownerReferences": owners}}))
                    .await?;
            }
        }
        Ok(())
    }

    async fn delete_infrastructure(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
    ) -> Result<(), Error> {
        let name = pair.machine_api.name();
        if pair.is_set() {
            return self.delete_templates(pass, name, "").await;
        }
        // An AzureMachine has no owner if the creation of its Machine failed.
        let unowned = pass.get(&self.azure_machines, Api::Cluster.namespace(), name);
        let unowned = unowned.filter(|azure| {
            azure.owners().is_empty() && azure.annotation(annotation::PAUSED).is_some()
        });
        match self
            .infrastructure(pass, &pair.value(Api::Cluster))
            .ok()
            .or(unowned)
        {
            Some(azure) if pair.authority.active == Api::Machine => {
                self.delete_azure_machine(&azure).await
            }
            _ => Ok(()),
        }
    }
}

/// The finalizer of an API's own controller.
fn own_finalizer(api: Api, is_set: bool) -> Option<&'static str> {
    match (api, is_set) {
        (Api::Machine, true) => None,
        (Api::Machine, false) => Some("machine.machine.openshift.io"),
        (Api::Cluster, true) => Some("cluster.x-k8s.io/machineset"),
        (Api::Cluster, false) => Some("machine.cluster.x-k8s.io"),
    }
}
