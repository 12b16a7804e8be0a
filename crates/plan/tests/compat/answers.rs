//! What `capz plan` concludes from AKS's answers, against the Azure CLI's recordings.

use std::collections::HashMap;

use capz_json::{list, text};
use capz_plan::kinds::aks::{OfferedVersions, listed_pools};
use serde_json::Value;

use super::reference;

/// A successful exchange, after its path and its query.
type Exchange = (String, String, Value);

/// The recordings of AKS, by name.
fn recordings() -> Vec<(String, Vec<Exchange>)> {
    let dates = reference("cli-recordings/dates.tsv");
    let names = dates.lines().filter_map(|line| line.split('\t').next());
    let read = |name: &str| {
        let lines = reference(&format!("cli-recordings/{name}"));
        let exchanges = lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).expect("an exchange"));
        let split = |exchange: Value| {
            let (path, query) = text(&exchange["url"]).split_once('?')?;
            Some((path.to_lowercase(), query.to_owned(), exchange))
        };
        let successful = exchanges.filter(|it| it["status"].as_u64() < Some(300));
        (name.to_owned(), successful.filter_map(split).collect())
    };
    names
        .filter(|name| name.starts_with("aks/"))
        .map(read)
        .collect()
}

#[test]
fn no_version_that_aks_accepted_is_refused() {
    let (mut creations, mut upgrades) = (0, 0);
    for (name, exchanges) in recordings() {
        let (mut offered, mut running) = (None, HashMap::new());
        for (path, _, exchange) in &exchanges {
            if path.ends_with("/kubernetesversions") {
                offered = Some(OfferedVersions::read(list(&exchange["response"]["values"])));
            }
            let wanted = text(&exchange["request"]["properties"]["kubernetesVersion"]);
            let from = running.get(path).copied();
            if let Some(offered) = offered.as_ref().filter(|_| {
                !wanted.is_empty() && !from.is_some_and(|it: &str| it.starts_with(wanted))
            }) {
                assert_eq!(
                    offered.check(wanted, from),
                    Ok(()),
                    "{name}: {from:?} to {wanted}"
                );
                assert!(offered.check("1.99", from).is_err(), "{name}");
                *if from.is_some() {
                    &mut upgrades
                } else {
                    &mut creations
                } += 1;
            }
            if let Some(version) =
                exchange["response"]["properties"]["currentKubernetesVersion"].as_str()
            {
                running.insert(path, version);
            }
        }
    }
    assert!(
        creations >= 15 && upgrades >= 1,
        "{creations} and {upgrades}"
    );
}

#[test]
fn a_pool_is_as_its_clusters_answer_lists_it() {
    let mut compared = 0;
    for (name, exchanges) in recordings() {
        let mut listed = HashMap::new();
        for (_, query, exchange) in exchanges {
            if exchange["method"] != "GET" {
                listed.clear();
            }
            let key = |it: &Value| (text(&it["id"]).to_lowercase(), query.clone());
            let answers = list(&exchange["response"]["value"])
                .iter()
                .chain([&exchange["response"]]);
            for answer in answers.filter(|it| it["properties"]["provisioningState"] == "Succeeded")
            {
                listed.extend(listed_pools(answer).map(|pool| (key(&pool), pool)));
                if let Some(pool) = listed.get(&key(answer)) {
                    assert_eq!(pool["properties"], answer["properties"], "{name}");
                    compared += 1;
                }
            }
        }
    }
    assert!(compared >= 20, "{compared}");
}
