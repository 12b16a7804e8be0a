//! A plan says what the manager then does.

use capz_harness::kubeadm::WORKERS;
use capz_harness::{AksApi, CLUSTER, Objects, World, is_ready, kind_and_name, promised};
use capz_simulator::{Call, Filter, Setting};
use serde_json::{Value, json};

const CONTROL_PLANE: &str = "AzureManagedControlPlane";
const POOL: &str = "AzureManagedMachinePool";
const SEED: u64 = 8;
const EDITS: usize = 24;

/// Waits until every object of the provider's is ready.
async fn until_applied(world: &World, objects: &Objects) {
    for object in &objects.0 {
        let [kind, name] = kind_and_name(object);
        if kind.starts_with("Azure") && !kind.ends_with("Identity") && !kind.ends_with("Template") {
            world.until_object(kind, name, is_ready).await;
        }
    }
    if objects
        .0
        .iter()
        .any(|object| object["kind"] == "KubeadmControlPlane")
    {
        world.until_machines_ready().await;
    }
    world.until_idle().await;
}

/// Plans the change offline and live, applies it, and compares both plans with the requests that follow.
/// Returns whether admission accepted it.
async fn assert_change_matches_plan(
    world: &World,
    old: &Objects,
    new: &Objects,
    what: &str,
) -> bool {
    world.save_objects("old.json", old);
    world.save_objects("new.json", new);
    let first = world.writes().await.len();
    let (offline, live) = tokio::join!(
        world.plan("--from old.json"),
        world.plan("--from old.json --live")
    );
    assert_eq!(world.writes().await.len(), first, "planning wrote to Azure");

    let applied = world.try_apply(new.clone()).await;
    for plan in [&offline, &live] {
        assert_eq!(
            plan["refusals"].is_null(),
            applied.is_ok(),
            "{what}: {applied:?} {}",
            plan["refusals"]
        );
    }
    if applied.is_err() {
        return false;
    }
    let key = |object: &Value| kind_and_name(object).map(str::to_owned);
    for [kind, name] in old.0.iter().map(key) {
        // Cluster API deletes the provider's objects along with its own.
        if !kind.starts_with("Azure") && !new.0.iter().any(|kept| key(kept) == [&*kind, &*name]) {
            world.delete(&kind, &name).await;
            world.until_gone(&kind, &name).await;
        }
    }

    let expected = promised(&live);
    world
        .until(what, async || {
            world.writes().await.len() >= first + expected.len()
        })
        .await;
    until_applied(world, new).await;
    let sent = world.sent_for(&live, first).await;
    assert_eq!(sent, expected, "{what}, with --live");
    assert_eq!(sent, promised(&offline), "{what}, offline");
    let puts = world
        .requests(world.filter().writes())
        .await
        .split_off(first);
    for put in puts.iter().filter(|_| !expected.concat().contains('*')) {
        let mut resources = live["resources"].as_array().unwrap().iter();
        let planned = resources.find(|planned| {
            planned["id"]
                .as_str()
                .unwrap()
                .eq_ignore_ascii_case(&put.id)
        });
        if put.call == Call::Put && expected.len() == 1 {
            assert_eq!(planned.unwrap()["body"], put.body, "{what}");
        }
    }
    true
}

