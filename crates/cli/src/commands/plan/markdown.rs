//! Renders a plan as a pull request comment: the summary first, and the fields in a collapsed section.
//!
//! Like changes of several clusters are folded into one, the worst come first, and what does not fit is
//! counted.

use std::collections::HashMap;

use capz_preview::Planned;

use super::report::{Report, content, notes, sign};
use super::summary::{listed, without_name};
use crate::manifests::{Problem, printable};
use crate::terminal::joined;

/// GitHub takes a comment of 65,536 characters. The rest is left to whoever posts it.
const MAX_BYTES: usize = 59_000;
/// The most bytes of the summary, the refusals or the warnings, and of the table. The fields get the rest.
const LIST_BYTES: usize = 6_000;
const TABLE_BYTES: usize = 20_000;
/// Where a line or a cell is cut.
const MAX_CHARACTERS: usize = 500;

/// Resources to which the same happens. The first stands for all.
type Alike<'a> = Vec<&'a Planned>;

pub(super) fn render(report: &Report) -> String {
    let (headline, rest) = report.summary();
    let summary = rest.iter().map(|(is_urgent, line)| match is_urgent {
        true => format!("**{}**\n", escaped(line)),
        false => format!("{}\n", escaped(line)),
    });
    let mut head = vec![format!("### Plan: {}\n", escaped(&headline))];
    head.extend(fitted(summary.collect(), LIST_BYTES));
    head.push(joined(fitted(list(&report.plan.refusals, &[]), LIST_BYTES)));

    let groups = folded(report);
    if !groups.is_empty() {
        let rows = groups.iter().map(|alike| row(report, alike));
        let header = "| Action | Resource | Cluster | Note | From |\n|---|---|---|---|---|\n";
        head.push(header.to_owned() + &joined(fitted(rows.collect(), TABLE_BYTES)));
    }
    let mut tail = Vec::new();
    let warnings = list(&report.plan.warnings, &report.unchecked);
    if !warnings.is_empty() {
        tail.extend([
            "Warnings:\n".to_owned(),
            joined(fitted(warnings, LIST_BYTES)),
        ]);
    }
    tail.extend(report.assumption().map(|it| format!("{it}\n")));

    let used: usize = head.iter().chain(&tail).map(|it| it.len() + 1).sum();
    let fields = Vec::from_iter(groups.iter().flat_map(|alike| fields(alike)));
    if !fields.is_empty() {
        // Each line starts with a sign or a name, so none can end the fence.
        let fields = joined(fitted(fields, MAX_BYTES.saturating_sub(used)));
        head.push(format!(
            "<details><summary>Fields</summary>\n\n```diff\n{fields}```\n\n</details>\n"
        ));
    }
    head.append(&mut tail);
    head.retain(|block| !block.is_empty());
    head.join("\n")
}

/// Groups `items` by `key`, in the order in which each key first appears.
fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut positions) = (Vec::new(), HashMap::new());
    for item in items {
        let at = *positions.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(item);
    }
    groups
}

fn folded<'a>(report: &'a Report) -> Vec<Alike<'a>> {
    let mut groups = grouped(report.shown(), |resource| {
        let (action, name) = (resource.action, resource.id.short_name());
        let text = format!(
            "{action:?} {name} {:?} {:?}",
            notes(resource),
            content(resource)
        );
        (
            resource.cluster.is_some(),
            without_name(&text, resource.cluster.as_deref()),
        )
    });
    groups.sort_by_key(|alike| alike[0].effects().next().map_or(u8::MAX, |it| it as u8));
    groups
}

/// The first resource's `text`, in words that hold for all.
fn of_all(alike: &[&Planned], text: &str) -> String {
    without_name(
        text,
        alike[0].cluster.as_deref().filter(|_| alike.len() > 1),
    )
}

fn row(report: &Report, alike: &[&Planned]) -> String {
    let first = alike[0];
    let more = (alike.len() > 1).then(|| format!(", and {} more", alike.len() - 1));
    let cells = [
        format!("{:?}", first.action).to_lowercase(),
        of_all(alike, &first.id.short_name()),
        listed(alike.iter().filter_map(|it| it.cluster.as_ref())),
        of_all(alike, &notes(first).join("; ")),
        report.origin(first) + &more.unwrap_or_default(),
    ];
    format!("| {} |", cells.map(|cell| escaped(&cell)).join(" | "))
}

fn fields(alike: &[&Planned]) -> Vec<String> {
    let first = alike[0];
    let content = content(first).into_iter().map(|(sign, line)| {
        // Use the prefixes that diff highlighters recognise.
        let sign = match sign {
            ' ' => '+',
            '~' => '!',
            other => other,
        };
        format!("{sign}   {}", shortened(&of_all(alike, &line)))
    });
    let mut lines: Vec<_> = content.collect();
    if !lines.is_empty() {
        let place = match (alike.len(), &first.cluster) {
            (1, Some(cluster)) => format!(" of {cluster}"),
            (1, None) => String::new(),
            (count, _) => format!(", {count} times"),
        };
        let name = of_all(alike, &first.id.short_name());
        lines.insert(
            0,
            shortened(&format!("@@ {} {name}{place} @@", sign(first.action))),
        );
    }
    lines
}

/// One item for each fault, however many objects have it.
fn list(problems: &[Problem], others: &[String]) -> Vec<String> {
    let alike = grouped(problems.iter(), |it| {
        [&it.fault.field, &it.fault.problem, &it.fault.remedy]
    });
    let items = alike.iter().map(|all| match all.len() {
        1 => all[0].to_string(),
        count => format!("{} (and {} more like it)", all[0], count - 1),
    });
    Vec::from_iter(
        items
            .chain(others.iter().cloned())
            .map(|item| format!("- {}", escaped(&item))),
    )
}

/// As many of `lines` as fit in `bytes`, and a line that counts the rest.
fn fitted(mut lines: Vec<String>, bytes: usize) -> Vec<String> {
    let mut used = 0;
    let fitting = lines.iter().take_while(|line| {
        used += line.len() + 1;
        used <= bytes
    });
    let fitting = fitting.count();
    let cut = lines.split_off(fitting).len();
    lines.extend((cut > 0).then(|| format!("\n… and {cut} more lines, which `-o text` shows.")));
    lines
}

fn shortened(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Escapes text from a manifest, so that it cannot become markup or an @-mention.
pub(crate) fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for letter in shortened(text).chars() {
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
