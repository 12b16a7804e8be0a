//! Staying within Azure's request limits: pacing, and answers that serve several objects.

use capz_harness::{AksApi, CLUSTER, Objects, World, is_ready};
use capz_simulator::{Call, Effect, Exchange, Filter};
use serde_json::json;

use crate::identities::sibling;

/// The fewest resources that are read by a list.
const GROUPS: usize = 5;

fn path(request: &Exchange) -> &str {
    request.url.split('?').next().unwrap()
}

async fn last_number(world: &World) -> u64 {
    world.requests(world.filter()).await.last().unwrap().number
}

/// Ready resource groups, which the manager has begun to check by the subscription's list.
async fn listed_groups() -> World {
    let world = World::with_flags(&["--sync-period=500ms"]).await;
    let names = Vec::from_iter((0..GROUPS).map(|number| format!("g{number}")));
    let group = |name: &String| {
        let mut group = world.resource_group(name, json!({}));
        group["spec"]["tags"] = json!({"team": "blue"});
        group
    };
    let credential = world.credential("aso-credential", Some("secret"));
    let groups = Objects(names.iter().map(group).collect());
    world.apply(groups.and(credential)).await;
    for name in &names {
        world.until_ready("ResourceGroup", name).await;
    }
    until_listed(&world, 3).await;
    world
}

/// Waits for so many more lists of the subscription's groups, and returns all requests meanwhile.
async fn until_listed(world: &World, times: usize) -> Vec<Exchange> {
    let filter = world.filter().after(last_number(world).await);
    let listed = async || {
        let requests = world.requests(filter.clone()).await;
        let lists = requests
            .iter()
            .filter(|it| path(it).ends_with("/resourceGroups"));
        (lists.count() >= times).then_some(requests)
    };
    world.until_some("the groups to be listed", listed).await
}

#[tokio::test]
async fn a_list_serves_the_checks_and_a_write_follows_a_read_of_its_own() {
    let world = listed_groups().await;
    // On a busy machine a check may miss the list that the others share.
    let requests = until_listed(&world, 4).await;
    assert!(requests.len() < 2 * GROUPS, "{requests:?}");

    let (group, seen) = (world.group("g0"), last_number(&world).await);
    let drift = json!({"tags": {"team": "red"}});
    world.azure.edit(&group, drift).await.unwrap();
    (world.until_resource(&group, |it| it["tags"]["team"] == "blue")).await;
    let own = world.requests(Filter::under(&group).after(seen)).await;
    let write = own.iter().position(|it| it.call == Call::Put).unwrap();
    assert_eq!(own[..write].last().map(|it| it.call), Some(Call::Get));
}

#[tokio::test]
async fn a_throttled_check_changes_no_object() {
    let world = listed_groups().await;
    let before = world.list("ResourceGroup").await;
    let throttle = Effect::Throttle { seconds: 1 };
    let injected = world.azure.inject_once(world.filter(), throttle).await;
    injected.unwrap().reached().await.unwrap();
    until_listed(&world, 2).await;
    assert_eq!(world.list("ResourceGroup").await, before);
}

#[tokio::test]
async fn what_a_list_lacks_is_read_by_itself() {
    let world = listed_groups().await;
    let (group, seen) = (world.group("g0"), last_number(&world).await);
    world.azure.delete(&group).await.unwrap();
    (world.until_resource(&group, |it| it["tags"]["team"] == "blue")).await;
    let own = world.requests(Filter::under(&group).after(seen)).await;
    let earlier = own.iter().take_while(|it| it.call != Call::Put);
    assert!(earlier.filter(|it| it.status == 404).count() >= 2);
}

#[tokio::test]
async fn a_new_cluster_takes_twelve_reads_and_its_pools_none_of_their_own() {
    let mut world = World::new().await;
    let autoscaled = json!({"scaling": {"minSize": 1, "maxSize": 6}});
    let objects = (world.aks()).set(AksApi::Managed.pool(), "fern-apps", autoscaled);
    world.create_aks(objects).await;
    let requests = world.requests(world.filter()).await;
    let is_read = |it: &&Exchange| matches!(it.call, Call::Get | Call::Post);
    let reads = Vec::from_iter(requests.iter().filter(is_read).map(path));
    assert!(reads.len() <= 12, "{reads:#?}");

    (world.restart_manager_with(&["--autoscaled-sync-period=200ms"])).await;
    let pool = world.pool_id("apps");
    world.azure.autoscale(pool, 5).await.unwrap();
    world.until_pool_has("fern-apps", 5).await;
    let of_pools = world.filter().of_type("agentPools");
    assert_eq!(world.requests(of_pools).await.len(), 0);
}

#[tokio::test]
async fn clusters_take_turns_without_a_warning_and_stay_ready_while_their_checks_wait() {
    // This share allows 10 reads at once, and then one a second.
    let mut world = World::with_flags(&["--request-share=4"]).await;
    let credentials = world.filter().call(Call::Post);
    let objects = world.aks().and(sibling(&world, "oak", &[]));
    world.apply(objects).await;
    let plane = AksApi::Managed.control_plane();
    for cluster in [CLUSTER, "oak"] {
        world.until_ready(plane, cluster).await;
    }
    world.until_idle().await;
    let versions = async |world: &World| {
        let objects = [world.list(plane).await, world.list("ManagedCluster").await].concat();
        assert!(objects.iter().all(is_ready));
        Vec::from_iter(
            objects
                .iter()
                .map(|it| it["metadata"]["resourceVersion"].clone()),
        )
    };
    let (before, seen) = (versions(&world).await, last_number(&world).await);

    // Drift checks get one request for credentials, and the next after 40 seconds.
    world.restart_manager().await;
    let read = world.filter().of_type("managedClusters").call(Call::Get);
    let have_been_read = async || {
        let requests = world.requests(read.clone().after(seen)).await;
        let was_read = |name: &&str| requests.iter().any(|it| it.id.ends_with(name));
        [CLUSTER, "oak"].iter().all(was_read)
            && !world
                .requests(credentials.clone().after(seen))
                .await
                .is_empty()
    };
    world
        .until("both clusters to be read", have_been_read)
        .await;
    world.until_idle().await;
    assert_eq!(world.requests(credentials.after(seen)).await.len(), 1);
    assert_eq!(versions(&world).await, before);
    assert!(!world.manager_log().contains("WARN"));
}
