//! The CEL expressions of `secretExpressions` and `configMapExpressions`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::operators::{INDEX, OPT_INDEX, OPT_SELECT};
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue};
use kube_cel::cel::objects::Key;
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{self, Context, ExecutionError};
use serde_json::Value;

use super::kinds::{Export, Kind, Source, Store};
use crate::Fault;

const MAX_LENGTH: usize = 4096;
/// Parser and interpreter recurse once for each operator. Only the pages in use take memory.
const STACK_BYTES: usize = 256 << 20;

/// The supported functions. The interpreter notices others only on evaluation, after admission.
const FUNCTIONS: &str = "bytes charAt contains double duration endsWith format hasValue indexOf int \
    join lastIndexOf lowerAscii matches none of ofNonZeroValue or orValue quote replace reverse size \
    split startsWith string substring timestamp trim uint upperAscii value";

/// An expression that is known to compile. The faults that it returns have an empty `field`.
#[derive(Debug)]
pub struct Expression {
    tree: IdedExpr,
    /// The members of the CEL variable `secret` that `tree` reads.
    secrets: BTreeSet<&'static str>,
}

/// The result of an expression. It may be secret, so there is no `Debug`.
#[derive(PartialEq, Eq)]
pub enum Output {
    Text(String),
    Entries(BTreeMap<String, String>),
}

impl Expression {
    /// Compiles an expression of an object of `kind`, whose result goes to `store`.
    pub fn compile(source: &str, kind: &Kind, store: Store) -> Result<Self, Fault> {
        if source.len() > MAX_LENGTH {
            let problem = format!("is longer than {MAX_LENGTH} bytes");
            return Err(Fault::new("", problem, "split it over several keys"));
        }
        let is_credential = |export: &&Export| matches!(export.source, Source::Kubeconfig(_));
        let credentials = kind.exported(store).filter(is_credential);
        let available = credentials.map(|export| export.field).collect();
        isolated(move || {
            let parsed = Parser::new().enable_optional_syntax(true).parse(source);
            let mut tree = parsed.map_err(|errors| match errors.errors.first() {
                Some(error) => format!("{} at column {}", error.msg, error.pos.1),
                None => String::new(),
            })?;
            let mut names = NameCheck {
                variables: ["self", "optional", "strings"].map(String::from).into(),
                available,
                secrets: BTreeSet::new(),
            };
            names.check(&mut tree)?;
            let secrets = names.secrets;
            Ok(Self { tree, secrets })
        })
        .map_err(|why| {
            let remedy =
                "write CEL over `self`, such as self.status.id, with literal text in quotes";
            Fault::new("", format!("does not compile: {why}"), remedy)
        })
    }

    /// The members of `secret` that the expression may read.
    pub fn secrets(&self) -> &BTreeSet<&'static str> {
        &self.secrets
    }

    /// Evaluates with `object` as `self`.
    pub fn evaluate(
        &self,
        object: &Value,
        secrets: &BTreeMap<&str, String>,
    ) -> Result<Output, Fault> {
        let remedy = "correct it, and guard what may be unset with has()";
        isolated(|| {
            let mut context = Context::default().with_all();
            context.add_variable_from_value("self", to_cel(object));
            let secrets: HashMap<_, _> = secrets.clone().into_iter().collect();
            context.add_variable_from_value("secret", secrets);
            let result = context.resolve(&self.tree);
            output(result.map_err(|error| self.explain(&error))?)
        })
        .map_err(|why| Fault::new("", why, remedy))
    }

    /// Describes `error` in our words, since the interpreter's quote operands, which may be secret.
    fn explain(&self, error: &ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(key) if self.secrets.is_empty() => {
                format!("reads {key}, which is not set")
            }
            ExecutionError::NoSuchKey(_) => "reads a field that is not set".to_owned(),
            ExecutionError::FunctionError { function, .. } => format!("fails in {function}()"),
            _ => "applies an operation to a value that does not fit it".to_owned(),
        }
    }
}

