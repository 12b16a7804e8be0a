//! The table of ASO kinds. A kind's CRD, conversion and validation are derived from its row.

use capz_json::text;
use serde_json::Value;

use self::Source::{InterfaceAddress, Kubeconfig, Status};
use crate::Fault;

/// An ASO kind. Each object represents one Azure resource.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub name: &'static str,
    /// The API group in full, such as `network.azure.com`.
    pub group: &'static str,
    pub plural: &'static str,
    pub arm_type: &'static str,
    pub owner: Owner,
    /// Oldest first. ASO has begun to leave `1api` out of the names, so one version of Azure's API may
    /// have two. Each also has a storage version, named with the suffix `storage`.
    pub versions: &'static [&'static str],
    /// The version whose storage version is kept in etcd.
    pub stored: &'static str,
    /// The keys of `spec` that must be set, besides `owner`.
    pub required: &'static [&'static str],
    /// What `spec.operatorSpec.secrets` and `.configMaps` can ask for.
    pub exports: &'static [Export],
}

/// The parent of a resource in Azure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Subscription,
    ResourceGroup,
    /// A resource of this kind, in the same API group.
    Parent(&'static str),
    /// Any resource: ARM calls this an extension resource.
    Any,
}

/// A value that the operator can copy into a Secret or a ConfigMap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export {
    pub store: Store,
    /// The key under `spec.operatorSpec.secrets` or `.configMaps`.
    pub field: &'static str,
    pub source: Source,
}

/// The two kinds of object that hold keyed values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Store {
    Secret,
    ConfigMap,
}

/// Where an exported value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The object's status, at this JSON pointer.
    Status(&'static str),
    /// The first kubeconfig in the answer to this POST action.
    Kubeconfig(&'static str),
    Subscription,
    /// The private address of the resource's first network interface.
    InterfaceAddress,
}

const RESOURCES: &str = "resources.azure.com";
const NETWORK: &str = "network.azure.com";
const CONTAINER_SERVICE: &str = "containerservice.azure.com";
const MANAGED_IDENTITY: &str = "managedidentity.azure.com";

const NETWORK_SINCE_2020: &[&str] = &["v1api20201101", "v1api20240301", "v20250301"];
const NETWORK_SINCE_2022: &[&str] = &["v1api20220701", "v1api20240301", "v20250301"];
// ASO has dropped the versions before 2024-09, but objects that CAPZ 1.17 to 1.24 wrote name them.
const AKS_SINCE_2023: &[&str] = &[
    "v1api20230201",
    "v1api20231001",
    "v1api20231102preview",
    "v1api20240402preview",
    "v1api20240901",
    "v20240901",
    "v1api20250801",
    "v20250801",
    "v20251002preview",
    "v20260301",
    "v20260501",
];
const AKS_SINCE_2024: &[&str] = AKS_SINCE_2023.split_at(4).1;
const FLEET: &[&str] = &["v1api20230315preview", "v1api20250301", "v20250301"];

/// The `apiVersion` of the cluster and the pools that an AzureManagedControlPlane generates.
pub const fn aks_api(has_preview_features: bool) -> &'static str {
    match has_preview_features {
        true => "containerservice.azure.com/v20251002preview",
        false => "containerservice.azure.com/v1api20250801",
    }
}

/// What most kinds of the network group have in common.
const NETWORK_DEFAULTS: Kind = Kind {
    name: "",
    group: NETWORK,
    plural: "",
    arm_type: "",
    owner: Owner::ResourceGroup,
    versions: NETWORK_SINCE_2020,
    stored: "v20250301",
    required: &[],
    exports: &[],
};

