//! Self-managed clusters in a plan.

use serde_json::json;

use super::*;

pub(crate) const EXAMPLE: &str = include_str!("../../../../templates/self-managed.yaml");
const LOCATION: &str = "  location: ${AZURE_LOCATION:=westeurope}\n";

/// The example with further lines in its AzureCluster's spec.
pub(crate) fn with_spec(lines: &str) -> String {
    edited(EXAMPLE, LOCATION, &format!("{LOCATION}  {lines}\n"))
}

fn resources(plan: &Value) -> impl Iterator<Item = &Value> {
    plan["resources"].as_array().unwrap().iter()
}

fn name(resource: &Value) -> &str {
    resource["id"].as_str().unwrap().rsplit('/').next().unwrap()
}

fn find<'a>(plan: &'a Value, wanted: &str) -> &'a Value {
    // A machine's NAT rule and its role are named after it.
    let is_part = |it: &Value| {
        ["Rules", "Assignments"]
            .iter()
            .any(|end| it["type"].as_str().unwrap().ends_with(end))
    };
    let found = resources(plan).find(|it| name(it) == wanted && !is_part(it));
    found.unwrap_or_else(|| panic!("{wanted} is not in {plan:#}"))
}

/// What `after` does to the resources of the example, as in `update example-vnet`.
fn changes(after: &str) -> (Vec<String>, Value) {
    let desk = Desk::new()
        .with("old.yaml", EXAMPLE)
        .with("new.yaml", after);
    let plan = desk.run("-f new.yaml --from old.yaml -o json").json();
    let changed = resources(&plan).filter(|resource| resource["action"] != "none");
    let lines = changed.map(|it| format!("{} {}", it["action"].as_str().unwrap(), name(it)));
    (lines.collect(), plan)
}

#[test]
fn like_machines_appear_once_and_after_all_that_they_need() {
    let plan = plan(edited(EXAMPLE, "MACHINE_COUNT:=1}", "MACHINE_COUNT:=3}"));
    let counts = [
        "example-vnet",
        "example-control-plane-(random)",
        "example-workers-(random)",
        "example-workers-(random)-nic",
    ];
    let counts = counts.map(|name| find(&plan, name)["count"].as_u64());
    assert_eq!(counts, [None, Some(3), Some(2), Some(2)]);
    let control_plane = find(&plan, "example-control-plane-(random)");
    assert_eq!(control_plane["remark"], "spread over zones 1, 2, 3");

    let mut earlier = Vec::new();
    for resource in resources(&plan) {
        let mut needs = resource["dependsOn"].as_array().unwrap().iter();
        assert!(needs.all(|id| earlier.contains(&id)), "{resource}");
        earlier.push(&resource["id"]);
    }
    let needs = find(&plan, "example-node-subnet")["dependsOn"].to_string();
    for needed in [
        "example-node-nsg",
        "example-node-routetable",
        "example-node-natgw",
    ] {
        assert!(needs.contains(needed), "{needs}");
    }
}

#[test]
fn an_edit_shows_as_what_it_does_to_nodes() {
    assert_eq!(changes(EXAMPLE).0, [""; 0]);

    let size = "NODE_MACHINE_TYPE:=Standard_D";
    let mut larger = edited(EXAMPLE, &format!("{size}2"), &format!("{size}4"));
    for place in ["\n        name: ", "\nmetadata:\n  name: "] {
        let name = format!("kind: AzureMachineTemplate{place}${{CLUSTER_NAME:=example}}-workers");
        larger = edited(&larger, &name, &format!("{name}-2"));
    }
    let (lines, plan) = changes(&larger);
    let rolled = [
        "replace example-workers-(random)-nic",
        "replace example-workers-(random)",
        "delete example-workers-(random)_OSDisk",
    ];
    assert_eq!(lines, rolled);
    assert_eq!(
        find(&plan, "example-workers-(random)")["replacesNodes"],
        true
    );

    let (lines, plan) = changes(&edited(EXAMPLE, "MACHINE_COUNT:=2}", "MACHINE_COUNT:=5}"));
    let set = [
        "update example-workers-(random)-nic",
        "update example-workers-(random)",
    ];
    assert_eq!(lines, set);
    assert_eq!(
        find(&plan, "example-workers-(random)")["remark"],
        "adds 3 nodes"
    );

    let port = "networkSpec: {additionalAPIServerLBPorts: [{name: rke2, port: 9345}]}";
    assert_eq!(changes(&with_spec(port)).0, ["update example-public-lb"]);
}

