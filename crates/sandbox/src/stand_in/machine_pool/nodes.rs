//! Matches a pool's provider IDs with the Nodes of its cluster.

use std::time::Duration;

use capz_runtime::conditions::Condition;
use capz_runtime::{Cache, Error};
use serde_json::json;

use super::{MachinePoolScope, READY_NODES};
use crate::stand_in::node::{self, provider_id, ready_for};
use crate::stand_in::remote::Remote;

impl MachinePoolScope<'_> {
    pub(super) async fn observe_nodes(&mut self, remote: &Remote) -> Result<(), Error> {
        let listed = self.spec.provider_ids.len() as u64;
        let (ready, available) = match remote {
            Remote::NoKubeconfig => return Ok(()),
            Remote::NoApiServer => (listed, listed),
            Remote::Connected { nodes, .. } => {
                self.delete_retired(nodes).await?;
                self.adopt(nodes).await?
            }
        };
        let replicas = self.count("replicas");
        self.status.set(READY_NODES, ready);
        self.status
            .set("deprecated.v1beta1.availableReplicas", available);
        let unavailable = replicas.saturating_sub(available);
        self.status
            .set("deprecated.v1beta1.unavailableReplicas", unavailable);
        let reason = if ready == replicas {
            "Ready"
        } else {
            "WaitingForReplicasReady"
        };
        self.status.set_v1beta1_condition(Condition::new(
            "ReplicasReady",
            ready == replicas,
            reason,
        ));
        Ok(())
    }

    /// Deletes the Nodes that were this pool's and whose provider ID has left the list.
    pub(super) async fn delete_retired(&self, nodes: &Cache) -> Result<(), Error> {
        for reference in self.status.get("nodeRefs").as_array().into_iter().flatten() {
            if let Some(node) = nodes.peek("", reference["name"].as_str().unwrap_or_default())
                && provider_id(&node).is_some_and(|id| !self.spec.provider_ids.contains(&id))
            {
                nodes.delete(&node).await?;
            }
        }
        Ok(())
    }

    /// Annotates the pool's Nodes and sets `nodeRefs`. Returns the numbers of ready and available
    /// Nodes.
    async fn adopt(&mut self, nodes: &Cache) -> Result<(u64, u64), Error> {
        let ids = self.spec.provider_ids.iter();
        let own: Vec<_> = ids
            .filter_map(|id| self.pass.nodes_with_id(nodes, id).pop())
            .collect();
        let owner_annotations = node::owner_annotations(&self.cluster, &self.pool.as_owner(true));
        let min_ready = Duration::from_secs(self.spec.template.spec.min_ready_seconds.into());

        let (mut references, mut ready, mut available) = (Vec::new(), 0, 0);
        for node in &own {
            nodes
                .patch_unconditionally(node, &owner_annotations)
                .await?;
            references.push(
                json!({ "apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid() }),
            );
            let Some(age) = ready_for(node) else { continue };
            ready += 1;
            match min_ready.saturating_sub(age) {
                Duration::ZERO => available += 1,
                rest => self.pass.wake_in(rest),
            }
        }
        self.status
            .set("nodeRefs", (!references.is_empty()).then_some(references));
        Ok((ready, available))
    }
}
