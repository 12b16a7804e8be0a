//! An AzureCluster among other writers: the cloud provider, policies, and the owners of a network.

use capz_harness::{CLUSTER, World};
use capz_simulator::{Effect, Filter, Setting};
use serde_json::{Value, json};

const KIND: &str = "AzureCluster";
const OWNERSHIP: &str = "sigs.k8s.io_cluster-api-provider-azure_cluster_fern";

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    let mut names = Vec::from_iter(items.map(|item| item["name"].as_str().unwrap()));
    names.sort_unstable();
    names
}

fn with_rules(rules: &[(&str, u16)]) -> Value {
    let rules = rules.iter().zip(200..).map(|((name, port), priority)| {
        json!({
            "name": name, "priority": priority, "protocol": "Tcp", "destinationPorts": port.to_string(),
            "source": "*", "sourcePorts": "*", "destination": "*",
        })
    });
    let group = json!({"securityRules": Vec::from_iter(rules)});
    json!({"networkSpec": {"subnets": [{"name": "nodes", "role": "node", "securityGroup": group}]}})
}

/// Edits the spec, and lets `meanwhile` write between our read of `id` and our write.
async fn race(world: &World, id: &str, spec: Value, meanwhile: impl Future<Output = ()>) -> Value {
    let writes = Filter::under(id).writes();
    let held = world.azure.inject_once(writes.clone(), Effect::HoldRequest);
    let held = held.await.unwrap();
    world.patch(KIND, CLUSTER, json!({"spec": spec})).await;
    held.reached().await.unwrap();
    meanwhile.await;
    held.finish().await.unwrap();
    world.until_ready(KIND, CLUSTER).await;

    let statuses = world.requests(writes).await.into_iter().map(|it| it.status);
    assert_eq!(Vec::from_iter(statuses), [201, 412, 200]);
    world.resource(id).await["properties"].take()
}

#[tokio::test]
async fn what_the_cloud_provider_adds_survives_our_writes() {
    let mut world = World::new().await;
    (world.create_bare_cluster(with_rules(&[("ssh", 22), ("metrics", 9100)]))).await;

    let group = world.network_id(CLUSTER, "networkSecurityGroups/fern-node-nsg");
    let rule = json!({
        "access": "Allow", "direction": "Inbound", "priority": 500, "protocol": "Tcp",
        "sourceAddressPrefix": "Internet", "sourcePortRange": "*",
        "destinationAddressPrefix": "*", "destinationPortRange": "443",
    });
    let theirs = format!("{group}/securityRules/lb-443");
    let add = world.provide(&theirs, rule);
    let after = race(&world, &group, with_rules(&[("ssh", 22)]), add).await;
    assert_eq!(names(&after["securityRules"]), ["lb-443", "ssh"]);

    let balancer = world.network_id(CLUSTER, "loadBalancers/fern-public-lb");
    let add = async {
        let frontend = format!("{balancer}/frontendIPConfigurations/fern-public-lb-frontEnd");
        let nat = json!({"frontendIPConfiguration": {"id": frontend}, "frontendPort": 22, "backendPort": 22});
        world
            .provide(&format!("{balancer}/inboundNatRules/ssh"), nat)
            .await;
        let pool = format!("{balancer}/backendAddressPools/kubernetes");
        world.provide(&pool, json!({})).await;
    };
    let port = json!([{"name": "rke2", "port": 9345}]);
    let edit = json!({"networkSpec": {"additionalAPIServerLBPorts": port}});
    let after = race(&world, &balancer, edit, add).await;
    assert_eq!(names(&after["loadBalancingRules"]), ["LBRuleHTTPS", "rke2"]);
    assert_eq!(names(&after["inboundNatRules"]), ["ssh"]);
    let pools = names(&after["backendAddressPools"]);
    assert_eq!(pools, ["fern-public-lb-backendPool", "kubernetes"]);
    world.assert_quiet().await;
}

