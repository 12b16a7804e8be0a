//! `--from`, and the forms of output for pull requests.

use capz_preview::{Draft, Live, Options};
use serde_json::json;

use crate::output::{actions, only_warning};
use crate::{Desk, EMBEDDED, MANAGED, OPERATOR, Run, edited};

pub(crate) fn compared(old: &str, new: &str, flags: &str) -> Run {
    let desk = Desk::new().with("old.yaml", old).with("new.yaml", new);
    desk.run(&format!("-f new.yaml --from old.yaml {flags}"))
}

fn writes(old: &str, new: &str) -> Vec<String> {
    let mut actions = actions(&compared(old, new, "-o json").json());
    actions.retain(|action| !action.starts_with("none"));
    actions
}

/// The managed cluster with a further pool.
pub(crate) fn with_pool(name: &str) -> String {
    let pool = Vec::from_iter(MANAGED.split("---\n"))[3..5].join("---\n");
    let pool = pool.replace("system", name).replace("System", "User");
    format!("{MANAGED}---\n{pool}")
}

pub(crate) fn assert_refused(old: &str, new: &str, expected: &str) {
    let run = compared(old, new, "--detailed-exitcode");
    assert_eq!(run.status, Some(1));
    assert!(
        run.stdout.contains("This would be refused"),
        "{}{}",
        run.stdout,
        run.stderr
    );
    assert!(run.stderr.contains(expected), "{}", run.stderr);
}

#[test]
fn an_upgrade_is_shown_in_each_form() {
    let new = with_pool("apps").replace("v1.34.3", "v1.35.0");
    let new = edited(&new, "replicas: 3", "replicas: 2");
    let new = edited(
        &new,
        "  mode: System",
        "  mode: System\n  nodeLabels: {tier: gold}",
    );
    let new = edited(&new, "team: rød", "cost: \"7\"");
    for form in ["text", "markdown", "mermaid"] {
        let run = compared(&with_pool("batch"), &new, &format!("-o {form}"));
        assert_eq!((run.status, run.stderr.as_str()), (Some(0), ""));
        insta::assert_snapshot!(format!("upgrade_{form}"), run.stdout);
    }
}

