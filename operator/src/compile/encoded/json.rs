//! One part of a config as JSON text.

use std::fmt::Display;
use std::sync::Arc;

use rota_protocol::config::{ConfigLevel, Lower, Withheld};
use rota_protocol::release::fingerprint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

/// A route, a pool or a list of endpoints. Clones share the text.
#[derive(Clone, Debug)]
pub struct RawJson(Arc<RawValue>);

impl RawJson {
    pub fn of(part: &impl Serialize) -> Self {
        Self(
            to_raw_value(part)
                .expect("a config has only strings as keys")
                .into(),
        )
    }

    pub fn get(&self) -> &str {
        self.0.get()
    }

    pub fn to_raw(&self) -> Box<RawValue> {
        (*self.0).to_owned()
    }

    /// Returns a digest of the text and its `place` in a config. The digests of a config's parts are
    /// added up, so that a change of one part updates the sum in constant time.
    pub(super) fn digest(&self, place: impl Display) -> u64 {
        let digest = fingerprint(format!("{place} {}", self.get()).as_bytes());
        u64::from_str_radix(&digest, 16).expect("it has 16 hexadecimal digits")
    }

    /// `T` must be the type that this was made of.
    pub fn decode<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(self.get()).expect("it was encoded from a config")
    }

    /// Returns this `T` without the fields that a release of `level` cannot read. If there are
    /// none, the result shares the text.
    pub(super) fn lowered<T: Lower + Serialize + DeserializeOwned>(
        &self,
        level: ConfigLevel,
        withheld: &mut Withheld,
    ) -> Self {
        let mut part: T = self.decode();
        part.lower(level, withheld);
        let lowered = Self::of(&part);
        if lowered == *self {
            self.clone()
        } else {
            lowered
        }
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.get() == other.get()
    }
}

/// Returns the bytes that a part of a config takes in a control message.
pub fn encoded_size(part: &impl Serialize) -> usize {
    serde_json::to_vec(part)
        .expect("a config has only strings as keys")
        .len()
}

/// Returns the bytes that an entry of a JSON object takes, with its quotes, colon and comma.
pub fn size_of_entry(name: &str, value: &RawJson) -> usize {
    name.len() + value.get().len() + 4
}
