//! Benchmarks. Each runs the program as a user would. `docs/performance.md` has the method.

mod creation;
mod fleet;
mod goals;
mod idle;
mod memory;
mod plan;
mod process;
mod stage;

use fleet::Shape;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Bench {
    #[command(subcommand)]
    only: Option<Only>,
    #[command(flatten)]
    goals: goals::Args,
}

#[derive(clap::Subcommand)]
enum Only {
    /// Create AKS clusters of two pools each
    Aks {
        #[arg(long, default_value_t = 100, value_parser = at_least_one)]
        clusters: usize,
        /// Add a malformed cluster, and one that Azure always refuses. Their requests count too
        #[arg(long)]
        broken: bool,
        #[command(flatten)]
        target: stage::Target,
    },
    /// Create one self-managed cluster
    Machines {
        /// One for the control plane, and the rest as workers
        #[arg(long, default_value_t = 3, value_parser = at_least_one)]
        machines: usize,
        #[command(flatten)]
        target: stage::Target,
    },
    Idle(idle::Args),
    Memory(memory::Args),
    Plan(plan::Args),
}

impl Bench {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        // Fails only when a provider is already installed.
        let _ = capz_runtime::serve::crypto().install_default();
        let runtime = tokio::runtime::Runtime::new()?;
        let create = |shape, broken, target| {
            let figures = runtime.block_on(creation::measure(shape, broken, target))?;
            print!("{figures}");
            Ok(())
        };
        match &self.only {
            None => runtime.block_on(goals::run(&self.goals)),
            Some(Only::Aks {
                clusters,
                broken,
                target,
            }) => create(Shape::Aks(*clusters), *broken, target),
            Some(Only::Machines { machines, target }) => {
                create(Shape::Machines(*machines), false, target)
            }
            Some(Only::Idle(args)) => runtime.block_on(idle::run(args)),
            Some(Only::Memory(args)) => runtime.block_on(memory::run(args)),
            Some(Only::Plan(args)) => plan::run(args),
        }
    }
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    let number = text.parse().map(std::num::NonZeroUsize::get);
    number.map_err(|_| "give a whole number of 1 or more")
}
