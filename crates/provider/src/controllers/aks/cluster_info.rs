//! The ConfigMap that lets self-managed nodes join an AKS cluster.

use std::time::Duration;

use capz_arm::Secret;
use capz_runtime::{Backoff, Error, chain};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use crate::context::FIELD_MANAGER;
use crate::controllers::restart;
use crate::scope::Scope;
use crate::shared::cached_read::hash;
use crate::workload_client::{connect, with_timeout};

const NAME: &str = "cluster-info";
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(1800);

/// Writes the ConfigMap `kube-public/cluster-info`, by which kubeadm nodes join. Nothing else needs it,
/// so it is written in the background and blocks nothing.
#[derive(Default)]
pub(super) struct ClusterInfo {
    input_hash: Option<u64>,
    writer_task: JoinSet<()>,
    first_check: Option<Instant>,
}

impl ClusterInfo {
    /// Whether to go on. After a restart, the clusters that were ready are not all contacted at once.
    pub(super) fn is_due(&mut self, scope: &Scope<'_>) -> bool {
        let (stagger, period) = (&scope.ctx.startup_stagger, scope.ctx.settings.sync_period);
        let due = *(self.first_check).get_or_insert_with(|| match restart::is_at_rest(scope) {
            true => stagger.next_slot("", NAME, period),
            false => Instant::now(),
        });
        let is_due = due <= Instant::now();
        if !is_due {
            scope.pass.wake_at(due);
        }
        is_due
    }

    /// Starts a task that retries the write until it succeeds, if the inputs have changed.
    pub(super) fn ensure(&mut self, kubeconfig: &Secret, content: String) {
        let input_hash = Some(hash(&(kubeconfig, &content)));
        if std::mem::replace(&mut self.input_hash, input_hash) == input_hash {
            return;
        }
        let kubeconfig = kubeconfig.clone();
        let attempts = async move {
            let mut backoff = Backoff::default();
            while let Err(error) = with_timeout(write_cluster_info(&kubeconfig, &content)).await {
                tracing::info!(
                    "kube-public/cluster-info is not written yet: {}",
                    chain(&error)
                );
                tokio::time::sleep(backoff.next(FIRST_RETRY, SLOWEST_RETRY)).await;
            }
        };
        self.writer_task = JoinSet::new();
        self.writer_task.spawn(attempts.in_current_span());
    }
}

async fn write_cluster_info(kubeconfig: &Secret, content: &str) -> Result<(), Error> {
    let api = Api::<ConfigMap>::namespaced(connect(kubeconfig).await?, "kube-public");
    let existing = api
        .get_opt(NAME)
        .await
        .map_err(|error| Error::kube("read it", error))?;
    if existing
        .and_then(|found| found.data?.remove("kubeconfig"))
        .as_deref()
        == Some(content)
    {
        return Ok(());
    }
    let wanted = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"kubeconfig": content}});
    let params = PatchParams::apply(FIELD_MANAGER).force();
    api.patch(NAME, &params, &Patch::Apply(wanted))
        .await
        .map(drop)
        .map_err(|error| Error::kube("write it", error))
}
