//! The files of a simulator's folder.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const PRIVATE: &str = "simulator";
const PORTS: &str = "ports.json";
pub(crate) const AUTHORITY_CERTIFICATE: &str = "ca.pem";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ports {
    pub(crate) https: u16,
    /// The proxy, the metadata service and the control endpoint.
    pub(crate) http: u16,
}

impl Ports {
    /// The ports of the simulator that last started in `dir`.
    pub(crate) fn of(dir: &Path) -> Result<Self, Error> {
        read_json(&dir.join(PRIVATE).join(PORTS))
    }

    pub(crate) fn control_url(self) -> String {
        format!("http://127.0.0.1:{}/control", self.http)
    }
}

/// A folder that no other simulator uses while this value lives.
pub(crate) struct Folder {
    dir: PathBuf,
    _lock: File,
}

impl Folder {
    pub(crate) fn claim(dir: &Path) -> Result<Self, Error> {
        let dir = std::path::absolute(dir).map_err(Error::file(dir))?;
        let private = dir.join(PRIVATE);
        fs::create_dir_all(&dir).map_err(Error::file(&dir))?;
        let mut builder = fs::DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(&private)
            .map_err(Error::file(&private))?;
        let path = private.join("lock");
        let lock = open_to_append(&path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { dir, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(dir)),
            Err(TryLockError::Error(source)) => Err(Error::File { path, source }),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.dir
    }

    /// The path of one of the simulator's internal files.
    pub(crate) fn private(&self, name: &str) -> PathBuf {
        self.dir.join(PRIVATE).join(name)
    }

    /// Reads a private JSON file. If it does not exist, creates it with the value from `make`.
    pub(crate) fn load_or_create<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let path = self.private(name);
        match read_json(&path) {
            Err(Error::File { source, .. }) if source.kind() == ErrorKind::NotFound => {
                let value = make()?;
                replace_json(&path, &value)?;
                Ok(value)
            }
            found => found,
        }
    }

    /// Writes the ports file and `azure.env`, and returns the variables of `azure.env`.
    pub(crate) fn publish(&self, ports: Ports) -> Result<Vec<(String, String)>, Error> {
        let https = format!("https://127.0.0.1:{}", ports.https);
        let http = format!("http://127.0.0.1:{}", ports.http);
        let authority = self.private(AUTHORITY_CERTIFICATE).display().to_string();
        let pairs = [
            (
                "AZURE_SUBSCRIPTION_ID",
                "00000000-0000-0000-0000-000000000001",
            ),
            ("AZURE_TENANT_ID", crate::entra::DEFAULT_TENANT),
            ("AZURE_CLIENT_ID", crate::entra::DEFAULT_CLIENT),
            ("AZURE_CLIENT_SECRET", "simulated"),
            ("AZURE_AUTHORITY_HOST", &https),
            ("AZURE_RESOURCE_MANAGER_ENDPOINT", &https),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &http),
            ("HTTPS_PROXY", &http),
            ("NO_PROXY", "127.0.0.1,localhost"),
            ("SSL_CERT_FILE", &authority),
            ("REQUESTS_CA_BUNDLE", &authority),
            ("CAPZ_SIMULATOR_CONTROL", &ports.control_url()),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        replace_json(&self.private(PORTS), &ports)?;
        let lines: String = pairs
            .iter()
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect();
        replace(&self.dir.join("azure.env"), lines.as_bytes())?;
        Ok(pairs.into())
    }
}

pub(crate) fn open_to_append(path: &Path) -> Result<File, Error> {
    OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .map_err(Error::file(path))
}

/// Replaces a file atomically.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    File::create(&draft)
        .and_then(|mut file| file.write_all(content))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(Error::file(path))
}

fn replace_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    replace(
        path,
        &serde_json::to_vec(value).map_err(|error| Error::file(path)(error.into()))?,
    )
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let content = fs::read(path).map_err(Error::file(path))?;
    serde_json::from_slice(&content).map_err(|error| Error::damaged(path, error))
}
