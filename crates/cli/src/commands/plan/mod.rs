//! `capz plan`: what manifests would do to Azure, without doing it.

pub(super) mod live;
mod management;
pub(super) mod markdown;
mod mermaid;
mod report;
mod summary;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use capz_api::features::Gates;
use capz_preview::{Draft, Effect, Options, Planned, side_by_side};
use serde::Serialize;

use self::report::Report;
use self::summary::ClusterEffects;
use super::GATE_FAILED;
use crate::manifests::{self, Manifests, Problems, Variables};
use crate::terminal::{self, Painter};

/// Check manifests and show what they would do to Azure
///
/// It only reads. Without --from-cluster it needs no cluster, and without --live no credentials for Azure.
#[derive(clap::Args)]
#[command(
    mut_arg("files", |files| files.required_unless_present("from_cluster")),
    after_help = "Examples:
  capz plan -f cluster.yaml
  capz plan -f template.yaml --env-file prod.env
  capz plan -f cluster.yaml --from <(git show main:cluster.yaml) -o markdown
  capz plan -f fleet/ --from-cluster --live --fail-on delete,replace,exposure,unknown
  capz plan --from-cluster -A -l stage=prod --live --detailed-exitcode
  kustomize build fleet | capz plan -f - -o json"
)]
pub(crate) struct Args {
    #[command(flatten)]
    manifests: manifests::Args,

    /// Compare with these earlier manifests: a file, a folder, or - for standard input
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "files")]
    from: Vec<PathBuf>,

    /// The variables of the earlier manifests, in place of those of --env-file
    #[arg(long, value_name = "FILE", requires = "from")]
    from_env_file: Vec<PathBuf>,

    /// Start from what a management cluster has. Without -f, show what the manager would write now
    #[arg(long)]
    from_cluster: bool,

    /// Compare with Azure, and check quota, addresses, sizes and versions. Signs in by the AZURE_*
    /// variables, or else as `az login` did
    #[arg(long)]
    live: bool,

    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    /// Exit with 3 if the plan has any of these effects. An unknown effect may be any of them
    #[arg(long, value_enum, value_name = "EFFECTS", value_delimiter = ',')]
    fail_on: Vec<Gate>,

    /// Exit with 0 for no changes, 2 for changes, and 1 for any error
    #[arg(long)]
    detailed_exitcode: bool,

    /// The manager's gates, as Name=true,Other=false; without this, a needed gate is only a warning
    #[arg(long, value_name = "GATES")]
    feature_gates: Option<Gates>,

    #[command(flatten)]
    management: management::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Gate {
    /// A resource is deleted, other than a machine that is replaced
    Delete,
    /// Running nodes are replaced
    Replace,
    /// Access to a cluster that exists is widened
    Exposure,
    /// Something has changed whose effect cannot be worked out
    Unknown,
    /// Someone has added to a cluster in Azure; needs --from-cluster and --live
    Addition,
}

impl Gate {
    fn stops(self, effect: Effect) -> bool {
        let own = match self {
            Self::Delete => Effect::Delete,
            Self::Replace => Effect::Replace,
            Self::Exposure => Effect::Exposure,
            Self::Unknown | Self::Addition => Effect::Unknown,
        };
        effect == own || effect == Effect::Unknown
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    /// For a pull request's comment
    Markdown,
    /// A diagram of the resources and what they need
    Mermaid,
}

/// Whether `--detailed-exitcode` was given, so that status 2 means changes, as in Terraform. Works even
/// when the flags do not parse.
pub(crate) fn has_detailed_exit_code() -> bool {
    std::env::args_os().any(|argument| argument == "--detailed-exitcode")
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut manifests, mut earlier) = args.read()?;
    let (mut selection, mut unchecked, mut has_unread_namespaces) = (None, Vec::new(), false);
    if args.from_cluster {
        let has_files = !args.manifests.files.is_empty();
        let input = crate::block_on(args.management.read(manifests, has_files, earlier))?;
        (manifests, earlier) = (input.after, Some(input.before));
        (selection, unchecked) = (Some(input.selection), input.warnings);
        has_unread_namespaces = input.has_unread_namespaces;
    }
    let options = |manifests| Options {
        has_records: args.from_cluster,
        has_unread_namespaces,
        ..Manifests::options(manifests, args.feature_gates.as_ref())
    };
    let input = options(&manifests);
    let (objects, old_objects) = side_by_side(
        || manifests.objects(),
        || earlier.as_ref().map(Manifests::objects),
    );
    let drafts = match old_objects.zip(earlier.as_ref()) {
        Some((old, it)) => Draft::with_earlier((objects, input), (old, options(it)))
            .map(|(new, old)| (new, Some(old))),
        None => Draft::new(objects, None, input).map(|new| (new, None)),
    };
    let (mut draft, old) = drafts.map_err(|faults| Problems(manifests.place(faults)))?;
    if let Some((old, selection)) = old.as_ref().zip(selection) {
        let left_out = summary::listed(draft.narrow(old, &selection));
        if !left_out.is_empty() {
            unchecked.push(format!(
                "the files also change {left_out}, which -l leaves out"
            ));
        }
    }
    let ask = || crate::block_on(live::ask(&manifests.variables, &draft, old.as_ref()));
    let (live, warnings) = args.live.then(ask).transpose()?.unzip();
    unchecked.extend(warnings.into_iter().flatten());
    let plan = manifests.placed(draft.compare(old.as_ref(), live.as_ref()), earlier.as_ref())?;
    let report = Report {
        plan: &plan,
        manifests: &manifests,
        earlier: earlier.as_ref(),
        is_live: args.live,
        is_from_cluster: args.from_cluster,
        unchecked,
    };

