//! Downloads one pinned conda package into the cache.
//!
//! A package's folder is created by a single rename, after the checksum is verified and all programs
//! are unpacked. An existing folder is therefore complete, even if a download was killed.

use std::fmt::Write as _;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ring::digest;

use crate::error::{Action, Error, Result, on_file};
use crate::files::{self, Lock};
use crate::options::{Event, Reporter};

/// Long, because a mirror may fetch the whole file before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub(super) struct Package<'a> {
    pub(super) file: &'static str,
    pub(super) size: u64,
    pub(super) sha256: &'a str,
    /// The programs to extract from the package's `bin` folder.
    pub(super) programs: &'static [&'static str],
}

impl Package<'_> {
    /// Returns the folder that holds the package's programs. `channel` ends in a slash.
    pub(super) async fn ensure(
        &self,
        channel: &str,
        cache: &Path,
        report: &Reporter,
    ) -> Result<PathBuf> {
        let name = self.name();
        let dir = cache.join(name);
        if self.is_in(&dir) {
            return Ok(dir);
        }
        files::create_dir(cache)?;
        let _lock = Lock::acquire(&cache.join(format!("{name}.lock"))).await?;
        if self.is_in(&dir) {
            return Ok(dir);
        }

        let archive = self.download(channel, cache, report).await?;
        let partial = cache.join(format!("{name}.partial"));
        files::remove(&partial)?;
        files::create_dir(&partial)?;
        let (file, programs, target) = (self.file, self.programs, partial.clone());
        tokio::task::spawn_blocking(move || unpack(file, archive, programs, &target))
            .await
            .unwrap_or_else(|panic| Err(io::Error::other(panic)))
            .action(format_args!("unpack {file} in {}", cache.display()))?;
        files::remove(&dir)?;
        fs::rename(&partial, &dir).map_err(on_file("create", &dir))?;
        report(Event::Downloaded { package: name });
        Ok(dir)
    }

    fn name(&self) -> &'static str {
        self.file
            .trim_end_matches(".conda")
            .trim_end_matches(".tar.bz2")
    }

    fn is_in(&self, dir: &Path) -> bool {
        self.programs.iter().all(|name| dir.join(name).is_file())
    }

    async fn download(&self, channel: &str, cache: &Path, report: &Reporter) -> Result<File> {
        let url = format!("{channel}{}", self.file);
        let failed = |source: reqwest::Error| Error::Download {
            url: url.clone(),
            source: source.without_url(),
        };
        let progress = |received| {
            report(Event::Downloading {
                package: self.name(),
                received,
                total: self.size,
            });
        };
        progress(0);
        let mut client = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(30))
            .read_timeout(READ_TIMEOUT);
        if crate::kubeconfig::is_loopback(&url) {
            client = client.no_proxy();
        }
        let response = client.build().map_err(failed)?.get(&url).send().await;
        let mut response = response
            .and_then(reqwest::Response::error_for_status)
            .map_err(failed)?;

        // An anonymous temporary file is cleaned up even if this process is killed.
        let mut file = tempfile::tempfile_in(cache).map_err(on_file("write in", cache))?;
        let mut hash = digest::Context::new(&digest::SHA256);
        let mut received = 0;
        while received <= self.size
            && let Some(chunk) = response.chunk().await.map_err(failed)?
        {
            hash.update(&chunk);
            file.write_all(&chunk).map_err(on_file("write in", cache))?;
            received += chunk.len() as u64;
            progress(received);
        }
        let actual = hex(hash.finish().as_ref());
        if actual != self.sha256 {
            return Err(Error::Checksum {
                url,
                expected: self.sha256.to_owned(),
                actual,
            });
        }
        Ok(file)
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

fn unpack(file: &str, mut archive: File, programs: &[&str], target: &Path) -> io::Result<()> {
    archive.rewind()?;
    let archive = BufReader::new(archive);
    let Some(name) = file.strip_suffix(".conda") else {
        return extract(bzip2::bufread::BzDecoder::new(archive), programs, target);
    };
    let mut zip = zip::ZipArchive::new(archive)?;
    let payload = zip.by_name(&format!("pkg-{name}.tar.zst"))?;
    let tar = ruzstd::decoding::StreamingDecoder::new(payload).map_err(io::Error::other)?;
    extract(tar, programs, target)
}

fn extract(tar: impl Read, programs: &[&str], target: &Path) -> io::Result<()> {
    let mut missing = programs.to_vec();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let Some(found) = missing
            .iter()
            .position(|name| path == Path::new("bin").join(name))
        else {
            continue;
        };
        let mut program = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(target.join(missing.swap_remove(found)))?;
        io::copy(&mut entry, &mut program)?;
        program.sync_all()?;
        if missing.is_empty() {
            return Ok(());
        }
    }
    let missing = missing.join(" or ");
    Err(io::Error::other(format!("it holds no {missing}")))
}
