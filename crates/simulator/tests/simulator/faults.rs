//! Injected faults, and throttling.

use capz_simulator::{Call, Effect, Filter};
use serde_json::json;

use crate::world::{GROUP, SUBSCRIPTION, VERSION, World, cluster, id, located, network};

#[tokio::test]
async fn a_hold_applies_to_the_next_matching_operation_and_can_fail_it() {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    let hold = world
        .control
        .hold_next(Filter::subscription(SUBSCRIPTION).of_type("virtualNetworks"))
        .await
        .unwrap();
    world
        .write(&id("Network/routeTables/other"), located(json!({})))
        .await;
    assert_eq!(world.put(&hub, json!({})).await.status, 400);
    let accepted = world.put(&hub, network(&[])).await;
    assert_eq!(hold.reached().await.unwrap(), hub);
    assert_eq!(world.poll(&accepted).await.body["status"], "InProgress");

    hold.fail("InternalServerError").await.unwrap();
    assert_eq!(
        world.poll(&accepted).await.refusal(),
        (200, "InternalServerError")
    );
    assert_eq!(
        world.get(&hub).await.body["properties"]["provisioningState"],
        "Failed"
    );
    assert_eq!(
        world.write(&hub, network(&[])).await["properties"]["provisioningState"],
        "Succeeded"
    );
    assert!(hold.fail("Again").await.is_err());
}

#[tokio::test]
async fn a_failed_delete_leaves_the_resource() {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    world.write(&hub, network(&[])).await;
    world
        .control
        .inject_once(Filter::under(&hub), Effect::fail_operation("Stuck"))
        .await
        .unwrap();
    assert_eq!(world.poll(&world.delete(&hub).await).await.code(), "Stuck");
    assert_eq!(world.get(&hub).await.status, 200);
}

#[tokio::test]
async fn a_held_answer_is_applied_and_a_held_request_is_not() {
    for (effect, is_applied) in [(Effect::HoldAnswer, true), (Effect::HoldRequest, false)] {
        let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
        let fault = world
            .control
            .inject_once(Filter::under(&hub).writes(), effect)
            .await
            .unwrap();
        let request = tokio::spawn(
            world
                .client
                .request("PUT", &format!("{hub}?{VERSION}"), &network(&[]))
                .send(),
        );
        fault.reached().await.unwrap();
        assert_eq!(world.control.get(&hub).await.unwrap().is_some(), is_applied);
        assert!(!request.is_finished());
        fault.finish().await.unwrap();
        assert_eq!(request.await.unwrap().unwrap().status(), 201);
    }
}

#[tokio::test]
async fn a_lost_answer_has_been_applied() {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    world
        .control
        .inject_once(Filter::under(&hub), Effect::LoseAnswer)
        .await
        .unwrap();
    assert!(
        world
            .client
            .request("PUT", &format!("{hub}?{VERSION}"), &network(&[]))
            .send()
            .await
            .is_err()
    );
    assert_eq!(world.get(&hub).await.status, 200);
}

#[tokio::test]
async fn a_refusal_applies_nothing_and_is_logged() {
    let (world, hub) = (World::new().await, id("Network/virtualNetworks/hub"));
    world
        .control
        .inject_once(
            Filter::under(GROUP).writes(),
            Effect::refuse(403, "AuthorizationFailed"),
        )
        .await
        .unwrap();
    assert_eq!(
        world.put(&hub, network(&[])).await.refusal(),
        (403, "AuthorizationFailed")
    );
    assert_eq!(world.put(&hub, network(&[])).await.status, 201);

    let first = world.control.wait_for(Filter::under(&hub)).await.unwrap();
    assert_eq!(first.code.as_deref(), Some("AuthorizationFailed"));
    assert_eq!(
        world
            .control
            .wait_for(Filter::under(&hub).after(first.number))
            .await
            .unwrap()
            .status,
        201
    );
    assert!(
        world
            .control
            .inject_once(Filter::under(GROUP), Effect::refuse(200, "Fine"))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn throttling_one_subscription_reaches_its_polls_and_spares_the_others() {
    let world = World::new().await;
    let accepted = world
        .put(&id("Network/virtualNetworks/hub"), network(&[]))
        .await;
    let filter = Filter::subscription(SUBSCRIPTION).writes().call(Call::Poll);
    let fault = world
        .control
        .inject_always(filter, Effect::Throttle { seconds: 120 })
        .await
        .unwrap();
    for answer in [world.poll(&accepted).await, world.delete(GROUP).await] {
        assert_eq!(
            (answer.status, answer.headers["retry-after"].as_str()),
            (429, "120")
        );
    }
    assert_eq!(world.get(GROUP).await.status, 200);
    world
        .write(
            &GROUP.replace(SUBSCRIPTION, &format!("{SUBSCRIPTION}0")),
            json!({"location": "eastus"}),
        )
        .await;
    fault.finish().await.unwrap();
    assert_eq!(world.poll(&accepted).await.status, 200);
}

#[tokio::test]
async fn with_throttling_a_cluster_takes_about_twenty_puts() {
    let world = World::with(|options| options.throttling = true).await;
    let aks = id("ContainerService/managedClusters/fern");
    let mut accepted = 0;
    let refused = loop {
        let answer = world.put(&aks, cluster()).await;
        if answer.status >= 400 || accepted == 30 {
            break answer;
        }
        assert!(
            answer
                .headers
                .contains_key("x-ms-ratelimit-remaining-subscription-writes")
        );
        accepted += 1;
    };
    assert!(accepted >= 20);
    assert_eq!(refused.refusal(), (429, "Throttled"));
    assert!(refused.headers.contains_key("retry-after"));
    assert_eq!(
        world
            .put(&id("ContainerService/managedClusters/moss"), cluster())
            .await
            .status,
        201
    );
}
