//! The cloud controller manager and the cloud node manager.

use serde_json::{Value, json};

use super::access::{self, EDIT, EVENTS, LEADER_ELECTION, READ, Rule};
use super::pods::{self, Volume};
use super::{Target, with};
use crate::versions::cloud_provider_folder;
use crate::{Component, Minor};

const SECURE_PORT: u16 = 10268;

const CONTROLLER_RULES: &[Rule] = &[
    ("", "nodes", "get list watch update patch delete"),
    ("", "nodes/status", "patch"),
    ("", "services services/status", EDIT),
    (
        "",
        "endpoints serviceaccounts",
        "get list watch create update",
    ),
    ("", "persistentvolumes", "get list watch update"),
    ("", "secrets", READ),
    ("discovery.k8s.io", "endpointslices", READ),
    LEADER_ELECTION,
];
const NODE_RULES: &[Rule] = &[("", "nodes", EDIT), ("", "nodes/status", "patch")];

pub(crate) fn controller_manager(target: &Target, replicas: u8) -> Vec<Value> {
    let name = Component::ControllerManager.name();
    let token = json!({"path": "azure-identity-token", "audience": "api://AzureADTokenExchange", "expirationSeconds": 3600});
    let token = json!({"projected": {"sources": [{"serviceAccountToken": token}]}});
    let volumes = [
        Volume::cloud_config(),
        Volume::host("ssl", "/etc/ssl").read_only(),
        // On Flatcar, /etc/ssl holds only links into this.
        Volume::host("certificates", "/usr/share/ca-certificates").read_only(),
        // The same on Azure Linux and RHEL.
        Volume::host("pki", "/etc/pki").read_only(),
        Volume::new("token", "/var/run/secrets/azure/tokens", token).read_only(),
    ];
    let container = json!({
        "name": name,
        "image": target.component_image(cloud_provider_folder(target.tag), Component::ControllerManager),
        "command": [name],
        "args": controller_flags(target),
        "resources": pods::resources("100m", "128Mi", "2Gi"),
        "livenessProbe": pods::liveness("HTTPS", SECURE_PORT),
        "volumeMounts": pods::mounts(&volumes),
    });
    let pod = json!({
        "priorityClassName": "system-node-critical",
        "containers": [container],
        "volumes": pods::sources(&volumes),
    });
    let mut objects = access::account(name, &[CONTROLLER_RULES, &EVENTS]);
    objects.push(access::authentication_reader(name));
    objects.push(pods::controller(name, replicas, target, pod));
    objects
}

fn controller_flags(target: &Target) -> Vec<String> {
    let facts = target.facts;
    let has_ranges = !facts.pod_ranges.is_empty();
    // Two allocators would hand one range to two Nodes.
    let allocates = has_ranges && !facts.controller_manager_allocates;
    let routes = target.options.cloud_routes.or(facts.cloud_routes);
    let routes = has_ranges && routes != Some(false);
    let mut flags = vec![
        "--cloud-provider=azure".to_owned(),
        "--cloud-config=/etc/kubernetes/azure.json".to_owned(),
        format!("--cluster-name={}", facts.cluster_name),
        // Nodes are initialised by the node manager.
        "--controllers=*,-cloud-node".to_owned(),
        format!("--allocate-node-cidrs={allocates}"),
        format!("--configure-cloud-routes={routes}"),
        "--route-reconciliation-period=10s".to_owned(),
        "--leader-elect=true".to_owned(),
        format!("--secure-port={SECURE_PORT}"),
        "--v=2".to_owned(),
    ];
    flags.extend(has_ranges.then(|| format!("--cluster-cidr={}", facts.pod_ranges)));
    flags.extend(facts.mask_sizes.iter().filter(|_| allocates).cloned());
    // Kubernetes would expand a `$(NAME)` in the user's text.
    flags.iter().map(|flag| flag.replace('$', "$$")).collect()
}

pub(super) fn node_manager(target: &Target) -> Vec<Value> {
    let name = Component::NodeManager.name();
    let mut flags = vec!["--node-name=$(KUBE_NODE_NAME)", "--v=2"];
    // Older releases always set the labels, and have no such flag.
    let release = target.tag.parse::<Minor>();
    let has_flag = release.is_ok_and(|release| release >= Minor(26));
    if target.options.beta_topology_labels && has_flag {
        flags.push("--enable-deprecated-beta-topology-labels=true");
    }
    let container = json!({
        "name": name,
        "image": target.component_image(cloud_provider_folder(target.tag), Component::NodeManager),
        "command": [name],
        "args": flags,
        "env": [pods::node_name()],
        "resources": pods::resources("50m", "50Mi", "512Mi"),
    });
    let mut objects = access::account(name, &[NODE_RULES, &EVENTS]);
    objects.push(pods::linux_agent(name, json!({"containers": [container]})));
    if target.windows {
        // A Windows host cannot reach a Service's address before its CNI is up.
        let mut env = vec![pods::node_name()];
        if let Some((host, port)) = &target.facts.endpoint {
            env.push(json!({"name": "KUBERNETES_SERVICE_HOST", "value": host}));
            env.push(json!({"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}));
        }
        let specific = json!({"command": [format!("{name}.exe")], "env": env});
        let pod = json!({"containers": [with(container, specific)]});
        objects.push(pods::windows_agent(&format!("{name}-windows"), name, pod));
    }
    objects
}
