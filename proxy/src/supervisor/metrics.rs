//! The pod's metrics: the totals of what workers have counted, and gauges that are read for each
//! scrape.

use std::collections::BTreeSet;

use rota_protocol::config::MetricDetail;
use rota_protocol::control::Status;
use rota_protocol::inspect::{Memory, Pools};

use super::clock::{Time, now};
use super::config::ConfigStore;
use crate::telemetry::log;
use crate::telemetry::metrics::{Metric, Metrics};

const MOVED: Metric = Metric::counter(
    "rota_connections_moved_total",
    "Client connections that have moved to another worker.",
);
const CUT: Metric = Metric::counter(
    "rota_connections_cut_total",
    "Client connections that were cut when their worker ended.",
);
const CRASHES: Metric = Metric::counter(
    "rota_worker_crashes_total",
    "Workers that ended unasked, or were not ready in time.",
);

const WORKERS: Metric =
    Metric::gauge("rota_workers", "Worker processes.").by(&["slot", "release", "state"]);
const WORKER_MEMORY: Metric = Metric::gauge(
    "rota_worker_memory_bytes",
    "What a slot's workers have resident, without files.",
)
.by(&["slot"]);
const WORKER_CONNECTIONS: Metric = Metric::gauge(
    "rota_worker_connections",
    "The client connections of a slot's workers.",
)
.by(&["slot"]);
const SUPERVISOR: Metric =
    Metric::gauge("rota_supervisor_info", "The supervisor's release.").by(&["release", "version"]);
const SUPERVISOR_MEMORY: Metric = Metric::gauge(
    "rota_supervisor_memory_bytes",
    "What the supervisor has resident, without files.",
);
const CONFIG_AGE: Metric = Metric::gauge(
    "rota_config_age_seconds",
    "The time since the config or an endpoint changed.",
);
const CONFIG_REFUSED: Metric = Metric::gauge(
    "rota_config_refused",
    "1 while the latest config is not served.",
);
const EXPIRY: Metric = Metric::gauge(
    "rota_certificate_expiry_timestamp_seconds",
    "When a certificate for clients expires.",
)
.by(&["certificate"]);

const POOL: &[&str] = &["pool"];
const CONNECTIONS: Metric = Metric::gauge("rota_pool_connections", "Connections to backends.")
    .by(POOL)
    .split("state", &["active", "idle"]);
const QUEUED: Metric = Metric::gauge(
    "rota_pool_queued_requests",
    "Requests that wait for a connection.",
)
.by(POOL);
const PIPELINED: Metric = Metric::gauge(
    "rota_pool_pipelined_requests",
    "Requests that are in a pipeline.",
)
.by(POOL);
const ENDPOINTS: Metric = Metric::gauge("rota_pool_endpoints", "Endpoints, by their health.")
    .by(POOL)
    .split("state", &["healthy", "unhealthy", "ejected"]);

/// The counters of every worker that the pod has ever had.
pub struct PodMetrics {
    /// They are kept at the config's level of detail. Adding up finer totals for each scrape would
    /// make a sum go down when a route is deleted.
    totals: Metrics,
    detail: MetricDetail,
    /// When the series of deleted routes, pools and listeners were last removed.
    pruned_at: Time,
    /// Whether a worker has sent metrics since [`Self::prune_if_due`] was last called.
    has_new_counts: bool,
}

impl PodMetrics {
    pub fn new(totals: Metrics) -> Self {
        Self {
            totals,
            detail: MetricDetail::default(),
            pruned_at: Time::ZERO,
            has_new_counts: false,
        }
    }

    pub fn totals(&self) -> &Metrics {
        &self.totals
    }

    /// The series of the previous level of detail go away when they are next pruned.
    pub fn set_detail(&mut self, detail: MetricDetail) {
        self.detail = detail;
    }

    /// Adds what a worker, or a part of the supervisor, has counted.
    pub fn merge(&mut self, counts: Metrics) {
        self.totals.merge(self.coarsen(counts));
        self.has_new_counts = true;
    }

    /// Adds up the series of routes and pools that the level of detail does not tell apart.
    fn coarsen(&self, mut metrics: Metrics) -> Metrics {
        if self.detail != MetricDetail::Route {
            metrics.relabel(&["route", "pool"], |name| self.detail.label(name));
        }
        metrics
    }

    pub fn count_moved_clients(&mut self, count: u32) {
        self.totals.add(&MOVED, &[], &[count.into()]);
    }

