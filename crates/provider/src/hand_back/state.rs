//! What the management cluster holds, and what the release to return to can read.

use std::collections::HashMap;

use capz_api::aso::{self, Policy, label};
use capz_api::names;
use capz_json::{group_of, items, text};
use capz_plan::kinds::aso::Credential;
use capz_plan::ownership::object::DefaultPolicy;
use capz_runtime::Error;
use kube::Client;
use kube::api::{DynamicObject, ListParams, PostParams};
use serde_json::Value;

use crate::install::{self, PROVIDER, PROVIDER_LABEL, inventory, settings};
use crate::shared::{bundled_aso, listing};

/// Upstream's CRDs, by group and kind.
pub(super) struct Target(HashMap<[String; 2], Value>);

/// A CRD, with its objects in the version in which they are stored.
pub(super) struct StoredKind {
    pub(super) crd: Value,
    pub(super) objects: Vec<Value>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) kinds: Vec<StoredKind>,
    /// The metadata of all Secrets and ConfigMaps, and the data of the credentials among them.
    pub(super) data: Vec<Value>,
    /// The objects of our install that exist, but for those that upstream's install keeps.
    pub(super) components: Vec<Value>,
    /// Those of the provider's namespace.
    pub(super) deployments: Vec<Value>,
    /// What shows that a manager is running.
    pub(super) running: Option<String>,
    pub(super) global_secret: Option<Value>,
    pub(super) namespaces: Vec<Value>,
    pub(super) inventory: Vec<Value>,
}

impl Target {
    pub(super) fn new(crds: Vec<Value>) -> Self {
        let key = |crd: &Value| {
            [&crd["spec"]["group"], &crd["spec"]["names"]["kind"]].map(|it| text(it).to_owned())
        };
        Self(crds.into_iter().map(|crd| (key(&crd), crd)).collect())
    }

    /// For an object, or a reference to one.
    pub(super) fn crd_of(&self, object: &Value) -> Option<&Value> {
        self.0
            .get(&[group_of(object), text(&object["kind"])].map(str::to_owned))
    }

    pub(super) fn successor(&self, kind: &StoredKind) -> Option<&Value> {
        let spec = &kind.crd["spec"];
        self.0
            .get(&[&spec["group"], &spec["names"]["kind"]].map(|it| text(it).to_owned()))
    }
}

/// The entry of a CRD's `versions` with this name, if it is served.
pub(super) fn served<'a>(crd: &'a Value, version: &str) -> Option<&'a Value> {
    items(&crd["spec"]["versions"]).find(|it| it["name"] == version && it["served"] == true)
}

impl StoredKind {
    pub(super) fn name(&self) -> &str {
        text(&self.crd["metadata"]["name"])
    }

    pub(super) fn is_aso(&self) -> bool {
        aso::is_aso_group(text(&self.crd["spec"]["group"]))
    }

    /// Whether the CRD has yet to be handed back.
    pub(super) fn is_ours(&self) -> bool {
        self.crd["metadata"]["labels"][label::SERVED_BY] == label::BUILT_IN
    }

    /// Whether only this provider has the kind, as with a ClusterAutoscaler.
    pub(super) fn is_extra(&self) -> bool {
        !self.is_aso() && self.crd["spec"]["group"] != capz_api::infrastructure::GROUP
    }
}

