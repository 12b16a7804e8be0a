//! What runs the manager in a pod: its Deployment, Service and certificate.

use capz_api::features::{Gate, Gates};
use serde_json::{Value, json};

use super::{
    ACCOUNT, CERTIFICATE, CERTIFICATES, NAMESPACE, PROVIDER, PROVIDER_LABEL, SERVICE, label,
};

pub const DEPLOYMENT: &str = "capz-controller-manager";
pub(crate) const CONTAINER: &str = "manager";
const PROGRAM: &str = "/capz";
const CERT_MANAGER: &str = "cert-manager.io/v1";
const ISSUER: &str = "capz-selfsigned-issuer";
pub(super) const CERTIFICATE_SECRET: &str = "capz-webhook-service-cert";
pub(crate) const SUBSCRIPTION_SECRET: &str = "capz-manager-bootstrap-credentials";
/// Each gate with its clusterctl variable.
const GATES: [(Gate, &str); 6] = [
    (Gate::MachinePool, "EXP_MACHINE_POOL"),
    (Gate::AsoApi, "EXP_ASO_API"),
    (Gate::AksResourceHealth, "EXP_AKS_RESOURCE_HEALTH"),
    (Gate::EdgeZone, "EXP_EDGEZONE"),
    (Gate::ApiServerIlb, "EXP_APISERVER_ILB"),
    (
        Gate::SkipMachinePoolModelReconciliation,
        "EXP_SKIP_MACHINE_POOL_MODEL_RECONCILIATION",
    ),
];

/// How the manager is to run.
pub struct Workload<'a> {
    pub image: &'a str,
    /// The CPU architecture of the image, as Kubernetes names it.
    pub architecture: &'a str,
    pub external_operator: bool,
    /// Given the name and the default of a clusterctl variable, the text to put in its place.
    pub variable: &'a dyn Fn(&str, &str) -> String,
}

