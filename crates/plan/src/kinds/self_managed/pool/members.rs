//! The Kubernetes objects of a pool's instances.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{API_VERSION, AzureMachinePool, Kind};
use capz_api::names::{annotation, finalizer, label, tag};
use capz_arm_types::ArmId;
use capz_json::drop_nulls;
use kube_core::ObjectMeta;
use serde_json::{Value, json};

use super::Instance;
use super::observed::is_instance_of;
use crate::azure::provider_id;
use crate::kinds::self_managed::fnv1a;
use crate::kinds::self_managed::pool::ScaleSet;

/// A pool's AzureMachinePoolMachines and Machines, both keyed by the name of the former.
#[derive(Clone, Debug, Default)]
pub struct PoolMachines {
    /// For each AzureMachinePoolMachine, whether it is being deleted.
    pub pool_machines: BTreeMap<String, bool>,
    pub machines: BTreeMap<String, MachineView>,
}

/// What a pool needs to know about a Machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct MachineView {
    pub is_deleting: bool,
    pub has_node: bool,
    pub has_ready_node: bool,
    /// Whether it has the annotation that asks for it to be deleted first.
    pub is_marked: bool,
}

impl MachineView {
    pub fn of(metadata: &ObjectMeta, status: &Value) -> Self {
        let annotations = metadata.annotations.as_ref();
        Self {
            is_deleting: metadata.deletion_timestamp.is_some(),
            has_node: status["nodeRef"].is_object(),
            has_ready_node: super::instance::has_ready_node(status),
            is_marked: annotations.is_some_and(|all| all.contains_key(annotation::DELETE_MACHINE)),
        }
    }
}

impl PoolMachines {
    /// Whether the instance is being deleted in Azure, or has been.
    pub fn is_released(&self, name: &str) -> bool {
        self.pool_machines.get(name) != Some(&false)
    }

    /// Changes when instances are likely to have gone: one of ours was deleted, or a Node is no longer ready.
    /// Many deletions at once count as one.
    pub fn change_marker(&self) -> impl std::hash::Hash {
        let names = self
            .pool_machines
            .values()
            .all(|is_deleting| !is_deleting)
            .then(|| Vec::from_iter(self.pool_machines.keys()));
        (
            names,
            self.machines
                .values()
                .filter(|it| !it.is_deleting && it.has_node && !it.has_ready_node)
                .count(),
        )
    }

    /// Whether nothing suggests that the pool is about to change. An instance may fail before its Node
    /// joins, or vanish before its Node turns unready.
    pub fn are_at_rest(&self, scale_set: Option<&ScaleSet>) -> bool {
        let is_ready = |name| self.machines.get(name).is_some_and(|it| it.has_ready_node);
        self.pool_machines.keys().all(is_ready) && scale_set.is_none_or(ScaleSet::is_at_rest)
    }

    /// Whether the instance is being drained or deleted, or has been.
    pub fn is_leaving(&self, name: &str) -> bool {
        self.is_released(name) || self.machines.get(name).is_some_and(|it| it.is_deleting)
    }
}

pub fn pool_machine_name(pool: &str, instance: &ArmId) -> String {
    format!("{pool}-{}", instance.name().replace('_', "-")).to_lowercase()
}

/// The object to create for an instance that has none. One that is being deleted gets none.
pub fn pool_machine(
    pool: &AzureMachinePool,
    machine_pool: &MachinePool,
    instance: &Instance,
    owner: Value,
) -> Option<Value> {
    let instance = (!instance.is_deleting()).then_some(&instance.id)?;
    let cluster = &machine_pool.spec.cluster_name;
    let filter = pool.metadata.labels.as_ref();
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": Kind::MachinePoolMachine.name(),
        "metadata": {
            "namespace": pool.namespace(),
            "name": pool_machine_name(pool.name(), instance),
            "ownerReferences": [owner],
            "finalizers": [finalizer::AZURE_MACHINE_POOL_MACHINE],
            "labels": {
                label::CLUSTER_NAME: cluster,
                label::POOL_NAME: pool_name_label(machine_pool.name()),
                label::AZURE_MACHINE_POOL: pool_name_label(pool.name()),
                label::WATCH_FILTER: filter.and_then(|labels| labels.get(label::WATCH_FILTER)),
                // Upstream finds its objects only with this one too.
                cluster: tag::OWNED,
            },
        },
        "spec": {"providerID": provider_id(instance), "instanceID": instance.name()},
    });
    drop_nulls(&mut object);
    Some(object)
}

/// A name as Cluster API puts it in a label, where it must be hashed if it is too long.
pub fn pool_name_label(name: &str) -> String {
    if name.len() <= 63 {
        return name.to_owned();
    }
    let hash = BASE64_URL_SAFE_NO_PAD.encode(fnv1a(name).to_be_bytes());
    format!("hash_{hash}_z")
}

/// The instance with this provider ID, if it is one of the scale set's. Users can write any ID.
pub fn instance_id(scale_set: &ArmId, provider_id: &str) -> Option<ArmId> {
    let id = ArmId::parse(provider_id.strip_prefix("azure://")?).ok();
    id.filter(|id| is_instance_of(scale_set, id))
}
