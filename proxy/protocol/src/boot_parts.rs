//! A config that is too large for the boot Secret, cut into parts that each fit a Secret.
//!
//! A part is named by its digest, so a pod can never mix the parts of two configs, and a part that
//! has not changed need not be written again. To keep most parts as they are, the endpoints, the
//! routes and pools, and the rest with the certificates are each compressed by themselves.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::config::Document;
use crate::control::PublishedConfig;
use crate::pod::{self, MAX_SECRET_SIZE};
use crate::release::fingerprint;

/// The content of each part, by its name.
pub type Parts = BTreeMap<String, Vec<u8>>;

/// Says which parts make up a config.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartIndex {
    revision: String,
    /// Each group's parts, joined in this order, are some of the config's sections, packed.
    groups: Vec<Vec<String>>,
}

impl PartIndex {
    pub fn split(published: PublishedConfig) -> io::Result<(Self, Parts)> {
        let mut parts = Parts::new();
        let mut groups = Vec::new();
        for config in published.config.into_groups() {
            let revision = String::new();
            let packed = pod::pack(&PublishedConfig { revision, config })?;
            let mut names = Vec::new();
            for part in packed.chunks(MAX_SECRET_SIZE) {
                let name = fingerprint(part);
                parts.insert(name.clone(), part.to_vec());
                names.push(name);
            }
            groups.push(names);
        }
        let revision = published.revision;
        Ok((Self { revision, groups }, parts))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().flatten().map(String::as_str)
    }

    /// Puts the config together. `read` returns the content of the part with a name.
    pub fn join(&self, read: impl Fn(&str) -> io::Result<Vec<u8>>) -> io::Result<PublishedConfig> {
        let mut config = Document::default();
        for names in &self.groups {
            let mut packed = Vec::new();
            for name in names {
                packed.extend(read(name)?);
            }
            config.extend(pod::unpack(&packed)?.config);
        }
        let revision = self.revision.clone();
        Ok(PublishedConfig { revision, config })
    }
}
