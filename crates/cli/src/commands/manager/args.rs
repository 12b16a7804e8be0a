//! The flags and environment of `capz manager`. Those that upstream also has keep its names.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use capz_api::aso::Policy;
use capz_api::features::Gates;
use capz_plan::kinds::aso::Endpoints;
use capz_provider::{Controllers, ExternalKinds, Settings};
use clap::ValueEnum;

use crate::azure::{ENVIRONMENT_FILE, environment_file};
use crate::commands::duration;

/// Run the controllers and webhooks against the current cluster
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,

    /// Watch only this namespace
    #[arg(long)]
    namespace: Option<String>,

    /// Reconcile only objects with this value in the label cluster.x-k8s.io/watch-filter
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,

    /// Who reconciles the objects of Azure Service Operator
    #[arg(long, value_name = "MODE", default_value = "builtin")]
    service_operator: Operator,

    /// The controllers to run
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "service-operator,aks,aks-aso,self-managed,autoscaling"
    )]
    controllers: Vec<Group>,

    /// Features to switch, as Name=true,Other=false
    #[arg(long, value_name = "LIST")]
    feature_gates: Option<Gates>,

    /// How often a settled resource is compared with Azure
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    sync_period: Duration,

    /// The same for a pool whose size an autoscaler sets
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = period)]
    autoscaled_sync_period: Duration,

    /// How much of each of Azure's request limits this manager may use, in percent, or `unlimited`
    #[arg(long, value_name = "PERCENT", env = "CAPZ_REQUEST_SHARE", default_value = "90", value_parser = share)]
    pub(super) request_share: Share,

    /// How many objects of each cluster or control plane kind are reconciled at a time
    #[arg(long, value_name = "N", default_value_t = 10)]
    azurecluster_concurrency: usize,

    /// How many AzureMachines are reconciled at a time
    #[arg(long, value_name = "N", default_value_t = 10)]
    azuremachine_concurrency: usize,

    /// How many objects of each pool kind are reconciled at a time
    #[arg(long, value_name = "N", default_value_t = 10)]
    azuremachinepool_concurrency: usize,

    /// How many AzureMachinePoolMachines are reconciled at a time
    #[arg(long, value_name = "N", default_value_t = 10)]
    azuremachinepoolmachine_concurrency: usize,

    /// How many objects of each ASO kind are reconciled at a time
    #[arg(
        long,
        value_name = "N",
        env = "MAX_CONCURRENT_RECONCILES",
        default_value_t = 10
    )]
    service_operator_concurrency: usize,

    /// Let every namespace use the manager's workload and managed identities, as upstream does
    #[arg(long)]
    unrestricted_manager_identity: bool,

    /// DisableASOSecretController leaves the Secrets <cluster>-aso-secret to you, and
    /// DisableAzureJSONMachineController those named <machine>-azure-json
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = ["", DISABLE_ASO_SECRETS, DISABLE_MACHINE_CONFIGS], hide_possible_values = true)]
    disable_controllers_or_webhooks: Vec<String>,

    /// On OpenShift, read and write Machines and MachineSets as this ServiceAccount of openshift-cluster-api
    #[arg(long, value_name = "NAME", value_parser = name)]
    openshift_sync_account: Option<String>,

    #[command(flatten)]
    pub(super) election: super::election::Args,

    #[command(flatten)]
    pub(super) servers: super::servers::Args,

    #[command(flatten)]
    pub(super) telemetry: super::telemetry::Args,

    #[command(flatten)]
    autoscaler: super::autoscaler::Args,

    #[command(flatten)]
    pub(super) ignored_flags: super::ignored_flags::Args,
}

/// A fraction of each limit, or none for no pacing.
#[derive(Clone, Copy)]
pub(super) struct Share(pub(super) Option<f64>);

const DISABLE_ASO_SECRETS: &str = "DisableASOSecretController";
const DISABLE_MACHINE_CONFIGS: &str = "DisableAzureJSONMachineController";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Operator {
    /// This process
    Builtin,
    /// Your own installation of Azure Service Operator
    External,
}

impl Operator {
    pub(crate) fn is_external(self) -> bool {
        self == Self::External
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// The built-in service operator
    ServiceOperator,
    /// The AzureManaged kinds
    Aks,
    /// The AzureASOManaged kinds
    AksAso,
    /// AzureCluster, with its machines and pools
    SelfManaged,
    /// ClusterAutoscaler, MachineAutoscaler, and on OpenShift the MachineSet sync
    Autoscaling,
    /// No controller: only the webhooks
    None,
}

impl Args {
    /// `None` if `--controllers` does not include autoscaling.
    pub(super) fn autoscaling(&self, shared: &Settings) -> Option<capz_autoscaling::Settings> {
        let settings = capz_autoscaling::Settings {
            namespace: shared.namespace.clone(),
            watch_filter: shared.watch_filter.clone(),
            own_namespace: shared.own_namespace.clone(),
            default_subscription: shared.default_subscription.clone(),
            sync_account: self.openshift_sync_account.clone(),
            autoscaler: self.autoscaler.settings(),
        };
        let is_wanted = self.controllers.contains(&Group::Autoscaling);
        is_wanted.then_some(settings)
    }

