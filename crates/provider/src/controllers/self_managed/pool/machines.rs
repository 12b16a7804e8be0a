//! The AzureMachinePoolMachines of a pool, and their Machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use capz_api::cluster_api::{self, Machine, MachinePool};
use capz_api::infrastructure::{Kind, PoolMachineStatus};
use capz_api::names::label;
use capz_json::text;
use capz_plan::kinds::self_managed::pool::{self, MachineView, PoolMachines, ScaleSet, instance};
use capz_runtime::{Cache, Error, Object};
use kube::api::{Api, ListParams};
use kube::core::{Expression, Selector};
use serde_json::json;

use super::MachinePoolScope;
use crate::controllers::infra::status_patch;
use crate::scope::Scope;

/// Both maps are keyed by the name of the AzureMachinePoolMachine.
pub(super) struct MachineObjects {
    pool_machines: BTreeMap<String, Arc<Object>>,
    machines: BTreeMap<String, Arc<Object>>,
    pool_machine_cache: Cache,
    machine_cache: Cache,
    /// The same objects as the planner takes them.
    pub(super) view: PoolMachines,
}

impl MachineObjects {
    pub(super) async fn of(scope: &Scope<'_>) -> Result<Self, Error> {
        let pool_machine_cache = scope.ctx.cache(Kind::MachinePoolMachine).await?;
        let machine_cache = scope.ctx.caches.of(&Machine::api_resource()).await?;
        let owned = scope.pass.owned_by(&pool_machine_cache, &scope.object);
        let pool_machines =
            BTreeMap::from_iter(owned.into_iter().map(|it| (it.name().to_owned(), it)));
        let machines = Vec::from_iter(
            scope
                .machine_pool
                .iter()
                .flat_map(|owner| scope.pass.owned_by(&machine_cache, owner)),
        );
        let view = PoolMachines {
            pool_machines: pool_machines
                .iter()
                .map(|(name, it)| (name.clone(), it.is_deleting()))
                .collect(),
            machines: BTreeMap::new(),
        };
        let mut objects = Self {
            pool_machines,
            machines: BTreeMap::new(),
            pool_machine_cache,
            machine_cache,
            view,
        };
        objects.set_machines(machines);
        Ok(objects)
    }

    fn set_machines(&mut self, machines: impl IntoIterator<Item = Arc<Object>>) {
        let named = machines.into_iter().filter_map(|machine| {
            let reference = machine
                .parse_field::<cluster_api::MachineSpec>("spec")
                .ok()?
                .infrastructure_ref;
            (reference.kind == Kind::MachinePoolMachine.name()).then_some((reference.name, machine))
        });
        self.machines = named.collect();
        let view = |it: &Object| MachineView::of(&it.metadata.expanded(), &it.field("status"));
        self.view.machines = self
            .machines
            .iter()
            .map(|(name, machine)| (name.clone(), view(machine)))
            .collect();
    }

    /// Replaces the cached Machines by those that the API server has now.
    pub(super) async fn list_machines(
        &mut self,
        scope: &Scope<'_>,
        owner: &MachinePool,
    ) -> Result<(), Error> {
        let api = Api::<Object>::namespaced_with(
            scope.ctx.caches.client().clone(),
            scope.object.namespace(),
            &Machine::api_resource(),
        );
        let pool = Expression::Equal(label::POOL_NAME.into(), pool::pool_name_label(owner.name()));
        let listed = api
            .list(&ListParams::default().labels_from(&Selector::from(pool)))
            .await;
        self.set_machines(
            listed
                .map_err(|error| Error::kube("list the pool's Machines", error))?
                .into_iter()
                .map(Arc::new),
        );
        Ok(())
    }

    pub(super) fn provider_ids_in_service(&self) -> Vec<String> {
        let in_service = self
            .pool_machines
            .iter()
            .filter(|(name, _)| !self.view.is_leaving(name));
        in_service
            .map(|(_, it)| text(&it.field("spec")["providerID"]).to_owned())
            .collect()
    }

    /// Creates missing AzureMachinePoolMachines, and updates the status of all.
    pub(super) async fn sync(
        &self,
        scope: &Scope<'_>,
        inputs: &MachinePoolScope,
        scale_set: Option<&ScaleSet>,
    ) -> Result<(), Error> {
        let Some(scale_set) = scale_set else {
            return Ok(());
        };
        let (cache, pool_label) = (
            &self.pool_machine_cache,
            pool::pool_name_label(inputs.pool.name()),
        );
        for instance in &scale_set.instances {
            let name = pool::pool_machine_name(inputs.pool.name(), &instance.id);
            // The pool is not its controller. Its Machine will be.
            let owner = scope.object.as_owner(false);
            // A restore from a backup drops owner references.
            let orphan = || {
                scope
                    .pass
                    .get(cache, inputs.pool.namespace(), &name)
                    .filter(|it| it.label(label::AZURE_MACHINE_POOL) == Some(&pool_label))
            };
            let object =
                match self.pool_machines.get(&name).cloned().or_else(orphan) {
                    Some(object) => cache
                        .patch(
                            &object,
                            &json!({"metadata": {"ownerReferences": object.owners_with(owner)}}),
                        )
                        .await?,
                    None => {
                        match pool::pool_machine(
                            &inputs.pool,
                            &inputs.machine_pool,
                            instance,
                            json!(owner),
                        ) {
                            Some(wanted) => cache.create(&wanted).await?,
                            None => continue,
                        }
                    }
                };
            self.update_status(&object, |status| {
                instance::report(scale_set, instance, status)
            })
            .await?;
        }
        Ok(())
    }

    async fn update_status(
        &self,
        object: &Arc<Object>,
        update: impl FnOnce(&mut PoolMachineStatus),
    ) -> Result<(), Error> {
        let before: PoolMachineStatus = object.parse_field("status")?;
        let mut after = before.clone();
        update(&mut after);
        match self
            .pool_machine_cache
            .patch_status(object, &status_patch(&before, &after))
            .await
        {
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn report_vanished(
        &self,
        scope: &Scope<'_>,
        name: &str,
        is_gone: bool,
    ) -> Result<(), Error> {
        if let Some(object) = self.pool_machines.get(name).filter(|_| is_gone) {
            self.update_status(object, |status| {
                status.provisioning_state = "Deleted".to_owned()
            })
            .await?;
        }
        self.delete(name).await?;
        let note = format!("The instance of {name} was deleted or evicted in Azure");
        scope
            .ctx
            .events
            .warning(&scope.object, "InstanceVanished", &note)
            .await;
        Ok(())
    }

    pub(super) async fn remove_instance(&self, scope: &Scope<'_>, name: &str) -> Result<(), Error> {
        if let Some(machine) = self.machines.get(name) {
            self.machine_cache.delete(machine).await?;
            let note = format!("Deleting {machine}, to have its instance drained and removed");
            scope
                .ctx
                .events
                .normal(&scope.object, "RemovingInstance", &note)
                .await;
        }
        Ok(())
    }

    /// Deletes the Machine of this name, or the AzureMachinePoolMachine if that has none.
    pub(super) async fn delete(&self, name: &str) -> Result<(), Error> {
        match (self.machines.get(name), self.pool_machines.get(name)) {
            (Some(machine), _) => self.machine_cache.delete(machine).await,
            (None, Some(pool_machine)) => self.pool_machine_cache.delete(pool_machine).await,
            (None, None) => Ok(()),
        }
    }
}
