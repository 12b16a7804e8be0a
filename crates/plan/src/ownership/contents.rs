//! An inventory of an owner's resource groups, networks and DNS zones: what they contain, what uses the
//! network, and who owns each of those resources.
//!
//! The caller sends each [`Query`] to Azure until none is left.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use capz_api::names::tag;
use capz_arm_types::ArmId;
use capz_json::{items, text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ClusterId;
use super::cluster::{tag_of, tagged_cluster};
use super::types::{FLEETS, IDENTITIES, has_tags, is_any, is_container};
use crate::azure::{
    COMPUTE_API, DISKS, DNS_API, DNS_ZONES, GROUPS, LOAD_BALANCERS, MANAGED_CLUSTERS, NAT_GATEWAYS,
    NETWORK_API, NETWORKS, PRIVATE_LINK_SERVICES, PUBLIC_IPS, RESOURCES_API, ROUTE_TABLES,
    SCALE_SETS, SECURITY_GROUPS, SNAPSHOTS, STORAGE_ACCOUNTS, SUBNETS, VIRTUAL_MACHINES,
};
use crate::json::id_of;

const RESOURCES: &str = "resources";
const MACHINES: &str = "providers/Microsoft.Compute/virtualMachines";

/// What to read about each type: its API version, and its collections. `None` is the resource itself.
const QUERIES: [(&str, &str, &[Option<&str>]); 11] = [
    (GROUPS, RESOURCES_API, &[None, Some(RESOURCES)]),
    (NETWORKS, NETWORK_API, &[None]),
    (SUBNETS, NETWORK_API, &[None]),
    (NAT_GATEWAYS, NETWORK_API, &[None]),
    (SECURITY_GROUPS, NETWORK_API, &[None]),
    (ROUTE_TABLES, NETWORK_API, &[None]),
    (PUBLIC_IPS, NETWORK_API, &[None]),
    (
        DNS_ZONES,
        DNS_API,
        &[None, Some("ALL"), Some("virtualNetworkLinks")],
    ),
    (MANAGED_CLUSTERS, "2025-08-01", &[Some("agentPools")]),
    (FLEETS, "2025-03-01", &[Some("members")]),
    (
        IDENTITIES,
        "2023-01-31",
        &[Some("federatedIdentityCredentials")],
    ),
];

/// The properties in which a network resource names what is attached to it.
const ATTACHMENT_FIELDS: [&str; 9] = [
    "applicationGatewayIPConfigurations",
    "ipConfiguration",
    "ipConfigurations",
    "natGateway",
    "networkInterfaces",
    "privateEndpoints",
    "resourceNavigationLinks",
    "serviceAssociationLinks",
    "subnets",
];

/// How to recognise the resources of the owner that is being deleted. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnedResources {
    /// The cluster whose tags count.
    pub cluster: Option<ClusterId>,
    /// The resources that the owner's records show to be its own.
    pub known: BTreeSet<ArmId>,
    /// The resources that deleted clusters handed over to it, each with the cluster that its tags name.
    pub handed_over: BTreeMap<ArmId, ClusterId>,
    /// The groups that AKS deletes with the cluster.
    pub node_groups: Vec<ArmId>,
    /// For a self-managed cluster: the group in which its cloud provider and CSI drivers work.
    pub workload_group: Option<ArmId>,
    /// Whether another cluster of this management cluster uses one of its groups.
    pub is_shared: bool,
    /// Whether another cluster there has the same name, and so the same tag on older resources.
    pub has_namesake: bool,
}

/// One read of Azure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub id: ArmId,
    /// A collection below the resource. Without one, the resource itself is read.
    pub collection: Option<&'static str>,
    pub api_version: &'static str,
}

/// Azure's answers, as far as they have been collected.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    owned_resources: OwnedResources,
    asked: BTreeSet<Query>,
    pending: Vec<Query>,
    /// Each resource that was seen, with its `tags` and `managedBy`.
    found: BTreeMap<ArmId, Value>,
    /// Maps each resource that Azure created on behalf of another resource to that resource.
    created_for: BTreeMap<ArmId, ArmId>,
    /// Pairs of a network resource and something that is attached to it.
    attached: BTreeSet<(ArmId, ArmId)>,
    unreadable: BTreeSet<ArmId>,
    /// The IDs that listing each resource group returned.
    listed: BTreeMap<ArmId, BTreeSet<ArmId>>,
    /// The load balancers that have a name of the cloud provider's, and only frontends of Services.
    for_services: BTreeSet<ArmId>,
    /// Whether a VM, scale set, AKS cluster or cluster-tagged resource was found that is not the owner's.
    has_other_nodes: bool,
}

