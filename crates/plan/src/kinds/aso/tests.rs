use std::collections::BTreeMap;

use capz_api::aso::{KINDS, Store};
use capz_arm_types::Secret;
use serde_json::json;

use super::*;
use crate::graph::MASK;

const SUBSCRIPTION: &str = "s";
const GROUP: &str = "/subscriptions/s/resourceGroups/g";
const CLUSTER: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/c";
const NETWORK: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n";

/// An object named `fern`, as a controller gets it: in the storage version.
fn try_read(kind: &str, owner: Value, mut spec: Value) -> Result<AsoResource, NotReady> {
    let kind = KINDS.iter().find(|row| row.name == kind).unwrap();
    spec["owner"] = owner;
    spec["originalVersion"] = kind.versions[0].into();
    let metadata = json!({"name": "fern", "namespace": "red"});
    let api_version = kind.storage_api_version();
    AsoResource::read(
        json!({"apiVersion": api_version, "kind": kind.name, "metadata": metadata, "spec": spec}),
    )
}

fn resource(kind: &str, owner: &str, spec: Value) -> AsoResource {
    try_read(kind, json!({"armId": owner}), spec).unwrap()
}

fn data(pairs: &[(&str, &str)]) -> Data {
    pairs
        .iter()
        .map(|(key, value)| ((*key).to_owned(), Secret::new(value)))
        .collect()
}

fn id(text: &str) -> ArmId {
    ArmId::parse(text).unwrap()
}

fn body(resource: &AsoResource) -> Value {
    resource
        .desired(SUBSCRIPTION, &Inputs::default())
        .unwrap()
        .body
}

fn cluster_with_inputs() -> (AsoResource, Inputs) {
    let subnet =
        json!({"group": "network.azure.com", "kind": "VirtualNetworksSubnet", "name": "nodes"});
    let spec = json!({
        "location": "West Europe",
        "identity": {"userAssignedIdentities": [{"reference": {"armId": GROUP}}]},
        "agentPoolProfiles": [{"name": "a", "vnetSubnetReference": subnet, "availabilityZones": []}],
        "identityProfile": {"kubeletReference": {"clientIdFromConfig": {"name": "ids", "key": "client"}}},
        "servicePrincipalProfile": {"secret": {"name": "login", "key": "password"}},
        "tags": {"costReference": "7"},
        "unheardOf": {"enabled": false, "vaultReferences": [{"armId": GROUP}], "unset": null},
    });
    let inputs = Inputs {
        ids: [(
            ObjectKey::new("network.azure.com", "VirtualNetworksSubnet", "nodes"),
            id(NETWORK),
        )]
        .into(),
        secrets: [("login".to_owned(), data(&[("password", "hunter2")]))].into(),
        config_maps: [("ids".to_owned(), data(&[("client", "1234")]))].into(),
        roles: BTreeMap::new(),
    };
    (resource("ManagedCluster", GROUP, spec), inputs)
}

#[test]
fn inputs_are_put_in_place_at_any_depth() {
    let (cluster, inputs) = cluster_with_inputs();
    let desired = cluster.desired(SUBSCRIPTION, &inputs).unwrap();
    assert_eq!(desired.api_version, "2023-02-01");
    assert_eq!(desired.depends_on, [id(GROUP), id(NETWORK)]);
    assert_eq!(
        desired.secrets,
        ["/properties/servicePrincipalProfile/secret"]
    );
    assert_eq!(
        desired.body,
        json!({
            "name": "fern",
            "location": "westeurope",
            "identity": {"userAssignedIdentities": {GROUP: {}}},
            "tags": {"costReference": "7"},
            "properties": {
                "agentPoolProfiles": [
                    {"name": "a", "vnetSubnetID": NETWORK, "tags": {}, "nodeLabels": {}, "nodeTaints": []},
                ],
                "identityProfile": {"kubeletReference": {"clientId": "1234"}},
                "servicePrincipalProfile": {"secret": "hunter2"},
                "unheardOf": {"enabled": false, "vaultIds": [GROUP]},
            },
        })
    );
    assert!(!format!("{desired:?} {inputs:?}").contains("hunter2"));
}

