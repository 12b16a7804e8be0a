//! Starts the parts of a sandbox in order, and keeps them running.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use capz_simulator::Control;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::api_server::{ApiServer, Running, Spec};
use crate::azure::SimulatorHandle;
use crate::binaries::Binaries;
use crate::error::Result;
use crate::etcd::Etcd;
use crate::files::{self, Lock};
use crate::folder::Folder;
use crate::install;
use crate::machine_api;
use crate::manager::{self, Account, Manager};
use crate::options::{Event, Options, Program, WorkloadApi};
use crate::process::{Launcher, Process};
use crate::release::ClusterApi;
use crate::stand_in::StandIn;
use crate::workload::self_managed::{self, HostingSettings};
use crate::workload::{Host, Workloads};

/// The handles that a started sandbox passes back to its `Sandbox` value.
pub(crate) struct Access {
    pub(crate) dir: PathBuf,
    pub(crate) kubeconfig: String,
    pub(crate) api_server: Weak<Running>,
    pub(crate) azure: Control,
    pub(crate) launcher: Launcher,
    pub(crate) account: Option<Account>,
}

/// Runs a sandbox until `stop` resolves or a part fails. When it returns, all parts have ended.
pub(crate) async fn run(
    options: Options,
    folder: &Folder,
    started: oneshot::Sender<Access>,
    stop: impl Future,
) -> Result<()> {
    let azure = SimulatorHandle::start(options.azure.clone(), folder).await?;
    let (failures, mut failed) = mpsc::unbounded_channel();
    let launcher = Launcher {
        logs: folder.logs(),
        env: azure.child_environment(folder)?,
        failures,
    };
    let mut hosting = None;
    let outcome = tokio::select! {
        biased;
        _ = stop => Ok(()),
        Some(error) = failed.recv() => Err(error),
        outcome = serve(&options, folder, &azure, launcher, &mut hosting, started) => outcome,
    };
    if hosting.is_some() {
        // A shared simulator outlives this sandbox, and must stop waiting for it to start API servers.
        let _ = azure.control.host_api_servers(false).await;
    }
    outcome
}

