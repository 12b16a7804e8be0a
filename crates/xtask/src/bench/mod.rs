//! Benchmarks. Each runs the program as a user would. `docs/performance.md` has the method.

mod creation;
mod fleet;
mod goals;
mod idle;
mod memory;
mod plan;
mod process;
mod sandbox;

use fleet::Fleet;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Bench {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    #[command(flatten)]
    options: sandbox::SandboxOptions,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Create AKS clusters of two pools each
    Aks {
        #[arg(long, default_value_t = 100, value_parser = at_least_one)]
        clusters: usize,
        /// Add a malformed cluster, and one that Azure always refuses. Their requests count too
        #[arg(long)]
        broken: bool,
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
    Idle(idle::Args),
    Memory(memory::Args),
    Plan(plan::Args),
}

impl Bench {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Runtime::new()?;
        let create = |fleet, broken, target| {
            let figures = runtime.block_on(creation::measure(fleet, broken, target))?;
            print!("{figures}");
            Ok(())
        };
        match &self.benchmark {
            None => runtime.block_on(goals::run(&self.options)),
            Some(Benchmark::Aks {
                clusters,
                broken,
                target,
            }) => create(Fleet::Aks(*clusters), *broken, target),
            Some(Benchmark::Machines { machines, target }) => {
                create(Fleet::Machines(*machines), false, target)
            }
            Some(Benchmark::Idle(args)) => runtime.block_on(idle::run(args)),
            Some(Benchmark::Memory(args)) => runtime.block_on(memory::run(args)),
            Some(Benchmark::Plan(args)) => plan::run(args),
        }
    }
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    let number = text.parse().map(std::num::NonZeroUsize::get);
    number.map_err(|_| "give a whole number of 1 or more")
}
