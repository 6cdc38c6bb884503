//! A worker's routes, and the tables that its listeners find them in.
//!
//! A change compiles only the routes that are new, or whose pool or certificate has changed. It
//! then rebuilds only the hosts that have gained, lost or reordered a route.

mod mentions;
mod route;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;
use slab::Slab;
use tracing::debug;

use self::mentions::{Mention, Mentions};
use self::route::CompiledRoute;
pub use self::route::RouteContext;
pub use self::tables::ListenerTables;
use self::tables::Tables;
use super::rule::Rule;
use crate::routing::VirtualHost;
use crate::telemetry::metrics::RouteMetrics;

/// What a config or a patch changes. A whole config replaces all routes, and costs little for those
/// whose text is the same.
#[derive(Default)]
pub struct RouteChange<'a> {
    /// The positions of the routes that `added` replaces.
    pub removed: Range<usize>,
    pub added: Vec<&'a RawValue>,
    /// The names of the pools that have come, gone or changed.
    pub pools: BTreeSet<String>,
    /// The same for certificates.
    pub certificates: BTreeSet<String>,
}

#[derive(Default)]
pub struct RouteSet {
    routes: Slab<CompiledRoute>,
    /// The keys of `routes`, in the order of the config.
    order: Vec<usize>,
    /// Where each key is in `order`.
    positions: Vec<usize>,
    mentions: Mentions,
    /// By name. A route keeps its counters for as long as each new config has it.
    metrics: BTreeMap<Arc<str>, Arc<RouteMetrics>>,
    tables: Tables,
}

/// The hosts to rebuild, each with the indexes of its listeners. `None` stands for the routes that
/// name no host.
type Hosts = BTreeMap<Option<Box<str>>, BTreeSet<usize>>;

impl RouteSet {
    pub fn count(&self) -> usize {
        self.order.len()
    }

    pub fn metrics(&self) -> &BTreeMap<Arc<str>, Arc<RouteMetrics>> {
        &self.metrics
    }

    /// Returns the tables of each listener, in the order of the config.
    pub fn tables(&self) -> &[ListenerTables] {
        &self.tables.all
    }

    /// Applies `change`. `context` must already have its pools and certificates. Returns the
    /// indexes of the listeners whose routes have changed.
    pub fn update(&mut self, change: &RouteChange, context: RouteContext) -> BTreeSet<usize> {
        let mut stale = self.stale_routes(change);
        let listeners = self.tables.set_listeners(context);
        if listeners.iter().all(|listener| listener.gateway) {
            let ports = listeners.iter().map(|it| Mention::GatewayPort(&it.name));
            stale.extend(ports.flat_map(|port| self.mentions.routes_with(port)));
        } else {
            stale.extend(&self.order);
        }
        let mut hosts = Hosts::new();
        // Old routes are removed last, so that the new ones find their regexes and counters.
        let mut removed = self.splice(change, context, &mut hosts);
        for key in stale {
            if !removed.contains(&key) {
                let position = self.positions[key];
                let text = self.routes[key].text.clone();
                self.order[position] = self.add(text, position, context, &mut hosts);
                removed.insert(key);
            }
        }
        for key in removed {
            self.remove(key, &mut hosts);
        }
        debug!(
            hosts = hosts.len(),
            "rebuilding the hosts of changed routes"
        );
        for (host, listeners) in &hosts {
            self.rebuild_host(host.as_deref(), listeners);
        }
        hosts.into_values().flatten().collect()
    }

    /// Returns the keys of the routes that have to be compiled again, although their text is the
    /// same.
    fn stale_routes(&self, change: &RouteChange) -> BTreeSet<usize> {
        let pools = change.pools.iter().map(|name| Mention::Pool(name));
        let certificates = change
            .certificates
            .iter()
            .map(|name| Mention::Certificate(name));
        let may_solve_problems = !change.pools.is_empty() || !change.certificates.is_empty();
        pools
            .chain(certificates)
            .chain(may_solve_problems.then_some(Mention::Problem))
            .flat_map(|mention| self.mentions.routes_with(mention))
            .collect()
    }

