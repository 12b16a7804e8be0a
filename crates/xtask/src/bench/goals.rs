//! The default benchmark: measures the binary and cluster creation, and fails if a goal is missed.

use anyhow::ensure;

use super::creation::measure;
use super::fleet::Fleet;
use super::sandbox::{SandboxOptions, Target};

const MIB: f64 = 1024.0 * 1024.0;

/// Prints figures beside their goals, and remembers the misses.
#[derive(Default)]
pub(super) struct Table {
    rows: usize,
    missed: Vec<String>,
}

impl Table {
    pub(super) fn at_most(&mut self, name: &str, value: f64, goal: f64) {
        self.row(name, value);
        println!(" {} |", round(goal));
        self.missed.extend((value > goal).then(|| name.to_owned()));
    }

    /// A figure without a goal.
    pub(super) fn note(&mut self, name: &str, value: f64) {
        self.row(name, value);
        println!(" |");
    }

    fn row(&mut self, name: &str, value: f64) {
        if self.rows == 0 {
            println!("| Figure | Value | At most |\n|---|---:|---:|");
        }
        self.rows += 1;
        print!("| {name} | {} |", round(value));
    }

    pub(super) fn verdict(self) -> anyhow::Result<()> {
        let missed = self.missed.join("; ");
        ensure!(missed.is_empty(), "goals missed: {missed}");
        Ok(())
    }
}

fn round(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

pub(super) async fn run(options: &SandboxOptions) -> anyhow::Result<()> {
    let (manager, capz) = options.programs()?;
    let size = std::fs::metadata(&manager)?.len() as f64 / MIB;
    let create = async |name: &str, fleet| {
        let target = Target {
            setup: options.for_run(name, &manager, &capz),
            ..Target::default()
        };
        measure(fleet, false, &target).await
    };
    let mut table = Table::default();
    table.at_most("Binary without the sandbox (MiB)", size, 30.0);

    let one = create("aks-1", Fleet::Aks(1)).await?;
    let late = one.beyond_chain.as_secs_f64();
    table.at_most("1 AKS cluster: ready, beyond the chain (s)", late, 3.0);
    table.at_most("1 AKS cluster: Azure writes", one.writes as f64, 4.0);
    table.at_most("1 AKS cluster: Azure reads", one.reads as f64, 20.0);
    let requests = one.kubernetes as f64;
    table.at_most("1 AKS cluster: Kubernetes requests", requests, 80.0);

    let three = create("machines-3", Fleet::Machines(3)).await?;
    let late = three.beyond_chain.as_secs_f64();
    table.at_most("3 VMs: ready, beyond the chain (s)", late, 8.0);

    let hundred = create("aks-100", Fleet::Aks(100)).await?;
    let (ready, usage) = (hundred.ready.as_secs_f64(), hundred.usage);
    table.at_most("100 AKS clusters: all ready (s)", ready, 90.0);
    table.at_most("100 AKS clusters: CPU (s)", usage.cpu.as_secs_f64(), 20.0);
    table.at_most("100 AKS clusters: resident (MiB)", usage.resident, 50.0);
    table.at_most("100 AKS clusters: anonymous (MiB)", usage.anonymous, 30.0);

    let thousand = create("aks-1000", Fleet::Aks(1000)).await?;
    let name = |figure: &str| format!("1,000 AKS clusters: {figure}");
    table.note(&name("all ready (s)"), thousand.ready.as_secs_f64());
    table.at_most(&name("peak resident (MiB)"), thousand.usage.peak, 250.0);
    let costs = [hundred, thousand].map(|figures| {
        let cpu = figures.usage.cpu.as_secs_f64() * 1000.0;
        let azure = figures.writes + figures.reads;
        [cpu, figures.kubernetes as f64, azure as f64]
    });
    let names = ["CPU (ms)", "Kubernetes requests", "Azure requests"];
    for ((cost, at_100), at_1000) in names.iter().zip(costs[0]).zip(costs[1]) {
        let name = name(&format!("{cost} for each, against that at 100"));
        table.at_most(&name, at_1000 / 1000.0, at_100 / 100.0);
    }
    table.verdict()
}
