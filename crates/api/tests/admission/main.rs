//! Defaults and rules, as the webhooks and `capz plan` see them.
//!
//! Cases are YAML merge patches on a small valid object. A refusal is written as
//! `field: words of the message`.

mod cluster;
mod control_plane;
mod defaults;
mod machine;
mod machine_pool;
mod other_kinds;
mod scale_set;

use capz_api::Fault;
use capz_api::admission::{self, Change, Context, PLACEHOLDER_SSH_KEY};
use capz_api::infrastructure::{API_VERSION, Kind};
use serde_json::{Value, json};

const GROUP_ID: &str =
    "/subscriptions/0b1e6c3a-52f4-4f0e-9d57-1c2a3b4c5d6e/resourceGroups/g/providers";
const ACCEPTED: &str = "";

/// Parses YAML, in which `@` abbreviates the start of a resource ID.
fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&text.replace('@', GROUP_ID)).expect(text)
}

fn patched(mut object: Value, patch: &str) -> Value {
    json_patch::merge(&mut object, &yaml(patch));
    object
}

/// A valid object of this kind named `fern`, with `spec` merged into its spec or its template's.
fn object(kind: Kind, spec: &str) -> Value {
    let base = match kind.name().trim_end_matches("Template") {
        "AzureCluster" => {
            "{location: westeurope, identityRef: {kind: AzureClusterIdentity, name: id}}"
        }
        "AzureClusterIdentity" => "{type: WorkloadIdentity, tenantID: t, clientID: c}",
        "AzureManagedControlPlane" => {
            "{version: v1.33.2, location: westeurope, resourceGroupName: rg, identityRef: {name: id}}"
        }
        "AzureMachine" => "{vmSize: Standard_D2s_v5, osDisk: {}}",
        "AzureMachinePool" => {
            "{location: westeurope, template: {vmSize: Standard_D2s_v5, osDisk: {}}}"
        }
        "AzureManagedMachinePool" => "{mode: User, sku: Standard_D2s_v3}",
        _ => "{}",
    };
    let spec = patched(yaml(base), &format!("{{{spec}}}"));
    let spec = if kind.is_template() {
        json!({"template": {"spec": spec}})
    } else {
        spec
    };
    json!({"apiVersion": API_VERSION, "kind": kind.name(), "metadata": {"name": "fern"}, "spec": spec})
}

fn defaulted(mut object: Value, old: Option<&Value>) -> Value {
    admission::default(&mut object, old, || PLACEHOLDER_SSH_KEY.to_owned());
    object
}

fn create(object: Value, context: &Context) -> Vec<Fault> {
    admission::validate(Change::Create(&defaulted(object, None)), context)
}

/// `old` is taken as stored.
fn update(old: &Value, new: Value, context: &Context) -> Vec<Fault> {
    let new = &defaulted(new, Some(old));
    admission::validate(Change::Update { old, new }, context)
}

/// Expects exactly the refusals in `expected`, which are separated by ` | `.
#[track_caller]
fn assert_faults(faults: &[Fault], expected: &str, case: &str) {
    let expected: Vec<_> = expected
        .split(" | ")
        .filter_map(|one| one.split_once(": "))
        .collect();
    let is_met = |(field, words): &(&str, &str)| {
        faults.iter().any(|fault| {
            fault.field == *field && fault.to_string().contains(words) && !fault.remedy.is_empty()
        })
    };
    assert!(
        faults.len() == expected.len() && expected.iter().all(is_met),
        "{case}\nexpected {expected:?}\ngot {faults:#?}"
    );
}

#[track_caller]
fn assert_creations(kind: Kind, cases: &[(&str, &str)]) {
    for (spec, expected) in cases {
        assert_faults(
            &create(object(kind, spec), &Context::default()),
            expected,
            spec,
        );
    }
}

/// Each case is the spec before, a patch on it, and the refusals.
#[track_caller]
fn assert_updates(kind: Kind, cases: &[(&str, &str, &str)]) {
    for (before, edit, expected) in cases {
        let old = defaulted(object(kind, before), None);
        let patch = if kind.is_template() {
            format!("spec: {{template: {{spec: {{{edit}}}}}}}")
        } else {
            format!("spec: {{{edit}}}")
        };
        let faults = update(&old, patched(old.clone(), &patch), &Context::default());
        assert_faults(&faults, expected, &format!("{before} -> {edit}"));
    }
}
