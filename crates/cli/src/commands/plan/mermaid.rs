//! A plan as a diagram, in which an arrow leads from a resource to one that needs it.

use std::collections::HashMap;

use capz_preview::Planned;

use super::report::{Report, notes, sign};
use crate::terminal::joined;

/// The node style for each action. None has a fill, so that they suit light and dark pages.
const CLASSES: [&str; 6] = [
    "create stroke:#2da44e,stroke-width:2px",
    "update stroke:#bf8700,stroke-width:2px",
    "replace stroke:#cf222e,stroke-width:2px",
    "delete stroke:#cf222e,stroke-width:2px,stroke-dasharray:4",
    "unknown stroke:#bf8700,stroke-width:2px,stroke-dasharray:4",
    "none stroke:#8c959f",
];

pub(super) fn render(report: &Report) -> String {
    let resources = || report.plan.resources.iter().enumerate();
    let positions: HashMap<_, _> = resources().map(|(at, r)| (&r.id, at)).collect();
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(resources().map(|(at, resource)| node(at, resource)));
    for (at, resource) in resources() {
        let needed = resource.depends_on.iter().chain(&resource.deleted_with);
        let needed = needed.filter_map(|id| positions.get(id));
        lines.extend(needed.map(|from| format!("  r{from} --> r{at}")));
    }
    lines.extend(CLASSES.map(|class| format!("  classDef {class}")));
    lines.push(format!("  %% Plan: {}.", report.counts()));
    joined(lines)
}

fn node(at: usize, resource: &Planned) -> String {
    let title = format!("{} {}", sign(resource.action), resource.id.short_name());
    let label = [title].into_iter().chain(notes(resource));
    let label = Vec::from_iter(label.map(|line| escaped(&line))).join("<br>");
    let class = format!("{:?}", resource.action).to_lowercase();
    format!("  r{at}[\"{label}\"]:::{class}")
}

/// A label is read as Markdown and as HTML, so all but plain letters become entities.
fn escaped(text: &str) -> String {
    let letters = text.chars().enumerate().map(|(at, letter)| match letter {
        _ if letter.is_alphanumeric() => letter.to_string(),
        ' ' | '/' | '.' | ',' | '(' | ')' | '-' | '\'' if at > 0 => letter.to_string(),
        _ => format!("#{};", u32::from(letter)),
    });
    letters.collect()
}
