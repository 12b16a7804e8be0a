//! Lets an AzureMachinePool join an AKS cluster.

use capz_api::infrastructure::{
    AzureCluster, AzureManagedControlPlane, BackendPool, LoadBalancerSpec, OutboundType,
    SubnetRole, SubnetSpec,
};

/// The AzureCluster that describes where AKS keeps its nodes.
pub fn aks_host(control_plane: &AzureManagedControlPlane) -> AzureCluster {
    let (from, vnet) = (&control_plane.spec, control_plane.virtual_network());
    let mut host = AzureCluster {
        metadata: control_plane.metadata.clone(),
        ..AzureCluster::default()
    };
    host.status.ready = control_plane.status.initialized;
    let spec = &mut host.spec;
    spec.location.clone_from(&from.location);
    spec.subscription_id.clone_from(&from.subscription_id);
    spec.azure_environment.clone_from(&from.azure_environment);
    spec.additional_tags.clone_from(&from.additional_tags);
    spec.identity_ref = Some(from.identity_ref.clone());
    spec.resource_group = control_plane.node_resource_group();
    spec.control_plane_enabled = Some(false);

    let network = &mut spec.network_spec;
    network.vnet.name = vnet.name;
    network.vnet.resource_group = vnet.resource_group;
    network.vnet.cidr_blocks = vec![vnet.cidr_block];
    network.subnets = vec![SubnetSpec {
        name: vnet.subnet.name,
        role: Some(SubnetRole::Node),
        cidr_blocks: vec![vnet.subnet.cidr_block],
        ..SubnetSpec::default()
    }];
    // With any other outbound type, AKS has no outbound backend pool.
    let has_balancer = matches!(from.outbound_type, None | Some(OutboundType::LoadBalancer));
    network.node_outbound_lb = has_balancer.then(|| LoadBalancerSpec {
        name: "kubernetes".into(),
        backend_pool: BackendPool {
            name: "aksOutboundBackendPool".into(),
        },
        ..LoadBalancerSpec::default()
    });
    host
}
