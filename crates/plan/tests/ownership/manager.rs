//! Carries out the planner's decisions in the small Azure, as the controllers and the engine do.
//!
//! A rule is switched off by withholding the evidence that it rests on, so the planner has no switches.

use std::collections::BTreeSet;
use std::sync::Arc;

use capz_api::aso::Policy;
use capz_api::aso::annotation::{RECONCILE_POLICY, RESOURCE_ID};
use capz_api::names::annotation::{OWNER, OWNERSHIP};
use capz_api::names::tag;
use capz_arm_types::ArmId;
use capz_plan::children::GENERATED;
use capz_plan::graph::{Resource, ResourceRecord, ResourceType};
use capz_plan::ownership::contents::{Inventory, OwnedResources};
use capz_plan::ownership::deletion::{Deletion, Node};
use capz_plan::ownership::notes::Note;
use capz_plan::ownership::object::{AsoObject, DefaultPolicy, Owner};
use capz_plan::ownership::stages::{Stage, Stages};
use capz_plan::ownership::survey::{DeletionPlan, DeletionScope, OwnedObject, OwnerResources};
use capz_plan::ownership::types::is_container;
use capz_plan::ownership::{
    Basis, Claim, ClusterId, Evidence, IfMissing, Ownership, OwnershipRecord, Purpose,
};
use serde_json::{Value, json};

use crate::azure::Azure;
use crate::script::{Api, Ids, Spec};

pub const IDS: Ids = Ids { subscription: "s" };

/// The rules of `docs/ownership.md`, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    OursIsRecorded,
    ClusterIsNamespaceAndName,
    FoundIsNotOurs,
    OthersStaysOthers,
    ContainerIsListed,
    OnlyTheOwnerDeletes,
    RestraintWins,
    AbsenceIsConfirmed,
}

/// One resource of a cluster. A direct one has its record in an object too, which no other cluster sees.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub id: ArmId,
    pub uses: Vec<ArmId>,
    pub is_direct: bool,
    pub object: Value,
    /// Whether the cluster could use the resource when it last looked.
    pub is_usable: bool,
}

pub struct Cluster {
    pub spec: Spec,
    pub entries: Vec<Entry>,
    pub notes: Vec<Note>,
}

pub struct Manager {
    pub azure: Azure,
    pub clusters: Vec<Cluster>,
    /// What an event has named as spared.
    pub named: BTreeSet<ArmId>,
    pub off: Option<Rule>,
    pub clock: u32,
}

impl Entry {
    pub fn view(&self) -> AsoObject<'_> {
        AsoObject(&self.object)
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.object["metadata"]["annotations"][key] = value.into();
    }

    /// A generated object may write its resource only while that is missing or ours.
    pub fn record(&mut self, record: &OwnershipRecord) {
        self.annotate(OWNERSHIP, json!(record).to_string());
        if self.view().generated_by().is_some()
            && self.view().own_policy() != Some(Policy::DetachOnDelete)
        {
            self.annotate(
                RECONCILE_POLICY,
                if record.basis.is_or_will_be_ours() {
                    "manage"
                } else {
                    "skip"
                },
            );
        }
    }
}

impl Manager {
    fn has(&self, rule: Rule) -> bool {
        self.off != Some(rule)
    }

    fn cluster_id(&self, at: usize) -> ClusterId {
        let Spec {
            namespace, name, ..
        } = self.clusters[at].spec;
        let namespace = if self.has(Rule::ClusterIsNamespaceAndName) {
            namespace
        } else {
            0
        };
        ClusterId::new(&format!("team{namespace}"), name)
    }

    /// A new object for a resource.
    pub fn entry(&mut self, at: usize, id: &str, uses: &[&String], is_direct: bool) -> Entry {
        let (cluster, api) = (self.cluster_id(at), self.clusters[at].spec.api);
        let kind = match api {
            Api::Managed => "AzureManagedControlPlane",
            Api::Embedded => "AzureASOManagedCluster",
            Api::SelfManaged => "AzureCluster",
        };
        let owner = Owner {
            kind: kind.to_owned(),
            name: cluster.name.clone(),
            cluster: cluster.name,
        };
        self.clock += 1;
        let metadata = json!({
            "namespace": cluster.namespace,
            "name": self.clock.to_string(),
            "creationTimestamp": format!("{:09}", self.clock),
            "annotations": {RESOURCE_ID: id, GENERATED: "{}", OWNER: json!(owner).to_string()},
        });
        let object = json!({"kind": "Object", "metadata": metadata, "spec": {"uses": uses}});
        let uses = uses.iter().map(|id| id.parse().unwrap()).collect();
        let mut entry = Entry {
            id: id.parse().unwrap(),
            uses,
            is_direct,
            object,
            is_usable: false,
        };
        entry.record(&OwnershipRecord::default());
        entry
    }

