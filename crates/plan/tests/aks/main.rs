//! The planners of both AKS APIs.

mod embedded;
mod limits;
mod managed;
mod observed;
mod world;

use capz_api::conditions::Reason;
use capz_plan::conditions::NotReady;

#[track_caller]
fn assert_not_ready<T: std::fmt::Debug>(result: Result<T, NotReady>, reason: Reason, words: &str) {
    let why = result.expect_err(words);
    assert!(
        why.reason == reason && why.to_string().contains(words),
        "{why:?}"
    );
}
