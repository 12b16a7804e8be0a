//! The controllers and the webhooks.
//!
//! A controller fetches a planner's input, and executes its plan. The decisions are in `capz-plan`.
//! Each module below uses only those listed after it:
//!
//! - `controllers`: one for each kind.
//! - `observe`: reads of scale sets and nodes for the planners.
//! - `execute`: the engine that talks to Azure, and the two ways to it: ASO objects and direct requests.
//! - `credentials`, `secrets`, `scope`, `context`: what controllers read and share.
//! - `shared`: caches and locks, which use only `error`.
//!
//! Invariants:
//! - Only the engine writes to Azure, and only after a successful read has shown a difference.
//! - The engine asks `capz_plan::ownership` on that same read whether the resource is ours.
//! - No pass waits for Azure. An operation in flight is saved on its object and polled.
//! - A finalizer goes only when Azure has said that the resource is gone, or policy says to leave it.
//! - Whatever blocks an object is reported in a condition of the object that the user wrote.

mod cluster_states;
mod clusterctl_move;
mod context;
mod controllers;
mod credentials;
mod error;
mod execute;
mod finding;
pub mod hand_back;
pub mod install;
mod observe;
mod openshift_provider;
pub mod preflight;
mod scope;
mod secrets;
mod settings;
mod shared;
mod telemetry;
pub mod webhooks;
mod workload_client;

pub use cluster_states::WAITING_REASONS;
pub use controllers::{cloud_provider, start};
pub use execute::engine::{Activity, activities};
pub use execute::standalone::{Finished, Standalone};
pub use finding::Finding;
pub use openshift_provider::OpenShiftProvider;
pub use settings::{Controllers, Settings};
pub use shared::external_kinds::ExternalKinds;
pub use telemetry::azure_observer;
