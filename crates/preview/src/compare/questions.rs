//! What a comparison needs to know from Azure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use capz_api::infrastructure::{Kind, non_empty};
use capz_arm_types::ArmId;
use capz_json::text;
use capz_plan::azure::{AGENT_POOLS, COMPUTE_API, GROUPS, MANAGED_CLUSTERS, NETWORK_API};
use capz_plan::kinds::aks::listed_pools;
use capz_plan::ownership::ClusterId;
use capz_plan::ownership::contents::Inventory;
use serde_json::Value;

use super::{Offer, Region, capacity, sets, subnets, unknown};
use crate::{Draft, Planned};

/// What to ask Azure for a comparison.
#[derive(Debug, Default)]
pub struct Questions {
    /// The clouds that the clusters name.
    pub environments: BTreeSet<String>,
    /// Each with the API version to read it in.
    pub resources: BTreeMap<ArmId, String>,
    /// The agent pools that their cluster's answer includes. See [`Live::take_pools_from_clusters`].
    pub listed_pools: BTreeSet<ArmId>,
    /// The resource groups whose virtual machines and interfaces to list, since those have random names.
    pub machines: BTreeSet<ArmId>,
    /// Where machines run.
    pub regions: BTreeSet<Region>,
    /// Where AKS clusters run.
    pub aks_regions: BTreeSet<Region>,
    /// The virtual networks whose free addresses matter.
    pub networks: BTreeSet<ArmId>,
    /// The resource groups in which to look for what was added by hand.
    pub groups: BTreeSet<ArmId>,
}

/// Azure's answers to the [`Questions`].
#[derive(Debug, Default)]
pub struct Live {
    /// Those that exist.
    pub resources: HashMap<ArmId, Value>,
    /// The error for each resource that could not be read, and each group whose machines could not.
    pub unread: HashMap<ArmId, String>,
    /// The items of [`Questions::MACHINE_LISTS`], by resource group.
    pub machines: HashMap<ArmId, Vec<Value>>,
    /// The instances of each scale set among the resources.
    pub instances: HashMap<ArmId, Vec<Value>>,
    pub regions: HashMap<Region, Offer>,
    /// The items of the networks' `usages`, one for each subnet.
    pub subnet_usages: Vec<Value>,
    /// The items of each group's `resources`.
    pub contents: HashMap<ArmId, Vec<Value>>,
    /// The answers to [`Draft::inventories`].
    pub inventories: HashMap<ClusterId, Inventory>,
}

impl Questions {
    /// The collections below a resource group that hold its machines, each with its API version. An
    /// interface shows a machine whose virtual machine is missing.
    pub const MACHINE_LISTS: [(&'static str, &'static str); 2] = [
        ("providers/Microsoft.Compute/virtualMachines", COMPUTE_API),
        ("providers/Microsoft.Network/networkInterfaces", NETWORK_API),
    ];
}

impl Live {
    /// AKS allows a subscription one read of a pool each second, but each cluster its own reads.
    pub fn take_pools_from_clusters(&mut self, pools: &BTreeSet<ArmId>) {
        for id in pools {
            let cluster = id.parent().and_then(|it| self.resources.get(&it));
            let pool =
                cluster.and_then(|it| listed_pools(it).find(|pool| pool["name"] == id.name()));
            self.resources.extend(pool.map(|pool| (id.clone(), pool)));
        }
    }
}

impl Draft<'_> {
    /// What `--live` must read from Azure for this draft and the earlier one.
    pub fn questions(&self, earlier: Option<&Draft>) -> Questions {
        let is_in_scope = |it: &&Planned| self.scope.has(&it.basis.cluster);
        let new = || self.resources.iter().filter(is_in_scope);
        let old = earlier
            .into_iter()
            .flat_map(|draft| &draft.resources)
            .filter(is_in_scope);
        let readable = old
            .chain(new())
            .filter(|it| unknown::is_known(it.id.as_str()));
        let mut resources =
            BTreeMap::from_iter(readable.map(|it| (it.id.clone(), it.api_version.clone())));
        let is_listed = |(id, version): &(&ArmId, &String)| {
            id.has_type(AGENT_POOLS)
                && id
                    .parent()
                    .is_some_and(|it| resources.get(&it) == Some(version))
        };
        let pools = BTreeSet::from_iter(resources.iter().filter(is_listed).map(|it| it.0.clone()));
        resources.retain(|id, _| !pools.contains(id));

        let edited = earlier.map(|it| self.edited_clusters(it));
        let is_edited = |it: &&Planned| {
            edited
                .as_ref()
                .is_none_or(|all| all.contains(&it.basis.cluster))
        };
        let is_own_group = |it: &&Planned| {
            self.options.has_records
                && it.id.has_type(GROUPS)
                && !it.basis.frozen
                && resources.contains_key(&it.id)
        };
        let clusters = new().filter(|it| it.id.has_type(MANAGED_CLUSTERS));
        let sources = new().map(|it| self.entry(it.source));
        let naming_a_cloud = sources.filter(|it| {
            matches!(
                Kind::named(it.kind()),
                Some(Kind::Cluster | Kind::ManagedControlPlane)
            )
        });
        let environments = naming_a_cloud.map(|it| {
            non_empty(text(it.field("spec.azureEnvironment"))).unwrap_or("AzurePublicCloud")
        });
        Questions {
            environments: environments.map(str::to_owned).collect(),
            machines: new().filter_map(sets::group_of).collect(),
            regions: capacity::regions(new()),
            aks_regions: clusters
                .filter_map(|it| Region::of(it.id.subscription(), it.body["location"].as_str()?))
                .collect(),
            networks: new()
                .filter(is_edited)
                .flat_map(subnets::networks)
                .collect(),
            groups: new().filter(is_own_group).map(|it| it.id.clone()).collect(),
            resources,
            listed_pools: pools,
        }
    }
}
