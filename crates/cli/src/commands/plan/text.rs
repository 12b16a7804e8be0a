//! The text output of `capz plan`.

use capz_preview::{Action, Planned};

use super::report::{Report, content, notes, sign};
use crate::terminal::{Painter, Style, joined};

pub(super) fn render(report: &Report, painter: Painter) -> String {
    if report.plan.resources.is_empty() && report.plan.refusals.is_empty() {
        return "The manifests are valid, and produce no Azure resource that can be shown.\n"
            .into();
    }
    let mut lines = Vec::new();
    for resource in report.shown() {
        lines.extend(paragraph(report, resource, painter));
        lines.push(String::new());
    }
    let label = painter.paint(Style::Bold, "Plan:");
    lines.push(format!("{label} {}", report.summary()));
    let cautions = report.cautions().into_iter();
    lines.extend(cautions.map(|caution| painter.paint(Style::Red, &caution)));
    lines.extend(report.assumption().map(str::to_owned));
    joined(lines)
}

fn paragraph(report: &Report, resource: &Planned, painter: Painter) -> Vec<String> {
    let style = match resource.action {
        Action::Create => Style::Green,
        Action::Update | Action::Unknown => Style::Yellow,
        Action::Replace | Action::Delete => Style::Red,
        Action::None => Style::Bold,
    };
    let (sign, name) = (sign(resource.action), resource.id.name());
    let mut title = painter.paint(style, &format!("{sign} {} {name}", resource.arm_type));
    let notes = notes(resource).join("; ");
    if !notes.is_empty() {
        title += &painter.paint(Style::Plain, &format!(" ({notes})"));
    }

    let origin = match (report.origin(resource), &resource.api_version) {
        (origin, _) if resource.withdrawn => format!("# was from {origin}"),
        (origin, version) => format!("# from {origin}, with API version {version}"),
    };
    let comments = [format!("# {}", resource.id), origin].map(|text| (Style::Faint, text));
    let content = content(resource).into_iter();
    let content = content.map(|(sign, line)| match sign {
        ' ' => (Style::Plain, line),
        '+' => (Style::Green, format!("+ {line}")),
        '-' => (Style::Red, format!("- {line}")),
        _ => (Style::Yellow, format!("~ {line}")),
    });
    let lines = comments.into_iter().chain(content);
    let lines = lines.map(|(style, line)| format!("    {}", painter.paint(style, &line)));
    [title].into_iter().chain(lines).collect()
}
