//! Moves authority from one API to the other, so that at no time both act.

use capz_runtime::{Error, ReconcileContext};

use super::Mirrors;
use super::pair::{Pair, pause};
use super::report;
use crate::authority::Authority;
use crate::names::Api;

impl Mirrors {
    /// What keeps a handover from beginning or from ending, given that the halves are in sync.
    pub(super) async fn obstacle(
        &self,
        pass: &ReconcileContext,
        pair: &Pair<'_>,
    ) -> Result<Option<String>, Error> {
        let Authority {
            ruler,
            is_migrating,
            ..
        } = pair.authority;
        // Unless it is false at the start, it proves nothing by being true at the end.
        if pair.reports_paused(ruler) != is_migrating {
            let state = if is_migrating { "stopped" } else { "resumed" };
            return Ok(Some(format!(
                "by its Paused condition, {ruler} has not {state} its work"
            )));
        }
        if !pair.is_set() {
            let machine = pair.value(ruler);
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
        // The new side would make up for a Machine that it lacks, or remove one for a surplus.
        let members = self.members(pair).await?;
        Ok(members
            .singles
            .first()
            .map(|(api, machine)| format!("the set has Machine {} in {api} only", machine.name())))
    }

    /// Ends a handover in favour of `ruler`, which may be the API that ruled before.
    pub(super) async fn finish_handover(
        &self,
        pass: &ReconcileContext,
        pair: &mut Pair<'_>,
        ruler: Api,
    ) -> Result<(), Error> {
        self.set_paused(pass, pair, ruler == Api::Machine).await?;
        let mut status = Authority::settled(ruler);
        status["synchronizedGeneration"] = 0.into();
        status["conditions"] =
            report::conditions_with(&pair.value(Api::Machine), report::handed_over());
        pair.patch_status(Api::Machine, &status).await?;
        let note = format!("{ruler} is now authoritative");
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
        let patch = pause(is_paused);
        if let Ok(azure) = self.infrastructure(pass, &pair.value(Api::Cluster)) {
            // A user's template may serve other sets too.
            if !pair.is_set() {
                self.azure_machines.patch(&azure, &patch).await?;
            } else if super::sets::is_made_for(&azure, pair.machine_api.name()) {
                self.templates.patch(&azure, &patch).await?;
            }
        }
        pair.patch(Api::Cluster, &patch).await
    }
}
