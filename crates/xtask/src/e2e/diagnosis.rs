//! Diagnostics for a failed run. They are best effort, since the cluster itself may be broken.

use std::path::Path;
use std::time::Duration;

use capz_json::{list, text};
use kube::api::LogParams;
use kube::core::Request;
use serde_json::Value;
use tokio::process::Command;

use super::clusters::{self, AKS, SELF_MANAGED};
use super::management::{Management, POD, name_of, require};
use super::{manager, simulator};

const LOG_LINES: i64 = 30;
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn print(management: &Management, capz: &Path, kubeconfig: &Path) {
    let all = async {
        for (namespace, labels) in [(simulator::NAMESPACE, ""), ("", manager::PROVIDER_LABEL)] {
            let pods = management.list(POD, namespace, labels).await;
            for pod in pods.unwrap_or_default() {
                print_pod(management, &pod).await;
            }
        }
        for cluster in [AKS, SELF_MANAGED] {
            let mut status = Command::new(capz);
            status.args(["status", cluster, "--namespace", clusters::NAMESPACE]);
            status.arg("--kubeconfig").arg(kubeconfig);
            if let Ok(output) = status.kill_on_drop(true).output().await {
                eprintln!("{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    };
    let _ = tokio::time::timeout(TIMEOUT, all).await;
}

async fn print_pod(management: &Management, pod: &Value) {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), name_of(pod));
    eprintln!("\nPod {namespace}/{name}");
    let readiness = require(pod, "PodScheduled").and_then(|()| require(pod, "Ready"));
    if let Err(problem) = &readiness {
        eprintln!("{problem}");
        for container in list(&pod["status"]["containerStatuses"]) {
            eprintln!("{}: {}", text(&container["name"]), container["state"]);
        }
    }
    // The logs of Cluster API's controllers are long, and their conditions say more.
    if readiness.is_err() || [simulator::NAMESPACE, manager::NAMESPACE].contains(&namespace) {
        let params = LogParams {
            tail_lines: Some(LOG_LINES),
            ..Default::default()
        };
        let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        if let Ok(request) = pods.logs(name, &params) {
            let log = management.client.request_text(request).await;
            eprintln!("{}", log.unwrap_or_else(|error| format!("no log: {error}")));
        }
    }
}
