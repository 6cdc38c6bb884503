//! The memory in which the workers of a pod count their clients' requests.
//!
//! It follows the [counters](super::counters) in their memory file, which the first worker that
//! needs it makes longer. So it works under a supervisor of any release, and lasts as long as the
//! pod. Only the pages that are used take memory.
//!
//! | Words | Content |
//! |---|---|
//! | 1 | a random seed for keys, so that no client can choose where it is counted |
//! | 2^19, which is 4 MiB | the rates |
//! | 2^16 for each row of the counters | what that worker's clients have open |

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FallocateFlags, fallocate};

use super::counters::{ROWS, SharedCounters};
use crate::os::sys;

/// Positions in words, from the start of the file.
const SEED: usize = 1 << 17;
const RATES: usize = 1 << 19;
const OPEN_COUNTS: usize = 1 << 20;
const OPEN_COUNTS_PER_WORKER: usize = 1 << 16;
const END: usize = OPEN_COUNTS + ROWS * OPEN_COUNTS_PER_WORKER;

/// The file of the counters, with this worker's row in them.
pub struct LimitFile {
    pub file: File,
    pub counters: SharedCounters,
    pub row: u32,
}

pub struct LimitMemory {
    words: &'static [AtomicU64],
    counters: SharedCounters,
    row: u32,
}

fn bytes(words: usize) -> u64 {
    (words * size_of::<AtomicU64>()) as u64
}

fn start_of(row: u32) -> usize {
    OPEN_COUNTS + row as usize % ROWS * OPEN_COUNTS_PER_WORKER
}

impl LimitFile {
    pub fn map(&self) -> io::Result<LimitMemory> {
        let Self {
            file,
            counters,
            row,
        } = self;
        if file.metadata()?.len() < bytes(END) {
            file.set_len(bytes(END))?;
        }
        // The row's previous worker may have died with requests open.
        let zero = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(
            file,
            zero,
            bytes(start_of(*row)),
            bytes(OPEN_COUNTS_PER_WORKER),
        )?;
        let words: &[AtomicU64] = sys::map_shared(file, END)?;
        let _ = words[SEED].compare_exchange(0, fastrand::u64(1..), Relaxed, Relaxed);
        counters.worker(*row).set_has_open_counts();
        Ok(LimitMemory {
            words,
            counters: *counters,
            row: *row,
        })
    }
}

impl LimitMemory {
    pub fn seed(&self) -> u64 {
        self.words[SEED].load(Relaxed)
    }

    pub fn rates(&self) -> &'static [AtomicU64] {
        &self.words[RATES..OPEN_COUNTS]
    }

    pub fn own_open_counts(&self) -> &'static [AtomicU64] {
        self.open_counts_of(self.row)
    }

    /// Returns the table of each living worker that has one.
    pub fn open_counts(&self) -> impl Iterator<Item = &'static [AtomicU64]> {
        let rows = (1..).zip(self.counters.workers());
        rows.filter(|(_, worker)| worker.has_open_counts())
            .map(|(row, _)| self.open_counts_of(row))
    }

    fn open_counts_of(&self, row: u32) -> &'static [AtomicU64] {
        &self.words[start_of(row)..][..OPEN_COUNTS_PER_WORKER]
    }
}
