//! What a 429 holds back, and what it does not.

use std::time::Duration;

use capz_arm::{Class, Progress};
use serde_json::json;

use crate::mock::{MockAzure, Reply};
use crate::{AKS, VERSION, VNET, put, refusal, resource, running};

const VM: &str = "Microsoft.Compute/virtualMachines";

fn too_many(code: &str, detail: &str, target: &str) -> Reply {
    Reply::new(
        429,
        json!({"error": {"code": code, "details": [{"code": detail, "target": target}]}}),
    )
    .header("retry-after", "120")
}

#[tokio::test]
async fn a_throttled_subscription_gets_no_more_calls_of_that_kind_and_slows_no_other() {
    let mock = MockAzure::start().await;
    let client = mock.client();
    let throttled = || refusal(429, "SubscriptionRequestsThrottled").header("retry-after", "120");
    let cluster =
        |subscription, number: usize| resource(subscription, AKS, &format!("cluster-{number}"));
    let accepted =
        || Reply::new(201, "{}").header("azure-asyncoperation", "https://arm.test/operations/1");
    for reply in [accepted(), throttled(), throttled()] {
        mock.arm.push(reply);
    }
    let operation = running(put(&client, &cluster("a", 0)).await);

    for number in 1..20 {
        let write = put(&client, &cluster(["a", "A"][number % 2], number))
            .await
            .unwrap_err();
        let poll = client.poll(&operation).await.unwrap_err();
        for error in [write, poll] {
            assert_eq!(
                (error.class(), error.code()),
                (Class::Throttled, "SubscriptionRequestsThrottled")
            );
            assert!(error.retry_after() > Some(Duration::from_secs(60)));
            assert!(!error.is_operation_failed() && !error.is_operation_lost());
        }
    }
    assert_eq!(mock.arm.seen().len(), 3);

    client.get(&cluster("a", 1), VERSION).await.unwrap();
    mock.arm.push(accepted());
    mock.arm
        .push(Reply::new(200, json!({"status": "Succeeded"})));
    let elsewhere = running(put(&client, &cluster("b", 0)).await);
    assert_eq!(client.poll(&elsewhere).await.unwrap(), Progress::Done);
}

#[tokio::test]
async fn a_429_blocks_only_requests_that_share_its_limit() {
    let mock = MockAzure::start().await;
    let client = mock.client();
    // What is held afterwards: the same resource, another of its provider, another provider's.
    let cases = [
        (
            VNET,
            too_many("RetryableError", "RetryableErrorDueToAnotherOperation", ""),
            [false, false, false],
        ),
        (
            VNET,
            too_many("RetryableError", "ReferencedResourceNotProvisioned", ""),
            [false, false, false],
        ),
        (AKS, too_many("Throttled", "", ""), [true, false, false]),
        (
            VM,
            too_many("OperationNotAllowed", "TooManyRequests", "PutVMResource"),
            [true, false, false],
        ),
        (
            VM,
            too_many(
                "OperationNotAllowed",
                "TooManyRequests",
                "PutVMSubscriptionMaximum",
            ),
            [true, true, false],
        ),
        (
            VNET,
            too_many("RetryableError", "RetryableErrorDueToTooManyCalls", ""),
            [true, true, false],
        ),
        (
            VNET,
            too_many("SubscriptionRequestsThrottled", "", ""),
            [true, true, true],
        ),
        (
            VNET,
            Reply::new(429, "Slow down").header("retry-after", "120"),
            [true, true, true],
        ),
    ];
    for (number, (arm_type, reply, expected)) in cases.into_iter().enumerate() {
        let subscription = number.to_string();
        let targets = [
            (arm_type, "one"),
            (arm_type, "two"),
            ("Microsoft.Other/things", "one"),
        ];
        let targets = targets.map(|(arm_type, name)| resource(&subscription, arm_type, name));
        mock.arm.push(reply);
        let error = put(&client, &targets[0]).await.unwrap_err();
        assert_eq!(
            error.class(),
            if expected[0] {
                Class::Throttled
            } else {
                Class::RetrySoon
            },
            "case {number}"
        );
        assert_eq!(error.retry_after(), Some(Duration::from_secs(120)));
        for (target, held) in targets.iter().zip(expected) {
            assert_eq!(put(&client, target).await.is_err(), held, "{target}");
        }
    }
}