/// Every kind that the built-in service operator serves.
pub static KINDS: &[Kind] = &[
    Kind {
        name: "ResourceGroup",
        group: RESOURCES,
        plural: "resourcegroups",
        arm_type: "Microsoft.Resources/resourceGroups",
        owner: Owner::Subscription,
        versions: &["v1api20200601"],
        stored: "v1api20200601",
        required: &["location"],
        exports: &[],
    },
    Kind {
        name: "VirtualNetwork",
        plural: "virtualnetworks",
        arm_type: "Microsoft.Network/virtualNetworks",
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "VirtualNetworksSubnet",
        plural: "virtualnetworkssubnets",
        arm_type: "Microsoft.Network/virtualNetworks/subnets",
        owner: Owner::Parent("VirtualNetwork"),
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "NatGateway",
        plural: "natgateways",
        arm_type: "Microsoft.Network/natGateways",
        versions: NETWORK_SINCE_2022,
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "BastionHost",
        plural: "bastionhosts",
        arm_type: "Microsoft.Network/bastionHosts",
        versions: NETWORK_SINCE_2022,
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "PrivateEndpoint",
        plural: "privateendpoints",
        arm_type: "Microsoft.Network/privateEndpoints",
        versions: NETWORK_SINCE_2022,
        exports: &[config("primaryNicPrivateIpAddress", InterfaceAddress)],
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "PrivateLinkService",
        plural: "privatelinkservices",
        arm_type: "Microsoft.Network/privateLinkServices",
        versions: NETWORK_SINCE_2022,
        exports: &[config("alias", Status("/alias"))],
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "NetworkSecurityGroup",
        plural: "networksecuritygroups",
        arm_type: "Microsoft.Network/networkSecurityGroups",
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "RouteTable",
        plural: "routetables",
        arm_type: "Microsoft.Network/routeTables",
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "PublicIPAddress",
        plural: "publicipaddresses",
        arm_type: "Microsoft.Network/publicIPAddresses",
        ..NETWORK_DEFAULTS
    },
    Kind {
        name: "ManagedCluster",
        group: CONTAINER_SERVICE,
        plural: "managedclusters",
        arm_type: "Microsoft.ContainerService/managedClusters",
        owner: Owner::ResourceGroup,
        versions: AKS_SINCE_2023,
        stored: "v1api20250801",
        required: &["location"],
        exports: &[
            secret("adminCredentials", Kubeconfig("listClusterAdminCredential")),
            secret("userCredentials", Kubeconfig("listClusterUserCredential")),
            config("oidcIssuerProfile", Status("/oidcIssuerProfile/issuerURL")),
            config("principalId", Status("/identity/principalId")),
        ],
    },
    Kind {
        name: "ManagedClustersAgentPool",
        group: CONTAINER_SERVICE,
        plural: "managedclustersagentpools",
        arm_type: "Microsoft.ContainerService/managedClusters/agentPools",
        owner: Owner::Parent("ManagedCluster"),
        versions: AKS_SINCE_2023,
        stored: "v1api20250801",
        required: &[],
        exports: &[],
    },
    Kind {
        name: "MaintenanceConfiguration",
        group: CONTAINER_SERVICE,
        plural: "maintenanceconfigurations",
        arm_type: "Microsoft.ContainerService/managedClusters/maintenanceConfigurations",
        owner: Owner::Parent("ManagedCluster"),
        versions: AKS_SINCE_2024,
        stored: "v1api20250801",
        required: &[],
        exports: &[],
    },
    Kind {
        name: "TrustedAccessRoleBinding",
        group: CONTAINER_SERVICE,
        plural: "trustedaccessrolebindings",
        arm_type: "Microsoft.ContainerService/managedClusters/trustedAccessRoleBindings",
        owner: Owner::Parent("ManagedCluster"),
        versions: AKS_SINCE_2024,
        stored: "v1api20250801",
        required: &["roles", "sourceResourceReference"],
        exports: &[],
    },
    Kind {
        name: "Fleet",
        group: CONTAINER_SERVICE,
        plural: "fleets",
        arm_type: "Microsoft.ContainerService/fleets",
        owner: Owner::ResourceGroup,
        versions: FLEET,
        stored: "v1api20250301",
        required: &["location"],
        exports: &[secret("userCredentials", Kubeconfig("listCredentials"))],
    },
    Kind {
        name: "FleetsMember",
        group: CONTAINER_SERVICE,
        plural: "fleetsmembers",
        arm_type: "Microsoft.ContainerService/fleets/members",
        owner: Owner::Parent("Fleet"),
        versions: FLEET,
        stored: "v1api20250301",
        required: &["clusterResourceReference"],
        exports: &[],
    },
    Kind {
        name: "Extension",
        group: "kubernetesconfiguration.azure.com",
        plural: "extensions",
        arm_type: "Microsoft.KubernetesConfiguration/extensions",
        owner: Owner::Any,
        versions: &["v1api20230501", "v1api20241101"],
        stored: "v1api20241101",
        required: &[],
        exports: &[config(
            "principalId",
            Status("/aksAssignedIdentity/principalId"),
        )],
    },
    Kind {
        name: "UserAssignedIdentity",
        group: MANAGED_IDENTITY,
        plural: "userassignedidentities",
        arm_type: "Microsoft.ManagedIdentity/userAssignedIdentities",
        owner: Owner::ResourceGroup,
        versions: &["v1api20181130", "v1api20230131"],
        stored: "v1api20230131",
        required: &["location"],
        exports: &[
            secret("clientId", Status("/clientId")),
            secret("principalId", Status("/principalId")),
            secret("tenantId", Status("/tenantId")),
            secret("subscriptionId", Source::Subscription),
            config("clientId", Status("/clientId")),
            config("principalId", Status("/principalId")),
            config("tenantId", Status("/tenantId")),
        ],
    },
    Kind {
        name: "FederatedIdentityCredential",
        group: MANAGED_IDENTITY,
        plural: "federatedidentitycredentials",
        arm_type: "Microsoft.ManagedIdentity/userAssignedIdentities/federatedIdentityCredentials",
        owner: Owner::Parent("UserAssignedIdentity"),
        versions: &["v1api20220131preview", "v1api20230131"],
        stored: "v1api20230131",
        required: &["audiences"],
        exports: &[],
    },
    Kind {
        name: "RoleAssignment",
        group: "authorization.azure.com",
        plural: "roleassignments",
        arm_type: "Microsoft.Authorization/roleAssignments",
        owner: Owner::Any,
        versions: &[
            "v1api20200801preview",
            "v20200801preview",
            "v1api20220401",
            "v20220401",
        ],
        stored: "v1api20220401",
        required: &["roleDefinitionReference"],
        exports: &[],
    },
];

