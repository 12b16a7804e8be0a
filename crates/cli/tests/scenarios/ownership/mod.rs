//! Nothing is changed or deleted that is not ours, and nothing of ours is lost by accident.

mod foreign;
mod losses;
mod neighbours;
mod protection;
mod released;
#[path = "../../../../plan/tests/ownership/script.rs"]
#[allow(unreachable_pub, reason = "the planner's tests share it")]
mod script;
mod secrets;
mod worlds;

const POLICY: &str = capz_api::aso::annotation::RECONCILE_POLICY;
const CONTROL_PLANE: &str = "AzureManagedControlPlane";
