//! The commands and results of the control endpoint. In JSON, names are in camel case.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Cloud;
use crate::id::Id;

/// What a request to ARM does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Call {
    /// A read of a resource or a list, but not of an operation.
    Get,
    Put,
    Patch,
    Delete,
    /// An action, such as a credential call.
    Post,
    /// A read of an operation. It counts as a call on the resource that the operation changes.
    Poll,
}

impl Call {
    pub(crate) fn is_write(self) -> bool {
        matches!(self, Self::Put | Self::Patch | Self::Delete)
    }
}

/// Selects requests. Whatever is left unset matches all.
///
/// ```
/// # use capz_simulator::{Call, Filter};
/// let pool_writes = Filter::subscription("1234").call(Call::Put).of_type("agentPools");
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Filter {
    /// An ID, in any case. Matches that resource and everything below it.
    pub scope: String,
    pub calls: Vec<Call>,
    /// An ARM type or its last segments: `agentPools`, `Microsoft.Network/virtualNetworks`.
    #[serde(rename = "type")]
    pub resource_type: Option<String>,
    pub cloud: Option<Cloud>,
    /// Only requests with a higher [`Exchange::number`].
    pub after: u64,
}

impl Filter {
    /// Requests for `id` and everything below it.
    pub fn under(id: impl ToString) -> Self {
        Self {
            scope: id.to_string(),
            ..Self::default()
        }
    }

    pub fn subscription(subscription: &str) -> Self {
        Self::under(format_args!("/subscriptions/{subscription}"))
    }

    /// Adds to the calls that match.
    pub fn call(mut self, call: Call) -> Self {
        self.calls.push(call);
        self
    }

    /// Adds PUT, PATCH and DELETE to the calls that match.
    pub fn writes(self) -> Self {
        self.call(Call::Put).call(Call::Patch).call(Call::Delete)
    }

    pub fn of_type(self, resource_type: &str) -> Self {
        Self {
            resource_type: Some(resource_type.to_owned()),
            ..self
        }
    }

    pub fn in_cloud(self, cloud: Cloud) -> Self {
        Self {
            cloud: Some(cloud),
            ..self
        }
    }

    pub fn after(self, number: u64) -> Self {
        Self {
            after: number,
            ..self
        }
    }

    pub(crate) fn matches(&self, cloud: Cloud, call: Call, id: &Id, resource_type: &str) -> bool {
        (self.calls.is_empty() || self.calls.contains(&call))
            && self.cloud.is_none_or(|wanted| wanted == cloud)
            && id.is_within(&Id::from(self.scope.as_str()))
            && self
                .resource_type
                .as_ref()
                .is_none_or(|wanted| is_type(resource_type, wanted))
    }
}

/// Whether `wanted` is the type or its last segments.
fn is_type(resource_type: &str, wanted: &str) -> bool {
    let mut segments = resource_type.rsplit('/');
    wanted.rsplit('/').all(|wanted| {
        segments
            .next()
            .is_some_and(|segment| segment.eq_ignore_ascii_case(wanted))
    })
}

/// What a fault does to a request that it matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Effect {
    /// Accept the write, and keep its operation running until the fault is finished or failed.
    /// Writes that are refused, or that Azure answers without an operation, do not count.
    HoldOperation,
    /// Accept the write, and let its operation end as `Failed` with this code.
    FailOperation { code: String },
    /// Neither apply nor answer the request until the fault is finished.
    HoldRequest,
    /// Apply the request, and keep its answer back until the fault is finished.
    HoldAnswer,
    /// Apply the request, and close the connection without an answer.
    LoseAnswer,
    /// Answer with this error, and apply nothing.
    Refuse {
        status: u16,
        code: String,
        retry_after: Option<u64>,
    },
    /// Answer as ARM does when it throttles, with this `Retry-After`, and apply nothing.
    Throttle { seconds: u64 },
    /// Apply the write, and answer the next `reads` GETs of its resource as if it had not been sent.
    StaleReads { reads: u32 },
}

impl Effect {
    pub fn refuse(status: u16, code: &str) -> Self {
        Self::Refuse {
            status,
            code: code.to_owned(),
            retry_after: None,
        }
    }

