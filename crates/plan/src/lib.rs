//! Pure functions from objects to Azure resources, and from observations to the next step.
//!
//! Nothing here does I/O, reads a clock or draws a random number. The controllers and `capz plan`
//! call the same functions, so a preview cannot differ from the real thing.

pub mod adopt;
pub mod aks;
pub mod aso;
mod azure;
pub mod children;
pub mod cloud_provider;
pub mod converge;
pub mod direct;
pub mod embedded;
pub mod ownership;
pub mod preview;
pub mod self_managed;
mod tags;
mod value;
