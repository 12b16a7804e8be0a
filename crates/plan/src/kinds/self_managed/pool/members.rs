//! The AzureMachinePoolMachine of an instance.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use capz_api::cluster_api::MachinePool;
use capz_api::infrastructure::{API_VERSION, AzureMachinePool, Kind};
use capz_api::names::{condition, finalizer, label, tag};
use capz_arm_types::ArmId;
use capz_json::drop_nulls;
use serde_json::{Value, json};

use super::observed::is_instance_of;
use crate::graph::Resource;
use crate::kinds::self_managed::fnv1a;
use crate::kinds::self_managed::profile::{COMPUTE_VERSION, provider_id};

pub fn pool_machine_name(pool: &str, instance: &ArmId) -> String {
    format!("{pool}-{}", instance.name().replace('_', "-")).to_lowercase()
}

/// The object to create for an instance, less its owner.
pub fn pool_machine(
    pool: &AzureMachinePool,
    machine_pool: &MachinePool,
    instance: &ArmId,
) -> Value {
    let cluster = &machine_pool.spec.cluster_name;
    let filter = pool.metadata.labels.as_ref();
    let mut object = json!({
        "apiVersion": API_VERSION,
        "kind": Kind::MachinePoolMachine.name(),
        "metadata": {
            "namespace": pool.namespace(),
            "name": pool_machine_name(pool.name(), instance),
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
    object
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

pub fn instance_to_delete(id: ArmId) -> Resource {
    Resource::new(id, COMPUTE_VERSION, condition::VM_RUNNING, Value::Null).presumed_ours()
}
