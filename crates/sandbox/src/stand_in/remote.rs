//! Connections to workload clusters, through the kubeconfig that a control plane provider keeps.

use std::collections::HashMap;
use std::sync::Arc;

use capz_runtime::{Cache, Caches, Error, Key, LazyCache, Object, ReconcileContext, chain};
use k8s_openapi::api::core::v1::{Node, Secret};
use parking_lot::Mutex;

use super::{CLUSTER_LABEL, built_in, caches};
use crate::kubeconfig;

pub(super) enum Remote {
    /// There is no kubeconfig yet.
    NoKubeconfig,
    /// The cluster is simulated without an API server of its own, so the provider's status is trusted
    /// without checking Nodes.
    NoApiServer,
    Connected {
        nodes: Cache,
        caches: Arc<Caches>,
    },
}

impl Remote {
    pub(super) fn is_reachable(&self) -> bool {
        !matches!(self, Self::NoKubeconfig)
    }
}

pub(super) struct Remotes {
    secrets: LazyCache,
    connections: Mutex<HashMap<Key, (String, Arc<Caches>)>>,
}

impl Remotes {
    pub(super) async fn new(management: &Caches) -> Result<Self, Error> {
        Ok(Self {
            secrets: management.lazy(&built_in::<Secret>()).await?,
            connections: Mutex::default(),
        })
    }

    pub(super) async fn connect(
        &self,
        pass: &ReconcileContext,
        cluster: &Object,
    ) -> Result<Remote, Error> {
        let name = kubeconfig::secret_name(cluster.name());
        let secret = pass
            .fetch(&self.secrets, cluster.namespace(), &name)
            .await?;
        // Cluster API caches only Secrets with the cluster-name label, so it would not see others.
        let Some(secret) = secret.filter(|secret| secret.label(CLUSTER_LABEL).is_some()) else {
            return Ok(Remote::NoKubeconfig);
        };
        let Some(config) = kubeconfig::in_secret(&secret.parse()?) else {
            return Ok(Remote::NoKubeconfig);
        };
        if !kubeconfig::is_local(&config) || kubeconfig::is_shared(&config) {
            return Ok(Remote::NoApiServer);
        }
        let caches = self.caches_for(cluster.key(), config)?;
        let nodes = caches.of_cluster_scoped(&built_in::<Node>()).await?;
        Ok(Remote::Connected { nodes, caches })
    }

    pub(super) fn disconnect(&self, cluster: &Object) {
        self.connections.lock().remove(&cluster.key());
    }

    fn caches_for(&self, cluster: Key, config: String) -> Result<Arc<Caches>, Error> {
        let mut connections = self.connections.lock();
        if let Some((known, caches)) = connections.get(&cluster)
            && *known == config
        {
            return Ok(caches.clone());
        }
        let client = kubeconfig::client(&config).map_err(|error| Error::Other(chain(&error)))?;
        let caches = Arc::new(caches(&client));
        connections.insert(cluster, (config, caches.clone()));
        Ok(caches)
    }
}
