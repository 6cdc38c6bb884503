//! What a connection says about moving, and its part in a move.

use std::task::{Context, Poll};

use tokio::time::Instant;
use tracing::debug;

use super::{Frozen, MoveTicket, Turn};
use crate::exchange::{Exchange, Tunnel};
use crate::net::freeze::Mobility;
use crate::server::connection::Activity;
use crate::server::{Connection, Drain, Server};

impl Connection {
    pub fn exchanges(&mut self) -> impl Iterator<Item = &mut Exchange> {
        let (http1, http2) = match &mut self.activity {
            Activity::Requests(requests) => (Some(requests.exchanges()), None),
            Activity::Http2(streams) => (None, Some(streams.exchanges())),
            Activity::Idle | Activity::Tunnel(_) => (None, None),
        };
        http1
            .into_iter()
            .flatten()
            .chain(http2.into_iter().flatten())
    }

    /// Returns when the oldest request that is under way began.
    pub(super) fn oldest_request(&mut self) -> Option<Instant> {
        self.exchanges().map(|exchange| exchange.began()).min()
    }

    /// Tells whether a request is under way, or its head has begun to arrive.
    pub(super) fn has_begun_request(&mut self) -> bool {
        matches!(self.activity, Activity::Requests(_)) || self.oldest_request().is_some()
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.activity, Activity::Http2(_))
    }

    /// Tells whether a worker of any release can take the connection between two requests.
    pub(super) fn is_cleartext_http1(&self) -> bool {
        !self.socket.is_tls()
            && match &self.activity {
                Activity::Idle | Activity::Requests(_) => true,
                Activity::Tunnel(tunnel) => !tunnel.backend.socket.is_tls(),
                Activity::Http2(_) => false,
            }
    }

    /// Starts what has to happen before the connection can move, and says how far that has come.
    pub(super) fn prepare_to_move(&mut self, cx: &mut Context) -> Mobility {
        if matches!(&self.activity, Activity::Requests(requests) if requests.has_refusal()) {
            return Mobility::Blocked;
        }
        let mobilities = self.exchanges().map(|exchange| {
            exchange.prepare_to_move(cx);
            exchange.mobility()
        });
        mobilities.min().unwrap_or(Mobility::Ready)
    }

    /// Ready when it is time to move, by the connection's own ticket or because its group does.
    pub(in crate::server) fn poll_turn(
        &mut self,
        cx: &mut Context,
        ticket: &mut Option<Box<MoveTicket>>,
    ) -> Poll<Turn> {
        let signal = self.context.backends.freeze_signal();
        let is_called = signal.is_some_and(|signal| signal.poll_is_raised(cx));
        if is_called && self.context.listener.state().drain() == Some(Drain::Close) {
            return Poll::Ready(Turn::GiveUp);
        } else if is_called {
            ticket.get_or_insert_with(MoveTicket::for_group_member);
        } else {
            ticket.take_if(|ticket| ticket.is_for_group_member());
        }
        let turn = match ticket {
            Some(ticket) => ticket.poll(cx, self, is_called),
            None => Poll::Pending,
        };
        if let Activity::Http2(streams) = &mut self.activity {
            streams.set_moving(ticket.as_ref().is_some_and(|it| it.has_turn()), cx);
        }
        turn
    }

    /// Returns the connection if it stays with this worker.
    pub(in crate::server) async fn take_turn(self, turn: Turn, server: &Server) -> Option<Self> {
        let backends = &self.context.backends;
        if let Turn::GiveUp = turn {
            debug!(client = %self.context.address, "a connection cannot move yet");
            backends.freeze_signal().inspect(|signal| signal.lower());
            return Some(self);
        }
        // A plain offer cannot carry a client's `PerClient` TLS connections, where a WebSocket's
        // frame ends, or what a tunnel counts against. Those are lost if a worker runs 0.1.0, which
        // reads nothing else.
        let has_state = |tunnel: &Tunnel| tunnel.is_websocket() || tunnel.slot.is_some();
        let needs_snapshot = backends.has_tls() || self.tunnel().is_some_and(has_state);
        let is_plain = self.is_cleartext_http1()
            && !matches!(self.activity, Activity::Requests(_))
            && !(needs_snapshot && server.counters.all_take_transfers());
        if is_plain {
            let is_accepted = server.mover.clone().offer(&self).await;
            (!is_accepted).then_some(self)
        } else {
            let thawed = Frozen::transfer(self, &*server.mover).await;
            thawed.ok().map(|connection| *connection)
        }
    }
}
