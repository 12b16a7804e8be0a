//! The order in which resources are created.

use std::collections::HashMap;

use capz_arm_types::ArmId;

/// Sorts `nodes` so that each comes after those that it depends on, and otherwise keeps their order.
/// `edges` gives the ID of a node and the IDs that it depends on.
pub fn by_dependency<T>(nodes: Vec<T>, edges: impl Fn(&T) -> (&ArmId, &[ArmId])) -> Vec<T> {
    let positions: HashMap<_, _> = nodes
        .iter()
        .enumerate()
        .map(|(at, node)| (edges(node).0.clone(), at))
        .collect();
    let mut waiting = Vec::from_iter(nodes.into_iter().map(Some));
    let mut ordered = Vec::new();
    for start in 0..waiting.len() {
        // A node leaves `waiting` when it is first visited, which also breaks cycles.
        let mut path = Vec::from_iter(waiting[start].take());
        while let Some(node) = path.last() {
            match edges(node)
                .1
                .iter()
                .find_map(|id| waiting[*positions.get(id)?].take())
            {
                Some(dependency) => path.push(dependency),
                None => ordered.extend(path.pop()),
            }
        }
    }
    ordered
}

pub fn waiting_for(id: &ArmId) -> String {
    format!("waiting for {}", id.short_name())
}
