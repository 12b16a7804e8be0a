//! AzureCluster.

use capz_api::infrastructure::AzureClusterStatus;
use capz_api::names::annotation::OWNERSHIP;
use capz_plan::kinds::self_managed::cluster::{self, Input};
use capz_plan::ownership::object::annotating;
use capz_plan::ownership::{Basis, OwnershipRecord};

use super::*;

type ClusterPass = Pass<AzureClusterStatus, std::convert::Infallible>;

const SUBNET: &str = "apply VirtualNetworksSubnet fern-vnet-fern-node-subnet";
const BALANCER: &str = "write LoadBalancer fern-public-lb";

fn keys(world: &World) -> Vec<Key> {
    cluster::parts(&world.network())
        .unwrap()
        .into_iter()
        .map(|part| part.child.key)
        .collect()
}

/// `basis` is what each ASO object has recorded about its resource.
fn pass_with(
    world: &World,
    azure: &Azure,
    basis: Basis,
    generated: &[Key],
    zones: &Result<Vec<String>, NotReady>,
) -> ClusterPass {
    let (object, network) = (
        annotating(OWNERSHIP, &OwnershipRecord::from(basis)),
        world.network(),
    );
    let objects = keys(world)
        .into_iter()
        .map(|key| (key, ready(&object)))
        .collect();
    azure.pass(|observed| {
        cluster::plan(&Input {
            azure_cluster: &world.get("azureCluster"),
            stored_spec: &world.0["azureCluster"]["spec"],
            network: &network,
            zones,
            objects: &objects,
            generated,
            observed,
        })
    })
}

fn pass(world: &World, azure: &Azure) -> ClusterPass {
    pass_with(world, azure, Basis::Created, &[], &Ok(vec!["3".to_owned()]))
}

fn unfinished(step: &'static str) -> Azure {
    Azure {
        unfinished: step,
        ..Azure::default()
    }
}

fn with_subnets(names: &[&str]) -> World {
    let nodes = names.iter().map(|name| format!(", {{name: {name}, role: node, securityGroup: {{name: {name}-nsg}}, natGateway: {{name: shared}}}}"));
    World::plain().with(&format!("azureCluster: {{spec: {{networkSpec: {{subnets: [{{name: cp, role: control-plane}}{}]}}}}}}", String::from_iter(nodes)))
}

#[test]
fn all_that_needs_nothing_starts_at_once_and_subnets_follow() {
    let pass = pass(&World::plain(), &Azure::default());
    for step in [
        "apply ResourceGroup fern",
        "apply VirtualNetwork fern-vnet",
        "write SecurityGroup fern-node-nsg",
        "write RouteTable fern-node-routetable",
        BALANCER,
    ] {
        assert_eq!(pass.round(step), 0, "{step}");
    }
    assert_eq!(
        [
            pass.round(SUBNET),
            pass.round(pass.steps_starting("apply NatGateway")[0])
        ],
        [1, 1]
    );
    assert_eq!(pass.reason(), None);
    assert_eq!(
        Vec::from_iter(pass.plan.status.failure_domains.keys()),
        ["3"]
    );
}

#[test]
fn a_subnet_is_held_until_its_security_group_is_ready() {
    let pass = pass(
        &World::plain(),
        &unfinished("write SecurityGroup fern-node-nsg"),
    );
    assert_eq!(
        pass.steps_starting("hold"),
        ["hold VirtualNetworksSubnet fern-vnet-fern-node-subnet"]
    );
    assert_eq!(pass.reason(), Some(Reason::Creating));
}

#[test]
fn a_borrowed_or_unread_network_gets_no_security_groups() {
    for (basis, is_held) in [(Basis::Foreign, false), (Basis::Unknown, true)] {
        let pass = pass_with(
            &World::plain(),
            &Azure::default(),
            basis,
            &[],
            &Ok(Vec::new()),
        );
        assert_eq!(pass.steps_starting("write SecurityGroup"), [""; 0]);
        assert_eq!(pass.sent.contains_key(SUBNET), !is_held, "{basis:?}");
    }
}

#[test]
fn the_endpoint_is_set_only_once_everything_is_ready() {
    let endpoint =
        |azure| pass(&World::plain(), &azure).plan.patch["spec"]["controlPlaneEndpoint"].clone();
    assert_eq!(endpoint(unfinished(BALANCER))["host"], Value::Null);
    assert_eq!(endpoint(unfinished(SUBNET))["host"], Value::Null);
    let endpoint = endpoint(Azure::default());
    assert!(
        endpoint["host"]
            .as_str()
            .unwrap()
            .ends_with(".westeurope.cloudapp.azure.com"),
        "{endpoint}"
    );
    assert_eq!(endpoint["port"], 6443);
}

#[test]
fn a_dropped_subnet_goes_before_its_security_group_and_only_when_the_rest_is_ready() {
    const DELETIONS: [&str; 2] = [
        "delete VirtualNetworksSubnet fern-vnet-b",
        "delete SecurityGroup b-nsg",
    ];
    let record = |name| ResourceRecord {
        id: format!(
            "{}/Microsoft.Network/networkSecurityGroups/{name}",
            world::GROUP
        )
        .parse()
        .unwrap(),
        ownership: Basis::Created.into(),
        last_sent: None,
    };
    for (step, count) in [("", 2), (DELETIONS[0], 1), (BALANCER, 0)] {
        let azure = Azure {
            records: ["a-nsg", "b-nsg"].map(record).into(),
            ..unfinished(step)
        };
        let pass = pass_with(
            &with_subnets(&["a"]),
            &azure,
            Basis::Created,
            &keys(&with_subnets(&["a", "b"])),
            &Ok(Vec::new()),
        );
        assert_eq!(pass.steps_starting("delete"), DELETIONS[..count], "{step}");
    }
}

#[test]
fn unread_zones_stop_only_a_cluster_that_was_never_provisioned() {
    let unread = Err(NotReady::warning(
        Reason::Failed,
        "the list of sizes cannot be read",
    ));
    let pass = |world| pass_with(&world, &Azure::default(), Basis::Created, &[], &unread);
    let new = pass(World::plain());
    assert_eq!((new.reason(), new.sent.len()), (Some(Reason::Failed), 0));
    let running = pass(
        World::plain()
            .with("azureCluster: {status: {ready: true, initialization: {provisioned: true}}}"),
    );
    assert_eq!(running.reason(), None);
    assert_eq!(
        Vec::from_iter(running.plan.status.failure_domains.keys()),
        ["1", "2"]
    );
}