    pub fn count_cut_connections(&mut self, count: u32) {
        self.totals.add(&CUT, &[], &[count.into()]);
    }

    pub fn count_crash(&mut self) {
        self.totals.add(&CRASHES, &[], &[1]);
    }

    /// Keeps series from piling up in a pod that nobody scrapes. Pruning reads the whole config, so
    /// it follows the workers' reports and not every config change.
    pub fn prune_if_due(&mut self, config: &ConfigStore) {
        if std::mem::take(&mut self.has_new_counts) && self.pruned_at < config.changed_at() {
            self.prune(config);
        }
    }

    /// Removes the series of routes, pools and listeners that are not in the config.
    fn prune(&mut self, config: &ConfigStore) {
        let document = &config.published().config;
        let listeners = &config.settings().listeners;
        let label = |name: String| self.detail.label(&name).into_owned();
        // A forward proxy counts as a route with the name of its listener.
        let forward_proxies = listeners
            .iter()
            .filter(|listener| listener.forward.is_some())
            .map(|listener| listener.name.clone());
        let routes = document.route_outlines().map(|route| route.name);
        let routes: BTreeSet<_> = routes.chain(forward_proxies).map(label).collect();
        let pools: BTreeSet<_> = document.pool_names().into_iter().map(label).collect();
        self.totals.retain("route", |name| routes.contains(name));
        self.totals
            .retain("pool", |name| name.is_empty() || pools.contains(name));
        self.totals.retain("listener", |name| {
            listeners.iter().any(|listener| listener.name == name)
        });
        self.pruned_at = now();
    }

    /// Renders every metric in Prometheus's text format.
    pub fn render(
        &mut self,
        config: &ConfigStore,
        status: &Status,
        memory: &Memory,
        pools: &Pools,
    ) -> String {
        self.prune(config);
        log::collect(&mut self.totals);
        // These counters are shown even while they are zero.
        for counter in [MOVED, CUT, CRASHES] {
            self.totals.add(&counter, &[], &[0]);
        }
        let gauges = gauges(config, status, memory);
        let pool_gauges = self.coarsen(pool_gauges(pools));
        format!("{}{gauges}{pool_gauges}", self.totals)
    }
}

fn gauges(config: &ConfigStore, status: &Status, memory: &Memory) -> Metrics {
    let mut gauges = Metrics::new();
    for (name, expiry) in config.certificate_expiries() {
        gauges.add(&EXPIRY, &[name], &[*expiry]);
    }
    for worker in &status.workers {
        let slot = worker.slot.to_string();
        let state = format!("{:?}", worker.state);
        let resident = memory.workers.get(&worker.pid).copied().unwrap_or(0);
        gauges.add(&WORKERS, &[&slot, worker.release.short(), &state], &[1]);
        gauges.add(&WORKER_MEMORY, &[&slot], &[resident]);
        gauges.add(&WORKER_CONNECTIONS, &[&slot], &[worker.connections]);
    }
    let version = env!("CARGO_PKG_VERSION");
    let config_age = now().saturating_sub(config.changed_at());
    let is_refused = status.config_error.is_some();
    gauges.add(&SUPERVISOR, &[status.release.short(), version], &[1]);
    gauges.add(&SUPERVISOR_MEMORY, &[], &[memory.supervisor]);
    gauges.add(&CONFIG_AGE, &[], &[config_age.as_secs()]);
    gauges.add(&CONFIG_REFUSED, &[], &[is_refused.into()]);
    gauges
}

/// Turns what the workers report about their pools into gauges.
fn pool_gauges(pools: &Pools) -> Metrics {
    let mut gauges = Metrics::new();
    for (name, pool) in &pools.pools {
        let active = pool.open.saturating_sub(pool.idle);
        let unhealthy = pool.unhealthy.len() as u64;
        let ejected = pool.ejected.difference(&pool.unhealthy).count() as u64;
        let healthy = u64::from(pool.endpoints).saturating_sub(unhealthy + ejected);
        gauges.add(&CONNECTIONS, &[name], &[active, pool.idle]);
        gauges.add(&QUEUED, &[name], &[pool.queued]);
        gauges.add(&PIPELINED, &[name], &[pool.pipelined]);
        gauges.add(&ENDPOINTS, &[name], &[healthy, unhealthy, ejected]);
    }
    gauges
}
