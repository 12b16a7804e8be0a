//! A sandbox's simulator, and the environment that keeps child processes from reaching real Azure.

use std::ffi::OsString;
use std::path::PathBuf;

use capz_simulator::{Control, Simulator};

use crate::error::{Action, Result};
use crate::files;
use crate::folder::Folder;
use crate::options::{Azure, Program};

const ENV_FILE: &str = "azure.env";

/// The variables of `azure.env` that child processes get. The subscription and the client secret are
/// left out, because they would act as a default credential.
const PASSED_ON: [&str; 4] = ["HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", IDENTITY_HOST];
const IDENTITY_HOST: &str = "AZURE_POD_IDENTITY_AUTHORITY_HOST";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

pub(crate) struct SimulatorHandle {
    pub(crate) control: Control,
    /// The simulator's folder.
    pub(crate) dir: PathBuf,
    own: Option<Simulator>,
}

impl SimulatorHandle {
    pub(crate) async fn start(azure: Azure, folder: &Folder) -> Result<Self> {
        match azure {
            Azure::Own(mut options) => {
                folder.path().clone_into(&mut options.dir);
                let simulator = Simulator::start(options)
                    .await
                    .action("start the simulator")?;
                Ok(Self {
                    control: simulator.control(),
                    dir: folder.path().to_owned(),
                    own: Some(simulator),
                })
            }
            Azure::Shared(dir) => {
                let action = format!("use a simulator that is running in {}", dir.display());
                let control = Control::connect(&dir).await.action(action)?;
                files::write(
                    &folder.path().join(ENV_FILE),
                    files::read(&dir.join(ENV_FILE))?,
                )?;
                Ok(Self {
                    control,
                    dir,
                    own: None,
                })
            }
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.own.is_none()
    }

    /// Returns the environment for child processes. It sends all HTTPS to the simulator's proxy, which
    /// serves Azure's hosts and refuses all others, and it trusts no public CA.
    pub(crate) fn child_environment(&self, folder: &Folder) -> Result<Vec<(OsString, OsString)>> {
        let no_authorities = folder.private("no-authorities");
        files::create_dir(&no_authorities)?;
        let token = folder.private("federated-token");
        files::write(&token, "simulated")?;

        let published = files::read(&self.dir.join(ENV_FILE))?;
        let pairs = published.lines().filter_map(|line| line.split_once('='));
        let mut env: Vec<(OsString, OsString)> = pairs
            .filter(|(name, _)| PASSED_ON.contains(name))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        if env.len() != PASSED_ON.len() {
            let problem = format!("it must set each of {} once", PASSED_ON.join(", "));
            return Err(problem).action(format_args!("use {}", self.dir.join(ENV_FILE).display()));
        }
        // A kubeconfig's `proxy-url` would override HTTPS_PROXY. This variable makes the manager refuse
        // such kubeconfigs.
        env.push(("CAPZ_SANDBOX".into(), "true".into()));
        env.push(("SSL_CERT_DIR".into(), no_authorities.into()));
        env.push((TOKEN_FILE.into(), token.into()));
        env.extend(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG".into(), filter)));
        Ok(env)
    }
}

/// Gives a program the simulator's managed identity, and no workload identity. `env` is the
/// [environment of all children](SimulatorHandle::child_environment).
///
/// Azure's SDK for Go ignores [`IDENTITY_HOST`]. App Service's two variables keep it from the metadata
/// address.
pub(crate) fn as_on_a_vm(program: Program, env: &[(OsString, OsString)]) -> Program {
    let host = env.iter().find(|(name, _)| name == IDENTITY_HOST);
    let mut endpoint = host.map(|(_, value)| value.clone()).unwrap_or_default();
    endpoint.push("/metadata/identity/oauth2/token");
    program
        .env("IDENTITY_ENDPOINT", endpoint)
        .env("IDENTITY_HEADER", "simulated")
        .env(TOKEN_FILE, "")
}
