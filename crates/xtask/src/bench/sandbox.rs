//! The sandbox that a benchmark runs in, and the provider that it measures.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use capz_json::text;
use capz_simulator::{Control, Exchange, Filter};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::process::Usage;
use crate::build::{self, Build};

/// Our manager, and upstream's CAPZ and ASO, run as ServiceAccounts in this namespace.
const PROVIDER: &str = "system:serviceaccount:capz-system:";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(3600);
/// The arguments that apply only to a sandbox that is started here.
const NEW_SANDBOX_ARGS: [&str; 5] = ["capz", "manager", "cluster_api", "keep", "throttling"];

/// How to start a sandbox with our manager.
#[derive(Default, clap::Args)]
pub(super) struct SandboxOptions {
    /// The program that runs the sandbox [default: a release build, made now]
    #[arg(long, value_name = "FILE")]
    capz: Option<PathBuf>,

    /// The program to measure [default: that of --capz, or a release build without the sandbox]
    #[arg(long, value_name = "FILE")]
    manager: Option<PathBuf>,

    /// Run Cluster API's real core, as `capz sandbox up` does with this flag
    #[arg(long, value_name = "DIR")]
    cluster_api: Option<PathBuf>,

    /// Keep the sandbox, with its logs, in this new folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

/// Our manager in a new sandbox, or any provider in a running one.
#[derive(Default, clap::Args)]
pub(super) struct Target {
    #[command(flatten)]
    pub(super) setup: SandboxOptions,

    /// Enforce Azure's published request limits
    #[arg(long)]
    pub(super) throttling: bool,

    /// Measure the provider that is running against this sandbox, which must have been started with
    /// --no-manager --empty --no-progress --audit --workload-api shared --latency 5s
    #[arg(long, value_name = "DIR", requires = "pid", conflicts_with_all = NEW_SANDBOX_ARGS)]
    pub(super) sandbox: Option<PathBuf>,

    /// A process of that provider. Give one for each
    #[arg(long, requires = "sandbox", conflicts_with_all = NEW_SANDBOX_ARGS)]
    pub(super) pid: Vec<u32>,
}

/// The folder of a sandbox, which may be started more than once.
pub(super) struct SandboxDir {
    cluster_api: Option<PathBuf>,
    capz: PathBuf,
    manager: PathBuf,
    pub(super) dir: PathBuf,
    _temporary: Option<tempfile::TempDir>,
}

impl SandboxOptions {
    /// The manager and the program that runs the sandbox. Builds those that no flag names.
    pub(super) fn programs(&self) -> anyhow::Result<(PathBuf, PathBuf)> {
        let capz = self.capz.as_ref();
        let manager = program(self.manager.as_ref().or(capz), Build::Manager)?;
        Ok((manager, program(capz, Build::Portable)?))
    }

    /// These options for one of several runs, which share their programs but not their folder.
    pub(super) fn for_run(&self, name: &str, manager: &Path, capz: &Path) -> Self {
        Self {
            capz: Some(capz.to_owned()),
            manager: Some(manager.to_owned()),
            cluster_api: self.cluster_api.clone(),
            keep: self.keep.as_ref().map(|dir| dir.join(name)),
        }
    }

