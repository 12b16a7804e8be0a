//! Unquoted scalars as kubectl reads them, which is by YAML 1.1: `no` is false and `0644` is 420.

use serde_json::Value;

pub(super) fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    }
}

/// `text` as a scalar that kubectl, clusterctl and we all read back as it is.
pub(crate) fn yaml_text(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && resolve(text).is_string();
    if is_plain {
        return text.to_owned();
    }
    let quoted = Value::from(text).to_string();
    let letters = quoted.chars().map(|c| match c {
        // `$` starts a variable, and YAML forbids the others or reads them as line breaks.
        '$' | '\u{a0}' | '\u{fffe}' | '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ if super::is_unsafe(c) && c <= '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    letters.collect()
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| {
        let float = digits.parse().ok().filter(|n: &f64| n.is_finite())?;
        // kubectl converts to JSON, where 2.0 is written as 2.
        let whole = float.to_string().parse::<i64>();
        Some(whole.map_or(float.into(), Value::from))
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        0_i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_follow_yaml_1_1() {
        for (text, expected) in [
            ("no", json!(false)),
            ("On", json!(true)),
            ("oN", json!("oN")),
            ("~", json!(null)),
            ("0644", json!(420)),
            ("089", json!(89)),
            ("-0x1F", json!(-31)),
            ("1_000", json!(1000)),
            ("1.30", json!(1.3)),
            ("2.0", json!(2)),
            ("1e3", json!(1000)),
            ("1.34.3", json!("1.34.3")),
            ("12e45678", json!("12e45678")),
            ("2026-01-02", json!("2026-01-02")),
            ("10:30", json!("10:30")),
            ("+inf", json!("+inf")),
            ("++1", json!("++1")),
        ] {
            assert_eq!(resolve(text), expected, "{text}");
        }
    }
}
