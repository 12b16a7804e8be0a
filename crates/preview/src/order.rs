//! Puts resources in an order in which they can be created.

use std::collections::HashMap;

use super::Planned;

/// Keeps the order of the input where dependencies allow, and drops those outside the preview.
pub(super) fn by_dependency(mut resources: Vec<Planned>) -> Vec<Planned> {
    resources.sort_by_key(|resource| resource.source);
    let position: HashMap<_, _> = resources
        .iter()
        .enumerate()
        .map(|(at, r)| (r.id.clone(), at))
        .collect();
    for resource in &mut resources {
        resource.depends_on.retain(|id| position.contains_key(id));
    }

    let mut waiting: Vec<_> = resources.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    for start in 0..waiting.len() {
        // A resource leaves `waiting` when it is first met, which also breaks cycles.
        let mut path = Vec::from_iter(waiting[start].take());
        while let Some(resource) = path.last() {
            match resource
                .depends_on
                .iter()
                .find_map(|id| waiting[position[id]].take())
            {
                Some(dependency) => path.push(dependency),
                None => ordered.extend(path.pop()),
            }
        }
    }
    ordered
}
