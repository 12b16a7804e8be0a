//! Thousands of random worlds against the ownership rules.

use std::collections::BTreeSet;

use capz_api::aso::annotation::RECONCILE_POLICY;
use capz_arm_types::ArmId;
use serde_json::json;

use crate::azure::{Azure, Resource};
use crate::manager::{Cluster, IDS, Manager, Rule};
use crate::script::{Api, Foreign, Script, Step};

const WORLDS: u64 = 2000;

/// Enough for a cluster to get past two false 404s at each of its resources.
const PASSES: usize = 4;

fn id(text: String) -> ArmId {
    text.parse().unwrap()
}

/// Returns what went wrong.
fn run(script: &Script, off: Option<Rule>) -> Vec<String> {
    let clusters = script.clusters.iter().map(|spec| Cluster {
        spec: *spec,
        entries: Vec::new(),
        notes: Vec::new(),
    });
    let mut manager = Manager {
        azure: Azure::default(),
        clusters: clusters.collect(),
        named: BTreeSet::new(),
        off,
        clock: 0,
    };
    for (number, step) in script.steps.iter().enumerate() {
        let mut in_use = Vec::new();
        for at in manager
            .azure
            .living
            .iter()
            .filter(|at| !matches!(step, Step::Delete(it) if it == *at))
        {
            let usable = manager.clusters[*at]
                .entries
                .iter()
                .filter(|it| it.is_usable && manager.azure.has(&it.id));
            in_use.extend(usable.map(|it| (*at, it.id.clone())));
        }
        if matches!(step, Step::Apply(_)) {
            manager.azure.denials.clear();
        }
        take(&mut manager, *step);

        // False 404s are left for a deletion that follows.
        let is_due = !matches!(
            (step, script.steps.get(number + 1)),
            (Step::Deny(_), Some(Step::Delete(_)))
        );
        for at in manager.azure.living.clone().into_iter().filter(|_| is_due) {
            for _ in 0..PASSES {
                let before = (
                    manager.clusters[at].entries.clone(),
                    manager.azure.denials.clone(),
                );
                manager.reconcile(at);
                if manager.clusters[at].entries == before.0 && manager.azure.denials == before.1 {
                    break;
                }
            }
        }
        for (at, id) in in_use {
            let is_usable = manager.clusters[at]
                .entries
                .iter()
                .any(|it| it.id == id && it.is_usable);
            if !(is_usable && manager.azure.has(&id)) {
                manager
                    .azure
                    .faults
                    .push(format!("cluster {at} lost {id} by {step:?}"));
            }
        }
    }
    let Manager { azure, named, .. } = manager;
    let left = azure
        .resources
        .iter()
        .filter(|(id, resource)| resource.created_for.is_some() && !named.contains(id));
    let left = Vec::from_iter(left.map(|(id, _)| format!("{id} is left, and was not named")));
    [azure.faults, left].concat()
}

fn take(manager: &mut Manager, step: Step) {
    match step {
        Step::Apply(at) => drop(manager.azure.living.insert(at)),
        Step::RenamePool(at) | Step::LoseGroupObject(at) | Step::Restrain(at)
            if manager.clusters[at].entries.is_empty() => {}
        Step::Plant(foreign) => plant(&mut manager.azure, foreign),
        Step::RenamePool(at) if manager.clusters[at].spec.api != Api::SelfManaged => {
            let pool = manager.clusters[at].entries.len() - 1;
            replace_object(manager, at, pool);
        }
        Step::LoseGroupObject(at) => replace_object(manager, at, 0),
        Step::Restore(at) => {
            for entry in &mut manager.clusters[at].entries {
                manager.clock += 1;
                entry.object["metadata"]["creationTimestamp"] =
                    json!(format!("{:09}", manager.clock));
                entry.object["status"].take();
            }
        }
        Step::Restrain(at) => {
            let restrained = id(IDS.restrained(&manager.clusters[at].spec));
            let entry = manager.clusters[at]
                .entries
                .iter_mut()
                .find(|it| it.id == restrained)
                .unwrap();
            if entry.view().record().basis.is_ours() {
                manager.azure.restrained.insert(restrained);
                if manager.off != Some(Rule::RestraintWins) {
                    entry.annotate(RECONCILE_POLICY, "detach-on-delete");
                }
            }
        }
        Step::Deny(at) => {
            let Cluster { spec, entries, .. } = &manager.clusters[at];
            for denied in [id(IDS.group(spec.group)), id(IDS.nodes(spec))] {
                // A resource that is denied at first sight cannot be told from a missing one.
                let mut lookers = manager
                    .clusters
                    .iter()
                    .flat_map(|it| &it.entries)
                    .filter(|it| it.id == denied);
                if entries.iter().any(|it| it.id == denied) && lookers.all(|it| it.view().exists())
                {
                    manager.azure.denials.insert(denied, 2);
                }
            }
        }
        Step::Delete(at) => {
            if !(0..40).any(|_| manager.delete(at)) {
                manager
                    .azure
                    .faults
                    .push(format!("the deletion of cluster {at} does not end"));
                manager.azure.living.remove(&at);
            }
        }
        // The model's manager remembers nothing between passes.
        Step::Restart | Step::RenamePool(_) => {}
    }
}

