//! Joins the ASO objects that owners ask for with those that the management cluster has.

use std::collections::HashSet;

use capz_api::aso;
use capz_api::cluster_api::{self, Cluster};
use capz_api::infrastructure::{self, parse};
use capz_api::names::label::LEGACY_OWNED;
use capz_plan::children;
use capz_plan::kinds::{aks, self_managed};
use capz_plan::ownership::object::AsoObject;
use serde_json::Value;

use crate::clusters::pause_of;
use crate::index::{Entry, Index};
use crate::resources::{DesiredObject, Origin};

/// Whether it is a stored ASO object that one of the provider's objects has generated or embedded.
pub(crate) fn has_owner(entry: Entry) -> bool {
    let is_marked = entry.object["metadata"]["labels"][LEGACY_OWNED].is_string();
    entry.is_stored() && (is_marked || AsoObject(entry.object).owner().is_some())
}

/// Makes each of `wanted` the update of its stored object, and adds the stored ones that nobody asks for
/// and that stay.
pub(crate) fn join_aso_objects<'a>(index: &Index<'a>, wanted: &mut Vec<DesiredObject<'a>>) {
    let mut joined = HashSet::new();
    for desired in wanted.iter_mut() {
        let (namespace, key) = desired.key();
        let Some(entry) = index.stored_aso(namespace, &key.kind, &key.name) else {
            continue;
        };
        if matches!(desired.origin, Origin::Written) {
            desired.stored = Some(desired.object.clone());
        } else if has_owner(entry)
            && let Some((stored, updated)) = update(entry.object, desired)
        {
            (desired.stored, desired.object) = (Some(stored), updated);
            joined.insert(entry.at);
        }
    }
    let owned = index
        .entries()
        .filter(|it| aso::is_aso_group(it.group()) && has_owner(*it));
    let leftovers = owned.filter(|it| !joined.contains(&it.at));
    wanted.extend(leftovers.filter_map(|it| leftover(index, it)));
}

/// The stored object before and after its owner's update, in the version that the manager reads.
fn update(stored: &Value, desired: &DesiredObject) -> Option<(Value, Value)> {
    let version = aso::kind_of(stored).ok()?.0.storage_api_version();
    let stored = aso::convert(stored.clone(), &version).ok()?;
    let wanted = aso::convert(desired.object.clone(), &version).ok()?;
    let updated = children::updated(&stored, &wanted);
    Some((stored, updated))
}

/// A stored object that its owner does not ask for. `None` if the owner deletes it.
fn leftover<'a>(index: &Index<'a>, entry: Entry<'a>) -> Option<DesiredObject<'a>> {
    let (view, draft, cluster) = (AsoObject(entry.object), index.draft, entry.cluster());
    let owner = view.owner().unwrap_or_default();
    let source = index.get([
        infrastructure::GROUP,
        &owner.kind,
        entry.namespace(),
        &owner.name,
    ]);
    let mut optional = aks::plan::OPTIONAL_KINDS
        .iter()
        .chain(&self_managed::cluster::OPTIONAL_KINDS);
    // A takeover is no reason to delete what upstream kept after it had left the spec.
    let is_pruned =
        !owner.generates() || view.is_owned() && optional.any(|it| it.0 == entry.kind());
    let key = [entry.namespace(), entry.kind(), entry.name()].map(str::to_owned);
    if !draft.is_earlier && source.is_some() && (is_pruned || draft.wanted_earlier.contains(&key)) {
        return None;
    }
    let mut desired = DesiredObject::new(
        source.unwrap_or(entry),
        entry.object.clone(),
        Origin::Leftover,
    );
    let found = index.get([
        cluster_api::GROUP,
        Cluster::KIND,
        &cluster.namespace,
        &cluster.name,
    ]);
    let parsed = found.and_then(|it| parse::<Cluster>(it.object).ok());
    desired.pause = parsed.and_then(|it| pause_of(&it, desired.source));
    (desired.cluster, desired.stored) = (cluster, Some(entry.object.clone()));
    Some(desired)
}
