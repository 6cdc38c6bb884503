//! The pool's ends of the HTTP/2 connections to one endpoint. Each carries many requests at once.
//!
//! They are opened one at a time, by a request that finds no room. Others wait in the queue
//! meanwhile.

use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::limits::Limits;
use super::{H2Handle, IdleConnection, IdleSender};

/// The least time between two pings, since gRPC servers end a connection that pings them often.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct H2Connection {
    pub(super) streams: u32,
    pub(super) max_streams: u32,
    /// How many more requests `connections.maxRequests` allows.
    requests_left: u32,
    pub(super) requests_served: u32,
    pub(super) idle_since: Instant,
    next_ping: Instant,
    pub(super) handle: H2Handle,
    /// Whether the connection takes new requests.
    pub(super) is_open: bool,
}

impl H2Connection {
    pub(super) fn new(handle: H2Handle, max_streams: u32) -> Self {
        let now = Instant::now();
        Self {
            streams: 0,
            max_streams,
            requests_left: 0,
            requests_served: 0,
            idle_since: now,
            next_ping: now,
            handle,
            is_open: true,
        }
    }

    fn take_stream(&mut self) -> (u64, H2Handle) {
        self.streams += 1;
        self.requests_left -= 1;
        self.requests_served = self.requests_served.saturating_add(1);
        if self.requests_left == 0 {
            self.drain();
        }
        (self.handle.id(), self.handle.clone())
    }

    /// Takes no new requests, and closes the connection if it has no streams.
    fn drain(&mut self) {
        self.is_open = false;
        if self.streams == 0 {
            self.handle.close();
        }
    }
}

#[derive(Default)]
pub struct H2Connections(Vec<H2Connection>);

impl H2Connections {
    pub fn len(&self) -> u32 {
        self.0.len() as u32
    }

    /// Tells whether a connection takes no request just now, since it may be about to move.
    pub fn has_paused(&self) -> bool {
        self.0
            .iter()
            .any(|connection| connection.handle.is_paused())
    }

    pub fn idle(&self) -> usize {
        self.0
            .iter()
            .filter(|connection| connection.streams == 0)
            .count()
    }

    /// Lists since when each connection without streams has had none.
    pub fn idle_times(&self) -> impl Iterator<Item = Instant> {
        let idle = self.0.iter().filter(|it| it.is_open && it.streams == 0);
        idle.map(|connection| connection.idle_since)
    }

    /// Closes the connections that have had no stream since `time`, or for longer.
    pub fn close_idle_since(&mut self, time: Instant) {
        for (connection, _) in self.open() {
            if connection.streams == 0 && connection.idle_since <= time {
                connection.drain();
            }
        }
    }

    pub(super) fn get(&mut self, id: u64) -> Option<&mut H2Connection> {
        self.0
            .iter_mut()
            .find(|connection| connection.handle.id() == id)
    }

    /// The connections that take new requests, each with its position, counted from 1.
    fn open(&mut self) -> impl Iterator<Item = (&mut H2Connection, u32)> {
        self.0
            .iter_mut()
            .filter(|connection| connection.is_open && !connection.handle.is_paused())
            .zip(1..)
    }

    /// Spreads requests over the first `min` connections. A further one is used only when those
    /// before it are full, and one beyond `max` never, so that a surplus goes idle and is closed.
    pub fn take_stream(&mut self, limits: &Limits) -> Option<(u64, H2Handle)> {
        let min = limits.min;
        let (connection, _) = self
            .open()
            .take(limits.max as usize)
            .filter(|(connection, _)| connection.streams < connection.max_streams)
            .min_by_key(|(connection, position)| (min.max(*position), connection.streams))?;
        Some(connection.take_stream())
    }

    /// With `is_for_request`, the request that has opened the connection gets its first stream.
    pub fn add(
        &mut self,
        mut connection: H2Connection,
        is_for_request: bool,
        limits: &Limits,
    ) -> Option<(u64, H2Handle)> {
        connection.requests_left = limits.requests_left(connection.requests_served);
        connection.is_open &= connection.requests_left > 0;
        let stream = is_for_request.then(|| connection.take_stream());
        self.0.push(connection);
        stream
    }

    /// Ends a stream. If that leaves its connection idle, returns when to sweep it.
    pub fn end_stream(&mut self, id: u64, limits: &Limits) -> Option<Instant> {
        let is_over_max = self.len() > limits.max;
        let connection = self.get(id)?;
        connection.streams -= 1;
        if !connection.is_open {
            connection.drain();
        } else if connection.streams == 0 {
            connection.idle_since = Instant::now();
            let wait = if is_over_max {
                Duration::ZERO
            } else {
                limits.idle_timeout
            };
            return Some(connection.idle_since + wait);
        }
        None
    }

    /// Sets how many streams a connection takes. `None` says that the backend has sent a GOAWAY.
    pub fn set_capacity(&mut self, id: u64, max_streams: Option<u32>) {
        let Some(connection) = self.get(id) else {
            return;
        };
        match max_streams {
            Some(max_streams) => connection.max_streams = max_streams,
            None => connection.drain(),
        }
    }

    /// Closes a connection that has come from another worker, if it has no use in this one.
    pub fn close_if_spent(&mut self, id: u64) {
        if let Some(connection) = self.get(id).filter(|connection| !connection.is_open) {
            connection.drain();
        }
    }

    /// Pings the backend, unless that has been done lately.
    pub fn check(&mut self, id: u64) {
        let now = Instant::now();
        let Some(connection) = self
            .get(id)
            .filter(|connection| now >= connection.next_ping)
        else {
            return;
        };
        connection.next_ping = now + PING_INTERVAL;
        connection.handle.ping();
    }

    pub fn remove(&mut self, id: u64) {
        self.0.retain(|connection| connection.handle.id() != id);
    }

    /// Closes the idle connections beyond `max`, and those beyond `min` that have been idle for too
    /// long. With a `successor`, the latter are sent there instead. Returns when the next connection
    /// will have been idle for too long.
    ///
    /// A busy connection beyond `max` is not drained, since it may move to a worker that has room.
    pub fn sweep(
        &mut self,
        min: u32,
        max: u32,
        idle_timeout: Duration,
        successor: Option<&IdleSender>,
    ) -> Option<Instant> {
        let now = Instant::now();
        let mut next_expiry = None;
        for (connection, position) in self.open() {
            let is_surplus = position > min && connection.streams == 0;
            let expiry = is_surplus.then(|| connection.idle_since + idle_timeout);
            let has_timed_out = expiry.is_some_and(|expiry| now >= expiry);
            let id = connection.handle.id();
            if let Some(successor) = successor.filter(|_| has_timed_out).cloned() {
                debug!(id, "transferring an idle HTTP/2 connection");
                connection.handle.pause();
                let send = move |frozen| drop(successor.send(IdleConnection::Http2(frozen)));
                connection.handle.freeze_into(send);
            } else if max == 0 || position > max && connection.streams == 0 || has_timed_out {
                debug!(id, has_timed_out, max, "draining an HTTP/2 connection");
                connection.drain();
            } else {
                next_expiry = expiry.into_iter().chain(next_expiry).min();
            }
        }
        next_expiry
    }
}
