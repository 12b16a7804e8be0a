//! How the installed manager and its ASO are set up, and the settings that give ours the same.

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_api::features::Gates;
use capz_api::names::label::{CLUSTERCTL, WATCH_FILTER};
use capz_json::{fields_of, items, text, without_empty};
use capz_plan::kinds::aso::Credential;
use capz_plan::ownership::object::AsoObject;
use capz_runtime::Error;
use kube::Client;
use serde_json::{Value, json};

use crate::finding::{Finding, subject};
use crate::install::settings::{container, flag, flag_value};
use crate::install::{
    ACCOUNT, CONTAINER, DEPLOYMENT, PROVIDER, PROVIDER_LABEL, SUBSCRIPTION_SECRET, Workload,
};
use crate::shared::listing;

const OPERATOR: &str = "azureserviceoperator-controller-manager";
/// Takes the values that must not be written into a file.
const ENV_SECRET: &str = "capz-manager-env";
/// The variables of ASO that mean the same to our manager.
const OF_OPERATOR: [&str; 10] = [
    "ALLOW_MULTI_ENV_MANAGEMENT",
    "AZURE_AUTHORITY_HOST",
    "AZURE_RESOURCE_MANAGER_AUDIENCE",
    "AZURE_RESOURCE_MANAGER_ENDPOINT",
    "DEFAULT_RECONCILE_POLICY",
    "HTTPS_PROXY",
    "MAX_CONCURRENT_RECONCILES",
    "NO_PROXY",
    "https_proxy",
    "no_proxy",
];
/// With those, the variables whose values may be shown.
const PLAIN: [&str; 17] = [
    "AZURE_CLIENT_ID",
    "AZURE_ENVIRONMENT",
    "AZURE_ENVIRONMENT_FILEPATH",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST",
    "AZURE_SUBSCRIPTION_ID",
    "AZURE_TENANT_ID",
    "AZURE_USER_AGENT_SUFFIX",
    "GOMAXPROCS",
    "GOMEMLIMIT",
    "HTTP_PROXY",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_SERVICE_NAME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TZ",
];
const OF_CONTAINER: [&str; 4] = ["envFrom", "ports", "resources", "volumeMounts"];
const OF_POD: [&str; 12] = [
    "affinity",
    "dnsConfig",
    "dnsPolicy",
    "hostAliases",
    "hostNetwork",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
];

/// The Deployments, ServiceAccounts, Secrets and ConfigMaps of the provider's namespace.
pub(super) struct Installed(Vec<Value>);

impl Installed {
    pub(super) async fn read(client: &Client, namespace: &str) -> Result<Self, Error> {
        let mut objects = Vec::new();
        for (version, kind) in [
            ("apps/v1", "Deployment"),
            ("v1", "ServiceAccount"),
            ("v1", "Secret"),
            ("v1", "ConfigMap"),
        ] {
            objects.extend(
                listing::values(client, &listing::kind(version, kind), Some(namespace)).await?,
            );
        }
        Ok(Self(objects))
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self
            .0
            .iter()
            .find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        found.unwrap_or(&Value::Null)
    }

    fn secret_value(&self, name: &str, key: &str) -> Option<String> {
        let bytes = BASE64_STANDARD
            .decode(self.get("Secret", name)["data"][key].as_str()?)
            .ok()?;
        Some(String::from_utf8(bytes).ok()?.trim().to_owned()).filter(|it| !it.is_empty())
    }

