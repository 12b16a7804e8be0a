//! Counts the passes that a manager has finished over each object, from its log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::Setup;

const SYNC_PERIOD: SignedDuration = SignedDuration::from_millis(100);
const PASSES: usize = 3;
/// A later requeue, such as a token's renewal or the end of throttling, is not waited for.
const LONGEST_REQUEUE_SECONDS: f64 = 0.5;

/// Makes a manager compare with Azure every [`SYNC_PERIOD`], and log each pass.
pub(crate) fn enable(setup: &mut Setup) {
    let sync_period = format!("--sync-period={}ms", SYNC_PERIOD.as_millis());
    setup
        .flags
        .extend([sync_period, "--logging-format=json".to_owned()]);
    let usual = std::env::var("RUST_LOG").unwrap_or("warn,capz=info".to_owned());
    setup.env.push((
        "RUST_LOG",
        format!("{usual},capz_runtime::controller=trace"),
    ));
}

pub(crate) struct PassLog {
    file: BufReader<File>,
    /// The start of a line that the manager is still writing.
    line: Vec<u8>,
    namespace: String,
    /// The kind and name of each object that must be reconciled.
    expected: Vec<(String, String)>,
    /// By controller and object name.
    passes: BTreeMap<(String, String), Passes>,
}

#[derive(Default)]
struct Passes {
    count: usize,
    last_counted: Option<Timestamp>,
    /// Whether the latest pass asked for another one soon.
    is_requeued: bool,
}

impl PassLog {
    /// Skips what the log holds so far.
    pub(crate) fn from_end_of(path: &Path, namespace: &str) -> Self {
        let mut file = File::open(path).unwrap();
        file.seek(SeekFrom::End(0)).unwrap();
        Self {
            file: BufReader::new(file),
            line: Vec::new(),
            namespace: namespace.to_owned(),
            expected: Vec::new(),
            passes: BTreeMap::new(),
        }
    }

    pub(crate) fn expect(&mut self, kind: &str, name: &str) {
        self.expected.push((kind.to_owned(), name.to_owned()));
    }

    pub(crate) fn forget(&mut self, kind: &str, name: &str) {
        self.expected
            .retain(|object| object.0 != kind || object.1 != name);
    }

    /// The kind and name of an expected object that needs more passes.
    pub(crate) fn first_unfinished(&mut self) -> Option<(String, String)> {
        let mut expected = self.expected.clone().into_iter();
        expected.find(|(kind, name)| !self.is_finished(kind, name))
    }

    /// A new manager gives every object a first pass. One that is paused, externally managed or outside
    /// the watch filter is not requeued, so that pass is enough.
    pub(crate) fn is_finished(&mut self, kind: &str, name: &str) -> bool {
        while self.file.read_until(b'\n', &mut self.line).unwrap() > 0 && self.line.ends_with(b"\n")
        {
            let entry = serde_json::from_slice(&std::mem::take(&mut self.line));
            self.record(&entry.unwrap_or_default());
        }
        let passes = self.passes.get(&(kind.to_lowercase(), name.to_owned()));
        passes.is_some_and(|passes| passes.count >= PASSES || !passes.is_requeued)
    }

    fn record(&mut self, entry: &Value) {
        if entry["message"] != "pass finished" {
            return;
        }
        let [controller, object] =
            ["controller", "object"].map(|key| entry["span"][key].as_str().unwrap());
        let Some(name) = object.strip_prefix(&format!("{}/", self.namespace)) else {
            return;
        };
        let passes = self
            .passes
            .entry((controller.to_owned(), name.to_owned()))
            .or_default();
        let requeue = entry["requeue_seconds"].as_f64();
        passes.is_requeued = requeue.is_some_and(|seconds| seconds <= LONGEST_REQUEUE_SECONDS);
        // Within a sync period, a pass reuses Azure's last answer, so it does not count.
        let time: Timestamp = entry["timestamp"].as_str().unwrap().parse().unwrap();
        if passes
            .last_counted
            .is_none_or(|last| time.duration_since(last) >= SYNC_PERIOD)
        {
            passes.count += 1;
            passes.last_counted = Some(time);
        }
    }
}
