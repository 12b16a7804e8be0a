//! The objects of a management cluster as input. They keep their status and their records, so that the
//! preview knows what the manager knows.

mod applying;
mod aso_objects;

use std::collections::{BTreeSet, HashMap, HashSet};

use capz_api::aso::Store;
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{Kind, non_empty, parse};
use capz_api::names::annotation::JOURNAL;
use capz_arm_types::ArmId;
use capz_json::{fields_of, items, text};
use capz_plan::journal::JournalEntry;
use capz_plan::kinds::aso::AsoResource;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::index::Entry;
use crate::resources::credential_name;
use crate::topology::class_key;

pub use applying::applied;
pub(crate) use aso_objects::{has_owner, join_aso_objects};

/// The Secrets and ConfigMaps whose content decides a request, by namespace and name.
pub fn data_needed<'a>(
    objects: impl Iterator<Item = &'a Value>,
) -> BTreeSet<(Store, String, String)> {
    let mut needed = BTreeSet::new();
    let entries = Vec::from_iter(objects.map(|object| Entry { at: 0, object }));
    let stored = entries
        .iter()
        .filter(|it| it.is_stored())
        .map(|it| it.key());
    let stored = HashSet::<_>::from_iter(stored);
    for entry in entries {
        let object = entry.object;
        let mut need = |store, name: &str| {
            needed.insert((store, entry.namespace().to_owned(), name.to_owned()));
        };
        // Otherwise a scale set gets new bootstrap data only with a new capacity.
        if entry.kind() == MachinePool::KIND
            && let Ok(pool) = parse::<MachinePool>(object)
            && pool.replicas_managed_by().is_some()
            && pool.infrastructure_ref().kind == Kind::MachinePool.name()
            && let Some(name) = pool.machine().bootstrap_secret()
        {
            need(Store::Secret, name);
        }
        let is_aso = |it: &&Value| capz_api::aso::is_aso_group(capz_json::group_of(it));
        for object in items(entry.field("spec.resources"))
            .chain([object])
            .filter(is_aso)
        {
            // The subscription of an object that is stored is in its resource's ID.
            if !stored.contains(&entry.key()) {
                need(Store::Secret, credential_name(object));
            }
            if let Ok(needs) = AsoResource::read(object.clone()).and_then(|it| it.needs()) {
                needs
                    .secrets
                    .iter()
                    .for_each(|name| need(Store::Secret, name));
                needs
                    .config_maps
                    .iter()
                    .for_each(|name| need(Store::ConfigMap, name));
            }
        }
    }
    needed
}

/// The namespace of an object's ClusterClass or identity.
pub fn namespace_used(object: &Value) -> Option<&str> {
    let entry = Entry { at: 0, object };
    let of_class = entry
        .field("spec.topology")
        .is_object()
        .then(|| class_key(entry)[2]);
    of_class.or(non_empty(text(entry.field("spec.identityRef.namespace"))))
}

/// Whether the deletion of an object is under way.
pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// The positions of the `deleted` objects, and of all that Cluster API and Kubernetes delete with them.
pub fn with_dependents<'a>(
    objects: impl Iterator<Item = &'a Value>,
    deleted: impl IntoIterator<Item = usize>,
) -> HashSet<usize> {
    let objects = Vec::from_iter(objects);
    let owners = |at: usize| items(&objects[at]["metadata"]["ownerReferences"]);
    let mut dependents = HashMap::<_, Vec<_>>::new();
    for at in 0..objects.len() {
        owners(at).for_each(|owner| dependents.entry(&owner["uid"]).or_default().push(at));
    }
    let (mut gone, mut uids, mut pending) =
        (HashSet::new(), HashSet::new(), Vec::from_iter(deleted));
    while let Some(at) = pending.pop() {
        let uid = &objects[at]["metadata"]["uid"];
        if gone.insert(at) && uid.is_string() {
            uids.insert(uid);
            let is_gone = |owner: &Value| uids.contains(&owner["uid"]);
            let goes = |at: &&usize| match owners(**at).find(|it| it["controller"] == true) {
                Some(controller) => is_gone(controller),
                None => owners(**at).all(is_gone),
            };
            pending.extend(dependents.get(uid).into_iter().flatten().filter(goes));
        }
    }
    gone
}

/// The journals that a stored object has for its direct resources.
pub(crate) fn journals(owner: Entry) -> HashMap<ArmId, JournalEntry<IgnoredAny>> {
    let annotations = fields_of(owner.field("metadata.annotations")).filter(|_| owner.is_stored());
    let journals = annotations.filter(|(key, _)| key.starts_with(JOURNAL));
    let entries = journals.filter_map(|(_, value)| JournalEntry::read(text(value)));
    entries
        .filter_map(|it| Some((it.subject.clone()?.id, it)))
        .collect()
}
