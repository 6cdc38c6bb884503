//! What a client's connection takes from the worker's [budget](crate::budget), apart from its
//! requests.

use std::task::Context;
use std::time::Duration;

use tracing::warn;

use super::Connection;
use super::connection::Activity;
use super::context::ClientContext;
use crate::budget::{OverBudget, Owner, Usage};
use crate::exchange::Failure;
use crate::net::socket::SOCKET_SIZE;

/// What an idle connection takes at most, with the keys of TLS and the tables of HPACK.
pub(super) const IDLE_SIZE: usize = SOCKET_SIZE + (4 << 10);
/// What a TLS handshake takes at most.
const HANDSHAKE_SIZE: usize = 80 << 10;
/// How often the kernel is asked whether it still holds what has been written.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(1);
/// Stands for the pool of an idle connection from another worker, until its next request.
const MOVED: &str = "(moved)";

impl Connection {
    /// Books what the connection holds while it waits. Returns whether it may go on.
    pub(super) fn update_charge(&mut self, cx: &mut Context) -> bool {
        let backends = self.context.backends.connections().len();
        let mut usage = Usage {
            bytes: IDLE_SIZE + backends * SOCKET_SIZE + self.socket.memory(),
            descriptors: backends,
        };
        let mut has_backlog = self.socket.has_backlog();
        match &mut self.activity {
            Activity::Idle => {}
            Activity::Requests(requests) => usage.bytes += requests.memory(&self.socket),
            Activity::Http2(streams) => usage.bytes += streams.memory(),
            Activity::Tunnel(tunnel) => {
                tunnel.lease.hold(self.context.charge.client(), cx);
                if let Err(error) = tunnel.lease.check_hold() {
                    Failure::from(error).log(self.context.address, None, None, None);
                    return false;
                }
                usage.bytes += tunnel.memory(&self.socket);
                usage.descriptors += 1;
                has_backlog |= tunnel.backend.socket.has_backlog();
            }
        }
        if has_backlog {
            self.context.timer.wake_within(cx, BACKLOG_INTERVAL);
        }
        self.charge(usage)
    }

    /// Books what a PROXY header or a TLS handshake may take. Returns whether it may begin.
    pub(super) fn charge_for_opening(&mut self) -> bool {
        self.charge(Usage {
            bytes: HANDSHAKE_SIZE,
            descriptors: 0,
        })
    }

    fn charge(&mut self, usage: Usage) -> bool {
        let result = self.context.charge.set(usage);
        result
            .inspect_err(|error| self.context.log_cut(error))
            .is_ok()
    }

    /// Gives an owner to a connection that has come from another worker. What it brings along is
    /// never refused, and does not count against new connections.
    pub fn inherit_charge(&mut self) {
        let pool = match &self.activity {
            Activity::Tunnel(tunnel) => tunnel.lease.pool_name(),
            _ => MOVED,
        };
        self.context.charge.set_owner(Owner {
            pool,
            ..Owner::unrouted(self.context.address.ip())
        });
        self.context.charge.inherit();
    }
}

impl ClientContext {
    pub(super) fn log_cut(&self, error: &OverBudget) {
        if let Some(skipped) = error.limit.count_refusal() {
            let skipped = (skipped > 0).then_some(skipped);
            warn!(client = %self.address, skipped, "closed a connection: {error}");
        }
    }
}