    /// Gives a cluster its objects, unless a self-managed one of its name and group has come first.
    fn begin(&mut self, at: usize) {
        let spec = self.clusters[at].spec;
        let key = |it: &Spec| (it.api, it.name, it.group);
        let has_namesake = self
            .clusters
            .iter()
            .any(|it| !it.entries.is_empty() && key(&it.spec) == key(&spec));
        if spec.api == Api::SelfManaged && has_namesake && self.has(Rule::ClusterIsNamespaceAndName)
        {
            return;
        }
        let (subnet, nodes) = (IDS.subnet(spec.place), IDS.nodes(&spec));
        let mut groups = vec![IDS.group(spec.group), IDS.group(spec.place.group)];
        groups.dedup();
        let shared = groups
            .into_iter()
            .chain([IDS.network(spec.place), subnet.clone()]);
        let mut entries = Vec::from_iter(shared.map(|id| self.entry(at, &id, &[], false)));
        if spec.api == Api::SelfManaged {
            let address = IDS.of(
                spec.group,
                "Network/publicIPAddresses",
                &format!("pip-{}", spec.name),
            );
            let balancer = IDS.balancer(spec.group, spec.name);
            entries.push(self.entry(at, &address, &[], true));
            entries.push(self.entry(at, &balancer, &[&address], true));
            entries.push(self.entry(at, &nodes, &[&subnet, &balancer], true));
        } else {
            entries.push(self.entry(at, &nodes, &[&subnet], false));
            entries.push(self.entry(at, &format!("{nodes}/agentPools/apps"), &[], false));
        }
        self.clusters[at].entries = entries;
    }

