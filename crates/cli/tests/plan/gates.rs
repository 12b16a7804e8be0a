//! The summary and `--fail-on`: the worst effect first, by cluster.

use serde_json::json;

use crate::changes::{assert_refused, compared, with_pool};
use crate::output::{actions, only_warning};
use crate::self_managed::{EXAMPLE, with_spec};
use crate::topology::CLASS;
use crate::{Desk, EMBEDDED, MANAGED, edited, plan, refusal};

const GATES: [&str; 4] = ["delete", "replace", "exposure", "unknown"];

/// The summary's lines, without the last one, which says what was assumed.
fn summary(old: &str, new: &str) -> Vec<String> {
    let run = compared(old, new, "");
    assert_eq!(run.status, Some(0), "{}", run.stderr);
    let lines = run
        .stdout
        .lines()
        .skip_while(|line| !line.starts_with("Plan: "));
    let mut lines = Vec::from_iter(lines.map(str::to_owned));
    lines.pop();
    lines
}

fn failing_gates(old: &str, new: &str) -> Vec<&'static str> {
    let fails = |gate: &&str| match compared(old, new, &format!("--fail-on {gate}")).status {
        Some(0) => false,
        Some(3) => true,
        other => panic!("{other:?}"),
    };
    GATES.into_iter().filter(fails).collect()
}

fn with_ranges(ranges: &str) -> String {
    edited(
        MANAGED,
        "  location:",
        &format!("  apiServerAccessProfile: {{authorizedIPRanges: [{ranges}]}}\n  location:"),
    )
}

#[test]
fn each_gate_fails_for_its_own_effect_alone() {
    let office = with_ranges("203.0.113.0/24");
    let (upgraded, machines) = (
        MANAGED.replace("v1.34.3", "v1.35.0"),
        EXAMPLE.replace("v1.34.3", "v1.35.0"),
    );
    for (old, new, expected) in [
        (&*with_pool("apps"), MANAGED, vec!["delete"]),
        (MANAGED, &upgraded, vec!["replace"]),
        (EXAMPLE, &machines, vec!["replace"]),
        (
            EXAMPLE,
            &EXAMPLE.replace("WORKER_MACHINE_COUNT:=2", "WORKER_MACHINE_COUNT:=1"),
            vec!["delete"],
        ),
        (
            EXAMPLE,
            &edited(EXAMPLE, "  replicas: ${WORKER_MACHINE_COUNT:=2}\n", ""),
            vec!["delete"],
        ),
        (
            MANAGED,
            &edited(MANAGED, "replicas: 3", "replicas: 2"),
            vec!["delete"],
        ),
        (
            MANAGED,
            &edited(MANAGED, "replicas: 3", "replicas: 4"),
            vec![],
        ),
        (&office, MANAGED, vec!["exposure"]),
        (&office, &with_ranges("0.0.0.0/1"), vec!["exposure"]),
        (&office, &with_ranges("203.0.113.7/32"), vec![]),
        (MANAGED, &office, vec![]),
        (MANAGED, &with_pool("apps"), vec![]),
        ("# None yet.\n", EXAMPLE, vec![]),
    ] {
        assert_eq!(failing_gates(old, new), expected, "{:?}", summary(old, new));
    }
    let run = compared(
        &office,
        MANAGED,
        "--fail-on delete,exposure --detailed-exitcode",
    );
    assert_eq!(run.status, Some(3));
    assert_eq!(
        run.stderr,
        "--fail-on: this opens the API server to the Internet in default/fern\n"
    );
}

#[test]
fn nodes_that_go_lead_the_summary() {
    let fewer = EXAMPLE.replace("WORKER_MACHINE_COUNT:=2", "WORKER_MACHINE_COUNT:=1");
    assert_eq!(
        summary(EXAMPLE, &fewer)[0],
        "Plan: deletes 1 of the nodes of virtualMachines/example-workers-(random) in default/example."
    );
    let stopped = edited(
        &with_pool("apps"),
        "mode: User",
        r#"mode: User
  asoManagedClustersAgentPoolPatches: ['{"spec": {"powerState": {"code": "Stopped"}}}']"#,
    );
    assert_eq!(
        summary(&with_pool("apps"), &stopped)[0],
        "Plan: deletes 3 of the nodes of agentPools/apps in default/fern."
    );
}

