//! Decides whether a cluster may change or delete an Azure resource, by evidence and never by name.
//! `docs/ownership.md` states the rules for users.
//!
//! - [`Evidence`] decides about one resource. The engine asks it on the read before each write.
//! - [`contents`] finds out what a group, network or zone holds, and whose that is.
//! - [`survey`] and [`deletion`] decide which of an owner's resources go, which stay, and in which order.
//! - [`stages`] turns that into the order of requests.
//! - [`presumed`] fills in for the records when `capz plan` has only manifests.
//! - [`object`] and [`notes`] are what is stored about all this in Kubernetes.

mod cluster;
pub mod contents;
pub mod deletion;
mod evidence;

pub mod notes;
pub mod object;
pub mod presumed;
pub mod protection;
mod record;
pub mod stages;
pub mod survey;
pub mod types;

pub use cluster::ClusterId;
pub use evidence::{Claim, Evidence, IfMissing, Ownership, Purpose, is_adopted};
pub use record::{Basis, OwnershipRecord};
