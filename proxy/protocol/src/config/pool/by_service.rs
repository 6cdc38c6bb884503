use std::collections::BTreeSet;

use super::Pool;
use crate::config::CLUSTER_ADDRESSES;

/// An index from each Service port to the names of the pools that use it. With it, a change of
/// endpoints needs to update only the pools that it affects.
#[derive(Default)]
pub struct PoolsByService(BTreeSet<(Box<str>, Box<str>)>);

impl PoolsByService {
    pub fn add(&mut self, name: &str, pool: &Pool) {
        self.0
            .extend(services(pool).map(|service| (service.into(), name.into())));
    }

    pub fn remove(&mut self, name: &str, pool: &Pool) {
        for service in services(pool) {
            self.0.remove(&(service.into(), name.into()));
        }
    }

    /// Returns the names of the pools that use any of `services`.
    pub fn of<'a>(&self, services: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
        let mut pools = BTreeSet::new();
        for service in services {
            let from_first = self.0.range((service.as_str().into(), Box::default())..);
            let entries = from_first.take_while(|(key, _)| **key == **service);
            pools.extend(entries.map(|(_, pool)| pool.to_string()));
        }
        pools
    }
}

/// Returns the keys of the endpoint lists that `pool` depends on. A backend with an `address`
/// depends on [`CLUSTER_ADDRESSES`], since that list decides whether the address is allowed.
fn services(pool: &Pool) -> impl Iterator<Item = &str> {
    let cluster = pool
        .backends
        .iter()
        .any(|backend| backend.address.is_some())
        .then_some(CLUSTER_ADDRESSES);
    pool.backends
        .iter()
        .filter_map(|backend| backend.service.as_deref())
        .chain(cluster)
}
