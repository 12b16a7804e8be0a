//! Fuzzes the conversion of an ASO object into the body of a PUT.

use std::iter::{repeat, zip};

use capz_api::aso::{self, KINDS, Owner};
use capz_api::conditions::Reason;
use capz_arm::{ArmId, Secret};
use capz_plan::conditions::NotReady;
use capz_plan::converge::{LastApplied, Step, next_step};
use capz_plan::graph::Desired;
use capz_plan::kinds::aso::{AsoResource, Data, Inputs};
use serde_json::{Map, Value, json};

use crate::SECRET;
use crate::input::{Dictionary, Input};

#[rustfmt::skip]
const DICTIONARY: Dictionary = Dictionary {
    keys: &[
        "a", "name", "key", "armId", "wellKnownName", "azureName", "owner", "location", "tags", "sku", "identity",
        "userAssignedIdentities", "reference", "aReference", "aReferences", "aFromConfig", "roleDefinitionReference",
        "windowsProfile", "adminPassword", "servicePrincipalProfile", "secret", "configurationProtectedSettings",
        "addonProfiles", "agentPoolProfiles", "nodeTaints", "count", "ipConfigurations", "delegations",
        "ipamPoolPrefixAllocations", "properties", "a/~b", "A", "",
    ],
    words: &[
        "fern", "", "West Europe", "/subscriptions/s", "/resourceGroups/g", "/providers/A.B/things/t", "/providers", "/",
        "..", "\\", "\n", "é",
    ],
    samples: &[
        r#"{"name": "n", "key": "k"}"#,
        r#"{"name": "n"}"#,
        r#"{"group": "g", "kind": "K", "name": "n"}"#,
        r#"{"armId": "/subscriptions/s/resourceGroups/g"}"#,
        r#"{"wellKnownName": "Reader"}"#,
        r#"{"windowsProfile": {"adminPassword": {"name": "n", "key": "k"}}}"#,
        r#"[{"name": "n", "configurationProtectedSettings": {"name": "n"}}]"#,
    ],
};

pub(crate) fn target(input: &mut Input) {
    let kind = input.pick(KINDS);
    let api_version = format!("{}/{}", kind.group, input.pick(kind.versions));
    let mut spec = input.object(&DICTIONARY);
    let fields = spec.as_object_mut().unwrap();
    let reference = json!({"armId": "/subscriptions/s"});
    for key in kind.required {
        let value = key.ends_with("Reference").then(|| reference.clone());
        fields.entry(*key).or_insert(value.unwrap_or(json!("a")));
    }
    match kind.owner {
        Owner::Subscription => {}
        Owner::Any => _ = fields.entry("owner").or_insert(reference),
        _ => _ = fields.entry("owner").or_insert(json!({"name": "n"})),
    }
    let object = json!({"apiVersion": api_version, "kind": kind.name, "metadata": {"name": "fern"}, "spec": spec});

    let faults = aso::validate(&object, None);
    let desired = match desired(&object) {
        Ok(desired) => desired,
        // Admission cannot know the subscription of the credential.
        Err(failure) if failure.reason == Reason::SubscriptionMismatch => return,
        Err(failure) => {
            assert!(!faults.is_empty(), "{object} is admitted, but {failure}");
            return assert!(!failure.to_string().contains(SECRET), "{object}");
        }
    };
    assert!(
        desired.id.has_type(kind.arm_type) && desired.body["name"] == desired.id.name(),
        "{object}"
    );
    assert!(
        desired.body.to_string().len() <= 1000 + 20 * object.to_string().len(),
        "{object}"
    );

    // If Azure stores the body as it was sent, no second write follows.
    let mut record = LastApplied::new("salt");
    record.sending(&desired, true);
    let restated = record.succeeded(&desired.id, &desired.body);
    let step = next_step(&desired, Some(&desired.body), &record);
    assert_eq!(step, Step::Keep, "{object}");
    let shown = format!("{desired:?} {record:?} {restated:?}");
    assert!(!shown.contains(SECRET), "{object}: {shown}");

    let stored = aso::convert(object.clone(), &kind.storage_api_version()).unwrap();
    assert_eq!(aso::to_original(stored).unwrap(), object);
}

/// The desired resource, assuming that everything the object refers to exists.
fn desired(object: &Value) -> Result<Desired, NotReady> {
    let resource = AsoResource::read(object.clone())?;
    let needs = resource.needs()?;
    let mut id = ArmId::group("s", "g").unwrap();
    if let (Owner::Parent(_), Some(parent)) = (resource.kind().owner, resource.kind().owner_kind())
    {
        id = id.provided(parent.arm_type, "p").unwrap();
    }
    let keys = [selected_keys(object), vec!["a/~b"]].concat();
    let data = |value| Data::from_iter(keys.iter().map(|&key| (key.into(), Secret::new(value))));
    let objects = needs.owner.into_iter().chain(needs.references);
    let inputs = Inputs {
        ids: objects.zip(repeat(id)).collect(),
        secrets: zip(needs.secrets, repeat(data(SECRET))).collect(),
        config_maps: zip(needs.config_maps, repeat(data("plain"))).collect(),
        roles: zip(needs.roles, repeat("guid".to_owned())).collect(),
    };
    resource.desired("s", &inputs)
}

/// The value of every member `key`, at any depth.
fn selected_keys(value: &Value) -> Vec<&str> {
    let members = value.as_object().into_iter().flat_map(Map::values);
    let inner = members.chain(value.as_array().into_iter().flatten());
    let own = value["key"].as_str().into_iter();
    own.chain(inner.flat_map(selected_keys)).collect()
}
