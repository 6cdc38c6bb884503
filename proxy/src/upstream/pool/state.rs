//! Everything behind a pool's lock. A request takes that lock twice: to lease a connection and to
//! return it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use tracing::debug;

use super::balance::Balancer;
use super::endpoint::Endpoint;
use super::holds::Holds;
use super::idle_transfer::IdleTransfer;
use super::lease::LeaseKind;
use super::limits::{Expected, Limits};
use super::queue::Queue;
use super::schedule::{Schedule, Wakeups};
use super::usage::Counters;
use super::{Connection, DrainStage, EndpointConfig, EndpointStatus, Outcome, Target};

pub struct State {
    pub name: Arc<str>,
    /// The limits in effect, after [`Self::update_limits`] has adjusted the configured ones.
    pub limits: Limits,
    configured_min: u32,
    configured_idle_timeout: Duration,
    /// A key stays valid for as long as a lease has it, even once the endpoint has left the pool.
    pub endpoints: Slab<Endpoint>,
    /// The key of each endpoint that is in the pool, by its target's id. It is filled at the first
    /// change of health after a change of endpoints.
    keys_by_id: BTreeMap<String, usize>,
    pub balancer: Balancer,
    pub queue: Queue,
    pub holds: Holds,
    pub counters: Counters,
    /// Whether the endpoints are not known yet.
    pub awaits_endpoints: bool,
    is_retired: bool,
    pub expected: Expected,
    /// Set once this worker is draining.
    pub idle_transfer: Option<IdleTransfer>,
    /// Has the maintenance task visit every endpoint.
    pub maintenance: Waker,
    pub schedule: Schedule,
}

impl State {
    pub fn new(name: Arc<str>, limits: Limits, wakeups: Arc<Wakeups>) -> Self {
        Self {
            name,
            limits,
            configured_min: limits.min,
            configured_idle_timeout: limits.idle_timeout,
            endpoints: Slab::new(),
            keys_by_id: BTreeMap::new(),
            balancer: Balancer::default(),
            queue: Queue::default(),
            holds: Holds::default(),
            counters: Counters::default(),
            awaits_endpoints: true,
            is_retired: false,
            expected: Expected::None,
            idle_transfer: None,
            maintenance: wakeups.clone().into(),
            schedule: Schedule::new(wakeups),
        }
    }

    pub fn configure(&mut self, endpoints: Option<Vec<EndpointConfig>>, limits: Limits) {
        self.limits = limits;
        self.configured_min = limits.min;
        self.configured_idle_timeout = limits.idle_timeout;
        self.update_limits();
        self.awaits_endpoints = endpoints.is_none();
        self.replace_endpoints(endpoints.unwrap_or_default());
        self.rebalance();
    }

    fn replace_endpoints(&mut self, configs: Vec<EndpointConfig>) {
        self.keys_by_id = BTreeMap::new();
        let mut configs: HashMap<_, _> = configs
            .into_iter()
            .map(|config| (config.target.id.clone(), config))
            .collect();
        for (_, endpoint) in &mut self.endpoints {
            // The same address with other TLS settings or another protocol is a new endpoint, since
            // it cannot use the old connections.
            let target = &endpoint.config.target;
            let is_same = configs
                .get(&target.id)
                .is_some_and(|config| config.target == *target);
            if is_same && let Some(config) = configs.remove(&target.id) {
                endpoint.update(&config);
            } else {
                endpoint.config.status = EndpointStatus::Removed;
            }
        }
        self.endpoints.reserve_exact(configs.len());
        for config in configs.into_values() {
            self.endpoints.insert(Endpoint::new(config));
        }
    }

    /// Applies the result of one endpoint's health check.
    pub fn set_health(&mut self, target_id: &str, is_healthy: bool) {
        if self.keys_by_id.is_empty() {
            for (key, Endpoint { config, .. }) in &self.endpoints {
                if config.status != EndpointStatus::Removed {
                    self.keys_by_id.insert(config.target.id.clone(), key);
                }
            }
        }
        if let Some(&key) = self.keys_by_id.get(target_id) {
            let endpoint = &mut self.endpoints[key];
            endpoint.update(&endpoint.config.clone().with_health(is_healthy));
            self.rerank(key);
        }
    }

