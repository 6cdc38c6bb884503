//! Counts the requests of each route, by shard.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use rota_protocol::measurements::{
    ByShard, Histogram, MAX_MEASURED_ROUTES, OTHER_ROUTES, Requests, Shard,
};

static ROUTES: Mutex<BTreeMap<Box<str>, Arc<MeasuredRoute>>> = Mutex::new(BTreeMap::new());
static OTHERS: LazyLock<Arc<MeasuredRoute>> = LazyLock::new(Arc::default);

#[derive(Default)]
pub struct MeasuredRoute([ShardCounters; Shard::COUNT]);

struct ShardCounters {
    /// Requests that ended without a response.
    dropped: AtomicU32,
    errors: AtomicU32,
    own_errors: AtomicU32,
    client_errors: AtomicU32,
    latency: [AtomicU32; Histogram::BUCKETS],
}

impl Default for ShardCounters {
    fn default() -> Self {
        Self {
            dropped: 0.into(),
            errors: 0.into(),
            own_errors: 0.into(),
            client_errors: 0.into(),
            latency: [const { AtomicU32::new(0) }; Histogram::BUCKETS],
        }
    }
}

impl MeasuredRoute {
    pub fn named(name: &str) -> Arc<Self> {
        let mut routes = ROUTES.lock();
        if !routes.contains_key(name) && routes.len() >= MAX_MEASURED_ROUTES {
            return OTHERS.clone();
        }
        routes.entry(name.into()).or_default().clone()
    }

    /// Returns the counters for requests without a route.
    pub fn unrouted() -> &'static Self {
        &OTHERS
    }

    pub fn count_response(&self, shard: Shard, status: u16, latency: Duration) {
        let counters = self.of(shard);
        let bucket = Histogram::bucket_of(latency.as_secs_f64() * 1e6);
        counters.latency[usize::from(bucket)].fetch_add(1, Relaxed);
        if status / 100 == 4 {
            counters.client_errors.fetch_add(1, Relaxed);
        }
    }

    pub fn count_dropped(&self, shard: Shard) {
        self.of(shard).dropped.fetch_add(1, Relaxed);
    }

    /// `is_own` says that no backend is to blame.
    pub fn count_error(&self, shard: Shard, is_own: bool) {
        let counters = self.of(shard);
        counters.errors.fetch_add(1, Relaxed);
        counters.own_errors.fetch_add(is_own.into(), Relaxed);
    }

    fn of(&self, Shard(index): Shard) -> &ShardCounters {
        &self.0[usize::from(index)]
    }

    fn totals(&self) -> ByShard {
        let shards = (0..).map(Shard).zip(self.0.iter().map(ShardCounters::read));
        shards
            .filter(|(_, requests)| *requests != Requests::default())
            .collect()
    }
}

impl ShardCounters {
    fn read(&self) -> Requests {
        let load = |counter: &AtomicU32| u64::from(counter.load(Relaxed));
        let buckets = (0..).zip(self.latency.iter().map(load));
        let latency = Histogram(buckets.filter(|(_, count)| *count > 0).collect());
        Requests {
            count: latency.0.values().sum::<u64>() + load(&self.dropped),
            errors: load(&self.errors),
            own_errors: load(&self.own_errors),
            client_errors: load(&self.client_errors),
            latency,
        }
    }
}

pub fn totals() -> BTreeMap<String, ByShard> {
    let routes = ROUTES.lock();
    let named = routes.iter().map(|(name, route)| (&**name, route));
    named
        .chain([(OTHER_ROUTES, &*OTHERS)])
        .map(|(name, route)| (name.to_owned(), route.totals()))
        .collect()
}
