//! The steps and the assumptions of AKS.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use capz_api::conditions::Reason;
use capz_arm::{ArmId, Precondition};
use capz_json::{items, text};
use capz_plan::azure::{MANAGED_CLUSTERS, RESOURCES_API};
use capz_plan::graph::Outcome;
use capz_preview::{Draft, Options};
use serde_json::{Value, json};

use super::checks::{self, Results};
use super::requests::{PATIENCE, unchanged_since};
use super::trial::{Trial, yaml_in};
use crate::azure::{retrying, with_remedy};

pub(super) const TEMPLATE: &str = include_str!("aks.yaml");
pub(super) const API: &str = "2025-08-01";
const CONTROL_PLANE: &str = "AzureManagedControlPlane";
const POOL: &str = "AzureManagedMachinePool";
const SPOT_MARK: &str = "kubernetes.azure.com/scalesetpriority";

struct Aks<'t, 'a> {
    trial: &'t mut Trial<'a>,
    cluster: ArmId,
    /// The pool that the steps change.
    apps: ArmId,
}

/// A step that fails ends the others.
pub(super) async fn run(trial: &mut Trial<'_>, results: &mut Results) -> Option<()> {
    let cluster = trial
        .setting
        .group
        .provided(MANAGED_CLUSTERS, "capz-verify-aks")
        .ok()?;
    let apps = cluster.child("agentPools", "apps").ok()?;
    let mut aks = Aks {
        trial,
        cluster,
        apps,
    };
    let [_, upgraded, _] = &aks.trial.setting.versions;

    results
        .note(&checks::AKS_CREATE, aks.trial.create(TEMPLATE).await)
        .then_some(())?;
    results.note(&checks::KUBECONFIG, aks.kubeconfig().await);
    results.note(&checks::POOL_ORDER, aks.pool_order().await);
    let created = aks
        .trial
        .requests
        .get(&aks.apps, API)
        .await
        .unwrap_or_default();

    aks.set_options(true);
    results
        .note(&checks::AKS_UPDATE, aks.trial.apply().await)
        .then_some(())?;
    results.note(
        &checks::AKS_PRECONDITIONS,
        aks.preconditions(&created).await,
    );
    aks.set_options(false);
    let has_reset = results.note(&checks::AKS_RESET, aks.trial.apply().await);
    results.note(&checks::RESET_VALUES, aks.reset_values().await);
    has_reset.then_some(())?;

    aks.set_version(upgraded);
    results
        .note(&checks::AKS_UPGRADE, aks.trial.apply().await)
        .then_some(())?;
    results.note(&checks::POOLS_STAY, aks.pools_stay().await);
    let version = json!({"template": {"spec": {"version": format!("v{upgraded}")}}});
    aks.trial.edit("MachinePool", "", &version);
    results
        .note(&checks::AKS_UPGRADE_POOLS, aks.trial.apply().await)
        .then_some(())?;

    aks.trial
        .edit("MachinePool", "apps", &json!({"replicas": 2}));
    results
        .note(&checks::AKS_SCALE, aks.trial.apply().await)
        .then_some(())?;
    results.note(&checks::COUNT_WINS, aks.count_wins().await);
    aks.spot_marks(results).await;

    let stopped = aks.stop(results).await;
    results.note(&checks::AKS_STOP, stopped).then_some(())?;
    match aks.abort().await {
        Ok(Err(why)) => results.skip(&checks::ABORT, &why),
        tried => drop(results.note(&checks::ABORT, tried.map(Result::unwrap_or_default))),
    }
    results
        .note(&checks::AKS_DELETE, aks.delete().await)
        .then_some(())
}

impl Aks<'_, '_> {
    async fn properties(&self, id: &ArmId) -> anyhow::Result<Value> {
        Ok(self.trial.requests.get(id, API).await?["properties"].take())
    }

    fn set_options(&mut self, are_set: bool) {
        let patch = |spec: Value| are_set.then(|| [json!({"spec": spec}).to_string()]);
        let options = json!({"autoScalerProfile": {"scan-interval": "20s"}, "storageProfile": {"snapshotController": {"enabled": false}}});
        let tags = are_set.then(|| json!({"step": "update"}));
        self.trial.edit(
            CONTROL_PLANE,
            "",
            &json!({"additionalTags": tags, "asoManagedClusterPatches": patch(options)}),
        );
        let options = json!({"scaleDownMode": "Deallocate", "upgradeSettings": {"maxSurge": "50%", "drainTimeoutInMinutes": 20}});
        self.trial.edit(
            POOL,
            "apps",
            &json!({"nodeLabels": tags, "asoManagedClustersAgentPoolPatches": patch(options)}),
        );
    }

