//! Simulates what the real kubeadm control plane provider inspects before each step: the objects that
//! `kubeadm init` creates, the static pods, and the etcd members, which it reaches through a kubelet.

mod init;
mod kubelet;
mod members;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use self::members::Members;
use super::membership::Membership;
use crate::error::{Action, Result};

const NAMESPACE: &str = "kube-system";
const MANAGER: &str = "kubeadm";
const COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub(super) struct ControlPlane {
    kubelet_port: u16,
    members: Arc<Mutex<Members>>,
    /// The names of the Nodes whose static pods have been created.
    published: BTreeSet<String>,
    _kubelet: JoinSet<()>,
}

impl ControlPlane {
    pub(super) async fn start() -> Result<Self> {
        let (members, mut tasks) = (Arc::default(), JoinSet::new());
        let started = kubelet::start(Arc::clone(&members), &mut tasks).await;
        Ok(Self {
            kubelet_port: started.action("start a kubelet's server")?,
            members,
            published: BTreeSet::new(),
            _kubelet: tasks,
        })
    }

    pub(super) async fn publish(
        &mut self,
        client: &Client,
        membership: &Membership,
    ) -> kube::Result<()> {
        let hosts = || {
            membership
                .members()
                .filter(|one| one.role.is_control_plane && one.has_node())
        };
        let names: BTreeSet<_> = hosts().map(|host| host.name.clone()).collect();
        if names == self.published {
            return Ok(());
        }
        self.members.lock().follow(&names);

        let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
        for pod in pods
            .list(&ListParams::default().labels("tier=control-plane"))
            .await?
        {
            let host = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
            if host.is_some_and(|host| !names.contains(host)) {
                pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0))
                    .await?;
            }
        }
        for host in hosts().filter(|host| !self.published.contains(&host.name)) {
            self.announce_kubelet(client, &host.name).await?;
            for component in COMPONENTS {
                run(&pods, component, &host.name).await?;
            }
            init::configure(client, &host.role.version).await?;
        }
        self.published = names;
        Ok(())
    }

    async fn announce_kubelet(&self, client: &Client, node: &str) -> kube::Result<()> {
        let status = json!({ "apiVersion": "v1", "kind": "Node", "status": {
            "addresses": [{ "type": "InternalDNS", "address": "127.0.0.1" }],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": self.kubelet_port } },
        }});
        let (nodes, params) = (
            Api::<Node>::all(client.clone()),
            PatchParams::apply(MANAGER).force(),
        );
        match nodes
            .patch_status(node, &params, &Patch::Apply(status))
            .await
        {
            // The Node has been deleted in the meantime.
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }
}

async fn run(pods: &Api<Pod>, component: &str, node: &str) -> kube::Result<()> {
    let name = format!("{component}-{node}");
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": { "tier": "control-plane", "component": component },
            // This marks a mirror pod, which a drain skips.
            "annotations": { "kubernetes.io/config.mirror": "simulated" },
        },
        "spec": { "nodeName": node, "containers": [{ "name": component, "image": component }] },
    });
    let status = json!({ "apiVersion": "v1", "kind": "Pod", "status": {
        "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }],
    }});
    let params = PatchParams::apply(MANAGER).force();
    pods.patch(&name, &params, &Patch::Apply(pod)).await?;
    pods.patch_status(&name, &params, &Patch::Apply(status))
        .await
        .map(drop)
}
