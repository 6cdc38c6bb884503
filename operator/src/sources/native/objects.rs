//! Rota's own resources, as the store keeps them.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet;
use super::pool::ParsedPool;
use super::route::{self, ParsedRoute};
use crate::model::{BackendSpec, DataSource, Kind, ObjectId};
use crate::resources::{
    FleetSpec, FleetStatus, HeaderBufferSpec, Key, PolicyStatus, PoolStatus, RolloutSpec,
    RouteStatus, Stored, Table,
};

pub type StoredFleet = Stored<FleetSpec, FleetStatus>;
pub type StoredPolicy<Spec> = Stored<Spec, PolicyStatus>;
pub type StoredPool = Stored<ParsedPool, PoolStatus>;
pub type StoredRoute = Stored<ParsedRoute, RouteStatus>;

#[derive(Clone, Default)]
pub struct Objects {
    pub fleets: Table<StoredFleet>,
    pub header_buffer_policies: Table<StoredPolicy<HeaderBufferSpec>>,
    pub rollout_policies: Table<StoredPolicy<RolloutSpec>>,
    pub pools: Table<StoredPool>,
    pub routes: Table<StoredRoute>,
}

impl Objects {
    pub fn ids(&self) -> BTreeSet<ObjectId> {
        fn ids<T>(kind: Kind, table: &Table<T>) -> impl Iterator<Item = ObjectId> {
            table.keys().map(move |key| (kind, key.clone()))
        }
        ids(Kind::ProxyFleet, &self.fleets)
            .chain(ids(Kind::HeaderBufferPolicy, &self.header_buffer_policies))
            .chain(ids(Kind::RolloutPolicy, &self.rollout_policies))
            .chain(ids(Kind::UpstreamPool, &self.pools))
            .chain(ids(Kind::ProxyRoute, &self.routes))
            .collect()
    }

    /// Returns the Secrets that listeners, routes and pools name for a certificate.
    pub fn named_secrets(&self) -> BTreeSet<Key> {
        let mut secrets = BTreeSet::new();
        let fleets = self.fleets.values().flat_map(|fleet| &fleet.spec);
        for listener in fleets.flat_map(|spec| &spec.listeners) {
            if let Some(secret) = &listener.default_certificate_ref {
                secrets.insert(Key::new(&secret.namespace, &secret.name));
            }
        }
        for (key, route) in &self.routes {
            secrets.extend(route::secret(key, route));
        }
        for (key, spec) in self.pool_specs() {
            if let Some(secret) = &spec.client_certificate {
                secrets.insert(secret.key(&key.namespace));
            }
        }
        secrets
    }

    /// Returns the ConfigMaps and Secrets that pools and routes take CAs and users from.
    pub fn data_sources(&self) -> BTreeSet<DataSource> {
        let routes = self.routes.iter();
        let mut sources =
            BTreeSet::from_iter(routes.flat_map(|(key, it)| route::data_sources(key, it)));
        for (key, spec) in self.pool_specs() {
            for ca in &spec.cas {
                sources.insert((ca.kind, Key::new(&key.namespace, &ca.name)));
            }
        }
        sources
    }

    /// Returns the fleet of each class that some fleet lists in `ingress.classes`. Of several, the
    /// first by name gets it.
    pub fn adopted_classes(&self) -> BTreeMap<String, String> {
        let mut adopted = BTreeMap::new();
        for (key, object) in self.fleets.iter().rev() {
            for class in &fleet::ingress_settings(object).classes {
                adopted.insert(class.clone(), key.name.clone());
            }
        }
        adopted
    }

    /// Returns the specs that can be read.
    fn pool_specs(&self) -> impl Iterator<Item = (&Key, &BackendSpec)> {
        self.pools
            .iter()
            .filter_map(|(key, pool)| Some((key, &*pool.spec.as_ref().ok()?.0)))
    }
}
