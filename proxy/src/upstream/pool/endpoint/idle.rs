//! An endpoint's idle HTTP/1 connections: which are kept, which are reused, and when they close.

use std::task::{Context, Waker};

use tokio::time::Instant;
use tracing::debug;

use super::Endpoint;
use super::idle_limit::IdleLimit;
use crate::upstream::pool::limits::Limits;
use crate::upstream::pool::{Connection, Idle, LeaseOptions};

/// Why a connection is not kept for another request.
#[derive(Clone, Copy, Debug)]
pub enum CloseReason {
    /// The backend has closed the connection, or has sent bytes that no request asked for.
    ClosedByBackend,
    /// The timeout in the backend's `Keep-Alive` header has nearly run out.
    KeepAliveTimeout,
    IdleTimeout,
    MaxRequests,
    /// More than `max` connections are open, as after a change of config.
    OverMax,
    /// A request that cannot use this connection needs its place under `max`.
    MakingRoom,
    /// The worker is short of descriptors.
    Reclaimed,
    /// The pool is retired, or the endpoint gets no more requests.
    EndpointUnused,
}

impl Endpoint {
    /// Takes the most recently used connection that is still open, if it suits the request.
    pub(super) fn take_idle(
        &mut self,
        options: &LeaseOptions,
        maintenance: &Waker,
    ) -> Option<Connection> {
        if options.needs_fresh {
            return None;
        }
        // For a request that cannot be resent, it is worth a system call to be sure.
        let ask_kernel = !options.is_repeatable;
        while let Some(mut connection) = self.idle.pop() {
            if let Err(reason) = self.check_idle(&mut connection, ask_kernel, maintenance) {
                self.count_closed(reason);
                continue;
            }
            if !options.is_repeatable && self.is_near_idle_limit(&connection, true) {
                // The connection stays in the pool, where it shows whether the limit is real.
                let backend = self.config.target.address;
                debug!(%backend, "skipping a connection that is near the backend's idle limit");
                self.idle.push(connection);
                return None;
            }
            return Some(connection);
        }
        None
    }

    /// Checks that an idle connection can still be used. If so, `waker` is woken when the backend
    /// closes it. With `ask_kernel`, this also sees a close that the runtime has not noticed yet.
    pub fn check_idle(
        &mut self,
        connection: &mut Connection,
        ask_kernel: bool,
        waker: &Waker,
    ) -> Result<(), CloseReason> {
        let socket = &mut connection.socket;
        let is_quiet = socket.is_quiet(&mut Context::from_waker(waker))
            && (!ask_kernel || socket.is_quiet_right_now());
        if !is_quiet {
            self.record_idle_close(connection.idle().unwrap_or_default());
            return Err(CloseReason::ClosedByBackend);
        }
        if connection.is_past_keep_alive_deadline() {
            return Err(CloseReason::KeepAliveTimeout);
        }
        Ok(())
    }

    /// Tells whether the backend may be about to close an open connection. This matters only to a
    /// request that cannot be resent. Without `trust_guess`, only a confirmed limit counts.
    pub fn is_near_idle_limit(&mut self, connection: &Connection, trust_guess: bool) -> bool {
        let limits = self.idle_limits.as_deref_mut();
        let Some(limits) = limits.filter(|it| **it != [IdleLimit::Unknown; 2]) else {
            return false;
        };
        let Idle { time, was_used } = connection.idle().unwrap_or_default();
        let oldest = self
            .idle
            .iter()
            .filter_map(Connection::idle)
            .find(|other| other.was_used == was_used);
        let limit = &mut limits[usize::from(was_used)];
        limit.record_still_open(oldest.map_or(time, |oldest| oldest.time.max(time)));
        limit.is_near(time, trust_guess)
    }

    /// Learns about the backend's idle limit from a connection that the backend has closed.
    pub(super) fn record_idle_close(&mut self, idle: Idle) {
        self.idle_limits.get_or_insert_default()[usize::from(idle.was_used)]
            .record_close(idle.time);
    }

