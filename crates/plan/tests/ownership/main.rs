//! The ownership rules, as pure functions.
#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]
#![allow(unreachable_pub, reason = "the scenarios share a module")]

mod azure;
mod cases;
mod manager;
mod model;
mod script;
