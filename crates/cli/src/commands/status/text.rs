//! The text output of `capz status`: causes first, then a table.

use capz_api::version::is_newer;
use capz_arm::ArmId;
use jiff::Timestamp;

use super::cause::Cause;
use super::health::{Nodes, State};
use super::tree::{Cluster, LastDrift, Node};
use crate::manifests::printable;
use crate::terminal::{Painter, Style};

/// The most causes to print. More would push the table off the screen.
const MAX_CAUSES: usize = 5;
/// The width when the output is not a terminal. The last column is truncated to fit, since the causes
/// above the table are printed in full.
const DEFAULT_WIDTH: usize = 160;
const MIN_DETAIL_WIDTH: usize = 20;

type Row = Vec<(Style, String)>;

pub(super) struct Renderer {
    pub(super) painter: Painter,
    pub(super) now: Timestamp,
    /// The terminal's width, if the output is one.
    pub(super) width: Option<usize>,
}

impl Renderer {
    pub(super) fn cluster(&self, cluster: &Cluster) -> Vec<String> {
        let mut lines = self.summary(cluster, MAX_CAUSES);
        let versions = cluster
            .version
            .as_ref()
            .zip(cluster.oldest_pool_version.as_ref());
        if let Some((own, oldest)) = versions.filter(|(own, oldest)| is_newer(own, oldest)) {
            lines.push(self.labelled(
                "skew:",
                &format!("the control plane runs {own}, and the oldest pool {oldest}"),
            ));
        }
        if let Some(LastDrift { time, id, fields }) = &cluster.last_drift {
            let (fields, age) = (fields.join(", "), self.age(Some(*time)));
            lines.push(self.labelled(
                "drift:",
                &format!("{fields} of {} was put back {age} ago", id.short_name()),
            ));
        }
        lines.push(String::new());
        let mut rows = vec![heading("NAME STATE AGE DETAIL")];
        self.branch(&cluster.tree, "", "", &mut rows);
        lines.extend(self.table(&rows));
        lines
    }

    pub(super) fn fleet(&self, clusters: &[Cluster], with_namespaces: bool) -> Vec<String> {
        let stuck = Vec::from_iter(clusters.iter().filter(|c| c.state == State::Stuck));
        let mut lines = Vec::new();
        for cluster in stuck.iter().take(MAX_CAUSES) {
            lines.extend(self.summary(cluster, 1));
            lines.push(String::new());
        }
        if stuck.len() > MAX_CAUSES {
            lines.push(format!("{} more are stuck.", stuck.len() - MAX_CAUSES));
            lines.push(String::new());
        }

        let mut rows = vec![heading(
            "NAMESPACE NAME STATE VERSION OLDEST-POOL NODES LAST-DRIFT AGE DETAIL",
        )];
        rows.extend(clusters.iter().map(|cluster| {
            let detail = cluster.causes.first().map(|cause| match cause.state {
                State::Stuck => format!("{}: {}", cause.object, cause.reason),
                _ => format!("{}: {}", cause.object, cause.problem),
            });
            let Nodes { ready, wanted } = cluster.nodes;
            vec![
                (Style::Plain, cluster.namespace.clone()),
                (Style::Plain, cluster.name.clone()),
                state(cluster.state),
                (Style::Plain, cluster.version.clone().unwrap_or_default()),
                (
                    Style::Plain,
                    cluster.oldest_pool_version.clone().unwrap_or_default(),
                ),
                (Style::Plain, format!("{ready}/{wanted}")),
                (
                    Style::Plain,
                    cluster
                        .last_drift
                        .as_ref()
                        .map_or("-".to_owned(), |it| self.age(Some(it.time))),
                ),
                (Style::Plain, self.age(cluster.tree.created)),
                (Style::Plain, detail.unwrap_or_default()),
            ]
        }));
        if !with_namespaces {
            rows.iter_mut().for_each(|row| drop(row.remove(0)));
        }
        lines.extend(self.table(&rows));
        lines
    }

    fn summary(&self, cluster: &Cluster, max_causes: usize) -> Vec<String> {
        let words = match cluster.state {
            State::Ready => "is ready",
            State::Unknown => "could be read only in part",
            State::Waiting => "is waiting",
            State::Deleting => "is being deleted",
            State::Working => "is waiting for Azure",
            State::Paused => "is paused",
            State::Stuck => "is stuck",
        };
        let title = format!("Cluster {}/{} {words}.", cluster.namespace, cluster.name);
        let mut lines = vec![self.painter.paint(state(cluster.state).0, &title)];
        let shown = cluster.causes.iter().take(max_causes);
        lines.extend(shown.flat_map(|cause| self.cause(cause)));
        let more = cluster.causes.len().saturating_sub(max_causes);
        lines.extend((more > 0).then(|| format!("  and {more} more")));
        lines
    }

