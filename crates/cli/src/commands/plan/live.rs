//! Reads from Azure what `capz plan --live` compares with.

use std::collections::BTreeMap;

use anyhow::Error;
use capz_arm::ArmId;
use capz_json::text;
use capz_plan::azure::{COMPUTE_API, NETWORK_API, RESOURCES_API, SCALE_SETS};
use capz_plan::kinds::aks::OfferedVersions;
use capz_plan::kinds::self_managed::pool::Listing;
use capz_plan::kinds::self_managed::sizes::{Catalogue, Quota};
use capz_plan::ownership::contents::Inventory;
use capz_preview::{Draft, Live, Questions, Region};
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::azure::Reader;
use crate::manifests::Variables;

/// Concurrent requests in one subscription.
const READS_AT_ONCE: usize = 8;

/// Azure's answers, and a warning for each check that could not be made.
struct Reading {
    azure: Reader,
    live: Live,
    unchecked: Vec<String>,
}

/// Returns Azure's state, and a warning for each check that could not be made. It fails only if no
/// resource can be read.
pub(crate) async fn ask(
    variables: &Variables,
    draft: &Draft<'_>,
    earlier: Option<&Draft<'_>>,
) -> anyhow::Result<(Live, Vec<String>)> {
    let questions = draft.questions(earlier);
    let mut reading = Reading {
        azure: Reader::new(variables, environment(&questions)?)?,
        live: Live::default(),
        unchecked: Vec::new(),
    };
    reading.azure.sign_in().await?;
    reading.machines(&questions).await;
    reading.resources(&questions).await?;
    reading.instances().await;
    reading.offers(&questions).await;
    reading.surroundings(&questions).await;
    if let Some(earlier) = earlier {
        let mut inventories = draft.inventories(earlier, &reading.live);
        for inventory in inventories.values_mut() {
            reading.fill(inventory).await;
        }
        reading.live.inventories = inventories;
    }
    Ok((reading.live, reading.unchecked))
}

impl Reading {
    async fn machines(&mut self, questions: &Questions) {
        let read = async |group: &ArmId| {
            let mut machines = Vec::new();
            for (collection, version) in Questions::MACHINE_LISTS {
                machines.extend(self.azure.list(group, collection, version, &[]).await?);
            }
            Ok(machines)
        };
        for (group, answer) in each(&questions.machines, |it| it, read).await {
            match answer {
                Ok(machines) => drop(self.live.machines.insert(group.clone(), machines)),
                Err(error) => self.could_not_read(group, &error),
            }
        }
    }

    async fn resources(&mut self, questions: &Questions) -> anyhow::Result<()> {
        // A list that lacks a machine does not prove its absence, so the rest are still asked for.
        for machine in self.live.machines.values().flatten() {
            if let Some(id) = text(&machine["id"])
                .parse()
                .ok()
                .filter(|it| questions.resources.contains_key(it))
            {
                self.live.resources.insert(id, machine.clone());
            }
        }
        let wanted = questions
            .resources
            .keys()
            .filter(|id| !self.live.resources.contains_key(id));
        let read = async |id: &ArmId| self.azure.get(id, &questions.resources[id]).await;
        let mut answers = each(wanted, |it| it, read).await;
        if answers.iter().all(|it| it.1.is_err())
            && let Some((_, Err(error))) = answers.pop()
        {
            return Err(error);
        }
        for (id, answer) in answers {
            match answer {
                Ok(answer) => self
                    .live
                    .resources
                    .extend(answer.map(|it| (id.clone(), it))),
                Err(error) => self.could_not_read(id, &error),
            }
        }
        self.live.take_pools_from_clusters(&questions.listed_pools);
        Ok(())
    }

    async fn instances(&mut self) {
        let scale_sets = Vec::from_iter(
            self.live
                .resources
                .keys()
                .filter(|id| id.has_type(SCALE_SETS))
                .cloned(),
        );
        let read = async |id: &ArmId| {
            let listing = Listing::of(id, &self.live.resources[id]);
            let query = Vec::from_iter(listing.filter.as_deref().map(|filter| ("$filter", filter)));
            (self
                .azure
                .list(&listing.scope, listing.collection, COMPUTE_API, &query))
            .await
        };
        for (id, answer) in each(&scale_sets, |it| it, read).await {
            match answer {
                Ok(instances) => drop(self.live.instances.insert(id.clone(), instances)),
                Err(error) => self.could_not_read(id, &error),
            }
        }
    }

