//! Persistent connections to backends. A worker has one pool for each UpstreamPool, shared by all
//! its threads.
//!
//! A request leases a connection and uses it in its own task, so no other task stands between
//! client and backend. Only a connection that several requests use at once, by pipelining or by
//! HTTP/2, has a task of its own.
//!
//! Start at [`Pool::lease`]. `balance` chooses the endpoint, `endpoint` finds a connection, and
//! `queue` holds the requests that have to wait. Dropping the [`Lease`] returns everything to the
//! pool. Whatever happens between requests is in `maintenance`.

mod access;
mod balance;
mod connection;
mod endpoint;
mod h2_connections;
mod h2_driver;
mod h2_handle;
mod h2_snapshot;
mod holds;
mod idle_transfer;
mod lease;
mod limits;
mod maintenance;
mod options;
mod pipelines;
mod queue;
mod reclaim;
mod registry;
mod resolver;
mod schedule;
mod snapshot;
mod state;
mod target;
#[cfg(test)]
mod tests;
mod tier;
mod transport;
mod turns;
mod usage;

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use rota_protocol::config;
use rota_protocol::inspect::PoolStats;

pub use self::access::{Access, Admission, NewPipeline};
pub use self::connection::{Connection, Idle, verifies_backends};
pub use self::h2_connections::H2Connection;
pub use self::h2_driver::{H2Driver, H2Socket};
pub use self::h2_handle::H2Handle;
pub use self::h2_snapshot::{FrozenH2, H2Snapshot, RestoredH2};
use self::idle_transfer::IdleTransfer;
pub use self::idle_transfer::{DrainStage, IdleConnection, IdleSender};
pub use self::lease::{Lease, Outcome, Renewal};
pub use self::limits::WorkerSlot;
use self::limits::{Expected, Limits};
pub use self::options::LeaseOptions;
pub use self::pipelines::{
    PipelineEnd, PipelineError, PipelineReceiver, PipelineSlot, PipelinedRequest, Takeover,
};
use self::queue::Decision;
pub use self::queue::{LeaseError, WaiterId};
use self::reclaim::Registration;
pub use self::reclaim::make_room;
pub use self::registry::Registry;
pub use self::resolver::{EndpointConfig, EndpointResolver, EndpointStatus};
pub use self::snapshot::ConnectionSnapshot;
use self::state::State;
pub use self::target::Target;
pub use self::transport::DialError;
use crate::ipc::BackendInfo;
use crate::net::socket::Socket;
use crate::telemetry::metrics::Metrics;

/// A pool with the settings of one config. When the settings change, a new `Pool` takes over the
/// endpoints, connections and queue.
pub struct Pool {
    /// Without the backends, so that pools which differ only in those can share it.
    pub settings: Arc<config::Pool>,
    backends: Vec<config::Backend>,
    shared: Arc<Shared>,
}

/// The part of a pool that outlives config changes. Every lease holds a reference to it.
struct Shared {
    name: Arc<str>,
    state: Mutex<State>,
    _registration: Registration,
}

/// Shares one copy of equal settings between pools that are created one after another. In a large
/// config, most pools differ only in their backends.
fn intern(settings: config::Pool) -> Arc<config::Pool> {
    static LAST: Mutex<Weak<config::Pool>> = Mutex::new(Weak::new());
    let mut last = LAST.lock();
    let shared = last.upgrade().filter(|it| **it == settings);
    let shared = shared.unwrap_or_else(|| Arc::new(settings));
    *last = Arc::downgrade(&shared);
    shared
}

/// Configuration.
impl Pool {
    /// Creates a pool that takes over from `previous`, or else has no endpoints yet. The limits in
    /// `settings` apply from the next call of [`set_endpoints`](Self::set_endpoints).
    pub fn new(name: &str, mut settings: config::Pool, previous: Option<&Pool>) -> Self {
        let shared = match previous {
            Some(previous) => previous.shared.clone(),
            None => Shared::start(name, Limits::new(&settings, WorkerSlot::default())),
        };
        let backends = std::mem::take(&mut settings.backends);
        Self {
            settings: intern(settings),
            backends,
            shared,
        }
    }

    /// Returns the settings with the backends, as the config has them.
    fn to_config(&self) -> config::Pool {
        config::Pool {
            backends: self.backends.clone(),
            ..config::Pool::clone(&self.settings)
        }
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Replaces the endpoints. Endpoints that stay keep their connections. `None` means that the
    /// endpoints are not known yet, and makes requests wait for them.
    pub fn set_endpoints(&self, endpoints: Option<Vec<EndpointConfig>>, slot: WorkerSlot) {
        let limits = Limits::new(&self.settings, slot);
        self.shared.state.lock().configure(endpoints, limits);
    }

    /// Applies the result of one endpoint's health check.
    fn set_health(&self, target_id: &str, is_healthy: bool) {
        self.shared.state.lock().set_health(target_id, is_healthy);
    }

    /// Marks a pool that has left the config. It still serves requests that reach it, but keeps no
    /// idle connections.
    pub fn retire(&self) {
        self.shared.state.lock().retire();
    }

    /// Starts to dial the missing `min` connections. Returns whether any such dial is in progress.
    fn dial_ahead(&self) -> bool {
        self.shared.maintain();
        self.shared.state.lock().is_dialling_ahead()
    }
}

/// Requests.
impl Pool {
    /// Asks for permission to send one request. Queues the request if no endpoint has room.
    pub fn lease(&self, options: &LeaseOptions) -> Result<Admission, LeaseError> {
        let mut state = self.shared.state.lock();
        match state.decide_in_turn(options) {
            Decision::Grant(reservation) => {
                drop(state);
                Ok(Admission::Granted(Access::new(self, reservation)))
            }
            Decision::Wait(queue) => state.enqueue(options, queue).map(Admission::Queued),
            Decision::Refuse(error) => Err(error),
        }
    }

