//! A compiled config, ready to be sent to a pod in full or as a patch to an earlier one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use rota_protocol::config::{Config, ConfigLevel, ConfigPatch, RouteSplice, Withheld};
use rota_protocol::control::PublishedConfig;
use serde_json::value::RawValue;

use super::shards::{Entry, Shards};
use super::{EncodedConfig, RawJson};

/// One revision of a fleet's config.
pub struct Snapshot {
    pub config: EncodedConfig,
    /// Depends only on the config, so a restarted operator sees that the pods are up to date.
    pub revision: String,
    pub created: Instant,
}

impl Snapshot {
    pub fn new(config: impl Into<EncodedConfig>) -> Self {
        let config = config.into();
        Self {
            revision: config.revision(),
            config,
            created: Instant::now(),
        }
    }

    /// Returns the config for a release of `level`. Its revision differs from this one's if any
    /// field had to be withheld.
    pub fn at_level(&self, level: ConfigLevel) -> Self {
        Self {
            created: self.created,
            ..Self::new(self.config.at_level(level))
        }
    }

    pub fn withheld(&self) -> &Withheld {
        &self.config.outline.withheld
    }

    /// Returns a digest of everything in the config except the endpoints.
    pub fn outline_digest(&self) -> String {
        self.config.outline.digest()
    }

    pub fn pool_names(&self) -> impl Iterator<Item = &str> {
        self.config.outline.pools.iter().map(|pool| pool.name())
    }

    /// Builds the message that carries the whole config.
    pub fn whole(&self) -> PublishedConfig {
        PublishedConfig {
            revision: self.revision.clone(),
            config: self.config.to_document(),
        }
    }

    /// Builds the patch that turns `base` into this config. Returns None if the settings differ,
    /// since a patch cannot change those.
    pub fn patch_from(&self, base: &Self) -> Option<ConfigPatch> {
        let old = &base.config.outline;
        let new = &self.config.outline;
        let mut patch = ConfigPatch {
            base: base.revision.clone(),
            revision: self.revision.clone(),
            routes: RouteSplice::default(),
            pools: BTreeMap::new(),
            endpoints: changes(&base.config.endpoints, &self.config.endpoints),
            certificates: BTreeMap::new(),
        };
        // Most changes are to endpoints. Their cost must not grow with the routes and pools.
        let only_endpoints_differ = Arc::ptr_eq(old, new) || old.digest() == new.digest();
        if !only_endpoints_differ {
            if old.fixed_digest != new.fixed_digest {
                return None;
            }
            patch.routes = splice(&old.routes, &new.routes);
            patch.pools = changes(&old.pools, &new.pools);
            if !Arc::ptr_eq(&old.settings, &new.settings) {
                patch.certificates = changed_certificates(&old.settings, &new.settings);
            }
        }
        Some(patch)
    }
}

/// Builds a splice that replaces everything from the first route that differs to the last.
fn splice(old: &[RawJson], new: &[RawJson]) -> RouteSplice {
    let is_same = |(old, new): &(&RawJson, &RawJson)| old == new;
    let start = old.iter().zip(new).take_while(is_same).count();
    let old = &old[start..];
    let new = &new[start..];
    let from_the_end = old.iter().rev().zip(new.iter().rev());
    let kept = from_the_end.take_while(is_same).count();
    RouteSplice {
        start,
        removed: old.len() - kept,
        added: new[..new.len() - kept]
            .iter()
            .map(RawJson::to_raw)
            .collect(),
    }
}

/// Returns each entry that was added or changed, and None for each that was removed.
fn changes<T: Entry>(old: &Shards<T>, new: &Shards<T>) -> BTreeMap<String, Option<Box<RawValue>>> {
    let changes = new.changes_from(old).into_iter();
    changes
        .map(|(name, entry)| (name.to_owned(), entry.map(|entry| entry.json().to_raw())))
        .collect()
}

/// Like [`changes`], for the certificates.
fn changed_certificates(old: &Config, new: &Config) -> BTreeMap<String, Option<Box<RawValue>>> {
    let changed = new
        .certificates
        .iter()
        .filter(|(name, certificate)| old.certificates.get(*name) != Some(certificate))
        .map(|(name, certificate)| (name.clone(), Some(RawJson::of(certificate).to_raw())));
    let removed = old
        .certificates
        .keys()
        .filter(|name| !new.certificates.contains_key(*name))
        .map(|name| (name.clone(), None));
    changed.chain(removed).collect()
}