    /// Takes a connection back from a lease, or with `None` counts it as closed. Returns when the
    /// maintenance task has to run: to expire the connection, or to replace it.
    pub(super) fn check_in(
        &mut self,
        connection: Option<Connection>,
        limits: &Limits,
        maintenance: &Waker,
    ) -> Option<Instant> {
        let Some(mut connection) = connection else {
            self.open -= 1;
            return self.next_dial_ahead(limits);
        };
        let mut cx = Context::from_waker(maintenance);
        let reason = if self.open > limits.max {
            CloseReason::OverMax
        } else if limits.requests_left(connection.requests_served) == 0 {
            CloseReason::MaxRequests
        } else if !connection.socket.is_quiet(&mut cx) {
            CloseReason::ClosedByBackend
        } else {
            let expiry = self.expiry(&connection, limits);
            self.idle.push(connection);
            return expiry;
        };
        self.count_closed(reason);
        self.next_dial_ahead(limits)
    }

    pub(super) fn close_oldest_idle(&mut self) {
        if !self.idle.is_empty() {
            self.idle.remove(0);
            self.count_closed(CloseReason::MakingRoom);
        }
    }

    /// Lists since when each idle connection has been idle.
    pub fn idle_times(&self) -> impl Iterator<Item = Instant> {
        let http1 = self.idle.iter().filter_map(|it| it.idle_since);
        http1.chain(self.h2_connections.idle_times())
    }

    /// Closes the connections that have been idle since `time`, or for longer.
    pub fn close_idle_since(&mut self, time: Instant) {
        let is_old = |it: &mut Connection| it.idle_since.is_none_or(|since| since <= time);
        for _ in 0..self.idle.extract_if(.., is_old).count() {
            self.count_closed(CloseReason::Reclaimed);
        }
        self.h2_connections.close_idle_since(time);
    }

    /// Closes the idle connections that are dead, or all of them unless `keep_idle` is set. Also
    /// removes those that have timed out or exceed `max`, and returns these, since another worker
    /// could still use them.
    pub fn sweep_idle(
        &mut self,
        keep_idle: bool,
        limits: &Limits,
        maintenance: &Waker,
    ) -> Vec<Connection> {
        let now = Instant::now();
        let mut surplus = Vec::new();
        for mut connection in std::mem::take(&mut self.idle) {
            let expiry = self.expiry(&connection, limits);
            if let Err(reason) = self.check_idle(&mut connection, false, maintenance) {
                self.count_closed(reason);
            } else if !keep_idle {
                self.count_closed(CloseReason::EndpointUnused);
            } else if self.open > limits.max {
                self.count_closed(CloseReason::OverMax);
                surplus.push(connection);
            } else if expiry.is_some_and(|expiry| now >= expiry) {
                self.count_closed(CloseReason::IdleTimeout);
                surplus.push(connection);
            } else {
                self.idle.push(connection);
            }
        }
        surplus
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    /// Returns when the next idle connection times out.
    pub fn next_expiry(&self, limits: &Limits) -> Option<Instant> {
        self.idle
            .iter()
            .filter_map(|connection| self.expiry(connection, limits))
            .min()
    }

    /// Returns when an idle connection times out. The backend's `Keep-Alive` timeout always
    /// applies, but `idleTimeout` only while more than `min` connections are open.
    fn expiry(&self, connection: &Connection, limits: &Limits) -> Option<Instant> {
        let kept = self.min(limits).max(u32::from(limits.is_early_drain));
        let idle_deadline = match connection.idle_since {
            Some(since) if self.open > kept => Some(since + limits.idle_timeout),
            _ => None,
        };
        let deadlines = [idle_deadline, connection.keep_alive_deadline()];
        deadlines.into_iter().flatten().min()
    }

    fn count_closed(&mut self, reason: CloseReason) {
        self.open -= 1;
        let backend = self.config.target.address;
        debug!(%backend, ?reason, open = self.open, "removing an idle connection from the pool");
    }
}
