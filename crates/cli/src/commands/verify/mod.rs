//! `capz verify`: the acceptance test, in a subscription of the user's.

mod aks;
mod checks;
mod group;
mod recording;
mod report;
mod requests;
mod scale_sets;
mod trial;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use capz_arm::ArmId;
use capz_plan::kinds::aks::OfferedVersions;
use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::checks::Results;
use self::group::Group;
use self::recording::Recording;
use self::report::Report;
use self::requests::Requests;
use self::trial::{Setting, Trial};
use crate::azure::{self, Reader};
use crate::manifests::{Variables, printable};
use crate::terminal;

/// Test this release against your own Azure subscription, in a resource group that it removes again
///
/// It creates, updates, upgrades, scales, stops and deletes a small AKS cluster and two scale sets with the
/// manager's planner and engine, and tries what the simulator only assumes. It needs no Kubernetes cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz verify --subscription ID --location westeurope > report.md
  capz verify --subscription ID --clean-up capz-verify-1a2b3c4d    After a run was killed

It signs in as `capz plan --live` does, and needs the role Contributor on the subscription.
The exit status is 1 if a check has failed, or something is left in Azure.")]
pub(crate) struct Args {
    /// The subscription's ID
    #[arg(long, value_name = "ID", value_parser = subscription)]
    subscription: ArmId,

    /// The region
    #[arg(long, value_name = "NAME", required_unless_present = "clean_up", value_parser = region)]
    location: Option<String>,

    /// The size of every machine; it must be an x64 size that AKS takes for a system pool
    #[arg(long, value_name = "NAME", default_value = "Standard_D2s_v3", value_parser = name)]
    size: String,

    /// The resource group to create [default: capz-verify-<random>]
    #[arg(long, value_name = "NAME", value_parser = name)]
    group: Option<String>,

    /// The file to create for the scrubbed recording [default: <group>.jsonl]
    #[arg(long, value_name = "FILE")]
    recording: Option<PathBuf>,

    /// Only remove this group, which an earlier run has left
    #[arg(long, value_name = "GROUP", value_parser = name, conflicts_with_all = ["group", "recording"])]
    clean_up: Option<String>,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// KEY=value lines for the login; they win over the environment
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let variables = Variables::with_env_files(&args.env_files)?;
    let reader = Reader::new(&variables, "")?;
    reader.sign_in().await?;
    let random = format!("{}-{:.8}", group::MARK, uuid::Uuid::new_v4().to_string());
    let name = args
        .clean_up
        .as_ref()
        .or(args.group.as_ref())
        .unwrap_or(&random);
    let id = ArmId::group(args.subscription.subscription(), name)?;
    match &args.location {
        Some(location) if args.clean_up.is_none() => {
            verify(&args, location, id, &reader, variables).await
        }
        _ => clean_up(&args, id, &variables).await,
    }
}

async fn verify(
    args: &Args,
    location: &str,
    id: ArmId,
    reader: &Reader,
    variables: Variables,
) -> anyhow::Result<ExitCode> {
    for left in group::of_other_runs(reader, &args.subscription).await? {
        say(&format!(
            "warning: the group {} is another run's; if that has ended: {}",
            left.name(),
            group::remedy(&left)
        ));
    }
    let collection = OfferedVersions::collection(location);
    let mut minors = reader
        .list(
            &args.subscription,
            &collection,
            OfferedVersions::API_VERSION,
            &[],
        )
        .await?;
    minors.retain(|it| it["isPreview"] != true);
    let offered = OfferedVersions::read(&minors);
    let versions = offered.last_upgrades().with_context(|| {
        format!("AKS offers no upgrade in {location}; choose another --location")
    })?;
    let setting = Setting {
        group: id.clone(),
        environment: variables
            .get("AZURE_ENVIRONMENT")
            .filter(|it| !it.is_empty())
            .unwrap_or("AzurePublicCloud")
            .to_owned(),
        location: location.to_owned(),
        size: args.size.clone(),
        versions: versions.map(str::to_owned),
    };

    let recording = Recording::of(&id);
    let client = azure::client(&variables, "", Some(recording.recorder()))?;
    let is_simulator = variables.get("CAPZ_SIMULATOR_CONTROL").is_some();
    let endpoint = client.cloud().resource_manager().to_owned();
    let group = Group::new(id, Requests(client.clone()));
    group.check_is_new().await?;
    let mut trial = Trial::new(&setting, variables, client);
    let path = args
        .recording
        .clone()
        .unwrap_or_else(|| format!("{}.jsonl", setting.group.name()).into());
    ensure!(
        !path.exists(),
        "{} exists; choose another --recording",
        path.display()
    );
    announce(&setting, &trial).await?;
    confirm(args.yes)?;
    recording.start(&path)?;

    let (started, mut interruptions) = (jiff::Timestamp::now(), Interruptions::new()?);
    let mut results = Results::default();
    // This is not interrupted, since the group could otherwise appear after its removal.
    let created = group.create(location).await;
    if results.note(&checks::CREATE_GROUP, created.map(|()| String::new())) {
        say(&format!(
            "If this process is killed: {}",
            group::remedy(&setting.group)
        ));
        let steps = async {
            aks::run(&mut trial, &mut results).await;
            scale_sets::run(&mut trial, &mut results).await;
        };
        tokio::select! {
            () = steps => {}
            () = interruptions.next() => say("Interrupted. Removing the group; interrupt again to leave it."),
        }
    }
    let removed = tokio::select! {
        removed = group.remove() => removed,
        () = interruptions.next() => Err(anyhow::anyhow!("interrupted; {}", group::remedy(&setting.group))),
    };
    results.note(&checks::REMOVE_GROUP, removed.map(|()| String::new()));

    let report = Report {
        setting: &setting,
        results: &results,
        endpoint: (!is_simulator).then_some(&endpoint),
        started,
        recording: &path,
    };
    terminal::print(&report.markdown())?;
    recording
        .finish()
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(ExitCode::from(u8::from(!results.have_passed())))
}

