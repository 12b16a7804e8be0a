//! Keeps the stored record small: Kubernetes allows 256 KiB of annotations, but a security group may
//! have 1,000 rules.
//!
//! A long list of named items is stored as two hashes for each item: of its name and of its content. On
//! loading, an unchanged item is restored from the desired body. An edited or removed item is restored
//! from Azure's copy, which is what the next write must replace.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use capz_json::{list, text};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::tree::members;

const DIGESTS: &str = "$digests";
/// The longest list that is stored in full, in bytes of JSON.
const LONGEST_LIST: usize = 8 << 10;
const HASH_BYTES: usize = 6;

/// The first `bytes` of a text's SHA-256, in base64.
pub(super) fn hash(text: &str, bytes: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..bytes])
}

fn content_hash(item: &Value) -> String {
    hash(&item.to_string(), HASH_BYTES)
}

fn name_hash(item: &Value) -> String {
    hash(&text(&item["name"]).to_lowercase(), HASH_BYTES)
}

/// `body` with each long list of named items replaced by its digests.
pub(super) fn shorten(body: &Value) -> Value {
    match body {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), shorten(field)))
            .collect(),
        Value::Array(list) if members(body).is_some() && body.to_string().len() > LONGEST_LIST => {
            let digest = |item| format!("{}:{}", name_hash(item), content_hash(item));
            json!({DIGESTS: Vec::from_iter(list.iter().map(digest)).join(" ")})
        }
        other => other.clone(),
    }
}

pub(super) fn has_any(body: &Value) -> bool {
    body.as_object()
        .is_some_and(|fields| fields.contains_key(DIGESTS) || fields.values().any(has_any))
}

pub(super) fn expand(stored: &mut Value, desired: &Value, observed: &Value) {
    let Some(digests) = stored[DIGESTS].as_str() else {
        for (key, field) in stored.as_object_mut().into_iter().flatten() {
            expand(field, &desired[key], &observed[key]);
        }
        return;
    };
    let [desired, observed] = [desired, observed].map(|value| {
        HashMap::<_, _>::from_iter(list(value).iter().map(|item| (name_hash(item), item)))
    });
    let item = |(name, content): (&str, &str)| {
        let unchanged = desired.get(name).filter(|it| content_hash(it) == content);
        unchanged.or(observed.get(name)).copied().cloned()
    };
    let pairs = digests.split(' ').filter_map(|pair| pair.split_once(':'));
    *stored = pairs.filter_map(item).collect();
}