#[test]
fn needs_name_exactly_what_the_body_takes() {
    let (cluster, inputs) = cluster_with_inputs();
    let expected = Needs {
        references: inputs.ids.into_keys().collect(),
        secrets: inputs.secrets.into_keys().collect(),
        config_maps: inputs.config_maps.into_keys().collect(),
        ..Needs::default()
    };
    assert_eq!(cluster.needs().unwrap(), expected);
}

#[test]
fn a_missing_input_gives_its_reason_and_its_field() {
    let without = |remove: fn(&mut Inputs)| {
        let (cluster, mut inputs) = cluster_with_inputs();
        remove(&mut inputs);
        let failure = cluster.desired(SUBSCRIPTION, &inputs).unwrap_err();
        assert_eq!(failure.severity, Severity::Warning);
        format!("{} {}", failure.reason, failure.fault.field)
    };
    assert_eq!(
        without(|i| i.ids.clear()),
        "ReferenceNotFound spec.agentPoolProfiles[0].vnetSubnetReference"
    );
    assert_eq!(
        without(|i| i.secrets.values_mut().for_each(Data::clear)),
        "SecretNotFound spec.servicePrincipalProfile.secret"
    );
    assert_eq!(
        without(|i| i.config_maps.clear()),
        "ConfigMapNotFound spec.identityProfile.kubeletReference.clientIdFromConfig"
    );
}

#[test]
fn an_id_needs_only_an_owner_in_the_right_subscription() {
    let subnet = try_read("VirtualNetworksSubnet", json!({"name": "n"}), json!({})).unwrap();
    assert_eq!(
        subnet.id("S", Some(&id(NETWORK))),
        Ok(id(&format!("{NETWORK}/subnets/fern")))
    );
    assert_eq!(
        subnet.id("s", None).unwrap_err().reason,
        Reason::WaitingForOwner
    );
    assert_eq!(
        subnet.id("other", Some(&id(NETWORK))).unwrap_err().severity,
        Severity::Error
    );

    let by_id = resource("VirtualNetworksSubnet", NETWORK, json!({}));
    assert_eq!(
        by_id.id("other", None).unwrap_err().reason,
        Reason::SubscriptionMismatch
    );

    let misplaced = try_read("VirtualNetworksSubnet", json!({"armId": GROUP}), json!({}));
    assert_eq!(misplaced.unwrap_err().fault.field, "spec.owner.armId");

    let escaping = resource("VirtualNetwork", GROUP, json!({"azureName": "../other"}));
    assert_eq!(
        escaping.id("s", None).unwrap_err().fault.field,
        "spec.azureName"
    );
}

#[test]
fn empty_values_are_sent_only_where_they_clear_something() {
    let pool = |spec| body(&resource("ManagedClustersAgentPool", CLUSTER, spec));
    assert_eq!(
        pool(json!({"count": 0, "tags": {"a": "b"}}))["properties"],
        json!({"count": 0, "tags": {"a": "b"}, "nodeLabels": {}, "nodeTaints": []})
    );
    assert_eq!(pool(json!({})), json!({"name": "fern"}));
    let network = resource(
        "VirtualNetwork",
        GROUP,
        json!({"tags": {}, "ipAllocations": []}),
    );
    assert_eq!(body(&network), json!({"name": "fern"}));
}

