//! A pool's instances, each with its AzureMachinePoolMachine and its Machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use capz_api::cluster_api::{Machine, MachinePool};
use capz_api::infrastructure::Kind;
use capz_api::names::{annotation, label};
use capz_plan::kinds::self_managed::pool::rollout::Member;
use capz_plan::kinds::self_managed::pool::{self, Instance, Model, ScaleSet};
use capz_runtime::{Cache, Error, Object};
use kube::Api;
use kube::api::ListParams;
use kube::core::{Expression, Selector};
use serde_json::json;

use super::Site;
use super::instance::{DELETED, has_lost_its_node, has_ready_node};
use crate::driver::Run;

/// A pool's objects in Kubernetes. Both maps go by the name of the AzureMachinePoolMachine.
pub(super) struct Objects {
    pool_machines: BTreeMap<String, Arc<Object>>,
    machines: BTreeMap<String, Arc<Object>>,
    pool_machine_cache: Cache,
    machine_cache: Cache,
}

pub(super) struct Roster {
    /// `None` if Azure says that there is none.
    pub(super) scale_set: Option<Arc<ScaleSet>>,
    pool: String,
    objects: Objects,
}

fn by_pool_machine(
    machines: impl IntoIterator<Item = Arc<Object>>,
) -> BTreeMap<String, Arc<Object>> {
    let named = machines.into_iter().filter_map(|object| {
        let reference = object.parse::<Machine>().ok()?.spec.infrastructure_ref;
        (reference.kind == Kind::MachinePoolMachine.name()).then_some((reference.name, object))
    });
    named.collect()
}

/// An AzureMachinePoolMachine of this pool that has lost its owner, as in a restore from a backup.
fn orphan(run: &Run, cache: &Cache, name: &str) -> Option<Arc<Object>> {
    let object = run.pass.get(cache, run.object.namespace(), name)?;
    let pool = pool::pool_name_label(run.object.name());
    (object.label(label::AZURE_MACHINE_POOL) == Some(&pool)).then_some(object)
}

impl Objects {
    pub(super) async fn of(run: &Run<'_>) -> Result<Self, Error> {
        let pool_machine_cache = run.ctx.cache(Kind::MachinePoolMachine).await?;
        let machine_cache = run.ctx.caches.of(&Machine::api_resource()).await?;
        let pool_machines = run.pass.owned_by(&pool_machine_cache, &run.object);
        let pool_machines = pool_machines
            .into_iter()
            .map(|each| (each.name().to_owned(), each));
        let owner = run.machine_pool.iter();
        Ok(Self {
            pool_machines: pool_machines.collect(),
            machines: by_pool_machine(
                owner.flat_map(|owner| run.pass.owned_by(&machine_cache, owner)),
            ),
            pool_machine_cache,
            machine_cache,
        })
    }

    /// Changes when instances are likely to have gone: one of ours was deleted, or a Node has
    /// fallen silent. Many deletions at once count as one.
    pub(super) fn tidings(&self) -> (Option<Vec<&String>>, usize) {
        let is_calm = self.pool_machines.values().all(|each| !each.is_deleting());
        let silent = self
            .machines
            .values()
            .filter(|machine| !machine.is_deleting() && has_lost_its_node(machine));
        (
            is_calm.then(|| self.pool_machines.keys().collect()),
            silent.count(),
        )
    }

    pub(super) fn all_have_ready_nodes(&self) -> bool {
        let is_ready = |name| {
            self.machines
                .get(name)
                .is_some_and(|machine| has_ready_node(machine))
        };
        self.pool_machines.keys().all(is_ready)
    }

    pub(super) fn provider_ids_in_service(&self) -> Vec<String> {
        let serving = self
            .pool_machines
            .iter()
            .filter(|(name, _)| !self.is_leaving(name));
        let ids = serving
            .filter_map(|(_, each)| Some(each.value()["spec"]["providerID"].as_str()?.to_owned()));
        ids.collect()
    }

    /// One that has no object any more has left already.
    fn is_leaving(&self, name: &str) -> bool {
        self.pool_machines
            .get(name)
            .is_none_or(|each| each.is_deleting())
            || self
                .machines
                .get(name)
                .is_some_and(|machine| machine.is_deleting())
    }

    /// Deletes the Machine, or else the AzureMachinePoolMachine, without waiting for a Machine to be
    /// made for it.
    async fn discard(&self, name: &str) -> Result<(), Error> {
        let (cache, object) = match self.machines.get(name) {
            Some(machine) => (&self.machine_cache, Some(machine)),
            None => (&self.pool_machine_cache, self.pool_machines.get(name)),
        };
        match object.filter(|object| !object.is_deleting()) {
            Some(object) => cache.delete(object).await,
            None => Ok(()),
        }
    }

    /// Returns the name of an AzureMachinePoolMachine that has yet to go.
    pub(super) async fn discard_all(&self) -> Result<Option<&String>, Error> {
        for name in self.pool_machines.keys() {
            self.discard(name).await?;
        }
        Ok(self.pool_machines.keys().next())
    }
}

impl Roster {
    /// Objects are made and dropped only on the word of an answer that `is_new`: an earlier one may
    /// list an instance that has been deleted since.
    pub(super) async fn new(
        run: &Run<'_>,
        site: &Site,
        scale_set: Option<Arc<ScaleSet>>,
        objects: Objects,
        is_new: bool,
    ) -> Result<Self, Error> {
        let pool = site.pool.name().to_owned();
        let mut roster = Self {
            scale_set,
            pool,
            objects,
        };
        if is_new {
            roster.enrol(run, site).await?;
        }
        roster.sweep(run, is_new).await?;
        Ok(roster)
    }

