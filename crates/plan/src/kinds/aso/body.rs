//! Converts the spec of an ASO object into the body of a PUT.

use capz_api::Fault;
use capz_api::aso::{Field, KeySelector, Kind, Reference, Store};
use capz_arm_types::ArmId;
use capz_json::{fields_of, items, pointer_to};
use serde_json::{Value, json};

use super::AGENT_POOL;
use super::inputs::{ObjectKey, Resolver};
use crate::conditions::NotReady;
use crate::json::{Fields, items_mut, objects_mut};

const FOR_THE_OPERATOR: [&str; 3] = ["azureName", "owner", "operatorSpec"];

/// The keys that ARM has beside `properties`, not in it.
const ENVELOPE: [&str; 10] = [
    "location",
    "tags",
    "sku",
    "zones",
    "identity",
    "extendedLocation",
    "kind",
    "plan",
    "managedBy",
    "systemData",
];

/// Lists whose items ARM treats as resources of their own, each with its `properties`.
pub(super) fn is_list_of_resources(kind: &Kind, key: &str) -> bool {
    matches!(
        (kind.name, key),
        ("VirtualNetworksSubnet", "delegations")
            | (
                "BastionHost" | "PrivateEndpoint" | "PrivateLinkService",
                "ipConfigurations"
            )
            | (
                "PrivateEndpoint",
                "privateLinkServiceConnections" | "manualPrivateLinkServiceConnections"
            )
    )
}

/// A request body, JSON pointers to its secrets, and the resources that it refers to.
pub(super) struct Built {
    pub(super) fields: Fields,
    pub(super) secrets: Vec<String>,
    pub(super) references: Vec<ArmId>,
}

/// Builds the whole body except its `name`.
pub(super) fn build(
    kind: &Kind,
    spec: &Value,
    resolver: &mut dyn Resolver,
) -> Result<Built, NotReady> {
    let mut builder = BodyBuilder {
        kind,
        resolver,
        secrets: Vec::new(),
        references: Vec::new(),
    };
    let (mut fields, mut properties) = (Fields::new(), Fields::new());
    for (key, value) in fields_of(spec) {
        if FOR_THE_OPERATOR.contains(&key.as_str()) {
            continue;
        }
        let is_envelope =
            ENVELOPE.contains(&key.as_str()) && (kind.name, key.as_str()) != (AGENT_POOL, "tags");
        let (target, pointer) = match is_envelope {
            true => (&mut fields, ""),
            false => (&mut properties, "/properties"),
        };
        let member = builder.field(pointer, "spec", key, value);
        target.extend(member.map_err(|f| f.under("spec"))?);
    }
    // Azure takes "West Europe" but answers "westeurope", which must not look like a difference.
    if let Some(Value::String(location)) = fields.get_mut("location") {
        *location = location.replace(' ', "").to_lowercase();
    }
    for (key, list) in &mut properties {
        if is_list_of_resources(kind, key) {
            nest_properties(&pointer_to("/properties", key), list, &mut builder.secrets);
        }
    }
    match kind.name {
        "ManagedCluster" => {
            fields.entry("tags").or_insert(json!({}));
            objects_mut(properties.get_mut("agentPoolProfiles")).for_each(clear_when_unset);
        }
        AGENT_POOL if !properties.is_empty() => clear_when_unset(&mut properties),
        _ => {}
    }
    if !properties.is_empty() {
        fields.insert("properties".to_owned(), properties.into());
    }
    Ok(Built {
        fields,
        secrets: builder.secrets,
        references: builder.references,
    })
}

/// AKS keeps what a write leaves out, so only an empty value removes the last tag, label or taint.
fn clear_when_unset(pool: &mut Fields) {
    pool.entry("tags").or_insert(json!({}));
    pool.entry("nodeLabels").or_insert(json!({}));
    pool.entry("nodeTaints").or_insert(json!([]));
}

/// Moves every field of each item except `name` into its `properties`, and updates `secrets` to match.
fn nest_properties(pointer: &str, list: &mut Value, secrets: &mut [String]) {
    for (index, item) in items_mut(Some(list)).enumerate() {
        let Value::Object(item) = item else { continue };
        let mut properties = std::mem::take(item);
        item.extend(properties.remove_entry("name"));
        if !properties.is_empty() {
            item.insert("properties".to_owned(), properties.into());
        }
        let at = format!("{pointer}/{index}/");
        for secret in &mut *secrets {
            if secret
                .strip_prefix(&at)
                .is_some_and(|rest| !rest.starts_with("name/"))
            {
                secret.insert_str(at.len(), "properties/");
            }
        }
    }
}

struct BodyBuilder<'a> {
    kind: &'a Kind,
    resolver: &'a mut dyn Resolver,
    secrets: Vec<String>,
    references: Vec<ArmId>,
}

