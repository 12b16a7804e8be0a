//! Gives a recording other names, another subscription and other regions, in requests and answers
//! alike, so that the simulator cannot pass by knowing it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::recording::{Recording, each_string};

const OTHER_REGIONS: [&str; 6] = [
    "eastus",
    "northeurope",
    "japaneast",
    "uksouth",
    "brazilsouth",
    "canadacentral",
];
/// Azure gives these names a meaning, or has them as values.
const FIXED_NAMES: [&str; 6] = [
    "default",
    "system",
    "spot",
    "azurebastionsubnet",
    "gatewaysubnet",
    "aksmanagedautoupgradeschedule",
];

pub(crate) fn randomise(recording: &mut Recording, random: &mut Rng) {
    let mut regions = OTHER_REGIONS;
    random.shuffle(&mut regions);
    let answers = recording.lines.iter().map(|line| &line.response);
    let recorded = answers
        .filter_map(|body| body["location"].as_str())
        .map(str::to_lowercase);
    let recorded = BTreeSet::from_iter(recorded.filter(|region| region != "global"));
    let mut names = BTreeMap::from_iter(recorded.into_iter().zip(regions.map(str::to_owned)));
    for line in recording
        .lines
        .iter()
        .filter(|line| ["PUT", "PATCH"].contains(&line.method.as_str()))
    {
        let segments: Vec<_> = line.path().split('/').skip(1).collect();
        for pair in segments.chunks(2).filter(|pair| pair[0] != "providers") {
            let name = pair[1].to_lowercase();
            // A short number names an instance, and would match any count or zone.
            if !FIXED_NAMES.contains(&name.as_str()) && name.parse::<u8>().is_err() {
                names
                    .entry(name)
                    .or_insert_with_key(|name| scramble(name, random));
            }
        }
    }
    rename(recording, &names);
    recording.original_names = names.into_keys().collect();
}

/// Replaces whole strings and whole segments of IDs. The keys of `names` are in lower case.
pub(crate) fn rename(recording: &mut Recording, names: &BTreeMap<String, String>) {
    let rename = |text: &mut String| {
        let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        let segments = path
            .split('/')
            .map(|segment| match names.get(&segment.to_lowercase()) {
                Some(name)
                    if !segment.contains(char::is_lowercase)
                        && segment.contains(char::is_uppercase) =>
                {
                    name.to_uppercase()
                }
                Some(name) => name.clone(),
                // AKS names a node resource group after the group, the cluster and the region.
                None if segment.starts_with("MC_") => {
                    let renamed = segment
                        .split('_')
                        .map(|part| names.get(part).map_or(part, String::as_str));
                    Vec::from_iter(renamed).join("_")
                }
                None => segment.to_owned(),
            });
        // A filter holds an encoded ID in quotes.
        let in_query = query.split("%2F").map(|segment| {
            let bare = segment.trim_end_matches("%27");
            let name = names.get(&bare.to_lowercase());
            name.map_or(segment.to_owned(), |name| segment.replace(bare, name))
        });
        *text = Vec::from_iter(segments).join("/") + &Vec::from_iter(in_query).join("%2F");
    };
    for line in &mut recording.lines {
        line.headers
            .values_mut()
            .chain([&mut line.url])
            .for_each(rename);
        each_string(&mut line.request, &rename);
        each_string(&mut line.response, &rename);
    }
}

/// Keeps the pattern, so that a GUID stays one and a name stays valid for its type.
fn scramble(name: &str, random: &mut Rng) -> String {
    let replace = |c: char| match c {
        '0'..='9' => random.digit(10),
        'a'..='f' => random.char('a'..='f'),
        'g'..='z' => random.char('g'..='z'),
        other => other,
    };
    name.chars().map(replace).collect()
}
