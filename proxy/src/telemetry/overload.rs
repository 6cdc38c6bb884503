//! Counts what a worker refuses because it is overloaded, and limits how often that is logged.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::log::Throttle;
use super::metrics::{Metric, Metrics};

/// A limit that all of a worker's or a pool's clients share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Memory,
    Descriptors,
    Disk,
    Clients,
    PoolConnections,
    PoolQueue,
}

/// The label of each [`Limit`], in order.
const LABELS: [&str; 6] = [
    "memory",
    "descriptors",
    "disk",
    "maxConnections",
    "connections.max",
    "queue.size",
];

const REFUSALS: Metric = Metric::counter(
    "rota_overload_refusals_total",
    "Requests and connections that were refused or cut, by the limit that was reached.",
)
.split("limit", &LABELS);

static COUNTS: [AtomicU64; LABELS.len()] = [const { AtomicU64::new(0) }; LABELS.len()];
static THROTTLES: [Throttle; LABELS.len()] = [const { Throttle::new() }; LABELS.len()];

impl Limit {
    /// Counts a refusal. If it is to be logged, returns how many before it have not been.
    pub fn count_refusal(self) -> Option<u64> {
        COUNTS[self as usize].fetch_add(1, Relaxed);
        THROTTLES[self as usize].pass()
    }
}

/// Adds the refusals since the last call to `metrics`.
pub fn collect(metrics: &mut Metrics) {
    let counts = COUNTS.each_ref().map(|count| count.swap(0, Relaxed));
    metrics.add(&REFUSALS, &[], &counts);
}