    /// With the name of each one's AzureMachinePoolMachine.
    pub(super) fn instances(&self) -> impl Iterator<Item = (String, &Instance)> {
        let instances = self.scale_set.iter().flat_map(|live| &live.instances);
        instances.map(|instance| (pool::pool_machine_name(&self.pool, &instance.id), instance))
    }

    /// Gives each instance its object, and tells that what Azure says.
    async fn enrol(&mut self, run: &Run<'_>, site: &Site) -> Result<(), Error> {
        let Some(live) = self.scale_set.clone() else {
            return Ok(());
        };
        let Objects {
            pool_machines,
            pool_machine_cache: cache,
            ..
        } = &mut self.objects;
        for instance in &live.instances {
            let name = pool::pool_machine_name(&self.pool, &instance.id);
            // Its Machine becomes its controller.
            let owner = run.object.as_owner(false);
            let found = pool_machines.get(&name).cloned();
            let object = match found.or_else(|| orphan(run, cache, &name)) {
                Some(object) => {
                    let owners = object.owners_with(owner);
                    let patch = json!({"metadata": {"ownerReferences": owners}});
                    cache.patch(&object, &patch).await?
                }
                None if instance.is_deleting() => continue,
                None => {
                    let mut object = pool::pool_machine(&site.pool, &site.owner, &instance.id);
                    object["metadata"]["ownerReferences"] = json!([owner]);
                    cache.create(&object).await?
                }
            };
            let mut status = json!({
                "provisioningState": instance.state,
                "bootstrapState": instance.bootstrap_state,
                "instanceName": instance.host_name,
                "failureDomain": instance.zone,
                "latestModelApplied": live.is_current(instance),
            });
            // Only then does Cluster API look for the Node, which a failed instance may have too.
            if instance.is_running() || instance.has_failed() {
                status["initialization"] = json!({"provisioned": true});
            }
            match cache.patch_status(&object, &status).await {
                Ok(object) => drop(pool_machines.insert(name, object)),
                Err(error) if error.is_gone() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Deletes the objects of instances that are gone or going.
    async fn sweep(&self, run: &Run<'_>, is_new: bool) -> Result<(), Error> {
        let objects = &self.objects;
        let instances: BTreeMap<_, _> = self.instances().collect();
        for (name, object) in objects.pool_machines.iter().filter(|_| is_new) {
            let instance = instances.get(name);
            if instance.is_none_or(|instance| instance.is_deleting()) && !objects.is_leaving(name) {
                if instance.is_none() {
                    let status = json!({"provisioningState": DELETED});
                    objects
                        .pool_machine_cache
                        .patch_status(object, &status)
                        .await?;
                }
                objects.discard(name).await?;
                let note = format!("The instance of {name} was deleted or evicted in Azure");
                run.ctx
                    .events
                    .warning(&run.object, "InstanceVanished", &note)
                    .await;
            }
        }
        // Cluster API leaves a Machine whose infrastructure object was deleted by hand.
        for name in objects.machines.keys() {
            let is_orphan = match objects.pool_machines.get(name) {
                Some(object) => object.is_deleting(),
                None => !instances.contains_key(name),
            };
            if is_orphan {
                objects.discard(name).await?;
            }
        }
        Ok(())
    }

    pub(super) fn is_busy(&self) -> bool {
        self.scale_set.as_deref().is_some_and(ScaleSet::is_busy)
    }

    /// Whether we are deleting an instance in Azure, which lowers the capacity at some moment.
    pub(super) fn is_losing_an_instance(&self) -> bool {
        let is_lost = |name: &String| {
            self.objects
                .pool_machines
                .get(name)
                .is_none_or(|each| each.is_deleting())
        };
        self.instances().any(|(name, _)| is_lost(&name))
    }

    /// Without a `model`, none is outdated.
    pub(super) fn members(&self, model: Option<&Model>) -> Vec<Member> {
        let members = self.instances().map(|(name, instance)| {
            let machine = self.objects.machines.get(&name);
            let live = model.zip(self.scale_set.as_deref());
            Member {
                outdated: live.is_some_and(|(model, live)| model.replaces(live, instance)),
                ready: machine.is_some_and(|machine| has_ready_node(machine)),
                failed: instance.has_failed(),
                marked: machine.is_some_and(|machine| {
                    machine.annotation(annotation::DELETE_MACHINE).is_some()
                }),
                leaving: instance.is_deleting() || self.objects.is_leaving(&name),
                name,
            }
        });
        members.collect()
    }

    pub(super) async fn read_machines_afresh(
        &mut self,
        run: &Run<'_>,
        owner: &MachinePool,
    ) -> Result<(), Error> {
        let client = run.ctx.caches.client().clone();
        let api = Api::<Object>::namespaced_with(
            client,
            run.object.namespace(),
            &Machine::api_resource(),
        );
        let pool = Expression::Equal(label::POOL_NAME.into(), pool::pool_name_label(owner.name()));
        let listed = api
            .list(&ListParams::default().labels_from(&Selector::from(pool)))
            .await;
        let listed = listed.map_err(|error| Error::kube("list the pool's Machines", error))?;
        self.objects.machines = by_pool_machine(listed.into_iter().map(Arc::new));
        Ok(())
    }

    /// Deletes the Machines of these members. One that has none yet is left until it has: its Node
    /// may be at work, and only a Machine is drained.
    pub(super) async fn dismiss(&self, run: &Run<'_>, names: &[String]) -> Result<(), Error> {
        for machine in names
            .iter()
            .filter_map(|name| self.objects.machines.get(name))
        {
            self.objects.machine_cache.delete(machine).await?;
            let note = format!("Deleting {machine}, to have its instance drained and removed");
            run.ctx
                .events
                .normal(&run.object, "RemovingInstance", &note)
                .await;
        }
        Ok(())
    }
}
