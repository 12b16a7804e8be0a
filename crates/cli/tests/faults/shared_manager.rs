//! One manager serves many runs at once, so that one kill and one start count for all of them.
//!
//! Nothing is done to the manager until every worker has requested an action. So a run never sees a
//! restart that it did not ask for, which might hide a bug.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use capz_harness::{patience, sum};
use capz_sandbox::{Manager, Sandbox};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::proxy::Proxy;

/// What a worker can request. When workers request different actions, the one listed first is done
/// first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    /// Waits until no pass is under way or queued. That never happens while a write is held.
    Idle,
    RestartApiServer,
    /// SIGKILL. The worker continues before the next process starts, so that it can prepare for that.
    Kill,
    /// Starts a new process, and waits until it has reconciled every object.
    Restart,
}

/// `None` means that a worker has finished.
type Message = Option<(Action, oneshot::Sender<()>)>;

pub(crate) struct SharedManager {
    sandbox: Arc<Sandbox>,
    proxy: Arc<Proxy>,
    manager: Manager,
}

/// Does one run after another, with the shared manager.
pub(crate) struct Worker {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) log: PathBuf,
    messages: mpsc::UnboundedSender<Message>,
}

impl Worker {
    pub(crate) async fn request(&self, action: Action) {
        let (done, performed) = oneshot::channel();
        self.messages.send(Some((action, done))).unwrap();
        let _ = performed.await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.messages.send(None);
    }
}

impl SharedManager {
    pub(crate) async fn start() -> Self {
        let sandbox = capz_harness::sandbox().await;
        let proxy = Proxy::start(&sandbox).await;
        // The sandbox's own manager answers the webhooks, as a second replica would. A held write blocks
        // one of a controller's concurrent passes, so the limits must be high.
        let program = capz_harness::manager().args([
            "--webhook-port=0",
            "--azurecluster-concurrency=100",
            "--azuremachine-concurrency=100",
            "--azuremachinepool-concurrency=100",
            "--service-operator-concurrency=100",
        ]);
        let manager = sandbox.start_manager_via(proxy.port, "swept", program);
        Self {
            manager: manager.await.unwrap(),
            sandbox,
            proxy,
        }
    }

    /// Runs `work` on `size` concurrent workers, each with its number.
    pub(crate) async fn run_workers<T>(
        &mut self,
        size: usize,
        work: impl AsyncFn(usize, Worker) -> T,
    ) -> Vec<T> {
        let (messages, inbox) = mpsc::unbounded_channel();
        let workers = Vec::from_iter((0..size).map(|number| {
            let worker = Worker {
                sandbox: self.sandbox.clone(),
                proxy: self.proxy.clone(),
                log: self.manager.log().to_owned(),
                messages: messages.clone(),
            };
            work(number, worker)
        }));
        tokio::join!(futures::future::join_all(workers), self.serve(size, inbox)).0
    }

    async fn serve(&mut self, mut size: usize, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let mut waiting = Vec::new();
        while size > 0 {
            match inbox.recv().await.unwrap() {
                Some(action) => waiting.push(action),
                None => size -= 1,
            }
            let first = waiting.iter().map(|(action, _)| *action).min();
            if let Some(first) = first.filter(|_| waiting.len() == size) {
                let own = waiting.extract_if(.., |(action, _)| *action == first);
                self.perform(first, own.map(|(_, done)| done).collect())
                    .await;
            }
        }
    }

    /// The workers continue when their senders in `waiting` are dropped.
    async fn perform(&mut self, action: Action, mut waiting: Vec<oneshot::Sender<()>>) {
        match action {
            Action::Idle => {}
            Action::RestartApiServer => self.sandbox.restart_api_server().await.unwrap(),
            Action::Kill | Action::Restart => {
                self.manager.kill();
                self.proxy.note_kill();
                waiting.retain(|_| action == Action::Restart);
                self.manager.restart().await.unwrap();
            }
        }
        if matches!(action, Action::Idle | Action::Restart) {
            let idle = timeout(patience(), self.until_idle()).await;
            idle.expect("the manager never falls idle");
        }
        self.proxy.note_activity();
    }

    /// A manager is ready only once all objects are queued, so by now each has had a pass.
    async fn until_idle(&self) {
        loop {
            let text = self.manager.metrics().await.unwrap();
            let busy =
                sum(&text, "workqueue_depth") + sum(&text, "controller_runtime_active_workers");
            if busy == 0.0 {
                return;
            }
            sleep(Duration::from_millis(150)).await;
        }
    }
}
