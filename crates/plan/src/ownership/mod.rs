//! Decides whether a cluster may change or delete an Azure resource, by evidence and never by name.
//! `docs/ownership.md` states the rules for users.
//!
//! - [`Evidence`] decides about one resource. The engine asks it on the read before each write.
//! - [`contents`] finds out what a group, network or zone holds, and whose that is.
//! - [`survey`] and [`deletion`] decide which of an owner's resources go, which stay, and in which order.
//! - [`object`] and [`notes`] are what is stored about all this in Kubernetes.

mod cluster;
pub mod contents;
pub mod deletion;
mod evidence;
pub mod leftovers;
pub mod notes;
pub mod object;
mod record;
pub mod survey;
pub mod types;

pub use cluster::ClusterId;
pub use evidence::{Claim, Evidence, IfMissing, Ownership, Purpose, is_adopted};
pub use record::{Basis, OwnershipRecord};
