//! The KubeadmConfig: it writes a Secret with bootstrap data, once all that goes into it is there.

use std::sync::Arc;

use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error, Object, ReconcileContext, Reconciler};
use serde_json::{Value, json};

use crate::stand_in::objects::{create, holds, is_control_plane};
use crate::stand_in::report::{Report, renamed};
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
        let mut report = Report::of(&config);
        let paused = is_paused(&cluster, &config);
        report.set_paused(paused);
        if !paused {
            let waiting_for = match report.get("dataSecretName").is_string() {
                true => None,
                false => write_secret(core, pass, &config, &cluster).await?,
            };
            let ready = match waiting_for {
                Some(what) => Condition::new("Ready", false, "NotReady")
                    .with_message(&format!("waiting for {what}")),
                None => {
                    report.set("dataSecretName", config.name());
                    report.set("initialization.dataSecretCreated", true);
                    Condition::new("Ready", true, "Ready")
                }
            };
            report.set_older(ready.clone());
            report.set_condition(renamed(ready.clone(), "DataSecretAvailable"));
            report.set_condition(ready);
            report.set("observedGeneration", config.generation());
        }
        report.write(configs, &config).await.map(drop)
    }
}

/// Returns what it has to wait for, if anything.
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
    let is_initialized = holds(cluster, "ControlPlaneInitialized");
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

    // No machine runs this. It need only differ from all other data, as the real thing does.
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
