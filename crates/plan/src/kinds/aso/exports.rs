//! The Secrets and ConfigMaps that `spec.operatorSpec` asks for.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::Fault;
use capz_api::aso::{Export, Expression, KeySelector, Output, Source, Store};
use capz_api::conditions::Reason;
use capz_arm_types::{ArmId, Secret};
use serde_json::Value;

use super::{AsoResource, Data};
use crate::conditions::NotReady;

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

/// One entry of `secretExpressions` or `configMapExpressions`.
struct Computed<'a> {
    path: String,
    store: Store,
    name: &'a str,
    key: Option<&'a str>,
    expression: Result<Expression, Fault>,
}

impl AsoResource {
    /// The calls whose answers [`exports`](Self::exports) must be given.
    pub fn export_reads(&self, status: &Value) -> BTreeSet<Read> {
        let compiled = self
            .computed()
            .filter_map(|computed| computed.expression.ok());
        let named: Vec<_> = compiled
            .flat_map(|expression| self.read_by(&expression))
            .collect();
        let asked = self
            .kind
            .exports
            .iter()
            .filter(|export| !self.destination(export).is_null());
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
        for export in self.kind.exports {
            let destination = self.destination(export);
            if destination.is_null() {
                continue;
            }
            let path = format!(
                "spec.operatorSpec.{}.{}",
                export.store.exports_key(),
                export.field
            );
            let value = value_of(export.source, status, answers).map_err(|f| f.under(&path))?;
            KeySelector::parse(destination)
                .and_then(|to| value.map_or(Ok(()), |value| objects.add(export.store, to, value)))
                .map_err(|fault| unwritable(fault.under(&path)))?;
        }
        for computed in self.computed() {
            let Computed {
                path,
                store,
                name,
                key,
                expression,
            } = computed;
            let output = expression
                .map_err(unwritable)
                .and_then(|expression| self.evaluate(&expression, status, answers))
                .map_err(|failure| failure.under(&format!("{path}.value")))?;
            objects
                .add_output(store, name, key, output)
                .map_err(|fault| unwritable(fault.under(&path)))?;
        }
        Ok(objects.finish())
    }

    /// The Secrets and ConfigMaps that the object writes to.
    pub fn export_names(&self) -> impl Iterator<Item = (Store, &str)> {
        let own = self
            .kind
            .exports
            .iter()
            .map(|export| (export.store, self.destination(export)));
        let computed = self.expressions().map(|(store, _, entry)| (store, entry));
        own.chain(computed)
            .filter_map(|(store, entry)| Some((store, entry["name"].as_str()?)))
    }

    fn destination(&self, export: &Export) -> &Value {
        &self.object["spec"]["operatorSpec"][export.store.exports_key()][export.field]
    }

    fn expressions(&self) -> impl Iterator<Item = (Store, usize, &Value)> {
        [Store::Secret, Store::ConfigMap]
            .into_iter()
            .flat_map(|store| {
                let entries =
                    self.object["spec"]["operatorSpec"][store.expressions_key()].as_array();
                entries
                    .into_iter()
                    .flatten()
                    .enumerate()
                    .map(move |(index, entry)| (store, index, entry))
            })
    }

    fn computed(&self) -> impl Iterator<Item = Computed<'_>> {
        self.expressions().map(|(store, index, entry)| Computed {
            path: format!("spec.operatorSpec.{}[{index}]", store.expressions_key()),
            store,
            name: entry["name"].as_str().unwrap_or_default(),
            key: entry["key"].as_str().filter(|key| !key.is_empty()),
            expression: Expression::compile(
                entry["value"].as_str().unwrap_or_default(),
                self.kind,
                store,
            ),
        })
    }

    fn read_by(&self, expression: &Expression) -> Vec<&'static Export> {
        let secrets = self
            .kind
            .exports
            .iter()
            .filter(|export| export.store == Store::Secret);
        secrets
            .filter(|export| expression.secrets().contains(export.field))
            .collect()
    }

    fn evaluate(
        &self,
        expression: &Expression,
        status: &Value,
        answers: &BTreeMap<Read, Value>,
    ) -> Result<Output, NotReady> {
        let mut secrets = BTreeMap::new();
        for export in self.read_by(expression) {
            if let Some(value) = value_of(export.source, status, answers)? {
                secrets.insert(
                    export.field,
                    String::from_utf8_lossy(value.expose()).into_owned(),
                );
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
        Source::InterfaceAddress => ArmId::parse(status["networkInterfaces"][0]["id"].as_str()?)
            .ok()
            .map(Read::Get),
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
    let text = |value: &Value, pointer| {
        value
            .pointer(pointer)?
            .as_str()
            .filter(|text| !text.is_empty())
            .map(Secret::new)
    };
    Ok(match source {
        Source::Status(pointer) => text(status, pointer),
        Source::Subscription => {
            let id = status["id"].as_str().and_then(|id| ArmId::parse(id).ok());
            id.map(|id| Secret::new(id.subscription()))
        }
        Source::InterfaceAddress => text(
            answer,
            "/properties/ipConfigurations/0/properties/privateIPAddress",
        ),
        Source::Kubeconfig(action) => {
            let decoded = text(answer, "/kubeconfigs/0/value")
                .and_then(|encoded| BASE64_STANDARD.decode(encoded.expose()).ok())
                .ok_or_else(|| {
                    let problem = format!("Azure's answer to {action} holds no kubeconfig");
                    NotReady::waiting(
                        Reason::Failed,
                        Fault::new("", problem, "wait for the next attempt"),
                    )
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

    fn finish(self) -> Vec<Exported> {
        self.0
            .into_iter()
            .map(|((store, name), data)| Exported { store, name, data })
            .collect()
    }
}