/// Says what will be created. It fails if a plan finds that the subscription lacks the room.
async fn announce(setting: &Setting, trial: &Trial<'_>) -> anyhow::Result<()> {
    let Setting {
        group,
        location,
        size,
        versions: [from, to, _],
        ..
    } = setting;
    let mut lines = vec![format!(
        "In subscription {} and region {location}, this creates the group {}, with:",
        group.subscription(),
        group.name()
    )];
    for template in [aks::TEMPLATE, scale_sets::TEMPLATE] {
        let planned = trial
            .plan(&setting.objects(template)?, &[])
            .await
            .context("nothing was created; check --location and --size")?;
        let inner = planned.iter().filter(|it| it.id != *group);
        lines.extend(inner.map(|it| format!("  {}", it.id.short_name())));
    }
    lines.push(format!("AKS is upgraded from {from} to {to}, and keeps its nodes and a Spot pool without any in a group of its own."));
    lines.push(format!("Up to four machines of size {size} run at a time, and Azure bills them. All of it is deleted at the end."));
    lines.iter().for_each(|line| say(line));
    Ok(())
}

async fn clean_up(args: &Args, id: ArmId, variables: &Variables) -> anyhow::Result<ExitCode> {
    let group = Group::new(id.clone(), Requests(azure::client(variables, "", None)?));
    if group.exists().await? {
        say(&format!(
            "This deletes the group {} of subscription {}.",
            id.name(),
            id.subscription()
        ));
        confirm(args.yes)?;
        group.remove().await?;
    }
    terminal::print(&format!(
        "The group {} does not exist any more.\n",
        id.name()
    ))?;
    Ok(ExitCode::SUCCESS)
}

fn confirm(is_given: bool) -> anyhow::Result<()> {
    if is_given {
        return Ok(());
    }
    eprint!("Type yes to go on: ");
    let mut answer = String::new();
    std::io::stdin()
        .read_line(&mut answer)
        .context("cannot read the answer; give --yes")?;
    if !answer.trim().eq_ignore_ascii_case("yes") {
        bail!("nothing was changed; answer yes, or give --yes");
    }
    Ok(())
}

/// Shows progress. A terminal that has closed must not keep the group from being removed.
fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

/// The signals that ask a process to end.
struct Interruptions(Vec<Signal>);

impl Interruptions {
    fn new() -> std::io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ];
        kinds
            .into_iter()
            .map(signal)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|it| Box::pin(it.recv()))).await;
    }
}

fn subscription(text: &str) -> Result<ArmId, &'static str> {
    let id = uuid::Uuid::try_parse(text.trim()).ok();
    id.and_then(|id| ArmId::of_subscription(&id.to_string()).ok())
        .ok_or("give the ID that `az account show --query id` prints")
}

fn region(text: &str) -> Result<String, &'static str> {
    name(&capz_api::names::region_name(text))
}

/// Short enough for the name of AKS's node group, which holds the group's and the region's.
fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.len() <= 32
        && text.chars().all(is_plain);
    is_name
        .then(|| text.to_owned())
        .ok_or("give a letter, and then up to 31 letters, digits, - or _")
}