#[test]
fn a_security_rule_and_a_public_address_are_exposures() {
    let rule = "{name: ssh, description: a, protocol: Tcp, direction: Inbound, priority: 2300, source: '*', sourcePorts: '*', destination: '*', destinationPorts: '22'}";
    let with_rules = |rules: &str| {
        with_spec(&format!(
            "networkSpec: {{subnets: [{{name: cp, role: control-plane}}, {{name: nodes, role: node, securityGroup: {{name: nodes, securityRules: [{rules}]}}}}]}}"
        ))
    };
    assert_eq!(
        summary(&with_rules(""), &with_rules(rule))[0],
        "Plan: opens port 22 to the Internet in default/example."
    );
    let public = with_pool("apps").replace("mode: User", "mode: User\n  enableNodePublicIP: true");
    assert_eq!(
        summary(MANAGED, &public)[0],
        "Plan: gives nodes public addresses in default/fern."
    );
}

#[test]
fn a_move_to_another_namespace_deletes_the_cluster() {
    let within = |text: &str, namespace: &str| {
        let text = text
            .replace("${NAMESPACE:=default}", namespace)
            .replace("[default]", &format!("[{namespace}]"));
        if text.contains("  namespace: ") {
            text
        } else {
            text.replace(
                "\nmetadata:\n",
                &format!("\nmetadata:\n  namespace: {namespace}\n"),
            )
        }
    };
    let embedded = include_str!("../../../../templates/aks-aso.yaml");
    for (manifests, name, nodes) in [
        (MANAGED, "fern", "managedClusters fern"),
        (
            EXAMPLE,
            "example",
            "virtualMachines example-workers-(random)",
        ),
        (embedded, "example", "managedClusters example"),
    ] {
        let [old, new] = ["red", "blue"].map(|namespace| within(manifests, namespace));
        assert_eq!(
            summary(&old, &new)[0],
            format!("Plan: deletes Cluster red/{name}.")
        );
        let plan = compared(&old, &new, "-o json").json();
        assert_eq!(
            plan["clusters"][0],
            json!({"cluster": format!("red/{name}"), "effects": ["delete"]})
        );
        for action in ["delete", "create"] {
            assert!(
                actions(&plan).contains(&format!("{action} {nodes}")),
                "{:?}",
                actions(&plan)
            );
        }
    }
}

#[test]
fn the_deletion_of_what_is_protected_is_refused() {
    let annotation = "  annotations: {capz-rs.infrastructure.cluster.x-k8s.io/deletion-protection: 'true'}\n  name: fern\n";
    let protected = |text: &str| edited(text, "  name: fern\n", annotation);
    assert_refused(
        &protected(MANAGED),
        "# Nothing is left.\n",
        "old.yaml:4: Cluster fern: metadata.annotations",
    );
    assert_refused(
        &protected(&with_pool("apps")),
        &protected(MANAGED),
        "Cluster fern has deletion protection",
    );
}

fn fleet(size: usize, edit: impl Fn(usize, String) -> String) -> String {
    let clusters =
        (0..size).map(|number| edit(number, MANAGED.replace("fern", &format!("fern{number:03}"))));
    Vec::from_iter(clusters).join("---\n")
}

#[test]
fn the_markdown_of_a_fleet_is_folded_and_leads_with_the_worst() {
    let new = fleet(199, |_, cluster| cluster.replace("v1.34.3", "v1.35.0"));
    let markdown = compared(&fleet(200, |_, cluster| cluster), &new, "-o markdown").stdout;
    assert!(
        markdown.starts_with("### Plan: deletes Cluster default/fern199.\n"),
        "{markdown}"
    );
    insta::assert_snapshot!(markdown);
}

#[test]
fn markdown_fits_a_comment_even_if_no_two_changes_are_alike() {
    let tagged = |number: usize, cluster: String| {
        let tags = String::from_iter(
            (0..40).map(|key| format!("t{key}: v{number}{}\n    ", "@".repeat(200))),
        );
        cluster
            .replace("team: ", &format!("{tags}team: "))
            .replace("name: system", &format!("name: p{number}"))
    };
    let markdown = compared(
        &fleet(150, |_, cluster| cluster),
        &fleet(150, tagged),
        "-o markdown",
    )
    .stdout;
    assert!(
        (50_000..60_000).contains(&markdown.len()),
        "{}",
        markdown.len()
    );
    assert!(
        markdown.contains("more lines, which `-o text` shows")
            && markdown.contains("```\n\n</details>")
    );
}

