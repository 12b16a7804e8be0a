//! Which of the built-in operator's kinds another Azure Service Operator serves.
//!
//! That operator serves the CRDs with its label. Only an administrator can change a CRD.

use std::collections::BTreeSet;

use capz_api::aso::{self, label};
use capz_runtime::Error;
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

type Definitions = Api<PartialObjectMeta<CustomResourceDefinition>>;

/// The names of their CRDs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExternalKinds(BTreeSet<String>);

impl ExternalKinds {
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let params = ListParams::default().labels(&selector());
        let listed = Definitions::all(client.clone()).list(&params).await;
        let listed = listed.map_err(|error| Error::kube("list the CRDs", error))?;
        let mut names = BTreeSet::from_iter(listed.iter().map(ResourceExt::name_any));
        names.retain(|name| aso::KINDS.iter().any(|kind| kind.crd_name() == *name));
        Ok(Self(names))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(crate) fn contains(&self, kind: &aso::Kind) -> bool {
        !self.0.is_empty() && self.0.contains(&kind.crd_name())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits until a kind passes from one operator to the other, and returns the name of its CRD.
    pub async fn until_outdated(&self, client: &Client) -> String {
        let config = watcher::Config::default().labels(&selector());
        let definitions = Definitions::all(client.clone());
        let mut events = watcher(definitions, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            if !matches!(
                event,
                Ok(watcher::Event::Init | watcher::Event::InitApply(_))
            ) && let Ok(now) = Self::read(client).await
                && let Some(name) = now.0.symmetric_difference(&self.0).next()
            {
                return name.clone();
            }
        }
        std::future::pending().await
    }
}

fn selector() -> String {
    format!("{}={}", label::SERVED_BY, label::ASO)
}
