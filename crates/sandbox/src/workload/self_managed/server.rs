//! A self-managed cluster's API server, and the kubeconfig Secret that leads to it.

use capz_runtime::{Caches, Error, Object, ReconcileContext};
use serde_json::json;

use super::membership::Membership;
use super::{HostingReconciler, reconcile_error};
use crate::api_server::ApiServer;
use crate::kubeconfig;
use crate::stand_in::{CLUSTER_LABEL, SECRET_TYPE, caches};
use crate::workload::unreachable_kubeconfig;

/// The annotation that marks a kubeconfig Secret as written by the sandbox.
const HOSTED: &str = "capz-sandbox/hosted";

pub(super) struct Server {
    kubeconfig: String,
    is_borrowed: bool,
    /// `None`: the cluster is simulated without an API server.
    caches: Option<Caches>,
    _process: Option<ApiServer>,
}

impl HostingReconciler {
    /// Returns the caches of the cluster's API server, starting the server and writing its kubeconfig
    /// Secret if necessary. Returns `None` while the cluster has no API server.
    pub(super) async fn server<'a>(
        &self,
        pass: &ReconcileContext,
        cluster: &Object,
        membership: &Membership,
        server: &'a mut Option<Server>,
    ) -> Result<Option<&'a Caches>, Error> {
        let name = kubeconfig::secret_name(cluster.name());
        let secret = pass
            .fetch(&self.secrets, cluster.namespace(), &name)
            .await?;
        let stored = secret
            .as_ref()
            .and_then(|secret| kubeconfig::in_secret(&secret.parse().ok()?));
        let is_ours = secret.is_some_and(|secret| secret.annotation(HOSTED).is_some());

        // If the Secret points at another local server, such as an AKS cluster's, use that server.
        if let Some(config) = stored
            .as_ref()
            .filter(|config| !is_ours && kubeconfig::is_local(config))
        {
            if server
                .as_ref()
                .is_none_or(|server| server.kubeconfig != *config)
            {
                *server = Some(Server {
                    caches: Some(caches(
                        &kubeconfig::client(config).map_err(reconcile_error)?,
                    )),
                    kubeconfig: config.clone(),
                    is_borrowed: true,
                    _process: None,
                });
            }
            return Ok(server.as_ref().and_then(|server| server.caches.as_ref()));
        }

        server.take_if(|server| server.is_borrowed);
        if server.is_none() {
            let has_control_plane = cluster.value()["spec"]["controlPlaneRef"].is_object();
            let mut members = membership.members();
            let Some(first) = members.find(|one| one.role.is_control_plane || !has_control_plane)
            else {
                return Ok(None);
            };
            *server = Some(
                self.start(cluster, &first.id)
                    .await
                    .map_err(reconcile_error)?,
            );
        }
        let Some(server) = server else {
            return Ok(None);
        };
        if stored.as_ref() != Some(&server.kubeconfig) {
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {
                    "namespace": cluster.namespace(),
                    "name": name,
                    "labels": { CLUSTER_LABEL: cluster.name() },
                    "annotations": { HOSTED: "true" },
                    "ownerReferences": [cluster.as_owner(false)],
                },
                "type": SECRET_TYPE,
                "stringData": { "value": server.kubeconfig },
            });
            self.secrets.apply(&secret).await?;
        }
        Ok(server.caches.as_ref())
    }

    async fn start(&self, cluster: &Object, first_machine: &str) -> crate::Result<Server> {
        let (host, name) = (&self.host, cluster.name());
        if !host.has_real_api_server(first_machine) {
            let dir = host.dir.join(cluster.uid());
            return Ok(Server {
                kubeconfig: unreachable_kubeconfig(name, &format!("{name}.invalid"), 6443, &dir)?,
                is_borrowed: false,
                caches: None,
                _process: None,
            });
        }
        let spec = host.spec(name, cluster.uid())?;
        let process = ApiServer::start(&host.launcher, &host.etcd, &spec).await?;
        Ok(Server {
            kubeconfig: host.kubeconfig_of(&process)?,
            is_borrowed: false,
            caches: Some(caches(&process.client)),
            _process: Some(process),
        })
    }
}
