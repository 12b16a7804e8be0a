//! The user's settings on the Cluster: one label to opt in, and annotations for the details.

use std::collections::{BTreeMap, BTreeSet};

use capz_api::Fault;
use capz_json::text;
use serde_json::Value;

use super::Component;
use super::objects::label;
use super::versions::{self, Minor};

/// The Cluster label that, with the value [`MANAGED`], turns delivery on.
pub const LABEL: &str = "infrastructure.cluster.x-k8s.io/azure-addons";
pub const MANAGED: &str = "managed";
/// A label with the Cluster's own name, because a ClusterResourceSet can select only by labels.
pub const SET_LABEL: &str = "infrastructure.cluster.x-k8s.io/azure-addons-for";
pub(super) const PREFIX: &str = "azure-addons.infrastructure.cluster.x-k8s.io/";

const DISABLED: &str = "disabled";
const SWITCHES: [&str; 3] = ["registry", "cloud-routes", "beta-topology-labels"];

pub fn is_managed(cluster: &Value) -> bool {
    label(cluster, LABEL) == Some(MANAGED)
}

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) disabled: BTreeSet<Component>,
    /// The image tags that the user has chosen.
    pins: BTreeMap<Component, String>,
    registry: Option<String>,
    pub(super) cloud_routes: Option<bool>,
    pub(super) beta_topology_labels: bool,
}

impl Options {
    pub(super) fn of(cluster: &Value) -> Result<Self, Fault> {
        let mut options = Self::default();
        let annotations = cluster["metadata"]["annotations"].as_object();
        for (key, value) in annotations.into_iter().flatten() {
            if let Some(name) = key.strip_prefix(PREFIX) {
                let field = format!("metadata.annotations.{key}");
                options.read(&field, name, text(value))?;
            }
        }
        Ok(options)
    }

    /// `field` is the annotation's path, and `name` the end of its key.
    fn read(&mut self, field: &str, name: &str, value: &str) -> Result<(), Fault> {
        let wrong = |remedy| Fault::new(field, "has a value that is not understood", remedy);
        let not_a_switch = |_| wrong("set it to \"true\" or \"false\"");
        let switch = value.parse().map_err(not_a_switch);
        match (name, name.parse()) {
            (_, Ok(component)) if value == DISABLED => {
                self.disabled.insert(component);
            }
            (_, Ok(Component::StorageClasses)) => return Err(wrong("set it to disabled")),
            (_, Ok(component)) if is_tag(value) => {
                self.pins.insert(component, value.to_owned());
            }
            (_, Ok(_)) => return Err(wrong("set it to disabled, or to a tag such as v1.33.12")),
            ("registry", _) if is_registry(value) => self.registry = Some(value.to_owned()),
            ("registry", _) => {
                let remedy = "give a host and perhaps a path, such as example.azurecr.io/mirror";
                return Err(wrong(remedy));
            }
            ("cloud-routes", _) => self.cloud_routes = Some(switch?),
            ("beta-topology-labels", _) => self.beta_topology_labels = switch?,
            _ => {
                let known = [&Component::ALL.map(Component::name)[..], &SWITCHES].concat();
                let remedy = format!("end it in one of {}", known.join(", "));
                return Err(Fault::new(field, "is not a setting", remedy));
            }
        }
        Ok(())
    }

    pub(super) fn registry(&self) -> &str {
        self.registry.as_deref().unwrap_or(versions::REGISTRY)
    }

    pub(super) fn tag(&self, component: Component, kubernetes: Option<Minor>) -> Option<&str> {
        let pinned = self.pins.get(&component).map(String::as_str);
        pinned.or_else(|| versions::tag(component, kubernetes?))
    }
}

/// Stricter than a registry's rule for tags, so that `off` or `false` is not mistaken for one.
fn is_tag(value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
    value.starts_with('v')
        && value.len() <= 100
        && value.chars().all(is_plain)
        && value.parse::<Minor>().is_ok()
}

fn is_registry(value: &str) -> bool {
    let is_word = |word: &str| {
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-' | '_');
        word.starts_with(|c: char| c.is_ascii_alphanumeric()) && word.chars().all(is_plain)
    };
    let mut segments = value.split('/');
    let is_host = |host: &str| match host.split_once(':') {
        Some((host, port)) => is_word(host) && port.parse::<u16>().is_ok(),
        None => is_word(host),
    };
    segments.next().is_some_and(is_host) && segments.all(is_word)
}
