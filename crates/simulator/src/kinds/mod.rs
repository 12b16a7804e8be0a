//! The table of resource types, and the few endpoints that are not resources.

pub(crate) mod aks;
pub(crate) mod compute;
mod dns;
mod groups;
mod identity;
mod kind;
mod network;
mod schema;

use http::Method;

pub(crate) use groups::PLANTED;
pub(crate) use kind::{
    BackRef, Child, Completion, Etag, Form, Kind, LocationRule, Naming, Pace, Provider, Reference,
    Unlisted,
};

use crate::arm::{Arm, RequestContext};
use crate::id::Id;
use crate::wire::{Outcome, Reply};

static KINDS: &[&[&Kind]] = &[
    groups::KINDS,
    network::KINDS,
    dns::KINDS,
    compute::KINDS,
    aks::KINDS,
    identity::KINDS,
];

type Handler = fn(&mut Arm, &RequestContext) -> Outcome<Reply>;

/// An HTTP method, a type and its handler. A `/` after the type means that the URL ends with the type's
/// last segment, as for a list or an action. Otherwise the URL ends with a name.
type Endpoint = (Method, &'static str, Handler);

static ENDPOINTS: &[&[Endpoint]] = &[
    groups::ENDPOINTS,
    network::ENDPOINTS,
    dns::ENDPOINTS,
    compute::ENDPOINTS,
    aks::ENDPOINTS,
    identity::ENDPOINTS,
];

pub(crate) fn named(type_name: &str) -> Option<&'static Kind> {
    KINDS
        .iter()
        .copied()
        .flatten()
        .copied()
        .find(|kind| kind.name.eq_ignore_ascii_case(type_name))
}

pub(crate) fn of(id: &Id) -> Option<&'static Kind> {
    named(&id.type_name())
}

pub(crate) fn endpoint(method: &Method, type_name: &str, is_nameless: bool) -> Option<Handler> {
    let wanted = format!("{type_name}{}", if is_nameless { "/" } else { "" });
    let mut endpoints = ENDPOINTS.iter().copied().flatten();
    endpoints
        .find(|(verb, name, _)| verb == method && name.eq_ignore_ascii_case(&wanted))
        .map(|endpoint| endpoint.2)
}

/// Serialises a kind as its name.
pub(crate) mod by_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Kind;

    pub(crate) fn serialize<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(kind.name)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<&'static Kind, D::Error> {
        let name = String::deserialize(deserializer)?;
        super::named(&name).ok_or_else(|| D::Error::custom(format_args!("unknown type {name}")))
    }
}
