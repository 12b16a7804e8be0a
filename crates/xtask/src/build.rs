//! Static builds of `capz`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::repository;

/// Which `capz` to build. Both are linked statically, so they need nothing from the system that runs
/// them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Build {
    /// The whole command.
    Portable,
    /// Without the sandbox and the simulator.
    Manager,
}

pub(crate) fn target() -> PathBuf {
    repository().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Returns the path of the binary, which the next build replaces.
pub(crate) fn run(build: Build) -> anyhow::Result<PathBuf> {
    compile(build, "release", &repository(), &target())
}

/// A debug build of the whole command, for uses where speed does not matter.
pub(crate) fn debug() -> anyhow::Result<PathBuf> {
    compile(Build::Portable, "debug", &repository(), &target())
}

/// The manager of another copy of the source.
pub(crate) fn manager_of(source: &Path) -> anyhow::Result<PathBuf> {
    compile(Build::Manager, "release", source, &source.join("target"))
}

pub(crate) fn cargo(source: &Path) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` sets these for xtask. ring's build script watches them, so inheriting them would
    // recompile nearly everything after each build that was not started by xtask.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(source);
    cargo
}

fn compile(build: Build, profile: &str, source: &Path, target: &Path) -> anyhow::Result<PathBuf> {
    let mut cargo = cargo(source);
    cargo.args(["rustc", "--locked", "--package=capz", "--bin=capz"]);
    cargo.args((profile == "release").then_some("--release"));
    cargo.args((build == Build::Manager).then_some("--no-default-features"));
    cargo
        .arg("--target-dir")
        .arg(target)
        .args(["--", "-Ctarget-feature=+crt-static"])
        // Saves over 2 MiB, all of it resident.
        .arg("-Clink-arg=-Wl,-z,pack-relative-relocs");
    let status = cargo.status().context("could not run cargo")?;
    ensure!(status.success(), "the build failed");
    let capz = target.join(profile).join("capz");
    let version = Command::new(&capz).arg("--version").output()?;
    ensure!(
        version.status.success(),
        "the binary does not start; build it with glibc 2.36 or later"
    );
    Ok(capz)
}