/// Runs `work` on its own thread with a large stack, since the CEL library recurses deeply and panics
/// on some input.
fn isolated<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, work);
        let outcome = thread.map_err(|e| format!("could not be run: {e}"))?.join();
        outcome.unwrap_or_else(|_| Err("uses a part of CEL that is not supported".to_owned()))
    })
}

/// Checks that every variable and function is defined, and records which secrets are read.
struct NameCheck {
    /// The variables in scope.
    variables: Vec<String>,
    /// The members of the CEL variable `secret`: the kind's kubeconfigs. Empty for a ConfigMap.
    available: Vec<&'static str>,
    secrets: BTreeSet<&'static str>,
}

impl NameCheck {
    fn check(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if self.is_secret(node) {
            self.secrets.extend(&self.available);
            return Ok(());
        }
        match &mut node.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) if self.variables.contains(name) => Ok(()),
            Expr::Ident(name) => Err(format!("there is no variable {name} here")),
            Expr::Select(select) if self.is_secret(&select.operand) => self.secret(&select.field),
            Expr::Select(select) => self.check(&mut select.operand),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|it| self.check(it)),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .try_for_each(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => self
                        .check(&mut entry.key)
                        .and_then(|()| self.check(&mut entry.value)),
                    EntryExpr::StructField(field) => self.check(&mut field.value),
                }),
            Expr::Comprehension(each) => {
                self.check(&mut each.iter_range)?;
                self.variables
                    .extend([each.iter_var.clone(), each.accu_var.clone()]);
                let result = self.check(&mut each.loop_step);
                self.variables.truncate(self.variables.len() - 2);
                result
            }
            Expr::Struct(_) | Expr::Unspecified => {
                Err("message literals are not supported".to_owned())
            }
        }
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        // The library fails on `a.?b` when b is unset, but not on `a[?'b']`, which means the same.
        if call.func_name == OPT_SELECT {
            call.func_name = OPT_INDEX.to_owned();
        }
        let name = call.func_name.as_str();
        let is_operator = !name.starts_with(char::is_alphabetic);
        if !is_operator && !FUNCTIONS.split(' ').any(|known| known == name) {
            return Err(format!("{name}() with these arguments is not supported"));
        }
        // `secret['name']` must count as reading only that kubeconfig: fetching both fails on a
        // cluster that has local accounts off.
        if let (INDEX | OPT_INDEX, [map, key]) = (name, &call.args[..])
            && let Expr::Literal(LiteralValue::String(key)) = &key.expr
            && self.is_secret(map)
        {
            return self.secret(key.inner());
        }
        let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
        operands.try_for_each(|operand| self.check(operand))
    }

    fn is_secret(&self, node: &IdedExpr) -> bool {
        matches!(&node.expr, Expr::Ident(name) if name == "secret" && !self.variables.contains(name))
            && !self.available.is_empty()
    }

    fn secret(&mut self, name: &str) -> Result<(), String> {
        let available = self.available.iter().find(|available| **available == name);
        let available =
            available.ok_or_else(|| format!("secret has only {}", self.available.join(" and ")))?;
        self.secrets.insert(available);
        Ok(())
    }
}

/// JSON as a CEL value. The library's conversion makes counts unsigned, so `count + 1` would fail.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(
            || number.as_f64().unwrap_or_default().into(),
            cel::Value::Int,
        ),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(members) => {
            let members = members.iter().map(|(key, it)| (key.clone(), to_cel(it)));
            members.collect::<HashMap<_, _>>().into()
        }
    }
}

