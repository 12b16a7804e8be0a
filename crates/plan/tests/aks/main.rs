//! The planners of both AKS APIs.

mod embedded;
mod limits;
mod managed;
mod observed;
mod world;

use capz_plan::kinds::aks::{NotReady, Reason};

#[track_caller]
fn assert_blocked<T: std::fmt::Debug>(result: Result<T, NotReady>, reason: Reason, words: &str) {
    let blocked = result.expect_err(words);
    assert!(
        blocked.reason == reason && blocked.to_string().contains(words),
        "{blocked:?}"
    );
}
