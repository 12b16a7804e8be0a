//! `cargo xtask`: benchmarks, release artefacts, generated tables and the end-to-end test.

mod bench;
mod build;
mod dist;
mod e2e;
mod properties;

use std::path::{Path, PathBuf};

use clap::Parser;

/// Development tasks for this repository
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure a release build. Without a subcommand: all that has a goal
    Bench(Box<bench::Bench>),
    /// Write the manager's container image, as an OCI archive
    Image {
        /// The CA certificates to put in the image
        #[arg(long, value_name = "FILE", default_value = dist::ROOTS)]
        roots: PathBuf,
    },
    /// Write the release archive of the command
    Archive,
    /// Install the manager's image in a new cluster, such as one of kind, and test it against the simulator
    E2e(e2e::E2e),
    /// Write the table of ASO's property names and types, by which misspelt ones are refused
    Properties {
        /// A YAML file with Azure Service Operator's CRDs
        crds: PathBuf,
    },
}

fn main() -> anyhow::Result<()> {
    // Fails only when a crypto provider is already installed.
    let _ = capz_runtime::serve::crypto().install_default();
    match Task::parse() {
        Task::Bench(bench) => bench.run(),
        Task::Image { roots } => dist::publish_image(&roots),
        Task::Archive => dist::archive(),
        Task::E2e(e2e) => e2e.run(),
        Task::Properties { crds } => properties::write(&crds),
    }
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}
