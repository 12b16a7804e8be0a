//! Carries out plans.
//!
//! The [`engine`] is the only code that writes to Azure. A resource reaches it through an ASO object
//! ([`aso`], and the controller of those objects), or without one ([`direct`]).

pub(crate) mod aso;
pub(crate) mod deletion_events;
pub(crate) mod direct;
pub(crate) mod engine;
pub(crate) mod object_host;
pub(crate) mod ownership_reads;
pub(crate) mod standalone;
