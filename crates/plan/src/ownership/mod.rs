//! Decides whether a cluster may change or delete an Azure resource, by evidence and never by name.
//! `docs/ownership.md` states the rules for users.
//!
//! - [`Evidence`] decides who owns one resource. The engine asks it on the read before each write.
//! - [`contents`] finds out what a group, network or zone contains, and who owns that.
//! - [`survey`] and [`deletion`] decide which of an owner's resources are deleted and which stay.
//! - [`stages`] turns that decision into an order of requests.
//! - [`presumed`] infers ownership for `capz plan`, which has only manifests and no records.
//! - [`object`] and [`notes`] read and write the ownership annotations of Kubernetes objects.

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

pub use cluster::{ClusterId, tagged_cluster};
pub use evidence::{Claim, Evidence, IfMissing, Ownership, Purpose, is_adopted};
pub use record::{Basis, OwnershipRecord};
