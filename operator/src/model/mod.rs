//! The model: what the fleets should serve, whichever kind of object asked for it.
//!
//! `sources` writes fleets, routes and backends into a [`Model`], and `compile` turns the model
//! into proxy configs. Neither imports the other. Each item has an [`Origin`], so that a
//! [`Diagnostic`] finds its way back to the object that a user wrote. Where kinds of objects behave
//! differently, the difference is a field here, and `compile` never looks at the kind.

mod backend;
mod certificate;
mod core_objects;
mod diagnostic;
mod fleet;
mod gateway;
mod hosts;
mod origin;
mod references;
mod results;
mod route;
mod tenancy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::backend::{Backend, BackendSpec, SecretName};
pub use self::certificate::{Certificate, KeyPair};
pub use self::core_objects::{
    CaError, CoreObjects, DataEntry, DataError, DataObject, DataSource, NamespaceLabels,
    NodeAddresses, ServicePort, ServicePorts, Slice, TLS_SECRET_TYPE, TlsSecret, is_api_service,
};
pub use self::diagnostic::Diagnostic;
pub use self::fleet::{Fleet, FleetSettings, Listener};
pub use self::gateway::{Exposure, Gateway};
pub use self::hosts::{ANY_HOST, host_and_wildcards, hosts_or_any};
pub use self::origin::{Kind, ObjectId, Origin};
pub use self::references::References;
pub use self::results::{
    BackendResult, NOT_ADMITTED, ParentResult, Results, RouteResult, StatusHistory,
};
pub use self::route::{
    ClientAuth, Route, RouteTls, check_route, short_reason, unavailable_rule, unavailable_rules,
    usable_match,
};
pub use self::tenancy::Tenancy;
use crate::resources::{Key, Table};

/// Every fleet, route and backend of the cluster.
#[derive(Default)]
pub struct Model {
    fleets: BTreeMap<String, Fleet>,
    gateways: Table<Gateway>,
    routes: Table<Route>,
    backends: Table<Backend>,
    references: References,
    /// The routes that the operator of 0.1.0 would serve without their restrictions.
    guarded: BTreeSet<Key>,
    /// The same for backends.
    guarded_backends: BTreeSet<Key>,
    changes: Changes,
}

/// What has changed in the [`Model`] and the [`CoreObjects`] since the last compile.
#[derive(Default)]
pub struct Changes {
    /// Anything may have changed, so the other fields are incomplete.
    pub everything: bool,
    /// A fleet, a Gateway, a route or the labels of a namespace changed.
    pub routing: bool,
    /// The routes that were edited in a way that affects no other. They do not count as `routing`.
    pub edited_routes: BTreeSet<Key>,
    /// The new routes that [affect no other](Route::is_independent). They do not count as
    /// `routing`.
    pub added_routes: BTreeSet<Key>,
    pub backends: BTreeSet<Key>,
    /// Services whose ports or EndpointSlices changed.
    pub services: BTreeSet<Key>,
    /// Each EndpointSlice that changed, with a Service that it belongs or belonged to.
    pub slices: Vec<(Key, Key)>,
    /// Secrets and ConfigMaps.
    pub credentials: BTreeSet<Key>,
    pub nodes: bool,
}

impl Model {
    pub fn fleets(&self) -> &BTreeMap<String, Fleet> {
        &self.fleets
    }

    pub fn gateways(&self) -> &Table<Gateway> {
        &self.gateways
    }

    /// Returns the routes. A key is unique among all sources, and is in the route's namespace.
    pub fn routes(&self) -> &Table<Route> {
        &self.routes
    }

    /// Returns the backends, by the key that rules use for them.
    pub fn backends(&self) -> &Table<Backend> {
        &self.backends
    }

    pub fn references(&self) -> &References {
        &self.references
    }

    /// Whether the operator of 0.1.0 would serve some route without its restrictions.
    pub fn has_new_restrictions(&self) -> bool {
        !self.guarded.is_empty() || !self.guarded_backends.is_empty()
    }

    /// Stores a fleet, or removes it if `fleet` is `None`.
    pub fn set_fleet(&mut self, name: &str, fleet: Option<Fleet>) {
        match fleet {
            Some(fleet) => self.fleets.insert(name.to_owned(), fleet),
            None => self.fleets.remove(name),
        };
        self.changes.routing = true;
    }

    pub fn set_gateways(&mut self, gateways: Table<Gateway>) {
        self.changes.routing |= self.gateways != gateways;
        self.gateways = gateways;
    }

    /// Stores a route, or removes it if `route` is `None`.
    pub fn set_route(&mut self, key: &Key, route: Option<Route>) {
        match (self.routes.get(key), &route) {
            (Some(old), Some(new)) if new.uses_the_same_as(old) => {
                self.changes.edited_routes.insert(key.clone());
            }
            (None, Some(new)) if new.is_independent() => {
                self.changes.added_routes.insert(key.clone());
            }
            _ => self.changes.routing = true,
        }
        if route.as_ref().is_some_and(Route::has_new_restrictions) {
            self.guarded.insert(key.clone());
        } else {
            self.guarded.remove(key);
        }
        match route {
            Some(route) => self.routes.insert(key.clone(), Arc::new(route)),
            None => self.routes.remove(key),
        };
    }

    /// Stores a backend, or removes it if `backend` is `None`.
    pub fn set_backend(&mut self, key: &Key, backend: Option<Backend>) {
        if let Some(old) = self.backends.remove(key) {
            self.references.remove(key, &old);
        }
        self.guarded_backends.remove(key);
        if let Some(backend) = backend {
            if backend.has_new_restrictions() {
                self.guarded_backends.insert(key.clone());
            }
            self.references.add(key, &backend);
            self.backends.insert(key.clone(), Arc::new(backend));
        }
        self.changes.backends.insert(key.clone());
    }

    /// Returns what has been stored or removed since the last call.
    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Whether `fleet` admits the namespace's routes and merges those for `host` with the routes of
    /// other namespaces. An empty `host` stands for the routes without hosts.
    pub fn shares_host(
        &self,
        core: &CoreObjects,
        fleet: &str,
        namespace: &str,
        host: &str,
    ) -> bool {
        let host = if host.is_empty() { ANY_HOST } else { host };
        self.fleets.get(fleet).is_some_and(|fleet| {
            !fleet.tenancy.is_exclusive(host) && !fleet.tenancy.excludes(core, namespace)
        })
    }
}

/// Returns the entries of a table that are in one namespace.
pub fn in_namespace<'a, T>(
    table: &'a BTreeMap<Key, T>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    table
        .range(Key::new(namespace, "")..)
        .take_while(move |(key, _)| key.namespace == namespace)
}
