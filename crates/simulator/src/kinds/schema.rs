//! The properties that a type knows. Azure silently drops all others.

use serde_json::Value;

use crate::json::Json;

/// Rows of an object's path and the names of its members. An object without a row is kept whole.
/// `*` stands for the items of a list, or the values of a map.
pub(crate) struct Schema {
    pub(super) stable: &'static [(&'static str, &'static str)],
    /// The dotted paths that only preview versions know.
    pub(super) preview: &'static [&'static str],
}

impl Schema {
    /// Removes the properties that the API version does not know, except the dotted paths in `extra_paths`.
    pub(crate) fn prune(&self, body: &mut Value, api_version: &str, extra_paths: &[String]) {
        let preview = if api_version.ends_with("-preview") {
            self.preview
        } else {
            &[]
        };
        let extra: Vec<_> = preview
            .iter()
            .copied()
            .chain(extra_paths.iter().map(String::as_str))
            .collect();
        for (path, names) in self.stable {
            let is_known = |name: &str| {
                let full = format!("{path}.{name}");
                names.split(' ').any(|known| known == name)
                    || extra.contains(&full.trim_start_matches('.'))
            };
            body.each(path, &mut |object| {
                if let Value::Object(members) = object {
                    members.retain(|name, _| is_known(name));
                }
            });
        }
    }
}
