//! The mirror of a Machine, and its AzureMachine.

use std::sync::Arc;

use capz_api::names::{annotation, finalizer, label};
use capz_runtime::{Error, Object, ReconcileContext};
use serde_json::{Value, json};

use super::pair::{Pair, new_object, pause};
use super::report::{Failure, Reason};
use super::sets::{strange_owner, write_cluster_api_half};
use super::{Home, Mirrors};
use crate::authority::Authority;
use crate::convert::{self, Conversion, Metadata, pruned};
use crate::names::{Api, MACHINE_SET, SYNC_FINALIZER};

impl Mirrors {
    pub(super) async fn machine_to_cluster_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        home: &Home,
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
        let mut conversion = convert::machine_to_cluster_api(&own, &home.site, &twin, &set);
        conversion
            .faults
            .extend(strange_owner(&pair.machine_api, MACHINE_SET));
        if sets
            .as_ref()
            .is_some_and(|sets| Authority::of(&sets.machine_api.value()).ruler == Api::Cluster)
        {
            // That set writes these to its Machines, paused or not, and would never give in.
            let Metadata {
                labels,
                annotations,
            } = Metadata::of(&set["spec"]["template"]["metadata"]);
            conversion.metadata.labels.extend(labels);
            conversion.metadata.annotations.extend(annotations);
            conversion.spec["taints"] = twin["spec"]["taints"].clone();
            conversion.spec = pruned(conversion.spec);
        }

        let refused = |error| Failure::refused(Reason::Update(Api::Cluster), error);
        if conversion.faults.is_empty() {
            pair.hold().await.map_err(refused)?;
            // First, since a Machine that rules must never be without one.
            self.keep_azure_machine(pass, pair, &conversion, home)
                .await
                .map_err(refused)?;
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
                .map_err(refused)?;
        }
        self.share_owner(pass, pair).await.map_err(refused)
    }

    pub(super) async fn machine_to_machine_api(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        home: &Home,
    ) -> Result<(), Failure> {
        let Some(machine) = &pair.cluster_api else {
            return Ok(());
        };
        let conversion = self.convert_machine(pass, machine, home, &pair.value(Api::Machine))?;
        pair.update(Api::Machine, &conversion).await?;
        let shared = self.share_owner(pass, pair).await;
        shared.map_err(|error| Failure::refused(Reason::Update(Api::Machine), error))
    }

    /// What the Machine API's half of one of Cluster API's Machines should be.
    pub(super) fn convert_machine(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        home: &Home,
        prior: &Value,
    ) -> Result<Conversion, Failure> {
        let own = machine.value();
        let azure = self.infrastructure(pass, &own)?.value();
        let sets = self.sets_of(pass, machine, Api::Cluster);
        let set = sets
            .map(|sets| sets.machine_api.value())
            .unwrap_or_default();
        Ok(convert::machine_to_machine_api(
            &own, &azure, &home.site, prior, &set,
        ))
    }

    /// Both halves of the set that owns `machine` in `api`, if they are a pair that will stay.
    pub(super) fn sets_of(
        &self,
        pass: &ReconcileContext,
        machine: &Object,
        api: Api,
    ) -> Option<Sets> {
        let owner = machine.owner(api.group(), MACHINE_SET)?;
        let [machine_api, cluster_api] = Api::BOTH.map(|api| {
            let set = self.sets.get(pass, api, &owner.name);
            set.filter(|set| set.has_finalizer(SYNC_FINALIZER) && !set.is_deleting())
        });
        Some(Sets {
            machine_api: machine_api?,
            cluster_api: cluster_api?,
        })
    }

    /// A Machine that a set has on one side belongs to its twin on the other, or that would make
    /// a second machine once it rules.
    async fn share_owner(&self, pass: &ReconcileContext, pair: &mut Pair<'_>) -> Result<(), Error> {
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

    async fn keep_azure_machine(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
        conversion: &Conversion,
        home: &Home,
    ) -> Result<(), Error> {
        let name = conversion.spec["infrastructureRef"]["name"]
            .as_str()
            .unwrap_or_default();
        if let Some(held) = pass.get(&self.azure_machines, Api::Cluster.namespace(), name) {
            let is_same = convert::is_same_vm(&held.value()["spec"], &conversion.azure, &home.site);
            // One that was just made for this Machine has no owner yet.
            let is_own = match held.owners() {
                [] => is_same || held.annotation(annotation::PAUSED).is_some(),
                owners => owners
                    .iter()
                    .any(|owner| owner.name == pair.machine_api.name()),
            };
            if !is_own {
                let message = format!("{held} belongs to another Machine; rename this one");
                return Err(Error::Other(message));
            }
            if is_same || !pair.starts_paused() {
                let patch = json!({"spec": {"providerID": conversion.azure["providerID"]}});
                return self.azure_machines.patch(&held, &patch).await.map(drop);
            }
            // Most of its fields cannot change.
            self.discard_azure_machine(&held).await?;
            return Err(Error::Superseded);
        }
        let metadata = json!({"labels": {label::CLUSTER_NAME: home.site.cluster}});
        let mut azure = new_object(&self.azure_machines, Api::Cluster, name, metadata);
        capz_json::combine(&mut azure, pause(pair.starts_paused()));
        azure["spec"] = conversion.azure.clone();
        self.azure_machines.create(&pruned(azure)).await.map(drop)
    }

    /// Deletes the object and not its virtual machine, which is the Machine API's.
    pub(super) async fn discard_azure_machine(&self, azure: &Arc<Object>) -> Result<(), Error> {
        let azure = self.azure_machines.patch(azure, &pause(true)).await?;
        self.azure_machines
            .remove_finalizer(&azure, finalizer::AZURE_MACHINE)
            .await?;
        self.azure_machines.delete(&azure).await
    }
}

pub(super) struct Sets {
    pub(super) machine_api: Arc<Object>,
    pub(super) cluster_api: Arc<Object>,
}