impl Workload<'_> {
    /// Where no variable is set.
    pub(crate) fn with_defaults() -> Self {
        Self {
            image: "",
            architecture: "amd64",
            external_operator: false,
            variable: &|_, default| default.to_owned(),
        }
    }

    pub(crate) fn default_deployment() -> Value {
        let mut objects = Self::with_defaults().objects().into_iter();
        objects
            .find(|it| it["kind"] == "Deployment")
            .unwrap_or_default()
    }

    pub fn objects(&self) -> Vec<Value> {
        let pods = pod_labels();
        let mut labels = pods.clone();
        labels["azure.workload.identity/use"] = json!("true");
        let deployment = json!({
            "replicas": 1,
            "selector": {"matchLabels": pods},
            "template": {"metadata": {"labels": labels}, "spec": self.pod()},
        });
        let service =
            json!({"selector": pods, "ports": [{"port": 443, "targetPort": "webhook-server"}]});
        let certificate = json!({
            "dnsNames": [format!("{SERVICE}.{NAMESPACE}.svc"), format!("{SERVICE}.{NAMESPACE}.svc.cluster.local")],
            "issuerRef": {"kind": "Issuer", "name": ISSUER},
            "secretName": CERTIFICATE_SECRET,
        });
        let issuer = json!({"selfSigned": {}});
        let mut objects = vec![
            object("v1", "Service", SERVICE, ("spec", service)),
            object("apps/v1", "Deployment", DEPLOYMENT, ("spec", deployment)),
            object(CERT_MANAGER, "Issuer", ISSUER, ("spec", issuer)),
            object(
                CERT_MANAGER,
                "Certificate",
                CERTIFICATE,
                ("spec", certificate),
            ),
        ];
        // Without a value no Secret is emitted, so an existing one is left as it is.
        let subscription = (self.variable)("AZURE_SUBSCRIPTION_ID_B64", "");
        if !subscription.is_empty() {
            let data = ("data", json!({"subscription-id": subscription}));
            objects.insert(0, object("v1", "Secret", SUBSCRIPTION_SECRET, data));
        }
        objects
    }

    pub(super) fn pod(&self) -> Value {
        let token = json!({"audience": "api://AzureADTokenExchange", "expirationSeconds": 3600, "path": "azure-identity-token"});
        json!({
            "serviceAccountName": ACCOUNT,
            "containers": [self.container()],
            "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": self.architecture},
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}],
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": pod_labels()}}],
            "volumes": [
                {"name": "cert", "secret": {"secretName": CERTIFICATE_SECRET}},
                {"name": "azure-identity-token", "projected": {"sources": [{"serviceAccountToken": token}]}},
            ],
        })
    }

    fn container(&self) -> Value {
        let variable = self.variable;
        let gates = GATES.map(|(gate, name)| {
            let default = Gates::default().enabled(gate).to_string();
            format!("{}={}", gate.name(), variable(name, &default))
        });
        let operator = if self.external_operator {
            "external"
        } else {
            "builtin"
        };
        let of_pod = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let subscription =
            json!({"name": SUBSCRIPTION_SECRET, "key": "subscription-id", "optional": true});
        let mut env = vec![
            of_pod("POD_NAMESPACE", "metadata.namespace"),
            of_pod("POD_NAME", "metadata.name"),
            json!({"name": "AZURE_SUBSCRIPTION_ID", "valueFrom": {"secretKeyRef": subscription}}),
        ];
        for name in [
            "AZURE_AUTHORITY_HOST",
            "AZURE_RESOURCE_MANAGER_ENDPOINT",
            "AZURE_RESOURCE_MANAGER_AUDIENCE",
        ] {
            env.push(json!({"name": name, "value": variable(name, "")}));
        }
        let probe = |path: &str| json!({"httpGet": {"path": path, "port": "healthz"}});
        let port = |name: &str, number: u16| json!({"name": name, "containerPort": number, "protocol": "TCP"});
        json!({
            "name": CONTAINER,
            "image": self.image,
            "command": [PROGRAM, "manager"],
            "args": [
                "--leader-elect",
                format!("--diagnostics-address={}", variable("CAPZ_DIAGNOSTICS_ADDRESS", ":8443")),
                format!("--insecure-diagnostics={}", variable("CAPZ_INSECURE_DIAGNOSTICS", "false")),
                format!("--feature-gates={}", gates.join(",")),
                format!("--service-operator={operator}"),
                "--v=0",
            ],
            "env": env,
            "ports": [port("healthz", 9440), port("metrics", 8443), port("webhook-server", 9443)],
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
                "runAsUser": 65532,
                "runAsGroup": 65532,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "cert", "mountPath": CERTIFICATES, "readOnly": true},
                {"name": "azure-identity-token", "mountPath": "/var/run/secrets/azure/tokens", "readOnly": true},
            ],
        })
    }
}

/// For more than one replica: it keeps one serving the webhooks while nodes are drained.
pub fn disruption_budget() -> Value {
    let spec = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": pod_labels()}});
    object(
        "policy/v1",
        "PodDisruptionBudget",
        DEPLOYMENT,
        ("spec", spec),
    )
}

/// Whether a Deployment runs this provider, and not upstream's under the same name.
pub(crate) fn is_ours(deployment: &Value) -> bool {
    runs_us(&deployment["spec"]["template"]["spec"])
}

/// The same for the spec of a pod.
pub(crate) fn runs_us(pod: &Value) -> bool {
    capz_json::items(&pod["containers"]).any(|it| it["command"][0] == PROGRAM)
}

/// They are upstream's, since a Deployment's selector cannot change.
pub(super) fn pod_labels() -> Value {
    json!({"control-plane": DEPLOYMENT, PROVIDER_LABEL: PROVIDER})
}

fn object(api_version: &str, kind: &str, name: &str, content: (&str, Value)) -> Value {
    let metadata = json!({"namespace": NAMESPACE, "name": name});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, content.0: content.1});
    label(&mut object);
    object
}
