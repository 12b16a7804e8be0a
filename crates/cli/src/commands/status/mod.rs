//! `capz status`: the state of clusters, and why they are not ready.

mod cause;
mod health;
mod login;
mod read;
mod text;
mod tree;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;

use self::health::State;
use self::read::{Snapshot, Source};
use self::tree::Cluster;
use super::{GATE_FAILED, Output};
use crate::kubeconfig;
use crate::terminal::{self, Painter, joined};

/// How often `--watch` redraws. That makes no API request.
const TICK: Duration = Duration::from_millis(500);

/// Show the state of clusters, and the root cause of any stall
///
/// Reads the management cluster, and nothing else.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  capz status --all-namespaces
  capz status -A -l stage=prod --fail-on stuck
  capz status fern -n clusters
  capz status fern --watch
  capz status -A -o json | jq '.clusters[] | select(.state == \"Stuck\") | .causes'")]
pub(crate) struct Args {
    /// The Cluster whose tree to show [default: a table of all]
    cluster: Option<String>,

    #[command(flatten)]
    connection: kubeconfig::Args,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only the Clusters with these labels, as in stage=prod,region!=us
    #[arg(short = 'l', long, conflicts_with = "cluster")]
    selector: Option<String>,

    /// Exit with 3 if a cluster is in any of these states
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        value_name = "STATES",
        value_delimiter = ',',
        conflicts_with = "watch"
    )]
    fail_on: Vec<State>,

    /// Keep running, and show each change
    #[arg(short, long)]
    watch: bool,

    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(PartialEq, Serialize)]
struct Status {
    clusters: Vec<Cluster>,
    warnings: Vec<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.connect().await?;
    let namespace = (!args.all_namespaces).then(|| client.default_namespace().to_owned());
    let place = match &namespace {
        Some(name) => format!("namespace {name}; choose another with -n, or all with -A"),
        None => "any namespace".to_owned(),
    };
    let if_empty = match (&args.cluster, &args.selector) {
        (Some(name), _) => format!("there is no Cluster {name:?} in {place}"),
        (_, Some(labels)) => format!("there is no Cluster with the labels {labels:?} in {place}"),
        _ => format!("there is no Cluster in {place}"),
    };
    let source = Source::open(client, namespace, args.selector.clone()).await?;
    if args.watch {
        return args.follow(source, &if_empty).await;
    }

    let snapshot = source.list().await?;
    let status = args.status(&snapshot);
    if status.clusters.is_empty() {
        snapshot.ensure_clusters_were_read()?;
        // A gate that finds nothing to check has not passed.
        ensure!(args.cluster.is_none() && args.fail_on.is_empty(), if_empty);
    }
    if args.output == Output::Json {
        terminal::print(&terminal::json(&status)?)?;
    } else {
        match status.clusters.is_empty() {
            true => eprintln!("{if_empty}"),
            false => drop(terminal::print(&joined(
                args.lines(&status, screen().map(|size| size.1)),
            ))?),
        }
        for warning in &status.warnings {
            eprintln!("warning: {warning}");
        }
    }
    let failed = Vec::from_iter(
        status
            .clusters
            .iter()
            .filter(|it| args.fail_on.contains(&it.state)),
    );
    for cluster in &failed {
        eprintln!(
            "--fail-on: Cluster {}/{} is {:?}",
            cluster.namespace, cluster.name, cluster.state
        );
    }
    Ok(ExitCode::from(if failed.is_empty() {
        0
    } else {
        GATE_FAILED
    }))
}

impl Args {
    fn status(&self, snapshot: &Snapshot) -> Status {
        Status {
            clusters: tree::clusters(snapshot, self.cluster.as_deref(), Timestamp::now()),
            warnings: snapshot.warnings(),
        }
    }

    fn lines(&self, status: &Status, width: Option<usize>) -> Vec<String> {
        let renderer = text::Renderer {
            painter: Painter::for_stdout(),
            now: Timestamp::now(),
            width,
        };
        if self.cluster.is_none() {
            return renderer.fleet(&status.clusters, self.all_namespaces);
        }
        let trees = status.clusters.iter().map(|one| renderer.cluster(one));
        Vec::from_iter(trees).join(&String::new())
    }

    /// Runs `--watch`. A terminal is redrawn in place; any other output gets one report for each
    /// change.
    async fn follow(&self, source: Source, if_empty: &str) -> anyhow::Result<ExitCode> {
        let mut watch = source.watch().await;
        let (mut status, mut shown) = (None, Vec::new());
        loop {
            let snapshot = watch.changed().await?;
            if let Some(first) = &snapshot
                && status.is_none()
                && first.objects.is_empty()
            {
                first.ensure_clusters_were_read()?;
            }
            let latest = snapshot.map(|snapshot| self.status(&snapshot));
            let is_new = latest.is_some() && latest != status;
            status = latest.or(status);
            let size = screen().filter(|_| self.output == Output::Text);
            let text = match (&status, size) {
                (Some(status), Some((height, width))) => {
                    let lines = self.frame(status, Some(width), if_empty);
                    redrawn(&mut shown, lines, height, width)
                }
                (Some(status), None) if is_new => match self.output {
                    Output::Text => joined(self.frame(status, None, if_empty)) + "\n",
                    Output::Json => format!("{}\n", serde_json::to_string(status)?),
                },
                _ => String::new(),
            };
            if !terminal::print(&text)? {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn frame(&self, status: &Status, width: Option<usize>, if_empty: &str) -> Vec<String> {
        let mut lines = match status.clusters.is_empty() {
            true => vec![if_empty.to_owned()],
            false => self.lines(status, width),
        };
        let warnings = status.warnings.iter();
        lines.extend(warnings.map(|text| format!("warning: {text}")));
        lines
    }
}

/// The rows and columns of standard output, if that is a terminal.
fn screen() -> Option<(usize, usize)> {
    let (rows, columns) = console::Term::stdout().size();
    let is_terminal = io::stdout().is_terminal();
    is_terminal.then_some((rows.into(), columns.into()))
}

/// The output that replaces `shown` on the screen with as many of `lines` as fit. Lines are cut from
/// the end, since the cause is at the top.
fn redrawn(shown: &mut Vec<String>, mut lines: Vec<String>, height: usize, width: usize) -> String {
    let mut rows = 0;
    let fitting = lines.iter().take_while(|line| {
        let length = console::measure_text_width(line);
        rows += length.div_ceil(width.max(1)).max(1);
        rows + 1 < height
    });
    let fitting = fitting.count();
    if fitting < lines.len() {
        let hidden = format!("… and {} more lines", lines.len() - fitting);
        lines.splice(fitting.., [hidden]);
    }
    if *shown == lines {
        return String::new();
    }
    shown.clone_from(&lines);
    // Move the cursor home, overwrite each line, then erase the rest. Clearing first would flicker.
    format!("\x1b[H{}\x1b[K\n\x1b[J", lines.join("\x1b[K\n"))
}
