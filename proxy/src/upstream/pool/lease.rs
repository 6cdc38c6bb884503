//! A lease is a share of a pool's capacity: a request, a connection, or both. Dropping the lease
//! undoes its counts in the pool, however its holder ends.
//!
//! A connection must be dropped before its lease. Otherwise another thread could dial the next
//! connection while this one is still open, and exceed `max`.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::h2_connections::H2Connections;
use super::holds::Hold;
use super::{
    Connection, DialError, EndpointStatus, H2Connection, H2Driver, H2Handle, H2Socket, Idle,
    LeaseOptions, Pool, Shared, Target,
};
use crate::ipc::BackendInfo;

/// How a request has ended, as far as that shows the health of its endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub enum Outcome {
    #[default]
    Unknown,
    /// The request goes on in another worker.
    Moved,
    Responded,
    Failed,
    /// The client gave up after waiting this long for the response's head.
    Abandoned(Duration),
    /// The request has been waiting for the response's head since this time. A lease ends with this
    /// outcome if its request is cancelled, as when an HTTP/2 client closes its connection.
    Awaited(Instant),
    /// The backend closed a connection that had been idle. That is routine, and not a failure.
    ClosedAfter(Idle),
}

/// Whether a `PerClient` connection can take its client's next request.
pub enum Renewal {
    Granted,
    /// The connection is usable, but the request is pinned to another endpoint.
    OtherEndpoint,
    /// The connection must be closed.
    Ended,
}

/// What a lease counts as in its endpoint.
#[derive(Clone, Copy)]
pub enum LeaseKind {
    /// A request, and a connection for it alone.
    Exclusive,
    /// A request whose connection was opened by the worker of this other slot. The connection does
    /// not count towards `max` here.
    FromOtherSlot(u32),
    /// A request in the pipeline with this id.
    PipelineSlot(u64),
    /// The connection of the pipeline with this id.
    PipelineConnection(u64),
    /// A request on the HTTP/2 connection with this id.
    H2BackendStream(u64),
    /// The HTTP/2 connection with this id.
    H2Connection(u64),
    /// A connection that the maintenance task is dialling.
    DialAhead,
}

pub struct Lease {
    pub target: Arc<Target>,
    /// The pool records this when the lease is dropped or renewed.
    pub outcome: Outcome,
    pub(super) pool: Arc<Shared>,
    /// The key of the endpoint.
    pub(super) key: usize,
    pub(super) kind: LeaseKind,
    pub(super) hold: Hold,
    /// The connection that goes back to the pool when the lease is dropped.
    returned: Option<Connection>,
}

impl Lease {
    pub(super) fn new(
        pool: &Arc<Shared>,
        key: usize,
        target: Arc<Target>,
        kind: LeaseKind,
    ) -> Self {
        Self {
            target,
            outcome: Outcome::Unknown,
            pool: pool.clone(),
            key,
            kind,
            hold: Hold::None,
            returned: None,
        }
    }

    pub fn pool_name(&self) -> &str {
        &self.pool.name
    }

    pub fn is_from(&self, pool: &Pool) -> bool {
        Arc::ptr_eq(&self.pool, &pool.shared)
    }

    /// Describes this lease's connection for another worker.
    pub fn describe(&self, connection: &Connection) -> BackendInfo {
        let home_slot = match self.kind {
            LeaseKind::FromOtherSlot(slot) => slot,
            _ => self.pool.state.lock().limits.slot,
        };
        connection.describe(&self.pool.name, &self.target, home_slot)
    }

    /// Counts a connection that has been opened for this lease, or the failure to open it.
    pub fn record_dial<T>(&mut self, dialled: Result<T, DialError>) -> Result<T, DialError> {
        match &dialled {
            Ok(_) => self.pool.state.lock().counters.opened += 1,
            Err(DialError::Exhausted(_)) => self.outcome = Outcome::Unknown,
            Err(error) => {
                self.outcome = Outcome::Failed;
                let failure = (self.target.address.port(), error.clone());
                self.pool.state.lock().counters.failed_dial = Some(failure);
            }
        }
        dialled
    }

    /// Adds a new HTTP/2 connection to the pool, and starts its task. If this is a request's lease,
    /// it becomes the lease of the connection's first stream, and the connection is returned.
    pub fn add_h2_connection(
        &mut self,
        (connection, socket): (H2Connection, H2Socket),
    ) -> Option<H2Handle> {
        let id = connection.handle.id();
        let max_streams = connection.max_streams;
        let mut guard = self.pool.state.lock();
        let state = &mut *guard;
        let endpoint = &mut state.endpoints[self.key];
        let is_for_request = matches!(self.kind, LeaseKind::Exclusive);
        let stream = endpoint
            .h2_connections
            .add(connection, is_for_request, &state.limits);
        match &stream {
            Some((id, _)) => self.kind = LeaseKind::H2BackendStream(*id),
            // Both this lease and the task's count a connection, until this one is dropped.
            None => endpoint.open += 1,
        }
        state.dispatch(self.key);
        drop(guard);

        let kind = LeaseKind::H2Connection(id);
        let lease = Self::new(&self.pool, self.key, self.target.clone(), kind);
        H2Driver::spawn(socket, lease, Some(max_streams));
        stream.map(|(_, handle)| handle)
    }

