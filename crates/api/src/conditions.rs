//! The reasons and severities of the conditions that our controllers write.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How serious a false condition is, and so who has to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    /// Work is in progress.
    Info,
    /// Something has failed, and the controller will try again.
    Warning,
    /// Nothing happens until the user acts.
    Error,
}

macro_rules! reasons {
    (operator: $($operator:ident)*, provider: $($provider:ident)*) => {
        /// The reason of a condition. The name of a variant is the text that users see.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($operator,)*
            $($provider,)*
            /// An error code or a health state from Azure.
            Azure(String),
        }

        impl Reason {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$operator => stringify!($operator),)*
                    $(Self::$provider => stringify!($provider),)*
                    Self::Azure(code) => code,
                }
            }

            /// Parses the reason on an ASO object: one of the service operator's, or Azure's code.
            pub fn of_operator(text: &str) -> Self {
                match text {
                    $(stringify!($operator) => Self::$operator,)*
                    code => Self::Azure(code.to_owned()),
                }
            }
        }
    };
}

// `operator` lists the reasons on ASO objects, and `provider` the other reasons of our own kinds.
reasons! {
    operator:
        Aborted AzureResourceNotFound ConfigMapNotFound DeletedInAzure Deleting Failed
        FailedWritingAdditionalKubernetesObjects NameTaken NamespaceNotAllowedByIdentity
        PostReconciliationFailure ReconciliationBlocked Reconciling ReferenceNotFound SecretNotFound Stopped
        SubscriptionMismatch Succeeded WaitingForOwner,
    provider:
        AdoptionFailed AnotherServiceOperator BootstrapFailed BootstrapInProgress ClusterGone
        ConflictingValue Creating DeletionProtected DifferencesRemain ExternallyManagedControlPlane
        IdentityNotFound
        InvalidIdentity InvalidPatch InvalidSettings InvalidSpec KubeconfigConflict LastSystemPool MissingResource
        NameConflict NoClusterResourceSets NoKubeconfig NoSubscription NoSystemPool NodeConditionsFailed
        PoolVersionTooNew ReplacementNeeded ResourceConflict RoleAssignmentNameTaken ScaleSetCreating
        ScaleSetDeleting ScaleSetModelOutOfDate ScaleSetScalingDown ScaleSetScalingUp SecretNotAllowed
        SizeNotAvailable SizeNotCapable UnusableKubeconfig UserAssignedIdentityMissing VMDeleted
        VMNotRunning WaitingForBootstrapData WaitingForClusterInfrastructure WaitingForControlPlane
        WaitingForControlPlaneUpgrade WaitingForEndpoint WaitingForKubeconfig WaitingForMachinePool
        WaitingForNodeRef WaitingForNodes WaitingForRequestLimit WaitingForSystemPool
        WorkloadClusterUnreachable WrongControlPlane WrongInfrastructure ZoneNotAvailable
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
