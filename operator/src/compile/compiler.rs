//! Keeps the configs and results up to date with the model, and does no more work than a change
//! needs.
//!
//! | What changed | Work |
//! |---|---|
//! | a Service or its endpoints | resolve its backends, and swap its lists in their fleets |
//! | a node's or the API server's address | swap one list, and check users' addresses again |
//! | a backend's settings | resolve that backend, and swap its pool |
//! | a route's rules, but not which backends and regexes they have | swap that route |
//! | a new route that affects no other | add that route and its pools |
//! | anything else, or a deadline passed | attach every route again, to the same backends |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::config::{Certificate, Config};
use tracing::debug;

use super::backends::Backends;
use super::fleet::{FleetState, Previous, Shared};
use super::routes::{Candidates, HostOwners, RegexSizes};
use crate::model::{
    BackendResult, Changes, CoreObjects, Fleet, Model, ObjectId, ParentResult, Results,
    RouteResult, StatusHistory, is_api_service,
};
use crate::resources::{Key, Reason};

pub struct Compiler {
    backends: Backends,
    routes: BTreeMap<Key, RouteResult>,
    fleets: BTreeMap<String, FleetState>,
    /// The host owners that the cluster has on record, by fleet. Used by the first compile only.
    recorded_owners: BTreeMap<String, HostOwners>,
    self_signed: Certificate,
    regex_sizes: RegexSizes,
}

/// Everything that one compile reads.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub model: &'a Model,
    pub core: &'a CoreObjects,
    pub history: &'a dyn StatusHistory,
    /// Returns the config that a fleet ran before this compiler first saw it.
    pub saved_config: &'a dyn Fn(&str) -> Option<Config>,
    pub now: Timestamp,
}

impl Compiler {
    /// A fleet that needs a self-signed certificate and has none yet gets `self_signed`.
    pub fn new(recorded_owners: BTreeMap<String, HostOwners>, self_signed: Certificate) -> Self {
        Self {
            backends: Backends::default(),
            routes: BTreeMap::new(),
            fleets: BTreeMap::new(),
            recorded_owners,
            self_signed,
            regex_sizes: RegexSizes::default(),
        }
    }

    /// Brings every config up to date, and adds the objects whose results may have changed to
    /// `stale`. Call it after each change, and at the [`deadline`](Self::deadline).
    ///
    /// Every config passes [`Config::read`], whatever is wrong with the input.
    pub fn compile(&mut self, input: Input, changes: &Changes, stale: &mut BTreeSet<ObjectId>) {
        let (backends, pools_differ) = self.update_backends(input, changes);
        let deadline_passed = self
            .deadline()
            .is_some_and(|deadline| deadline <= input.now);
        // Any Secret counts, since a fleet's running config may name one that the model does not.
        let must_attach = changes.everything
            || changes.routing
            || !changes.credentials.is_empty()
            || pools_differ
            || deadline_passed;
        let is_updated = !must_attach
            && changes
                .added_routes
                .iter()
                .all(|key| self.add_route(input, key))
            && self.update_in_place(input.model, &backends, &changes.edited_routes);
        if !is_updated {
            debug!(
                changes.routing,
                pools_differ, deadline_passed, "attaching every route"
            );
            self.attach_routes(input, stale);
        } else {
            debug!(
                backends = backends.len(),
                routes = changes.edited_routes.len(),
                "updated the configs in place"
            );
        }
        stale.extend(
            backends
                .iter()
                .filter_map(|key| self.backends.origin_id(key)),
        );
    }

    /// Resolves the backends that `changes` affect. Returns their keys, and whether that
    /// affects any route.
    fn update_backends(&mut self, input: Input, changes: &Changes) -> (BTreeSet<Key>, bool) {
        let Input { model, core, .. } = input;
        if changes.everything {
            self.backends = Backends::new(model, core);
            return (model.backends().keys().cloned().collect(), true);
        }
        for (slice, service) in &changes.slices {
            self.backends.services.update_slice(core, slice, service);
        }
        let mut keys = changes.backends.clone();
        for service in &changes.services {
            self.backends.services.invalidate(service);
            keys.extend(model.references().backends_of_service(service));
        }
        for object in &changes.credentials {
            keys.extend(model.references().backends_of_credential(object));
        }
        let mut pools_differ = false;
        let mut has_new = false;
        for key in &keys {
            has_new |= self.backends.get(key).is_none();
            pools_differ |= self.backends.resolve(model, core, key);
        }
        let mut diagnostics = self.routes.values().flat_map(|result| &result.diagnostics);
        pools_differ |= has_new && diagnostics.any(|it| it.reason == Reason::PoolNotFound);
        if changes.nodes || changes.services.iter().any(is_api_service) {
            keys.extend(self.backends.update_cluster_addresses(core));
            // Updating endpoints can replace the list of the cluster's addresses, but not remove
            // it.
            pools_differ |= self.backends.cluster_addresses.is_none();
        }
        (keys, pools_differ)
    }

    /// Returns false if some fleet needs its routes attached again.
    fn update_in_place(
        &mut self,
        model: &Model,
        backends: &BTreeSet<Key>,
        routes: &BTreeSet<Key>,
    ) -> bool {
        let mut fleets = self.fleets.values_mut();
        fleets.all(|fleet| fleet.update_backends(&self.backends, backends))
            && routes.iter().all(|key| self.update_route(model, key))
    }

