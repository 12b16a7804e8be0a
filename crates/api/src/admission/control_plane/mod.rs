//! The rules for AzureManagedControlPlane and its template.

mod network;
mod update;

pub(super) use self::update::validate_update;
use super::azure::{account, group_name};
use super::check::{Check, is_match};
use super::{Context, ssh};
use crate::duration::is_duration;
use crate::infrastructure::{
    AutoscalerProfile, AzureManagedControlPlane, ControlPlaneSpec, Extension, Kind,
    ManagedIdentityType, ScopeType,
};
use crate::version;

const MANAGED_IDENTITY: &str = "Microsoft.ManagedIdentity/userAssignedIdentities";

pub(super) fn validate(
    check: &mut Check,
    control_plane: &AzureManagedControlPlane,
    context: &Context,
) {
    let spec = &control_plane.spec;
    let name = control_plane.name();
    if let Some(word) = ["microsoft", "windows"]
        .iter()
        .find(|word| name.to_lowercase().contains(*word))
    {
        check.refuse(
            "metadata.name",
            format!("contains {word:?}, which Azure reserves"),
            "choose another name",
        );
    }
    let is_version = version::bare(&spec.version)
        .parse::<semver::Version>()
        .is_ok();
    check.format(
        "spec.version",
        &spec.version,
        is_version,
        "a version with three parts",
        "write it like v1.34.3",
    );
    network::validate(check, control_plane, context.cluster.as_ref());
    security(check, spec);
    if let Some(profile) = &spec.autoscaler_profile {
        autoscaler(check, profile);
    }
    for (index, entry) in spec.extensions.iter().enumerate() {
        extension(check, &format!("spec.extensions[{index}]"), entry);
    }
    check.unique(
        "spec.extensions",
        "name",
        spec.extensions.iter().map(|entry| &entry.name),
    );
    check.unique(
        "spec.addonProfiles",
        "name",
        spec.addon_profiles.iter().map(|addon| &addon.name),
    );
    if check.is_template {
        return;
    }

    basics(check, control_plane);
    access(check, spec);
    fleet(check, spec);
    check.tags("spec.additionalTags", &spec.additional_tags, 3);
    check.patches(
        "spec.asoManagedClusterPatches",
        &spec.aso_managed_cluster_patches,
    );
}

/// Validates the cluster's location, name, resource groups and DNS prefix.
fn basics(check: &mut Check, control_plane: &AzureManagedControlPlane) {
    let spec = &control_plane.spec;
    let name = control_plane.name();
    let remedy = "use at most 63 letters, digits and -";
    check.format(
        "metadata.name",
        name,
        name.len() <= 63 && !name.contains('.'),
        "a name for an AKS cluster",
        remedy,
    );
    account(
        check,
        &spec.location,
        &spec.subscription_id,
        &spec.azure_environment,
    );

    let (group, node_group) = (
        control_plane.resource_group(),
        control_plane.node_resource_group(),
    );
    check.required(
        "spec.resourceGroupName",
        group,
        "name the cluster's resource group",
    );
    // The other groups are usually named after this one, and would repeat its fault.
    if group_name(check, "spec.resourceGroupName", group, 90) {
        group_name(check, "spec.nodeResourceGroupName", &node_group, 80);
        let network_group = control_plane.virtual_network().resource_group;
        group_name(
            check,
            "spec.virtualNetwork.resourceGroup",
            &network_group,
            90,
        );
    }
    if node_group.eq_ignore_ascii_case(group) {
        check.refuse(
            "spec.nodeResourceGroupName",
            "is the cluster's own group",
            "name a group that does not exist yet",
        );
    }
    let prefix = control_plane.dns_prefix();
    check.format(
        "spec.dnsPrefix",
        prefix,
        is_match!(prefix, "[a-zA-Z0-9][-a-zA-Z0-9]{0,52}[a-zA-Z0-9]"),
        "a DNS prefix",
        "set it to 2 to 54 letters, digits or -, with a letter or digit at each end",
    );
}

