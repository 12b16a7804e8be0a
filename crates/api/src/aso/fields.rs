//! Which fields of an ASO spec are references, secrets or plain values, and how to parse them. We
//! have no schemas, so a field's name decides.

use serde_json::{Map, Value};

use crate::Fault;

/// How the value of a key gets from the spec to Azure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// As it is, though it may hold other fields.
    Plain,
    /// A map of strings whose keys are the user's.
    StringMap,
    /// A map of objects whose keys are the user's.
    ObjectMap,
    /// A [`Reference`], sent as an ID under this key.
    Reference(String),
    /// A list of references, sent as a list of IDs under this key.
    References(String),
    /// A list of `{reference}`, sent as a map keyed by ID.
    Identities,
    /// A [`KeySelector`] of a ConfigMap, whose value is sent under this key.
    FromConfig(String),
    /// A [`KeySelector`] of a Secret.
    Secret,
    /// The name of a Secret, all of which is sent.
    SecretMap,
}

/// References whose key in ARM ends in `ID`; all the others end in `Id`.
const UPPER_CASE_IDS: [&str; 7] = [
    "capacityReservationGroup",
    "diskEncryptionSet",
    "hostGroup",
    "nodePublicIPPrefix",
    "podSubnet",
    "proximityPlacementGroup",
    "vnetSubnet",
];

impl Field {
    /// The meaning of `key` in an object that is itself found under `parent`.
    pub fn of(parent: &str, key: &str) -> Self {
        match (parent, key) {
            ("servicePrincipalProfile", "secret") | ("windowsProfile", "adminPassword") => {
                Self::Secret
            }
            (_, "configurationProtectedSettings") => Self::SecretMap,
            (_, "addonProfiles" | "identityProfile" | "delegatedResources")
            | ("localDNSProfile", "kubeDNSOverrides" | "vnetDNSOverrides") => Self::ObjectMap,
            ("identity", "userAssignedIdentities") => Self::Identities,
            (_, "reference") => Self::Reference("id".to_owned()),
            (_, "applicationSecurityGroupsReferences") => {
                Self::References("applicationSecurityGroups".to_owned())
            }
            (_, "tags" | "nodeLabels" | "podLabels" | "config" | "configurationSettings") => {
                Self::StringMap
            }
            _ => Self::by_suffix(key),
        }
    }

    fn by_suffix(key: &str) -> Self {
        if let Some(stem) = key.strip_suffix("Reference") {
            let is_upper = UPPER_CASE_IDS.contains(&stem);
            Self::Reference(format!("{stem}{}", if is_upper { "ID" } else { "Id" }))
        } else if let Some(stem) = key.strip_suffix("References") {
            Self::References(format!("{stem}Ids"))
        } else if let Some(stem) = key.strip_suffix("FromConfig") {
            Self::FromConfig(stem.to_owned())
        } else {
            Self::Plain
        }
    }
}

const AMBIGUOUS: &str = "names its target in more than one way";

/// How a spec names another Azure resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference<'a> {
    ArmId(&'a str),
    /// An object in the same namespace.
    Object {
        group: &'a str,
        kind: &'a str,
        name: &'a str,
    },
    /// A built-in role's name, or a private link service's alias.
    WellKnown(&'a str),
}

impl<'a> Reference<'a> {
    /// Reads a reference. The fault's field is relative to it.
    pub fn parse(value: &'a Value) -> Result<Self, Fault> {
        const REMEDY: &str = "give either armId, or all of group, kind and name";
        let keys = ["armId", "group", "kind", "name", "wellKnownName"];
        match string_fields(value, keys, REMEDY)? {
            [Some(id), None, None, None, None] => Ok(Self::ArmId(id)),
            [None, Some(group), Some(kind), Some(name), None] => {
                Ok(Self::Object { group, kind, name })
            }
            [None, None, None, None, Some(name)] => Ok(Self::WellKnown(name)),
            [None, .., None] => Err(Fault::new("", "is incomplete", REMEDY)),
            _ => Err(Fault::new("", AMBIGUOUS, REMEDY)),
        }
    }

    /// Reads `spec.owner`, where a name is enough if `implied` is the only kind it could mean.
    pub fn parse_owner(value: &'a Value, implied: Option<&super::Kind>) -> Result<Self, Fault> {
        let Some(implied) = implied else {
            return Self::parse(value);
        };
        let (group, kind) = (implied.group, implied.name);
        let remedy = format!("give either the name of a {kind} object, or armId");
        match string_fields(value, ["armId", "name"], &remedy)? {
            [Some(id), None] => Ok(Self::ArmId(id)),
            [None, Some(name)] => Ok(Self::Object { group, kind, name }),
            [None, None] => Err(Fault::new("", "is incomplete", remedy)),
            [Some(_), Some(_)] => Err(Fault::new("", AMBIGUOUS, remedy)),
        }
    }
}

/// One key of a Secret or a ConfigMap in the same namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeySelector<'a> {
    pub name: &'a str,
    pub key: &'a str,
}

impl<'a> KeySelector<'a> {
    /// Reads `{name, key}`. The fault's field is relative to it, and never quotes a value: people
    /// do write the secret itself here.
    pub fn parse(value: &'a Value) -> Result<Self, Fault> {
        const REMEDY: &str = "give the name of the object that holds the value, and its key";
        match string_fields(value, ["name", "key"], REMEDY)? {
            [Some(name), Some(key)] => Ok(Self { name, key }),
            [None, _] => Err(Fault::new("name", "is required", REMEDY)),
            [_, None] => Err(Fault::new("key", "is required", REMEDY)),
        }
    }

    /// Reads `{name}`, which selects all keys.
    pub fn parse_name(value: &'a Value) -> Result<&'a str, Fault> {
        const REMEDY: &str = "give the name of the Secret that holds the values";
        let [name] = string_fields(value, ["name"], REMEDY)?;
        name.ok_or_else(|| Fault::new("name", "is required", REMEDY))
    }
}

/// The members of an object that has no keys but `keys`, all strings. Empty counts as unset.
pub(super) fn string_fields<'a, const N: usize>(
    value: &'a Value,
    keys: [&str; N],
    remedy: &str,
) -> Result<[Option<&'a str>; N], Fault> {
    let fields: &Map<_, _> = value
        .as_object()
        .ok_or_else(|| Fault::new("", "must be an object", remedy))?;
    for (key, member) in fields {
        if !keys.contains(&key.as_str()) {
            return Err(Fault::new(key, "is not a known field", remedy));
        }
        if !(member.is_string() || member.is_null()) {
            let remedy = "put the value in quotes";
            return Err(Fault::new(key, "must be a string", remedy));
        }
    }
    Ok(keys.map(|key| fields.get(key)?.as_str().filter(|text| !text.is_empty())))
}
