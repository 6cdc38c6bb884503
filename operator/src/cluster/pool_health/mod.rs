//! Collects what the pods report about pools, and debounces it for the status of those pools.
//!
//! A signal is kept until no pod has reported it for [`HOLD`], so a flapping endpoint causes only
//! one write. Signals are published every [`PUBLISH_INTERVAL`], which limits how often they can
//! change a pool's status.

mod conditions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rota_protocol::control::PoolStatus;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub use conditions::{conditions, unreachable};

const HOLD: Duration = Duration::from_secs(30);
const PUBLISH_INTERVAL: Duration = Duration::from_secs(5);

/// The signals of each pool that some pod serves, by the pool's name in the config.
pub type PoolHealth = BTreeMap<String, BTreeSet<HealthSignal>>;

/// One thing that some pod has reported about a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HealthSignal {
    /// Some pod serves the pool, so the absence of other signals means that it is healthy.
    Served,
    /// The address of an endpoint that fails its health check.
    Unhealthy(String),
    /// A DNS name without an address.
    Unresolved(String),
    /// Why a worker could connect to none of the backends.
    Unreachable(String),
    /// A pod of `fleet` has more workers than `connections.max`, so the limit is raised to the
    /// number of workers, which is `to`.
    RaisedMax { fleet: String, to: u32 },
}

/// When each signal of each pool was last reported, by any pod of any fleet.
#[derive(Default)]
pub struct HealthTracker(Mutex<BTreeMap<String, BTreeMap<HealthSignal, Instant>>>);

impl HealthTracker {
    /// Records the signals for the `pools` in a fleet's config. `reports` has one entry for each
    /// pod that responds.
    pub fn record<'a>(
        &self,
        fleet: &str,
        pools: impl IntoIterator<Item = &'a str>,
        reports: &[&BTreeMap<String, PoolStatus>],
        now: Instant,
    ) {
        if reports.is_empty() {
            return;
        }
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for pool in pools {
            let last_reported = entries.entry(pool.to_owned()).or_default();
            last_reported.insert(HealthSignal::Served, now);
            for status in reports.iter().filter_map(|report| report.get(pool)) {
                last_reported.extend(signals(fleet, status).map(|signal| (signal, now)));
            }
        }
    }

    /// Sends the current signals to `sender` whenever they have changed. Never returns.
    pub async fn publish(self: Arc<Self>, sender: watch::Sender<Option<Arc<PoolHealth>>>) {
        loop {
            sleep(PUBLISH_INTERVAL).await;
            let current = Arc::new(self.current(Instant::now()));
            sender.send_if_modified(|last| last.replace(current.clone()) != Some(current));
        }
    }

    /// Removes the signals that have expired, and returns the rest.
    fn current(&self, now: Instant) -> PoolHealth {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, signals| {
            signals.retain(|_, reported| now < *reported + HOLD);
            !signals.is_empty()
        });
        entries
            .iter()
            .map(|(pool, signals)| (pool.clone(), signals.keys().cloned().collect()))
            .collect()
    }
}

fn signals(fleet: &str, status: &PoolStatus) -> impl Iterator<Item = HealthSignal> {
    let unhealthy = status.unhealthy.iter().map(|id| {
        // A supervisor adds a suffix after `#` to tell apart backends that share an address.
        let address = id
            .split_once('#')
            .map_or(id.as_str(), |(address, _)| address);
        HealthSignal::Unhealthy(address.to_owned())
    });
    let unresolved = status.unresolved.iter().cloned();
    let raised = status.raised_max.map(|to| HealthSignal::RaisedMax {
        fleet: fleet.to_owned(),
        to,
    });
    unhealthy
        .chain(unresolved.map(HealthSignal::Unresolved))
        .chain(status.unreachable.clone().map(HealthSignal::Unreachable))
        .chain(raised)
}
