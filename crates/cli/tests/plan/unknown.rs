//! What the plan cannot work out is unknown, never "no changes", and fails a gate if its input has changed.

use serde_json::json;

use crate::changes::{compared, with_pool};
use crate::output::actions;
use crate::self_managed::EXAMPLE;
use crate::topology::CLASS;
use crate::{MANAGED, OPERATOR, edited};

const NOTHING: &str = "# Nothing is left.\n";

/// The headline, and the exit status under `--detailed-exitcode` and under a gate.
fn verdict(old: &str, new: &str) -> (String, [i32; 2]) {
    let runs =
        ["--detailed-exitcode", "--fail-on unknown,delete"].map(|flag| compared(old, new, flag));
    let headline = runs[0]
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("Plan: "));
    (
        headline.expect(&runs[0].stderr).to_owned(),
        runs.map(|run| run.status.unwrap()),
    )
}

fn assert_verdict(old: &str, new: &str, headline: &str, statuses: [i32; 2]) {
    assert_eq!(verdict(old, new), (headline.to_owned(), statuses));
}

#[test]
fn a_cluster_without_its_class_is_unknown_and_its_deletion_is_one() {
    let alone = CLASS.split("---\n").next().unwrap();
    let unknown = "has an unknown effect on Cluster default/elm.";
    assert_verdict(alone, NOTHING, "deletes Cluster default/elm.", [2, 3]);
    assert_verdict(
        alone,
        &edited(alone, "replicas: 4", "replicas: 5"),
        unknown,
        [2, 3],
    );
    assert_verdict(NOTHING, alone, unknown, [2, 3]);
    assert_verdict(alone, alone, "1 unknown.", [0, 0]);

    // Only the class has come or gone, so the resources are neither new nor deleted.
    for (old, new) in [(CLASS, alone), (alone, CLASS)] {
        assert_verdict(old, new, unknown, [2, 3]);
        assert_eq!(
            actions(&compared(old, new, "-o json").json()),
            ["unknown Cluster elm"]
        );
    }
    assert_eq!(
        compared(alone, &edited(alone, "red", "blue"), "--fail-on replace").status,
        Some(3)
    );
}

#[test]
fn an_edit_of_a_class_that_cannot_be_expanded_is_unknown() {
    let external = edited(
        CLASS,
        "- name: tier\n",
        "- name: tier\n      external: {generateExtension: a}\n",
    );
    let new = edited(
        &external,
        "default: Standard_D2s_v3",
        "default: Standard_B4ms",
    );
    assert_verdict(
        &external,
        &new,
        "has an unknown effect on Cluster default/elm.",
        [2, 3],
    );
    assert_verdict(&external, &external, "1 unknown.", [0, 0]);
}

#[test]
fn a_part_without_its_cluster_is_unknown() {
    let pool = Vec::from_iter(MANAGED.split("---\n"))[3..5].join("---\n");
    let scaled = edited(&pool, "replicas: 3", "replicas: 1");
    assert_verdict(
        &pool,
        &scaled,
        "has an unknown effect on MachinePool/fern-system in default/fern.",
        [2, 3],
    );
    assert_verdict(&pool, &pool, "2 unknown.", [0, 0]);
    assert!(
        verdict(&pool, NOTHING)
            .0
            .starts_with("deletes MachinePool/fern-system")
    );
}

/// The example with a control plane of another provider.
fn with_talos(fields: &str) -> String {
    let documents = EXAMPLE
        .split("---\n")
        .filter(|it| !it.contains("\nkind: KubeadmControlPlane\n"));
    let rest = Vec::from_iter(documents)
        .join("---\n")
        .replace("KubeadmControlPlane", "TalosControlPlane");
    format!(
        "{rest}---\napiVersion: controlplane.cluster.x-k8s.io/v1alpha3\nkind: TalosControlPlane\nmetadata: {{name: example-control-plane}}\n\
         spec: {{version: v1.34.3, {fields}: {{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: AzureMachineTemplate, name: example-control-plane}}}}\n"
    )
}

