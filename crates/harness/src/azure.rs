//! A world's Azure subscription: the requests that it received, and its resources.

use capz_simulator::{Call, Exchange, Filter, Injected, Setting};
use serde_json::Value;

use crate::World;

impl<M> World<M> {
    /// The ID of a resource group.
    pub fn group(&self, name: &str) -> String {
        format!("/subscriptions/{}/resourceGroups/{name}", self.subscription)
    }

    /// The ID of a resource, as in `("fern", "Microsoft.Network/virtualNetworks/fern")`.
    pub fn id(&self, group: &str, rest: &str) -> String {
        format!("{}/providers/{rest}", self.group(group))
    }

    /// Matches all requests to the subscription.
    pub fn filter(&self) -> Filter {
        Filter::subscription(&self.subscription)
    }

    /// Matches the PUTs of a type, which is given by its last segments: `agentPools`.
    pub fn puts(&self, resource_type: &str) -> Filter {
        self.filter().call(Call::Put).of_type(resource_type)
    }

    pub async fn requests(&self, filter: Filter) -> Vec<Exchange> {
        self.azure.requests(filter).await.unwrap()
    }

    /// Every PUT, PATCH and DELETE so far, refused ones too, as in `PUT agentPools/apps`.
    pub async fn writes(&self) -> Vec<String> {
        let writes = self.requests(self.filter().writes()).await;
        let describe = |write: Exchange| {
            let call = format!("{:?}", write.call).to_uppercase();
            let type_ = write.resource_type.rsplit('/').next().unwrap();
            format!("{call} {type_}/{}", write.id.rsplit('/').next().unwrap())
        };
        writes.into_iter().map(describe).collect()
    }

    /// The bodies of the PUTs of a type, oldest first.
    pub async fn bodies(&self, resource_type: &str) -> Vec<Value> {
        let puts = self.requests(self.puts(resource_type)).await;
        puts.into_iter().map(|put| put.body).collect()
    }

    /// Azure accepts the next PUT of a type, and keeps its operation running until the test ends it.
    pub async fn hold_next_put(&self, resource_type: &str) -> Injected {
        self.azure
            .hold_next(self.puts(resource_type))
            .await
            .unwrap()
    }

    /// Sets the subscription's quota of CPU cores. `None` removes the limit.
    pub async fn limit_cores(&self, cores: Option<u64>) {
        let subscription = self.subscription.clone();
        let quota = Setting::CoreQuota {
            subscription,
            cores,
        };
        self.azure.set(quota).await.unwrap();
    }

    /// What a GET would return; null if there is no such resource.
    pub async fn resource(&self, id: &str) -> Value {
        self.azure.get(id).await.unwrap().unwrap_or_default()
    }

    /// The IDs of all resources in the subscription.
    pub async fn resources(&self) -> Vec<String> {
        let resources = self.azure.resources(&self.subscription).await.unwrap();
        resources.into_iter().map(|resource| resource.id).collect()
    }
}
