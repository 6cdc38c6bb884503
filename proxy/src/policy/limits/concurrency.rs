//! Counts what each client has open.
//!
//! Each worker writes a table of its own and reads those of the others, so the counts of a worker
//! that crashes end with it. An entry has the high bits of a key and a count, in sets of eight.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::ipc::limit_memory::LimitMemory;

const ENTRIES_PER_SET: usize = 8;
const COUNT: u64 = (1 << 24) - 1;

/// Keeps two threads from giving one entry to different keys.
static WRITING: Mutex<()> = Mutex::new(());

/// One open request. It moves to another worker as its key, and is counted there from then on.
pub struct Slot {
    key: u64,
    /// `None` if the key's set was full, which takes tens of thousands of clients in one worker.
    entry: Option<&'static AtomicU64>,
}

fn set_of(table: &[AtomicU64], key: u64) -> &[AtomicU64; ENTRIES_PER_SET] {
    let (sets, _) = table.as_chunks();
    &sets[key as usize % sets.len()]
}

fn count_in(entry: &AtomicU64, key: u64) -> u64 {
    let value = entry.load(SeqCst);
    if value & !COUNT == key & !COUNT {
        value & COUNT
    } else {
        0
    }
}

impl Slot {
    /// Also returns how many the client has open in the pod, with this one. That is read after this
    /// one is counted, so two workers never both take the last.
    pub(super) fn take(memory: &LimitMemory, key: u64) -> (Self, u64) {
        let slot = Self::count(memory, key);
        let entries = memory.open_counts().flat_map(|table| set_of(table, key));
        (slot, entries.map(|entry| count_in(entry, key)).sum())
    }

    fn count(memory: &LimitMemory, key: u64) -> Self {
        let set = set_of(memory.own_open_counts(), key);
        let _writing = WRITING.lock();
        let entry = set.iter().find(|entry| count_in(entry, key) > 0);
        let entry = entry.or_else(|| set.iter().find(|entry| entry.load(SeqCst) & COUNT == 0));
        if let Some(entry) = entry {
            entry.store(key & !COUNT | (count_in(entry, key) + 1), SeqCst);
        }
        Self { key, entry }
    }

    pub fn key(&self) -> u64 {
        self.key
    }

    /// Counts a request that has come from another worker, whatever the limit.
    pub fn restore(key: u64) -> Option<Self> {
        Some(Self::count(super::memory()?, key))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(entry) = self.entry {
            let _writing = WRITING.lock();
            entry.fetch_sub(1, SeqCst);
        }
    }
}