async fn serve(
    options: &Options,
    folder: &Folder,
    azure: &SimulatorHandle,
    launcher: Launcher,
    hosting: &mut Option<Lock>,
    started: oneshot::Sender<Access>,
) -> Result<()> {
    folder.keep_flavour(options.openshift)?;
    let report = &options.report;
    let starting = |part| report(Event::Starting { part });
    let binaries = Binaries::locate(report).await?;

    starting("the management cluster");
    let etcd = Arc::new(Etcd::start(&launcher, &binaries.etcd, &folder.private("etcd")).await?);
    // OpenShift asks for rights on an owner from whoever writes a reference to it.
    let strict_owners = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    let api_server =
        Program::new(&binaries.api_server).args(options.openshift.then_some(strict_owners));
    let spec = Spec {
        name: "kube-apiserver".to_owned(),
        context: "capz-sandbox".to_owned(),
        program: match options.audit {
            true => audited(api_server, folder)?,
            false => api_server,
        },
        dir: folder.private("management"),
        prefix: "/registry".to_owned(),
    };
    let host = Host {
        launcher: launcher.clone(),
        etcd: etcd.clone(),
        api_server: binaries.api_server.clone(),
        dir: folder.private("workloads"),
        azure: azure.control.clone(),
        workload_api: options.workload_api.clone(),
        gateway: None,
    };
    // Among sandboxes that share a simulator, the holder of this lock runs the workload API servers.
    // The others wait for the lock.
    let lock = azure.dir.join("workloads.lock");
    let may_host = !(azure.is_shared() && matches!(host.workload_api, WorkloadApi::None));
    if may_host {
        *hosting = Lock::try_acquire(&lock)?;
    }
    let resume = async {
        match hosting {
            Some(_) => Workloads::resume(host.clone()).await.map(Some),
            None => Ok(None),
        }
    };
    let (management, workloads) =
        tokio::try_join!(ApiServer::start(&launcher, &etcd, &spec), resume)?;
    publish_certificate(&management, folder)?;

    starting("the controllers");
    let built_in = |name, controllers| {
        run_built_in(
            &launcher,
            &binaries.controller_manager,
            &management,
            name,
            controllers,
        )
    };
    // Cluster API's real controllers have no permissions until their ClusterRoles are aggregated.
    let of_cluster_api = options.cluster_api.iter().flat_map(|it| &it.controllers);
    let _aggregator = (options.cluster_api.is_some() || options.other_provider.is_some())
        .then(|| built_in("role-aggregation", "clusterrole-aggregation"))
        .transpose()?;
    let mut released = Vec::new();
    for controller in of_cluster_api {
        released.push(Manager::install_released(&launcher, &management, controller).await?);
    }
    let has_real_kubeadm = options
        .cluster_api
        .as_ref()
        .is_some_and(ClusterApi::has_kubeadm);
    let _stand_in = match has_real_kubeadm {
        true => None,
        false => Some(StandIn::start(&management, options.cluster_api.is_some()).await?),
    };
    let own_host = Host {
        dir: folder.private("self-managed"),
        ..host.clone()
    };
    let settings = HostingSettings {
        has_strict_nodes: options.strict_nodes,
        simulates_control_plane: has_real_kubeadm,
    };
    let self_managed = self_managed::follow(own_host, &management.client, settings);
    let mut _machine_api = None;
    if options.openshift {
        _machine_api = Some(machine_api::start(&management, azure.control.clone()).await?);
    }
    if let Some(provider) = &options.other_provider {
        released.push(Manager::install_released(&launcher, &management, provider).await?);
    }
    let mut manager = None;
    if let Some(program) = &options.manager {
        let mut program = program.clone().flag("--webhook-bind-address", "127.0.0.1");
        if options.openshift
            && let Some(stored) = machine_api::stored_subscription(&management.client).await?
        {
            program = program.env("AZURE_SUBSCRIPTION_ID", stored);
        }
        let running = Manager::install(
            &launcher,
            &management,
            "manager",
            &program,
            &options.install,
        )
        .await?;
        manager::write_pid(&folder.manager_pid(), running.pid())?;
        manager = Some(running);
    }
    let mut _installer = None;
    if options.openshift && (manager.is_some() || options.other_provider.is_some()) {
        _installer = Some(machine_api::start_installer(&management, azure.control.clone()).await?);
    }
    // The garbage collector discovers new kinds only every 30 s, so it starts after the last CRD is
    // installed.
    let collector = built_in(
        "kube-controller-manager",
        "garbagecollector,namespace,clusterrole-aggregation",
    )?;
    if manager.is_some() {
        // Until its ClusterRoles are aggregated, the manager's webhooks can read nothing and would
        // refuse what the user applies.
        let has_rights = || install::roles_are_aggregated(&management.client, &options.install);
        collector.until(has_rights).await?;
    }

    if options.openshift {
        collector
            .until(|| machine_api::policies_work(&management.client))
            .await?;
    }

    files::write(&folder.kubeconfig(), &management.kubeconfig)?;
    let _ = started.send(Access {
        dir: folder.path().to_owned(),
        kubeconfig: management.kubeconfig.clone(),
        api_server: management.running(),
        azure: azure.control.clone(),
        launcher: launcher.clone(),
        account: manager.as_ref().map(|manager| manager.account.clone()),
    });

    let host_workloads = async {
        match workloads {
            Some(workloads) => workloads.follow().await,
            None if may_host => {
                *hosting = Some(Lock::acquire(&lock).await?);
                Workloads::resume(host).await?.follow().await
            }
            None => std::future::pending().await,
        }
    };
    let supervise = async {
        match manager {
            Some(manager) => manager.supervise(&folder.manager_pid(), report).await,
            None => std::future::pending().await,
        }
    };
    tokio::try_join!(host_workloads, self_managed, supervise).map(drop)
}

fn audited(api_server: Program, folder: &Folder) -> Result<Program> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{ "level": "Metadata", "userGroups": ["system:serviceaccounts"] }],
    });
    let file = folder.private("audit-policy.json");
    files::write(&file, policy.to_string())?;
    Ok(api_server
        .flag("--audit-policy-file", file)
        .flag(
            "--audit-log-path",
            folder.path().join("kube-requests.jsonl"),
        )
        // In megabytes. This prevents log rotation, which would lose lines for tools that count
        // requests.
        .args(["--audit-log-maxsize=1000000"]))
}

/// Writes a webhook serving certificate for controllers that the user runs against the sandbox.
fn publish_certificate(management: &ApiServer, folder: &Folder) -> Result<()> {
    let dir = folder.path().join("webhook-certs");
    let identity = management.pki.issue("webhook", None)?;
    files::write(&dir.join("ca.crt"), &management.pki.certificate)?;
    files::write(&dir.join("tls.crt"), identity.certificate)?;
    files::write(&dir.join("tls.key"), identity.key)
}

/// Starts kube-controller-manager with only the given controllers, which must work without pods.
fn run_built_in(
    launcher: &Launcher,
    binary: &Path,
    management: &ApiServer,
    name: &str,
    controllers: &str,
) -> Result<Process> {
    let kubeconfig = management.pki.file("admin.kubeconfig");
    files::write(&kubeconfig, &management.kubeconfig)?;
    let program = Program::new(binary)
        .flag("--kubeconfig", kubeconfig)
        .flag("--controllers", controllers)
        .args([
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
    let mut process = launcher.spawn(name, &program)?;
    launcher.depend_on(&mut process);
    Ok(process)
}
