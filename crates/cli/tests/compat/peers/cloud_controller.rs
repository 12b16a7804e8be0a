//! Azure's cloud controller manager, on the network and the machines that we built.

use std::collections::BTreeSet;

use capz_harness::kubeadm::WORKERS;
use capz_harness::{CLUSTER, Objects, Setup, World};
use capz_json::{items, text};
use capz_sandbox::Process;
use capz_simulator::{Call, Exchange};
use serde_json::{Value, json};

use super::{Server, assert_had_all_it_needs, azure_json, delivered, free_port, program};

const NAME: &str = "cloud-controller-manager";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const WEB: &str = "/api/v1/namespaces/default/services/web";

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn for_virtual_machines() {
    let world = world().await;
    trial(&world, world.self_managed(), CLUSTER, Group::Borrowed).await;
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn for_virtual_machines_behind_our_outbound_load_balancer() {
    let world = world().await;
    let network =
        json!({"networkSpec": {"nodeOutboundLB": {"name": "way-out", "frontendIPsCount": 1}}});
    let cluster = world.self_managed().set("AzureCluster", CLUSTER, network);
    trial(&world, cluster, "way-out", Group::WithAnothersDatabase).await;
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn for_a_uniform_scale_set() {
    let world = world().await;
    let cluster = world.self_managed_example("self-managed-pool.yaml", CLUSTER);
    trial(&world, cluster, CLUSTER, Group::WithAnothersDatabase).await;
}

#[tokio::test]
#[ignore = "needs CAPZ_PEERS"]
async fn for_a_flexible_scale_set() {
    let world = world().await;
    let cluster = world.self_managed_example("self-managed-pool.yaml", CLUSTER);
    let cluster = cluster.set(
        "AzureMachinePool",
        WORKERS,
        json!({"orchestrationMode": "Flexible"}),
    );
    trial(&world, cluster, CLUSTER, Group::Own).await;
}

async fn world() -> World {
    let flags = vec!["--sync-period=1s".to_owned()];
    World::with(Setup {
        nodes: true,
        flags,
        ..Setup::default()
    })
    .await
}

async fn start(world: &World, workload: &Server) -> Process {
    let (args, kubeconfig) = delivered(world, workload, NAME).await;
    let program = program(NAME)
        .args(args)
        .flag("--cloud-config", azure_json(world).await)
        .flag("--kubeconfig", &kubeconfig)
        .flag("--authentication-kubeconfig", &kubeconfig)
        .flag("--authorization-kubeconfig", &kubeconfig)
        .flag("--bind-address", "127.0.0.1")
        .flag("--secure-port", free_port().to_string());
    let log = format!("{}-{NAME}", world.namespace);
    world.sandbox.spawn(&log, program).unwrap()
}

/// Whose the cluster's group is. Only one that is all the cluster's is deleted whole.
#[derive(PartialEq)]
enum Group {
    Own,
    WithAnothersDatabase,
    Borrowed,
}

async fn trial(world: &World, cluster: Objects, balancer: &str, group: Group) {
    if group == Group::Borrowed {
        world.provide(&world.group(CLUSTER), json!({})).await;
    }
    world.create_self_managed(cluster).await;
    let workload = Server::workload(world).await;
    let trial = Trial {
        world,
        workload: &workload,
        balancer,
    };
    let first_nodes = trial.until_nodes(3).await;
    let controller = start(world, &workload).await;

    let service = json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": ports(&[80])}});
    workload.create(SERVICES, &service).await;
    trial.until_served(&[80], 2).await;
    trial.assert_no_write_in_ten_syncs().await;

    // Our write keeps its rule, and its write keeps ours.
    let mut subnets =
        world.get("AzureCluster", CLUSTER).await["spec"]["networkSpec"]["subnets"].take();
    let of_nodes = subnets
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|it| it["role"] == "node");
    of_nodes.unwrap()["securityGroup"]["securityRules"] = json!([{
        "name": "monitoring", "description": "Scrapes", "protocol": "Tcp", "direction": "Inbound", "priority": 2300,
        "source": "*", "sourcePorts": "*", "destination": "*", "destinationPorts": "9100",
    }]);
    let before = trial.writes().await.len();
    world
        .patch(
            "AzureCluster",
            CLUSTER,
            json!({"spec": {"networkSpec": {"subnets": subnets}}}),
        )
        .await;
    let has_ours = |group: &Value| {
        items(&group["properties"]["securityRules"]).any(|it| it["name"] == "monitoring")
    };
    let written = world
        .until_resource(&trial.security_group(), has_ours)
        .await;
    assert_eq!(
        opened_ports(&written),
        ["80", "9100"].map(String::from).into()
    );
    trial.until_ten_syncs().await;
    let writes = trial.writes().await;
    assert_eq!(
        Vec::from_iter(writes[before..].iter().map(|it| &it.id)),
        [&trial.security_group()]
    );

    workload
        .patch(WEB, json!({"spec": {"ports": ports(&[80, 443])}}))
        .await;
    trial.until_served(&[80, 443], 2).await;
    assert!(has_ours(&world.resource(&trial.security_group()).await));
    trial.assert_no_write_in_ten_syncs().await;

    // Its change to a scale set's model must not count as a reason to replace instances.
    let is_pool = world.get("MachinePool", WORKERS).await.is_object();
    world
        .scale(
            if is_pool {
                "MachinePool"
            } else {
                "MachineDeployment"
            },
            WORKERS,
            3,
        )
        .await;
    assert!(trial.until_nodes(4).await.is_superset(&first_nodes));
    trial.until_served(&[80, 443], 3).await;
    trial.assert_no_write_in_ten_syncs().await;

    // Our change to the model must keep its backend pool, so that new instances are in that.
    if is_pool {
        let before = trial.until_nodes(4).await;
        world
            .set(
                "AzureMachinePool",
                WORKERS,
                json!({"template": {"vmSize": "Standard_D4s_v5"}}),
            )
            .await;
        let is_replaced = async || trial.until_nodes(4).await.intersection(&before).count() == 1;
        world
            .until("the instances to be replaced", is_replaced)
            .await;
        trial.until_served(&[80, 443], 3).await;
        let sets = world
            .requests(world.filter().writes().of_type("virtualMachineScaleSets"))
            .await;
        assert_eq!(
            sets.iter()
                .filter(|it| it.client != world.client_id)
                .count(),
            1
        );
    }

    // An internal Service takes an address of our subnet, which cannot be deleted while it does.
    let internal = json!({"service.beta.kubernetes.io/azure-load-balancer-internal": "true"});
    let service = json!({"metadata": {"name": "inside", "annotations": internal}, "spec": {"type": "LoadBalancer", "ports": ports(&[81])}});
    workload.create(SERVICES, &service).await;
    let has_address =
        |it: &Value| text(&it["status"]["loadBalancer"]["ingress"][0]["ip"]).starts_with("10.");
    workload
        .until(world, &format!("{SERVICES}/inside"), has_address)
        .await;
    assert_had_all_it_needs(world, controller.log()).await;

    let mut kept = Vec::new();
    if group != Group::Own {
        kept = vec![world.group(CLUSTER), world.plant_database(CLUSTER).await];
    }
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, kept);
}