    fn add_route(&mut self, input: Input, key: &Key) -> bool {
        let Some(route) = input
            .model
            .routes()
            .get(key)
            .filter(|route| route.is_independent())
        else {
            return false;
        };
        let [name] = &*route.parents else {
            return false;
        };
        let shared = Shared::new(input, &self.backends, &self.self_signed, &self.regex_sizes);
        let fleet = input
            .model
            .fleets()
            .get(name)
            .zip(self.fleets.get_mut(name));
        if !fleet.is_some_and(|(fleet, state)| state.add_route(fleet, (key, route), shared)) {
            return false;
        }
        let parent = ParentResult {
            name: name.clone(),
            owned_hosts: Vec::new(),
        };
        let result = RouteResult {
            route: route.clone(),
            parents: vec![parent],
            diagnostics: Vec::new(),
        };
        self.routes.insert(key.clone(), result);
        true
    }

    fn update_route(&mut self, model: &Model, key: &Key) -> bool {
        let (Some(route), Some(result)) = (model.routes().get(key), self.routes.get_mut(key))
        else {
            return false;
        };
        // Only attaching the route finds its regexes that are too large to compile.
        let mut diagnostics = result.diagnostics.iter();
        if diagnostics.any(|diagnostic| diagnostic.reason == Reason::Invalid) {
            return false;
        }
        result.route = route.clone();
        self.fleets.iter_mut().all(|(name, state)| {
            let fleet = model.fleets().get(name);
            fleet.is_some_and(|fleet| state.update_route(fleet, (key, route), &self.backends))
        })
    }

    fn attach_routes(&mut self, input: Input, stale: &mut BTreeSet<ObjectId>) {
        let mut recorded_owners = std::mem::take(&mut self.recorded_owners);
        let mut candidates = Candidates::new(input.model, &self.routes, input.history);
        let mut fleets = BTreeMap::new();
        for (name, fleet) in input.model.fleets() {
            if !fleet.is_deleting {
                let recorded = recorded_owners.remove(name).unwrap_or_default();
                let state = self.compile_fleet(input, fleet, recorded, &mut candidates);
                fleets.insert(name.clone(), state);
            }
        }
        let routes = candidates.into_results();
        for (key, result) in &routes {
            let is_unchanged = self.routes.get(key).is_some_and(|previous| {
                previous.parents == result.parents && previous.diagnostics == result.diagnostics
            });
            if !is_unchanged {
                log_result(key, result);
                stale.insert(result.route.origin.id());
            }
        }
        for fleet in self.fleets.values().chain(fleets.values()) {
            let backends = fleet.refusals.keys().chain(fleet.pools.capped.keys());
            stale.extend(backends.filter_map(|key| self.backends.origin_id(key)));
        }
        self.regex_sizes.forget_unused();
        self.routes = routes;
        self.fleets = fleets;
    }

    fn compile_fleet(
        &self,
        input: Input,
        fleet: &Fleet,
        recorded_owners: HostOwners,
        candidates: &mut Candidates,
    ) -> FleetState {
        let name = fleet.name();
        let last = self.fleets.get(name);
        let (owners, served) = match last {
            Some(last) => (last.owners.clone(), Vec::new()),
            None => {
                let served = candidates.served_before(name, || (input.saved_config)(name));
                (Arc::new(recorded_owners), served)
            }
        };
        let running_config = || match last {
            Some(last) if last.origin.uid == fleet.origin.uid => {
                Some(Config::clone(&last.config.as_ref()?.outline.settings))
            }
            _ => (input.saved_config)(name),
        };
        let previous = Previous {
            running_config: &running_config,
            owners: &owners,
            served: &served,
        };
        let shared = Shared::new(input, &self.backends, &self.self_signed, &self.regex_sizes);
        FleetState::compile(fleet, candidates, shared, &previous)
    }

    /// Returns each fleet that is not being deleted, by name.
    pub fn fleets(&self) -> &BTreeMap<String, FleetState> {
        &self.fleets
    }

    /// Returns when a config or a result may next change although no object does.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.fleets
            .values()
            .filter_map(|fleet| fleet.deadline)
            .min()
    }
}

impl<'a> Shared<'a> {
    fn new(
        input: Input<'a>,
        backends: &'a Backends,
        self_signed: &'a Certificate,
        regex_sizes: &'a RegexSizes,
    ) -> Self {
        Self {
            model: input.model,
            core: input.core,
            backends,
            self_signed,
            regex_sizes,
            now: input.now,
        }
    }
}

impl Results for Compiler {
    fn route(&self, key: &Key) -> Option<&RouteResult> {
        self.routes.get(key)
    }

    fn backend(&self, key: &Key) -> Option<BackendResult> {
        let backend = self.backends.get(key)?;
        let refusals = self
            .fleets
            .values()
            .filter_map(|fleet| fleet.refusals.get(key));
        let capped = self
            .fleets
            .values()
            .filter_map(|fleet| fleet.pools.capped.get(key));
        Some(BackendResult {
            caps: capped.flat_map(|pool| pool.diagnostics.clone()).collect(),
            diagnostics: backend
                .diagnostics
                .iter()
                .chain(refusals.flatten())
                .cloned()
                .collect(),
            dns_names: backend.dns_names.clone(),
        })
    }
}

fn log_result(key: &Key, result: &RouteResult) {
    debug!(route = %key, parents = ?result.parents, "a route's result changed");
    for diagnostic in &result.diagnostics {
        // The message is left out, as it can quote a header value from the route.
        debug!(
            origin = %diagnostic.origin,
            fleet = diagnostic.parent,
            field = diagnostic.field,
            reason = ?diagnostic.reason,
            "a route has a problem"
        );
    }
}
