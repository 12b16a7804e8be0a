//! Keeps `docs/reference/` equal to the CRDs. `UPDATE_REFERENCE=1` writes the pages anew.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

fn type_of(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        let values = values
            .iter()
            .map(|value| format!("`{}`", value.as_str().unwrap_or_default()));
        return Vec::from_iter(values.filter(|value| value != "``")).join(", ");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        Some(name) => name.to_owned(),
        None => "number or string".to_owned(),
    }
}

/// Appends a table row for each field. `seen` holds each group of fields with the path where it first
/// appeared, so that none is listed twice.
fn rows(
    page: &mut String,
    path: &str,
    schema: &Value,
    seen: &mut Vec<(Value, String)>,
) -> std::fmt::Result {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let text = field["description"].as_str().unwrap_or_default();
        let mut text = text.replace('\n', " ").replace('|', "\\|");
        if schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)))
        {
            text += " Required.";
        }
        if let Some(default) = field.get("default").filter(|default| !default.is_object()) {
            write!(text, " Default: `{default}`.")?;
        }
        let (below, inner) = match (field.get("items"), field.get("additionalProperties")) {
            (Some(item), _) => (format!("{path}.{name}[]"), item),
            (_, Some(value)) => (format!("{path}.{name}.*"), value),
            _ => (format!("{path}.{name}"), field),
        };
        let earlier = seen
            .iter()
            .find(|(fields, _)| *fields == inner["properties"])
            .cloned();
        if let Some((_, first)) = &earlier {
            write!(text, " Its fields are those of `{first}`.")?;
        }
        writeln!(
            page,
            "| `{path}.{name}` | {} | {} |",
            type_of(field),
            text.trim()
        )?;
        if earlier.is_none() && inner["properties"].is_object() {
            seen.push((inner["properties"].clone(), below.clone()));
            rows(page, &below, inner, seen)?;
        }
    }
    Ok(())
}

#[test]
fn the_reference_is_what_the_crds_say() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference");
    let mut index = "# API reference\n\nGenerated from the CRDs by `UPDATE_REFERENCE=1 cargo test --workspace --test reference`. A kind that ends in\n`Template` holds the spec of its namesake under `spec.template.spec`, less the fields that belong to one cluster. For ASO's\nkinds, see [the service operator](../service-operator.md).\n\n".to_owned();
    let mut pages = Vec::new();
    for crd in capz_api::crds()
        .into_iter()
        .chain(capz_api::autoscaling::crds())
    {
        let kind = &crd.spec.names.kind;
        if kind.ends_with("Template") {
            continue;
        }
        let version = crd
            .spec
            .versions
            .iter()
            .find(|version| version.storage)
            .unwrap();
        let schema = &json!(version.schema)["openAPIV3Schema"]["properties"];
        let mut page = format!(
            "# {kind}\n\n`{}/{}`. This page is generated.\n\n| Field | Type | Meaning |\n|---|---|---|\n",
            crd.spec.group, version.name
        );
        let mut seen = Vec::new();
        for part in ["spec", "status"] {
            rows(&mut page, part, &schema[part], &mut seen).unwrap();
        }
        writeln!(index, "- [{kind}]({kind}.md)").unwrap();
        pages.push((format!("{kind}.md"), page));
    }
    for (name, page) in pages.into_iter().chain([("README.md".to_owned(), index)]) {
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::create_dir_all(&dir).unwrap();
            std::fs::write(dir.join(&name), &page).unwrap();
        }
        let is_current =
            std::fs::read_to_string(dir.join(&name)).is_ok_and(|stored| stored == page);
        assert!(
            is_current,
            "docs/reference/{name} is out of date; run this test with UPDATE_REFERENCE=1"
        );
    }
}