fn output(value: cel::Value) -> Result<Output, String> {
    let wrong_type = || "gives neither a string nor a map of strings".to_owned();
    match value {
        cel::Value::String(text) if text.is_empty() => Err("gives an empty string".to_owned()),
        cel::Value::String(text) => Ok(Output::Text(text.to_string())),
        cel::Value::Map(map) if map.map.is_empty() => Err("gives an empty map".to_owned()),
        cel::Value::Map(map) => {
            let entries = map.map.iter().map(|entry| match entry {
                (Key::String(key), cel::Value::String(text)) => {
                    Ok((key.to_string(), text.to_string()))
                }
                _ => Err(wrong_type()),
            });
            entries.collect::<Result<_, _>>().map(Output::Entries)
        }
        _ => Err(wrong_type()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compile(source: &str, store: Store) -> Result<Expression, Fault> {
        let kind = crate::aso::kind("containerservice.azure.com", "ManagedCluster").unwrap();
        Expression::compile(source, kind, store)
    }

    fn run(source: &str) -> Result<Output, Fault> {
        let object =
            json!({"status": {"fqdn": "Fern.example", "pools": [{"name": "a", "count": 2}]}});
        let secrets = BTreeMap::from([("userCredentials", "hunter2".to_owned())]);
        compile(source, Store::Secret)?.evaluate(&object, &secrets)
    }

    #[test]
    fn expressions_have_string_functions_and_optional_fields() {
        for (source, expected) in [
            ("self.status.fqdn.lowerAscii().split('.')[0]", "fern"),
            (
                "'https://%s:%d'.format([self.status.fqdn, 443])",
                "https://Fern.example:443",
            ),
            ("string(self.status.pools[0].count + 1)", "3"),
            (
                "self.status.pools.filter(p, p.count > 1.5).map(p, p.name).join(',')",
                "a",
            ),
            ("self.status.?privateFQDN.orValue('none')", "none"),
            ("self.?spec.?dnsPrefix.orValue('none')", "none"),
            ("self.?status.?fqdn.orValue('none')", "Fern.example"),
            ("has(self.status.id) ? 'yes' : 'no'", "no"),
            ("optional.of('x').value() + strings.quote('y')", "x\"y\""),
            ("secret.userCredentials", "hunter2"),
        ] {
            assert!(
                run(source).unwrap() == Output::Text(expected.to_owned()),
                "{source}"
            );
        }
    }

    #[test]
    fn only_the_secrets_that_are_named_are_fetched() {
        let named = |source| Vec::from_iter(compile(source, Store::Secret).unwrap().secrets);
        assert_eq!(named("secret.userCredentials"), ["userCredentials"]);
        assert_eq!(named("secret['adminCredentials']"), ["adminCredentials"]);
        assert_eq!(named("secret"), ["adminCredentials", "userCredentials"]);
        assert!(named("['secret'].map(secret, secret)[0]").is_empty());
    }

    #[test]
    fn invalid_expressions_do_not_compile() {
        for (source, expected) in [
            ("self.status.", "column"),
            ("status.id", "no variable status"),
            ("self.status.id.toLower()", "toLower()"),
            ("secret.password", "secret has only"),
            ("Thing{a: 1}", "message literals"),
            (&"(".repeat(4000), "does not compile"),
            (&"1+".repeat(2500), "longer than"),
        ] {
            let fault = compile(source, Store::Secret).unwrap_err();
            assert!(fault.problem.contains(expected), "{fault}");
        }
        let fault = compile("secret.userCredentials", Store::ConfigMap).unwrap_err();
        assert!(fault.problem.contains("no variable secret"), "{fault}");
    }

    #[test]
    fn the_longest_chain_of_operators_fits_the_stack() {
        let source = format!("string({}1)", "1+".repeat(2040));
        assert!(run(&source).unwrap() == Output::Text("2041".to_owned()));
    }

    #[test]
    fn a_failure_never_quotes_a_secret() {
        for source in [
            "secret.userCredentials + 1",
            "int(secret.userCredentials)",
            "self[secret.userCredentials]",
        ] {
            let fault = run(source).err().unwrap();
            assert!(!fault.to_string().contains("hunter2"), "{fault}");
        }
    }
}
