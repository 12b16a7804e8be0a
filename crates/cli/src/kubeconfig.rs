//! The flags of every command that reads a management cluster, as kubectl has them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use kube::Config;
use kube::config::Kubeconfig;

/// Short, because the commands are interactive.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Which cluster and namespace to read.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
}

impl Args {
    /// A client whose `default_namespace()` is the chosen one. Nothing is sent yet.
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        // These errors already include their causes in their text.
        let mut config = self
            .load()
            .await
            .map_err(|error| anyhow!("{error}; check --kubeconfig, --context and $KUBECONFIG"))?;
        if let Some(namespace) = self.namespace.as_ref().filter(|name| !name.is_empty()) {
            // The namespace becomes part of a URL's path.
            anyhow::ensure!(
                is_name(namespace),
                "--namespace: {namespace:?} is not a name; use lower-case letters, digits and -"
            );
            config.default_namespace.clone_from(namespace);
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Ok(capz_runtime::client_for(config)?)
    }

    async fn load(&self) -> anyhow::Result<Config> {
        let kubeconfig = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Kubeconfig::read_from(path)?,
            (None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                return Ok(capz_runtime::infer_config().await?);
            }
            (None, _) => Kubeconfig::read()?,
        };
        Ok(capz_runtime::config_from(kubeconfig, self.context.clone()).await?)
    }
}

/// Whether `text` can be the name of a Kubernetes object.
pub(crate) fn is_name(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_letter) && text.chars().all(|c| is_letter(c) || matches!(c, '-' | '.'))
}
