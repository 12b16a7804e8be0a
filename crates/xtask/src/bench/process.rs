//! CPU time, memory and flags of the provider's processes, from `/proc`.

use std::time::Duration;

use anyhow::Context;

/// `/proc` counts in hundredths of a second, whatever the kernel's own rate.
const TICK: Duration = Duration::from_millis(10);
const KIB_IN_MIB: f64 = 1024.0;

/// Summed over the processes. Memory is in MiB.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) cpu: Duration,
    pub(super) resident: f64,
    pub(super) anonymous: f64,
    pub(super) peak: f64,
}

impl Usage {
    pub(super) fn of(pids: &[u32]) -> anyhow::Result<Self> {
        let mut usage = Self::default();
        for pid in pids {
            let (stat, status) = (read(*pid, "stat")?, read(*pid, "status")?);
            usage.cpu += TICK * ticks(&stat).context("/proc has no CPU time")?;
            let size = |name| mebibytes(&status, name).context(format!("/proc has no {name}"));
            usage.resident += size("VmRSS:")?;
            usage.anonymous += size("RssAnon:")?;
            usage.peak += size("VmHWM:")?;
        }
        Ok(usage)
    }
}

/// The value of `--name=value` on the command line of a process.
pub(super) fn flag(pid: u32, name: &str) -> anyhow::Result<String> {
    let line = read(pid, "cmdline")?;
    let value = (line.split('\0')).find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='));
    let value = value.context(format!("process {pid} has no {name}"))?;
    Ok(value.into())
}

fn read(pid: u32, file: &str) -> anyhow::Result<String> {
    std::fs::read_to_string(format!("/proc/{pid}/{file}"))
        .with_context(|| format!("process {pid} is not running"))
}

fn ticks(stat: &str) -> Option<u32> {
    // The name, in parentheses, may hold spaces. User and system time are fields 14 and 15.
    let fields = stat.rsplit_once(") ")?.1.split(' ');
    let times = fields.skip(11).take(2);
    times.map(|field| field.parse::<u32>().ok()).sum()
}

fn mebibytes(status: &str, name: &str) -> Option<f64> {
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / KIB_IN_MIB)
}
