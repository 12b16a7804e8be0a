//! `capz simulator`: the simulated Azure on its own.

use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use capz_simulator::{Latency, Options, Simulator};
use tokio::signal::unix::{SignalKind, signal};

/// Runs a simulated Azure on loopback until interrupted.
///
/// Once it serves, it prints the path of `azure.env`, whose variables point any Azure client at it.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the state, azure.env and azure-requests.jsonl are kept. An earlier state is resumed.
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,

    /// How long each long-running operation takes; `recorded` is as long as in real Azure.
    #[arg(long, value_name = "DURATION|recorded", default_value = "1s")]
    latency: Latency,

    /// Enforce the request limits that Microsoft publishes.
    #[arg(long)]
    throttling: bool,

    /// In a pod of a management cluster: serve other pods on port 8080 of this address, and run an
    /// API server for each simulated cluster. `cargo xtask e2e` uses this.
    #[arg(long, value_name = "ADDRESS")]
    pod_ip: Option<IpAddr>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        // kube's client logs each failed request as an error, such as those while an API server starts.
        .with_env_filter("info,kube_client=off")
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();

    let environment_file = args.dir.join("azure.env");
    let options = Options {
        dir: args.dir,
        latency: args.latency,
        throttling: args.throttling,
    };
    let serve = async {
        if let Some(address) = args.pod_ip {
            return anyhow::Ok(capz_sandbox::serve_in_pod(options, address).await?);
        }
        let _simulator = Simulator::start(options).await?;
        println!("{}", environment_file.display());
        eprintln!("The simulator is running. Press Ctrl-C to stop it.");
        std::future::pending().await
    };
    tokio::select! {
        failure = serve => failure?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}
