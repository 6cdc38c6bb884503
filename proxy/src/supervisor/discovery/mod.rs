//! Looks up the DNS names of backends and checks their health, once for the whole pod and off the
//! request path.

mod health;
mod lookups;
mod probe;
mod task;
mod turns;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rota_protocol::config::{Config, ConfigPatch, Pool};
use rota_protocol::control::PoolStatus;
use tokio::sync::mpsc;
use tracing::debug;

use self::health::HealthChecks;
use self::lookups::Lookups;
use self::task::Update;
use crate::ipc::{Discovered, HealthChange};
use crate::telemetry::metrics::Metrics;

/// What the workers have not been told yet.
pub enum News {
    /// Nothing but these changes, if there are any.
    Health(Vec<HealthChange>),
    /// The workers need all results.
    All,
}

/// The lookup and health check tasks, and their results.
pub struct Discovery {
    results: Discovered,
    /// Whether `results` differs from what the workers were last sent by more than `health_changes`.
    is_changed: bool,
    health_changes: Vec<HealthChange>,
    lookups: Lookups,
    health_checks: HealthChecks,
    updates: mpsc::UnboundedReceiver<Update>,
}

impl Discovery {
    /// Starts from the `results` of the previous supervisor, which the workers already have.
    pub fn new(results: Discovered) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        Self {
            results,
            is_changed: false,
            health_changes: Vec::new(),
            lookups: Lookups::new(sender.clone()),
            health_checks: HealthChecks::new(sender),
            updates,
        }
    }

    pub fn results(&self) -> &Discovered {
        &self.results
    }

    /// Returns how the results have changed since the last call. The caller then tells the workers.
    pub fn take_news(&mut self) -> News {
        let changes = std::mem::take(&mut self.health_changes);
        if std::mem::take(&mut self.is_changed) {
            News::All
        } else {
            News::Health(changes)
        }
    }

    pub fn set_slots(&mut self, slots: u32) {
        if self.results.slots != slots {
            debug!(
                slots,
                "dividing the connection limits among a new number of slots"
            );
            self.results.slots = slots;
            self.is_changed = true;
        }
    }

    pub fn set_listen_addresses(&mut self, addresses: Vec<SocketAddr>) {
        self.is_changed |= self.results.listen_addresses != addresses;
        self.results.listen_addresses = addresses;
    }

    /// Starts and stops tasks to match `config`, and drops the results of those that stop.
    pub fn configure(&mut self, config: &Config) {
        self.is_changed |= self.lookups.sync(config, &mut self.results);
        let dropped = self.health_checks.sync(config, &mut self.results);
        self.health_changes.extend(dropped);
    }

    /// Like [`Self::configure`], after `patch` has been applied to `config`. It visits only the
    /// pools that the patch changes, or whose endpoints it changes.
    pub fn on_patch(&mut self, config: &Config, patch: &ConfigPatch) {
        let results = &mut self.results;
        self.is_changed |= self.lookups.sync_pools(config, results, patch.pools.keys());
        let mut pools = self.health_checks.pools_using(patch.endpoints.keys());
        pools.extend(patch.pools.keys().cloned());
        let dropped = self.health_checks.sync_pools(config, results, pools);
        self.health_changes.extend(dropped);
    }

    /// Waits for updates from the tasks, and applies all that have arrived. Cancelling the wait
    /// loses none.
    pub async fn receive_updates(&mut self, config: &Config) {
        let mut updates = Vec::new();
        self.updates.recv_many(&mut updates, usize::MAX).await;
        // A task may have sent its update just before it was stopped.
        for update in updates {
            match update {
                Update::Health(change) => {
                    if self.health_checks.is_running(&change) && self.results.set_health(&change) {
                        self.health_changes.push(change);
                    }
                }
                Update::Lookup { name, addresses } => {
                    if let Some(pools) = self.lookups.record(name, addresses, &mut self.results) {
                        self.health_checks
                            .sync_pools(config, &mut self.results, pools);
                        self.is_changed = true;
                    }
                }
            }
        }
    }

    /// Returns what has been counted since the last call.
    pub fn take_metrics(&self) -> Metrics {
        let mut metrics = Metrics::new();
        self.health_checks.collect(&mut metrics);
        metrics
    }

    /// Returns the status of each pool that has something to report.
    pub fn pool_statuses(&self, config: &Config) -> BTreeMap<String, PoolStatus> {
        // The reply to every patch has these, so pools without trouble must cost next to nothing.
        let slots = self.results.slots;
        let raised = config
            .pools
            .iter()
            .filter(|(_, pool)| slots > pool.connections.limit());
        let troubled = self
            .results
            .unhealthy
            .keys()
            .chain(self.lookups.unresolved_pools(&self.results));
        let troubled = troubled.filter_map(|name| config.pools.get_key_value(name));
        let mut statuses = BTreeMap::new();
        for (name, pool) in BTreeMap::from_iter(raised.chain(troubled)) {
            statuses.insert(name.clone(), self.pool_status(name, pool));
        }
        statuses
    }

    fn pool_status(&self, name: &str, pool: &Pool) -> PoolStatus {
        let slots = self.results.slots;
        let unhealthy = self.results.unhealthy.get(name).into_iter().flatten();
        let names = self.lookups.names_of(name).iter().cloned();
        let has_no_address =
            |name: &String| self.results.names.get(name).is_some_and(Vec::is_empty);
        PoolStatus {
            raised_max: (slots > pool.connections.limit()).then_some(slots),
            unhealthy: unhealthy.cloned().collect(),
            unresolved: names.filter(has_no_address).collect(),
            unreachable: None,
        }
    }
}
