//! Copies a Machine from one API to the other, and keeps the AzureMachine that its Cluster API half
//! needs. [`super`] defines pair, half and mirror.

use std::sync::Arc;

use capz_api::names::finalizer::AZURE_MACHINE;
use capz_api::names::{annotation, label};
use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::pair::{Pair, PerApi, metadata_patch, pause_patch};
use super::report::{Failure, Reason};
use super::sets::unexpected_owner;
use super::{ClusterScope, Syncer};
use crate::authority::Authority;
use crate::convert::{self, ClusterInfo, Conversion};
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER};

impl Pair<'_> {
    /// Creates or updates the Cluster API Machine and its AzureMachine from the Machine API Machine.
    pub(super) async fn machine_to_cluster_api(
        &mut self,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let sets = self.owning_sets(Api::Machine);
        if let Some(owner) = self.machine_api.owner(Api::Machine.group(), MACHINE_SET)
            && sets.is_none()
            && self.cluster_api.is_none()
        {
            let set = &owner.name;
            let message = format!("MachineSet {set} has no mirror; see its Synchronized condition");
            return Err(Failure::new(Reason::Infrastructure, message));
        }
        let [machine_api_set, cluster_api_set] = Api::BOTH.map(|api| {
            sets.as_ref()
                .map_or(Value::Null, |sets| sets.of(api).value())
        });
        let (source, capi) = (self.value(Api::Machine), self.value(Api::Cluster));
        let mut conversion =
            convert::machine_to_cluster_api(&source, &scope.info, &capi, &cluster_api_set);
        let owner_fault = unexpected_owner(&self.machine_api, MACHINE_SET);
        conversion.faults.extend(owner_fault);
        if sets.is_some() && Authority::of(&machine_api_set).active == Api::Cluster {
            convert::follow_set(&mut conversion, &cluster_api_set);
        }

        let failed = Failure::from_error(Reason::Update(Api::Cluster));
        if conversion.faults.is_empty() {
            self.add_finalizers().await.map_err(failed)?;
            // Create the AzureMachine first: an authoritative Machine must never be without one.
            let ensured = self.ensure_azure_machine(&conversion, &scope.info).await;
            ensured.map_err(failed)?;
        }
        let owners = sets.map(|sets| [sets.cluster_api.as_owner(true)]);
        self.write_capi_half(&conversion, json!(owners)).await?;
        if let (Some(machine), Ok(azure)) = (&self.cluster_api, self.infrastructure()) {
            let owners = azure.owners_with(machine.as_owner(true));
            let patch = metadata_patch("ownerReferences", owners);
            let patched = self.syncer.azure_machines.patch(&azure, &patch).await;
            patched.map_err(failed)?;
        }
        self.sync_owner().await.map_err(failed)
    }

    /// Updates the Machine API Machine from the Cluster API Machine, if there is one.
    pub(super) async fn machine_to_machine_api(
        &mut self,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let Some(machine) = &self.cluster_api else {
            return Ok(());
        };
        let (syncer, existing) = (self.syncer, self.value(Api::Machine));
        let conversion = syncer.convert_machine(self.pass, machine, scope, &existing)?;
        self.update(Api::Machine, &conversion).await?;
        let synced = self.sync_owner().await;
        synced.map_err(Failure::from_error(Reason::Update(Api::Machine)))
    }

    /// If a set owns one half of a Machine, makes that set's counterpart own the other half. Otherwise it
    /// would create a second machine once it becomes authoritative.
    async fn sync_owner(&mut self) -> Result<(), Error> {
        for api in Api::BOTH {
            let other_half = self.half(api.other());
            let orphan = other_half.filter(|other_half| other_half.controller().is_none());
            if let Some((sets, orphan)) = self.owning_sets(api).zip(orphan) {
                let owners = orphan.owners_with(sets.of(api.other()).as_owner(true));
                let patch = metadata_patch("ownerReferences", owners);
                self.patch(api.other(), &patch).await?;
            }
        }
        Ok(())
    }

    fn owning_sets(&self, api: Api) -> Option<PerApi<Arc<Object>>> {
        self.syncer.sets_of(self.pass, self.half(api)?, api)
    }

    pub(super) fn azure_machine(&self, name: &str) -> Option<Arc<Object>> {
        let cache = &self.syncer.azure_machines;
        self.pass.get(cache, Api::Cluster.namespace(), name)
    }

    async fn ensure_azure_machine(
        &self,
        new: &Conversion,
        info: &ClusterInfo,
    ) -> Result<(), Error> {
        let cache = &self.syncer.azure_machines;
        let name = text(&new.spec["infrastructureRef"]["name"]);
        let Some(stored) = self.azure_machine(name) else {
            let metadata = json!({"labels": {label::CLUSTER_NAME: info.name}});
            let created = self.create_in(cache, name, metadata, &new.azure);
            return created.await.map(drop);
        };
        let is_same = convert::is_same_vm(&stored.value()["spec"], &new.azure, info);
        // An AzureMachine that was just created for this Machine has no owner yet.
        let belongs_to_pair = match stored.owners() {
            [] => is_same || stored.annotation(annotation::PAUSED).is_some(),
            owners => owners.iter().any(|owner| owner.name == self.name()),
        };
        if !belongs_to_pair {
            let message = format!("{stored} belongs to another Machine; rename this one");
            return Err(Error::Other(message));
        }
        if is_same || !self.starts_paused() {
            let patch = json!({"spec": {"providerID": new.azure["providerID"]}});
            return cache.patch(&stored, &patch).await.map(drop);
        }
        // Most AzureMachine fields are immutable, so delete it. The next pass creates it again.
        self.delete_azure_machine(&stored).await?;
        Err(Error::Superseded)
    }

    /// Deletes an AzureMachine without deleting its VM, which the Machine API manages.
    pub(super) async fn delete_azure_machine(&self, azure: &Arc<Object>) -> Result<(), Error> {
        let cache = &self.syncer.azure_machines;
        let azure = cache.patch(azure, &pause_patch(true)).await?;
        cache.remove_finalizer(&azure, AZURE_MACHINE).await?;
        cache.delete(&azure).await
    }
}

impl Syncer {
    /// Converts a Cluster API Machine to the Machine API.
    pub(super) fn convert_machine(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        scope: &ClusterScope,
        existing: &Value,
    ) -> Result<Conversion, Failure> {
        let capi = machine.value();
        let azure = self.infrastructure(pass, &capi)?.value();
        let sets = self.sets_of(pass, machine, Api::Cluster);
        let set = sets.map_or(Value::Null, |sets| sets.machine_api.value());
        let conversion =
            convert::machine_to_machine_api(&capi, &azure, &scope.info, existing, &set);
        Ok(conversion)
    }

    /// Both halves of the set that owns `machine` in `api`, if they are paired and not being deleted.
    pub(super) fn sets_of(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        api: Api,
    ) -> Option<PerApi<Arc<Object>>> {
        let owner = machine.owner(api.group(), MACHINE_SET)?;
        let [machine_api, cluster_api] = Api::BOTH.map(|api| {
            let set = self.sets.get(pass, api, &owner.name);
            set.filter(|set| set.has_finalizer(SYNC_FINALIZER) && !set.is_deleting())
        });
        Some(PerApi {
            machine_api: machine_api?,
            cluster_api: cluster_api?,
        })
    }
}
