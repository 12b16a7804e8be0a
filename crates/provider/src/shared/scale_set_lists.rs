//! The scale sets of an AKS cluster's node group, listed once for all pools that look at the same time.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use capz_arm::{ArmId, Error};
use capz_plan::azure::{COMPUTE_API, SCALE_SETS};
use capz_plan::kinds::aks;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Access, weak_map};

const LIST_LASTS: Duration = Duration::from_secs(10);

/// When the list was asked for, and the ID and the tags of each scale set as JSON text.
type Listed = tokio::sync::Mutex<Option<(Instant, Box<str>)>>;

/// One for the whole manager, by credential and group.
#[derive(Default)]
pub(crate) struct ScaleSetLists(Mutex<HashMap<(u64, ArmId), Weak<Listed>>>);

/// One pool's hold on its group's list, and when it last looked.
#[derive(Default)]
pub(crate) struct ScaleSetList(Option<(Arc<Listed>, Instant)>);

impl ScaleSetList {
    /// The IDs of the scale sets of `pool`. Another pool's list is used only if it has some, and is newer
    /// than this pool's last look.
    pub(crate) async fn read(
        &mut self,
        all: &ScaleSetLists,
        access: &Access,
        group: &ArmId,
        pool: &str,
    ) -> Result<Vec<ArmId>, Error> {
        let own = |sets: &[Value]| {
            let ids = aks::scale_sets(pool, sets).into_iter();
            ids.map(|it| ArmId::parse(capz_json::text(&it["id"])))
                .collect::<Result<Vec<_>, _>>()
        };
        let key = (access.fingerprint, group.clone());
        let shared = weak_map::get_or_insert(&mut all.0.lock(), &key, Listed::default);
        let last_look = self.0.replace((shared.clone(), Instant::now()));
        let mut listed = shared.lock().await;
        let is_recent = |(at, _): &&(Instant, _)| {
            at.elapsed() < LIST_LASTS && last_look.as_ref().is_none_or(|(_, last)| last < at)
        };
        let recent = listed.as_ref().filter(is_recent);
        let recent = recent.and_then(|(_, text)| serde_json::from_str::<Vec<Value>>(text).ok());
        let found = own(&recent.unwrap_or_default())?;
        if !found.is_empty() {
            return Ok(found);
        }
        let (asked_at, collection) = (Instant::now(), format!("providers/{SCALE_SETS}"));
        self.0 = Some((shared.clone(), asked_at));
        let sets = access.client.list(group, &collection, COMPUTE_API, &[]);
        let brief = |set: Value| json!({"id": set["id"], "tags": set["tags"]});
        let sets = Vec::from_iter(sets.await?.into_iter().map(brief));
        *listed = Some((asked_at, json!(sets).to_string().into()));
        Ok(own(&sets)?)
    }
}
