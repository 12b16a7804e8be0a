//! How an owner maintains and deletes its ASO objects.

pub(crate) mod applier;
pub(crate) mod claim;
pub(crate) mod objects;
pub(crate) mod other_claims;
mod records;
pub(crate) mod removal;
mod survey;
