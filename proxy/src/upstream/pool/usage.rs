//! A pool's counters and statistics. They live under the pool's lock, which a request takes anyway.

use rota_protocol::inspect::PoolStats;

use super::state::State;
use super::{DialError, EndpointStatus, LeaseOptions};
use crate::telemetry::metrics::{Metric, Metrics};

/// The metric of each counter, in the order of [`Counters::totals`].
const METRICS: [Metric; 5] = [
    Metric::counter(
        "rota_pool_attempts_total",
        "Requests that were given a connection. A retry counts again.",
    ),
    Metric::counter(
        "rota_pool_connections_reused_total",
        "Attempts for which no connection had to be opened.",
    ),
    Metric::counter(
        "rota_pool_retries_total",
        "Attempts after a request's first.",
    ),
    Metric::counter(
        "rota_pool_connections_opened_total",
        "Connections to backends that were opened.",
    ),
    Metric::counter(
        "rota_pool_ejections_total",
        "Times that a worker has set an endpoint aside.",
    ),
];

/// Totals since this worker created the pool.
#[derive(Default)]
pub struct Counters {
    attempts: u64,
    reused: u64,
    retries: u64,
    pub opened: u64,
    pub ejections: u64,
    /// The port and the error of the latest dial that failed, until the increments are taken.
    pub failed_dial: Option<(u16, DialError)>,
    /// The totals at the last call of [`Self::take_increments`].
    collected: [u64; METRICS.len()],
}

impl Counters {
    pub fn count_attempt(&mut self, options: &LeaseOptions, is_reused: bool) {
        self.attempts += 1;
        self.reused += u64::from(is_reused);
        self.retries += u64::from(options.is_retry);
    }

    /// Returns how much each counter has grown since the last call.
    pub fn take_increments(&mut self) -> Increments {
        let totals = self.totals();
        let before = std::mem::replace(&mut self.collected, totals);
        let counts = std::array::from_fn(|index| totals[index] - before[index]);
        let [attempts, reused, _, opened, _] = counts;
        let failure = self
            .failed_dial
            .take()
            .filter(|_| attempts > 0 && reused + opened == 0);
        Increments {
            counts,
            unreachable: failure.map(|(port, error)| format!("port {port}: {error}")),
        }
    }

    fn totals(&self) -> [u64; METRICS.len()] {
        [
            self.attempts,
            self.reused,
            self.retries,
            self.opened,
            self.ejections,
        ]
    }
}

pub struct Increments {
    counts: [u64; METRICS.len()],
    /// Why dials have failed, if there were requests and none has had a connection.
    pub unreachable: Option<String>,
}

impl Increments {
    /// Adds all the counters to `metrics`, or none if the pool has done nothing.
    pub fn add_to(&self, metrics: &mut Metrics, pool: &str) {
        if self.counts == [0; METRICS.len()] {
            return;
        }
        for (metric, increment) in METRICS.iter().zip(self.counts) {
            metrics.add(&metric.by(&["pool"]), &[pool], &[increment]);
        }
    }
}

impl State {
    pub fn stats(&self) -> PoolStats {
        let mut stats = PoolStats {
            queued: self.queue.waiting as u64,
            requests: self.counters.attempts,
            reused: self.counters.reused,
            ..PoolStats::default()
        };
        for (_, endpoint) in &self.endpoints {
            stats.open += u64::from(endpoint.open + endpoint.uncounted);
            stats.idle += endpoint.idle_connections() as u64;
            stats.pipelined += u64::from(endpoint.pipelined_requests());
            if endpoint.config.status == EndpointStatus::Removed {
                continue;
            }
            stats.endpoints += 1;
            let address = endpoint.config.target.address;
            if endpoint.config.status == EndpointStatus::Unhealthy {
                stats.unhealthy.insert(address);
            } else if endpoint.ejected_until.is_some() {
                stats.ejected.insert(address);
            }
        }
        stats
    }
}
