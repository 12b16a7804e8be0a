//! `capz verify` against a simulator of its own. These tests mostly wait, so they run beside the others.

#[path = "../../../simulator/tests/simulator/client.rs"]
mod client;
#[path = "../../../simulator/tests/compat/compare.rs"]
mod compare;
#[path = "../../../simulator/tests/compat/exclusions.rs"]
mod exclusions;
#[path = "../../../simulator/tests/compat/randomise.rs"]
mod randomise;
#[expect(dead_code, reason = "the reference data is not read here")]
#[path = "../../../simulator/tests/compat/recording.rs"]
mod recording;
#[path = "../../../simulator/tests/compat/replay.rs"]
mod replay;

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use capz_harness::Ran;
use capz_simulator::{
    Call, Cloud, Contrary, Control, Effect, Filter, Latency, Options, Setting, Simulator,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

const SUBSCRIPTION: &str = "5ab5c219-7104-4e55-9d2c-0123456789ab";
const TENANT: &str = "7e4a4700-1111-4222-8333-0123456789ab";
const CLIENT: &str = "c11e4700-1111-4222-8333-0123456789ab";
const SECRET: &str = "the-secret-of-the-client";
const RUN: &str = "--location westeurope --group trial --yes";

struct Azure {
    simulator: Simulator,
    control: Control,
    folder: TempDir,
}

fn group() -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/trial")
}

fn cluster_writes() -> Filter {
    Filter::under(group())
        .of_type("managedClusters")
        .call(Call::Put)
}

impl Azure {
    async fn new() -> Self {
        Self::with_latency(Duration::ZERO).await
    }

