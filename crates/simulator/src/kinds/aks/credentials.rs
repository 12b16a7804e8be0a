//! A cluster's kubeconfigs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::cluster::{self, CLUSTER};
use crate::arm::{Arm, RequestContext, Stored};
use crate::digest::fingerprint;
use crate::entra::AKS_SERVER;
use crate::id::Id;
use crate::json::Json;
use crate::wire::{Failure, Outcome, Reply, require};

pub(crate) fn set_api_server(arm: &mut Arm, id: &Id, kubeconfig: &str) -> Outcome {
    require(
        arm.find(id)?.is(&CLUSTER),
        "BadRequest",
        format!("{id} is not a cluster."),
    )?;
    // The parser's error message would quote the file, including its keys.
    let is_kubeconfig =
        serde_saphyr::from_str::<Value>(kubeconfig).is_ok_and(|config| config.has("clusters"));
    require(
        is_kubeconfig,
        "BadRequest",
        "kubeconfig must be YAML or JSON with a list of clusters.",
    )?;
    arm.store
        .edit(id, |cluster| cluster.notes.set("kubeconfig", kubeconfig));
    arm.resume_waiting_operations(id);
    Ok(())
}

pub(super) fn admin(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let cluster = provisioned(arm, ctx)?;
    let has_accounts = !cluster.body.is_true("properties.disableLocalAccounts");
    require(
        has_accounts,
        "BadRequest",
        "The cluster has local accounts disabled, so it has no static credential.",
    )?;
    Ok(answer(
        "clusterAdmin",
        &static_kubeconfig(arm, &cluster, "clusterAdmin")?,
    ))
}

pub(super) fn user(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let cluster = provisioned(arm, ctx)?;
    let mut kubeconfig = static_kubeconfig(arm, &cluster, "clusterUser")?;
    if cluster.body.is_true("properties.aadProfile.managed") {
        let plugin = json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "kubelogin", "provideClusterInfo": false,
            "args": ["get-token", "--server-id", AKS_SERVER, "--tenant-id", cluster.tenant, "--login", "devicecode"],
        }});
        let mut config: Value = serde_saphyr::from_str(&kubeconfig).map_err(|_| unwritable())?;
        config.each("users.*.user", &mut |user| user.clone_from(&plugin));
        kubeconfig = serde_saphyr::to_string(&config).map_err(|_| unwritable())?;
    }
    Ok(answer("clusterUser", &kubeconfig))
}

fn provisioned(arm: &Arm, ctx: &RequestContext) -> Outcome<std::sync::Arc<Stored>> {
    let cluster = arm.find(ctx.id)?;
    if cluster.state == "Creating" {
        return Err(Failure::new(
            409,
            "OperationNotAllowed",
            "The cluster is still being created.",
        ));
    }
    Ok(cluster)
}

/// The kubeconfig of the cluster's real API server, or else a generated one that names the cluster's
/// FQDN.
fn static_kubeconfig(arm: &Arm, cluster: &Stored, role: &str) -> Outcome<String> {
    if let Some(hosted) = cluster.notes.at("kubeconfig").as_str() {
        return Ok(hosted.to_owned());
    }
    let name = cluster.id.name();
    let user = format!(
        "{role}_{}_{name}",
        cluster.id.group().unwrap_or_default().name()
    );
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": {
            "server": format!("https://{}:443", cluster::fqdn(cluster)),
            "certificate-authority-data": STANDARD.encode(&arm.authority),
        }}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "users": [{"name": user, "user": {"token": fingerprint(&format!("{role} {}", cluster.uid))}}],
    });
    serde_saphyr::to_string(&config).map_err(|_| unwritable())
}

fn unwritable() -> Failure {
    Failure::new(
        500,
        "InternalServerError",
        "The simulator could not write the kubeconfig.",
    )
}

fn answer(name: &str, kubeconfig: &str) -> Reply {
    Reply::json(
        200,
        json!({"kubeconfigs": [{"name": name, "value": STANDARD.encode(kubeconfig)}]}),
    )
}
