//! An AKS cluster's answer stands in for those of its pools. Real Azure's must agree.

use std::collections::HashMap;

use capz_arm_types::ArmId;
use capz_json::{items, text};
use capz_plan::containment::{extract, is_whole_in_parent};
use capz_plan::converge::State;
use serde_json::Value;

use super::reference;

#[test]
fn a_recorded_pool_is_whole_in_its_clusters_answer() {
    let mut compared = 0;
    let files = reference("cli-recordings/dates.tsv");
    for file in files.lines().filter_map(|row| row.split('\t').next()) {
        // The settled answers since the last change, by ID and API version.
        let mut answers = HashMap::<(ArmId, String), Value>::new();
        for line in reference(&format!("cli-recordings/{file}")).lines() {
            let exchange: Value = serde_json::from_str(line).unwrap();
            if exchange["method"] != "GET" {
                answers.clear();
                continue;
            }
            let version = text(&exchange["url"]).split("api-version=").nth(1);
            let (version, answer) = (version.unwrap_or_default(), &exchange["response"]);
            for answer in items(&answer["value"]).chain([answer]) {
                if let (Ok(id), State::Succeeded) = (text(&answer["id"]).parse(), State::of(answer))
                {
                    answers.insert((id, version.to_owned()), answer.clone());
                }
            }
            for ((id, version), pool) in
                answers.iter().filter(|((id, _), _)| is_whole_in_parent(id))
            {
                let cluster = answers.get(&(id.parent().unwrap(), version.clone()));
                let part = cluster.and_then(|it| extract(id, it.clone()));
                if let Some(part) = part.filter(|it| State::of(it) == State::Succeeded) {
                    assert_eq!(&part, pool, "{file}");
                    compared += 1;
                }
            }
        }
    }
    assert!(compared >= 50, "{compared}");
}
