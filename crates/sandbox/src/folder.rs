//! The layout of a sandbox's folder.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{Action, Error, Result, on_file};
use crate::files::{self, Lock};

const PRIVATE: &str = "sandbox-state";
const KUBECONFIG: &str = "kubeconfig";
pub(crate) const CLUSTERS: &str = "kubeconfigs";

/// A folder that no other sandbox uses while this value lives.
pub(crate) struct Folder {
    dir: PathBuf,
    _lock: Lock,
}

impl Folder {
    pub(crate) fn claim(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir).map_err(on_file("find", dir))?;
        let private = dir.join(PRIVATE);
        if !private.exists() && dir.join(KUBECONFIG).exists() {
            let file = dir.join(KUBECONFIG);
            return Err(Error::ForeignFile { file });
        }
        files::create_dir(&dir)?;
        let mut builder = DirBuilder::new();
        let created = builder.recursive(true).mode(0o700).create(&private);
        created.map_err(on_file("create", &private))?;
        let Some(lock) = Lock::try_acquire(&private.join("lock"))? else {
            return Err(Error::InUse { dir });
        };
        let folder = Self { dir, _lock: lock };
        files::create_dir(&folder.logs())?;
        folder.remove_published_files()?;
        Ok(folder)
    }

    /// Notes that the sandbox has OpenShift's Machine API, and refuses to resume such a one without it.
    pub(crate) fn keep_flavour(&self, is_openshift: bool) -> Result<()> {
        let marker = self.private("openshift");
        match (is_openshift, marker.exists()) {
            (true, _) => files::write(&marker, ""),
            (false, false) => Ok(()),
            (false, true) => Err("it was made with --openshift; give that again")
                .action(format!("resume the sandbox in {}", self.dir.display())),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.dir.join("logs")
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.dir.join(KUBECONFIG)
    }

    pub(crate) fn manager_pid(&self) -> PathBuf {
        self.dir.join("manager.pid")
    }

    /// A path in the private subfolder for keys and state, which only the owner can read.
    pub(crate) fn private(&self, name: &str) -> PathBuf {
        self.dir.join(PRIVATE).join(name)
    }

    /// Removes the kubeconfig and the PID file. Scripts wait for the first and send signals to the PID
    /// in the second, so neither may be stale.
    fn remove_published_files(&self) -> Result<()> {
        files::remove(&self.kubeconfig())?;
        files::remove(&self.manager_pid())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.remove_published_files();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_sandbox_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let first = Folder::claim(dir.path()).unwrap();
        assert!(matches!(
            Folder::claim(dir.path()),
            Err(Error::InUse { .. })
        ));
        drop(first);
        assert!(Folder::claim(dir.path()).is_ok());
    }

    #[test]
    fn a_sandbox_with_openshift_is_resumed_only_with_it() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::claim(dir.path()).unwrap();
        let outcomes = [false, true, true, false].map(|it| folder.keep_flavour(it).is_ok());
        assert_eq!(outcomes, [true, true, true, false]);
    }

    #[test]
    fn an_existing_user_kubeconfig_is_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join(KUBECONFIG);
        files::write(&file, "mine").unwrap();
        assert!(matches!(
            Folder::claim(dir.path()),
            Err(Error::ForeignFile { .. })
        ));
        assert_eq!(files::read(&file).unwrap(), "mine");
    }
}
