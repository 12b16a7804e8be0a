//! Microsoft.ContainerService, and the resources attached to its clusters.

mod attachments;
mod cluster;
mod credentials;
mod network;
mod nodes;
mod pool;
mod power;
mod profiles;
mod properties;
mod version;

use http::Method;
use serde_json::Value;

pub(crate) use cluster::auto_upgrade;
pub(crate) use credentials::set_api_server;
pub(crate) use nodes::add_to_inventory;
pub(crate) use pool::autoscale;
pub(crate) use power::{abort, start, stop};

use super::{Endpoint, Kind, Provider};
use crate::arm::Arm;
use crate::json::is_empty;

pub(super) const KINDS: &[&Kind] = &[
    &cluster::CLUSTER,
    &pool::POOL,
    &attachments::MAINTENANCE,
    &attachments::TRUSTED_ACCESS,
    &attachments::EXTENSION,
    &attachments::FLEET,
    &attachments::MEMBER,
];

pub(super) const ENDPOINTS: &[Endpoint] = &[
    (
        Method::GET,
        "Microsoft.ContainerService/locations/kubernetesVersions/",
        version::list,
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/listClusterAdminCredential/",
        credentials::admin,
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/listClusterUserCredential/",
        credentials::user,
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/stop/",
        |arm, ctx| arm.act(ctx, 150, |arm| power::switch(arm, ctx.id, false)),
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/start/",
        |arm, ctx| arm.act(ctx, 240, |arm| power::switch(arm, ctx.id, true)),
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/abort/",
        Arm::answer_abort,
    ),
    (
        Method::POST,
        "Microsoft.ContainerService/managedClusters/agentPools/abort/",
        Arm::answer_abort,
    ),
];

const AKS: Kind = Kind {
    provider: Provider::Aks,
    ..Kind::BASE
};

/// The code of most of AKS's refusals.
const INVALID: &str = "InvalidParameter";

/// AKS returns neither an empty list nor empty tags or labels.
fn drop_empty(value: &mut Value) {
    if let Value::Object(members) = value {
        members.retain(|name, value| {
            !(is_empty(value) && (value.is_array() || name == "tags" || name == "nodeLabels"))
        });
        members.values_mut().for_each(drop_empty);
    }
}

/// AKS returns a time in UTC, and without a fraction that is zero.
fn restate_time(value: &mut Value) {
    if let Some(Ok(time)) = value.as_str().map(str::parse::<jiff::Timestamp>) {
        *value = time.to_string().into();
    }
}
