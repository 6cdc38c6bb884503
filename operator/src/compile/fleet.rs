//! One fleet's config. It is built again when its routes may have changed, and updated in place
//! when only endpoints, a pool's settings or a route's rules have, or an independent route is new.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::config::{BackendAddresses, Certificate, Config};
use rota_protocol::control::MAX_MESSAGE_SIZE;
use tracing::debug;

use super::backends::{Backends, ResolvedBackend};
use super::certificates::self_signed::SELF_SIGNED;
use super::certificates::{Certificates, secret_of};
use super::encoded::{EncodedConfig, EncodedPool, EndpointLists, RawJson, encoded_size};
use super::gateway_ports;
use super::pools::Pools;
use super::routes::{
    self, Candidates, Cost, Cuts, HostOwner, HostOwners, HostRegistry, RegexSizes, Target, Usage,
};
use crate::model::{CoreObjects, Diagnostic, Fleet, FleetSettings, Listener, Model, Origin, Route};
use crate::resources::Key;

/// The bytes of a config that are kept free for the cluster's own addresses, the self-signed
/// certificate, and the message around the config.
const RESERVED_SIZE: usize = 1 << 20;

pub struct FleetState {
    pub origin: Arc<Origin>,
    /// `None` for a fleet whose settings have never been usable.
    pub config: Option<EncodedConfig>,
    /// What is wrong with the listeners' default certificates. `None` if no listener names one.
    pub default_certificates: Option<Vec<Diagnostic>>,
    pub owners: Arc<HostOwners>,
    /// The backends in the config that have an address which the fleet will not connect to.
    pub(super) refusals: BTreeMap<Key, Vec<Diagnostic>>,
    /// When a released host or a certificate next expires, or a certificate becomes valid.
    pub(super) deadline: Option<Timestamp>,
    pub(super) pools: Pools,
    /// The index of each served route in the config.
    route_indexes: BTreeMap<Key, usize>,
    /// Whether one of the pools has an `address`. The proxy then needs the list of the
    /// cluster's own addresses.
    has_address: bool,
    /// The address ranges that endpoints are filtered by. Here `require_allow` is set for any fleet
    /// with tenants. In the config it is set only if `has_address` is true too.
    ranges: BackendAddresses,
    usage: Usage,
    /// The lists as they count against the quotas, which includes endpoints that the fleet refuses.
    counted_lists: EndpointLists,
}

/// What all fleets are compiled from.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub model: &'a Model,
    pub core: &'a CoreObjects,
    pub backends: &'a Backends,
    pub self_signed: &'a Certificate,
    pub regex_sizes: &'a RegexSizes,
    pub now: Timestamp,
}

/// What one fleet had before this compile.
pub struct Previous<'a> {
    /// Returns a config with the fleet's current settings and certificates.
    pub running_config: &'a dyn Fn() -> Option<Config>,
    pub owners: &'a HostOwners,
    /// For the fleet's first compile: hosts, each with a namespace that was served on it.
    pub served: &'a [(String, String)],
}

