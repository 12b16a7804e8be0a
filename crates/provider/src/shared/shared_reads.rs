//! Answers of Azure that serve several ASO objects: a subscription's list of groups, networks or AKS
//! clusters, and a network or a cluster with its subnets or pools.
//!
//! They only ever show that a resource needs nothing. A write, and an absence, rest on a read of the
//! resource itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use capz_arm::{ArmId, Class, Client};
use capz_plan::containment;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::Access;

/// Fewer resources are read one by one.
const FEWEST_TO_LIST: usize = 5;
/// A list is not worth its pages if it has more than this many resources for each of ours.
const MOST_LISTED_FOR_EACH: usize = 25;
/// How long a list that was refused is left alone.
const LIST_PAUSE: Duration = Duration::from_hours(1);
/// After a start, objects keep arriving that the last list has not served. They wait this long for the next.
const LIST_GAP: Duration = Duration::from_secs(20);
/// When to come back while another pass reads the list.
const WAIT_FOR_LIST: Duration = Duration::from_secs(1);

/// One for the whole manager.
#[derive(Default)]
pub(crate) struct SharedReads(Mutex<HashMap<CollectionKey, Weak<Collection>>>);

/// A credential with its subscription, an API version, and the path of a list. Credentials share
/// nothing, since each may see different resources.
type CollectionKey = (u64, String, String);

struct Collection {
    key: CollectionKey,
    sources: Mutex<HashMap<ArmId, Weak<Source>>>,
    /// Locked while the list is read.
    list: tokio::sync::Mutex<List>,
}

#[derive(Default)]
struct List {
    asked_at: Option<Instant>,
    /// How many resources it had.
    length: usize,
    paused_until: Option<Instant>,
}

/// A resource whose answer includes those of its readers.
struct Source {
    id: ArmId,
    collection: Arc<Collection>,
    known_since: Instant,
    latest: Mutex<Latest>,
    /// Locked during its GET, so that siblings wait for the answer.
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Latest {
    answer: Option<Stored>,
    /// When one of its readers last wrote to Azure, or saw a write end.
    changed_at: Option<Instant>,
}

struct Stored {
    asked_at: Instant,
    origin: Origin,
    text: Box<str>,
    /// How many readers have yet to take it. It is dropped after the last.
    unread: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    List,
    Get,
    /// The GET that followed the resource's creation.
    Creation,
}

/// One object's access to the answers that include its resource.
pub(crate) struct Reader(Arc<Source>);

/// What a larger answer says about one resource.
pub(crate) struct Part {
    pub(crate) value: Value,
    pub(crate) asked_at: Instant,
    pub(crate) origin: Origin,
}

/// Why a larger answer is worth waiting for.
pub(crate) enum Wait {
    Throttled(capz_arm::Error),
    Listing(Duration),
}

impl SharedReads {
    /// Makes `reader` that of `id` under this credential and version. It is `None` for most types.
    pub(crate) fn register(
        &self,
        reader: &mut Option<Reader>,
        access: &Access,
        id: &ArmId,
        api_version: &str,
    ) {
        let is_current = |Reader(source): &Reader| {
            let (fingerprint, version, _) = &source.collection.key;
            (*fingerprint, &**version) == (access.fingerprint, api_version)
                && source.id.contains(id)
        };
        if !reader.as_ref().is_some_and(is_current) {
            *reader = containment::source_of(id).map(|id| self.reader(access, id, api_version));
        }
    }

    fn reader(&self, access: &Access, id: ArmId, api_version: &str) -> Reader {
        let path = containment::collection_of(&id);
        let key = (access.fingerprint, api_version.to_owned(), path);
        let new = || Collection {
            key: key.clone(),
            sources: Mutex::default(),
            list: Default::default(),
        };
        let collection = super::weak_map::get_or_insert(&mut self.0.lock(), &key, new);
        let new = || Source {
            id: id.clone(),
            collection: collection.clone(),
            known_since: Instant::now(),
            latest: Mutex::default(),
            reading: Default::default(),
        };
        let source = super::weak_map::get_or_insert(&mut collection.sources.lock(), &id, new);
        Reader(source)
    }
}

impl Reader {
    /// The stored answer's part for `id`, if that was asked for after `since`.
    pub(crate) fn take(&self, id: &ArmId, since: Instant) -> Option<Part> {
        let mut latest = self.0.latest.lock();
        let stored = latest.answer.as_mut().filter(|it| it.asked_at > since)?;
        let (asked_at, origin) = (stored.asked_at, stored.origin);
        let source = serde_json::from_str(&stored.text).ok()?;
        stored.unread = stored.unread.saturating_sub(1);
        // The pools of a new cluster have no readers yet.
        latest
            .answer
            .take_if(|it| it.unread == 0 && origin != Origin::Creation);
        drop(latest);
        Some(Part {
            value: containment::extract(id, source)?,
            asked_at,
            origin,
        })
    }

