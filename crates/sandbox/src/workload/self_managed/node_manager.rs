//! Whether Azure's cloud-node-manager would run on a Node.

use capz_json::{items, text};
use capz_simulator::{Instance, Taint};
use serde_json::Value;

pub(super) fn would_run(daemon_set: &Value, node: &Instance) -> bool {
    let pod = &daemon_set["spec"]["template"]["spec"];
    let has_label =
        |(key, value): (&String, &Value)| node.labels.get(key).is_some_and(|held| held == value);
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let fits = |term: &Value| items(&term["matchExpressions"]).all(|rule| meets(node, rule));
    let is_tolerated = |taint: &Taint| {
        taint.effect == "PreferNoSchedule"
            || items(&pod["tolerations"]).any(|one| tolerates(one, taint))
    };
    items(&pod["containers"])
        .any(|container| text(&container["image"]).contains("cloud-node-manager"))
        && pod["nodeSelector"]
            .as_object()
            .into_iter()
            .flatten()
            .all(has_label)
        && (terms.is_null() || items(&terms["nodeSelectorTerms"]).any(fits))
        && node.taints.iter().all(is_tolerated)
}

fn meets(node: &Instance, rule: &Value) -> bool {
    let label = node.labels.get(text(&rule["key"]));
    let is_listed = label.is_some_and(|label| items(&rule["values"]).any(|value| value == label));
    match text(&rule["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        _ => false,
    }
}

fn tolerates(toleration: &Value, taint: &Taint) -> bool {
    let covers = |field: &str, value: &str| ["", value].contains(&text(&toleration[field]));
    covers("key", &taint.key)
        && covers("effect", &taint.effect)
        && (toleration["operator"] == "Exists" || text(&toleration["value"]) == taint.value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_image_the_selectors_and_the_tolerations_must_all_fit() {
        let node: Instance = serde_json::from_value(json!({
            "clusterId": "", "nodeName": "a", "providerId": "", "address": "", "kubeletVersion": "", "capacity": {},
            "labels": { "kubernetes.io/os": "linux" },
            "taints": [{ "key": "held", "value": "true", "effect": "NoSchedule" }],
        }))
        .unwrap();
        let runs = |change: Value| {
            let mut pod = json!({
                "containers": [{ "image": "registry.test/azure-cloud-node-manager:v1" }],
                "nodeSelector": { "kubernetes.io/os": "linux" },
                "tolerations": [{ "operator": "Exists" }],
            });
            capz_json::merge(&mut pod, &change);
            would_run(&json!({ "spec": { "template": { "spec": pod } } }), &node)
        };
        let requiring = |operator: &str| {
            let rule =
                json!({ "key": "kubernetes.io/os", "operator": operator, "values": ["linux"] });
            let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
            json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } } })
        };
        assert!(runs(json!({})));
        assert!(runs(
            json!({ "tolerations": [{ "key": "held", "value": "true" }] })
        ));
        assert!(runs(requiring("In")));
        assert!(!runs(requiring("NotIn")));
        assert!(!runs(
            json!({ "containers": [{ "image": "registry.test/other" }] })
        ));
        assert!(!runs(
            json!({ "nodeSelector": { "kubernetes.io/os": "windows" } })
        ));
        assert!(!runs(
            json!({ "tolerations": [{ "operator": "Exists", "effect": "NoExecute" }] })
        ));
    }
}