#[tokio::test]
async fn drift_is_corrected_and_a_balancer_in_use_outlasts_its_spec() {
    let world = World::watchful().await;
    let mut spec = with_rules(&[("ssh", 22)]);
    spec["networkSpec"]["nodeOutboundLB"] = json!({});
    world.create_bare_cluster(spec).await;

    let rule = "networkSecurityGroups/fern-node-nsg/securityRules/ssh";
    let rule = world.network_id(CLUSTER, rule);
    let deny = json!({"properties": {"access": "Deny"}});
    world.azure.edit(&rule, deny).await.unwrap();
    (world.until_resource(&rule, |it| it["properties"]["access"] == "Allow")).await;

    let id = |rest| world.network_id(CLUSTER, rest);
    let (balancer, interface) = (id("loadBalancers/fern"), id("networkInterfaces/node"));
    let configuration = json!({"name": "a", "properties": {
        "subnet": {"id": id("virtualNetworks/fern-vnet/subnets/nodes")},
        "loadBalancerBackendAddressPools": [{"id": id("loadBalancers/fern/backendAddressPools/fern-outboundBackendPool")}],
    }});
    (world.provide(&interface, json!({"ipConfigurations": [configuration]}))).await;
    let edit = json!({"spec": {"networkSpec": {"nodeOutboundLB": null}}});
    world.patch(KIND, CLUSTER, edit).await;
    world.until_ready(KIND, CLUSTER).await;
    assert!(world.resource(&balancer).await.is_object());

    world.azure.delete(&interface).await.unwrap();
    for id in [balancer, id("publicIPAddresses/pip-fern-node-outbound")] {
        world.until_resource(&id, Value::is_null).await;
    }
}

/// Group `net` with network `corp`, its subnets `a` and `b`, and their security group and table.
async fn provide_network(world: &World) -> Value {
    let id = |rest| world.network_id("net", rest);
    let (group, table) = (id("networkSecurityGroups/guard"), id("routeTables/routes"));
    world.provide(&world.group("net"), json!({})).await;
    world.provide(&group, json!({})).await;
    world.provide(&table, json!({})).await;
    let subnets = [("a", "172.16.0.0/24"), ("b", "172.16.1.0/24")].map(|(name, range)| {
        json!({"name": name, "properties": {
            "addressPrefix": range, "networkSecurityGroup": {"id": group}, "routeTable": {"id": table},
        }})
    });
    let network =
        json!({"addressSpace": {"addressPrefixes": ["172.16.0.0/16"]}, "subnets": subnets});
    world.provide(&id("virtualNetworks/corp"), network).await;

    let subnets = [("a", "control-plane"), ("b", "node")].map(|(name, role)| {
        json!({"name": name, "role": role, "securityGroup": {"name": "guard"}, "routeTable": {"name": "routes"}})
    });
    json!({
        "resourceGroup": "fern-rg",
        "networkSpec": {"vnet": {"resourceGroup": "net", "name": "corp"}, "subnets": subnets},
    })
}

#[tokio::test]
async fn a_borrowed_network_is_never_written() {
    let mut world = World::new().await;
    let spec = provide_network(&world).await;
    let before = world.resources().await;

    let ready = world.create_bare_cluster(spec).await;
    let network = &ready["spec"]["networkSpec"];
    assert_eq!(network["vnet"]["cidrBlocks"], json!(["172.16.0.0/16"]));
    assert_eq!(
        network["subnets"][1]["cidrBlocks"],
        json!(["172.16.1.0/24"])
    );
    world.assert_quiet().await;

    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.resources().await, before);
    let borrowed = || Filter::under(world.group("net"));
    assert!(world.requests(borrowed().writes()).await.is_empty());
    // The cluster's identity needs no right to these.
    for type_ in ["networkSecurityGroups", "routeTables"] {
        assert!(world.requests(borrowed().of_type(type_)).await.is_empty());
    }
}

