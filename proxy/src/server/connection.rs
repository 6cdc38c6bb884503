//! The task of a client's connection. Between any two of its polls, the connection can move to
//! another worker.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;

use super::close::close;
use super::context::ClientContext;
use super::listener::ListenerState;
use super::moves::{MoveTicket, Turn};
use super::{ConnectionGuard, Drain, Listener, h1, h2, opening};
use crate::exchange::{Failure, NextStep, Tunnel};
use crate::ipc::Stage;
use crate::net::socket::Socket;

/// How long an idle connection stays open once its listener is closing. A client that is about to
/// send a request then gets a response with `Connection: close`, and not a reset.
const CLOSING_GRACE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub socket: Socket,
    pub context: ClientContext,
    pub stage: Stage,
    pub(super) activity: Activity,
}

pub(super) enum Activity {
    /// The connection has no buffers.
    Idle,
    Requests(Box<h1::Requests>),
    Http2(Box<h2::Streams>),
    Tunnel(Box<Tunnel>),
}

/// What the task has to attend to.
enum Wakeup {
    ListenerChanged,
    Move(Turn),
    /// A PROXY header or a TLS handshake has begun to arrive.
    Opening,
    /// A request's head could not be read.
    Refuse(Box<Failure>),
    /// The activity has ended.
    Next(NextStep),
}

