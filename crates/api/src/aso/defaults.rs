//! The one default that ASO objects have: the name in Azure.

use capz_json::text;
use serde_json::{Value, json};
use uuid::{Uuid, uuid};

/// Upstream's namespace for role assignment names. Any other would duplicate the assignments after a
/// takeover.
const ROLE_ASSIGNMENT_NAMES: Uuid = uuid!("9a329043-7ad7-4b1c-812f-9c7a93d6392a");

/// Fills in `spec.azureName`.
pub fn default(object: &mut Value) {
    let name = match azure_name(object) {
        Some(name) => name,
        None if wants_random_name(object) => Uuid::new_v4().to_string(),
        None => return,
    };
    if let Some(root) = object.as_object_mut()
        && let Some(spec) = root
            .entry("spec")
            .or_insert_with(|| json!({}))
            .as_object_mut()
        && spec
            .get("azureName")
            .is_none_or(|given| given.is_null() || given == "")
    {
        spec.insert("azureName".to_owned(), name.into());
    }
}

/// The resource's name in Azure, given or by default. `None` when admission has yet to generate a
/// random name, or the object has no name.
pub fn azure_name(object: &Value) -> Option<String> {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let (given, name) = (text(&spec["azureName"]), text(&metadata["name"]));
    if !given.is_empty() {
        return Some(given.to_owned());
    }
    if name.is_empty() {
        return None;
    }
    // Azure wants a role assignment's name to be a UUID.
    if object["kind"] != "RoleAssignment" || Uuid::try_parse(name).is_ok() {
        return Some(name.to_owned());
    }
    if wants_random_name(object) {
        return None;
    }
    let namespace = text(&metadata["namespace"]);
    let [group, kind, owner] = ["group", "kind", "name"].map(|key| text(&spec["owner"][key]));
    let seed = format!(
        "{group}/{kind}:{namespace}/{owner}:RoleAssignment/authorization.azure.com:{namespace}/{name}"
    );
    Some(Uuid::new_v5(&ROLE_ASSIGNMENT_NAMES, seed.as_bytes()).to_string())
}

fn wants_random_name(object: &Value) -> bool {
    let convention = text(&object["spec"]["operatorSpec"]["namingConvention"]);
    object["kind"] == "RoleAssignment" && convention.eq_ignore_ascii_case("random")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defaulted(kind: &str, name: &str, spec: Value) -> String {
        let mut object =
            json!({"kind": kind, "metadata": {"name": name, "namespace": "red"}, "spec": spec});
        default(&mut object);
        object["spec"]["azureName"].as_str().unwrap().to_owned()
    }

    #[test]
    fn the_azure_name_defaults_to_the_objects_name() {
        assert_eq!(defaulted("ResourceGroup", "fern", json!({})), "fern");
        assert_eq!(
            defaulted("ResourceGroup", "fern", json!({"azureName": ""})),
            "fern"
        );
        assert_eq!(
            defaulted("ResourceGroup", "fern", json!({"azureName": "Oak"})),
            "Oak"
        );
    }

    #[test]
    fn a_role_assignment_is_named_by_a_uuid() {
        let name = |name, spec| defaulted("RoleAssignment", name, spec);
        let uuid = "0b1e6c3a-52f4-4f0e-9d57-1c2a3b4c5d6e";
        assert_eq!(name(uuid, json!({})), uuid);

        let owned_by = |owner| json!({"owner": {"group": "g", "kind": "K", "name": owner}});
        assert_eq!(name("reader", owned_by("a")), name("reader", owned_by("a")));
        assert_ne!(name("reader", owned_by("a")), name("reader", owned_by("b")));

        let random = json!({"operatorSpec": {"namingConvention": "random"}});
        assert_ne!(name("reader", random.clone()), name("reader", random));
    }
}
