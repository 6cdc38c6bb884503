//! Counters in memory that the supervisor and its workers share. Each process can see how many
//! connections the others have, without a message.
//!
//! The memory is a table with rows of 16 counters, one cache line each. Row 0 describes the table,
//! and each worker has one of the other rows. Workers of different releases share the table, so a
//! counter never changes its position.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use super::memory_file;
use crate::os::sys;

const ROW_LENGTH: usize = 16;
/// More than the most workers that a config can ask for, plus those that linger.
pub(super) const ROWS: usize = 4096;

// Positions in row 0.
const ROWS_USED: usize = 0;
const WORKERS_STARTED: usize = 1;
// Positions in a worker's row.
const CONNECTIONS: usize = 0;
const INCOMING_MOVES: usize = 1;
const IS_ACCEPTING: usize = 2;
const TAKES_TRANSFERS: usize = 3;
const SPILLED_MIB: usize = 8;
const CHARGED_KIB: usize = 9;
const HAS_OPEN_COUNTS: usize = 10;

/// The whole table.
#[derive(Clone, Copy)]
pub struct SharedCounters(&'static [AtomicU32]);

/// One worker's row.
#[derive(Clone, Copy)]
pub struct WorkerCounters(&'static [AtomicU32]);

impl SharedCounters {
    /// Creates the memory file that holds the table.
    pub fn create() -> io::Result<OwnedFd> {
        let file = memory_file(&[])?;
        file.set_len((ROWS * ROW_LENGTH * size_of::<u32>()) as u64)?;
        Ok(file.into())
    }

    pub fn open(file: impl AsFd) -> io::Result<Self> {
        sys::map_shared(file, ROWS * ROW_LENGTH).map(Self)
    }

    /// Returns the first index that is not `taken`, and includes its row in [`Self::workers`].
    pub fn assign(self, taken: &[u32]) -> Option<u32> {
        let index = (1..ROWS as u32).find(|index| !taken.contains(index))?;
        self.0[ROWS_USED].fetch_max(index, Relaxed);
        Some(index)
    }

    pub fn worker(self, index: u32) -> WorkerCounters {
        let start = index as usize % ROWS * ROW_LENGTH;
        WorkerCounters(&self.0[start..][..ROW_LENGTH])
    }

    /// Returns every row that has ever been assigned. A row without a worker is all zeros.
    pub fn workers(self) -> impl Iterator<Item = WorkerCounters> {
        (1..=self.0[ROWS_USED].load(Relaxed)).map(move |index| self.worker(index))
    }

    /// Returns how many workers have ever begun to accept clients.
    pub fn workers_started(self) -> u32 {
        self.0[WORKERS_STARTED].load(Relaxed)
    }

    /// Records that a new worker has begun to accept clients.
    pub fn mark_started(self, worker: WorkerCounters) {
        worker.0[TAKES_TRANSFERS].store(1, SeqCst);
        worker.set_accepting(true);
        self.0[WORKERS_STARTED].fetch_add(1, Relaxed);
    }

    /// Tells whether every worker that accepts clients takes snapshots too, as 0.1.0 does not.
    pub fn all_take_transfers(self) -> bool {
        self.workers().all(|worker| {
            // The row may be changing. The mark is set before the worker accepts, and cleared
            // after.
            worker.0[TAKES_TRANSFERS].load(SeqCst) != 0
                || !worker.is_accepting()
                || worker.0[TAKES_TRANSFERS].load(SeqCst) != 0
        })
    }

    /// Returns the [`WorkerCounters::load`] of each worker that accepts clients.
    pub fn loads(self) -> impl Iterator<Item = u32> {
        self.workers()
            .filter(|worker| worker.is_accepting())
            .map(WorkerCounters::load)
    }
}

impl WorkerCounters {
    /// Returns the number of open client connections.
    pub fn connections(self) -> u32 {
        self.0[CONNECTIONS].load(Acquire)
    }

    /// Returns the open client connections, plus those that are being moved to this worker.
    pub fn load(self) -> u32 {
        self.connections()
            .saturating_add(self.0[INCOMING_MOVES].load(Relaxed))
    }

    pub fn is_accepting(self) -> bool {
        self.0[IS_ACCEPTING].load(SeqCst) != 0
    }

    pub fn set_accepting(self, is_accepting: bool) {
        self.0[IS_ACCEPTING].store(is_accepting.into(), SeqCst);
    }

    pub fn add_connection(self) {
        self.0[CONNECTIONS].fetch_add(1, Relaxed);
    }

    /// Counts a closed connection, and returns how many are left.
    pub fn remove_connection(self) -> u32 {
        self.0[CONNECTIONS].fetch_sub(1, AcqRel) - 1
    }

    /// Counts an offer that the supervisor has sent to this worker.
    pub fn add_incoming_move(self) {
        self.0[INCOMING_MOVES].fetch_add(1, Relaxed);
    }

    /// Counts an offer as read by the worker.
    pub fn remove_incoming_move(self) {
        let _ = self.0[INCOMING_MOVES].fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    /// Returns how much disk space the worker's buffered request bodies take.
    pub fn spilled_mib(self) -> u32 {
        self.0[SPILLED_MIB].load(SeqCst)
    }

    pub fn add_spilled_mib(self, amount: u32) {
        self.0[SPILLED_MIB].fetch_add(amount, SeqCst);
    }

    pub fn remove_spilled_mib(self, amount: u32) {
        self.0[SPILLED_MIB].fetch_sub(amount, SeqCst);
    }

    /// Returns how much of the pod's memory budget the worker has taken.
    pub fn charged_kib(self) -> u32 {
        self.0[CHARGED_KIB].load(Relaxed)
    }

    pub fn set_charged_kib(self, amount: u32) {
        self.0[CHARGED_KIB].store(amount, Relaxed);
    }

    /// Whether the worker's table in the [`LimitMemory`](super::limit_memory::LimitMemory) is in
    /// use.
    pub fn has_open_counts(self) -> bool {
        self.0[HAS_OPEN_COUNTS].load(SeqCst) != 0
    }

    pub fn set_has_open_counts(self) {
        self.0[HAS_OPEN_COUNTS].store(1, SeqCst);
    }

    /// Zeroes the row after its worker has exited.
    pub fn clear(self) {
        for counter in self.0 {
            counter.store(0, SeqCst);
        }
    }
}
