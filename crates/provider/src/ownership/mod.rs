//! Fetches the evidence for the decisions of `capz_plan::ownership`, and carries them out.

pub(crate) mod azure;
pub(crate) mod claims;
mod records;
pub(crate) mod removal;
pub(crate) mod report;
pub(crate) mod restraints;
pub(crate) mod survey;