impl Inventory {
    /// `roots` are the resources that might be deleted.
    pub fn new<'a>(
        owned_resources: OwnedResources,
        roots: impl IntoIterator<Item = &'a ArmId>,
    ) -> Self {
        let mut inventory = Self {
            owned_resources,
            ..Self::default()
        };
        let roots = BTreeSet::from_iter(roots);
        // A network's answer includes its subnets.
        let is_included =
            |id: &ArmId| id.has_type(SUBNETS) && id.parent().is_some_and(|it| roots.contains(&it));
        for id in roots.iter().filter(|id| !is_included(id)) {
            inventory.ask_about(id);
        }
        inventory
    }

    pub fn owned_resources(&self) -> &OwnedResources {
        &self.owned_resources
    }

    pub fn next_query(&mut self) -> Option<Query> {
        self.pending.pop()
    }

    /// Records the answer to a query: the items of a collection, the resource itself, or nothing if it
    /// does not exist.
    pub fn answered(&mut self, query: &Query, answers: &[Value]) {
        for answer in answers {
            let Some(id) = id_of(answer) else { continue };
            match query.collection {
                None => self.add_resource(query.id.clone(), answer),
                Some(MACHINES) => self.add_machine(id, answer),
                // Azure makes this record with the zone.
                Some(_) if id.has_type(&format!("{DNS_ZONES}/SOA")) => {}
                Some(_) => self.add_item(id, answer),
            }
        }
        if query.collection == Some(RESOURCES) {
            self.listed
                .insert(query.id.clone(), answers.iter().filter_map(id_of).collect());
            self.ask_about_contents(&query.id);
        }
        self.has_other_nodes = self.found.iter().any(|(id, item)| {
            let has_nodes = is_any(id, &[VIRTUAL_MACHINES, SCALE_SETS, MANAGED_CLUSTERS]);
            (has_nodes || tagged_cluster(item).is_some()) && !self.is_made_by_us(id)
        });
    }

    pub fn failed(&mut self, query: &Query) {
        self.unreadable.insert(query.id.clone());
    }

    fn ask(&mut self, id: &ArmId, collection: Option<&'static str>, api_version: &'static str) {
        let query = Query {
            id: id.clone(),
            collection,
            api_version,
        };
        if self.asked.insert(query.clone()) {
            self.pending.push(query);
        }
    }

    fn ask_about(&mut self, id: &ArmId) {
        for (_, api_version, collections) in QUERIES.iter().filter(|row| id.has_type(row.0)) {
            for collection in *collections {
                self.ask(id, *collection, api_version);
            }
        }
    }

    fn ask_about_contents(&mut self, group: &ArmId) {
        let inside = Vec::from_iter(self.inside(group).cloned());
        if inside.iter().any(|id| id.has_type(VIRTUAL_MACHINES)) {
            self.ask(group, Some(MACHINES), COMPUTE_API);
        }
        for id in inside.iter().filter(|id| is_container(id)) {
            if self.is_made_by_us(id) {
                self.ask_about(id);
            }
        }
        // Where a load balancer's name does not prove that it is ours, its frontends may.
        if self.owned_resources.workload_group.as_ref() == Some(group) {
            let is_open = |id: &&ArmId| self.is_named_by_cloud_provider(id) && !self.is_ours(id);
            for id in Vec::from_iter(inside.iter().filter(is_open)) {
                self.ask(id, None, NETWORK_API);
            }
        }
    }

    fn add_item(&mut self, id: ArmId, answer: &Value) {
        // A disk is managed by whichever machine it is attached to.
        let manager = text(&answer["managedBy"]).parse().ok();
        let manager = manager.filter(|_| !id.has_type(DISKS));
        let made_by_aks = || {
            let group = ArmId::group(id.subscription(), tag_of(answer, "aks-managed-cluster-rg")?);
            let name = tag_of(answer, "aks-managed-cluster-name")?;
            group.ok()?.provided(MANAGED_CLUSTERS, name).ok()
        };
        if let Some(created_for) = manager.or_else(made_by_aks) {
            self.created_for.insert(id.clone(), created_for);
        }
        let summary = json!({"tags": answer["tags"], "managedBy": answer["managedBy"]});
        self.found.insert(id, summary);
    }

    fn add_resource(&mut self, id: ArmId, answer: &Value) {
        let properties = &answer["properties"];
        if id.has_type(NETWORKS) {
            for child in
                items(&properties["subnets"]).chain(items(&properties["virtualNetworkPeerings"]))
            {
                if let Some(id) = id_of(child) {
                    self.add_resource(id, child);
                }
            }
        } else if id.has_type(LOAD_BALANCERS) {
            let mut frontends = items(&properties["frontendIPConfigurations"]).peekable();
            if self.is_named_by_cloud_provider(&id)
                && frontends.peek().is_some()
                && frontends.all(|it| is_named_after_service(text(&it["name"])))
            {
                self.for_services.insert(id.clone());
            }
        } else {
            // On a subnet, `natGateway` is something that it uses. On a public IP it is a user.
            let keys = ATTACHMENT_FIELDS
                .iter()
                .filter(|key| **key != "natGateway" || id.has_type(PUBLIC_IPS));
            for listed in keys.map(|key| &properties[key]) {
                let users = items(listed).chain([listed]).filter_map(id_of);
                self.attached.extend(users.map(|user| (id.clone(), user)));
            }
        }
        self.add_item(id, answer);
    }

    /// Records a VM, the disks and interfaces created for it, and its scale set. These may lack tags.
    fn add_machine(&mut self, id: ArmId, vm: &Value) {
        let (properties, storage) = (&vm["properties"], &vm["properties"]["storageProfile"]);
        let disks = items(&storage["dataDisks"]).chain([&storage["osDisk"]]);
        let disks =
            disks.filter(|disk| !text(&disk["createOption"]).eq_ignore_ascii_case("Attach"));
        let interfaces = items(&properties["networkProfile"]["networkInterfaces"]);
        let interfaces = interfaces.filter(|it| it["properties"]["deleteOption"] == "Delete");
        let parts = disks
            .map(|disk| &disk["managedDisk"])
            .chain(interfaces)
            .filter_map(id_of);
        self.created_for
            .extend(parts.map(|part| (part, id.clone())));

        // Anyone can add a VM to a scale set. Those that Azure creates are named `<scale set>_<suffix>`.
        let has_made_it = |set: &ArmId| id.name().starts_with(&format!("{}_", set.name()));
        if let Some(set) = id_of(&properties["virtualMachineScaleSet"]).filter(has_made_it) {
            self.created_for.insert(id.clone(), set);
        }
        self.add_item(id, vm);
    }

    /// The `tags` and `managedBy` of a resource, if the inventory has seen it.
    pub fn seen(&self, id: &ArmId) -> Option<&Value> {
        self.found.get(id)
    }

    /// What was seen below `container`, parents first.
    pub fn inside<'a>(&'a self, container: &'a ArmId) -> impl Iterator<Item = &'a ArmId> {
        self.all()
            .filter(move |id| container.contains(id) && *id != container)
    }

    pub fn all(&self) -> impl Iterator<Item = &ArmId> {
        self.found.keys()
    }

    pub(super) fn attached(&self) -> impl Iterator<Item = &(ArmId, ArmId)> {
        self.attached.iter()
    }

    /// The resources whose contents are unknown. Azure lists a group from a cache, so a list that lacks
    /// a resource that we have read may lack others too.
    pub(super) fn unlisted(&self) -> impl Iterator<Item = &ArmId> {
        let is_stale = |(group, listed): &(&ArmId, &BTreeSet<ArmId>)| {
            let mut inside = self.inside(group);
            inside.any(|id| id.parent().as_ref() == Some(group) && !listed.contains(id))
        };
        let stale = self.listed.iter().filter(is_stale).map(|(group, _)| group);
        self.unreadable.iter().chain(stale)
    }

    /// Whether a resource is the owner's, was created for one of its resources, or by its workload
    /// cluster.
    pub fn is_ours(&self, id: &ArmId) -> bool {
        self.is_made_by_us(id) || with_parents(id).any(|id| self.is_made_by_workload(&id))
    }

    /// Whether it is a child that Azure deletes with its parent, such as a machine's extension.
    pub(super) fn is_part(&self, id: &ArmId) -> bool {
        with_parents(id).nth(1).is_some()
    }

    /// Whether the resource needs its own DELETE, because Azure does not delete it with its parent or
    /// creator.
    pub fn is_separate(&self, id: &ArmId) -> bool {
        !self.is_part(id)
            && self
                .created_for(id)
                .is_none_or(|created_for| created_for.has_type(VIRTUAL_MACHINES))
    }

    pub fn created_for(&self, id: &ArmId) -> Option<&ArmId> {
        self.created_for.get(id)
    }

    /// Whether the resource is provably the owner's, or is a part of or was created for one that is.
    fn is_made_by_us(&self, id: &ArmId) -> bool {
        // The longest chain is a disk, its VM and the VM's scale set. The limit also ends a cycle.
        let makers = |id| successors(Some(id), |id| self.created_for(id).cloned()).take(3);
        with_parents(id)
            .flat_map(makers)
            .any(|id| self.has_proof_of_ownership(&id))
    }

    /// Whether a record or a tag shows that this very resource belongs to the owner.
    fn has_proof_of_ownership(&self, id: &ArmId) -> bool {
        let (owned, item) = (&self.owned_resources, self.found.get(id));
        let is_tagged = |(cluster, item): (&ClusterId, &Value)| {
            // An Azure policy or a script may copy a group's tags to every resource in it.
            let group = id
                .resource_group()
                .filter(|group| !group.eq_ignore_ascii_case(id.name()));
            let is_copy = group.is_some() && tag_of(item, tag::NAME) == group;
            let is_unambiguous = !owned.has_namesake || cluster.is_named_on(item);
            !is_copy && is_unambiguous && cluster.is_tagged_on(item)
        };
        let is_handed_over =
            |from: &ClusterId| !has_tags(id) || item.is_some_and(|item| from.is_tagged_on(item));
        owned.known.contains(id)
            || owned.handed_over.get(id).is_some_and(is_handed_over)
            || owned.node_groups.iter().any(|group| group.contains(id))
            || owned.cluster.as_ref().zip(item).is_some_and(is_tagged)
    }

    /// Whether `id` is a load balancer with a name that the cluster's cloud provider gives. That is the
    /// cluster's name, or that of its outbound load balancer, and for internal Services `-internal` after it.
    fn is_named_by_cloud_provider(&self, id: &ArmId) -> bool {
        let name = public_name(id);
        let cluster = self.owned_resources.cluster.as_ref();
        let outbound = id
            .parent()
            .and_then(|group| group.provided(LOAD_BALANCERS, name).ok());
        id.has_type(LOAD_BALANCERS)
            && (cluster.is_some_and(|it| it.name.eq_ignore_ascii_case(name))
                || outbound.is_some_and(|it| it != *id && self.has_proof_of_ownership(&it)))
    }

    /// Whether the workload cluster created the resource. The cloud provider puts the cluster's name in
    /// a tag of a public IP and in the name of a load balancer. The CSI drivers record no cluster.
    fn is_made_by_workload(&self, id: &ArmId) -> bool {
        let owned_resources = &self.owned_resources;
        let (Some(group), Some(cluster), Some(item)) = (
            &owned_resources.workload_group,
            &owned_resources.cluster,
            self.found.get(id),
        ) else {
            return false;
        };
        if !group.contains(id) || owned_resources.has_namesake || tagged_cluster(item).is_some() {
            return false;
        }
        let is_our_group = self.is_made_by_us(group);
        let is_alone = is_our_group && !owned_resources.is_shared && !self.has_other_nodes;
        // `kubernetes` is the cloud provider's default cluster name.
        let is_cluster = |name: &str| {
            name.eq_ignore_ascii_case(&cluster.name) || is_alone && name == "kubernetes"
        };
        if is_any(id, &[PUBLIC_IPS, PRIVATE_LINK_SERVICES]) {
            let keys = ["k8s-azure-cluster-name", "kubernetes-cluster-name"];
            keys.iter()
                .filter_map(|key| tag_of(item, key))
                .any(is_cluster)
        } else if id.has_type(LOAD_BALANCERS) {
            is_our_group && is_cluster(public_name(id)) || self.for_services.contains(id)
        } else {
            let machine = text(&item["managedBy"]).parse().ok();
            is_alone
                && is_any(id, &[DISKS, SNAPSHOTS, STORAGE_ACCOUNTS])
                && is_volume(item)
                && machine.is_none_or(|machine| self.is_made_by_us(&machine))
        }
    }
}

