//! Which files are templates, and which of their variables must be set.

use serde_json::Value;

use crate::self_managed::EXAMPLE;
use crate::{Desk, MANAGED, OPERATOR, Run, edited};

const HOOK: &str = "---\napiVersion: batch/v1\nkind: Job\nmetadata: {name: hook}\nspec:\n  args:\n  - echo \"${HOSTNAME} ${#list[@]} ${count}\"\n";

fn run(manifests: &str, flags: &str) -> Run {
    let desk = Desk::new().with("in.yaml", manifests);
    let mut command = desk.command(&format!("-f in.yaml -o json {flags}"));
    Run::of(command.env("HOSTNAME", "runner").env("TEAM", "red"))
}

fn team(run: &Run) -> Value {
    run.json()["resources"][3]["body"]["tags"]["team"].clone()
}

#[test]
fn rendered_manifests_are_taken_as_they_are() {
    let rendered = edited(MANAGED, "rød", "$$500") + HOOK;
    assert_eq!(team(&run(&rendered, "")), "$$500");
    assert_eq!(team(&run(&rendered, "--substitute always")), "$500");
    for saved in [
        format!("\u{feff}{}", rendered.replace('\n', "\r\n")),
        format!("---\n{rendered}---\n"),
    ] {
        assert_eq!(
            run(&saved, "").json()["resources"],
            run(&rendered, "").json()["resources"]
        );
    }
}

#[test]
fn a_variable_in_a_field_that_we_read_makes_a_template() {
    let template = edited(MANAGED, "rød", "$$${TEAM}") + HOOK;
    assert_eq!(team(&run(&template, "")), "$red");
    assert_eq!(team(&run(&template, "--substitute never")), "$$${TEAM}");

    let unset = run(&template.replace("TEAM", "GROUP"), "").stderr;
    assert!(
        unset.contains("has a problem") && unset.contains("in.yaml:28: variable GROUP is not set"),
        "{unset}"
    );
    assert!(unset.contains("--substitute never"), "{unset}");
}

#[test]
fn a_template_needs_no_value_for_the_variables_of_its_scripts() {
    let script = "  kubeadmConfigSpec:\n    preKubeadmCommands: ['echo ${ADDRESS} ${a.b} ${']\n";
    let plan = run(&edited(EXAMPLE, "  kubeadmConfigSpec:\n", script), "").json();
    assert_eq!(plan["resources"], run(EXAMPLE, "").json()["resources"]);
}

#[test]
fn the_variables_of_one_line_are_told_apart() {
    let objects: Vec<Value> =
        serde_saphyr::from_multiple(&(edited(MANAGED, "rød", "${TEAM}") + HOOK)).unwrap();
    assert_eq!(team(&run(&Value::from(objects).to_string(), "")), "red");
}

#[test]
fn a_secret_is_read_only_if_an_object_of_ours_refers_to_it() {
    let secret = |name: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData:\n  other: ${{UNSET}}\n"
        )
    };
    let referrer = "apiVersion: kubernetesconfiguration.azure.com/v1api20230501\nkind: Extension\nmetadata: {name: e}\n\
                    spec: {owner: {armId: /subscriptions/s/resourceGroups/g}, configurationProtectedSettings: {name: settings}}";
    let with = |name| {
        Desk::new()
            .with("a.yaml", OPERATOR)
            .with("b.yaml", secret(name))
            .with("c.yaml", referrer)
            .run("-f .")
    };
    assert!(
        with("settings")
            .stderr
            .contains("b.yaml:5: variable UNSET is not set")
    );
    assert!(!with("scripts").stderr.contains("UNSET"));
}
