//! Feeds the client the responses that real Azure gave, and checks where it ends up.
//!
//! The expected result comes from the client that made the recording, Microsoft's Go SDK: ours must
//! poll exactly the same URLs, as often, and stop where it stopped.

#![expect(clippy::unwrap_used, reason = "test code")]

#[path = "../support/mock.rs"]
mod mock;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use capz_arm::{ArmId, Class, Client, Cloud, Error, Operation, Progress};
use mock::{MockAzure, Reply};
use serde::Deserialize;
use serde_json::Value;

const ARM: &str = "https://management.azure.com";

#[derive(Deserialize)]
struct Recorded {
    method: String,
    url: String,
    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    request: Value,
    #[serde(default)]
    response: Value,
    repeat: Option<usize>,
}

impl Recorded {
    fn reply(&self) -> Reply {
        let body = if self.response.is_null() {
            String::new()
        } else {
            self.response.to_string()
        };
        self.headers
            .iter()
            .fold(Reply::new(self.status, body), |reply, (name, value)| {
                reply.header(name, value)
            })
    }

    fn retry_after(&self) -> Option<Duration> {
        self.headers
            .get("retry-after")
            .map(|seconds| Duration::from_secs(seconds.parse().unwrap()))
    }

    /// The later exchanges at an address that this response named.
    fn polls<'a>(&self, recording: &'a [Self], at: usize) -> Vec<(usize, &'a Self)> {
        let links = ["azure-asyncoperation", "location"]
            .map(|name| self.headers.get(name)?.strip_prefix(ARM));
        let later = recording.iter().enumerate().skip(at + 1);
        later
            .filter(|(_, exchange)| links.contains(&Some(&exchange.url)))
            .collect()
    }
}

#[derive(Debug, Default)]
struct Tally {
    recordings: usize,
    exchanges: usize,
    operations: usize,
    polls: usize,
    immediate_changes: usize,
    refusals: usize,
    reads_and_actions: usize,
}

struct Replay {
    mock: Arc<MockAzure>,
    client: Client,
    /// Resumes the operations, knowing only their stored form.
    successor: Client,
    tally: Tally,
}

impl Replay {
    async fn recording(&mut self, name: &str, recording: &[Recorded]) {
        let mut polled = Vec::new();
        for (at, exchange) in recording.iter().enumerate() {
            if polled.contains(&at) {
                continue;
            }
            let place = format!("{name}:{}", at + 1);
            let outcome = self.send(exchange, &place).await;
            let (lines, polls): (Vec<usize>, Vec<&Recorded>) =
                exchange.polls(recording, at).into_iter().unzip();
            polled.extend(lines);
            match outcome {
                Ok(Some(progress)) => self.follow(progress, exchange, &polls, &place).await,
                Ok(None) => self.tally.reads_and_actions += 1,
                Err(error) => self.check_refusal(&error, exchange, &place),
            }
        }
        self.tally.recordings += 1;
        self.tally.exchanges += recording.len();
    }

    /// Makes the recorded call. A change gives its progress.
    async fn send(&self, exchange: &Recorded, place: &str) -> Result<Option<Progress>, Error> {
        let (path, version) = exchange.url.split_once("?api-version=").expect(place);
        let id = |path| ArmId::parse(path).expect(place);
        self.mock.arm.push(exchange.reply());
        let outcome = match exchange.method.as_str() {
            "PUT" => self
                .client
                .put(&id(path), version, &exchange.request, None)
                .await
                .map(Some),
            "DELETE" => self.client.delete(&id(path), version).await.map(Some),
            "GET" => self.client.get(&id(path), version).await.map(|resource| {
                assert_eq!(
                    resource.as_ref(),
                    (exchange.status != 404).then_some(&exchange.response),
                    "{place}"
                );
                None
            }),
            _ => {
                let (path, action) = path.rsplit_once('/').unwrap();
                assert_eq!(
                    self.client.post(&id(path), action, version).await?,
                    exchange.response,
                    "{place}"
                );
                Ok(None)
            }
        };
        self.check_sent(exchange, place);
        let succeeded =
            exchange.status < 300 || (exchange.status == 404 && exchange.method != "PUT");
        assert_eq!(outcome.is_ok(), succeeded, "{place}: {outcome:?}");
        outcome
    }

    async fn follow(
        &mut self,
        mut progress: Progress,
        start: &Recorded,
        polls: &[&Recorded],
        place: &str,
    ) {
        let mut previous = start;
        for poll in polls
            .iter()
            .flat_map(|poll| std::iter::repeat_n(*poll, poll.repeat.unwrap_or(1)))
        {
            let Progress::Running {
                operation,
                retry_after,
            } = progress
            else {
                panic!("{place}: done before Azure was");
            };
            assert_eq!(retry_after, previous.retry_after(), "{place}");
            let stored: Operation =
                serde_json::from_str(&serde_json::to_string(&operation).unwrap()).unwrap();
            self.mock.arm.push(poll.reply());
            progress = self.successor.poll(&stored).await.expect(place);
            self.check_sent(poll, place);
            self.tally.polls += 1;
            previous = poll;
        }
        assert_eq!(progress, Progress::Done, "{place}");
        if polls.is_empty() {
            self.tally.immediate_changes += 1;
        } else {
            self.tally.operations += 1;
        }
    }

    fn check_sent(&self, exchange: &Recorded, place: &str) {
        let sent = self.mock.arm.last();
        assert_eq!(
            format!("{} {}", sent.method, sent.url),
            format!("{} {ARM}{}", exchange.method, exchange.url),
            "{place}"
        );
        assert_eq!(
            serde_json::from_slice::<Value>(&sent.body).unwrap_or_default(),
            exchange.request,
            "{place}"
        );
        assert!(sent.headers.contains_key("authorization"), "{place}");
    }

    fn check_refusal(&mut self, error: &Error, exchange: &Recorded, place: &str) {
        let said = exchange.response.get("error").unwrap_or(&exchange.response);
        assert_eq!(error.code(), said["code"], "{place}");
        assert_eq!(error.retry_after(), exchange.retry_after(), "{place}");
        // Every recorded error except the unknown location was transient, and no 429 was throttling.
        let class = match error.code() {
            "LocationNotAvailableForResourceGroup" => Class::NeedsSpecChange,
            "CannotDeleteResource" => Class::RetryLater,
            _ => Class::RetrySoon,
        };
        assert_eq!(error.class(), class, "{place}: {error}");
        self.tally.refusals += 1;
    }
}

#[tokio::test]
async fn every_recorded_operation_is_driven_to_its_end() {
    let data = std::env::var_os("CAPZ_REFERENCE_DATA")
        .expect("CAPZ_REFERENCE_DATA must name the reference data");
    let mock = MockAzure::start().await;
    let [client, successor] = [(); 2].map(|()| mock.client_in(&Cloud::public()));
    let mut replay = Replay {
        mock,
        client,
        successor,
        tally: Tally::default(),
    };

    for entry in std::fs::read_dir(PathBuf::from(data).join("recordings")).unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "jsonl")
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let recording: Vec<Recorded> = text
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect();
            replay
                .recording(&path.file_name().unwrap().to_string_lossy(), &recording)
                .await;
        }
    }

    println!("All matched, none left out: {:#?}", replay.tally);
    assert!(
        replay.tally.operations > 0,
        "no recorded operation was found"
    );
    assert_eq!(replay.mock.logins.seen().len(), 2);
}