impl FleetState {
    pub(super) fn compile(
        fleet: &Fleet,
        candidates: &mut Candidates,
        shared: Shared,
        previous: &Previous,
    ) -> Self {
        let Shared {
            core,
            backends,
            now,
            ..
        } = shared;
        let mut settings = fleet
            .settings
            .clone()
            .or_else(|| running_settings(fleet, previous));
        if let Some(settings) = &mut settings {
            let gateways = shared.model.gateways().values();
            let running = || {
                (previous.running_config)()
                    .map(|it| it.listeners)
                    .unwrap_or_default()
            };
            gateway_ports::add_listeners(
                settings,
                gateways.filter(|it| it.fleet == fleet.name()),
                running,
            );
        }
        let running_certificates = || {
            let config = (previous.running_config)();
            config.map(|config| config.certificates).unwrap_or_default()
        };
        let mut admitted = candidates.admit(fleet, core, previous.owners);
        let claims = routes::claimed_hosts(&admitted);
        let mut cuts = Cuts::new();
        // A config that turns out too large for a pod is built again, with fewer routes.
        let (attached, certificates, default_certificates) = loop {
            let mut certificates = Certificates::new(core, now, running_certificates);
            let default_certificates = settings
                .as_mut()
                .and_then(|settings| certificates.serve_defaults(&mut settings.listeners));
            let mut registry = HostRegistry::new(&fleet.tenancy);
            registry.restore_in_use(previous.owners, previous.served, &claims);
            registry.restore_released(previous.owners, core, now);
            let own_size = settings.as_ref().map_or(0, size_of_settings) + certificates.size();
            let target = Target {
                fleet,
                listeners: settings
                    .as_ref()
                    .map(|settings| settings.listeners.as_slice()),
                backends,
                core,
                self_signed: shared.self_signed,
                regex_sizes: shared.regex_sizes,
                room: MAX_MESSAGE_SIZE.saturating_sub(RESERVED_SIZE + own_size),
                cuts: &cuts,
            };
            let mut attached = routes::attach(target, &mut admitted, registry, &mut certificates);
            if !attached.usage.cut_to_fit(&mut cuts) {
                break (attached, certificates, default_certificates);
            }
        };

        let expiries = attached.owners.values().filter_map(HostOwner::expiry);
        let deadline = expiries.chain(certificates.next_change()).min();
        let used = || attached.backends.iter().filter_map(|key| backends.get(key));
        let ranges = settings
            .as_ref()
            .map(|settings| settings.config.backend_addresses.clone());
        let mut state = Self {
            origin: fleet.origin.clone(),
            config: None,
            default_certificates,
            owners: Arc::new(attached.owners),
            refusals: BTreeMap::new(),
            deadline,
            has_address: used().any(|backend| backend.has_address),
            counted_lists: used()
                .flat_map(|backend| backend.lists().cloned())
                .collect(),
            ranges: BackendAddresses {
                require_allow: fleet.tenancy.has_tenants(),
                ..ranges.unwrap_or_default()
            },
            pools: Pools::new(fleet, attached.backends, backends),
            route_indexes: attached.indexes,
            usage: attached.usage,
        };
        let rules = backends.address_rules(&state.ranges);
        state.refusals = backends.refusals(fleet.name(), rules, state.pools.keys());
        if let Some(settings) = settings {
            let config = with_listeners(settings, &attached.self_signed_listeners, certificates);
            state.config = Some(state.encode(config, attached.routes, backends));
        }
        debug!(
            fleet = fleet.name(),
            admitted_routes = admitted.len(),
            pools = state.pools.keys().len(),
            has_config = state.config.is_some(),
            "compiled a fleet"
        );
        state
    }

    /// Adds the routes, pools and endpoints to `settings`.
    fn encode(
        &self,
        mut settings: Config,
        routes: Vec<RawJson>,
        backends: &Backends,
    ) -> EncodedConfig {
        settings.backend_addresses.require_allow = self.ranges.require_allow && self.has_address;
        let pools = self.pools.keys().filter_map(|key| {
            let (name, json) = backends.get(key)?.pool()?;
            let json = self.pools.capped.get(key).map_or(json, |pool| &pool.json);
            Some(EncodedPool::new(name, json.clone()))
        });
        let rules = backends.address_rules(&self.ranges);
        let lists = self.counted_lists.iter().map(|list| rules.filter(list));
        let cluster = backends
            .cluster_addresses
            .clone()
            .filter(|_| self.has_address);
        EncodedConfig::new(
            settings,
            routes,
            pools.collect(),
            lists.chain(cluster).collect(),
        )
    }

    /// Puts the `changed` backends, their endpoints and the cluster's addresses into the config.
    /// Returns false if the routes must be attached again, because a limit may apply differently.
    pub(super) fn update_backends(&mut self, backends: &Backends, changed: &BTreeSet<Key>) -> bool {
        let Some(config) = &mut self.config else {
            return true;
        };
        let fleet = &self.origin.key.name;
        if let Some(key) = changed
            .iter()
            .find(|key| self.usage.is_exceeded(&key.namespace))
        {
            debug!(
                fleet,
                key.namespace, "a backend changed in a namespace that is over its quota"
            );
            return false;
        }
        if self.has_address
            && let Some(cluster) = &backends.cluster_addresses
        {
            config.endpoints.update(cluster.clone());
        }
        let rules = backends.address_rules(&self.ranges);
        let mut used = Vec::new();
        for key in changed {
            let (Some(backend), Some(mut old_cost)) = (backends.get(key), self.pools.cost_of(key))
            else {
                continue;
            };
            let mut new_cost = Cost::of_pool(backend);
            for list in backend.lists() {
                let Some(old) = self.counted_lists.get(&list.name) else {
                    continue;
                };
                old_cost.bytes += old.size();
                new_cost.bytes += list.size();
                self.counted_lists.update(list.clone());
                config.endpoints.update(rules.filter(list));
            }
            if !self.usage.resize(&key.namespace, old_cost, new_cost)
                || !self.pools.recount(key, backend)
            {
                debug!(
                    fleet,
                    key.namespace, "a backend changed what a limit allows"
                );
                return false;
            }
            if let Some((name, json)) = backend.pool()
                && !self.pools.capped.contains_key(key)
            {
                config.set_pool(name, json);
            }
            self.refusals.remove(key);
            used.push(key);
        }
        self.refusals
            .extend(backends.refusals(fleet, rules, used.into_iter()));
        true
    }

