//! The Sprig functions that ClusterClass patches commonly call, and a limited `printf`.

use base64::prelude::{BASE64_STANDARD, Engine};
use gotmpl::Value::{self, Bool, List, Map, Nil, String as Text};
use gotmpl::{TemplateError, ToValue};
use serde_json::json;

use super::template::MAX_BYTES;

/// The functions that go through [`call`]. The last line replaces those of Go's built-in functions
/// that can make a string grow without limit; of them, only `printf` is implemented.
pub(super) const NAMES: &str = "default empty ternary list hasKey join quote toJson toString lower upper \
    trim trimPrefix trimSuffix contains hasPrefix hasSuffix replace indent nindent b64enc \
    printf print println html js urlquery";

/// The nesting limit for lists, since printing and dropping one recurse into it.
const MAX_LIST_DEPTH: usize = 32;

pub(super) fn call(name: &str, arguments: &[Value]) -> gotmpl::Result<Value> {
    match evaluate(name, arguments) {
        Some(value) if value.to_string().len() > MAX_BYTES => Err(TemplateError::Write),
        Some(value) => Ok(value),
        None => Err(TemplateError::UndefinedFunction(name.to_owned())),
    }
}

fn evaluate(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("empty", [value]) => Bool(!value.is_truthy()),
        ("default", [fallback, value]) => if value.is_truthy() { value } else { fallback }.clone(),
        ("ternary", [yes, no, Bool(flag)]) => if *flag { yes } else { no }.clone(),
        ("list", items) if list_depth(items) < MAX_LIST_DEPTH => List(items.into()),
        ("hasKey", [Map(fields), Text(key)]) => Bool(fields.contains_key(key)),
        ("join", [Text(separator), List(items)]) if separator.len() < 100 => {
            let items = Vec::from_iter(items.iter().map(Value::to_string));
            items.join(separator).to_value()
        }
        ("toJson", [value]) => to_json(value).to_string().to_value(),
        ("toString" | "quote", [Nil]) => return None,
        ("toString", [value]) => value.to_string().to_value(),
        ("quote", [value]) => json!(value.to_string()).to_string().to_value(),
        ("lower", [Text(text)]) => text.to_lowercase().to_value(),
        ("upper", [Text(text)]) => text.to_uppercase().to_value(),
        ("trim", [Text(text)]) => text.trim().to_value(),
        ("b64enc", [Text(text)]) => BASE64_STANDARD.encode(&**text).to_value(),
        ("trimPrefix", [Text(part), Text(text)]) => {
            text.strip_prefix(&**part).unwrap_or(text).to_value()
        }
        ("trimSuffix", [Text(part), Text(text)]) => {
            text.strip_suffix(&**part).unwrap_or(text).to_value()
        }
        ("contains", [Text(part), Text(text)]) => Bool(text.contains(&**part)),
        ("hasPrefix", [Text(part), Text(text)]) => Bool(text.starts_with(&**part)),
        ("hasSuffix", [Text(part), Text(text)]) => Bool(text.ends_with(&**part)),
        ("replace", [Text(old), Text(new), Text(text)]) if new.len() < 100 => {
            text.replace(&**old, new).to_value()
        }
        ("indent", [width, Text(text)]) => indent(width, text)?.to_value(),
        ("nindent", [width, Text(text)]) => format!("\n{}", indent(width, text)?).to_value(),
        ("printf", [Text(format), values @ ..]) => printf(format, values)?.to_value(),
        _ => return None,
    })
}

fn list_depth(items: &[Value]) -> usize {
    let depths = items.iter().map(|item| match item {
        List(inner) => 1 + list_depth(inner),
        _ => 0,
    });
    depths.max().unwrap_or(0)
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Bool(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::Uint(number) => json!(number),
        Value::Float(number) => json!(number),
        Text(text) => json!(**text),
        List(items) => items.iter().map(to_json).collect(),
        Map(fields) => fields
            .iter()
            .map(|(key, field)| (&**key, to_json(field)))
            .collect(),
        _ => serde_json::Value::Null,
    }
}

fn indent(width: &Value, text: &str) -> Option<String> {
    let spaces = " ".repeat(u8::try_from(width.as_int()?).ok()?.into());
    let indented = text.replace('\n', &format!("\n{spaces}"));
    Some(spaces + &indented)
}

fn printf(format: &str, values: &[Value]) -> Option<String> {
    let (mut parts, mut values) = (format.split('%'), values.iter());
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let rest = part.strip_prefix(['s', 'd', 'v'])?;
        let value = values.next().filter(|value| !matches!(value, Nil))?;
        text += &format!("{value}{rest}");
    }
    values.next().is_none().then_some(text)
}
