//! The list of admission webhooks: which requests the API server sends us, and to which path.

use crate::aso::{self, annotation};
use crate::infrastructure::{GROUP, Kind, VERSION};
use crate::names::annotation::{IGNORE_DRIFT, ORIGINAL_VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Calls [`super::default`].
    Mutate,
    /// Calls [`super::validate`].
    Validate,
}

/// One entry of a webhook configuration. It should match every version of its resource, so that
/// objects arrive as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webhook {
    pub stage: Stage,
    /// Unique within its stage.
    pub name: String,
    pub path: String,
    pub group: &'static str,
    pub plural: String,
    pub operations: &'static [&'static str],
    /// Whether the webhook can be skipped for an update that changes neither the spec nor
    /// `annotations`, and does not replace the object.
    pub is_for_spec_only: bool,
    /// The annotations whose change needs the webhook even with `is_for_spec_only`.
    pub annotations: &'static [&'static str],
    pub own_updates: OwnUpdates,
}

/// Which of the manager's own updates need a webhook. They are most of the updates in a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnUpdates {
    All,
    /// Those of a spec, which may hold a user's patches.
    OfSpec,
    /// None: it only records there what it has observed.
    None,
}

/// The webhooks for our kinds and, unless they are left to an external service operator, for ASO's.
pub fn webhooks(external_service_operator: bool) -> Vec<Webhook> {
    let mut webhooks = Vec::new();
    for kind in Kind::ALL {
        let webhook = |stage| Webhook {
            // Each write to Azure patches the journal annotation of these kinds twice.
            is_for_spec_only: matches!(kind, Kind::Cluster | Kind::Machine),
            annotations: match stage {
                Stage::Mutate => &[],
                Stage::Validate => &[IGNORE_DRIFT],
            },
            own_updates: match kind {
                Kind::ClusterIdentity
                | Kind::ManagedCluster
                | Kind::ManagedControlPlane
                | Kind::ManagedMachinePool => OwnUpdates::None,
                _ => OwnUpdates::All,
            },
            ..Webhook::new(stage, GROUP, VERSION, kind.name(), &kind.plural())
        };
        // These kinds have no defaults, but keep what controllers wrote when they are replaced.
        let on_replacement = || Webhook {
            operations: &["UPDATE"],
            is_for_spec_only: true,
            ..webhook(Stage::Mutate)
        };
        match kind {
            Kind::ManagedClusterTemplate => {}
            Kind::ManagedCluster => webhooks.push(on_replacement()),
            Kind::AsoManagedCluster
            | Kind::AsoManagedControlPlane
            | Kind::AsoManagedMachinePool => {
                webhooks.extend([on_replacement(), webhook(Stage::Validate)]);
            }
            Kind::ManagedMachinePool => {
                let mut validate = webhook(Stage::Validate);
                validate.operations = &["CREATE", "UPDATE", "DELETE"];
                webhooks.extend([webhook(Stage::Mutate), validate]);
            }
            Kind::Cluster
            | Kind::ClusterTemplate
            | Kind::Machine
            | Kind::MachineTemplate
            | Kind::MachinePool
            | Kind::ManagedControlPlane
            | Kind::ManagedControlPlaneTemplate
            | Kind::ManagedMachinePoolTemplate => {
                webhooks.extend([Stage::Mutate, Stage::Validate].map(webhook));
            }
            _ => webhooks.push(webhook(Stage::Validate)),
        }
    }
    for kind in aso::KINDS.iter().filter(|_| !external_service_operator) {
        let webhook = |stage| Webhook {
            is_for_spec_only: true,
            annotations: match stage {
                Stage::Mutate => &[ORIGINAL_VERSION],
                Stage::Validate => &[
                    annotation::RECONCILE_POLICY,
                    annotation::CREDENTIAL_FROM,
                    IGNORE_DRIFT,
                    ORIGINAL_VERSION,
                ],
            },
            own_updates: OwnUpdates::OfSpec,
            ..Webhook::new(stage, kind.group, kind.stored, kind.name, kind.plural)
        };
        webhooks.extend([Stage::Mutate, Stage::Validate].map(webhook));
    }
    webhooks
}

impl Webhook {
    /// Paths are upstream's, so its configurations keep working during a takeover.
    fn new(stage: Stage, group: &'static str, version: &str, kind: &str, plural: &str) -> Self {
        let (verb, noun) = match stage {
            Stage::Mutate => ("mutate", "default"),
            Stage::Validate => ("validate", "validation"),
        };
        let kind = kind.to_lowercase();
        Self {
            stage,
            name: format!("{noun}.{kind}.{group}"),
            path: format!("/{verb}-{}-{version}-{kind}", group.replace('.', "-")),
            group,
            plural: plural.to_owned(),
            operations: &["CREATE", "UPDATE"],
            is_for_spec_only: false,
            annotations: &[],
            own_updates: OwnUpdates::All,
        }
    }
}
