//! What identifies a cluster, in Kubernetes and in the tags of its resources.

use std::fmt;

use capz_api::cluster_api::Cluster;
use capz_api::infrastructure::non_empty;
use capz_api::names::tag;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A Cluster's namespace and name. The namespace is empty for a manifest that names none, which may
/// have been applied to any.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterId {
    pub namespace: String,
    pub name: String,
}

impl ClusterId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(cluster: &Cluster) -> Self {
        let namespace = cluster.metadata.namespace.as_deref();
        Self::new(namespace.unwrap_or_default(), cluster.name())
    }

    /// Whether the tags of `resource` say that it was made for this cluster. Older resources have
    /// only upstream's tag, which lacks the namespace.
    pub fn is_tagged_on(&self, resource: &Value) -> bool {
        tag_of(resource, &tag::ownership(&self.name)) == Some(tag::OWNED)
            && self.other_tagged_on(resource).is_none()
    }

    /// Whether the tags of `resource` name this cluster by both namespace and name.
    pub fn is_named_on(&self, resource: &Value) -> bool {
        self.is_tagged_on(resource) && tag_of(resource, tag::CLUSTER).is_some()
    }

    /// The other cluster that the tags of `resource` name by namespace and name.
    pub fn other_tagged_on<'a>(&self, resource: &'a Value) -> Option<&'a str> {
        let is_self = |(namespace, name): (&str, &str)| {
            name == self.name && [namespace, ""].contains(&self.namespace.as_str())
        };
        tag_of(resource, tag::CLUSTER).filter(|named| !named.split_once('/').is_some_and(is_self))
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = non_empty(&self.namespace).unwrap_or("default");
        write!(f, "{namespace}/{}", self.name)
    }
}

/// Any cluster that the tags of `resource` name.
pub fn tagged_cluster(resource: &Value) -> Option<&str> {
    let prefix = tag::ownership("");
    let mut tags = resource["tags"].as_object()?.iter();
    tag_of(resource, tag::CLUSTER).or_else(|| {
        tags.find_map(|(key, value)| key.strip_prefix(&prefix).filter(|_| value == tag::OWNED))
    })
}

/// The value of a tag. Like Azure, this ignores the case of its name.
pub(super) fn tag_of<'a>(resource: &'a Value, name: &str) -> Option<&'a str> {
    let mut tags = resource["tags"].as_object()?.iter();
    tags.find(|(key, _)| key.eq_ignore_ascii_case(name))?
        .1
        .as_str()
}
