//! The CRDs and ASO objects that would not carry over, and how we would get along with an ASO of the
//! user's.

use capz_api::aso::{self, annotation::OPERATOR_NAMESPACE};
use capz_api::names::label::CLUSTERCTL;
use capz_json::{items, text};
use capz_runtime::Error;
use kube::Client;
use kube::api::ListParams;
use serde_json::Value;

use crate::finding::{Finding, subject};
use crate::shared::{bundled_aso, listing};
use crate::{clusterctl_move, install};

const GUIDE: &str = "see \"Beside an ASO of your own\" in docs/service-operator.md";

/// Returns the ASO objects that the built-in operator would serve.
pub(super) async fn check(
    client: &Client,
    own_namespace: &str,
    external_operator: bool,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Value>, Error> {
    let (ours, mut served) = (install::objects(external_operator), Vec::new());
    let params = ListParams::default().labels(bundled_aso::DEPLOYMENT_LABEL);
    let operators = listing::selected(
        client,
        &listing::kind("apps/v1", "Deployment"),
        None,
        params,
    )
    .await?;
    let has_own = operators
        .iter()
        .any(|it| it["metadata"]["namespace"] != own_namespace);

    let crds = listing::kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    for listed in listing::metadata(client, &crds).await? {
        let name = text(&listed["metadata"]["name"]);
        let is_aso = aso::is_aso_group(name.split_once('.').unwrap_or_default().1);
        let successor = ours.iter().find(|it| it["metadata"]["name"] == name);
        if is_aso && external_operator && listed["metadata"]["labels"][CLUSTERCTL].is_null() {
            findings.push(Finding::blocking(
                format!("CRD {name}"),
                clusterctl_move::unlabelled(name),
            ));
        }
        if successor.is_none() && (external_operator || !is_aso) {
            continue;
        }
        let definition = listing::named(client, &crds, None, name)
            .await?
            .unwrap_or_default();
        let objects = match is_aso {
            true => listing::values(client, &listing::as_stored(&definition), None).await?,
            false => Vec::new(),
        };
        match successor {
            Some(successor) => {
                findings.extend(replaced(&definition, successor, &objects, own_namespace));
                served.extend(objects);
            }
            None => findings.extend(left(&definition, &objects, own_namespace, has_own)),
        }
    }
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let configurations = listing::values(
            client,
            &listing::kind("admissionregistration.k8s.io/v1", kind),
            None,
        )
        .await?;
        let others = configurations.iter().filter(|_| !external_operator);
        findings.extend(others.filter_map(|it| intercepting(it, own_namespace)));
    }
    Ok(served)
}

/// The namespace of the operator that converts a CRD's objects.
fn converter(definition: &Value) -> Option<&str> {
    definition["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"].as_str()
}

/// For a CRD that `successor` replaces.
fn replaced(
    definition: &Value,
    successor: &Value,
    objects: &[Value],
    own_namespace: &str,
) -> Vec<Finding> {
    let (name, mut findings) = (text(&definition["metadata"]["name"]), Vec::new());
    let is_served =
        |version: &Value| items(&successor["spec"]["versions"]).any(|it| it["name"] == *version);
    for version in items(&definition["status"]["storedVersions"])
        .filter(|it| !is_served(it))
        .map(text)
    {
        let message = format!(
            "objects may be stored as {version}, which is not served; rewrite each with `kubectl get {name} -A -o json | kubectl replace -f -`, then remove {version} from the CRD's status.storedVersions"
        );
        findings.push(Finding::blocking(format!("CRD {name}"), message));
    }
    for object in objects {
        if let Some(version) = object["spec"]
            .get("originalVersion")
            .filter(|it| !is_served(it))
        {
            let message = format!(
                "it is written in {}, which is not served; apply it in a newer version",
                text(version)
            );
            findings.push(Finding::blocking(subject(object), message));
        }
    }
    let is_asos = definition["metadata"]["labels"][aso::label::SERVED_BY] == aso::label::ASO;
    if let Some(other) = converter(definition).filter(|it| is_asos && *it != own_namespace) {
        let message = format!(
            "the install takes this kind from your ASO in namespace {other}, which must then start again without it; {GUIDE}, or install with --service-operator external"
        );
        findings.push(Finding::warning(format!("CRD {name}"), message));
    }
    findings
}

