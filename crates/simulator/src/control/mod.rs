//! The control endpoint, and its client.

mod server;
mod types;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use server::serve;
use types::Command;
pub use types::{
    Call, Cluster, Contrary, Effect, Exchange, Filter, Guest, Instance, Inventory, Login, Resource,
    Setting, Taint, TokenRequest,
};

use crate::folder::Ports;
use crate::{Cloud, Error};

/// Inspects and controls a simulator, in this process or another. Cheap to clone.
///
/// Its calls do not appear in the request log and do not trigger faults. Calls that wait fail after two
/// minutes. An ID argument is any value that displays as an ARM ID.
#[derive(Clone, Debug)]
pub struct Control {
    http: reqwest::Client,
    url: String,
    port: u16,
    cloud: Cloud,
}

/// Connecting.
impl Control {
    /// Connects to the simulator that runs in `dir`.
    pub async fn connect(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let control = Self::at(Ports::of(dir.as_ref())?)?;
        control.refused_hosts().await?;
        Ok(control)
    }

    pub(crate) fn at(ports: Ports) -> Result<Self, Error> {
        // reqwest needs a crypto provider even for plain HTTP. This fails only if one is already
        // installed.
        let _ = crate::listeners::crypto().install_default();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            // A pooled connection dies with the runtime that opened it, and each test has its own
            // runtime.
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self {
            http,
            url: ports.control_url(),
            port: ports.http,
            cloud: Cloud::Public,
        })
    }

    /// The certificate that clients must trust, as PEM.
    pub async fn authority(&self) -> Result<String, Error> {
        self.send(Command::Authority).await
    }

    /// A handle that reads and edits single resources in `cloud`, not in the public one.
    pub fn in_cloud(&self, cloud: Cloud) -> Self {
        Self {
            cloud,
            ..self.clone()
        }
    }

    async fn send<T: DeserializeOwned>(&self, command: Command) -> Result<T, Error> {
        let answer = self
            .http
            .post(&self.url)
            .query(&[("cloud", self.cloud)])
            .json(&command)
            .send()
            .await?;
        if answer.status().is_success() {
            return Ok(answer.json().await?);
        }
        let refusal: Value = answer.json().await?;
        Err(Error::Refused(
            refusal["error"]
                .as_str()
                .unwrap_or("no reason given")
                .to_owned(),
        ))
    }
}

/// Fault injection. When several faults match a request, the oldest one applies.
impl Control {
    /// Applies `effect` to the next request that matches.
    pub async fn inject_once(&self, filter: Filter, effect: Effect) -> Result<Injected, Error> {
        self.inject(filter, effect, Some(1)).await
    }

    /// Applies `effect` to every request that matches, until [`Injected::finish`].
    pub async fn inject_always(&self, filter: Filter, effect: Effect) -> Result<Injected, Error> {
        self.inject(filter, effect, None).await
    }

    /// Keeps the next matching operation running: [`Effect::HoldOperation`], once.
    pub async fn hold_next(&self, filter: Filter) -> Result<Injected, Error> {
        self.inject_once(filter, Effect::HoldOperation).await
    }

    async fn inject(
        &self,
        filter: Filter,
        effect: Effect,
        times: Option<u32>,
    ) -> Result<Injected, Error> {
        let fault = self
            .send(Command::Inject {
                filter,
                effect,
                times,
            })
            .await?;
        Ok(Injected {
            control: self.clone(),
            fault,
        })
    }

    /// Changes how Azure behaves from now on.
    pub async fn set(&self, setting: Setting) -> Result<(), Error> {
        self.send(Command::Set { setting }).await
    }
}

/// Inspecting the requests of clients.
impl Control {
    /// The matching requests, oldest first, refused ones included.
    pub async fn requests(&self, filter: Filter) -> Result<Vec<Exchange>, Error> {
        self.send(Command::Requests { filter }).await
    }

    /// Every PUT, PATCH and DELETE sent to a subscription, refused ones included.
    pub async fn writes(&self, subscription: &str) -> Result<Vec<Exchange>, Error> {
        self.requests(Filter::subscription(subscription).writes())
            .await
    }

    /// The first matching request, which may have come already. See [`Filter::after`].
    pub async fn wait_for(&self, filter: Filter) -> Result<Exchange, Error> {
        self.send(Command::WaitFor { filter }).await
    }

    /// The token requests of a client ID, oldest first; of all clients for `""`.
    pub async fn token_requests(&self, client: &str) -> Result<Vec<TokenRequest>, Error> {
        self.send(Command::TokenRequests {
            client: client.to_owned(),
        })
        .await
    }

    /// Every `host:port` that the proxy has refused.
    pub async fn refused_hosts(&self) -> Result<Vec<String>, Error> {
        self.send(Command::RefusedHosts).await
    }

    /// Whether `value` is the last secret written to a dotted path, such as
    /// `properties.osProfile.customData`. Secrets are never returned or logged.
    pub async fn received_secret(
        &self,
        id: impl ToString,
        path: &str,
        value: Value,
    ) -> Result<bool, Error> {
        self.send(Command::ReceivedSecret {
            id: id.to_string(),
            path: path.to_owned(),
            value,
        })
        .await
    }
}