/// The group that holds the nodes of an AKS cluster, given Azure's answer or an object's status.
pub fn node_group(id: &ArmId, observed: &Value) -> Option<ArmId> {
    let name = observed.get("properties").unwrap_or(observed)["nodeResourceGroup"].as_str()?;
    ArmId::group(id.subscription(), name).ok()
}

/// The name of a load balancer, or of the public one beside an internal one of the cloud provider.
fn public_name(id: &ArmId) -> &str {
    id.name().strip_suffix("-internal").unwrap_or(id.name())
}

/// The cloud provider begins a frontend's name with `a` and 31 digits of its Service's UID.
fn is_named_after_service(name: &str) -> bool {
    let digits = name.strip_prefix('a').and_then(|rest| rest.get(..31));
    digits.is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()))
}

/// Whether the tags show that a CSI driver or the in-tree volume plugin created the resource.
fn is_volume(item: &Value) -> bool {
    tag_of(item, "k8s-azure-created-by").is_some()
        || tag_of(item, "created-by") == Some("kubernetes-azure-dd")
}

/// A resource, followed by each ancestor that it is a part of. Containers do not count.
pub(super) fn with_parents(id: &ArmId) -> impl Iterator<Item = ArmId> + use<> {
    let whole = |id: &ArmId| {
        id.parent()
            .filter(|parent| parent.resource_group().is_some() && !is_container(parent))
    };
    successors(Some(id.clone()), whole)
}
