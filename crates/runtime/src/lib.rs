//! What every controller needs: caches, work queues, conditions, events, metrics and serving.
//!
//! A [`Reconciler`] reads through its [`ReconcileContext`], and is requeued when anything it read
//! changes. There are no hand-written maps from one kind to another, so no dependency can be forgotten.
//!
//! Invariants:
//! - One watch for each kind, shared by all controllers.
//! - A write enters the cache at once, so a controller always sees its own writes.
//! - Objects are kept as compact JSON and parsed by their reader: a malformed one fails alone.
//! - One object is never reconciled twice at a time.
//! - No object is reconciled in a tight loop for long: it is slowed down, and that is reported.

mod access;
mod backoff;
mod batching;
mod cache;
mod change;
mod client;
pub mod conditions;
mod controller;
mod error;
mod events;

pub mod leader;
mod loops;
mod metadata;
mod metrics;
mod object;
mod pairs;
mod pass;
mod queue;
pub mod serve;
mod store;
mod topics;
mod writes;

pub use backoff::{Backoff, jitter, until_started};
pub use cache::{Cache, Caches, LazyCache};
pub use change::{TARGET as TRACE_TARGET, pass_span};
pub use client::{
    client_for, config_from, connect, connect_to, impersonating, infer_config, supervised,
};
pub use controller::{Controller, Reconciler, drain};
pub use error::{Error, chain};
pub use events::Events;
pub use kube::api::ApiResource;
pub use metadata::Metadata;
pub use metrics::Metrics;
pub use object::{Key, Object};
pub use pairs::Pairs;
pub use pass::ReconcileContext;
pub use store::JOURNAL_PREFIX;
pub use topics::Topics;
pub use writes::Writer;
