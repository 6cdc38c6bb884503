//! A worker's pools, by name. A pool outlives config changes, and so do its connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_protocol::config::{self, BackendAddresses, Endpoint};

use super::Pool;
use super::members::Directory;

#[derive(Default)]
pub struct Registry {
    pools: BTreeMap<String, (config::Pool, Arc<Pool>)>,
    directory: Directory,
}

impl Registry {
    pub fn get(&self, name: &str) -> Option<&Arc<Pool>> {
        self.pools.get(name).map(|(_, pool)| pool)
    }

    pub fn configure(
        &mut self,
        pools: BTreeMap<String, config::Pool>,
        services: BTreeMap<String, Vec<Endpoint>>,
        rules: BackendAddresses,
    ) {
        self.directory = Directory { services, rules };
        let mut previous = std::mem::take(&mut self.pools);
        for (name, settings) in pools {
            let pool = previous.remove(&name).map_or_else(|| Pool::start(&name), |(_, pool)| pool);
            self.refresh(&settings, &pool);
            self.pools.insert(name, (settings, pool));
        }
        for (_, pool) in previous.into_values() {
            pool.state.lock().retire();
            pool.janitor.wake_by_ref();
        }
    }

    /// Touches only the pools that use one of the `changed` Service ports.
    pub fn change_endpoints(&mut self, changed: BTreeMap<String, Vec<Endpoint>>) {
        let is_changed = |backend: &config::Backend| backend.service.as_ref().is_some_and(|s| changed.contains_key(s));
        let affected: Vec<_> =
            self.pools.values().filter(|(settings, _)| settings.backends.iter().any(is_changed)).collect();
        self.directory.services.extend(changed);
        for (settings, pool) in affected {
            self.refresh(settings, pool);
        }
    }

    fn refresh(&self, settings: &config::Pool, pool: &Pool) {
        let members = self.directory.members(&pool.name, settings);
        let mut state = pool.state.lock();
        state.settings = settings.clone();
        state.set_members(members);
        pool.janitor.wake_by_ref();
    }
}
