//! What a plan is made of.
//!
//! Each Azure resource is a node, with edges to the resources that it needs. Some nodes are carried
//! by an ASO object (a [`Child`](crate::children::Child)), and the others are sent to Azure directly
//! (a [`Resource`]). The order of creation and deletion follows from the edges.

mod action;
mod desired;
pub(crate) mod logins;
mod observed;
pub mod order;
mod plan;
mod resource;
mod resource_type;

pub use action::{Comparison, Decision, LeftAlone, Outcome};
pub use desired::{Desired, Directives, MASK, UNKNOWN};
pub use logins::is_login;
pub use observed::{ChildObject, Observed, ResourceRecord, ResourceState};
pub(crate) use plan::Stop;
pub use plan::{MAX_PLANS, ObjectStep, Plan, ResourceStep};
pub use resource::{ManagementPolicy, Request, Resource, UpdatePolicy};
pub use resource_type::ResourceType;
