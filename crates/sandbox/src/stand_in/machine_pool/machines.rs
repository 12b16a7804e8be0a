//! Creates a Machine for each infrastructure machine of a pool, if the provider has such objects.

use capz_runtime::Error;
use serde_json::json;

use super::MachinePoolScope;
use crate::stand_in::contract::Reference;
use crate::stand_in::names::as_label;
use crate::stand_in::objects::{create, merged};
use crate::stand_in::remote::Remote;
use crate::stand_in::{CLUSTER_LABEL, node};

const POOL_LABEL: &str = "cluster.x-k8s.io/pool-name";

impl MachinePoolScope<'_> {
    pub(super) async fn sync_machines(&self, remote: &Remote) -> Result<(), Error> {
        let Some(infrastructure) = self
            .infrastructure
            .as_ref()
            .filter(|_| remote.is_reachable())
        else {
            return Ok(());
        };
        let Some(kind) = infrastructure.read::<String>("status.infrastructureMachineKind")? else {
            return Ok(());
        };
        let mut reference: Reference = self.spec.template.spec.infrastructure_ref.with_kind(&kind);
        let Some((_, cache)) = self.core.providers.cache_of(self.pass, &reference).await? else {
            return Err(Error::Other(format!("there is no CRD for {kind}")));
        };
        let (namespace, pool) = (self.pool.namespace(), as_label(self.pool.name()));
        let template = self.pool.value()["spec"]["template"].take();

        for member in self.pass.of_cluster(&cache, namespace, self.cluster.name()) {
            if member.label(POOL_LABEL) != Some(&pool) || member.is_deleting() {
                continue;
            }
            let id = node::provider_id(&member).unwrap_or_default();
            let version = match remote {
                Remote::Connected { nodes, .. } => node::find(self.pass, nodes, &id)
                    .map(|node| node.value()["status"]["nodeInfo"]["kubeletVersion"].take()),
                _ => None,
            };
            let mut wanted = json!({ "metadata": template["metadata"], "spec": {
                "deletion": template["spec"]["deletion"],
            }});
            let labels = json!({ CLUSTER_LABEL: self.cluster.name(), POOL_LABEL: pool });
            wanted = merged(wanted, &json!({ "metadata": { "labels": labels } }));
            if let Some(version) = version {
                wanted["spec"]["version"] = version;
            }
            let machines = &self.core.machines;
            if let Some(existing) = self.pass.get(machines, namespace, member.name()) {
                wanted["metadata"]["ownerReferences"] =
                    json!(existing.owners_with(self.pool.as_owner(true)));
                machines.patch(&existing, &wanted).await?;
                continue;
            }
            member.name().clone_into(&mut reference.name);
            let spec = json!({ "spec": {
                "clusterName": self.cluster.name(),
                "bootstrap": { "dataSecretName": "" },
                "infrastructureRef": reference,
            }});
            let wanted = merged(wanted, &spec);
            create(machines, &self.pool, member.name(), wanted).await?;
        }
        Ok(())
    }
}
