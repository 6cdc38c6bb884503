//! A config kept as the JSON text of its parts. This takes little memory, and successive configs
//! share the parts that they have in common.

mod endpoints;
mod json;
mod pool;
mod shards;
mod snapshot;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex, PoisonError};

use rota_protocol::config::{Config, ConfigLevel, Document, Lower, Pool, Route, Withheld};
use rota_protocol::release::fingerprint;

pub use self::endpoints::{EndpointList, EndpointLists};
pub use self::json::{RawJson, encoded_size, size_of_entry};
pub use self::pool::EncodedPool;
use self::shards::{Entry, Shards};
pub use self::snapshot::Snapshot;

/// A fleet's config. Cloning it takes constant time.
#[derive(Clone)]
pub struct EncodedConfig {
    pub outline: Arc<Outline>,
    pub endpoints: EndpointLists,
}

/// Everything in a config except its endpoints.
pub struct Outline {
    /// Has the listeners and certificates, but no routes, pools or endpoints.
    pub settings: Arc<Config>,
    pub routes: Vec<RawJson>,
    pub pools: Shards<EncodedPool>,
    /// The sum of the digests of the settings and of each route.
    digest: u64,
    /// A digest of `settings` without the certificates: of all that a patch cannot change.
    fixed_digest: u64,
    /// What was removed for an older release.
    pub withheld: Withheld,
    /// The versions for older releases. Each is made when the first pod needs it.
    lowered: Mutex<BTreeMap<ConfigLevel, Arc<Outline>>>,
}

impl Outline {
    fn new(mut settings: Config, routes: Vec<RawJson>, pools: Shards<EncodedPool>) -> Self {
        let certificates = take(&mut settings.certificates);
        let fixed_digest = RawJson::of(&settings).digest("");
        settings.certificates = certificates;
        let digests = routes
            .iter()
            .zip(0..)
            .map(|(route, index)| route.digest(index));
        Self {
            digest: digests.fold(RawJson::of(&settings).digest(""), u64::wrapping_add),
            settings: Arc::new(settings),
            routes,
            pools,
            fixed_digest,
            withheld: Withheld::default(),
            lowered: Mutex::default(),
        }
    }

    pub fn digest(&self) -> String {
        fingerprint(format!("{} {}", self.digest, self.pools.digest()).as_bytes())
    }

    fn lower(&self, level: ConfigLevel) -> Self {
        let mut withheld = Withheld::default();
        let mut settings = Config::clone(&self.settings);
        settings.lower(level, &mut withheld);
        let routes = self
            .routes
            .iter()
            .map(|route| route.lowered::<Route>(level, &mut withheld))
            .collect();
        let pools = self.pools.iter().map(|pool| {
            EncodedPool::new(
                pool.name(),
                pool.json().lowered::<Pool>(level, &mut withheld),
            )
        });
        let outline = Self::new(settings, routes, pools.collect());
        Self {
            withheld,
            ..outline
        }
    }
}

/// A clone is about to be changed, so it has none of the versions for older releases.
impl Clone for Outline {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            routes: self.routes.clone(),
            pools: self.pools.clone(),
            digest: self.digest,
            fixed_digest: self.fixed_digest,
            withheld: self.withheld.clone(),
            lowered: Mutex::default(),
        }
    }
}

impl EncodedConfig {
    pub fn new(
        settings: Config,
        routes: Vec<RawJson>,
        pools: Shards<EncodedPool>,
        endpoints: EndpointLists,
    ) -> Self {
        Self {
            outline: Arc::new(Outline::new(settings, routes, pools)),
            endpoints,
        }
    }

    /// Replaces the route at `index`.
    pub fn set_route(&mut self, index: usize, json: RawJson) {
        let outline = self.outline_mut();
        let added = json.digest(index);
        let removed = std::mem::replace(&mut outline.routes[index], json).digest(index);
        outline.digest = outline.digest.wrapping_add(added).wrapping_sub(removed);
    }

    /// Adds a route before the one at `index`.
    pub fn insert_route(&mut self, index: usize, json: RawJson) {
        let outline = self.outline_mut();
        let digest_from = |routes: &[RawJson]| {
            let digests = routes
                .iter()
                .zip(0..)
                .skip(index)
                .map(|(route, index)| route.digest(index));
            digests.fold(0, u64::wrapping_add)
        };
        outline.digest = outline.digest.wrapping_sub(digest_from(&outline.routes));
        outline.routes.insert(index, json);
        outline.digest = outline.digest.wrapping_add(digest_from(&outline.routes));
    }

    /// Adds or replaces a pool, unless the config has an equal one.
    pub fn set_pool(&mut self, name: &str, json: &RawJson) {
        let old = self.outline.pools.get(name);
        if old.is_none_or(|old| old.json() != json) {
            let pool = EncodedPool::new(name, json.clone());
            self.outline_mut().pools.update(pool);
        }
    }

    fn outline_mut(&mut self) -> &mut Outline {
        let outline = Arc::make_mut(&mut self.outline);
        outline.lowered = Mutex::default();
        outline
    }

    /// Returns the config for a release of `level`.
    pub fn at_level(&self, level: ConfigLevel) -> Self {
        if level >= ConfigLevel::CURRENT {
            return self.clone();
        }
        let mut lowered = self
            .outline
            .lowered
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let outline = lowered
            .entry(level)
            .or_insert_with(|| Arc::new(self.outline.lower(level)));
        Self {
            outline: outline.clone(),
            endpoints: self.endpoints.clone(),
        }
    }

    /// Returns a digest that depends only on the config, not on the changes that led to it.
    pub fn revision(&self) -> String {
        fingerprint(format!("{} {}", self.outline.digest(), self.endpoints.digest()).as_bytes())
    }

    pub fn to_document(&self) -> Document {
        let Outline {
            settings,
            routes,
            pools,
            ..
        } = &*self.outline;
        Document::assemble(
            settings,
            routes.iter().map(RawJson::to_raw).collect(),
            pools
                .iter()
                .map(|pool| (pool.name().to_owned(), pool.json().to_raw()))
                .collect(),
            self.endpoints
                .iter()
                .map(|list| (list.name.clone(), list.json.to_raw()))
                .collect(),
        )
    }

    pub fn decode(&self) -> Config {
        RawJson::of(&self.to_document()).decode()
    }
}

impl From<Config> for EncodedConfig {
    fn from(mut config: Config) -> Self {
        let routes = take(&mut config.routes).iter().map(RawJson::of).collect();
        let pools = take(&mut config.pools)
            .into_iter()
            .map(|(name, pool)| EncodedPool::new(&name, RawJson::of(&pool)))
            .collect();
        let lists = take(&mut config.endpoints)
            .into_iter()
            .map(|(name, list)| Arc::new(EndpointList::new(name, list)));
        Self::new(config, routes, pools, lists.collect())
    }
}