#[test]
fn another_providers_control_plane_is_planned_as_far_as_that_is_possible() {
    let old = with_talos("replicas: 3, infrastructureTemplate");
    let plan = compared(&old, &edited(&old, "replicas: 3", "replicas: 5"), "-o json").json();
    let mut resources = plan["resources"].as_array().unwrap().iter();
    assert_eq!(resources.find(|it| it["type"] == "Microsoft.Compute/virtualMachines" && it["action"] == "update").unwrap()["remark"], "adds 2 nodes");

    let (headline, statuses) = verdict(
        &old,
        &with_talos("replicas: 3, patches: [a], infrastructureTemplate"),
    );
    assert!(
        headline.starts_with("has an unknown effect on")
            && headline.contains("virtualMachines/example-control-plane-(random)"),
        "{headline}"
    );
    assert_eq!(statuses, [2, 3]);

    let [old, new] = [3, 5].map(|count| with_talos(&format!("replicas: {count}, machines")));
    assert!(
        verdict(&old, &new)
            .0
            .starts_with("has an unknown effect on TalosControlPlane/example-control-plane")
    );
}

#[test]
fn another_client_is_called_out() {
    let new = edited(MANAGED, "clientID: 7", "clientID: 8");
    assert_verdict(
        MANAGED,
        &new,
        "has an unknown effect on Cluster default/fern.",
        [2, 3],
    );
    assert!(
        compared(MANAGED, &new, "")
            .stdout
            .contains("signs in to Azure as another client")
    );
    assert_verdict(MANAGED, MANAGED, "no changes.", [0, 0]);
}

#[test]
fn a_value_from_another_source_that_cannot_be_read_is_unknown() {
    let role = |name: &str| {
        format!(
            "{OPERATOR}---\napiVersion: managedidentity.azure.com/v1api20230131\nkind: FederatedIdentityCredential\nmetadata: {{name: trust}}\n\
             spec: {{owner: {{armId: /subscriptions/88888888-2222-3333-4444-555555555555/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/i}}, \
             audiences: [a], subject: s, issuerFromConfig: {{name: {name}, key: url}}}}\n"
        )
    };
    assert_verdict(
        &role("a"),
        &role("b"),
        "has an unknown effect on federatedIdentityCredentials/trust.",
        [2, 3],
    );
    assert_verdict(&role("a"), &role("a"), "no changes.", [0, 0]);
}

#[test]
fn a_fault_of_the_earlier_manifests_does_not_keep_its_correction_from_being_planned() {
    let invalid = edited(
        MANAGED,
        "sku: Standard_D2s_v3",
        "sku: Standard_D2s_v3\n  maxPods: 1",
    );
    let plan = compared(&invalid, MANAGED, "-o json").json();
    assert_eq!(plan["refusals"], json!(null));

    let unplannable = with_pool("apps").replace("mode: System", "mode: User");
    assert_verdict(
        &unplannable,
        &with_pool("apps"),
        "has an unknown effect on Cluster default/fern.",
        [2, 3],
    );
}

#[test]
fn the_end_of_a_pause_is_unknown_without_azure() {
    let paused = edited(MANAGED, "\nspec:\n", "\nspec:\n  paused: true\n");
    assert_verdict(MANAGED, &paused, "no changes.", [0, 0]);
    let (headline, statuses) = verdict(&paused, MANAGED);
    assert!(
        headline.starts_with("has an unknown effect on") && statuses == [2, 3],
        "{headline}"
    );
}

#[test]
fn an_edit_of_a_class_without_its_clusters_is_unknown() {
    let class = CLASS.split_once("---\n").unwrap().1;
    let unknown = "has an unknown effect on ClusterClass/aks.";
    assert_verdict(
        class,
        &edited(class, "value: Standard}", "value: Premium}"),
        unknown,
        [2, 3],
    );
    assert_verdict(class, class, "no changes.", [0, 0]);
    assert_verdict(NOTHING, class, "no changes.", [0, 0]);
}

#[test]
fn a_kind_that_only_another_service_operator_serves_is_unknown() {
    let vault = "apiVersion: keyvault.azure.com/v1api20230701\nkind: Vault\nmetadata: {name: keys}\nspec: {location: a}\n";
    let moved = edited(vault, "location: a", "location: b");
    assert_verdict(vault, vault, "1 unknown.", [0, 0]);
    assert_verdict(
        vault,
        &moved,
        "has an unknown effect on Vault/keys.",
        [2, 3],
    );
}
