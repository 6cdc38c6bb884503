//! Closes idle connections, of any pool, when the worker runs short of descriptors.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::Instant;
use tracing::debug;

use super::Shared;
use crate::os::descriptors;

/// How long no pool is searched again after none had an idle connection.
const SEARCH_PAUSE: Duration = Duration::from_millis(10);

/// Descriptors are the process's, so this has all its pools, with those of a forward proxy.
static POOLS: Mutex<Slab<Weak<Shared>>> = Mutex::new(Slab::new());
static PAUSED_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

/// A pool's place among those that give way.
pub(super) struct Registration(usize);

impl Registration {
    pub fn new(pool: &Weak<Shared>) -> Self {
        Self(POOLS.lock().insert(pool.clone()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        POOLS.lock().remove(self.0);
    }
}

/// Tells whether a connection may be opened that no request has asked for. Those stop well before
/// [`make_room`] would close them again.
pub(super) fn has_room_to_spare() -> bool {
    descriptors::next_number() < descriptors::limit() / 2
}

/// Once seven eighths of the descriptors are in use, closes the connections that have been idle for
/// longest, up to another eighth. `number` is that of the latest or the next descriptor.
pub fn make_room(number: u64, limit: u64) {
    let eighth = limit / 8;
    if number < limit - eighth {
        return;
    }
    let mut paused_until = PAUSED_UNTIL.lock();
    if paused_until.is_some_and(|time| Instant::now() < time) {
        return;
    }
    let pools = Vec::from_iter(POOLS.lock().iter().filter_map(|(_, pool)| pool.upgrade()));
    let closed = close_oldest(&pools, eighth as usize);
    debug!(closed, "closing idle connections to free descriptors");
    *paused_until = (closed == 0).then(|| Instant::now() + SEARCH_PAUSE);
}

/// Returns how many connections it has closed.
fn close_oldest(pools: &[Arc<Shared>], count: usize) -> usize {
    let mut times = Vec::new();
    for pool in pools {
        for (_, endpoint) in &pool.state.lock().endpoints {
            times.extend(endpoint.idle_times());
        }
    }
    times.sort_unstable();
    times.truncate(count);
    if let Some(&latest) = times.last() {
        for pool in pools {
            let state = &mut *pool.state.lock();
            for (_, endpoint) in &mut state.endpoints {
                endpoint.close_idle_since(latest);
            }
            state.maintenance.wake_by_ref();
        }
    }
    times.len()
}