#[tokio::test]
async fn a_subnet_that_we_add_to_a_borrowed_network_is_all_that_we_take_from_it() {
    let world = World::new().await;
    let mut spec = provide_network(&world).await;
    let before = world.resources().await;
    spec["networkSpec"]["vnet"]["cidrBlocks"] = json!(["172.16.0.0/16"]);
    spec["networkSpec"]["subnets"] = json!([
        {"name": "a", "role": "control-plane", "cidrBlocks": ["172.16.0.0/24"]},
        {"name": "c", "role": "node", "cidrBlocks": ["172.16.2.0/24"], "routeTable": {"name": "routes"}},
    ]);
    world.create_bare_cluster(spec).await;
    world.delete_cluster(CLUSTER).await;

    assert_eq!(world.resources().await, before);
    let mut writes = world.writes().await;
    writes.retain(|write| {
        !["pip-", "-lb", "natgw", "fern-rg"]
            .iter()
            .any(|own| write.contains(own))
    });
    let expected = [
        "PUT networkSecurityGroups/fern-node-nsg",
        "PUT subnets/c",
        "DELETE subnets/c",
        "DELETE networkSecurityGroups/fern-node-nsg",
    ];
    assert_eq!(writes, expected);
}

#[tokio::test]
async fn a_policys_tag_stays_and_a_withdrawn_one_goes() {
    let mut world = World::new().await;
    let policy = Setting::PolicyTags {
        scope: format!("/subscriptions/{}", world.subscription),
        tags: [("cost".to_owned(), "77".to_owned())].into(),
    };
    world.azure.set(policy).await.unwrap();
    let tags = json!({"additionalTags": {"env": "dev", "squad": "red"}});
    world.create_bare_cluster(tags).await;

    let edit = json!({"spec": {"additionalTags": {"squad": null}}});
    world.patch(KIND, CLUSTER, edit).await;
    world.until_ready(KIND, CLUSTER).await;
    let others = [
        "virtualNetworks/fern-vnet",
        "networkSecurityGroups/fern-node-nsg",
        "natGateways/fern-node-natgw",
        "loadBalancers/fern-public-lb",
    ];
    let others = others.map(|rest| world.network_id(CLUSTER, rest));
    for id in [world.group(CLUSTER)].iter().chain(&others) {
        let tags = world.resource(id).await["tags"].take();
        let found = ["env", "cost", OWNERSHIP, "squad"].map(|key| tags[key].as_str());
        assert_eq!(
            found,
            [Some("dev"), Some("77"), Some("owned"), None],
            "{id}"
        );
    }
    world.assert_quiet().await;
}

/// The subnet's real range does not contain the default address of an internal API server. The webhook
/// would refuse that from a user, but must let the controller record the range.
#[tokio::test]
async fn the_range_of_a_borrowed_subnet_is_noted_even_if_the_spec_then_breaks_a_rule() {
    let world = World::new().await;
    world.provide(&world.group("net"), json!({})).await;
    let subnet = json!({"name": "all", "properties": {"addressPrefix": "172.16.1.0/24"}});
    let network =
        json!({"addressSpace": {"addressPrefixes": ["172.16.0.0/16"]}, "subnets": [subnet]});
    world
        .provide(&world.network_id("net", "virtualNetworks/corp"), network)
        .await;
    let spec = json!({"networkSpec": {
        "vnet": {"resourceGroup": "net", "name": "corp"},
        "subnets": [{"name": "all", "role": "cluster"}],
        "apiServerLB": {"type": "Internal"},
    }});
    world.apply(world.bare_cluster(spec)).await;
    let is_noted = |cluster: &Value| {
        cluster["spec"]["networkSpec"]["subnets"][0]["cidrBlocks"] == json!(["172.16.1.0/24"])
    };
    world.until_object("AzureCluster", CLUSTER, is_noted).await;
    assert!(!world.manager_log().contains("denied the request"));

    let ports = json!({"spec": {"networkSpec": {"additionalAPIServerLBPorts": [{"name": "a", "port": 0}]}}});
    let refusal = world.try_patch("AzureCluster", CLUSTER, ports).await;
    assert!(
        refusal
            .unwrap_err()
            .contains("additionalAPIServerLBPorts[0].port")
    );
}
