//! Limits how many health checks run at a time, since each takes one of the supervisor's
//! descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::warn;

use crate::telemetry::log::Throttle;
use crate::telemetry::metrics::{Metric, Metrics};

const DELAYED: Metric = Metric::counter(
    "rota_health_checks_delayed_total",
    "Health checks that waited for their turn, or were skipped, by the limit that they met.",
)
.split("limit", &["pool", "pod", "descriptors"]);

const MAX_RUNNING: u64 = 4096;
/// A pool gets at most one of this many shares of the limit, so its hung endpoints leave room for
/// the checks of other pools.
const POOL_SHARES: usize = 8;

/// What can hold a check up, in the order of the labels of [`DELAYED`].
#[derive(Clone, Copy)]
enum Limit {
    Pool,
    Pod,
    Descriptors,
}

/// The turns of all pools.
pub struct Turns(Arc<PodTurns>);

struct PodTurns {
    free: Semaphore,
    limit: usize,
    per_pool: usize,
    /// For each [`Limit`]: the checks that have met it since the last collection, and its log lines.
    delays: [(AtomicU64, Throttle); 3],
}

#[derive(Clone)]
pub struct PoolTurns {
    pod: Arc<PodTurns>,
    name: Arc<str>,
    free: Arc<Semaphore>,
}

impl Turns {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::with_limit((descriptors / 4).clamp(1, MAX_RUNNING) as usize)
    }

    fn with_limit(limit: usize) -> Self {
        Self(Arc::new(PodTurns {
            free: Semaphore::new(limit),
            limit,
            per_pool: limit.div_ceil(POOL_SHARES),
            delays: std::array::from_fn(|_| (AtomicU64::new(0), Throttle::new())),
        }))
    }

    pub fn for_pool(&self, name: &str) -> PoolTurns {
        PoolTurns {
            pod: self.0.clone(),
            name: name.into(),
            free: Arc::new(Semaphore::new(self.0.per_pool)),
        }
    }

    /// Adds the checks that have been delayed since the last call to `metrics`.
    pub fn collect(&self, metrics: &mut Metrics) {
        let counts = self
            .0
            .delays
            .each_ref()
            .map(|(count, _)| count.swap(0, Relaxed));
        metrics.add(&DELAYED, &[], &counts);
    }
}

impl PoolTurns {
    /// Starts `check` when it is its turn.
    pub async fn run<T>(&self, check: impl Future<Output = T>) -> T {
        let _pool = self.take(&self.free, Limit::Pool).await;
        let _pod = self.take(&self.pod.free, Limit::Pod).await;
        check.await
    }

    /// Reports a check that had its turn, but for which no connection could be started.
    pub fn report_skipped(&self, cause: &anyhow::Error) {
        self.report(Limit::Descriptors, || {
            format!("a health check is skipped, since the supervisor is out of descriptors or ports: {cause}")
        });
    }

    async fn take<'a>(&self, free: &'a Semaphore, limit: Limit) -> Option<SemaphorePermit<'a>> {
        if let Ok(permit) = free.try_acquire() {
            return Some(permit);
        }
        self.report(limit, || {
            let (count, scope) = match limit {
                Limit::Pool => (self.pod.per_pool, "one pool"),
                _ => (self.pod.limit, "the pod"),
            };
            format!("a health check waits for its turn: the limit for {scope} is {count} at a time")
        });
        free.acquire().await.ok()
    }

    fn report(&self, limit: Limit, message: impl FnOnce() -> String) {
        let (count, throttle) = &self.pod.delays[limit as usize];
        count.fetch_add(1, Relaxed);
        if let Some(skipped) = throttle.pass() {
            warn!(pool = &*self.name, skipped, "{}", message());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pool_takes_an_eighth_of_the_turns_and_all_pools_no_more_than_there_are() {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let turns = Turns::with_limit(16);
        for pools in 1..=10 {
            for pool in vec![turns.for_pool("web"); 50] {
                let hang = async {
                    RUNNING.fetch_add(1, Relaxed);
                    pending::<()>().await
                };
                tokio::spawn(async move { pool.run(hang).await });
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert_eq!(RUNNING.load(Relaxed), 16.min(2 * pools));
        }
        let mut metrics = Metrics::new();
        turns.collect(&mut metrics);
        for sample in [r#"{limit="pool"} 480"#, r#"{limit="pod"} 4"#] {
            assert!(
                metrics
                    .to_string()
                    .lines()
                    .any(|line| line.ends_with(sample)),
                "{metrics}"
            );
        }
    }
}