    pub fn tunnel_timeout(&self) -> Option<Duration> {
        self.pool.state.lock().limits.tunnel_timeout
    }

    /// Pings the backend on this stream's HTTP/2 connection, which is closed if no reply comes.
    pub fn check_connection(&self) {
        if let LeaseKind::H2BackendStream(id) = self.kind {
            self.update_h2_connections(|connections| connections.check(id));
        }
    }

    /// Changes the endpoint's HTTP/2 connections, and serves the queued requests that then fit.
    pub(super) fn update_h2_connections(&self, change: impl FnOnce(&mut H2Connections)) {
        let mut state = self.pool.state.lock();
        change(&mut state.endpoints[self.key].h2_connections);
        state.dispatch(self.key);
    }

    /// Serves the requests that have waited for this lease's HTTP/2 connection, which was paused.
    pub(super) fn note_resumed(&self) {
        let mut state = self.pool.state.lock();
        state.dispatch(self.key);
        state.schedule.waker(self.key).wake_by_ref();
    }

    /// Ends the lease, and keeps `connection` for another request.
    pub fn give_back(self, mut connection: Connection) {
        connection.mark_idle();
        self.return_unused(connection);
    }

    /// Like [`Self::give_back`], but the connection's idle time keeps running.
    pub fn return_unused(mut self, connection: Connection) {
        self.returned = Some(connection);
    }

    /// Decides whether a `PerClient` connection can take its client's next request. With
    /// `outlives_endpoint`, the connection stays usable after its address has left the pool.
    pub fn renew(
        &mut self,
        connection: &mut Connection,
        options: &LeaseOptions,
        outlives_endpoint: bool,
    ) -> Renewal {
        let state = &mut *self.pool.state.lock();
        state.record_outcome(self.key, std::mem::take(&mut self.outcome));
        let is_removed = state.endpoints[self.key].config.status == EndpointStatus::Removed;
        let takes_requests = state.is_preferred(self.key) || (outlives_endpoint && is_removed);
        let is_pinned_elsewhere = options.is_pinned()
            && state
                .balancer
                .choose(&state.endpoints, state.limits.algorithm, options)
                .is_some_and(|choice| choice.best != self.key);

        let endpoint = &mut state.endpoints[self.key];
        let ask_kernel = !options.is_repeatable;
        let is_usable = takes_requests
            && state.limits.requests_left(connection.requests_served) > 0
            && endpoint
                .check_idle(connection, ask_kernel, Waker::noop())
                .is_ok();
        if !is_usable {
            return Renewal::Ended;
        }
        if is_pinned_elsewhere {
            return Renewal::OtherEndpoint;
        }
        if !options.is_repeatable && endpoint.is_near_idle_limit(connection, false) {
            return Renewal::Ended;
        }
        state.counters.count_attempt(options, true);
        Renewal::Granted
    }

    /// Closes this lease's pipeline, or its stream's HTTP/2 connection, to new requests.
    pub fn close_to_new_requests(&self) {
        match self.kind {
            LeaseKind::PipelineConnection(id) => {
                self.pool.state.lock().endpoints[self.key].close_pipeline(id);
            }
            LeaseKind::H2BackendStream(id) => {
                self.update_h2_connections(|connections| connections.set_capacity(id, None));
            }
            _ => {}
        }
    }

    /// Returns how long the next request that could use this lease's endpoint has been queued.
    pub fn longest_wait(&self) -> Duration {
        self.pool.state.lock().longest_wait(self.key)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        let is_ejected = state.record_outcome(self.key, self.outcome);
        if let (Outcome::Moved, LeaseKind::Exclusive) = (self.outcome, self.kind)
            && state.limits.is_early_drain
            && !matches!(self.hold, Hold::Uncounted)
        {
            state.endpoints[self.key].moved += 1;
        }
        state.end_hold(self.key, std::mem::take(&mut self.hold));
        state.release(self.key, self.kind, self.returned.take());
        if is_ejected {
            let failures = state.limits.max_failures;
            let duration = state.limits.ejection_duration;
            drop(state);
            warn!(
                pool = &*self.pool.name,
                backend = %self.target.address,
                "ejected for {duration:?} after {failures} failures in a row"
            );
        }
    }
}
