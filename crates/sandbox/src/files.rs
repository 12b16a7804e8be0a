//! File helpers, safe for credentials and for files that other processes read concurrently.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use crate::error::{Result, on_file};

pub(crate) fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(on_file("create", path))
}

pub(crate) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(on_file("read", path))
}

/// Replaces a file atomically. Only its owner can read it.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    create_dir(dir)?;
    let replace = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(content.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(on_file("write", path))
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.map_err(on_file("remove", path)),
    }
}

/// An exclusive file lock. The operating system releases it when the holding process dies.
pub(crate) struct Lock(File);

impl Lock {
    /// Takes the lock, unless someone else has it.
    pub(crate) fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = File::create(path).map_err(on_file("create", path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(on_file("lock", path)(error)),
        }
    }

    /// Waits for the lock. It polls, because a blocked thread could not be interrupted.
    pub(crate) async fn acquire(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_acquire(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}