const fn secret(field: &'static str, source: Source) -> Export {
    Export {
        store: Store::Secret,
        field,
        source,
    }
}

const fn config(field: &'static str, source: Source) -> Export {
    Export {
        store: Store::ConfigMap,
        field,
        source,
    }
}

/// The suffix that turns a version into its storage version.
pub(super) const STORAGE: &str = "storage";

impl Kind {
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// The version kept in etcd, such as `v1api20200601storage`.
    pub fn storage_version(&self) -> String {
        format!("{}{STORAGE}", self.stored)
    }

    /// The `apiVersion` to write through so that `spec.originalVersion` stays as it is.
    pub fn storage_api_version(&self) -> String {
        format!("{}/{}{STORAGE}", self.group, self.stored)
    }

    /// The kind of the object that `spec.owner.name` refers to, if only one kind is possible.
    pub fn owner_kind(&self) -> Option<&'static Kind> {
        match self.owner {
            Owner::ResourceGroup => kind(RESOURCES, "ResourceGroup"),
            Owner::Parent(parent) => kind(self.group, parent),
            Owner::Subscription | Owner::Any => None,
        }
    }

    /// What the kind can export into `store`.
    pub(super) fn exported(&self, store: Store) -> impl Iterator<Item = &'static Export> {
        self.exports.iter().filter(move |it| it.store == store)
    }

    /// The version in `api_version`, storage versions included, if this kind has it.
    pub(super) fn version_in<'a>(&self, api_version: &'a str) -> Result<&'a str, Fault> {
        if let Some((group, version)) = api_version.split_once('/')
            && group == self.group
            && self.versions.contains(&version.trim_end_matches(STORAGE))
        {
            return Ok(version);
        }
        let problem = format!("{api_version} is not a version of {}", self.name);
        let versions = self.versions.join(", ");
        let remedy = format!("use {}/ with one of {versions}", self.group);
        Err(Fault::new("apiVersion", problem, remedy))
    }
}

impl Store {
    /// The key of `spec.operatorSpec` for the kind's own exports.
    pub fn exports_key(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::ConfigMap => "configMaps",
        }
    }

    /// The key of `spec.operatorSpec` for exports written in CEL.
    pub fn expressions_key(self) -> &'static str {
        match self {
            Self::Secret => "secretExpressions",
            Self::ConfigMap => "configMapExpressions",
        }
    }
}

impl std::fmt::Display for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

