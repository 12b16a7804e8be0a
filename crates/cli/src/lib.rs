//! The `capz` command: flags, wiring and terminal output.
//!
//! Results go to standard output, progress and diagnostics to standard error. The exit status is
//! 0 for success, 1 when the input or the result is not right, 2 for wrong usage, and 3 when a gate that
//! `--fail-on` names has failed.

mod azure;
mod commands;
mod discovery;
pub mod install;
pub mod kubeconfig;
pub mod manifests;
mod outline;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Cluster API Provider Azure, with a built-in service operator and an offline sandbox.
#[derive(Parser)]
#[command(name = "capz", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Adopt(commands::adopt::Args),
    CloudProvider(commands::cloud_provider::Args),
    Completions(commands::completions::Args),
    HandBack(commands::hand_back::Args),
    Manager(Box<commands::manager::Args>),
    Manifests(commands::install::Args),
    Plan(commands::plan::Args),
    Status(commands::status::Args),
    Preflight(commands::preflight::Args),
    Verify(commands::verify::Args),
    #[cfg(feature = "sandbox")]
    Sandbox(Box<commands::sandbox::Args>),
    #[cfg(feature = "sandbox")]
    Simulator(commands::simulator::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // A mistyped flag must not read as "there are changes".
        Err(error) if error.use_stderr() && commands::plan::has_detailed_exit_code() => {
            let _ = error.print();
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    // Fails only when a provider is already installed.
    let _ = capz_runtime::serve::crypto().install_default();
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Adopt(args) => block_on(commands::adopt::run(args)),
        Command::CloudProvider(args) => block_on(commands::cloud_provider::run(args)),
        Command::Completions(args) => commands::completions::run(&args, Cli::command()),
        Command::HandBack(args) => block_on(commands::hand_back::run(args)),
        Command::Manager(args) => block_on(commands::manager::run(*args)),
        Command::Manifests(args) => commands::install::run(&args),
        Command::Plan(args) => commands::plan::run(args),
        Command::Status(args) => block_on(commands::status::run(args)),
        Command::Verify(args) => block_on(commands::verify::run(args)),
        Command::Preflight(args) => block_on(commands::preflight::run(args)),
        #[cfg(feature = "sandbox")]
        Command::Sandbox(args) => block_on(commands::sandbox::run(*args)),
        #[cfg(feature = "sandbox")]
        Command::Simulator(args) => block_on(commands::simulator::run(args)),
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(command)
}
