//! The lasting changes made through the control endpoint.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::digest::fingerprint;
use crate::id::Id;
use crate::{Contrary, Setting};

/// Map keys are in lower case. The maps from `policy_tags` to `health` are keyed by ARM ID.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) host_api_servers: bool,
    /// VM sizes by lower-case name. The values keep the original casing.
    pub(crate) offered_sizes: BTreeMap<String, String>,
    policy_tags: BTreeMap<String, BTreeMap<String, String>>,
    known_properties: BTreeMap<String, BTreeSet<String>>,
    no_linked_rights: BTreeMap<String, bool>,
    health: BTreeMap<String, Health>,
    subscriptions: BTreeMap<String, Subscription>,
    clients: BTreeMap<String, Client>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Health {
    pub(crate) state: String,
    pub(crate) reason: String,
    pub(crate) summary: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Subscription {
    pub(crate) unknown: bool,
    pub(crate) core_quota: Option<u64>,
    pub(crate) zone_capacity: BTreeMap<String, Option<u64>>,
    pub(crate) replication_seconds: Option<u32>,
    pub(crate) page_size: Option<usize>,
    pub(crate) newest_version: Option<String>,
    pub(crate) boot_fails: bool,
    pub(crate) hides_aks_etags: bool,
    pub(crate) contrary: Vec<Contrary>,
    restricted_zones: BTreeMap<String, Vec<String>>,
}

impl Subscription {
    pub(crate) fn restricted_zones(&self, size: &str) -> &[String] {
        self.restricted_zones
            .get(&size.to_lowercase())
            .map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Client {
    token_seconds: Option<u32>,
    revoked: bool,
    revoked_fingerprints: BTreeSet<String>,
}

impl Settings {
    pub(crate) fn apply(&mut self, setting: Setting) {
        match setting {
            Setting::PolicyTags { scope, tags } => *entry(&mut self.policy_tags, &scope) = tags,
            Setting::OfferedSize { size } => {
                self.offered_sizes.insert(size.to_lowercase(), size);
            }
            Setting::KnownProperty { scope, path } => {
                entry(&mut self.known_properties, &scope).insert(path);
            }
            Setting::NoLinkedRights { scope, on } => {
                *entry(&mut self.no_linked_rights, &scope) = on
            }
            Setting::AksEtags { subscription, on } => {
                entry(&mut self.subscriptions, &subscription).hides_aks_etags = !on;
            }
            Setting::Health {
                id,
                state,
                reason,
                summary,
            } => {
                self.health.insert(
                    id.to_lowercase(),
                    Health {
                        state,
                        reason,
                        summary,
                    },
                );
            }
            Setting::SubscriptionKnown {
                subscription,
                known,
            } => {
                entry(&mut self.subscriptions, &subscription).unknown = !known;
            }
            Setting::CoreQuota {
                subscription,
                cores,
            } => {
                entry(&mut self.subscriptions, &subscription).core_quota = cores;
            }
            Setting::ZoneCapacity {
                subscription,
                zone,
                instances,
            } => {
                entry(&mut self.subscriptions, &subscription)
                    .zone_capacity
                    .insert(zone, instances);
            }
            Setting::RestrictedZones {
                subscription,
                size,
                zones,
            } => {
                *entry(
                    &mut entry(&mut self.subscriptions, &subscription).restricted_zones,
                    &size,
                ) = zones;
            }
            Setting::ReplicationDelay {
                subscription,
                seconds,
            } => {
                entry(&mut self.subscriptions, &subscription).replication_seconds = Some(seconds);
            }
            Setting::PageSize {
                subscription,
                items,
            } => {
                entry(&mut self.subscriptions, &subscription).page_size = Some(items.max(1));
            }
            Setting::NewestVersion {
                subscription,
                version,
            } => {
                entry(&mut self.subscriptions, &subscription).newest_version = Some(version);
            }
            Setting::Contrary {
                subscription,
                behaviour,
            } => {
                entry(&mut self.subscriptions, &subscription)
                    .contrary
                    .push(behaviour);
            }
            Setting::BootFails { subscription, on } => {
                entry(&mut self.subscriptions, &subscription).boot_fails = on;
            }
            Setting::TokenLifetime { client, seconds } => {
                entry(&mut self.clients, &client).token_seconds = Some(seconds);
            }
            Setting::Revoked {
                client,
                secret: None,
            } => entry(&mut self.clients, &client).revoked = true,
            Setting::Revoked {
                client,
                secret: Some(secret),
            } => {
                entry(&mut self.clients, &client)
                    .revoked_fingerprints
                    .insert(fingerprint(&secret));
            }
        }
    }

    /// The settings of the subscription that `id` lies in.
    pub(crate) fn subscription(&self, id: &Id) -> Subscription {
        let name = id.subscription().unwrap_or_default().name().to_lowercase();
        self.subscriptions.get(&name).cloned().unwrap_or_default()
    }

    pub(crate) fn is_contrary(&self, id: &Id, behaviour: Contrary) -> bool {
        self.subscription(id).contrary.contains(&behaviour)
    }

    pub(crate) fn policy_tags(&self, id: &Id) -> Vec<(String, String)> {
        above(&self.policy_tags, id)
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    pub(crate) fn known_properties(&self, id: &Id) -> Vec<String> {
        above(&self.known_properties, id)
            .flatten()
            .cloned()
            .collect()
    }

    pub(crate) fn denies_link(&self, id: &Id) -> bool {
        above(&self.no_linked_rights, id).any(|on| *on)
    }

    pub(crate) fn health(&self, id: &Id) -> Option<&Health> {
        self.health.get(id.key())
    }

    pub(crate) fn is_revoked(&self, client: &str, fingerprint: &str) -> bool {
        self.client(client).is_some_and(|client| {
            client.revoked || client.revoked_fingerprints.contains(fingerprint)
        })
    }

    pub(crate) fn token_lifetime(&self, client: &str) -> i64 {
        self.client(client)
            .and_then(|client| client.token_seconds)
            .unwrap_or(3600)
            .into()
    }

    fn client(&self, client: &str) -> Option<&Client> {
        self.clients.get(&client.to_lowercase())
    }
}

fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    map.entry(key.to_lowercase()).or_default()
}

/// The values of all scopes that contain `id`, the widest first.
fn above<'a, T>(by_scope: &'a BTreeMap<String, T>, id: &'a Id) -> impl Iterator<Item = &'a T> {
    by_scope
        .iter()
        .filter(|(scope, _)| id.is_within(&Id::from(scope.as_str())))
        .map(|(_, value)| value)
}
