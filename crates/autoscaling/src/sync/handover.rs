//! Moves authority from one API to the other, such that their controllers never act at the same time.

use capz_runtime::{Error, ReconcileContext};

use super::Syncer;
use super::pair::{Pair, pause_patch};
use super::report;
use crate::authority::Authority;
use crate::names::Api;

impl Syncer {
    /// Why a handover cannot begin or finish yet, assuming that the halves are in sync.
    pub(super) async fn handover_blocker(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
    ) -> Result<Option<String>, Error> {
        let (active, is_migrating) = (pair.authority.active, pair.authority.is_migrating);
        // Paused must be false before the handover. Otherwise a stale true could pass for proof that
        // the controller has stopped.
        if pair.reports_paused(active) != is_migrating {
            let state = if is_migrating { "stopped" } else { "resumed" };
            return Ok(Some(format!(
                "by its Paused condition, {active} has not {state} its work"
            )));
        }
        if !pair.is_set() {
            let machine = pair.value(active);
            let is_built = machine["spec"]["providerID"].is_string()
                && machine["status"]["phase"] != "Provisioning";
            return Ok((!is_built && !is_migrating)
                .then(|| "the virtual machine is not there yet".to_owned()));
        }
        for api in Api::BOTH {
            if let Some(set) = pair.half(api) {
                pass.owned_by(self.machines.of(api), set);
            }
        }
        // If a Machine exists in only one API, the new authoritative set would create or delete a
        // Machine to correct its count.
        let members = self.members(pair).await?;
        Ok(members
            .unpaired
            .first()
            .map(|(api, machine)| format!("the set has Machine {} in {api} only", machine.name())))
    }

    /// Ends a handover and makes `active` authoritative. A cancelled handover passes the previous API.
    pub(super) async fn finish_handover(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        active: Api,
    ) -> Result<(), Error> {
        self.set_paused(pass, pair, active == Api::Machine).await?;
        let mut status = Authority::settled(active);
        status["synchronizedGeneration"] = 0.into();
        status["conditions"] =
            report::conditions_with(&pair.value(Api::Machine), report::handed_over());
        pair.patch_status(Api::Machine, &status).await?;
        let note = format!("{active} is now authoritative");
        self.ctx
            .events
            .normal(&pair.machine_api, "AuthoritativeAPIChanged", &note)
            .await;
        Ok(())
    }

    /// Pauses or unpauses Cluster API's half, with its AzureMachineTemplate or AzureMachine.
    pub(super) async fn set_paused(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        is_paused: bool,
    ) -> Result<(), Error> {
        let patch = pause_patch(is_paused);
        if let Ok(azure) = self.infrastructure(pass, &pair.value(Api::Cluster)) {
            // A user's template may serve other sets too.
            if !pair.is_set() {
                self.azure_machines.patch(&azure, &patch).await?;
            } else if super::sets::is_generated_for(&azure, pair.machine_api.name()) {
                self.templates.patch(&azure, &patch).await?;
            }
        }
        pair.patch(Api::Cluster, &patch).await
    }
}
