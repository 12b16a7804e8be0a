//! Finds or downloads etcd, kube-apiserver and kube-controller-manager.

mod package;
#[cfg(test)]
mod tests;

use std::env;
use std::path::{Path, PathBuf};

use rattler_conda_types::{Channel, ChannelConfig, Subdir};

use self::package::Package;
use crate::error::{Action, Error, Result};
use crate::options::Reporter;

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

const ETCD_LINUX_64: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    size: 23_939_076,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &[ETCD],
};

const KUBERNETES_LINUX_64: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    size: 62_080_794,
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    programs: &[API_SERVER, CONTROLLER_MANAGER],
};

/// The programs that a sandbox runs.
#[derive(Clone, Debug)]
pub struct Binaries {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
}

impl Binaries {
    /// Finds the programs in `KUBEBUILDER_ASSETS`, or else in the cache, downloading them if necessary.
    pub async fn locate(report: &Reporter) -> Result<Self> {
        if let Some(dir) = env::var_os("KUBEBUILDER_ASSETS").filter(|dir| !dir.is_empty()) {
            return Self::supplied(&std::path::absolute(dir).action("find KUBEBUILDER_ASSETS")?);
        }
        let (subdir, etcd, kubernetes) = pinned(env::consts::OS, env::consts::ARCH)?;
        let cache = cache_dir()?;
        let config = ChannelConfig::default_with_root_dir(cache.clone());
        let channel = Channel::from_name("conda-forge", &config).platform_url(subdir);
        let (etcd, kubernetes) = tokio::try_join!(
            etcd.ensure(channel.as_str(), &cache, report),
            kubernetes.ensure(channel.as_str(), &cache, report),
        )?;
        Ok(Self {
            etcd: etcd.join(ETCD),
            api_server: kubernetes.join(API_SERVER),
            controller_manager: kubernetes.join(CONTROLLER_MANAGER),
        })
    }

    fn supplied(dir: &Path) -> Result<Self> {
        let find = |program| {
            Some(dir.join(program))
                .filter(|path| path.is_file())
                .ok_or_else(|| Error::MissingAsset {
                    dir: dir.to_owned(),
                    program,
                })
        };
        Ok(Self {
            etcd: find(ETCD)?,
            api_server: find(API_SERVER)?,
            controller_manager: find(CONTROLLER_MANAGER)?,
        })
    }
}

fn pinned(os: &str, arch: &str) -> Result<(Subdir, Package<'static>, Package<'static>)> {
    match (os, arch) {
        ("linux", "x86_64") => Ok((Subdir::Linux64, ETCD_LINUX_64, KUBERNETES_LINUX_64)),
        _ => Err(Error::UnsupportedPlatform {
            platform: format!("{os} on {arch}"),
        }),
    }
}

fn cache_dir() -> Result<PathBuf> {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|dir| dir.join("capz"))
        .ok_or("set HOME or XDG_CACHE_HOME")
        .action("choose a folder for downloads")
}
