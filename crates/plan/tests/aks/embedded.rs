use capz_api::admission::{self, Change, Context};
use capz_api::cluster_api::MachinePool;
use capz_api::conditions::Reason;
use capz_api::infrastructure::AzureAsoManagedMachinePool;
use capz_plan::conditions::NotReady;
use capz_plan::kinds::aks;
use capz_plan::kinds::embedded::{self, KubeconfigSource, Pool};
use serde_json::{Value, json};

use crate::assert_not_ready;
use crate::world::{World, typed, yaml};

/// `aks` and `agentPool` are the embedded objects.
fn world(patch: &str) -> World {
    let objects = "
        cluster: {metadata: {name: oak}, spec: {clusterNetwork: {services: {cidrBlocks: [192.168.0.0/16]}}}}
        controlPlane: {metadata: {name: fern}, spec: {version: v1.33.2}}
        machinePool:
          spec: {replicas: 2, template: {spec: {version: v1.33.2, infrastructureRef: {kind: AzureASOManagedMachinePool}}}}
        aks:
          apiVersion: containerservice.azure.com/v1api20240901
          kind: ManagedCluster
          metadata: {name: fern, namespace: red}
          spec: {location: westeurope, owner: {name: rg}}
        agentPool:
          apiVersion: containerservice.azure.com/v1api20240901
          kind: ManagedClustersAgentPool
          metadata: {name: sys0, namespace: red}
          spec: {mode: System, owner: {name: fern}}";
    World(yaml(objects)).with(patch)
}

/// The specs of the planned ManagedCluster and ManagedClustersAgentPool.
fn plan(World(world): &World, embed: bool) -> Result<(Value, Value), NotReady> {
    let mut control_plane = world["controlPlane"].clone();
    control_plane["spec"]["resources"] = json!([world["aks"]]);
    let control_plane = typed(&control_plane);
    let infrastructure: AzureAsoManagedMachinePool = typed(
        &json!({"metadata": {"name": "fern-0"}, "spec": {"resources": [world["agentPool"]]}}),
    );
    let machine_pool: Option<MachinePool> = typed(&world["machinePool"]);
    let pools = [Pool {
        infrastructure: &infrastructure,
        machine_pool: machine_pool.as_ref(),
    }];
    let embed = embed.then_some(&pools[..]);
    let cluster = embedded::control_plane(
        &typed(&world["cluster"]),
        &control_plane,
        &world["observed"],
        embed,
    )?;
    let pool = embedded::machine_pool(&control_plane, &pools[0], &world["observedPool"])?;
    Ok((cluster[0]["spec"].clone(), pool[0]["spec"].clone()))
}

#[test]
fn cluster_api_fills_in_versions_ranges_and_counts() {
    let (cluster, pool) = plan(
        &world("aks: {spec: {kubernetesVersion: 1.33.2, brandNew: 1}}"),
        true,
    )
    .unwrap();
    let expected = "
        location: westeurope
        owner: {name: rg}
        brandNew: 1
        kubernetesVersion: 1.33.2
        networkProfile: {serviceCidr: 192.168.0.0/16}
        operatorSpec: {secrets: {adminCredentials: {name: oak-kubeconfig, key: value}}}
        agentPoolProfiles: [{name: sys0, mode: System, count: 2, orchestratorVersion: 1.33.2}]";
    assert_eq!(cluster, yaml(expected));
    assert_eq!(
        pool,
        yaml("{mode: System, owner: {name: fern}, count: 2, orchestratorVersion: 1.33.2}")
    );
    assert_eq!(
        plan(&world("{}"), false)
            .unwrap()
            .0
            .get("agentPoolProfiles"),
        None
    );
}

#[test]
fn a_field_without_a_source_is_the_users() {
    let patch = "
        controlPlane: {spec: {version: null}}
        machinePool: {spec: {template: {spec: {version: null}}}}
        aks: {spec: {kubernetesVersion: '1.32', networkProfile: {podCidr: 10.1.0.0/16}}}
        agentPool: {spec: {orchestratorVersion: '1.31'}}";
    let (cluster, pool) = plan(&world(patch), false).unwrap();
    let found = [
        &cluster["kubernetesVersion"],
        &cluster["networkProfile"]["podCidr"],
        &pool["orchestratorVersion"],
    ];
    assert_eq!(found, ["1.32", "10.1.0.0/16", "1.31"]);
}

