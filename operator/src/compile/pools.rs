//! The pools in one fleet's config, with their settings capped to the fleet's `namespaceLimits`.
//!
//! Warm connections and health checks are limited for a namespace as a whole. If its pools ask for
//! more, each may have the same share, and a pool that asks for less than that is not affected.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rota_protocol::config::Pool;
use rota_protocol::units::{BoundedDuration, Count, Size};
use tracing::debug;

use super::backends::{Backends, ResolvedBackend};
use super::encoded::RawJson;
use super::routes::Cost;
use crate::model::{Diagnostic, Fleet, in_namespace};
use crate::resources::{Key, NamespaceLimits, Reason};

const SECONDS_PER_HOUR: u64 = 3600;
const MILLISECONDS_PER_HOUR: u64 = SECONDS_PER_HOUR * 1000;

pub struct Pools {
    limits: NamespaceLimits,
    counted: BTreeMap<Key, Counted>,
    /// By namespace.
    totals: BTreeMap<String, Demand>,
    pub capped: BTreeMap<Key, CappedPool>,
}

pub struct CappedPool {
    pub json: RawJson,
    /// One for each setting that was capped.
    pub diagnostics: Vec<Diagnostic>,
}

/// A pool as it was last counted, before any cap.
struct Counted {
    json: RawJson,
    cost: Cost,
    demand: Demand,
}

/// What a pool's settings ask of each pod, whether or not the pool has traffic.
#[derive(Clone, Copy, Default, PartialEq)]
struct Demand {
    endpoints: u64,
    warm_connections: u64,
    checks_per_hour: u64,
}

/// The most that any one pool of a namespace gets.
#[derive(Clone, Copy)]
struct Shares {
    warm_connections: u64,
    checks_per_hour: u64,
}

impl Pools {
    pub fn new(fleet: &Fleet, keys: BTreeSet<Key>, backends: &Backends) -> Self {
        let limits = &fleet.tenancy.limits;
        let mut counted = BTreeMap::new();
        let mut totals = BTreeMap::<_, Demand>::new();
        for key in keys {
            let Some(pool) = backends.get(&key).and_then(Counted::of) else {
                continue;
            };
            let total = totals.entry(key.namespace.clone()).or_default();
            total.replace(Demand::default(), pool.demand);
            counted.insert(key, pool);
        }
        let mut capped = BTreeMap::new();
        for namespace in totals.keys() {
            let pools = || in_namespace(&counted, namespace).map(|(key, pool)| (key, pool.demand));
            let shares = Shares {
                warm_connections: fair_share(
                    pools().map(|(_, demand)| demand.warm_connections),
                    limits.warm_connections.get().into(),
                ),
                checks_per_hour: fair_share(
                    pools().map(|(_, demand)| demand.checks_per_hour),
                    checks_per_hour(limits),
                ),
            };
            capped.extend(pools().filter_map(|(key, demand)| {
                let pool = cap(fleet, backends.get(key)?, demand, shares)?;
                Some((key.clone(), pool))
            }));
        }
        Self {
            limits: limits.clone(),
            counted,
            totals,
            capped,
        }
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.counted.keys()
    }

    /// Returns the cost that a pool was last counted with, or `None` if it is not in the config.
    pub fn cost_of(&self, key: &Key) -> Option<Cost> {
        Some(self.counted.get(key)?.cost)
    }

    /// Counts a new pool. Returns false if that may change what is capped.
    pub fn add(&mut self, key: &Key, backend: &ResolvedBackend) -> bool {
        let Some(counted) =
            Counted::of(backend).filter(|_| !buffers_too_much(backend, &self.limits))
        else {
            return false;
        };
        let total = self.totals.entry(key.namespace.clone()).or_default();
        total.replace(Demand::default(), counted.demand);
        self.counted.insert(key.clone(), counted);
        total.is_within(&self.limits)
    }

    /// Counts a pool again after its settings or endpoints have changed. Returns false if that may
    /// change what is capped, so that the pools must be built again.
    pub fn recount(&mut self, key: &Key, backend: &ResolvedBackend) -> bool {
        let (Some(counted), Some(total), Some(new)) = (
            self.counted.get_mut(key),
            self.totals.get_mut(&key.namespace),
            Counted::of(backend),
        ) else {
            return false;
        };
        let old = std::mem::replace(counted, new);
        let was_within_limits = total.is_within(&self.limits);
        total.replace(old.demand, counted.demand);
        let asks_for_the_same = old.demand.warm_connections == counted.demand.warm_connections
            && old.demand.checks_per_hour == counted.demand.checks_per_hour;
        let is_capped = self.capped.contains_key(key) || buffers_too_much(backend, &self.limits);
        (!is_capped || old.json == counted.json)
            && (asks_for_the_same || (was_within_limits && total.is_within(&self.limits)))
    }
}

