use capz_api::names::label;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

const CONTROL_PLANE: Kind = Kind::ManagedControlPlane;

#[test]
fn a_control_plane_gets_its_names_from_itself_and_its_cluster() {
    let spec = "resourceGroupName: '', version: 1.33.2, sku: {tier: Paid},
        fleetsMember: {managerName: f, managerResourceGroup: g},
        extensions: [{name: e, extensionType: t, plan: {product: p}}]";
    let given = patched(
        object(CONTROL_PLANE, spec),
        "metadata: {labels: {cluster.x-k8s.io/cluster-name: oak}}",
    );
    let expected = "
        version: v1.33.2
        location: westeurope
        identityRef: {name: id}
        resourceGroupName: oak
        nodeResourceGroupName: MC_oak_fern_westeurope
        dnsPrefix: fern
        sku: {tier: Standard}
        networkPlugin: azure
        loadBalancerSKU: Standard
        enablePreviewFeatures: false
        virtualNetwork: {name: fern, resourceGroup: oak, cidrBlock: 10.0.0.0/8, subnet: {name: fern, cidrBlock: 10.240.0.0/16}}
        fleetsMember: {name: oak, group: default, managerName: f, managerResourceGroup: g}
        extensions: [{name: e, extensionType: t, autoUpgradeMinorVersion: true, plan: {name: fern-p, product: p}}]";
    assert_eq!(defaulted(given, None)["spec"], yaml(expected));
}

#[test]
fn overlay_ranges_apply_only_where_the_schema_has_not() {
    for (network, ranges) in [
        ("null", ["10.224.0.0/12", "10.224.0.0/16"]),
        ("{name: net}", ["10.0.0.0/8", "10.224.0.0/16"]),
        ("{subnet: {}}", ["10.0.0.0/8", "10.240.0.0/16"]),
    ] {
        let spec = format!("networkPluginMode: overlay, virtualNetwork: {network}");
        let network = &defaulted(object(CONTROL_PLANE, &spec), None)["spec"]["virtualNetwork"];
        assert_eq!(
            [&network["cidrBlock"], &network["subnet"]["cidrBlock"]],
            ranges
        );
    }
}

#[test]
fn a_template_leaves_the_networks_name_to_each_cluster() {
    let template = defaulted(object(Kind::ManagedControlPlaneTemplate, ""), None);
    let expected = "{cidrBlock: 10.0.0.0/8, subnet: {name: fern, cidrBlock: 10.240.0.0/16}}";
    assert_eq!(
        template["spec"]["template"]["spec"]["virtualNetwork"],
        yaml(expected)
    );
}

#[test]
fn a_pool_is_named_and_labelled_with_its_mode() {
    let pool = defaulted(object(Kind::ManagedMachinePool, "mode: System"), None);
    let expected = "{name: fern, mode: System, sku: Standard_D2s_v3, osType: Linux, osDiskType: Managed, scaleDownMode: Delete}";
    assert_eq!(pool["spec"], yaml(expected));
    let demoted = defaulted(patched(pool.clone(), "spec: {mode: User}"), Some(&pool));
    assert_eq!(
        demoted["metadata"]["labels"][label::AGENT_POOL_MODE],
        "User"
    );
}

#[test]
fn a_generated_key_is_valid_and_survives_applying_the_manifest_again() {
    let manifest = object(CONTROL_PLANE, "sshPublicKey: ''");
    let mut stored = manifest.clone();
    admission::default(&mut stored, None, admission::generate_ssh_key);
    assert!(stored["spec"]["sshPublicKey"].as_str().unwrap().len() > 400);
    assert_eq!(create(stored.clone(), &Context::default()), []);
    assert_eq!(defaulted(manifest.clone(), Some(&stored)), stored);

    let keyless = defaulted(object(CONTROL_PLANE, ""), None);
    assert_eq!(keyless["spec"].get("sshPublicKey"), None);
    assert_eq!(defaulted(manifest, Some(&keyless)), keyless);
}

