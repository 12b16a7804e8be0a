//! The requests about a run's group, in the format that the simulator's replay tests read: one JSON
//! object on each line, scrubbed before it is written.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use anyhow::Context;
use capz_arm::{ArmId, Precondition, Recorded, Recorder};
use parking_lot::Mutex;
use regex::{Captures, Regex};
use serde_json::{Value, json};

/// The others hold request IDs, and the names of Azure's servers.
const HEADERS: [&str; 4] = ["azure-asyncoperation", "location", "retry-after", "etag"];
const SECRET_FIELDS: [&str; 7] = [
    "password",
    "secret",
    "customdata",
    "userdata",
    "protectedsettings",
    "sharedkey",
    "token",
];
/// The base64 of `{KUBECONFIG}`.
const KUBECONFIG: &str = "e0tVQkVDT05GSUd9";

/// A GUID, a parameter that signs a poll URL, or a person's sign-in name.
static PRIVATE: LazyLock<Regex> = LazyLock::new(|| {
    let guid = "(?<guid>[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})";
    let pattern = format!(r"(?<signature>[?&][tcsh]=)[^& ]*|[[:word:].#+-]+@[[:word:].-]+|{guid}");
    Regex::new(&pattern).expect("the pattern is a constant")
});

pub(super) struct Recording(Arc<Mutex<Writer>>);

struct Writer {
    group: ArmId,
    started: Instant,
    /// `None` until the recording starts, and the error once a write has failed.
    file: Option<io::Result<File>>,
    scrubber: Scrubber,
}

/// Numbers the GUIDs in the order of their appearance. The subscription is 0.
struct Scrubber(HashMap<String, usize>);

impl Recording {
    pub(super) fn of(group: &ArmId) -> Self {
        Self(Arc::new(Mutex::new(Writer {
            group: group.clone(),
            started: Instant::now(),
            file: None,
            scrubber: Scrubber::new(group.subscription()),
        })))
    }

    pub(super) fn recorder(&self) -> Recorder {
        let writer = Arc::clone(&self.0);
        Arc::new(move |exchange| writer.lock().write(&exchange))
    }

    pub(super) fn start(&self, path: &Path) -> anyhow::Result<()> {
        let file = File::create_new(path).with_context(|| {
            format!(
                "cannot create {}; choose another --recording",
                path.display()
            )
        })?;
        let mut writer = self.0.lock();
        (writer.file, writer.started) = (Some(Ok(file)), Instant::now());
        Ok(())
    }

    pub(super) fn finish(self) -> io::Result<()> {
        self.0.lock().file.take().transpose().map(drop)
    }
}

impl Writer {
    fn write(&mut self, exchange: &Recorded) {
        let is_of_run = *exchange.id == self.group || self.group.contains(exchange.id);
        let (Some(Ok(file)), true) = (&mut self.file, is_of_run) else {
            return;
        };
        let mut headers = exchange.headers.clone();
        headers.retain(|name, _| HEADERS.contains(name));
        let precondition = exchange.precondition.map(|it| match it {
            Precondition::Unchanged(etag) => format!("If-Match: {etag}"),
            Precondition::Absent => "If-None-Match: *".to_owned(),
        });
        let mut line = json!({
            "t": self.started.elapsed().as_secs(),
            "method": exchange.method,
            "url": exchange.url,
            "precondition": precondition,
            "request": exchange.request,
            "status": exchange.status,
            "headers": headers,
            "response": exchange.response,
        });
        self.scrubber.scrub(&mut line, false);
        if let Err(error) = file.write_all(format!("{line}\n").as_bytes()) {
            self.file = Some(Err(error));
        }
    }
}

impl Scrubber {
    fn new(subscription: &str) -> Self {
        Self(HashMap::from([(subscription.to_lowercase(), 0)]))
    }

    fn scrub(&mut self, value: &mut Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret && !text.is_empty() => "{SECRET}".clone_into(text),
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.scrub(it, is_secret)),
            Value::Object(fields) => {
                for (key, mut member) in std::mem::take(fields) {
                    let name = key.to_lowercase();
                    match name.as_str() {
                        "kubeconfigs" => {
                            let masked = capz_json::items(&member)
                                .map(|it| json!({"name": it["name"], "value": KUBECONFIG}));
                            member = masked.collect();
                        }
                        "keydata" => member = "{KEY}".into(),
                        _ => self.scrub(
                            &mut member,
                            is_secret || SECRET_FIELDS.iter().any(|it| name.ends_with(it)),
                        ),
                    }
                    // Identities are keyed by their ID.
                    fields.insert(self.text(&key), member);
                }
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str) -> String {
        let replace = |found: &Captures| match found.name("guid") {
            Some(guid) => {
                let next = self.0.len();
                let number = self.0.entry(guid.as_str().to_lowercase()).or_insert(next);
                format!("00000000-0000-0000-0000-{number:012x}")
            }
            None => format!(
                "{}REDACTED",
                found.name("signature").map_or("", |it| it.as_str())
            ),
        };
        PRIVATE.replace_all(text, replace).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_people_and_every_guid_are_scrubbed() {
        let (own, other) = (
            "1234abcd-1111-2222-3333-444444444444",
            "99999999-aaaa-bbbb-cccc-dddddddddddd",
        );
        let id = format!("/subscriptions/{}/x", own.to_uppercase());
        let mut line = json!({
            "a": {id: {"tenantId": other, "issuer": format!("https://oidc.test/{other}/")}},
            "b": "https://arm.test/operations/7?api-version=1&t=63&c=MIIH-_&s=x&h=y",
            "c": format!("The client 'a.b_c#EXT#@example.test' with object id '{other}' may not"),
            "customData": "I2Nsb3Vk", "protectedSettings": {"script": "run", "retries": 3},
            "keyData": "ssh-rsa AAAA", "kubeconfigs": [{"name": "admin", "value": "YXBp"}],
        });
        Scrubber::new(own).scrub(&mut line, false);
        let [own, other] =
            [0, 1].map(|number| format!("00000000-0000-0000-0000-00000000000{number}"));
        let expected = json!({
            "a": {format!("/subscriptions/{own}/x"): {"tenantId": other, "issuer": format!("https://oidc.test/{other}/")}},
            "b": "https://arm.test/operations/7?api-version=1&t=REDACTED&c=REDACTED&s=REDACTED&h=REDACTED",
            "c": format!("The client 'REDACTED' with object id '{other}' may not"),
            "customData": "{SECRET}", "protectedSettings": {"script": "{SECRET}", "retries": 3},
            "keyData": "{KEY}", "kubeconfigs": [{"name": "admin", "value": KUBECONFIG}],
        });
        assert_eq!(line, expected);
    }
}
