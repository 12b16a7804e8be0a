//! Converts Cluster API objects between v1beta1 and v1beta2, driven by lists of the fields that move.

use axum::routing::post;
use axum::{Json, Router};
use jiff::SignedDuration;
use kube::core::Status;
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use serde_json::{Map, Value, json};

use super::contract::Providers;
use super::crd::Version;
use super::{CORE_KINDS, KUBEADM_KINDS};

/// A field's dotted path in v1beta1 and in v1beta2, and how its value changes on the way.
pub(super) struct Move(pub &'static str, pub &'static str, pub Form);

/// A group of moves, preceded by their common path prefix in v1beta1 and in v1beta2.
pub(super) struct Moves(pub &'static str, pub &'static str, pub &'static [Move]);

impl Moves {
    /// A group of moves without a path prefix.
    pub(super) const fn top(moves: &'static [Move]) -> Self {
        Self("", "", moves)
    }
}

/// How a value is written in v1beta1 and in v1beta2.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Same,
    /// A reference with `apiVersion` in v1beta1, and with `apiGroup` in v1beta2.
    Reference,
    /// Text such as "1m30s" in v1beta1, and whole seconds in v1beta2.
    Duration,
    /// A map by name in v1beta1, and a list sorted by name in v1beta2.
    Named,
    /// A map of flags in v1beta1, and a list of names and values in v1beta2.
    Flags,
}

const STATUS_MOVES: [Move; 4] = [
    Move(
        "status.conditions",
        "status.deprecated.v1beta1.conditions",
        Form::Same,
    ),
    Move(
        "status.failureReason",
        "status.deprecated.v1beta1.failureReason",
        Form::Same,
    ),
    Move(
        "status.failureMessage",
        "status.deprecated.v1beta1.failureMessage",
        Form::Same,
    ),
    Move("status.v1beta2.conditions", "status.conditions", Form::Same),
];

/// Gives the API version in which a provider's group and kind are to be read.
type Versions<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

pub(super) fn routes(providers: Providers) -> Router {
    let handler = async move |Json(review): Json<ConversionReview>| {
        Json(answer(review, &|group, kind| providers.version_of(group, kind)).into_review())
    };
    Router::new().route("/convert", post(handler))
}

fn answer(review: ConversionReview, versions: Versions) -> ConversionResponse {
    let failure = |problem: &str| Status::failure(problem, "ConversionFailed");
    let Ok(mut request) = ConversionRequest::from_review(review) else {
        return ConversionResponse::invalid(failure("the review holds no request"));
    };
    let converted: Result<_, _> = std::mem::take(&mut request.objects)
        .into_iter()
        .map(|object| convert(object, &request.desired_api_version, versions))
        .collect();
    let response = ConversionResponse::for_request(request);
    match converted {
        Ok(objects) => response.success(objects),
        Err(problem) => response.failure(failure(&problem)),
    }
}

fn convert(mut object: Value, api_version: &str, versions: Versions) -> Result<Value, String> {
    if object["apiVersion"] == api_version {
        return Ok(object);
    }
    let mut kinds = CORE_KINDS.iter().chain(KUBEADM_KINDS);
    let kind = kinds.find(|kind| object["kind"] == kind.name);
    let target = Version::ALL
        .into_iter()
        .find(|version| kind.is_some_and(|kind| version.of(kind.group) == api_version));
    let (Some(kind), Some(target)) = (kind, target) else {
        return Err(format!(
            "cannot convert {} to {api_version}",
            object["kind"]
        ));
    };

    // All fields are removed before any is written, since some fields swap places.
    let (original, mut moved) = (object.clone(), Vec::new());
    let common = [Moves::top(&STATUS_MOVES)];
    let groups = common.iter().chain(kind.moves);
    let moves = groups.flat_map(|Moves(v1beta1_prefix, v1beta2_prefix, moves)| {
        moves.iter().map(move |Move(v1beta1, v1beta2, form)| {
            let paths = (
                format!("{v1beta1_prefix}{v1beta1}"),
                format!("{v1beta2_prefix}{v1beta2}"),
            );
            (paths, form)
        })
    });
    for ((v1beta1, v1beta2), form) in moves {
        let (from, to) = match target {
            Version::V1Beta2 => (v1beta1, v1beta2),
            Version::V1Beta1 => (v1beta2, v1beta1),
        };
        take(&mut object, &from);
        // Read from the original, since one field may be copied to two places.
        if let Some(value) = original.pointer(&format!("/{}", from.replace('.', "/"))) {
            let value = value.clone();
            let value = match target {
                Version::V1Beta2 => form.forwards(value).map_err(|e| format!("{from}: {e}"))?,
                Version::V1Beta1 => form.backwards(value, &object["metadata"], versions),
            };
            moved.push((to, value));
        }
    }
    for (path, value) in moved {
        let nested = path
            .rsplit('.')
            .fold(value, |value, key| json!({ key: value }));
        capz_json::merge(&mut object, &nested);
    }
    for part in ["spec", "status"] {
        object.get_mut(part).into_iter().for_each(drop_empty);
    }
    capz_json::merge(&mut object, &json!({ "apiVersion": api_version }));
    Ok(object)
}

