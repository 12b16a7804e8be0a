//! A Cluster with a topology is expanded from its ClusterClass, or the plan says why not.

use serde_json::json;

use crate::changes::compared;
use crate::output::{actions, only_warning};
use crate::{edited, plan, refusal};

pub(crate) const CLASS: &str = include_str!("fixtures/class.yaml");

#[test]
fn variables_defaults_and_patches_take_effect() {
    let plan = plan(CLASS);
    assert_eq!(plan["warnings"], json!([]));
    assert_eq!(
        actions(&plan)[3..],
        [
            "create managedClusters elm-(random)",
            "none agentPools sys",
            "none agentPools apps"
        ]
    );
    let cluster = &plan["resources"][3]["body"];
    assert_eq!(
        [
            &cluster["tags"]["cluster"],
            &cluster["tags"]["team"],
            &cluster["sku"]["tier"]
        ],
        ["ELM", "red", "Free"]
    );
    assert_eq!(cluster["properties"]["kubernetesVersion"], "1.34.3");
    let pools = cluster["properties"]["agentPoolProfiles"]
        .as_array()
        .unwrap()
        .iter();
    let pools: Vec<_> = pools
        .map(|pool| json!([pool["name"], pool["mode"], pool["vmSize"], pool["count"]]))
        .collect();
    assert_eq!(
        pools,
        [
            json!(["apps", "User", "Standard_D8s_v3", 4]),
            json!(["sys", "System", "Standard_D2s_v3", 2])
        ]
    );
    assert!(!plan.to_string().contains("q0x0q"));
}

#[test]
fn a_change_of_a_topology_is_compared() {
    let paid = edited(
        CLASS,
        "      - {name: tags,",
        "      - {name: paid, value: true}\n      - {name: tags,",
    );
    let plan = compared(
        CLASS,
        &edited(&paid, "replicas: 4", "replicas: 5"),
        "-o json",
    )
    .json();
    assert_eq!(plan["warnings"], json!([]));
    assert_eq!(
        plan["resources"][3]["changes"],
        json!([{"field": "sku.tier", "before": "Free", "after": "Standard"}])
    );
    assert_eq!(plan["resources"][5]["remark"], "adds 1 node");

    let resized = compared(CLASS, &edited(CLASS, "D8s", "D16s"), "").stderr;
    let expected = "new.yaml:5: Cluster elm: spec.topology: its AzureManagedMachinePool elm-apps-(random): spec.sku";
    assert!(resized.contains(expected), "{resized}");
}

#[test]
fn names_that_the_cluster_has_been_given_are_used() {
    let reference = "  controlPlaneRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedControlPlane, name: elm-7xk2p}";
    let plan = plan(edited(
        CLASS,
        "  topology:",
        &format!("{reference}\n  topology:"),
    ));
    assert_eq!(actions(&plan)[3], "create managedClusters elm-7xk2p");
}

#[test]
fn what_cannot_be_expanded_is_not_guessed() {
    for (old, new, expected) in [
        (
            "{name: aks}\n    version",
            "{name: other}\n    version",
            "ClusterClass other is not among",
        ),
        (
            "- name: tier\n",
            "- name: tier\n      external: {generateExtension: a}\n",
            "calls a runtime extension",
        ),
        (
            "| upper",
            "| sha1sum",
            "this call of sha1sum is not supported",
        ),
        (
            "cluster.name |",
            "cluster.uid }}{{ 1 |",
            ".builtin.cluster.uid has no value",
        ),
        (
            "{name: tags, value",
            "{name: tabs, value",
            "the variable \"tags\" is required",
        ),
        (
            "class: user\n",
            "class: users\n",
            "has no MachinePool class \"users\"",
        ),
        ("spec/mode", "spec/deeper/mode", "there is no place for"),
    ] {
        let plan = plan(edited(CLASS, old, new));
        assert_eq!(actions(&plan), ["unknown Cluster elm"]);
        let warning = only_warning(&plan);
        assert!(
            warning.contains("was not expanded") && warning.contains(expected),
            "{warning}"
        );
    }
}

#[test]
fn a_fault_of_a_patched_object_is_reported_at_its_cluster() {
    let message = refusal(edited(CLASS, "value: System}", "value: Sistem}"));
    assert!(
        message.contains("in.yaml:5: Cluster elm: spec.topology: its AzureManagedMachinePool"),
        "{message}"
    );
}

/// The objects that Cluster API has made from [`CLASS`], as an export has them.
fn with_its_objects(class: &str) -> String {
    let reference = |kind: &str| {
        format!("{{apiGroup: infrastructure.cluster.x-k8s.io, kind: {kind}, name: elm-7xk2p}}")
    };
    let references = format!(
        "  controlPlaneRef: {}\n  infrastructureRef: {}\n  topology:",
        reference("AzureManagedControlPlane"),
        reference("AzureManagedCluster")
    );
    let ours = "---\napiVersion: infrastructure.cluster.x-k8s.io/v1beta1";
    let mut text = edited(class, "  topology:", &references);
    text += &format!(
        "{ours}\nkind: AzureManagedCluster\nmetadata: {{name: elm-7xk2p}}\n\
         {ours}\nkind: AzureManagedControlPlane\nmetadata: {{name: elm-7xk2p}}\n\
         spec: {{location: westeurope, version: v1.34.3, resourceGroupName: elm, identityRef: {{name: platform}}, \
         subscriptionID: 11111111-2222-3333-4444-555555555555, additionalTags: {{cluster: ELM, team: red, added: later}}}}\n"
    );
    for (name, mode, replicas) in [("sys", "System", 2), ("apps", "User", 4)] {
        text += &format!(
            "---\napiVersion: cluster.x-k8s.io/v1beta2\nkind: MachinePool\n\
             metadata: {{name: elm-{name}-b4, labels: {{topology.cluster.x-k8s.io/pool-name: {name}}}}}\n\
             spec: {{clusterName: elm, replicas: {replicas}, template: {{spec: {{clusterName: elm, version: v1.34.3, \
             infrastructureRef: {{apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureManagedMachinePool, name: elm-{name}-c5}}}}}}}}\n\
             {ours}\nkind: AzureManagedMachinePool\nmetadata: {{name: elm-{name}-c5}}\nspec: {{name: {name}, mode: {mode}, sku: Standard_D2s_v3}}\n"
        );
    }
    text
}

#[test]
fn an_edit_of_a_topology_reaches_the_objects_that_were_made_from_it() {
    let new = edited(
        &edited(CLASS, "team: red", "team: blue"),
        "replicas: 4",
        "replicas: 5",
    );
    let plan = compared(&with_its_objects(CLASS), &with_its_objects(&new), "-o json").json();
    assert_eq!(
        actions(&plan)[3..],
        [
            "update managedClusters elm-7xk2p",
            "none agentPools sys",
            "update agentPools apps"
        ]
    );
    assert_eq!(
        plan["resources"][3]["changes"],
        json!([{"field": "tags.team", "before": "red", "after": "blue"}])
    );
    assert_eq!(plan["resources"][5]["remark"], "adds 1 node");
}
