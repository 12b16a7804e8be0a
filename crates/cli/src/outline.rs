//! Writes JSON values in YAML's block style.

use serde_json::Value;

/// The formatters for keys and for values that fit on one line.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    pub(crate) key: fn(&str) -> String,
    /// For scalars and empty collections. `None` leaves the member of this key out.
    pub(crate) value: fn(&str, &Value) -> Option<String>,
}

impl Outline {
    /// The lines of a collection; none for a scalar or an empty one. `name` comes first, and
    /// `properties` last.
    pub(crate) fn lines(self, value: &Value) -> Vec<String> {
        match value {
            Value::Object(object) => {
                let mut members: Vec<_> = object.iter().collect();
                members.sort_by_key(|(key, _)| (*key != "name", *key == "properties"));
                let members = members.into_iter();
                members.flat_map(|(k, v)| self.member(k, v)).collect()
            }
            Value::Array(items) => items.iter().flat_map(|item| self.item(item)).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn member(self, key: &str, value: &Value) -> Vec<String> {
        let (block, label) = (self.lines(value), (self.key)(key));
        if block.is_empty() {
            let inline = (self.value)(key, value);
            return Vec::from_iter(inline.map(|inline| format!("{label}: {inline}")));
        }
        let indented = block.iter().map(|line| format!("  {line}"));
        [format!("{label}:")].into_iter().chain(indented).collect()
    }

    fn item(self, value: &Value) -> Vec<String> {
        let mut lines = self.lines(value);
        if lines.is_empty() {
            lines.extend((self.value)("", value));
        }
        let marks = std::iter::once('-').chain(std::iter::repeat(' '));
        let marked = marks.zip(lines);
        marked
            .map(|(mark, line)| format!("{mark} {line}"))
            .collect()
    }
}
