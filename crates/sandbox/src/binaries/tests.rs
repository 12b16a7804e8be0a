use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ring::digest;
use tempfile::TempDir;

use super::package::hex;
use super::*;

const FILE: &str = "tool-1.0-0.tar.bz2";

/// A channel on loopback with one package, and an empty cache.
struct Mirror {
    url: String,
    sha256: String,
    size: u64,
    downloads: Arc<AtomicUsize>,
    cache: TempDir,
}

impl Mirror {
    async fn start() -> Self {
        crate::install_tls_provider();
        let encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        let mut tar = tar::Builder::new(encoder);
        for path in ["bin/other", "bin/tool"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(path.len() as u64);
            tar.append_data(&mut header, path, path.as_bytes()).unwrap();
        }
        let archive = tar.into_inner().unwrap().finish().unwrap();

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mirror = Self {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            sha256: hex(digest::digest(&digest::SHA256, &archive).as_ref()),
            size: archive.len() as u64,
            downloads: Arc::default(),
            cache: TempDir::new().unwrap(),
        };
        let downloads = mirror.downloads.clone();
        let serve = axum::routing::get(move || async move {
            downloads.fetch_add(1, Ordering::SeqCst);
            archive
        });
        let routes = axum::Router::new().route(&format!("/{FILE}"), serve);
        tokio::spawn(axum::serve(listener, routes).into_future());
        mirror
    }

    fn package(&self) -> Package<'_> {
        Package {
            file: FILE,
            size: self.size,
            sha256: &self.sha256,
            programs: &["tool"],
        }
    }

    async fn ensure(&self, package: Package<'_>) -> Result<PathBuf> {
        let report: Reporter = Arc::new(|_| {});
        package.ensure(&self.url, self.cache.path(), &report).await
    }
}

#[tokio::test]
async fn simultaneous_starts_download_once() {
    let mirror = Mirror::start().await;
    let package = mirror.package();
    let (first, second) = tokio::try_join!(mirror.ensure(package), mirror.ensure(package)).unwrap();

    assert_eq!(first, second);
    assert_eq!(mirror.downloads.load(Ordering::SeqCst), 1);
    let tool = first.join("tool");
    assert_eq!(fs::read_to_string(&tool).unwrap(), "bin/tool");
    assert_ne!(tool.metadata().unwrap().permissions().mode() & 0o100, 0);
    assert!(!first.join("other").exists());
}

#[tokio::test]
async fn a_wrong_checksum_is_named_and_nothing_is_kept() {
    let mirror = Mirror::start().await;
    let pinned = Package {
        sha256: "00ff",
        ..mirror.package()
    };
    let message = mirror.ensure(pinned).await.unwrap_err().to_string();

    let expected = format!("SHA-256 {}, expected 00ff", mirror.sha256);
    assert!(message.contains(&expected), "{message}");
    let kept: Vec<_> = fs::read_dir(mirror.cache.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(kept, ["tool-1.0-0.lock"]);
}

#[tokio::test]
async fn a_failed_download_names_the_address_and_the_answer() {
    let mirror = Mirror::start().await;
    let absent = Package {
        file: "absent-1.0-0.conda",
        ..mirror.package()
    };
    let Err(Error::Download { url, source }) = mirror.ensure(absent).await else {
        panic!("the download should fail");
    };
    assert_eq!(url, format!("{}absent-1.0-0.conda", mirror.url));
    assert_eq!(source.status(), Some(reqwest::StatusCode::NOT_FOUND));
}

#[tokio::test]
async fn a_damaged_cache_is_filled_again() {
    let mirror = Mirror::start().await;
    let dir = mirror.ensure(mirror.package()).await.unwrap();
    fs::remove_file(dir.join("tool")).unwrap();
    fs::create_dir(mirror.cache.path().join("tool-1.0-0.partial")).unwrap();

    mirror.ensure(mirror.package()).await.unwrap();
    assert!(dir.join("tool").is_file());
}

#[test]
fn a_missing_supplied_program_is_named() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join(ETCD), "").unwrap();
    fs::write(dir.path().join(API_SERVER), "").unwrap();
    let message = Binaries::supplied(dir.path()).unwrap_err().to_string();
    assert!(
        message.contains("has no kube-controller-manager"),
        "{message}"
    );
}

#[test]
fn the_error_for_an_unsupported_platform_gives_a_remedy() {
    let message = pinned("macos", "aarch64").unwrap_err().to_string();
    assert!(message.contains("macos on aarch64"), "{message}");
    assert!(message.contains("KUBEBUILDER_ASSETS"), "{message}");
}
