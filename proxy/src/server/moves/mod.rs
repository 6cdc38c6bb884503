//! Decides when a connection moves to another worker. How it moves is up to a [`Mover`].
//!
//! A connection that should move gets a [`MoveTicket`]. It goes on being served until the ticket
//! has its turn. Then it becomes a [`Frozen`], and its task waits to hear who serves it.

mod connection;
mod frozen;
mod ticket;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;

pub use self::frozen::Frozen;
pub use self::ticket::{MoveTicket, Turn};
use super::{Connection, Drain};
use crate::ipc::counters::SharedCounters;
use crate::os::memory;

/// How many of a worker's clients move at a time, apart from those that have to come along. The
/// others go on being served meanwhile.
const MAX_MOVING: usize = 64;
/// A worker returns free memory to the kernel each time this many clients have moved.
const TRIM_INTERVAL: u32 = 64;

/// Gives whether another worker has the connection now. If not, it is still this worker's to serve.
pub type MoveFuture = Pin<Box<dyn Future<Output = bool> + Send>>;

pub trait Mover: Send + Sync {
    /// Offers an idle cleartext connection or a cleartext tunnel to another worker, of any release.
    /// The caller must not touch it until the future is ready.
    fn offer(self: Arc<Self>, connection: &Connection) -> MoveFuture;

    /// Passes any connection to another worker in a snapshot, or else thaws it.
    fn transfer(&self, frozen: Frozen);
}

pub struct MoveQueue {
    permits: Arc<Semaphore>,
    /// How many connections should leave a worker that is not draining.
    surplus: AtomicU32,
    moved: AtomicU32,
}

impl MoveQueue {
    pub fn new() -> Self {
        Self {
            permits: Arc::new(Semaphore::new(MAX_MOVING)),
            surplus: AtomicU32::new(0),
            moved: AtomicU32::new(0),
        }
    }

    pub fn set_surplus(&self, count: u32) {
        self.surplus.store(count, Relaxed);
    }

    /// Notes that clients have left or arrived. Either leaves free memory behind: their own, or that
    /// of their snapshot.
    pub fn count_moved(&self, clients: u32) {
        if self.moved.fetch_add(clients, Relaxed) % TRIM_INTERVAL + clients >= TRIM_INTERVAL {
            memory::trim();
        }
    }

    /// Queues `connection` if it should move. Rebalancing skips a client that needs a snapshot,
    /// unless every worker reads snapshots.
    pub fn enter_if_due(
        &self,
        connection: &mut Connection,
        drain: Option<Drain>,
        pod: SharedCounters,
    ) -> Option<Box<MoveTicket>> {
        let take_surplus = || {
            self.surplus
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
                .is_ok()
        };
        let is_due = match drain {
            Some(drain) => drain != Drain::Close,
            None => {
                let backends = &connection.context.backends;
                self.surplus.load(Relaxed) > 0
                    && !backends.freeze_signal().is_some_and(|it| it.is_staying())
                    && (connection.is_cleartext_http1() && !backends.has_tls()
                        || pod.all_take_transfers())
                    && take_surplus()
            }
        };
        is_due.then(|| MoveTicket::new(self.permits.clone(), connection.oldest_request()))
    }
}