    fn cause(&self, cause: &Cause) -> Vec<String> {
        let place = match cause.since {
            Some(_) => format!("{}, for {}", cause.object, self.age(cause.since)),
            None => cause.object.clone(),
        };
        let problem = match cause.state {
            State::Stuck => format!("{}: {}", cause.reason, cause.problem),
            _ => cause.problem.clone(),
        };
        let lines = [
            ("cause:", Some(problem)),
            ("where:", Some(place)),
            ("fix:", cause.remedy.clone()),
        ];
        Vec::from_iter(
            lines
                .into_iter()
                .filter_map(|(label, text)| Some(self.labelled(label, &text?))),
        )
    }

    fn labelled(&self, label: &str, text: &str) -> String {
        let label = self.painter.paint(Style::Bold, &format!("{label:6}"));
        format!("  {label} {}", printable(text))
    }

    /// `prefix` goes before the node's name, and `child_prefix` before those of its children.
    fn branch(&self, node: &Node, prefix: &str, child_prefix: &str, rows: &mut Vec<Row>) {
        rows.push(vec![
            (Style::Plain, format!("{prefix}{}/{}", node.kind, node.name)),
            state(node.health.state),
            (Style::Plain, self.age(node.created)),
            detail(node),
        ]);
        for (at, child) in node.children.iter().enumerate() {
            let is_last = at + 1 == node.children.len();
            let prefix = format!("{child_prefix}{}", if is_last { "└─" } else { "├─" });
            let child_prefix = format!("{child_prefix}{}", if is_last { "  " } else { "│ " });
            self.branch(child, &prefix, &child_prefix, rows);
        }
    }

    fn table(&self, rows: &[Row]) -> Vec<String> {
        let length = |text: &str| printable(text).chars().count();
        let padded = rows.first().map_or(0, |row| row.len() - 1);
        let widest = |column: usize| rows.iter().map(|row| length(&row[column].1)).max();
        let widths = Vec::from_iter((0..padded).map(|column| widest(column).unwrap_or(0) + 2));
        let used = widths.iter().sum::<usize>() + 1;
        let room = self.width.unwrap_or(DEFAULT_WIDTH).saturating_sub(used);
        let room = room.max(MIN_DETAIL_WIDTH);

        let line = |row: &Row| {
            let mut line = String::new();
            for (column, (style, text)) in row.iter().enumerate() {
                line += &match widths.get(column) {
                    Some(width) => {
                        self.painter.paint(*style, text) + &" ".repeat(width - length(text))
                    }
                    None if text.is_empty() => continue,
                    None if length(text) > room => {
                        let start: String = printable(text).chars().take(room - 1).collect();
                        self.painter.paint(*style, &format!("{start}…"))
                    }
                    None => self.painter.paint(*style, text),
                };
            }
            line.trim_end().to_owned()
        };
        rows.iter().map(line).collect()
    }

    /// An age as kubectl prints it, such as `5m`.
    fn age(&self, time: Option<Timestamp>) -> String {
        match time.map(|time| self.now.duration_since(time).as_secs().max(0)) {
            None => String::new(),
            Some(seconds @ ..120) => format!("{seconds}s"),
            Some(seconds @ ..7_200) => format!("{}m", seconds / 60),
            Some(seconds @ ..172_800) => format!("{}h", seconds / 3_600),
            Some(seconds) => format!("{}d", seconds / 86_400),
        }
    }
}

fn heading(names: &str) -> Row {
    let cell = |name: &str| (Style::Bold, name.to_owned());
    names.split(' ').map(cell).collect()
}

fn state(state: State) -> (Style, String) {
    let style = match state {
        State::Ready => Style::Green,
        State::Stuck => Style::Red,
        State::Unknown => Style::Faint,
        _ => Style::Yellow,
    };
    (style, format!("{state:?}"))
}

fn detail(node: &Node) -> (Style, String) {
    let health = &node.health;
    let resource = node.id.as_ref().map(ArmId::short_name);
    let operation = node.operation.zip(resource.as_ref());
    let text = match (health.state, operation, node.nodes) {
        (State::Stuck, Some((operation, _)), _) => {
            format!("{}; Azure is {operation} it again", health.reason)
        }
        (State::Stuck, ..) => format!("{}: {}", health.reason, health.message),
        (State::Paused, ..) => String::new(),
        (_, Some((operation, resource)), _) => {
            return (Style::Plain, format!("Azure is {operation} {resource}"));
        }
        (_, _, Some(Nodes { ready, wanted })) => format!("{ready} of {wanted} nodes ready"),
        // The row of an Azure resource without an object already shows this name.
        (State::Ready, ..) if health.message.is_empty() => resource
            .filter(|_| node.created.is_some())
            .unwrap_or_default(),
        _ if health.message.is_empty() => health.reason.clone(),
        _ => health.message.clone(),
    };
    match health.state {
        State::Stuck => (Style::Plain, text),
        _ => (Style::Faint, text),
    }
}
