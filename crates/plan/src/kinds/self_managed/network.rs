//! The view of an AzureCluster that its machines and pools need.

use crate::ownership::ClusterId;
use capz_api::Fault;
use capz_api::cluster_api::Cluster;
use capz_api::features::{Gate, Gates};
use capz_api::infrastructure::{
    AzureCluster, AzureClusterSpec, BackendPool, FrontendIp, LoadBalancerSpec, SubnetRole,
    SubnetSpec, Tags, non_empty,
};
use capz_api::names::annotation::NODE_ROLE_SCOPE;
use capz_api::names::tag;
use capz_arm_types::{ArmId, CloudName, InvalidId};
use kube_core::ObjectMeta;
use serde_json::{Value, json};

const SUBSCRIPTION: &str = "subscription";

/// The resource groups, names and IDs of a cluster's resources.
#[derive(Clone, Debug)]
pub struct Network {
    /// The Cluster's name, which under a ClusterClass is not the AzureCluster's.
    pub cluster: String,
    pub cluster_id: ClusterId,
    /// The AzureCluster's spec, with every default filled in.
    pub spec: AzureClusterSpec,
    /// The cluster's resource group, which holds its machines.
    pub group: ArmId,
    pub vnet: ArmId,
    /// The failure domains, in order. Public addresses are placed in all of them.
    pub zones: Vec<String>,
    /// The port on which the API servers listen.
    pub(super) api_server_port: i32,
    /// See [`Network::with_secret_dns_suffix`].
    pub(super) secret_dns_suffix: Option<String>,
    has_second_balancer: bool,
    /// Whether a node's own identity gets its role on the whole subscription by default.
    has_subscription_roles: bool,
}

impl Network {
    /// `default_subscription` is for an AzureCluster that names none.
    pub fn of(
        cluster: &Cluster,
        azure_cluster: &AzureCluster,
        default_subscription: Option<&str>,
        gates: &Gates,
    ) -> Result<Self, Fault> {
        let spec = azure_cluster.defaulted();
        let subscription = non_empty(&spec.subscription_id)
            .or(default_subscription.and_then(non_empty))
            .ok_or_else(|| {
                let remedy = "set it, or set AZURE_SUBSCRIPTION_ID";
                Fault::new("spec.subscriptionID", "is not set", remedy)
            })?;
        let group = |name| ArmId::group(subscription, name).map_err(misnamed);
        let vnet = &spec.network_spec.vnet;
        Ok(Self {
            cluster: cluster.name().to_owned(),
            cluster_id: ClusterId::of(cluster),
            has_subscription_roles: node_role_scope(&azure_cluster.metadata) == SUBSCRIPTION,
            group: group(&spec.resource_group)?,
            vnet: in_group(&group(&vnet.resource_group)?, "virtualNetworks", &vnet.name)?,
            zones: Vec::from_iter(azure_cluster.status.failure_domains.keys().cloned()),
            api_server_port: cluster.api_server_port(),
            has_second_balancer: gates.enabled(Gate::ApiServerIlb),
            secret_dns_suffix: None,
            spec,
        })
    }

    /// Sets what host names end in in Azure Government Secret, which only the manager's settings tell.
    pub fn with_secret_dns_suffix(mut self, suffix: Option<&str>) -> Result<Self, Fault> {
        let balancer = self.spec.network_spec.api_server_lb.as_ref();
        let is_needed = CloudName::parse(&self.spec.azure_environment) == Some(CloudName::UsSecret)
            && balancer
                .and_then(|it| it.public_ips().next())
                .is_some_and(|ip| ip.dns_name.is_empty());
        if is_needed && suffix.is_none() {
            return Err(Fault::new(
                "spec.azureEnvironment",
                "names a cloud whose host names are not known",
                "set AZURE_ENVIRONMENT_FILEPATH for the manager to a file with resourceManagerVMDNSSuffix",
            ));
        }
        self.secret_dns_suffix = suffix.map(str::to_owned);
        Ok(self)
    }

    /// The ID of a `Microsoft.Network` resource in the cluster's group, as in `("loadBalancers", name)`.
    pub(super) fn id(&self, type_: &str, name: &str) -> Result<ArmId, Fault> {
        in_group(&self.group, type_, name)
    }

    pub(super) fn subnet_id(&self, name: &str) -> Result<ArmId, Fault> {
        self.vnet.child("subnets", name).map_err(misnamed)
    }

    /// The subnet of this name, if the spec lists it.
    pub(super) fn subnet(&self, name: &str) -> Option<&SubnetSpec> {
        let mut subnets = self.spec.network_spec.subnets.iter();
        subnets.find(|subnet| subnet.name.eq_ignore_ascii_case(name))
    }

    /// The subnet for a machine that names none: the only one of its role, else the `cluster` one.
    pub(super) fn default_subnet(&self, role: SubnetRole) -> Option<&SubnetSpec> {
        let of_role = |role| {
            let subnets = self.spec.network_spec.subnets.iter();
            Vec::from_iter(subnets.filter(|subnet| subnet.role == Some(role)))
        };
        match (&of_role(role)[..], &of_role(SubnetRole::Cluster)[..]) {
            ([only], _) | ([], [only]) => Some(only),
            _ => None,
        }
    }

