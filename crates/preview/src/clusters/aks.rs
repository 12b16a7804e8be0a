//! Expands the AzureManaged and AzureASOManaged kinds into ASO objects.

use capz_api::aso::Store;
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::infrastructure::{
    AzureAsoManagedCluster, AzureAsoManagedControlPlane, AzureAsoManagedMachinePool,
    AzureManagedControlPlane, AzureManagedMachinePool, Kind,
};
use capz_plan::children::Key;
use capz_plan::kinds::aks::{self, Pool};
use capz_plan::kinds::embedded::{self, AGENT_POOL, MANAGED_CLUSTER};
use capz_plan::kinds::self_managed::pool;
use capz_plan::rehearsal;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Expansion;
use super::machines::WORKERS_REFERENCE;
use crate::index::Entry;
use crate::resources::{DesiredObject, Origin, credential_name, unknown_subscription};

/// A pool's infrastructure object, with the MachinePool that refers to it.
struct AksPool<'a, Infrastructure> {
    entry: Entry<'a>,
    infrastructure: Infrastructure,
    machine_pool: MachinePool,
}

impl<Infrastructure> AksPool<'_, Infrastructure> {
    fn pool(&self) -> Pool<'_, Infrastructure> {
        Pool {
            infrastructure: &self.infrastructure,
            machine_pool: Some(&self.machine_pool),
        }
    }
}

