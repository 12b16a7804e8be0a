//! Plays one recording.

use std::collections::BTreeMap;

use capz_simulator::{Control, Filter, Injected, Setting};

use super::client::{Answer, Client};
use super::compare::Comparison;
use super::exclusions;
use super::recording::{Line, RESULT_URL, Recording, STATUS_URL, each_string, path_of};

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) total: usize,
    pub(crate) resent: usize,
    pub(crate) excluded: Vec<String>,
    pub(crate) needlessly_excluded: Vec<String>,
    pub(crate) mismatched: Vec<String>,
}

pub(crate) struct Replay<'a> {
    recording: &'a Recording,
    client: &'a Client,
    control: Control,
    /// By the path of Azure's poll URL: the simulator's URL, and the hold on its operation.
    operations: BTreeMap<String, (String, Injected)>,
    counterparts: BTreeMap<String, String>,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(recording: &'a Recording, client: &'a Client, control: Control) -> Self {
        Self {
            recording,
            client,
            control,
            operations: BTreeMap::new(),
            counterparts: BTreeMap::new(),
        }
    }

    pub(crate) async fn run(mut self, tally: &mut Tally) {
        // Older recordings show AKS clusters without an ETag.
        let lines = &self.recording.lines;
        let etags = Setting::AksEtags {
            subscription: lines[0].subscription(),
            on: lines.iter().any(|it| {
                it.path().contains("/managedClusters/") && it.response["eTag"].is_string()
            }),
        };
        self.control.set(etags).await.expect("a setting");
        self.create_preexisting().await;
        for (index, line) in self.recording.lines.iter().enumerate() {
            let place = format!("{}:{} {}", self.recording.name, index + 1, line.method);
            let exclusion = exclusions::of(&self.recording.name, index + 1);
            tally.total += 1;
            tally
                .excluded
                .extend(exclusion.map(|exclusion| format!("{place}: {}", exclusion.reason)));
            if exclusion.is_some_and(|exclusion| !exclusion.is_sent) {
                continue;
            }
            let mut answer = self.send(line).await;
            if answer.code() == "RetryableError" && line.status < 400 {
                self.end_operations_not_seen_running_after(index).await;
                answer = self.send(line).await;
                tally.resent += 1;
            }
            let mut comparison = Comparison {
                original_names: &self.recording.original_names,
                counterparts: &mut self.counterparts,
                differences: Vec::new(),
            };
            comparison.answers(line, &answer);
            match (exclusion, comparison.differences.as_slice()) {
                (Some(_), []) => tally.needlessly_excluded.push(place),
                (None, differences @ [_, ..]) => tally
                    .mismatched
                    .push(format!("{place}\n    {}", differences.join("\n    "))),
                _ => {}
            }
        }
    }

    /// Creates the resources that already existed when the recording began.
    async fn create_preexisting(&self) {
        let lines = &self.recording.lines;
        for (index, line) in lines.iter().enumerate() {
            let is_first_mention = lines[..index]
                .iter()
                .all(|earlier| earlier.path() != line.path());
            let is_older = lines
                .iter()
                .filter(|other| other.path() == line.path())
                .all(|other| other.status == 200 || other.method != "PUT");
            let is_updated = lines
                .iter()
                .any(|other| other.method == "PUT" && other.path() == line.path());
            // An availability set, for one, answers 200 to its creation too.
            let was_there = line.response["properties"]["provisioningState"] == "Succeeded";
            let came_with_its_parent = lines[..index].iter().any(|earlier| {
                earlier.status == 201 && line.path().starts_with(&format!("{}/", earlier.path()))
            });
            if is_first_mention && is_older && is_updated && was_there && !came_with_its_parent {
                self.control
                    .put(line.path(), line.response.clone())
                    .await
                    .expect("an older resource");
            }
        }
    }

    async fn send(&mut self, line: &Line) -> Answer {
        if let Some((url, hold)) = self.operations.get(line.path()) {
            if !line.shows_running() {
                hold.finish().await.expect("a hold to finish");
            }
            return Answer::to(self.client.request("GET", url, &line.request)).await;
        }
        if line.method == "PUT" && line.path().contains("/roleAssignments/") {
            self.set_replication_delay(line).await;
        }
        let mut body = line.request.clone();
        let translate =
            |text: &mut String| *text = self.counterparts.get(text).unwrap_or(text).clone();
        each_string(&mut body, &translate);
        let resource = match line.path().rsplit_once('/') {
            Some((resource, _action)) if line.method == "POST" => resource,
            _ => line.path(),
        };
        let mut path = resource.to_owned();
        translate(&mut path);
        let mut request =
            self.client
                .request(&line.method, &line.url.replace(resource, &path), &body);
        if let Some((name, value)) = line
            .precondition
            .as_ref()
            .and_then(|it| it.split_once(": "))
        {
            request = request.header(
                name,
                self.counterparts.get(value).map_or(value, String::as_str),
            );
        }

        let is_done_at_once = line.response["properties"]["provisioningState"] == "Succeeded";
        if line.method == "GET" || is_done_at_once {
            return Answer::to(request).await;
        }
        let hold = self
            .control
            .hold_next(Filter::under(&path).writes())
            .await
            .expect("a hold");
        let answer = Answer::to(request).await;
        let urls = [STATUS_URL, RESULT_URL]
            .map(|name| line.headers.get(name).zip(answer.headers.get(name)));
        let polled: Vec<_> = urls
            .into_iter()
            .flatten()
            .filter(|(azure, _)| azure.contains("api-version"))
            .collect();
        if polled.is_empty() {
            hold.finish().await.expect("an idle hold to be lifted");
        }
        for (azure, ours) in polled {
            // Where both URLs have one path, the recordings poll the first.
            self.operations
                .entry(path_of(azure).to_owned())
                .or_insert((ours.clone(), hold.clone()));
        }
        answer
    }

    /// Sets the replication delay so that a new identity is known exactly when the recorded request
    /// succeeded.
    async fn set_replication_delay(&self, line: &Line) {
        let subscription = line.subscription();
        let seconds = if line.status < 400 { 0 } else { 3600 };
        self.control
            .set(Setting::ReplicationDelay {
                subscription,
                seconds,
            })
            .await
            .expect("a setting");
    }

    /// Polls give only an upper bound for an operation's end. If Azure accepted a conflicting write,
    /// the operation had already ended, so end it here too.
    async fn end_operations_not_seen_running_after(&self, index: usize) {
        let later = &self.recording.lines[index..];
        for (path, (_, hold)) in &self.operations {
            let mut polls = later.iter().filter(|line| line.path() == path).peekable();
            if polls.peek().is_some() && !polls.any(Line::shows_running) {
                hold.finish().await.expect("a hold to finish");
            }
        }
    }
}
