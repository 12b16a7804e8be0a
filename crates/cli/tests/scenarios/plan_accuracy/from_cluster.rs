//! `capz plan --from-cluster`: what a manager would write now, seen by one who may only read.

use capz_harness::kubeadm::WORKERS;
use capz_harness::{AksApi, CLUSTER, Objects, Ran, World, on_both_apis, promised};
use capz_simulator::Call;
use serde_json::{Value, json};

use super::Run;

on_both_apis!(
    the_drift_of_an_aks_cluster_is_what_the_next_manager_writes,
    an_aks_cluster_that_was_deleted_in_azure_is_not_shown_as_a_creation
);

/// Gives the user `reader` the role of docs/gitops.md, in the world's namespace only.
async fn admit_reader(world: &World) {
    let guide = include_str!("../../../../../docs/gitops.md");
    let role = guide
        .split("```")
        .find(|block| block.contains("kind: ClusterRole"));
    let role = role
        .unwrap()
        .trim_start_matches("yaml")
        .replace("ClusterRole", "Role");
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "reader"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "capz-plan"},
        "subjects": [{"kind": "User", "name": "reader"}],
    });
    world.save_kubeconfig_of("reader");
    let refused = as_reader(world, "").await;
    assert_eq!(refused.status, Some(1));
    assert!(
        refused.stderr.contains("you may not list"),
        "{}",
        refused.stderr
    );
    world.apply(world.yaml(&role).and(binding)).await;
    let is_admitted = async || as_reader(world, "").await.status == Some(0);
    world.until("the role to apply", is_admitted).await;
}

async fn as_reader(world: &World, flags: &str) -> Ran {
    let plan = "plan --from-cluster --live --kubeconfig reader --context team";
    world.capz_with_azure(&format!("{plan} {flags}")).await
}

/// Creates the objects, and stops the manager.
async fn unattended(world: World, objects: Objects) -> Run {
    let mut run = Run::start(world, objects).await;
    admit_reader(&run.world).await;
    run.world.manager.kill();
    let settled = as_reader(&run.world, "--detailed-exitcode --fail-on unknown").await;
    assert_eq!(settled.stderr, "");
    assert!(settled.text().contains("Plan: no changes."));
    run
}

/// Plans as the reader, starts the manager, and checks the plan against what follows.
async fn resume(run: &mut Run) -> Value {
    let world = &run.world;
    let last = world.requests(world.filter()).await.last().unwrap().number;
    let plan = as_reader(world, "-o json").await.json();
    let requests = world.requests(world.filter().after(last)).await;
    assert!(requests.iter().all(|it| it.call == Call::Get));

    let before = run.snapshot().await;
    run.world.restart_manager().await;
    run.check(std::slice::from_ref(&plan), &before).await;
    plan
}

/// The last two segments of each ID whose entry has `flag`, or a change with it, sorted.
fn marked(plan: &Value, flag: &str) -> Vec<String> {
    let entries = plan["resources"].as_array().unwrap().iter();
    let ids = entries
        .filter(|it| it[flag] == true || it["changes"][0][flag] == true)
        .map(|it| it["id"].as_str().unwrap());
    let mut names = Vec::from_iter(ids.map(|id| {
        let start = id.rmatch_indices('/').nth(1).unwrap().0;
        id[start + 1..].to_owned()
    }));
    names.sort();
    names
}

async fn the_drift_of_an_aks_cluster_is_what_the_next_manager_writes(api: AksApi) {
    let world = World::new().await;
    let tags = json!({api.pick("additionalTags", "tags"): {"team": "red"}});
    let objects = (world.template(api.template())).set(api.control_plane(), CLUSTER, tags);
    let mut run = unattended(world, objects).await;

    let (world, azure) = (&run.world, &run.world.azure);
    let retagged = json!({"tags": {"team": "blue", "theirs": "kept"}});
    azure.edit(world.aks_id(), retagged).await.unwrap();
    let resized = json!({"properties": {"count": 5}});
    azure.edit(world.pool_id("apps"), resized).await.unwrap();
    let subnet = &world.resource(&world.pool_id("apps")).await["properties"]["vnetSubnetID"];
    let pool =
        json!({"properties": {"count": 1, "vmSize": "Standard_D2s_v3", "vnetSubnetID": subnet}});
    azure.put(world.pool_id("manual"), pool).await.unwrap();
    world.plant_database(CLUSTER).await;

    assert_eq!(as_reader(world, "--fail-on addition").await.status, Some(3));

    let plan = resume(&mut run).await;
    assert_eq!(
        marked(&plan, "drift"),
        ["agentPools/apps", "managedClusters/fern"]
    );
    assert_eq!(
        marked(&plan, "addedByHand"),
        ["agentPools/manual", "servers/orders"]
    );
    assert_eq!(
        promised(&as_reader(&run.world, "-o json").await.json()),
        [""; 0]
    );
    run.finish().await;
}

