//! The annotations, labels and finalizer that ASO objects carry.

use serde_json::Value;

/// Saved before the first write to Azure.
pub const FINALIZER: &str = "serviceoperator.azure.com/finalizer";

/// Annotation keys.
pub mod annotation {
    /// A [`Policy`](super::Policy), on the object or on its Namespace.
    pub const RECONCILE_POLICY: &str = "serviceoperator.azure.com/reconcile-policy";
    /// The name of the credential Secret, in the object's namespace.
    pub const CREDENTIAL_FROM: &str = "serviceoperator.azure.com/credential-from";
    /// The ARM ID, set when the operator claims the object.
    pub const RESOURCE_ID: &str = "serviceoperator.azure.com/resource-id";
    /// The namespace of the operator that reconciles the object.
    pub const OPERATOR_NAMESPACE: &str = "serviceoperator.azure.com/operator-namespace";
    /// Upstream's record of an operation in flight.
    pub const POLLER_RESUME_TOKEN: &str = "serviceoperator.azure.com/poller-resume-token";
    /// Whether upstream's operation in flight writes or deletes.
    pub const POLLER_RESUME_ID: &str = "serviceoperator.azure.com/poller-resume-id";
}

/// Label keys.
pub mod label {
    /// On a CRD: the operator that serves its kind. ASO serves only those with the value [`ASO`].
    pub const SERVED_BY: &str = "app.kubernetes.io/name";
    pub const ASO: &str = "azure-service-operator";
    pub const BUILT_IN: &str = "capz-rs";
    /// On a CRD: the release of ASO that wrote it. ASO replaces a CRD only if this differs from its own.
    pub const ASO_VERSION: &str = "app.kubernetes.io/version";
    pub const OWNER_NAME: &str = "serviceoperator.azure.com/owner-name";
    /// The value reads `ResourceGroup.resources.azure.com`.
    pub const OWNER_GROUP_KIND: &str = "serviceoperator.azure.com/owner-group-kind";
    pub const OWNER_UID: &str = "serviceoperator.azure.com/owner-uid";
}

/// What the operator may do to an object's Azure resource. It may always read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    Manage,
    DetachOnDelete,
    Skip,
}

impl Policy {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Manage, Self::DetachOnDelete, Self::Skip]
            .into_iter()
            .find(|policy| policy.as_str() == text)
    }

    /// The policy that an object or a Namespace is annotated with, if it is a known one.
    pub fn of(object: &Value) -> Option<Self> {
        Self::parse(object["metadata"]["annotations"][annotation::RECONCILE_POLICY].as_str()?)
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Manage => "manage",
            Self::DetachOnDelete => "detach-on-delete",
            Self::Skip => "skip",
        }
    }

    pub fn may_write(self) -> bool {
        self != Self::Skip
    }

    pub fn may_delete(self) -> bool {
        self == Self::Manage
    }
}

impl std::fmt::Display for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}
