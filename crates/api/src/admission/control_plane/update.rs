//! What an update may do to an AzureManagedControlPlane or its template.

use capz_json::items;
use serde_json::Value;

use crate::admission::check::Check;
use crate::admission::update::{Field, Update, fields};
use crate::names::condition;
use crate::version::is_newer;

fields! {
    ManagedControlPlane {
        IMMUTABLE = [
            "spec.subscriptionID", "spec.location", "spec.dnsServiceIP", "spec.networkPlugin",
            "spec.networkPolicy", "spec.networkDataplane", "spec.loadBalancerSKU",
            "spec.outboundType", "spec.virtualNetwork.cidrBlock", "spec.virtualNetwork.subnet.name",
            "spec.virtualNetwork.subnet.cidrBlock",
            "spec.apiServerAccessProfile.enablePrivateCluster",
            "spec.apiServerAccessProfile.enablePrivateClusterPublicFQDN",
            "spec.apiServerAccessProfile.privateDNSZone",
        ];
        /// These may change in a template, for the clusters that are yet to be made from it.
        IMMUTABLE_EXCEPT_IN_TEMPLATE = [
            "spec.resourceGroupName", "spec.nodeResourceGroupName", "spec.azureEnvironment",
            "spec.dnsPrefix", "spec.sshPublicKey", "spec.httpProxyConfig",
            "spec.virtualNetwork.name", "spec.virtualNetwork.resourceGroup",
        ];
        SECURITY_FEATURES = [
            "spec.securityProfile.azureKeyVaultKms", "spec.securityProfile.defender",
            "spec.securityProfile.imageCleaner", "spec.securityProfile.workloadIdentity",
        ];
        FLEET = "spec.fleetsMember";
        FLEET_NAMES = [
            "spec.fleetsMember.name", "spec.fleetsMember.managerName",
            "spec.fleetsMember.managerResourceGroup",
        ];
        DISABLE_LOCAL_ACCOUNTS = "spec.disableLocalAccounts";
        UPGRADE_CHANNEL = "spec.autoUpgradeProfile.upgradeChannel";
        PLUGIN_MODE = "spec.networkPluginMode";
        NETWORK_POLICY = "spec.networkPolicy";
        OIDC_ISSUER_ENABLED = "spec.oidcIssuerProfile.enabled";
        ADDON_NAME = "spec.addonProfiles[].name";

        VERSION = "spec.version";
        RUNNING_VERSION = "status.version";
        AUTO_UPGRADE_VERSION = "status.autoUpgradeVersion";
        CONDITIONS = "status.conditions";

        ENTRA = "spec.aadProfile";
        ENTRA_MANAGED = "spec.aadProfile.managed";
        ADMIN_GROUPS = "spec.aadProfile.adminGroupObjectIDs";

        EXTENSION_NAME = "spec.extensions[].name";
        EXTENSION_IMMUTABLE = ["spec.extensions[].identity", "spec.extensions[].scope"];
        /// These can be set or removed, but not changed from one value to another.
        EXTENSION_IMMUTABLE_WHILE_SET = [
            "spec.extensions[].extensionType", "spec.extensions[].plan",
            "spec.extensions[].releaseTrain", "spec.extensions[].version",
        ];
    }
}

pub(in crate::admission) fn validate_update(check: &mut Check, update: Update) {
    const DISABLE_INSTEAD: &str = "keep it, and set enabled to false";
    check.immutable(update, IMMUTABLE);
    version(check, update);
    entra(check, update);
    for extension in update.items_by(EXTENSION_NAME) {
        check.immutable(extension, EXTENSION_IMMUTABLE);
        for field in EXTENSION_IMMUTABLE_WHILE_SET {
            if extension.at(*field).is_set() {
                check.immutable_once_set(extension, field);
            }
        }
    }
    // Azure leaves a feature on if a request omits it.
    for feature in SECURITY_FEATURES {
        not_removed(check, update, *feature, DISABLE_INSTEAD);
    }
    if check.is_template {
        return;
    }

    check.immutable(update, IMMUTABLE_EXCEPT_IN_TEMPLATE);
    check.immutable_once_set(update, DISABLE_LOCAL_ACCOUNTS);
    if update.at(FLEET).is_set() {
        check.immutable_once_set(update, FLEET_NAMES);
    }
    not_removed(check, update, UPGRADE_CHANNEL, "set it to none");
    let remedy = "keep it: AKS cannot leave overlay mode";
    not_removed(check, update, PLUGIN_MODE, remedy);
    let mode = update.at(PLUGIN_MODE);
    if mode.is_set() && !mode.was_set() && update.at(NETWORK_POLICY).was_set() {
        let problem = "cannot be switched on in a cluster with a network policy";
        check.refuse(&mode.path, problem, "remove it, or create a new cluster");
    }
    not_disabled(check, update, OIDC_ISSUER_ENABLED);
    for name in ADDON_NAME.in_items(update.old) {
        if !ADDON_NAME.in_items(update.new).any(|new| new == name) {
            let problem = format!("cannot lose the add-on {name}");
            check.refuse("spec.addonProfiles", problem, DISABLE_INSTEAD);
        }
    }
}

fn not_removed(check: &mut Check, update: Update, field: Field, remedy: &str) {
    let field = update.at(field);
    if field.was_set() && !field.is_set() {
        check.refuse(&field.path, "cannot be removed", remedy);
    }
}

fn not_disabled(check: &mut Check, update: Update, field: Field) {
    let field = update.at(field);
    if field.old == true && field.new != true {
        check.refuse(&field.path, "cannot be switched off", "set it back to true");
    }
}

/// Refuses a downgrade.
fn version(check: &mut Check, update: Update) {
    let version = update.at(VERSION);
    let Some(wanted) = version.new.as_str().filter(|_| version.old != version.new) else {
        return;
    };
    let has_failed = items(update.at(CONDITIONS).old).any(|entry| {
        entry["type"] == condition::MANAGED_CLUSTER_RUNNING
            && (entry["severity"] == "Error" || entry["severity"] == "Warning")
    });
    // A version that Azure refused can be reverted, or one typo would block all later upgrades.
    let floor = if has_failed { RUNNING_VERSION } else { VERSION };
    let floors = [AUTO_UPGRADE_VERSION, floor].map(|field| update.at(field).old);
    let mut floors = floors.into_iter().filter_map(Value::as_str);
    if let Some(floor) = floors.find(|floor| is_newer(floor, wanted)) {
        let problem = format!("{wanted} is older than {floor}, and AKS cannot downgrade");
        check.refuse(&version.path, problem, format!("use {floor} or newer"));
    }
}

fn entra(check: &mut Check, update: Update) {
    let remedy = "keep it: AKS cannot leave Entra sign-in";
    not_removed(check, update, ENTRA, remedy);
    if update.at(ENTRA).is_set() {
        not_disabled(check, update, ENTRA_MANAGED);
        not_removed(check, update, ADMIN_GROUPS, "keep at least one group");
    }
}