/// Looks a kind up by its full group and its name.
pub fn kind(group: &str, name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|it| it.name == name && it.group == group)
}

/// Whether an API group is ASO's, even if we serve none of its kinds.
pub fn is_aso_group(group: &str) -> bool {
    // AKS and pod identity put kinds of their own under azure.com.
    const OTHERS: [&str; 3] = ["acn", "kubernetes", "serviceoperator"];
    group.strip_suffix(".azure.com").is_some_and(|service| {
        service == "network.frontdoor" || !(service.contains('.') || OTHERS.contains(&service))
    })
}

/// An object's kind, and the version it is written in.
pub fn kind_of(object: &Value) -> Result<(&'static Kind, &str), Fault> {
    let api_version = text(&object["apiVersion"]);
    let name = text(&object["kind"]);
    let group = api_version.split('/').next().unwrap_or_default();
    let kind = kind(group, name).ok_or_else(|| unknown_kind(group, name))?;
    Ok((kind, kind.version_in(api_version)?))
}

/// Whether an object has one of ASO's other kinds, and not a misspelling of one of ours.
pub fn has_other_kind(object: &Value) -> bool {
    is_aso_group(capz_json::group_of(object)) && alike(text(&object["kind"])).is_none()
}

fn alike(name: &str) -> Option<&'static Kind> {
    let exact = KINDS.iter().find(|kind| kind.name == name);
    let is_near =
        |kind: &&Kind| strsim::levenshtein(&kind.name.to_lowercase(), &name.to_lowercase()) <= 2;
    exact.or_else(|| KINDS.iter().find(is_near))
}

fn unknown_kind(group: &str, name: &str) -> Fault {
    let external = "install Azure Service Operator with that kind's CRD";
    Fault::new(
        "kind",
        format!("the built-in service operator has no kind {name} in {group}"),
        match alike(name) {
            Some(kind) => format!("write {} in {}, or {external}", kind.name, kind.group),
            None => external.to_owned(),
        },
    )
}

/// ARM's `api-version` for a version: `v20251002previewstorage` gives `2025-10-02-preview`.
pub fn arm_api_version(version: &str) -> Option<String> {
    let rest = version
        .strip_prefix("v1api")
        .or_else(|| version.strip_prefix('v'))?;
    let (date, suffix) = rest.trim_end_matches(STORAGE).split_at_checked(8)?;
    if !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let dash = if suffix.is_empty() { "" } else { "-" };
    let (year, month, day) = (&date[..4], &date[4..6], &date[6..]);
    Some(format!("{year}-{month}-{day}{dash}{suffix}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn versions_map_to_arm_api_versions() {
        for (version, expected) in [
            ("v1api20200601", Some("2020-06-01")),
            ("v20250301storage", Some("2025-03-01")),
            ("v20251002previewstorage", Some("2025-10-02-preview")),
            ("v1beta1", None),
            ("v2025é301", None),
        ] {
            assert_eq!(arm_api_version(version).as_deref(), expected, "{version}");
        }
    }

    #[test]
    fn every_row_is_consistent() {
        for kind in KINDS {
            assert!(kind.versions.contains(&kind.stored), "{}", kind.name);
            assert!(kind.versions.iter().all(|v| arm_api_version(v).is_some()));
            assert!(is_aso_group(kind.group));
            if let Owner::Parent(_) = kind.owner {
                let parent_type = kind.arm_type.rsplit_once('/').unwrap().0;
                assert_eq!(kind.owner_kind().unwrap().arm_type, parent_type);
            }
        }
    }

    #[test]
    fn an_unknown_kind_points_to_the_external_operator() {
        let vault = json!({"apiVersion": "keyvault.azure.com/v1api20230701", "kind": "Vault"});
        let fault = kind_of(&vault).unwrap_err();
        assert!(
            fault.remedy.contains("install Azure Service Operator"),
            "{fault}"
        );
    }

    #[test]
    fn an_unknown_version_lists_the_known_ones() {
        let group = json!({"apiVersion": "resources.azure.com/v1", "kind": "ResourceGroup"});
        let fault = kind_of(&group).unwrap_err();
        assert_eq!(fault.field, "apiVersion");
        assert!(fault.remedy.contains("v1api20200601"), "{fault}");
    }
}
