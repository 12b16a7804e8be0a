//! The planners: pure functions from Kubernetes objects and Azure's answers to a plan.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The controllers execute the
//! plans, and `capz plan` prints them.
//!
//! - [`kinds`] has one `plan` function for each Kubernetes kind.
//! - [`graph`] defines what a plan is made of: resources, their order, and steps.
//! - [`converge`] compares one resource with Azure's answer, and builds the request.
//! - [`ownership`] decides what a cluster may change or delete.
//! - [`children`] builds the patches by which an owner maintains its ASO objects.
//! - [`rehearsal`] runs a planner to its end without Azure, for `capz plan` and for tests.

pub mod azure;
pub mod children;
pub mod conditions;
pub mod containment;
pub mod converge;
pub mod graph;
pub mod journal;
mod json;
pub mod kinds;
pub mod ownership;
pub mod rehearsal;
mod tags;
pub mod takeover;