    fn set_version(&mut self, version: &str) {
        self.trial.edit(
            CONTROL_PLANE,
            "",
            &json!({"version": format!("v{version}")}),
        );
    }

    async fn kubeconfig(&self) -> anyhow::Result<String> {
        let call = || {
            self.trial
                .requests
                .0
                .post(&self.cluster, "listClusterAdminCredential", API)
        };
        let answer = retrying(call).await.map_err(with_remedy)?;
        let config = yaml_in(&answer["kubeconfigs"][0]["value"])
            .context("the answer has no YAML in base64")?;
        let server = &config["clusters"][0]["cluster"];
        ensure!(
            server["server"].is_string()
                && server["certificate-authority-data"].is_string()
                && config["users"][0]["user"].is_object(),
            "it lacks a server, an authority or a user"
        );
        Ok(String::new())
    }

    async fn pool_order(&self) -> anyhow::Result<String> {
        let listed = self.properties(&self.cluster).await?;
        let draft = Draft::new(self.trial.objects.clone(), None, Options::default());
        let planned = draft
            .and_then(|it| it.compare(None, None))
            .map(|it| it.resources)
            .unwrap_or_default();
        let sent = planned
            .iter()
            .find(|it| it.id == self.cluster)
            .context("the plan lacks the cluster")?;
        let [listed, sent] =
            [&listed, &sent.body["properties"]].map(|it| &it["agentPoolProfiles"][0]["name"]);
        ensure!(listed != sent, "they are listed as they were sent");
        Ok(String::new())
    }

    async fn preconditions(&self, earlier: &Value) -> anyhow::Result<String> {
        let mut seen = Vec::new();
        for unmet in unchanged_since(earlier)
            .into_iter()
            .chain([Precondition::Absent])
        {
            seen.push(
                self.trial
                    .requests
                    .check_is_refused(&self.apps, API, &unmet)
                    .await?,
            );
        }
        Ok(seen.join("; "))
    }

    async fn reset_values(&self) -> anyhow::Result<String> {
        let (cluster, pool) = (
            self.properties(&self.cluster).await?,
            self.properties(&self.apps).await?,
        );
        for (properties, pointer, expected) in [
            (&cluster, "/autoScalerProfile/scan-interval", json!("10s")),
            (
                &cluster,
                "/storageProfile/snapshotController/enabled",
                json!(true),
            ),
            (&pool, "/scaleDownMode", json!("Delete")),
            (&pool, "/upgradeSettings/maxSurge", json!("10%")),
            (&pool, "/upgradeSettings/drainTimeoutInMinutes", json!(30)),
            (&pool, "/nodeLabels/step", Value::Null),
        ] {
            if let Some(found) = properties.pointer(pointer).filter(|it| **it != expected) {
                bail!(
                    "{} is {found}, and not {expected}",
                    pointer[1..].replace('/', ".")
                );
            }
        }
        Ok(String::new())
    }

    async fn pools_stay(&self) -> anyhow::Result<String> {
        let pool = self.properties(&self.apps).await?;
        let version = text(&pool["currentOrchestratorVersion"]);
        ensure!(
            version == self.trial.setting.versions[0],
            "the pool runs {version}"
        );
        Ok(String::new())
    }

    /// It leaves the autoscaler off again.
    async fn count_wins(&self) -> anyhow::Result<String> {
        let requests = &self.trial.requests;
        let mut pool = requests.get(&self.apps, API).await?;
        let fixed = pool.clone();
        capz_json::merge(
            &mut pool,
            &json!({"properties": {"enableAutoScaling": true, "minCount": 1, "maxCount": 2}}),
        );
        requests.put(&self.apps, API, &pool).await?;
        pool["properties"]["count"] = 1.into();
        let written = requests.put(&self.apps, API, &pool).await;
        let count = self.properties(&self.apps).await?["count"].take();
        requests.put(&self.apps, API, &fixed).await?;
        written?;
        ensure!(count == 1, "the count stays {count}");
        Ok(String::new())
    }

