//! Values that a preview cannot know. They do not count as differences, but a warning names them.
//!
//! A *marker* is the text that stands for such a value, such as [`UNKNOWN`]. An `answer` is the resource
//! as Azure returned it, if Azure was asked. `applied` is its plan from the earlier manifests, if any.

use capz_api::names::tag::CUSTOM_DATA_HASH;
use capz_json::fields_of;
use capz_plan::azure::{SCALE_SETS, decode_base64};
use capz_plan::graph::{Desired, UNKNOWN};
use serde_json::{Map, Value};

use super::about;
use crate::topology::RANDOM;
use crate::{Action, Findings, Planned};

/// The decoded placeholder for an SSH key that admission would generate.
const GENERATED: &str = "(generated when applied)";

/// Whether `text` contains no marker of an unknown value.
pub(super) fn is_known(text: &str) -> bool {
    !["(unknown", UNKNOWN, RANDOM, GENERATED]
        .iter()
        .any(|marker| text.contains(marker))
}

/// Notes that Azure could not be asked about a resource.
pub(super) fn unread(resource: &mut Planned, findings: &mut Findings) {
    if resource.action == Action::Create {
        resource.remark = Some("unless it exists: its ID is not known".to_owned());
    }
    let remedy = "add the objects that decide their names, as `kubectl get -o yaml` shows them";
    let problem = "has resources that were not looked up in Azure, because their IDs are not known";
    findings.warn(resource.source, capz_api::Fault::new("", problem, remedy));
}

/// `desired` with each marker replaced by Azure's value. Without an `answer`, the markers stay.
pub(super) fn filled(mut desired: Desired, answer: Option<&Value>) -> Desired {
    if let Some(answer) = answer {
        fill("", &mut desired.body, answer, &mut Vec::new());
    }
    desired
}

/// Whether a secret's value is a marker, or holds one. Bootstrap data is sent in base64.
pub(super) fn is_unknown_secret(secret: &Value) -> bool {
    let decoded = secret.as_str().and_then(decode_base64);
    !is_known(&secret.to_string()) || decoded.is_some_and(|it| it == UNKNOWN.as_bytes())
}

/// Warns of the fields that could not be compared, and so may have changed. If their input has changed and
/// nothing else has, the action is unknown.
pub(super) fn note(
    resource: &mut Planned,
    applied: Option<&Planned>,
    answer: Option<&Value>,
    findings: &mut Findings,
) {
    let [old, new] = [applied, Some(&*resource)]
        .map(|planned| Some(&planned?.basis.object.as_ref()?.object()["spec"]));
    // Users cannot edit the unknown values of resources without an ASO object, such as bootstrap data.
    let needs_data = resource.basis.records.is_some() && resource.id.has_type(SCALE_SETS);
    if (new.is_none() && !needs_data) || (answer.is_none() && old == new) {
        return;
    }
    let has_new_source = old
        .zip(new)
        .is_some_and(|(old, new)| sources(old) != sources(new));
    let (desired, mut fields) = (&resource.desired, Vec::new());
    // Only lists the fields that hold a marker; the filled copy is dropped.
    fill("", &mut desired.body.clone(), &Value::Null, &mut fields);
    // Between two sets of manifests, the same marker in a name means the same name.
    fields.retain(|(_, text)| answer.is_some() || text == UNKNOWN);
    let mut fields: Vec<_> = fields.into_iter().map(|(field, _)| field).collect();
    if needs_data {
        fields.retain(|field| field.ends_with(CUSTOM_DATA_HASH));
    } else if applied.is_none() {
        // Azure never returns a secret, so only the earlier objects could reveal a change.
        let secrets = desired.secrets.iter();
        fields.extend(secrets.map(|pointer| pointer.replace('/', ".")));
    }
    if !fields.is_empty() {
        let fields: Vec<_> = fields.iter().map(|f| f.trim_start_matches('.')).collect();
        let problem = format!("could not compare {}", fields.join(", "));
        let remedy = "if that has changed, expect a write";
        findings.warn(resource.source, about(resource, &problem, remedy));
        resource.is_partly_compared = true;
        if has_new_source {
            resource.conclude(
                Action::Unknown,
                format!("{problem}, whose source has changed"),
            );
        }
    }
}

/// The references in an ASO object's spec: to other objects, Secrets, ConfigMaps and roles.
fn sources(spec: &Value) -> Vec<&Value> {
    let is_reference = |it: &Value| {
        it["key"].is_string()
            || it["kind"].is_string()
            || it["wellKnownName"].is_string()
            || fields_of(it).map(|field| field.0).eq(["name"])
    };
    let members = fields_of(spec)
        .filter(|it| it.0 != "operatorSpec")
        .map(|it| it.1)
        .chain(capz_json::items(spec));
    members
        .flat_map(|it| {
            if is_reference(it) {
                vec![it]
            } else {
                sources(it)
            }
        })
        .collect()
}

/// Replaces markers by Azure's values, and records the path and the text of each in `fields`.
fn fill(path: &str, desired: &mut Value, observed: &Value, fields: &mut Vec<(String, String)>) {
    match desired {
        Value::String(text) if !is_known(text) => {
            // A key is generated once, and then never changes.
            if !text.contains(GENERATED) {
                fields.push((path.to_owned(), text.clone()));
            }
            // Where Azure has nothing, any value is a difference.
            if !observed.is_null() || text.contains(GENERATED) {
                desired.clone_from(observed);
            }
        }
        Value::Object(members) if members.keys().any(|key| !is_known(key)) => {
            fields.push((path.to_owned(), UNKNOWN.to_owned()));
            if observed.as_object().map(Map::len) == Some(members.len()) {
                desired.clone_from(observed);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                fill(&format!("{path}.{key}"), member, &observed[key], fields);
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                let name = &item["name"];
                let named =
                    capz_json::items(observed).find(|it| name.is_string() && it["name"] == *name);
                let observed = named.unwrap_or(&observed[at]);
                fill(&format!("{path}.{at}"), item, observed, fields);
            }
        }
        _ => {}
    }
}
