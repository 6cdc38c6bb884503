//! The pools or the endpoint lists of a config, by name. They are sharded, so that copying them,
//! changing one and finding what changed are all cheap.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::json::RawJson;

const SHARDS: usize = 256;

pub trait Entry {
    /// Returns the name in a config.
    fn name(&self) -> &str;
    fn json(&self) -> &RawJson;
    /// Returns a digest of the name and the JSON.
    fn digest(&self) -> u64;
}

/// Sorted by name.
type Shard<T> = Vec<Arc<T>>;

/// A clone shares each shard with the original until either of them changes it.
pub struct Shards<T> {
    shards: Arc<[Arc<Shard<T>>; SHARDS]>,
    /// The sum of the entries' digests, so that a change of one entry updates it in constant time.
    digest: u64,
}

impl<T> Clone for Shards<T> {
    fn clone(&self) -> Self {
        Self {
            shards: self.shards.clone(),
            digest: self.digest,
        }
    }
}

impl<T: Entry> Shards<T> {
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        find(&self.shards[shard_of(name)], name)
    }

    /// Adds or replaces an entry. If an equal entry is there already, the shards stay shared.
    pub fn update(&mut self, entry: Arc<T>) {
        if self
            .get(entry.name())
            .is_none_or(|old| old.json() != entry.json())
        {
            self.insert(entry);
        }
    }

    fn insert(&mut self, entry: Arc<T>) {
        self.digest = self.digest.wrapping_add(entry.digest());
        let shard = Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[shard_of(entry.name())]);
        match shard.binary_search_by(|other| other.name().cmp(entry.name())) {
            Ok(index) => {
                let old = std::mem::replace(&mut shard[index], entry);
                self.digest = self.digest.wrapping_sub(old.digest());
            }
            Err(index) => shard.insert(index, entry),
        }
    }

    /// Returns each entry that differs from `base`, and `None` for each that was removed.
    pub fn changes_from<'a>(&'a self, base: &'a Self) -> BTreeMap<&'a str, Option<&'a T>> {
        let mut changes = BTreeMap::new();
        for (shard, base_shard) in self
            .shards
            .iter()
            .zip(&*base.shards)
            .filter(|(shard, base_shard)| !Arc::ptr_eq(shard, base_shard))
        {
            let new = shard.iter().filter(|entry| {
                find(base_shard, entry.name()).is_none_or(|old| old.json() != entry.json())
            });
            changes.extend(new.map(|entry| (entry.name(), Some(&**entry))));
            let gone = base_shard
                .iter()
                .filter(|entry| find(shard, entry.name()).is_none());
            changes.extend(gone.map(|entry| (entry.name(), None)));
        }
        changes
    }
}

impl<T: Entry> FromIterator<Arc<T>> for Shards<T> {
    fn from_iter<I: IntoIterator<Item = Arc<T>>>(all: I) -> Self {
        let empty = Arc::<Shard<T>>::default();
        let mut shards = Self {
            shards: Arc::new(std::array::from_fn(|_| empty.clone())),
            digest: 0,
        };
        for entry in all {
            shards.insert(entry);
        }
        shards
    }
}

fn shard_of(name: &str) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as usize % SHARDS
}

fn find<'a, T: Entry>(shard: &'a Shard<T>, name: &str) -> Option<&'a Arc<T>> {
    shard
        .binary_search_by(|entry| entry.name().cmp(name))
        .ok()
        .map(|index| &shard[index])
}
