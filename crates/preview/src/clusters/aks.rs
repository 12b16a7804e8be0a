//! From the two families of AKS kinds to the service operator's objects.

use capz_api::Fault;
use capz_api::cluster_api::{Cluster, MachinePool};
use capz_api::infrastructure::{
    AzureAsoManagedCluster, AzureAsoManagedControlPlane, AzureAsoManagedMachinePool,
    AzureManagedControlPlane, AzureManagedMachinePool, Kind,
};
use capz_api::version::{bare, is_newer};
use capz_plan::children::Key;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks::{self, Pool};
use capz_plan::kinds::embedded::{self, AGENT_POOL, MANAGED_CLUSTER};
use capz_plan::kinds::self_managed::pool;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Expansion;
use crate::index::Entry;
use crate::resources::{Origin, Wanted, unknown_subscription};

/// A pool's infrastructure object, with the MachinePool that refers to it.
struct Member<'a, Infrastructure> {
    entry: Entry<'a>,
    infrastructure: Infrastructure,
    machine_pool: MachinePool,
}

impl<Infrastructure> Member<'_, Infrastructure> {
    fn pool(&self) -> Pool<'_, Infrastructure> {
        Pool {
            infrastructure: &self.infrastructure,
            machine_pool: Some(&self.machine_pool),
        }
    }
}

