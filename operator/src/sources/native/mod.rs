//! The source for Rota's own resources. A ProxyFleet and its policies become one fleet of the
//! model, a ProxyRoute one route, and an UpstreamPool one backend.

mod fleet;
mod objects;
mod pool;
mod report;
mod route;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::debug;

pub use self::objects::{Objects, StoredFleet, StoredPolicy, StoredPool, StoredRoute};
pub use self::report::{PolicyReport, PoolReport, RouteReport};
use super::Change;
use crate::model::{Kind, Model, NOT_ADMITTED, ObjectId, Results, Route, StatusHistory};
use crate::resources::{Attachment, Key, Problem, RolloutSpec, Table};

/// Keeps each object as it was when the model was last updated. The store may be further ahead, and
/// a status must describe the generation that was compiled.
#[derive(Default)]
pub struct NativeSource {
    /// Without the fleets that are being deleted.
    fleets: BTreeMap<String, FleetObject>,
    policies: BTreeMap<ObjectId, PolicyReport>,
    routes: Table<StoredRoute>,
    pools: Table<StoredPool>,
}

/// What a fleet's task needs besides the compiled config.
pub struct FleetObject {
    pub source: Arc<StoredFleet>,
    /// The fleet's rollout policy, or why its spec and policies cannot be used.
    pub policy: Result<RolloutSpec, Problem>,
}

impl NativeSource {
    pub(super) fn apply(&mut self, change: &Change, objects: &Objects, model: &mut Model) {
        match change {
            Change::Spec(kind, key) => self.update_spec(*kind, key, objects, model),
            Change::Status(kind, key) => self.update_copy(*kind, key, objects),
            _ => {}
        }
    }

    /// Translates every object, and removes from the model those that are gone.
    pub(super) fn resync(
        &mut self,
        objects: &Objects,
        model: &mut Model,
        stale: &mut BTreeSet<ObjectId>,
    ) {
        let mut all = objects.ids();
        all.extend(
            model
                .fleets()
                .keys()
                .map(|name| (Kind::ProxyFleet, Key::global(name))),
        );
        all.extend(self.policies.keys().cloned());
        all.extend(
            self.routes
                .keys()
                .map(|key| (Kind::ProxyRoute, key.clone())),
        );
        all.extend(
            self.pools
                .keys()
                .map(|key| (Kind::UpstreamPool, key.clone())),
        );
        for (kind, key) in &all {
            self.update_spec(*kind, key, objects, model);
        }
        stale.extend(all);
    }

    fn update_spec(&mut self, kind: Kind, key: &Key, objects: &Objects, model: &mut Model) {
        self.update_copy(kind, key, objects);
        match kind {
            Kind::ProxyFleet => self.update_fleet(key, objects, model),
            Kind::HeaderBufferPolicy | Kind::RolloutPolicy => {
                for fleet in objects.fleets.keys() {
                    self.update_fleet(fleet, objects, model);
                }
            }
            Kind::ProxyRoute => {
                let object = objects.routes.get(key);
                model.set_route(key, object.map(|object| route::translate(key, object)));
            }
            Kind::UpstreamPool => {
                let object = objects.pools.get(key);
                model.set_backend(key, object.map(|object| pool::translate(key, object)));
            }
            _ => {}
        }
    }

    /// Takes the latest version of an object, without translating it.
    fn update_copy(&mut self, kind: Kind, key: &Key, objects: &Objects) {
        match kind {
            Kind::ProxyFleet => {
                if let Some(fleet) = self.fleets.get_mut(&key.name)
                    && let Some(latest) = objects.fleets.get(key)
                {
                    fleet.source = latest.clone();
                }
            }
            Kind::HeaderBufferPolicy => {
                let report = objects
                    .header_buffer_policies
                    .get(key)
                    .map(PolicyReport::new);
                set_or_remove(&mut self.policies, (kind, key.clone()), report);
            }
            Kind::RolloutPolicy => {
                let report = objects.rollout_policies.get(key).map(PolicyReport::new);
                set_or_remove(&mut self.policies, (kind, key.clone()), report);
            }
            Kind::ProxyRoute => {
                set_or_remove(
                    &mut self.routes,
                    key.clone(),
                    objects.routes.get(key).cloned(),
                );
            }
            Kind::UpstreamPool => {
                set_or_remove(
                    &mut self.pools,
                    key.clone(),
                    objects.pools.get(key).cloned(),
                );
            }
            _ => {}
        }
    }

    fn update_fleet(&mut self, key: &Key, objects: &Objects, model: &mut Model) {
        self.fleets.remove(&key.name);
        let Some(source) = objects.fleets.get(key) else {
            return model.set_fleet(&key.name, None);
        };
        let (fleet, policy) = fleet::translate(key, source, objects);
        if let Err(problem) = &policy {
            debug!(
                fleet = key.name,
                problem.message, "the fleet keeps its running settings"
            );
        }
        if !fleet.is_deleting {
            let source = source.clone();
            self.fleets
                .insert(key.name.clone(), FleetObject { source, policy });
        }
        model.set_fleet(&key.name, Some(fleet));
    }

    pub fn fleet(&self, name: &str) -> Option<&FleetObject> {
        self.fleets.get(name)
    }

    /// Returns the name of each fleet that gives its Ingresses addresses, and those addresses.
    pub(super) fn fleet_addresses(&self) -> BTreeMap<&str, &[String]> {
        self.fleets
            .iter()
            .filter(|(_, it)| fleet::ingress_settings(&it.source).write_addresses)
            .map(|(name, fleet)| (name.as_str(), fleet.source.status.addresses.as_slice()))
            .collect()
    }

    pub fn pool_keys(&self) -> impl Iterator<Item = &Key> {
        self.pools.keys()
    }

    pub(super) fn policy_report(&self, policy: &ObjectId) -> Option<PolicyReport> {
        self.policies.get(policy).cloned()
    }

    pub(super) fn route_report(&self, key: &Key, results: &impl Results) -> Option<RouteReport> {
        Some(RouteReport {
            source: self.routes.get(key)?.clone(),
            result: results.route(key)?.clone(),
        })
    }

    pub(super) fn pool_report(&self, key: &Key, results: &impl Results) -> Option<PoolReport> {
        Some(PoolReport::new(self.pools.get(key)?, results.backend(key)?))
    }

    fn status_in_fleet(&self, route: &Route, fleet: &str) -> Option<&Attachment> {
        self.routes.get(&route.origin.key)?.status.in_fleet(fleet)
    }
}

impl StatusHistory for NativeSource {
    fn served_hosts(&self, route: &Route, fleet: &str) -> Vec<String> {
        let status = self.status_in_fleet(route, fleet);
        status
            .map(|status| status.hosts.clone())
            .unwrap_or_default()
    }

    fn was_admitted(&self, route: &Route, fleet: &str) -> bool {
        let Some(status) = self.status_in_fleet(route, fleet) else {
            return false;
        };
        let rejections = NOT_ADMITTED.map(|reason| format!("{reason:?}"));
        !status
            .conditions
            .iter()
            .any(|condition| rejections.contains(&condition.reason))
    }
}

fn set_or_remove<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