    /// The API servers' load balancer, which holds their NAT rules, and its first frontend.
    pub(super) fn api_server_frontend(&self) -> Result<Option<(ArmId, ArmId)>, Fault> {
        let balancer = self.spec.network_spec.api_server_lb.as_ref();
        let Some((balancer, frontend)) = balancer.and_then(|b| Some((b, b.frontends().next()?)))
        else {
            return Ok(None);
        };
        let id = self.id("loadBalancers", &balancer.name)?;
        let frontend = id.child("frontendIPConfigurations", &frontend.name);
        Ok(Some((id, frontend.map_err(misnamed)?)))
    }

    /// The backend pools that a control plane machine joins.
    pub(super) fn control_plane_pools(&self) -> Result<Vec<ArmId>, Fault> {
        let network = &self.spec.network_spec;
        let balancers = [
            &network.control_plane_outbound_lb,
            &network.api_server_lb,
            &self.second_balancer(),
        ];
        let balancers = balancers.into_iter().flatten();
        balancers.map(|balancer| self.pool(balancer)).collect()
    }

    /// The backend pool through which nodes reach the internet, if the cluster has one.
    pub(super) fn node_outbound_pool(&self) -> Result<Option<ArmId>, Fault> {
        let balancer = self.spec.network_spec.node_outbound_lb.as_ref();
        balancer.map(|balancer| self.pool(balancer)).transpose()
    }

    /// The tags of a resource: its `name` and `role`, the cluster's, the `extra` ones, and the mark of
    /// ownership.
    pub(super) fn tags(&self, name: Option<&str>, role: Option<&str>, extra: &Tags) -> Tags {
        let user_tags = [&self.spec.additional_tags, extra];
        crate::tags::tags(&self.cluster_id, name, role, &user_tags)
    }

    /// The same, with the tag by which the cloud provider knows its cluster's resources.
    pub(super) fn node_tags(&self, name: &str, role: Option<&str>, mut extra: Tags) -> Tags {
        let key = format!("kubernetes.io_cluster_{}", self.cluster);
        extra.insert(key, tag::OWNED.to_owned());
        self.tags(Some(name), role, &extra)
    }

    /// The `extendedLocation` of a body; null outside an edge zone.
    pub(super) fn extended_location(&self) -> Value {
        json!(self.spec.extended_location)
    }

    /// The default scopes of the role assignment for a node's system-assigned identity.
    pub(super) fn role_scopes(&self) -> Vec<ArmId> {
        let mut scopes = match self.has_subscription_roles {
            true => Vec::from_iter(self.group.parent()),
            false => Vec::from_iter([self.group.clone()].into_iter().chain(self.vnet.parent())),
        };
        scopes.dedup();
        scopes
    }

    /// The ID of a load balancer's backend pool.
    pub(super) fn pool(&self, balancer: &LoadBalancerSpec) -> Result<ArmId, Fault> {
        let id = self.id("loadBalancers", &balancer.name)?;
        id.child("backendAddressPools", &balancer.backend_pool.name)
            .map_err(misnamed)
    }

    /// The internal load balancer that the gate APIServerILB puts beside a public one.
    pub(super) fn second_balancer(&self) -> Option<LoadBalancerSpec> {
        let public = self.spec.network_spec.api_server_lb.as_ref();
        let public = public.filter(|first| self.has_second_balancer && !first.is_internal())?;
        let mut frontends = public.frontend_ips.iter();
        let listed = frontends.find(|frontend| !frontend.private_ip.is_empty());
        let default_name = || format!("{}-frontEnd-internal-ip", public.name);
        Some(LoadBalancerSpec {
            name: format!("{}-internal", public.name),
            type_: LoadBalancerSpec::INTERNAL.into(),
            frontend_ips: vec![FrontendIp {
                name: listed.map_or_else(default_name, |frontend| frontend.name.clone()),
                private_ip: public.private_ip().into(),
                public_ip: None,
            }],
            backend_pool: BackendPool {
                name: format!("{}-internal", public.backend_pool.name),
            },
            ..public.clone()
        })
    }
}

/// The value that a cluster's [`NODE_ROLE_SCOPE`] annotation has, or should get. A cluster that
/// upstream or an earlier release built keeps its subscription scope.
pub fn node_role_scope(cluster: &ObjectMeta) -> &str {
    let annotations = cluster.annotations.as_ref();
    match annotations.and_then(|all| all.get(NODE_ROLE_SCOPE)) {
        Some(scope) => scope,
        None if crate::takeover::was_reconciled(cluster) => SUBSCRIPTION,
        None => "resource-groups",
    }
}

pub(super) fn in_group(group: &ArmId, type_: &str, name: &str) -> Result<ArmId, Fault> {
    let id = group.provided(&format!("Microsoft.Network/{type_}"), name);
    id.map_err(misnamed)
}

/// The fault for a name that gives no valid resource ID. Admission would have refused it.
pub(super) fn misnamed(error: InvalidId) -> Fault {
    Fault::new("spec", error.to_string(), "correct the name")
}
