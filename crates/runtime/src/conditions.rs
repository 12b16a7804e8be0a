//! The `status.conditions` list, in a shape that both of Cluster API's contracts and ASO read.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Kubernetes allows 32,768 characters, and owners quote the messages of their children.
const LONGEST_MESSAGE: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

/// How much a false condition matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Info,
    Warning,
    #[serde(other)]
    Error,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// Upstream CAPZ stores no reason on a true condition, and the schema refuses an empty string.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub last_transition_time: String,
}

impl Condition {
    pub fn new(type_: &str, holds: bool, reason: &str) -> Self {
        Self {
            type_: type_.to_owned(),
            status: if holds { Status::True } else { Status::False },
            reason: as_reason(reason),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn with_severity(mut self, severity: Severity) -> Self {
        self.severity = Some(severity);
        self
    }

    #[must_use]
    pub fn with_message(mut self, message: &str) -> Self {
        message[..message.floor_char_boundary(LONGEST_MESSAGE)].clone_into(&mut self.message);
        self
    }

    pub fn is_true(&self) -> bool {
        self.status == Status::True
    }
}

/// Reduces `text` to a valid reason. Cluster API copies reasons into fields that have a strict pattern.
fn as_reason(text: &str) -> String {
    let word: String = text
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '_')
        .skip_while(|c| !c.is_ascii_alphabetic())
        .take(256)
        .collect();
    if word.is_empty() {
        "Unknown".to_owned()
    } else {
        word
    }
}

/// The conditions of one object, being brought up to date.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Conditions {
    list: Vec<Condition>,
    #[serde(skip)]
    generation: Option<i64>,
}

impl Conditions {
    /// Reads `status.conditions` of a whole object.
    pub fn of(object: &Value) -> Self {
        Self::of_status(&object["status"], object["metadata"]["generation"].as_i64())
    }

    /// Like [`Conditions::of`], given the object's status and generation.
    pub fn of_status(status: &Value, generation: Option<i64>) -> Self {
        let items = capz_json::items(&status["conditions"]);
        Self {
            list: items
                .filter_map(|item| Condition::deserialize(item).ok())
                .collect(),
            generation,
        }
    }

    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.list.iter().find(|condition| condition.type_ == type_)
    }

    /// The condition, if it was observed at the object's current generation.
    pub fn current(&self, type_: &str) -> Option<&Condition> {
        self.get(type_)
            .filter(|condition| condition.observed_generation >= self.generation)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.list.iter()
    }

    /// Adds or replaces a condition. `lastTransitionTime` changes only with the status, so setting the
    /// same condition again changes nothing.
    pub fn set(&mut self, mut condition: Condition) {
        condition.observed_generation = self.generation;
        condition.last_transition_time = match self.get(&condition.type_) {
            Some(old) if old.status == condition.status => old.last_transition_time.clone(),
            _ => format!("{:.0}", jiff::Timestamp::now()),
        };
        let is_same = |old: &&mut Condition| old.type_ == condition.type_;
        match self.list.iter_mut().find(is_same) {
            Some(old) => *old = condition,
            None => self.list.push(condition),
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Condition) -> bool) {
        self.list.retain(keep);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_transition_time_changes_only_with_the_status() {
        let then = "2020-01-01T00:00:00Z";
        let mut conditions = Conditions::of(&json!({
            "metadata": {"generation": 3},
            "status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": then}]},
        }));
        assert!(conditions.current("Ready").is_none());

        conditions.set(Condition::new("Ready", false, "Creating"));
        assert_eq!(
            conditions.current("Ready").unwrap().last_transition_time,
            then
        );

        conditions.set(Condition::new("Ready", true, "Ready"));
        assert_ne!(
            conditions.current("Ready").unwrap().last_transition_time,
            then
        );
    }

    #[test]
    fn a_condition_of_upstreams_is_written_back_as_it_was() {
        let stored = json!([{"type": "VMRunning", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
        let conditions = Conditions::of(&json!({"status": {"conditions": stored}}));
        assert_eq!(json!(conditions), stored);
    }

    #[test]
    fn any_error_code_becomes_a_valid_reason() {
        assert_eq!(as_reason("403 Quota.Exceeded"), "QuotaExceeded");
        assert_eq!(as_reason("é"), "Unknown");
    }
}
