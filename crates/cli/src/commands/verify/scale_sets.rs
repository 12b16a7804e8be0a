//! The steps and the assumptions of scale sets and their network.

use anyhow::{Context, ensure};
use capz_arm::{ArmId, Precondition};
use capz_json::{items, text};
use capz_plan::azure::{
    COMPUTE_API, DISK_API, NETWORK_API, NETWORKS, PRIVATE_LINK_SERVICES, SCALE_SETS,
    SECURITY_GROUPS,
};
use capz_plan::kinds::self_managed::pool::{Listing, ScaleSet};
use serde_json::{Value, json};

use super::checks::{self, Results};
use super::requests::{Requests, unchanged_since};
use super::trial::Trial;

pub(super) const TEMPLATE: &str = include_str!("scale_sets.yaml");
const POOL: &str = "AzureMachinePool";

/// A step that fails ends the others.
pub(super) async fn run(trial: &mut Trial<'_>, results: &mut Results) -> Option<()> {
    let id = |arm_type, name| {
        trial
            .setting
            .group
            .provided(arm_type, &format!("capz-verify-{name}"))
            .ok()
    };
    let [uniform, flexible] = [id(SCALE_SETS, "uniform")?, id(SCALE_SETS, "flexible")?];
    let (network, rules, link) = (
        id(NETWORKS, "net")?,
        id(SECURITY_GROUPS, "nodes")?,
        id(PRIVATE_LINK_SERVICES, "link")?,
    );

    results
        .note(&checks::SETS_CREATE, trial.create(TEMPLATE).await)
        .then_some(())?;
    let azure = &trial.requests;
    results.note(&checks::USAGES, usages(azure, &network).await);
    results.note(&checks::INSTANCES, instance_fields(azure, &uniform).await);
    let interface = link_interface(azure, &link).await;
    let first_machine = only_instance(azure, &flexible).await;
    let (first_rules, first_set) = (
        azure.get(&rules, NETWORK_API).await,
        azure.get(&uniform, COMPUTE_API).await,
    );

    let rule = json!({"name": "deny_telnet", "description": "Deny Telnet", "protocol": "Tcp", "direction": "Inbound", "priority": 3000, "action": "Deny", "source": "*", "sourcePorts": "*", "destination": "*", "destinationPorts": "23"});
    let cluster = trial
        .objects
        .iter_mut()
        .find(|it| it["kind"] == "AzureCluster")?;
    cluster["spec"]["networkSpec"]["subnets"][1]["securityGroup"]["securityRules"] = json!([rule]);
    trial.edit(POOL, "", &json!({"additionalTags": {"step": "update"}}));
    let is_updated = results.note(&checks::SETS_UPDATE, trial.apply().await);
    let azure = &trial.requests;
    results.note(&checks::KEEPS_OMITTED, keeps_omitted(azure, &uniform).await);
    is_updated.then_some(())?;
    results.note(
        &checks::NETWORK_PRECONDITION,
        outdated(azure, &rules, NETWORK_API, first_rules).await,
    );
    let both = async {
        let outdated = outdated(azure, &uniform, COMPUTE_API, first_set).await?;
        Ok(format!(
            "{outdated}; {}",
            azure
                .check_is_refused(&uniform, COMPUTE_API, &Precondition::Absent)
                .await?
        ))
    };
    results.note(&checks::SET_PRECONDITIONS, both.await);
    let patched = patch(azure, &uniform, results).await;
    results.note(&checks::PATCH, patched);

    trial.edit(
        POOL,
        "",
        &json!({"template": {"image": {"marketplace": {"sku": "minimal"}}}}),
    );
    let is_upgraded = results.note(&checks::SETS_UPGRADE, trial.apply().await);
    if is_upgraded || first_machine.is_err() {
        results.note(
            &checks::FLEXIBLE,
            went_with_its_parts(&trial.requests, first_machine).await,
        );
    }
    is_upgraded.then_some(())?;
    results.note(&checks::REAPPLY, reapply(&trial.requests, &flexible).await);

    trial.edit("MachinePool", "uniform", &json!({"replicas": 2}));
    results
        .note(&checks::SETS_SCALE, trial.apply().await)
        .then_some(())?;
    let stopped = async {
        trial
            .requests
            .act(&uniform, "deallocate", COMPUTE_API)
            .await?;
        trial.apply_nothing().await
    };
    results.note(&checks::SETS_STOP, stopped.await);

    results
        .note(&checks::SETS_DELETE, trial.delete().await)
        .then_some(())?;
    let went = async { check_is_gone(&trial.requests, &interface?, NETWORK_API).await };
    results
        .note(&checks::LINK_INTERFACE, went.await)
        .then_some(())
}

async fn usages(azure: &Requests, network: &ArmId) -> anyhow::Result<String> {
    let listed = azure.list(network, "usages", NETWORK_API, &[]).await?;
    let nodes = listed
        .iter()
        .find(|it| text(&it["id"]).ends_with("/subnets/nodes"));
    let nodes = nodes.context("the list lacks the subnet")?;
    let (used, limit) = (&nodes["currentValue"], &nodes["limit"]);
    ensure!(
        used.as_f64() > Some(0.0) && limit.as_f64() > used.as_f64(),
        "a subnet with machines has {used} of {limit} in use"
    );
    Ok(String::new())
}

