//! What an edit of a topology or of its class does to the objects that were made from it.
//!
//! The topology is expanded as it was and as it is, and only the difference is applied. So whatever
//! else those objects have stays, as it does under Cluster API.

use capz_api::Fault;
use serde_json::{Value, json};

use super::Objects;
use super::objects::{self, Generated};
use crate::index::Entry;

pub(super) fn update<'a>(
    was: Entry<'a>,
    earlier: &'a Objects<'a>,
    cluster: Entry<'a>,
    objects: &'a Objects<'a>,
) -> Result<Generated, Fault> {
    let (old, mut new) = (objects::of(was, earlier)?, objects::of(cluster, objects)?);
    let key = |object| Entry { at: 0, object }.key();
    let (mut patches, mut added) = (Vec::new(), Vec::new());
    for object in &new.objects {
        let before = old.objects.iter().find(|it| key(it) == key(object));
        let before = before.unwrap_or(&Value::Null);
        match objects.get(key(object)) {
            Some(found) => {
                let parts = |it: &Value| json!({"metadata": {"annotations": it["metadata"]["annotations"]}, "spec": it["spec"]});
                let [before, after] = [before, object].map(|it| with_maps(parts(it)));
                let patch = capz_json::effective(&before, &capz_json::replacing(&before, &after));
                patches.extend(patch.map(|patch| (found.at, patch)));
            }
            None => added.push(object.clone()),
        }
    }
    let dropped = old
        .objects
        .iter()
        .filter(|it| new.objects.iter().all(|kept| key(kept) != key(it)));
    let removed = Vec::from_iter(dropped.filter_map(|it| Some(objects.get(key(it))?.at)));
    new.failed_patches
        .retain(|it| !old.failed_patches.contains(it));
    Ok(Generated {
        patches,
        objects: added,
        removed,
        ..new
    })
}

/// A missing map must not read as the removal of all that others have put into it.
fn with_maps(mut object: Value) -> Value {
    for pointer in ["/metadata/annotations", "/spec"] {
        if let Some(map @ Value::Null) = object.pointer_mut(pointer) {
            *map = json!({});
        }
    }
    object
}
