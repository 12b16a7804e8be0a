use capz_api::conditions::Reason;
use capz_api::infrastructure::{AzureManagedMachinePool, Kind};
use capz_plan::children::Child;
use capz_plan::kinds::aks::{self, Inputs, Pool};
use serde_json::{Value, json};

use crate::assert_not_ready;
use crate::world::{World, typed, yaml};

fn spec_of(children: &[Child], kind: &str) -> Value {
    let child = children.iter().find(|child| child.key.kind == kind);
    child.expect(kind).object["spec"].clone()
}

fn cluster_spec(world: &World) -> Value {
    let children = world.plan(|inputs, _| aks::control_plane(inputs, None));
    spec_of(&children.expect("a plan"), "ManagedCluster")
}

fn pool_spec(world: &World) -> Value {
    world.pool().expect("a plan").object["spec"].clone()
}

#[test]
fn every_field_lands_where_azure_expects_it() {
    let world = World::everything();
    let mut children = world
        .plan(|inputs, _| aks::control_plane(inputs, None))
        .unwrap();
    children.push(world.pool().unwrap());
    let objects: Vec<_> = children.iter().map(|child| &child.object).collect();
    insta::assert_snapshot!("everything", serde_saphyr::to_string(&objects).unwrap());
}

/// The JSON pointer and schema of each scalar or map, with 0 for an index.
fn leaves<'a>(pointer: String, schema: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    match (schema["properties"].as_object(), schema.get("items")) {
        (Some(fields), _) => fields
            .iter()
            .for_each(|(key, field)| leaves(format!("{pointer}/{key}"), field, found)),
        (_, Some(items)) => leaves(format!("{pointer}/0"), items, found),
        _ => found.push((pointer, schema)),
    }
}

fn other_values(value: &Value, schema: &Value) -> Vec<Value> {
    match (schema["enum"].as_array(), value) {
        (Some(choices), _) if choices.len() == 1 => vec![Value::Null],
        (Some(choices), _) => choices.clone(),
        (_, Value::Bool(on)) => vec![json!(!on)],
        (_, Value::Number(_)) => vec![json!(99)],
        (_, Value::Object(_)) => vec![json!({"other": "value"})],
        _ => vec![json!("9.9.9")],
    }
}

#[test]
fn no_field_of_the_crds_is_without_effect() {
    let not_for_the_planner = [
        "identityRef",
        "azureEnvironment",
        "controlPlaneEndpoint",
        "machineTemplate",
        "providerIDList",
    ];
    let world = World::everything();
    let planned = world.creation();
    for (kind, key) in [
        (Kind::ManagedControlPlane, "controlPlane"),
        (Kind::ManagedMachinePool, "pool"),
    ] {
        let crd = json!(
            capz_api::crds()
                .iter()
                .find(|crd| crd.spec.names.kind == kind.name())
        );
        let mut fields = Vec::new();
        leaves(
            format!("/{key}/spec"),
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            &mut fields,
        );
        fields.retain(|(pointer, _)| {
            !not_for_the_planner
                .iter()
                .any(|name| pointer.contains(name))
        });
        assert!(fields.len() > 60);
        for (pointer, schema) in fields {
            // Only the second extension has the other scope.
            let pointer = pointer.replace("0/scope/targetNamespace", "1/scope/targetNamespace");
            let value = world.0.pointer(&pointer).expect(&pointer);
            let has_effect = other_values(value, schema).into_iter().any(|other| {
                let mut edited = world.clone();
                *edited.0.pointer_mut(&pointer).unwrap() = other;
                edited.creation() != planned
            });
            assert!(has_effect, "{pointer}");
        }
    }
}

