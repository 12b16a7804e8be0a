//! What the spec of an ASO object takes from elsewhere: resource IDs, Secrets, ConfigMaps and roles.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use capz_api::Fault;
use capz_api::aso::{KeySelector, Store};
use capz_api::conditions::Reason;
use capz_arm_types::{ArmId, Secret};
use serde_json::Value;

use crate::azure::role_definition_id;
use crate::conditions::NotReady;
use crate::graph::UNKNOWN;

/// The content of a Secret or a ConfigMap.
pub type Data = BTreeMap<String, Secret>;

/// Names an object in the namespace of the one that refers to it. Its kind may be none of ours.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// Everything that a spec names. All of it is in the object's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Must be ready before the object is first claimed.
    pub owner: Option<ObjectKey>,
    /// Must have an ID, but need not be ready.
    pub references: BTreeSet<ObjectKey>,
    pub secrets: BTreeSet<String>,
    pub config_maps: BTreeSet<String>,
    /// Names of built-in roles, in lower case.
    pub roles: BTreeSet<String>,
}

/// The answers to [`Needs`]. Leave out what does not exist.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// The IDs of the owner and of the referenced objects.
    pub ids: BTreeMap<ObjectKey, ArmId>,
    pub secrets: BTreeMap<String, Data>,
    pub config_maps: BTreeMap<String, Data>,
    /// As [`built_in_roles`] returns them.
    pub roles: BTreeMap<String, String>,
}

/// Picks the built-in roles out of Azure's list of role definitions: lower-case name to GUID.
pub fn built_in_roles(definitions: &[Value]) -> BTreeMap<String, String> {
    definitions
        .iter()
        .filter(|definition| definition["properties"]["type"] != "CustomRole")
        .filter_map(|definition| {
            let name = definition["properties"]["roleName"].as_str()?;
            Some((name.to_lowercase(), definition["name"].as_str()?.to_owned()))
        })
        .collect()
}

impl ObjectKey {
    pub fn new(group: &str, kind: &str, name: &str) -> Self {
        Self {
            group: group.to_owned(),
            kind: kind.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Supplies values while a body is built. [`Needs`] records each request and [`Lookup`] answers it, so
/// the two cannot disagree about what a spec refers to.
pub(super) trait Resolver {
    fn id(&mut self, key: ObjectKey) -> Result<String, NotReady>;
    fn role(&mut self, name: &str) -> Result<String, NotReady>;
    fn value(&mut self, store: Store, selector: KeySelector) -> Result<String, NotReady>;
    fn whole_secret(&mut self, name: &str) -> Result<Value, NotReady>;
}

impl Resolver for Needs {
    fn id(&mut self, key: ObjectKey) -> Result<String, NotReady> {
        self.references.insert(key);
        Ok(String::new())
    }

    fn role(&mut self, name: &str) -> Result<String, NotReady> {
        self.roles.insert(name.to_lowercase());
        Ok(String::new())
    }

    fn value(&mut self, store: Store, selector: KeySelector) -> Result<String, NotReady> {
        let names = match store {
            Store::Secret => &mut self.secrets,
            Store::ConfigMap => &mut self.config_maps,
        };
        names.insert(selector.name.to_owned());
        Ok(String::new())
    }

    fn whole_secret(&mut self, name: &str) -> Result<Value, NotReady> {
        self.secrets.insert(name.to_owned());
        Ok(Value::Null)
    }
}

/// Answers a spec's references from [`Inputs`].
pub(super) struct Lookup<'a> {
    pub(super) subscription: &'a str,
    pub(super) inputs: &'a Inputs,
    /// Whether an absent object gives [`UNKNOWN`] rather than a failure.
    pub(super) is_preview: bool,
}

impl Lookup<'_> {
    fn absent(&self, why: NotReady) -> Result<String, NotReady> {
        self.is_preview.then(|| UNKNOWN.to_owned()).ok_or(why)
    }

    fn absent_store(&self, store: Store, name: &str) -> Result<String, NotReady> {
        let problem = format!("{store} {name} does not exist");
        self.absent(missing(store, problem, "create it in this namespace"))
    }
}

impl Resolver for Lookup<'_> {
    fn id(&mut self, key: ObjectKey) -> Result<String, NotReady> {
        let Some(id) = self.inputs.ids.get(&key) else {
            let problem = format!("{key} is missing or has no resource ID yet");
            let fault = Fault::new("", problem, "create it, or refer to the resource by armId");
            return self.absent(NotReady::waiting(Reason::ReferenceNotFound, fault));
        };
        Ok(id.to_string())
    }

    fn role(&mut self, name: &str) -> Result<String, NotReady> {
        let Some(guid) = self.inputs.roles.get(&name.to_lowercase()) else {
            let problem = format!("Azure has no built-in role {name:?}");
            let remedy = "correct it, or give the role's armId";
            let fault = Fault::new("wellKnownName", problem, remedy);
            return self.absent(NotReady::waiting(Reason::ReferenceNotFound, fault));
        };
        Ok(role_definition_id(self.subscription, guid))
    }

    fn value(
        &mut self,
        store: Store,
        KeySelector { name, key }: KeySelector,
    ) -> Result<String, NotReady> {
        let objects = match store {
            Store::Secret => &self.inputs.secrets,
            Store::ConfigMap => &self.inputs.config_maps,
        };
        let Some(data) = objects.get(name) else {
            return self.absent_store(store, name);
        };
        let value = data.get(key).ok_or_else(|| {
            let problem = format!("{store} {name} has no key {key}");
            missing(store, problem, "add it, or correct the key")
        })?;
        text(store, name, key, value)
    }

    fn whole_secret(&mut self, name: &str) -> Result<Value, NotReady> {
        let Some(data) = self.inputs.secrets.get(name) else {
            return self.absent_store(Store::Secret, name).map(Value::from);
        };
        data.iter()
            .map(|(key, value)| Ok((key, text(Store::Secret, name, key, value)?)))
            .collect()
    }
}

fn text(store: Store, name: &str, key: &str, value: &Secret) -> Result<String, NotReady> {
    value.expose_str().map(str::to_owned).ok_or_else(|| {
        let problem = format!("key {key} of {store} {name} is not text");
        missing(store, problem, "store it as UTF-8")
    })
}

fn missing(store: Store, problem: String, remedy: &str) -> NotReady {
    let reason = match store {
        Store::Secret => Reason::SecretNotFound,
        Store::ConfigMap => Reason::ConfigMapNotFound,
    };
    NotReady::waiting(reason, Fault::new("", problem, remedy))
}
