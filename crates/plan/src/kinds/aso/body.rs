//! A spec as the body of a PUT.

use capz_api::Fault;
use capz_api::aso::{Field, KeySelector, Kind, Reference, Store};
use capz_arm_types::ArmId;
use capz_json::pointer_to;
use serde_json::{Map, Value, json};

use super::AGENT_POOL;
use super::inputs::{ObjectKey, Resolver};
use crate::conditions::NotReady;

type Fields = Map<String, Value>;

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
            | ("BastionHost" | "PrivateEndpoint", "ipConfigurations")
            | (
                "PrivateEndpoint",
                "privateLinkServiceConnections" | "manualPrivateLinkServiceConnections"
            )
    )
}

pub(super) struct Built {
    pub(super) fields: Fields,
    pub(super) secrets: Vec<String>,
    pub(super) references: Vec<ArmId>,
}

/// Everything of the body but its `name`.
pub(super) fn build(
    kind: &Kind,
    spec: &Value,
    resolver: &mut dyn Resolver,
) -> Result<Built, NotReady> {
    let mut walk = Walk {
        kind,
        resolver,
        secrets: Vec::new(),
        references: Vec::new(),
    };
    let (mut fields, mut properties) = (Fields::new(), Fields::new());
    for (key, value) in spec.as_object().into_iter().flatten() {
        if FOR_THE_OPERATOR.contains(&key.as_str()) {
            continue;
        }
        if ENVELOPE.contains(&key.as_str()) && (kind.name, key.as_str()) != (AGENT_POOL, "tags") {
            fields.extend(
                walk.field("", "spec", key, value)
                    .map_err(|f| f.under("spec"))?,
            );
        } else {
            properties.extend(
                walk.field("/properties", "spec", key, value)
                    .map_err(|f| f.under("spec"))?,
            );
        }
    }
    // Azure takes "West Europe" but answers "westeurope", which must not look like a difference.
    if let Some(Value::String(location)) = fields.get_mut("location") {
        *location = location.replace(' ', "").to_lowercase();
    }
    for (key, list) in &mut properties {
        if is_list_of_resources(kind, key) {
            nest_properties(&pointer_to("/properties", key), list, &mut walk.secrets);
        }
    }
    match kind.name {
        "ManagedCluster" => {
            fields.entry("tags").or_insert(json!({}));
            let pools = properties.get_mut("agentPoolProfiles");
            pools
                .into_iter()
                .flat_map(objects_in)
                .for_each(clear_when_unset);
        }
        AGENT_POOL if !properties.is_empty() => clear_when_unset(&mut properties),
        _ => {}
    }
    if !properties.is_empty() {
        fields.insert("properties".to_owned(), properties.into());
    }
    Ok(Built {
        fields,
        secrets: walk.secrets,
        references: walk.references,
    })
}

/// AKS keeps what a write leaves out, so only an empty value removes the last tag, label or taint.
fn clear_when_unset(pool: &mut Fields) {
    pool.entry("tags").or_insert(json!({}));
    pool.entry("nodeLabels").or_insert(json!({}));
    pool.entry("nodeTaints").or_insert(json!([]));
}

/// Moves all but the name of each item into its `properties`. The pointers in `secrets` follow.
fn nest_properties(pointer: &str, list: &mut Value, secrets: &mut [String]) {
    for (index, item) in list.as_array_mut().into_iter().flatten().enumerate() {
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

pub(super) fn objects_in(list: &mut Value) -> impl Iterator<Item = &mut Fields> {
    list.as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

struct Walk<'a> {
    kind: &'a Kind,
    resolver: &'a mut dyn Resolver,
    secrets: Vec<String>,
    references: Vec<ArmId>,
}

impl Walk<'_> {
    /// One member of the object that lies under the key `parent` and will be at `pointer` in the
    /// body, as ARM spells it. `None` if it is not to be sent.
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
        let own_key = |value| (key.to_owned(), value);
        let member = match field {
            Field::Plain
                if (parent, key) == ("aadProfile", "serverAppSecret")
                    || crate::graph::logins::is_login(key, value) =>
            {
                self.secrets.push(pointer);
                Ok(own_key(value.clone()))
            }
            Field::Identities => self.identities(&pointer, value).map(own_key),
            Field::Plain => self.value(&pointer, key, value).map(own_key),
            Field::StringMap => Ok(own_key(value.clone())),
            Field::ObjectMap => self.entries(&pointer, key, value).map(own_key),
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
                self.selected(Store::Secret, value).map(own_key)
            }
            Field::SecretMap => self.whole_secret(&pointer, value).map(own_key),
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
        let entries = map.as_object().ok_or_else(|| misshapen("an object"))?;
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
        let ids = identities
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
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
        Ok(self
            .resolver
            .value(store, KeySelector::parse(selector)?)?
            .into())
    }

    fn whole_secret(&mut self, pointer: &str, selector: &Value) -> Result<Value, NotReady> {
        let values = self
            .resolver
            .whole_secret(KeySelector::parse_name(selector)?)?;
        let keys = values.as_object().into_iter().flat_map(Map::keys);
        self.secrets
            .extend(keys.map(|key| pointer_to(pointer, key)));
        Ok(values)
    }
}

fn each(
    list: &Value,
    mut convert: impl FnMut(usize, &Value) -> Result<Value, NotReady>,
) -> Result<Value, NotReady> {
    let items = list.as_array().ok_or_else(|| misshapen("a list"))?;
    items
        .iter()
        .enumerate()
        .map(|(index, item)| {
            convert(index, item).map_err(|failure| failure.under(&format!("[{index}]")))
        })
        .collect()
}

fn misshapen(expected: &str) -> Fault {
    Fault::new("", format!("must be {expected}"), "correct the manifest")
}
