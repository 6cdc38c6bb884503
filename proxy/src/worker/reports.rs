//! What a worker tells the supervisor: its metrics, and the results of queries.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::value::{RawValue, to_raw_value};

use super::Worker;
use crate::ipc::{Query, ToSupervisor};
use crate::telemetry::metrics::{Metric, Metrics};
use crate::telemetry::{log, measurements, overload};

/// How often a worker reports its metrics between scrapes. A crash loses no more than this.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

const CPU: Metric = Metric::counter(
    "rota_worker_cpu_seconds_total",
    "The CPU time of the workers of a slot.",
)
.by(&["slot"])
.counted_in_microseconds();

/// Remembers the last report, since each has only what is new.
pub struct MetricsReporter {
    slot: String,
    reported_at: Instant,
    cpu_microseconds: u64,
}

impl MetricsReporter {
    pub fn new(slot: u32) -> Self {
        Self {
            slot: slot.to_string(),
            reported_at: Instant::now(),
            cpu_microseconds: 0,
        }
    }

    pub fn is_due(&self) -> bool {
        self.reported_at.elapsed() >= REPORT_PERIOD
    }

    /// Begins a report with the CPU time since the last one.
    fn start_report(&mut self) -> Metrics {
        let used = measurements::cpu_time().as_micros() as u64;
        let mut metrics = Metrics::new();
        metrics.add(
            &CPU,
            &[&self.slot],
            &[used.saturating_sub(self.cpu_microseconds)],
        );
        self.cpu_microseconds = used;
        self.reported_at = Instant::now();
        metrics
    }
}

impl Worker {
    pub(super) async fn report_metrics(&mut self) {
        let mut metrics = self.reporter.start_report();
        self.listeners.collect(&mut metrics);
        let mut unreachable = BTreeMap::new();
        for pool in self.pools.all() {
            if let Some(cause) = pool.collect(&mut metrics) {
                unreachable.insert(pool.name().to_owned(), cause);
            }
        }
        log::collect(&mut metrics);
        overload::collect(&mut metrics);
        self.supervisor.notify(ToSupervisor::Metrics(metrics)).await;
        if !unreachable.is_empty() {
            let message = ToSupervisor::UnreachablePools(unreachable);
            self.supervisor.notify(message).await;
        }
    }

    pub(super) async fn respond_to_query(&mut self, id: u64, query: &Query) {
        let result = match query {
            Query::Traffic => to_raw_value(&self.listeners.traffic()),
            Query::Measurements => {
                let client_memory = u64::from(self.server.own_counters.charged_kib()) << 10;
                to_raw_value(&measurements::read(client_memory))
            }
            Query::Pools { prefix } => self.pool_stats(prefix),
            Query::Metrics => {
                self.report_metrics().await;
                self.pool_stats("")
            }
            Query::Explain(request) => to_raw_value(&self.listeners.explain(request)),
        };
        let message = ToSupervisor::QueryResult {
            id,
            result: result.unwrap_or_default(),
        };
        // A large result needs a descriptor, and there may be none to spare.
        if self.supervisor.send(&message, Vec::new()).await.is_err() {
            self.supervisor
                .notify(ToSupervisor::QueryResult {
                    id,
                    result: Box::default(),
                })
                .await;
        }
    }

    fn pool_stats(&self, prefix: &str) -> serde_json::Result<Box<RawValue>> {
        let stats: BTreeMap<_, _> = self
            .pools
            .all()
            .filter(|pool| pool.name().starts_with(prefix))
            .map(|pool| (pool.name(), pool.usage()))
            .collect();
        to_raw_value(&stats)
    }
}
