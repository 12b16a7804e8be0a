//! Helpers for ownership tests: other teams' resources, false 404s, and resources that a deletion kept.

use capz_simulator::{Call, Effect, Filter, Injected};
use serde_json::{Value, json};

use crate::{World, condition};

impl<M> World<M> {
    /// Puts another team's database into a group, and returns its ID.
    pub async fn plant_database(&self, group: &str) -> String {
        let id = self.id(group, "Microsoft.Sql/servers/orders");
        self.provide(&id, json!({})).await;
        id
    }

    pub async fn plant_disk(&self, group: &str, name: &str, tags: Value) -> String {
        let id = self.id(group, &format!("Microsoft.Compute/disks/{name}"));
        let properties = json!({"creationData": {"createOption": "Empty"}, "diskSizeGB": 8});
        self.azure
            .put(
                &id,
                json!({"location": "westeurope", "tags": tags, "properties": properties}),
            )
            .await
            .unwrap();
        id
    }

    /// Creates another team's AKS cluster, without tags.
    pub async fn plant_aks(&self, id: &str, subnet: Option<&str>) {
        let pool = json!({"name": "theirs", "mode": "System", "count": 1, "vmSize": "Standard_D2s_v3", "vnetSubnetID": subnet});
        let properties = json!({"dnsPrefix": "theirs", "agentPoolProfiles": [pool]});
        let body = json!({"location": "westeurope", "identity": {"type": "SystemAssigned"}, "properties": properties});
        self.azure.put(id, body).await.unwrap();
    }

    /// Makes the next `times` reads of a resource return a false 404.
    pub async fn deny(&self, id: &str, times: usize) -> Vec<Injected> {
        let type_ = id.rsplit('/').nth(1).unwrap();
        let mut faults = Vec::new();
        for _ in 0..times {
            let reads = Filter::under(id).call(Call::Get).of_type(type_);
            faults.push(
                self.azure
                    .inject_once(reads, Effect::refuse(404, "ResourceNotFound"))
                    .await
                    .unwrap(),
            );
        }
        faults
    }

    /// Injects false 404s, and waits until they have been returned and a later read has succeeded.
    pub async fn deny_until_read_again(&self, id: &str, times: usize) {
        let seen = self.requests(self.filter()).await.len() as u64;
        self.deny(id, times).await;
        self.until("the false answers to pass", async || {
            let mut reads = self
                .requests(Filter::under(id).call(Call::Get).after(seen))
                .await;
            reads.retain(|read| read.id.eq_ignore_ascii_case(id));
            let denied = reads.iter().filter(|read| read.status == 404).count();
            denied >= times && reads.last().is_some_and(|read| read.status == 200)
        })
        .await;
    }

    /// The messages of the events with this reason, one on each line.
    pub async fn notes(&self, reason: &str) -> String {
        let events = self.events(reason).await;
        Vec::from_iter(events.iter().filter_map(|event| event["message"].as_str())).join("\n")
    }

    pub async fn assert_spared(&self, id: &str, reason: &str) {
        assert_ne!(self.resource(id).await, Value::Null, "{id} is gone");
        let notes = self.notes("ResourceSpared").await;
        let is_it = |note: &str| {
            note.to_lowercase()
                .starts_with(&format!("{id} stays").to_lowercase())
                && note.contains(reason)
        };
        assert!(notes.lines().any(is_it), "{id}, {reason}: {notes}");
    }

    pub async fn annotate(&self, kind: &str, name: &str, key: &str, value: Option<&str>) {
        self.patch(
            kind,
            name,
            json!({"metadata": {"annotations": {key: value}}}),
        )
        .await;
    }

    /// The top-level resources, as in `disks/data`, without those in the node resource groups of AKS.
    pub async fn top_level(&self) -> Vec<String> {
        let mut ids = self.resources().await;
        ids.retain(|id| matches!(id.matches('/').count(), 4 | 8) && !id.contains("/MC_"));
        let names = ids
            .iter()
            .map(|id| Vec::from_iter(id.rsplitn(3, '/').take(2)));
        let mut names = Vec::from_iter(names.map(|parts| format!("{}/{}", parts[1], parts[0])));
        names.sort();
        names
    }

    /// Waits until an object is ready or reports `NameTaken`. Returns whether it is ready.
    pub async fn until_settled(&self, kind: &str, name: &str) -> bool {
        let is_settled = |object: &Value| {
            let ready = condition(object, "Ready");
            crate::is_ready(object) || ready["reason"] == "NameTaken"
        };
        crate::is_ready(&self.until_object(kind, name, is_settled).await)
    }
}
