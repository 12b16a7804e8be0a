//! Finds a provider's objects, and reads them at the paths that the Cluster API contract defines.

use std::sync::Arc;

use capz_runtime::conditions::{Condition, Conditions};
use capz_runtime::{ApiResource, Cache, Caches, Error, Object, ReconcileContext};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::GroupVersionKind;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::Version;
use super::{CLUSTER_LABEL, built_in};

/// A reference from a Cluster API object to a provider's object in the same namespace.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reference {
    api_group: String,
    pub(super) kind: String,
    pub(super) name: String,
}

impl Reference {
    /// Parses a reference. Returns `None` if the field does not hold one.
    pub(super) fn at(field: &Value) -> Option<Self> {
        Self::deserialize(field).ok()
    }

    pub(super) fn with_kind(&self, kind: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            ..self.clone()
        }
    }
}

/// The path, in each contract version, of a flag that says that a provider's object is initialized.
pub(super) struct InitializationFlag {
    v1beta1: &'static str,
    v1beta2: &'static str,
}

pub(super) const PROVISIONED: InitializationFlag = InitializationFlag {
    v1beta1: "status.ready",
    v1beta2: "status.initialization.provisioned",
};

pub(super) const INITIALIZED: InitializationFlag = InitializationFlag {
    v1beta1: "status.initialized",
    v1beta2: "status.initialization.controlPlaneInitialized",
};

pub(super) const DATA_SECRET_CREATED: InitializationFlag = InitializationFlag {
    v1beta1: "status.ready",
    v1beta2: "status.initialization.dataSecretCreated",
};

/// The v1beta2 contract documents a different path for pools, but Cluster API does not read it.
pub(super) const POOL_PROVISIONED: InitializationFlag = InitializationFlag {
    v1beta1: "status.ready",
    v1beta2: "status.ready",
};

#[derive(Clone)]
pub(super) struct Providers {
    caches: Arc<Caches>,
    crds: Cache,
}

impl Providers {
    pub(super) async fn new(caches: Arc<Caches>) -> Result<Self, Error> {
        let crds = built_in::<CustomResourceDefinition>();
        let crds = caches.of_cluster_scoped(&crds).await?;
        Ok(Self { caches, crds })
    }

    /// The API version in which Cluster API reads a provider's kind.
    pub(super) fn version_of(&self, group: &str, kind: &str) -> Option<String> {
        let crd = self.crds.peek("", &crd_name(group, kind))?;
        Some(contract_of(&crd)?.1.to_owned())
    }

    /// Gets the object that `owner` references. Returns `None` if it does not exist or its CRD is not
    /// installed.
    pub(super) async fn find(
        &self,
        pass: &ReconcileContext,
        owner: &Object,
        reference: &Reference,
    ) -> Result<Option<External>, Error> {
        let Some((contract, cache)) = self.cache_of(pass, reference).await? else {
            return Ok(None);
        };
        let object = pass.get(&cache, owner.namespace(), &reference.name);
        Ok(object.map(|object| External {
            value: object.value(),
            object,
            contract,
            cache,
        }))
    }

    /// Like [`Providers::find`], for a field that may hold no reference.
    pub(super) async fn follow(
        &self,
        pass: &ReconcileContext,
        owner: &Object,
        field: &Value,
    ) -> Result<Option<External>, Error> {
        match Reference::at(field) {
            Some(reference) => self.find(pass, owner, &reference).await,
            None => Ok(None),
        }
    }

    /// The contract version and the cache for a reference's kind, if its CRD is installed.
    pub(super) async fn cache_of(
        &self,
        pass: &ReconcileContext,
        reference: &Reference,
    ) -> Result<Option<(Version, Cache)>, Error> {
        let Reference {
            api_group, kind, ..
        } = reference;
        let Some(crd) = pass.get(&self.crds, "", &crd_name(api_group, kind)) else {
            return Ok(None);
        };
        let (contract, version) = contract_of(&crd)
            .ok_or_else(|| Error::Other(format!("the CRD {} has no contract label", crd.name())))?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(api_group, version, kind));
        Ok(Some((contract, self.caches.of(&resource).await?)))
    }
}

