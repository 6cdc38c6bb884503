//! How much disk the buffered request bodies of a pod may take.
//!
//! Each worker keeps its use in the shared counters, where all can see it. The supervisor clears
//! the counters of a worker that has exited, so a crash leaks nothing.
//!
//! An upload can be kept open for ever. So that one client cannot hold all the space, the last part
//! of it is kept for clients that use little.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::SpillError;
use crate::budget::client_of;
use crate::ipc::counters::{SharedCounters, WorkerCounters};

const MIB: u64 = 1 << 20;
const MAX_BODY_MIB: u32 = 1 << 10;
const MAX_POD_MIB: u32 = 4 << 10;
/// The part of the pod's space that is kept for clients with at most [`LIGHT_USE_MIB`] in a worker.
const KEPT_MIB: u32 = 1 << 10;
pub const LIGHT_USE_MIB: u32 = 16;

static BUDGET: OnceLock<Budget> = OnceLock::new();

/// Sets up the budget, once, as a worker starts. `own` are that worker's counters.
pub fn share_spill_budget(pod: SharedCounters, own: WorkerCounters) {
    let _ = BUDGET.set(Budget {
        pod,
        own,
        by_client: Mutex::default(),
    });
}

struct Budget {
    pod: SharedCounters,
    own: WorkerCounters,
    /// The MiB that each client holds in this worker. A client that holds none has no entry.
    by_client: Mutex<BTreeMap<IpAddr, u32>>,
}

impl Budget {
    fn take(&self, client: IpAddr, mib: u32) -> Result<(), SpillError> {
        let mut by_client = self.by_client.lock();
        let held = by_client.get(&client).unwrap_or(&0) + mib;
        // Adding comes before checking, so that two workers cannot both take the last of the room.
        self.own.add_spilled_mib(mib);
        let used: u64 = self
            .pod
            .workers()
            .map(|worker| u64::from(worker.spilled_mib()))
            .sum();
        let error = if used > MAX_POD_MIB.into() {
            SpillError::PodFull(MAX_POD_MIB)
        } else if used > (MAX_POD_MIB - KEPT_MIB).into() && held > LIGHT_USE_MIB {
            SpillError::ClientShareFull
        } else {
            by_client.insert(client, held);
            return Ok(());
        };
        self.own.remove_spilled_mib(mib);
        Err(error)
    }

    fn give_back(&self, client: IpAddr, mib: u32) {
        let mut by_client = self.by_client.lock();
        if let Some(held) = by_client.remove(&client).filter(|&held| held > mib) {
            by_client.insert(client, held - mib);
        }
        self.own.remove_spilled_mib(mib);
    }
}

/// Disk space for one body, which is given back on drop. It counts whole MiB, so the budget also
/// limits the number of files.
pub struct Reservation {
    budget: &'static Budget,
    client: IpAddr,
    mib: u32,
}

impl Reservation {
    /// Makes an empty reservation. Outside a worker there is no budget.
    pub fn new(client: IpAddr) -> Result<Self, SpillError> {
        BUDGET
            .get()
            .map(|budget| Self::within(budget, client))
            .ok_or(SpillError::PodFull(0))
    }

    fn within(budget: &'static Budget, client: IpAddr) -> Self {
        Self {
            budget,
            client: client_of(client),
            mib: 0,
        }
    }

    /// Never waits for room, since bodies that each hold a part of the budget could wait for one
    /// another for ever.
    pub fn grow_to(&mut self, size: u64) -> Result<(), SpillError> {
        let needed = u32::try_from(size.div_ceil(MIB))
            .ok()
            .filter(|&needed| needed <= MAX_BODY_MIB);
        let more = needed
            .ok_or(SpillError::BodyTooLarge(MAX_BODY_MIB))?
            .saturating_sub(self.mib);
        if more > 0 {
            self.budget.take(self.client, more)?;
            self.mib += more;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(self.client, self.mib);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const CLIENT: &str = "192.0.2.1";

    fn two_workers() -> [&'static Budget; 2] {
        let pod = SharedCounters::open(SharedCounters::create().unwrap()).unwrap();
        [&[][..], &[1]].map(|taken| {
            let own = pod.worker(pod.assign(taken).unwrap());
            &*Box::leak(Box::new(Budget {
                pod,
                own,
                by_client: Mutex::default(),
            }))
        })
    }

    fn reserve(
        budget: &'static Budget,
        client: &str,
        size: u64,
    ) -> Result<Reservation, SpillError> {
        let mut reservation = Reservation::within(budget, client.parse().unwrap());
        reservation.grow_to(size).map(|()| reservation)
    }

    #[test]
    fn one_body_cannot_take_the_whole_budget() {
        let [worker, _] = two_workers();
        let mut body = reserve(worker, CLIENT, 1).unwrap();
        assert_eq!(body.grow_to(GIB), Ok(()));
        assert_eq!(body.grow_to(GIB + 1), Err(SpillError::BodyTooLarge(1024)));
        assert_eq!(worker.own.spilled_mib(), 1024);
    }

    #[test]
    fn one_client_cannot_take_the_room_of_the_others_with_large_bodies_or_with_many() {
        for size in [GIB, 1] {
            let [first, second] = two_workers();
            let addresses = (0..).map(|host| format!("2001:db8::{host:x}"));
            let held: Vec<_> = addresses
                .map_while(|address| reserve(first, &address, size).ok())
                .collect();
            assert_eq!(first.own.spilled_mib(), 3072);
            assert_eq!(
                reserve(second, "2001:db8::1", 16 * MIB + 1).err(),
                Some(SpillError::ClientShareFull)
            );
            assert!(
                reserve(first, CLIENT, 16 * MIB).is_ok()
                    && reserve(first, "2001:db8:1::", 16 * MIB).is_ok()
            );

            drop(held);
            assert!(first.by_client.lock().is_empty() && first.own.spilled_mib() == 0);
        }
    }

    #[test]
    fn workers_share_the_budget_and_get_back_what_a_body_or_a_dead_worker_held() {
        let [first, second] = two_workers();
        let light = |host: u8| {
            reserve(
                [first, second][usize::from(host / 128)],
                &format!("192.0.2.{host}"),
                16 * MIB,
            )
        };
        let mut bodies: Vec<_> = (0..=255).map(|host| light(host).unwrap()).collect();
        assert_eq!(
            reserve(first, "198.51.100.1", 1).err(),
            Some(SpillError::PodFull(4096))
        );

        bodies.remove(0);
        let _refilled = light(0).unwrap();
        assert_eq!(
            reserve(second, "198.51.100.1", 1).err(),
            Some(SpillError::PodFull(4096))
        );

        std::mem::forget(bodies.split_off(127));
        second.own.clear();
        assert!(reserve(first, "198.51.100.1", GIB).is_ok());
    }
}