#[test]
fn objects_say_what_they_wait_for() {
    let describe = |child: &Child| {
        let needs: Vec<_> = child.needs.iter().map(|key| key.name.as_str()).collect();
        format!(
            "{}: {}, after {}",
            child.key.name,
            child.condition,
            needs.join(" ")
        )
    };
    assert_eq!(
        World::everything()
            .creation()
            .unwrap()
            .iter()
            .map(describe)
            .collect::<Vec<_>>(),
        [
            "fern-rg: ResourceGroupReady, after ",
            "net: ResourceGroupReady, after ",
            "corp: VNetReady, after net",
            "corp-nodes-1: SubnetsReady, after corp",
            "fern: ManagedClusterRunning, after fern-rg corp-nodes-1",
            "blob: PrivateEndpointsReady, after corp-nodes-1",
            "plain: PrivateEndpointsReady, after corp-nodes-1",
            "member: FleetReady, after fern",
            "flux: AKSExtensionsReady, after fern",
            "small: AKSExtensionsReady, after fern",
        ]
    );
}

#[test]
fn a_plain_cluster_is_four_objects_and_asks_for_nothing_it_was_not_given() {
    let world = World::plain().with("pool: {spec: {osDiskSizeGB: 0}}");
    assert_eq!(world.creation().unwrap().len(), 4);
    let expected = "
        azureName: sys0
        owner: {name: fern}
        type: VirtualMachineScaleSets
        mode: System
        vmSize: Standard_D2s_v3
        count: 2
        orchestratorVersion: 1.31.4
        enableAutoScaling: false
        osType: Linux
        osDiskType: Managed
        scaleDownMode: Delete
        vnetSubnetReference:
          armId: /subscriptions/default-sub/resourceGroups/rg/providers/Microsoft.Network/virtualNetworks/fern/subnets/fern";
    assert_eq!(pool_spec(&world), yaml(expected));
    let cluster = cluster_spec(&world);
    assert_eq!(
        cluster["networkProfile"],
        yaml("{networkPlugin: azure, loadBalancerSku: standard}")
    );
    for absent in [
        "linuxProfile",
        "agentPoolProfiles",
        "oidcIssuerProfile",
        "autoScalerProfile",
    ] {
        assert_eq!(cluster.get(absent), None, "{absent}");
    }
}

#[test]
fn an_embedded_pool_is_its_object_under_another_name() {
    for world in [World::plain(), World::everything()] {
        let mut expected = pool_spec(&world);
        json_patch::merge(
            &mut expected,
            &json!({"name": "sys0", "azureName": null, "owner": null}),
        );
        assert_eq!(
            spec_of(&world.creation().unwrap(), "ManagedCluster")["agentPoolProfiles"],
            json!([expected])
        );
    }
}

#[test]
fn embedded_pools_are_sorted_and_distinct_and_leave_out_those_being_deleted() {
    let names_with = |patch: &str| {
        let second: AzureManagedMachinePool = typed(&World::plain().with(patch).0["pool"]);
        World::plain().plan(|inputs, first| {
            let second = Pool {
                infrastructure: &second,
                machine_pool: first.machine_pool,
            };
            let profiles = &spec_of(
                &aks::control_plane(inputs, Some(&[first, second]))?,
                "ManagedCluster",
            )["agentPoolProfiles"];
            Ok(profiles
                .as_array()
                .unwrap()
                .iter()
                .map(|profile| profile["name"].clone())
                .collect::<Vec<_>>())
        })
    };
    assert_eq!(
        names_with("pool: {spec: {name: a}}").unwrap(),
        ["a", "sys0"]
    );
    assert_eq!(
        names_with("pool: {metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}}").unwrap(),
        ["sys0"]
    );
    assert_not_ready(names_with("{}"), Reason::NameConflict, "named sys0");
}

