//! `capz adopt`: manifests for AKS clusters that exist.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use capz_api::aso::Policy;
use capz_arm::ArmId;
use capz_plan::azure::GROUPS;
use capz_plan::kinds::aks::listed_pools;
use capz_plan::kinds::aso::Credential;
use capz_plan::ownership::tagged_cluster;
use capz_preview::adopt::{
    self, API_VERSION, CLUSTER_TYPE, Choices, Found, GROUP_API_VERSION, MAX_NAME_LENGTH,
};
use serde_json::Value;

use crate::azure::Reader;
use crate::kubeconfig::is_name;
use crate::manifests::{self, Variables, printable};
use crate::outline::Outline;
use crate::terminal::{self, joined};

const YAML: Outline = Outline {
    key: manifests::yaml_text,
    value: |_, value| match value {
        Value::String(text) => Some(manifests::yaml_text(text)),
        other => Some(other.to_string()),
    },
};

/// Print manifests for an AKS cluster that exists, or for all of a resource group or a subscription
///
/// Azure is only read, and applying the manifests changes nothing there. Signs in by the AZURE_*
/// variables, or else as `az login` did.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz adopt $(az aks show -g prod -n fern --query id -o tsv) > fern.yaml
  capz adopt $ID -n clusters --credential-from prod-credential | kubectl apply -f -
  capz adopt /subscriptions/$SUBSCRIPTION/resourceGroups/prod -n prod > prod.yaml")]
pub(crate) struct Args {
    /// The ID of an AKS cluster, a resource group or a subscription
    #[arg(value_name = "RESOURCE_ID", value_parser = scope)]
    id: ArmId,

    /// The name for one Cluster [default: one like its name in Azure]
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

fn scope(text: &str) -> Result<ArmId, &'static str> {
    let id = ArmId::parse(text.trim())
        .or_else(|_| ArmId::of_subscription(text.trim()))
        .ok();
    let is_guid =
        |text: &str| text.len() == 36 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    let is_scope = |id: &ArmId| match id.resource_group() {
        Some(_) => id.has_type(CLUSTER_TYPE) || id.has_type(GROUPS),
        None => id.parent().is_none() && is_guid(id.subscription()),
    };
    id.filter(is_scope)
        .ok_or("give the id that `az aks show`, `az group show` or `az account show` prints")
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
    let is_one = args.id.has_type(CLUSTER_TYPE);
    ensure!(
        is_one || args.name.is_none(),
        "--name names one Cluster; give that cluster's ID, or leave it out"
    );
    let azure = Reader::new(&Variables::with_env_files(&args.env_files)?, "")?;
    let clusters = find(&azure, &args.id).await?;
    let names = adopt::names(&Vec::from_iter(clusters.keys()));
    let (mut groups, mut printed) = (HashMap::new(), Vec::new());
    for ((id, cluster), name) in clusters.iter().zip(&names) {
        let group = id.parent().context("the cluster is in no resource group")?;
        let shares_group = groups.contains_key(&group);
        if !shares_group {
            let answer = azure.get(&group, GROUP_API_VERSION).await?;
            groups.insert(
                group.clone(),
                answer.with_context(|| format!("{group} does not exist"))?,
            );
        }
        let found = Found {
            id,
            cluster,
            pools: &Vec::from_iter(listed_pools(cluster)),
            group: &groups[&group],
        };
        let choices = Choices {
            name: Some(args.name.as_ref().unwrap_or(name)),
            namespace: args.namespace.as_deref(),
            credential: args.credential_from.as_deref(),
            policy: args.policy,
            shares_group,
        };
        let adopted = adopt::manifests(&found, &choices);
        printed.push(yaml(id, &choices, &adopted.objects));
        let subject = if is_one {
            String::new()
        } else {
            format!("{name}: ")
        };
        for warning in adopted.warnings {
            eprintln!("warning: {subject}{}", printable(&warning));
        }
    }
    terminal::print(&printed.join("---\n"))?;
    Ok(ExitCode::SUCCESS)
}

/// The cluster with this ID, or those in a group or a subscription that no Cluster has tagged.
async fn find(azure: &Reader, scope: &ArmId) -> anyhow::Result<BTreeMap<ArmId, Value>> {
    const REMEDY: &str = "`az aks list --query [].id` lists the clusters that there are";
    if scope.has_type(CLUSTER_TYPE) {
        let cluster = azure.get(scope, API_VERSION).await?;
        let cluster = cluster.with_context(|| format!("{scope} does not exist; {REMEDY}"))?;
        return Ok([(scope.clone(), cluster)].into());
    }
    let mut clusters = BTreeMap::new();
    for cluster in azure
        .list(
            scope,
            &format!("providers/{CLUSTER_TYPE}"),
            API_VERSION,
            &[],
        )
        .await?
    {
        let id = ArmId::parse(capz_json::text(&cluster["id"]))?;
        match tagged_cluster(&cluster) {
            Some(owner) => {
                let warning = format!(
                    "{id} is left out, since it is tagged as Cluster {owner}'s; give its own ID to adopt it"
                );
                eprintln!("warning: {}", printable(&warning));
            }
            None => drop(clusters.insert(id, cluster)),
        }
    }
    ensure!(
        !clusters.is_empty(),
        "{scope} has no AKS cluster to adopt; {REMEDY}"
    );
    Ok(clusters)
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
