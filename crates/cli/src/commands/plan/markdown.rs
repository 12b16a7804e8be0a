//! Renders a plan as a pull request comment: the summary first, and the fields in a collapsed section.

use capz_preview::Planned;

use super::report::{Report, content, notes, sign};
use crate::manifests::printable;
use crate::terminal::joined;

pub(super) fn render(report: &Report) -> String {
    let mut blocks = vec![vec![format!("### Plan: {}", report.summary())]];
    let cautions = report.cautions().into_iter();
    blocks.extend(cautions.map(|caution| vec![format!("**{}**", escaped(&caution))]));
    blocks.push(list(report.refusals()));

    let shown: Vec<_> = report.shown().collect();
    if !shown.is_empty() {
        let head = [
            "| Action | Resource | Group | Note | From |",
            "|---|---|---|---|---|",
        ];
        let rows = shown.iter().map(|resource| row(report, resource));
        blocks.push(head.map(str::to_owned).into_iter().chain(rows).collect());
    }
    let fields: Vec<_> = shown.into_iter().flat_map(fields).collect();
    if !fields.is_empty() {
        // Each line starts with a sign or a name, so none can end the fence.
        let open = ["<details><summary>Fields</summary>", "", "```diff"].map(str::to_owned);
        let close = ["```", "", "</details>"].map(str::to_owned);
        blocks.push([&open[..], &fields, &close].concat());
    }
    let warnings = report.warnings();
    if !warnings.is_empty() {
        blocks.extend([vec!["Warnings:".to_owned()], list(warnings)]);
    }
    blocks.push(Vec::from_iter(report.assumption().map(str::to_owned)));
    blocks.retain(|block| !block.is_empty());
    Vec::from_iter(blocks.into_iter().map(joined)).join("\n")
}

fn row(report: &Report, resource: &Planned) -> String {
    let cells = [
        format!("{:?}", resource.action).to_lowercase(),
        resource.id.short_name(),
        resource.id.resource_group().unwrap_or_default().to_owned(),
        notes(resource).join("; "),
        report.origin(resource),
    ];
    format!("| {} |", cells.map(|cell| escaped(&cell)).join(" | "))
}

fn fields(resource: &Planned) -> Vec<String> {
    let content = content(resource).into_iter().map(|(sign, line)| {
        // Use the prefixes that diff highlighters recognise.
        let sign = match sign {
            ' ' => '+',
            '~' => '!',
            other => other,
        };
        format!("{sign}   {}", printable(&line))
    });
    let mut lines: Vec<_> = content.collect();
    if !lines.is_empty() {
        let (sign, name) = (sign(resource.action), resource.id.short_name());
        lines.insert(0, printable(&format!("@@ {sign} {name} @@")));
    }
    lines
}

fn list(items: Vec<String>) -> Vec<String> {
    let items = items.iter().map(|item| format!("- {}", escaped(item)));
    items.collect()
}

/// Escapes text from a manifest, so that it cannot become markup or an @-mention.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for letter in printable(text).chars() {
        match letter {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' => {
                safe.extend(['\\', letter])
            }
            '@' => safe.push_str("@&#8203;"),
            _ => safe.push(letter),
        }
    }
    safe
}