    pub fn fail_operation(code: &str) -> Self {
        Self::FailOperation {
            code: code.to_owned(),
        }
    }
}

/// A lasting change to how Azure behaves, in all clouds. A later setting for the same subject
/// replaces the earlier one, and settings survive a restart.
// Not `Debug`, since one of them holds a secret.
#[derive(Clone, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Setting {
    /// A policy adds these tags to whatever is written below the ID `scope`.
    PolicyTags {
        scope: String,
        tags: BTreeMap<String, String>,
    },
    /// Whether the subscription exists. All do until told otherwise.
    SubscriptionKnown { subscription: String, known: bool },
    /// AKS learns a property for resources below the ID `scope`, and no longer drops it. `path` is
    /// dotted and starts at the body of a cluster or a pool: `properties.securityProfile.novelty`.
    KnownProperty { scope: String, path: String },
    /// Clients have no rights on the resources at or below the ID `scope`, so a write that names one in
    /// its body is refused.
    NoLinkedRights { scope: String, on: bool },
    /// Whether AKS clusters and pools have an `eTag`. They do until told otherwise.
    AksEtags { subscription: String, on: bool },
    /// The newest Kubernetes version that AKS offers the subscription. It refuses a later one.
    NewestVersion {
        subscription: String,
        version: String,
    },
    /// The most vCPUs that the subscription may run in each region; `None` lifts the quota.
    CoreQuota {
        subscription: String,
        cores: Option<u64>,
    },
    /// The maximum number of instances that Azure can allocate in a zone of each region; `None` lifts
    /// the limit. The zone `""` means instances without a zone.
    ZoneCapacity {
        subscription: String,
        zone: String,
        instances: Option<u64>,
    },
    /// Every region lists this size beside the common ones, if its name is well-formed.
    OfferedSize { size: String },
    /// The size is listed as restricted in these zones, and refused there.
    RestrictedZones {
        subscription: String,
        size: String,
        zones: Vec<String>,
    },
    /// What Resource Health says of a resource: `Available`, `Degraded`, `Unavailable` or `Unknown`.
    Health {
        id: String,
        state: String,
        reason: String,
        summary: String,
    },
    /// How long the client's tokens last from now on. The default is an hour.
    TokenLifetime { client: String, seconds: u32 },
    /// Entra refuses this secret or assertion of the client. `None` refuses the client altogether,
    /// as a managed identity too. Tokens already issued stay valid.
    Revoked {
        client: String,
        secret: Option<String>,
    },
    /// For this long after a managed identity is created, a role assignment that names it without a
    /// `principalType` is refused. The default is the latency, or 30 s when that is `recorded`.
    ReplicationDelay { subscription: String, seconds: u32 },
    /// Scale set instances that are made while this is on run, but never join a cluster.
    BootFails { subscription: String, on: bool },
    /// How many items a page of a list holds in the subscription. The default is 50.
    PageSize { subscription: String, items: usize },
    /// The subscription no longer behaves as clients assume.
    Contrary {
        subscription: String,
        behaviour: Contrary,
    },
}

/// The opposite of something that the simulator assumes about Azure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Contrary {
    /// `If-Match` and `If-None-Match` have no effect.
    IgnoresPreconditions,
    /// A PUT of a scale set that has no extension profile removes its extensions.
    ErasesOmittedExtensions,
    /// An AKS cluster's version cannot be lowered again after an aborted upgrade.
    KeepsAbortedVersion,
}

/// A request that reached ARM. The answer's body is only in `azure-requests.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    /// Counts from 1 in the order of arrival, since the simulator started.
    pub number: u64,
    pub time: jiff::Timestamp,
    pub cloud: Cloud,
    /// The client ID in the token, or empty when the token was refused.
    pub client: String,
    pub call: Call,
    /// The target resource. For a poll it is the resource being changed, and for a list it is the
    /// parent.
    pub id: String,
    /// The type of the resource, or of a list's items.
    #[serde(rename = "type")]
    pub resource_type: String,
    /// Path and query.
    pub url: String,
    /// The request's body with secrets masked, or null.
    pub body: Value,
    /// The request's `If-Match` or `If-None-Match` header, as in `If-None-Match: *`.
    pub precondition: Option<String>,
    pub status: u16,
    /// Azure's error code, when the answer has one.
    pub code: Option<String>,
}

