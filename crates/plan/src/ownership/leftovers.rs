//! Resources of a cluster that none of its objects declares: those of machines that were to go with
//! the group, those of its cloud provider and CSI drivers, and those that another cluster handed over.

use capz_api::names::condition::READY;
use capz_arm_types::ArmId;
use serde_json::Value;

use crate::azure::*;
use crate::graph::Resource;
use crate::kinds::self_managed::NETWORK_API;
use crate::kinds::self_managed::cluster::is_attached;
use crate::kinds::self_managed::profile::COMPUTE_VERSION;

const DISK_API: &str = "2023-10-02";
const DNS_API: &str = "2024-06-01";

/// Types with their API versions. Each row is deleted before the next, which it may use.
const USERS: &[&[(&str, &str)]] = &[
    &[(SCALE_SETS, COMPUTE_VERSION)],
    &[
        (VIRTUAL_MACHINES, COMPUTE_VERSION),
        (PRIVATE_LINK_SERVICES, NETWORK_API),
    ],
    &[
        (INTERFACES, NETWORK_API),
        (DISKS, DISK_API),
        (SNAPSHOTS, DISK_API),
        (STORAGE_ACCOUNTS, "2023-05-01"),
        ("Microsoft.Compute/availabilitySets", COMPUTE_VERSION),
        (PEERINGS, NETWORK_API),
        (DNS_LINKS, DNS_API),
    ],
    &[(LOAD_BALANCERS, NETWORK_API), (DNS_ZONES, DNS_API)],
];
const NETWORK: &[&[(&str, &str)]] = &[
    &[(SUBNETS, NETWORK_API)],
    &[(NETWORKS, NETWORK_API)],
    &[
        (NAT_GATEWAYS, NETWORK_API),
        (SECURITY_GROUPS, NETWORK_API),
        (ROUTE_TABLES, NETWORK_API),
    ],
    &[(PUBLIC_IPS, NETWORK_API)],
    &[(GROUPS, "2021-04-01")],
];

/// Leftovers in rounds, each of which must be gone before the next begins.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// Those that may use the cluster's network, and so go before it.
    pub first: Vec<Vec<Resource>>,
    pub last: Vec<Vec<Resource>>,
    /// Those of a type that we cannot delete by itself.
    pub unknown: Vec<ArmId>,
}

impl Leftovers {
    /// How many of the `last` rounds are subnets and networks.
    pub fn networks_among(last: &[Vec<Resource>]) -> usize {
        let is_network = |it: &Resource| super::types::is_any(it.id(), &[SUBNETS, NETWORKS]);
        last.iter()
            .take_while(|round| round.iter().any(is_network))
            .count()
    }

    /// All of `ids` must have been found to be the cluster's.
    pub fn of(ids: &[ArmId]) -> Self {
        let rounds = |rows: &[&[(&str, &str)]], in_use: Option<fn(&Value) -> bool>| {
            let resource = |row: &[(&str, &str)], id: &ArmId| {
                let (_, api_version) = row.iter().find(|(type_, _)| id.has_type(type_))?;
                let mut resource = Resource::new(id.clone(), api_version, READY, Value::Null);
                resource.terms.is_established = true;
                resource.terms.in_use =
                    in_use.filter(|_| !super::types::is_any(id, &[SUBNETS, NETWORKS]));
                Some(resource)
            };
            let rounds = rows
                .iter()
                .map(|row| Vec::from_iter(ids.iter().filter_map(|id| resource(row, id))));
            Vec::from_iter(rounds.filter(|round| !round.is_empty()))
        };
        let (first, last) = (rounds(USERS, None), rounds(NETWORK, Some(is_attached)));
        let is_known = |id: &&ArmId| {
            let mut types = USERS.iter().chain(NETWORK).copied().flatten();
            types.any(|(type_, _)| id.has_type(type_))
        };
        Self {
            first,
            last,
            unknown: ids.iter().filter(|id| !is_known(id)).cloned().collect(),
        }
    }
}
