//! Controller processes: the provider's manager, additional managers, and Cluster API's real
//! controllers.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use capz_json::text;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;
use rustix::process::Signal;
use serde_json::Value;

use crate::api_server::ApiServer;
use crate::error::{Action, Result};
use crate::install::{self, Webhooks, of_kind};
use crate::kubeconfig::Endpoint;
use crate::options::{Event, Program, Reporter};
use crate::process::{Launcher, Process};
use crate::release::ReleasedController;
use crate::{files, ports};

/// Nothing renews a token, so it must outlast any sandbox.
const TOKEN_SECONDS: i64 = 10 * 365 * 24 * 60 * 60;

/// The ServiceAccount that a controller runs under.
#[derive(Clone)]
pub(crate) struct Account {
    namespace: String,
    kubeconfig: PathBuf,
    endpoint: Endpoint,
    token: String,
}

impl Account {
    /// Signs in as the ServiceAccount among `components`, and writes the kubeconfig to `file`.
    async fn open(management: &ApiServer, components: &[Value], file: PathBuf) -> Result<Self> {
        const ACTION: &str = "sign in as a controller's ServiceAccount";
        let account = of_kind(components, "ServiceAccount").next();
        let metadata = &account
            .ok_or("its components include no ServiceAccount")
            .action(ACTION)?["metadata"];
        let namespace = text(&metadata["namespace"]);
        let request = TokenRequest {
            spec: TokenRequestSpec {
                expiration_seconds: Some(TOKEN_SECONDS),
                ..TokenRequestSpec::default()
            },
            ..TokenRequest::default()
        };
        let answer = Api::<ServiceAccount>::namespaced(management.client.clone(), namespace)
            .create_token_request(text(&metadata["name"]), &PostParams::default(), &request)
            .await
            .action(ACTION)?;
        let token = answer
            .status
            .ok_or("no token was issued")
            .action(ACTION)?
            .token;
        files::write(&file, management.endpoint.with_token(&token)?)?;
        Ok(Self {
            namespace: namespace.to_owned(),
            kubeconfig: file,
            endpoint: management.endpoint.clone(),
            token,
        })
    }

    /// Returns this account with a kubeconfig that points at a plain HTTP port on loopback.
    pub(crate) fn via(&self, port: u16) -> Result<Self> {
        let mut account = self.clone();
        account.endpoint.url = format!("http://127.0.0.1:{port}");
        account
            .kubeconfig
            .set_extension(format!("{port}.kubeconfig"));
        files::write(
            &account.kubeconfig,
            account.endpoint.with_token(&self.token)?,
        )?;
        Ok(account)
    }
}

/// A controller process. It is killed when this is dropped.
pub struct Manager {
    launcher: Launcher,
    name: String,
    program: Program,
    pub(crate) account: Account,
    running: Running,
}

struct Running {
    process: Process,
    health: SocketAddr,
    diagnostics: SocketAddr,
}

impl Manager {
    /// Installs a controller's components, and starts it with its webhooks on.
    pub(crate) async fn install(
        launcher: &Launcher,
        management: &ApiServer,
        name: &str,
        program: &Program,
        components: &[Value],
    ) -> Result<Self> {
        let pki = &management.pki;
        ports::retrying(|| async {
            let port = ports::remembered(&pki.file(&format!("{name}.port")))?;
            let authority = &pki.certificate;
            install::components(&management.client, components, Webhooks { port, authority })
                .await?;
            let kubeconfig = pki.file(&format!("{name}.kubeconfig"));
            let account = Account::open(management, components, kubeconfig).await?;
            let program = program
                .clone()
                .flag("--webhook-port", port.to_string())
                .flag("--webhook-cert-dir", pki.dir());
            Self::start(launcher, name, program, &account).await
        })
        .await
    }

