//! The order of the requests that delete a cluster.
//!
//! Besides its ASO objects and the direct resources of its spec, a cluster may have leftovers that no
//! object declares: parts of machines that were left for the group's deletion, what its cloud provider
//! and CSI drivers created, and what another cluster handed over.

use std::collections::BTreeMap;

use capz_arm_types::ArmId;
use serde_json::Value;

use crate::graph::{Resource, ResourceType};
use crate::ownership::survey::DeletionPlan;

/// One stage of a deletion. Each must be finished before the next begins.
#[derive(Debug)]
pub enum Stage {
    /// Resources that were found in Azure. They can be deleted side by side.
    Leftovers(Vec<Resource>),
    /// Direct resources of the spec. Their edges give their order.
    Resources(Vec<Resource>),
    /// ASO objects of these kinds, or of all.
    Objects(Option<&'static [&'static str]>),
}

#[derive(Debug, Default)]
pub struct Stages {
    pub stages: Vec<Stage>,
    /// Leftovers of a type that we cannot delete without an ASO object.
    pub undeletable: Vec<ArmId>,
}

impl Stages {
    /// For an owner that has only ASO objects, and never calls Azure itself.
    pub fn of_objects(plan: &DeletionPlan, is_whole_cluster: bool) -> Self {
        let mut undeletable = plan.leftovers();
        undeletable.retain(|id| is_whole_cluster && plan.needs_request(id));
        Self {
            stages: vec![Stage::Objects(None)],
            undeletable,
        }
    }

    pub fn of_managed_control_plane(plan: &DeletionPlan) -> Self {
        let mut this = Self::of_objects(plan, true);
        let leftovers = this.undeletable.clone();
        this.undeletable.retain(|id| round_of(id).is_none());
        this.add_leftovers(&leftovers, |_| true);
        this
    }

    /// `direct` holds the AzureCluster's resources without an ASO object. `first_group` is the cluster's
    /// group if that is deleted as a whole before the network.
    pub fn of_azure_cluster(
        plan: &DeletionPlan,
        direct: Vec<Resource>,
        first_group: Option<&ArmId>,
    ) -> Self {
        let mut leftovers = plan.leftovers();
        leftovers.retain(|id| direct.iter().all(|it| it.id() != id));
        let (mut after_network, mut before_network): (Vec<_>, Vec<_>) = direct
            .into_iter()
            .partition(|it| it.type_.outlasts_subnets());
        let mut this = Self::default();
        if first_group.is_none() {
            // An endpoint may be connected to a service, which uses the API server's load balancer.
            this.stages.push(Stage::Objects(Some(&["PrivateEndpoint"])));
            this.stages
                .push(Stage::Objects(Some(&["PrivateLinkService"])));
        }

        // What uses the network must go before it, even if its group is deleted later.
        let goes_early = |id: &ArmId| {
            plan.deletion.keeps(id).is_none()
                && !first_group.is_some_and(|group| group.contains(id))
        };
        this.add_leftovers(leftovers.iter().filter(|id| goes_early(id)), |type_| {
            !type_.outlasts_subnets()
        });
        before_network.retain(|it| goes_early(it.id()));
        this.stages.push(Stage::Resources(before_network));
        if first_group.is_none() {
            // It lies in the cluster's group and uses the network's, which in turn may use NAT gateways
            // in the cluster's.
            this.stages.push(Stage::Objects(Some(&["BastionHost"])));
        }
        this.stages.push(Stage::Objects(None));

        // Subnets that were handed over may use our security groups, and our subnets may use theirs.
        leftovers.retain(|id| plan.needs_request(id));
        this.add_leftovers(&leftovers, is_network);
        after_network.retain(|it| plan.needs_request(it.id()));
        this.stages.push(Stage::Resources(after_network));
        this.add_leftovers(&leftovers, |type_| {
            type_.outlasts_subnets() && !is_network(type_)
        });
        leftovers.retain(|id| round_of(id).is_none());
        this.undeletable = leftovers;
        this
    }

    /// Adds a stage for each round of deletion that has any of `ids` of a `wanted` type.
    fn add_leftovers<'a>(
        &mut self,
        ids: impl IntoIterator<Item = &'a ArmId>,
        wanted: impl Fn(ResourceType) -> bool,
    ) {
        let mut rounds = BTreeMap::<usize, Vec<Resource>>::new();
        for id in ids {
            if let Some((type_, round)) = round_of(id).filter(|(type_, _)| wanted(*type_)) {
                let mut resource = Resource::bare(type_, id.clone());
                resource.policy.is_established = true;
                if type_.outlasts_subnets() && !is_network(type_) {
                    resource = resource.kept_while(is_attached);
                }
                rounds.entry(round).or_default().push(resource);
            }
        }
        self.stages
            .extend(rounds.into_values().map(Stage::Leftovers));
    }
}

fn round_of(id: &ArmId) -> Option<(ResourceType, usize)> {
    let type_ = ResourceType::of(id)?;
    Some((type_, type_.deletion_round()?))
}

fn is_network(type_: ResourceType) -> bool {
    matches!(type_, ResourceType::Subnet | ResourceType::VirtualNetwork)
}

/// Whether a public address, security group, route table or NAT gateway is in use.
pub(crate) fn is_attached(observed: &Value) -> bool {
    let properties = &observed["properties"];
    let holders = [
        &properties["subnets"][0],
        &properties["networkInterfaces"][0],
        &properties["ipConfiguration"],
        &properties["natGateway"],
    ];
    holders.into_iter().any(Value::is_object)
}
