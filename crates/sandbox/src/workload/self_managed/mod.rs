//! Does the work of kubeadm and the kubelets for the simulated machines of a self-managed cluster.
//!
//! A machine joins the Cluster whose bootstrap data it was given, so one that got none, or the
//! wrong data, never becomes a Node. The cluster's API server starts with its first machine.

mod control_plane;
mod membership;
mod node_manager;
mod node_role;
mod server;

use std::sync::Arc;

use capz_runtime::{
    ApiResource, Cache, Controller, Error, LazyCache, Metrics, Object, ReconcileContext,
    Reconciler, Topics, chain,
};
use capz_simulator::Guest;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::control_plane::ControlPlane;
use self::membership::Membership;
use self::node_role::NodeRoles;
use self::server::Server;
use super::{FOLLOW, Host};
use crate::error::{Action, Result};
use crate::stand_in::{GROUP, built_in, caches};

/// An annotation of a Cluster: with the value `true`, its Nodes with an external cloud provider
/// stay uninitialised until a DaemonSet of cloud-node-manager would run on them.
pub const STRICT_NODES: &str = "capz-sandbox/strict-nodes";
const GUESTS: &str = "guests";

#[derive(Clone, Copy)]
pub(crate) struct HostingSettings {
    pub(crate) has_strict_nodes: bool,
    /// Whether to simulate the static pods and etcd, which the real control plane provider inspects.
    pub(crate) simulates_control_plane: bool,
}

struct HostingReconciler {
    host: Host,
    settings: HostingSettings,
    /// The caches of Machines, MachineSets and MachinePools: the kinds that name a bootstrap data
    /// Secret.
    owners: [Cache; 3],
    configs: Cache,
    secrets: LazyCache,
    guests: Arc<Mutex<Arc<[Guest]>>>,
    changes: Topics,
    ended: Arc<Notify>,
}

/// The state of one Cluster. Dropping it stops the Cluster's API server.
#[derive(Default)]
struct HostedCluster {
    roles: NodeRoles,
    server: Option<Server>,
    membership: Option<Membership>,
    control_plane: Option<ControlPlane>,
    cleanup: Option<CleanupOnDrop>,
}

/// When dropped, wakes the task that erases the data of deleted clusters.
struct CleanupOnDrop(Arc<Notify>);

impl Drop for CleanupOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// Hosts self-managed clusters, watching the Clusters and the simulator's machines, until something
/// fails.
pub(crate) async fn follow(
    host: Host,
    management: &Client,
    settings: HostingSettings,
) -> Result<()> {
    let caches = caches(management);
    let cache = async |group: &str, kind: &str| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind));
        caches.of(&resource).await.action(FOLLOW)
    };
    let clusters = cache(GROUP, "Cluster").await?;
    let inventory = host.azure.inventory(0).await.action(FOLLOW)?;
    let mut version = inventory.version;
    let guests = Arc::new(Mutex::new(Arc::from(inventory.guests)));
    let (changes, ended) = (Topics::default(), Arc::new(Notify::new()));
    let hosting = HostingReconciler {
        host: host.clone(),
        settings,
        owners: [
            cache(GROUP, "Machine").await?,
            cache(GROUP, "MachineSet").await?,
            cache(GROUP, "MachinePool").await?,
        ],
        configs: cache("bootstrap.cluster.x-k8s.io", "KubeadmConfig").await?,
        secrets: caches.lazy(&built_in::<Secret>()).await.action(FOLLOW)?,
        guests: guests.clone(),
        changes: changes.clone(),
        ended: ended.clone(),
    };

    let watch = async {
        loop {
            let inventory = host.azure.inventory(version).await.action(FOLLOW)?;
            version = inventory.version;
            let fresh = Arc::from(inventory.guests);
            if std::mem::replace(&mut *guests.lock(), Arc::clone(&fresh)) != fresh {
                changes.notify(GUESTS);
            }
        }
    };
    let sweep = async {
        loop {
            let exists = |uid: &str| clusters.peek_all().iter().any(|one| one.uid() == uid);
            host.erase_all_but(exists).await?;
            ended.notified().await;
        }
    };
    // A change to any machine triggers a pass over every Cluster, which the loop guard would take for a
    // loop.
    let controller = Controller::new("kubeadm", &clusters, hosting, &Metrics::default());
    tokio::select! {
        () = controller.without_loop_guard().run() => Ok(()),
        failure = watch => failure,
        failure = sweep => failure,
    }
}

impl Reconciler for HostingReconciler {
    type ObjectState = HostedCluster;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        cluster: Arc<Object>,
        hosted: &mut HostedCluster,
    ) -> Result<(), Error> {
        self.update_roles(pass, &cluster, &mut hosted.roles).await?;
        if hosted.roles.by_data_hash.is_empty() && hosted.membership.is_none() {
            return Ok(());
        }
        hosted
            .cleanup
            .get_or_insert_with(|| CleanupOnDrop(self.ended.clone()));
        let file = self.host.dir.join(cluster.uid()).join("members.json");
        let membership = hosted
            .membership
            .get_or_insert_with(|| Membership::open(file));

        pass.follow(&self.changes, GUESTS);
        let guests = self.guests.lock().clone();
        membership
            .admit(&guests, &hosted.roles.by_data_hash)
            .map_err(reconcile_error)?;
        let Some(server) = self
            .server(pass, &cluster, membership, &mut hosted.server)
            .await?
        else {
            return Ok(());
        };
        let is_strict =
            self.settings.has_strict_nodes || cluster.annotation(STRICT_NODES) == Some("true");
        let registered = membership.register(pass, server, &guests, is_strict).await;
        if self.settings.simulates_control_plane {
            let control_plane = match &mut hosted.control_plane {
                Some(running) => running,
                absent => absent.insert(ControlPlane::start().await.map_err(reconcile_error)?),
            };
            let published = control_plane.publish(server.client(), membership).await;
            published.map_err(|error| Error::kube("simulate the control plane", error))?;
        }
        registered
    }
}

fn reconcile_error(error: crate::Error) -> Error {
    Error::Other(chain(&error))
}