    /// Installs and starts a controller of Cluster API, with the feature gates of its Deployment.
    pub(crate) async fn install_released(
        launcher: &Launcher,
        management: &ApiServer,
        core: &ReleasedController,
    ) -> Result<Self> {
        let gates = of_kind(&core.components, "Deployment")
            .filter_map(|deployment| deployment.pointer("/spec/template/spec/containers/0/args"))
            .filter_map(Value::as_array)
            .flatten()
            .map(text)
            .filter(|arg| arg.starts_with("--feature-gates="));
        let program = Program::new(&core.manager).args(gates);
        let installed = Self::install(launcher, management, core.name, &program, &core.components);
        let mut core = installed.await?;
        launcher.depend_on(&mut core.running.process);
        Ok(core)
    }

    pub(crate) async fn start(
        launcher: &Launcher,
        name: &str,
        program: Program,
        account: &Account,
    ) -> Result<Self> {
        let program = program
            .flag("--kubeconfig", &account.kubeconfig)
            .env("POD_NAMESPACE", &account.namespace);
        Ok(Self {
            running: Running::start(launcher, name, &program).await?,
            launcher: launcher.clone(),
            name: name.to_owned(),
            account: account.clone(),
            program,
        })
    }

    pub fn pid(&self) -> u32 {
        self.running.process.pid()
    }

    /// The file that holds its output, from all of its runs.
    pub fn log(&self) -> &Path {
        self.running.process.log()
    }

    /// The address at which it serves `/metrics` over plain HTTP. It changes on every restart.
    pub fn diagnostics_address(&self) -> SocketAddr {
        self.running.diagnostics
    }

    /// Scrapes its metrics.
    pub async fn metrics(&self) -> Result<String> {
        let url = format!("http://{}/metrics", self.diagnostics_address());
        let scrape = async {
            http()?
                .get(url)
                .send()
                .await?
                .error_for_status()?
                .text()
                .await
        };
        scrape
            .await
            .action(format!("read the metrics of {}", self.name))
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.running.process.kill();
    }

    /// Kills it if it still runs, starts it again, and returns once it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        self.running = Running::start(&self.launcher, &self.name, &self.program).await?;
        Ok(())
    }

    /// Restarts the process whenever it is terminated from outside. Fails if it exits for any other
    /// reason.
    pub(crate) async fn supervise(mut self, pid_file: &Path, report: &Reporter) -> Result<()> {
        loop {
            let status = self.running.process.ended().await;
            let Some(status) = status.filter(|status| was_asked_to_end(*status)) else {
                return Err(self.running.process.explain(status));
            };
            // Do not wait for readiness: the process may be killed again before it is ready.
            self.running = Running::spawn(&self.launcher, &self.name, &self.program)?;
            write_pid(pid_file, self.pid())?;
            report(Event::ManagerRestarted {
                signal: status.signal(),
                pid: self.pid(),
            });
        }
    }
}

pub(crate) fn write_pid(file: &Path, pid: u32) -> Result<()> {
    files::write(file, format!("{pid}\n"))
}

/// Whether the process was terminated from outside. A crash gives another signal or a non-zero status,
/// and a manager exits with 0 only when it is told to stop.
fn was_asked_to_end(status: ExitStatus) -> bool {
    let requests = [
        Signal::KILL,
        Signal::TERM,
        Signal::INT,
        Signal::HUP,
        Signal::QUIT,
    ];
    status.success()
        || requests
            .iter()
            .any(|signal| status.signal() == Some(signal.as_raw()))
}

impl Running {
    async fn start(launcher: &Launcher, name: &str, program: &Program) -> Result<Self> {
        let http = http().action("make an HTTP client")?;
        ports::retrying(|| async {
            let running = Self::spawn(launcher, name, program)?;
            let url = format!("http://{}/readyz", running.health);
            running
                .process
                .until(|| crate::is_healthy(&http, &url))
                .await?;
            Ok(running)
        })
        .await
    }

    fn spawn(launcher: &Launcher, name: &str, program: &Program) -> Result<Self> {
        let address = || ports::free().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let (health, diagnostics) = (address()?, address()?);
        let program = program
            .clone()
            .flag("--health-addr", health.to_string())
            .flag("--diagnostics-address", diagnostics.to_string())
            .args(["--insecure-diagnostics"]);
        Ok(Self {
            process: launcher.spawn(name, &program)?,
            health,
            diagnostics,
        })
    }
}

fn http() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(30))
        .build()
}
