//! What kubeadm and kubelets would do on the simulated machines of a self-managed cluster.
//!
//! A machine joins the Cluster whose bootstrap data it was given, so one that got none, or the
//! wrong data, never becomes a Node. The cluster's API server starts with its first machine.

mod control_plane;
mod member;
mod node_manager;
mod roster;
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
use self::member::Roles;
use self::roster::Roster;
use self::server::Server;
use super::{FOLLOW, Host};
use crate::error::{Action, Result};
use crate::stand_in::{GROUP, built_in, caches};

/// An annotation of a Cluster: with the value `true`, its Nodes with an external cloud provider
/// stay uninitialised until a DaemonSet of cloud-node-manager would run on them.
pub const STRICT_NODES: &str = "capz-sandbox/strict-nodes";
const GUESTS: &str = "guests";

#[derive(Clone, Copy)]
pub(crate) struct Manners {
    pub(crate) has_strict_nodes: bool,
    /// Whether somebody will inspect the control plane's pods and its etcd.
    pub(crate) shows_control_plane: bool,
}

struct Hosting {
    host: Host,
    manners: Manners,
    /// Machines, and then the kinds that have a template for them.
    owners: [Cache; 3],
    configs: Cache,
    secrets: LazyCache,
    guests: Arc<Mutex<Arc<[Guest]>>>,
    changes: Topics,
    ended: Arc<Notify>,
}

/// What is kept for one Cluster. Dropping it stops the Cluster's API server.
#[derive(Default)]
struct Hosted {
    roles: Roles,
    server: Option<Server>,
    roster: Option<Roster>,
    control_plane: Option<ControlPlane>,
    end: Option<End>,
}

/// Has the remains of clusters that are gone swept away.
struct End(Arc<Notify>);

impl Drop for End {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// Follows the Clusters and the simulator's machines until something fails.
pub(crate) async fn follow(host: Host, management: &Client, manners: Manners) -> Result<()> {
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
    let hosting = Hosting {
        host: host.clone(),
        manners,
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
    // Each machine of any cluster wakes them all.
    let controller = Controller::new("kubeadm", &clusters, hosting, &Metrics::default());
    tokio::select! {
        () = controller.without_loop_guard().run() => Ok(()),
        failure = watch => failure,
        failure = sweep => failure,
    }
}

impl Reconciler for Hosting {
    type ObjectState = Hosted;

    async fn reconcile(
        &self,
        pass: &ReconcileContext,
        cluster: Arc<Object>,
        hosted: &mut Hosted,
    ) -> Result<(), Error> {
        self.learn_roles(pass, &cluster, &mut hosted.roles).await?;
        if hosted.roles.by_mark.is_empty() && hosted.roster.is_none() {
            return Ok(());
        }
        hosted.end.get_or_insert_with(|| End(self.ended.clone()));
        let file = self.host.dir.join(cluster.uid()).join("members.json");
        let roster = hosted.roster.get_or_insert_with(|| Roster::open(file));

        pass.follow(&self.changes, GUESTS);
        let guests = self.guests.lock().clone();
        roster
            .admit(&guests, &hosted.roles.by_mark)
            .map_err(other)?;
        let Some(server) = self
            .server(pass, &cluster, roster, &mut hosted.server)
            .await?
        else {
            return Ok(());
        };
        let is_strict =
            self.manners.has_strict_nodes || cluster.annotation(STRICT_NODES) == Some("true");
        let registered = roster.register(pass, server, &guests, is_strict).await;
        if self.manners.shows_control_plane {
            let control_plane = match &mut hosted.control_plane {
                Some(running) => running,
                absent => absent.insert(ControlPlane::start().await.map_err(other)?),
            };
            let shown = control_plane.show(server.client(), roster).await;
            shown.map_err(|error| Error::kube("show the control plane", error))?;
        }
        registered
    }
}

fn other(error: crate::Error) -> Error {
    Error::Other(chain(&error))
}
