//! Derives the table of property names and types from Azure Service Operator's CRDs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use capz_json::{items, text};
use serde_json::{Value, json};

const TABLE: &str = "crates/api/src/aso/properties.txt";

pub(crate) fn write(crds: &Path) -> anyhow::Result<()> {
    let yaml = std::fs::read_to_string(crds)
        .with_context(|| format!("could not read {}", crds.display()))?;
    let (mut shapes, mut roots) = (Vec::new(), BTreeMap::new());
    for document in yaml.split("\n---\n") {
        let crd: Value = serde_saphyr::from_str(document).context("a CRD is not valid YAML")?;
        let versions =
            items(&crd["spec"]["versions"]).filter(|it| !text(&it["name"]).ends_with("storage"));
        for version in versions {
            let mut spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
            if let Some(fields) = spec["properties"].as_object_mut() {
                // The operator's own fields have rules of their own.
                fields.retain(|key, _| {
                    !["azureName", "operatorSpec", "owner"].contains(&key.as_str())
                });
            }
            let name = format!(
                "{} {}",
                text(&crd["spec"]["names"]["kind"]),
                text(&version["name"])
            );
            roots.insert(name, type_of(&spec, &mut shapes));
        }
    }
    anyhow::ensure!(!roots.is_empty(), "{} holds no CRD", crds.display());
    for version in ["v1api20220701", "v1api20240301", "v20250301"] {
        let name = format!("PrivateLinkService {version}");
        roots
            .entry(name)
            .or_insert_with(|| type_of(&private_link_service(), &mut shapes));
    }
    let mut table =
        "# Written by `cargo xtask properties`. properties.rs describes the format.\n".to_owned();
    table.extend(
        roots
            .iter()
            .map(|(name, shape)| format!("{name} {shape}\n")),
    );
    table.push('\n');
    table.extend(shapes.iter().map(|shape| format!("{shape}\n")));
    std::fs::write(crate::repository().join(TABLE), table)?;
    println!("{TABLE}: {} versions, {} shapes", roots.len(), shapes.len());
    Ok(())
}

/// The reference CRDs lack this kind, so these are the properties of its first version.
fn private_link_service() -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let list = |items: &Value| json!({"type": "array", "items": items});
    let (text, flag) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let target = object(json!({"armId": text, "group": text, "kind": text, "name": text}));
    let reference = object(json!({"reference": target}));
    let subscriptions = object(json!({"subscriptions": list(&text)}));
    let address = object(json!({
        "name": text, "primary": flag, "privateIPAddress": text, "privateIPAddressVersion": text,
        "privateIPAllocationMethod": text, "subnet": reference,
    }));
    object(json!({
        "autoApproval": subscriptions, "enableProxyProtocol": flag,
        "extendedLocation": object(json!({"name": text, "type": text})), "fqdns": list(&text),
        "ipConfigurations": list(&address), "loadBalancerFrontendIpConfigurations": list(&reference),
        "location": text, "tags": {"type": "object", "additionalProperties": text}, "visibility": subscriptions,
    }))
}

/// Adds the shape of each object in `schema` to `shapes`, unless it is there already.
fn type_of(schema: &Value, shapes: &mut Vec<String>) -> String {
    if let Some(fields) = schema["properties"].as_object() {
        let fields = fields
            .iter()
            .map(|(name, field)| format!("{name}:{}", type_of(field, shapes)));
        let shape = Vec::from_iter(fields).join(" ");
        let number = shapes
            .iter()
            .position(|known| *known == shape)
            .unwrap_or_else(|| {
                shapes.push(shape);
                shapes.len() - 1
            });
        return number.to_string();
    }
    match text(&schema["type"]) {
        "array" => format!("[{}]", type_of(&schema["items"], shapes)),
        "object" => format!("{{{}}}", type_of(&schema["additionalProperties"], shapes)),
        scalar @ ("string" | "boolean" | "integer" | "number") => scalar[..1].to_owned(),
        _ => "?".to_owned(),
    }
}