fn crd_name(group: &str, kind: &str) -> String {
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)).plural;
    format!("{plural}.{group}")
}

/// The newest contract that a CRD claims, and the highest API version that fulfils it.
fn contract_of(crd: &Object) -> Option<(Version, &str)> {
    Version::ALL.into_iter().rev().find_map(|contract| {
        let versions = crd.label(&contract.api_version())?.split('_');
        let highest = versions.max_by_key(|name| kube::core::Version::parse(name).priority())?;
        Some((contract, highest))
    })
}

/// A provider's object.
pub(super) struct External {
    pub(super) object: Arc<Object>,
    pub(super) value: Value,
    pub(super) contract: Version,
    cache: Cache,
}

impl External {
    /// Sets the owner reference and the cluster-name label, both of which providers wait for.
    pub(super) async fn set_owner(
        &self,
        owner: &Object,
        is_controller: bool,
        cluster: &str,
    ) -> Result<(), Error> {
        if is_controller
            && let Some(other) = self.object.controller()
            && !self.object.is_controlled_by(owner)
        {
            let (object, kind, name) = (&self.object, &other.kind, &other.name);
            return Err(Error::Other(format!("{object} belongs to {kind} {name}")));
        }
        let mut owners = self.object.owners_with(owner.as_owner(is_controller));
        // The MachineSet or control plane that cloned the object owns it only until the Machine takes
        // over.
        owners.retain(|owner| !["MachineSet", "KubeadmControlPlane"].contains(&&*owner.kind));
        let patch = json!({ "metadata": {
            "labels": { CLUSTER_LABEL: cluster },
            "ownerReferences": owners,
        }});
        self.patch(&patch).await
    }

    /// Makes a Cluster one of a template's owners.
    pub(super) async fn add_cluster_owner(&self, cluster: &Object) -> Result<(), Error> {
        let owners = self.object.owners_with(cluster.as_owner(false));
        self.patch(&json!({ "metadata": { "ownerReferences": owners } }))
            .await
    }

    pub(super) async fn patch(&self, patch: &Value) -> Result<(), Error> {
        self.cache.patch(&self.object, patch).await.map(drop)
    }

    pub(super) async fn delete(&self) -> Result<(), Error> {
        self.cache.delete(&self.object).await
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.object.is_deleting()
    }

    /// Reads a dotted path. A missing field is fine, one of the wrong type is not.
    pub(super) fn read<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let field = path.split('.').fold(&self.value, |at, key| &at[key]);
        Option::deserialize(field).map_err(|source| Error::Malformed {
            object: format!("{path} of {}", self.object),
            source,
        })
    }

    pub(super) fn is_set(&self, initialization_flag: &InitializationFlag) -> Result<bool, Error> {
        let path = match self.contract {
            Version::V1Beta1 => initialization_flag.v1beta1,
            Version::V1Beta2 => initialization_flag.v1beta2,
        };
        Ok(self.read(path)?.unwrap_or_default())
    }

    pub(super) fn condition(&self, type_: &str) -> Option<Condition> {
        let newer = &self.value["status"]["v1beta2"];
        let conditions = match newer["conditions"] {
            Value::Null => Conditions::of(&self.value),
            _ => Conditions::of(&json!({ "status": newer })),
        };
        conditions.get(type_).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(labels: &Value) -> Object {
        serde_json::from_value(json!({ "metadata": { "labels": labels } })).unwrap()
    }

    #[test]
    fn the_newest_contract_wins_and_then_the_highest_version() {
        let both = crd(&json!({
            "cluster.x-k8s.io/v1beta1": "v1",
            "cluster.x-k8s.io/v1beta2": "v1beta1_v1beta10_v1alpha4",
        }));
        assert_eq!(contract_of(&both), Some((Version::V1Beta2, "v1beta10")));
        assert_eq!(contract_of(&crd(&json!({}))), None);
    }
}
