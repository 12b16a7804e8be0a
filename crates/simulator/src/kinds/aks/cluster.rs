//! Managed clusters.

use serde_json::{Value, json};

use super::network::{self, NETWORK};
use super::pool::{self, POOL};
use super::version::{self, Version};
use super::{AKS, INVALID, drop_empty, power, profiles, properties};
use crate::Contrary;
use crate::arm::{Arm, Draft, Stored};
use crate::digest::{hex_digits, stable_guid};
use crate::id::Id;
use crate::json::{Json, is_empty};
use crate::kinds::groups::GROUP;
use crate::kinds::identity::{self, IDENTITY};
use crate::kinds::network::PUBLIC_IP;
use crate::kinds::{Child, Etag, Form, Kind, Naming, Pace, Unlisted};
use crate::wire::{Outcome, require};

const POOLS: &str = "properties.agentPoolProfiles";
const KUBELET: &str = "properties.identityProfile.kubeletidentity";
const REQUESTED_VERSION: &str = "properties.kubernetesVersion";
pub(super) const RUNNING_VERSION: &str = "properties.currentKubernetesVersion";

pub(super) static CLUSTER: Kind = Kind {
    name: "Microsoft.ContainerService/managedClusters",
    naming: Naming::Common(63),
    create: Pace::slow(201, 260),
    update: Pace::slow(200, 110),
    delete: Pace::slow(202, 180),
    etag: Etag::Aks("eTag"),
    since: &[("2024-09-01", "eTag")],
    lowercases_resource_groups: true,
    in_inventory: true,
    immutable: &[
        "properties.dnsPrefix",
        "properties.nodeResourceGroup",
        "properties.enableRBAC",
        "properties.linuxProfile.adminUsername",
        "properties.networkProfile.serviceCidr",
        "properties.networkProfile.dnsServiceIP",
    ],
    read_only: &[
        RUNNING_VERSION,
        "properties.powerState",
        "properties.maxAgentPools",
        "properties.fqdn",
        "properties.privateFQDN",
        "properties.azurePortalFQDN",
        "properties.resourceUID",
        "properties.oidcIssuerProfile.issuerURL",
        "properties.networkProfile.loadBalancerProfile.effectiveOutboundIPs",
    ],
    secrets: &[
        "properties.windowsProfile.adminPassword",
        "properties.servicePrincipalProfile.secret",
        "properties.aadProfile.serverAppSecret",
    ],
    keeps_omitted: Some(&[
        "tags",
        "identity",
        "properties.networkProfile.loadBalancerProfile",
    ]),
    schema: Some(&properties::CLUSTER),
    defaults: || {
        json!({
            "kind": "Base",
            "sku": {"name": "Base", "tier": "Free"},
            "properties": {
                "powerState": {"code": "Running"}, "maxAgentPools": 100,
                "enableRBAC": true, "supportPlan": "KubernetesOfficial", "servicePrincipalProfile": {"clientId": "msi"},
                "autoUpgradeProfile": {"nodeOSUpgradeChannel": "NodeImage"}, "securityProfile": {},
                "storageProfile": {
                    "diskCSIDriver": {"enabled": true}, "fileCSIDriver": {"enabled": true},
                    "snapshotController": {"enabled": true},
                },
                "oidcIssuerProfile": {"enabled": false}, "workloadAutoScalerProfile": {},
                "metricsProfile": {"costAnalysis": {"enabled": false}},
                "nodeProvisioningProfile": {"mode": "Manual", "defaultNodePools": "Auto"},
                "bootstrapProfile": {"artifactSource": "Direct"},
            },
        })
    },
    children: &[Child {
        path: POOLS,
        kind: &POOL,
        form: Form::Flat,
        unlisted: Unlisted::Kept,
    }],
    check_request: network::check_request,
    admit,
    check,
    edit_put_response: echo_empty_maps,
    creation_is_blocked: |arm, id| {
        arm.settings.host_api_servers
            && arm
                .store
                .get(id)
                .is_some_and(|cluster| !cluster.notes.has("kubeconfig"))
    },
    on_complete,
    render: |_, cluster, body| {
        body.set("type", "Microsoft.ContainerService/ManagedClusters");
        // AKS shows the new version as soon as it accepts an upgrade.
        if let Ok(goal) = goal_version(cluster) {
            body.set(RUNNING_VERSION, goal.to_string());
        }
    },
    after_delete: |arm, cluster| arm.erase(&node_group(cluster)),
    ..AKS
};

pub(super) fn node_group(cluster: &Stored) -> Id {
    GROUP.id_in(
        &cluster.id.subscription().unwrap_or_default(),
        cluster.body.text("properties.nodeResourceGroup"),
    )
}

/// The name that clients reach the API server by.
pub(super) fn fqdn(cluster: &Stored) -> &str {
    cluster
        .body
        .at("properties.fqdn")
        .as_str()
        .unwrap_or(cluster.body.text("properties.privateFQDN"))
}

