//! One task for each DNS name that a backend has. It looks the name up again when the TTL expires.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rota_protocol::config::{self, Config};
use tracing::{debug, info, warn};

use super::task::{Task, Update, UpdateSender};
use crate::ipc::Discovered;
use crate::net::dns::Resolver;
use crate::supervisor::config::dns_name;

/// The wait after a lookup that got no response.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Lookups {
    settings: Option<config::Resolver>,
    /// Built from `settings` when the first name needs it.
    resolver: Option<Arc<Resolver>>,
    /// By name.
    tasks: HashMap<String, Lookup>,
    /// Has only the pools with a DNS name.
    names_by_pool: HashMap<String, Vec<String>>,
    updates: UpdateSender,
}

struct Lookup {
    /// The pools that have the name.
    pools: BTreeSet<String>,
    _task: Task,
}

impl Lookups {
    pub fn new(updates: UpdateSender) -> Self {
        Self {
            settings: None,
            resolver: None,
            tasks: HashMap::new(),
            names_by_pool: HashMap::new(),
            updates,
        }
    }

    /// Runs a task for exactly the names in `config`, and drops the addresses of all other names.
    /// Returns whether it has dropped any.
    pub fn sync(&mut self, config: &Config, results: &mut Discovered) -> bool {
        if self.settings != config.resolver {
            self.settings.clone_from(&config.resolver);
            self.resolver = None;
            self.tasks.clear();
        }
        let count = results.names.len();
        let previous: Vec<_> = self.names_by_pool.keys().cloned().collect();
        self.sync_pools(config, results, config.pools.keys().chain(&previous));
        results
            .names
            .retain(|name, _| self.tasks.contains_key(name));
        results.names.len() < count
    }

    /// Like [`Self::sync`], when only `pools` have been added, changed or removed.
    pub fn sync_pools<'a>(
        &mut self,
        config: &Config,
        results: &mut Discovered,
        pools: impl Iterator<Item = &'a String>,
    ) -> bool {
        let mut released = Vec::new();
        for pool in pools {
            for name in self.names_by_pool.remove(pool).unwrap_or_default() {
                if let Some(lookup) = self.tasks.get_mut(&name) {
                    lookup.pools.remove(pool);
                }
                released.push(name);
            }
            let settings = config.pools.get(pool).into_iter();
            for name in settings.flat_map(|it| &it.backends).filter_map(dns_name) {
                self.add(pool, name);
            }
        }
        let mut has_dropped = false;
        for name in released {
            if self.tasks.get(&name).is_none_or(|it| it.pools.is_empty()) {
                self.tasks.remove(&name);
                has_dropped |= results.names.remove(&name).is_some();
            }
        }
        has_dropped
    }

    /// Records the result of a lookup. If that changes `results`, returns the pools with the name.
    pub fn record(
        &self,
        name: String,
        addresses: Option<Vec<IpAddr>>,
        results: &mut Discovered,
    ) -> Option<BTreeSet<String>> {
        let pools = &self.tasks.get(&name)?.pools;
        let known = results.names.get(&name);
        if known.is_some() && (addresses.is_none() || known == addresses.as_ref()) {
            return None;
        }
        if let Some(addresses) = &addresses {
            info!(name, ?addresses, "a backend's name has new addresses");
        }
        results.names.insert(name, addresses.unwrap_or_default());
        Some(pools.clone())
    }

    /// Returns the DNS names of a pool's backends.
    pub fn names_of(&self, pool: &str) -> &[String] {
        self.names_by_pool.get(pool).map_or(&[], Vec::as_slice)
    }

    /// Returns the pool of each name that has been looked up, and has no address.
    pub fn unresolved_pools<'a>(
        &'a self,
        results: &'a Discovered,
    ) -> impl Iterator<Item = &'a String> {
        let unresolved = results
            .names
            .iter()
            .filter(|(_, addresses)| addresses.is_empty());
        let lookups = unresolved.filter_map(|(name, _)| self.tasks.get(name));
        lookups.flat_map(|lookup| &lookup.pools)
    }

    fn add(&mut self, pool: &str, name: String) {
        let mut lookup = self.tasks.remove(&name).unwrap_or_else(|| Lookup {
            pools: BTreeSet::new(),
            _task: self.start(&name),
        });
        lookup.pools.insert(pool.into());
        self.tasks.insert(name.clone(), lookup);
        self.names_by_pool
            .entry(pool.into())
            .or_default()
            .push(name);
    }

    fn start(&mut self, name: &str) -> Task {
        debug!(name, "starting to look up a backend's name");
        let resolver = self
            .resolver
            .get_or_insert_with(|| Arc::new(Resolver::new(self.settings.as_ref())));
        Task::spawn(look_up(name.into(), resolver.clone(), self.updates.clone()))
    }
}

async fn look_up(name: String, resolver: Arc<Resolver>, updates: UpdateSender) {
    let mut is_failing = false;
    loop {
        let name = name.clone();
        match resolver.resolve(&name).await {
            Ok(resolved) => {
                is_failing = false;
                let addresses = Some(resolved.addresses);
                let _ = updates.send(Update::Lookup { name, addresses });
                tokio::time::sleep_until(resolved.valid_until).await;
            }
            Err(cause) => {
                if !is_failing {
                    warn!(
                        name,
                        "cannot look a backend's name up, and keeps its last addresses: {cause}"
                    );
                }
                is_failing = true;
                let _ = updates.send(Update::Lookup {
                    name,
                    addresses: None,
                });
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
