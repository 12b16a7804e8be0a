//! Talking to Azure: IDs, credentials, requests, operations, throttling, errors.
//!
//! A process has one [`Azure`], and asks it for a [`Client`] whenever it has a [`Cloud`] and a
//! [`Credential`] in hand. Bodies are plain JSON: this crate knows ARM's protocol, not its types.
//!
//! # Invariants
//!
//! - No call retries, and only a read that follows another may pause, for two seconds at most. An [`Error`]
//!   says whether and when to retry, and the caller's work queue does the waiting.
//! - A bearer token goes only to its cloud's Resource Manager. Redirects are not followed, and neither
//!   are poll URLs or page links that lead elsewhere.
//! - A resource counts as absent only when Azure said so.
//! - Throttling or failures of one subscription or identity never slow another.
//! - No secret, token or signed URL appears in an error, a log line or `Debug` output.

mod azure;
mod budget;
mod client;
mod cloud;
mod error;
#[doc(hidden)]
pub mod fuzzing;
mod http;

mod idle;
mod login;
mod operation;
mod recorder;
mod registration;

pub use azure::{Azure, Options};
pub use budget::as_drift_check;
pub use client::Client;
pub use cloud::{Cloud, EnvironmentFile};
pub use error::{Class, Error};
pub use http::{Exchange, Observer, Permit, Proxy};

pub use capz_arm_types::{ArmId, InvalidId, Precondition, Secret};
pub use login::{Credential, Login, Token};
pub use operation::{Operation, Progress};
pub use recorder::{Recorded, Recorder};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