#[tokio::test]
async fn the_drift_and_the_edits_of_a_self_managed_cluster_are_what_the_next_manager_writes() {
    let world = World::new().await;
    let objects = (world
        .self_managed()
        .and(world.scale_set_pool("web", 2, json!({}))))
    .set(
        "AzureCluster",
        CLUSTER,
        json!({"additionalTags": {"team": "red"}}),
    );
    let mut run = unattended(world, objects).await;

    let (world, azure) = (&run.world, &run.world.azure);
    let rules = world.network_id(CLUSTER, "networkSecurityGroups/fern-controlplane-nsg");
    azure
        .delete(format!("{rules}/securityRules/allow_apiserver"))
        .await
        .unwrap();
    let rule = json!({"properties": {
        "priority": 300, "protocol": "Tcp", "direction": "Inbound", "access": "Allow", "sourceAddressPrefix": "*",
        "sourcePortRange": "*", "destinationAddressPrefix": "*", "destinationPortRange": "3389",
    }});
    azure
        .put(format!("{rules}/securityRules/remote"), rule)
        .await
        .unwrap();
    world.plant_disk(CLUSTER, "data", json!({})).await;
    let more = json!({"replicas": 3});
    run.applied = (run.applied.set("MachinePool", "web", more.clone())).set(
        "MachineDeployment",
        WORKERS,
        more,
    );
    run.world.apply(run.applied.clone()).await;
    let has_three = async || run.world.list("AzureMachine").await.len() == 4;
    run.world.until("the new machine", has_three).await;

    let plan = resume(&mut run).await;
    assert_eq!(
        marked(&plan, "drift"),
        ["networkSecurityGroups/fern-controlplane-nsg"]
    );
    assert_eq!(
        marked(&plan, "addedByHand"),
        ["disks/data", "securityRules/remote"]
    );
    run.finish().await;
}

async fn an_aks_cluster_that_was_deleted_in_azure_is_not_shown_as_a_creation(api: AksApi) {
    let world = World::new().await;
    let objects = world.template(api.template());
    let run = unattended(world, objects).await;
    run.world.azure.delete(run.world.aks_id()).await.unwrap();
    let ran = as_reader(&run.world, "-o json").await;
    let plan = ran.json();
    let mut entries = plan["resources"].as_array().unwrap().iter();
    let cluster = entries.find(|it| it["id"] == run.world.aks_id()).unwrap();
    assert_eq!(cluster["action"], "none");
    assert!(
        plan["warnings"].to_string().contains("deleted"),
        "{}",
        ran.stdout
    );
    assert!(
        !promised(&plan).concat().contains("agentPools"),
        "{}",
        ran.stdout
    );
}

#[tokio::test]
async fn a_deletion_that_is_under_way_is_shown() {
    let world = World::new().await;
    let objects = world.aks();
    let mut run = unattended(world, objects).await;
    run.world.delete("MachinePool", "fern-apps").await;
    run.applied = (run.applied.without("MachinePool", "fern-apps"))
        .without("AzureManagedMachinePool", "fern-apps");
    assert_eq!(
        as_reader(&run.world, "--fail-on delete").await.status,
        Some(3)
    );
    assert_eq!(
        promised(&resume(&mut run).await),
        ["DELETE agentPools/apps"]
    );
    run.finish().await;
}

#[tokio::test]
async fn a_selector_chooses_the_clusters() {
    let world = World::new().await;
    let labels = json!({"metadata": {"labels": {"stage": world.namespace}}});
    let oak = world.template_with("aks.yaml", &[("CLUSTER_NAME", "oak")]);
    let objects = world.aks().edit("Cluster", CLUSTER, labels).and(oak);
    let run = unattended(world, objects).await;
    let world = &run.world;
    let planned = async |flags: String| {
        let ran = world
            .capz_with_azure(&format!("plan --from-cluster --live -o json {flags}"))
            .await;
        let plan = ran.json();
        let entries = plan["resources"].as_array().unwrap().iter();
        let mut clusters = Vec::from_iter(entries.map(|it| {
            it["cluster"]
                .as_str()
                .unwrap()
                .replace(&world.namespace, "team")
        }));
        clusters.sort();
        clusters.dedup();
        clusters
    };
    let name = &world.namespace;
    assert_eq!(
        planned(format!("-n {name}")).await,
        ["team/fern", "team/oak"]
    );
    assert_eq!(planned(format!("-n {name} -l !stage")).await, ["team/oak"]);
    let last = world.requests(world.filter()).await.last().unwrap().number;
    assert_eq!(planned(format!("-A -l stage={name}")).await, ["team/fern"]);
    let reads = world.requests(world.filter().after(last)).await;
    assert!(
        reads.iter().all(|it| !it.id.contains("/oak")) && reads.len() < 10,
        "{reads:#?}"
    );

    let upgraded = json!(run.applied.0)
        .to_string()
        .replace("v1.34.3", "v1.35.0");
    world.save("new.json", upgraded);
    let others = as_reader(world, "-f new.json -l !stage").await.stderr;
    assert!(others.contains("/fern, which -l leaves out"), "{others}");
    for (flags, expected) in [
        ("-f new.json -l stage=none", "has the labels"),
        ("-l stage=none", "has the labels"),
        ("-l a=(", "--selector"),
    ] {
        let ran = as_reader(world, flags).await;
        assert!(
            ran.status == Some(1) && ran.stderr.contains(expected),
            "{}",
            ran.stderr
        );
    }
}

