//! The machines that have joined a cluster. The list is saved, so that it survives a restart of the
//! sandbox.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use capz_runtime::{Caches, Error, ReconcileContext};
use capz_simulator::Guest;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::DeleteParams;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::node_role::{NodeRole, uninitialised};
use super::{node_manager, reconcile_error};
use crate::error::Result;
use crate::files;
use crate::stand_in::built_in;
use crate::workload::nodes;

pub(super) struct Membership {
    file: PathBuf,
    /// By the machine's UID.
    members: BTreeMap<String, Member>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Member {
    /// The machine's ID.
    pub(super) id: String,
    pub(super) name: String,
    pub(super) role: NodeRole,
    stage: Stage,
}

/// How far a machine has joined. It never goes back: as with a real kubelet, a deleted Node stays
/// deleted.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
enum Stage {
    Booted,
    Uninitialised,
    Registered,
}

impl Membership {
    pub(super) fn open(file: PathBuf) -> Self {
        let saved = files::read(&file).ok();
        let members = saved.and_then(|text| serde_json::from_str(&text).ok());
        Self {
            file,
            members: members.unwrap_or_default(),
        }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// Adds the running machines that booted with this cluster's bootstrap data.
    pub(super) fn admit(
        &mut self,
        guests: &[Guest],
        roles: &HashMap<String, NodeRole>,
    ) -> Result<()> {
        let known = self.members.len();
        for guest in guests.iter().filter(|guest| guest.is_running) {
            if let Some(role) = roles.get(&guest.boot_mark)
                && !self.members.contains_key(&guest.uid)
            {
                let member = Member {
                    id: guest.id.clone(),
                    name: guest.node.node_name.clone(),
                    role: role.clone(),
                    stage: Stage::Booted,
                };
                self.members.insert(guest.uid.clone(), member);
            }
        }
        if self.members.len() > known {
            self.save()?;
        }
        Ok(())
    }

    /// Registers new members as Nodes, and removes those whose machine is gone.
    pub(super) async fn register(
        &mut self,
        pass: &ReconcileContext,
        workload: &Caches,
        guests: &[Guest],
        is_strict: bool,
    ) -> Result<(), Error> {
        let nodes = Api::<Node>::all(workload.client().clone());
        let by_uid = HashMap::<_, _>::from_iter(guests.iter().map(|guest| (&*guest.uid, guest)));
        let find = |uid: &str| by_uid.get(uid).copied();
        let mut uids: Vec<_> = self.members.keys().cloned().collect();
        // Handle deleted machines first, since a new machine may have the same name.
        uids.sort_by_key(|uid| find(uid).is_some());

        let mut outcome = Ok(());
        for uid in uids {
            let Some(member) = self.members.get_mut(&uid) else {
                continue;
            };
            let before = member.stage;
            let step = match find(&uid) {
                Some(guest) => member.advance(pass, workload, guest, is_strict).await,
                None => match nodes.delete(&member.name, &DeleteParams::default()).await {
                    Err(error) if !matches!(&error, kube::Error::Api(status) if status.is_not_found()) => {
                        Err(Error::kube("delete a Node", error))
                    }
                    _ => {
                        self.members.remove(&uid);
                        Ok(())
                    }
                },
            };
            if self
                .members
                .get(&uid)
                .is_none_or(|member| member.stage != before)
            {
                self.save().map_err(reconcile_error)?;
            }
            // If the API server refuses one Node, still register the others.
            outcome = outcome.and(step);
        }
        outcome
    }

    fn save(&self) -> Result<()> {
        files::write(&self.file, json!(self.members).to_string())
    }
}

impl Member {
    pub(super) fn has_node(&self) -> bool {
        self.stage != Stage::Booted
    }

    async fn advance(
        &mut self,
        pass: &ReconcileContext,
        workload: &Caches,
        guest: &Guest,
        is_strict: bool,
    ) -> Result<(), Error> {
        if self.stage == Stage::Registered {
            return Ok(());
        }
        let (mut node, mut stage) = (self.role.node(guest), Stage::Registered);
        if is_strict && self.role.has_external_provider {
            let bare = uninitialised(node.clone());
            let daemon_sets = workload.of(&built_in::<DaemonSet>()).await?;
            let all = pass.all(&daemon_sets);
            if !all
                .iter()
                .any(|one| node_manager::would_run(&one.value(), &bare))
            {
                (node, stage) = (bare, Stage::Uninitialised);
            }
        }
        if stage != self.stage {
            let registered = nodes::register(&Api::all(workload.client().clone()), &node).await;
            registered.map_err(|error| Error::kube("register a Node", error))?;
            self.stage = stage;
        }
        Ok(())
    }
}