fn ports(numbers: &[u16]) -> Value {
    (numbers.iter())
        .map(|port| json!({"name": format!("p{port}"), "port": port}))
        .collect()
}

fn opened_ports(group: &Value) -> BTreeSet<String> {
    let rules = items(&group["properties"]["securityRules"]).map(|rule| &rule["properties"]);
    let ranges = rules
        .flat_map(|it| items(&it["destinationPortRanges"]).chain([&it["destinationPortRange"]]));
    ranges
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

struct Trial<'a> {
    world: &'a World,
    workload: &'a Server,
    balancer: &'a str,
}

impl Trial<'_> {
    fn security_group(&self) -> String {
        self.world
            .network_id(CLUSTER, "networkSecurityGroups/fern-node-nsg")
    }

    async fn writes(&self) -> Vec<Exchange> {
        self.world.requests(self.world.filter().writes()).await
    }

    async fn until_nodes(&self, count: usize) -> BTreeSet<String> {
        let poll = async || {
            let nodes = self.workload.list("/api/v1/nodes").await;
            let ids = nodes
                .iter()
                .map(|node| text(&node["spec"]["providerID"]).to_owned());
            (nodes.len() == count).then(|| ids.collect())
        };
        self.world.until_some("the Nodes", poll).await
    }

    /// Waits for the Service's address, rules and backends, and for a route to each Node.
    async fn until_served(&self, ports: &[u16], backends: usize) {
        let world = self.world;
        let address =
            |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ip"].clone();
        let service = self
            .workload
            .until(world, WEB, |it| address(it).is_string())
            .await;

        let id = world.network_id(CLUSTER, &format!("loadBalancers/{}", self.balancer));
        let rules = |balancer: &Value| {
            Vec::from_iter(
                items(&balancer["properties"]["loadBalancingRules"])
                    .map(|it| it["properties"].clone()),
            )
        };
        let has_rules = |balancer: &Value| {
            let served = BTreeSet::from_iter(
                rules(balancer)
                    .iter()
                    .filter_map(|it| it["frontendPort"].as_u64()),
            );
            served == ports.iter().map(|port| u64::from(*port)).collect()
        };
        let rule = rules(&world.until_resource(&id, has_rules).await).remove(0);
        let frontend = world
            .resource(text(&rule["frontendIPConfiguration"]["id"]))
            .await;
        let public = world
            .resource(text(&frontend["properties"]["publicIPAddress"]["id"]))
            .await;
        assert_eq!(public["properties"]["ipAddress"], address(&service));
        let is_full = |pool: &Value| {
            items(&pool["properties"]["backendIPConfigurations"]).count() == backends
        };
        world
            .until_resource(text(&rule["backendAddressPool"]["id"]), is_full)
            .await;
        let is_open = |group: &Value| {
            ports
                .iter()
                .all(|port| opened_ports(group).contains(&port.to_string()))
        };
        world.until_resource(&self.security_group(), is_open).await;

        let table = world.network_id(CLUSTER, "routeTables/fern-node-routetable");
        let has_routes = async || {
            let (table, nodes) = (
                world.resource(&table).await,
                self.workload.list("/api/v1/nodes").await,
            );
            nodes.iter().all(|node| {
                let mut routes = items(&table["properties"]["routes"]).map(|it| &it["properties"]);
                routes.any(|route| {
                    route["addressPrefix"] == node["spec"]["podCIDR"]
                        && route["nextHopIpAddress"] == node["status"]["addresses"][0]["address"]
                })
            })
        };
        world.until("a route to each Node", has_routes).await;
    }

    async fn until_ten_syncs(&self) {
        let world = self.world;
        let syncs = async || {
            let reads = world
                .filter()
                .call(Call::Get)
                .of_type("networkSecurityGroups");
            let reads = world.requests(reads).await;
            (reads
                .iter()
                .filter(|it| it.client == world.client_id && it.id == self.security_group()))
            .count()
        };
        let before = syncs().await;
        world
            .until("ten syncs", async || syncs().await >= before + 10)
            .await;
    }

    /// The first ten syncs let the cloud controller finish. We must be silent in those too.
    async fn assert_no_write_in_ten_syncs(&self) {
        let describe = |it: &Exchange| format!("{:?} {}", it.call, it.id);
        self.world.until_machines_ready().await;
        let first = self.writes().await.len();
        self.until_ten_syncs().await;
        let second = self.writes().await.len();
        self.until_ten_syncs().await;
        let writes = self.writes().await;
        let ours = writes[first..second]
            .iter()
            .filter(|it| it.client == self.world.client_id);
        assert_eq!(
            Vec::from_iter(ours.chain(&writes[second..]).map(describe)),
            [""; 0]
        );
    }
}
