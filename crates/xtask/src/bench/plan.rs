//! How long `capz plan` takes, from the start of the process to its end.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

const FLEETS: [usize; 3] = [1, 100, 1000];
const LONGEST_FOR_ONE: Duration = Duration::from_millis(50);
/// From 100 clusters to 1,000. Linear growth gives 10, and quadratic 100.
const STEEPEST_GROWTH: f64 = 13.0;
const LONGEST_FOR_A_FLEET: Duration = Duration::from_secs(4);

const NAME: &str = "${CLUSTER_NAME:=example}";
const WORKERS: &str = "${WORKER_MACHINE_COUNT:=2}";

/// Time `capz plan` on fleets of 1, 100 and 1,000 clusters
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program to measure [default: a release build, made now]
    capz: Option<PathBuf>,

    /// The example under templates/ that each cluster is made from
    #[arg(long, default_value = "aks.yaml")]
    template: String,

    /// How many runs each figure is the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let capz =
        (args.capz.clone()).map_or_else(|| crate::build::run(crate::build::Build::Portable), Ok)?;
    let path = crate::repository().join("templates").join(&args.template);
    let template =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(template.contains(NAME), "{} has no {NAME}", args.template);
    let folder = tempfile::tempdir()?;
    let [old, new] = ["old.yaml", "new.yaml"].map(|name| folder.path().join(name));

    println!("| Clusters | plan | plan --from |\n|---:|---:|---:|");
    let mut rows = Vec::new();
    for size in FLEETS {
        let clusters = (0..size).map(|number| template.replace(NAME, &format!("cluster-{number}")));
        let fleet = Vec::from_iter(clusters).join("---\n");
        fs::write(&old, &fleet)?;
        fs::write(&new, fleet.replace(WORKERS, "3"))?;
        let row = [
            median(&capz, &new, None, args.runs)?,
            median(&capz, &new, Some(&old), args.runs)?,
        ];
        let [alone, compared] = row.map(|time| time.as_secs_f64() * 1000.0);
        println!("| {size} | {alone:.0} ms | {compared:.0} ms |");
        rows.push(row);
    }
    let growth = [0, 1].map(|column| rows[2][column].div_duration_f64(rows[1][column]));
    let [alone, compared] = growth;
    println!("| 1000 against 100 | {alone:.1} times | {compared:.1} times |");

    ensure!(
        growth.iter().all(|growth| *growth <= STEEPEST_GROWTH),
        "1,000 clusters take more than {STEEPEST_GROWTH} times as long as 100"
    );
    ensure!(
        rows[0][0] < LONGEST_FOR_ONE,
        "one cluster takes more than {LONGEST_FOR_ONE:?}"
    );
    ensure!(
        rows[2][1] < LONGEST_FOR_A_FLEET,
        "1,000 clusters take more than {LONGEST_FOR_A_FLEET:?} with --from"
    );
    Ok(())
}

fn median(capz: &Path, file: &Path, from: Option<&Path>, runs: u8) -> anyhow::Result<Duration> {
    let mut command = Command::new(capz);
    command.env_clear().stdout(Stdio::null());
    command.args(["plan", "-f"]).arg(file);
    if let Some(from) = from {
        command.arg("--from").arg(from);
    }
    let mut times = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        let status = command
            .status()
            .with_context(|| format!("cannot run {}", capz.display()))?;
        times.push(started.elapsed());
        ensure!(status.success(), "capz plan failed");
    }
    times.sort();
    Ok(times[times.len() / 2])
}
