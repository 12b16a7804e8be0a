//! A Kubernetes quantity. [`Price`] holds Spot prices, but also rate limits and node capacity.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A quantity such as `-1`, `"0.05"` or `50m`. Upstream stores fractions in the last form.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Price {
    Whole(i64),
    Text(String),
}

impl Price {
    /// The amount, unless the text is not a quantity.
    pub fn amount(&self) -> Option<f64> {
        let text = match self {
            Self::Whole(amount) => return Some(*amount as f64),
            Self::Text(text) => text,
        };
        let digits = text.trim_end_matches(char::is_alphabetic);
        let suffix = text.strip_prefix(digits)?;
        let position = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix);
        let amount = match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            // No suffix.
            Some(3) => digits.parse().ok()?,
            // Parsed with its exponent, since multiplying would add a rounding error.
            Some(step) => format!("{digits}e{}", step as i32 * 3 - 9).parse().ok()?,
            None => {
                let step = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])?;
                digits.parse::<f64>().ok()? * 1024_f64.powi(step as i32 + 1)
            }
        };
        Some(amount).filter(|amount| amount.is_finite())
    }

    /// The amount as the API server stores a number: without a fraction if it is whole.
    pub fn number(&self) -> Option<Value> {
        let amount = self.amount()?;
        let whole = amount as i64;
        Some(if whole as f64 == amount {
            whole.into()
        } else {
            amount.into()
        })
    }

    /// Whether Azure accepts it as the maximum price of a Spot machine, where -1 means the regular
    /// price.
    pub(crate) fn is_spot_limit(&self) -> bool {
        self.amount()
            .is_some_and(|amount| amount > 0.0 || amount == -1.0)
    }
}

impl JsonSchema for Price {
    fn schema_name() -> Cow<'static, str> {
        "Price".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?(\d+\.?\d*|\.\d+))?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_become_exact_amounts() {
        for (text, amount) in [
            ("0.05", Some(0.05)),
            ("57m", Some(0.057)),
            ("12340u", Some(0.01234)),
            ("-1", Some(-1.0)),
            ("5e-2", Some(0.05)),
            ("1Ki", Some(1024.0)),
            ("1e999", None),
            ("cheap", None),
            ("", None),
        ] {
            assert_eq!(Price::Text(text.into()).amount(), amount, "{text}");
        }
    }
}
