//! Builds the manager's and the simulator's images, and loads them into the cluster.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use capz_json::text;
use capz_sandbox::{Binaries, Reporter};
use flate2::Compression;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{E2e, program};
use crate::dist;

const INDEX: &str = "index.json";
/// The sandbox's kube-apiserver needs no library, but is started by the dynamic loader.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// An OCI archive of one image.
pub(super) struct Archive {
    index: Value,
    others: Vec<(String, Vec<u8>)>,
}

impl Archive {
    fn parse(tar: &[u8]) -> anyhow::Result<Self> {
        let (mut index, mut others) = (Value::Null, Vec::new());
        for entry in tar::Archive::new(tar).entries()? {
            let (mut entry, mut content) = (entry?, Vec::new());
            entry.read_to_end(&mut content)?;
            let path = entry.path()?.display().to_string();
            if path == INDEX {
                index = serde_json::from_slice(&content)?;
            } else if entry.header().entry_type().is_file() {
                others.push((path, content));
            }
        }
        let digest = &index["manifests"][0]["digest"];
        ensure!(digest.is_string(), "it is not an OCI archive");
        Ok(Self { index, others })
    }

    /// The archive as a tar file under a new name. Only the index changes, so the image keeps its digest.
    fn named(mut self, name: &str, tag: &str) -> anyhow::Result<Vec<u8>> {
        self.index["manifests"][0]["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
        self.others
            .push((INDEX.to_owned(), self.index.to_string().into_bytes()));
        let files = self.others.iter();
        let files = files.map(|(path, content)| (&**path, 0o644, &**content));
        dist::tar(&Vec::from_iter(files))
    }
}

pub(super) fn manager(file: Option<&Path>) -> anyhow::Result<Archive> {
    let Some(file) = file else {
        return Archive::parse(&dist::manager_image(Path::new(dist::ROOTS))?);
    };
    let read = || Archive::parse(&fs::read(file)?);
    read().with_context(|| {
        let file = file.display();
        format!("--image: cannot use {file}; name what `cargo xtask image` wrote")
    })
}

pub(super) async fn simulator(capz: &Path) -> anyhow::Result<Archive> {
    program::output(Command::new(capz).args(["simulator", "--help"]))
        .await
        .context("--capz: name a build with the sandbox, such as `cargo xtask archive` packs")?;
    let servers = Binaries::locate(&(Arc::new(|_| {}) as Reporter)).await?;
    let sources = [
        ("capz", capz),
        ("bin/etcd", &servers.etcd),
        ("bin/kube-apiserver", &servers.api_server),
        ("bin/kube-controller-manager", &servers.controller_manager),
    ];
    let loader = Some((&LOADER[1..], Path::new(LOADER))).filter(|(_, file)| file.exists());
    let contents = (sources.into_iter().chain(loader))
        .map(|(path, source)| Ok((path, dist::read(source)?)))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let files = Vec::from_iter(contents.iter().map(|(path, all)| (*path, 0o755, &**all)));
    let config = json!({
        "Entrypoint": ["/capz", "simulator"],
        "Env": ["KUBEBUILDER_ASSETS=/bin"],
        "User": "65532:65532",
    });
    // It is large and is used once, so compressing it would only take time.
    Archive::parse(&dist::image(&files, &config, Compression::none())?)
}

/// Loads images into the cluster, with the command of `--load` or with kind.
pub(super) struct Loader {
    command: String,
    kind_cluster: String,
    registry: String,
    dir: PathBuf,
}

impl Loader {
    pub(super) fn new(args: &E2e, context: &str, dir: &Path) -> anyhow::Result<Self> {
        let kind_cluster = context.strip_prefix("kind-");
        let by_kind = r#"kind load image-archive "$ARCHIVE" --name "$KIND_CLUSTER_NAME""#;
        let command = args.load.as_deref().or(kind_cluster.and(Some(by_kind)));
        let command = command.with_context(|| {
            format!("{context} is not a kind cluster; say with --load how images reach it")
        })?;
        let host = args.registry.split('/').next().unwrap_or_default();
        ensure!(
            host == "localhost" || host.contains(['.', ':']),
            "--registry: start with a host, as in registry.example/team"
        );
        Ok(Self {
            command: command.to_owned(),
            kind_cluster: kind_cluster.unwrap_or_default().to_owned(),
            registry: args.registry.trim_end_matches('/').to_owned(),
            dir: dir.to_owned(),
        })
    }

    /// Loads the image and returns its name. The tag comes from the digest, so no node can run a stale
    /// image.
    pub(super) async fn load(&self, repository: &str, archive: Archive) -> anyhow::Result<String> {
        let digest = text(&archive.index["manifests"][0]["digest"]);
        let tag = String::from_iter(digest.trim_start_matches("sha256:").chars().take(12));
        let name = format!("{}/{repository}:{tag}", self.registry);
        let file = self.dir.join(format!("{repository}.tar"));
        fs::write(&file, archive.named(&name, &tag)?)?;
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.command);
        shell.env("KIND_CLUSTER_NAME", &self.kind_cluster);
        program::output(shell.env("ARCHIVE", &file).env("IMAGE", &name))
            .await
            .with_context(|| format!("cannot load {name}; give a command that can with --load"))?;
        fs::remove_file(file)?;
        println!("Loaded {name}");
        Ok(name)
    }
}
