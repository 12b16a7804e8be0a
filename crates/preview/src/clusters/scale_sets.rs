//! The scale sets of a cluster's AzureMachinePools.

use std::collections::BTreeMap;

use capz_api::aso::Store;
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{AzureMachinePool, Kind, parse};
use capz_api::names::tag;
use capz_arm_types::Secret;
use capz_json::text;
use capz_plan::graph::UNKNOWN;
use capz_plan::kinds::self_managed::pool::{self, MachineView, RolloutLimits};
use capz_plan::rehearsal;

use super::Expansion;
use super::machines::WORKERS_REFERENCE;
use super::self_managed::Placement;
use crate::index::Entry;
use crate::topology::marked;
use crate::{Machines, Planned};

impl<'a> Expansion<'a, '_> {
    pub(super) fn scale_sets(&mut self, pools: &[Entry<'a>], placement: Option<&Placement>) {
        for pool in pools {
            self.scale_set(*pool, placement);
        }
    }

    /// Plans the scale set of the MachinePool `owner`.
    fn scale_set(&mut self, owner: Entry<'a>, placement: Option<&Placement>) -> Option<()> {
        let entry = self.infrastructure_of(owner, WORKERS_REFERENCE, Kind::MachinePool)?;
        let (machine_pool, placement): (MachinePool, _) = (self.parse(owner)?, placement?);
        let pool: AzureMachinePool = self.parse(entry)?;
        let unknown = &Secret::new(UNKNOWN);
        // In a manifest, a bootstrap provider would overwrite the name.
        let has_provider = owner
            .field("spec.template.spec.bootstrap.configRef")
            .is_object();
        let secret = machine_pool.machine().bootstrap_secret();
        let secret = secret.filter(|_| entry.is_stored() || !has_provider);
        let secret =
            secret.and_then(|name| self.index.data(Store::Secret, owner.namespace(), name));
        let bootstrap_data = secret.and_then(|(_, data)| data.get("value"));
        let inputs = pool::ModelInputs {
            network: &placement.network,
            pool: &pool,
            machine_pool: &machine_pool,
            catalogue: placement.catalogue(),
            bootstrap_data: bootstrap_data.unwrap_or(unknown),
            password: unknown,
        };
        let id = self.checked(entry, pool::scale_set_id(&placement.network, &pool))?;
        let (demand, machines) = (
            pool::demand(&pool, &machine_pool),
            self.pool_machines(owner),
        );
        let size_check = placement.check_size(&demand);
        let rehearse = |existing| {
            rehearsal::machine_pool(&inputs, self.gates, &size_check, &machines, existing)
        };
        // The comparison reports why a scale set that exists is refused, such as a name that is taken.
        let rehearsal =
            rehearse(self.index.existing.scale_sets.get(&marked(&id))).or_else(|_| rehearse(None));
        let rehearsal = self.planned(entry, rehearsal)?;
        let mut resources = rehearsal.resources;
        let hash = resources.first_mut()?.desired.body["tags"].get_mut(tag::CUSTOM_DATA_HASH);
        if let Some(hash) = hash.filter(|_| bootstrap_data.is_none()) {
            *hash = UNKNOWN.into();
        }
        let mut planned = resources.iter().map(|it| Planned::direct(it, entry.at));
        let limits = RolloutLimits::of(
            &pool.spec.strategy.rolling_update,
            pool::replicas(&machine_pool),
        );
        let mut scale_set = planned.next()?;
        scale_set.basis.removed = rehearsal.removed;
        scale_set.basis.added = rehearsal.added;
        scale_set.basis.machines = Some(Machines {
            spec: demand.spec.clone(),
            at: demand.at.to_owned(),
            zones: demand.zones.to_vec(),
            count: demand.count,
            surge: limits.surge.min(limits.replicas) as u64,
        });
        self.direct.push(scale_set);
        self.direct.extend(planned);
        Some(())
    }

    /// The stored Machines of a MachinePool, by the name of their AzureMachinePoolMachine.
    fn pool_machines(&self, pool: Entry) -> BTreeMap<String, MachineView> {
        let members = self.index.members(self.index.at(self.cluster)).iter();
        let machines =
            members.filter(|it| it.controller() == Some([MachinePool::KIND, pool.name()]));
        let view = |machine: &Entry| {
            let view = MachineView::of(
                &parse(machine.field("metadata")).ok()?,
                machine.field("status"),
            );
            Some((
                text(machine.field("spec.infrastructureRef.name")).to_owned(),
                view,
            ))
        };
        machines.filter_map(view).collect()
    }
}