/// For a kind of ASO's that the built-in operator lacks. `has_own` says whether the user runs an ASO.
fn left(
    definition: &Value,
    objects: &[Value],
    own_namespace: &str,
    has_own: bool,
) -> Option<Finding> {
    let (name, first, count) = (
        text(&definition["metadata"]["name"]),
        objects.first()?,
        objects.len(),
    );
    let is_claimed =
        |it: &Value| it["metadata"]["annotations"][OPERATOR_NAMESPACE] == own_namespace;
    let message = if !has_own {
        format!(
            "the built-in service operator does not serve this kind, of which there are {count}, such as {}; right after the switch, run an ASO for it in a namespace of its own: {GUIDE}",
            subject(first)
        )
    } else if converter(definition) == Some(own_namespace) {
        "its conversion webhook is that of upstream's ASO, which goes; name your own ASO's Service in spec.conversion, and its certificate in the annotation cert-manager.io/inject-ca-from".to_owned()
    } else if objects.iter().any(is_claimed) {
        format!(
            "your own ASO ignores the objects that upstream's has claimed; after the switch, run: kubectl annotate {name} -A --all {OPERATOR_NAMESPACE}-"
        )
    } else {
        return None;
    };
    let is_for_later = has_own && converter(definition) != Some(own_namespace);
    Some(Finding {
        blocks: !is_for_later,
        ..Finding::warning(format!("CRD {name}"), message)
    })
}

/// ASO's chart has webhooks for all kinds, but ASO answers only for those that it serves.
fn intercepting(configuration: &Value, own_namespace: &str) -> Option<Finding> {
    let is_of_ours = |rule: &Value| {
        aso::KINDS.iter().any(|kind| {
            items(&rule["apiGroups"]).any(|it| it == kind.group)
                && items(&rule["resources"]).any(|it| it == kind.plural)
        })
    };
    let intercepts = |webhook: &Value| {
        text(&webhook["name"]).ends_with(".azure.com")
            && webhook["clientConfig"]["service"]["namespace"]
                .as_str()
                .is_some_and(|it| it != own_namespace)
            && items(&webhook["rules"]).any(is_of_ours)
    };
    let message = format!(
        "your own ASO has webhooks for kinds of the built-in operator, and would refuse their objects; remove those: {GUIDE}"
    );
    items(&configuration["webhooks"])
        .any(intercepts)
        .then(|| Finding::blocking(subject(configuration), message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_kind_needs_an_aso_that_converts_it_and_may_claim_its_objects() {
        let said = |converter: &str, claimed: &str, has_own: bool| {
            let definition = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"namespace": converter}}}}}});
            let object = json!({"metadata": {"annotations": {OPERATOR_NAMESPACE: claimed}}});
            left(&definition, &[object], "capz", has_own).map(|it| (it.blocks, it.message))
        };
        assert!(
            matches!(said("capz", "capz", false), Some((true, it)) if it.contains("run an ASO"))
        );
        assert!(
            matches!(said("capz", "capz", true), Some((true, it)) if it.contains("conversion webhook"))
        );
        assert!(
            matches!(said("own", "capz", true), Some((false, it)) if it.contains("kubectl annotate"))
        );
        assert_eq!(said("own", "own", true), None);
    }

    #[test]
    fn only_another_asos_webhook_for_a_kind_of_ours_is_in_the_way() {
        let is_found = |name: &str, namespace: &str, plural: &str| {
            let rule = json!({"apiGroups": ["network.azure.com"], "resources": [plural]});
            let webhook = json!({"name": name, "clientConfig": {"service": {"namespace": namespace}}, "rules": [rule]});
            intercepting(&json!({"webhooks": [webhook]}), "capz").is_some()
        };
        assert!(is_found("default.network.azure.com", "own", "natgateways"));
        assert!(!is_found(
            "default.network.azure.com",
            "capz",
            "natgateways"
        ));
        assert!(!is_found("default.network.azure.com", "own", "dnszones"));
        assert!(!is_found("policy.example", "own", "natgateways"));
    }
}
