//! What workers measure during a rollout, so that the operator can compare two releases.
//!
//! `GET` [`MEASUREMENTS_PATH`] returns [`Measurements`]. A worker measures only for a while after
//! its start and after each such request. Every number is a total, so the difference between two
//! readings describes the time between them. Release 0.1.0 has no such path, and its workers are
//! left out.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::config::sparse;
use crate::release::Release;

pub const MEASUREMENTS_PATH: &str = "/v1/measurements";

/// The name under which requests without a route are counted, and those of the routes beyond
/// [`MAX_MEASURED_ROUTES`].
pub const OTHER_ROUTES: &str = "";
/// A worker measures this many routes separately: the first that get a request.
pub const MAX_MEASURED_ROUTES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub workers: Vec<MeasuredWorker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MeasuredWorker {
    pub pid: u32,
    pub release: Release,
    pub is_draining: bool,
    pub totals: WorkerTotals,
}

/// Times are in microseconds, and sizes in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerTotals {
    pub routes: BTreeMap<String, ByShard>,
    /// The time spent serving the connections of each shard.
    pub busy: BTreeMap<Shard, u64>,
    pub cpu: u64,
    /// The time in which a thread was ready to run, but had no CPU.
    pub cpu_wait: u64,
    /// The time in which the worker's container was stopped by its CPU limit.
    pub throttled: u64,
    /// How often a thread got a CPU.
    pub wakeups: u64,
    /// The time in which the worker could not have served a client, although it used no CPU.
    pub stalled: u64,
    /// The resident memory, without mapped files.
    pub memory: u64,
    /// How much memory the worker holds for its clients, by its own accounting.
    pub client_memory: u64,
}

/// A group of client connections. Requests are counted by shard, so that a comparison can tell one
/// unusual client from a fault that affects them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard(pub u8);

impl Shard {
    pub const COUNT: usize = 16;
    const PER_AGE: u8 = Self::COUNT as u8 / 2;

    /// Half of the shards are for connections that have just been opened. Workers get very
    /// different shares of those, so they are compared only with each other.
    pub fn new(connection: u8, is_new_connection: bool) -> Self {
        Self(connection % Self::PER_AGE + Self::PER_AGE * u8::from(is_new_connection))
    }

    pub fn has_new_connections(self) -> bool {
        self.0 >= Self::PER_AGE
    }

    /// Returns the shard that these connections are in when they are no longer new.
    pub fn once_established(self) -> Self {
        Self::new(self.0, false)
    }
}

pub type ByShard = BTreeMap<Shard, Requests>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requests {
    pub count: u64,
    /// As in [`ResponseCounts`](crate::control::ResponseCounts), late errors included.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub errors: u64,
    /// The errors that the proxy or a filter caused, and not a backend or the lack of one.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub own_errors: u64,
    /// Responses with a 4xx status.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub client_errors: u64,
    /// The time from a request's head to its response's.
    pub latency: Histogram,
}

impl Requests {
    /// Returns what has been added since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let buckets = self.latency.0.iter().filter_map(|(&bucket, &count)| {
            let before = earlier.latency.0.get(&bucket).copied().unwrap_or(0);
            (count > before).then(|| (bucket, count - before))
        });
        Self {
            count: self.count.saturating_sub(earlier.count),
            errors: self.errors.saturating_sub(earlier.errors),
            own_errors: self.own_errors.saturating_sub(earlier.own_errors),
            client_errors: self.client_errors.saturating_sub(earlier.client_errors),
            latency: Histogram(buckets.collect()),
        }
    }
}

impl AddAssign<&Self> for Requests {
    fn add_assign(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.count, other.count);
        add(&mut self.errors, other.errors);
        add(&mut self.own_errors, other.own_errors);
        add(&mut self.client_errors, other.client_errors);
        for (&bucket, &count) in &other.latency.0 {
            add(self.latency.0.entry(bucket).or_default(), count);
        }
    }
}

/// The number of values in each bucket that has any. Values are in microseconds. There are four
/// buckets for each doubling, from 128 µs to about half a minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(pub BTreeMap<u8, u64>);

impl Histogram {
    pub const BUCKETS: usize = 72;
    const SMALLEST: f64 = 128.0;
    const PER_DOUBLING: f64 = 4.0;

    pub fn bucket_of(value: f64) -> u8 {
        Self::position_of(value).min(Self::BUCKETS as f64 - 1.0) as u8
    }

    /// Returns a value's bucket, plus how far into that bucket it lies.
    fn position_of(value: f64) -> f64 {
        Self::PER_DOUBLING * (value / Self::SMALLEST).max(1.0).log2()
    }

    /// Estimates the value that `share` of all values are below. Returns `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.0.values().map(|&count| count as f64).sum::<f64>();
        for (&bucket, &count) in self.0.iter().filter(|(_, count)| **count > 0) {
            if rank <= count as f64 {
                let position = f64::from(bucket) + rank / count as f64;
                return Some(Self::SMALLEST * (position / Self::PER_DOUBLING).exp2());
            }
            rank -= count as f64;
        }
        None
    }

    /// Estimates how many values are above `limit`.
    pub fn count_above(&self, limit: f64) -> f64 {
        let position = Self::position_of(limit);
        let part_above = |bucket: u8| (f64::from(bucket) + 1.0 - position).clamp(0.0, 1.0);
        let buckets = self.0.iter();
        buckets
            .map(|(&bucket, &count)| part_above(bucket) * count as f64)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_estimates_quantiles_and_counts_to_within_a_few_percent() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.quantile(0.5), None);
        for milliseconds in 1..=1000 {
            let bucket = Histogram::bucket_of(f64::from(milliseconds) * 1e3);
            *histogram.0.entry(bucket).or_default() += 1;
        }
        for (share, expected) in [(0.1, 100e3), (0.5, 500e3), (0.8, 800e3)] {
            let ratio = histogram.quantile(share).unwrap() / expected;
            assert!((0.98..1.02).contains(&ratio), "{share}: {ratio}");
        }
        assert!((histogram.count_above(300e3) - 700.0).abs() < 5.0);
        assert_eq!([0.0, 1e12].map(Histogram::bucket_of), [0, 71]);
    }
}
