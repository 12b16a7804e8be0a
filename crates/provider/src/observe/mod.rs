//! Reads that take several requests to give a planner one trustworthy answer. Nothing here writes.

pub(crate) mod aks_nodes;
pub(crate) mod scale_set;