/// How a client authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Login {
    Secret,
    /// A certificate or a federated token.
    Assertion,
    ManagedIdentity,
}

/// A well-formed request for a token.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenRequest {
    pub cloud: Cloud,
    pub tenant: String,
    pub client: String,
    /// The scope without `/.default`.
    pub audience: String,
    pub login: Login,
    /// The SHA-256 of the secret or assertion, in hexadecimal.
    pub credential_sha256: String,
    /// The claims of an assertion, unverified, or null. Without the signature they are not secret.
    pub claims: Value,
    pub granted: bool,
}

impl TokenRequest {
    /// Whether the request carried this secret or assertion.
    pub fn used(&self, credential: &str) -> bool {
        self.credential_sha256 == crate::digest::fingerprint(credential)
    }
}

/// A resource that exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub cloud: Cloud,
    pub id: String,
    #[serde(rename = "type")]
    pub resource_type: String,
    /// What a GET would return.
    pub body: Value,
}

/// The AKS clusters of all clouds with their nodes, and the machines that may become nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Grows with each change, also over a restart. Never 0.
    pub version: u64,
    /// Listed from when their creation is accepted until their deletion ends.
    pub clusters: Vec<Cluster>,
    pub instances: Vec<Instance>,
    pub guests: Vec<Guest>,
}

/// A VM or a scale set instance that was given `customData`, and so may join some cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guest {
    pub id: String,
    /// A GUID that distinguishes this machine from an earlier one with the same ID.
    pub uid: String,
    pub is_running: bool,
    /// The hash of its `customData`, as computed by [`Guest::mark_of`].
    pub boot_mark: String,
    /// Its Node, without the cluster ID and the kubelet version, which Azure does not know.
    pub node: Instance,
}

impl Guest {
    /// Hashes base64 `customData`. The simulator keeps only this hash, not the data.
    pub fn mark_of(custom_data: &str) -> String {
        crate::digest::fingerprint(&Value::from(custom_data).to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub id: String,
    /// A GUID that distinguishes this cluster from an earlier one with the same ID.
    pub uid: String,
    pub name: String,
    pub fqdn: String,
    /// Without a `v`.
    pub kubernetes_version: String,
    /// Whether [`Control::set_api_server`](crate::Control::set_api_server) was called for it.
    pub has_api_server: bool,
}

/// A machine, as its kubelet would register it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// Equals [`Cluster::id`]. Empty in a [`Guest`].
    pub cluster_id: String,
    pub node_name: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Kubernetes quantities: `cpu`, `memory`, `pods` and any GPU.
    pub capacity: BTreeMap<String, String>,
    pub address: String,
    /// With a `v`.
    pub kubelet_version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    /// Empty when the taint has none.
    pub value: String,
    pub effect: String,
}

/// The body of a request to the control endpoint. [`Control`](crate::Control) describes each.
#[derive(Serialize, Deserialize)]
#[serde(
    tag = "command",
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub(super) enum Command {
    Inject {
        filter: Filter,
        effect: Effect,
        times: Option<u32>,
    },
    Reached {
        fault: u64,
    },
    Finish {
        fault: u64,
    },
    Fail {
        fault: u64,
        code: String,
    },
    Requests {
        filter: Filter,
    },
    WaitFor {
        filter: Filter,
    },
    TokenRequests {
        client: String,
    },
    RefusedHosts,
    Authority,
    Resources {
        scope: String,
    },
    Get {
        id: String,
    },
    Put {
        id: String,
        body: Value,
    },
    Edit {
        id: String,
        patch: Value,
    },
    Delete {
        id: String,
    },
    ReceivedSecret {
        id: String,
        path: String,
        value: Value,
    },
    Set {
        setting: Setting,
    },
    Autoscale {
        pool: String,
        count: u64,
    },
    AutoUpgrade {
        cluster: String,
        version: String,
    },
    Stop {
        id: String,
    },
    Start {
        id: String,
    },
    Abort {
        id: String,
    },
    Evict {
        instance: String,
    },
    Inventory {
        after: u64,
    },
    HostApiServers {
        on: bool,
    },
    SetApiServer {
        cluster: String,
        kubeconfig: String,
    },
}
