//! Derives a Node's role, version, labels and taints from the configuration behind its bootstrap data.

use std::collections::{BTreeMap, HashMap};

use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext};
use capz_simulator::{Guest, Instance, Taint};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::HostingReconciler;
use crate::stand_in::CONTROL_PLANE_LABEL;

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct NodeRole {
    pub(super) is_control_plane: bool,
    pub(super) version: String,
    pub(super) has_external_provider: bool,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

/// The Node role for each of a Cluster's bootstrap data Secrets.
#[derive(Default)]
pub(super) struct NodeRoles {
    /// Roles by the hash of the bootstrap data. Old entries stay, since a machine may still boot with
    /// old data.
    pub(super) by_data_hash: HashMap<String, NodeRole>,
    /// The inputs last read, by the UID of the Machine, MachineSet or MachinePool. A pass is usually
    /// caused by one of hundreds of these, and this lets it skip the unchanged ones.
    inputs: HashMap<String, RoleInputs>,
}

/// The inputs that a role was derived from.
struct RoleInputs {
    generation: i64,
    spec: Value,
    /// The resource versions of the bootstrap data Secret and the KubeadmConfig.
    versions: [Option<String>; 2],
}

impl RoleInputs {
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

impl HostingReconciler {
    /// Records the role for each bootstrap data Secret of the Cluster.
    pub(super) async fn update_roles(
        &self,
        pass: &ReconcileContext,
        cluster: &Object,
        roles: &mut NodeRoles,
    ) -> Result<(), Error> {
        let namespace = cluster.namespace();
        let mut earlier = std::mem::take(&mut roles.inputs);
        for cache in &self.owners {
            for owner in pass.of_cluster(cache, namespace, cluster.name()) {
                let known = earlier.remove(owner.uid());
                let known = known.filter(|inputs| inputs.generation == owner.generation());
                let entry = roles.inputs.entry(owner.uid().to_owned());
                let RoleInputs { spec, versions, .. } =
                    entry.or_insert(known.unwrap_or_else(|| RoleInputs::of(&owner)));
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
                    .map(|object| object?.metadata.resource_version.clone().map(String::from));
                if std::mem::replace(versions, now) == *versions {
                    continue;
                }
                let config = config.map_or(Value::Null, |config| config.field("spec"));
                let is_control_plane = owner.label(CONTROL_PLANE_LABEL).is_some();
                let role = NodeRole::of(&config, is_control_plane, text(&spec["version"]));
                let hash = Guest::mark_of(text(&secret.field("data")["value"]));
                roles.by_data_hash.insert(hash, role);
            }
        }
        Ok(())
    }
}

impl NodeRole {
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

/// The Node as the kubelet registers it, before the cloud provider initializes it.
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
