//! The ownership record of one resource, which is stored on its object.

use capz_json::{items, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The properties by which Azure tells a resource from an earlier one of the same name.
const UNIQUE_IDS: [&str; 4] = ["resourceGuid", "resourceUID", "uniqueId", "vmId"];

/// Why a resource is ours, or is not. A stored format: later releases must read every earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnershipRecord {
    pub basis: Basis,
    /// Azure's unique ID for the resource that `basis` is about, if its type has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unique_id: Option<String>,
    /// The agent pools that were created by the request for this AKS cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) first_pools: Vec<String>,
}

/// Why a resource is ours, or that it is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    /// Azure has not been asked yet.
    #[default]
    Unknown,
    /// It was missing, and is to be created.
    Missing,
    /// We have sent the request that creates it, and not seen it yet.
    Creating,
    Created,
    /// Upstream or an earlier release managed it for this same object.
    Inherited,
    /// It has the cluster's tags, but this management cluster did not create it.
    Tagged,
    /// The user adopted it, and it does not have the cluster's tags yet.
    Adopted,
    /// It existed before the ASO object that a user wrote for it.
    Found,
    /// It belongs to someone else.
    Foreign,
}

impl Basis {
    pub fn is_ours(self) -> bool {
        match self {
            Self::Created | Self::Inherited | Self::Tagged | Self::Adopted => true,
            Self::Unknown | Self::Missing | Self::Creating | Self::Found | Self::Foreign => false,
        }
    }

    /// Whether the resource is ours, or will be once it exists.
    pub fn is_or_will_be_ours(self) -> bool {
        self.is_ours() || matches!(self, Self::Missing | Self::Creating)
    }
}

impl From<Basis> for OwnershipRecord {
    fn from(basis: Basis) -> Self {
        Self {
            basis,
            ..Self::default()
        }
    }
}

impl OwnershipRecord {
    /// The record to save before the request that creates a resource with this body.
    pub fn creating(body: &Value) -> Self {
        let mut record = Self::from(Basis::Creating);
        record.note_pools(body);
        record
    }

    /// Records the agent pools that a request for an AKS cluster creates.
    pub fn note_pools(&mut self, body: &Value) {
        for pool in items(&body["properties"]["agentPoolProfiles"]) {
            let name = text(&pool["name"]).to_owned();
            if !self.first_pools.contains(&name) {
                self.first_pools.push(name);
            }
        }
    }

    /// Whether `observed` is another resource than the one that was seen under this name.
    pub(super) fn is_replaced_by(&self, observed: &Value) -> bool {
        let ids = self.unique_id.as_deref().zip(unique_id(observed));
        ids.is_some_and(|(earlier, now)| earlier != now)
    }

    /// The record with `basis`, and with the unique ID of `observed` if the resource is ours.
    pub(super) fn with(&self, basis: Basis, observed: &Value) -> Self {
        if !basis.is_ours() {
            return basis.into();
        }
        let unique_id = unique_id(observed).map(str::to_owned);
        Self {
            basis,
            unique_id: unique_id.or_else(|| self.unique_id.clone()),
            first_pools: self.first_pools.clone(),
        }
    }
}

/// The unique ID in Azure's answer, or in an ASO object's status, which has the properties at the top.
fn unique_id(observed: &Value) -> Option<&str> {
    let properties = observed.get("properties").unwrap_or(observed);
    UNIQUE_IDS.iter().find_map(|key| properties[key].as_str())
}