    /// Polls a queued request. Once this is ready, `id` must not be used again.
    pub fn poll_waiter(&self, cx: &mut Context, id: WaiterId) -> Poll<Result<Access, LeaseError>> {
        let polled = self.shared.state.lock().poll_waiter(cx, id);
        polled.map_ok(|reservation| Access::new(self, reservation))
    }

    /// Makes room for a queued request, if another client holds more than its share of the pool.
    pub fn claim_share(&self, id: WaiterId) {
        self.shared.state.lock().claim_share(id);
    }

    /// Takes a request out of the queue. Returns what it has been granted since it was last polled.
    pub fn cancel_waiter(&self, id: WaiterId) -> Option<Access> {
        let reservation = self.shared.state.lock().cancel_waiter(id)?;
        Some(Access::new(self, reservation))
    }

    /// Returns the endpoints that a request could go to, the preferred ones first.
    pub fn usable_targets(&self) -> Vec<Arc<Target>> {
        self.shared.state.lock().usable_targets().cloned().collect()
    }

    /// Returns the one of the [`usable_targets`](Self::usable_targets) that has this id.
    pub fn usable_target(&self, id: &str) -> Option<Arc<Target>> {
        let state = self.shared.state.lock();
        let mut usable = state.usable_targets();
        usable.find(|target| target.id == id).cloned()
    }

    /// Tells whether the pool has a usable endpoint that is not among `targets`.
    pub fn has_other_than(&self, targets: &[Arc<Target>]) -> bool {
        let state = self.shared.state.lock();
        let mut usable = state.usable_targets();
        usable.any(|target| !targets.contains(target))
    }
}

/// Statistics.
impl Pool {
    /// Tells whether a request or a client holds a connection, or is dialling one.
    pub fn is_in_use(&self) -> bool {
        self.shared.state.lock().is_in_use()
    }

    pub fn usage(&self) -> PoolStats {
        self.shared.state.lock().stats()
    }

    /// Adds what has been counted since the last call to `metrics`. Returns why no backend could be
    /// reached in that time, if every attempt has failed.
    pub fn collect(&self, metrics: &mut Metrics) -> Option<String> {
        let increments = self.shared.state.lock().counters.take_increments();
        increments.add_to(metrics, self.name());
        increments.unreachable
    }
}

/// Connections that move between workers.
impl Pool {
    /// Creates a stand-in for a pool that has left the config while a request was using it.
    pub fn retired(name: &str, settings: config::Pool) -> Arc<Self> {
        let pool = Self::new(name, settings, None);
        pool.set_endpoints(Some(Vec::new()), WorkerSlot::default());
        pool.retire();
        Arc::new(pool)
    }

    /// Leases a connection that another worker has opened, to the client that has moved with it. If
    /// no endpoint has that address and those settings, the connection gets no further request.
    pub fn adopt(&self, info: &BackendInfo) -> Lease {
        let mut state = self.shared.state.lock();
        let (key, kind) = state.adopt(info);
        let target = state.endpoints[key].config.target.clone();
        Lease::new(&self.shared, key, target, kind)
    }

    /// Takes over an idle connection from another worker, unless the backend has closed it.
    pub fn add_idle_connection(&self, info: &BackendInfo, socket: Socket) {
        if socket.is_tls() || socket.is_quiet_right_now() {
            self.adopt(info)
                .return_unused(Connection::restore(info, socket));
        }
    }

    /// Tells whether an HTTP/2 connection is on its way to another worker.
    pub fn has_paused_connection(&self) -> bool {
        let state = self.shared.state.lock();
        let mut endpoints = state.endpoints.iter();
        endpoints.any(|(_, endpoint)| endpoint.h2_connections.has_paused())
    }

    /// Sets whether the previous worker is about to send its idle connections. Meanwhile the pool
    /// acts as if its `min` connections were open: it dials none ahead, and if `min` equals `max`,
    /// requests wait for the transfer.
    fn set_expects_transfer(&self, expects_transfer: bool) {
        let mut state = self.shared.state.lock();
        state.expect(if expects_transfer {
            Expected::Min
        } else {
            Expected::None
        });
    }

    /// Notes that a request has come from another worker's queue. If the previous worker is still
    /// sending its connections, they fill `max`, and so the pool dials none until it has sent them.
    pub fn note_queued_request(&self) {
        let mut state = self.shared.state.lock();
        if state.expected == Expected::Min {
            state.expect(Expected::Max);
        }
    }

    /// Starts to send idle connections to the next worker.
    fn start_idle_transfer(&self, transfer: &IdleTransfer) {
        self.shared.state.lock().start_idle_transfer(transfer);
        self.shared.maintain();
    }
}
