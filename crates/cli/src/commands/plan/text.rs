//! The text output of `capz plan`.

use capz_preview::{Action, Planned};

use super::report::{Report, content, notes, sign};
use crate::terminal::{Painter, Style, joined};

pub(super) fn render(report: &Report, painter: Painter) -> String {
    if report.plan.resources.is_empty()
        && report.plan.refusals.is_empty()
        && report.earlier.is_none()
    {
        return "The manifests are valid, and produce no Azure resource that can be shown.\n"
            .into();
    }
    let mut lines = Vec::new();
    for resource in report.shown() {
        lines.extend(paragraph(report, resource, painter));
        lines.push(String::new());
    }
    let label = painter.paint(Style::Bold, "Plan:");
    let (headline, rest) = report.summary();
    lines.push(format!(
        "{label} {}",
        painter.paint(Style::Plain, &headline)
    ));
    let style = |is_urgent| if is_urgent { Style::Red } else { Style::Plain };
    lines.extend(
        rest.iter()
            .map(|(is_urgent, line)| painter.paint(style(*is_urgent), line)),
    );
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
        (origin, _) if resource.added_by_hand => format!("# beside {origin}"),
        (origin, version) if version.is_empty() => format!("# from {origin}"),
        (origin, version) => format!("# from {origin}, with API version {version}"),
    };
    let id = (!resource.is_placeholder).then(|| format!("# {}", resource.id));
    let comments = id
        .into_iter()
        .chain([origin])
        .map(|text| (Style::Faint, text));
    let content = content(resource).into_iter();
    let content = content.map(|(sign, line)| match sign {
        ' ' => (Style::Plain, line),
        '+' => (Style::Green, format!("+ {line}")),
        '-' => (Style::Red, format!("- {line}")),
        _ => (Style::Yellow, format!("~ {line}")),
    });
    let lines = comments.chain(content);
    let lines = lines.map(|(style, line)| format!("    {}", painter.paint(style, &line)));
    [title].into_iter().chain(lines).collect()
}