#[test]
fn items_that_are_resources_are_nested_and_lifted_again() {
    let subnet = resource(
        "VirtualNetworksSubnet",
        NETWORK,
        json!({
            "delegations": [{"name": "d", "serviceName": "x"}],
            "ipamPoolPrefixAllocations": [{"reference": {"armId": GROUP}, "numberOfIpAddresses": "8"}],
        }),
    );
    let sent = body(&subnet);
    assert_eq!(
        sent["properties"],
        json!({
            "delegations": [{"name": "d", "properties": {"serviceName": "x"}}],
            "ipamPoolPrefixAllocations": [{"pool": {"id": GROUP}, "numberOfIpAddresses": "8"}],
        })
    );
    assert_eq!(
        subnet.status(&sent),
        json!({
            "name": "fern",
            "delegations": [{"name": "d", "serviceName": "x"}],
            "ipamPoolPrefixAllocations": [{"id": GROUP, "numberOfIpAddresses": "8"}],
        })
    );
}

#[test]
fn a_built_in_role_is_found_by_name_in_any_case() {
    let spec = json!({"roleDefinitionReference": {"wellKnownName": "READER"}});
    let assignment = resource("RoleAssignment", NETWORK, spec);
    assert_eq!(
        assignment.needs().unwrap().roles,
        ["reader".to_owned()].into()
    );
    let roles = built_in_roles(&[
        json!({"name": "1", "properties": {"roleName": "Reader", "type": "BuiltInRole"}}),
        json!({"name": "2", "properties": {"roleName": "reader", "type": "CustomRole"}}),
    ]);
    let desired = assignment
        .desired(
            "s",
            &Inputs {
                roles,
                ..Inputs::default()
            },
        )
        .unwrap();
    assert_eq!(
        desired.body["properties"]["roleDefinitionId"],
        "/subscriptions/s/providers/Microsoft.Authorization/roleDefinitions/1"
    );
}

#[test]
fn protected_settings_reach_azure_and_nothing_else() {
    let extension = resource(
        "Extension",
        CLUSTER,
        json!({"configurationProtectedSettings": {"name": "all"}}),
    );
    let secrets = [("all".to_owned(), data(&[("a/b", "hunter2")]))].into();
    let desired = extension
        .desired(
            "s",
            &Inputs {
                secrets,
                ..Inputs::default()
            },
        )
        .unwrap();
    let settings = |body: &Value| body["properties"]["configurationProtectedSettings"].clone();
    assert_eq!(settings(&desired.body), json!({"a/b": "hunter2"}));
    assert_eq!(settings(&desired.masked_body()), json!({"a/b": MASK}));
    assert_eq!(extension.status(&desired.body), json!({"name": "fern"}));
}

#[test]
fn a_status_is_flat_and_holds_only_the_ids_of_other_resources() {
    let pool = resource("ManagedClustersAgentPool", CLUSTER, json!({}));
    let answer = json!({"type": "agentPools", "properties": {
        "type": "VirtualMachines",
        "peer": {"id": "x", "properties": {"large": true}},
        "tags": {"serverAppSecret": "a tag"},
        "aadProfile": {"serverAppSecret": "hunter2", "unset": null},
        "windowsProfile": {"adminPassword": "hunter2"},
    }});
    assert_eq!(
        pool.status(&answer),
        json!({
            "type": "agentPools",
            "properties_type": "VirtualMachines",
            "peer": {"id": "x"},
            "tags": {"serverAppSecret": "a tag"},
            "aadProfile": {},
            "windowsProfile": {},
        })
    );
    let answer = json!({"properties": {"provisioningState": "Succeeded"}});
    assert_eq!(
        resource("ResourceGroup", "", json!({})).status(&answer),
        answer
    );
}

#[test]
fn a_status_spells_values_as_the_api_description_does() {
    let network = |sku, pools| json!({"networkProfile": {"loadBalancerSku": sku, "loadBalancerProfile": {"backendPoolType": pools}}});
    let answer = json!({"properties": network("Standard", "nodeIPConfiguration")});
    assert_eq!(
        resource("ManagedCluster", GROUP, json!({})).status(&answer),
        network("standard", "NodeIPConfiguration")
    );
}