    /// The ASO objects of all clusters, each with its cluster's position.
    fn objects(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let all = self
            .clusters
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.entries.iter().map(move |entry| (at, entry)));
        all.filter(|(_, entry)| !entry.is_direct)
    }

    fn claim(&self, entry: &Entry) -> Claim {
        let mut claim = entry.view().claim();
        claim.is_adopted |= !self.has(Rule::FoundIsNotOurs);
        claim
    }

    fn earlier_claim(&self, at: usize, entry: &Entry) -> Option<String> {
        let others = self
            .objects()
            .filter(|(other, it)| *other != at && it.id == entry.id && !entry.is_direct);
        let first = entry.view().earlier_claim(others.map(|(_, it)| it.view()));
        first
            .map(AsoObject::holder)
            .filter(|_| self.has(Rule::ClusterIsNamespaceAndName))
    }

    fn ask<T>(&self, at: usize, entry: &Entry, question: impl FnOnce(&Evidence) -> T) -> T {
        let mut record = entry.view().record();
        let is_forgotten = match record.basis {
            Basis::Foreign => !self.has(Rule::OthersStaysOthers),
            basis => basis.is_ours() && !self.has(Rule::OursIsRecorded),
        };
        if is_forgotten {
            record = OwnershipRecord::default();
        }
        let parent = self.clusters[at]
            .entries
            .iter()
            .find(|it| Some(&it.id) == entry.id.parent().as_ref());
        question(&Evidence {
            id: &entry.id,
            claim: &self.claim(entry),
            record: &record,
            parent: parent.map(|it| it.view().record()).as_ref(),
            earlier_claim: self.earlier_claim(at, entry).as_deref(),
        })
    }

    /// The resource, or `Err` if Azure denies it and that is not to be believed.
    fn read(
        &mut self,
        at: usize,
        entry: &Entry,
        purpose: Purpose,
    ) -> Result<Option<Value>, IfMissing> {
        match (
            self.azure.get(&entry.id),
            self.ask(at, entry, |it| it.if_missing(purpose)),
        ) {
            (None, IfMissing::Leave) => Err(IfMissing::Leave),
            (None, IfMissing::Confirm)
                if self.has(Rule::AbsenceIsConfirmed) && self.azure.has(&entry.id) =>
            {
                Err(IfMissing::Confirm)
            }
            (observed, _) => Ok(observed),
        }
    }

    /// One pass over a cluster.
    pub fn reconcile(&mut self, at: usize) {
        if self.clusters[at].entries.is_empty() {
            // A resource that is denied at first sight cannot be told from a missing one.
            self.azure.denials.clear();
            self.begin(at);
        }
        for index in 0..self.clusters[at].entries.len() {
            let mut entry = self.clusters[at].entries[index].clone();
            let is_needed = |it: &&Entry| {
                entry.uses.contains(&it.id) || Some(&it.id) == entry.id.parent().as_ref()
            };
            if self.clusters[at]
                .entries
                .iter()
                .filter(is_needed)
                .all(|it| it.is_usable)
            {
                self.converge(at, &mut entry);
                self.clusters[at].entries[index] = entry;
            }
        }
    }

    fn converge(&mut self, at: usize, entry: &mut Entry) {
        let observed = match self.read(at, entry, Purpose::Write) {
            Ok(observed) => observed,
            Err(missing) => return entry.is_usable &= missing == IfMissing::Confirm,
        };
        let is_due = match &observed {
            None => {
                entry.record(&OwnershipRecord::creating(&Value::Null));
                true
            }
            Some(observed) => {
                self.observe(at, entry, observed).may_update() && observed["settings"] != at
            }
        };
        if is_due {
            let (cluster, is_generated) =
                (self.cluster_id(at), entry.view().generated_by().is_some());
            let is_tagged = is_generated && capz_plan::ownership::types::has_tags(&entry.id);
            let tags = json!({tag::ownership(&cluster.name): tag::OWNED, tag::CLUSTER: cluster.to_string()});
            self.azure.put(
                at,
                &entry.id,
                if is_tagged { tags } else { json!({}) },
                &entry.uses,
                !is_generated,
            );
            if let Some(observed) = self.azure.get(&entry.id) {
                self.observe(at, entry, &observed);
            }
        }
    }

    fn observe(&self, at: usize, entry: &mut Entry, observed: &Value) -> Ownership {
        let ((ownership, record), is_taken) = self.ask(at, entry, |it| {
            let decided = it.decide(observed);
            let is_taken = it.name_taken(&decided.0, true, "").is_some();
            (decided, is_taken)
        });
        entry.record(&record);
        entry.object["status"] = json!({"id": entry.id, "tags": observed["tags"]});
        entry.is_usable = !is_taken;
        ownership
    }

    fn inventory<'a>(
        &self,
        owned_resources: OwnedResources,
        roots: impl IntoIterator<Item = &'a ArmId>,
    ) -> Inventory {
        let mut inventory = Inventory::new(owned_resources, roots);
        while let Some(query) = inventory.next_query() {
            let is_read = self.has(Rule::ContainerIsListed) || query.collection.is_none();
            if is_read {
                inventory.answered(&query, &self.azure.answer(&query));
            }
        }
        inventory
    }

    /// Also returns the clusters that keep something.
    fn survey(&self, at: usize) -> (DeletionPlan, BTreeSet<usize>) {
        let Cluster {
            spec,
            entries,
            notes,
        } = &self.clusters[at];
        let (direct, objects): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is_direct);
        let deletion_scope = DeletionScope {
            is_whole_cluster: true,
            direct: direct
                .iter()
                .map(|it| ResourceRecord {
                    id: it.id.clone(),
                    ownership: it.view().record(),
                    last_sent: Some(json!(it.uses)),
                })
                .collect(),
            workload_group: (spec.api == Api::SelfManaged)
                .then(|| IDS.group(spec.group).parse().unwrap()),
            hold: None,
        };
        let facts = Vec::from_iter(objects.iter().map(|it| {
            self.ask(at, it, |evidence| {
                (
                    evidence.claim.clone(),
                    evidence.record.clone(),
                    self.earlier_claim(at, it),
                )
            })
        }));
        let leaving = objects
            .iter()
            .zip(&facts)
            .map(|(it, (claim, record, earlier))| OwnedObject {
                object: it.view(),
                evidence: Evidence {
                    id: &it.id,
                    claim,
                    record,
                    parent: None,
                    earlier_claim: earlier.as_deref(),
                },
                sent: Vec::new(),
            });
        let resources = OwnerResources {
            cluster: self.cluster_id(at),
            generates: spec.api != Api::Embedded,
            default_policy: DefaultPolicy::default(),
            objects: leaving.collect(),
            notes: notes.clone(),
            deletion_scope: &deletion_scope,
        };
        let scopes = resources.scopes();
        let keeps = |it: &Entry| {
            scopes
                .iter()
                .any(|id| it.view().keeps(id, Some(&resources.cluster)).is_some())
        };
        let (others, keepers): (BTreeSet<_>, Vec<_>) = self
            .objects()
            .filter(|(other, it)| *other != at && keeps(it))
            .map(|(other, it)| (other, it.view()))
            .unzip();
        let (owned_resources, roots) = resources.owned_resources(&keepers);
        (
            resources.survey(&keepers, Arc::new(self.inventory(owned_resources, &roots))),
            others,
        )
    }

    /// The engine's check of a container, and the request. Tells whether the resource is gone.
    fn send_delete(&mut self, at: usize, id: &ArmId, survey: &DeletionPlan) -> bool {
        let inventory = self.inventory(
            survey.inventory.owned_resources().clone(),
            Some(id).filter(|id| is_container(id)),
        );
        let node = Node {
            id: id.clone(),
            spared: None,
            uses: Vec::new(),
        };
        if Deletion::plan(&[node], &inventory).spared(id).is_some() && is_container(id) {
            self.azure.faults.push(format!(
                "the engine refuses to delete {id}, against the plan"
            ));
        }
        self.azure.delete(at, id)
    }

    fn stages(&self, at: usize, survey: &DeletionPlan) -> Stages {
        // The nodes are a machine's, so to the AzureCluster they are a leftover.
        let of_spec = |entry: &Entry| {
            let type_ = ResourceType::of(&entry.id)
                .filter(|it| matches!(it, ResourceType::PublicIp | ResourceType::LoadBalancer))?;
            Some(Resource::bare(type_, entry.id.clone()))
        };
        let Cluster { spec, entries, .. } = &self.clusters[at];
        match spec.api {
            Api::Embedded => Stages::of_objects(survey, true),
            Api::Managed => Stages::of_managed_control_plane(survey),
            Api::SelfManaged => {
                Stages::of_azure_cluster(survey, entries.iter().filter_map(of_spec).collect(), None)
            }
        }
    }

    /// One pass over a cluster that is being deleted. Tells whether that has ended.
    pub fn delete(&mut self, at: usize) -> bool {
        let (survey, keepers) = self.survey(at);
        let (nodes, entries) = (survey.declared(), self.clusters[at].entries.clone());
        let has_object = |node: &&Node| entries.iter().any(|it| it.id == node.id && !it.is_direct);
        let nodes = Vec::from_iter(nodes.iter().filter(has_object).cloned());
        let Stages {
            stages,
            undeletable,
        } = self.stages(at, &survey);
        let next_in = |stage: &Stage| match stage {
            Stage::Leftovers(resources) | Stage::Resources(resources) => {
                resources.first().map(|it| it.id().clone())
            }
            Stage::Objects(None) => survey.deletion.next(&nodes).first().copied().cloned(),
            // These clusters have no bastion and no private endpoint.
            Stage::Objects(Some(_)) => None,
        };
        let Some(id) = stages.iter().find_map(next_in) else {
            self.named.extend(
                survey
                    .spared()
                    .into_iter()
                    .map(|(id, _)| id.clone())
                    .chain(undeletable),
            );
            for other in keepers {
                if self.clusters[other].spec.api != Api::Embedded {
                    self.clusters[other].notes.extend(survey.to_hand_over());
                }
            }
            // One object at a time, as if the manager were restarted after each.
            let Cluster { entries, notes, .. } = &mut self.clusters[at];
            if survey.inventory.owned_resources().cluster.is_some() {
                let kept = survey.to_keep();
                notes.retain(|note| kept.iter().all(|it| it.id != note.id));
                notes.extend(kept);
            }
            let objects = entries.iter().filter(|it| !it.is_direct);
            if let Some(id) = objects
                .map(|it| it.id.clone())
                .max_by_key(|id| survey.deletion.rank(id))
            {
                entries.retain(|it| it.id != id);
                return false;
            }
            entries.clear();
            self.azure.living.remove(&at);
            return true;
        };
        let is_gone = match entries
            .iter()
            .find(|it| it.id == id && it.view().record().basis != Basis::Foreign)
        {
            None => self.send_delete(at, &id, &survey),
            Some(entry) => match self.read(at, entry, Purpose::Delete) {
                Err(missing) => missing == IfMissing::Leave,
                Ok(None) => true,
                Ok(Some(observed))
                    if self.ask(at, entry, |it| it.decide(&observed).0.may_delete()) =>
                {
                    self.send_delete(at, &id, &survey)
                }
                Ok(Some(_)) => {
                    self.named.insert(id.clone());
                    true
                }
            },
        };
        if is_gone {
            self.clusters[at].entries.retain(|it| !id.contains(&it.id));
        }
        false
    }
}
