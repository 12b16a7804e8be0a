//! The KubeadmConfig controller: writes the bootstrap data Secret once all of its inputs exist.

use std::sync::Arc;

use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use crate::stand_in::objects::{create, is_condition_true, is_control_plane};
use crate::stand_in::status::{StatusUpdate, renamed};
use crate::stand_in::{CLUSTER_LABEL, Core, GROUP, SECRET_TYPE, is_paused};

pub(in crate::stand_in) struct Configs(pub Arc<Core>, pub Cache);

impl Reconciler for Configs {
    type ObjectState = ();

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        config: Arc<Object>,
        (): &mut (),
    ) -> Result<(), Error> {
        let Self(core, configs) = self;
        let has_owner = ["Machine", "MachinePool"]
            .iter()
            .any(|kind| config.owner(GROUP, kind).is_some());
        let name = config
            .label(CLUSTER_LABEL)
            .filter(|_| has_owner && !config.is_deleting());
        let Some(cluster) =
            name.and_then(|name| pass.get(&core.clusters, config.namespace(), name))
        else {
            return Ok(());
        };
        let mut status = StatusUpdate::of(&config);
        let paused = is_paused(&cluster, &config);
        status.set_paused(paused);
        if !paused {
            let waiting_for = match status.get("dataSecretName").is_string() {
                true => None,
                false => write_secret(core, pass, &config, &cluster).await?,
            };
            let ready = match waiting_for {
                Some(what) => Condition::new("Ready", false, "NotReady")
                    .with_message(&format!("waiting for {what}")),
                None => {
                    status.set("dataSecretName", config.name());
                    status.set("initialization.dataSecretCreated", true);
                    Condition::new("Ready", true, "Ready")
                }
            };
            status.set_v1beta1_condition(ready.clone());
            status.set_condition(renamed(ready.clone(), "DataSecretAvailable"));
            status.set_condition(ready);
            status.set("observedGeneration", config.generation());
        }
        status.write(configs, &config).await.map(drop)
    }
}

/// Creates the bootstrap data Secret, or returns a description of the input that is still missing.
async fn write_secret(
    core: &Core,
    pass: &ReconcileContext,
    config: &Object,
    cluster: &Object,
) -> Result<Option<String>, Error> {
    let (namespace, spec) = (config.namespace(), config.value()["spec"].take());
    if pass
        .fetch(&core.secrets, namespace, config.name())
        .await?
        .is_some()
    {
        return Ok(None);
    }
    if cluster.value()["status"]["initialization"]["infrastructureProvisioned"] != true {
        return Ok(Some("the cluster's infrastructure".to_owned()));
    }
    let is_initialized = is_condition_true(cluster, "ControlPlaneInitialized");
    if !is_initialized && !is_control_plane(config) {
        return Ok(Some("the control plane".to_owned()));
    }

    let mut files = spec["files"].as_array().cloned().unwrap_or_default();
    for file in &mut files {
        let source = &file["contentFrom"]["secret"];
        let (Some(name), Some(key)) = (source["name"].as_str(), source["key"].as_str()) else {
            continue;
        };
        let secret = pass.fetch(&core.secrets, namespace, name).await?;
        let content = secret.map_or(Value::Null, |secret| secret.value()["data"][key].clone());
        if content.is_null() {
            return Ok(Some(format!("the key {key} of the Secret {name}")));
        }
        *file = json!({ "path": file["path"], "encoding": "base64", "content": content });
    }

    // No machine runs this data. Like real bootstrap data, it must be unique, since it identifies the
    // machine's Cluster.
    let verb = if is_initialized { "join" } else { "init" };
    let data =
        json!({ "write_files": files, "runcmd": [format!("kubeadm {verb} # {}", config.uid())] });
    let format = spec["format"].as_str().unwrap_or("cloud-config");
    let heading = if format == "ignition" {
        ""
    } else {
        "#cloud-config\n"
    };
    let secret = json!({
        "metadata": { "labels": { CLUSTER_LABEL: cluster.name() } },
        "type": SECRET_TYPE,
        "stringData": { "value": format!("{heading}{data}\n"), "format": format },
    });
    create(&core.secrets, config, config.name(), secret).await?;
    Ok(None)
}