/// A typical edit, valid or not, and its description.
fn edit(
    world: &World,
    mut objects: Objects,
    turn: usize,
    random: &mut fastrand::Rng,
) -> (Objects, String) {
    let pools = objects.0.iter().filter(|object| object["kind"] == POOL);
    let pools: Vec<_> = pools
        .map(|pool| pool["metadata"]["name"].as_str().unwrap().to_owned())
        .collect();
    let pool = random.choice(&pools[1..]).unwrap_or(&pools[0]).as_str();
    let (key, number) = (random.choice(["a", "b"]).unwrap(), random.u32(1..4));
    let has = |objects: &mut Objects, kind, name, pointer: &str| {
        objects.find(kind, name).pointer(pointer).is_some()
    };
    // `turn` selects the kind of edit. A field that is set is removed, and one that is missing is set.
    let (kind, name, field, value) = match turn % 12 {
        0 => (
            CONTROL_PLANE,
            CLUSTER,
            "additionalTags".to_owned(),
            json!({key: number.to_string()}),
        ),
        1 => (POOL, pool, "nodeLabels".to_owned(), json!({key: "on"})),
        2 => (
            POOL,
            pool,
            "taints".to_owned(),
            json!([{"key": key, "value": "x", "effect": "NoSchedule"}]),
        ),
        3 => (
            POOL,
            pool,
            "scaling".to_owned(),
            json!({"minSize": 1, "maxSize": 3 + number}),
        ),
        4 => (
            CONTROL_PLANE,
            CLUSTER,
            "sku".to_owned(),
            json!({"tier": "Standard"}),
        ),
        5 => (POOL, pool, "maxPods".to_owned(), json!(40 + number)),
        6 => (
            CONTROL_PLANE,
            CLUSTER,
            "apiServerAccessProfile".to_owned(),
            json!({"authorizedIPRanges": [format!("192.0.2.{number}/32")]}),
        ),
        7 => (POOL, pool, "additionalTags".to_owned(), json!({key: "x"})),
        8 => {
            let patch = json!({"spec": {"replicas": number}});
            return (
                objects.edit("MachinePool", pool, patch),
                format!("{pool} to {number} replicas"),
            );
        }
        9 if pools.len() > 2 => {
            return (
                objects.without("MachinePool", pool).without(POOL, pool),
                format!("removing {pool}"),
            );
        }
        9 => {
            return (
                objects.and(world.pool_of(AksApi::Managed, &format!("p{turn}"), number)),
                "adding a pool".to_owned(),
            );
        }
        10 if objects.find(CONTROL_PLANE, CLUSTER)["spec"]["version"] == "v1.34.3" => {
            let patch = json!({"spec": {"version": "v1.35.0"}});
            let machines = json!({"spec": {"template": patch}});
            return (
                objects
                    .edit(CONTROL_PLANE, CLUSTER, patch)
                    .edit("MachinePool", pool, machines),
                "an upgrade".to_owned(),
            );
        }
        10 => {
            let text = json!(objects.0).to_string().replace("v1.35.0", "v1.34.3");
            return (
                Objects(serde_json::from_str(&text).unwrap()),
                "a downgrade".to_owned(),
            );
        }
        _ => {
            let patch = json!({"metadata": {"labels": {key: number.to_string()}}});
            return (
                objects.edit(CONTROL_PLANE, CLUSTER, patch),
                "a label".to_owned(),
            );
        }
    };
    let value = if has(&mut objects, kind, name, &format!("/spec/{field}")) {
        Value::Null
    } else {
        value
    };
    let what = format!("{field} of {name} to {value}");
    (
        objects.edit(kind, name, json!({"spec": {field: value}})),
        what,
    )
}

