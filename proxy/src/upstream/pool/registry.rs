//! A worker's pools, by name. A pool outlives config changes, and so do its connections.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rota_protocol::config::{self, Address, BackendAddresses, Endpoint, Host, PoolsByService};
use tracing::warn;

use super::idle_transfer::IdleTransfer;
use super::{DrainStage, EndpointResolver, EndpointStatus, IdleSender, Pool, WorkerSlot};
use crate::ipc::{Discovered, HealthChange};

#[derive(Default)]
pub struct Registry {
    slot: u32,
    pools: BTreeMap<String, Arc<Pool>>,
    services: BTreeMap<String, Vec<Endpoint>>,
    pools_by_service: PoolsByService,
    rules: BackendAddresses,
    discovered: Discovered,
    /// The names of the pools with a backend whose DNS name has not been looked up yet.
    awaiting_dns: BTreeSet<String>,
    /// Whether the previous worker is about to send its idle connections.
    expects_transfer: bool,
    /// Set once this worker is draining.
    idle_transfer: Option<IdleTransfer>,
}

impl Registry {
    /// Creates a registry whose pools expect the previous worker's idle connections, until
    /// [`stop_expecting`](Self::stop_expecting) is called.
    pub fn new(slot: u32) -> Self {
        Self {
            slot,
            expects_transfer: true,
            ..Self::default()
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Pool>> {
        self.pools.get(name)
    }

    /// For a connection from another worker, whose pool may have left the config.
    pub fn get_or_stand_in(&self, name: &str) -> Arc<Pool> {
        let stand_in = || Pool::retired(name, config::Pool::default());
        self.get(name).map_or_else(stand_in, Arc::clone)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.values()
    }

    pub fn discovered(&self) -> &Discovered {
        &self.discovered
    }

    /// Applies a whole config, and retires the pools that are not in it. Returns the names of the
    /// pools that have come, gone or changed.
    pub fn configure(
        &mut self,
        pools: impl Iterator<Item = (String, config::Pool)>,
        services: BTreeMap<String, Vec<Endpoint>>,
        rules: BackendAddresses,
        discovered: Discovered,
    ) -> BTreeSet<String> {
        self.services = services;
        self.rules = rules;
        self.discovered = discovered;
        self.pools_by_service = PoolsByService::default();
        let mut old_pools = std::mem::take(&mut self.pools);
        let mut changed = BTreeSet::new();
        for (name, settings) in pools {
            let previous = old_pools.remove(&name);
            if previous
                .as_ref()
                .is_none_or(|it| it.to_config() != settings)
            {
                changed.insert(name.clone());
            }
            self.insert(name, settings, previous);
        }
        for (name, pool) in old_pools {
            pool.retire();
            changed.insert(name);
        }
        self.awaiting_dns.clear();
        self.update_endpoints(self.pools.values().cloned().collect());
        changed
    }

    /// Updates only these `pools`, and the pools that use one of these `services`. `None` removes a
    /// pool or a Service.
    pub fn apply_patch(
        &mut self,
        pools: BTreeMap<String, Option<config::Pool>>,
        services: BTreeMap<String, Option<Vec<Endpoint>>>,
    ) {
        let mut affected = self.pools_by_service.of(services.keys());
        affected.extend(pools.keys().cloned());
        for (name, endpoints) in services {
            match endpoints {
                Some(endpoints) => self.services.insert(name, endpoints),
                None => self.services.remove(&name),
            };
        }
        for (name, settings) in pools {
            let previous = self.pools.remove(&name);
            if let Some(previous) = &previous {
                self.pools_by_service.remove(&name, &previous.to_config());
            }
            if let Some(settings) = settings {
                self.insert(name, settings, previous);
            } else if let Some(previous) = previous {
                self.awaiting_dns.remove(&name);
                previous.retire();
            }
        }
        let affected = affected.iter().filter_map(|name| self.pools.get(name));
        self.update_endpoints(affected.cloned().collect());
    }

    /// Adds a pool, which takes over from `previous`. Keeps `previous` if its settings are equal.
    fn insert(&mut self, name: String, settings: config::Pool, previous: Option<Arc<Pool>>) {
        self.pools_by_service.add(&name, &settings);
        let pool = match previous {
            Some(previous) if previous.to_config() == settings => previous,
            previous => Arc::new(self.create_pool(&name, settings, previous.as_deref())),
        };
        self.pools.insert(name, pool);
    }

    fn create_pool(&self, name: &str, settings: config::Pool, previous: Option<&Pool>) -> Pool {
        let pool = Pool::new(name, settings, previous);
        if self.expects_transfer {
            pool.set_expects_transfer(true);
        }
        if let Some(transfer) = &self.idle_transfer {
            pool.start_idle_transfer(transfer);
        }
        pool
    }

    /// Applies new results of DNS lookups and health checks, to only the pools that they affect.
    pub fn set_discovered(&mut self, discovered: Discovered) {
        let old = std::mem::replace(&mut self.discovered, discovered);
        let affected = self
            .all()
            .filter(|pool| is_affected(pool, &old, &self.discovered));
        self.update_endpoints(affected.cloned().collect());
    }

    /// Applies the result of one endpoint's health check, without visiting other endpoints.
    pub fn set_health(&mut self, change: &HealthChange) {
        if self.discovered.set_health(change)
            && let Some(pool) = self.pools.get(&change.pool)
        {
            if self.awaiting_dns.contains(&change.pool) {
                // Whether requests wait for the lookup depends on the other endpoints.
                self.update_endpoints(vec![pool.clone()]);
            } else {
                pool.set_health(&change.target_id, change.is_healthy);
            }
        }
    }

    /// Makes every pool send its idle connections to `sender`, for the worker that replaces this
    /// one. Call this again at each stage.
    pub fn start_idle_transfer(&mut self, sender: &IdleSender, stage: DrainStage) {
        let transfer = IdleTransfer {
            sender: sender.clone(),
            stage,
        };
        for pool in self.pools.values() {
            pool.start_idle_transfer(&transfer);
        }
        self.idle_transfer = Some(transfer);
    }

    /// Stops waiting for the previous worker's idle connections. The pools dial what is missing.
    pub fn stop_expecting(&mut self) {
        self.expects_transfer = false;
        for pool in self.pools.values() {
            pool.set_expects_transfer(false);
        }
    }

    /// Waits until every `min` connection has been opened, or has failed to open.
    pub async fn warm_up(&self) {
        for pool in self.pools.values() {
            while pool.dial_ahead() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    fn update_endpoints(&mut self, pools: Vec<Arc<Pool>>) {
        for pool in pools {
            if self.resolve_endpoints(&pool) {
                self.awaiting_dns.insert(pool.name().into());
            } else {
                self.awaiting_dns.remove(pool.name());
            }
        }
    }

    /// Gives a pool its endpoints. Returns whether a DNS lookup may still add to them.
    fn resolve_endpoints(&self, pool: &Pool) -> bool {
        let resolver = EndpointResolver {
            services: &self.services,
            rules: &self.rules,
            discovered: &self.discovered,
        };
        let config = pool.to_config();
        let resolved = resolver.resolve(pool.name(), &config, |backend, reason| {
            warn!(pool = pool.name(), %backend, "this backend is not used: {reason}");
        });
        let endpoints: Vec<_> = resolved.into_iter().map(|(endpoint, _)| endpoint).collect();
        let has_ready = endpoints
            .iter()
            .any(|endpoint| endpoint.status == EndpointStatus::Ready);
        let is_pending = resolver.is_pending(&config);
        // Waiting for a DNS lookup that is about to finish is better than a 503 or a backup.
        let is_known = has_ready || !is_pending;
        let slot = WorkerSlot {
            index: self.slot,
            count: self.discovered.slots,
        };
        pool.set_endpoints(is_known.then_some(endpoints), slot);
        is_pending
    }
}

/// Tells whether the change from `old` to `new` alters a pool's endpoints or its share of limits.
fn is_affected(pool: &Pool, old: &Discovered, new: &Discovered) -> bool {
    let has_new_addresses = |backend: &config::Backend| match backend.parsed_address() {
        Some(Address {
            host: Host::Name(name),
            ..
        }) => old.names.get(&name) != new.names.get(&name),
        _ => false,
    };
    old.slots != new.slots
        || old.unhealthy.get(pool.name()) != new.unhealthy.get(pool.name())
        || pool.backends.iter().any(has_new_addresses)
}