/// The version that the control plane runs or is upgrading to.
pub(super) fn goal_version(cluster: &Stored) -> Outcome<Version> {
    Version::resolve(
        cluster.body.text(REQUESTED_VERSION),
        Version::parse(cluster.body.text(RUNNING_VERSION)),
    )
}

fn admit(draft: &mut Draft) -> Outcome {
    draft
        .old
        .as_deref()
        .map_or(Ok(()), power::check_is_running)?;
    version::fill_if_empty(draft, REQUESTED_VERSION, version::DEFAULT);
    let body = &draft.new.body;
    let (running, goal) = (
        Version::parse(body.text(RUNNING_VERSION)),
        goal_version(&draft.new)?,
    );
    goal.check_no_downgrade(running)?;
    if draft
        .arm
        .settings
        .is_contrary(&draft.new.id, Contrary::KeepsAbortedVersion)
    {
        goal.check_no_downgrade(draft.old.as_deref().map(goal_version).transpose()?)?;
    }
    goal.check_one_step(running)?;
    goal.check_is_offered(draft)?;
    let has_entra = body.is_true("properties.aadProfile.managed");
    let has_accounts = !body.is_true("properties.disableLocalAccounts");
    draft.require(
        has_entra || has_accounts,
        "BadRequest",
        "local accounts can be disabled only with Entra sign-in",
    )?;
    let has_issuer = body.is_true("properties.oidcIssuerProfile.enabled");
    let needs_issuer = body.is_true("properties.securityProfile.workloadIdentity.enabled");
    draft.require(
        has_issuer || !needs_issuer,
        "BadRequest",
        "workload identity needs the OIDC issuer",
    )?;
    draft.require(
        has_issuer || !body.has("properties.oidcIssuerProfile.issuerURL"),
        "OIDCIssuerCannotBeDisabled",
        "the OIDC issuer cannot be disabled",
    )?;

    if draft.old.is_none() {
        draft.new.body.set(RUNNING_VERSION, goal.to_string());
        name_endpoints(draft)?;
        create_node_group(draft)?;
    } else {
        for name in draft.sent.items(POOLS).iter().map(|pool| pool.text("name")) {
            let exists = draft
                .arm
                .store
                .get(&POOL.id_in(&draft.new.id, name))
                .is_some();
            draft.require(
                exists,
                "BadRequest",
                format_args!(
                    "pool '{name}' does not exist, and can be added only through agentPools"
                ),
            )?;
        }
    }
    let state = match running.is_some_and(|running| running != goal) {
        true => Some("Upgrading"),
        false => draft.sent.items(POOLS).iter().find_map(|listed| {
            let pool = draft
                .arm
                .store
                .get(&POOL.id_in(&draft.new.id, listed.text("name")))?;
            pool::state_for(pool, listed)
        }),
    };
    draft.new.set_next_state(state);
    network::fill(&mut draft.new.body)?;
    profiles::restate(&mut draft.new.body, draft.sent);
    identity::assign(&mut draft.new);

    let new = &mut draft.new;
    if has_issuer {
        let issuer = format!(
            "https://{}.oic.prod-aks.azure.com/{}/{}/",
            new.body.text("location"),
            new.tenant,
            new.uid
        );
        new.body
            .set("properties.oidcIssuerProfile.issuerURL", issuer);
    }
    if has_entra {
        new.body
            .fill(json!({"properties": {"aadProfile": {"tenantID": new.tenant}}}));
    }
    drop_empty(&mut new.body);
    Ok(())
}

fn name_endpoints(draft: &mut Draft) -> Outcome {
    let body = &draft.new.body;
    let prefix = body
        .at("properties.dnsPrefix")
        .as_str()
        .unwrap_or(body.text("properties.fqdnSubdomain"));
    let is_label = Naming::Common(54).check(prefix).is_ok() && !prefix.contains(['.', '_']);
    draft.require(
        is_label,
        INVALID,
        "dnsPrefix must be 1 to 54 letters, digits and hyphens",
    )?;
    let (host, access) = (
        format!("{prefix}-{}", hex_digits(&draft.new.uid, 8)),
        body.at("properties.apiServerAccessProfile"),
    );
    let domain = format!("{}.{}", body.text("location"), draft.arm.cloud.aks_domain());
    let is_private = access.is_true("enablePrivateCluster");
    let is_public = !is_private || access.at("enablePrivateClusterPublicFQDN") != false;
    draft.new.body.merge(&json!({"properties": {
        "fqdn": is_public.then(|| format!("{host}.hcp.{domain}")),
        "privateFQDN": is_private.then(|| format!("{host}.{}.privatelink.{domain}", draft.new.uid)),
        "azurePortalFQDN": format!("{host}.portal.hcp.{domain}"),
        "resourceUID": hex_digits(&draft.new.uid, 24),
    }}));
    Ok(())
}