fn has_user_assigned_identity(spec: &ControlPlaneSpec) -> bool {
    spec.identity
        .as_ref()
        .is_some_and(|identity| identity.type_ == ManagedIdentityType::UserAssigned)
}

/// Validates the identities, the SSH key and the sign-in settings.
fn access(check: &mut Check, spec: &ControlPlaneSpec) {
    let reference = &spec.identity_ref;
    check.required(
        "spec.identityRef.name",
        &reference.name,
        "name an AzureClusterIdentity",
    );
    let is_identity = reference.kind == Kind::ClusterIdentity.name();
    check.format(
        "spec.identityRef.kind",
        &reference.kind,
        is_identity,
        "a kind of identity",
        "write AzureClusterIdentity",
    );

    let field = "spec.identity.userAssignedIdentityResourceID";
    let id = spec
        .identity
        .as_ref()
        .map_or("", |identity| &identity.user_assigned_identity_resource_id);
    if has_user_assigned_identity(spec) {
        check.required(
            field,
            id,
            "give the ID of the managed identity, or use type SystemAssigned",
        );
        check.resource_id(field, id, MANAGED_IDENTITY);
    } else if !id.is_empty() {
        check.refuse(
            field,
            "is only for type UserAssigned",
            "set spec.identity.type, or remove this field",
        );
    }
    check.resource_id(
        "spec.kubeletUserAssignedIdentity",
        &spec.kubelet_user_assigned_identity,
        MANAGED_IDENTITY,
    );

    let key = spec.ssh_public_key.as_deref().unwrap_or_default();
    if !ssh::is_valid(key) {
        // The value is not quoted, since it may be a private key pasted by mistake.
        let remedy = "set it to the output of `base64 < key.pub`, or to \"\" for a generated key";
        check.refuse(
            "spec.sshPublicKey",
            "is not an SSH public key in base64",
            remedy,
        );
    }
    let lacks_entra = match spec.disable_local_accounts {
        Some(true) => !spec.has_managed_entra(),
        Some(false) => spec.aad_profile.is_none(),
        None => false,
    };
    if lacks_entra {
        check.refuse(
            "spec.disableLocalAccounts",
            "needs Entra sign-in",
            "add aadProfile with managed: true, or remove this field",
        );
    }
}

fn security(check: &mut Check, spec: &ControlPlaneSpec) {
    let Some(profile) = &spec.security_profile else {
        return;
    };
    if profile.workload_identity.is_some() && !spec.has_oidc_issuer() {
        check.refuse(
            "spec.securityProfile.workloadIdentity",
            "needs the OIDC issuer",
            "set oidcIssuerProfile.enabled to true",
        );
    }
    if let Some(defender) = profile.defender.as_ref().filter(|_| !check.is_template) {
        let field = "spec.securityProfile.defender.logAnalyticsWorkspaceResourceID";
        check.resource_id(
            field,
            &defender.log_analytics_workspace_resource_id,
            "Microsoft.OperationalInsights/workspaces",
        );
    }
    let Some(kms) = &profile.azure_key_vault_kms else {
        return;
    };
    let field = |name: &str| format!("spec.securityProfile.azureKeyVaultKms{name}");
    if !has_user_assigned_identity(spec) {
        check.refuse(
            &field(""),
            "needs a UserAssigned identity",
            "set spec.identity to one that may use the key",
        );
    }
    let (vault_field, vault) = (field(".keyVaultResourceID"), &kms.key_vault_resource_id);
    match kms.key_vault_network_access.as_str() {
        "Private" => {
            check.required(
                &vault_field,
                vault,
                "give the vault's ID, or use Public access",
            );
            check.resource_id(&vault_field, vault, "Microsoft.KeyVault/vaults");
        }
        "Public" | "" if vault.is_empty() => {}
        "Public" | "" => check.refuse(&vault_field, "is only for Private access", "remove it"),
        other => check.format(
            &field(".keyVaultNetworkAccess"),
            other,
            false,
            "a kind of access",
            "use Public or Private",
        ),
    }
}