    /// Puts the added routes in `order`, and returns the keys that have left it.
    fn splice(
        &mut self,
        change: &RouteChange,
        context: RouteContext,
        hosts: &mut Hosts,
    ) -> BTreeSet<usize> {
        let Range { start, end } = change.removed;
        let old = &self.order[start..end];
        let mut removed: BTreeSet<_> = old.iter().copied().collect();
        let mut by_text: HashMap<_, _> = old
            .iter()
            .map(|&key| (self.routes[key].text.get(), key))
            .collect();
        let unchanged: Vec<_> = change
            .added
            .iter()
            .map(|text| by_text.remove(text.get()))
            .collect();

        let mut keys = Vec::new();
        let mut furthest = start;
        for (&text, unchanged) in change.added.iter().zip(unchanged) {
            let Some(key) = unchanged else {
                keys.push(self.add(text.to_owned(), start + keys.len(), context, hosts));
                continue;
            };
            // A route that used to be behind this one has overtaken it.
            if self.positions[key] < furthest {
                self.touch(&self.routes[key], hosts);
            }
            furthest = furthest.max(self.positions[key]);
            removed.remove(&key);
            keys.push(key);
        }
        self.order.splice(start..end, keys);
        let shifts_the_rest = change.added.len() != end - start;
        for position in start..if shifts_the_rest {
            self.order.len()
        } else {
            end
        } {
            self.positions[self.order[position]] = position;
        }
        removed
    }

    /// Compiles a route, and returns the key that the caller has to put in `order`.
    fn add(
        &mut self,
        text: Box<RawValue>,
        position: usize,
        context: RouteContext,
        hosts: &mut Hosts,
    ) -> usize {
        let metrics_of = |name: &str| {
            let known = self.metrics.get(name).cloned();
            let metrics = known.unwrap_or_else(|| RouteMetrics::new(name));
            self.metrics.insert(metrics.name.clone(), metrics.clone());
            metrics
        };
        let route = CompiledRoute::new(text, position, context, &self.mentions, metrics_of);
        self.touch(&route, hosts);
        let key = self.routes.insert(route);
        self.mentions.add(key, &self.routes[key].mentions);
        self.positions.resize(self.positions.len().max(key + 1), 0);
        self.positions[key] = position;
        key
    }

    fn remove(&mut self, key: usize, hosts: &mut Hosts) {
        let route = self.routes.remove(key);
        self.touch(&route, hosts);
        self.mentions.remove(key, &route.mentions);
        let mut namesakes = self.mentions.routes_with(Mention::Name(&route.name));
        if namesakes.next().is_none() {
            self.metrics.remove(&route.name);
        }
    }

    fn touch(&self, route: &CompiledRoute, hosts: &mut Hosts) {
        let listeners = self.tables.indexes_of(route);
        for host in route.hosts() {
            hosts
                .entry(host.map(Box::from))
                .or_default()
                .extend(&listeners);
        }
    }

    fn rebuild_host(&mut self, host: Option<&str>, listeners: &BTreeSet<usize>) {
        let mut keys: Vec<_> = self.mentions.routes_with(Mention::Host(host)).collect();
        keys.retain(|&key| self.routes[key].has_host(host));
        keys.sort_unstable_by_key(|&key| self.positions[key]);
        // Listeners with the same routes share one index of their paths.
        let mut indexed = Vec::new();
        let mut rules: Option<VirtualHost<Rule>> = None;
        for &index in listeners {
            let tables = &mut self.tables.all[index];
            let mut attached = keys.clone();
            attached.retain(|&key| self.routes[key].is_attached_to(&tables.listener));
            let routes = Vec::from_iter(attached.iter().map(|&key| &self.routes[key]));
            if attached != indexed {
                rules = None;
                for route in &routes {
                    rules.get_or_insert_default().add(&route.rules);
                }
            }
            tables.set_host(host, &routes, rules.clone());
            indexed = attached;
        }
    }
}
