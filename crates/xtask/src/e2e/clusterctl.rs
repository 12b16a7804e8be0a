//! clusterctl, with a local repository for each provider.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use capz_json::text;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use tokio::process::Command;

use super::confinement::Confinement;
use super::{E2e, program};

const METADATA: &str = "metadata.yaml";
/// For each of Cluster API's own providers: its name, type, folder and components.
#[rustfmt::skip]
const PROVIDERS: [[&str; 4]; 3] = [
    ["cluster-api", "CoreProvider", "cluster-api", "core-components.yaml"],
    ["kubeadm", "BootstrapProvider", "bootstrap-kubeadm", "bootstrap-components.yaml"],
    ["kubeadm", "ControlPlaneProvider", "control-plane-kubeadm", "control-plane-components.yaml"],
];
/// Variables of the user's shell that would change what is installed, or name a real subscription.
const NOT_INHERITED: [&str; 4] = ["AZURE_", "CAPZ_", "CAPI_", "EXP_"];
const SEPARATOR: &str = "\n---\n";

pub(super) struct Clusterctl {
    /// The folder that `--cluster-api` names.
    release: PathBuf,
    version: String,
    kubeconfig: PathBuf,
    /// Holds the repositories and the configuration.
    dir: PathBuf,
}

impl Clusterctl {
    pub(super) async fn new(args: &E2e, dir: &Path) -> anyhow::Result<Self> {
        let release = std::path::absolute(&args.cluster_api)?;
        let mut files = vec!["clusterctl", METADATA];
        files.extend(PROVIDERS.map(|[.., file]| file));
        for file in &files {
            ensure!(
                release.join(file).is_file(),
                "--cluster-api: {} has no {file}; give it these files of one release: {}",
                release.display(),
                files.join(", ")
            );
        }
        let version = program::output(command(&release).args(["version", "--output=short"]))
            .await
            .context("--cluster-api: its clusterctl must be an executable for this machine")?;
        Ok(Self {
            release,
            version: version.trim().to_owned(),
            kubeconfig: args.kubeconfig.clone(),
            dir: dir.to_owned(),
        })
    }

    /// Installs Cluster API, and this provider from the repository that `capz manifests` writes.
    pub(super) async fn init(
        &self,
        capz: &Path,
        image: &str,
        confinement: &Confinement,
    ) -> anyhow::Result<()> {
        let mut manifests = Command::new(capz);
        manifests.args(["manifests", "--image", image, "--repository"]);
        let printed = program::output(manifests.arg(&self.dir)).await?;
        let ours = serde_saphyr::from_str::<Value>(&printed)?["providers"][0].clone();
        let mut providers = vec![ours];
        for [name, type_, folder, components] in PROVIDERS {
            let folder = self.dir.join(folder).join(&self.version);
            fs::create_dir_all(&folder)?;
            for file in [METADATA, components] {
                fs::write(folder.join(file), fs::read(self.release.join(file))?)?;
            }
            providers.push(json!({"name": name, "type": type_, "url": folder.join(components)}));
        }
        // The user's own clusterctl overrides would replace the confined components.
        let config = json!({"providers": providers, "overridesFolder": self.dir.join("overrides")});
        fs::write(self.config(), config.to_string())?;
        for provider in &providers {
            let file = Path::new(text(&provider["url"]));
            let confined = self.confine(file, confinement).await;
            confined.with_context(|| format!("cannot use {}", file.display()))?;
        }

        let mut init = self.command(&["init", "--infrastructure=azure"]);
        program::output(init.arg("--kubeconfig").arg(&self.kubeconfig)).await?;
        Ok(())
    }

    /// The objects of one of our templates.
    pub(super) async fn generate_cluster(
        &self,
        name: &str,
        flags: &[&str],
    ) -> anyhow::Result<Vec<DynamicObject>> {
        let mut generate = self.command(&["generate", "cluster", name]);
        generate.args(flags).arg("--kubeconfig");
        let printed = program::output(generate.arg(&self.kubeconfig)).await?;
        Ok(serde_saphyr::from_multiple(&printed)?)
    }

    /// Rewrites the Deployments of a components file, and leaves all else as it is.
    async fn confine(&self, file: &Path, confinement: &Confinement) -> anyhow::Result<()> {
        let (mut documents, mut is_confined) = (Vec::new(), false);
        for document in fs::read_to_string(file)?.split(SEPARATOR) {
            if !document.lines().any(|line| line == "kind: Deployment") {
                documents.push(document.to_owned());
                continue;
            }
            // A variable's YAML type depends on its quotes, so variables are substituted before
            // parsing.
            let template = self.dir.join("deployment.yaml");
            fs::write(&template, document)?;
            let mut fill = self.command(&["generate", "yaml", "--from"]);
            let filled = program::output(fill.arg(template)).await?;
            for object in confinement.confine(serde_saphyr::from_str(&filled)?)? {
                documents.push(serde_saphyr::to_string(&object)?);
            }
            is_confined = true;
        }
        ensure!(is_confined, "it has no Deployment");
        Ok(fs::write(file, documents.join(SEPARATOR))?)
    }

    fn config(&self) -> PathBuf {
        self.dir.join("clusterctl.yaml")
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = command(&self.release);
        command.arg("--config").arg(self.config()).args(args);
        command
    }
}

fn command(release: &Path) -> Command {
    let mut command = Command::new(release.join("clusterctl"));
    for (name, _) in std::env::vars_os() {
        let starts = |prefix: &&str| name.to_string_lossy().starts_with(prefix);
        if NOT_INHERITED.iter().any(starts) {
            command.env_remove(name);
        }
    }
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command.env("GOPROXY", "off");
    command
}
