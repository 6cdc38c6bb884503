//! Leader election among the operator's replicas, with a Lease.
//!
//! Every write to the Lease carries the resourceVersion that it replaces, and every wait uses the
//! replica's own monotonic clock. A leader stops [`RENEW_DEADLINE`] after it *began* its last
//! renewal. Another replica takes over [`LEASE_DURATION`] after it *saw* that renewal. That is
//! always later, whatever the network delays and the nodes' clocks are.

#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

const NAME: &str = "rota-operator";
const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
/// How often a standby reads the Lease, and how soon a leader retries a failed renewal.
const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// For one read and write of the Lease. It leaves time for a retry within [`RENEW_DEADLINE`].
const TIMEOUT: Duration = Duration::from_secs(4);

/// A background task that keeps trying to acquire or renew the Lease.
pub struct Election {
    /// When this replica must stop leading, unless it renews the Lease. None for a standby.
    leads_until: watch::Receiver<Option<Instant>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Election {
    pub fn enter(leases: Api<Lease>, identity: String, owners: Vec<OwnerReference>) -> Self {
        let (sender, leads_until) = watch::channel(None);
        let (stop, mut stopped) = oneshot::channel();
        let mut candidate = Candidate {
            leases,
            identity,
            owners,
            observed: None,
            leads_until: sender,
        };
        let task = tokio::spawn(async move {
            loop {
                let delay = candidate.run_once().await;
                if timeout(delay, &mut stopped).await.is_ok() {
                    return candidate.release().await;
                }
            }
        });
        Self {
            leads_until,
            stop,
            task,
        }
    }

    /// Waits until this replica leads.
    pub async fn won(&mut self) {
        let leads = |end: &Option<Instant>| end.is_some_and(|end| Instant::now() < end);
        if self.leads_until.wait_for(leads).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits until this replica must stop acting as the leader.
    pub async fn lost(&mut self) {
        loop {
            let end = *self.leads_until.borrow_and_update();
            let Some(end) = end.filter(|end| Instant::now() < *end) else {
                return;
            };
            tokio::select! {
                Ok(()) = self.leads_until.changed() => {}
                () = sleep_until(end) => {}
            }
        }
    }

    /// Releases the Lease if this replica holds it, so that the next leader need not wait for it to
    /// expire. The caller must have stopped acting as the leader.
    pub async fn leave(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

pub fn random_identity() -> String {
    format!("{NAME}-{:016x}", RandomState::new().hash_one(NAME))
}

struct Candidate {
    leases: Api<Lease>,
    identity: String,
    owners: Vec<OwnerReference>,
    /// The Lease as last read, and since when it has been unchanged.
    observed: Option<(LeaseSpec, Instant)>,
    leads_until: watch::Sender<Option<Instant>>,
}

impl Candidate {
    /// Tries to acquire or renew the Lease, and returns how long to wait before the next try.
    async fn run_once(&mut self) -> Duration {
        let start = Instant::now();
        match with_timeout(self.acquire_or_renew()).await {
            Ok(true) => {
                self.leads_until.send_replace(Some(start + RENEW_DEADLINE));
                RENEW_PERIOD
            }
            Ok(false) => {
                self.leads_until.send_replace(None);
                RETRY_PERIOD
            }
            Err(error) => {
                warn!("cannot take or renew the Lease {NAME}: {error}");
                RETRY_PERIOD
            }
        }
    }

    /// Returns whether this replica holds the Lease afterwards.
    async fn acquire_or_renew(&mut self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(NAME).await?.unwrap_or_default();
        // Deleting the Lease does not end its holder's leadership, so the last spec still applies.
        let last_spec = self.observed.as_ref().map(|(spec, _)| spec.clone());
        let spec = lease.spec.take().or(last_spec).unwrap_or_default();
        self.observed.take_if(|(last, _)| *last != spec);
        let (spec, since) = self.observed.get_or_insert_with(|| (spec, Instant::now()));
        let Some(spec) = next_spec(spec, since.elapsed(), &self.identity) else {
            return Ok(false);
        };
        lease.metadata.name = Some(NAME.into());
        if !self.owners.is_empty() {
            lease.metadata.owner_references = Some(self.owners.clone());
        }
        lease.spec = Some(spec);
        let parameters = PostParams::default();
        let written = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(NAME, &parameters, &lease).await,
            None => self.leases.create(&parameters, &lease).await,
        };
        let is_standby = self.leads_until.borrow().is_none();
        match written {
            Ok(_) => Ok(true),
            // Another replica wrote first. For a leader that is an error, and the next read shows
            // whether it still leads.
            Err(kube::Error::Api(status)) if status.code == 409 && is_standby => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn release(self) {
        let release = async {
            let Some(mut lease) = self.leases.get_opt(NAME).await? else {
                return Ok(());
            };
            let holder = lease.spec.get_or_insert_default().holder_identity.take();
            if holder == Some(self.identity) {
                let parameters = PostParams::default();
                self.leases.replace(NAME, &parameters, &lease).await?;
                info!("released the Lease {NAME}");
            }
            Ok(())
        };
        if let Err(error) = with_timeout(release).await {
            warn!("cannot release the Lease {NAME}: {error}");
        }
    }
}

/// Returns the spec with which `identity` renews or acquires the Lease. Returns None if another
/// replica holds the Lease and has renewed it in time.
fn next_spec(lease: &LeaseSpec, unchanged_for: Duration, identity: &str) -> Option<LeaseSpec> {
    let now = Some(MicroTime(Timestamp::now()));
    let renewed = LeaseSpec {
        renew_time: now.clone(),
        lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
        ..lease.clone()
    };
    let holder = lease.holder_identity.as_deref().unwrap_or_default();
    if holder == identity {
        return Some(renewed);
    }
    // The holder may be another release, with another duration.
    let duration = match lease.lease_duration_seconds {
        Some(seconds) => Duration::from_secs(seconds.max(0) as u64),
        None => LEASE_DURATION,
    };
    if !holder.is_empty() && unchanged_for < duration {
        return None;
    }
    debug!(holder, ?unchanged_for, "the Lease is free or has expired");
    let transitions = lease.lease_transitions;
    Some(LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        acquire_time: now,
        lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
        ..renewed
    })
}

async fn with_timeout<T>(requests: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    tokio::select! {
        result = requests => Ok(result?),
        () = sleep(TIMEOUT) => anyhow::bail!("no answer within {TIMEOUT:?}"),
    }
}
