//! Records the writes of the running pass that changed an object.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::Key;

const FIELDS_NAMED: usize = 3;

tokio::task_local! {
    static WRITES: RefCell<Vec<Write>>;
}

pub(crate) struct Write {
    /// Equal for writes of the same content to the same object.
    pub(super) fingerprint: u64,
    /// It names fields and never their values, which may be secret.
    pub(super) description: String,
}

pub(crate) async fn recording_writes<T>(pass: impl Future<Output = T>) -> (T, Vec<Write>) {
    let recorded = async { (pass.await, WRITES.with(RefCell::take)) };
    WRITES.scope(RefCell::default(), recorded).await
}

/// `content` is the patch or the object that was sent. Outside a pass, nothing is noted.
pub(crate) fn note_write(verb: &str, kind: &str, key: &Key, content: &Value) {
    let _ = WRITES.try_with(|writes| {
        let mut hasher = DefaultHasher::new();
        (verb, kind, key, content).hash(&mut hasher);
        let mut description = format!("{verb} {kind} {key}");
        // A whole object has a kind, and too many fields to name.
        if content.is_object() && content.get("kind").is_none() {
            let mut fields = Vec::new();
            name_fields("", content, &mut fields);
            description = format!("{description}: {}", fields.join(", "));
        }
        writes.borrow_mut().push(Write {
            fingerprint: hasher.finish(),
            description,
        });
    });
}

fn name_fields(path: &str, value: &Value, named: &mut Vec<String>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        _ if named.len() == FIELDS_NAMED => {}
        None => named.push(path.trim_start_matches('.').to_owned()),
        Some(fields) => {
            for (key, field) in fields {
                name_fields(&format!("{path}.{key}"), field, named);
            }
        }
    }
}
