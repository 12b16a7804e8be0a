//! `capz completions`: prints a shell completion script.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::terminal;

/// Print the script that makes a shell complete capz's commands and flags
#[derive(clap::Args)]
#[command(
    alias = "completion",
    after_help = "Examples:
  source <(capz completions bash)
  capz completions zsh > \"${fpath[1]}/_capz\"
  capz completions fish > ~/.config/fish/completions/capz.fish"
)]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "capz", &mut script);
    terminal::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
