//! Azure Resource Manager (ARM) and Entra, offline.
//!
//! [`Simulator`] serves the three Azure clouds on loopback, over HTTPS and as a CONNECT proxy.
//! [`Control`] inspects it, injects faults and edits resources out of band.
//!
//! ```text
//! listeners (TLS, proxy) -> state (token, faults, limits, log) -> arm (shared rules) -> kinds (per type)
//! ```
//!
//! Invariants:
//! - It shares no code with our Azure client, so that the two cannot agree by sharing a mistake.
//! - It opens no connection. The proxy answers for Azure's hosts itself and refuses all others.
//! - A request for something that it does not model fails with 501, and never pretends to succeed.
//! - A refused request changes nothing, and an accepted one is on disk before it is answered.

mod arm;
mod cloud;
mod control;
mod digest;
mod entra;
mod faults;
mod folder;
mod id;
mod journal;
mod json;
mod kinds;
mod listeners;
mod log;
mod options;
mod settings;
mod state;
mod throttle;
mod wire;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

pub use cloud::Cloud;
pub use control::{
    Call, Cluster, Contrary, Control, Effect, Exchange, Filter, Guest, Injected, Instance,
    Inventory, Login, Resource, Setting, Taint, TokenRequest,
};
pub use kinds::compute::Size;
pub use options::{Latency, Options};

use folder::Folder;
use listeners::Listeners;
use state::Shared;

/// Why the simulator could not start, or could not do what [`Control`] asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("another simulator is running in {}; stop it or choose another folder", .0.display())]
    InUse(PathBuf),
    #[error("{} is damaged ({problem}); repair it, or remove its folder to start afresh", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("could not start the simulator's servers")]
    Serve(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("could not reach the simulator's control endpoint; is the simulator running?")]
    Unreachable(#[from] reqwest::Error),
    #[error("the simulator refused: {0}")]
    Refused(String),
}

impl Error {
    fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File {
            path: path.to_owned(),
            source,
        }
    }

    fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }

    fn serve(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Serve(Box::new(source))
    }
}

/// A running simulator. Dropping it stops it; its state stays in its folder.
///
/// It has its own thread, so it outlives the async runtime that started it, and tests that each have
/// their own runtime can share one.
pub struct Simulator {
    environment: Vec<(String, String)>,
    control: Control,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Simulator {
    /// Starts serving, and resumes whatever `options.dir` holds.
    pub async fn start(options: Options) -> Result<Self, Error> {
        tokio::task::spawn_blocking(move || Self::start_blocking(&options))
            .await
            .map_err(Error::serve)?
    }

    fn start_blocking(options: &Options) -> Result<Self, Error> {
        let folder = Folder::claim(&options.dir)?;
        let listeners = Listeners::bind(&folder)?;
        let shared = Arc::new(Shared::open(&folder, options, &listeners)?);
        let environment = folder.publish(listeners.ports())?;
        let control = Control::at(listeners.ports())?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::serve)?;
        let (stop, stopped) = oneshot::channel::<()>();
        let serve = move || {
            runtime.block_on(async {
                tokio::select! {
                    Err(error) = listeners.serve(&shared) => tracing::error!(%error, "the simulator stopped"),
                    () = shared.end_operations_on_time() => {}
                    _ = stopped => {}
                }
            });
            // Release the folder's lock only after all tasks that could write to it are gone.
            drop(runtime);
            drop(folder);
        };
        let thread = std::thread::Builder::new()
            .name("simulator".to_owned())
            .spawn(serve)
            .map_err(Error::serve)?;
        Ok(Self {
            environment,
            control,
            running: Some((stop, thread)),
        })
    }

    /// The pairs of `azure.env`, which point any Azure client at this simulator.
    pub fn environment(&self) -> Vec<(String, String)> {
        self.environment.clone()
    }

    /// A handle on the control endpoint.
    pub fn control(&self) -> Control {
        self.control.clone()
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic of that thread has been printed already.
            let _ = thread.join();
        }
    }
}