#[test]
fn what_cannot_be_planned_says_why() {
    #[rustfmt::skip]
    let cases = [
        ("pool: {spec: {mode: User}}", Reason::NoSystemPool, "mode System"),
        ("machinePool: null", Reason::WaitingForMachinePool, "pool fern-0"),
        ("machinePool: {spec: {template: {spec: {version: v1.32.0}}}}", Reason::PoolVersionTooNew, "1.32.0, which is newer than the control plane's 1.31.4"),
        ("controlPlane: {spec: {asoManagedClusterPatches: ['{']}}", Reason::InvalidPatch, "spec.asoManagedClusterPatches[0]"),
        ("pool: {spec: {asoManagedClustersAgentPoolPatches: ['{}', 'metadata: {name: a}']}}", Reason::InvalidPatch, "pool fern-0: spec.asoManagedClustersAgentPoolPatches[1]"),
        ("controlPlane: {spec: {dnsServiceIP: 10.0.0.10}}", Reason::InvalidSpec, "spec.dnsServiceIP needs a service range"),
        ("controlPlane: {spec: {sshPublicKey: '!'}}", Reason::InvalidSpec, "spec.sshPublicKey"),
        ("controlPlane: {spec: {resourceGroupName: a/b}}", Reason::InvalidSpec, "a/b"),
        ("controlPlane: {spec: {virtualNetwork: {resourceGroup: _rg}}}", Reason::NameConflict, "ResourceGroup"),
    ];
    for (patch, reason, words) in cases {
        assert_not_ready(World::plain().with(patch).creation(), reason, words);
    }
    let without_default = World::plain().plan(|inputs, _| {
        aks::control_plane(
            &Inputs {
                default_subscription: None,
                ..*inputs
            },
            None,
        )
    });
    assert_not_ready(
        without_default,
        Reason::NoSubscription,
        "spec.subscriptionID",
    );
}

#[test]
fn the_dns_address_defaults_into_the_service_range() {
    for (range, address) in [
        ("192.168.0.0/16", "192.168.0.10"),
        ("10.0.0.128/25", "10.0.0.138"),
    ] {
        let world = World::plain().with(&format!(
            "cluster: {{spec: {{clusterNetwork: {{services: {{cidrBlocks: [{range}]}}}}}}}}"
        ));
        assert_eq!(
            cluster_spec(&world)["networkProfile"]["dnsServiceIP"],
            address
        );
    }
}

#[test]
fn patches_win_in_order() {
    let patches = "['spec: {dnsPrefix: a, enableRBAC: null, brandNew: 1}', 'spec: {dnsPrefix: b}', 'kind: Other']";
    let spec = cluster_spec(&World::plain().with(&format!(
        "controlPlane: {{spec: {{asoManagedClusterPatches: {patches}}}}}"
    )));
    assert_eq!(
        (
            &spec["dnsPrefix"],
            &spec["brandNew"],
            spec.get("enableRBAC")
        ),
        (&json!("b"), &json!(1), None)
    );
}

#[test]
fn additional_tags_cannot_disown_a_resource() {
    let owner = "sigs.k8s.io_cluster-api-provider-azure_cluster_fern";
    let world = World::plain().with(&format!(
        "controlPlane: {{spec: {{additionalTags: {{name: mine, {owner}: shared}}}}}}"
    ));
    let expected = json!({"name": "mine", owner: "owned", "capz-rs_cluster": "default/fern", "sigs.k8s.io_cluster-api-provider-azure_role": "common"});
    assert_eq!(cluster_spec(&world)["tags"], expected);
}

#[test]
fn f06_no_admin_kubeconfig_is_asked_for_without_local_accounts() {
    let world = World::everything().with("controlPlane: {spec: {disableLocalAccounts: true}}");
    let expected = yaml("userCredentials: {name: oak-user-aso-kubeconfig, key: value}");
    assert_eq!(cluster_spec(&world)["operatorSpec"]["secrets"], expected);
}

#[test]
fn f02_the_label_and_taint_that_aks_adds_are_kept() {
    let spec = pool_spec(&World::plain().with(
        "
        pool: {spec: {nodeLabels: {team: red}}}
        observedPool:
          nodeLabels: {kubernetes.azure.com/scalesetpriority: spot, tier: gold}
          nodeTaints: ['kubernetes.azure.com/scalesetpriority=spot:NoSchedule', 'batch=yes:NoSchedule']",
    ));
    assert_eq!(
        spec["nodeLabels"],
        yaml("{kubernetes.azure.com/scalesetpriority: spot, team: red}")
    );
    assert_eq!(
        spec["nodeTaints"],
        json!(["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"])
    );
}

