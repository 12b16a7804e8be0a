//! The functions of Go's templates and of Sprig that patches commonly call.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value::{self, Array, Bool, Null, Number, Object, String as Text};

use super::template::MAX_BYTES;

pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Null => false,
        Bool(flag) => *flag,
        Number(number) => number.as_f64() != Some(0.0),
        Text(text) => !text.is_empty(),
        Array(items) => !items.is_empty(),
        Object(fields) => !fields.is_empty(),
    }
}

/// As Go prints a value.
pub(super) fn printed(value: &Value) -> String {
    match value {
        Text(text) => text.clone(),
        Array(items) => format!("[{}]", joined(items, " ")),
        Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, v)| format!("{key}:{}", printed(v)));
            format!("map[{}]", Vec::from_iter(fields).join(" "))
        }
        scalar => scalar.to_string(),
    }
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value, String> {
    match evaluate(name, arguments) {
        Some(value) if value.to_string().len() > MAX_BYTES => Err("it gives too much text".into()),
        Some(value) => Ok(value),
        None => Err(format!("this call of {name} is not supported here")),
    }
}

fn evaluate(name: &str, arguments: &[Value]) -> Option<Value> {
    let first = |wanted: bool| arguments.iter().find(|value| is_true(value) == wanted);
    Some(match (name, arguments) {
        ("and", [.., last]) => first(false).unwrap_or(last).clone(),
        ("or", [.., last]) => first(true).unwrap_or(last).clone(),
        ("not" | "empty", [value]) => (!is_true(value)).into(),
        ("default", [fallback, value]) => if is_true(value) { value } else { fallback }.clone(),
        ("ternary", [yes, no, Bool(flag)]) => if *flag { yes } else { no }.clone(),
        ("eq", [value, others @ ..]) => others.contains(value).into(),
        ("ne", [a, b]) => (a != b).into(),
        ("lt", [a, b]) => (a.as_f64()? < b.as_f64()?).into(),
        ("le", [a, b]) => (a.as_f64()? <= b.as_f64()?).into(),
        ("gt", [a, b]) => (a.as_f64()? > b.as_f64()?).into(),
        ("ge", [a, b]) => (a.as_f64()? >= b.as_f64()?).into(),
        ("len", [Array(items)]) => items.len().into(),
        ("list", items) => items.into(),
        ("hasKey", [Object(fields), Text(key)]) => fields.contains_key(key).into(),
        ("index", [value, keys @ ..]) => keys.iter().try_fold(value, member)?.clone(),
        ("join", [Text(joint), Array(items)]) if joint.len() < 100 => joined(items, joint).into(),
        ("toJson", [value]) => value.to_string().into(),
        ("toString", [value]) if !value.is_null() => printed(value).into(),
        ("quote", [value]) if !value.is_null() => Value::from(printed(value)).to_string().into(),
        ("lower", [Text(text)]) => text.to_lowercase().into(),
        ("upper", [Text(text)]) => text.to_uppercase().into(),
        ("trim", [Text(text)]) => text.trim().into(),
        ("b64enc", [Text(text)]) => BASE64_STANDARD.encode(text).into(),
        ("trimPrefix", [Text(part), Text(text)]) => text.strip_prefix(part).unwrap_or(text).into(),
        ("trimSuffix", [Text(part), Text(text)]) => text.strip_suffix(part).unwrap_or(text).into(),
        ("contains", [Text(part), Text(text)]) => text.contains(part).into(),
        ("hasPrefix", [Text(part), Text(text)]) => text.starts_with(part).into(),
        ("hasSuffix", [Text(part), Text(text)]) => text.ends_with(part).into(),
        ("replace", [Text(old), Text(new), Text(text)]) if new.len() < 100 => {
            text.replace(old, new).into()
        }
        ("indent", [width, Text(text)]) => indented(width, text)?.into(),
        ("nindent", [width, Text(text)]) => format!("\n{}", indented(width, text)?).into(),
        ("printf", [Text(format), values @ ..]) => formatted(format, values)?.into(),
        _ => return None,
    })
}

fn member<'a>(value: &'a Value, key: &Value) -> Option<&'a Value> {
    match key {
        Text(key) => Some(&value[key]),
        position => value.get(usize::try_from(position.as_u64()?).ok()?),
    }
}

fn joined(items: &[Value], joint: &str) -> String {
    Vec::from_iter(items.iter().map(printed)).join(joint)
}

fn indented(width: &Value, text: &str) -> Option<String> {
    let spaces = " ".repeat(u8::try_from(width.as_u64()?).ok()?.into());
    Some(format!(
        "{spaces}{}",
        text.replace('\n', &format!("\n{spaces}"))
    ))
}

fn formatted(format: &str, values: &[Value]) -> Option<String> {
    let (mut parts, mut values) = (format.split('%'), values.iter());
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let rest = part.strip_prefix(['s', 'd', 'v'])?;
        text += &printed(values.next().filter(|value| !value.is_null())?);
        text += rest;
    }
    values.next().is_none().then_some(text)
}