    /// Not every subscription may have Spot pools.
    async fn spot_marks(&mut self, results: &mut Results) {
        let without = self.trial.objects.clone();
        let is_of_apps = |it: &&Value| text(&it["metadata"]["name"]).ends_with("apps");
        let copies = without
            .iter()
            .filter(is_of_apps)
            .filter_map(|it| it.to_string().replace("apps", "spot").parse::<Value>().ok());
        self.trial.objects.extend(copies);
        self.trial
            .edit("MachinePool", "spot", &json!({"replicas": 0}));
        self.trial
            .edit(POOL, "spot", &json!({"scaleSetPriority": "Spot"}));
        if let Err(error) = self.trial.apply().await {
            self.trial.objects = without;
            self.trial.forget_earlier();
            return results.skip(&checks::SPOT_MARKS, &format!("{error:#}"));
        }
        let taint = json!({"key": "step", "value": "update", "effect": "NoSchedule"});
        self.trial.edit(
            POOL,
            "spot",
            &json!({"nodeLabels": {"step": "update"}, "taints": [taint]}),
        );
        let updated = async {
            self.trial.apply().await?;
            let pool = self
                .properties(&self.cluster.child("agentPools", "spot")?)
                .await?;
            ensure!(
                pool["nodeLabels"][SPOT_MARK] == "spot",
                "the label is missing"
            );
            ensure!(
                items(&pool["nodeTaints"]).any(|it| text(it).starts_with(SPOT_MARK)),
                "the taint is missing"
            );
            Ok(String::new())
        };
        results.note(&checks::SPOT_MARKS, updated.await);
    }

    async fn stop(&mut self, results: &mut Results) -> anyhow::Result<String> {
        self.trial.edit(
            CONTROL_PLANE,
            "",
            &json!({"additionalTags": {"step": "stop"}}),
        );
        let request = self.trial.request_for(&self.cluster).await?;
        self.trial.requests.act(&self.cluster, "stop", API).await?;
        let finished = self.trial.write(&request, PATIENCE).await?;
        let is_held =
            matches!(&finished.outcome, Outcome::Held(why) if why.reason == Reason::Stopped);
        ensure!(
            is_held && finished.writes == 0,
            "the engine does not see that the cluster is stopped"
        );

        let pool = self.trial.requests.get(&self.apps, API).await?;
        let refusal = self.trial.requests.put(&self.apps, API, &pool).await.err();
        let code = refusal.map(|it| {
            it.to_string()
                .split(':')
                .next()
                .unwrap_or_default()
                .to_owned()
        });
        results.note(&checks::STOPPED_REFUSES, code.context("it was accepted"));
        self.trial.requests.act(&self.cluster, "start", API).await?;
        self.trial.apply().await
    }

    /// The inner error says why no upgrade could be aborted.
    async fn abort(&mut self) -> anyhow::Result<Result<String, String>> {
        let [_, running, next] = &self.trial.setting.versions;
        self.set_version(next);
        self.trial.forget_earlier();
        let upgrade = self.trial.request_for(&self.cluster).await?;
        self.trial.write(&upgrade, Duration::ZERO).await?;
        let aborted = self.trial.requests.act(&self.cluster, "abort", API).await;
        match self.trial.write(&upgrade, PATIENCE).await?.outcome {
            Outcome::Held(why) if why.reason == Reason::Aborted => {}
            Outcome::Settled => {
                return Ok(Err(aborted.map_or_else(
                    |error| format!("{error:#}"),
                    |()| "the upgrade ended first".to_owned(),
                )));
            }
            other => bail!("the engine does not report the abort, but {other:?}"),
        }
        self.set_version(running);
        self.trial.apply().await.map(Ok)
    }

    async fn delete(&mut self) -> anyhow::Result<String> {
        let name = self.properties(&self.cluster).await?["nodeResourceGroup"].take();
        let nodes = ArmId::group(self.cluster.subscription(), text(&name))?;
        let deleted = self.trial.delete().await?;
        ensure!(
            self.trial
                .requests
                .find(&nodes, RESOURCES_API)
                .await?
                .is_none(),
            "the group {name} is left"
        );
        Ok(deleted)
    }
}
