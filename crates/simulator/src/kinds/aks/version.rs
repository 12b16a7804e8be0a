//! Kubernetes versions, and the steps that AKS allows between them.

use std::fmt;
use std::ops::RangeInclusive;

use serde_json::{Map, Value, json};

use crate::arm::{Arm, Draft, RequestContext};
use crate::id::Id;
use crate::json::Json;
use crate::wire::{Failure, Outcome, Reply, require};

pub(super) const DEFAULT: &str = "1.33";
/// The minor versions that a region lists, and how many patches of each.
const LISTED_MINORS: RangeInclusive<u32> = 24..=40;
const LISTED_PATCHES: u32 = 16;

/// Answers the list of a region's versions. Each may be upgraded to any later one up to the next minor.
pub(super) fn list(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    let all = LISTED_MINORS
        .flat_map(|minor| (0..LISTED_PATCHES).map(move |patch| Version { minor, patch }));
    let newest = Version::newest(arm, ctx.id);
    let offered = Vec::from_iter(all.filter(|it| newest.is_none_or(|newest| *it <= newest)));
    let minors = offered.chunk_by(|a, b| a.minor == b.minor).map(|patches| {
        let with_upgrades = patches.iter().map(|from| {
            let later = offered
                .iter()
                .filter(|to| *to > from && to.minor <= from.minor + 1);
            (
                from.to_string(),
                json!({"upgrades": Vec::from_iter(later.map(Version::to_string))}),
            )
        });
        json!({
            "version": format!("1.{}", patches[0].minor),
            "capabilities": {"supportPlan": ["KubernetesOfficial"]},
            "patchVersions": Map::from_iter(with_upgrades),
        })
    });
    Ok(Reply::json(
        200,
        json!({"values": Value::from_iter(minors)}),
    ))
}

/// An empty version asks AKS to choose: the one that the resource has, or else `default`.
pub(super) fn fill_if_empty(draft: &mut Draft, path: &str, default: &str) {
    if draft.new.body.text(path).is_empty() {
        let earlier = draft.old.as_ref().map(|old| old.body.text(path));
        draft.new.body.set(path, earlier.unwrap_or(default));
    }
}

/// A Kubernetes version 1.x. By default all of them are accepted, so that manifests of any age work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    minor: u32,
    patch: u32,
}

impl Version {
    /// Parses a requested version. One without a patch number resolves to the running version if the
    /// minor matches, and otherwise to patch 5, an invented newest patch.
    pub(super) fn resolve(requested: &str, running: Option<Self>) -> Outcome<Self> {
        let numbers: Result<Vec<u32>, _> = requested.split('.').map(str::parse).collect();
        match *numbers.unwrap_or_default().as_slice() {
            [1, minor, patch] => Ok(Self { minor, patch }),
            [1, minor] => Ok(running
                .filter(|running| running.minor == minor)
                .unwrap_or(Self { minor, patch: 5 })),
            _ => Err(Failure::bad_request(
                "K8sVersionNotSupported",
                format!("Version '{requested}' is not supported."),
            )),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::resolve(text, None).ok()
    }

    fn newest(arm: &Arm, id: &Id) -> Option<Self> {
        Self::parse(&arm.settings.subscription(id).newest_version?)
    }

    pub(super) fn check_is_offered(self, draft: &Draft) -> Outcome {
        let is_offered = Self::newest(draft.arm, &draft.new.id).is_none_or(|newest| self <= newest);
        require(
            is_offered,
            "K8sVersionNotSupported",
            format!("Version '{self}' is not supported."),
        )
    }

    pub(super) fn check_no_downgrade(self, running: Option<Self>) -> Outcome {
        let running = running.unwrap_or(self);
        require(
            self >= running,
            "OperationNotAllowed",
            format!("Going back from version {running} to {self} is not allowed."),
        )
    }

    /// A control plane moves one minor version at a time.
    pub(super) fn check_one_step(self, running: Option<Self>) -> Outcome {
        let running = running.unwrap_or(self);
        let is_near = self.minor.saturating_sub(running.minor) <= 1;
        require(
            is_near,
            "OperationNotAllowed",
            format!("Upgrading from {running} to {self} skips a minor version."),
        )
    }

    pub(super) fn check_pool_fits(self, pool: &str, control_plane: Self) -> Outcome {
        let fits = self <= control_plane && control_plane.minor - self.minor <= 3;
        let message = format!(
            "Version {self} of pool '{pool}' does not go with control plane version {control_plane}."
        );
        require(fits, "NodePoolMcVersionIncompatible", message)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}