    /// The parts of a Deployment and a ServiceAccount in which these differ from our defaults.
    pub(super) fn settings(&self, findings: &mut Vec<Finding>) -> Vec<Value> {
        let (theirs, ours) = (
            self.get("Deployment", DEPLOYMENT),
            &Workload::default_deployment(),
        );
        let (template, our_template) = (&theirs["spec"]["template"], &ours["spec"]["template"]);
        let mut manager = beyond(container(theirs), container(ours), &OF_CONTAINER);
        manager["args"] = arguments(container(theirs), container(ours));
        manager["env"] = self.environment(findings);
        let mut pod = beyond(&template["spec"], &our_template["spec"], &OF_POD);
        if without_empty(&manager).is_object() {
            manager["name"] = CONTAINER.into();
            pod["containers"] = json!([present(manager)]);
        }
        let metadata = beyond(
            &template["metadata"],
            &our_template["metadata"],
            &["annotations", "labels"],
        );
        let replicas = theirs["spec"]["replicas"].as_u64().filter(|it| *it > 1);
        let spec = present(
            json!({"replicas": replicas, "template": present(json!({"metadata": present(metadata), "spec": present(pod)}))}),
        );

        let account = self.get("ServiceAccount", ACCOUNT);
        let mut of_account = present(beyond(account, &Value::Null, &["imagePullSecrets"]));
        let annotations = present(beyond(&account["metadata"], &Value::Null, &["annotations"]));
        capz_json::merge(&mut of_account, &present(json!({"metadata": annotations})));

        let mut parts = Vec::new();
        for (version, kind, name, mut part) in [
            (
                "apps/v1",
                "Deployment",
                DEPLOYMENT,
                present(json!({"spec": spec})),
            ),
            ("v1", "ServiceAccount", ACCOUNT, of_account),
        ] {
            if !capz_json::is_empty(&part) {
                capz_json::merge(
                    &mut part,
                    &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}),
                );
                parts.push(part);
            }
        }
        findings.extend(self.losses(&parts));
        parts
    }

    /// The manager's variables, and those of ASO that it lacks.
    fn environment(&self, findings: &mut Vec<Finding>) -> Value {
        let manager = self.get("Deployment", DEPLOYMENT);
        let is_used = |it: &&Value| {
            let reference = format!("$({})", text(&it["name"]));
            it["valueFrom"]["fieldRef"].is_null()
                || container(manager).to_string().contains(&reference)
        };
        let own = items(&container(manager)["env"]).filter(is_used).cloned();
        let of_operator = OF_OPERATOR.map(|name| self.of_operator(name));
        let mut env: Vec<Value> = Vec::new();
        for variable in own.chain(of_operator).filter_map(|it| self.resolved(it)) {
            match env.iter().find(|it| it["name"] == variable["name"]) {
                None => env.push(variable),
                Some(own) if *own == variable => {}
                Some(own) => findings.push(Finding::warning(
                    "Upstream's ASO",
                    format!("its {} differs from the manager's, which will hold for both; check that this reaches Azure", text(&own["name"])),
                )),
            }
        }
        for variable in env.iter_mut().filter(|it| is_secret(it)) {
            let name = text(&variable["name"]).to_owned();
            *variable = json!({"name": name, "valueFrom": {"secretKeyRef": {"name": ENV_SECRET, "key": name}}});
            if self.secret_value(ENV_SECRET, &name).is_none() {
                let message = format!(
                    "{name} may hold a secret, so the settings refer to it; put its value under that key in a Secret {ENV_SECRET} of this namespace"
                );
                findings.push(Finding::blocking(subject(manager), message));
            }
        }
        env.into()
    }

    fn of_operator(&self, name: &str) -> Value {
        let set = items(&container(self.get("Deployment", OPERATOR))["env"])
            .find(|it| it["name"] == name);
        let usual = || json!({"name": name, "valueFrom": {"secretKeyRef": {"name": Credential::GLOBAL_SECRET, "key": name}}});
        set.cloned().unwrap_or_else(usual)
    }

    /// A variable with its value, if that is in a Secret which an upgrade replaces. `None` if it is unset.
    fn resolved(&self, variable: Value) -> Option<Value> {
        let source = &variable["valueFrom"]["secretKeyRef"];
        match text(&source["name"]) {
            name @ (SUBSCRIPTION_SECRET | Credential::GLOBAL_SECRET) => Some(
                json!({"name": variable["name"], "value": self.secret_value(name, text(&source["key"]))?}),
            ),
            _ => (variable["valueFrom"].is_object() || !text(&variable["value"]).is_empty())
                .then_some(variable),
        }
    }

    /// What the settings cannot carry, and what they need but `clusterctl upgrade` would delete.
    fn losses(&self, parts: &[Value]) -> Vec<Finding> {
        let (mut needed, mut findings) = (Vec::new(), Vec::new());
        parts.iter().for_each(|it| references(it, "", &mut needed));
        if self
            .secret_value(Credential::GLOBAL_SECRET, "AZURE_CLIENT_ID")
            .is_some()
        {
            needed.push(("Secret", Credential::GLOBAL_SECRET));
        }
        needed.sort_unstable();
        needed.dedup();
        for (kind, name) in needed {
            let (object, metadata) = (self.get(kind, name), &self.get(kind, name)["metadata"]);
            if metadata["labels"][CLUSTERCTL].is_string()
                && metadata["labels"][PROVIDER_LABEL] == PROVIDER
            {
                let command = format!(
                    "kubectl -n {} label {} {name} {CLUSTERCTL}- {PROVIDER_LABEL}-",
                    text(&metadata["namespace"]),
                    kind.to_lowercase()
                );
                findings.push(Finding::blocking(subject(object), format!("the manager needs it, but clusterctl upgrade would delete it; run: {command}")));
            }
        }
        let manager = self.get("Deployment", DEPLOYMENT);
        let pod = &manager["spec"]["template"]["spec"];
        for other in items(&pod["initContainers"])
            .chain(items(&pod["containers"]))
            .filter(|it| it["name"] != CONTAINER)
        {
            let message = format!(
                "its container {} is not carried over; add it to the settings if you need it",
                text(&other["name"])
            );
            findings.push(Finding::warning(subject(manager), message));
        }
        if self
            .resolved(self.of_operator("AZURE_TARGET_NAMESPACES"))
            .is_some()
        {
            let message = "AZURE_TARGET_NAMESPACES is not carried over, so the ASO objects of every namespace that the manager watches are reconciled; give other namespaces the reconcile policy skip";
            findings.push(Finding::warning("Upstream's ASO", message));
        }
        findings
    }

    /// Upstream's ASO serves every object, whatever its manager's flags say. Ours follows them.
    pub(super) fn out_of_scope(&self, objects: &[Value]) -> Vec<Finding> {
        let manager = container(self.get("Deployment", DEPLOYMENT));
        let value = |flag: &str| {
            flag_value(manager, flag).filter(|it| !it.is_empty() && !it.contains("$("))
        };
        let (namespace, filter) = (value("--namespace"), value("--watch-filter"));
        let check = |object: &Value| {
            let is_unlabelled = |filter: &&str| {
                object["metadata"]["labels"][WATCH_FILTER] != *filter
                    && AsoObject(object).owner().is_none()
            };
            let message = match namespace.filter(|it| AsoObject(object).namespace() != *it) {
                Some(namespace) => format!(
                    "with --namespace={namespace} nothing would reconcile it; run a manager for its namespace too"
                ),
                None => format!(
                    "with --watch-filter={0} nothing would reconcile it; label it {WATCH_FILTER}={0}",
                    filter.filter(is_unlabelled)?
                ),
            };
            Some(Finding::blocking(subject(object), message))
        };
        objects.iter().filter_map(check).collect()
    }
}

