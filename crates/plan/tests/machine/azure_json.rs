//! The cloud provider's configuration.

use capz_arm_types::Secret;
use capz_plan::kinds::self_managed::azure_json::{Inputs, data};

use super::*;

fn file(world: &World, user_client_id: Option<&str>) -> Value {
    let data = data(&Inputs {
        network: &world.network(),
        identity: &parse(&world.0["machine"]["spec"]).unwrap(),
        tenant_id: "tenant",
        client_id: "client",
        client_secret: Some(&Secret::new("hu\"sh\n")),
        user_client_id,
        has_pools: true,
    });
    let text = |key: &str| data[key].expose_str().unwrap();
    assert_eq!(text("control-plane-azure.json"), text("azure.json"));
    assert_eq!(text("worker-node-azure.json"), text("azure.json"));
    assert!(text("azure.json").starts_with("{\n    \""));
    serde_json::from_str(text("azure.json")).unwrap()
}

#[test]
fn it_describes_the_first_subnet_for_nodes() {
    let expected = yaml(
        r#"{cloud: AzurePublicCloud, tenantId: tenant, subscriptionId: sub, aadClientId: client, aadClientSecret: 'hu"sh',
            resourceGroup: fern, securityGroupName: fern-node-nsg, securityGroupResourceGroup: fern, location: westeurope,
            vmType: vmss, vnetName: fern-vnet, vnetResourceGroup: fern, subnetName: fern-node-subnet,
            routeTableName: fern-node-routetable, loadBalancerSku: Standard, loadBalancerName: '',
            maximumLoadBalancerRuleCount: 250, useManagedIdentityExtension: false, useInstanceMetadata: true,
            enableVmssFlexNodes: true}"#,
    );
    assert_eq!(file(&World::plain(), None), expected);
}

#[test]
fn nodes_with_an_identity_get_no_secret() {
    let id = "@/Microsoft.ManagedIdentity/userAssignedIdentities/nodes";
    let user =
        format!("identity: UserAssigned, userAssignedIdentities: [{{providerID: 'azure://{id}'}}]");
    for (spec, client, expected) in [
        ("identity: SystemAssigned", None, "null"),
        (&user, Some("its-client"), "its-client"),
        (&user, None, &format!("'{id}'")),
    ] {
        let expected = yaml(&format!(
            "{{aadClientId: null, aadClientSecret: null, useManagedIdentityExtension: true, userAssignedIdentityID: {expected}}}"
        ));
        assert_holds(&file(&World::plain().spec(spec), client), &expected, spec);
    }
}

#[test]
fn the_clusters_settings_are_passed_on() {
    let world = World::plain().with(
        "cluster:
           spec:
             extendedLocation: {name: edge, type: EdgeZone}
             networkSpec:
               nodeOutboundLB: {}
               vnet: {resourceGroup: net, tags: {sigs.k8s.io_cluster-api-provider-azure_cluster_fern: owned}}
             cloudProviderConfigOverrides:
               backOffs: {cloudProviderBackoff: true, cloudProviderBackoffExponent: 1200m}
               rateLimits:
                 - {name: defaultRateLimit, config: {cloudProviderRateLimit: true, cloudProviderRateLimitQPS: '1.5'}}
                 - {name: diskRateLimit, config: {cloudProviderRateLimitBucket: 5, cloudProviderRateLimitQPSWrite: 500m}}",
    );
    let expected = yaml(
        "{extendedLocationType: EdgeZone, extendedLocationName: edge, loadBalancerName: fern, vnetResourceGroup: net,
          routeTableResourceGroup: net, cloudProviderBackoff: true, cloudProviderBackoffExponent: 1.2,
          cloudProviderBackoffJitter: null, cloudProviderRateLimit: true, cloudProviderRateLimitQPS: 1.5,
          diskRateLimit: {cloudProviderRateLimitBucket: 5, cloudProviderRateLimitQPSWrite: 0.5}}",
    );
    assert_holds(&file(&world, None), &expected, "azure.json");
    let borrowed = world.with("cluster: {spec: {networkSpec: {vnet: {tags: null}}}}");
    assert_eq!(
        file(&borrowed, None)["routeTableResourceGroup"],
        Value::Null
    );
}
