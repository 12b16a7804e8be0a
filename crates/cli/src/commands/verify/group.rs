//! The resource group of a run. Its tag says that it is one, and whatever a run puts in it has [`MARK`]
//! in its name.

use anyhow::{Context, bail, ensure};
use capz_arm::ArmId;
use capz_json::text;
use capz_plan::azure::{
    COMPUTE_API, DISK_API, DISKS, DNS_API, DNS_ZONES, NETWORK_API, RESOURCES_API,
};
use serde_json::{Value, json};

use super::requests::Requests;
use super::{aks, say};
use crate::azure::Reader;

pub(super) const MARK: &str = "capz-verify";
/// Its value is the group's name, so a copy of the tag on another group means nothing.
const TAG: &str = "capz-rs_verify";

pub(super) struct Group {
    id: ArmId,
    requests: Requests,
}

impl Group {
    pub(super) fn new(id: ArmId, requests: Requests) -> Self {
        Self { id, requests }
    }

    pub(super) async fn check_is_new(&self) -> anyhow::Result<()> {
        let found = self.requests.find(&self.id, RESOURCES_API).await?;
        ensure!(
            found.is_none(),
            "the group {} exists; choose another --group",
            self.id.name()
        );
        Ok(())
    }

    pub(super) async fn create(&self, location: &str) -> anyhow::Result<()> {
        // The user may have taken long to answer.
        self.check_is_new().await?;
        let body = json!({"location": location, "tags": {TAG: self.id.name()}});
        self.requests.put(&self.id, RESOURCES_API, &body).await
    }

    /// It fails for a group that no run has made.
    pub(super) async fn exists(&self) -> anyhow::Result<bool> {
        match self.requests.find(&self.id, RESOURCES_API).await? {
            Some(found) if !is_of_a_run(&found) => bail!(
                "the group {} lacks the tag {TAG}, so capz verify did not create it, and leaves it alone",
                self.id.name()
            ),
            found => Ok(found.is_some()),
        }
    }

    /// Deletes the group. If someone has put a resource in it, only the run's own are deleted.
    pub(super) async fn remove(&self) -> anyhow::Result<()> {
        let try_again = || format!("the group may still exist; {}", remedy(&self.id));
        if !self.exists().await.with_context(try_again)? {
            return Ok(());
        }
        let (own, others) = self.contents().await.with_context(try_again)?;
        if !others.is_empty() {
            let left = self.delete_each(own).await;
            let names =
                Vec::from_iter(others.iter().chain(&left).map(ArmId::short_name)).join(", ");
            bail!(
                "the group {} stays, since it holds what the run did not create. Left in it: {names}",
                self.id.name()
            );
        }
        say(&format!("Deleting the group {}", self.id.name()));
        self.requests
            .delete(&self.id, RESOURCES_API)
            .await
            .with_context(try_again)?;
        ensure!(!self.exists().await.with_context(try_again)?, try_again());
        Ok(())
    }

    /// The run's resources, and the others.
    async fn contents(&self) -> anyhow::Result<(Vec<ArmId>, Vec<ArmId>)> {
        let listed = self
            .requests
            .list(&self.id, "resources", RESOURCES_API, &[])
            .await?;
        let ids = listed.iter().map(|it| ArmId::parse(text(&it["id"])));
        let ids = ids.collect::<Result<Vec<_>, _>>()?.into_iter();
        Ok(ids.partition(|id| {
            id.as_str()[self.id.as_str().len()..]
                .to_lowercase()
                .contains(MARK)
        }))
    }

    /// Returns those that could not be deleted. One that is still in use is tried again after the others.
    async fn delete_each(&self, mut waiting: Vec<ArmId>) -> Vec<ArmId> {
        loop {
            let mut left = Vec::new();
            for id in &waiting {
                if self.requests.delete(id, api_version(id)).await.is_err() {
                    left.push(id.clone());
                }
            }
            if left.len() == waiting.len() {
                return left;
            }
            waiting = left;
        }
    }
}

fn api_version(id: &ArmId) -> &'static str {
    let arm_type = id.resource_type().to_lowercase();
    match arm_type.split('/').next() {
        _ if id.has_type(DISKS) => DISK_API,
        _ if arm_type.starts_with(&DNS_ZONES.to_lowercase()) => DNS_API,
        Some("microsoft.compute") => COMPUTE_API,
        Some("microsoft.containerservice") => aks::API,
        Some("microsoft.managedidentity") => "2023-01-31",
        _ => NETWORK_API,
    }
}

fn is_of_a_run(group: &Value) -> bool {
    text(&group["tags"][TAG]).eq_ignore_ascii_case(text(&group["name"]))
}

pub(super) async fn of_other_runs(
    reader: &Reader,
    subscription: &ArmId,
) -> anyhow::Result<Vec<ArmId>> {
    let groups = reader
        .list(subscription, "resourcegroups", RESOURCES_API, &[])
        .await?;
    let groups = groups.iter().filter(|it| is_of_a_run(it));
    Ok(groups
        .filter_map(|it| text(&it["id"]).parse().ok())
        .collect())
}

pub(super) fn remedy(group: &ArmId) -> String {
    format!(
        "with the same login, run capz verify --subscription {} --clean-up {}",
        group.subscription(),
        group.name()
    )
}
