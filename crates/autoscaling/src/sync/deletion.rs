//! Deleting one half of a pair deletes the other. The exception is a set's Machine API mirror, which
//! can be deleted on its own.

use capz_api::names::annotation;
use capz_runtime::Error;

use super::pair::{Pair, metadata_patch};
use crate::authority::Authority;
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER};

impl Pair<'_> {
    /// Deletes both halves, waits for the authoritative half's controller, then removes the finalizers.
    pub(super) async fn delete(&mut self) -> Result<(), Error> {
        let (active, capi) = (self.authority.active, self.cluster_api.take());
        let capi_stays = capi.as_ref().is_some_and(|capi| !capi.is_deleting());
        // An object of the same name without our finalizer is unrelated, or was already released.
        self.cluster_api = capi.filter(|capi| capi.has_finalizer(SYNC_FINALIZER));

        if capi_stays && self.is_detaching() {
            self.orphan_machines(Api::Machine).await?;
        } else {
            for api in Api::BOTH {
                if let Some(half) = self.half(api).filter(|half| !half.is_deleting()) {
                    if api != active {
                        self.orphan_machines(api).await?;
                    }
                    return self.caches.of(api).delete(half).await;
                }
            }
            let working = self.half(active).zip(api_finalizer(active, self.is_set()));
            if working.is_some_and(|(half, finalizer)| half.has_finalizer(finalizer)) {
                return Ok(());
            }
            if !capi_stays {
                self.delete_infrastructure().await?;
            }
        }
        // Release the Machine API half last, since it holds the pair's state.
        for api in [Api::Cluster, Api::Machine] {
            let Some(half) = self.half(api) else { continue };
            // A mirror's controller is paused, so it would never remove its own finalizer.
            let paused_finalizer = api_finalizer(api, self.is_set()).filter(|_| api != active);
            let mut rest = half.finalizers().to_vec();
            rest.retain(|name| name != SYNC_FINALIZER && Some(name.as_str()) != paused_finalizer);
            self.patch(api, &metadata_patch("finalizers", rest)).await?;
        }
        Ok(())
    }

    /// Whether only the Machine API mirror is being deleted, and the Cluster API half stays.
    fn is_detaching(&self) -> bool {
        if self.authority.active == Api::Machine {
            return false;
        }
        let Some(owner) = self.machine_api.owner(Api::Machine.group(), MACHINE_SET) else {
            return self.is_set();
        };
        // Foreground deletion of a set's mirror also deletes the mirrors of its Machines.
        let [mapi_set, capi_set] =
            Api::BOTH.map(|api| self.syncer.sets.get(self.pass, api, &owner.name));
        capi_set.is_some_and(|set| !set.is_deleting())
            && mapi_set.is_none_or(|set| {
                set.is_deleting() && Authority::of(&set.value()).active == Api::Cluster
            })
    }

    /// Removes the owner references from a mirror set's Machines. Otherwise the garbage collector would
    /// delete them, and the sync would then delete the real Machines.
    async fn orphan_machines(&self, api: Api) -> Result<(), Error> {
        let Some(set) = self.half(api).filter(|_| self.is_set()) else {
            return Ok(());
        };
        let machines = self.syncer.machines.of(api);
        for machine in machines.list_fresh(api.namespace()).await? {
            let mut owners = machine.owners().to_vec();
            owners.retain(|owner| owner.uid != set.uid());
            if owners.len() < machine.owners().len() && !machine.is_deleting() {
                let patch = metadata_patch("ownerReferences", owners);
                machines.patch(&machine, &patch).await?;
            }
        }
        Ok(())
    }

    async fn delete_infrastructure(&self) -> Result<(), Error> {
        if self.is_set() {
            return self.delete_templates("").await;
        }
        // An AzureMachine has no owner if the creation of its Machine failed.
        let unowned = self.azure_machine(self.name()).filter(|azure| {
            azure.owners().is_empty() && azure.annotation(annotation::PAUSED).is_some()
        });
        let azure = self.infrastructure().ok().or(unowned);
        match azure.filter(|_| self.authority.active == Api::Machine) {
            Some(azure) => self.delete_azure_machine(&azure).await,
            None => Ok(()),
        }
    }
}

/// The finalizer of an API's own controller.
fn api_finalizer(api: Api, is_set: bool) -> Option<&'static str> {
    match (api, is_set) {
        (Api::Machine, true) => None,
        (Api::Machine, false) => Some("machine.machine.openshift.io"),
        (Api::Cluster, true) => Some("cluster.x-k8s.io/machineset"),
        (Api::Cluster, false) => Some("machine.cluster.x-k8s.io"),
    }
}
