//! Upstream's flags that have no effect here. A patched Deployment must still start, so they are
//! accepted, and each one that was given is logged.

use clap::{Arg, ArgMatches, Command};

const NO_TIMERS: &str = "work is started by events, and no pass waits for Azure";
const STANDARD_ERROR: &str = "logs go to standard error; see --v and --logging-format";
const IGNORED: [(&str, &str); 20] = [
    ("api-call-timeout", NO_TIMERS),
    ("debouncing-timer", NO_TIMERS),
    ("reconcile-timeout", NO_TIMERS),
    ("reconciler-requeue", NO_TIMERS),
    ("service-reconcile-timeout", NO_TIMERS),
    (
        "bootstrap-config-gvk",
        "bootstrap Secrets are watched, whatever made them",
    ),
    ("profiler-address", "there is no built-in profiler"),
    ("add_dir_header", STANDARD_ERROR),
    ("alsologtostderr", STANDARD_ERROR),
    ("log-flush-frequency", STANDARD_ERROR),
    ("log_backtrace_at", STANDARD_ERROR),
    ("log_dir", STANDARD_ERROR),
    ("log_file", STANDARD_ERROR),
    ("log_file_max_size", STANDARD_ERROR),
    ("logtostderr", STANDARD_ERROR),
    ("one_output", STANDARD_ERROR),
    ("skip_headers", STANDARD_ERROR),
    ("skip_log_headers", STANDARD_ERROR),
    ("stderrthreshold", STANDARD_ERROR),
    ("vmodule", STANDARD_ERROR),
];

/// The flags that were given, each with the reason why it has no effect.
pub(super) struct Args(Vec<(&'static str, &'static str)>);

impl Args {
    pub(super) fn warn(&self) {
        for (name, reason) in &self.0 {
            tracing::warn!("--{name} has no effect: {reason}");
        }
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        command.args(IGNORED.map(|(name, _)| Arg::new(name).long(name).num_args(0..=1).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = IGNORED.to_vec();
        given.retain(|(name, _)| matches.contains_id(name));
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
