//! A config kept as the JSON text of its parts. This takes little memory, and successive configs
//! share the parts that they have in common.

mod endpoints;
mod json;
mod snapshot;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex, PoisonError};

use rota_protocol::config::{Config, ConfigLevel, Document, Lower, Pool, Route, Withheld};
use rota_protocol::release::fingerprint;

pub use self::endpoints::{EndpointList, EndpointLists};
pub use self::json::{RawJson, encoded_size, size_of_entry};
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
    pub settings: Config,
    pub routes: Vec<RawJson>,
    pub pools: BTreeMap<String, RawJson>,
    pub digest: String,
    /// A digest of `settings` without the certificates: of all that a patch cannot change.
    fixed_digest: String,
    /// What was removed for an older release.
    pub withheld: Withheld,
    /// The versions for older releases. Each is made when the first pod needs it.
    lowered: Mutex<BTreeMap<ConfigLevel, Arc<Outline>>>,
}

impl Outline {
    fn new(mut settings: Config, routes: Vec<RawJson>, pools: BTreeMap<String, RawJson>) -> Self {
        let certificates = take(&mut settings.certificates);
        let fixed_digest = fingerprint(RawJson::of(&settings).get().as_bytes());
        settings.certificates = certificates;
        let settings_json = RawJson::of(&settings);
        let mut parts: Vec<_> = [&settings_json]
            .into_iter()
            .chain(&routes)
            .map(RawJson::get)
            .collect();
        parts.extend(pools.iter().flat_map(|(name, pool)| [name, pool.get()]));
        let digest = fingerprint(parts.join("\n").as_bytes());
        Self {
            settings,
            routes,
            pools,
            digest,
            fixed_digest,
            withheld: Withheld::default(),
            lowered: Mutex::default(),
        }
    }

    fn lower(&self, level: ConfigLevel) -> Self {
        let mut withheld = Withheld::default();
        let mut settings = self.settings.clone();
        settings.lower(level, &mut withheld);
        let routes = self
            .routes
            .iter()
            .map(|route| route.lowered::<Route>(level, &mut withheld))
            .collect();
        let pools = self
            .pools
            .iter()
            .map(|(name, pool)| (name.clone(), pool.lowered::<Pool>(level, &mut withheld)));
        let outline = Self::new(settings, routes, pools.collect());
        Self {
            withheld,
            ..outline
        }
    }
}

impl EncodedConfig {
    pub fn new(
        settings: Config,
        routes: Vec<RawJson>,
        pools: BTreeMap<String, RawJson>,
        endpoints: EndpointLists,
    ) -> Self {
        Self {
            outline: Arc::new(Outline::new(settings, routes, pools)),
            endpoints,
        }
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
        fingerprint(format!("{} {}", self.outline.digest, self.endpoints.digest()).as_bytes())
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
                .map(|(name, pool)| (name.clone(), pool.to_raw()))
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
            .map(|(name, pool)| (name, RawJson::of(&pool)))
            .collect();
        let lists = take(&mut config.endpoints)
            .into_iter()
            .map(|(name, list)| Arc::new(EndpointList::new(name, list)));
        Self::new(config, routes, pools, lists.collect())
    }
}
