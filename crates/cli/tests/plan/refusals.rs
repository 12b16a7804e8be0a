//! Wrong input is refused with its place and a remedy.

use crate::{Desk, EMBEDDED, MANAGED, OPERATOR, edited, refusal};

fn assert_refused(manifests: impl AsRef<[u8]>, expected: &str) {
    let message = refusal(manifests);
    assert!(
        message.contains(expected),
        "expected {expected:?} in:\n{message}"
    );
}

#[test]
fn all_faults_are_named_at_once() {
    let faulty = [
        ("  additionalTags", "  aditionalTags"),
        ("mode: System", "mode: system"),
        ("principalId: {name", "principal: {name"),
        ("reconcile-policy: skip", "reconcile-policy: Skip"),
        ("Settings: {name: flux}", "Settings: hunter2"),
        ("aHVudGVyMg==", "hunter2!"),
        (
            "kind: AzureManagedCluster\nmetadata",
            "kind: AzureCluster\nmetadata",
        ),
        ("kind: RoleAssignment", "kind: RoleAsignment"),
    ]
    .into_iter()
    .fold(format!("{MANAGED}---\n{OPERATOR}"), |text, (old, new)| {
        edited(&text, old, new)
    });
    insta::assert_snapshot!(refusal(faulty));
}

#[test]
fn missing_variables_of_all_files_are_named_at_once() {
    let desk = Desk::new()
        .with("a.yaml", "a: ${ONE}\nb: ${TWO}")
        .with("b.yaml", "a: ${THREE}");
    let run = desk.run("-f a.yaml -f b.yaml");
    assert_eq!(run.status, Some(1));
    for expected in [
        "a.yaml:1: variable ONE",
        "a.yaml:2: variable TWO",
        "b.yaml:1: variable THREE",
    ] {
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn what_would_stall_the_manager_is_refused() {
    for (old, new, expected) in [
        ("mode: System", "mode: User", "without a system pool"),
        (
            "list: [default]",
            "list: [red]",
            "in.yaml:24: AzureManagedControlPlane fern: spec.identityRef",
        ),
        (
            "      version: v1.34.3",
            "      version: v1.35.0",
            "AzureManagedMachinePool fern-system",
        ),
        (
            "replicas: 3",
            "replicas: three",
            "in.yaml:41: MachinePool fern-system: spec.replicas",
        ),
    ] {
        assert_refused(edited(MANAGED, old, new), expected);
    }
    assert_refused(
        edited(
            EMBEDDED,
            "unheardOf: {enabled: true}",
            "kubernetesVersion: 1.33.0",
        ),
        "in.yaml:25: AzureASOManagedControlPlane oak: spec.resources[0].spec.kubernetesVersion",
    );
    let mixed = MANAGED.replace(
        "kind: AzureManagedCluster\n",
        "kind: AzureASOManagedCluster\n",
    );
    assert_refused(mixed, "use an AzureManagedCluster");
    assert_refused(
        edited(OPERATOR, "AZURE_TENANT_ID", "TENANT"),
        "key AZURE_TENANT_ID is missing",
    );
    let circle = "{group: authorization.azure.com, kind: RoleAssignment, name: reader}";
    let owner = "{group: resources.azure.com, kind: ResourceGroup, name: shared}";
    assert_refused(
        edited(OPERATOR, owner, circle),
        "in.yaml:6: RoleAssignment reader: spec.owner",
    );
}

#[test]
fn a_misspelt_kind_or_reference_does_not_pass_for_another_projects() {
    for (old, new, expected) in [
        ("kind: Cluster", "kind: cluster", "write Cluster"),
        (
            "name: fern\n",
            "name: Fern\n",
            "in.yaml:4: Cluster Fern: metadata.name",
        ),
        (
            "westeurope",
            "ｗesteurope",
            "in.yaml:20: AzureManagedControlPlane fern: spec.location",
        ),
        (
            "clusterName: fern",
            "clusterName: Fern",
            "in.yaml:40: MachinePool fern-system: spec.clusterName",
        ),
        (
            "kind: Cluster",
            "kind: Ｃluster",
            "in.yaml:2: Ｃluster fern: kind",
        ),
        (
            "\nkind: AzureManagedCluster",
            "\nkind: azureManagedCluster",
            "write AzureManagedCluster",
        ),
        (
            "    name: fern\n",
            "    name: fren\n",
            "in.yaml:6: Cluster fern: spec.controlPlaneRef",
        ),
        (
            "  kind: AzureManagedMachinePool",
            "  kind: AzurManagedMachinePool",
            "did you mean AzureManagedMachinePool fern-system?",
        ),
    ] {
        assert_refused(edited(MANAGED, old, new), expected);
    }
}

#[test]
fn a_slip_in_cluster_apis_objects_is_refused() {
    for (old, new, expected) in [
        (
            "replicas: 3",
            "replcas: 3",
            "in.yaml:41: MachinePool fern-system: spec.replcas",
        ),
        ("      version:", "      verison:", "did you mean version?"),
        ("kind: Cluster", "kind: Clustr", "did you mean Cluster?"),
        (
            "apiVersion: infrastructure",
            "apiVersion: infrastucture",
            "did you mean infrastructure.cluster.x-k8s.io?",
        ),
        ("replicas: 3", "replicas: -1", "spec.replicas"),
        ("replicas: 3", "replicas: 0", "from 1 to 1000 replicas"),
    ] {
        assert_refused(edited(MANAGED, old, new), expected);
    }
}

#[test]
fn a_closed_feature_gate_refuses_its_kinds() {
    let run = Desk::new()
        .with("in.yaml", MANAGED)
        .run("-f in.yaml --feature-gates MachinePool=false");
    assert_eq!(run.status, Some(1));
    assert!(
        run.stderr.contains("needs the feature gate MachinePool"),
        "{}",
        run.stderr
    );
}

#[test]
fn what_is_not_a_manifest_is_refused_without_being_quoted() {
    for (input, expected) in [
        (&b"a: 1\nb: \"hunter2\nc: 2"[..], "is not valid YAML"),
        (b"a: 1\nb: *hunter2", "in.yaml:2: is not valid YAML"),
        (
            b"a: 1\n\na: hunter2",
            "in.yaml:3: a is already set on line 1",
        ),
        (b"a: {{ .Values.hunter2 }}", "render it first"),
        (b"```yaml\na: 1\n```", "lines of Markdown"),
        ("a:\u{a0}1\nb: 2".as_bytes(), "non-breaking spaces"),
        (b"// note\n{\n  \"a\": 1\n}", "remove the // comment"),
        (b"a:\n\tb: 1", "in place of tabs"),
        (b"hunter2", "in.yaml:1: is not a Kubernetes object"),
        (b"kind: Secret", "apiVersion: is required"),
        (b"a: 1\nb: \xf8", "in.yaml:2: is neither UTF-8 nor UTF-16"),
        (b"# nothing\n---\n", "holds no objects"),
    ] {
        assert_refused(input, expected);
    }
}

#[test]
fn an_object_that_is_defined_twice_names_both_places() {
    let twice = format!(
        "{MANAGED}---\n{}",
        edited(MANAGED, "replicas: 3", "replicas: 4")
    );
    assert_refused(
        twice,
        "MachinePool fern-system: is also defined, differently, at in.yaml:35",
    );
}

#[test]
fn input_beyond_the_limits_is_refused() {
    assert_refused(
        format!("a: {}{}", "[".repeat(150), "]".repeat(150)),
        "more than 100 levels deep",
    );

    let levels = |value: fn(usize) -> String| {
        (1..200)
            .map(|n| format!("k{n}: &a{n} {}\n", value(n - 1)))
            .collect::<String>()
    };
    let deep = levels(|below| format!("[*a{below}]"));
    assert_refused(format!("k: &a0 x\n{deep}"), "more than 100 levels deep");
    let wide = levels(|below| format!("[{}]", format!("*a{below}, ").repeat(9)));
    assert_refused(
        format!("k: &a0 {}\n{wide}", "x".repeat(4000)),
        "aliases expand",
    );

    let desk = Desk::new();
    std::fs::File::create(desk.0.path().join("huge.yaml"))
        .unwrap()
        .set_len(129 << 20)
        .unwrap();
    assert!(
        desk.run("-f huge.yaml")
            .stderr
            .contains("huge.yaml: is larger than 128 MiB")
    );
}

#[test]
fn text_from_a_manifest_cannot_steer_the_terminal() {
    let message = refusal(edited(
        MANAGED,
        "  location:",
        "  \"\\e[2J\": 1\n  location:",
    ));
    assert!(
        message.contains(r"\u{1b}[2J") && !message.contains('\x1b'),
        "{message}"
    );
}

#[test]
fn wrong_usage_and_wrong_input_have_their_own_statuses() {
    let desk = Desk::new();
    assert_eq!(desk.run("").status, Some(2));
    let run = desk.run("-f absent.yaml");
    assert_eq!(run.status, Some(1));
    assert!(
        run.stderr.contains("absent.yaml: cannot be read"),
        "{}",
        run.stderr
    );
}
