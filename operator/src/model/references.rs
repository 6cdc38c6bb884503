//! An index from each Service, Secret and ConfigMap to the backends that name it. When one of those
//! objects changes, only its backends are resolved again.

use std::collections::BTreeMap;

use super::Backend;
use crate::resources::Key;

#[derive(Default)]
pub struct References {
    services: Index,
    /// Secrets and ConfigMaps share an index. A clash of names only costs a needless resolve.
    credentials: Index,
}

impl References {
    pub fn backends_of_service(&self, service: &Key) -> impl Iterator<Item = Key> {
        self.services.backends(service)
    }

    /// Returns the backends that take a CA or a client certificate from a Secret or ConfigMap.
    pub fn backends_of_credential(&self, object: &Key) -> impl Iterator<Item = Key> {
        self.credentials.backends(object)
    }

    pub(super) fn add(&mut self, key: &Key, backend: &Backend) {
        for service in backend.services() {
            self.services.add(key, service);
        }
        for object in backend.credentials() {
            self.credentials.add(key, object);
        }
    }

    pub(super) fn remove(&mut self, key: &Key, backend: &Backend) {
        for service in backend.services() {
            self.services.remove(key, service);
        }
        for object in backend.credentials() {
            self.credentials.remove(key, object);
        }
    }
}

/// For each object, the sorted keys of the backends that refer to it. Most have one, for which a
/// `BTreeSet` would take several times the memory.
#[derive(Default)]
struct Index(BTreeMap<Key, Vec<Key>>);

impl Index {
    fn backends(&self, target: &Key) -> impl Iterator<Item = Key> {
        self.0.get(target).into_iter().flatten().cloned()
    }

    fn add(&mut self, backend: &Key, target: Key) {
        let keys = self
            .0
            .entry(target)
            .or_insert_with(|| Vec::with_capacity(1));
        if let Err(position) = keys.binary_search(backend) {
            keys.insert(position, backend.clone());
        }
    }

    fn remove(&mut self, backend: &Key, target: Key) {
        let Some(keys) = self.0.get_mut(&target) else {
            return;
        };
        if let Ok(position) = keys.binary_search(backend) {
            keys.remove(position);
        }
        if keys.is_empty() {
            self.0.remove(&target);
        }
    }
}