    async fn with_latency(latency: Duration) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Options {
            latency: Latency::Fixed(latency),
            ..Options::new(folder.path())
        };
        let simulator = Simulator::start(options).await.unwrap();
        Self {
            control: simulator.control(),
            simulator,
            folder,
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_capz"));
        command
            .args(["verify", "--subscription", SUBSCRIPTION])
            .args(arguments.split(' '));
        command.env_clear().envs(self.simulator.environment());
        command.envs([
            ("AZURE_TENANT_ID", TENANT),
            ("AZURE_CLIENT_ID", CLIENT),
            ("AZURE_CLIENT_SECRET", SECRET),
        ]);
        command.current_dir(self.folder.path()).kill_on_drop(true);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// A whole run, in which the upgrade that is to be aborted lasts until then.
    async fn run(&self) -> Ran {
        let hold = async || self.control.hold_next(cluster_writes()).await.unwrap();
        let mut held = hold().await;
        let holding = async {
            loop {
                held.reached().await.unwrap();
                let writes = self.control.requests(cluster_writes()).await.unwrap();
                if writes.last().unwrap().body["properties"]["kubernetesVersion"] == "1.40.15" {
                    std::future::pending::<()>().await;
                }
                std::mem::replace(&mut held, hold().await)
                    .finish()
                    .await
                    .unwrap();
            }
        };
        let mut command = self.command(RUN);
        tokio::select! {
            ran = Ran::of(&mut command) => ran,
            () = holding => unreachable!(),
        }
    }

    /// A run that waits for its AKS cluster to be created.
    async fn held_run(&self) -> Child {
        let held = self.control.hold_next(cluster_writes()).await.unwrap();
        let child = self.command(RUN).spawn().unwrap();
        held.reached().await.unwrap();
        child
    }

    async fn left(&self) -> Vec<String> {
        let all = self.control.resources(SUBSCRIPTION).await;
        all.unwrap().into_iter().map(|it| it.id).collect()
    }
}

/// The checks of a report, by their result.
fn results(report: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut results = BTreeMap::<_, Vec<_>>::new();
    for line in report.lines() {
        if let ["| Check", ..] = *Vec::from_iter(line.split(" | ")) {
        } else if let [name, result, _, _] = *Vec::from_iter(line.split(" | ")) {
            results.entry(result).or_default().push(&name[2..]);
        }
    }
    results
}

#[tokio::test]
async fn it_passes_leaves_nothing_and_its_recording_is_scrubbed_and_replays() {
    // Without any latency there would be no Retry-After to replay.
    let azure = Azure::with_latency(Duration::from_millis(200)).await;
    let report = azure.run().await.text();
    assert!(
        report.contains("passed\n") && report.contains("The simulator"),
        "{report}"
    );
    assert_eq!(
        Vec::from_iter(results(&report).into_keys()),
        ["passed"],
        "{report}"
    );
    assert_eq!(azure.left().await, [""; 0]);
    let writes = azure.control.writes(SUBSCRIPTION).await.unwrap();
    assert!(writes.iter().all(|it| it.id.starts_with(&group())));

    let path = azure.folder.path().join("trial.jsonl");
    let text = std::fs::read_to_string(&path).unwrap().to_lowercase();
    // The last three begin a key, the bootstrap data and a kubeconfig.
    for private in [
        SUBSCRIPTION,
        TENANT,
        SECRET,
        CLIENT,
        "bearer",
        "seq 60",
        "ssh-",
        "i2nsb3vk",
        "yxbpvmvy",
    ] {
        assert!(!text.contains(private), "{private}");
    }
    for seed in [None, Some(1)] {
        let (mut recording, other) = (recording::Recording::read(&path), Azure::new().await);
        seed.into_iter()
            .for_each(|it| randomise::randomise(&mut recording, &mut fastrand::Rng::with_seed(it)));
        let (client, mut tally) = (
            client::Client::signed_in(&other.simulator, Cloud::Public).await,
            replay::Tally::default(),
        );
        replay::Replay::new(&recording, &client, other.control.clone())
            .run(&mut tally)
            .await;
        assert!(tally.total > 300 && tally.excluded.is_empty());
        assert!(
            tally.mismatched.is_empty(),
            "{}",
            tally.mismatched.join("\n")
        );
    }
}

/// Both mostly wait for the engine to try again, so they share a thread.
#[tokio::test]
async fn a_broken_assumption_fails_by_name_and_leaves_nothing() {
    tokio::join!(
        every_broken_assumption_is_named(),
        a_step_that_fails_ends_its_half_and_the_other_still_runs()
    );
}

async fn every_broken_assumption_is_named() {
    let azure = Azure::new().await;
    for behaviour in [
        Contrary::IgnoresPreconditions,
        Contrary::KeepsAbortedVersion,
    ] {
        let subscription = SUBSCRIPTION.to_owned();
        azure
            .control
            .set(Setting::Contrary {
                subscription,
                behaviour,
            })
            .await
            .unwrap();
    }
    let reapply = Filter::under(group())
        .of_type("virtualMachines")
        .call(Call::Post);
    azure
        .control
        .inject_always(reapply, Effect::refuse(400, "BadRequest"))
        .await
        .unwrap();
    let ran = azure.run().await;
    let expected = [
        "aks-preconditions",
        "aks-version-after-abort",
        "network-if-match",
        "scale-set-preconditions",
        "vm-reapply",
    ];
    assert_eq!(results(&ran.stdout)["FAILED"], expected, "{}", ran.stdout);
    assert!(
        ran.stdout
            .lines()
            .next()
            .unwrap()
            .ends_with(&expected.join(", "))
    );
    assert_eq!((ran.status, azure.left().await), (Some(1), vec![]));
}

async fn a_step_that_fails_ends_its_half_and_the_other_still_runs() {
    let azure = Azure::new().await;
    azure
        .control
        .inject_always(cluster_writes(), Effect::refuse(400, "InvalidParameter"))
        .await
        .unwrap();
    let (subscription, behaviour) = (SUBSCRIPTION.to_owned(), Contrary::ErasesOmittedExtensions);
    azure
        .control
        .set(Setting::Contrary {
            subscription,
            behaviour,
        })
        .await
        .unwrap();
    let ran = Ran::of(&mut azure.command(RUN)).await;
    let results = results(&ran.stdout);
    for name in ["aks-create", "scale-set-keeps-omitted"] {
        assert!(results["FAILED"].contains(&name), "{}", ran.stdout);
    }
    assert!(results["not reached"].contains(&"aks-upgrade"));
    assert_eq!((ran.status, azure.left().await), (Some(1), vec![]));
}

#[tokio::test]
async fn ctrl_c_removes_the_group() {
    let azure = Azure::new().await;
    let child = azure.held_run().await;
    let pid = Pid::from_raw(child.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    let output = child.wait_with_output().await.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(
        report.lines().next().unwrap().ends_with("was interrupted"),
        "{report}"
    );
    assert_eq!(
        (output.status.code(), azure.left().await),
        (Some(1), vec![])
    );
}

#[tokio::test]
async fn after_a_kill_the_next_run_names_the_group_and_clean_up_removes_it() {
    let azure = Azure::new().await;
    azure.held_run().await.kill().await.unwrap();
    let writes = azure.control.writes(SUBSCRIPTION).await.unwrap().len();
    for unconfirmed in ["--location westeurope", "--clean-up trial"] {
        let ran = Ran::of(&mut azure.command(unconfirmed)).await;
        assert!(
            ran.stderr.contains("trial") && ran.stderr.contains("nothing was changed"),
            "{}",
            ran.stderr
        );
    }
    assert_eq!(
        azure.control.writes(SUBSCRIPTION).await.unwrap().len(),
        writes
    );
    for _ in 0..2 {
        Ran::of(&mut azure.command("--clean-up trial --yes"))
            .await
            .text();
        assert_eq!(azure.left().await, [""; 0]);
    }
}

#[tokio::test]
async fn nothing_of_others_is_deleted() {
    let azure = Azure::new().await;
    let place = json!({"location": "westeurope"});
    azure.control.put(group(), place.clone()).await.unwrap();
    for (arguments, refusal) in [
        (RUN, "exists; choose another --group"),
        ("--clean-up trial --yes", "leaves it alone"),
    ] {
        let ran = Ran::of(&mut azure.command(arguments)).await;
        assert!(ran.stderr.contains(refusal), "{}", ran.stderr);
    }
    assert_eq!(azure.left().await, [group()]);

    azure.control.delete(group()).await.unwrap();
    azure.held_run().await.kill().await.unwrap();
    let database = format!("{}/providers/Microsoft.Sql/servers/orders", group());
    azure.control.put(&database, place).await.unwrap();
    let ran = Ran::of(&mut azure.command("--clean-up trial --yes")).await;
    assert!(
        ran.stderr.contains("Left in it: servers/orders\n"),
        "{}",
        ran.stderr
    );
    assert_eq!(azure.left().await, [group(), database]);
}
