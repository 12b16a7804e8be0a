//! The scale set behind each pool, and its instances as Kubernetes nodes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::cluster::{self, CLUSTER};
use super::pool::{self, POOL};
use crate::arm::{Arm, Stored};
use crate::id::Id;
use crate::json::Json;
use crate::kinds::compute::{self, INSTANCE, SCALE_SET};
use crate::kinds::network::prefixes;
use crate::wire::{Failure, Outcome};
use crate::{Cluster, Instance, Inventory, Taint, digest};

pub(super) fn name_scale_set(pool: &mut Stored, cluster: &Stored) {
    let name = match pool.body.is("properties.osType", "Windows") {
        true => format!("aks{}", pool.id.name()),
        false => format!(
            "aks-{}-{:08}-vmss",
            pool.id.name(),
            digest::number(&pool.uid) % 100_000_000
        ),
    };
    pool.notes.set(
        "scaleSet",
        SCALE_SET
            .id_in(&cluster::node_group(cluster), &name)
            .as_str(),
    );
}

pub(super) fn scale_set_of(pool: &Stored) -> Id {
    pool.notes.text("scaleSet").into()
}

/// Makes the pool's scale set match the pool.
pub(super) fn sync_scale_set(arm: &mut Arm, pool: &Stored) -> Outcome {
    let (cluster, id) = (arm.find(&pool.id.parent())?, scale_set_of(pool));
    let properties = pool.body.at("properties");
    let mut tags = properties.at("tags").clone();
    tags.merge(&json!({"aks-managed-poolName": pool.id.name()}));
    let body = json!({
        "location": cluster.body.at("location"), "tags": tags, "zones": properties.at("availabilityZones"),
        "sku": {"name": properties.at("vmSize"), "capacity": properties.at("count")},
        "properties": {
            "overprovision": false, "upgradePolicy": {"mode": "Manual"},
            "virtualMachineProfile": {
                "priority": properties.at("scaleSetPriority"),
                "osProfile": {"computerNamePrefix": id.name()},
                "storageProfile": {"osDisk": {"osType": properties.at("osType"), "diskSizeGB": properties.at("osDiskSizeGB")}},
            },
        },
    });
    let outcome = arm.provision(&id, &body, &cluster.tenant);
    assign_addresses(arm, &cluster, pool);
    outcome.map_err(|failure| match failure.code.as_str() {
        "OperationNotAllowed" => Failure::bad_request("QuotaExceeded", failure.message),
        _ => failure,
    })
}

/// Gives new instances addresses that are unique within the cluster. They do not use up the subnet's
/// free addresses.
fn assign_addresses(arm: &mut Arm, cluster: &Stored, pool: &Stored) {
    let subnet = arm
        .store
        .get(&pool.body.text(pool::SUBNET).into())
        .map(|subnet| prefixes(subnet))
        .unwrap_or_default();
    let base = subnet.iter().find_map(|prefix| match prefix {
        IpNet::V4(prefix) => Some(prefix.network()),
        IpNet::V6(_) => None,
    });
    let base = base.unwrap_or(Ipv4Addr::new(10, 224, 0, 0)).to_bits();
    // Azure reserves a subnet's first four addresses.
    let first = cluster.notes.at("nextAddress").as_u64().unwrap_or(4) as u32;
    let instances = arm.store.of_kind(&scale_set_of(pool), &INSTANCE);
    for (offset, instance) in (first..).zip(
        instances
            .iter()
            .filter(|instance| !instance.notes.has("address")),
    ) {
        let address = Ipv4Addr::from_bits(base.wrapping_add(offset));
        arm.store.edit(&instance.id, |instance| {
            instance.notes.set("address", address.to_string())
        });
        arm.store.edit(&cluster.id, |cluster| {
            cluster.notes.set("nextAddress", offset + 1)
        });
    }
}

pub(crate) fn add_to_inventory(arm: &Arm, inventory: &mut Inventory) {
    for cluster in arm.store.of_kind(&Id::default(), &CLUSTER) {
        inventory.clusters.push(Cluster {
            id: cluster.id.to_string(),
            uid: cluster.uid.clone(),
            name: cluster.id.name().to_owned(),
            fqdn: cluster::fqdn(&cluster).to_owned(),
            kubernetes_version: cluster.body.text(cluster::RUNNING_VERSION).to_owned(),
            has_api_server: cluster.notes.has("kubeconfig"),
        });
        for pool in arm.store.of_kind(&cluster.id, &POOL) {
            let instances = arm.store.of_kind(&scale_set_of(&pool), &INSTANCE);
            inventory.instances.extend(
                instances
                    .iter()
                    .map(|instance| node(&cluster, &pool, instance)),
            );
        }
    }
}

fn node(cluster: &Stored, pool: &Stored, instance: &Stored) -> Instance {
    let mut node = compute::node(instance);
    let max_pods = pool.body.at("properties.maxPods").to_string();
    node.capacity.insert("pods".to_owned(), max_pods);
    let taints = pool.body.items("properties.nodeTaints");
    Instance {
        cluster_id: cluster.id.to_string(),
        labels: labels(cluster, pool)
            .into_iter()
            .chain(node.labels)
            .collect(),
        taints: taints.iter().filter_map(taint).collect(),
        kubelet_version: format!("v{}", pool.body.text(pool::RUNNING_VERSION)),
        ..node
    }
}

fn labels(cluster: &Stored, pool: &Stored) -> BTreeMap<String, String> {
    let standard = [
        ("agentpool", pool.id.name()),
        ("kubernetes.azure.com/agentpool", pool.id.name()),
        (
            "kubernetes.azure.com/cluster",
            &label_value(cluster.body.text("properties.nodeResourceGroup")),
        ),
        (
            "kubernetes.azure.com/mode",
            &pool.body.text("properties.mode").to_lowercase(),
        ),
        ("kubernetes.azure.com/role", "agent"),
    ];
    let own = pool
        .body
        .at("properties.nodeLabels")
        .as_object()
        .into_iter()
        .flatten();
    let own = own.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    own.chain(standard)
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// Turns text into a valid label value of at most 63 characters.
fn label_value(text: &str) -> String {
    let cut: String = text
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
        .take(63)
        .collect();
    cut.trim_matches(|c: char| !c.is_ascii_alphanumeric())
        .to_owned()
}

pub(super) fn taint(text: &Value) -> Option<Taint> {
    let (pair, effect) = text.as_str()?.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_valid =
        !key.is_empty() && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect);
    is_valid.then(|| Taint {
        key: key.to_owned(),
        value: value.to_owned(),
        effect: effect.to_owned(),
    })
}