async fn link_interface(azure: &Requests, link: &ArmId) -> anyhow::Result<ArmId> {
    let service = azure.get(link, NETWORK_API).await?;
    let interface = text(&service["properties"]["networkInterfaces"][0]["id"]);
    interface.parse().context("the service names no interface")
}

async fn check_is_gone(azure: &Requests, id: &ArmId, api_version: &str) -> anyhow::Result<String> {
    ensure!(
        azure.find(id, api_version).await?.is_none(),
        "{} is left",
        id.short_name()
    );
    Ok(String::new())
}

/// The one instance of a scale set, which the manager must recognise as such.
async fn only_instance(azure: &Requests, id: &ArmId) -> anyhow::Result<Value> {
    let body = azure.get(id, COMPUTE_API).await?;
    let Listing {
        scope,
        collection,
        filter,
    } = Listing::of(id, &body);
    let query = Vec::from_iter(filter.as_deref().map(|filter| ("$filter", filter)));
    let mut listed = azure.list(&scope, collection, COMPUTE_API, &query).await?;
    let count = ScaleSet::read(id, &body, &listed).instances.len();
    ensure!(
        count == 1 && listed.len() == 1,
        "{count} of {} listed machines are recognised, where one runs",
        listed.len()
    );
    Ok(listed.remove(0))
}

async fn instance_fields(azure: &Requests, id: &ArmId) -> anyhow::Result<String> {
    let instance = only_instance(azure, id).await?;
    for pointer in [
        "/osProfile/computerName",
        "/timeCreated",
        "/latestModelApplied",
        "/storageProfile/imageReference/sku",
    ] {
        ensure!(
            instance["properties"].pointer(pointer).is_some(),
            "it lacks {}",
            pointer[1..].replace('/', ".")
        );
    }
    Ok(String::new())
}

async fn went_with_its_parts(
    azure: &Requests,
    machine: anyhow::Result<Value>,
) -> anyhow::Result<String> {
    let properties = &machine?["properties"];
    let disk = text(&properties["storageProfile"]["osDisk"]["managedDisk"]["id"]);
    let interface = text(&properties["networkProfile"]["networkInterfaces"][0]["id"]);
    check_is_gone(
        azure,
        &disk.parse().context("the machine names no disk")?,
        DISK_API,
    )
    .await?;
    check_is_gone(
        azure,
        &interface
            .parse()
            .context("the machine names no interface")?,
        NETWORK_API,
    )
    .await
}

async fn reapply(azure: &Requests, scale_set: &ArmId) -> anyhow::Result<String> {
    let id = text(&only_instance(azure, scale_set).await?["id"]).parse()?;
    azure.act(&id, "reapply", COMPUTE_API).await?;
    let state = azure.get(&id, COMPUTE_API).await?["properties"]["provisioningState"].take();
    ensure!(
        state == "Succeeded",
        "the machine is then in the state {state}"
    );
    Ok(String::new())
}

async fn outdated(
    azure: &Requests,
    id: &ArmId,
    api_version: &str,
    earlier: anyhow::Result<Value>,
) -> anyhow::Result<String> {
    let unmet = unchanged_since(&earlier?).context("it has no ETag")?;
    azure.check_is_refused(id, api_version, &unmet).await
}

async fn keeps_omitted(azure: &Requests, id: &ArmId) -> anyhow::Result<String> {
    let before = azure.get(id, COMPUTE_API).await?;
    let mut partial = before.clone();
    let omitted = json!({"sku": null, "properties": {"virtualMachineProfile": {"networkProfile": null, "extensionProfile": null}}});
    capz_json::merge(&mut partial, &omitted);
    azure.put(id, COMPUTE_API, &partial).await?;
    check_model_is_kept(&before, &azure.get(id, COMPUTE_API).await?)
}

async fn patch(azure: &Requests, id: &ArmId, results: &mut Results) -> anyhow::Result<String> {
    let before = azure.get(id, COMPUTE_API).await?;
    let mut tags = before["tags"].clone();
    capz_json::merge(&mut tags, &json!({"step": null}));
    let patch = json!({"sku": before["sku"], "tags": tags});
    azure
        .finish(|| azure.0.patch(id, COMPUTE_API, &patch, None))
        .await?;
    let after = azure.get(id, COMPUTE_API).await?;
    let is_replaced = after["tags"]["step"].is_null();
    results.note(
        &checks::PATCH_TAGS,
        is_replaced.then(String::new).context("they are merged"),
    );
    check_model_is_kept(&before, &after)
}

fn check_model_is_kept(before: &Value, after: &Value) -> anyhow::Result<String> {
    ensure!(before["sku"] == after["sku"], "its sku has changed");
    let [before, after] = [before, after].map(|it| &it["properties"]["virtualMachineProfile"]);
    for (profile, list) in [
        ("networkProfile", "networkInterfaceConfigurations"),
        ("extensionProfile", "extensions"),
    ] {
        // An earlier step may have lost them.
        ensure!(
            !capz_json::is_empty(&after[profile][list]),
            "its {list} are gone"
        );
        let names = |model: &Value| {
            Vec::from_iter(items(&model[profile][list]).map(|it| it["name"].clone()))
        };
        ensure!(
            names(before).iter().all(|it| names(after).contains(it)),
            "it has lost its {profile}"
        );
    }
    Ok(String::new())
}
