//! What goes wrong with single machines.

use capz_harness::{CLUSTER, World, condition};
use capz_simulator::{Call, Effect, Setting};
use serde_json::{Value, json};

const MACHINE: &str = "AzureMachine";

#[tokio::test]
async fn quota_that_runs_out_halfway_leaks_nothing() {
    let world = World::new().await;
    world.create_bare_cluster(json!({})).await;
    let before = world.resources().await;
    let puts = world.puts("virtualMachines");
    let held = world
        .azure
        .inject_always(puts, Effect::HoldRequest)
        .await
        .unwrap();
    let disks = json!({"dataDisks": [{"nameSuffix": "etcd", "diskSizeGB": 16}]});
    let control_plane = world.control_plane_machine("main", disks);
    let worker = world.worker("edge", json!({"allocatePublicIP": true}));
    world.apply(control_plane.and(worker)).await;
    for name in ["main-nic", "edge-nic"] {
        let id = world.id(
            CLUSTER,
            &format!("Microsoft.Network/networkInterfaces/{name}"),
        );
        world.until_resource(&id, Value::is_object).await;
    }
    let pool = "Microsoft.Network/loadBalancers/fern-public-lb/backendAddressPools/fern-public-lb-backendPool";
    let members = async || {
        let pool = world.resource(&world.id(CLUSTER, pool)).await;
        (pool["properties"]["backendIPConfigurations"].as_array()).map_or(0, Vec::len)
    };
    assert_eq!(members().await, 1);
    world.limit_cores(Some(0)).await;
    held.finish().await.unwrap();

    for name in ["main", "edge"] {
        let ready = world
            .until_message(MACHINE, name, "Total Regional Cores quota")
            .await;
        assert_eq!(ready["reason"], "OperationNotAllowed");
    }
    // However often the machine is reconciled, the PUT is repeated only when a retry is due.
    let tries = async || world.requests(world.puts("virtualMachines")).await;
    for number in 0..5 {
        let nudge = json!({"metadata": {"annotations": {"nudge": number.to_string()}}});
        world.patch(MACHINE, "main", nudge).await;
        world.until_idle().await;
    }
    let mut times = tries().await;
    times.retain(|put| put.id.ends_with("/main"));
    assert!(
        (times.windows(2)).all(|pair| pair[1].time.duration_since(pair[0].time).as_secs() >= 30)
    );

    world.delete_machines(&["main", "edge"]).await;
    assert_eq!(members().await, 0);
    assert_eq!(world.resources().await, before);
}

#[tokio::test]
async fn a_virtual_machine_that_was_removed_is_not_created_again() {
    let mut world = World::new().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    let (before, name) = (world.resources().await, "fern-md-0-a");
    let identity = world.id(
        "other",
        "Microsoft.ManagedIdentity/userAssignedIdentities/nodes",
    );
    let spec =
        json!({"identity": "UserAssigned", "userAssignedIdentities": [{"providerID": identity}]});
    world.apply(world.worker(name, spec)).await;
    world.until_ready(MACHINE, name).await;
    world
        .azure
        .edit(world.vm_id(name), json!({"identity": null}))
        .await
        .unwrap();
    world.restart_manager().await;
    let message = world
        .until_reason(MACHINE, name, "UserAssignedIdentityMissing")
        .await;
    assert!(message.contains(&identity), "{message}");

    world.azure.delete(world.vm_id(name)).await.unwrap();
    world.restart_manager().await;
    world.until_reason(MACHINE, name, "VMDeleted").await;
    let status = &world.get(MACHINE, name).await["status"];
    assert_eq!(
        [&status["vmState"], &status["failureReason"]],
        ["Deleted", "UpdateError"]
    );
    assert_ne!(status["ready"], true);
    let disk = world.id(CLUSTER, "Microsoft.Compute/disks/fern-md-0-a_OSDisk");
    assert!(world.resource(&disk).await.is_object());
    world.assert_quiet().await;

    // The remaining resources are still deleted, even after the AzureCluster was missing for a while.
    world.delete("AzureCluster", CLUSTER).await;
    world.delete("Cluster", CLUSTER).await;
    world.until_reason(MACHINE, name, "ClusterGone").await;
    let mut cluster = world.bare_cluster(json!({}));
    let again = cluster.find("AzureCluster", CLUSTER);
    again["metadata"]["annotations"] = json!({"cluster.x-k8s.io/managed-by": "another-tool"});
    world.apply(again.clone()).await;
    world.until_gone(MACHINE, name).await;
    assert_eq!(world.resources().await, before);
    assert_eq!(world.bodies("virtualMachines").await.len(), 1);
}

#[tokio::test]
async fn a_size_that_one_zone_lacks_is_never_sent_there() {
    let world = World::new().await;
    let restriction = Setting::RestrictedZones {
        subscription: world.subscription.clone(),
        size: "Standard_D2s_v3".to_owned(),
        zones: vec!["2".to_owned()],
    };
    world.azure.set(restriction).await.unwrap();
    world.create_bare_cluster(json!({})).await;
    for (name, zone) in [("one", "1"), ("two", "2"), ("three", "3")] {
        let machine = world.control_plane_machine(name, json!({}));
        let placed = json!({"spec": {"failureDomain": zone}});
        world.apply(machine.edit("Machine", name, placed)).await;
    }
    world.until_ready(MACHINE, "one").await;
    world.until_ready(MACHINE, "three").await;
    let message = world.until_reason(MACHINE, "two", "ZoneNotAvailable").await;
    assert!(
        message.contains("Standard_D2s_v3 is not available in zone 2"),
        "{message}"
    );
    assert!(
        !world
            .writes()
            .await
            .iter()
            .any(|write| write.contains("/two"))
    );

    world
        .patch(
            MACHINE,
            "two",
            json!({"spec": {"vmSize": "Standard_D2s_v5"}}),
        )
        .await;
    assert_eq!(
        world.until_ready(MACHINE, "two").await["status"]["failureDomain"],
        "2"
    );
}

