//! What an update may do to an AzureManagedControlPlane or its template.

use capz_json::items;
use serde_json::Value;

use crate::admission::check::{Check, Edit};
use crate::names::condition;
use crate::version::is_newer;

const FIXED: [&str; 14] = [
    "spec.subscriptionID",
    "spec.location",
    "spec.dnsServiceIP",
    "spec.networkPlugin",
    "spec.networkPolicy",
    "spec.networkDataplane",
    "spec.loadBalancerSKU",
    "spec.outboundType",
    "spec.virtualNetwork.cidrBlock",
    "spec.virtualNetwork.subnet.name",
    "spec.virtualNetwork.subnet.cidrBlock",
    "spec.apiServerAccessProfile.enablePrivateCluster",
    "spec.apiServerAccessProfile.enablePrivateClusterPublicFQDN",
    "spec.apiServerAccessProfile.privateDNSZone",
];

/// These may change in a template, for the clusters that are yet to be made from it.
const FIXED_IN_A_CLUSTER: [&str; 8] = [
    "spec.resourceGroupName",
    "spec.nodeResourceGroupName",
    "spec.azureEnvironment",
    "spec.dnsPrefix",
    "spec.sshPublicKey",
    "spec.httpProxyConfig",
    "spec.virtualNetwork.name",
    "spec.virtualNetwork.resourceGroup",
];

pub(in crate::admission) fn changes(check: &mut Check, edit: Edit) {
    check.fixed(edit, &FIXED);
    version(check, edit);
    entra(check, edit);
    extensions(check, edit.at("spec.extensions"));
    // Azure keeps a feature that a request does not mention.
    for feature in [
        "azureKeyVaultKms",
        "defender",
        "imageCleaner",
        "workloadIdentity",
    ] {
        kept(
            check,
            edit,
            &format!("spec.securityProfile.{feature}"),
            "keep it, and set enabled to false",
        );
    }
    if check.is_template {
        return;
    }

    check.fixed(edit, &FIXED_IN_A_CLUSTER);
    check.fixed_once_set(edit, &["spec.disableLocalAccounts"]);
    if edit.at("spec.fleetsMember").is_set() {
        let fields = [
            "spec.fleetsMember.name",
            "spec.fleetsMember.managerName",
            "spec.fleetsMember.managerResourceGroup",
        ];
        check.fixed_once_set(edit, &fields);
    }
    kept(
        check,
        edit,
        "spec.autoUpgradeProfile.upgradeChannel",
        "set it to none",
    );
    kept(
        check,
        edit,
        "spec.networkPluginMode",
        "keep it: AKS cannot leave overlay mode",
    );
    let mode = edit.at("spec.networkPluginMode");
    if mode.is_set() && !mode.was_set() && edit.at("spec.networkPolicy").was_set() {
        let problem = "cannot be switched on in a cluster with a network policy";
        check.refuse(
            "spec.networkPluginMode",
            problem,
            "remove it, or create a new cluster",
        );
    }
    stays_on(check, edit, "spec.oidcIssuerProfile.enabled");
    let addons = edit.at("spec.addonProfiles");
    for name in items(addons.old).map(|addon| &addon["name"]) {
        if !items(addons.new).any(|addon| addon["name"] == *name) {
            check.refuse(
                "spec.addonProfiles",
                format!("cannot lose the add-on {name}"),
                "keep it, and set enabled to false",
            );
        }
    }
}

fn kept(check: &mut Check, edit: Edit, field: &str, remedy: &str) {
    if edit.at(field).was_set() && !edit.at(field).is_set() {
        check.refuse(field, "cannot be removed", remedy);
    }
}

fn stays_on(check: &mut Check, edit: Edit, field: &str) {
    if edit.at(field).old == true && edit.at(field).new != true {
        check.refuse(field, "cannot be switched off", "set it back to true");
    }
}

fn version(check: &mut Check, edit: Edit) {
    let Edit { old, new } = edit.at("spec.version");
    let Some(wanted) = new.as_str().filter(|_| old != new) else {
        return;
    };
    let status = &edit.old["status"];
    let has_failed = items(&status["conditions"]).any(|entry| {
        entry["type"] == condition::MANAGED_CLUSTER_RUNNING
            && (entry["severity"] == "Error" || entry["severity"] == "Warning")
    });
    // A version that Azure refused can be taken back, or one typo would end all upgrades.
    let floor = if has_failed { &status["version"] } else { old };
    let mut floors = [&status["autoUpgradeVersion"], floor]
        .into_iter()
        .filter_map(Value::as_str);
    if let Some(floor) = floors.find(|floor| is_newer(floor, wanted)) {
        let problem = format!("{wanted} is older than {floor}, and AKS cannot downgrade");
        check.refuse("spec.version", problem, format!("use {floor} or newer"));
    }
}

fn entra(check: &mut Check, edit: Edit) {
    kept(
        check,
        edit,
        "spec.aadProfile",
        "keep it: AKS cannot leave Entra sign-in",
    );
    if edit.at("spec.aadProfile").is_set() {
        stays_on(check, edit, "spec.aadProfile.managed");
        kept(
            check,
            edit,
            "spec.aadProfile.adminGroupObjectIDs",
            "keep at least one group",
        );
    }
}

fn extensions(check: &mut Check, list: Edit) {
    for (index, new) in items(list.new).enumerate() {
        let Some(old) = items(list.old).find(|old| old["name"] == new["name"]) else {
            continue;
        };
        for key in [
            "identity",
            "scope",
            "extensionType",
            "plan",
            "releaseTrain",
            "version",
        ] {
            let edit = Edit { old, new }.at(key);
            if matches!(key, "identity" | "scope") || (edit.was_set() && edit.is_set()) {
                check.unchanged(&format!("spec.extensions[{index}].{key}"), edit);
            }
        }
    }
}
