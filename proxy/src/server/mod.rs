//! Listeners and client connections.
//!
//! `accept` makes a [`Connection`] of each socket. That gets through any PROXY header and TLS
//! handshake in `opening`, and is then served by `h1` or `h2`. Those decode heads, and poll an
//! exchange for each.

mod accept;
mod accounting;
mod balance;
mod close;
mod connection;
mod context;
mod h1;
mod h2;
mod listener;
mod listeners;
mod moves;
mod opening;
mod passthrough;
pub mod proxy_protocol;
mod snapshot;

use std::sync::Arc;

use tokio::sync::Notify;

pub use self::balance::{Rebalancer, max_leaving};
pub use self::connection::Connection;
pub use self::listener::{Drain, Listener};
pub use self::listeners::Listeners;
use self::moves::MoveQueue;
pub use self::moves::{Frozen, MoveFuture, Mover};
pub use self::snapshot::ClientSnapshot;
use crate::budget::Budget;
use crate::ipc::counters::{SharedCounters, WorkerCounters};
use crate::os::descriptors;

/// What the client connections of a worker share.
pub struct Server {
    /// The counters of all workers of the pod.
    pub counters: SharedCounters,
    pub own_counters: WorkerCounters,
    pub budget: Arc<Budget>,
    descriptor_limit: u64,
    /// How many clients the limit on descriptors allows.
    max_clients: u32,
    moves: MoveQueue,
    mover: Arc<dyn Mover>,
    last_connection_closed: Notify,
}

impl Server {
    pub fn new(
        counters: SharedCounters,
        own_counters: WorkerCounters,
        mover: Arc<dyn Mover>,
    ) -> Arc<Self> {
        let descriptor_limit = descriptors::limit();
        let max_clients = accept::max_clients(descriptor_limit);
        Arc::new(Self {
            counters,
            own_counters,
            // Backends get as many descriptors as clients do.
            budget: Budget::new(counters, own_counters, max_clients),
            descriptor_limit,
            max_clients,
            moves: MoveQueue::new(),
            mover,
            last_connection_closed: Notify::new(),
        })
    }

    /// Counts a connection until the guard is dropped.
    pub fn count_connection(self: &Arc<Self>) -> ConnectionGuard {
        self.own_counters.add_connection();
        ConnectionGuard(self.clone())
    }

    /// Tells whether the descriptors suffice for the connections that have been counted.
    pub fn is_within_limit(&self) -> bool {
        self.own_counters.connections() <= self.max_clients
    }

    /// Sets how many clients should move to other workers, so that the load is even.
    pub fn set_surplus(&self, count: u32) {
        self.moves.set_surplus(count);
    }

    /// Notes that clients have moved to or from this worker.
    pub fn count_moved(&self, clients: u32) {
        self.moves.count_moved(clients);
    }

    pub async fn all_connections_closed(&self) {
        while self.own_counters.connections() > 0 {
            self.last_connection_closed.notified().await;
        }
    }
}

pub struct ConnectionGuard(Arc<Server>);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        if self.0.own_counters.remove_connection() == 0 {
            self.0.last_connection_closed.notify_one();
        }
    }
}