#[test]
fn a_very_large_answer_gives_a_small_status() {
    let users = vec![json!({"id": NETWORK.repeat(3)}); 15_000];
    let answer = json!({"id": "x", "properties": {"addressPrefix": "10.0.0.0/16", "ipConfigurations": users}});
    let status = resource("VirtualNetworksSubnet", NETWORK, json!({})).status(&answer);
    assert_eq!(status, json!({"id": "x", "addressPrefix": "10.0.0.0/16"}));

    let pools = vec![json!({"name": "a", "vnetSubnetID": NETWORK.repeat(20)}); 100];
    let answer = json!({"properties": {"agentPoolProfiles": pools}});
    let status = resource("ManagedCluster", GROUP, json!({})).status(&answer);
    assert_eq!(
        status["agentPoolProfiles"],
        json!(vec![json!({"name": "a"}); 100])
    );
}

#[test]
fn a_private_endpoint_waits_for_approval() {
    let check = |status| {
        let connection =
            json!({"properties": {"privateLinkServiceConnectionState": {"status": status}}});
        let answer = json!({"properties": {"manualPrivateLinkServiceConnections": [connection]}});
        resource("PrivateEndpoint", GROUP, json!({}))
            .post_check(&answer)
            .map_err(|f| f.reason)
    };
    assert_eq!(check("Pending"), Err(Reason::PostReconciliationFailure));
    assert_eq!(check("Approved"), Ok(()));
}

#[test]
fn exports_to_one_name_share_an_object() {
    let cluster = resource(
        "ManagedCluster",
        GROUP,
        json!({"operatorSpec": {
            "secrets": {"adminCredentials": {"name": "access", "key": "admin"}},
            "secretExpressions": [{"name": "access", "key": "user", "value": "secret.userCredentials"}],
            "configMaps": {
                "oidcIssuerProfile": {"name": "facts", "key": "issuer"},
                "principalId": {"name": "facts", "key": "absent"},
            },
            "configMapExpressions": [{"name": "facts", "value": "{'name': self.metadata.name}"}],
        }}),
    );
    let status = json!({"oidcIssuerProfile": {"issuerURL": "https://issuer"}});
    let reads = [
        Read::Action("listClusterAdminCredential"),
        Read::Action("listClusterUserCredential"),
    ];
    assert_eq!(cluster.export_reads(&status), reads.clone().into());

    let answers = ["YQ==", "dQ=="].map(|value| json!({"kubeconfigs": [{"value": value}]}));
    let exported = |store, name: &str, pairs| Exported {
        store,
        name: name.to_owned(),
        data: data(pairs),
    };
    assert_eq!(
        cluster
            .exports(&status, &reads.into_iter().zip(answers).collect())
            .unwrap(),
        [
            exported(Store::Secret, "access", &[("admin", "a"), ("user", "u")]),
            exported(
                Store::ConfigMap,
                "facts",
                &[("issuer", "https://issuer"), ("name", "fern")]
            ),
        ]
    );
}

#[test]
fn an_endpoints_address_is_read_from_its_interface() {
    let exports = json!({"configMaps": {"primaryNicPrivateIpAddress": {"name": "n", "key": "ip"}}});
    let endpoint = resource("PrivateEndpoint", GROUP, json!({"operatorSpec": exports}));
    let status = json!({"networkInterfaces": [{"id": NETWORK}]});
    assert_eq!(
        endpoint.export_reads(&status),
        [Read::Get(id(NETWORK))].into()
    );
    let interface = json!({"properties": {"ipConfigurations": [{"properties": {"privateIPAddress": "10.0.0.4"}}]}});
    let exported = endpoint
        .exports(&status, &[(Read::Get(id(NETWORK)), interface)].into())
        .unwrap();
    assert_eq!(exported[0].data, data(&[("ip", "10.0.0.4")]));
}

