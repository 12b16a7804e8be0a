//! The Secrets and ConfigMaps that `spec.operatorSpec` asks for.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::Fault;
use capz_api::aso::{Export, Expression, KeySelector, Output, Source, Store};
use capz_api::conditions::Reason;
use capz_api::infrastructure::non_empty;
use capz_arm_types::{ArmId, Secret};
use capz_json::{items, text};
use serde_json::Value;

use super::{AsoResource, Data};
use crate::conditions::NotReady;
use crate::json::id_of;

/// A further call to Azure that an export needs, at the resource's own `api-version`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// POST this action to the resource. The answer holds credentials.
    Action(&'static str),
    /// GET this other resource.
    Get(ArmId),
}

/// The whole content of one Secret or ConfigMap in the object's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exported {
    pub store: Store,
    pub name: String,
    /// A ConfigMap's values are always text.
    pub data: Data,
}

impl AsoResource {
    /// The calls whose answers [`exports`](Self::exports) must be given.
    pub fn export_reads(&self, status: &Value) -> BTreeSet<Read> {
        let compiled = self
            .expressions()
            .filter_map(|(store, _, entry)| self.compile(store, entry).ok());
        let named = compiled.flat_map(|expression| self.secrets_read_by(&expression));
        let asked = self.destinations().map(|(export, _)| export);
        asked
            .chain(named)
            .filter_map(|export| read_for(export.source, status))
            .collect()
    }

    /// The objects to write. A value that Azure does not have, such as the issuer of a cluster
    /// without OIDC, is left out.
    pub fn exports(
        &self,
        status: &Value,
        answers: &BTreeMap<Read, Value>,
    ) -> Result<Vec<Exported>, NotReady> {
        let mut objects = Objects::default();
        for (export, destination) in self.destinations() {
            let list = export.store.exports_key();
            let path = format!("spec.operatorSpec.{list}.{}", export.field);
            let value = value_of(export.source, status, answers).map_err(|f| f.under(&path))?;
            KeySelector::parse(destination)
                .and_then(|to| value.map_or(Ok(()), |value| objects.add(export.store, to, value)))
                .map_err(|fault| unwritable(fault.under(&path)))?;
        }
        for (store, index, entry) in self.expressions() {
            let path = format!("spec.operatorSpec.{}[{index}]", store.expressions_key());
            let (name, key) = (text(&entry["name"]), non_empty(text(&entry["key"])));
            let output = self
                .compile(store, entry)
                .map_err(unwritable)
                .and_then(|expression| self.evaluate(&expression, status, answers))
                .map_err(|failure| failure.under(&format!("{path}.value")))?;
            objects
                .add_output(store, name, key, output)
                .map_err(|fault| unwritable(fault.under(&path)))?;
        }
        let exported = |((store, name), data)| Exported { store, name, data };
        Ok(objects.0.into_iter().map(exported).collect())
    }

    /// The Secrets and ConfigMaps that the object writes to.
    pub fn export_names(&self) -> impl Iterator<Item = (Store, &str)> {
        let direct = self.destinations().map(|(export, to)| (export.store, to));
        let computed = self.expressions().map(|(store, _, entry)| (store, entry));
        direct
            .chain(computed)
            .filter_map(|(store, entry)| Some((store, entry["name"].as_str()?)))
    }

    /// Each of the kind's exports that the spec asks for, with the entry that says where it goes.
    fn destinations(&self) -> impl Iterator<Item = (&'static Export, &Value)> {
        let spec = &self.object["spec"]["operatorSpec"];
        self.kind
            .exports
            .iter()
            .map(|export| (export, &spec[export.store.exports_key()][export.field]))
            .filter(|(_, destination)| !destination.is_null())
    }

    /// Each entry of `secretExpressions` and `configMapExpressions`, with its index in that list.
    fn expressions(&self) -> impl Iterator<Item = (Store, usize, &Value)> {
        let spec = &self.object["spec"]["operatorSpec"];
        let entries = |store: Store| {
            let entries = items(&spec[store.expressions_key()]).enumerate();
            entries.map(move |(index, entry)| (store, index, entry))
        };
        entries(Store::Secret).chain(entries(Store::ConfigMap))
    }

