//! `capz adopt`: manifests for an AKS cluster that exists.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use capz_api::aso::Policy;
use capz_arm::ArmId;
use capz_plan::kinds::aso::Credential;
use capz_preview::adopt::{self, API_VERSION, CLUSTER_TYPE, Choices, Found, GROUP_API_VERSION};
use serde_json::Value;

use crate::azure::Reader;
use crate::kubeconfig::is_name;
use crate::manifests::{self, Variables, printable};
use crate::outline::Outline;
use crate::terminal::{self, joined};

/// A Cluster's name is used as a label value, which has this limit.
const MAX_NAME_LENGTH: usize = 63;

const YAML: Outline = Outline {
    key: manifests::yaml_text,
    value: |_, value| match value {
        Value::String(text) => Some(manifests::yaml_text(text)),
        other => Some(other.to_string()),
    },
};

/// Print manifests for an AKS cluster that exists
///
/// Azure is only read, and applying the manifests changes nothing there. Signs in by the AZURE_*
/// variables, or else as `az login` did.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz adopt $(az aks show -g prod -n fern --query id -o tsv) > fern.yaml
  capz adopt $ID -n clusters --credential-from prod-credential | kubectl apply -f -")]
pub(crate) struct Args {
    /// The cluster's resource ID
    #[arg(value_name = "AKS_RESOURCE_ID", value_parser = cluster_id)]
    id: ArmId,

    /// The Cluster's name [default: one like its name in Azure]
    #[arg(long, value_parser = name)]
    name: Option<String>,

    /// The objects' namespace [default: the one that they are applied to]
    #[arg(short, long, value_parser = name)]
    namespace: Option<String>,

    /// The Secret that the manager signs in with [default: the namespace's aso-credential]
    #[arg(long, value_name = "SECRET", value_parser = name)]
    credential_from: Option<String>,

    /// What the manager may do: detach-on-delete changes the cluster but never deletes it, skip only
    /// reads, and manage deletes it with its Cluster
    #[arg(long, default_value = "detach-on-delete", value_parser = policy)]
    policy: Policy,

    /// KEY=value lines with AZURE_* variables; they win over the environment
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
}

fn cluster_id(text: &str) -> Result<ArmId, String> {
    let id = ArmId::parse(text.trim()).ok();
    id.filter(|id| id.has_type(CLUSTER_TYPE) && id.resource_group().is_some())
        .ok_or("give what `az aks show -g GROUP -n NAME --query id -o tsv` prints".to_owned())
}

fn name(text: &str) -> Result<String, &'static str> {
    (is_name(text) && text.len() <= MAX_NAME_LENGTH)
        .then(|| text.to_owned())
        .ok_or("use at most 63 lower-case letters, digits and -")
}

fn policy(text: &str) -> Result<Policy, &'static str> {
    Policy::parse(text).ok_or("use detach-on-delete, skip or manage")
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let id = &args.id;
    let azure = Reader::new(&Variables::with_env_files(&args.env_files)?, "")?;
    let absent =
        || anyhow!("{id} does not exist; `az aks list --query [].id` lists the clusters that do");
    let cluster = azure.get(id, API_VERSION).await?.ok_or_else(absent)?;
    let group = id.parent().context("the cluster is in no resource group")?;
    let (group, pools) = tokio::try_join!(
        azure.get(&group, GROUP_API_VERSION),
        azure.list(id, "agentPools", API_VERSION, &[])
    )?;

    let found = Found {
        id,
        cluster: &cluster,
        pools: &pools,
        group: &group.ok_or_else(absent)?,
    };
    let choices = Choices {
        name: args.name.as_deref(),
        namespace: args.namespace.as_deref(),
        credential: args.credential_from.as_deref(),
        policy: args.policy,
    };
    let adopted = adopt::manifests(&found, &choices);
    terminal::print(&yaml(id, &choices, &adopted.objects))?;
    for warning in adopted.warnings {
        eprintln!("warning: {}", printable(&warning));
    }
    Ok(ExitCode::SUCCESS)
}

fn yaml(id: &ArmId, choices: &Choices, objects: &[Value]) -> String {
    let secret = choices.credential.unwrap_or(Credential::NAMESPACE_SECRET);
    let policy_note = match choices.policy {
        Policy::Manage => {
            "Deleting these objects deletes the cluster in Azure, but not its resource group."
        }
        Policy::DetachOnDelete => {
            "Deleting these objects leaves Azure as it is, until you remove their reconcile-policy."
        }
        Policy::Skip => {
            "Azure is only read, until you change the reconcile-policy of these objects."
        }
    };
    let mut lines = vec![
        format!("# {}", printable(id.as_str())),
        format!(
            "# The manager signs in with the Secret {secret}, which must be for this subscription."
        ),
        format!("# {policy_note}"),
    ];
    for object in objects {
        lines.push("---".to_owned());
        lines.extend(YAML.lines(object));
    }
    joined(lines)
}
