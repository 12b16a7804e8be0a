//! Builds of the earlier commit that some goals compare with. Times differ too much between machines to
//! compare with a recorded figure.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use crate::{build, repository};

const COMMIT: &str = "c5ed8d4";

/// Its release build without the sandbox.
pub(super) fn manager() -> anyhow::Result<PathBuf> {
    let source = build::target().join("baseline");
    if !source.exists() {
        export(COMMIT, &source)?;
    }
    build::manager_of(&source)
}

/// How long `cargo build` takes on a new checkout of that commit, and of `HEAD`, without downloads.
pub(super) fn first_builds() -> anyhow::Result<[Duration; 2]> {
    let time = |commit| {
        // Outside the repository, whose Cargo configuration would apply to both.
        let source = tempfile::tempdir()?;
        export(commit, source.path())?;
        let cargo = |verb| {
            let mut cargo = build::cargo(source.path());
            for name in ["CARGO_TARGET_DIR", "CARGO_INCREMENTAL", "MALLOC_CONF"] {
                cargo.env_remove(name);
            }
            let status = cargo.args([verb, "--locked", "--quiet"]).status()?;
            ensure!(status.success(), "cargo {verb} failed on {commit}");
            Ok(())
        };
        cargo("fetch")?;
        let started = Instant::now();
        cargo("build").map(|()| started.elapsed())
    };
    Ok([time(COMMIT)?, time("HEAD")?])
}

fn export(commit: &str, dir: &Path) -> anyhow::Result<()> {
    let mut git = Command::new("git");
    git.current_dir(repository()).args(["archive", commit]);
    let output = git.stderr(Stdio::inherit()).output();
    let output = output.context("could not run git")?;
    ensure!(
        output.status.success(),
        "the clone lacks commit {commit}; run `git fetch --unshallow`"
    );
    Ok(tar::Archive::new(&output.stdout[..]).unpack(dir)?)
}