impl Form {
    fn forwards(self, value: Value) -> Result<Value, String> {
        Ok(match self {
            Self::Same => value,
            Self::Reference => {
                let api_version = value["apiVersion"].as_str().unwrap_or_default();
                let group = capz_json::api_group(api_version);
                json!({ "apiGroup": group, "kind": value["kind"], "name": value["name"] })
            }
            Self::Duration => json!(seconds(value.as_str().unwrap_or_default())?),
            Self::Named => {
                let mut entries: Vec<_> = value.as_object().into_iter().flatten().collect();
                entries.sort_by_key(|(name, _)| *name);
                let named = entries.into_iter().map(|(name, entry)| {
                    let mut entry = entry.clone();
                    capz_json::merge(&mut entry, &json!({ "name": name }));
                    entry
                });
                named.collect()
            }
            Self::Flags => {
                let mut flags: Vec<_> = value.as_object().into_iter().flatten().collect();
                flags.sort_by_key(|(name, _)| *name);
                let flag = |(name, value)| json!({ "name": name, "value": value });
                flags.into_iter().map(flag).collect()
            }
        })
    }

    fn backwards(self, value: Value, metadata: &Value, versions: Versions) -> Value {
        match self {
            Self::Same => value,
            Self::Reference => {
                let text = |field: &str| value[field].as_str().unwrap_or_default();
                let (group, kind) = (text("apiGroup"), text("kind"));
                // One object whose provider is not installed must not fail a whole list.
                let version = versions(group, kind).unwrap_or_else(|| "v1beta1".to_owned());
                json!({
                    "apiVersion": format!("{group}/{version}"),
                    "kind": kind,
                    "name": value["name"],
                    "namespace": metadata["namespace"],
                })
            }
            Self::Duration => json!(duration(value.as_i64().unwrap_or_default())),
            Self::Named => {
                let entries = value.as_array().into_iter().flatten().filter_map(|entry| {
                    let mut entry = entry.as_object()?.clone();
                    let name = entry.remove("name")?.as_str()?.to_owned();
                    Some((name, Value::Object(entry)))
                });
                Value::Object(entries.collect::<Map<_, _>>())
            }
            Self::Flags => {
                let flags = value.as_array().into_iter().flatten().filter_map(|flag| {
                    Some((flag["name"].as_str()?.to_owned(), flag["value"].clone()))
                });
                Value::Object(flags.collect())
            }
        }
    }
}

/// Formats seconds as Go formats a duration, because a v1beta1 client compares the text with what it
/// sent.
fn duration(total: i64) -> String {
    match (total / 3600, total / 60 % 60, total % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

fn seconds(duration: &str) -> Result<i64, String> {
    match duration.parse::<SignedDuration>() {
        Ok(duration) if !duration.is_negative() => Ok(duration.as_secs()),
        _ if duration == "0" => Ok(0),
        _ => Err(format!("{duration:?} is not a duration such as \"1m30s\"")),
    }
}

fn take(object: &mut Value, path: &str) -> Option<Value> {
    let (parents, field) = path.rsplit_once('.')?;
    let parent = parents
        .split('.')
        .try_fold(object, |at, key| at.get_mut(key))?;
    parent.as_object_mut()?.remove(field)
}

/// Removes empty values. v1beta2 does not allow them, and manifests written for v1beta1 have many.
fn drop_empty(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.retain(|key, field| {
        // In these maps, an entry is meaningful even if its value is empty.
        let maps = [
            "labels",
            "matchLabels",
            "annotations",
            "failureDomains",
            "extraArgs",
            "kubeletExtraArgs",
        ];
        if !maps.contains(&key.as_str()) {
            drop_empty(field);
        }
        match field {
            Value::Object(fields) => !fields.is_empty(),
            // An empty list turns kubeadm's own taint off.
            Value::Array(items) => !items.is_empty() || key == "taints",
            // An empty name says that the pool needs no bootstrap data.
            Value::String(text) => !text.is_empty() || key == "dataSecretName",
            Value::Null => false,
            Value::Number(number) => key != "port" || number.as_i64() != Some(0),
            Value::Bool(_) => true,
        }
    });
}

#[cfg(test)]
mod tests;