#[test]
fn a_replacement_keeps_what_controllers_wrote_and_a_patch_does_not() {
    let manifest = object(Kind::ManagedMachinePool, "");
    let written = "
        metadata: {finalizers: [ours], annotations: {capz-rs.infrastructure.cluster.x-k8s.io/journal: kept, other: lost}}
        spec: {subnetName: nodes, providerIDList: [a]}";
    let stored = patched(defaulted(manifest.clone(), None), written);
    let expected = patched(stored.clone(), "metadata: {annotations: {other: null}}");
    assert_eq!(defaulted(manifest, Some(&stored)), expected);

    for patch in [
        "spec: {providerIDList: null}",
        "metadata: {finalizers: null}",
    ] {
        let edited = patched(stored.clone(), patch);
        assert_eq!(defaulted(edited.clone(), Some(&stored)), edited);
    }
}

/// Values that mostly follow `schema`, with an occasional value of the wrong type.
fn values_near_schema(schema: &Value) -> BoxedStrategy<Value> {
    let stray = prop::sample::select(vec![
        Value::Null,
        json!(7),
        json!("é"),
        json!([null]),
        json!({}),
    ]);
    let fitting = match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(choices), _) => prop::sample::select(choices.clone()).boxed(),
        (_, Some("object")) => {
            let fields =
                schema["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, schema)| {
                        prop::option::of((Just(key.clone()), values_near_schema(schema)))
                    });
            fields
                .collect::<Vec<_>>()
                .prop_map(|fields| fields.into_iter().flatten().collect())
                .boxed()
        }
        (_, Some("array")) => prop::collection::vec(values_near_schema(&schema["items"]), 0..3)
            .prop_map(Value::from)
            .boxed(),
        (_, Some("boolean")) => any::<bool>().prop_map(Value::from).boxed(),
        (_, Some("integer")) => prop_oneof![0..200_i64, any::<i64>()]
            .prop_map(Value::from)
            .boxed(),
        _ => prop::sample::select(vec!["", "a1", "1.33.2", "10.0.0.0/8"])
            .prop_map(Value::from)
            .boxed(),
    };
    prop_oneof![15 => fitting, 1 => stray].boxed()
}

/// Tries `property` on `cases` pairs of objects of each kind, the same ones on every run.
fn for_every_kind(cases: u32, property: impl Fn(Value, Value) -> Result<(), TestCaseError>) {
    for crd in capz_api::crds() {
        let kind = Kind::named(&crd.spec.names.kind).expect("a kind of ours");
        let specs = values_near_schema(
            &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        );
        let objects = (specs, any::<bool>()).prop_map(move |(spec, is_labelled)| {
            let mut object = object(kind, "");
            object["spec"] = spec;
            if is_labelled {
                object["metadata"]["labels"] = json!({label::CLUSTER_NAME: "oak"});
            }
            object
        });
        let config = ProptestConfig {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        let pairs = (objects.clone(), objects);
        if let Err(error) = TestRunner::new(config).run(&pairs, |(a, b)| property(a, b)) {
            panic!("{kind}: {error}");
        }
    }
}

#[test]
fn defaulting_is_idempotent_on_creation_and_on_update() {
    for_every_kind(30, |one, other| {
        let stored = defaulted(one, None);
        prop_assert_eq!(&defaulted(stored.clone(), None), &stored);
        let updated = defaulted(other, Some(&stored));
        prop_assert_eq!(&defaulted(updated.clone(), Some(&stored)), &updated);
        Ok(())
    });
}

#[test]
fn arbitrary_input_gives_only_precise_faults() {
    for_every_kind(16, |one, other| {
        let stored = defaulted(one, None);
        prop_assert_eq!(update(&stored, stored.clone(), &Context::default()), []);
        for fault in update(&stored, other, &Context::default()) {
            let is_precise =
                fault.field.starts_with("spec") && !fault.problem.contains("cannot be read");
            prop_assert!(is_precise, "{}", fault);
        }
        Ok(())
    });
}

#[test]
fn defaulting_is_idempotent_for_every_aso_kind() {
    for kind in capz_api::aso::KINDS {
        for spec in [
            "null",
            "{}",
            "{azureName: ''}",
            "{azureName: 7}",
            "{azureName: Oak}",
            "{owner: {name: oak}}",
            "{operatorSpec: {namingConvention: random}}",
        ] {
            let api_version = format!("{}/{}", kind.group, kind.stored);
            let given = json!({"apiVersion": api_version, "kind": kind.name, "metadata": {"name": "fern"}, "spec": yaml(spec)});
            let stored = defaulted(given, None);
            assert_eq!(defaulted(stored.clone(), None), stored);
            assert_eq!(defaulted(stored.clone(), Some(&stored)), stored);
        }
    }
}
