//! The manager against a real API server and the simulator.

#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod adopt;
mod aks_access;
mod aks_embedded;
mod aks_lifecycle;
mod aks_pause;
mod aks_pools;
mod aks_surroundings;
mod aks_updates;
mod capz_verify;
mod cloud_provider;
mod cloud_provider_check;
mod cloud_provider_migration;
mod drawn;
mod examples;
mod fleet;
mod hand_back;
mod identities;
mod installation;
mod limits;
mod loops;
mod machine_faults;
mod machine_templates;
mod machines;
mod manager;
mod network_lifecycle;
mod network_sharing;
mod openshift;
mod operator;
mod ownership;
mod plan;
mod plan_accuracy;
mod pool_rollout;
mod pool_setup;
mod pool_upsets;
mod private_links;
mod replacement;
mod request_limits;
mod restore;
mod stale;
mod status;
mod telemetry;
mod updates;
mod upgrade;