impl Counted {
    fn of(backend: &ResolvedBackend) -> Option<Self> {
        Some(Self {
            json: backend.pool()?.1.clone(),
            cost: Cost::of_pool(backend),
            demand: Demand::of(backend),
        })
    }
}

impl Demand {
    fn of(backend: &ResolvedBackend) -> Self {
        let Some(pool) = backend.settings() else {
            return Self::default();
        };
        let endpoints = backend.endpoint_count() as u64;
        let checks_per_hour = pool.health_check.as_ref().map_or(0, |check| {
            let interval = check.interval.get().as_millis() as u64;
            (endpoints * MILLISECONDS_PER_HOUR).div_ceil(interval)
        });
        Self {
            endpoints,
            warm_connections: endpoints * u64::from(pool.connections.min.get()),
            checks_per_hour,
        }
    }

    /// Replaces one pool's part of this sum.
    fn replace(&mut self, old: Self, new: Self) {
        self.endpoints = self.endpoints + new.endpoints - old.endpoints;
        self.warm_connections = self.warm_connections + new.warm_connections - old.warm_connections;
        self.checks_per_hour = self.checks_per_hour + new.checks_per_hour - old.checks_per_hour;
    }

    fn is_within(self, limits: &NamespaceLimits) -> bool {
        self.warm_connections <= limits.warm_connections.get().into()
            && self.checks_per_hour <= checks_per_hour(limits)
    }
}

fn buffers_too_much(backend: &ResolvedBackend, limits: &NamespaceLimits) -> bool {
    let pool = backend.settings();
    pool.is_some_and(|pool| pool.retries.replay_buffer.bytes() > limits.replay_buffer.bytes())
}

fn checks_per_hour(limits: &NamespaceLimits) -> u64 {
    u64::from(limits.health_checks_per_second.get()) * SECONDS_PER_HOUR
}

/// Returns the largest share for which the `demands`, each cut down to it, add up to at most
/// `limit`.
fn fair_share(demands: impl Iterator<Item = u64>, limit: u64) -> u64 {
    let mut demands: Vec<_> = demands.filter(|demand| *demand > 0).collect();
    demands.sort_unstable();
    let mut remaining = limit;
    for (index, demand) in demands.iter().enumerate() {
        let share = remaining / (demands.len() - index) as u64;
        if *demand > share {
            return share;
        }
        remaining -= demand;
    }
    u64::MAX
}

/// Returns the pool with lower settings, or `None` if it gets all that it asks for.
fn cap(
    fleet: &Fleet,
    backend: &ResolvedBackend,
    demand: Demand,
    shares: Shares,
) -> Option<CappedPool> {
    let limits = &fleet.tenancy.limits;
    let is_too_warm = demand.warm_connections > shares.warm_connections;
    let is_checked_too_often = demand.checks_per_hour > shares.checks_per_hour;
    let buffers_too_much = buffers_too_much(backend, limits);
    if !is_too_warm && !is_checked_too_often && !buffers_too_much {
        return None;
    }
    let (name, json) = backend.pool()?;
    let mut pool: Pool = json.decode();
    let mut diagnostics = Vec::new();
    let mut report = |field: &str, change: String, limit: String| {
        debug!(fleet = fleet.name(), pool = name, field, "{change}");
        let message = format!(
            "{change} in the {}, whose spec.namespaceLimits.{limit}",
            fleet.origin
        );
        let diagnostic = Diagnostic::new(&backend.backend.origin, field, Reason::Capped, message);
        diagnostics.push(diagnostic.in_parent(fleet.name()));
    };
    if is_too_warm {
        pool.connections.min = Count::new((shares.warm_connections / demand.endpoints) as u32);
        report(
            "spec.connections.min",
            format!("lowered to {}", pool.connections.min),
            format!(
                "warmConnections allows {} over all endpoints of the namespace's pools",
                limits.warm_connections
            ),
        );
    }
    if is_checked_too_often && let Some(check) = &mut pool.health_check {
        let interval =
            (demand.endpoints * MILLISECONDS_PER_HOUR).div_ceil(shares.checks_per_hour.max(1));
        check.interval = BoundedDuration::clamped(Duration::from_millis(interval));
        report(
            "spec.healthCheck.interval",
            format!("raised to {}", check.interval),
            format!(
                "healthChecksPerSecond allows {} over all endpoints of the namespace's pools",
                limits.health_checks_per_second
            ),
        );
    }
    if buffers_too_much {
        pool.retries.replay_buffer = Size::new(limits.replay_buffer.bytes() as u64);
        report(
            "spec.retries.replayBuffer",
            format!("lowered to {}", limits.replay_buffer),
            "replayBuffer allows no more".to_owned(),
        );
    }
    Some(CappedPool {
        json: RawJson::of(&pool),
        diagnostics,
    })
}
