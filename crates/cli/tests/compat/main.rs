//! Checks against other projects' data, which is not part of this repository.
//!
//! Run with `CAPZ_REFERENCE_DATA=<folder> cargo test -p capz --test compat`.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod aks;
mod cloud_provider;
mod hand_back;
mod inputs;
mod lifecycle;
mod machine_pool;
mod peers;
mod plan;
mod previews;
mod requests;
mod templates;

use std::path::PathBuf;

use capz::manifests::Variables;
use capz_harness::{Objects, World};

/// A file or folder of the reference data.
fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("CAPZ_REFERENCE_DATA");
    PathBuf::from(root.expect("CAPZ_REFERENCE_DATA must name the reference data")).join(path)
}

/// One of upstream's templates, by its file name, filled in from `example.env` and for this world.
fn upstream_template(world: &World, name: &str, variables: &[(&str, &str)]) -> Objects {
    let mut defaults = Variables::default();
    defaults.load(&reference("templates/example.env")).unwrap();
    let text = std::fs::read_to_string(reference("templates").join(name)).unwrap();
    world.fill(&text, defaults, variables)
}