#[tokio::test]
async fn what_azure_would_refuse_is_said_before_the_first_write() {
    let world = World::watchful().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    world.limit_cores(Some(1)).await;
    let writes = world.writes().await;
    let ephemeral =
        json!({"vmSize": "Standard_D2s_v5", "osDisk": {"diffDiskSettings": {"option": "Local"}}});
    for (name, spec, reason, words) in [
        (
            "typo",
            json!({"vmSize": "Standard_D2s_v33"}),
            "SizeNotAvailable",
            "is not offered in westeurope",
        ),
        (
            "unfit",
            ephemeral,
            "SizeNotCapable",
            "osDisk.diffDiskSettings",
        ),
        ("greedy", json!({}), "QuotaExceeded", "0 of 1 in use"),
    ] {
        world.apply(world.worker(name, spec)).await;
        let message = world.until_reason(MACHINE, name, reason).await;
        assert!(
            message.starts_with("spec.vmSize: ") && message.contains(words),
            "{message}"
        );
        let machine = world.get(MACHINE, name).await;
        assert_eq!(condition(&machine, "VMRunning")["reason"], reason);
    }
    world.delete_machines(&["typo", "unfit"]).await;
    assert_eq!(world.writes().await, writes);

    world.limit_cores(None).await;
    world.until_ready(MACHINE, "greedy").await;
}

#[tokio::test]
async fn a_failed_creation_or_bootstrap_is_reported_until_it_is_fixed() {
    let world = World::watchful().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    let fail = async |type_, code| {
        let (puts, effect) = (world.puts(type_), Effect::fail_operation(code));
        world.azure.inject_always(puts, effect).await.unwrap()
    };
    let no_room = fail("virtualMachines", "AllocationFailed").await;
    let no_boot = fail("extensions", "VMExtensionProvisioningError").await;
    let spec = json!({"disableVMBootstrapExtension": false});
    world.apply(world.worker("slow", spec)).await;

    world
        .until_reason(MACHINE, "slow", "AllocationFailed")
        .await;
    let machine = world.get(MACHINE, "slow").await;
    assert!(machine["spec"]["providerID"].is_null());
    no_room.finish().await.unwrap();

    world.until_reason(MACHINE, "slow", "BootstrapFailed").await;
    world
        .until("another check", async || {
            world.bodies("extensions").await.len() > 1
        })
        .await;
    let machine = world.get(MACHINE, "slow").await;
    assert_eq!(
        condition(&machine, "BootstrapSucceeded")["reason"],
        "BootstrapFailed"
    );
    assert_ne!(machine["status"]["initialization"]["provisioned"], true);
    no_boot.finish().await.unwrap();
    world.until_ready(MACHINE, "slow").await;

    // A machine whose check still runs is deleted without waiting for it.
    let check = world.hold_next_put("extensions").await;
    let spec = json!({"disableVMBootstrapExtension": false});
    world.apply(world.worker("stuck", spec)).await;
    check.reached().await.unwrap();
    world
        .until_reason(MACHINE, "stuck", "BootstrapInProgress")
        .await;
    world.delete_machines(&["stuck"]).await;
    assert!(
        !world
            .resources()
            .await
            .iter()
            .any(|id| id.contains("stuck"))
    );
}

#[tokio::test]
async fn a_failed_virtual_machine_is_reapplied_once_and_never_written_again() {
    let mut world = World::new().await;
    world
        .create_external_cluster(world.bare_cluster(json!({})))
        .await;
    world.apply(world.worker("a", json!({}))).await;
    world.until_ready(MACHINE, "a").await;
    world.until_idle().await;
    let before = world.writes().await.len();

    let reapplied = world.filter().of_type("virtualMachines").call(Call::Post);
    let failure = Effect::fail_operation("InternalExecutionError");
    world
        .azure
        .inject_once(world.filter().of_type("virtualMachines"), failure)
        .await
        .unwrap();
    let failed = json!({"properties": {"provisioningState": "Failed"}});
    world.azure.edit(world.vm_id("a"), failed).await.unwrap();
    world.restart_manager().await;
    world
        .until_reason(MACHINE, "a", "InternalExecutionError")
        .await;
    world.until_idle().await;
    assert_eq!(world.requests(reapplied.clone()).await.len(), 1);

    world.restart_manager().await;
    let has_recovered = |vm: &Value| vm["properties"]["provisioningState"] == "Succeeded";
    world.until_resource(&world.vm_id("a"), has_recovered).await;
    world.until_ready(MACHINE, "a").await;
    world.assert_quiet().await;
    assert_eq!(world.requests(reapplied).await.len(), 2);
    assert_eq!(world.writes_after(before).await, [""; 0]);
}