    terminal::print(&match args.output {
        Output::Text => text::render(&report, Painter::for_stdout()),
        Output::Json => json(&report)?,
        Output::Markdown => markdown::render(&report),
        Output::Mermaid => mermaid::render(&report),
    })?;
    if let Output::Text | Output::Mermaid = args.output {
        let warnings = plan.warnings.iter().map(|warning| format!("{warning:#}"));
        for warning in warnings.chain(report.unchecked.iter().cloned()) {
            eprintln!("\nwarning: {warning}");
        }
    }
    let refusals = String::from_iter(plan.refusals.iter().map(|one| format!("\n\n{one:#}")));
    ensure!(refusals.is_empty(), "this would be refused{refusals}");
    let stops = |effect| args.fail_on.iter().any(|gate| gate.stops(effect));
    let mut stopped = summary::sentences(&plan.resources, stops);
    let additions = plan.resources.iter().filter(|it| it.added_by_hand);
    let additions = summary::listed(additions.map(|it| it.id.short_name()));
    if args.fail_on.contains(&Gate::Addition) && !additions.is_empty() {
        stopped.push(format!("finds what was added by hand: {additions}"));
    }
    for sentence in &stopped {
        eprintln!("--fail-on: this {}", manifests::printable(sentence));
    }
    let has_changes = args.detailed_exitcode && report.has_changes();
    // The process ends now, and freeing a fleet's objects one by one takes a tenth of its time.
    std::mem::forget((plan, old));
    std::mem::forget((manifests, earlier));
    Ok(ExitCode::from(match stopped.is_empty() {
        true if has_changes => 2,
        true => 0,
        false => GATE_FAILED,
    }))
}

impl Args {
    fn read(&self) -> anyhow::Result<(Manifests, Option<Manifests>)> {
        let is_piped = |files: &[PathBuf]| files.iter().any(|file| file.as_os_str() == "-");
        ensure!(
            !(is_piped(&self.manifests.files) && is_piped(&self.from)),
            "-f and --from cannot both read standard input; give one of them a file"
        );
        let has_files = !self.manifests.files.is_empty();
        ensure!(
            has_files || self.live,
            "--from-cluster has nothing to compare with; give files with -f, or ask Azure with --live"
        );
        ensure!(
            !self.fail_on.contains(&Gate::Addition) || self.from_cluster && self.live,
            "--fail-on addition needs both --from-cluster and --live"
        );
        // An env file may be a pipe, which can be read only once.
        let variables = self.manifests.variables()?;
        let (manifests, earlier) = side_by_side(
            || Manifests::read(&self.manifests.files, variables.clone()),
            || self.read_earlier(variables.clone()),
        );
        let manifests = manifests?;
        // A failed command at the head of a pipe must not look like a plan with nothing to do.
        let removes_all = !self.from.is_empty() && self.manifests.files.iter().all(|f| f.is_file());
        ensure!(
            removes_all || !has_files || !manifests.documents.is_empty(),
            "the input holds no objects; check what -f names"
        );
        Ok((manifests, earlier.context("--from")?))
    }

    fn read_earlier(&self, mut variables: Variables) -> Result<Option<Manifests>, Problems> {
        if self.from.is_empty() {
            return Ok(None);
        }
        if !self.from_env_file.is_empty() {
            variables =
                Variables::with_env_files(&self.from_env_file)?.filling(self.manifests.substitute);
        }
        let mut earlier = Manifests::read(&self.from, variables)?;
        for document in &mut earlier.documents {
            document.object = capz_api::unretired(document.object.take());
        }
        Ok(Some(earlier))
    }
}

fn json(report: &Report) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Json<'a> {
        clusters: Vec<ClusterEffects<'a>>,
        resources: &'a [Planned],
        warnings: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        refusals: Vec<String>,
    }
    let json = Json {
        clusters: summary::by_cluster(&report.plan.resources),
        resources: &report.plan.resources,
        warnings: report.warnings(),
        refusals: report.refusals(),
    };
    terminal::json(&json)
}
