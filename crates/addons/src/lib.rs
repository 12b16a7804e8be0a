//! Azure's cloud provider and storage drivers inside a self-managed cluster: what to deliver, and
//! what an upgrade would break.
//!
//! To *deliver* a component is to put its manifests into a ClusterResourceSet for the Cluster.
//!
//! Invariants:
//! - A component that someone else installed, or is about to, is not delivered.
//! - The cloud controller does not run while any controller manager may have the in-tree provider.
//! - Nothing is uninstalled.

pub mod check;
mod component;
mod delivery;
mod facts;
mod foreign;
mod kubeadm;
mod manifests;
mod objects;
mod options;
mod status;
mod versions;
mod workload;

pub use component::Component;
pub use delivery::{Delivery, SERIAL};
pub use facts::{Facts, kubeadm_references};
pub use foreign::{HELM_KINDS, sources};
pub use objects::Objects;
pub use options::{LABEL, MANAGED, SET_LABEL, is_managed};
pub use status::{Reason, Status};
pub use versions::Minor;
pub use workload::Workload;