/// Reading and changing resources out of band. Each change is complete when the call returns.
impl Control {
    /// All that exists in a subscription, in any cloud, children included.
    pub async fn resources(&self, subscription: &str) -> Result<Vec<Resource>, Error> {
        self.send(Command::Resources {
            scope: format!("/subscriptions/{subscription}"),
        })
        .await
    }

    /// What a GET would return.
    pub async fn get(&self, id: impl ToString) -> Result<Option<Value>, Error> {
        self.send(Command::Get { id: id.to_string() }).await
    }

    /// Creates or updates a resource as another client would, under all of Azure's rules.
    pub async fn put(&self, id: impl ToString, body: Value) -> Result<Value, Error> {
        self.send(Command::Put {
            id: id.to_string(),
            body,
        })
        .await
    }

    /// Applies a JSON merge patch to what is stored, without validation: it may set read-only and
    /// unknown properties. A child, such as a pool or a subnet, is edited by its own ID.
    pub async fn edit(&self, id: impl ToString, patch: Value) -> Result<Value, Error> {
        self.send(Command::Edit {
            id: id.to_string(),
            patch,
        })
        .await
    }

    /// Deletes a resource or a group as another client would.
    pub async fn delete(&self, id: impl ToString) -> Result<(), Error> {
        self.send(Command::Delete { id: id.to_string() }).await
    }

    /// Lets the AKS autoscaler move an agent pool to `count` nodes, which must be in its range.
    pub async fn autoscale(&self, pool: impl ToString, count: u64) -> Result<(), Error> {
        self.send(Command::Autoscale {
            pool: pool.to_string(),
            count,
        })
        .await
    }

    /// Lets AKS upgrade a cluster that has an upgrade channel, and all its pools.
    pub async fn auto_upgrade(&self, cluster: impl ToString, version: &str) -> Result<(), Error> {
        self.send(Command::AutoUpgrade {
            cluster: cluster.to_string(),
            version: version.to_owned(),
        })
        .await
    }

    /// Stops an AKS cluster or pool, as `az aks stop` and `az aks nodepool stop` do.
    pub async fn stop(&self, id: impl ToString) -> Result<(), Error> {
        self.send(Command::Stop { id: id.to_string() }).await
    }

    /// Starts an AKS cluster or pool that is stopped.
    pub async fn start(&self, id: impl ToString) -> Result<(), Error> {
        self.send(Command::Start { id: id.to_string() }).await
    }

    /// Aborts the running operation of an AKS cluster or pool, as `az aks operation-abort` does.
    pub async fn abort(&self, id: impl ToString) -> Result<(), Error> {
        self.send(Command::Abort { id: id.to_string() }).await
    }

    /// Evicts an instance of a Spot scale set. Unlike the other changes this is an operation: the
    /// instance is `Deleting` for the latency, or while a fault holds its DELETE.
    pub async fn evict(&self, instance: impl ToString) -> Result<(), Error> {
        self.send(Command::Evict {
            instance: instance.to_string(),
        })
        .await
    }
}

/// For a program that runs real API servers for the simulated clusters.
impl Control {
    /// Waits up to 30 s for a version above `after`, then returns the inventory, changed or not.
    /// Unless `after` is 0, it waits at least a millisecond for each entry of the last one.
    pub async fn inventory(&self, after: u64) -> Result<Inventory, Error> {
        self.send(Command::Inventory { after }).await
    }

    /// While on, the creation of a cluster ends only once it has an API server. Survives a restart.
    pub async fn host_api_servers(&self, on: bool) -> Result<(), Error> {
        self.send(Command::HostApiServers { on }).await
    }

    /// Sets the admin kubeconfig that the cluster's credential calls return from now on.
    pub async fn set_api_server(
        &self,
        cluster: impl ToString,
        kubeconfig: impl ToString,
    ) -> Result<(), Error> {
        self.send(Command::SetApiServer {
            cluster: cluster.to_string(),
            kubeconfig: kubeconfig.to_string(),
        })
        .await
    }

    /// The loopback port of the proxy, the metadata service and the control endpoint.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Where an API server's token webhook can ask about Entra tokens for AKS.
    pub fn token_review_url(&self) -> String {
        self.url.replace("/control", "/tokenreviews")
    }
}

/// A fault that was injected. Dropping the handle leaves the fault in place.
#[derive(Clone, Debug)]
pub struct Injected {
    control: Control,
    fault: u64,
}

impl Injected {
    /// Waits until a request has triggered the fault, and returns the first such request's resource ID.
    /// For a held operation, this means that Azure has accepted the write.
    pub async fn reached(&self) -> Result<String, Error> {
        self.control
            .send(Command::Reached { fault: self.fault })
            .await
    }

    /// Lifts the fault. Operations that it holds end now, and requests that it holds are answered.
    pub async fn finish(&self) -> Result<(), Error> {
        self.control
            .send(Command::Finish { fault: self.fault })
            .await
    }

    /// Lifts the fault, and ends the operations that it holds as `Failed` with this code.
    pub async fn fail(&self, code: &str) -> Result<(), Error> {
        self.control
            .send(Command::Fail {
                fault: self.fault,
                code: code.to_owned(),
            })
            .await
    }
}
