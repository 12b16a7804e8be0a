//! Runs other programs.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::process::Command;

/// Runs the command and returns its standard output. Standard error is shown only if it fails.
pub(super) async fn output(command: &mut Command) -> anyhow::Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = output.await.with_context(|| format!("cannot run {name}"))?;
    let (status, stderr) = (output.status, String::from_utf8_lossy(&output.stderr));
    let stderr = stderr.trim();
    ensure!(status.success(), "{name} ended with {status}: {stderr}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