impl<'a> Expansion<'a, '_> {
    pub(super) fn managed(
        &mut self,
        cluster: &Cluster,
        entry: Entry<'a>,
        pools: &[Entry<'a>],
    ) -> Option<()> {
        let (scale_sets, pools): (Vec<Entry>, Vec<Entry>) = pools.iter().partition(|pool| {
            let reference = &pool.object["spec"]["template"]["spec"]["infrastructureRef"];
            reference["kind"] == Kind::MachinePool.name()
        });
        if !scale_sets.is_empty() {
            let host = self.parse(entry).map(|parsed| pool::aks_host(&parsed));
            let site = host.and_then(|host| self.site(entry, cluster, &host));
            self.scale_sets(&scale_sets, site.as_ref());
        }
        let members: Vec<Member<AzureManagedMachinePool>> =
            self.members(&pools, Kind::ManagedMachinePool, entry)?;
        let control_plane: AzureManagedControlPlane = self.parse(entry)?;
        self.identity(entry, control_plane.identity_key());
        let status = |key: Key| self.index.status(entry.namespace(), key.kind, &key.name);
        let mut observed = status(aks::managed_cluster_key(&control_plane)).clone();
        let pool_statuses: Vec<_> = members
            .iter()
            .map(|member| status(aks::agent_pool_key(&member.infrastructure)))
            .collect();
        // Pools wait for the control plane's upgrade, so they are planned as after it.
        if let Some(running) = observed.get_mut("currentKubernetesVersion")
            && is_newer(
                &control_plane.spec.version,
                running.as_str().unwrap_or_default(),
            )
        {
            *running = bare(&control_plane.spec.version).into();
        }
        let mut inputs = aks::Inputs {
            cluster,
            control_plane: &control_plane,
            default_subscription: self.subscription,
            observed: &observed,
        };
        if inputs.subscription().is_err() {
            inputs.default_subscription = Some(unknown_subscription(entry.at, self.findings));
        }
        let subscription = self.unblocked(entry, inputs.subscription())?;
        // Pools first, so that a pool's fault is reported there and not on the control plane.
        let planned: Vec<_> = members
            .iter()
            .zip(pool_statuses)
            .map(|(member, status)| {
                let child = aks::agent_pool(&inputs, &member.pool(), status);
                Some((member.entry, self.unblocked(member.entry, child)?))
            })
            .collect();
        let planned: Vec<_> = planned.into_iter().collect::<Option<_>>()?;
        let pools: Vec<_> = members.iter().map(Member::pool).collect();
        let embed = observed.is_null().then_some(&pools[..]);
        let children = self.unblocked(entry, aks::control_plane(&inputs, embed))?;
        for (source, child) in children
            .into_iter()
            .map(|child| (entry, child))
            .chain(planned)
        {
            self.generate(source, cluster.name(), subscription, &child);
        }
        Some(())
    }

    pub(super) fn embedded(
        &mut self,
        cluster: &Cluster,
        base: Option<Entry<'a>>,
        entry: Entry<'a>,
        pools: &[Entry<'a>],
    ) -> Option<()> {
        if let Some(base) = base {
            let parsed = self.parse::<AzureAsoManagedCluster>(base);
            self.embed(
                base,
                parsed
                    .map(|parsed| parsed.spec.resources)
                    .unwrap_or_default(),
            );
        }
        let members: Vec<Member<AzureAsoManagedMachinePool>> =
            self.members(pools, Kind::AsoManagedMachinePool, entry)?;
        let index = self.index;
        let status = |resources: &[Value], kind| {
            let found = embedded::find(resources, kind);
            let name = found.and_then(|found| found["metadata"]["name"].as_str());
            index.status(entry.namespace(), kind, name.unwrap_or_default())
        };
        let control_plane: AzureAsoManagedControlPlane = self.parse(entry)?;
        let planned: Vec<_> = members
            .iter()
            .map(|member| {
                let observed = status(&member.infrastructure.spec.resources, AGENT_POOL);
                let resources = embedded::machine_pool(&control_plane, &member.pool(), observed);
                Some((member.entry, self.unblocked(member.entry, resources)?))
            })
            .collect();
        let planned: Vec<_> = planned.into_iter().collect::<Option<_>>()?;
        let pools: Vec<_> = members.iter().map(Member::pool).collect();
        let observed = status(&control_plane.spec.resources, MANAGED_CLUSTER);
        let embed = observed.is_null().then_some(&pools[..]);
        let resources = embedded::control_plane(cluster, &control_plane, observed, embed);
        let resources = self.unblocked(entry, resources)?;
        self.embed(entry, resources);
        planned
            .into_iter()
            .for_each(|(entry, resources)| self.embed(entry, resources));
        Some(())
    }

    fn embed(&mut self, entry: Entry<'a>, resources: Vec<Value>) {
        let numbered = resources.into_iter().enumerate();
        self.wanted
            .extend(numbered.map(|(at, object)| Wanted::new(entry, object, Origin::Embedded(at))));
    }

    fn members<T: DeserializeOwned>(
        &mut self,
        pools: &[Entry<'a>],
        kind: Kind,
        control_plane: Entry,
    ) -> Option<Vec<Member<'a, T>>> {
        let mut members = Vec::new();
        for &pool in pools {
            let machine_pool: MachinePool = self.parse(pool)?;
            let reference = Some(machine_pool.infrastructure_ref());
            if let Some(entry) =
                self.follow(pool, "spec.template.spec.infrastructureRef", reference)
            {
                let infrastructure = self
                    .expect(entry, kind, control_plane)
                    .and_then(|entry| self.parse(entry));
                members.push(infrastructure.map(|infrastructure| Member {
                    entry,
                    infrastructure,
                    machine_pool,
                }));
            }
        }
        members.into_iter().collect()
    }

    fn unblocked<T>(&mut self, entry: Entry, result: Result<T, NotReady>) -> Option<T> {
        self.sound(entry, result.map_err(|blocked| as_fault(entry, blocked)))
    }
}

/// A block is worded for a condition. If it opens with the object's field, that leads to the line.
fn as_fault(
    entry: Entry,
    NotReady {
        problem, remedy, ..
    }: NotReady,
) -> Fault {
    let problem = problem
        .strip_prefix(&format!("{}: ", entry.name()))
        .unwrap_or(&problem);
    match problem.split_once(' ') {
        Some((field, rest)) if field.starts_with("spec.") => Fault::new(field, rest, remedy),
        _ => Fault::new("", problem, remedy),
    }
}