/// The arguments that are not ours too. `--service-operator` is a flag of `capz manifests`.
fn arguments(theirs: &Value, ours: &Value) -> Value {
    let has_default_gates = |it: &Value| {
        let gates = text(it)
            .strip_prefix("--feature-gates=")
            .and_then(|list| list.parse::<Gates>().ok());
        gates.is_some_and(|gates| {
            capz_api::features::Gate::ALL
                .into_iter()
                .all(|it| gates.enabled(it) == Gates::default().enabled(it))
        })
    };
    let is_default = |it: &Value| {
        items(&ours["args"]).any(|own| own == it)
            || has_default_gates(it)
            || flag(it) == "--service-operator"
    };
    items(&theirs["args"])
        .filter(|it| !is_default(it))
        .cloned()
        .collect()
}

/// The fields `keys` of `theirs`, without the entries that `ours` has too and what Kubernetes adds.
fn beyond(theirs: &Value, ours: &Value, keys: &[&str]) -> Value {
    let field = |key: &str| {
        let is_known = |item: &Value| {
            let is_same = |own: &Value| {
                own == item
                    || matches!(key, "volumes" | "volumeMounts") && own["name"] == item["name"]
            };
            items(&ours[key]).any(is_same) || item["key"] == "node-role.kubernetes.io/master"
        };
        match &theirs[key] {
            Value::Array(all) => all.iter().filter(|it| !is_known(it)).cloned().collect(),
            Value::Object(_) => {
                let own = fields_of(&theirs[key]).filter(|(name, value)| {
                    ours[key][name] != **value && !name.starts_with("kubectl.kubernetes.io/")
                });
                own.map(|(name, value)| (name.clone(), value.clone()))
                    .collect()
            }
            other if other == "ClusterFirst" => Value::Null,
            other => other.clone(),
        }
    };
    keys.iter().map(|key| (*key, field(key))).collect()
}