#[tokio::test]
async fn an_edited_class_reaches_the_clusters_of_other_namespaces() {
    let (home, other) = tokio::join!(World::new(), World::new());
    let manifests = include_str!("../../plan/fixtures/class.yaml")
        .replace("11111111-2222-3333-4444-555555555555", &home.subscription);
    let mut class = home.yaml(&manifests);
    let (cluster, identity) = (class.0.remove(0), class.0.pop().unwrap());
    let (mut elsewhere, mut their_identity) = (cluster.clone(), identity.clone());
    their_identity["metadata"]["namespace"] = json!(other.namespace);
    elsewhere["metadata"] = json!({"name": "ash"});
    elsewhere["spec"]["topology"]["classRef"]["namespace"] = json!(home.namespace);
    home.apply(class.clone().and(identity).and(cluster)).await;
    other
        .apply(Objects::from(their_identity).and(elsewhere))
        .await;

    let mut edited = class.find("ClusterClass", "aks").clone();
    edited["spec"]["patches"][1]["enabledIf"] = json!("true");
    home.save_objects("new.json", &edited.into());
    let plan = home
        .plan(&format!("--from-cluster -n {}", home.namespace))
        .await;
    let entries = plan["resources"].as_array().unwrap().iter();
    let changed = entries.filter(|it| it["action"] != "none");
    let mut changed = Vec::from_iter(changed.map(|it| {
        (
            it["cluster"].as_str().unwrap().to_owned(),
            it["changes"].clone(),
        )
    }));
    changed.sort_by_key(|it| it.0.ends_with("ash"));
    let tier = json!([{"field": "sku.tier", "before": "Free", "after": "Standard"}]);
    let clusters = [
        format!("{}/elm", home.namespace),
        format!("{}/ash", other.namespace),
    ];
    assert_eq!(
        changed,
        clusters.map(|it| (it, tier.clone())),
        "{}",
        plan["warnings"]
    );
}

#[tokio::test]
async fn a_reader_of_one_namespace_cannot_tell_whom_a_class_reaches() {
    let world = World::new().await;
    let mut class = world.yaml(include_str!("../../plan/fixtures/class.yaml"));
    class.0.remove(0);
    world.create_aks(world.aks().and(class.clone())).await;
    admit_reader(&world).await;
    let gated = async |objects: &Objects| {
        world.save_objects("new.json", objects);
        let plan =
            "plan -f new.json --from-cluster --kubeconfig reader --context team --fail-on unknown";
        Ran::of(&mut world.command(plan)).await
    };
    let same = gated(&class).await;
    assert_eq!((same.status, same.stderr.as_str()), (Some(0), ""));
    class.find("ClusterClass", "aks")["spec"]["patches"][1]["enabledIf"] = json!("true");
    assert_eq!(gated(&class).await.status, Some(3));
}

#[tokio::test]
async fn an_edit_of_a_credential_is_seen_without_the_right_to_read_it() {
    let world = World::new().await;
    let objects = world.template(AksApi::Embedded.template());
    let run = unattended(world, objects).await;
    let is_secret = |it: &Value| it["kind"] == "Secret";
    for (key, status, expected) in [
        ("AZURE_CLIENT_SECRET", 0, "Plan: no changes."),
        ("AZURE_CLIENT_ID", 3, "signs in to Azure as another client"),
        ("AZURE_SUBSCRIPTION_ID", 1, "is for 99999999"),
    ] {
        let mut edited = run.applied.clone();
        let secret = edited.0.iter_mut().find(|it| is_secret(it)).unwrap();
        secret["stringData"][key] = json!("99999999-0000-0000-0000-000000000000");
        run.save(&run.applied, &edited);
        let ran = as_reader(&run.world, "-f new.json --from old.json --fail-on unknown").await;
        let output = format!("{}{}", ran.stdout, ran.stderr);
        assert!(
            ran.status == Some(status) && output.contains(expected),
            "{key}: {output}"
        );
    }
}
