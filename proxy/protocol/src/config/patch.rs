//! An incremental change to a config.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ConfigLevel;

/// An atomic change to some routes, pools, endpoints and certificates. It cannot change settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigPatch {
    /// The revision that the patch applies to.
    pub base: String,
    /// The revision of the config after the patch.
    pub revision: String,
    pub routes: RouteSplice,
    /// The pools that are added or changed, and `None` for each one that is removed.
    pub pools: BTreeMap<String, Option<Box<RawValue>>>,
    /// The complete endpoint list of each Service port that is added or changed, and `None` for
    /// each one that is removed.
    pub endpoints: BTreeMap<String, Option<Box<RawValue>>>,
    /// The certificates that are added or changed, and `None` for each one that is removed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub certificates: BTreeMap<String, Option<Box<RawValue>>>,
}

impl ConfigPatch {
    /// Returns whether the patch leaves every route, pool and certificate as it is.
    pub fn is_endpoints_only(&self) -> bool {
        self.routes.is_empty() && self.pools.is_empty() && self.certificates.is_empty()
    }

    /// Returns the lowest level of a release that can apply the patch. Release 0.1.0 would ignore
    /// its certificates, and still take its revision.
    pub fn level(&self) -> ConfigLevel {
        if self.certificates.is_empty() {
            ConfigLevel::FIRST
        } else {
            ConfigLevel::SECOND
        }
    }
}

/// Replaces `removed` consecutive routes, from the index `start`, with `added`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouteSplice {
    pub start: usize,
    pub removed: usize,
    pub added: Vec<Box<RawValue>>,
}

impl RouteSplice {
    /// Returns the indices of the routes to remove. Fails if a list of `count` routes lacks them.
    pub fn range(&self, count: usize) -> serde_json::Result<Range<usize>> {
        let Self { start, removed, .. } = *self;
        match start.checked_add(removed) {
            Some(end) if end <= count => Ok(start..end),
            _ => Err(serde_json::Error::custom(format!(
                "there are not {removed} routes from {start} on"
            ))),
        }
    }

    /// Returns whether the splice neither removes nor adds a route.
    pub fn is_empty(&self) -> bool {
        self.removed == 0 && self.added.is_empty()
    }
}
