//! What a machine's bootstrap data would make of it.

use std::collections::{BTreeMap, HashMap};

use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use capz_simulator::{Guest, Instance, Taint};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Hosting;
use crate::stand_in::CONTROL_PLANE_LABEL;

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Role {
    pub(super) is_control_plane: bool,
    pub(super) version: String,
    pub(super) has_external_provider: bool,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

/// The roles that go with a Cluster's bootstrap data.
#[derive(Default)]
pub(super) struct Roles {
    /// By the mark of the data. Older data stays, since a machine may still boot with it.
    pub(super) by_mark: HashMap<String, Role>,
    /// By an owner's UID. Most passes are about one of hundreds, and need not read the others.
    read: HashMap<String, Read>,
}

/// What a role was made from.
struct Read {
    generation: i64,
    spec: Value,
    /// Of the Secret and the configuration.
    versions: [Option<String>; 2],
}

impl Read {
    fn of(owner: &Object) -> Self {
        let spec = owner.field("spec");
        let spec = spec.pointer("/template/spec").unwrap_or(&spec);
        Self {
            generation: owner.generation(),
            spec: json!({"bootstrap": spec["bootstrap"], "version": spec["version"]}),
            versions: Default::default(),
        }
    }
}

impl Hosting {
    /// Notes the role that goes with each piece of bootstrap data in the Cluster.
    pub(super) async fn learn_roles(
        &self,
        pass: &ReconcileContext,
        cluster: &Object,
        roles: &mut Roles,
    ) -> Result<(), Error> {
        let namespace = cluster.namespace();
        let mut earlier = std::mem::take(&mut roles.read);
        for cache in &self.owners {
            for owner in pass.of_cluster(cache, namespace, cluster.name()) {
                let known = earlier.remove(owner.uid());
                let known = known.filter(|read| read.generation == owner.generation());
                let entry = roles.read.entry(owner.uid().to_owned());
                let Read { spec, versions, .. } =
                    entry.or_insert(known.unwrap_or_else(|| Read::of(&owner)));
                let name = text(&spec["bootstrap"]["dataSecretName"]);
                let Some(secret) = pass.fetch(&self.secrets, namespace, name).await? else {
                    continue;
                };
                let config = pass.get(
                    &self.configs,
                    namespace,
                    text(&spec["bootstrap"]["configRef"]["name"]),
                );
                let now = [Some(&secret), config.as_ref()]
                    .map(|object| object?.metadata.resource_version.clone());
                if std::mem::replace(versions, now) == *versions {
                    continue;
                }
                let config = config.map_or(Value::Null, |config| config.field("spec"));
                let is_control_plane = owner.label(CONTROL_PLANE_LABEL).is_some();
                let role = Role::of(&config, is_control_plane, text(&spec["version"]));
                let mark = Guest::mark_of(text(&secret.field("data")["value"]));
                roles.by_mark.insert(mark, role);
            }
        }
        Ok(())
    }
}

impl Role {
    fn of(config: &Value, is_control_plane: bool, version: &str) -> Self {
        let sections = ["joinConfiguration", "initConfiguration"];
        let mut found = sections
            .iter()
            .filter_map(|name| config[name].get("nodeRegistration"));
        let registration = found.next().unwrap_or(&Value::Null);
        let flag = |name: &str| {
            let mut flags = registration["kubeletExtraArgs"]
                .as_array()
                .into_iter()
                .flatten();
            flags
                .find(|flag| flag["name"] == name)
                .map_or("", |flag| text(&flag["value"]))
        };
        let pairs = flag("node-labels")
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        let role = is_control_plane.then_some((CONTROL_PLANE_ROLE, ""));
        let taints = match registration["taints"].as_array() {
            Some(taints) => taints
                .iter()
                .map(|one| taint(text(&one["key"]), text(&one["value"]), text(&one["effect"])))
                .collect(),
            None => Vec::from_iter(role.map(|(key, _)| taint(key, "", "NoSchedule"))),
        };
        let labels = pairs
            .chain(role)
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        Self {
            is_control_plane,
            version: version.to_owned(),
            has_external_provider: flag("cloud-provider") == "external",
            labels: labels.collect(),
            taints,
        }
    }

    pub(super) fn node(&self, guest: &Guest) -> Instance {
        let mut node = guest.node.clone();
        node.labels.extend(self.labels.clone());
        node.taints.clone_from(&self.taints);
        node.kubelet_version.clone_from(&self.version);
        node
    }
}

/// The Node as its kubelet alone registers it.
pub(super) fn uninitialised(mut node: Instance) -> Instance {
    node.provider_id.clear();
    node.taints.push(taint(UNINITIALISED, "true", "NoSchedule"));
    node.labels.retain(|key, _| {
        !key.starts_with("topology.kubernetes.io/") && key != "node.kubernetes.io/instance-type"
    });
    node
}

fn taint(key: &str, value: &str, effect: &str) -> Taint {
    let [key, value, effect] = [key, value, effect].map(str::to_owned);
    Taint { key, value, effect }
}
