//! The merge patches with which users reach fields of an ASO object that our kinds lack.

use serde_json::{Map, Value};

use crate::Fault;

/// The fields that tie the patched object to its Azure resource.
const IDENTIFYING_FIELDS: [&str; 4] = [
    "/metadata/name",
    "/metadata/namespace",
    "/spec/azureName",
    "/spec/owner",
];

/// Reads one patch from JSON or YAML text. The fault's field is empty.
pub fn parse_patch(text: &str) -> Result<Map<String, Value>, Fault> {
    let remedy = r#"write a merge patch for the ASO object, such as {"spec": {"supportPlan": "KubernetesOfficial"}}"#;
    let refuse = |problem: String| Fault::new("", problem, remedy);
    // A snippet would copy the patch, and any secret in it, into conditions and logs.
    let options = serde_saphyr::options! { with_snippet: false };
    let patch: Value = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| refuse(format!("is neither JSON nor YAML ({error})")))?;
    let is_set = |field: &&str| patch.pointer(field).is_some();
    if let Some(field) = IDENTIFYING_FIELDS.into_iter().find(is_set) {
        let field = field.trim_start_matches('/').replace('/', ".");
        let remedy =
            "remove that from the patch, since it would point the object at another resource";
        return Err(Fault::new("", format!("may not set {field}"), remedy));
    }
    let replaces = |part: &str| patch.get(part).is_some_and(|value| !value.is_object());
    let replaces_a_part = replaces("spec") || replaces("metadata");
    match patch {
        Value::Null => Ok(Map::new()),
        Value::Object(fields) if !replaces_a_part => Ok(fields),
        _ => Err(refuse(
            "must be an object, as must its spec and metadata".into(),
        )),
    }
}
