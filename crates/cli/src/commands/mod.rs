//! One module for each subcommand: its flags, and the wiring behind them.

pub(crate) mod adopt;
pub(crate) mod cloud_provider;
pub(crate) mod completions;
mod findings;
pub(crate) mod hand_back;
pub(crate) mod install;
pub(crate) mod manager;
mod objects;
pub(crate) mod plan;
pub(crate) mod preflight;
#[cfg(feature = "sandbox")]
pub(crate) mod sandbox;
#[cfg(feature = "sandbox")]
pub(crate) mod simulator;
pub(crate) mod status;
pub(crate) mod verify;

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().map(Duration::from_secs).ok();
    seconds
        .or_else(|| text.parse::<jiff::SignedDuration>().ok()?.try_into().ok())
        .ok_or("give a duration such as 90s or 5m")
}

/// The exit status when a check that `--fail-on` names has failed.
const GATE_FAILED: u8 = 3;