    /// Like [`Self::take`], but first reads the subscription's list, if that is due and serves enough
    /// resources.
    pub(crate) async fn take_or_list(
        &self,
        client: &Client,
        id: &ArmId,
        since: Instant,
    ) -> Result<Option<Part>, Wait> {
        let (collection, now) = (&self.0.collection, Instant::now());
        let ours = collection.sources.lock().len();
        if !self.has_answer(since) && ours >= FEWEST_TO_LIST {
            let wait = |time: Duration| Wait::Listing(time.min(now - since));
            let mut list = (collection.list.try_lock()).map_err(|_| wait(WAIT_FOR_LIST))?;
            let is_worth_it =
                list.length <= ours * MOST_LISTED_FOR_EACH && list.paused_until <= Some(now);
            match list.asked_at.filter(|last| *last > since) {
                _ if !is_worth_it => {}
                Some(last) if last > self.0.known_since => {}
                Some(last) if now < last + LIST_GAP => return Err(wait(last + LIST_GAP - now)),
                _ => collection.read(client, id, &mut list).await?,
            }
        }
        Ok(self.take(id, since))
    }

    /// The part for `id` of a GET of its parent after `since`, which a sibling may have made already.
    pub(crate) async fn take_or_get_parent(
        &self,
        client: &Client,
        id: &ArmId,
        since: Instant,
    ) -> Result<Option<Part>, Wait> {
        let (source, _turn) = (&self.0, self.0.reading.lock().await);
        let is_from_get = |it: &Stored| it.origin != Origin::List && it.asked_at > since;
        if !source
            .latest
            .lock()
            .answer
            .as_ref()
            .is_some_and(is_from_get)
        {
            let asked_at = Instant::now();
            match client.get(&source.id, &source.collection.key.1).await {
                Ok(Some(answer)) => source.store(&answer, asked_at, Origin::Get, 0),
                Err(error) if error.class() == Class::Throttled => {
                    return Err(Wait::Throttled(error));
                }
                Ok(None) | Err(_) => return Ok(None),
            }
        }
        Ok(self.take(id, since))
    }

    fn has_answer(&self, since: Instant) -> bool {
        let latest = self.0.latest.lock();
        latest.answer.as_ref().is_some_and(|it| it.asked_at > since)
    }

    /// Shares the answer to the reader's own GET of `id`, if it includes other resources.
    pub(crate) fn share(&self, id: &ArmId, answer: &Value, asked_at: Instant, origin: Origin) {
        let has_others = origin == Origin::Creation || Arc::strong_count(&self.0) > 1;
        if self.0.id == *id && has_others {
            self.0.store(answer, asked_at, origin, 1);
        }
    }

    /// Discards all that was asked for until now, since a write may have outdated it.
    pub(crate) fn invalidate(&self) {
        *self.0.latest.lock() = Latest {
            answer: None,
            changed_at: Some(Instant::now()),
        };
    }
}

impl Source {
    /// `served` is the number of readers that have the answer already.
    fn store(self: &Arc<Self>, answer: &Value, asked_at: Instant, origin: Origin, served: usize) {
        let mut latest = self.latest.lock();
        let newest = latest.answer.as_ref().map(|it| it.asked_at);
        if newest.max(latest.changed_at) <= Some(asked_at) {
            latest.answer = Some(Stored {
                asked_at,
                origin,
                text: answer.to_string().into(),
                unread: Arc::strong_count(self) - served,
            });
        }
    }
}

impl Collection {
    async fn read(&self, client: &Client, id: &ArmId, list: &mut List) -> Result<(), Wait> {
        let ((_, api_version, path), asked_at) = (&self.key, Instant::now());
        let mut length = 0;
        let mut store = |item: Value| {
            length += 1;
            let id = ArmId::parse(capz_json::text(&item["id"])).ok();
            if let Some(source) = id.and_then(|id| self.sources.lock().get(&id)?.upgrade()) {
                source.store(&item, asked_at, Origin::List, 1);
            }
        };
        let result = async {
            let subscription = ArmId::of_subscription(id.subscription())?;
            let take = |page: Vec<Value>| page.into_iter().for_each(&mut store);
            (client.list_pages(&subscription, path, api_version, &[], take)).await
        };
        match result.await {
            Err(error) if error.class() == Class::Throttled => return Err(Wait::Throttled(error)),
            Err(error) if error.class() == Class::RetrySoon => {}
            Err(_) => list.paused_until = Some(asked_at + LIST_PAUSE),
            Ok(()) => list.length = length,
        }
        list.asked_at = Some(asked_at);
        Ok(())
    }
}