#[test]
fn conflicts_name_the_embedded_field() {
    use Reason::*;
    #[rustfmt::skip]
    let cases = [
        ("aks: {spec: {kubernetesVersion: 1.30.0}}", ConflictingValue, r#"fern: spec.resources[0].spec.kubernetesVersion is "1.30.0", but spec.version says "1.33.2""#),
        ("aks: {spec: {networkProfile: {serviceCidr: 10.0.0.0/16}}}", ConflictingValue, "networkProfile.serviceCidr"),
        ("aks: {spec: {agentPoolProfiles: []}}", ConflictingValue, "agentPoolProfiles is filled in"),
        ("aks: {spec: {networkProfile: azure}}", InvalidSpec, "not an object"),
        ("aks: {kind: Fleet}", MissingResource, "has no ManagedCluster"),
        ("agentPool: {apiVersion: example.com/v1}", MissingResource, "has no ManagedClustersAgentPool"),
        ("agentPool: {spec: {count: 3}}", ConflictingValue, "fern-0: spec.resources[0].spec.count is 3"),
        ("agentPool: {spec: {orchestratorVersion: 1.30.0}}", ConflictingValue, "orchestratorVersion"),
        ("agentPool: {spec: {mode: User}}", NoSystemPool, "system pool"),
        ("machinePool: null", WaitingForMachinePool, "fern-0"),
        ("controlPlane: {spec: {version: v1.32.0}}", PoolVersionTooNew, "1.32.0"),
        ("controlPlane: {status: {version: v1.32.0}}", WaitingForControlPlaneUpgrade, "1.32.0"),
        ("{agentPool: {spec: {enableAutoScaling: true}}, machinePool: {metadata: {annotations: {cluster.x-k8s.io/replicas-managed-by: outside}}}}", ConflictingValue, "managed by \"outside\""),
        ("aks: {spec: {aadProfile: {managed: true}, disableLocalAccounts: true, operatorSpec: {secrets: {userCredentials: {name: oak-kubeconfig, key: value}}}}}", ConflictingValue, "another name"),
        ("aks: {spec: {operatorSpec: {secrets: {adminCredentials: {name: oak-kubeconfig, key: admin}}}}}", ConflictingValue, "another name"),
        ("aks: {spec: {operatorSpec: {secrets: {adminCredentials: {name: mine, key: value}, userCredentials: {name: oak-kubeconfig, key: value}}}}}", ConflictingValue, "another name"),
    ];
    for (patch, reason, words) in cases {
        assert_not_ready(plan(&world(patch), true), reason, words);
    }
}

#[test]
fn what_azure_raised_or_scaled_is_left_alone() {
    let world = world(
        "
        agentPool: {spec: {enableAutoScaling: true}}
        observed: {currentKubernetesVersion: 1.33.7}
        observedPool: {currentOrchestratorVersion: 1.33.7, count: 5}",
    );
    let (cluster, pool) = plan(&world, false).unwrap();
    assert_eq!(
        [&cluster["kubernetesVersion"], &pool["orchestratorVersion"]],
        ["1.33.7"; 2]
    );
    assert_eq!(pool.get("count"), None);
    assert_eq!(
        aks::follow_replicas(
            &json!({"spec": pool}),
            &typed(&world.0["machinePool"]),
            &world.0["observedPool"]
        ),
        Some(yaml(
            "{metadata: {annotations: {cluster.x-k8s.io/replicas-managed-by: aks}}, spec: {replicas: 5}}"
        ))
    );
}

#[test]
fn the_kubeconfig_comes_from_an_export_that_aks_can_serve() {
    for (spec, secret, needs_token) in [
        ("{}", "oak-kubeconfig", false),
        (
            "{aadProfile: {managed: true}, disableLocalAccounts: true}",
            "oak-user-aso-kubeconfig",
            true,
        ),
        (
            "{operatorSpec: {secrets: {userCredentials: {name: mine, key: value}}}}",
            "mine",
            false,
        ),
    ] {
        let (spec, _) = plan(&world(&format!("aks: {{spec: {spec}}}")), false).unwrap();
        let expected = KubeconfigSource {
            secret: secret.into(),
            key: "value".into(),
            needs_token,
        };
        assert_eq!(
            KubeconfigSource::of(&json!({"spec": spec}), &Value::Null),
            Some(expected)
        );
    }
}

#[test]
fn an_adopted_cluster_without_local_accounts_is_not_asked_for_them() {
    let world = world("observed: {aadProfile: {managed: true}, disableLocalAccounts: true}");
    let (spec, _) = plan(&world, false).unwrap();
    let source = KubeconfigSource::of(&json!({"spec": spec}), &world.0["observed"]).unwrap();
    assert_eq!(
        (source.secret.as_str(), source.needs_token),
        ("oak-user-aso-kubeconfig", true)
    );
}

#[test]
fn f07_nodes_are_matched_although_their_label_is_cut() {
    let group = format!("MC_Fern_{}", "x".repeat(62));
    let node = |pool: &str, group: &str, id: Option<&str>| {
        let labels =
            json!({"kubernetes.azure.com/agentpool": pool, "kubernetes.azure.com/cluster": group});
        json!({"metadata": {"labels": labels}, "spec": {"providerID": id}})
    };
    let cut = &group[..63];
    let mut nodes = vec![
        node("a", cut, Some("2")),
        node("a", cut, Some("1")),
        node("b", cut, None),
        node("a", "other", None),
    ];
    assert_eq!(
        embedded::node_provider_ids("a", &group, &nodes).unwrap(),
        ["1", "2"]
    );
    nodes.push(node("a", cut, None));
    assert_eq!(embedded::node_provider_ids("a", &group, &nodes), None);
}

#[test]
fn adoption_declares_an_autoscaler_that_only_azure_knows_of() {
    let status = "{count: 5, enableAutoScaling: true, minCount: 1, maxCount: 6}";
    let World(live) = world(&format!("agentPool: {{status: {status}}}"));
    let objects = embedded::adopt_pool(&live["agentPool"], "fern");
    assert_eq!(
        typed::<MachinePool>(&objects[0]).replicas_managed_by(),
        Some("aks")
    );
    assert_eq!(objects[1]["spec"]["resources"][0]["spec"]["maxCount"], 6);
}

#[test]
fn f35_adoption_makes_objects_that_plan_to_what_is_running() {
    let World(live) = world(
        "
        aks:
          metadata: {annotations: {sigs.k8s.io/cluster-api-provider-azure-adopt: 'true', serviceoperator.azure.com/credential-from: login}}
          spec: {agentPoolProfiles: [{name: sys0}]}
        agentPool: {spec: {enableAutoScaling: true, count: 2}, status: {count: 5}}",
    );
    assert!(
        embedded::asks_for_adoption(&live["aks"])
            && !embedded::asks_for_adoption(&live["agentPool"])
    );
    let group = yaml(
        "{apiVersion: resources.azure.com/v1api20200601, kind: ResourceGroup, metadata: {name: rg}, spec: {location: l}}",
    );
    let mut objects = embedded::adopt_cluster(&live["aks"], &group);
    objects.extend(embedded::adopt_pool(&live["agentPool"], "fern"));
    for object in &objects {
        assert_eq!(
            admission::validate(Change::Create(object), &Context::default()),
            []
        );
        assert_eq!(object["metadata"]["namespace"], "red");
    }
    let [cluster, _, control_plane, machine_pool, pool] = &objects[..] else {
        panic!("{objects:?}")
    };
    assert_eq!(
        cluster["spec"]["controlPlaneRef"]["kind"],
        control_plane["kind"]
    );

    let planned =
        embedded::control_plane(&typed(cluster), &typed(control_plane), &Value::Null, None)
            .unwrap();
    assert_eq!(
        planned[0]["metadata"],
        yaml("{name: fern, annotations: {serviceoperator.azure.com/credential-from: login}}")
    );
    let machine_pool: MachinePool = typed(machine_pool);
    assert_eq!(
        (machine_pool.replicas(), machine_pool.replicas_managed_by()),
        (5, Some("aks"))
    );
    let pool = Pool {
        infrastructure: &typed(pool),
        machine_pool: Some(&machine_pool),
    };
    let planned =
        embedded::machine_pool(&typed(control_plane), &pool, &live["agentPool"]["status"]).unwrap();
    assert_eq!(
        planned[0]["spec"],
        yaml("{mode: System, owner: {name: fern}, enableAutoScaling: true}")
    );
}
