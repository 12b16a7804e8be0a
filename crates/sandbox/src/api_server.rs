//! A real kube-apiserver, for the management cluster or for a workload cluster.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::Request;
use kube::{Api, Client};
use tokio::sync::Mutex;

use crate::error::Result;
use crate::etcd::Etcd;
use crate::kubeconfig::{self, Endpoint};
use crate::options::Program;
use crate::pki::{self, Authority};
use crate::process::{Launcher, Process};
use crate::{files, ports};

/// The settings that differ between API servers.
pub(crate) struct Spec {
    /// The name of its log file.
    pub(crate) name: String,
    /// The name of the context in its kubeconfigs.
    pub(crate) context: String,
    pub(crate) program: Program,
    /// The folder that keeps its keys and its port across restarts.
    pub(crate) dir: PathBuf,
    /// The key prefix of its objects in etcd.
    pub(crate) prefix: String,
}

pub(crate) struct ApiServer {
    pub(crate) endpoint: Endpoint,
    pub(crate) pki: Authority,
    /// An administrator's kubeconfig.
    pub(crate) kubeconfig: String,
    pub(crate) client: Client,
    running: Arc<Running>,
}

/// The API server's process, with the settings needed to restart it.
pub(crate) struct Running {
    launcher: Launcher,
    name: String,
    program: Program,
    process: Mutex<Process>,
}

impl Running {
    /// Sends SIGKILL, and returns once a new process on the same port answers `client`.
    pub(crate) async fn restart(&self, client: &Client) -> Result<()> {
        let mut process = self.process.lock().await;
        process.kill();
        *process = spawn(&self.launcher, &self.name, &self.program, client).await?;
        Ok(())
    }
}

impl ApiServer {
    pub(crate) async fn start(launcher: &Launcher, etcd: &Etcd, spec: &Spec) -> Result<Self> {
        ports::retrying(|| Self::try_start(launcher, etcd, spec)).await
    }

    /// Returns a client in the group `system:masters` that authenticates as `user`, for admission
    /// policies that check the user name.
    pub(crate) fn client_as(&self, user: &str) -> Result<Client> {
        let identity = self.pki.issue(user, Some("system:masters"))?;
        kubeconfig::client(&self.endpoint.with_certificate(&identity)?)
    }

    /// Returns a handle for restarting the process. The handle does not keep the process alive.
    pub(crate) fn running(&self) -> Weak<Running> {
        Arc::downgrade(&self.running)
    }

    async fn try_start(launcher: &Launcher, etcd: &Etcd, spec: &Spec) -> Result<Self> {
        let pki = Authority::open(&spec.dir)?;
        let (signing, verifying) = (pki.file("sa.key"), pki.file("sa.pub"));
        files::write(&verifying, pki::key_in(&signing)?.public_key_pem())?;
        let port = ports::remembered(&pki.file("port"))?;
        let program = etcd
            .attach(spec.program.clone(), &spec.prefix)
            .flag("--secure-port", port.to_string())
            .flag("--client-ca-file", pki.file("ca.crt"))
            .flag("--tls-cert-file", pki.file("tls.crt"))
            .flag("--tls-private-key-file", pki.file("tls.key"))
            .flag("--service-account-signing-key-file", signing)
            .flag("--service-account-key-file", verifying)
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                // Kubernetes refuses to publish a loopback address as an endpoint.
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                // Both admission plugins depend on controllers that do not run here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
                // The DaemonSets of storage drivers are privileged.
                "--allow-privileged=true",
                // The watch cache stores each object in every served version, which costs one
                // conversion per version.
                "--watch-cache=false",
            ])
            // Less frequent Go garbage collection shortens the startup considerably.
            .env("GOGC", "400");

        let endpoint = Endpoint {
            name: spec.context.clone(),
            url: format!("https://127.0.0.1:{port}"),
            authority: pki.certificate.clone(),
        };
        let kubeconfig = endpoint.with_certificate(&pki.issue("admin", Some("system:masters"))?)?;
        let client = kubeconfig::client(&kubeconfig)?;
        let running = Arc::new(Running {
            process: Mutex::new(spawn(launcher, &spec.name, &program, &client).await?),
            launcher: launcher.clone(),
            name: spec.name.clone(),
            program,
        });
        Ok(Self {
            endpoint,
            pki,
            kubeconfig,
            client,
            running,
        })
    }
}

async fn spawn(
    launcher: &Launcher,
    name: &str,
    program: &Program,
    client: &Client,
) -> Result<Process> {
    let mut process = launcher.spawn(name, program)?;
    process.until(|| is_ready(client)).await?;
    launcher.depend_on(&mut process);
    Ok(process)
}

async fn is_ready(client: &Client) -> bool {
    let Ok(request) = Request::new("").get("readyz", &Default::default()) else {
        return false;
    };
    // The built-in namespaces may appear a moment after the server says that it is ready.
    let namespaces = Api::<Namespace>::all(client.clone());
    client.request_text(request).await.is_ok()
        && namespaces.get("default").await.is_ok()
        && namespaces.get("kube-public").await.is_ok()
}
