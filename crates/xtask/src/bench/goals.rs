//! The default benchmark: measures everything that has a goal, and fails if one is missed.

use std::path::PathBuf;

use clap::ValueEnum;

use super::creation::{Extras, Figures, measure};
use super::fleet::Fleet;
use super::sandbox::{SandboxOptions, Target};
use super::table::Table;
use super::{baseline, settled};

const MIB: f64 = 1024.0 * 1024.0;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Measure only these parts
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<Part>,

    /// The manager of the commit that some goals compare with [default: a release build, made now]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    #[command(flatten)]
    setup: SandboxOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The size of the binary
    Size,
    /// Creating one AKS cluster, and three VMs
    One,
    /// Creating 100 AKS clusters: beside the baseline, and under Azure's limits
    Hundred,
    /// Creating and deleting 1,000, against 100
    Thousand,
    /// The reads of 200 settled clusters
    Settled,
    /// 500 autoscaled pools under Azure's limits
    Autoscaled,
    /// A restart with 5,000 settled clusters
    Large,
    /// A first build, beside the baseline's
    Build,
}

struct Run<'a> {
    args: &'a Args,
    manager: PathBuf,
    capz: PathBuf,
    table: Table,
}

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    let (manager, capz) = args.setup.programs()?;
    let mut run = Run {
        args,
        manager,
        capz,
        table: Table::default(),
    };
    let is_wanted = |part: &&Part| args.only.is_empty() || args.only.contains(part);
    for part in Part::value_variants().iter().filter(is_wanted) {
        match part {
            Part::Size => {
                let size = std::fs::metadata(&run.manager)?.len() as f64 / MIB;
                (run.table).at_most("Binary without the sandbox (MiB)", size, 30.0);
            }
            Part::One => run.one().await?,
            Part::Hundred => run.hundred().await?,
            Part::Thousand => run.thousand().await?,
            Part::Settled => settled::reads(&run.setup("settled"), &mut run.table).await?,
            Part::Autoscaled => {
                settled::autoscaled(&run.setup("autoscaled"), &mut run.table).await?
            }
            Part::Large => settled::large(&run.setup("large"), &mut run.table).await?,
            Part::Build => {
                let [earlier, now] = baseline::first_builds()?.map(|it| it.as_secs_f64());
                run.table.note("First build: the baseline (s)", earlier);
                run.table.note("First build (s)", now);
                (run.table).at_most("First build, against the baseline", now / earlier, 0.7);
            }
        }
    }
    run.table.verdict()
}

impl Run<'_> {
    fn setup(&self, name: &str) -> SandboxOptions {
        self.args.setup.for_run(name, &self.manager, &self.capz)
    }

    fn target(&self, name: &str) -> Target {
        Target {
            setup: self.setup(name),
            ..Target::default()
        }
    }

    async fn one(&mut self) -> anyhow::Result<()> {
        let plain = Extras::default();
        let one = measure(Fleet::Aks(1), plain, &self.target("aks-1")).await?;
        let mut row = |name, value, goal| {
            (self.table).at_most(&format!("1 AKS cluster: {name}"), value, goal)
        };
        row(
            "ready, beyond the chain (s)",
            one.beyond_chain.as_secs_f64(),
            3.0,
        );
        row("Azure writes", one.writes as f64, 4.0);
        row("Azure reads", one.reads as f64, 12.0);
        row("Kubernetes requests", one.kubernetes as f64, 55.0);

        let three = measure(Fleet::Machines(3), plain, &self.target("machines-3")).await?;
        let late = three.beyond_chain.as_secs_f64();
        (self.table).at_most("3 VMs: ready, beyond the chain (s)", late, 8.0);
        Ok(())
    }

    async fn hundred(&mut self) -> anyhow::Result<()> {
        let create = async |target| measure(Fleet::Aks(100), Extras::default(), &target).await;
        let manager = self
            .args
            .baseline
            .clone()
            .map_or_else(baseline::manager, Ok)?;
        let earlier = create(Target {
            setup: self.args.setup.for_run("baseline", &manager, &self.capz),
            ..Target::default()
        })
        .await?;
        let free = create(self.target("aks-100")).await?;
        let limited = create(Target {
            throttling: true,
            ..self.target("aks-100-throttled")
        })
        .await?;

        let (table, name) = (&mut self.table, |it| format!("100 AKS clusters: {it}"));
        let (ready, cpu) = (free.ready.as_secs_f64(), free.usage.cpu.as_secs_f64());
        table.at_most(&name("all ready (s)"), ready, 90.0);
        table.note(&name("CPU (s)"), cpu);
        let earlier_cpu = earlier.usage.cpu.as_secs_f64();
        table.note(&name("CPU of the baseline (s)"), earlier_cpu);
        table.at_most(&name("CPU, against the baseline"), cpu / earlier_cpu, 0.7);
        table.at_most(&name("resident (MiB)"), free.usage.resident, 50.0);
        table.at_most(&name("anonymous (MiB)"), free.usage.anonymous, 30.0);
        let warnings = (free.warnings + limited.warnings) as f64;
        table.at_most(&name("warnings, with and without limits"), warnings, 0.0);

        let name = |it| format!("100 AKS clusters under Azure's limits: {it}");
        let late = limited.ready.as_secs_f64();
        table.note(&name("all ready (s)"), late);
        table.at_most(&name("against the run without"), late / ready, 1.5);
        let requests = (limited.writes + limited.reads + limited.polls) as f64;
        table.note(&name("requests"), requests);
        let throttled = 100.0 * limited.throttled as f64 / requests;
        table.at_most(&name("throttled (%)"), throttled, 1.0);
        table.note(&name("CPU (s)"), limited.usage.cpu.as_secs_f64());
        Ok(())
    }

    async fn thousand(&mut self) -> anyhow::Result<()> {
        let extras = Extras {
            delete: true,
            ..Extras::default()
        };
        let hundred = measure(Fleet::Aks(100), extras, &self.target("deleted-100")).await?;
        let thousand = measure(Fleet::Aks(1000), extras, &self.target("deleted-1000")).await?;
        let (table, name) = (&mut self.table, |it: &str| {
            format!("1,000 AKS clusters: {it}")
        });
        table.note(&name("all ready (s)"), thousand.ready.as_secs_f64());
        table.at_most(&name("peak resident (MiB)"), thousand.usage.peak, 250.0);
        table.at_most(&name("warnings"), thousand.warnings as f64, 0.0);
        let costs = |it: &Figures| {
            let cpu = [it.usage.cpu, it.deletion.unwrap_or_default().cpu];
            let [creation, deletion] = cpu.map(|it| it.as_secs_f64() * 1000.0);
            [
                ("CPU to create (ms)", creation),
                ("CPU to delete (ms)", deletion),
                ("Kubernetes requests", it.kubernetes as f64),
                ("Azure requests", (it.writes + it.reads) as f64),
            ]
        };
        for ((cost, at_100), (_, at_1000)) in costs(&hundred).into_iter().zip(costs(&thousand)) {
            let (at_100, at_1000) = (at_100 / 100.0, at_1000 / 1000.0);
            table.note(&name(&format!("{cost} for each")), at_1000);
            table.at_most(&name("the same, against 100"), at_1000 / at_100, 1.1);
        }
        Ok(())
    }
}
