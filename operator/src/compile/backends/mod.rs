//! Resolves the model's backends to the pools and endpoints of a config.

mod addresses;
mod resolve;
mod services;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::BackendAddresses;
use tracing::debug;

use self::addresses::{AddressRules, cluster_address_list};
use self::resolve::RefusalCache;
pub use self::resolve::ResolvedBackend;
use self::services::ServiceIndex;
use super::encoded::EndpointList;
use crate::model::{CoreObjects, Diagnostic, Model, ObjectId};
use crate::resources::{Key, Reason};

/// Every backend of the cluster. Each is resolved once for all fleets, and again when something
/// that it names changes.
#[derive(Default)]
pub struct Backends {
    pub services: ServiceIndex,
    /// The addresses of the nodes and the API server. `None` if none is known.
    pub cluster_addresses: Option<Arc<EndpointList>>,
    resolved: BTreeMap<Key, ResolvedBackend>,
}

impl Backends {
    pub fn new(model: &Model, core: &CoreObjects) -> Self {
        let mut backends = Self {
            cluster_addresses: cluster_address_list(core),
            ..Self::default()
        };
        for (key, slice) in &core.slices {
            backends
                .services
                .update_slice(core, key, &slice.service(key));
        }
        for key in model.backends().keys() {
            backends.resolve(model, core, key);
        }
        backends
    }

    pub fn get(&self, key: &Key) -> Option<&ResolvedBackend> {
        self.resolved.get(key)
    }

    /// Returns the object that a backend comes from.
    pub fn origin_id(&self, key: &Key) -> Option<ObjectId> {
        Some(self.get(key)?.backend.origin.id())
    }

    /// Brings one backend up to date. Returns whether a config that had it would differ in more
    /// than that pool and its endpoints.
    pub fn resolve(&mut self, model: &Model, core: &CoreObjects, key: &Key) -> bool {
        let old = self.resolved.remove(key);
        for service in old.iter().flat_map(|old| old.backend.services()) {
            if model
                .references()
                .backends_of_service(&service)
                .next()
                .is_none()
            {
                self.services.invalidate(&service);
            }
        }
        let Some(backend) = model.backends().get(key) else {
            return old.is_some();
        };
        let new = ResolvedBackend::new(backend, core, &mut self.services);
        let affects_routes = old.is_some_and(|old| !new.can_replace(&old));
        let problem = new.diagnostics.first().map(|diagnostic| diagnostic.reason);
        debug!(
            backend = backend.name,
            affects_routes,
            ?problem,
            "resolved a backend"
        );
        self.resolved.insert(key.clone(), new);
        affects_routes
    }

    /// Brings the cluster's own addresses up to date. If they changed, returns the backends with an
    /// address that a user chose, which have to be checked again.
    pub fn update_cluster_addresses(&mut self, core: &CoreObjects) -> Vec<Key> {
        let old = std::mem::replace(&mut self.cluster_addresses, cluster_address_list(core));
        let new = &self.cluster_addresses;
        if old.as_ref().map(|list| &list.json) == new.as_ref().map(|list| &list.json) {
            return Vec::new();
        }
        let affected = self.resolved.iter().filter(|(_, backend)| {
            backend.has_address || backend.lists().any(|list| !list.hand_written.is_empty())
        });
        affected.map(|(key, _)| key.clone()).collect()
    }

    /// Returns a backend's name in a config, or why a rule cannot use the backend. The error's
    /// message calls the backend a `kind`.
    pub fn pool_name(&self, key: &Key, kind: &str) -> Result<&str, (Reason, String)> {
        match self.get(key) {
            Some(resolved) if resolved.pool().is_some() => Ok(&resolved.backend.name),
            Some(resolved) if resolved.is_invalid() => {
                Err((Reason::PoolInvalid, format!("the {kind} {key} is invalid")))
            }
            Some(_) => Err((
                Reason::PoolUnusable,
                format!("the CA or client certificate of the {kind} {key} is missing or bad"),
            )),
            None => Err((Reason::PoolNotFound, format!("there is no {kind} {key}"))),
        }
    }

    pub fn address_rules<'a>(&'a self, ranges: &'a BackendAddresses) -> AddressRules<'a> {
        AddressRules {
            ranges,
            cluster: self.cluster_addresses.as_deref(),
        }
    }

    /// Returns the diagnostics of each backend in `keys` with an address that `fleet` refuses.
    pub fn refusals<'a>(
        &self,
        fleet: &str,
        rules: AddressRules,
        keys: impl Iterator<Item = &'a Key>,
    ) -> BTreeMap<Key, Vec<Diagnostic>> {
        let mut cache = RefusalCache::new();
        let mut all = BTreeMap::new();
        for key in keys {
            let Some(backend) = self.get(key) else {
                continue;
            };
            let refusals = backend.refusals(fleet, rules, &mut cache);
            if !refusals.is_empty() {
                debug!(fleet, backend = %key, "the fleet refuses an address of a backend");
                all.insert(key.clone(), refusals);
            }
        }
        all
    }
}
