//! `capz sandbox up`: starts a sandbox, applies manifests to it, and shows them becoming ready.

mod args;
mod input;
mod openshift;
mod progress;
mod resources;
mod screen;
mod sizes;
mod watch;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use capz_sandbox::{Azure, Options, Program, Sandbox};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::args::Args;
use self::args::{Command, Up, WorkloadApi};
use self::input::Input;
use self::screen::Screen;
use self::watch::Watch;

const HOW_TO_STOP: &str = "Press Ctrl-C to stop.";

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Command::Up(up) = args.command;
    let input = Input::read(&up)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let (dir, temporary) = match &up.dir {
        Some(dir) => (dir.clone(), None),
        None => {
            let made = tempfile::Builder::new().prefix("capz-sandbox-").tempdir();
            let made = made.context("could not create a temporary folder; name one with --dir")?;
            (made.path().to_owned(), Some(made))
        }
    };
    log_to(dir.join("logs/sandbox.log"));
    let screen = Arc::new(Screen::new());
    let interrupted = || {
        ensure!(!up.once, "interrupted before everything was ready");
        Ok(())
    };
    // Leaving this `select!` drops the sandbox, which ends its processes.
    let outcome = tokio::select! {
        outcome = serve(&up, input, &dir, &screen) => outcome,
        _ = interrupt.recv() => interrupted(),
        _ = terminate.recv() => interrupted(),
    };
    screen.clear();
    if let Some(temporary) = temporary.filter(|_| outcome.is_err()) {
        let logs = temporary.keep().join("logs");
        screen.say(&format!("The logs are kept in {}", logs.display()));
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Starts the sandbox, applies the input and reports progress. Only with `--once` does it return `Ok`.
async fn serve(up: &Up, mut input: Input, dir: &Path, screen: &Arc<Screen>) -> anyhow::Result<()> {
    let mut options = options(up, dir, &input)?;
    options.cluster_api = input.cluster_api.take();
    let reporter = screen.clone();
    options.report = Arc::new(move |event| reporter.report(&event));
    let sandbox = Sandbox::start(options).await?;
    let dir = sandbox.dir().display();
    screen.say(&format!("The sandbox is running in {dir}"));

    let work = async {
        sizes::offer(&sandbox, input.objects()).await?;
        if up.no_progress {
            input.apply(&sandbox, screen).await?;
            watch::print_management_command(&sandbox, screen)?;
            screen.say(HOW_TO_STOP);
            return std::future::pending().await;
        }
        let mut watch = Watch::start(&sandbox, screen, !up.no_manager, up.openshift).await?;
        let applied = input.apply(&sandbox, screen).await?;
        let timeout = up.once.then_some(up.timeout);
        watch.until_ready(applied, timeout).await?;
        // With `--once` and no `--dir`, the sandbox is gone before anyone could run the commands.
        if !up.once || up.dir.is_some() {
            watch.print_commands()?;
        }
        if up.once {
            return Ok(());
        }
        screen.say(HOW_TO_STOP);
        watch.follow().await
    };
    tokio::select! {
        biased;
        failure = sandbox.failure() => Err(failure.into()),
        outcome = work => outcome,
        failure = sizes::follow(&sandbox), if !up.no_manager => failure,
    }
}

fn options(up: &Up, dir: &Path, input: &Input) -> anyhow::Result<Options> {
    let mut options = Options::new(dir);
    options.workload_api = match up.workload_api {
        WorkloadApi::Real => capz_sandbox::WorkloadApi::Real,
        WorkloadApi::None => capz_sandbox::WorkloadApi::None,
        WorkloadApi::Shared => capz_sandbox::WorkloadApi::Shared,
    };
    options.strict_nodes = up.strict_nodes;
    options.openshift = up.openshift;
    options.audit = up.audit;
    options.azure = match &up.simulator {
        Some(dir) => Azure::Shared(dir.clone()),
        None => Azure::Own(capz_simulator::Options {
            latency: up.latency,
            throttling: up.throttling,
            ..capz_simulator::Options::new(dir)
        }),
    };
    if !up.no_manager {
        let capz = up.manager.clone().map_or_else(std::env::current_exe, Ok);
        let capz = capz.context("could not find the capz program")?;
        let gates = up.gates().to_string();
        let mut manager = Program::new(capz)
            .args(["manager"])
            .flag("--feature-gates", gates)
            .args(up.openshift.then(crate::install::sync_flag))
            .args(&up.manager_flags);
        // These are safe to pass on: they only configure the Deployment made for a ClusterAutoscaler.
        for (name, value) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("CLUSTER_AUTOSCALER_") {
                manager = manager.env(name, value);
            }
        }
        if !up.throttling {
            manager = manager.env("CAPZ_REQUEST_SHARE", "unlimited");
        }
        if let Some(subscription) = &input.subscription {
            manager = manager.env("AZURE_SUBSCRIPTION_ID", subscription);
        }
        options.manager = Some(manager);
        options.install = match up.openshift {
            true => crate::install::for_openshift_sandbox(),
            false => crate::install::objects(false),
        };
    }
    Ok(options)
}

/// Logs to a file beside those of the other components. The stand-in for Cluster API runs in this
/// process.
fn log_to(file: PathBuf) {
    // Opened for each line, because the sandbox creates the folder only later.
    let writer = move || -> Box<dyn Write> {
        match File::options().create(true).append(true).open(&file) {
            Ok(file) => Box::new(file),
            Err(_) => Box::new(io::sink()),
        }
    };
    tracing_subscriber::fmt()
        // The client logs each failed request, such as every probe of a server that is starting.
        .with_env_filter("info,kube_client=off")
        .with_ansi(false)
        .with_writer(writer)
        .init();
}
