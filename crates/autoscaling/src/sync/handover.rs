//! Moves authority from one API to the other, such that their controllers never act at the same time.

use capz_api::names::condition;
use capz_runtime::Error;

use super::pair::{Pair, pause_patch};
use super::report;
use crate::authority::Authority;
use crate::context::is_true;
use crate::names::Api;

impl Pair<'_> {
    /// Why a handover cannot begin or finish yet, assuming that the halves are in sync.
    pub(super) async fn handover_blocker(&self) -> Result<Option<String>, Error> {
        let (active, is_migrating) = (self.authority.active, self.authority.is_migrating);
        // Paused must be false before the handover. Otherwise a stale true could pass for proof that
        // the controller has stopped.
        if is_true(&self.value(active), condition::PAUSED) != is_migrating {
            let state = if is_migrating { "stopped" } else { "resumed" };
            return Ok(Some(format!(
                "by its Paused condition, {active} has not {state} its work"
            )));
        }
        if !self.is_set() {
            let machine = self.value(active);
            let is_built = machine["spec"]["providerID"].is_string()
                && machine["status"]["phase"] != "Provisioning";
            return Ok((!is_built && !is_migrating)
                .then(|| "the virtual machine is not there yet".to_owned()));
        }
        for api in Api::BOTH {
            if let Some(set) = self.half(api) {
                self.pass.owned_by(self.syncer.machines.of(api), set);
            }
        }
        // If a Machine exists in only one API, the new authoritative set would create or delete a
        // Machine to correct its count.
        let members = self.list_members().await?;
        let unpaired = members.unpaired.first();
        Ok(unpaired.map(|(api, it)| format!("the set has Machine {} in {api} only", it.name())))
    }

    /// Ends a handover and makes `active` authoritative. A cancelled handover passes the previous API.
    pub(super) async fn finish_handover(&mut self, active: Api) -> Result<(), Error> {
        self.set_paused(active == Api::Machine).await?;
        let mut status = Authority::settled(active);
        status["synchronizedGeneration"] = 0.into();
        status["conditions"] =
            report::conditions_with(&self.value(Api::Machine), report::handed_over());
        self.patch_status(Api::Machine, &status).await?;
        let (events, mapi) = (&self.syncer.ctx.events, &self.machine_api);
        let note = format!("{active} is now authoritative");
        events.normal(mapi, "AuthoritativeAPIChanged", &note).await;
        Ok(())
    }

    /// Pauses or unpauses Cluster API's half, with its AzureMachineTemplate or AzureMachine.
    pub(super) async fn set_paused(&mut self, is_paused: bool) -> Result<(), Error> {
        let patch = pause_patch(is_paused);
        if let Ok(azure) = self.infrastructure() {
            // A user's template may serve other sets too.
            if !self.is_set() {
                self.syncer.azure_machines.patch(&azure, &patch).await?;
            } else if super::sets::is_generated_for(&azure, self.name()) {
                self.syncer.templates.patch(&azure, &patch).await?;
            }
        }
        self.patch(Api::Cluster, &patch).await
    }
}
