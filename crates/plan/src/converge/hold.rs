//! Writes that wait for a person: who has stopped, aborted or deleted something in AKS meant it.

use capz_api::Fault;
use capz_api::conditions::{Reason, Severity};
use capz_api::names::annotation::RESUME;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::as_found;
use super::record::LastApplied;
use super::rules::aks::{is_stopped, requested_version};
use crate::azure::{AGENT_POOLS, MANAGED_CLUSTERS};
use crate::conditions::NotReady;
use crate::graph::Desired;

/// How things stood when an abort was first seen. It is part of the stored record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Abort {
    /// The hash of the desired body. Only a later edit is an answer to the abort.
    body: String,
    /// Whether the version that Azure shows came from our last write.
    ours: bool,
}

impl Abort {
    /// `None` unless Azure's answer shows an aborted operation.
    pub(super) fn seen(desired: &Desired, observed: &Value, record: &LastApplied) -> Option<Self> {
        (is_of_aks(desired) && is_aborted(observed)).then(|| {
            record.abort().cloned().unwrap_or_else(|| Self {
                body: record.hash_of(desired),
                ours: record
                    .sent()
                    .is_some_and(|sent| requested_version(sent) == requested_version(observed)),
            })
        })
    }
}

/// Whether a resource's last operation was aborted.
pub fn is_aborted(observed: &Value) -> bool {
    capz_json::text(&observed["properties"]["provisioningState"]).eq_ignore_ascii_case("Canceled")
}

fn is_of_aks(desired: &Desired) -> bool {
    desired.id.has_type(MANAGED_CLUSTERS) || desired.id.has_type(AGENT_POOLS)
}

fn how_to_resume() -> String {
    format!("give this object's annotation {RESUME} a new value")
}

/// Why a resource that does not exist is not created.
pub(super) fn of_creation(desired: &Desired, record: &LastApplied) -> Option<NotReady> {
    if as_found::is_first_sight(desired, record) && !record.is_resumed(desired) {
        let remedy = format!("remove it from the manifests, or {}", how_to_resume());
        let fault = Fault::new("", "it was deleted in Azure before it was adopted", remedy);
        return Some(NotReady::invalid(Reason::DeletedInAzure, fault));
    }
    if !desired.id.has_type(MANAGED_CLUSTERS) {
        return None;
    }
    if record.has_applied() && !record.is_resumed(desired) {
        let remedy = format!(
            "delete the Cluster, or {} to create an empty cluster in its place",
            how_to_resume()
        );
        let fault = Fault::new("", "the AKS cluster was deleted in Azure", remedy);
        return Some(NotReady::invalid(Reason::DeletedInAzure, fault));
    }
    let sku = capz_json::text(&desired.body["properties"]["networkProfile"]["loadBalancerSku"]);
    sku.eq_ignore_ascii_case("basic").then(|| {
        let problem = "is basic, which Azure retired on 2025-09-30";
        Fault::new(
            "spec.networkProfile.loadBalancerSku",
            problem,
            "use standard",
        )
        .into()
    })
}

/// Why a resource that exists, and has no operation running, is not written.
pub(super) fn of_update(
    desired: &Desired,
    observed: &Value,
    record: &LastApplied,
) -> Option<NotReady> {
    let was_stopped_by_us = || is_stopped(&desired.body) || record.bodies().any(is_stopped);
    if is_of_aks(desired) && is_stopped(observed) && !was_stopped_by_us() {
        let fault = Fault::new(
            "",
            "it was stopped in Azure, so nothing is written to it",
            "start it there to go on",
        );
        return Some(NotReady::new(Severity::Warning, Reason::Stopped, fault));
    }
    let abort = Abort::seen(desired, observed, record)?;
    if record.is_resumed(desired) || takes_back_upgrade(desired, observed, record) {
        return None;
    }
    // Any write would carry Azure's newer version, and so go on with the upgrade.
    let (problem, remedy) = if is_below_azures_version(desired, observed) {
        (
            "an upgrade was aborted in Azure",
            format!("to finish it, {}", how_to_resume()),
        )
    } else if abort.body == record.hash_of(desired) {
        (
            "its last operation was aborted in Azure",
            format!("edit the spec, or {} to send it as it is", how_to_resume()),
        )
    } else {
        return None;
    };
    Some(NotReady::invalid(
        Reason::Aborted,
        Fault::new("", problem, remedy),
    ))
}

/// Whether an upgrade of ours was aborted, and the spec has gone back towards the earlier version.
pub(super) fn takes_back_upgrade(
    desired: &Desired,
    observed: &Value,
    record: &LastApplied,
) -> bool {
    let earlier = record.applied().and_then(requested_version);
    Abort::seen(desired, observed, record).is_some_and(|abort| abort.ours)
        && is_below_azures_version(desired, observed)
        && earlier.is_some_and(|earlier| Some(earlier) <= requested_version(&desired.body))
}

pub(super) fn is_below_azures_version(desired: &Desired, observed: &Value) -> bool {
    let versions = requested_version(&desired.body).zip(requested_version(observed));
    versions.is_some_and(|(ours, azures)| ours < azures && !azures.starts_with(&ours))
}