impl<'a> Expansion<'a, '_> {
    /// Generates the ASO objects of the AzureManagedControlPlane `entry` and of its MachinePools.
    pub(super) fn managed(
        &mut self,
        cluster: &Cluster,
        entry: Entry<'a>,
        pools: &[Entry<'a>],
    ) -> Option<()> {
        let kind = |pool: &Entry<'a>| &pool.field(WORKERS_REFERENCE)["kind"];
        let is_scale_set = |pool: &&Entry<'a>| kind(pool) == Kind::MachinePool.name();
        let (scale_sets, pools): (Vec<Entry>, Vec<Entry>) = pools.iter().partition(is_scale_set);
        if !scale_sets.is_empty() {
            let host = self.parse(entry).map(|parsed| pool::aks_host(&parsed));
            let placement = host.and_then(|host| self.placement(entry, cluster, &host));
            self.scale_sets(&scale_sets, placement.as_ref());
        }
        let aks_pools: Vec<AksPool<AzureManagedMachinePool>> =
            self.aks_pools(&pools, Kind::ManagedMachinePool, entry)?;
        let control_plane: AzureManagedControlPlane = self.parse(entry)?;
        self.check_identity(entry, control_plane.identity_key());
        let index = self.index;
        let status_of = |expansion: &Self, key: Key| {
            let name = expansion.object_name(entry.namespace(), cluster.name(), &key);
            index.status(entry.namespace(), key.kind, &name)
        };
        let mut inputs = aks::Inputs {
            cluster,
            control_plane: &control_plane,
            default_subscription: self.subscription,
            observed: status_of(self, aks::managed_cluster_key(&control_plane)),
        };
        if inputs.subscription().is_err() {
            inputs.default_subscription = Some(unknown_subscription(entry.at, self.findings));
        }
        let subscription = self.planned(entry, inputs.subscription())?;
        // Pools first, so that a pool's fault is reported there and not on the control plane.
        let pool_children = Vec::from_iter(aks_pools.iter().map(|member| {
            let status = status_of(self, aks::agent_pool_key(&member.infrastructure));
            let children = rehearsal::managed_pool(inputs, &member.pool(), status);
            Some((member.entry, self.planned(member.entry, children)?))
        }));
        let pool_children: Vec<_> = pool_children.into_iter().collect::<Option<_>>()?;
        let pools = Vec::from_iter(aks_pools.iter().map(AksPool::pool));
        let control_plane_children = rehearsal::managed_control_plane(inputs, &pools, self.gates);
        let control_plane_children = self.planned(entry, control_plane_children)?;
        for (source, children) in [(entry, control_plane_children)]
            .into_iter()
            .chain(pool_children)
        {
            for child in &children {
                self.generate(source, cluster.name(), subscription, child);
            }
        }
        Some(())
    }

    /// Collects the ASO objects embedded in the cluster `base`, the control plane `entry` and the pools.
    pub(super) fn embedded(
        &mut self,
        cluster: &Cluster,
        base: Option<Entry<'a>>,
        entry: Entry<'a>,
        pools: &[Entry<'a>],
    ) -> Option<()> {
        if let Some(base) = base
            && let Some(parsed) = self.parse::<AzureAsoManagedCluster>(base)
        {
            self.embed(base, parsed.spec.resources);
        }
        let aks_pools: Vec<AksPool<AzureAsoManagedMachinePool>> =
            self.aks_pools(pools, Kind::AsoManagedMachinePool, entry)?;
        let index = self.index;
        let status = |resources: &[Value], kind| {
            let found = embedded::find(resources, kind);
            let name = found.and_then(|found| found["metadata"]["name"].as_str());
            index.status(entry.namespace(), kind, name.unwrap_or_default())
        };
        let mut control_plane: AzureAsoManagedControlPlane = self.parse(entry)?;
        // A pool waits for the control plane's upgrade, so it is planned as after that.
        control_plane.status.version.clear();
        self.check_credential(entry, &control_plane.spec.resources);
        let planned = Vec::from_iter(aks_pools.iter().map(|member| {
            let observed = status(&member.infrastructure.spec.resources, AGENT_POOL);
            let resources = rehearsal::embedded_pool(&control_plane, &member.pool(), observed);
            Some((member.entry, self.planned(member.entry, resources)?))
        }));
        let planned: Vec<_> = planned.into_iter().collect::<Option<_>>()?;
        let pools: Vec<_> = aks_pools.iter().map(AksPool::pool).collect();
        let observed = status(&control_plane.spec.resources, MANAGED_CLUSTER);
        let resources =
            rehearsal::embedded_control_plane(cluster, &control_plane, &pools, observed);
        let resources = self.planned(entry, resources)?;
        self.embed(entry, resources);
        for (entry, resources) in planned {
            self.embed(entry, resources);
        }
        Some(())
    }

    /// Notes the client that the embedded ManagedCluster's credential Secret names.
    fn check_credential(&mut self, entry: Entry, resources: &[Value]) -> Option<()> {
        let name = credential_name(embedded::find(resources, MANAGED_CLUSTER)?);
        let (at, data) = self.index.data(Store::Secret, entry.namespace(), name)?;
        let keys = ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"];
        let login = keys.map(|key| (key, data.get(key).and_then(|it| it.expose_str())));
        let login = Value::from_iter(login);
        self.uses(self.index.at(at));
        self.signs_in_as(&login, keys);
        Some(())
    }

    fn embed(&mut self, entry: Entry<'a>, resources: Vec<Value>) {
        for (at, object) in resources.into_iter().enumerate() {
            let embedded = DesiredObject::new(entry, object, Origin::Embedded(at));
            self.wanted.push(embedded);
        }
    }

    fn aks_pools<T: DeserializeOwned>(
        &mut self,
        pools: &[Entry<'a>],
        kind: Kind,
        control_plane: Entry,
    ) -> Option<Vec<AksPool<'a, T>>> {
        let mut aks_pools = Vec::new();
        for &pool in pools {
            let machine_pool: MachinePool = self.parse(pool)?;
            let reference = Some(machine_pool.infrastructure_ref());
            let Some(entry) = self.follow(pool, WORKERS_REFERENCE, reference) else {
                continue;
            };
            let expected = self.expect(entry, kind, control_plane);
            let infrastructure = expected.and_then(|entry| self.parse(entry));
            aks_pools.push(infrastructure.map(|infrastructure| AksPool {
                entry,
                infrastructure,
                machine_pool,
            }));
        }
        aks_pools.into_iter().collect()
    }
}