    /// Reads each region's VM sizes, quota and Kubernetes versions.
    async fn offers(&mut self, questions: &Questions) {
        let read = async |region: &Region| {
            let Region { subscription, name } = region;
            let filter = Catalogue::filter(name);
            let query = [("$filter", filter.as_str())];
            let sizes = self
                .azure
                .list(
                    subscription,
                    Catalogue::COLLECTION,
                    Catalogue::API_VERSION,
                    &query,
                )
                .await;
            let quota = self
                .azure
                .list(
                    subscription,
                    &Quota::collection(name),
                    Quota::API_VERSION,
                    &[],
                )
                .await;
            Ok((sizes, quota))
        };
        for (region, answer) in each(&questions.regions, |it| &it.subscription, read).await {
            let (Ok((sizes, quota)), name) = (answer, &region.name) else {
                continue;
            };
            let sizes = self.checked(&format!("sizes, zones and quota in {name}"), sizes);
            let quota = self.checked(&format!("quota in {name}"), quota);
            let offer = self.live.regions.entry(region.clone()).or_default();
            offer.sizes = sizes.map(|skus| Catalogue::read(name, &skus));
            offer.quota = quota.map(|usages| Quota::read(name, &usages));
        }
        let read = async |region: &Region| {
            let collection = OfferedVersions::collection(&region.name);
            (self.azure.list(
                &region.subscription,
                &collection,
                OfferedVersions::API_VERSION,
                &[],
            ))
            .await
        };
        for (region, answer) in each(&questions.aks_regions, |it| &it.subscription, read).await {
            let versions = self.checked(&format!("AKS's versions in {}", region.name), answer);
            let offer = self.live.regions.entry(region.clone()).or_default();
            offer.versions = versions.map(|minors| OfferedVersions::read(&minors));
        }
    }

    /// Reads the free addresses of networks, and the contents of groups.
    async fn surroundings(&mut self, questions: &Questions) {
        let read = async |id: &ArmId| self.azure.list(id, "usages", NETWORK_API, &[]).await;
        for (id, answer) in each(&questions.networks, |it| it, read).await {
            let usages = self.checked(
                &format!("the free addresses of {}", id.short_name()),
                answer,
            );
            self.live.subnet_usages.extend(usages.into_iter().flatten());
        }
        let groups = questions
            .groups
            .iter()
            .filter(|id| self.live.resources.contains_key(id));
        let read = async |id: &ArmId| self.azure.list(id, "resources", RESOURCES_API, &[]).await;
        for (id, answer) in each(groups, |it| it, read).await {
            let contents = self.checked(&format!("what was added to {}", id.short_name()), answer);
            self.live
                .contents
                .extend(contents.map(|it| (id.clone(), it)));
        }
    }

    /// Lists the contents of a resource that is to be deleted. If that fails, the plan shows the resource
    /// as kept, as the manager would keep it, and warns, since the manager may have other permissions.
    async fn fill(&mut self, inventory: &mut Inventory) {
        while let Some(query) = inventory.next_query() {
            let (id, version) = (&query.id, query.api_version);
            let answers = match query.collection {
                Some(collection) => self.azure.list(id, collection, version, &[]).await,
                None => self.azure.get(id, version).await.map(Vec::from_iter),
            };
            match answers {
                Ok(answers) => inventory.answered(&query, &answers),
                Err(error) => {
                    let name = id.short_name();
                    (self.unchecked).push(format!(
                        "{name} is shown as spared, but may be deleted: {error:#}"
                    ));
                    inventory.failed(&query);
                }
            }
        }
    }

    fn could_not_read(&mut self, id: &ArmId, error: &Error) {
        let cause = error.root_cause().to_string().replace("\n    fix: ", "; ");
        let why = format!("{} could not be read: {cause}", id.short_name());
        self.live.unread.insert(id.clone(), why);
    }

    /// The answer for a check, or else a warning that `what` went unchecked.
    fn checked(&mut self, what: &str, answer: anyhow::Result<Vec<Value>>) -> Option<Vec<Value>> {
        let note = |error| {
            self.unchecked
                .push(format!("{what} went unchecked: {error:#}"))
        };
        answer.map_err(note).ok()
    }
}

/// Reads for each key. Subscriptions have limits of their own, so they are read side by side.
async fn each<'k, K: 'k, T>(
    keys: impl IntoIterator<Item = &'k K>,
    place: fn(&K) -> &ArmId,
    read: impl AsyncFn(&K) -> anyhow::Result<T>,
) -> Vec<(&'k K, anyhow::Result<T>)> {
    let mut by_subscription = BTreeMap::<_, Vec<_>>::new();
    for key in keys {
        by_subscription
            .entry(place(key).subscription())
            .or_default()
            .push(key);
    }
    let subscriptions = by_subscription.into_values().map(|keys| {
        let reads = stream::iter(keys).map(async |key| (key, read(key).await));
        reads.buffered(READS_AT_ONCE).collect::<Vec<_>>()
    });
    join_all(subscriptions)
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// The one cloud that the planned clusters name.
fn environment(questions: &Questions) -> anyhow::Result<&str> {
    let named = &questions.environments;
    anyhow::ensure!(
        named.len() <= 1,
        "--live reads one cloud, but the clusters name {named:?}; plan each cloud's by themselves, with -f or -l"
    );
    Ok(named.first().map_or("", String::as_str))
}
