//! The text output of `capz cloud-provider check`.

use capz_addons::check::{Edit, Report, Step, Verdict};

use crate::terminal::{Painter, Style, joined};

const WIDTH: usize = 110;

pub(super) fn of(reports: &[Report], painter: Painter) -> String {
    let each = reports.iter().map(|report| joined(lines(report, painter)));
    Vec::from_iter(each).join("\n")
}

fn lines(report: &Report, painter: Painter) -> Vec<String> {
    let (style, verdict) = match report.verdict {
        Verdict::Safe => (Style::Green, "safe"),
        Verdict::Unsafe => (Style::Red, "unsafe"),
        Verdict::Unknown => (Style::Yellow, "unknown"),
    };
    let from = report.from.map_or(String::new(), |from| format!("{from} "));
    let (namespace, name, to) = (&report.namespace, &report.cluster, &report.to);
    let heading = format!("Cluster {namespace}/{name}, {from}to {to}:");
    let mut lines =
        vec![painter.paint(Style::Bold, &heading) + " " + &painter.paint(style, verdict)];

    let breaks = report.breaks.iter().flat_map(|found| {
        [
            format!("- At {}, {}.", found.version, found.message),
            format!("  See {}.", found.objects.join(", ")),
        ]
    });
    let listed = |texts: &[String]| Vec::from_iter(texts.iter().map(|text| format!("- {text}")));
    let steps = (1..).zip(&report.steps).flat_map(step_lines);
    for (title, body) in [
        ("What would break", breaks.collect()),
        ("What is unknown", listed(&report.unknown)),
        ("Warnings", listed(&report.warnings)),
        ("Steps", steps.collect()),
    ] {
        if !body.is_empty() {
            lines.extend([String::new(), painter.paint(Style::Bold, title)]);
            let body = body.iter().flat_map(|line| wrapped(line));
            lines.extend(body.map(|line| painter.paint(Style::Plain, &format!("  {line}"))));
        }
    }
    lines
}

/// Wraps a line, and indents the continuation lines to its first word.
fn wrapped(line: &str) -> Vec<String> {
    let (lead, text) = line.split_at(line.len() - line.trim_start_matches([' ', '-']).len());
    let (mut lines, mut line) = (Vec::new(), lead.to_owned());
    for word in text.split(' ') {
        if line.len() > lead.len() && line.len() + word.len() >= WIDTH {
            lines.push(std::mem::replace(&mut line, " ".repeat(lead.len())));
        } else if line.len() > lead.len() {
            line.push(' ');
        }
        line.push_str(word);
    }
    lines.push(line);
    lines
}

fn step_lines((number, step): (usize, &Step)) -> Vec<String> {
    let edits = step.edits.iter().flat_map(edit_lines);
    let details = edits.chain([step.then.clone()]);
    let mut lines = vec![format!("{number}. {}", step.title)];
    lines.extend(details.map(|line| format!("   {line}")));
    lines
}

fn edit_lines(edit: &Edit) -> Vec<String> {
    let mut lines = vec![format!("In {} {}:", edit.kind, edit.name)];
    for changes in edit.changes.chunk_by(|one, next| one.field == next.field) {
        lines.push(format!("  {}", changes[0].field));
        lines.extend(changes.iter().map(|change| match &change.value {
            Some(value) => format!("    set {}: {value}", change.name),
            None => format!("    remove {}", change.name),
        }));
    }
    lines
}
