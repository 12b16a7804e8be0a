//! The validation rules that all resource types share.

use serde_json::Value;

use super::store::Savepoint;
use super::{Arm, Stored};
use crate::Contrary;
use crate::cloud;
use crate::id::GROUP_TYPE;
use crate::json::Json;
use crate::kinds::{self, LocationRule, Provider};
use crate::wire::{Failure, Outcome, Request, require};

/// Validates the location, and normalises it as ARM does.
pub(super) fn check_location(new: &mut Stored, old: Option<&Stored>) -> Outcome {
    if new.kind.location == LocationRule::Parent {
        new.body.remove("location");
        new.body.remove("tags");
        return Ok(());
    }
    let is_group = new.kind.name == GROUP_TYPE;
    let location = cloud::region_name(new.body.text("location"));
    if location.is_empty() {
        return Err(Failure::gateway(
            400,
            "LocationRequired",
            "The location property is required.",
        ));
    }
    let exists = match new.kind.location {
        LocationRule::Global => location == "global",
        _ => cloud::regions().any(|region| region == location),
    };
    if !exists {
        let code = if is_group {
            "LocationNotAvailableForResourceGroup"
        } else {
            "LocationNotAvailableForResourceType"
        };
        return Err(Failure::gateway(
            400,
            code,
            format!(
                "The location '{location}' is not available for {}.",
                new.kind.name
            ),
        ));
    }
    if let Some(before) = old
        .map(|old| old.body.text("location"))
        .filter(|before| *before != location)
    {
        let code = if is_group {
            "InvalidResourceGroupLocation"
        } else {
            "InvalidResourceLocation"
        };
        return Err(Failure::gateway(
            409,
            code,
            format!("'{}' already exists in '{before}'.", new.id.name()),
        ));
    }
    new.body.set("location", location);
    Ok(())
}

pub(super) fn check_body(new: &Stored, old: Option<&Stored>) -> Outcome {
    check_tags(new.body.at("tags"))?;
    for path in new.kind.required {
        let code = new.kind.provider.invalid_code();
        require(
            new.body.has(path),
            code,
            format!("{}: {path} is required.", new.id.name()),
        )?;
    }
    let Some(old) = old else { return Ok(()) };
    let is_changed = |path: &str| {
        let is_secret_changed = new.secrets.get(path) != old.secrets.get(path);
        is_secret_changed || (old.body.has(path) && !is_same(old.body.at(path), new.body.at(path)))
    };
    match new.kind.immutable.iter().find(|path| is_changed(path)) {
        Some(path) => {
            let status = if new.kind.provider == Provider::Compute {
                409
            } else {
                400
            };
            Err(Failure::new(
                status,
                "PropertyChangeNotAllowed",
                format!("Changing property '{path}' is not allowed."),
            ))
        }
        None => Ok(()),
    }
}

/// Whether two values are equal, ignoring the case of strings and the order of lists.
fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) => left.eq_ignore_ascii_case(right),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|item| right.iter().any(|other| is_same(item, other)))
        }
        _ => left == right,
    }
}

pub(super) fn check_tags(tags: &Value) -> Outcome {
    let refuse = |code, message: String| Err(Failure::gateway(400, code, message));
    let tags = match tags {
        Value::Null => return Ok(()),
        Value::Object(tags) if tags.len() <= 50 => tags,
        Value::Object(_) => {
            return refuse("TooManyTags", "A resource has at most 50 tags.".to_owned());
        }
        _ => {
            return refuse(
                "InvalidRequestContent",
                "tags must be an object.".to_owned(),
            );
        }
    };
    for (name, value) in tags {
        if name.is_empty()
            || name.chars().count() > 512
            || name.contains(['<', '>', '%', '&', '\\', '?', '/'])
        {
            return refuse(
                "InvalidTagNameCharacters",
                format!("The tag name '{name}' is not valid."),
            );
        }
        if value
            .as_str()
            .is_none_or(|value| value.chars().count() > 256)
        {
            return refuse(
                "InvalidTagValueLength",
                format!("The tag '{name}' needs text of at most 256 characters."),
            );
        }
        if tags
            .keys()
            .any(|other| other != name && other.to_lowercase() == name.to_lowercase())
        {
            return refuse(
                "DuplicateTagName",
                format!("The tag '{name}' is given twice; tag names ignore case."),
            );
        }
    }
    Ok(())
}

