//! The backend connections that are tied to one client connection, by `reuse: PerClient`.

use std::task::Context;

use rota_protocol::config::Reuse;

use crate::pool::{Access, Connection, Lease, Outcome, Pool, Renewal, Wish};

/// How many one client keeps. Beyond that, the least recently used is closed.
const MAX_CONNECTIONS: usize = 64;

/// They never go back to their pool, and are closed when this is dropped.
#[derive(Default)]
pub struct OwnConnections(Vec<(Connection, Lease)>);

impl OwnConnections {
    /// The one that `pool` would have this request use, if there is one. Any that is of no more use is closed.
    pub(super) fn take(&mut self, pool: &Pool, wish: &Wish, outlives_endpoint: bool) -> Option<Access> {
        for index in (0..self.0.len()).rev() {
            let (connection, lease) = &mut self.0[index];
            let renewal = match pool.settings.connections.reuse {
                _ if !lease.is_from(pool) => continue,
                Reuse::PerClient => lease.renew(connection, wish, outlives_endpoint),
                Reuse::Shared => Renewal::Ended,
            };
            match renewal {
                Renewal::Granted => {
                    let (connection, lease) = self.0.remove(index);
                    return Some(Access::Own(lease, Some(connection)));
                }
                Renewal::NotForThis => {}
                Renewal::Ended => drop(self.0.remove(index)),
            }
        }
        None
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
                lease.outcome = Outcome::ClosedAfter(connection.idle().unwrap_or_default());
            }
            is_quiet
        });
    }
}