#[tokio::test]
async fn random_edits_cause_the_writes_that_were_planned() {
    let mut world = World::new().await;
    let mut objects = world.aks();
    assert!(
        assert_change_matches_plan(&world, &Objects::default(), &objects, "the creation").await
    );

    let seed = std::env::var("CAPZ_TEST_SEED").map_or(SEED, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut turns = Vec::from_iter(0..EDITS);
    random.shuffle(&mut turns);
    let mut refused = 0;
    for turn in turns {
        let (edited, what) = edit(&world, objects.clone(), turn, &mut random);
        match assert_change_matches_plan(&world, &objects, &edited, &what).await {
            true => objects = edited,
            false => refused += 1,
        }
    }
    assert!((1..EDITS / 4).contains(&refused), "{refused} were refused");
    world.assert_quiet().await;

    let identity = Objects::from(objects.find("AzureClusterIdentity", CLUSTER).clone());
    world.save_objects("old.json", &objects);
    world.save_objects("new.json", &identity);
    let (first, plan) = (
        world.writes().await.len(),
        world.plan("--from old.json --live").await,
    );
    world.delete_cluster(CLUSTER).await;
    assert_eq!(world.writes().await[first..], promised(&plan));
}

#[tokio::test]
async fn the_embedded_example_is_built_and_edited_as_planned() {
    let world = World::new().await;
    let old = world.template("aks-aso.yaml");
    assert!(assert_change_matches_plan(&world, &Objects::default(), &old, "the creation").await);
    let mut new = old
        .clone()
        .edit("MachinePool", "fern-apps", json!({"spec": {"replicas": 1}}));
    let resources = &mut new.find("AzureASOManagedControlPlane", CLUSTER)["spec"]["resources"];
    resources[0]["spec"]["tags"] = json!({"env": "dev"});
    resources.as_array_mut().unwrap().truncate(1);
    assert!(assert_change_matches_plan(&world, &old, &new, "three edits").await);
    assert_eq!(
        world
            .writes()
            .await
            .iter()
            .filter(|write| write.starts_with("DELETE"))
            .count(),
        1
    );
}

#[tokio::test]
async fn the_self_managed_example_is_built_and_edited_as_planned() {
    let world = World::new().await;
    let mut old = world.self_managed();
    assert!(assert_change_matches_plan(&world, &Objects::default(), &old, "the creation").await);
    assert_eq!(promised(&world.plan("--live").await), [""; 0]);
    let tree = world.status(CLUSTER).await.text();
    for part in [
        "is ready",
        "loadBalancers/fern-public-lb",
        "virtualMachines/fern-workers-",
    ] {
        assert!(tree.contains(part), "{tree}");
    }

    let more = json!({"spec": {"replicas": 3}});
    world.limit_cores(Some(8)).await;
    for (replicas, is_refused) in [(3, false), (4, true)] {
        let patch = json!({"spec": {"replicas": replicas}});
        world.save_objects(
            "new.json",
            &old.clone().edit("MachineDeployment", WORKERS, patch),
        );
        let refusals = world.plan("--live").await["refusals"].to_string();
        assert_eq!(
            refusals.contains("needs 4 more CPUs"),
            is_refused,
            "{refusals}"
        );
    }
    let newer = json!({"spec": {"template": {"spec": {"version": "v1.34.4"}}}});
    world.save_objects(
        "new.json",
        &old.clone().edit("MachineDeployment", WORKERS, newer),
    );
    let upgrade = world
        .capz_with_azure("plan -f new.json --live")
        .await
        .text();
    assert!(
        upgrade.contains("Plan: replaces the nodes of virtualMachines/fern-workers-(random) in "),
        "{upgrade}"
    );

    let ports = json!({"spec": {"networkSpec": {"additionalAPIServerLBPorts": [{"name": "rke2", "port": 9345}]}}});
    for (kind, name, patch) in [
        ("MachineDeployment", WORKERS, more),
        ("AzureCluster", CLUSTER, ports),
        (
            "AzureCluster",
            CLUSTER,
            json!({"spec": {"additionalTags": {"env": "dev"}}}),
        ),
    ] {
        let new = old.clone().edit(kind, name, patch.clone());
        assert!(assert_change_matches_plan(&world, &old, &new, &patch.to_string()).await);
        old = new;
    }
}

#[tokio::test]
async fn a_live_plan_shows_drift_and_what_is_borrowed_and_only_reads() {
    let world = World::new().await;
    let group = json!({"location": "westeurope"});
    world.azure.put(world.group(CLUSTER), group).await.unwrap();
    world.create_aks(world.aks()).await;
    world.save_objects("new.json", &world.aks());
    let plan = "plan -f new.json --live --detailed-exitcode";
    let settled = world.capz_with_azure(plan).await;
    assert!(settled.stderr.is_empty(), "{}", settled.stderr);
    assert!(settled.text().contains("Plan: no changes."));

    let drift = json!({"properties": {"count": 5}});
    let apps = format!("{}/agentPools/apps", world.aks_id());
    world.azure.edit(apps, drift).await.unwrap();
    let tagged = json!({"spec": {"additionalTags": {"env": "dev"}}});
    world.save_objects(
        "new.json",
        &world.aks().edit(CONTROL_PLANE, CLUSTER, tagged),
    );
    let first = world.requests(world.filter()).await.last().unwrap().number;
    let drifted = world.capz_with_azure(plan).await;
    assert_eq!(drifted.status, Some(2), "{}", drifted.stderr);
    insta::assert_snapshot!(world.timeless(&drifted.stdout));
    let requests = world.requests(world.filter().after(first)).await;
    assert!(requests.iter().all(|request| request.call == Call::Get));

    let resized = json!({"spec": {"sku": "Standard_D4s_v3"}});
    world.save_objects("new.json", &world.aks().edit(POOL, "fern-apps", resized));
    let refused = world.capz_with_azure(plan).await;
    assert_eq!(refused.status, Some(1));
    assert!(
        refused.stderr.contains("properties.vmSize is immutable"),
        "{}",
        refused.stderr
    );
}

#[tokio::test]
async fn a_live_plan_checks_quota_sizes_and_zones() {
    let world = World::new().await;
    let subscription = || world.subscription.clone();
    let refusals = async |patch: Value| {
        world.save_objects(
            "new.json",
            &world.aks().edit(POOL, "fern-apps", json!({"spec": patch})),
        );
        world.plan("--live").await["refusals"].to_string()
    };
    let quota = |cores| Setting::CoreQuota {
        subscription: subscription(),
        cores: Some(cores),
    };
    let restriction = Setting::RestrictedZones {
        subscription: subscription(),
        size: "Standard_D2s_v3".to_owned(),
        zones: vec!["2".to_owned()],
    };
    world.azure.set(restriction).await.unwrap();
    world.azure.set(quota(6)).await.unwrap();
    assert_eq!(refusals(json!({"availabilityZones": ["1"]})).await, "null");
    for (patch, expected) in [
        (
            json!({"availabilityZones": ["1", "2"]}),
            "spec.sku: Standard_D2s_v3 is not available in zone 2",
        ),
        (
            json!({"sku": "Standard_D2s_v99"}),
            "Standard_D2s_v99 is not offered in westeurope",
        ),
    ] {
        let found = refusals(patch).await;
        assert!(found.contains(expected), "{found}");
    }
    // Either pool would fit by itself.
    world.azure.set(quota(5)).await.unwrap();
    let found = refusals(json!({})).await;
    assert!(
        found.contains("needs 4 more CPUs") && found.contains("2 of 5"),
        "{found}"
    );
}

#[tokio::test]
async fn a_read_that_fails_is_not_taken_for_an_absent_resource() {
    let world = World::new().await;
    let denial = capz_simulator::Effect::refuse(403, "AuthorizationFailed");
    let reads = |type_| world.filter().call(Call::Get).of_type(type_);
    world.save_objects("new.json", &world.aks());

    world
        .azure
        .inject_always(reads("usages"), denial.clone())
        .await
        .unwrap();
    let warnings = world.plan("--live").await["warnings"].to_string();
    assert!(
        warnings.contains("quota in westeurope went unchecked"),
        "{warnings}"
    );

    let of_fern = Filter::under(world.group(CLUSTER)).of_type("managedClusters");
    let fault = world.azure.inject_always(of_fern, denial.clone());
    fault.await.unwrap();
    let oak = world.template_with("aks.yaml", &[("CLUSTER_NAME", "oak")]);
    world.save_objects("new.json", &world.aks().and(oak));
    let gated = "plan -f new.json --live --fail-on delete -o json";
    let ran = world.capz_with_azure(gated).await;
    assert_eq!(ran.status, Some(3), "{}", ran.stderr);
    let plan = ran.json();
    let effects = |name: &str, effect: &str| json!({"cluster": format!("{}/{name}", world.namespace), "effects": [effect]});
    assert_eq!(
        plan["clusters"],
        json!([effects(CLUSTER, "unknown"), effects("oak", "create")])
    );
    assert!(
        ran.stdout
            .contains("managedClusters/fern could not be read: AuthorizationFailed")
    );

    let fault = world.azure.inject_always(world.filter(), denial);
    fault.await.unwrap();
    let ran = world.capz_with_azure("plan -f new.json --live").await;
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), ""));
    assert!(ran.stderr.contains("AuthorizationFailed"), "{}", ran.stderr);
}

