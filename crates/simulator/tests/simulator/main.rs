//! The simulator as its clients see it: through the proxy, and through the control endpoint.

mod aks;
mod client;
mod cloud_provider;
mod compute;
mod faults;
mod hosts;
mod network;
mod resources;
mod resuming;
mod updates;
mod world;
