//! `capz cloud-provider`: what an upgrade would break, and which objects a labelled Cluster receives.

mod text;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use capz_addons::check::{self, Question, Report, Verdict};
use capz_addons::{Component, Delivery, Facts, Minor, Objects, Workload};
use capz_provider::cloud_provider::{read_cluster, read_workload};
use serde_json::json;

use super::Output;
use crate::terminal::{self, Painter};
use crate::{kubeconfig, manifests};

const NO_CLUSTER: &str =
    "the input holds no Cluster with an AzureCluster; AKS looks after its own cloud provider";

/// Check an upgrade against the removal of the in-tree cloud provider
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(Box<Check>),
    Manifests(Manifests),
}

/// Say what an upgrade would break, and the steps that avoid it
///
/// Changes nothing. Exits with 1 if the upgrade is unsafe, or if that cannot be determined.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz cloud-provider check -f cluster.yaml --to 1.30
  capz cloud-provider check my-cluster -n fleet --to v1.29.15
  capz cloud-provider check my-cluster --to 1.26 --external -o json")]
struct Check {
    /// A running Cluster; its volumes, StorageClasses and CSINodes are read too
    #[arg(required_unless_present = "files", conflicts_with_all = ["files", "env_files"])]
    cluster: Option<String>,

    /// The Kubernetes version to upgrade to
    #[arg(long, value_name = "VERSION")]
    to: Minor,

    /// Also plan the move to the external provider if that version does not force it
    #[arg(long)]
    external: bool,

    #[command(flatten)]
    manifests: manifests::Args,

    /// With -f: the version that runs now, if the files already name a later one
    #[arg(long, value_name = "VERSION", conflicts_with = "cluster")]
    from: Option<Minor>,

    /// With -f: components that are installed by other means, such as disk-driver,file-driver
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "cluster"
    )]
    installed: Vec<Component>,

    /// With -f: the cluster has no azureDisk or azureFile volumes, nor classes that make them
    #[arg(long, conflicts_with = "cluster")]
    no_in_tree_volumes: bool,

    #[command(flatten)]
    kubeconfig: kubeconfig::Args,

    /// The form of the output; JSON has a patch for each edit
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

/// Print the objects that the label would put into a new workload cluster
#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(true)))]
struct Manifests {
    #[command(flatten)]
    manifests: manifests::Args,

    /// Include what Windows Nodes get
    #[arg(long)]
    windows: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Check(args) => run_check(*args).await,
        Command::Manifests(args) => print_manifests(&args).map(|()| ExitCode::SUCCESS),
    }
}

async fn run_check(args: Check) -> anyhow::Result<ExitCode> {
    let question = Question {
        to: args.to,
        from: args.from,
        installed: args.installed.iter().copied().collect(),
        no_in_tree_volumes: args.no_in_tree_volumes,
        external: args.external,
    };
    let reports = match &args.cluster {
        Some(name) => vec![check_running(&args.kubeconfig, name, &question).await?],
        None => check_files(&args.manifests, &question)?,
    };
    terminal::print(&match args.output {
        Output::Text => text::of(&reports, Painter::for_stdout()),
        Output::Json => format!("{:#}\n", json!({"clusters": reports})),
    })?;
    let is_safe = reports.iter().all(|report| report.verdict == Verdict::Safe);
    Ok(ExitCode::from(u8::from(!is_safe)))
}

async fn check_running(
    kubeconfig: &kubeconfig::Args,
    name: &str,
    question: &Question,
) -> anyhow::Result<Report> {
    let client = kubeconfig.connect().await?;
    let namespace = client.default_namespace();
    let (cluster, objects) =
        (read_cluster(&client, namespace, name).await?).with_context(|| {
            format!("there is no Cluster {name:?} in namespace {namespace}; check the name and -n")
        })?;
    ensure!(
        check::clusters(&objects).next().is_some(),
        "Cluster {name} has no AzureCluster; only a self-managed cluster on Azure can be checked"
    );
    let workload = (read_workload(&client, namespace, name).await).context(
        "could not read the workload cluster; to do without it, check its manifests with -f",
    )?;
    check::check(&cluster, &objects, Some(&workload), question).map_err(anyhow::Error::msg)
}

fn check_files(manifests: &manifests::Args, question: &Question) -> anyhow::Result<Vec<Report>> {
    let mut reports = Vec::new();
    for objects in by_namespace(manifests)?.values() {
        for cluster in check::clusters(objects) {
            let report = check::check(cluster, objects, None, question);
            reports.push(report.map_err(anyhow::Error::msg)?);
        }
    }
    ensure!(!reports.is_empty(), NO_CLUSTER);
    Ok(reports)
}

fn print_manifests(args: &Manifests) -> anyhow::Result<()> {
    let namespaces = by_namespace(&args.manifests)?;
    let mut clusters = (namespaces.values())
        .flat_map(|objects| check::clusters(objects).map(move |cluster| (cluster, objects)));
    let (cluster, objects) = clusters.next().context(NO_CLUSTER)?;
    ensure!(
        clusters.next().is_none(),
        "the input holds several Clusters; give the files of one"
    );
    let mut facts = Facts::of(cluster, objects);
    facts.has_windows = args.windows;
    let delivery = Delivery::of(cluster, &facts, &Workload::default())
        .map_err(|fault| anyhow!("the Cluster: {}", manifests::printable(&fault.to_string())))?;
    for note in delivery.notes(&facts) {
        eprintln!("note: {}", manifests::printable(&note));
    }
    let mut text = String::new();
    for object in delivery.objects() {
        text += "---\n";
        text += &serde_saphyr::to_string(object)?;
    }
    terminal::print(&text).map(drop)
}

fn by_namespace(manifests: &manifests::Args) -> anyhow::Result<BTreeMap<String, Objects>> {
    let mut namespaces = BTreeMap::<_, Objects>::new();
    for document in manifests.read()?.documents {
        let namespace = document.namespace().to_owned();
        let objects = namespaces.entry(namespace).or_default();
        objects.extend([document.object]);
    }
    Ok(namespaces)
}
