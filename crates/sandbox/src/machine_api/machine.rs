//! The Machine controller: creates and deletes each Machine's VM. It assumes that the Node exists,
//! without checking.

use std::sync::Arc;

use capz_runtime::{Error, Object, ReconcileContext, Reconciler, chain};
use serde_json::json;

use super::vm::Vm;
use super::{MachineApi, unless_paused};

const FINALIZER: &str = "machine.machine.openshift.io";

pub(super) struct Machines(pub(super) Arc<MachineApi>);

impl Reconciler for Machines {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        machine: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let (api, machines) = (&*self.0, &self.0.machines);
        let Some(mut machine) = unless_paused(machines, &machine).await? else {
            return Ok(());
        };
        let spec = machine.value()["spec"].take();
        let vm = Vm::of(api, pass, &machine).await?;
        if machine.is_deleting() {
            machine = machines
                .patch_shared_status(&machine, &json!({ "phase": "Deleting" }))
                .await?;
            let mut hooks = spec["lifecycleHooks"].as_object().into_iter().flatten();
            if hooks.any(|(_, list)| list.get(0).is_some()) {
                return Ok(());
            }
            vm.delete().await?;
            return machines.remove_finalizer(&machine, FINALIZER).await;
        }

        machine = machines.add_finalizer(&machine, FINALIZER).await?;
        if spec["providerID"].is_null() {
            if let Err(error) = vm.create(pass).await {
                let status = json!({ "phase": "Provisioning", "errorMessage": chain(&error) });
                machines.patch_shared_status(&machine, &status).await?;
                // The cluster's network may not exist yet, and no watch reports its creation, so retry
                // soon.
                pass.wake_in(std::time::Duration::from_secs(2));
                return Err(error);
            }
            let patch = json!({ "spec": { "providerID": vm.provider_id() } });
            machine = machines.patch(&machine, &patch).await?;
        }
        let node = json!({ "kind": "Node", "name": machine.name() });
        let status = json!({ "phase": "Running", "nodeRef": node, "errorMessage": null });
        machines
            .patch_shared_status(&machine, &status)
            .await
            .map(drop)
    }
}