/// Checks that newly referenced resources exist and, for Microsoft.Network, have no running operation.
pub(super) fn check_references(arm: &Arm, source: &Stored, savepoint: Savepoint) -> Outcome {
    let before = arm
        .store
        .since(savepoint)
        .find(|(_, now)| now.is_some_and(|now| now.id == source.id))
        .and_then(|(old, _)| old);
    for (reference, id) in source.references() {
        let is_new = before.is_none_or(|old| old.references().all(|(_, known)| known != id));
        // A resource of a type that is not modelled is assumed to exist, provided that its ID is
        // well-formed.
        let is_assumed_to_exist = kinds::of(&id).is_none() && id.group().is_some();
        if is_assumed_to_exist || !(is_new || reference.blocks_deletion) {
            continue;
        }
        let Some(target) = arm.store.get(&id) else {
            let message = format!(
                "Resource {id} referenced by resource {} was not found.",
                source.id
            );
            return Err(match source.kind.provider {
                Provider::Compute => Failure::new(404, "NotFound", message),
                Provider::Aks | Provider::Fleet => {
                    Failure::bad_request("InvalidParameter", message)
                }
                _ => Failure::bad_request("InvalidResourceReference", message),
            });
        };
        let is_foreign = id.root() != source.id.root();
        if source.kind.provider == Provider::Network
            && is_new
            && is_foreign
            && target.operation.is_some()
        {
            let message = format!(
                "Resource {id} used by resource {} is in state {}.",
                source.id, target.state
            );
            return Err(match reference.fails_if_busy {
                true => Failure::bad_request("ReferencedResourceNotProvisioned", message),
                false => Failure::new(429, "RetryableError", message)
                    .detail("ReferencedResourceNotProvisioned"),
            });
        }
    }
    Ok(())
}

pub(super) fn check_nothing_in_use_is_gone(arm: &Arm, savepoint: Savepoint) -> Outcome {
    for gone in arm
        .store
        .since(savepoint)
        .filter_map(|(old, now)| old.filter(|_| now.is_none()))
    {
        if let Some((user, _)) = arm
            .store
            .referrers(&gone.id)
            .find(|(_, reference)| reference.blocks_deletion)
        {
            let (status, code) = gone.kind.in_use;
            return Err(Failure::new(
                status,
                code,
                format!(
                    "{} is in use by {} and cannot be deleted.",
                    gone.id, user.id
                ),
            ));
        }
    }
    Ok(())
}

/// ARM checks the caller's rights on each resource that a body names, whether that changes or not.
pub(super) fn check_linked_rights(arm: &Arm, sent: &Value) -> Outcome {
    let refuse = |text: &str| match text.starts_with('/') && arm.settings.denies_link(&text.into())
    {
        true => Err(Failure::gateway(
            403,
            "LinkedAuthorizationFailed",
            format!(
                "The client may write this resource, but has no rights on the linked scope '{text}'."
            ),
        )),
        false => Ok(()),
    };
    match sent {
        Value::String(text) => refuse(text),
        Value::Array(items) => items
            .iter()
            .try_for_each(|item| check_linked_rights(arm, item)),
        Value::Object(members) => members
            .iter()
            .filter(|(key, value)| *key != "tags" && !value.is_null())
            .try_for_each(|(key, value)| {
                refuse(key).and_then(|()| check_linked_rights(arm, value))
            }),
        _ => Ok(()),
    }
}

/// Checks the `If-Match` and `If-None-Match` headers.
pub(super) fn check_preconditions(
    arm: &Arm,
    request: &Request,
    current: Option<&Stored>,
) -> Outcome {
    let names_current = |wanted: &str| {
        current.is_some_and(|current| {
            let etag = arm.etag(current);
            wanted == "*"
                || etag.is_some_and(|etag| etag.trim_matches('"') == wanted.trim_matches('"'))
        })
    };
    if request.header("if-match").is_none_or(names_current)
        && !request.header("if-none-match").is_some_and(names_current)
        || current.is_some_and(|it| {
            arm.settings
                .is_contrary(&it.id, Contrary::IgnoresPreconditions)
        })
    {
        Ok(())
    } else {
        Err(Failure::new(
            412,
            "PreconditionFailed",
            "The resource's ETag does not meet the request's condition.",
        ))
    }
}
