//! Input as people save it gives the same plan as a clean file.

use std::fs::File;

use serde_json::{Value, json};

use crate::{Desk, MANAGED, Run, edited, plan};

fn objects() -> Vec<Value> {
    MANAGED
        .split("---\n")
        .map(|document| serde_saphyr::from_str(document).unwrap())
        .collect()
}

fn assert_same_plan(manifests: impl AsRef<[u8]>) {
    assert_eq!(plan(manifests), plan(MANAGED));
}

#[test]
fn line_endings_and_byte_order_marks_do_not_matter() {
    assert_same_plan(MANAGED.replace('\n', "\r\n"));
    assert_same_plan(format!(
        "\u{feff}{}",
        MANAGED.replace("---\n", "---\n\u{feff}")
    ));
    assert_same_plan(MANAGED.trim_end());
}

#[test]
fn utf_16_is_read_in_both_byte_orders_but_needs_a_byte_order_mark() {
    let marked = format!("\u{feff}{}", MANAGED.replace('\n', "\r\n"));
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let encoded = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(bytes));
        assert_same_plan(encoded(&marked));
        let message = crate::refusal(encoded(MANAGED));
        assert!(
            message.contains("in.yaml:1: is neither UTF-8 nor UTF-16 with a byte order mark")
                && message.contains("save it as UTF-8"),
            "{message}"
        );
    }
}

#[test]
fn empty_documents_and_comments_are_skipped() {
    let between = MANAGED.replace("---\n", "...\n--- # next\n\n---\n# needs ${UNSET}\n");
    assert_same_plan(format!(
        "%YAML 1.1\n---\n{between}---\n{{}}\n---\nnull\n---\n"
    ));
}

#[test]
fn anchors_and_merges_are_expanded() {
    let anchored = edited(MANAGED, "  name: fern\n", "  name: &name fern\n");
    let anchored = edited(
        &anchored,
        "  controlPlaneRef:\n",
        "  controlPlaneRef: &ref\n",
    );
    assert_same_plan(edited(
        &anchored,
        "    apiGroup: infrastructure.cluster.x-k8s.io\n    kind: AzureManagedCluster\n",
        "    kind: AzureManagedCluster\n    <<: [*ref, {name: *name}]\n",
    ));
}

#[test]
fn the_order_of_documents_does_not_matter() {
    assert_same_plan(MANAGED.rsplit("---\n").collect::<Vec<_>>().join("---\n"));
}

#[test]
fn json_is_read_as_an_array_or_as_a_stream() {
    let array = serde_json::to_string_pretty(&objects()).unwrap();
    assert_same_plan(
        array
            .replace("  ", "\t")
            .replace('/', "\\/")
            .replace('ø', "\\u00f8"),
    );
    assert_same_plan(
        objects()
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join("\n"),
    );
}

#[test]
fn an_export_is_read_without_what_the_server_and_the_controllers_added() {
    let mut items = objects();
    for item in &mut items {
        item["status"] = json!({"unheardOf": true, "conditions": "of another version"});
        item["metadata"]["uid"] = "1".into();
        item["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
    }
    let owner = json!({"controller": true, "kind": "AzureManagedControlPlane", "name": "fern"});
    items.push(json!({
        "apiVersion": "resources.azure.com/v1api20200601",
        "kind": "ResourceGroup",
        "metadata": {"name": "fern-rg", "ownerReferences": [owner]},
        "spec": {"location": "westeurope"},
    }));
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items});
    assert_same_plan(serde_saphyr::to_string(&list).unwrap());
}

#[test]
fn other_projects_kinds_and_repeated_objects_are_passed_over() {
    let foreign = "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2\nkind: AWSCluster\nspec: 7";
    assert_same_plan(format!("{MANAGED}---\n{foreign}\n---\n{MANAGED}"));
}

#[test]
fn a_location_may_be_written_as_the_portal_shows_it() {
    assert_same_plan(edited(MANAGED, "westeurope", "West Europe"));
}

#[test]
fn folders_and_standard_input_are_read() {
    let (first, rest) = MANAGED.split_once("---\n").unwrap();
    let desk = Desk::new()
        .with("fleet/a.yml", first)
        .with("fleet/deeper/b.YAML", rest)
        .with("fleet/README.md", "not: [yaml")
        .with("fleet/kustomization.yaml", "resources: [a.yml]")
        .with("fleet/.github/ci.yaml", "on: push");
    assert_eq!(desk.run("-f fleet -o json").json(), plan(MANAGED));

    let input = File::open(desk.0.path().join("fleet/a.yml")).unwrap();
    let piped = Run::of(desk.command("-f - -f fleet/deeper -o json").stdin(input));
    assert_eq!(piped.json(), plan(MANAGED));
}

#[test]
fn an_env_file_wins_over_the_environment() {
    let template = MANAGED
        .replace("fern", "${NAME}")
        .replace("westeurope", "${PLACE}");
    let desk = Desk::new()
        .with(
            "in.yaml",
            edited(&template, "replicas: 3", "replicas: ${COUNT:=3}"),
        )
        .with(
            "a.env",
            "\u{feff}# for the shell too\r\nexport NAME=\"fern\"\r\n",
        );
    let mut command = desk.command("-f in.yaml --env-file a.env -o json");
    assert_eq!(
        Run::of(command.envs([("NAME", "oak"), ("PLACE", "westeurope")])).json(),
        plan(MANAGED)
    );
}