#[test]
fn nodes_are_replaced_for_what_cluster_api_replaces_them() {
    assert_eq!(
        changes(&EXAMPLE.replace("Seconds: 900", "Seconds: 600")).0,
        [""; 0]
    );
    let command = "  kubeadmConfigSpec:\n    postKubeadmCommands: [date]\n";
    let (_, plan) = changes(&edited(EXAMPLE, "  kubeadmConfigSpec:\n", command));
    let control_plane = find(&plan, "example-control-plane-(random)");
    assert_eq!(control_plane["action"], "replace");
    assert_eq!(control_plane["remark"], "for a new bootstrap configuration");
    assert_eq!(find(&plan, "example-workers-(random)")["action"], "none");

    let (lines, plan) = changes(&with_spec("additionalTags: {env: dev}"));
    assert!(
        lines
            .iter()
            .all(|line| line.starts_with("update") && !line.ends_with("-nic")),
        "{lines:?}"
    );
    let tagged = json!([{"field": "tags.env", "before": null, "after": "dev"}]);
    assert_eq!(find(&plan, "example-workers-(random)")["changes"], tagged);

    let autoscaled = edited(EXAMPLE, "  replicas: ${WORKER_MACHINE_COUNT:=2}\n", "");
    let size = "cluster.x-k8s.io/cluster-api-autoscaler-node-group";
    let head = "kind: MachineDeployment\nmetadata:\n";
    let range = format!("{head}  annotations: {{{size}-min-size: '1', {size}-max-size: '5'}}\n");
    let autoscaled = edited(&autoscaled, head, &range);
    assert_eq!(changes(&autoscaled).0, [""; 0]);
}

#[test]
fn the_machines_of_an_export_are_not_planned_beside_their_set() {
    let made = |group: &str, kind: &str, owner: &str, owner_name: &str, spec: Value| {
        let owners = json!([{"controller": true, "kind": owner, "name": owner_name}]);
        let metadata = json!({"name": "a", "ownerReferences": owners});
        format!(
            "---\n{}\n",
            json!({"apiVersion": group, "kind": kind, "metadata": metadata, "spec": spec})
        )
    };
    let (core, ours) = (
        "cluster.x-k8s.io/v1beta2",
        "infrastructure.cluster.x-k8s.io/v1beta1",
    );
    let member = json!({"clusterName": "example", "infrastructureRef": {"apiVersion": ours, "kind": "AzureMachine", "name": "a"}});
    let export = [
        EXAMPLE.to_owned(),
        made(
            core,
            "MachineSet",
            "MachineDeployment",
            "example-workers",
            json!({"clusterName": "example"}),
        ),
        made(core, "Machine", "MachineSet", "a", member),
        made(
            ours,
            "AzureMachine",
            "Machine",
            "a",
            json!({"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}}),
        ),
    ];
    assert_eq!(plan(export.concat()), plan(EXAMPLE));
}

#[test]
fn faults_lead_to_the_field_that_the_user_wrote() {
    let overlapping = "networkSpec: {subnets: [{name: a, role: node, cidrBlocks: [10.0.4.0/24]}]}";
    let said = refusal(with_spec(overlapping));
    assert!(
        said.contains("overlaps 10.0.4.0/24 of spec.networkSpec.subnets[0]"),
        "{said}"
    );

    let said = refusal(edited(
        EXAMPLE,
        "NODE_MACHINE_TYPE:=Standard_D2s_v3",
        "NODE_MACHINE_TYPE:=Standard_B1s",
    ));
    assert!(said.contains("spec.template.spec.vmSize"), "{said}");
}

#[test]
fn the_cloud_names_the_api_server_and_the_user_its_zones() {
    let spec = "azureEnvironment: AzureUSGovernmentCloud\n  failureDomains: {'1': {}, '2': {controlPlane: true}}";
    let plan = plan(with_spec(spec));
    let address = &find(&plan, "pip-example-apiserver")["body"];
    let host = address["properties"]["dnsSettings"]["fqdn"]
        .as_str()
        .unwrap();
    assert!(
        host.ends_with(".westeurope.cloudapp.usgovcloudapi.net"),
        "{host}"
    );
    assert_eq!(address["zones"], json!(["1", "2", "3"]));
    let machine = &find(&plan, "example-control-plane-(random)")["body"];
    assert_eq!(machine["zones"], json!(["2"]));
}

#[test]
fn an_edge_zone_has_no_zones() {
    let plan = plan(with_spec(
        "extendedLocation: {name: losangeles, type: EdgeZone}",
    ));
    let edge = json!({"name": "losangeles", "type": "EdgeZone"});
    for (name, expected) in [
        ("example-vnet", &edge),
        ("example-public-lb", &edge),
        ("pip-example-apiserver", &edge),
        ("example-control-plane-(random)", &edge),
        ("pip-example-node-natgw", &Value::Null),
    ] {
        let body = &find(&plan, name)["body"];
        assert_eq!(
            (&body["extendedLocation"], &body["zones"]),
            (expected, &Value::Null),
            "{name}"
        );
    }
    assert!(plan["warnings"].to_string().contains("EdgeZone=true"));
}

#[test]
fn the_default_rules_give_way_to_the_users() {
    let rule = |name, port| {
        json!({
            "name": name, "priority": 2200 + port % 2, "protocol": "Tcp", "destinationPorts": format!("{port}"),
            "sources": ["203.0.113.0/24"], "sourcePorts": "*", "destination": "*",
        })
    };
    let rules = [rule("office", 22), rule("kubelet", 10251)];
    let subnet = json!({"name": "a", "role": "cluster", "securityGroup": {"securityRules": rules}});
    let plan = plan(with_spec(&format!("networkSpec: {{subnets: [{subnet}]}}")));
    let rules = find(&plan, "example-nsg")["body"]["properties"]["securityRules"].as_array();
    let rules = rules
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["properties"]["priority"]]));
    let expected = json!([
        ["office", 2200],
        ["kubelet", 2201],
        ["allow_apiserver", 2202]
    ]);
    assert_eq!(Value::from_iter(rules), expected);
}

