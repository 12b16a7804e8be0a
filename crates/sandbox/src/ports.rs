//! Picks loopback ports for child processes, which need their port number before they start.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;

use parking_lot::Mutex;

use crate::error::{Action, Error, Result};
use crate::files;

/// Below the ephemeral port range, so that an outgoing connection cannot take a port while its server
/// starts or restarts.
const RANGE: Range<u16> = 12_000..32_000;
const ATTEMPTS: usize = 5;

/// Ports that this process gave out and whose servers may not be listening yet.
static RESERVED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

pub(crate) fn free() -> Result<u16> {
    let mut reserved = RESERVED.lock();
    std::iter::repeat_with(|| fastrand::u16(RANGE))
        .take(1000)
        .find(|&port| is_free(port) && reserved.insert(port))
        .ok_or("every port that was tried is in use")
        .action("find a free port on 127.0.0.1")
}

/// Returns the port saved in `file` if it is still free, so that old kubeconfigs work after a resume.
/// Otherwise picks and saves a new one.
pub(crate) fn remembered(file: &Path) -> Result<u16> {
    let saved = files::read(file).ok().and_then(|text| text.parse().ok());
    if let Some(port) = saved.filter(|&port| is_free(port)) {
        RESERVED.lock().insert(port);
        return Ok(port);
    }
    let port = free()?;
    files::write(file, port.to_string())?;
    Ok(port)
}

fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Retries `start`, up to `ATTEMPTS` times in all, when another process has taken its port.
pub(crate) async fn retrying<T, F>(start: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for _ in 1..ATTEMPTS {
        match start().await {
            Err(Error::PortTaken { .. }) => {}
            other => return other,
        }
    }
    start().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_port_is_kept_until_someone_else_has_it() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("port");
        let port = free().unwrap();
        files::write(&file, port.to_string()).unwrap();

        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert_eq!(remembered(&file).unwrap(), port);

        let taken = taken.local_addr().unwrap().port();
        files::write(&file, taken.to_string()).unwrap();
        let other = remembered(&file).unwrap();
        assert_ne!(other, taken);
        assert_eq!(files::read(&file).unwrap(), other.to_string());
    }
}
