//! One cluster of each family takes its edits in a random order, with random values, and is deleted.
//!
//! `CAPZ_TEST_PLANS=10..50` runs other seeds.

use std::ops::Range;

use capz_harness::kubeadm::{CONTROL_PLANE, WORKERS};
use capz_harness::{AksApi, CLUSTER, Objects, World, kind_and_name, on_both_apis};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{LIVE, Run, detached, has, is_aso, paused, with_policy};

const SCALE_SET_POOL: &str = "AzureMachinePool";
const TEMPLATE: &str = "AzureMachineTemplate";
const LARGER: &str = "Standard_D4s_v5";

on_both_apis!(edits_of_an_aks_cluster_go_as_planned);

/// A description, and the change to the manifests.
type Edit = (&'static str, fn(&World, Objects, &mut Rng) -> Objects);

fn seeds() -> Range<u64> {
    let range = std::env::var("CAPZ_TEST_PLANS").unwrap_or("0..1".to_owned());
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Makes each edit once, and one more between `pause` and the end of the pause.
async fn check_edits(
    create: impl Fn(&World) -> Objects,
    edits: &[Edit],
    pause: fn(Objects) -> Objects,
) {
    for seed in seeds() {
        println!("seed {seed}: the creation");
        let (world, mut random) = (World::new().await, Rng::with_seed(seed));
        let objects = create(&world);
        let mut run = Run::start(world, objects).await;
        let mut rounds = Vec::from_iter(edits.iter().map(Some).chain([None]));
        random.shuffle(&mut rounds);
        let mut effective = 0;
        for round in rounds {
            let checked = run.checked;
            if let Some((what, edit)) = round {
                println!("seed {seed}: {what}");
                let new = edit(&run.world, run.applied.clone(), &mut random);
                run.change(new, &[LIVE]).await;
            } else {
                println!("seed {seed}: a pause");
                edit_in_a_pause(&mut run, edits, pause, &mut random).await;
            }
            effective += usize::from(run.checked > checked);
        }
        assert!(effective > edits.len() / 2, "only {effective} wrote");
        println!("seed {seed}: the deletion");
        run.change(run.credentials(), &[LIVE]).await;
        run.finish().await;
    }
}

async fn edit_in_a_pause(
    run: &mut Run,
    edits: &[Edit],
    pause: fn(Objects) -> Objects,
    random: &mut Rng,
) {
    // A paused controller neither sets an object up nor lets one go.
    let old = run.applied.clone();
    let new = loop {
        let (what, edit) = random.choice(edits).unwrap();
        let new = edit(&run.world, old.clone(), random);
        if new.0.len() == old.0.len() && old.0.iter().all(|it| has(&new, kind_and_name(it))) {
            println!("    {what}");
            break new;
        }
    };
    let checked = run.checked;
    run.change(pause(old.clone()), &[LIVE]).await;
    run.change(pause(new.clone()), &[LIVE]).await;
    assert_eq!(run.checked, checked, "writes during a pause");
    // The earlier manifests are the last that reached Azure.
    println!("    the end of the pause");
    let plans = run.plans(&pause(old), &new, &[LIVE]).await;
    run.apply_and_check(new, &plans).await;
}

/// The name of one of the objects of a kind. An AKS cluster's system pool is never drawn.
fn any(objects: &Objects, kind: &str, random: &mut Rng) -> String {
    let keys = objects.0.iter().map(kind_and_name);
    let keys = keys.filter(|[found, name]| *found == kind && !name.ends_with("-system"));
    random.choice(Vec::from_iter(keys)).unwrap()[1].to_owned()
}

fn set_any(objects: Objects, kind: &str, fields: Value, random: &mut Rng) -> Objects {
    let name = any(&objects, kind, random);
    objects.set(kind, &name, fields)
}

/// Removes the objects of these kinds that share the name of one of the first kind.
fn remove_any(objects: Objects, kinds: &[&str], random: &mut Rng) -> Objects {
    let name = any(&objects, kinds[0], random);
    (kinds.iter()).fold(objects, |objects, kind| objects.without(kind, &name))
}

/// Adds or removes one or two replicas, as `sign` says.
fn scale(mut objects: Objects, kind: &str, sign: i64, random: &mut Rng) -> Objects {
    let name = any(&objects, kind, random);
    let replicas = &mut objects.find(kind, &name)["spec"]["replicas"];
    *replicas = json!((replicas.as_i64().unwrap() + sign * random.i64(1..=2)).max(0));
    objects
}

fn first_tags() -> Value {
    json!({"env": "0", "team": "red"})
}

/// A merge patch that changes one of [`first_tags`], and may remove the other and add a third.
fn tags(random: &mut Rng) -> Value {
    let (team, tier) = (random.bool().then_some("red"), random.bool().then_some("a"));
    json!({"env": random.u32(1..).to_string(), "team": team, "tier": tier})
}

fn upgrade(_: &World, mut objects: Objects, _: &mut Rng) -> Objects {
    for object in objects.0.iter_mut().filter(|it| it["kind"] != "Machine") {
        for pointer in ["/spec/version", "/spec/template/spec/version"] {
            if let Some(version) = object.pointer_mut(pointer) {
                *version = json!("v1.35.0");
            }
        }
    }
    objects
}

fn in_subnet() -> Value {
    json!({"networkInterfaces": [{"subnetName": "nodes"}]})
}

fn scale_set_pool(world: &World, name: &str, replicas: u32) -> Objects {
    let spec = json!({"template": in_subnet(), "additionalTags": first_tags()});
    world.scale_set_pool(name, replicas, spec)
}

fn machine(world: &World, name: &str) -> Objects {
    let tags = json!({"additionalTags": {"owner": "ann"}});
    (world.worker(name, in_subnet())).set("AzureMachine", name, tags)
}

fn deployment(world: &World, name: &str) -> Objects {
    let machines = json!({"template": {"spec": in_subnet()}});
    let mut objects = world.self_managed().set(TEMPLATE, WORKERS, machines).0;
    objects.retain(|object| object["metadata"]["name"] == WORKERS);
    let text = json!(objects).to_string().replace(WORKERS, name);
    Objects(serde_json::from_str(&text).unwrap())
}

fn security_rules(ports: impl IntoIterator<Item = u16>) -> Value {
    let rule = |port: u16| {
        json!({
            "name": format!("port-{port}"), "priority": 2000 + port, "protocol": "Tcp",
            "direction": "Inbound", "source": "*", "sourcePorts": "*", "destination": "*",
            "destinationPorts": port.to_string(),
        })
    };
    json!({"securityRules": Vec::from_iter(ports.into_iter().map(rule))})
}

fn node_subnet(name: &str, number: u8) -> Value {
    json!({
        "name": name, "role": "node", "cidrBlocks": [format!("10.{number}.0.0/16")],
        "securityGroup": {"name": name}, "routeTable": {"name": name}, "natGateway": {"name": name},
    })
}

fn subnets(objects: &mut Objects) -> &mut Vec<Value> {
    let network = &mut objects.find("AzureCluster", CLUSTER)["spec"]["networkSpec"];
    network["subnets"].as_array_mut().unwrap()
}

/// The example's control plane in a network of three subnets.
fn self_managed_base(world: &World) -> Objects {
    let mut nodes = node_subnet("nodes", 1);
    json_patch::merge(&mut nodes["securityGroup"], &security_rules([80, 443]));
    let masters = json!({"name": "masters", "role": "control-plane"});
    let network = json!({"subnets": [masters, nodes, node_subnet("spare", 2)]});
    let spec = json!({"additionalTags": first_tags(), "networkSpec": network});
    (world.self_managed_without_workers()).set("AzureCluster", CLUSTER, spec)
}

const CLUSTER_TAGS: Edit = ("the cluster's tags", |_, objects, random| {
    let fields = json!({"additionalTags": tags(random)});
    objects.set("AzureCluster", CLUSTER, fields)
});

const NETWORK_EDITS: &[Edit] = &[
    CLUSTER_TAGS,
    ("security rules", |_, mut objects, random| {
        let rules = security_rules([80, random.u16(500..999)]);
        json_patch::merge(&mut subnets(&mut objects)[1]["securityGroup"], &rules);
        objects
    }),
    ("a load balancer rule", |_, objects, random| {
        let ports = json!([{"name": "extra", "port": random.u16(9000..9999)}]);
        let network = json!({"networkSpec": {"additionalAPIServerLBPorts": ports}});
        objects.set("AzureCluster", CLUSTER, network)
    }),
    ("a new subnet", |_, mut objects, _| {
        let subnets = subnets(&mut objects);
        subnets.retain(|subnet| subnet["name"] != "extra");
        subnets.push(node_subnet("extra", 3));
        objects
    }),
    ("a subnet's removal", |_, mut objects, _| {
        subnets(&mut objects).retain(|subnet| subnet["name"] != "spare");
        objects
    }),
];

const MACHINE_EDITS: &[Edit] = &[
    CLUSTER_TAGS,
    ("an upgrade", upgrade),
    ("a machine's tags", |_, objects, random| {
        let fields = json!({"additionalTags": tags(random)});
        set_any(objects, "AzureMachine", fields, random)
    }),
    ("a new machine", |world, objects, random| {
        objects.and(machine(world, &format!("vm{}", random.u16(..))))
    }),
    ("a machine's removal", |_, objects, random| {
        remove_any(objects, &["Machine", "AzureMachine"], random)
    }),
    ("more workers", |_, objects, random| {
        scale(objects, "MachineDeployment", 1, random)
    }),
    ("fewer workers", |_, objects, random| {
        scale(objects, "MachineDeployment", -1, random)
    }),
    ("larger workers", |_, mut objects, random| {
        let name = any(&objects, "MachineDeployment", random);
        let mut template = objects.find(TEMPLATE, &name).clone();
        template["metadata"]["name"] = json!("larger");
        template["spec"]["template"]["spec"]["vmSize"] = json!(LARGER);
        let fields = json!({"template": {"spec": {"infrastructureRef": {"name": "larger"}}}});
        (objects.and(template)).set("MachineDeployment", &name, fields)
    }),
    ("a deployment's removal", |_, objects, random| {
        remove_any(objects, &["MachineDeployment"], random)
    }),
    ("a larger control plane", |_, objects, _| {
        objects.set("KubeadmControlPlane", CONTROL_PLANE, json!({"replicas": 3}))
    }),
];

const SCALE_SET_EDITS: &[Edit] = &[
    CLUSTER_TAGS,
    ("an upgrade", upgrade),
    ("a pool's tags", |_, objects, random| {
        let fields = json!({"additionalTags": tags(random)});
        set_any(objects, SCALE_SET_POOL, fields, random)
    }),
    ("more instances", |_, objects, random| {
        scale(objects, "MachinePool", 1, random)
    }),
    ("fewer instances", |_, objects, random| {
        scale(objects, "MachinePool", -1, random)
    }),
    ("larger instances", |_, objects, random| {
        let fields = json!({"template": {"vmSize": LARGER}});
        set_any(objects, SCALE_SET_POOL, fields, random)
    }),
    ("a new pool", |world, objects, random| {
        let name = format!("set{}", random.u16(..));
        objects.and(scale_set_pool(world, &name, random.u32(0..3)))
    }),
    ("a pool's removal", |_, objects, random| {
        remove_any(objects, &["MachinePool", SCALE_SET_POOL], random)
    }),
];

#[tokio::test]
async fn edits_of_a_network_go_as_planned() {
    check_edits(self_managed_base, NETWORK_EDITS, paused).await;
}

#[tokio::test]
async fn edits_of_machines_go_as_planned() {
    let create = |world: &World| {
        let one = json!({"replicas": 1});
        self_managed_base(world)
            .and(deployment(world, WORKERS))
            .and(deployment(world, "fern-batch").set("MachineDeployment", "fern-batch", one))
            .and(machine(world, "left"))
            .and(machine(world, "right"))
    };
    check_edits(create, MACHINE_EDITS, paused).await;
}

#[tokio::test]
async fn edits_of_scale_sets_go_as_planned() {
    let create = |world: &World| {
        self_managed_base(world)
            .and(scale_set_pool(world, "web", 3))
            .and(scale_set_pool(world, "batch", 2))
    };
    check_edits(create, SCALE_SET_EDITS, paused).await;
}

fn api_of(objects: &Objects) -> AksApi {
    match has(objects, [AksApi::Managed.control_plane(), CLUSTER]) {
        true => AksApi::Managed,
        false => AksApi::Embedded,
    }
}

fn aks_tags(api: AksApi, tags: Value) -> Value {
    json!({api.pick("additionalTags", "tags"): tags})
}

const AKS_EDITS: &[Edit] = &[
    ("an upgrade", upgrade),
    ("the cluster's tags", |_, objects, random| {
        let api = api_of(&objects);
        objects.set(api.control_plane(), CLUSTER, aks_tags(api, tags(random)))
    }),
    ("authorised ranges", |_, objects, random| {
        let ranges = [format!("192.0.2.{}/32", random.u8(1..255))];
        let fields = json!({"apiServerAccessProfile": {"authorizedIPRanges": ranges}});
        let api = api_of(&objects);
        objects.set(api.control_plane(), CLUSTER, fields)
    }),
    ("a pool's tags", |_, objects, random| {
        let api = api_of(&objects);
        set_any(objects, api.pool(), aks_tags(api, tags(random)), random)
    }),
    ("node labels", |_, objects, random| {
        let (api, fields) = (api_of(&objects), json!({"nodeLabels": tags(random)}));
        set_any(objects, api.pool(), fields, random)
    }),
    ("more nodes", |_, objects, random| {
        scale(objects, "MachinePool", 1, random)
    }),
    ("fewer nodes", |_, objects, random| {
        scale(objects, "MachinePool", -1, random)
    }),
    ("a new pool", |world, objects, random| {
        let name = format!("p{}", random.u16(..));
        let pool = world.pool_of(api_of(&objects), &name, random.u32(0..3));
        objects.and(pool)
    }),
    ("a pool's removal", |_, objects, random| {
        let api = api_of(&objects);
        remove_any(objects, &["MachinePool", api.pool()], random)
    }),
    ("a pool's reconcile policy", |_, objects, random| {
        let kind = api_of(&objects).pool();
        let name = any(&objects, kind, random);
        detached(objects, kind, &name)
    }),
];

async fn edits_of_an_aks_cluster_go_as_planned(api: AksApi) {
    let create = |world: &World| {
        (world.template(api.template()))
            .and(world.pool_of(api, "batch", 3))
            .set(api.control_plane(), CLUSTER, aks_tags(api, first_tags()))
    };
    check_edits(create, AKS_EDITS, paused).await;
}

const SUBNET: &str = "VirtualNetworksSubnet";

fn network_object(kind: &str, name: &str, owner: &str, mut spec: Value) -> Value {
    spec["owner"] = json!({"name": owner});
    if kind != SUBNET {
        json_patch::merge(
            &mut spec,
            &json!({"location": "westeurope", "tags": first_tags()}),
        );
    }
    json!({
        "apiVersion": "network.azure.com/v1api20240301", "kind": kind,
        "metadata": {"name": name}, "spec": spec,
    })
}

fn subnet_object(name: &str, number: u8) -> Value {
    let spec = json!({"addressPrefix": format!("10.{number}.0.0/16")});
    network_object(SUBNET, name, "net", spec)
}

fn aso_objects(world: &World) -> Objects {
    let space = json!({"addressSpace": {"addressPrefixes": ["10.0.0.0/8"]}});
    let standard = json!({"sku": {"name": "Standard"}});
    let address = json!({"sku": {"name": "Standard"}, "publicIPAllocationMethod": "Static"});
    let identity = |kind: &str, name: &str, spec: Value| {
        let api_version = "managedidentity.azure.com/v1api20230131";
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let user = json!({"owner": {"name": "shop"}, "location": "westeurope"});
    let federation = json!({
        "owner": {"name": "app"}, "issuer": "https://issuer.invalid", "subject": "first",
        "audiences": ["api://AzureADTokenExchange"],
    });
    Objects(vec![
        world.credential("aso-credential", Some("secret")),
        world.resource_group("shop", json!({})),
        world.resource_group("edge", json!({})),
        network_object("VirtualNetwork", "net", "shop", space),
        subnet_object("front", 1),
        subnet_object("back", 2),
        network_object("NetworkSecurityGroup", "guard", "shop", json!({})),
        network_object("RouteTable", "routes", "shop", json!({})),
        network_object("PublicIPAddress", "address", "edge", address),
        network_object("NatGateway", "gateway", "edge", standard),
        identity("UserAssignedIdentity", "app", user),
        identity("FederatedIdentityCredential", "login", federation),
    ])
}

/// One of the ASO objects for which `holds` is true.
fn any_aso<'a>(
    objects: &'a mut Objects,
    holds: fn(&Value) -> bool,
    random: &mut Rng,
) -> &'a mut Value {
    let found = objects.0.iter_mut().filter(|it| is_aso(it) && holds(it));
    random.choice(Vec::from_iter(found)).unwrap()
}

const ASO_TAGS: Edit = ("tags", |_, mut objects, random| {
    let object = any_aso(
        &mut objects,
        |it| it["spec"]["location"].is_string(),
        random,
    );
    json_patch::merge(&mut object["spec"], &json!({"tags": tags(random)}));
    objects
});

const ASO_EDITS: &[Edit] = &[
    ASO_TAGS,
    ASO_TAGS,
    ("a new subnet", |_, objects, _| {
        objects.and(subnet_object("extra", 3))
    }),
    ("a subnet's removal", |_, objects, random| {
        remove_any(objects, &[SUBNET], random)
    }),
    ("a subnet's security group", |_, objects, random| {
        let guard =
            json!({"group": "network.azure.com", "kind": "NetworkSecurityGroup", "name": "guard"});
        set_any(
            objects,
            SUBNET,
            json!({"networkSecurityGroup": {"reference": guard}}),
            random,
        )
    }),
    ("a credential's subject", |_, objects, random| {
        let fields = json!({"subject": random.u32(..).to_string()});
        objects.set("FederatedIdentityCredential", "login", fields)
    }),
    ("a group's removal", |_, mut objects, _| {
        objects
            .0
            .retain(|it| it["metadata"]["name"] != "edge" && it["spec"]["owner"]["name"] != "edge");
        objects
    }),
    ("a reconcile policy", |_, mut objects, random| {
        json_patch::merge(
            any_aso(&mut objects, |_| true, random),
            &with_policy("detach-on-delete"),
        );
        objects
    }),
];

#[tokio::test]
async fn edits_of_service_operator_objects_go_as_planned() {
    let skipped = |mut objects: Objects| {
        for object in objects.0.iter_mut().filter(|it| is_aso(it)) {
            json_patch::merge(object, &with_policy("skip"));
        }
        objects
    };
    check_edits(aso_objects, ASO_EDITS, skipped).await;
}
