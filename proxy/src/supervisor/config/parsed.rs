//! The parts of a config that the supervisor itself needs.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use rota_protocol::config::{
    Backend, Certificate, Config, ConfigPatch, Document, Host, Listener, MAX_WORKERS, Pool,
};
use rota_protocol::control::PublishedConfig;
use tracing::debug;

/// A config that this release accepts, as text and partly parsed.
pub struct ParsedConfig {
    pub(super) published: PublishedConfig,
    /// The settings, the listeners, the endpoints, and the pools for which [`is_tracked`] holds.
    /// Routes and certificates are left out.
    pub(super) settings: Config,
    /// In seconds since 1970, by the certificate's name.
    pub(super) certificate_expiries: BTreeMap<String, u64>,
}

impl ParsedConfig {
    /// Does not parse the certificates that `previous` has too.
    pub fn new(published: PublishedConfig, previous: Option<&Self>) -> Result<Self> {
        let document = &published.config;
        let mut settings = Config::read_settings_lenient(document)?;
        let mut certificate_expiries = previous
            .map(|it| it.expiries_shared_with(document))
            .unwrap_or_default();
        for (name, certificate) in std::mem::take(&mut settings.certificates) {
            if !certificate_expiries.contains_key(&name) {
                certificate_expiries.extend(expiry_entry(name, &certificate));
            }
        }
        // The workers report the pools and endpoints that they cannot read.
        let mut ignored_problems = Vec::new();
        settings.endpoints = document.read_endpoints_lenient(&mut ignored_problems);
        settings.pools = document
            .read_pools_lenient(&mut ignored_problems)
            .filter(|(_, pool)| is_tracked(pool))
            .collect();
        Ok(Self {
            published,
            settings,
            certificate_expiries,
        })
    }

    /// Returns the expiries of the certificates that `document` has with the same text.
    fn expiries_shared_with(&self, document: &Document) -> BTreeMap<String, u64> {
        let [old, new] = [&self.published.config, document].map(Document::certificates);
        let mut expiries = self.certificate_expiries.clone();
        expiries
            .retain(|name, _| old.get(name).map(|it| it.get()) == new.get(name).map(|it| it.get()));
        expiries
    }

    pub fn listeners(&self) -> &[Listener] {
        &self.settings.listeners
    }

    /// Applies a patch to the text and to the parsed parts. The result is as for [`patch_text`].
    pub(super) fn apply_patch(&mut self, patch: &ConfigPatch) -> Result<bool> {
        let certificates = patch.read_certificates()?;
        if !patch_text(&mut self.published, patch)? {
            return Ok(false);
        }
        for (name, certificate) in certificates {
            self.certificate_expiries.remove(&name);
            self.certificate_expiries
                .extend(certificate.and_then(|it| expiry_entry(name, &it)));
        }
        let changes = patch.read_backends_lenient();
        for (name, pool) in changes.pools {
            match pool.filter(is_tracked) {
                Some(pool) => self.settings.pools.insert(name, pool),
                None => self.settings.pools.remove(&name),
            };
        }
        for (service, endpoints) in changes.endpoints {
            match endpoints {
                Some(endpoints) => self.settings.endpoints.insert(service, endpoints),
                None => self.settings.endpoints.remove(&service),
            };
        }
        Ok(true)
    }
}

/// Applies a patch to a config's text. Returns false if the patch is for another revision. In that
/// case, and after an error, nothing has changed.
pub(super) fn patch_text(
    published: &mut PublishedConfig,
    patch: &ConfigPatch,
) -> serde_json::Result<bool> {
    if patch.base != published.revision {
        return Ok(false);
    }
    published.config.apply_patch(patch)?;
    published.revision.clone_from(&patch.revision);
    Ok(true)
}

/// Returns the name to look up for a backend, unless it is a Service or an IP address.
pub fn dns_name(backend: &Backend) -> Option<String> {
    match backend.parsed_address()?.host {
        Host::Name(name) => Some(name),
        Host::Ip(_) => None,
    }
}

/// Returns whether a pool needs health checks or DNS lookups, or may have its `connections.max`
/// raised to the number of workers. Only such pools are kept, since every status call visits them.
fn is_tracked(pool: &Pool) -> bool {
    pool.health_check.is_some()
        || pool.connections.limit() < MAX_WORKERS
        || pool
            .backends
            .iter()
            .any(|backend| dns_name(backend).is_some())
}

fn expiry_entry(name: String, certificate: &Certificate) -> Option<(String, u64)> {
    debug!(name, "reading a certificate's expiry");
    let expiry = certificate.expiry()?.duration_since(UNIX_EPOCH).ok()?;
    Some((name, expiry.as_secs()))
}

#[cfg(test)]
mod tests {
    use rota_protocol::control::EndpointChange;
    use serde_json::{Value, json};

    use super::*;

    fn config_with(endpoints: Value) -> Value {
        json!({"listeners": [{"name": "a", "port": 1}], "endpoints": endpoints})
    }

    #[test]
    fn an_endpoint_change_of_the_first_release_replaces_its_lists_and_nothing_else() {
        let old = json!([{"address": "10.0.0.1:1"}]);
        let new = json!([{"address": "10.0.0.2:1"}]);
        let before = config_with(json!({"changed": old, "emptied": old, "kept": old}));
        let published = serde_json::from_value(json!({"revision": "1", "config": before}));
        let mut config = ParsedConfig::new(published.unwrap(), None).unwrap();
        let lists = json!({"changed": new, "emptied": null});
        let change = json!({"base": "1", "revision": "2", "endpoints": lists});
        let patch = ConfigPatch::from(serde_json::from_value::<EndpointChange>(change).unwrap());

        assert!(patch.is_endpoints_only());
        assert!(config.apply_patch(&patch).unwrap());
        let after = config_with(json!({"changed": new, "emptied": [], "kept": old}));
        assert_eq!(
            json!(config.published),
            json!({"revision": "2", "config": after})
        );
        assert_eq!(json!(config.settings.endpoints), after["endpoints"]);
        assert!(!config.apply_patch(&patch).unwrap(), "its base is stale");
    }

    #[test]
    fn an_empty_splice_is_refused_if_it_starts_beyond_the_routes() {
        for (start, fits) in [(0, true), (1, true), (2, false)] {
            let mut before = config_with(json!({}));
            before["routes"] = json!([{"name": "a", "rules": []}]);
            let before = json!({"revision": "1", "config": before});
            let published = serde_json::from_value(before.clone()).unwrap();
            let mut config = ParsedConfig::new(published, None).unwrap();
            let patch = json!({
                "base": "1",
                "revision": "2",
                "routes": {"start": start, "removed": 0, "added": []},
                "pools": {},
                "endpoints": {"new": []},
            });

            let result = config.apply_patch(&serde_json::from_value(patch).unwrap());
            assert_eq!(result.is_ok(), fits, "{start}");
            assert_eq!(json!(config.published) != before, fits, "{start}");
            assert_eq!(config.settings.endpoints.contains_key("new"), fits);
        }
    }
}
