//! The `capz` command, run against a world as a user runs it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::process::Command;

use crate::{Objects, World, capz_binary};

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let output = command.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The standard output of a command that succeeded.
    pub fn text(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

/// Describes a request as in `PUT agentPools/apps`, with `*` for a generated name.
fn request(call: &str, id: &str, is_named: bool) -> String {
    let mut parts = id.rsplit('/');
    let name = parts.next().filter(|_| is_named).unwrap_or("*");
    format!("{call} {}/{name}", parts.next().unwrap())
}

/// The requests that a plan predicts, sorted. A set of machines may grow, but not shrink or be replaced.
pub fn promised(plan: &Value) -> Vec<String> {
    let mut requests = Vec::new();
    for resource in plan["resources"].as_array().unwrap() {
        let call = match resource["action"].as_str().unwrap() {
            "none" => continue,
            "delete" if resource["deletedWith"].is_string() => continue,
            "delete" => "DELETE",
            _ => "PUT",
        };
        let mut changes = resource["changes"].as_array().into_iter().flatten();
        let grown = changes.find(|change| change["field"] == "count");
        let standing = grown.map_or(0, |change| change["before"].as_u64().unwrap());
        let count = resource["count"].as_u64();
        let request = request(call, resource["id"].as_str().unwrap(), count.is_none());
        requests.extend((standing..count.unwrap_or(1)).map(|_| request.clone()));
    }
    requests.sort();
    requests
}

impl World {
    /// A folder of this world's own, in which its commands run.
    fn work_dir(&self) -> PathBuf {
        let work_dir = self.sandbox.dir().join("work").join(&self.namespace);
        std::fs::create_dir_all(&work_dir).unwrap();
        work_dir
    }

    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.work_dir().join(name), content).unwrap();
    }

    pub fn save_objects(&self, name: &str, objects: &Objects) {
        let text = serde_json::to_string_pretty(&objects.0).unwrap();
        self.save(name, text.replace('$', "\\u0024"));
    }

    /// Saves the kubeconfig `user`, which acts as that user. Its context `team` has this world's namespace.
    pub fn save_kubeconfig_of(&self, user: &str) {
        let admin = std::fs::read_to_string(self.sandbox.dir().join("kubeconfig")).unwrap();
        let mut config: Value = serde_saphyr::from_str(&admin).unwrap();
        config["users"][0]["user"]["as"] = user.into();
        let mut context = config["contexts"][0].clone();
        context["name"] = "team".into();
        context["context"]["namespace"] = self.namespace.as_str().into();
        config["contexts"].as_array_mut().unwrap().push(context);
        self.save(user, config.to_string());
    }

    /// A `capz` command with the management cluster's kubeconfig, and no Azure credentials.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(capz_binary());
        command
            .env_clear()
            .kill_on_drop(true)
            .current_dir(self.work_dir());
        command.env("KUBECONFIG", self.sandbox.dir().join("kubeconfig"));
        command.args(arguments.split_whitespace());
        command
    }

    /// `capz manager` under its ServiceAccount, for flags that the sandbox would set otherwise. It is
    /// not connected to the simulator, so it must have no cluster to reconcile.
    pub fn manager_command(&self, log: &Path) -> Command {
        let kubeconfig = "sandbox-state/management/manager.kubeconfig";
        let mut command = self.command("manager --kubeconfig");
        command.arg(self.sandbox.dir().join(kubeconfig));
        command.stderr(std::fs::File::create(log).unwrap());
        command
    }

    /// Runs a `capz` command with the simulator's `azure.env` as an env file.
    pub async fn capz_with_azure(&self, arguments: &str) -> Ran {
        self.save(
            "own.env",
            format!("AZURE_SUBSCRIPTION_ID={}", self.subscription),
        );
        let mut command = self.command(arguments);
        for file in [&self.sandbox.dir().join("azure.env"), Path::new("own.env")] {
            command.arg("--env-file").arg(file);
        }
        Ran::of(&mut command).await
    }

    /// The plan for `new.json`.
    pub async fn plan(&self, flags: &str) -> Value {
        let arguments = format!("plan -f new.json -o json {flags}");
        self.capz_with_azure(&arguments).await.json()
    }

    /// The writes from the `first` on, in the form of [`promised`].
    pub async fn sent_for(&self, plan: &Value, first: usize) -> Vec<String> {
        let writes = self.requests(self.filter().writes()).await.split_off(first);
        let described = writes.iter().map(|write| {
            // The tags of a running VM are written through a separate resource.
            let id = write
                .id
                .trim_end_matches("/providers/Microsoft.Resources/tags/default");
            let mut planned = plan["resources"].as_array().unwrap().iter();
            let is_named =
                planned.any(|found| found["id"].as_str().unwrap().eq_ignore_ascii_case(id));
            request(&format!("{:?}", write.call).to_uppercase(), id, is_named)
        });
        let mut described: Vec<_> = described.collect();
        described.sort();
        described
    }

    /// `capz status` in this world's namespace.
    pub async fn status(&self, arguments: &str) -> Ran {
        let arguments = format!("status -n {} {arguments}", self.namespace);
        Ran::of(&mut self.command(&arguments)).await
    }

    /// Masks what differs from run to run in `text`: the namespace, the subscription and ages.
    pub fn timeless(&self, text: &str) -> String {
        let text = (text.replace(&self.namespace, "team")).replace(&self.subscription, "SUB");
        let age = regex::Regex::new(r"(  |for )\d+[sm]\b *").unwrap();
        let lines = text
            .lines()
            .map(|line| age.replace(line, "${1}1m   ").trim_end().to_owned() + "\n");
        lines.collect()
    }
}
