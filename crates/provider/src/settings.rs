//! What the manager's flags and environment decide.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use capz_api::aso::Policy;
use capz_api::features::Gates;
use capz_arm::EnvironmentFile;
use capz_plan::kinds::aso::Endpoints;

use crate::ExternalKinds;

/// Settings of the controllers and webhooks.
#[derive(Clone, Debug)]
pub struct Settings {
    pub controllers: BTreeSet<Controllers>,
    /// Whether the user's own Azure Service Operator reconciles all ASO objects.
    pub external_operator: bool,
    /// Otherwise, the kinds that it has taken from the built-in one.
    pub external_kinds: ExternalKinds,
    pub gates: Gates,
    /// Limits the controllers to one namespace.
    pub namespace: Option<String>,
    /// Limits the controllers to objects with this `watch-filter` label.
    pub watch_filter: Option<String>,
    /// Where the manager runs, and where the service operator's global Secret lies.
    pub own_namespace: String,
    /// How often a settled resource is compared with Azure.
    pub sync_period: Duration,
    /// The same for a pool whose count something else sets.
    pub autoscaled_sync_period: Duration,
    pub cluster_concurrency: usize,
    pub machine_concurrency: usize,
    pub pool_concurrency: usize,
    pub pool_machine_concurrency: usize,
    pub operator_concurrency: usize,
    /// For ASO objects that have no policy of their own or of their namespace.
    pub default_policy: Policy,
    /// For clusters that name no subscription.
    pub default_subscription: Option<String>,
    /// For credentials that name no cloud, unless the global Secret names one.
    pub default_endpoints: Endpoints,
    /// The cloud whose endpoints are not published, from `AZURE_ENVIRONMENT_FILEPATH`.
    pub secret_cloud: Option<EnvironmentFile>,
    /// The token of the manager's ServiceAccount, for workload identity.
    pub federated_token_file: PathBuf,
    /// Lets any credential Secret use the manager's own identities, as upstream does.
    pub unrestricted_manager_identity: bool,
    /// Lets a credential Secret with a secret of its own name endpoints outside Azure's clouds.
    pub custom_endpoints_in_secrets: bool,
    /// Whether users write `<cluster>-aso-secret` themselves.
    pub own_credential_secrets: bool,
    /// Whether they write `<machine>-azure-json` themselves, for machines without a template.
    pub own_machine_configs: bool,
}

/// A group of controllers that can be run without the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controllers {
    ServiceOperator,
    /// The AzureManaged kinds.
    Aks,
    /// The AzureASOManaged kinds.
    AksAso,
    /// AzureCluster, with its machines and pools.
    SelfManaged,
}

impl Settings {
    /// How often a pool whose count something else sets is read.
    pub(crate) fn autoscaled_period(&self) -> Duration {
        self.autoscaled_sync_period.min(self.sync_period)
    }

    /// How long a step of Azure's may take before a status reports that it is under way.
    pub(crate) fn progress_delay(&self) -> Duration {
        Duration::from_secs(10).min(self.sync_period / 60)
    }
}