impl BodyBuilder<'_> {
    /// Converts one field to ARM's key and value, or to `None` if it is not sent. The object that has
    /// the field is under the key `parent` in the spec, and at `pointer` in the body.
    fn field(
        &mut self,
        pointer: &str,
        parent: &str,
        key: &str,
        value: &Value,
    ) -> Result<Option<(String, Value)>, NotReady> {
        let field = Field::of(parent, key);
        let is_unset = match value {
            Value::Null => true,
            Value::Array(items) => items.is_empty(),
            Value::Object(entries) => {
                entries.is_empty()
                    && matches!(field, Field::StringMap | Field::ObjectMap)
                    && self.kind.group != "containerservice.azure.com"
            }
            _ => false,
        };
        if is_unset {
            return Ok(None);
        }
        let pointer = pointer_to(pointer, key);
        let same_key = |value| (key.to_owned(), value);
        let member = match field {
            Field::Plain
                if (parent, key) == ("aadProfile", "serverAppSecret")
                    || crate::graph::logins::is_login(key, value) =>
            {
                self.secrets.push(pointer);
                Ok(same_key(value.clone()))
            }
            Field::Identities => self.identities(&pointer, value).map(same_key),
            Field::Plain => self.value(&pointer, key, value).map(same_key),
            Field::StringMap => Ok(same_key(value.clone())),
            Field::ObjectMap => self.entries(&pointer, key, value).map(same_key),
            Field::Reference(_) if parent == "ipamPoolPrefixAllocations" => self
                .reference(key, value)
                .map(|id| ("pool".to_owned(), json!({"id": id}))),
            Field::Reference(arm_key) => self.reference(key, value).map(|id| (arm_key, id)),
            Field::References(arm_key) => {
                each(value, |_, item| self.reference(key, item)).map(|ids| (arm_key, ids))
            }
            Field::FromConfig(arm_key) => self
                .selected(Store::ConfigMap, value)
                .map(|text| (arm_key, text)),
            Field::Secret => {
                self.secrets.push(pointer);
                self.selected(Store::Secret, value).map(same_key)
            }
            Field::SecretMap => self.whole_secret(&pointer, value).map(same_key),
        };
        member.map(Some).map_err(|failure| failure.under(key))
    }

    fn value(&mut self, pointer: &str, parent: &str, value: &Value) -> Result<Value, NotReady> {
        match value {
            Value::Object(members) => members
                .iter()
                .filter_map(|(key, member)| self.field(pointer, parent, key, member).transpose())
                .collect(),
            Value::Array(_) => each(value, |index, item| {
                self.value(&format!("{pointer}/{index}"), parent, item)
            }),
            scalar => Ok(scalar.clone()),
        }
    }

    fn entries(&mut self, pointer: &str, parent: &str, map: &Value) -> Result<Value, NotReady> {
        let entries = map.as_object().ok_or_else(|| wrong_type("an object"))?;
        entries
            .iter()
            .filter(|(_, entry)| !entry.is_null())
            .map(|(name, entry)| {
                let entry = self.value(&pointer_to(pointer, name), parent, entry);
                Ok((name, entry.map_err(|failure| failure.under(name))?))
            })
            .collect()
    }

    /// A list of references in the spec is a map keyed by ID in ARM.
    fn identities(&mut self, pointer: &str, list: &Value) -> Result<Value, NotReady> {
        let identities = each(list, |_, item| {
            match self.field(pointer, "", "reference", &item["reference"])? {
                Some((_, id)) => Ok(id),
                None => {
                    Err(Fault::new("reference", "is required", "name the identity there").into())
                }
            }
        })?;
        let ids = items(&identities).filter_map(Value::as_str);
        Ok(ids.map(|id| (id, json!({}))).collect())
    }

    fn reference(&mut self, key: &str, value: &Value) -> Result<Value, NotReady> {
        let id = match Reference::parse(value)? {
            Reference::ArmId(id) => id.to_owned(),
            Reference::Object { group, kind, name } => {
                self.resolver.id(ObjectKey::new(group, kind, name))?
            }
            Reference::WellKnown(name) if key == "roleDefinitionReference" => {
                return Ok(self.resolver.role(name)?.into());
            }
            Reference::WellKnown(alias) => alias.to_owned(),
        };
        self.references.extend(ArmId::parse(&id));
        Ok(id.into())
    }

    fn selected(&mut self, store: Store, selector: &Value) -> Result<Value, NotReady> {
        let selector = KeySelector::parse(selector)?;
        self.resolver.value(store, selector).map(Value::from)
    }

    fn whole_secret(&mut self, pointer: &str, selector: &Value) -> Result<Value, NotReady> {
        let name = KeySelector::parse_name(selector)?;
        let values = self.resolver.whole_secret(name)?;
        let pointers = fields_of(&values).map(|(key, _)| pointer_to(pointer, key));
        self.secrets.extend(pointers);
        Ok(values)
    }
}

fn each(
    list: &Value,
    mut convert: impl FnMut(usize, &Value) -> Result<Value, NotReady>,
) -> Result<Value, NotReady> {
    let items = list.as_array().ok_or_else(|| wrong_type("a list"))?;
    items
        .iter()
        .enumerate()
        .map(|(index, item)| {
            convert(index, item).map_err(|failure| failure.under(&format!("[{index}]")))
        })
        .collect()
}

fn wrong_type(expected: &str) -> Fault {
    Fault::new("", format!("must be {expected}"), "correct the manifest")
}
