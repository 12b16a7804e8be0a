//! The mirror of a Machine, and its AzureMachine.

use std::sync::Arc;

use capz_api::names::{annotation, finalizer, label};
use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::pair::{Pair, pause_patch};
use super::report::{Failure, Reason};
use super::sets::{unexpected_owner, write_cluster_api_half};
use super::{ClusterScope, Syncer};
use crate::authority::Authority;
use crate::convert::{self, Conversion, Metadata, pruned};
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER};

impl Syncer {
    pub(super) async fn machine_to_cluster_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let sets = self.sets_of(pass, &pair.machine_api, Api::Machine);
        if let Some(owner) = pair.machine_api.owner(Api::Machine.group(), MACHINE_SET)
            && sets.is_none()
            && pair.cluster_api.is_none()
        {
            let message = format!(
                "MachineSet {} has no mirror; see its Synchronized condition",
                owner.name
            );
            return Err(Failure::new(Reason::Infrastructure, message));
        }
        let set = sets
            .as_ref()
            .map(|sets| sets.cluster_api.value())
            .unwrap_or_default();
        let (own, twin) = (pair.value(Api::Machine), pair.value(Api::Cluster));
        let mut conversion = convert::machine_to_cluster_api(&own, &scope.info, &twin, &set);
        conversion
            .faults
            .extend(unexpected_owner(&pair.machine_api, MACHINE_SET));
        if sets
            .as_ref()
            .is_some_and(|sets| Authority::of(&sets.machine_api.value()).active == Api::Cluster)
        {
            // An authoritative Cluster API set keeps writing these fields to its Machines, even to
            // paused ones. Use its values, or the two writers would fight.
            let template = Metadata::of(&set["spec"]["template"]["metadata"]);
            conversion.metadata.labels.extend(template.labels);
            conversion.metadata.annotations.extend(template.annotations);
            conversion.spec["taints"] = twin["spec"]["taints"].clone();
            conversion.spec = pruned(conversion.spec);
        }

        let failed = Failure::from_error(Reason::Update(Api::Cluster));
        if conversion.faults.is_empty() {
            pair.add_finalizers().await.map_err(failed)?;
            // Create the AzureMachine first: an authoritative Machine must never be without one.
            self.ensure_azure_machine(pass, pair, &conversion, scope)
                .await
                .map_err(failed)?;
        }
        let owners = sets.map(|sets| [sets.cluster_api.as_owner(true)]);
        write_cluster_api_half(pair, &conversion, json!(owners)).await?;
        if let (Some(machine), Ok(azure)) = (
            &pair.cluster_api,
            self.infrastructure(pass, &pair.value(Api::Cluster)),
        ) {
            let patch =
                json!({"metadata": {"ownerReferences": azure.owners_with(machine.as_owner(true))}});
            self.azure_machines
                .patch(&azure, &patch)
                .await
                .map_err(failed)?;
        }
        self.sync_owner(pass, pair).await.map_err(failed)
    }

    pub(super) async fn machine_to_machine_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        scope: &ClusterScope,
    ) -> Result<(), Failure> {
        let Some(machine) = &pair.cluster_api else {
            return Ok(());
        };
        let conversion = self.convert_machine(pass, machine, scope, &pair.value(Api::Machine))?;
        pair.update(Api::Machine, &conversion).await?;
        let shared = self.sync_owner(pass, pair).await;
        shared.map_err(Failure::from_error(Reason::Update(Api::Machine)))
    }

    /// Converts a Cluster API Machine to the Machine API.
    pub(super) fn convert_machine(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        scope: &ClusterScope,
        existing: &Value,
    ) -> Result<Conversion, Failure> {
        let own = machine.value();
        let azure = self.infrastructure(pass, &own)?.value();
        let sets = self.sets_of(pass, machine, Api::Cluster);
        let set = sets
            .map(|sets| sets.machine_api.value())
            .unwrap_or_default();
        Ok(convert::machine_to_machine_api(
            &own,
            &azure,
            &scope.info,
            existing,
            &set,
        ))
    }

    /// Both halves of the set that owns `machine` in `api`, if they are paired and not being deleted.
    pub(super) fn sets_of(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        api: Api,
    ) -> Option<SetPair> {
        let owner = machine.owner(api.group(), MACHINE_SET)?;
        let [machine_api, cluster_api] = Api::BOTH.map(|api| {
            let set = self.sets.get(pass, api, &owner.name);
            set.filter(|set| set.has_finalizer(SYNC_FINALIZER) && !set.is_deleting())
        });
        Some(SetPair {
            machine_api: machine_api?,
            cluster_api: cluster_api?,
        })
    }

    /// If a set owns one half of a Machine, makes the set's twin own the other half. Otherwise the twin
    /// would create a second machine once it becomes authoritative.
    async fn sync_owner(&self, pass: &ReconcileContext, pair: &mut Pair<'_>) -> Result<(), Error> {
        for api in Api::BOTH {
            let sets = pair
                .half(api)
                .and_then(|half| self.sets_of(pass, half, api));
            let orphan = pair
                .half(api.other())
                .filter(|twin| twin.controller().is_none());
            if let Some((sets, orphan)) = sets.zip(orphan) {
                let set = if api == Api::Machine {
                    sets.cluster_api
                } else {
                    sets.machine_api
                };
                let owners = orphan.owners_with(set.as_owner(true));
                pair.patch(
                    api.other(),
                    &json!({"metadata": {"ownerReferences": owners}}),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn ensure_azure_machine(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
        conversion: &Conversion,
        scope: &ClusterScope,
    ) -> Result<(), Error> {
        let name = text(&conversion.spec["infrastructureRef"]["name"]);
        if let Some(stored) = pass.get(&self.azure_machines, Api::Cluster.namespace(), name) {
            let is_same =
                convert::is_same_vm(&stored.value()["spec"], &conversion.azure, &scope.info);
            // An AzureMachine that was just created for this Machine has no owner yet.
            let is_own = match stored.owners() {
                [] => is_same || stored.annotation(annotation::PAUSED).is_some(),
                owners => owners
                    .iter()
                    .any(|owner| owner.name == pair.machine_api.name()),
            };
            if !is_own {
                let message = format!("{stored} belongs to another Machine; rename this one");
                return Err(Error::Other(message));
            }
            if is_same || !pair.starts_paused() {
                let patch = json!({"spec": {"providerID": conversion.azure["providerID"]}});
                return self.azure_machines.patch(&stored, &patch).await.map(drop);
            }
            // Most AzureMachine fields are immutable, so delete it. The next pass creates it again.
            self.delete_azure_machine(&stored).await?;
            return Err(Error::Superseded);
        }
        let metadata = json!({"labels": {label::CLUSTER_NAME: scope.info.name}});
        let created = pair.create_in(&self.azure_machines, name, metadata, &conversion.azure);
        created.await.map(drop)
    }

    /// Deletes an AzureMachine without deleting its VM, which the Machine API manages.
    pub(super) async fn delete_azure_machine(&self, azure: &Arc<Object>) -> Result<(), Error> {
        let azure = self.azure_machines.patch(azure, &pause_patch(true)).await?;
        self.azure_machines
            .remove_finalizer(&azure, finalizer::AZURE_MACHINE)
            .await?;
        self.azure_machines.delete(&azure).await
    }
}

pub(super) struct SetPair {
    pub(super) machine_api: Arc<Object>,
    pub(super) cluster_api: Arc<Object>,
}
