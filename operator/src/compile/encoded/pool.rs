//! One pool of a config.

use std::sync::Arc;

use super::json::RawJson;
use super::shards::Entry;

pub struct EncodedPool {
    name: String,
    json: RawJson,
    digest: u64,
}

impl EncodedPool {
    pub fn new(name: &str, json: RawJson) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            digest: json.digest(name),
            json,
        })
    }
}

impl Entry for EncodedPool {
    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> &RawJson {
        &self.json
    }

    fn digest(&self) -> u64 {
        self.digest
    }
}