#[tokio::test]
async fn an_upgrade_needs_its_version_and_room_for_surge_nodes() {
    let world = World::new().await;
    let network = json!({"virtualNetwork": {"name": "small", "cidrBlock": "10.9.0.0/16", "subnet": {"name": "nodes", "cidrBlock": "10.9.0.0/25"}}});
    let objects = world.aks().set(CONTROL_PLANE, CLUSTER, network);
    world.create_aks(objects.clone()).await;
    let refusals = async |version: &str| {
        let text = json!(objects.0).to_string().replace("v1.34.3", version);
        world.save("new.json", text);
        world.plan("--live").await["refusals"].to_string()
    };
    let assert_has = |found: String, part: &str| assert!(found.contains(part), "{found}");

    // Three nodes with 30 pods each leave 30 of the subnet's 123 addresses, and the three use six CPUs.
    assert_eq!(refusals("v1.34.3").await, "null");
    assert_has(
        refusals("v1.35.0").await,
        "needs 31 addresses for 1 surge node",
    );
    world.limit_cores(Some(7)).await;
    assert_has(refusals("v1.35.0").await, "needs 2 more CPUs");
    let newest = Setting::NewestVersion {
        subscription: world.subscription.clone(),
        version: "1.34.9".to_owned(),
    };
    world.azure.set(newest).await.unwrap();
    assert_has(refusals("v1.35.0").await, "does not offer");
    assert!(!refusals("v1.34.9").await.contains("does not offer"));
    assert_eq!(refusals("v1.34.3").await, "null");
}