    pub(super) fn settings(&self) -> anyhow::Result<Settings> {
        let controllers = self.controllers.iter().filter_map(|group| match group {
            Group::ServiceOperator => Some(Controllers::ServiceOperator),
            Group::Aks => Some(Controllers::Aks),
            Group::AksAso => Some(Controllers::AksAso),
            Group::SelfManaged => Some(Controllers::SelfManaged),
            Group::Autoscaling | Group::None => None,
        });
        // A typing mistake must not turn "skip" into permission to write.
        let policy = variable("DEFAULT_RECONCILE_POLICY");
        let default_policy = policy
            .map_or(Some(Policy::Manage), |text| Policy::parse(&text))
            .context("DEFAULT_RECONCILE_POLICY must be manage, detach-on-delete or skip")?;
        let disabled = &self.disable_controllers_or_webhooks;
        let is_disabled = |name| disabled.iter().any(|it| it == name);
        Ok(Settings {
            controllers: controllers.collect(),
            external_operator: self.service_operator.is_external(),
            external_kinds: ExternalKinds::default(),
            gates: self.feature_gates.clone().unwrap_or_default(),
            namespace: self.namespace.clone().filter(|name| !name.is_empty()),
            watch_filter: self.watch_filter.clone().filter(|value| !value.is_empty()),
            own_namespace: variable("POD_NAMESPACE")
                .unwrap_or_else(|| capz_provider::install::NAMESPACE.to_owned()),
            sync_period: self.sync_period,
            autoscaled_sync_period: self.autoscaled_sync_period,
            cluster_concurrency: self.azurecluster_concurrency,
            machine_concurrency: self.azuremachine_concurrency,
            pool_concurrency: self.azuremachinepool_concurrency,
            pool_machine_concurrency: self.azuremachinepoolmachine_concurrency,
            operator_concurrency: self.service_operator_concurrency,
            default_policy,
            default_subscription: variable("AZURE_SUBSCRIPTION_ID"),
            default_endpoints: Endpoints {
                resource_manager: variable("AZURE_RESOURCE_MANAGER_ENDPOINT"),
                audience: variable("AZURE_RESOURCE_MANAGER_AUDIENCE"),
                authority: variable("AZURE_AUTHORITY_HOST"),
            },
            secret_cloud: variable(ENVIRONMENT_FILE)
                .as_deref()
                .map(environment_file)
                .transpose()?,
            federated_token_file: variable("AZURE_FEDERATED_TOKEN_FILE")
                .unwrap_or_else(|| "/var/run/secrets/azure/tokens/azure-identity-token".to_owned())
                .into(),
            unrestricted_manager_identity: self.unrestricted_manager_identity,
            custom_endpoints_in_secrets: variable("ALLOW_MULTI_ENV_MANAGEMENT")
                .is_some_and(|text| text.eq_ignore_ascii_case("true")),
            own_machine_configs: is_disabled(DISABLE_MACHINE_CONFIGS),
            own_credential_secrets: is_disabled(DISABLE_ASO_SECRETS),
        })
    }
}

/// Why the manager would not start with a container's `args`, if it would not.
pub(crate) fn refusal(arguments: &serde_json::Value) -> Option<String> {
    let mut arguments = Vec::from_iter(capz_json::items(arguments).map(capz_json::text));
    // Kubernetes fills in such a value.
    arguments.retain(|it| !(it.starts_with("--") && it.contains("=$(")));
    let command =
        <Args as clap::Args>::augment_args(clap::Command::new("manager").no_binary_name(true));
    let error = command.try_get_matches_from(arguments).err()?.to_string();
    Some(
        error
            .lines()
            .next()?
            .trim_start_matches("error: ")
            .to_owned(),
    )
}

/// Reads an environment variable. Empty counts as unset, since that is how Deployments pass an unset
/// one.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = crate::kubeconfig::is_name(text).then(|| text.to_owned());
    name.ok_or("give a name of lower-case letters, digits and -")
}

fn share(text: &str) -> Result<Share, &'static str> {
    if text == "unlimited" {
        return Ok(Share(None));
    }
    match text.trim_end_matches('%').parse::<u8>() {
        Ok(percent @ 1..=100) => Ok(Share(Some(f64::from(percent) / 100.0))),
        _ => Err("give a whole number from 1 to 100, or unlimited"),
    }
}

pub(super) fn period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_hours(24 * 365);
    Some(duration(text)?)
        .filter(|period| allowed.contains(period))
        .ok_or("give a duration from 100ms to a year")
}
