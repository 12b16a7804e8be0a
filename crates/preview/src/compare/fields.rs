//! Turns the engine's differences into changes to show, with secrets masked.

use capz_plan::converge::Difference;

use crate::Change;

/// With a journal, a difference that is no edit is known to be drift.
pub(super) fn changes(differences: Vec<Difference>, has_journal: bool) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    for difference in differences {
        let (before, after) = difference.masked();
        let change = Change {
            drift: has_journal && !difference.edited,
            field: difference.path,
            before,
            after,
        };
        // A list that is replaced whole is shown once, without the removals of its items.
        let covers_it = |shown: &Change| {
            let rest = change.field.strip_prefix(&shown.field);
            rest.is_some_and(|rest| rest.starts_with('.'))
        };
        if !changes.iter().any(covers_it) {
            changes.push(change);
        }
    }
    changes.sort_by(|a, b| a.field.cmp(&b.field));
    changes
}
