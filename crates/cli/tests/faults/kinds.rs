//! The kinds of which a run can create objects, each in the version that needs no conversion.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use capz_harness::World;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};

const CORE: &str = "cluster.x-k8s.io";

static KINDS: LazyLock<BTreeMap<String, ApiResource>> = LazyLock::new(|| {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let installed = capz::install::objects(false);
    let definitions = installed.iter().map(|object| &object["spec"]);
    let own = definitions
        .filter(|spec| spec["scope"] == "Namespaced")
        .map(|spec| {
            let mut versions = spec["versions"].as_array().unwrap().iter();
            let stored = versions.find(|version| version["storage"] == true).unwrap();
            let [group, version, kind, plural] = [
                &spec["group"],
                &stored["name"],
                &spec["names"]["kind"],
                &spec["names"]["plural"],
            ]
            .map(text);
            ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(&group, &version, &kind),
                &plural,
            )
        });
    let core = ["Cluster", "Machine", "MachinePool"].map(|kind| (CORE, "v1beta2", kind));
    let others = core
        .into_iter()
        .chain(["Secret", "ConfigMap"].map(|kind| ("", "v1", kind)));
    let others = others.map(|(group, version, kind)| {
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    });
    own.chain(others).map(|it| (it.kind.clone(), it)).collect()
});

pub(crate) fn api(world: &World<()>, kind: &str) -> Api<DynamicObject> {
    Api::namespaced_with(world.client.clone(), &world.namespace, &KINDS[kind])
}

pub(crate) async fn list(world: &World<()>, kind: &str) -> Vec<Value> {
    let (api, params) = (api(world, kind), ListParams::default());
    let list = match api.list(&params).await {
        // The server may close a connection that has long been idle just as it is used again.
        Err(kube::Error::Service(_)) => api.list(&params).await.unwrap(),
        other => other.unwrap(),
    };
    let objects = list.into_iter().map(|object| {
        let mut object = json!(object);
        // The items of a built-in kind's list do not say what they are.
        object["kind"] = json!(kind);
        object
    });
    objects.collect()
}

/// The objects of Cluster API's kinds, of the built-in ones, and of those that the manager has
/// `written`, which are given as plurals.
pub(crate) async fn everything(world: &World<()>, written: &BTreeSet<String>) -> Vec<Value> {
    let is_used =
        |it: &&ApiResource| written.contains(&it.plural) || ["", CORE].contains(&it.group.as_str());
    let lists = KINDS
        .values()
        .filter(is_used)
        .map(|it| list(world, &it.kind));
    futures::future::join_all(lists).await.concat()
}

/// Whether a kind, given by name or plural, is ASO's. Its status copies Azure's last answer, and so lags
/// when a child changes its parent, as a subnet does its network.
pub(crate) fn is_aso_kind(kind: &str) -> bool {
    let mut of_operator = KINDS.values().filter(|it| it.group.ends_with(".azure.com"));
    of_operator.any(|it| it.kind == kind || it.plural == kind)
}
