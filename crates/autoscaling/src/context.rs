//! State that the controllers share. It is rebuilt when the detected platform changes.

use std::sync::Arc;

use capz_api::names::{condition::READY, label};
use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{Cache, Caches, Error, Events, Metrics, Object};
use kube::Client;
use serde_json::{Value, json};

use crate::Settings;
use crate::cluster_autoscaler::Release;
use crate::names::Api;
use crate::platform::{OPERATOR, Platform};

pub(crate) const FIELD_MANAGER: &str = "capz-autoscaling";

pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) platform: Platform,
    pub(crate) release: Release,
    pub(crate) events: Events,
    pub(crate) metrics: Metrics,
    /// Limited only by `--namespace`.
    pub(crate) caches: Caches,
    /// The caches of OpenShift's two machine namespaces, in the order of [`Api::BOTH`].
    namespaced: [Caches; 2],
    /// The same for Machines and MachineSets, whose mirrors only the sync's account may write.
    paired: [Caches; 2],
}

impl Context {
    pub(crate) async fn new(
        client: &Client,
        settings: &Settings,
        platform: Platform,
        metrics: &Metrics,
    ) -> Result<Self, Error> {
        let version = client.apiserver_version().await;
        let version =
            version.map_err(|error| Error::kube("read the version of Kubernetes", error))?;
        let as_sync = match settings.sync_user() {
            Some(user) => capz_runtime::impersonating(client, &user)?,
            None => client.clone(),
        };
        let in_both = |client: &Client| {
            let namespaces = Api::BOTH.map(|api| Some(api.namespace().to_owned()));
            namespaces.map(|namespace| Caches::new(client.clone(), namespace, FIELD_MANAGER))
        };
        Ok(Self {
            release: Release::new(settings, platform, &version.git_version),
            settings: settings.clone(),
            platform,
            events: Events::new(client.clone(), FIELD_MANAGER),
            metrics: metrics.clone(),
            caches: Caches::new(client.clone(), settings.namespace.clone(), FIELD_MANAGER),
            namespaced: in_both(client),
            paired: in_both(&as_sync),
        })
    }

    /// The caches of the other kinds in an API's namespace.
    pub(crate) fn caches_of(&self, api: Api) -> &Caches {
        self.choose(api, &self.namespaced)
    }

    /// The cache of one of an API's kinds. Its watch starts now, if this is the first use.
    pub(crate) async fn cache_of(&self, api: Api, kind: &str) -> Result<Cache, Error> {
        self.choose(api, &self.paired).of(&api.resource(kind)).await
    }

    fn choose<'a>(&'a self, api: Api, on_openshift: &'a [Caches; 2]) -> &'a Caches {
        match api {
            _ if !self.platform.has_machine_api => &self.caches,
            Api::Machine => &on_openshift[0],
            Api::Cluster => &on_openshift[1],
        }
    }

    pub(crate) fn is_watched(&self, object: &Object) -> bool {
        let filter = self.settings.watch_filter.as_deref();
        filter.is_none() || object.label(label::WATCH_FILTER) == filter
    }

    /// Sets the Ready condition. OpenShift's CRDs drop conditions, so a new failure is also an event.
    pub(crate) async fn report(
        &self,
        cache: &Cache,
        object: &Arc<Object>,
        ready: Condition,
        reported: &mut Option<Condition>,
    ) -> Result<(), Error> {
        let mut conditions = Conditions::of(&object.value());
        let is_same = |old: &Condition| old.reason == ready.reason && old.message == ready.message;
        let is_new = !conditions.iter().chain(&*reported).any(is_same);
        conditions.set(ready.clone());
        let status = json!({"conditions": conditions});
        cache.patch_status(object, &status).await?;
        if is_new && !ready.is_true() {
            let (reason, message) = (&ready.reason, &ready.message);
            self.events.warning(object, reason, message).await;
        }
        *reported = Some(ready);
        Ok(())
    }
}

pub(crate) fn ready(reason: &str, message: &str) -> Condition {
    Condition::new(READY, true, reason).with_message(message)
}

pub(crate) fn not_ready(reason: &str, message: impl AsRef<str>) -> Condition {
    Condition::new(READY, false, reason).with_message(message.as_ref())
}

/// Whether an object has this condition with the status True.
pub(crate) fn is_true(object: &Value, type_: &str) -> bool {
    let conditions = Conditions::of(object);
    conditions.get(type_).is_some_and(Condition::is_true)
}

/// The Ready condition of ClusterAutoscalers and MachineAutoscalers when OpenShift's own operator runs.
pub(crate) fn standing_down() -> Condition {
    let message = format!("OpenShift's own {OPERATOR} is in charge, so capz does nothing here");
    not_ready("StandingDown", message)
}