    fn compile(&self, store: Store, entry: &Value) -> Result<Expression, Fault> {
        Expression::compile(text(&entry["value"]), self.kind, store)
    }

    fn secrets_read_by(&self, expression: &Expression) -> Vec<&'static Export> {
        let is_read = |export: &&Export| {
            export.store == Store::Secret && expression.secrets().contains(export.field)
        };
        self.kind.exports.iter().filter(is_read).collect()
    }

    fn evaluate(
        &self,
        expression: &Expression,
        status: &Value,
        answers: &BTreeMap<Read, Value>,
    ) -> Result<Output, NotReady> {
        let mut secrets = BTreeMap::new();
        for export in self.secrets_read_by(expression) {
            if let Some(value) = value_of(export.source, status, answers)? {
                let value = String::from_utf8_lossy(value.expose());
                secrets.insert(export.field, value.into_owned());
            }
        }
        let mut object = self.object.clone();
        object["status"] = status.clone();
        expression.evaluate(&object, &secrets).map_err(unwritable)
    }
}

fn read_for(source: Source, status: &Value) -> Option<Read> {
    match source {
        Source::Kubeconfig(action) => Some(Read::Action(action)),
        Source::InterfaceAddress => id_of(&status["networkInterfaces"][0]).map(Read::Get),
        Source::Status(_) | Source::Subscription => None,
    }
}

fn value_of(
    source: Source,
    status: &Value,
    answers: &BTreeMap<Read, Value>,
) -> Result<Option<Secret>, NotReady> {
    let answer = read_for(source, status)
        .and_then(|read| answers.get(&read))
        .unwrap_or(&Value::Null);
    let text = |value: &Value, pointer| non_empty(text(value.pointer(pointer)?)).map(Secret::new);
    Ok(match source {
        Source::Status(pointer) => text(status, pointer),
        Source::Subscription => id_of(status).map(|id| Secret::new(id.subscription())),
        Source::InterfaceAddress => text(
            answer,
            "/properties/ipConfigurations/0/properties/privateIPAddress",
        ),
        Source::Kubeconfig(action) => {
            let decoded = text(answer, "/kubeconfigs/0/value")
                .and_then(|encoded| BASE64_STANDARD.decode(encoded.expose()).ok())
                .ok_or_else(|| {
                    let problem = format!("Azure's answer to {action} holds no kubeconfig");
                    let fault = Fault::new("", problem, "wait for the next attempt");
                    NotReady::waiting(Reason::Failed, fault)
                })?;
            Some(decoded.into())
        }
    })
}

fn unwritable(fault: Fault) -> NotReady {
    NotReady::invalid(Reason::FailedWritingAdditionalKubernetesObjects, fault)
}

#[derive(Default)]
struct Objects(BTreeMap<(Store, String), Data>);

impl Objects {
    fn add(
        &mut self,
        store: Store,
        KeySelector { name, key }: KeySelector,
        value: Secret,
    ) -> Result<(), Fault> {
        let data = self.0.entry((store, name.to_owned())).or_default();
        match data.insert(key.to_owned(), value) {
            None => Ok(()),
            Some(_) => Err(Fault::new(
                "",
                format!("writes key {key} of {store} {name}, as another export does"),
                "give each export a key of its own",
            )),
        }
    }

    fn add_output(
        &mut self,
        store: Store,
        name: &str,
        key: Option<&str>,
        output: Output,
    ) -> Result<(), Fault> {
        match (key, output) {
            (Some(key), Output::Text(text)) => {
                self.add(store, KeySelector { name, key }, text.into())
            }
            (None, Output::Entries(entries)) => entries.into_iter().try_for_each(|(key, text)| {
                self.add(store, KeySelector { name, key: &key }, text.into())
            }),
            (None, Output::Text(_)) => Err(Fault::new(
                "key",
                "is required for a string result",
                "set it",
            )),
            (Some(_), Output::Entries(_)) => Err(Fault::new(
                "key",
                "cannot be set for a map result",
                "remove it",
            )),
        }
    }
}