impl Connection {
    /// Returns `None` if the peer may not connect.
    pub fn new(
        socket: Socket,
        address: SocketAddr,
        stage: Stage,
        listener: &Arc<Listener>,
    ) -> Option<Self> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let stage = opening::next_stage(stage, address, &listener.config.load())?;
        let context = ClientContext::new(address, listener.clone(), false);
        Some(Self::idle(socket, context, stage))
    }

    pub(super) fn idle(socket: Socket, context: ClientContext, stage: Stage) -> Self {
        Self {
            socket,
            context,
            stage,
            activity: Activity::Idle,
        }
    }

    pub fn tunnel(&self) -> Option<&Tunnel> {
        match &self.activity {
            Activity::Tunnel(tunnel) => Some(tunnel),
            _ => None,
        }
    }

    pub fn set_tunnel(&mut self, tunnel: Box<Tunnel>) {
        self.activity = Activity::Tunnel(tunnel);
    }

    /// Serves the connection until it closes or moves. Whatever is large is boxed, which keeps the
    /// task of an idle connection small.
    #[expect(
        clippy::manual_async_fn,
        reason = "an `async fn` would hold each argument twice"
    )]
    pub fn serve(mut self, guard: ConnectionGuard) -> impl Future<Output = ()> {
        async move {
            // `guard.0` gets no name of its own, which would add a word to every idle task.
            let listener = self.context.listener.clone();
            'listener_state: loop {
                // One poll registers this task for the next change. Until then, comparing the state
                // is enough.
                let mut state_changed = pin!(listener.state_changed());
                let _ = poll_fn(|cx| Poll::Ready(state_changed.as_mut().poll(cx))).await;
                let state = listener.state();
                let mut ticket =
                    guard
                        .0
                        .moves
                        .enter_if_due(&mut self, state.drain(), guard.0.counters);
                let mut read_size = self.start_timer(state.drain());
                loop {
                    let wakeup = poll_fn(|cx| self.poll(cx, read_size, state, &mut ticket)).await;
                    let next = match wakeup {
                        Wakeup::ListenerChanged => continue 'listener_state,
                        Wakeup::Move(turn) => {
                            let Some(stayed) = Box::pin(self.take_turn(turn, &guard.0)).await
                            else {
                                return guard.0.count_moved(1);
                            };
                            self = stayed;
                            // Only a drain is worth another attempt.
                            ticket = ticket.filter(|_| state.drain().is_some());
                            if let Some(ticket) = &mut ticket {
                                ticket.back_off(&mut self);
                            }
                            continue;
                        }
                        Wakeup::Opening => {
                            drop(ticket);
                            if !self.charge_for_opening() {
                                return;
                            }
                            let Some(opened) = Box::pin(opening::advance(self)).await else {
                                return;
                            };
                            self = opened;
                            continue 'listener_state;
                        }
                        Wakeup::Refuse(failure) => {
                            Box::pin(h1::refuse(&mut self.socket, &mut self.context, *failure))
                                .await
                        }
                        Wakeup::Next(next) => next,
                    };
                    self.activity = Activity::Idle;
                    match next {
                        NextStep::KeepAlive => read_size = self.start_timer(state.drain()),
                        NextStep::Tunnel(tunnel) => {
                            self.set_tunnel(tunnel);
                            continue 'listener_state;
                        }
                        how => {
                            drop(ticket);
                            return Box::pin(close(&mut self.socket, &mut self.context, how)).await;
                        }
                    }
                }
            }
        }
    }

    /// Starts the timer for the next wait, and returns the size of the first read.
    fn start_timer(&mut self, drain: Option<Drain>) -> usize {
        let config = self.context.listener.config.load();
        let timeout = match self.tunnel() {
            Some(tunnel) => tunnel.idle_timeout.unwrap_or(config.idle_timeout),
            None if drain == Some(Drain::Close) => CLOSING_GRACE,
            None if self.stage == Stage::Open => config.idle_timeout,
            None => config.read_timeout,
        };
        self.context.timer.restart(timeout);
        config.head_limits.initial_size
    }

    fn poll(
        &mut self,
        cx: &mut Context,
        read_size: usize,
        state: ListenerState,
        ticket: &mut Option<Box<MoveTicket>>,
    ) -> Poll<Wakeup> {
        if self.context.listener.state() != state {
            return Poll::Ready(Wakeup::ListenerChanged);
        }
        // Asking first lets a busy client move between two of its requests.
        if ticket.is_some()
            && let Poll::Ready(turn) = self.poll_turn(cx, ticket)
        {
            return Poll::Ready(Wakeup::Move(turn));
        }
        let measured = self.context.measured;
        match measured.time(|| self.poll_activity(cx, read_size)) {
            Poll::Pending if !self.update_charge(cx) => Poll::Ready(Wakeup::Next(NextStep::Reset)),
            Poll::Pending => self.poll_turn(cx, ticket).map(Wakeup::Move),
            ready => ready,
        }
    }

    fn poll_activity(&mut self, cx: &mut Context, read_size: usize) -> Poll<Wakeup> {
        loop {
            let Self {
                socket, context, ..
            } = self;
            match &mut self.activity {
                Activity::Requests(requests) => match ready!(requests.poll(cx, socket, context)) {
                    h1::Ending::Next(next) => return Poll::Ready(Wakeup::Next(next)),
                    h1::Ending::Refuse(failure) => return Poll::Ready(Wakeup::Refuse(failure)),
                    h1::Ending::Http2 => self.activity = Activity::Http2(h2::Streams::new(context)),
                },
                Activity::Http2(streams) => {
                    return streams.poll(cx, socket, context).map(Wakeup::Next);
                }
                Activity::Tunnel(tunnel) => {
                    if context.listener.state().is_ending() {
                        tunnel.close_websocket();
                    }
                    let default_timeout = || context.listener.config.load().idle_timeout;
                    return tunnel
                        .poll(cx, socket, &mut context.timer, default_timeout)
                        .map(Wakeup::Next);
                }
                // On a TCP listener, the backend may be the first to speak.
                Activity::Idle
                    if self.stage == Stage::ProxyHeaderDone
                        && context.listener.config.load().is_tcp =>
                {
                    return Poll::Ready(Wakeup::Opening);
                }
                Activity::Idle => {
                    if !ready!(self.poll_input(cx, read_size)) {
                        return Poll::Ready(Wakeup::Next(NextStep::Close));
                    }
                    if self.stage != Stage::Open {
                        return Poll::Ready(Wakeup::Opening);
                    }
                    self.activity = if self.socket.is_http2() {
                        Activity::Http2(h2::Streams::new(&self.context))
                    } else {
                        Activity::Requests(h1::Requests::new(&self.context))
                    };
                }
            }
        }
    }

    /// Waits on an idle connection. Returns whether bytes have arrived, rather than the close or
    /// the timeout.
    fn poll_input(&mut self, cx: &mut Context, read_size: usize) -> Poll<bool> {
        loop {
            let input = &mut self.socket.input;
            // Some clients send a line break after a body, which is not the start of a request (RFC
            // 9112 §2.2).
            if self.stage == Stage::Open {
                input.advance(
                    input
                        .iter()
                        .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                        .count(),
                );
            }
            if !input.is_empty() {
                return Poll::Ready(true);
            }
            match self.socket.poll_fill(cx, read_size) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(_) => return Poll::Ready(false),
                Poll::Pending => break,
            }
        }
        self.context.backends.drop_closed(cx);
        self.context.timer.poll(cx).map(|()| false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connections_task_stays_small() {
        fn size_of_future<F>(_: fn(Connection, ConnectionGuard) -> F) -> usize {
            size_of::<F>()
        }
        let size = size_of_future(Connection::serve);
        assert!(size <= 400, "{size}");
    }
}
