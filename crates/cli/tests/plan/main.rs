//! `capz plan`, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod changes;
mod forms;
mod gates;
mod output;
mod refusals;
mod self_managed;
mod templates;
mod topology;
mod unknown;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const EMBEDDED: &str = include_str!("fixtures/embedded.yaml");
const MANAGED: &str = include_str!("fixtures/managed.yaml");
const OPERATOR: &str = include_str!("fixtures/operator.yaml");

/// A folder to run in.
struct Desk(TempDir);

struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_capz"));
        command
            .env_clear()
            .current_dir(&self.0)
            .arg("plan")
            .args(arguments.split_whitespace());
        command
    }

    fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            !format!("{stdout}{stderr}").contains("hunter2"),
            "a secret was shown"
        );
        Self {
            status: output.status.code(),
            stdout,
            stderr,
        }
    }

    fn json(&self) -> Value {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn plan(manifests: impl AsRef<[u8]>) -> Value {
    Desk::new()
        .with("in.yaml", manifests)
        .run("-f in.yaml -o json")
        .json()
}

/// What is said of manifests that are refused.
fn refusal(manifests: impl AsRef<[u8]>) -> String {
    let run = Desk::new().with("in.yaml", manifests).run("-f in.yaml");
    assert_eq!(
        (run.status, run.stdout.as_str()),
        (Some(1), ""),
        "{}",
        run.stderr
    );
    run.stderr
}

/// `text` with the first `old`, which must be there, replaced.
fn edited(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old}");
    text.replacen(old, new, 1)
}