    /// Puts the new rules of an edited route into the config. Returns false if the routes must be
    /// attached again.
    pub(super) fn update_route(
        &mut self,
        fleet: &Fleet,
        (key, route): (&Key, &Route),
        backends: &Backends,
    ) -> bool {
        if self.usage.is_exceeded(route.namespace()) {
            return false;
        }
        let (Some(config), Some(&index)) = (&mut self.config, self.route_indexes.get(key)) else {
            return true;
        };
        let served = &config.outline.routes[index];
        routes::replace_rules(served, (key, route), fleet, backends, &mut self.usage)
            .map(|json| config.set_route(index, json))
            .is_some()
    }

    /// Adds a new route that [affects no other](Route::is_independent), with its pools. Returns
    /// false if the routes must be attached again. Until then, the state is incomplete.
    pub(super) fn add_route(
        &mut self,
        fleet: &Fleet,
        (key, route): (&Key, &Route),
        shared: Shared,
    ) -> bool {
        let Shared {
            model, backends, ..
        } = shared;
        let Some(config) = self.config.as_mut().filter(|_| self.usage.serves_all()) else {
            return false;
        };
        let listeners = &config.outline.settings.listeners;
        let Some((json, mut cost, used)) =
            routes::build_alone((key, route), fleet, listeners, shared.core, backends)
        else {
            return false;
        };
        let rules = backends.address_rules(&self.ranges);
        let new_pools = Vec::from_iter(used.iter().filter(|key| self.pools.cost_of(key).is_none()));
        for &pool in &new_pools {
            // A list of endpoints in another namespace may count for several.
            let is_simple =
                |it: &&ResolvedBackend| !it.has_address && it.backend.namespace() == pool.namespace;
            let Some(backend) = backends.get(pool).filter(is_simple) else {
                return false;
            };
            let Some((name, json)) = backend.pool().filter(|_| self.pools.add(pool, backend))
            else {
                return false;
            };
            config.set_pool(name, json);
            cost = cost + Cost::of_pool(backend);
            for list in backend.lists() {
                if self.counted_lists.get(&list.name).is_none() {
                    cost.bytes += list.size();
                    self.counted_lists.update(list.clone());
                    config.endpoints.update(rules.filter(list));
                }
            }
        }
        if !self.usage.resize(route.namespace(), Cost::default(), cost) {
            return false;
        }
        self.refusals
            .extend(backends.refusals(fleet.name(), rules, new_pools.into_iter()));

        let age = (route.origin.age_order(), key);
        let is_older = |other: &Key| {
            model
                .routes()
                .get(other)
                .is_some_and(|it| (it.origin.age_order(), other) < age)
        };
        let mut served = Vec::from_iter(&mut self.route_indexes);
        served.sort_unstable_by_key(|(_, index)| **index);
        let position = served.partition_point(|(other, _)| is_older(other));
        served[position..]
            .iter_mut()
            .for_each(|(_, index)| **index += 1);
        self.route_indexes.insert(key.clone(), position);
        config.insert_route(position, json);
        true
    }
}

/// Returns the settings that a fleet runs with, for when those in its spec cannot be used.
fn running_settings(fleet: &Fleet, previous: &Previous) -> Option<FleetSettings> {
    let mut config = (previous.running_config)()?;
    let mut listeners = Vec::new();
    for (index, listener) in std::mem::take(&mut config.listeners)
        .into_iter()
        .filter(|listener| !listener.gateway)
        .enumerate()
    {
        let secret = listener.default_certificate.as_deref().and_then(secret_of);
        listeners.push(Listener::of_fleet(&fleet.origin, index, listener, secret));
    }
    Some(FleetSettings {
        config,
        listeners,
        other_ports: Vec::new(),
    })
}

fn size_of_settings(settings: &FleetSettings) -> usize {
    let listeners = settings.listeners.iter();
    let listeners = listeners.map(|listener| encoded_size(&listener.config));
    encoded_size(&settings.config) + listeners.sum::<usize>()
}

/// Returns a config with the settings, listeners and certificates, and nothing else.
fn with_listeners(
    settings: FleetSettings,
    self_signed_listeners: &BTreeSet<String>,
    certificates: Certificates,
) -> Config {
    let mut listeners = Vec::new();
    for Listener { mut config, .. } in settings.listeners {
        if self_signed_listeners.contains(&config.name) {
            config.default_certificate = Some(SELF_SIGNED.to_owned());
        }
        listeners.push(config);
    }
    Config {
        listeners,
        certificates: certificates.into_served(),
        routes: Vec::new(),
        pools: Default::default(),
        endpoints: Default::default(),
        ..settings.config
    }
}