    pub fn retire(&mut self) {
        debug!(pool = &*self.name, "retiring a pool");
        self.is_retired = true;
        self.update_limits();
        self.maintenance.wake_by_ref();
    }

    /// Adjusts the configured limits for a pool that is retired, or whose connections are moving.
    pub fn update_limits(&mut self) {
        self.limits.min = self.configured_min;
        self.limits.idle_timeout = self.configured_idle_timeout;
        self.limits.is_early_drain = false;
        self.limits.expected = self.expected;
        if self.is_retired {
            self.limits.min = 0;
        }
        if let Some(transfer) = &self.idle_transfer {
            self.limits.min = 0;
            self.limits.idle_timeout = transfer.stage.idle_timeout();
            self.limits.is_early_drain = transfer.stage == DrainStage::Early;
        }
    }

    /// Ranks the endpoints again, and has queued requests choose again. Call this when any of
    /// them may have changed.
    pub fn rebalance(&mut self) {
        for (key, endpoint) in &self.endpoints {
            self.balancer.update(key, endpoint);
        }
        self.requeue();
        self.maintenance.wake_by_ref();
    }

    /// Like [`Self::rebalance`], when only one endpoint's status or ejection has changed.
    pub fn rerank(&mut self, key: usize) {
        let best_before = self.balancer.best_status();
        self.balancer.update(key, &self.endpoints[key]);
        self.requeue();
        // The best status decides which of the other endpoints keep their idle connections.
        if self.balancer.best_status() == best_before {
            self.schedule.waker(key).wake_by_ref();
        } else {
            self.maintenance.wake_by_ref();
        }
    }

    /// Returns the endpoints that a request could go to, the preferred ones first.
    pub fn usable_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.balancer
            .usable()
            .map(|key| &self.endpoints[key].config.target)
    }

    pub fn is_in_use(&self) -> bool {
        self.endpoints
            .iter()
            .any(|(_, endpoint)| endpoint.active > 0)
    }

    /// Tells whether an endpoint's idle connections are worth keeping.
    pub fn keeps_idle_connections(&self, key: usize) -> bool {
        let is_backup = self.endpoints[key].config.status == EndpointStatus::Backup;
        !self.is_retired && (is_backup || self.is_preferred(key))
    }

    /// Tells whether no endpoint with a better status could take this endpoint's requests.
    pub fn is_preferred(&self, key: usize) -> bool {
        let status = self.endpoints[key].config.status;
        if status == EndpointStatus::Ready {
            return true;
        }
        self.balancer
            .best_status()
            .is_some_and(|best| status <= best)
    }

    /// Records how a request has ended. Returns whether that has ejected the endpoint.
    pub fn record_outcome(&mut self, key: usize, outcome: Outcome) -> bool {
        let is_ejected = self.endpoints[key].record_outcome(outcome, &self.limits);
        if is_ejected {
            self.counters.ejections += 1;
            self.rerank(key);
        }
        is_ejected
    }

    /// Ends a lease, and passes what it held to the requests in the queue.
    pub fn release(&mut self, key: usize, kind: LeaseKind, connection: Option<Connection>) {
        let endpoint = &mut self.endpoints[key];
        let waker = self.schedule.waker(key);
        if let Some(time) = endpoint.release(kind, connection, &self.limits, waker) {
            self.schedule.visit_by(key, time);
        }
        self.dispatch(key);
        // This follows the dispatch, so that a queued request can keep the pipeline going.
        if let LeaseKind::PipelineSlot(pipeline) = kind {
            self.endpoints[key].close_pipeline_if_empty(pipeline);
        }
        if !self.keeps_idle_connections(key) {
            self.schedule.waker(key).wake_by_ref();
        }
    }
}
