//! Add-ons that Helm proxies and other ClusterResourceSets install into a Cluster, or are about to.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_json::{items, text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::objects::{kind_and_name, label, name, title};
use super::workload::Part;
use super::{Component, Objects, SET_LABEL, Workload};

/// The kinds of the Helm add-on provider.
pub const HELM_KINDS: [&str; 2] = ["HelmChartProxy", "HelmReleaseProxy"];
const SET: &str = "ClusterResourceSet";

#[derive(Clone, Debug, Default)]
pub(super) struct ForeignAddons {
    /// The kind and name of the object that installs each component.
    pub(super) components: BTreeMap<Component, String>,
    pub(super) classes: Vec<Part>,
}

impl ForeignAddons {
    pub(super) fn on(cluster: &Value, objects: &Objects) -> Self {
        let mut foreign = Self::default();
        let charts = objects.of_kind(HELM_KINDS[0]);
        let charts = charts.filter(|proxy| selector(proxy).is_some_and(|s| selects(&s, cluster)));
        let releases = objects.of_kind(HELM_KINDS[1]);
        let releases =
            releases.filter(|proxy| proxy["spec"]["clusterRef"]["name"] == name(cluster));
        for proxy in charts.chain(releases) {
            let chart = text(&proxy["spec"]["chartName"]).rsplit('/').next();
            let installed = Component::ALL.into_iter().filter(|c| c.chart() == chart);
            installed.for_each(|component| foreign.add(component, proxy));
        }
        for set in foreign_sets(cluster, objects) {
            let sources = items(&set["spec"]["resources"]).filter_map(|source| objects.get(source));
            for content in sources.flat_map(contents) {
                for document in content.split("\n---") {
                    foreign.read(document, set);
                }
            }
        }
        foreign
    }

    fn add(&mut self, component: Component, by: &Value) {
        self.components.entry(component).or_insert(title(by));
    }

    /// Records the components and StorageClasses in one YAML document of the ClusterResourceSet `set`.
    fn read(&mut self, document: &str, set: &Value) {
        // Skip unrelated documents without parsing them. Most are a CNI's CRDs, which are long.
        let words = ["azure", "cloud-", "StorageClass"];
        if !words.iter().any(|word| document.contains(word)) {
            return;
        }
        // A text search also works on a document that Cluster API's parser accepts and ours rejects.
        let is_pulled = |component: &Component| component.is_pulled_by(document);
        let pulled = Component::ALL.into_iter().filter(is_pulled);
        pulled.for_each(|component| self.add(component, set));

        let parsed: Value = serde_saphyr::from_str(document).unwrap_or_default();
        let mut carried = Workload::default();
        let listed = items(&parsed).chain(items(&parsed["items"]));
        let objects = listed.chain([&parsed]);
        objects.for_each(|object| carried.add(object));
        for part in carried.parts {
            match part.component {
                Component::StorageClasses => self.classes.push(part),
                component => self.add(component, set),
            }
        }
    }
}

/// The kinds and names of the ConfigMaps and Secrets that other ClusterResourceSets apply to the
/// Cluster.
pub fn sources(cluster: &Value, objects: &Objects) -> Vec<(String, String)> {
    let sources = foreign_sets(cluster, objects).flat_map(|set| items(&set["spec"]["resources"]));
    sources.map(kind_and_name).collect()
}

fn foreign_sets<'a>(cluster: &'a Value, objects: &'a Objects) -> impl Iterator<Item = &'a Value> {
    objects.of_kind(SET).filter(move |set| {
        // An empty selector matches nothing in a ClusterResourceSet, but everything in a
        // HelmChartProxy.
        let selector = selector(set).filter(|selector| !selector.selects_all());
        label(set, SET_LABEL).is_none() && selector.is_some_and(|s| selects(&s, cluster))
    })
}

fn selector(object: &Value) -> Option<Selector> {
    let written = Option::<LabelSelector>::deserialize(&object["spec"]["clusterSelector"]).ok()?;
    written.unwrap_or_default().try_into().ok()
}

fn selects(selector: &Selector, cluster: &Value) -> bool {
    let labels = BTreeMap::deserialize(&cluster["metadata"]["labels"]);
    selector.matches(&labels.unwrap_or_default())
}

fn contents(source: &Value) -> Vec<String> {
    let values = |field: &str| source[field].as_object().into_iter().flat_map(Map::values);
    let data = values("data").filter_map(|value| match source["kind"] == "Secret" {
        true => String::from_utf8(BASE64_STANDARD.decode(text(value)).ok()?).ok(),
        false => Some(text(value).to_owned()),
    });
    let plain = values("stringData").map(|value| text(value).to_owned());
    data.chain(plain).collect()
}
