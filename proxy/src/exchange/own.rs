//! The backend connections that are tied to one client connection, by `reuse: PerClient`.

use std::task::Context;

use crate::pool::{Connection, Lease, Outcome, Pool};

/// How many pools or destinations one client keeps a connection to. Beyond that, the least recently used is closed.
const MAX_CONNECTIONS: usize = 64;

/// They never go back to their pool, and are closed when this is dropped.
#[derive(Default)]
pub struct OwnConnections(Vec<(Connection, Lease)>);

impl OwnConnections {
    pub(super) fn take(&mut self, pool: &Pool) -> Option<(Connection, Lease)> {
        Some(self.0.remove(self.0.iter().position(|(_, lease)| lease.is_from(pool))?))
    }

    pub(super) fn keep(&mut self, lease: Lease, mut connection: Connection) {
        if self.0.len() == MAX_CONNECTIONS {
            self.0.remove(0);
        }
        connection.set_aside();
        self.0.reserve_exact(1);
        self.0.push((connection, lease));
    }

    /// Lets go of those that their backend has closed, and has `cx` woken when another is.
    pub fn watch(&mut self, cx: &mut Context) {
        self.0.retain_mut(|(connection, lease)| {
            let is_quiet = connection.wire.is_quiet(cx);
            if !is_quiet {
                lease.outcome = Outcome::ClosedAfter(connection.idle_time().unwrap_or_default());
            }
            is_quiet
        });
    }
}
