//! Child processes that never outlive this one.
//!
//! Linux can kill a child when its parent exits, but "parent" means the thread that forked it. Each
//! child therefore has its own thread, which starts it and lives exactly as long as it does.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, WaitId, WaitIdOptions};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::error::{Action, Error, Result, on_file};
use crate::options::Program;

/// How long a child may take to become ready. Generous, for machines under load.
const READY_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(50);

/// Starts the child processes of one sandbox, with their common settings.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) logs: PathBuf,
    /// The whole environment of a child: nothing is inherited.
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Any error sent here stops the sandbox.
    pub(crate) failures: mpsc::UnboundedSender<Error>,
}

impl Launcher {
    /// Starts a program whose output is appended to the log `name`.
    pub(crate) fn spawn(&self, name: &str, program: &Program) -> Result<Process> {
        let path = self.logs.join(format!("{name}.log"));
        let open = || -> io::Result<_> {
            let file = OpenOptions::new().create(true).append(true).open(&path)?;
            Ok((file.metadata()?.len(), file.try_clone()?, file))
        };
        let (start, stdout, stderr) = open().map_err(on_file("write", &path))?;

        let mut command = Command::new(&program.path);
        command
            .args(&program.args)
            .env_clear()
            .envs(self.env.iter().chain(&program.env).cloned())
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            // Ctrl-C is for us alone; otherwise it would look like a child's death.
            .process_group(0);
        if let Some(dir) = &program.working_dir {
            command.current_dir(dir);
        }
        #[cfg(target_os = "linux")]
        die_with_thread(&mut command);

        let log = Log {
            name: name.to_owned(),
            path,
            start,
        };
        Process::start(command, log).action(format_args!("start {}", program.path.display()))
    }

