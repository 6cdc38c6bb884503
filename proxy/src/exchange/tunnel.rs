//! A tunnel, after a CONNECT or a switch of protocols such as to WebSocket: bytes in both
//! directions, until each side has ended its own.
//!
//! A clean end is passed on as a clean end, and a reset as a reset, so that neither peer takes a
//! cut stream for a whole one.

use std::io::ErrorKind;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::NextStep;
use super::websocket::Frames;
use crate::net::socket::{Output, READ_SIZE, SOCKET_SIZE, Socket};
use crate::os::timer::Timer;
use crate::policy::limits::Slot;
use crate::upstream::pool::{Connection, Lease};

/// All of a tunnel but its client's socket.
pub struct Tunnel {
    pub backend: Connection,
    pub lease: Lease,
    /// The pool's `timeouts.tunnel`.
    pub idle_timeout: Option<Duration>,
    /// Counts the tunnel against its client's `limits.concurrency`.
    pub slot: Option<Slot>,
    pub(super) to_backend: Direction,
    pub(super) to_client: Direction,
}

pub(super) struct Direction {
    pub(super) output: Output,
    pub(super) end: Option<End>,
    /// Whether a write has found that the receiver reset its connection. The kernel reports that
    /// only once.
    pub(super) has_met_reset: bool,
    pub(super) has_progressed: bool,
    /// Set for the direction to a WebSocket's client.
    pub(super) frames: Option<Frames>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum End {
    Closed,
    ReadFailed,
    WriteFailed,
}

impl Tunnel {
    /// `unwritten` is written first: to the backend, and to the client.
    pub fn new(backend: Connection, lease: Lease, unwritten: [Vec<u8>; 2]) -> Box<Self> {
        let [to_backend, to_client] = unwritten.map(|bytes| Direction {
            output: Output::new(bytes),
            end: None,
            has_met_reset: false,
            has_progressed: true,
            frames: None,
        });
        let idle_timeout = lease.tunnel_timeout();
        Box::new(Self {
            backend,
            lease,
            idle_timeout,
            slot: None,
            to_backend,
            to_client,
        })
    }

    /// Marks a new tunnel as a WebSocket.
    pub fn set_websocket(&mut self) {
        self.to_client.frames = Some(Frames::default());
    }

    pub fn is_websocket(&self) -> bool {
        self.to_client.frames.is_some()
    }

    /// Makes the next polls send a WebSocket's client a close frame. The client's response to it
    /// reaches the backend, which then ends the tunnel.
    pub fn close_websocket(&mut self) {
        if let Some(frames) = &mut self.to_client.frames {
            frames.close();
        }
    }

    /// What is still to be written, as [`Self::new`] takes it. With the sockets and the client's
    /// input, this is the tunnel's whole state, since an end that has been read can be read again.
    pub fn unwritten(&self) -> [Vec<u8>; 2] {
        let to_client = [
            self.to_client.output.unwritten(),
            &self.backend.socket.input,
        ]
        .concat();
        [self.to_backend.output.unwritten().to_vec(), to_client]
    }

    /// Returns the bytes that the tunnel holds while it waits, apart from its client's socket.
    pub fn memory(&mut self, client: &Socket) -> usize {
        let backend = &mut self.backend.socket;
        SOCKET_SIZE
            + backend.memory()
            + self.to_backend.memory(client)
            + self.to_client.memory(backend)
    }

    /// `default_timeout` gives the idle timeout for a pool that sets none.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        client: &mut Socket,
        timer: &mut Timer,
        default_timeout: impl FnOnce() -> Duration,
    ) -> Poll<NextStep> {
        let Self {
            to_backend,
            to_client,
            ..
        } = self;
        let backend = &mut self.backend.socket;
        to_backend.advance(cx, client, backend, to_client.has_met_reset);
        to_client.advance(cx, backend, client, to_backend.has_met_reset);
        match (to_backend.end, to_client.end) {
            (_, Some(End::ReadFailed)) => Poll::Ready(NextStep::ResetWhenSent),
            (Some(End::Closed), Some(_)) => Poll::Ready(NextStep::Close),
            // The client's connection has failed before the end of what the client was sending.
            (Some(End::ReadFailed), _) | (_, Some(End::WriteFailed)) => {
                backend.reset_on_drop();
                Poll::Ready(NextStep::Close)
            }
            // The backend has stopped reading, and all that it sent before has been passed on.
            (Some(End::WriteFailed), Some(End::Closed)) => Poll::Ready(NextStep::LingeringClose),
            _ => {
                if to_backend.has_progressed || to_client.has_progressed {
                    to_backend.has_progressed = false;
                    to_client.has_progressed = false;
                    timer.restart(self.idle_timeout.unwrap_or_else(default_timeout));
                }
                timer.poll(cx).map(|()| NextStep::Close)
            }
        }
    }
}

impl Direction {
    fn memory(&self, from: &Socket) -> usize {
        if self.output.is_empty() {
            return 0;
        }
        self.output.memory() + from.memory_while_paused(None)
    }

    /// `is_source_reset` says that a write to `from` has met a reset. Reading from there then ends
    /// as if the peer had closed cleanly.
    fn advance(
        &mut self,
        cx: &mut Context,
        from: &mut Socket,
        to: &mut Socket,
        is_source_reset: bool,
    ) {
        if self.end.is_some() {
            return;
        }
        self.end = match self.poll_copy(cx, from, to) {
            Poll::Pending => None,
            Poll::Ready(End::Closed) if is_source_reset => Some(End::ReadFailed),
            Poll::Ready(End::Closed) => {
                to.shut_down_write();
                Some(End::Closed)
            }
            Poll::Ready(end) => Some(end),
        };
    }

    fn poll_copy(&mut self, cx: &mut Context, from: &mut Socket, to: &mut Socket) -> Poll<End> {
        loop {
            match &mut self.frames {
                Some(frames) => frames.relay(&from.input, self.output.buffer()),
                None => self.output.buffer().extend_from_slice(&from.input),
            }
            from.input.clear();
            while !self.output.is_empty() {
                if let Err(error) = ready!(self.output.poll_write(cx, to)) {
                    self.has_met_reset = error.kind() == ErrorKind::ConnectionReset;
                    return Poll::Ready(End::WriteFailed);
                }
                self.has_progressed = true;
            }
            let read = ready!(from.poll_fill(cx, READ_SIZE));
            self.has_progressed = true;
            match read {
                Ok(0) => return Poll::Ready(End::Closed),
                Ok(_) => {}
                Err(_) => return Poll::Ready(End::ReadFailed),
            }
        }
    }
}