/// Without its empty fields. Deeper ones may mean something, as `emptyDir: {}` does.
fn present(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !capz_json::is_empty(value));
    }
    object
}

/// Any value may be one, unless its variable is known to hold none and it has no login in a URL.
fn is_secret(variable: &Value) -> bool {
    let (name, value) = (
        text(&variable["name"]).to_uppercase(),
        text(&variable["value"]),
    );
    let is_plain = OF_OPERATOR.contains(&&*name)
        || PLAIN.contains(&&*name)
        || name.starts_with("CLUSTER_AUTOSCALER_");
    !value.is_empty() && (!is_plain || value.contains('@'))
}

/// Adds the kind and name of each Secret and ConfigMap that `value`, which is in the field `key`, names.
fn references<'a>(value: &'a Value, key: &str, found: &mut Vec<(&'static str, &'a str)>) {
    let name = value["secretName"].as_str().or(value["name"].as_str());
    match key {
        "secret" | "secretRef" | "secretKeyRef" | "imagePullSecrets" => {
            found.extend(name.map(|it| ("Secret", it)))
        }
        "configMap" | "configMapRef" | "configMapKeyRef" => {
            found.extend(name.map(|it| ("ConfigMap", it)))
        }
        _ => {}
    }
    items(value).for_each(|it| references(it, key, found));
    fields_of(value).for_each(|(key, it)| references(it, key, found));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::settings;

    fn deployment(name: &str, mut manager: Value, mut pod: Value) -> Value {
        manager["name"] = CONTAINER.into();
        pod["containers"] = json!([manager]);
        json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 1, "template": {"spec": pod}}})
    }

    fn secret(name: &str, key: &str, value: &str) -> Value {
        let metadata = json!({"namespace": "ns", "name": name, "labels": {CLUSTERCTL: "", PROVIDER_LABEL: PROVIDER}});
        json!({"kind": "Secret", "metadata": metadata, "data": {key: BASE64_STANDARD.encode(value)}})
    }

    fn carried(objects: Vec<Value>) -> (Vec<Value>, Vec<String>) {
        let mut findings = Vec::new();
        let parts = Installed(objects).settings(&mut findings);
        (parts, findings.into_iter().map(|it| it.message).collect())
    }

    #[test]
    fn a_default_install_has_nothing_to_carry() {
        let from_secret = json!({"name": "AZURE_SUBSCRIPTION_ID", "valueFrom": {"secretKeyRef": {"name": SUBSCRIPTION_SECRET, "key": "subscription-id"}}});
        let node =
            json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
        let manager = json!({"args": ["--leader-elect", "--feature-gates=MachinePool=true,EdgeZone=false", "--v=0"], "env": [from_secret, node], "resources": {}});
        let pod = json!({"dnsPolicy": "ClusterFirst", "volumes": [{"name": "cert", "secret": {"defaultMode": 420}}]});
        let objects = vec![
            deployment(DEPLOYMENT, manager, pod),
            secret(SUBSCRIPTION_SECRET, "subscription-id", ""),
        ];
        assert_eq!(carried(objects), Default::default());
        assert_eq!(
            carried(vec![Workload::default_deployment()]),
            Default::default()
        );
    }

    #[test]
    fn flags_variables_and_mounts_reach_our_deployment() {
        let proxy = json!({"name": "HTTPS_PROXY", "value": "http://proxy:3128"});
        let manager = json!({"args": ["--watch-filter=a", "--feature-gates=EdgeZone=true"], "env": [proxy], "volumeMounts": [{"name": "tmp", "mountPath": "/x"}]});
        let operator = json!({"env": [{"name": "HTTPS_PROXY", "value": "other"}, {"name": "NO_PROXY", "value": ".svc"}]});
        let (parts, findings) = carried(vec![
            deployment(
                DEPLOYMENT,
                manager,
                json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}),
            ),
            deployment(OPERATOR, operator, json!({})),
            secret(
                Credential::GLOBAL_SECRET,
                "DEFAULT_RECONCILE_POLICY",
                "skip",
            ),
        ]);
        assert!(matches!(&*findings, [one] if one.contains("HTTPS_PROXY differs")));
        let mut ours = [Workload::default_deployment()];
        settings::apply(&mut ours, &parts[0]).unwrap();
        let text = ours[0].to_string();
        for expected in [
            r#""--watch-filter=a","--feature-gates=EdgeZone=true"]"#,
            &proxy.to_string(),
            ".svc",
            r#""value":"skip""#,
            r#""emptyDir":{}"#,
            r#""/x""#,
        ] {
            assert!(text.contains(expected), "{expected} in {text}");
        }
        assert!(!text.contains("other") && !text.contains("EdgeZone=false"));
    }

    #[test]
    fn no_secret_is_copied_and_none_that_is_needed_is_lost() {
        let env = json!([{"name": "HTTPS_PROXY", "value": "http://me:hunter2@proxy"}, {"name": "DB_PASS", "value": "hunter2"}]);
        let (parts, findings) = carried(vec![
            deployment(
                DEPLOYMENT,
                json!({"env": env}),
                json!({"volumes": [{"name": "ca", "secret": {"secretName": "ca"}}]}),
            ),
            secret(Credential::GLOBAL_SECRET, "AZURE_CLIENT_ID", "id"),
            secret("ca", "ca.crt", "x"),
        ]);
        assert!(!format!("{parts:?}{findings:?}").contains("hunter2"));
        let expected = [
            "HTTPS_PROXY may",
            "DB_PASS may",
            "label secret aso-controller-settings clusterctl",
            "label secret ca ",
        ];
        assert_eq!(findings.len(), expected.len(), "{findings:?}");
        assert!(
            findings
                .iter()
                .zip(expected)
                .all(|(it, part)| it.contains(part)),
            "{findings:?}"
        );
    }

    #[test]
    fn an_aso_object_outside_the_managers_scope_is_named() {
        let group = json!({"kind": "ResourceGroup", "metadata": {"namespace": "a", "name": "g", "labels": {WATCH_FILTER: "x"}}});
        let count = |args: Value| {
            Installed(vec![deployment(
                DEPLOYMENT,
                json!({"args": args}),
                json!({}),
            )])
            .out_of_scope(std::slice::from_ref(&group))
            .len()
        };
        assert_eq!(count(json!(["--namespace", "a", "--watch-filter=x"])), 0);
        assert_eq!(count(json!(["--namespace=b"])), 1);
        assert_eq!(count(json!(["--watch-filter", "y"])), 1);
    }
}
