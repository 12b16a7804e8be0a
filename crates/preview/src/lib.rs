//! What the manager would send to Azure for a set of objects.
//!
//! The objects go through admission, clusters are expanded into ASO objects, and those into requests,
//! by the planners that the controllers run (see `capz_plan::rehearsal`). Anything that would stop the
//! manager is a fault. An object that is only missing from the input may exist in the management
//! cluster, so that is a warning, and what depends on it is shown as unknown.
//!
//! A [`Draft`] is the plan for an empty Azure. [`Draft::compare`] compares it with earlier objects,
//! with Azure's answers, or both. The objects are manifests, or come [from a management cluster](stored).

mod admit;
pub mod adopt;
mod clusters;
mod compare;
mod core_rules;
mod findings;
mod gaps;
mod index;
mod planned;
mod resources;
mod scope;
mod spelling;
pub mod stored;
mod topology;

use std::collections::{BTreeSet, HashSet};

use capz_api::Fault;
use capz_api::features::Gates;
use capz_plan::azure::LOAD_BALANCERS;
use capz_plan::graph::{Directives, order};
use serde_json::Value;

pub use compare::{Live, Offer, Questions, Region};
pub use findings::Finding;
use findings::Findings;
use index::{Entry, Existing, Index};
use planned::Machines;
pub use planned::{Action, Change, Effect, Planned};
use scope::Scope;
pub use scope::Selection;
use topology::Expanded;

/// What a preview depends on besides the objects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The manager's feature gates. Without them all input is admitted, with a warning for each gate that
    /// the manager will need.
    pub gates: Option<&'a Gates>,
    /// For objects that neither name a subscription nor have their credential Secret in the input.
    pub subscription: Option<&'a str>,
    /// Whether the objects include those of a management cluster, with their records.
    pub has_records: bool,
    /// Whether that cluster has namespaces that could not be read.
    pub has_unread_namespaces: bool,
}

#[derive(Clone, Debug)]
pub struct Preview {
    /// Each resource once, after those that it depends on. Withdrawn ones come last.
    pub resources: Vec<Planned>,
    pub warnings: Vec<Finding>,
    /// Valid input that would be refused because of the earlier objects or the state of Azure.
    pub refusals: Vec<Finding>,
    /// The earlier objects that may not be deleted, by their position among those.
    pub refused_deletions: Vec<Finding>,
}

/// Valid objects, and the resources that they would create in an empty Azure.
pub struct Draft<'a> {
    /// With their defaults, and followed by those that are generated from topologies.
    objects: Vec<Value>,
    expanded: Expanded,
    options: Options<'a>,
    gates: Gates,
    is_earlier: bool,
    /// The ASO objects that the earlier objects generate or embed, by namespace, kind and name.
    wanted_earlier: HashSet<[String; 3]>,
    /// The faults of the planners that gave a gap in place of an error, with the key of their object.
    tolerated: BTreeSet<([String; 4], Fault)>,
    resources: Vec<Planned>,
    /// The faults here are refusals of the change from the earlier objects.
    findings: Findings,
    scope: Scope,
}

impl<'a> Draft<'a> {
    /// Plans `objects`, or returns all their faults. Other projects' kinds are ignored. `earlier` is
    /// the draft of the objects that these replace.
    pub fn new(
        objects: Vec<Value>,
        earlier: Option<&Draft>,
        options: Options<'a>,
    ) -> Result<Self, Vec<Finding>> {
        let mut draft = Self::unplanned(objects, earlier, options);
        let mut findings = std::mem::take(&mut draft.findings);
        let earlier_objects = earlier.map_or(&[][..], |earlier| &earlier.objects);
        let mut refusals = admit::all(
            &mut draft.objects,
            earlier_objects,
            options.gates,
            &mut findings,
        );
        core_rules::check(
            &draft.objects,
            earlier_objects,
            &mut findings,
            &mut refusals,
        );
        let is_admitted = findings.faults.is_empty();
        draft.resources = draft.resources_of(&Existing::default(), &mut findings);
        // One cluster that is stuck must not keep a fleet from being planned.
        if options.has_records && is_admitted {
            for fault in gaps::tolerate(&draft.objects, &mut findings) {
                let keyed = draft.keyed(fault.clone());
                let is_new = earlier.is_some_and(|old| !old.tolerated.contains(&keyed));
                refusals.extend(is_new.then_some(fault));
                draft.tolerated.insert(keyed);
            }
        }
        if !findings.faults.is_empty() {
            findings.faults.extend(refusals);
            return Err(draft.located(findings.faults));
        }
        draft.findings = Findings {
            faults: refusals,
            ..findings
        };
        Ok(draft)
    }