#[test]
fn a_gate_adds_an_internal_load_balancer_and_other_hands_take_all_away() {
    let desk = Desk::new().with("in.yaml", with_spec("controlPlaneEndpoint: {port: 443}"));
    let gated = desk
        .run("-f in.yaml -o json --feature-gates APIServerILB=true")
        .json();
    let second = &find(&gated, "example-public-lb-internal")["body"]["properties"];
    let frontend = &second["frontendIPConfigurations"][0]["properties"];
    assert_eq!(frontend["privateIPAddress"], "10.0.0.100");
    let rule = &second["loadBalancingRules"][0]["properties"];
    assert_eq!([&rule["frontendPort"], &rule["backendPort"]], [443, 6443]);

    let kind = "\nkind: AzureCluster\nmetadata:\n";
    let managed = format!("{kind}  annotations: {{cluster.x-k8s.io/managed-by: terraform}}\n");
    let plan = plan(edited(EXAMPLE, kind, &managed));
    assert!(resources(&plan).all(|resource| name(resource).contains("(random)")));
    assert_eq!(find(&plan, "example-workers-(random)")["count"], 2);
}

#[test]
fn the_api_servers_port_listed_again_is_one_rule_or_refused() {
    let ports = |port| {
        format!("networkSpec: {{additionalAPIServerLBPorts: [{{name: again, port: {port}}}]}}")
    };
    assert_eq!(changes(&with_spec(&ports(6443))).0, [""; 0]);

    let moved = format!("{}\n  controlPlaneEndpoint: {{port: 443}}", ports(443));
    let refusal = refusal(with_spec(&moved));
    for part in [
        "additionalAPIServerLBPorts[0].port",
        "port 6443",
        "remove this entry",
    ] {
        assert!(refusal.contains(part), "{refusal}");
    }
}

#[test]
fn leaving_the_retired_version_of_azurecluster_changes_nothing() {
    let older = edited(
        EXAMPLE,
        "v1beta1\nkind: AzureCluster\n",
        "v1beta2\nkind: AzureCluster\n",
    );
    assert!(refusal(&older).contains("write infrastructure.cluster.x-k8s.io/v1beta1"));
    let desk = Desk::new()
        .with("old.yaml", older)
        .with("new.yaml", EXAMPLE);
    let run = desk.run("-f new.yaml --from old.yaml --detailed-exitcode");
    assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
}
