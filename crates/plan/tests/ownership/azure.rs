//! A small Azure that knows who made each resource, and notes each write that harms another.

use std::collections::{BTreeMap, BTreeSet};

use capz_arm_types::ArmId;
use capz_plan::ownership::contents::Query;
use serde_json::{Value, json};

pub struct Resource {
    /// The position of the cluster that created it. `None` for another team's.
    pub created_for: Option<usize>,
    pub tags: Value,
    pub uses: Vec<ArmId>,
    /// The cluster whose settings it has.
    pub settings: Option<usize>,
}

#[derive(Default)]
pub struct Azure {
    pub resources: BTreeMap<ArmId, Resource>,
    /// How many further reads of a resource answer 404.
    pub denials: BTreeMap<ArmId, u8>,
    pub living: BTreeSet<usize>,
    pub restrained: BTreeSet<ArmId>,
    pub faults: Vec<String>,
}

impl Azure {
    pub fn has(&self, id: &ArmId) -> bool {
        self.resources.contains_key(id)
    }

    pub fn get(&mut self, id: &ArmId) -> Option<Value> {
        if let Some(left @ 1..) = self.denials.get_mut(id) {
            *left -= 1;
            return None;
        }
        self.show(id)
    }

    fn show(&self, id: &ArmId) -> Option<Value> {
        let resource = self.resources.get(id)?;
        let users = self
            .resources
            .iter()
            .filter(|(_, other)| other.uses.contains(id));
        let children = self
            .resources
            .keys()
            .filter(|other| other.name().starts_with('s') && id.contains(other) && *other != id);
        let is_network = id.has_type("Microsoft.Network/virtualNetworks");
        Some(
            json!({"id": id, "tags": resource.tags, "settings": resource.settings, "properties": {
                "ipConfigurations": Vec::from_iter(users.map(|(user, _)| json!({"id": user}))),
                "subnets": Vec::from_iter(children.filter(|_| is_network).filter_map(|child| self.show(child))),
            }}),
        )
    }

    /// The manager confirms a 404 here by the parent's list, so these answers are true.
    pub fn answer(&self, query: &Query) -> Vec<Value> {
        let is_listed = |id: &&ArmId| id.parent().as_ref() == Some(&query.id);
        match query.collection {
            None => Vec::from_iter(self.show(&query.id)),
            Some("resources") => self
                .resources
                .keys()
                .filter(is_listed)
                .filter_map(|id| self.show(id))
                .collect(),
            Some(_) => Vec::new(),
        }
    }

    /// `as_in_aso` is for an object that a user wrote, which may change another team's resource.
    pub fn put(
        &mut self,
        cluster: usize,
        id: &ArmId,
        tags: Value,
        uses: &[ArmId],
        as_in_aso: bool,
    ) {
        let mut needs = id
            .parent()
            .filter(|it| it.resource_group().is_some())
            .into_iter()
            .chain(uses.iter().cloned());
        if !needs.all(|it| self.has(&it)) {
            return;
        }
        let new = Resource {
            created_for: Some(cluster),
            tags: json!({}),
            uses: Vec::new(),
            settings: None,
        };
        let resource = self.resources.entry(id.clone()).or_insert(new);
        let is_allowed = match resource.created_for {
            Some(created_for) if self.living.contains(&created_for) => created_for == cluster,
            _ => as_in_aso,
        };
        if !is_allowed {
            self.faults
                .push(format!("cluster {cluster} wrote {id}, which is another's"));
        }
        json_patch::merge(&mut resource.tags, &tags);
        (resource.uses, resource.settings) = (uses.to_vec(), Some(cluster));
    }

    /// As in Azure, it fails while something outside uses the resource.
    pub fn delete(&mut self, cluster: usize, id: &ArmId) -> bool {
        let mut outside = self
            .resources
            .iter()
            .filter(|(other, _)| !id.contains(other));
        if outside.any(|(_, other)| other.uses.iter().any(|used| id.contains(used))) {
            return false;
        }
        for (gone, resource) in self.resources.extract_if(.., |other, _| id.contains(other)) {
            let harm = match resource.created_for {
                None => "another team's",
                Some(created_for)
                    if created_for != cluster && self.living.contains(&created_for) =>
                {
                    "a living cluster's"
                }
                Some(_) if self.restrained.contains(&gone) => "restrained",
                Some(_) => continue,
            };
            self.faults
                .push(format!("cluster {cluster} deleted {gone}, which is {harm}"));
        }
        true
    }
}
