//! The passes of an AzureCluster until it is ready.

use capz_api::infrastructure::AzureCluster;
use capz_api::names::annotation::OWNERSHIP;
use serde_json::{Value, json};

use super::{Rehearsal, ready};
use crate::children::Key;
use crate::conditions::NotReady;
use crate::graph::ChildObject;
use crate::kinds::self_managed::{Network, cluster};
use crate::ownership::object::annotating;
use crate::ownership::{Basis, OwnershipRecord};

/// `status_of` gives the status of an ASO object, or null if its resource is yet to be created.
/// `record_of` gives its ownership record, if that is known.
pub fn azure_cluster<'a>(
    azure_cluster: &AzureCluster,
    network: &Network,
    status_of: impl Fn(&Key) -> &'a Value,
    record_of: impl Fn(&Key) -> Option<OwnershipRecord>,
) -> Result<Rehearsal, NotReady> {
    let object_of = |key: Key| {
        let status = status_of(&key);
        let record = record_of(&key).filter(|it| it.basis != Basis::Unknown);
        let record = record.or(status.is_null().then(|| Basis::Missing.into()));
        let mut object = record.map_or(json!({}), |it| annotating(OWNERSHIP, &it));
        object["status"] = status.clone();
        (key, object)
    };
    let values = Vec::from_iter(
        cluster::parts(network)?
            .into_iter()
            .map(|part| object_of(part.child.key)),
    );
    // Without a record, the tags of a resource that exists show whose it is.
    let objects = values.iter().map(|(key, value)| {
        (
            key.clone(),
            ChildObject {
                is_controlled: value["metadata"].is_object(),
                ..ready(value)
            },
        )
    });
    let objects = objects.collect();
    Rehearsal::run(|observed| {
        cluster::plan(&cluster::Input {
            azure_cluster,
            stored_spec: &Value::Null,
            network,
            zones: &Ok(Vec::new()),
            objects: &objects,
            generated: &[],
            observed,
        })
    })
}
