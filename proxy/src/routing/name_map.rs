//! A hash map whose copies share their entries, so that the next snapshot of a config copies only
//! the part that changes.
//!
//! It has two levels. The tries of general libraries have more, and a request would pay a cache
//! miss for each.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

const SHARDS: usize = 256;

/// Most names fit inline in the hash table, which saves a cache miss.
type Name = SmallVec<[u8; 32]>;

#[derive(Clone, Debug)]
pub struct NameMap<T> {
    hasher: RandomState,
    /// Empty until the first name is set.
    shards: Vec<Option<Arc<Shard<T>>>>,
}

type Shard<T> = HashTable<(Name, T)>;

impl<T> Default for NameMap<T> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            shards: Vec::new(),
        }
    }
}

impl<T> NameMap<T> {
    /// Returns whether the map has never had a name.
    pub fn is_unused(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn get(&self, name: &[u8]) -> Option<&T> {
        let hash = self.hasher.hash_one(name);
        let shard = self.shards.get(shard_of(hash))?.as_ref()?;
        let (_, value) = shard.find(hash, |(key, _)| **key == *name)?;
        Some(value)
    }
}

impl<T: Clone> NameMap<T> {
    /// Sets the value of `name`, or with `None` removes it.
    pub fn set(&mut self, name: &[u8], value: Option<T>) {
        if value.is_none() && self.get(name).is_none() {
            return;
        }
        self.shards.resize(SHARDS, None);
        let hash = self.hasher.hash_one(name);
        let shard = Arc::make_mut(self.shards[shard_of(hash)].get_or_insert_default());
        if let Ok(entry) = shard.find_entry(hash, |(key, _)| **key == *name) {
            entry.remove();
        }
        if let Some(value) = value {
            let rehash = |(key, _): &(Name, T)| self.hasher.hash_one(&**key);
            shard.insert_unique(hash, (name.into(), value), rehash);
        }
    }
}

/// Takes bits from the middle, since a shard uses those at both ends.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_leaves_a_copy_as_it_was_and_shares_nearly_all_entries_with_it() {
        let names = Vec::from_iter((0..10_000).map(|number| format!("{number}.test")));
        let mut old = NameMap::default();
        for name in &names {
            old.set(name.as_bytes(), Some(1));
        }
        let mut new = old.clone();
        new.set(b"1.test", Some(2));
        new.set(b"2.test", None);
        assert_eq!([old.get(b"1.test"), old.get(b"2.test")], [Some(&1); 2]);
        assert_eq!([new.get(b"1.test"), new.get(b"2.test")], [Some(&2), None]);

        let is_copied = |name: &&String| {
            let [old, new] = [&old, &new].map(|map| map.get(name.as_bytes()).unwrap());
            !std::ptr::eq(old, new)
        };
        assert!(names[3..].iter().filter(is_copied).count() < 300);
    }
}
