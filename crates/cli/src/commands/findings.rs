//! The findings of `capz preflight` and `capz hand-back`, as text.

use capz_provider::Finding;

use crate::manifests::printable;

pub(super) fn lines(findings: &[Finding]) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in findings {
        let level = if finding.blocks { "error" } else { "warning" };
        lines.push(format!("{level}: {}", printable(&finding.subject)));
        lines.push(format!("  {}", printable(&finding.message)));
    }
    lines
}
