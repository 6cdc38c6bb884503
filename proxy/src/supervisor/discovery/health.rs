//! Keeps one [`Probe`] running for each endpoint of each pool that has a health check.

use std::collections::{BTreeSet, HashMap};

use rota_protocol::config::{Config, Pool, PoolsByService};
use tracing::debug;

use super::probe::Probe;
use super::task::{Task, UpdateSender};
use super::turns::{PoolTurns, Turns};
use crate::ipc::{Discovered, HealthChange};
use crate::telemetry::metrics::Metrics;
use crate::upstream::pool::{EndpointResolver, EndpointStatus};

/// The running probes of one pool.
struct PoolProbes {
    /// What the pool is listed with in `pools_by_service`.
    settings: Pool,
    by_target_id: HashMap<String, (Probe, Task)>,
    turns: PoolTurns,
}

pub struct HealthChecks {
    /// By pool.
    probes: HashMap<String, PoolProbes>,
    /// Holds only the pools that have a health check.
    pools_by_service: PoolsByService,
    turns: Turns,
    updates: UpdateSender,
}

impl HealthChecks {
    pub fn new(updates: UpdateSender) -> Self {
        Self {
            probes: HashMap::new(),
            pools_by_service: PoolsByService::default(),
            turns: Turns::new(),
            updates,
        }
    }

    /// Runs exactly the probes that `config` asks for, and drops the results of all others. Returns
    /// the dropped results, as changes to healthy.
    pub fn sync(&mut self, config: &Config, results: &mut Discovered) -> Vec<HealthChange> {
        let known = self.probes.keys().chain(results.unhealthy.keys());
        let pools = config.pools.keys().chain(known).cloned().collect();
        self.sync_pools(config, results, pools)
    }

    /// Like [`Self::sync`], when only `pools` or their endpoints have changed.
    pub fn sync_pools(
        &mut self,
        config: &Config,
        results: &mut Discovered,
        pools: BTreeSet<String>,
    ) -> Vec<HealthChange> {
        let mut dropped = Vec::new();
        for name in pools {
            self.sync_probes(config, results, &name);
            dropped.extend(self.stale_results(results, name));
        }
        for change in &dropped {
            results.set_health(change);
        }
        dropped
    }

    /// Returns the pools with a health check that use any of `services`.
    pub fn pools_using<'a>(&self, services: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
        self.pools_by_service.of(services)
    }

    pub fn collect(&self, metrics: &mut Metrics) {
        self.turns.collect(metrics);
    }

    /// Returns whether the endpoint of `change` is still checked.
    pub fn is_running(&self, change: &HealthChange) -> bool {
        let pool = self.probes.get(&change.pool);
        pool.is_some_and(|pool| pool.by_target_id.contains_key(&change.target_id))
    }

    /// Gives each endpoint of a pool a probe, and keeps those that are unchanged running.
    fn sync_probes(&mut self, config: &Config, results: &Discovered, name: &str) {
        let running = self.probes.remove(name);
        if let Some(running) = &running {
            self.pools_by_service.remove(name, &running.settings);
        }
        let Some(pool) = config.pools.get(name) else {
            return;
        };
        let Some(check) = &pool.health_check else {
            return;
        };
        self.pools_by_service.add(name, pool);
        let resolver = EndpointResolver {
            services: &config.endpoints,
            rules: &config.backend_addresses,
            discovered: results,
        };
        let (mut running, turns) = match running {
            Some(running) => (running.by_target_id, running.turns),
            None => (HashMap::new(), self.turns.for_pool(name)),
        };
        let mut probes = HashMap::new();
        for (endpoint, backend) in resolver.resolve(name, pool, |_, _| {}) {
            let probe = Probe::new(check, &endpoint.target, backend);
            let task = match running.remove(&endpoint.target.id) {
                Some((old, task)) if old == probe => task,
                _ => {
                    let address = endpoint.target.address;
                    debug!(pool = name, backend = %address, "starting health checks");
                    let is_healthy = endpoint.status != EndpointStatus::Unhealthy;
                    let updates = self.updates.clone();
                    Task::spawn(
                        probe
                            .clone()
                            .run(name.into(), is_healthy, turns.clone(), updates),
                    )
                }
            };
            probes.insert(endpoint.target.id.clone(), (probe, task));
        }
        let probes = PoolProbes {
            settings: pool.clone(),
            by_target_id: probes,
            turns,
        };
        self.probes.insert(name.to_owned(), probes);
    }

    /// Returns a change to healthy for each unhealthy endpoint of a pool that is no longer checked.
    fn stale_results(&self, results: &Discovered, pool: String) -> Vec<HealthChange> {
        let unhealthy = results.unhealthy.get(&pool).into_iter().flatten();
        let changes = unhealthy.map(|target_id| HealthChange {
            pool: pool.clone(),
            target_id: target_id.clone(),
            is_healthy: true,
        });
        changes.filter(|change| !self.is_running(change)).collect()
    }
}
