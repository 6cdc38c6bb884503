//! What some workers have done in some time.

use std::collections::BTreeMap;

use rota_protocol::measurements::{ByShard, MeasuredWorker, Requests, Shard, WorkerTotals};

use crate::resources::Analysis;

#[derive(Clone, Default)]
pub struct Sample {
    pub routes: BTreeMap<String, ByShard>,
    pub usage: Usage,
}

/// The resources that workers have used. Draining workers are left out, as they spend theirs on
/// moving clients. Times are in seconds, and sizes in bytes.
#[derive(Clone, Default)]
pub struct Usage {
    /// The time that the sample covers, summed over its workers.
    pub seconds: f64,
    pub requests: f64,
    pub cpu: f64,
    pub busy: BTreeMap<Shard, f64>,
    pub cpu_wait: f64,
    /// The part of that wait which the container's CPU limit has caused.
    pub throttled: f64,
    pub wakeups: f64,
    pub stalled: f64,
    /// The memory that is not held for clients, times `seconds`.
    pub memory_seconds: f64,
    /// The growth of memory that more or busier clients do not explain.
    pub memory_growth: f64,
}

impl Sample {
    /// Returns what `worker` has done in the `seconds` since the reading `last`.
    pub fn between(last: &WorkerTotals, worker: &MeasuredWorker, seconds: f64) -> Self {
        let mut sample = Self::default();
        for (route, shards) in &worker.totals.routes {
            for (shard, requests) in shards {
                let earlier = last.routes.get(route).and_then(|shards| shards.get(shard));
                if earlier != Some(requests) {
                    let added = earlier.map_or_else(|| requests.clone(), |it| requests.since(it));
                    let shards = sample.routes.entry(route.clone()).or_default();
                    shards.insert(*shard, added);
                }
            }
        }
        if seconds > 0.0 && !worker.is_draining {
            sample.usage = Usage::between(last, &worker.totals, seconds);
            sample.usage.requests = sample.count() as f64;
        }
        sample
    }

    pub fn add(&mut self, other: &Self) {
        for (route, shards) in &other.routes {
            add_shards(self.routes.entry(route.clone()).or_default(), shards.iter());
        }
        self.usage.add(&other.usage);
    }

    fn count(&self) -> u64 {
        let shards = self.routes.values().flat_map(ByShard::values);
        shards.map(|requests| requests.count).sum()
    }

    pub fn shards_of(&self, route: &str) -> impl Iterator<Item = (&Shard, &Requests)> + Clone {
        self.routes.get(route).into_iter().flatten()
    }
}

pub fn add_shards<'a>(sum: &mut ByShard, more: impl Iterator<Item = (&'a Shard, &'a Requests)>) {
    for (shard, requests) in more {
        *sum.entry(*shard).or_default() += requests;
    }
}

pub fn total<'a>(shards: impl IntoIterator<Item = (&'a Shard, &'a Requests)>) -> Requests {
    let mut sum = Requests::default();
    for (_, requests) in shards {
        sum += requests;
    }
    sum
}

/// Divides, with zero as the result if there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Usage {
    fn between(last: &WorkerTotals, now: &WorkerTotals, seconds: f64) -> Self {
        let added = |of: fn(&WorkerTotals) -> u64| of(now).saturating_sub(of(last)) as f64;
        let busy = now.busy.iter().map(|(shard, time)| {
            let earlier = last.busy.get(shard).copied().unwrap_or(0);
            (*shard, time.saturating_sub(earlier) as f64 / 1e6)
        });
        // A worker's own account of its clients' memory is an estimate.
        let for_clients = 2.0 * added(|totals| totals.client_memory);
        Self {
            seconds,
            requests: 0.0,
            cpu: added(|totals| totals.cpu) / 1e6,
            busy: busy.collect(),
            cpu_wait: added(|totals| totals.cpu_wait) / 1e6,
            throttled: added(|totals| totals.throttled).min(added(|totals| totals.cpu_wait)) / 1e6,
            wakeups: added(|totals| totals.wakeups),
            stalled: added(|totals| totals.stalled) / 1e6,
            memory_seconds: now.memory.saturating_sub(now.client_memory) as f64 * seconds,
            memory_growth: now.memory as f64 - last.memory as f64 - for_clients,
        }
    }

    fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.requests += other.requests;
        self.cpu += other.cpu;
        for (shard, time) in &other.busy {
            *self.busy.entry(*shard).or_default() += time;
        }
        self.cpu_wait += other.cpu_wait;
        self.throttled += other.throttled;
        self.wakeups += other.wakeups;
        self.stalled += other.stalled;
        self.memory_seconds += other.memory_seconds;
        self.memory_growth += other.memory_growth;
    }

    pub fn cpu_per_request(&self) -> f64 {
        ratio(self.cpu, self.requests)
    }

    pub fn stalled_share(&self) -> f64 {
        ratio(self.stalled, self.seconds)
    }

    pub fn memory_per_worker(&self) -> f64 {
        ratio(self.memory_seconds, self.seconds)
    }
}

/// One node's new workers in one period, and what they are compared with.
pub struct Period<'a> {
    pub new: &'a Sample,
    pub old: &'a Sample,
    /// The node's own old workers. They may be the same as `old`.
    pub beside: &'a Sample,
    /// The nodes that have only old workers. They are `old`, unless `is_same_node`.
    pub elsewhere: &'a Sample,
    pub is_same_node: bool,
    /// What the node did before the rollout reached it, and the whole fleet in the same time.
    pub before: &'a Sample,
    pub fleet_before: &'a Sample,
    pub policy: &'a Analysis,
    pub lowers_cpu: bool,
    pub is_past_canary: bool,
}

impl Period<'_> {
    /// Returns the time that the new workers have waited for a CPU, as far as that is the node's
    /// fault.
    pub fn forgiven_wait(&self) -> f64 {
        let usage = &self.new.usage;
        usage.cpu_wait
            - if self.lowers_cpu {
                usage.throttled
            } else {
                0.0
            }
    }
}
