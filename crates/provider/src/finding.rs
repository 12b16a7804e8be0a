//! What the checks before a takeover and before the way back have to say.

use capz_json::text;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub subject: String,
    /// What is wrong, and the remedy.
    pub message: String,
    /// Whether something would stop working for certain.
    pub blocks: bool,
}

impl Finding {
    pub fn blocking(subject: impl ToString, message: impl ToString) -> Self {
        Self {
            blocks: true,
            ..Self::warning(subject, message)
        }
    }

    pub fn warning(subject: impl ToString, message: impl ToString) -> Self {
        Self {
            subject: subject.to_string(),
            message: message.to_string(),
            blocks: false,
        }
    }

    /// One finding for each message, since a fleet has the same for hundreds of objects.
    pub(crate) fn folded(findings: Vec<Self>) -> Vec<Self> {
        const NAMED: usize = 3;
        let mut alike: Vec<Vec<Self>> = Vec::new();
        for finding in findings {
            match alike.iter_mut().find(|it| it[0].message == finding.message) {
                Some(group) => group.push(finding),
                None => alike.push(vec![finding]),
            }
        }
        let folded = alike.iter().map(|group| {
            let mut subjects =
                Vec::from_iter(group.iter().take(NAMED).map(|it| it.subject.clone()));
            subjects
                .extend((group.len() > NAMED).then(|| format!("and {} more", group.len() - NAMED)));
            Self {
                subject: subjects.join(", "),
                ..group[0].clone()
            }
        });
        folded.collect()
    }
}

/// An object's kind, namespace and name.
pub(crate) fn subject(object: &Value) -> String {
    let [kind, namespace, name] = [
        &object["kind"],
        &object["metadata"]["namespace"],
        &object["metadata"]["name"],
    ]
    .map(text);
    match namespace {
        "" => format!("{kind} {name}"),
        _ => format!("{kind} {namespace}/{name}"),
    }
}