#[test]
fn an_expression_that_cannot_be_written_is_the_users_to_mend() {
    for (expressions, field) in [
        (json!([{"name": "n", "value": "'text'"}]), "[0].key"),
        (
            json!([{"name": "n", "key": "k", "value": "{'a': 'b'}"}]),
            "[0].key",
        ),
        (
            json!([{"name": "n", "key": "k", "value": "''"}]),
            "[0].value",
        ),
        (
            json!([{"name": "n", "key": "k", "value": "self.status.id"}]),
            "[0].value",
        ),
        (
            json!([{"name": "n", "key": "a", "value": "'b'"}, {"name": "n", "value": "{'a': 'b'}"}]),
            "[1]",
        ),
    ] {
        let spec = json!({"operatorSpec": {"configMapExpressions": expressions}});
        let failure = resource("ResourceGroup", "", spec)
            .exports(&json!({}), &BTreeMap::new())
            .unwrap_err();
        assert_eq!(
            failure.reason,
            Reason::FailedWritingAdditionalKubernetesObjects
        );
        assert_eq!(
            failure.fault.field,
            format!("spec.operatorSpec.configMapExpressions{field}")
        );
    }
}

fn credential(extra: &[(&str, &str)]) -> Data {
    let ids = [
        ("AZURE_SUBSCRIPTION_ID", "s\n"),
        ("AZURE_TENANT_ID", "t"),
        ("AZURE_CLIENT_ID", "c"),
    ];
    data(&[&ids, extra].concat())
}

#[test]
fn the_first_key_present_decides_the_login() {
    let login = |extra| Credential::scoped(&credential(extra)).unwrap().login;
    assert_eq!(login(&[]), Login::WorkloadIdentity);
    assert_eq!(
        login(&[("AUTH_MODE", "podidentity")]),
        Login::ManagedIdentity
    );
    assert_eq!(
        login(&[("AUTH_MODE", "podidentity"), ("AZURE_CLIENT_SECRET", "x")]),
        Login::ClientSecret("x".into())
    );
    assert_eq!(
        login(&[
            ("AZURE_CLIENT_CERTIFICATE", "x"),
            ("AZURE_CLIENT_CERTIFICATE_PASSWORD", "")
        ]),
        Login::Certificate {
            data: "x".into(),
            password: None
        }
    );
    assert_eq!(
        login(&[("AZURE_USER_ASSIGNED_IDENTITY_CREDENTIALS", "/x")]),
        Login::CredentialsFile("/x".into())
    );
    let global = Credential::global(&credential(&[("AZURE_CLIENT_SECRET", "")])).unwrap();
    assert_eq!(
        (global.subscription_id.as_str(), global.login),
        ("s", Login::WorkloadIdentity)
    );
}

#[test]
fn a_faulty_credential_names_the_key() {
    for (entry, key) in [
        (("AZURE_TENANT_ID", ""), "AZURE_TENANT_ID"),
        (("AZURE_CLIENT_SECRET", ""), "AZURE_CLIENT_SECRET"),
        (("AUTH_MODE", "hunter2"), "AUTH_MODE"),
        (
            ("AZURE_AUTHORITY_HOST", "https://login"),
            "AZURE_RESOURCE_MANAGER_ENDPOINT",
        ),
    ] {
        assert_eq!(
            Credential::scoped(&credential(&[entry])).unwrap_err().key,
            key
        );
    }
}

#[test]
fn a_secret_stays_masked_when_its_item_is_nested() {
    let (_, inputs) = cluster_with_inputs();
    let item = json!({"name": "a", "configurationProtectedSettings": {"name": "login"}});
    let subnet = resource(
        "VirtualNetworksSubnet",
        NETWORK,
        json!({"delegations": [item]}),
    );
    let masked = subnet.desired(SUBSCRIPTION, &inputs).unwrap().masked_body();
    assert_eq!(
        masked["properties"]["delegations"][0]["properties"],
        json!({"configurationProtectedSettings": {"password": MASK}})
    );
}