fn create_node_group(draft: &mut Draft) -> Outcome {
    let new = &mut draft.new;
    let (group, location) = (
        new.id.group().unwrap_or_default(),
        new.body.text("location").to_owned(),
    );
    new.body.fill(json!({"properties": {"nodeResourceGroup": format!("MC_{}_{}_{location}", group.name(), new.id.name())}}));
    GROUP
        .naming
        .check(new.body.text("properties.nodeResourceGroup"))?;
    let id = node_group(new);
    draft.require(
        id.name().chars().count() <= 80,
        INVALID,
        "the node resource group's name is longer than 80 characters",
    )?;
    let is_free = draft.arm.store.get(&id).is_none();
    draft.require(
        is_free,
        "NodeResourceGroupAlreadyExists",
        format_args!("the node resource group '{}' exists already", id.name()),
    )?;
    let body = json!({
        "location": location, "managedBy": CLUSTER.format_id(&draft.new.id),
        "tags": {"aks-managed-cluster-name": draft.new.id.name(), "aks-managed-cluster-rg": group.name()},
    });
    draft.arm.provision(&id, &body, &draft.new.tenant)
}

fn check(arm: &Arm, cluster: &Stored) -> Outcome {
    pool::check_system_pool_remains(arm, &cluster.id, None)?;
    let pools = arm.store.of_kind(&cluster.id, &POOL);
    pools
        .iter()
        .try_for_each(|pool| pool::check_version_fits(pool, cluster))
}

/// The response to a PUT repeats the empty `tags` and `nodeLabels` of the pools in the request. A GET
/// omits them.
fn echo_empty_maps(sent: &Value, answer: &mut Value) {
    answer.each("properties.agentPoolProfiles.*", &mut |pool| {
        let Some(listed) = sent
            .items(POOLS)
            .iter()
            .find(|listed| listed.at("name") == pool.at("name"))
        else {
            return;
        };
        for name in ["tags", "nodeLabels"]
            .into_iter()
            .filter(|name| listed.has(name) && is_empty(listed.at(name)))
        {
            pool.fill(json!({name: {}}));
        }
    });
}

/// Sets the running version to the requested one, and creates the identity and public IPs that AKS
/// keeps in the node resource group.
fn on_complete(arm: &mut Arm, cluster: &Stored) -> Outcome {
    let (mut body, group) = (cluster.body.clone(), node_group(cluster));
    let location_only = json!({"location": cluster.body.at("location")});
    let mut ensure = |id: &Id| match arm.store.get(id) {
        Some(_) => Ok(()),
        None => arm.provision(id, &location_only, &cluster.tenant),
    };
    let describe = |id: &Id| {
        let (principal, client) = identity::principal_and_client(id);
        json!({"resourceId": IDENTITY.format_id(id), "objectId": principal, "clientId": client})
    };
    body.set(RUNNING_VERSION, goal_version(cluster)?.to_string());
    if let Some(own) = body.at(KUBELET).at("resourceId").as_str() {
        let mut known = body.at(KUBELET).clone();
        known.fill(describe(&own.into()));
        body.set(KUBELET, known);
    } else if body.has("identity") {
        let id = IDENTITY.id_in(&group, &format!("{}-agentpool", cluster.id.name()));
        ensure(&id)?;
        body.set(KUBELET, describe(&id));
    }
    body.each("properties.addonProfiles", &mut |addons| {
        for (name, addon) in addons
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(_, addon)| addon.is_true("enabled"))
        {
            addon.set(
                "identity",
                describe(&IDENTITY.id_in(
                    &group,
                    &format!("{}-{}", name.to_lowercase(), cluster.id.name()),
                )),
            );
        }
    });
    let mut outbound = Vec::new();
    let managed = body
        .at(NETWORK)
        .at("loadBalancerProfile.managedOutboundIPs.count")
        .as_u64()
        .unwrap_or_default();
    for number in 0..managed.min(100) {
        let id = PUBLIC_IP.id_in(
            &group,
            &stable_guid(&format!("outbound {number} {}", cluster.uid)),
        );
        ensure(&id)?;
        outbound.push(json!({"id": id.as_str()}));
    }
    if !outbound.is_empty() {
        body.set(
            "properties.networkProfile.loadBalancerProfile.effectiveOutboundIPs",
            outbound,
        );
    }
    arm.store.edit(&cluster.id, |stored| stored.body = body);
    Ok(())
}

pub(crate) fn auto_upgrade(arm: &mut Arm, id: &Id, version: &str) -> Outcome {
    let cluster = arm.find(id)?;
    let channel = cluster
        .body
        .text("properties.autoUpgradeProfile.upgradeChannel");
    let upgrades = cluster.is(&CLUSTER) && ["patch", "stable", "rapid"].contains(&channel);
    require(
        upgrades,
        "BadRequest",
        format!("{id} is not a cluster on the upgrade channel patch, stable or rapid."),
    )?;
    let goal = Version::resolve(version, None)?;
    goal.check_no_downgrade(Version::parse(cluster.body.text(RUNNING_VERSION)))?;
    arm.change_now(id, |cluster| {
        cluster.body.set(REQUESTED_VERSION, goal.to_string())
    })?;
    for pool in arm.store.of_kind(id, &POOL) {
        arm.change_now(&pool.id, |pool| {
            pool.body.set(pool::REQUESTED_VERSION, goal.to_string())
        })?;
    }
    Ok(())
}
