//! A sandbox's single etcd. Each API server stores its objects under its own key prefix.
//!
//! etcd listens only on Unix sockets in its private folder, which keeps other users out without TLS. An
//! API server makes one connection per kind, and the TLS handshakes would double its startup time.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::error::{Action, Result, on_file};
use crate::files;
use crate::options::Program;
use crate::process::{Launcher, Process};

/// etcd requires a socket name of the form `host:port`, and resolves it in its working directory.
const SOCKET: &str = "clients:0";
/// etcd requires a peer listener even for a single member.
const PEER_SOCKET: &str = "peers:0";

pub(crate) struct Etcd {
    dir: PathBuf,
    http: reqwest::Client,
    _process: Process,
    _open_dir: File,
}

impl Etcd {
    pub(crate) async fn start(launcher: &Launcher, binary: &Path, dir: &Path) -> Result<Self> {
        files::create_dir(dir)?;
        let open_dir = File::open(dir).map_err(on_file("open", dir))?;
        // A killed etcd leaves its socket files behind, and a new one could not bind them.
        for socket in [SOCKET, PEER_SOCKET] {
            let _ = std::fs::remove_file(dir.join(socket));
        }
        let http = reqwest::Client::builder()
            .unix_socket(short_path(dir, &open_dir).join(SOCKET))
            .tls_certs_only([])
            .timeout(Duration::from_secs(60))
            .build()
            .action("make a client for etcd")?;
        let program = Program::new(binary)
            .in_dir(dir)
            // etcd connects only to its own socket, but would use the proxy even for that.
            .env("HTTPS_PROXY", "")
            .env("GOGC", "400")
            .flag("--data-dir", "data")
            .flag("--listen-client-urls", url(SOCKET))
            .flag("--advertise-client-urls", url(SOCKET))
            .flag("--listen-peer-urls", url(PEER_SOCKET))
            // The single member becomes leader only after the election timeout, which is 1 s by
            // default.
            .args(["--election-timeout=100", "--heartbeat-interval=20"]);

        let mut process = launcher.spawn("etcd", &program)?;
        process
            .until(|| crate::is_healthy(&http, "http://localhost/health"))
            .await?;
        launcher.depend_on(&mut process);
        Ok(Self {
            dir: dir.to_owned(),
            http,
            _process: process,
            _open_dir: open_dir,
        })
    }

    /// Configures an API server to store its objects in this etcd under `prefix`.
    pub(crate) fn attach(&self, api_server: Program, prefix: &str) -> Program {
        api_server
            .in_dir(&self.dir)
            .flag("--etcd-servers", url(SOCKET))
            .flag("--etcd-prefix", prefix)
    }

    /// Deletes all that was stored under `prefix`.
    pub(crate) async fn erase(&self, prefix: &str) -> Result<()> {
        // "0" is the character after "/".
        let range = json!({
            "key": STANDARD.encode(format!("{prefix}/")),
            "range_end": STANDARD.encode(format!("{prefix}0")),
        });
        let request = self.http.post("http://localhost/v3/kv/deleterange");
        let response = request.json(&range).send().await;
        response
            .and_then(reqwest::Response::error_for_status)
            .action(format_args!("erase {prefix} in etcd"))?;
        Ok(())
    }
}

fn url(socket: &str) -> String {
    format!("unix://{socket}")
}

/// Returns a short path to `dir`. A socket path is limited to about 100 bytes, and the user's folder
/// may have a longer one.
fn short_path(dir: &Path, open_dir: &File) -> PathBuf {
    let through_descriptor = PathBuf::from(format!("/proc/self/fd/{}", open_dir.as_raw_fd()));
    if through_descriptor.exists() {
        through_descriptor
    } else {
        dir.to_owned()
    }
}
