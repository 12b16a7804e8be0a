//! Leader election on a Lease, in the form that client-go's candidates read and write.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Error, chain, jitter};

/// Tells whether this process still leads. It expires by the local clock before another candidate may
/// take over, so a process that was suspended notices the loss without a request.
#[derive(Clone, Debug, Default)]
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

impl LeaseGuard {
    pub fn is_valid(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }
}

/// The periods of an election. Each must be shorter than the one before.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long others wait after the last renewal that they saw.
    pub lease: Duration,
    /// How long the leader goes on acting after the last renewal that it sent.
    pub renew_deadline: Duration,
    pub retry: Duration,
}

/// One candidate for one Lease.
pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
    lease_guard: LeaseGuard,
    /// The Lease as last seen, and since when by our clock. Other machines' clocks are not trusted.
    observed: Option<(Lease, Instant)>,
}

impl Election {
    pub fn new(client: Client, namespace: &str, name: &str, timing: Timing) -> Self {
        let host = std::env::var("POD_NAME").unwrap_or_else(|_| "capz".to_owned());
        Self {
            api: Api::namespaced(client, namespace),
            name: name.to_owned(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            timing,
            lease_guard: LeaseGuard::default(),
            observed: None,
        }
    }

    pub fn lease_guard(&self) -> LeaseGuard {
        self.lease_guard.clone()
    }

    /// Returns once this candidate leads.
    pub async fn win(&mut self) {
        tracing::info!("waiting to acquire the Lease {}", self.name);
        loop {
            if let Ok(Some(true)) = timeout(self.timing.renew_deadline, self.claim()).await {
                return tracing::info!("leading as {}", self.identity);
            }
            sleep(jitter(self.timing.retry)).await;
        }
    }

    /// Renews the Lease, and returns once it is lost.
    pub async fn keep(&mut self) {
        loop {
            let end = self.lease_guard.0.lock().unwrap_or_else(Instant::now);
            let renewal = async {
                sleep(self.timing.retry).await;
                match self.lease_guard.is_valid() {
                    true => self.claim().await,
                    false => Some(false),
                }
            };
            if let Err(_) | Ok(Some(false)) = timeout_at(end, renewal).await {
                *self.lease_guard.0.lock() = None;
                return;
            }
        }
    }

    /// Lets the next candidate take over without waiting for the Lease to run out.
    pub async fn resign(mut self) {
        *self.lease_guard.0.lock() = None;
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() == Some(&self.identity) {
                self.write(lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(Duration::from_secs(5), release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease could not be released, and will expire instead");
        }
    }

    /// Whether this candidate holds the Lease now; `None` if that could not be found out.
    async fn claim(&mut self) -> Option<bool> {
        let started = Instant::now();
        match self.try_claim().await {
            Ok(true) => {
                *self.lease_guard.0.lock() = Some(started + self.timing.renew_deadline);
                Some(true)
            }
            Ok(false) => Some(false),
            Err(error) => {
                let error = Error::kube(format!("claim the Lease {}", self.name), error);
                if !error.is_stale() {
                    tracing::warn!("{}", chain(&error));
                }
                None
            }
        }
    }

    async fn try_claim(&mut self) -> Result<bool, kube::Error> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let since = match &self.observed {
            Some((observed, since)) if observed.spec == lease.spec => *since,
            _ => Instant::now(),
        };
        self.observed = Some((lease.clone(), since));

        let old = lease.spec.take().unwrap_or_default();
        let holder = old.holder_identity.unwrap_or_default();
        let is_ours = holder == self.identity;
        let lease_seconds = u64::try_from(old.lease_duration_seconds.unwrap_or_default());
        let has_run_out = since.elapsed() > Duration::from_secs(lease_seconds.unwrap_or_default());
        if !(is_ours || holder.is_empty() || has_run_out) {
            return Ok(false);
        }
        let now = MicroTime(jiff::Timestamp::now());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.timing.lease.as_secs_f64().ceil() as i32),
            acquire_time: old.acquire_time.filter(|_| is_ours).or(Some(now.clone())),
            renew_time: Some(now),
            lease_transitions: Some(
                (old.lease_transitions).map_or(0, |n| n.saturating_add(i32::from(!is_ours))),
            ),
            ..LeaseSpec::default()
        });
        self.write(lease).await.map(|()| true)
    }

    /// Fails if anyone else has written since `lease` was read.
    async fn write(&mut self, mut lease: Lease) -> Result<(), kube::Error> {
        let params = PostParams::default();
        match lease.metadata.name.replace(self.name.clone()) {
            Some(_) => self.api.replace(&self.name, &params, &lease).await?,
            None => self.api.create(&params, &lease).await?,
        };
        Ok(())
    }
}