    /// Plans `objects` as [`Self::new`] does, and the `earlier` ones that they replace. Those are not
    /// validated, since a fault must not keep its correction from being planned. What cannot be planned
    /// of them is unknown.
    pub fn with_earlier(
        (objects, options): (Vec<Value>, Options<'a>),
        earlier: (Vec<Value>, Options<'a>),
    ) -> Result<(Self, Self), Vec<Finding>> {
        if options.has_records {
            let old = Self::earlier(earlier.0, earlier.1);
            return Ok((Self::new(objects, Some(&old), options)?, old));
        }
        let (mut old, mut findings) = Self::unplanned_earlier(earlier.0, earlier.1);
        // Without records, the new draft needs only the earlier objects, and not their resources.
        let (new, resources) = side_by_side(
            || Self::new(objects, Some(&old), options),
            || old.resources_of(&Existing::default(), &mut findings),
        );
        old.resources = resources;
        old.tolerate(findings);
        Ok((new?, old))
    }

    fn earlier(objects: Vec<Value>, options: Options<'a>) -> Self {
        let (mut draft, mut findings) = Self::unplanned_earlier(objects, options);
        draft.resources = draft.resources_of(&Existing::default(), &mut findings);
        draft.tolerate(findings);
        draft
    }

    fn unplanned_earlier(objects: Vec<Value>, options: Options<'a>) -> (Self, Findings) {
        let mut draft = Self::unplanned(objects, None, options);
        draft.is_earlier = true;
        admit::default_all(&mut draft.objects);
        let findings = std::mem::take(&mut draft.findings);
        (draft, findings)
    }

    /// Takes the findings, with gaps in place of their faults.
    fn tolerate(&mut self, mut findings: Findings) {
        let faults = gaps::tolerate(&self.objects, &mut findings);
        self.tolerated = faults.into_iter().map(|it| self.keyed(it)).collect();
        self.findings = findings;
    }

    fn unplanned(mut objects: Vec<Value>, earlier: Option<&Draft>, options: Options<'a>) -> Self {
        let mut findings = Findings::default();
        let expanded = topology::expand(&mut objects, earlier, options, &mut findings);
        let applied = earlier.filter(|_| options.has_records).into_iter();
        let wanted = applied
            .flat_map(|it| &it.resources)
            .filter(|it| !it.basis.is_leftover);
        Self {
            objects,
            expanded,
            options,
            gates: options.gates.cloned().unwrap_or_default(),
            is_earlier: false,
            wanted_earlier: wanted
                .filter_map(|it| Some(it.object_key()?.map(str::to_owned)))
                .collect(),
            tolerated: BTreeSet::new(),
            resources: Vec::new(),
            findings,
            scope: Scope::default(),
        }
    }

    fn entry(&self, at: usize) -> Entry<'_> {
        let object = &self.objects[at];
        Entry { at, object }
    }

    fn keyed(&self, finding: Finding) -> ([String; 4], Fault) {
        let key = self.entry(finding.object).key().map(str::to_owned);
        (key, finding.fault)
    }

    /// The resources that the controllers would ask for, having seen `existing`.
    fn resources_of(&self, existing: &Existing, findings: &mut Findings) -> Vec<Planned> {
        let index = Index::new(self, existing, findings);
        let (mut wanted, direct) = clusters::expand(&index, findings);
        if self.options.has_records {
            stored::join_aso_objects(&index, &mut wanted);
        }
        let mut resources = resources::plan(&index, wanted, findings);
        resources.extend(direct);
        compare::note_annotations(&index, &mut resources);
        if !self.is_earlier {
            compare::check_counts(&index, &resources, findings);
        }
        Expanded::mark_random_names(&mut resources);
        let ids = HashSet::<_>::from_iter(resources.iter().map(|it| it.id.clone()));
        for resource in &mut resources {
            // A part such as a frontend comes with the resource that holds it.
            let needed = std::mem::take(&mut resource.depends_on)
                .into_iter()
                .filter_map(|id| match ids.contains(&id) {
                    true => Some(id),
                    false => id.parent().filter(|it| {
                        it.has_type(LOAD_BALANCERS) && ids.contains(it) && *it != resource.id
                    }),
                });
            for id in Vec::from_iter(needed) {
                if !resource.depends_on.contains(&id) {
                    resource.depends_on.push(id);
                }
            }
            if resource.basis.object.is_none() {
                let source = self.entry(resource.source);
                resource.desired.directives = Directives::of(|key| source.annotation(key));
            }
        }
        order::by_dependency(resources, |it| (&it.id, &it.depends_on))
    }

    /// Findings about the objects of a topology become findings about their Cluster.
    fn located(&self, findings: BTreeSet<Finding>) -> Vec<Finding> {
        let located = findings.into_iter().map(|mut finding| {
            if self.options.has_records {
                finding.fault = findings::for_management_cluster(finding.fault);
            }
            self.expanded.locate(finding, &self.objects)
        });
        BTreeSet::from_iter(located).into_iter().collect()
    }
}

/// Runs two functions on two threads.
pub fn side_by_side<A, B: Send>(
    here: impl FnOnce() -> A,
    there: impl FnOnce() -> B + Send,
) -> (A, B) {
    std::thread::scope(|threads| {
        let there = threads.spawn(there);
        let here = here();
        (
            here,
            there
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it)),
        )
    })
}
