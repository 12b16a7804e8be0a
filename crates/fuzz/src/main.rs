//! Fuzz targets for the parsers that we wrote.
//!
//! A target makes its input from any bytes, and panics if an invariant fails. The script `run` puts
//! one under libFuzzer, and the tests give each the same random bytes on every run.

#![allow(
    unexpected_cfgs,
    reason = "`run` sets `fuzzing`, and libFuzzer then brings `main`"
)]
#![cfg_attr(fuzzing, no_main)]
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod arm_id;
mod aso;
mod error_body;
mod input;
mod text;

// Includes only the module, since its crate would bring every controller into the instrumented build.
#[path = "../../cli/src/manifests/mod.rs"]
#[allow(unused, unreachable_pub)]
mod manifests;

use std::sync::LazyLock;

use input::Input;

type Target = fn(&mut Input);

const TARGETS: [(&str, Target); 6] = [
    ("variables", text::variables),
    ("env-file", text::env_file),
    ("yaml", text::yaml),
    ("arm-id", arm_id::target),
    ("aso", aso::target),
    ("error-body", error_body::target),
];

/// The secret value that the targets use. No generated input contains it by chance.
const SECRET: &str = "hünter2-secret";

/// # Safety
///
/// `bytes` must point to `length` bytes, as it does when libFuzzer calls.
#[expect(unsafe_code, reason = "libFuzzer's entry point")]
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn try_input(bytes: *const u8, length: usize) -> i32 {
    static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
        let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
        let found = TARGETS.iter().find(|(known, _)| *known == name);
        let names = TARGETS.map(|(known, _)| known).join(", ");
        found.unwrap_or_else(|| panic!("the targets are {names}")).1
    });
    let bytes = unsafe { std::slice::from_raw_parts(bytes, length) };
    if std::panic::catch_unwind(|| CHOSEN(&mut Input::new(bytes))).is_err() {
        std::process::abort();
    }
    0
}

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("start this with crates/fuzz/run");
}

#[test]
fn every_target_holds_for_seeded_input() {
    let mut random = fastrand::Rng::with_seed(1);
    for (_, target) in TARGETS {
        for _ in 0..500 {
            // Mostly dictionary tokens, since random letters rarely form meaningful input.
            let bytes = (0..random.usize(..96)).map(|_| random.u8(112..));
            target(&mut Input::new(&Vec::from_iter(bytes)));
        }
    }
}
