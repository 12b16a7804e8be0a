//! Progress on standard error: live on a terminal, and otherwise one plain line for each change.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use capz_sandbox::Event;
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::manifests::printable;

/// How many waiting objects a terminal shows at a time.
const LIVE_LINES: usize = 15;

pub(super) struct Screen {
    started: Instant,
    is_terminal: bool,
    bars: MultiProgress,
    downloads: Mutex<HashMap<&'static str, ProgressBar>>,
    waiting: Mutex<Vec<ProgressBar>>,
}

impl Screen {
    pub(super) fn new() -> Self {
        let bars = MultiProgress::new();
        Self {
            started: Instant::now(),
            is_terminal: io::stderr().is_terminal() && !bars.is_hidden(),
            bars,
            downloads: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    /// Prints a permanent line on standard error. A failed write is ignored, and does not stop the
    /// sandbox.
    pub(super) fn say(&self, line: &str) {
        let line = printable(line);
        let _ = self.bars.suspend(|| writeln!(io::stderr(), "{line}"));
    }

    /// Prints a result on standard output.
    pub(super) fn print(&self, line: &str) -> io::Result<()> {
        self.bars.suspend(|| writeln!(io::stdout(), "{line}"))
    }

    /// Prints a line with the time since the start.
    pub(super) fn note(&self, line: &str) {
        let seconds = self.started.elapsed().as_secs_f32();
        self.say(&format!("{seconds:>6.1}s  {line}"));
    }

    /// Prints a waiting state, except on a terminal, where the live list already shows it.
    pub(super) fn note_waiting(&self, line: &str) {
        if !self.is_terminal {
            self.note(line);
        }
    }

    /// Replaces the live list of what is not ready.
    pub(super) fn show_waiting(&self, mut lines: Vec<String>) {
        if !self.is_terminal {
            return;
        }
        if lines.len() > LIVE_LINES {
            let more = lines.split_off(LIVE_LINES - 1).len();
            lines.push(format!("and {more} more"));
        }
        let mut spinners = self.waiting.lock();
        // A bar that is dropped unfinished clears its line.
        spinners.resize_with(lines.len(), || self.bar("      {spinner}  {wide_msg}"));
        for (spinner, line) in spinners.iter().zip(lines) {
            spinner.set_message(printable(&line));
        }
    }

    pub(super) fn clear(&self) {
        self.waiting.lock().clear();
        self.downloads.lock().clear();
    }

    pub(super) fn report(&self, event: &Event) {
        match *event {
            Event::Downloading {
                package,
                received,
                total,
            } => {
                let mut downloads = self.downloads.lock();
                let bar = downloads.entry(package).or_insert_with(|| {
                    let size = HumanBytes(total);
                    self.note(&format!("Downloading {package} ({size}), once only"));
                    let bar =
                        self.bar("      {spinner}  [{bar:30}] {bytes}/{total_bytes} {wide_msg}");
                    bar.set_length(total);
                    bar.with_message(package)
                });
                bar.set_position(received);
            }
            Event::Downloaded { package } => {
                self.downloads.lock().remove(package);
                self.note(&format!("Verified and unpacked {package}"));
            }
            Event::Starting { part } => self.note(&format!("Starting {part}")),
            Event::ManagerRestarted { signal, pid } => {
                let cause = match signal {
                    Some(signal) => format!("was killed by signal {signal}"),
                    None => "was told to stop".to_owned(),
                };
                self.note(&format!(
                    "The manager {cause}; it runs again as process {pid}"
                ));
            }
        }
    }

    fn bar(&self, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template);
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::new_spinner().with_style(style.progress_chars("=> "));
        let bar = self.bars.add(spinner);
        bar.enable_steady_tick(Duration::from_millis(120));
        bar
    }
}

/// The start of a command that can be pasted into a shell.
pub(super) fn kubectl(kubeconfig: &Path) -> String {
    let file = quoted(&kubeconfig.to_string_lossy());
    format!("kubectl --kubeconfig {file}")
}

/// Quotes `text` as one shell word.
pub(super) fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_name_stays_one_word() {
        assert_eq!(kubectl(Path::new("/a/b")), "kubectl --kubeconfig /a/b");
        assert_eq!(quoted("it's $HOME"), r"'it'\''s $HOME'");
    }
}
