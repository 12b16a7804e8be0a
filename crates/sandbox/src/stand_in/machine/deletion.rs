//! The steps of deleting a Machine.

use capz_runtime::Error;
use serde_json::json;

use super::MachineScope;
use crate::stand_in::remote::Remote;

impl MachineScope<'_> {
    /// Takes the next deletion step. Returns the reason for the `Deleting` condition, or `None` when
    /// done.
    pub(super) async fn delete_next(&self) -> Result<Option<&'static str>, Error> {
        let scope = &self.scope;
        let name = scope
            .status
            .get("nodeRef.name")
            .as_str()
            .unwrap_or_default();
        let node = match &self.remote {
            Ok(Remote::Connected { nodes, .. }) if !scope.cluster.is_deleting() => {
                nodes.peek("", name).map(|node| (nodes, node))
            }
            _ => None,
        };

        if self.has_hook("pre-drain") {
            return Ok(Some("WaitingForPreDrainHook"));
        }
        let is_exempt = scope
            .object
            .annotation("machine.cluster.x-k8s.io/exclude-node-draining");
        if let Some((nodes, node)) = node.as_ref().filter(|_| is_exempt.is_none()) {
            // No pods run here, so draining only cordons the Node.
            let cordon = json!({ "spec": { "unschedulable": true } });
            nodes.patch_unconditionally(node, &cordon).await?;
        }
        if self.has_hook("pre-terminate") {
            return Ok(Some("WaitingForPreTerminateHook"));
        }
        for (part, reason) in [
            (&self.infrastructure, "WaitingForInfrastructureDeletion"),
            (&self.config, "WaitingForBootstrapDeletion"),
        ] {
            if let Some(part) = part {
                part.delete().await?;
                return Ok(Some(reason));
            }
        }
        if let Some((nodes, node)) = node {
            nodes.delete(&node).await?;
        }
        Ok(None)
    }

    fn has_hook(&self, moment: &str) -> bool {
        let prefix = format!("{moment}.delete.hook.machine.cluster.x-k8s.io");
        let mut annotations = self.scope.object.metadata.annotations.iter();
        annotations.any(|(key, _)| key.starts_with(&prefix))
    }
}