/// The schema checks the form of the other settings.
fn autoscaler(check: &mut Check, profile: &AutoscalerProfile) {
    let mut rule =
        |name: &str, value: &Option<String>, valid: fn(&str) -> bool, what: &str, example: &str| {
            let value = value.as_deref().unwrap_or_default();
            check.format(
                &format!("spec.autoscalerProfile.{name}"),
                value,
                valid(value),
                what,
                &format!("write it like {example:?}"),
            );
        };
    let is_count = |text: &str| text.parse::<u64>().is_ok();
    rule(
        "maxEmptyBulkDelete",
        &profile.max_empty_bulk_delete,
        is_count,
        "a count",
        "10",
    );
    let is_percentage = |text: &str| matches!(text.parse::<u8>(), Ok(0..=100));
    rule(
        "maxTotalUnreadyPercentage",
        &profile.max_total_unready_percentage,
        is_percentage,
        "between 0 and 100",
        "45",
    );
    let is_share = |text: &str| {
        text.parse()
            .is_ok_and(|share: f64| (0.0..=1.0).contains(&share))
    };
    rule(
        "scaleDownUtilizationThreshold",
        &profile.scale_down_utilization_threshold,
        is_share,
        "between 0 and 1",
        "0.5",
    );
    rule(
        "newPodScaleUpDelay",
        &profile.new_pod_scale_up_delay,
        is_duration,
        "a duration",
        "1m30s",
    );
}

fn fleet(check: &mut Check, spec: &ControlPlaneSpec) {
    let Some(member) = &spec.fleets_member else {
        return;
    };
    for (field, name) in [
        ("spec.fleetsMember.name", &member.name),
        ("spec.fleetsMember.group", &member.group),
    ] {
        let remedy = "use at most 50 lower-case letters and digits, with - between them";
        check.format(
            field,
            name,
            is_match!(name, "[a-z0-9]([-a-z0-9]{0,48}[a-z0-9])?"),
            "a name in a fleet",
            remedy,
        );
    }
    check.required(
        "spec.fleetsMember.managerName",
        &member.manager_name,
        "name the fleet",
    );
    let field = "spec.fleetsMember.managerResourceGroup";
    check.required(
        field,
        &member.manager_resource_group,
        "name the fleet's resource group",
    );
    group_name(check, field, &member.manager_resource_group, 90);
}

fn extension(check: &mut Check, path: &str, extension: &Extension) {
    let field = |name: &str| format!("{path}.{name}");
    if !extension.version.is_empty() && extension.auto_upgrade_minor_version != Some(false) {
        let remedy = "set autoUpgradeMinorVersion to false, or remove this field";
        check.refuse(
            &field("version"),
            "cannot be pinned while Azure upgrades the extension",
            remedy,
        );
    }
    if let Some(scope) = &extension.scope {
        let (release, target) = (
            ("releaseNamespace", &scope.release_namespace),
            ("targetNamespace", &scope.target_namespace),
        );
        let ((needed, value), (other, other_value)) = match scope.scope_type {
            ScopeType::Cluster => (release, target),
            ScopeType::Namespace => (target, release),
        };
        check.required(
            &field(&format!("scope.{needed}")),
            value,
            "name the namespace",
        );
        if !other_value.is_empty() {
            let problem = format!("is not for scope type {:?}", scope.scope_type);
            check.refuse(
                &field(&format!("scope.{other}")),
                problem,
                format!("use {needed}"),
            );
        }
    }
    if check.is_template {
        return;
    }
    check.required(&field("name"), &extension.name, "give the extension a name");
    check.format(
        &field("name"),
        &extension.name,
        !extension.name.contains('/'),
        "a name",
        "leave out the /",
    );
    check.required(
        &field("extensionType"),
        &extension.extension_type,
        "name what to install, such as microsoft.flux",
    );
    if let Some(plan) = &extension.plan {
        for (name, value) in [
            ("plan.product", &plan.product),
            ("plan.publisher", &plan.publisher),
        ] {
            check.required(&field(name), value, "copy it from the Marketplace offer");
        }
    }
}
