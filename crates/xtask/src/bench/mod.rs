//! Benchmarks. Each runs the program as a user would. `docs/performance.md` has the method.

mod baseline;
mod creation;
mod fleet;
mod goals;
mod memory;
mod plan;
mod process;
mod sandbox;
mod seed;
mod settled;
mod table;

use fleet::Fleet;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Bench {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    #[command(flatten)]
    goals: goals::Args,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Create AKS clusters of two pools each
    Aks {
        #[arg(long, default_value_t = 100, value_parser = at_least_one)]
        clusters: usize,
        #[command(flatten)]
        extras: creation::Extras,
        #[command(flatten)]
        target: sandbox::Target,
    },
    /// Create one self-managed cluster
    Machines {
        /// One for the control plane, and the rest as workers
        #[arg(long, default_value_t = 3, value_parser = at_least_one)]
        machines: usize,
        #[command(flatten)]
        target: sandbox::Target,
    },
    Memory(memory::Args),
    Plan(plan::Args),
}

impl Bench {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Runtime::new()?;
        let create = |fleet, extras, target| {
            let figures = runtime.block_on(creation::measure(fleet, extras, target))?;
            print!("{figures}");
            Ok(())
        };
        match &self.benchmark {
            None => runtime.block_on(goals::run(&self.goals)),
            Some(Benchmark::Aks {
                clusters,
                extras,
                target,
            }) => create(Fleet::Aks(*clusters), *extras, target),
            Some(Benchmark::Machines { machines, target }) => {
                create(Fleet::Machines(*machines), Default::default(), target)
            }
            Some(Benchmark::Memory(args)) => runtime.block_on(memory::run(args)),
            Some(Benchmark::Plan(args)) => plan::run(args),
        }
    }
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    let number = text.parse().map(std::num::NonZeroUsize::get);
    number.map_err(|_| "give a whole number of 1 or more")
}