#[test]
fn f04_a_pool_is_upgraded_after_the_control_plane_and_only_if_asked() {
    let upgrading = World::plain().with(
        "
        controlPlane: {spec: {version: v1.32.2}}
        observed: {currentKubernetesVersion: 1.31.4}
        observedPool: {currentOrchestratorVersion: 1.31.4}",
    );
    let asked = "machinePool: {spec: {template: {spec: {version: v1.32.2}}}}";
    assert_eq!(cluster_spec(&upgrading)["kubernetesVersion"], "1.32.2");
    assert_not_ready(
        upgrading.clone().with(asked).pool(),
        Reason::WaitingForControlPlaneUpgrade,
        "still runs 1.31.4",
    );

    let upgraded = upgrading.with("observed: {currentKubernetesVersion: 1.32.2}");
    assert_eq!(pool_spec(&upgraded)["orchestratorVersion"], "1.31.4");
    assert_eq!(
        pool_spec(&upgraded.with(asked))["orchestratorVersion"],
        "1.32.2"
    );
}

#[test]
fn f05_a_version_that_azure_left_behind_is_never_asked_for_again() {
    let world = World::plain().with(
        "
        controlPlane: {spec: {autoUpgradeProfile: {upgradeChannel: patch}}}
        observed: {currentKubernetesVersion: 1.31.7}
        observedPool: {currentOrchestratorVersion: 1.31.4}",
    );
    assert_eq!(cluster_spec(&world)["kubernetesVersion"], "1.31.7");
    assert_eq!(pool_spec(&world)["orchestratorVersion"], "1.31.7");

    let edited = world.with("controlPlane: {spec: {version: v1.32.2}}");
    assert_eq!(cluster_spec(&edited)["kubernetesVersion"], "1.32.2");
    assert_eq!(pool_spec(&edited)["orchestratorVersion"], "1.31.7");

    let ahead = World::plain().with("observedPool: {currentOrchestratorVersion: 1.31.9}");
    assert_eq!(pool_spec(&ahead)["orchestratorVersion"], "1.31.9");
}

/// The count that is asked for, and the patch for the MachinePool.
fn scaling(world: &World) -> (Option<i64>, Option<Value>) {
    let pool = world.pool().expect("a plan").object;
    let patch = aks::follow_replicas(
        &pool,
        &typed(&world.0["machinePool"]),
        &world.0["observedPool"],
    );
    (pool["spec"]["count"].as_i64(), patch)
}

fn marked(value: &str) -> String {
    format!("metadata: {{annotations: {{cluster.x-k8s.io/replicas-managed-by: {value}}}}}")
}

#[test]
fn f26_the_aks_autoscaler_owns_the_count_until_it_is_switched_off() {
    let new = World::plain().with("pool: {spec: {scaling: {minSize: 1, maxSize: 6}}}");
    assert_eq!(scaling(&new), (Some(2), Some(yaml(&marked("'true'")))));
    assert_eq!(
        scaling(&new.clone().with("machinePool: {spec: {replicas: 9}}")).0,
        Some(6)
    );

    let grown = new.with(&format!(
        "{{machinePool: {{{}}}, observedPool: {{count: 5, enableAutoScaling: true}}}}",
        marked("'true'")
    ));
    assert_eq!(scaling(&grown), (None, Some(yaml("spec: {replicas: 5}"))));
    assert_eq!(
        scaling(&grown.clone().with("machinePool: {spec: {replicas: 5}}")),
        (None, None)
    );

    let off = grown.with("{pool: {spec: {scaling: null}}, machinePool: {spec: {replicas: 4}}}");
    assert_eq!(scaling(&off), (Some(4), Some(yaml(&marked("null")))));
    assert_eq!(pool_spec(&off).get("minCount"), None);
}

#[test]
fn f28_an_outside_autoscaler_owns_the_count() {
    let new = World::plain().with(&format!("machinePool: {{{}}}", marked("outside")));
    assert_eq!(scaling(&new), (Some(2), None));
    assert_eq!(
        scaling(&new.with("observedPool: {count: 6}")),
        (None, Some(yaml("spec: {replicas: 6}")))
    );
}
