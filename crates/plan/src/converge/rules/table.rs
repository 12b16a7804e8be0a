//! One row for each Azure type that departs from the general rules.
//!
//! The read-only lists follow the models of Microsoft's SDK. A field that is missing from them is
//! merely sent back as it came, which Azure ignores.

use serde_json::{Value, json};

use super::{GENERAL, Locking, Rules, aks, defaults};
use crate::json::items_mut;
use crate::takeover::keep_open_ssh;

pub(super) const RULES: &[Rules] = &[
    Rules {
        arm_type: "Microsoft.Network/virtualNetworks",
        // The subnets are sent back, or Azure would delete them. Peerings survive being left out.
        read_only: &[
            "addressSpace.ipamPoolPrefixAllocations.*.allocatedAddressPrefixes",
            "bgpCommunities.regionalCommunity",
            "defaultPublicNatGateway",
            "flowLogs",
            "virtualNetworkPeerings",
        ],
        finish: |write, _, _| {
            let subnets = items_mut(write.body.pointer_mut("/properties/subnets"));
            subnets.for_each(|subnet| super::remove_properties(subnet, SUBNET_READ_ONLY));
        },
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/virtualNetworks/subnets",
        read_only: SUBNET_READ_ONLY,
        locking: Locking::ParentAndSiblings,
        align: align_address_prefixes,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/networkSecurityGroups",
        read_only: &[
            "defaultSecurityRules",
            "flowLogs",
            "networkInterfaces",
            "subnets",
        ],
        // The cloud provider adds a rule for each Service.
        shared_lists: &["properties.securityRules"],
        replaced_whole: &["properties.securityRules.*"],
        align: keep_open_ssh,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/loadBalancers",
        read_only: &[
            "backendAddressPools.*.properties.backendIPConfigurations",
            "backendAddressPools.*.properties.inboundNatRules",
            "backendAddressPools.*.properties.loadBalancingRules",
            "backendAddressPools.*.properties.outboundRule",
            "backendAddressPools.*.properties.outboundRules",
            "frontendIPConfigurations.*.properties.inboundNatPools",
            "frontendIPConfigurations.*.properties.inboundNatRules",
            "frontendIPConfigurations.*.properties.loadBalancingRules",
            "frontendIPConfigurations.*.properties.outboundRules",
            "inboundNatRules.*.properties.backendIPConfiguration",
            "probes.*.properties.loadBalancingRules",
            // Azure returns these, but its API has no such fields.
            "inboundNatRules.*.properties.allowBackendPortConflict",
            "inboundNatRules.*.properties.enableDestinationServiceEndpoint",
            "loadBalancingRules.*.properties.allowBackendPortConflict",
            "loadBalancingRules.*.properties.enableDestinationServiceEndpoint",
        ],
        // The cloud provider adds entries for each Service.
        shared_lists: &[
            "properties.backendAddressPools",
            "properties.frontendIPConfigurations",
            "properties.loadBalancingRules",
            "properties.outboundRules",
            "properties.probes",
        ],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/virtualNetworks/virtualNetworkPeerings",
        read_only: &["remoteVirtualNetworkEncryption"],
        locking: Locking::ParentAndSiblings,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/bastionHosts",
        // Azure returns a name that it generates itself.
        write_only: &["properties.dnsName"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/privateDnsZones",
        read_only: &[
            "internalId",
            "maxNumberOfRecordSets",
            "maxNumberOfVirtualNetworkLinks",
            "maxNumberOfVirtualNetworkLinksWithRegistration",
            "numberOfRecordSets",
            "numberOfVirtualNetworkLinks",
            "numberOfVirtualNetworkLinksWithRegistration",
        ],
        honours_if_none_match: true,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/privateDnsZones/virtualNetworkLinks",
        read_only: &["virtualNetworkLinkState"],
        honours_if_none_match: true,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/privateDnsZones/A",
        ..DNS_RECORD
    },
    Rules {
        arm_type: "Microsoft.Network/privateDnsZones/AAAA",
        ..DNS_RECORD
    },
    Rules {
        arm_type: "Microsoft.Network/routeTables",
        read_only: &["routes.*.properties.hasBgpOverride", "subnets"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/publicIPAddresses",
        read_only: &["ipConfiguration", "upgradedToV2"],
        // Azure derives the FQDN from the domain name label.
        write_only: &["properties.dnsSettings.fqdn"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/networkInterfaces",
        read_only: &["macAddress", "primary", "virtualMachine"],
        // The cloud provider adds nodes to the pools of its own load balancers.
        shared_lists: &[
            "properties.ipConfigurations",
            "properties.ipConfigurations.*.properties.loadBalancerBackendAddressPools",
        ],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/loadBalancers/inboundNatRules",
        read_only: &[
            "allowBackendPortConflict",
            "backendIPConfiguration",
            "enableDestinationServiceEndpoint",
        ],
        locking: Locking::ParentAndSiblings,
        parent_check: Some(|rule, balancer| {
            let port = |rule: &Value| rule["properties"]["frontendPort"].clone();
            let mut others = balancer["properties"]["inboundNatRules"].as_array()?.iter();
            let conflict =
                others.find(|other| port(other) == port(rule) && other["name"] != rule["name"]);
            conflict.map(|_| format!("port {} has just been taken", port(rule)))
        }),
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Compute/virtualMachines",
        read_only: &[
            "instanceView",
            "storageProfile.imageReference.exactVersion",
            "timeCreated",
            "vmId",
        ],
        honours_if_none_match: true,
        // A graceful shutdown takes minutes, and the node has been drained.
        deletion_query: &[("forceDeletion", "true")],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Compute/virtualMachines/extensions",
        locking: Locking::ParentAndSiblings,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/natGateways",
        read_only: &["subnets", "type"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/privateEndpoints",
        read_only: &["networkInterfaces"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Network/privateLinkServices",
        read_only: &["alias", "networkInterfaces", "privateEndpointConnections"],
        ..GENERAL
    },
    super::scale_set::RULES,
    Rules {
        arm_type: "Microsoft.ContainerService/managedClusters",
        read_only: &[
            "addonProfiles.*.identity",
            "agentPoolProfiles.*.currentOrchestratorVersion",
            "agentPoolProfiles.*.nodeImageVersion",
            "agentPoolProfiles.*.status",
            "azurePortalFQDN",
            "currentKubernetesVersion",
            "fqdn",
            "ingressProfile.webAppRouting.identity",
            "maxAgentPools",
            "networkProfile.loadBalancerProfile.effectiveOutboundIPs",
            "networkProfile.natGatewayProfile.effectiveOutboundIPs",
            "oidcIssuerProfile.issuerURL",
            "podIdentityProfile.userAssignedIdentities.*.provisioningInfo",
            "powerState",
            "privateFQDN",
            "privateLinkResources.*.privateLinkServiceID",
            "resourceUID",
            "status",
        ],
        shared_maps: &[
            "properties.addonProfiles",
            "properties.apiServerAccessProfile",
        ],
        shared_lists: &["properties.agentPoolProfiles.*.nodeTaints"],
        replaced_whole: &[
            "identity",
            "properties.identityProfile.*",
            "properties.networkProfile.loadBalancerProfile",
            "properties.servicePrincipalProfile",
            "sku",
        ],
        keeps_omitted: true,
        defaults: defaults::CLUSTER,
        honours_if_none_match: true,
        align: aks::align_cluster,
        finish: aks::finish_cluster,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.ContainerService/managedClusters/agentPools",
        read_only: &[
            "currentOrchestratorVersion",
            "localDNSProfile.state",
            "nodeImageVersion",
            "status",
        ],
        // AKS taints Spot pools itself.
        shared_lists: &["properties.nodeTaints"],
        replaced_whole: &["properties.virtualMachinesProfile"],
        switches: &["enableAutoScaling"],
        keeps_omitted: true,
        defaults: defaults::POOL,
        honours_if_none_match: true,
        locking: Locking::Parent,
        parent_check: Some(aks::cluster_admits_pool),
        align: aks::align_pool,
        finish: aks::finish_pool,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.ContainerService/managedClusters/maintenanceConfigurations",
        replaced_whole: &["properties.maintenanceWindow.schedule"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.ContainerService/fleets",
        read_only: &[
            "hubProfile.fqdn",
            "hubProfile.kubernetesVersion",
            "hubProfile.portalFqdn",
            "status",
        ],
        honours_if_none_match: true,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.ContainerService/fleets/members",
        read_only: &["status"],
        honours_if_none_match: true,
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.KubernetesConfiguration/extensions",
        read_only: &[
            "aksAssignedIdentity.principalId",
            "aksAssignedIdentity.tenantId",
            // Returned with empty values, which must not be written back.
            "configurationProtectedSettings",
            "currentVersion",
            "customLocationSettings",
            "errorInfo",
            "isSystemExtension",
            "packageUri",
            "statuses",
        ],
        write_only: &["identity"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.ManagedIdentity/userAssignedIdentities",
        read_only: &["clientId", "principalId", "tenantId"],
        ..GENERAL
    },
    Rules {
        arm_type: "Microsoft.Authorization/roleAssignments",
        read_only: &["createdBy", "createdOn", "scope", "updatedBy", "updatedOn"],
        ..GENERAL
    },
];

const DNS_RECORD: Rules = Rules {
    read_only: &["fqdn", "isAutoRegistered"],
    honours_if_none_match: true,
    ..GENERAL
};

const SUBNET_READ_ONLY: &[&str] = &[
    "delegations.*.properties.actions",
    "ipConfigurationProfiles",
    "ipConfigurations",
    "ipamPoolPrefixAllocations.*.allocatedAddressPrefixes",
    "privateEndpoints",
    "purpose",
    "resourceNavigationLinks",
    "serviceAssociationLinks",
];

/// A subnet's range can be written as one prefix, as a list, or both; Azure returns one form.
/// Restates the observed range in the forms that are desired.
fn align_address_prefixes(desired: &mut Value, observed: &mut Value) {
    const FORMS: [&str; 2] = ["addressPrefix", "addressPrefixes"];
    let wanted = FORMS.map(|form| desired["properties"].get(form).is_some());
    let Some(Value::Object(live)) = observed.get_mut("properties") else {
        return;
    };
    if wanted == [false, false] {
        return;
    }
    let [one, list] = FORMS.map(|form| live.remove(form));
    let list = list
        .filter(|list| list.get(0).is_some())
        .or_else(|| Some(json!([one.as_ref()?])));
    let one = one.or_else(|| list.as_ref()?.get(0).cloned());
    for ((form, wanted), value) in FORMS.into_iter().zip(wanted).zip([one, list]) {
        if let Some(value) = value.filter(|_| wanted) {
            live.insert(form.to_owned(), value);
        }
    }
}
