//! The further reads of Azure that ownership needs: whether a resource is really gone, and what a
//! container holds.

use std::time::Duration;

use capz_arm::{ArmId, Class, Client, Error};
use capz_plan::ownership::contents::{Inventory, Query};
use capz_plan::ownership::types::parent_list;
use tokio::time::Instant;

/// How long after a 404 the parent's list is asked.
pub(crate) const PAUSE: Duration = Duration::from_secs(2);

/// How often a list may fail transiently before its container is spared.
const ATTEMPTS: u8 = 3;

/// Since when a resource that we have seen answers 404.
#[derive(Default)]
pub(crate) enum Absence {
    #[default]
    None,
    Suspected(Instant),
    Confirmed,
}

impl Absence {
    /// Call this after each 404. It gives the time to wait before the next read, unless the resource
    /// is gone for certain.
    pub(crate) async fn confirm(
        &mut self,
        client: &Client,
        id: &ArmId,
        api_version: &str,
    ) -> Result<Option<Duration>, Error> {
        if let Some(wait) = self.wait() {
            return Ok(Some(wait));
        }
        if matches!(self, Self::Confirmed) || is_unlisted(client, id, api_version).await? {
            *self = Self::Confirmed;
            return Ok(None);
        }
        *self = Self::Suspected(Instant::now());
        Ok(Some(PAUSE))
    }

    /// What is left of the pause, which the first call begins.
    pub(crate) fn wait(&mut self) -> Option<Duration> {
        match *self {
            Self::None => {
                *self = Self::Suspected(Instant::now());
                Some(PAUSE)
            }
            Self::Suspected(since) => PAUSE.checked_sub(since.elapsed()),
            Self::Confirmed => None,
        }
    }
}

/// Whether the parent's list lacks the resource. If that list is missing too, the same is asked of
/// the parent, up to the subscription.
async fn is_unlisted(client: &Client, id: &ArmId, api_version: &str) -> Result<bool, Error> {
    let mut id = id.clone();
    while let Some(list) = parent_list(&id) {
        let version = list.api_version.unwrap_or(api_version);
        let listed = client.list(&list.parent, &list.collection, version, &[]);
        match listed.await {
            Ok(items) => {
                let mut names = items
                    .iter()
                    .filter_map(|item| item["name"].as_str()?.rsplit('/').next());
                return Ok(!names.any(|name| name.to_lowercase() == id.name().to_lowercase()));
            }
            Err(error) if error.is_subscription_missing() => return Ok(true),
            Err(error) if error.is_not_found() && list.parent.parent().is_some() => {
                id = list.parent
            }
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// Answers all of an inventory's queries, each through the client that `client_for` gives. A transient
/// failure is returned as an error up to [`ATTEMPTS`] times, which `failures` counts.
pub(crate) async fn fill<'c>(
    inventory: &mut Inventory,
    client_for: impl Fn(&ArmId) -> Option<&'c Client>,
    failures: &mut u8,
) -> Result<(), Error> {
    while let Some(query) = inventory.next_query() {
        let Some(client) = client_for(&query.id) else {
            inventory.failed(&query);
            continue;
        };
        match answer(client, &query).await {
            Ok(Some(answers)) => inventory.answered(&query, &answers),
            Err(error) if error.class() == Class::Throttled => return Err(error),
            Err(error) if error.status() != Some(403) && *failures < ATTEMPTS => {
                *failures += 1;
                return Err(error);
            }
            Ok(None) | Err(_) => inventory.failed(&query),
        }
    }
    Ok(())
}

/// `None` if Azure answers 404 for a resource that its parent lists.
async fn answer(client: &Client, query: &Query) -> Result<Option<Vec<serde_json::Value>>, Error> {
    let (id, version) = (&query.id, &query.api_version);
    for _ in 0..ATTEMPTS {
        let answer = match &query.collection {
            Some(collection) => client.list(id, collection, version, &[]).await.map(Some),
            None => (client.get(id, version).await).map(|found| found.map(|it| vec![it])),
        };
        match answer {
            Ok(Some(answers)) => return Ok(Some(answers)),
            Err(error) if !error.is_not_found() && !error.is_subscription_missing() => {
                return Err(error);
            }
            _ if is_unlisted(client, id, version).await? => return Ok(Some(Vec::new())),
            _ => {}
        }
    }
    Ok(None)
}
