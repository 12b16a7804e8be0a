//! The flags of leader election.

use std::time::Duration;

use anyhow::ensure;
use capz_runtime::leader::{Election, Timing};

use super::args::period;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Leader election")]
pub(super) struct Args {
    /// Run the controllers only while holding a Lease; every replica serves the webhooks
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,

    /// The Lease, as NAME or NAMESPACE/NAME; managers that split a fleet need one each
    #[arg(long, value_name = "NAME", default_value = capz_provider::install::LEASE)]
    leader_election_id: String,

    /// The Lease's namespace [default: the manager's own]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    /// How long the others wait for a leader that has stopped renewing
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,

    /// How long a leader keeps running when it cannot renew
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,

    /// The pause between two tries
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
}

impl Args {
    pub(super) fn lease_name(&self) -> &str {
        let id = &self.leader_election_id;
        id.split_once('/').map_or(id, |(_, name)| name)
    }

    /// The Lease's namespace and name.
    fn lease<'a>(&'a self, own_namespace: &'a str) -> anyhow::Result<[&'a str; 2]> {
        let id = &self.leader_election_id;
        let in_id = id.split_once('/').map(|(namespace, _)| namespace);
        let in_flag = (self.leader_election_namespace.as_deref()).filter(|name| !name.is_empty());
        ensure!(
            in_id.zip(in_flag).is_none_or(|(one, other)| one == other),
            "--leader-election-id and --leader-election-namespace name different namespaces; give only one"
        );
        let namespace = in_id.or(in_flag).unwrap_or(own_namespace);
        let lease = [namespace, self.lease_name()];
        ensure!(
            lease.into_iter().all(crate::kubeconfig::is_name),
            "--leader-election-namespace and --leader-election-id must be names; use lower-case letters, digits and -"
        );
        Ok(lease)
    }

    /// Validates the flags, and returns this replica's election. `None` without `--leader-elect`.
    pub(super) fn candidate(
        &self,
        client: &kube::Client,
        own_namespace: &str,
    ) -> anyhow::Result<Option<Election>> {
        let timing = Timing {
            lease: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry: self.leader_elect_retry_period,
        };
        ensure!(
            timing.lease > timing.renew_deadline && timing.renew_deadline > timing.retry,
            "--leader-elect-renew-deadline must be shorter than --leader-elect-lease-duration, and longer than --leader-elect-retry-period"
        );
        let [namespace, name] = self.lease(own_namespace)?;
        let election = || Election::new(client.clone(), namespace, name, timing);
        Ok(self.leader_elect.then(election))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    fn lease(flags: &[&str]) -> Result<String, String> {
        let command = Args::augment_args(Command::new("manager").no_binary_name(true));
        let args = Args::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        let lease = args.lease("own").map(|parts| parts.join("/"));
        lease.map_err(|error| error.to_string())
    }

    #[test]
    fn the_id_may_name_the_namespace_as_cluster_api_operator_does() {
        let (plain, whole) = ("--leader-election-id=a", "--leader-election-id=ns/a");
        assert_eq!(lease(&[plain]).unwrap(), "own/a");
        assert_eq!(lease(&[whole]).unwrap(), "ns/a");
        let other = "--leader-election-namespace=other";
        assert_eq!(lease(&[plain, other]).unwrap(), "other/a");
        assert!(lease(&[whole, other]).unwrap_err().contains("different"));
        let nested = lease(&["--leader-election-id=ns/a/b"]);
        assert!(nested.unwrap_err().contains("must be names"));
    }
}
