//! The steps that `check` gives can be followed, and each leaves a cluster that works.

use capz_addons::check::{Action, Verdict};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

impl TestCluster {
    /// Applies each step's edits, and asserts that no upgrade starts before it is safe.
    fn follow(mut self, report: &Report) -> Self {
        for step in &report.steps {
            for edit in &step.edits {
                let object = self
                    .0
                    .iter_mut()
                    .find(|object| object["kind"] == edit.kind)
                    .unwrap();
                let patch: json_patch::Patch = serde_json::from_value(json!(edit.patch)).unwrap();
                json_patch::patch(object, &patch).unwrap();
            }
            if let Action::Upgrade { versions } = &step.action {
                for version in versions {
                    let next = self.check_with(
                        None,
                        &Question {
                            to: *version,
                            ..to(0)
                        },
                    );
                    assert_eq!(breaks(&next), [""; 0], "before {}", step.title);
                    self.0[1]["spec"]["version"] = json!(format!("v{version}.0"));
                    self.0[2]["spec"]["template"]["spec"]["version"] =
                        json!(format!("v{version}.0"));
                }
            }
        }
        self
    }

    fn flags(&self, (object, pointer): (usize, &str)) -> Value {
        self.0[object].pointer(pointer).cloned().unwrap_or_default()
    }
}

#[test]
fn an_early_migration_keeps_the_volume_plugin_and_the_routes_as_they_were() {
    let cluster = TestCluster::in_tree(22).flag(&[CONTROLLER], "allocate-node-cidrs", "false");
    let report = cluster.check_with(
        None,
        &Question {
            external: true,
            ..to(23)
        },
    );
    assert_eq!(
        titles(&report),
        [
            "Install cloud-node-manager, disk-driver, file-driver",
            "Switch the control plane to the external provider",
            "Start cloud-controller-manager",
            "Switch the workers to the external provider",
            "Upgrade to 1.23",
        ]
    );
    assert_eq!(
        report.steps[3].action,
        Action::EditWorkers {
            replace: vec!["MachineDeployment fern".into()]
        }
    );
    let cluster = cluster.follow(&report);
    assert_eq!(cluster.flags(API_SERVER), json!({}));
    assert_eq!(cluster.flags(WORKER), json!({"cloud-provider": "external"}));
    assert_eq!(
        cluster.flags(CONTROLLER),
        json!({
            "allocate-node-cidrs": "false",
            "configure-cloud-routes": "false",
            "cloud-provider": "external",
            "cloud-config": AZURE_JSON,
            "external-cloud-volume-plugin": "azure",
        })
    );
}

#[test]
fn edits_leave_other_flags_alone_and_do_not_quote_them() {
    let cluster = TestCluster::in_tree(26).gates(&[WORKER], "Mine=true,CSIMigrationAzureDisk=true");
    let cluster = cluster.flag(&KUBELETS, "token", "hunter2").in_v1beta2();
    let report = cluster.check(34);
    assert!(!json!(report).to_string().contains("hunter2"));
    let cluster = cluster.follow(&report);
    let flag = |name, value| json!({"name": name, "value": value});
    assert_eq!(
        cluster.flags(WORKER),
        json!([
            flag("token", "hunter2"),
            flag("feature-gates", "Mine=true"),
            flag("cloud-provider", "external")
        ])
    );
    // v1beta2 refuses an empty list, and an empty section.
    assert_eq!(
        cluster.flags((1, "/spec/kubeadmConfigSpec/clusterConfiguration/apiServer")),
        Value::Null
    );
}

const SETTINGS: [(&str, &str); 11] = [
    ("cloud-provider", "azure"),
    ("cloud-provider", "external"),
    ("cloud-config", AZURE_JSON),
    ("external-cloud-volume-plugin", "azure"),
    ("azure-container-registry-config", AZURE_JSON),
    ("feature-gates", "CSIMigrationAzureDisk=false"),
    (
        "feature-gates",
        "CSIMigrationAzureDisk=true,CSIMigrationAzureFile=true",
    ),
    ("feature-gates", "CSIMigrationAzureFile=false,Other=true"),
    ("feature-gates", "CSIMigration=false"),
    ("feature-gates", "DisableCloudProviders=false"),
    ("feature-gates", "InTreePluginAzureDiskUnregister=true"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn following_the_steps_makes_any_upgrade_safe(
        from in 21..=32_u32,
        distance in 0..=12_u32,
        settings in prop::collection::vec((0..EVERYWHERE.len(), 0..SETTINGS.len()), 0..8),
        [in_tree, newer, external] in any::<[bool; 3]>(),
    ) {
        let mut cluster = if in_tree { TestCluster::in_tree(from) } else { TestCluster::external(from) };
        for (place, setting) in settings {
            cluster = cluster.flag(&[EVERYWHERE[place]], SETTINGS[setting].0, SETTINGS[setting].1);
        }
        let cluster = if newer { cluster.in_v1beta2() } else { cluster };
        let question = Question { external, ..to((from + distance).min(36)) };
        let after = cluster.clone().follow(&cluster.check_with(None, &question)).check_with(None, &question);
        prop_assert_eq!((after.verdict, breaks(&after)), (Verdict::Safe, vec![]));
        prop_assert_eq!(after.from, Some(question.to));
    }
}