    /// Makes the sandbox fail if the process exits, unless it exits because it was dropped or killed by
    /// `kill`.
    pub(crate) fn depend_on(&self, process: &mut Process) {
        let (ended, failures) = (process.ended(), self.failures.clone());
        let log = process.log.clone();
        process.watchers.spawn(async move {
            let _ = failures.send(log.explain(ended.await));
        });
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the request must be made by the child itself")]
fn die_with_thread(command: &mut Command) {
    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let request = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died just before the request.
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: between fork and exec only async-signal-safe calls are allowed. The closure makes
    // two plain system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(request) };
}

/// A running child. Dropping it kills the child and waits until it is gone.
pub struct Process {
    pid: u32,
    child: Arc<Mutex<Child>>,
    exit: watch::Receiver<Option<ExitStatus>>,
    thread: Option<JoinHandle<()>>,
    watchers: JoinSet<()>,
    log: Log,
}

impl Process {
    fn start(mut command: Command, log: Log) -> io::Result<Self> {
        let (started, start) = std::sync::mpsc::channel();
        let (exited, exit) = watch::channel(None);
        let thread = thread::Builder::new().spawn(move || match command.spawn() {
            Ok(child) => {
                let pid = Pid::from_child(&child);
                let child = Arc::new(Mutex::new(child));
                let _ = started.send(Ok(child.clone()));
                // Reaping frees the PID for reuse, so it must happen under the same lock as killing.
                let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                let _ = rustix::io::retry_on_intr(|| {
                    rustix::process::waitid(WaitId::Pid(pid), without_reaping)
                });
                exited.send_replace(child.lock().wait().ok());
            }
            Err(error) => drop(started.send(Err(error))),
        })?;
        let child = start.recv().map_err(io::Error::other)??;
        let pid = child.lock().id();
        Ok(Self {
            pid,
            child,
            exit,
            thread: Some(thread),
            watchers: JoinSet::new(),
            log,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    pub fn log(&self) -> &Path {
        &self.log.path
    }

    /// Sends SIGKILL and waits until the child is gone.
    pub(crate) fn kill(&mut self) {
        self.watchers.abort_all();
        let _ = self.child.lock().kill();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }

    /// Resolves when the child is gone, with its status if the system kept one.
    pub(crate) fn ended(&self) -> impl Future<Output = Option<ExitStatus>> + use<> {
        let mut exit = self.exit.clone();
        async move { *exit.wait_for(Option::is_some).await.ok()? }
    }

    pub(crate) fn explain(&self, status: Option<ExitStatus>) -> Error {
        self.log.explain(status)
    }

    /// Polls `is_ready` until it returns true. Fails if the child exits or the timeout passes first.
    pub(crate) async fn until<F>(&self, is_ready: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = bool>,
    {
        let ready = async {
            while !is_ready().await {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::select! {
            status = self.ended() => Err(self.explain(status)),
            ready = tokio::time::timeout(READY_TIMEOUT, ready) => ready.map_err(|_| {
                self.log.error(format!("was not ready after {} s", READY_TIMEOUT.as_secs()))
            }),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Clone)]
struct Log {
    name: String,
    path: PathBuf,
    /// The file offset at which the output of this run begins.
    start: u64,
}

impl Log {
    fn explain(&self, status: Option<ExitStatus>) -> Error {
        if let Some(signal) = status.and_then(|status| status.signal()) {
            return self.error(format!("was killed by signal {signal}"));
        }
        let output = self.output();
        if output.to_lowercase().contains("address already in use") {
            return Error::PortTaken {
                name: self.name.clone(),
                log: self.path.clone(),
            };
        }
        let ended = match status.and_then(|status| status.code()) {
            Some(code) => format!("exited with status {code}"),
            None => "exited".to_owned(),
        };
        self.error(match likely_cause(&output) {
            Some(cause) => format!("{ended} ({cause})"),
            None => ended,
        })
    }

    fn error(&self, cause: String) -> Error {
        Error::Child {
            name: self.name.clone(),
            cause,
            log: self.path.clone(),
        }
    }

    fn output(&self) -> String {
        let all = fs::read(&self.path).unwrap_or_default();
        let ours = usize::try_from(self.start)
            .ok()
            .and_then(|at| all.get(at..));
        String::from_utf8_lossy(ours.unwrap_or_default()).into_owned()
    }
}

/// Finds the line most likely to explain why a program exited. It need not be the last line, since
/// usage text or a backtrace may follow it.
fn likely_cause(output: &str) -> Option<String> {
    let mut lines = output.lines().map(str::trim).rev();
    let is_error = |line: &&str| {
        let starts = ["error", "Error", "panic", "unknown flag"];
        starts.iter().any(|start| line.starts_with(start))
    };
    let line = lines.clone().take(1000).find(is_error);
    let line = line.or_else(|| lines.find(|line| !line.is_empty()))?;
    Some(line.chars().take(300).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(logs: &Path, script: &str) -> Process {
        let launcher = Launcher {
            logs: logs.to_owned(),
            env: Vec::new(),
            failures: mpsc::unbounded_channel().0,
        };
        let program = Program::new("/bin/sh").args(["-c", script]);
        launcher.spawn("shell", &program).unwrap()
    }

    async fn failure(logs: &Path, script: &str) -> Error {
        let process = shell(logs, script);
        process.until(|| async { false }).await.unwrap_err()
    }

    #[tokio::test]
    async fn an_exit_is_reported_with_its_cause_and_log() {
        let logs = tempfile::tempdir().unwrap();
        let error = failure(logs.path(), "echo 'error: no disk'; echo Usage; exit 3").await;
        let log = logs.path().join("shell.log");
        assert_eq!(
            error.to_string(),
            format!(
                "shell exited with status 3 (error: no disk); see {}",
                log.display()
            )
        );
    }

    #[tokio::test]
    async fn a_port_conflict_from_an_earlier_run_is_not_reported_again() {
        let logs = tempfile::tempdir().unwrap();
        let first = failure(logs.path(), "echo 'bind: address already in use'; exit 1").await;
        assert!(matches!(first, Error::PortTaken { .. }), "{first}");
        let second = failure(logs.path(), "exit 1").await;
        assert!(matches!(second, Error::Child { .. }), "{second}");
    }

    #[tokio::test]
    async fn a_child_outlives_the_thread_that_requested_it() {
        let logs = tempfile::tempdir().unwrap();
        let go = logs.path().join("go");
        let script = format!("until [ -e '{}' ]; do :; done; exit 7", go.display());
        let process = thread::scope(|scope| scope.spawn(|| shell(logs.path(), &script)).join());
        let process = process.unwrap();
        fs::write(go, "").unwrap();
        assert_eq!(process.ended().await.unwrap().code(), Some(7));
    }
}