/// An object goes while its resource is still wanted, and a new one gets its record.
fn replace_object(manager: &mut Manager, at: usize, index: usize) {
    let old = manager.clusters[at].entries[index].clone();
    if manager.off == Some(Rule::OnlyTheOwnerDeletes) && old.view().record().basis.is_ours() {
        manager.azure.delete(at, &old.id);
    }
    let mut new = manager.entry(at, old.id.as_str(), &[], false);
    new.record(&old.view().record());
    new.is_usable = old.is_usable;
    manager.clusters[at].entries[index] = new;
}

fn plant(azure: &mut Azure, foreign: Foreign) {
    let (planted, need) = IDS.foreign(foreign);
    let (planted, need) = (id(planted), need.map(id));
    if !azure.has(&planted) && need.as_ref().is_none_or(|it| azure.has(it)) {
        let uses = Vec::from_iter(need.filter(|_| matches!(foreign, Foreign::Interface(_))));
        azure.resources.insert(
            planted,
            Resource {
                created_for: None,
                tags: json!({}),
                uses,
                settings: None,
            },
        );
    }
}

fn seeds() -> impl Iterator<Item = u64> {
    let first =
        std::env::var("CAPZ_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * WORLDS);
    first..first + WORLDS
}

#[test]
fn no_world_harms_another_or_leaves_anything_unnamed() {
    let half = |rest: u64| {
        let scripts = seeds()
            .filter(|seed| seed % 2 == rest)
            .map(|seed| (seed, Script::draw(seed)));
        Vec::from_iter(scripts.map(|(seed, script)| (run(&script, None), seed, script)))
    };
    let mut failures = std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        Vec::from_iter(half(0).into_iter().chain(odd.join().unwrap()))
    });
    failures.retain(|(faults, ..)| !faults.is_empty());
    if let Some((faults, seed, script)) = failures
        .iter()
        .min_by_key(|(.., script)| script.steps.len())
    {
        panic!(
            "{} worlds go wrong, and the shortest is {seed}: {faults:#?}\n{script:?}",
            failures.len()
        );
    }
}

#[test]
fn without_any_one_rule_some_world_goes_wrong() {
    for rule in [
        Rule::OursIsRecorded,
        Rule::ClusterIsNamespaceAndName,
        Rule::FoundIsNotOurs,
        Rule::OthersStaysOthers,
        Rule::ContainerIsListed,
        Rule::OnlyTheOwnerDeletes,
        Rule::RestraintWins,
        Rule::AbsenceIsConfirmed,
    ] {
        let first = seeds().find_map(|seed| {
            let script = Script::draw(seed);
            let fault = run(&script, Some(rule)).into_iter().next()?;
            run(&script, None).is_empty().then_some((seed, fault))
        });
        let (seed, fault) = first.unwrap_or_else(|| panic!("no world needs {rule:?}"));
        println!("without {rule:?}, in world {seed}: {fault}");
    }
}