#[test]
fn what_cluster_api_would_refuse_is_refused() {
    let two = refusal(edited(EXAMPLE, "MACHINE_COUNT:=1}", "MACHINE_COUNT:=2}"));
    assert!(
        two.contains("KubeadmControlPlane example-control-plane: spec.replicas: is 2, but"),
        "{two}"
    );
    assert_refused(
        &EXAMPLE.replace("v1.34.3", "v1.33.1"),
        &EXAMPLE.replace("v1.34.3", "v1.35.0"),
        "goes from 1.33 to 1.35",
    );
    let (rest, workers) = EXAMPLE.rsplit_once("v1.34.3").unwrap();
    assert_refused(
        EXAMPLE,
        &format!("{rest}v1.35.0{workers}"),
        "1.35 is newer than the control plane's 1.34",
    );

    let version = |to: &str| edited(CLASS, "version: v1.34.3", &format!("version: {to}"));
    assert_refused(
        CLASS,
        &version("v1.36.0"),
        "spec.topology.version: goes from 1.34 to 1.36",
    );
    assert_refused(
        CLASS,
        &version("v1.34.1"),
        "Cluster API refuses a lower version",
    );
    let in_steps = |text: &str| {
        edited(
            text,
            "spec:\n  infrastructure:",
            "spec:\n  kubernetesVersions: [v1.34.3, v1.35.0, v1.36.0]\n  infrastructure:",
        )
    };
    let plan = compared(&in_steps(CLASS), &in_steps(&version("v1.36.0")), "-o json").json();
    assert!(only_warning(&plan).contains("AKS refuses to skip a minor version"));
}

#[test]
fn a_gate_that_the_manifests_need_is_named() {
    let frontends = "networkSpec: {apiServerLB: {frontendIPs: [{name: outer, publicIP: {name: api}}, {name: inner, privateIP: 10.0.0.50}]}}";
    let plan = plan(with_spec(frontends));
    let balancers = actions(&plan)
        .into_iter()
        .filter(|it| it.starts_with("create loadBalancers example-public-lb"));
    assert_eq!(balancers.count(), 2);
    let warnings = plan["warnings"].to_string();
    assert!(warnings.contains("APIServerILB"), "{warnings}");
    let run = Desk::new()
        .with("in.yaml", with_spec(frontends))
        .run("-f in.yaml --feature-gates APIServerILB=false");
    assert!(
        run.status == Some(1) && run.stderr.contains("APIServerILB"),
        "{}",
        run.stderr
    );
}

#[test]
fn more_than_azure_allows_is_refused() {
    let rules = (0..3000).map(|it| {
        format!(
            "{{name: r{it}, description: a, protocol: Tcp, direction: Inbound, priority: {}}}",
            100 + it
        )
    });
    let rules = Vec::from_iter(rules).join(", ");
    let network = format!(
        "networkSpec: {{subnets: [{{name: cp, role: control-plane}}, {{name: nodes, role: node, securityGroup: {{name: nodes, securityRules: [{rules}]}}}}]}}"
    );
    assert!(refusal(with_spec(&network)).contains("Azure allows at most 1000"));

    let pool = Vec::from_iter(MANAGED.split("---\n"))[3..5].join("---\n");
    let pools = String::from_iter(
        (0..990).map(|it| format!("---\n{}", pool.replace("system", &format!("p{it}")))),
    );
    assert!(refusal(format!("{MANAGED}{pools}")).contains("100 pools"));
    let head =
        "---\napiVersion: containerservice.azure.com/v1api20250801\nkind: ManagedClustersAgentPool";
    let pools =
        String::from_iter((0..100).map(|it| {
            format!("{head}\nmetadata: {{name: p{it}}}\nspec: {{owner: {{name: oak}}}}\n")
        }));
    assert!(refusal(format!("{EMBEDDED}{pools}")).contains("100 pools"));
}

#[test]
fn text_that_reorders_what_is_around_it_is_escaped_in_every_form() {
    let new = edited(MANAGED, "rød", "\"a\\u202Eb\"");
    for form in ["text", "markdown", "mermaid", "json"] {
        let run = compared(MANAGED, &new, &format!("-o {form}"));
        assert!(
            run.status == Some(0) && !run.stdout.contains('\u{202e}'),
            "{form}"
        );
        assert!(form == "mermaid" || run.stdout.contains("202e"), "{form}");
    }
    assert_eq!(
        plan(&new)["resources"][3]["body"]["tags"]["team"],
        "a\u{202e}b"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_small_file_of_aliases_is_refused_in_little_memory() {
    let levels = (1..20).map(|it| {
        format!(
            "k{it}: &a{it} {{{}}}\n",
            String::from_iter(('a'..='i').map(|key| format!("{key}: *a{}, ", it - 1)))
        )
    });
    let desk = Desk::new().with(
        "in.yaml",
        format!("k0: &a0 {{a: 1}}\n{}", String::from_iter(levels)),
    );
    let mut limited = std::process::Command::new("sh");
    limited.args([
        "-c",
        "ulimit -d 102400 && exec \"$0\" plan -f in.yaml",
        env!("CARGO_BIN_EXE_capz"),
    ]);
    let run = crate::Run::of(limited.current_dir(&desk.0));
    assert!(
        run.status == Some(1) && run.stderr.contains("aliases expand"),
        "{}",
        run.stderr
    );
}
