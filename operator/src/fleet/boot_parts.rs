//! The Secrets that hold a config which is too large for the boot Secret, one part in each.
//!
//! New parts go into Secrets that the saved config does not use. Only then does the boot Secret get
//! the new index, and after that the old parts are emptied. So a pod finds a whole config even if
//! the operator dies in between.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rota_protocol::boot_parts::{PartIndex, Parts};
use rota_protocol::control::PublishedConfig;
use rota_protocol::pod::BOOT_INDEX;
use serde_json::{Value, json};

use super::boot_secret_name;
use crate::resources::{Key, Table};

/// A pod mounts this many Secrets, whether or not they exist, and its kubelet watches each.
pub const MAX_PARTS: usize = 32;

/// Returns the names of all Secrets that may hold a part of a fleet's config.
pub fn secret_names(fleet: &str) -> impl Iterator<Item = String> {
    (1..=MAX_PARTS).map(move |number| format!("{}-{number}", boot_secret_name(fleet)))
}

/// A fleet's Secrets for parts, by name. `None` if one does not exist.
pub struct PartSecrets(Vec<(String, Option<Arc<Secret>>)>);

/// What to apply to the Secrets for parts: the name and the fields of each.
#[derive(Default)]
pub struct Writes {
    /// The new parts, which must be there before the boot Secret names them.
    pub before: Vec<(String, Value)>,
    /// Empties the Secrets that are no longer needed, since they hold private keys.
    pub after: Vec<(String, Value)>,
}

impl PartSecrets {
    pub fn find(secrets: &Table<Secret>, namespace: &str, fleet: &str) -> Self {
        let find = |name: String| {
            let secret = secrets.get(&Key::new(namespace, &name)).cloned();
            (name, secret)
        };
        Self(secret_names(fleet).map(find).collect())
    }

    /// Whether the fleet has ever needed parts. Until then, its pods do not mount them.
    pub fn exist(&self) -> bool {
        self.0.iter().any(|(_, secret)| secret.is_some())
    }

    /// Whether the `boot` Secret has an index, and all of its parts are there.
    pub fn are_complete(&self, boot: &Secret) -> bool {
        index_in(boot).is_some_and(|index| index.names().all(|name| self.part(name).is_some()))
    }

    /// Returns the config that the index in the `boot` Secret stands for.
    pub fn read(&self, boot: &Secret) -> Option<PublishedConfig> {
        let read = |name: &str| Ok(self.part(name).ok_or(ErrorKind::NotFound)?.to_vec());
        index_in(boot)?.join(read).ok()
    }

    fn part(&self, name: &str) -> Option<&[u8]> {
        let mut secrets = self.0.iter().filter_map(|(_, secret)| secret.as_ref());
        secrets.find_map(|secret| Some(&*secret.data.as_ref()?.get(name)?.0))
    }

    /// Plans the writes after which the Secrets hold exactly `parts`, of which there must be at
    /// most [`MAX_PARTS`]. A part of the config in `boot` is overwritten only if there is no other
    /// place.
    pub fn plan(&self, boot: Option<&Secret>, mut parts: Parts) -> Writes {
        let index = boot.and_then(index_in);
        let is_saved = |part: &str| index.iter().flat_map(PartIndex::names).any(|it| it == part);
        let mut free = Vec::new();
        for (name, secret) in &self.0 {
            let data = secret.as_ref().and_then(|secret| secret.data.as_ref());
            let held = data.and_then(|data| data.keys().next());
            if held.is_none_or(|held| parts.remove(held).is_none()) {
                free.push((name.clone(), held));
            }
        }
        free.sort_by_key(|(_, held)| held.is_some_and(|held| is_saved(held)));
        let mut writes = Writes::default();
        for (name, held) in free {
            if let Some((part, content)) = parts.pop_first() {
                let data = BTreeMap::from([(part, ByteString(content))]);
                writes.before.push((name, json!({"data": data})));
            } else if held.is_some() {
                writes.after.push((name, json!({})));
            }
        }
        writes
    }
}

fn index_in(boot: &Secret) -> Option<PartIndex> {
    serde_json::from_slice(&boot.data.as_ref()?.get(BOOT_INDEX)?.0).ok()
}
