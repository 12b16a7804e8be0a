//! The report of a run, in Markdown.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use super::checks::{self, Kind, Results, Verdict};
use super::trial::Setting;
use crate::commands::plan::markdown::escaped;
use crate::terminal::joined;

pub(super) struct Report<'a> {
    pub(super) setting: &'a Setting,
    pub(super) results: &'a Results,
    /// `None` for the simulator.
    pub(super) endpoint: Option<&'a str>,
    pub(super) started: Timestamp,
    pub(super) recording: &'a Path,
}

impl Report<'_> {
    pub(super) fn markdown(&self) -> String {
        let Setting {
            group,
            location,
            size,
            versions: [from, to, _],
            ..
        } = self.setting;
        let failed = Vec::from_iter(self.results.failed().map(|it| it.name)).join(", ");
        let verdict = match self.results.have_passed() {
            true => "passed".to_owned(),
            false if failed.is_empty() => "was interrupted".to_owned(),
            false => format!("FAILED: {failed}"),
        };
        let took =
            SignedDuration::from_secs(Timestamp::now().duration_since(self.started).as_secs());
        let facts = [
            (
                "Azure",
                self.endpoint
                    .unwrap_or("The simulator, which proves nothing about Azure")
                    .to_owned(),
            ),
            ("Subscription", group.subscription().to_owned()),
            ("Resource group", format!("{} in {location}", group.name())),
            ("Machines", format!("{size}; Kubernetes {from}, then {to}")),
            ("Time", format!("{:.0}, for {took:#}", self.started)),
            ("Recording", self.recording.display().to_string()),
        ];
        let mut lines = vec![format!(
            "# Acceptance test of capz-rs {} {verdict}\n",
            env!("CARGO_PKG_VERSION")
        )];
        lines.extend(facts.map(|(name, value)| format!("- {name}: {}", escaped(&value))));
        for (kind, title, meaning) in [
            (
                Kind::Step,
                "Steps",
                "A step passes if the writes are those that its plan showed, Azure returns what was sent, and a further pass writes nothing.",
            ),
            (
                Kind::ReliedOn,
                "What the manager relies on",
                "No recording of real Azure had settled these.",
            ),
            (
                Kind::Harmless,
                "Where the simulator takes the harder case",
                "The manager works whether these hold or not.",
            ),
        ] {
            lines.push(format!("\n## {title}\n\n{meaning}\n\n| Check | Result | What it checks | Seen |\n|---|---|---|---|"));
            for check in checks::ALL.iter().filter(|it| it.kind == kind) {
                let (verdict, seen) = match self.results.of(check) {
                    Some((verdict, seen)) => (Verdict::as_str(verdict), escaped(seen)),
                    None => ("not reached", String::new()),
                };
                lines.push(format!(
                    "| {} | {verdict} | {} | {seen} |",
                    check.name, check.claim
                ));
            }
        }
        lines.push("\n## Not tested\n\nNo node joins a cluster, and no Kubernetes controller runs. These assumptions are never tried:\n\n| Assumption | Why not |\n|---|---|".to_owned());
        lines.extend(checks::NEVER_TRIED.map(|(what, why)| format!("| {what} | {why} |")));
        joined(lines)
    }
}