impl State {
    pub(super) async fn read(client: &Client, components: &[Value]) -> Result<Self, Error> {
        let (namespace, mut state) = (Some(client.default_namespace()), Self::default());
        for component in components {
            let (kind, name) = (
                text(&component["kind"]),
                text(&component["metadata"]["name"]),
            );
            if matches!(kind, "Namespace" | "ServiceAccount" | "Secret") {
                continue;
            }
            let (resource, within) = (
                listing::kind(text(&component["apiVersion"]), kind),
                namespace.filter(|_| component["metadata"]["namespace"].is_string()),
            );
            match listing::named(client, &resource, within, name).await? {
                Some(crd)
                    if kind == "CustomResourceDefinition"
                        && crd["metadata"]["deletionTimestamp"].is_null() =>
                {
                    let objects = listing::values(client, &listing::as_stored(&crd), None).await?;
                    state.kinds.push(StoredKind { crd, objects });
                }
                Some(found)
                    if found["metadata"]["labels"][PROVIDER_LABEL] == PROVIDER
                        && found["metadata"]["deletionTimestamp"].is_null() =>
                {
                    state.components.push(found)
                }
                _ => {}
            }
        }
        let secrets = listing::kind("v1", "Secret");
        state.data = listing::metadata(client, &secrets).await?;
        state
            .data
            .retain(|it| it["metadata"]["labels"][names::label::CREDENTIAL].is_null());
        let params = ListParams::default().labels(names::label::CREDENTIAL);
        state
            .data
            .extend(listing::selected(client, &secrets, None, params).await?);
        state
            .data
            .extend(listing::metadata(client, &listing::kind("v1", "ConfigMap")).await?);
        state.global_secret =
            listing::named(client, &secrets, namespace, Credential::GLOBAL_SECRET).await?;
        state.deployments =
            listing::values(client, &listing::kind("apps/v1", "Deployment"), namespace).await?;
        state.running = running_manager(client).await?;
        state.namespaces = listing::metadata(client, &listing::kind("v1", "Namespace")).await?;
        state.inventory = inventory::read(client).await?;
        Ok(state)
    }

    pub(super) fn managers(&self) -> impl Iterator<Item = &Value> {
        self.deployments.iter().filter(|it| install::is_ours(it))
    }

    /// The policy of a Namespace, else that of the manager's Deployment.
    pub(super) fn default_policy(&self, namespace: &str) -> DefaultPolicy {
        let of_namespace = self
            .namespaces
            .iter()
            .find(|it| it["metadata"]["name"] == namespace)
            .and_then(Policy::of);
        let mut env = self
            .managers()
            .flat_map(|it| items(&settings::container(it)["env"]));
        let of_manager = || {
            Policy::parse(text(
                &env.find(|it| it["name"] == "DEFAULT_RECONCILE_POLICY")?["value"],
            ))
        };
        DefaultPolicy {
            policy: of_namespace.or_else(of_manager).unwrap_or_default(),
            source: String::new(),
        }
    }
}

/// A sentence if a pod of ours is there, or any process holds the manager's Lease or answers for it.
pub(super) async fn running_manager(client: &Client) -> Result<Option<String>, Error> {
    let namespace = Some(client.default_namespace());
    let pods = listing::values(client, &listing::kind("v1", "Pod"), namespace).await?;
    let is_running = |it: &&Value| {
        install::runs_us(&it["spec"])
            && !matches!(text(&it["status"]["phase"]), "Succeeded" | "Failed")
    };
    if let Some(pod) = pods.iter().find(is_running) {
        return Ok(Some(format!(
            "the manager's pod {} has not ended",
            text(&pod["metadata"]["name"])
        )));
    }
    let lease = listing::named(
        client,
        &listing::kind("coordination.k8s.io/v1", "Lease"),
        namespace,
        install::LEASE,
    )
    .await?;
    let is_held = lease
        .and_then(|it| serde_json::from_value(it).ok())
        .is_some_and(bundled_aso::is_held);
    if is_held {
        return Ok(Some(format!(
            "a manager holds the Lease {}; stop it",
            install::LEASE
        )));
    }
    Ok(answers_webhooks(client)
        .await?
        .then(|| "a manager answers its webhooks; stop it".to_owned()))
}

/// A manager outside the cluster may hold no Lease. The webhooks fail closed, so without one a dry run
/// ends in an internal error.
async fn answers_webhooks(client: &Client) -> Result<bool, Error> {
    let configurations = listing::kind(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
    );
    if listing::named(
        client,
        &configurations,
        None,
        "capz-mutating-webhook-configuration",
    )
    .await?
    .is_none()
    {
        return Ok(false);
    }
    let kind = listing::kind(
        &format!("{}/v1beta1", capz_api::infrastructure::GROUP),
        "AzureMachineTemplate",
    );
    let params = PostParams {
        dry_run: true,
        field_manager: None,
    };
    let api = listing::api(client, &kind, Some(client.default_namespace()));
    Ok(
        match api
            .create(&params, &DynamicObject::new("hand-back", &kind))
            .await
        {
            Err(kube::Error::Api(status)) => {
                matches!(status.code, 400 | 422) || status.message.contains("admission webhook")
            }
            other => other.is_ok(),
        },
    )
}