    pub(super) fn sandbox_dir(&self) -> anyhow::Result<SandboxDir> {
        let (manager, capz) = self.programs()?;
        let (dir, temporary) = match &self.keep {
            Some(dir) if dir.exists() => bail!("--keep: {} exists; name another", dir.display()),
            Some(dir) => (dir.clone(), None),
            None => tempfile::tempdir().map(|made| (made.path().to_owned(), Some(made)))?,
        };
        fs::create_dir_all(&dir)?;
        Ok(SandboxDir {
            manager,
            capz,
            cluster_api: self.cluster_api.clone(),
            dir,
            _temporary: temporary,
        })
    }
}

/// Returns the named program, or builds it. Each build overwrites the last, so the manager's is copied.
fn program(named: Option<&PathBuf>, build: Build) -> anyhow::Result<PathBuf> {
    if let Some(named) = named {
        let path = named.display();
        ensure!(named.is_file(), "there is no program at {path}");
        return Ok(named.clone());
    }
    let built = build::run(build)?;
    if build == Build::Portable {
        return Ok(built);
    }
    let copy = built.with_file_name("capz-manager");
    fs::copy(built, &copy)?;
    Ok(copy)
}

impl SandboxDir {
    /// Starts the sandbox with further flags, or resumes it.
    pub(super) async fn start(&self, flags: &[&str]) -> anyhow::Result<Sandbox> {
        let log = self.dir.join("bench.log");
        let mut command = Command::new(&self.capz);
        command.args(["sandbox", "up", "--empty", "--no-progress"]);
        command.args(["--workload-api=shared", "--dir"]);
        command.arg(&self.dir).arg("--manager").arg(&self.manager);
        if let Some(core) = &self.cluster_api {
            command.arg("--cluster-api").arg(core);
        }
        command.args(flags).stdout(Stdio::null());
        let child = command.stderr(File::create(&log)?).spawn();
        let mut process = ChildGuard(child.context(format!("cannot run {}", self.capz.display()))?);
        until("the sandbox to start", || {
            if process.0.try_wait()?.is_some() {
                bail!("the sandbox has ended: {}", fs::read_to_string(&log)?);
            }
            Ok(self.dir.join("kubeconfig").exists())
        })
        .await?;
        let mut sandbox = Sandbox::attach(&self.dir, vec![manager_pid(&self.dir)?]).await?;
        sandbox._process = Some(process);
        Ok(sandbox)
    }
}

/// A process that is ended when this is dropped.
pub(super) struct ChildGuard(pub(super) Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

/// A running sandbox. One that was started here ends when this is dropped.
pub(super) struct Sandbox {
    pub(super) kubernetes: kube::Client,
    pub(super) azure: Control,
    pub(super) pids: Vec<u32>,
    dir: PathBuf,
    _process: Option<ChildGuard>,
}

impl Sandbox {
    pub(super) async fn attach(dir: &Path, pids: Vec<u32>) -> anyhow::Result<Self> {
        Usage::of(&pids)?;
        let unusable = || format!("no sandbox is running in {}", dir.display());
        let kubernetes = capz_runtime::connect(Some(&dir.join("kubeconfig"))).await;
        Ok(Self {
            kubernetes: kubernetes.with_context(unusable)?,
            azure: Control::connect(dir).await.with_context(unusable)?,
            pids,
            dir: dir.to_owned(),
            _process: None,
        })
    }

    pub(super) fn usage(&self) -> anyhow::Result<Usage> {
        Usage::of(&self.pids)
    }

    /// Kills our manager, and waits until the next has filled its caches and runs.
    pub(super) async fn restart_manager(&mut self) -> anyhow::Result<()> {
        let old = manager_pid(&self.dir)?;
        let pid = Pid::from_raw(old.try_into()?).context("manager.pid holds no process ID")?;
        let earlier = self.starts()?;
        kill_process(pid, Signal::KILL)?;
        until("a new manager", || Ok(self.starts()? > earlier)).await?;
        self.pids = vec![manager_pid(&self.dir)?];
        Ok(())
    }

    pub(super) async fn azure_requests(&self) -> anyhow::Result<Vec<Exchange>> {
        Ok(self.azure.requests(Filter::default()).await?)
    }

    /// How many requests the provider has made of the management cluster.
    pub(super) fn kubernetes_requests(&self) -> anyhow::Result<usize> {
        Ok(self.audit_events()?.count())
    }

    /// The name of the object of each of the provider's writes. A creation has none.
    pub(super) fn kubernetes_writes(&self) -> anyhow::Result<Vec<String>> {
        let is_write = |event: &Value| {
            !["get", "list", "watch"].contains(&text(&event["verb"]))
                && event["objectRef"]["resource"] != "events"
        };
        let name = |event: Value| text(&event["objectRef"]["name"]).to_owned();
        Ok(self.audit_events()?.filter(is_write).map(name).collect())
    }

    fn audit_events(&self) -> anyhow::Result<impl Iterator<Item = Value>> {
        let log = File::open(self.dir.join("kube-requests.jsonl"))
            .context("the sandbox keeps no log of requests; start it with --audit")?;
        let lines = BufReader::new(log).lines().map_while(Result::ok);
        let events = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        Ok(events.filter(|event| text(&event["user"]["username"]).starts_with(PROVIDER)))
    }

    /// Waits until the manager of a resumed sandbox has made its first passes, and uses under a quarter of a core.
    pub(super) async fn until_calm(&self) -> anyhow::Result<()> {
        const STEP: Duration = Duration::from_secs(10);
        until("the manager to run", || Ok(self.starts()? > 1)).await?;
        let (started, mut earlier) = (Instant::now(), self.usage()?.cpu);
        loop {
            tokio::time::sleep(STEP).await;
            let cpu = self.usage()?.cpu;
            if cpu - std::mem::replace(&mut earlier, cpu) < STEP / 4 {
                return Ok(());
            }
            ensure!(started.elapsed() < TIMEOUT, "the manager stays busy");
        }
    }

    /// How many managers have run in this folder.
    fn starts(&self) -> anyhow::Result<usize> {
        let log = fs::read_to_string(self.dir.join("logs/manager.log"))?;
        Ok(log.matches(" is running\n").count())
    }

    /// Waits until no request has been logged for `quiet`, or until `longest` has passed.
    pub(super) async fn until_quiet(
        &self,
        quiet: Duration,
        longest: Duration,
    ) -> anyhow::Result<()> {
        let sizes = || {
            ["kube-requests.jsonl", "azure-requests.jsonl"]
                .map(|log| fs::metadata(self.dir.join(log)).map_or(0, |file| file.len()))
        };
        let (started, mut last) = (Instant::now(), (sizes(), Instant::now()));
        until("the provider to calm down", || {
            if sizes() != last.0 {
                last = (sizes(), Instant::now());
            }
            Ok(last.1.elapsed() >= quiet || started.elapsed() >= longest)
        })
        .await
    }
}

fn manager_pid(dir: &Path) -> anyhow::Result<u32> {
    let text = fs::read_to_string(dir.join("manager.pid"))?;
    Ok(text.trim().parse()?)
}

pub(super) async fn until(
    what: &str,
    mut condition: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
