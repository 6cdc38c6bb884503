//! Shares a worker's memory, descriptors and client connections among those who cause their use.
//!
//! Each connection and each request has a [`Charge`], which it updates whenever it waits. A charge
//! is booked to the account of its client on its route, and so also to those of the pool and of
//! the namespace.
//!
//! An account may hold a multiple of what is still free in the account above it. So one heavy user
//! can have most of an idle worker, several get equal parts, and some is always left for those who
//! use little. Past its share, a client gets no new work. Far past it, whatever grows is cut.

mod account;
mod amount;
mod charge;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub use self::account::Owner;
use self::account::{Accounts, Supply};
use self::amount::{Amount, Total};
pub use self::charge::{Charge, OverBudget, Usage};
use crate::ipc::counters::{SharedCounters, WorkerCounters};
use crate::os::memory_limit::MemoryReading;
use crate::telemetry::overload::Limit;

/// A worker tells the others what it has taken whenever that passes a multiple of this many KiB.
const SHARE_STEP: u32 = 256;

/// The memory is the pod's, so that a worker has room for the clients of one that is being
/// replaced. The descriptors are this worker's, for backends and files.
pub struct Budget {
    pod: SharedCounters,
    own: WorkerCounters,
    capacity_kib: AtomicU32,
    /// The descriptors for backends and files. This is also the worker's limit on clients.
    descriptors: u32,
    max_connections: AtomicU32,
    used: Total,
    /// What the other workers had taken when this one last looked.
    others_kib: AtomicU32,
    /// What no charge covered of the pod's memory at the last reading, such as the config.
    overhead_kib: AtomicU32,
    accounts: Accounts,
}

impl Budget {
    /// Memory is unlimited until the first call of [`Self::set_memory`].
    pub fn new(pod: SharedCounters, own: WorkerCounters, descriptors: u32) -> Arc<Self> {
        Arc::new(Self {
            pod,
            own,
            capacity_kib: AtomicU32::new(u32::MAX),
            descriptors,
            max_connections: AtomicU32::new(u32::MAX),
            used: Total::default(),
            others_kib: AtomicU32::new(0),
            overhead_kib: AtomicU32::new(u32::MAX),
            accounts: Accounts::default(),
        })
    }

    /// Makes a budget of its own, which no other worker shares.
    #[cfg(test)]
    pub fn for_test() -> Arc<Self> {
        let pod = SharedCounters::open(SharedCounters::create().unwrap()).unwrap();
        Self::new(pod, pod.worker(pod.assign(&[]).unwrap()), u32::MAX)
    }

    /// Sizes the budget: two thirds of the limit, less the overhead. The last third is for the
    /// programs, the allocator's slack and an upgrade. A large config still leaves a sixteenth.
    pub fn set_memory(&self, reading: MemoryReading) {
        let kib = |bytes: u64| u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        let (limit, used) = (kib(reading.limit), kib(reading.used));
        let overhead = used.saturating_sub(self.exchange_totals());
        // A rise counts only if it lasts, since free memory takes a moment to go back.
        let overhead = overhead.min(self.overhead_kib.swap(overhead, Relaxed));
        let capacity = (limit / 3 * 2).saturating_sub(overhead).max(limit / 16);
        self.capacity_kib.store(capacity, Relaxed);
    }

    pub fn set_max_connections(&self, count: u32) {
        self.max_connections.store(count, Relaxed);
    }

    /// Returns how many more clients this worker can expect to take.
    fn free_connections(&self) -> u32 {
        let counts = || self.pod.workers().map(WorkerCounters::connections);
        let in_pod = self
            .max_connections
            .load(Relaxed)
            .saturating_sub(counts().sum());
        let workers = counts().filter(|&count| count > 0).count().max(1) as u32;
        (in_pod / workers).min(self.descriptors.saturating_sub(self.own.connections()))
    }

    /// Tells the other workers what this one has taken, and returns what the pod has.
    fn exchange_totals(&self) -> u32 {
        let own = self.used.get().kib;
        self.own.set_charged_kib(own);
        let all = self.pod.workers().map(WorkerCounters::charged_kib);
        let all = all.fold(0, u32::saturating_add);
        self.others_kib.store(all.saturating_sub(own), Relaxed);
        all
    }

    fn change(&self, old: Amount, new: Amount) {
        let before = self.used.change(old, new).kib;
        let after = before.wrapping_sub(old.kib).wrapping_add(new.kib);
        if before / SHARE_STEP != after / SHARE_STEP {
            self.exchange_totals();
        }
    }

    #[inline]
    fn supply(&self, limit: Limit) -> Supply {
        let used = self.used.get().of(limit);
        let (capacity, others) = match limit {
            Limit::Descriptors => (self.descriptors, 0),
            _ => (
                self.capacity_kib.load(Relaxed),
                self.others_kib.load(Relaxed),
            ),
        };
        Supply {
            limit,
            capacity: capacity.into(),
            used,
            free: i64::from(capacity) - used - i64::from(others),
        }
    }
}

/// Returns the address that stands for a client in a share of anything. An IPv6 host can choose any
/// address of its /64, so those are one client.
pub fn client_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
