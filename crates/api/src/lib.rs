//! Kubernetes types with their defaults and validation.
//!
//! Whatever upstream CAPZ stored can be read into these types, and every field of its CRDs is in
//! ours. Nothing here talks to a server: what a rule needs to know is passed in, so the webhooks and
//! `capz plan` cannot disagree.

pub mod admission;
pub mod aso;
pub mod autoscaling;
pub mod cluster_api;
pub mod conditions;
mod crd;
mod duration;
mod fault;
pub mod features;
pub mod infrastructure;
pub mod names;
pub mod version;

pub use crd::{convert, crds, unretired};
pub use fault::Fault;