#[test]
fn a_removed_taint_is_shown() {
    let tainted = edited(
        MANAGED,
        "  mode:",
        "  taints: [{key: CriticalAddonsOnly, value: a, effect: NoSchedule}]\n  mode:",
    );
    let shown = compared(&tainted, MANAGED, "").stdout;
    assert!(
        shown.contains(r#"- nodeTaints: "CriticalAddonsOnly=a:NoSchedule""#),
        "{shown}"
    );
}

#[test]
fn the_detailed_exit_code_tells_changes_from_errors() {
    let status = |new: &str, flags| compared(MANAGED, new, flags).status;
    let scaled = edited(MANAGED, "replicas: 3", "replicas: 4");
    assert_eq!(status(&scaled, ""), Some(0));
    assert_eq!(status(&scaled, "--detailed-exitcode"), Some(2));
    assert_eq!(status(MANAGED, "--detailed-exitcode"), Some(0));
    assert_eq!(status("a: [", "--detailed-exitcode"), Some(1));
    assert_eq!(status(MANAGED, "--detailed-exitcode --mistyped"), Some(1));
}

#[test]
fn what_azure_would_not_notice_is_no_change() {
    let generated_key = edited(MANAGED, "  location:", "  sshPublicKey: \"\"\n  location:");
    let autoscaled = edited(
        MANAGED,
        "  mode:",
        "  scaling: {minSize: 1, maxSize: 9}\n  mode:",
    );
    let outside =
        "  name: fern-system\n  annotations: {cluster.x-k8s.io/replicas-managed-by: outside}\n";
    let outside = edited(MANAGED, "  name: fern-system\n", outside);
    for old in [MANAGED, EMBEDDED, OPERATOR, &generated_key] {
        assert_eq!(writes(old, &format!("# a comment\n{old}")), [""; 0]);
    }
    for old in [autoscaled, outside] {
        assert_eq!(
            writes(&old, &edited(&old, "replicas: 3", "replicas: 5")),
            [""; 0]
        );
    }
    for old in [MANAGED, EMBEDDED] {
        assert_eq!(
            writes(old, &edited(old, "westeurope", "West Europe")),
            [""; 0]
        );
    }
}

#[test]
fn an_upgrade_that_skips_a_minor_version_is_pointed_out() {
    let run = compared(MANAGED, &MANAGED.replace("v1.34.3", "v1.36.0"), "-o json");
    assert!(only_warning(&run.json()).contains("upgrade to 1.35 first"));
}

#[test]
fn a_version_below_the_running_one_is_pointed_out() {
    let run = compared(EMBEDDED, &EMBEDDED.replace("v1.34.3", "v1.33.0"), "-o json");
    assert!(only_warning(&run.json()).contains("1.33.0 is ignored, because AKS runs 1.34.3"));

    // As with --live, which has no earlier manifests for a webhook to go by.
    let draft = || {
        let objects = serde_saphyr::from_multiple(MANAGED).unwrap();
        Draft::new(objects, None, Options::default()).unwrap()
    };
    let warnings = |running: &str| {
        let mut live = Live::default();
        for mut held in draft().compare(None, None).unwrap().resources {
            for field in ["currentKubernetesVersion", "currentOrchestratorVersion"] {
                held.body["properties"][field] = running.into();
            }
            live.resources.insert(held.id, held.body);
        }
        let found = draft().compare(None, Some(&live)).unwrap().warnings;
        Vec::from_iter(found.into_iter().map(|warning| warning.fault.problem))
    };
    assert_eq!(warnings("1.34.3"), [""; 0]);
    let ignored = "1.34.3 is ignored, because AKS runs 1.35.0 and never downgrades";
    assert_eq!(
        warnings("1.35.0"),
        ["managedClusters/fern", "agentPools/system"].map(|name| format!("{name}: {ignored}"))
    );
}

#[test]
fn a_version_may_be_lowered_only_where_its_upgrade_did_not_succeed() {
    let draft = |version: &str, earlier: Option<&Draft>| {
        let objects = serde_saphyr::from_multiple(&MANAGED.replace("v1.34.3", version)).unwrap();
        let options = Options {
            subscription: Some("s"),
            ..Options::default()
        };
        Draft::new(objects, earlier, options).unwrap()
    };
    let is_refused = |state: &str, running: &str| {
        let mut live = Live::default();
        for mut held in draft("v1.35.0", None)
            .compare(None, None)
            .unwrap()
            .resources
        {
            held.body["properties"]["provisioningState"] = state.into();
            held.body["properties"]["currentKubernetesVersion"] = running.into();
            live.resources.insert(held.id, held.body);
        }
        let earlier = draft("v1.35.0", None);
        let plan = draft("v1.34.3", Some(&earlier))
            .compare(Some(&earlier), Some(&live))
            .unwrap();
        plan.refusals
            .iter()
            .any(|it| it.fault.field == "spec.version")
    };
    assert!(is_refused("Succeeded", "1.35.0"));
    assert!(is_refused("Failed", "1.35.0"));
    assert!(!is_refused("Failed", "1.34.3"));
    assert!(!is_refused("Canceled", "1.35.0"));
}

#[test]
fn a_change_that_a_webhook_or_azure_would_refuse_is_named() {
    assert_refused(
        MANAGED,
        &edited(MANAGED, "D2s", "D4s"),
        "new.yaml:60: AzureManagedMachinePool fern-system: spec.sku",
    );
    assert_refused(
        MANAGED,
        &MANAGED.replace("v1.34.3", "v1.33.0"),
        "AKS cannot downgrade",
    );
    assert_refused(
        EMBEDDED,
        &edited(EMBEDDED, "D2s", "D4s"),
        "agentPools/system: properties.vmSize is immutable",
    );
    assert_refused(
        EMBEDDED,
        &edited(EMBEDDED, "westeurope", "uksouth"),
        "managedClusters/oak: location is immutable",
    );
    assert_refused(
        EMBEDDED,
        &edited(EMBEDDED, "borrowed", "other"),
        "its name and its place are immutable",
    );

    let pinned = compared(
        EMBEDDED,
        &edited(EMBEDDED, "mode: System", "mode: System, maxPods: 30"),
        "-o json",
    );
    assert!(only_warning(&pinned.json()).contains("refuses 30 unless it chose that itself"));
}

#[test]
fn a_removed_cluster_goes_with_its_group_unless_another_needs_that() {
    let run = compared(MANAGED, "", "");
    insta::assert_snapshot!(run.stdout);

    let second = MANAGED.replace("fern", "oak").replace("oak-rg", "fern-rg");
    let plan = compared(&format!("{MANAGED}---\n{second}"), &second, "-o json").json();
    let resources = plan["resources"].as_array().unwrap().iter();
    let deleted = resources.filter(|r| r["action"] == "delete" && r["deletedWith"].is_null());
    assert_eq!(
        Vec::from_iter(deleted.map(|resource| &resource["type"])),
        [
            "Microsoft.ContainerService/managedClusters",
            "Microsoft.Network/virtualNetworks"
        ]
    );
    assert!(!actions(&plan).contains(&"update resourceGroups fern-rg".to_owned()));
}

#[test]
fn a_group_stays_for_a_resource_that_is_kept_or_still_wanted() {
    let documents: Vec<_> = OPERATOR.split("---\n").collect();
    let [group, identity, credential] = [2, 1, 5].map(|at| documents[at]);
    let old = [group, identity, credential].join("---\n");
    assert_eq!(
        writes(&old, credential),
        ["delete userAssignedIdentities app"]
    );

    let by_id =
        "{armId: /subscriptions/88888888-2222-3333-4444-555555555555/resourceGroups/shared}";
    let rest = [&edited(identity, "{name: shared}", by_id), credential].join("---\n");
    let old = format!("{}---\n{rest}", edited(group, "skip", "manage"));
    assert_eq!(writes(&old, &rest), [""; 0]);
    let text = compared(&old, &rest, "").stdout;
    assert!(
        text.contains("stays in Azure: it holds userAssignedIdentities/app"),
        "{text}"
    );
}

#[test]
fn renaming_a_pools_objects_changes_nothing() {
    let old = with_pool("apps");
    assert_eq!(
        writes(&old, &old.replace("fern-apps", "fern-work")),
        [""; 0]
    );
}

#[test]
fn a_rotated_secret_is_a_change_that_is_not_shown() {
    let plan = compared(
        OPERATOR,
        &edited(OPERATOR, "hunter2", "hunter2b"),
        "-o json",
    )
    .json();
    let field = "properties.configurationProtectedSettings.token";
    assert_eq!(
        plan["resources"][3]["changes"],
        json!([{"field": field, "before": "(secret)", "after": "(secret)"}])
    );

    let other_role = compared(OPERATOR, &edited(OPERATOR, "Reader", "Owner"), "").stderr;
    assert!(
        other_role
            .contains("could not compare properties.principalId, properties.roleDefinitionId"),
        "{other_role}"
    );
}

#[test]
fn the_earlier_manifests_may_have_variables_of_their_own() {
    let desk = Desk::new()
        .with(
            "in.yaml",
            edited(MANAGED, "replicas: 3", "replicas: ${COUNT}"),
        )
        .with("old.env", "COUNT=3")
        .with("new.env", "COUNT=1");
    let run = desk.run("-f in.yaml --env-file new.env --from in.yaml --from-env-file old.env");
    assert!(
        run.stdout.contains("system (removes 2 nodes)"),
        "{}",
        run.stdout
    );
}

#[test]
fn text_from_a_manifest_cannot_become_markup() {
    let group = r#"{"apiVersion": "resources.azure.com/v1api20200601", "kind": "ResourceGroup", "metadata": {"name": "a"},
        "spec": {"azureName": "x\"]|<b>@all`", "location": "a", "tags": {"t": "\n```\n# big"}}}"#;
    let desk = Desk::new().with("in.yaml", group);
    let markdown = desk.run("-f in.yaml -o markdown").stdout;
    assert!(
        markdown.contains(r#"x"\]\|\<b\>@&#8203;all\`"#),
        "{markdown}"
    );
    assert_eq!(
        markdown
            .lines()
            .filter(|line| line.trim_start().starts_with("```"))
            .count(),
        2
    );
    let mermaid = desk.run("-f in.yaml -o mermaid").stdout;
    assert!(
        mermaid.contains("x#34;#93;#124;#60;b#62;#64;all#96;\"]"),
        "{mermaid}"
    );
}

#[test]
fn a_whole_number_that_is_written_as_a_fraction_is_no_change() {
    let with_pods = |number: &str| {
        let patch = format!(
            "mode: System\n  asoManagedClustersAgentPoolPatches: ['{{\"spec\": {{\"maxPods\": {number}}}}}']"
        );
        edited(MANAGED, "mode: System", &patch)
    };
    let run = compared(&with_pods("50"), &with_pods("50.0"), "--detailed-exitcode");
    assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
}
