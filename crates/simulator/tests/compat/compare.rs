//! Compares the simulator's response with the recorded one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::client::Answer;
use super::recording::{Line, RESULT_URL, STATUS_URL};

/// Keys whose string values Azure generates, rewords or changes over time. Their presence and type are
/// still compared.
const GENERATED: [&str; 20] = [
    "message",
    "description",
    "subcode",
    "status",
    "value",
    "fqdn",
    "portalFqdn",
    "azurePortalFQDN",
    "ipAddress",
    "tunnelIpAddresses",
    "internalId",
    "internalDomainNameSuffix",
    "startDate",
    "createdBy",
    "createdByType",
    "lastModifiedBy",
    "lastModifiedByType",
    "nodeImageVersion",
    "exactVersion",
    "currentVersion",
];

pub(crate) struct Comparison<'a> {
    pub(crate) original_names: &'a [String],
    /// Azure's generated IDs, and the simulator's in their place.
    pub(crate) counterparts: &'a mut BTreeMap<String, String>,
    pub(crate) differences: Vec<String>,
}

impl Comparison<'_> {
    pub(crate) fn answers(&mut self, azure: &Line, ours: &Answer) {
        self.note("status", azure.status, ours.status);
        for name in [STATUS_URL, RESULT_URL, "retry-after", "etag"] {
            self.note(
                name,
                azure.headers.contains_key(name),
                ours.headers.contains_key(name),
            );
        }
        for name in [STATUS_URL, RESULT_URL] {
            self.note(
                name,
                azure.headers.get(name).map(|url| pattern(url)),
                ours.headers.get(name).map(|url| pattern(url)),
            );
        }
        // Later waits, and those of a lock, depend on timing.
        if azure.method != "GET" && azure.status < 400 {
            self.note(
                "retry-after",
                azure.headers.get("retry-after"),
                ours.headers.get("retry-after"),
            );
        }
        self.note(
            "the operation is running",
            is_running(&azure.response),
            is_running(&ours.body),
        );
        let mut expected = azure.response.clone();
        // For a child whose group has just gone, Azure gives any of three codes.
        if azure.status == 404 && azure.method == "DELETE" && ours.code().ends_with("NotFound") {
            expected["error"]["code"] = ours.code().into();
        }
        self.bodies("body", "", &expected, &ours.body);
    }

    fn bodies(&mut self, path: &str, key: &str, azure: &Value, ours: &Value) {
        match (azure, ours) {
            (Value::Object(azure), Value::Object(ours)) => {
                for key in azure.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
                    let path = format!("{path}.{key}");
                    match (azure.get(key), ours.get(key)) {
                        (Some(azure), Some(ours)) => self.bodies(&path, key, azure, ours),
                        (azure, ours) => self.note(&path, azure, ours),
                    }
                }
            }
            (Value::Array(azure), Value::Array(ours)) => {
                self.note(&format!("{path} length"), azure.len(), ours.len());
                for (index, (azure, ours)) in azure.iter().zip(ours).enumerate() {
                    self.bodies(&format!("{path}[{index}]"), key, azure, ours);
                }
            }
            (Value::String(azure), Value::String(ours)) if self.is_generated(key, azure) => {
                if matches!(key, "id" | "principalId" | "etag" | "eTag") {
                    self.counterparts.insert(azure.clone(), ours.clone());
                }
            }
            // Each region has its own newest patch.
            (Value::String(azure), Value::String(ours)) if key.starts_with("current") => {
                self.note(
                    path,
                    azure.rsplit_once('.').map(|parts| parts.0),
                    ours.rsplit_once('.').map(|parts| parts.0),
                );
            }
            _ => self.note(path, azure, ours),
        }
    }

    fn is_generated(&self, key: &str, text: &str) -> bool {
        let after_subscription = if text.starts_with("/subscriptions/") {
            text.splitn(4, '/').last().unwrap_or_default()
        } else {
            text
        };
        let has_hex_run = after_subscription
            .split(|c: char| !c.is_ascii_hexdigit())
            .any(|run| run.len() >= 8);
        let is_time = text.parse::<jiff::Timestamp>().is_ok();
        // For example the node resource group, whose name is built from names that were randomised.
        let is_derived = self
            .original_names
            .iter()
            .any(|name| text.to_lowercase().contains(name));
        GENERATED.contains(&key) || has_hex_run || is_time || is_derived
    }

    fn note<T: PartialEq + std::fmt::Debug>(&mut self, what: &str, azure: T, ours: T) {
        if azure != ours {
            self.differences
                .push(format!("{what}: Azure {azure:?}, simulator {ours:?}"));
        }
    }
}

fn is_running(body: &Value) -> Option<bool> {
    body["status"]
        .as_str()
        .map(|status| !["Succeeded", "Failed", "Canceled"].contains(&status))
}

/// An operation's URL without its host, its last segment and its query.
fn pattern(url: &str) -> String {
    let path = url
        .find("/subscriptions/")
        .map_or(url, |start| &url[start..]);
    let path = path.split('?').next().unwrap_or_default();
    path.rsplit_once('/')
        .map_or(path, |(pattern, _)| pattern)
        .to_lowercase()
}
