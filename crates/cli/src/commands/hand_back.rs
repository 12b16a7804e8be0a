//! `capz hand-back`: leaves a management cluster so that upstream can be installed again.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use capz_provider::hand_back::{HandBack, Step};
use capz_provider::install::NAMESPACE;

use super::findings;
use crate::kubeconfig;
use crate::manifests::{Manifests, Substitution, Variables, printable};
use crate::terminal::{self, joined};

const NEXT: &str = "Now install upstream, with `clusterctl init --infrastructure azure:<version>` or as you did before.";

/// Remove this provider, and migrate what it has stored, so that upstream's CAPZ can be installed again
///
/// It checks first, and changes nothing if upstream could not read the objects. It never calls Azure. After an
/// interruption, run it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz hand-back --crds infrastructure-components.yaml aso-crds.yaml --dry-run
  capz hand-back --crds infrastructure-components.yaml aso-crds.yaml")]
#[command(mut_arg("namespace", |flag| flag.help("The provider's namespace").default_value(NAMESPACE)))]
pub(crate) struct Args {
    /// The CRDs of the release to return to, and of its ASO: files or folders. Other objects in them are ignored
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    crds: Vec<PathBuf>,

    /// Only check, and show the steps
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: kubeconfig::Args,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let documents = Manifests::read(
        &args.crds,
        Variables::default().filling(Substitution::Never),
    )?
    .documents;
    let crds = documents
        .into_iter()
        .filter(|it| it.kind() == "CustomResourceDefinition");
    let crds = Vec::from_iter(crds.map(|it| it.object));
    let has_provider = crds
        .iter()
        .any(|it| it["spec"]["names"]["kind"] == "AzureCluster");
    ensure!(
        has_provider,
        "--crds lacks the CRD of AzureCluster; give the infrastructure-components.yaml of upstream's release too"
    );

    let client = args.cluster.connect().await?;
    let hand_back = HandBack::new(client, crds, &crate::install::objects(false));
    let plan = hand_back.plan().await?;
    terminal::print(&joined(findings::lines(&plan.findings)))?;
    if plan.findings.iter().any(|it| it.blocks) {
        terminal::print("Nothing was changed.\n")?;
        return Ok(ExitCode::FAILURE);
    }
    if args.dry_run {
        let mut lines = Vec::from_iter(
            plan.steps
                .iter()
                .enumerate()
                .flat_map(|(at, it)| described(at, it)),
        );
        lines.push(format!("Steps: {}. Nothing was changed.", plan.steps.len()));
        terminal::print(&joined(lines))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut count = 0;
    let report = |step: &Step| {
        let _ = terminal::print(&joined(described(count, step)));
        count += 1;
    };
    hand_back.run(plan, report).await.map_err(|error| {
        anyhow::Error::new(error)
            .context("the hand-back is not finished; run it again once this is put right")
    })?;
    terminal::print(&format!("Nothing is left to do. {NEXT}\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn described(at: usize, step: &Step) -> Vec<String> {
    let details = step
        .details()
        .into_iter()
        .map(|it| format!("     {}", printable(&it)));
    [format!("{}. {}", at + 1, step.title)]
        .into_iter()
        .chain(details)
        .collect()
}
