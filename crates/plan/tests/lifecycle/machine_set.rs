//! What Cluster API does to the machines of a set.

use capz_plan::kinds::self_managed::machine::sets::{self, Input, Rollout, SetPlan, SetSpec};

use super::*;

fn deployment(replicas: Option<u64>, version: &str, template: &str) -> SetSpec {
    SetSpec::of(
        &json!({"kind": "MachineDeployment", "spec": {"replicas": replicas, "template": {"spec": {"version": version}}}}),
        template,
    )
}

fn vm(size: &str, image: &str) -> Value {
    json!({"properties": {"hardwareProfile": {"vmSize": size}, "storageProfile": {"imageReference": {"id": image}}}})
}

fn plan(spec: &SetSpec, earlier: Option<&SetSpec>, machines: Option<&[Option<&Value>]>) -> SetPlan {
    sets::plan(&Input {
        spec,
        earlier,
        body: &vm("small", "new"),
        machines,
    })
}

#[test]
fn the_replicas_decide_the_count_unless_an_autoscaler_does() {
    let counts = |replicas, earlier: Option<u64>| {
        let earlier = earlier.map(|count| deployment(Some(count), "v1", "t"));
        let plan = plan(&deployment(replicas, "v1", "t"), earlier.as_ref(), None);
        assert_eq!(plan.rollout, Rollout::None);
        (plan.before, plan.after)
    };
    assert_eq!(
        [
            counts(Some(3), None),
            counts(Some(3), Some(5)),
            counts(None, Some(5)),
            counts(None, None)
        ],
        [(0, 3), (5, 3), (5, 1), (0, 1)]
    );
    let autoscaled = |min: &str, max: &str| {
        let key = |end| format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size");
        let set = json!({"kind": "MachineSet", "metadata": {"annotations": {key("min"): min, key("max"): max}}});
        let five = SetSpec::of(&json!({"kind": "MachineSet", "spec": {"replicas": 5}}), "t");
        plan(&SetSpec::of(&set, "t"), Some(&five), None).after
    };
    assert_eq!(
        [
            autoscaled("0", "9"),
            autoscaled("7", "9"),
            autoscaled("1", "3"),
            autoscaled("1", "x")
        ],
        [5, 7, 3, 1]
    );
}

#[test]
fn an_edit_replaces_all_machines_except_in_a_machine_set() {
    let rollout = plan(
        &deployment(Some(2), "v2", "u"),
        Some(&deployment(Some(2), "v1", "t")),
        None,
    )
    .rollout;
    assert_eq!(
        rollout,
        Rollout::Replace("for a new version and machine template".to_owned())
    );
    let set = |template| SetSpec::of(&yaml("{kind: MachineSet, spec: {replicas: 2}}"), template);
    assert_eq!(
        plan(&set("u"), Some(&set("t")), None).rollout,
        Rollout::None
    );
}

#[test]
fn another_image_shows_a_rollout_without_the_earlier_spec() {
    let rollout = |image| {
        plan(
            &deployment(Some(1), "v1", "t"),
            None,
            Some(&[Some(&vm("small", image))]),
        )
        .rollout
    };
    assert_eq!(
        [rollout("old"), rollout("NEW")],
        [
            Rollout::Replace("since they run another image".to_owned()),
            Rollout::None
        ]
    );
}

#[test]
fn a_resize_in_azure_starts_no_rollout_but_only_the_earlier_spec_can_tell() {
    const WHY: &str = "replaced if its template is new, but not if it was resized in Azure; give the earlier manifests to tell";
    let (spec, resized) = (deployment(Some(1), "v1", "t"), vm("large", "new"));
    for (earlier, rollout) in [(Some(&spec), Rollout::None), (None, Rollout::Unknown(WHY))] {
        let plan = plan(&spec, earlier, Some(&[Some(&resized)]));
        assert_eq!(
            (plan.rollout, plan.difference),
            (
                rollout,
                Some(("/properties/hardwareProfile/vmSize", json!("large")))
            )
        );
    }
}

#[test]
fn a_lost_virtual_machine_still_counts_and_is_not_replaced() {
    let plan = plan(
        &deployment(Some(2), "v1", "t"),
        None,
        Some(&[Some(&vm("small", "new")), None]),
    );
    assert_eq!(
        plan,
        SetPlan {
            before: 2,
            after: 2,
            rollout: Rollout::None,
            difference: None,
            lost: 1
        }
    );
}

#[test]
fn a_control_plane_is_replaced_only_for_what_cluster_api_compares() {
    let control_plane = |version: &str, config: Value| {
        let spec = json!({"replicas": 1, "kubeadmConfigSpec": config});
        SetSpec::of(
            &json!({"apiVersion": version, "kind": "KubeadmControlPlane", "spec": spec}),
            "t",
        )
    };
    // As Cluster API 1.13 returns a configuration that sets only the timeout.
    let stored = json!({
        "format": "cloud-config",
        "clusterConfiguration": {"apiServer": {"timeoutForControlPlane": "20m0s"}, "dns": {}, "networking": {}},
        "initConfiguration": {"localAPIEndpoint": {}, "nodeRegistration": {"imagePullPolicy": "IfNotPresent"}},
    });
    let stored = control_plane("v1beta1", stored);
    let rollout =
        |version, config| plan(&control_plane(version, config), Some(&stored), None).rollout;
    let timeout = json!({"clusterConfiguration": {"apiServer": {"timeoutForControlPlane": "20m"}}, "preKubeadmCommands": []});
    assert_eq!(rollout("v1beta1", timeout), Rollout::None);
    assert_eq!(
        rollout(
            "v1beta1",
            json!({"clusterConfiguration": {"dns": {"imageTag": "v2"}}})
        ),
        Rollout::None
    );
    for edit in [
        json!({"preKubeadmCommands": ["a"]}),
        json!({"initConfiguration": {"nodeRegistration": {"taints": []}}}),
    ] {
        assert!(matches!(
            rollout("v1beta1", edit.clone()),
            Rollout::Replace(_)
        ));
        assert!(matches!(rollout("v1beta2", edit), Rollout::Unknown(_)));
    }
}
