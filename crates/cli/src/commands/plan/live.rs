//! Reads from Azure what `capz plan --live` compares with.

use capz_plan::azure::{COMPUTE_API, SCALE_SETS};
use capz_plan::kinds::self_managed::pool::Listing;
use std::collections::{BTreeSet, HashMap};

use capz_arm::ArmId;
use capz_plan::kinds::self_managed::sizes::{Catalogue, Quota};
use capz_plan::ownership::contents::Inventory;
use capz_preview::{Draft, Live, Offer, Questions, Region};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::azure::Reader;
use crate::manifests::Manifests;

/// Concurrent requests, well within Azure's rate limit for one identity.
const READS_AT_ONCE: usize = 16;

/// Returns Azure's state, and a warning for each check that could not be made. A resource that cannot
/// be read is an error, since it would otherwise look as if it did not exist.
pub(super) async fn ask(
    manifests: &Manifests,
    draft: &Draft<'_>,
    earlier: Option<&Draft<'_>>,
) -> anyhow::Result<(Live, Vec<String>)> {
    let questions = draft.questions(earlier);
    let azure = Reader::new(&manifests.variables, environment(manifests)?)?;
    let mut live = Live {
        resources: resources(&azure, questions.resources).await?,
        ..Live::default()
    };
    let lists = stream::iter(questions.machines).map(async |group| {
        let mut machines = Vec::new();
        for (collection, version) in Questions::MACHINE_LISTS {
            machines.extend(azure.list(&group, collection, version, &[]).await?);
        }
        anyhow::Ok((group, machines))
    });
    live.machines = lists.buffered(READS_AT_ONCE).try_collect().await?;
    let resources = live.resources.iter();
    let scale_sets = resources.filter(|(id, _)| id.has_type(SCALE_SETS));
    let lists = stream::iter(scale_sets).map(async |(id, scale_set)| {
        let listing = Listing::of(id, scale_set);
        let query = Vec::from_iter(listing.filter.as_deref().map(|filter| ("$filter", filter)));
        let instances = azure.list(&listing.scope, listing.collection, COMPUTE_API, &query);
        anyhow::Ok((id.clone(), instances.await?))
    });
    live.instances = lists.buffered(READS_AT_ONCE).try_collect().await?;
    let mut unchecked = Vec::new();
    for region in questions.regions {
        let offer = offer(&azure, &region, &mut unchecked).await;
        live.regions.insert(region, offer);
    }
    if let Some(earlier) = earlier {
        let mut inventories = draft.inventories(earlier, &live);
        for inventory in inventories.values_mut() {
            fill_inventory(&azure, inventory, &mut unchecked).await;
        }
        live.inventories = inventories;
    }
    Ok((live, unchecked))
}

/// Lists the contents of a resource that is to be deleted. If that fails, the plan shows the resource
/// as kept, as the manager would keep it, and warns, since the manager may have other permissions.
async fn fill_inventory(azure: &Reader, inventory: &mut Inventory, unchecked: &mut Vec<String>) {
    while let Some(query) = inventory.next_query() {
        let (id, version) = (&query.id, query.api_version);
        let answers = match query.collection {
            Some(collection) => azure.list(id, collection, version, &[]).await,
            None => azure.get(id, version).await.map(Vec::from_iter),
        };
        match answers {
            Ok(answers) => inventory.answered(&query, &answers),
            Err(error) => {
                let name = id.short_name();
                let warning = format!("{name} is shown as spared, but may be deleted: {error:#}");
                unchecked.push(warning);
                inventory.failed(&query);
            }
        }
    }
}

/// The cloud that the manifests name.
fn environment(manifests: &Manifests) -> anyhow::Result<&str> {
    let documents = manifests.documents.iter();
    let named = documents.filter_map(|found| found.object["spec"]["azureEnvironment"].as_str());
    let mut named: BTreeSet<_> = named.filter(|name| !name.is_empty()).collect();
    anyhow::ensure!(
        named.len() <= 1,
        "--live reads one cloud, but the manifests name {named:?}; plan each cloud's by themselves"
    );
    Ok(named.pop_first().unwrap_or_default())
}

async fn resources(
    azure: &Reader,
    wanted: HashMap<ArmId, String>,
) -> anyhow::Result<HashMap<ArmId, Value>> {
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort();
    let reads = stream::iter(wanted).map(async |(id, api_version)| {
        let answer = azure.get(&id, &api_version).await?;
        anyhow::Ok(answer.map(|answer| (id, answer)))
    });
    let answers: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

/// Reads a region's VM sizes and quota. A failed read adds a warning to `unchecked`.
async fn offer(azure: &Reader, region: &Region, unchecked: &mut Vec<String>) -> Offer {
    let Region { subscription, name } = region;
    let (filter, usages) = (Catalogue::filter(name), Quota::collection(name));
    let query = [("$filter", filter.as_str())];
    let (skus, version) = (Catalogue::COLLECTION, Catalogue::API_VERSION);
    let (sizes, quota) = tokio::join!(
        azure.list(subscription, skus, version, &query),
        azure.list(subscription, &usages, Quota::API_VERSION, &[]),
    );
    let mut or_warn = |what: &str, answer: anyhow::Result<Vec<Value>>| {
        let note = |error| unchecked.push(format!("{what} in {name} went unchecked: {error:#}"));
        answer.map_err(note).ok()
    };
    Offer {
        sizes: or_warn("sizes, zones and quota", sizes).map(|skus| Catalogue::read(name, &skus)),
        quota: or_warn("quota", quota).map(|usages| Quota::read(name, &usages)),
    }
}
