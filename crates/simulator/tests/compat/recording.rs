//! Reading the recordings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

pub(crate) const STATUS_URL: &str = "azure-asyncoperation";
pub(crate) const RESULT_URL: &str = "location";

#[derive(Deserialize)]
pub(crate) struct Line {
    pub(crate) method: String,
    pub(crate) url: String,
    /// A header of the request, as in `If-None-Match: *`.
    pub(crate) precondition: Option<String>,
    #[serde(default)]
    pub(crate) request: Value,
    pub(crate) status: u16,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) response: Value,
}

impl Line {
    pub(crate) fn path(&self) -> &str {
        path_of(&self.url)
    }

    /// The first segment after `/subscriptions/`.
    pub(crate) fn subscription(&self) -> String {
        self.path().split('/').nth(2).unwrap_or_default().to_owned()
    }

    /// For a poll: whether it shows the operation still running.
    pub(crate) fn shows_running(&self) -> bool {
        self.status == 202
            || self.response["status"]
                .as_str()
                .is_some_and(|status| status != "Succeeded")
    }
}

pub(crate) fn path_of(url: &str) -> &str {
    let after_scheme = url.strip_prefix("https://");
    let path = after_scheme.and_then(|rest| Some(&rest[rest.find('/')?..]));
    path.unwrap_or(url).split('?').next().unwrap_or_default()
}

pub(crate) struct Recording {
    pub(crate) name: String,
    pub(crate) lines: Vec<Line>,
    /// The original names that were replaced by random ones, in lower case.
    pub(crate) original_names: Vec<String>,
}

impl Recording {
    /// The recordings in a folder of the reference data.
    pub(crate) fn all(folder: &str) -> Vec<Self> {
        let data = std::env::var_os("CAPZ_REFERENCE_DATA")
            .expect("CAPZ_REFERENCE_DATA names the reference data's folder");
        let entries =
            std::fs::read_dir(PathBuf::from(data).join(folder)).expect("a folder of recordings");
        let mut paths: Vec<_> = entries
            .map(|entry| entry.expect("an entry").path())
            .collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|extension| extension == "jsonl")
        });
        paths.sort();
        assert!(!paths.is_empty(), "there are no recordings");
        paths.iter().map(|it| Self::read(it)).collect()
    }

    pub(crate) fn read(path: &Path) -> Self {
        Self {
            name: path.file_stem().expect("a name").display().to_string(),
            lines: std::fs::read_to_string(path)
                .expect("a recording")
                .lines()
                .map(|line| serde_json::from_str(line).expect("an exchange"))
                .collect(),
            original_names: Vec::new(),
        }
    }
}

/// Calls `edit` on every string in a value, and on the keys that are IDs.
pub(crate) fn each_string(value: &mut Value, edit: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, edit)),
        Value::Object(members) => {
            for (mut key, mut member) in std::mem::take(members) {
                if key.starts_with('/') {
                    edit(&mut key);
                }
                each_string(&mut member, edit);
                members.insert(key, member);
            }
        }
        _ => {}
    }
}
