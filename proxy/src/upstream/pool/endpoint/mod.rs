//! One endpoint of a pool: its connections, and what the pool has learnt about its backend.
//!
//! `permit` finds a connection for a request, and [`Endpoint::release`] takes it back. `idle` keeps
//! the connections between requests, `dial_ahead` keeps `min` of them open, and `ejection` counts
//! failures.

mod dial_ahead;
mod ejection;
mod hang_detector;
mod idle;
mod idle_limit;
mod permit;

use std::collections::VecDeque;
use std::task::Waker;

use tokio::time::Instant;

use self::dial_ahead::Backoff;
use self::hang_detector::HangDetector;
use self::idle_limit::IdleLimit;
pub use self::idle_limit::with_safety_margin;
pub use self::permit::Permit;
use super::h2_connections::H2Connections;
use super::lease::LeaseKind;
use super::limits::Limits;
use super::pipelines::Pipeline;
use super::{Connection, EndpointConfig, EndpointStatus};

pub struct Endpoint {
    pub config: EndpointConfig,
    /// Connections in any state: being dialled, idle, leased, or carrying a pipeline or streams.
    pub open: u32,
    /// Connections that clients hold, and that are left out of `open` meanwhile.
    pub uncounted: u32,
    /// Requests in flight.
    pub active: u32,
    /// How many of `open` the maintenance task is dialling.
    pub dialling_ahead: u32,
    /// How many idle connections have been sent to another worker.
    pub transferred: u32,
    /// How many connections have left a draining worker with their requests.
    pub moved: u32,
    /// The keys of the waiters that want this endpoint and no other.
    pub queue: VecDeque<usize>,
    pub ejected_until: Option<Instant>,
    pub h2_connections: H2Connections,
    /// Idle HTTP/1 connections. The most recently used is last and is taken first, so that surplus
    /// connections reach the idle timeout.
    idle: Vec<Connection>,
    /// The pipelines that are open to new requests.
    pipelines: Vec<Pipeline>,
    consecutive_failures: u32,
    hang_detector: HangDetector,
    /// The backend's idle limit before a connection's first request, and its limit after that.
    idle_limits: Option<Box<[IdleLimit; 2]>>,
    dial_ahead_backoff: Backoff,
}

impl Endpoint {
    pub fn new(config: EndpointConfig) -> Self {
        Self {
            config,
            open: 0,
            uncounted: 0,
            active: 0,
            dialling_ahead: 0,
            transferred: 0,
            moved: 0,
            queue: VecDeque::new(),
            ejected_until: None,
            h2_connections: H2Connections::default(),
            idle: Vec::new(),
            pipelines: Vec::new(),
            consecutive_failures: 0,
            hang_detector: HangDetector::default(),
            idle_limits: None,
            dial_ahead_backoff: Backoff::new(),
        }
    }

    /// Takes the weight and status from a new config for the same target.
    pub fn update(&mut self, config: &EndpointConfig) {
        // An unhealthy endpoint is used again once it passes its health check. That is better proof
        // of recovery than waiting out an ejection.
        if self.config.status == EndpointStatus::Unhealthy {
            self.ejected_until = None;
        }
        self.config.weight = config.weight;
        self.config.status = config.status;
        self.config.status_when_healthy = config.status_when_healthy;
    }

    /// Returns the number of requests that are in flight or queued for this endpoint.
    pub fn load(&self) -> u64 {
        u64::from(self.active) + self.queue.len() as u64
    }

    pub fn idle_connections(&self) -> usize {
        self.idle.len() + self.h2_connections.idle()
    }

    pub fn pipelined_requests(&self) -> u32 {
        self.pipelines
            .iter()
            .map(|pipeline| pipeline.in_flight)
            .sum()
    }

    /// Tells whether the endpoint has left the pool, and no lease refers to it any more.
    pub fn can_be_deleted(&self) -> bool {
        self.config.status == EndpointStatus::Removed && self.open == 0 && self.active == 0
    }

    /// Undoes the counts of a lease, and keeps its connection if that can be reused. Returns when
    /// the maintenance task has to run as a result.
    pub fn release(
        &mut self,
        kind: LeaseKind,
        connection: Option<Connection>,
        limits: &Limits,
        maintenance: &Waker,
    ) -> Option<Instant> {
        match kind {
            LeaseKind::Exclusive => {
                self.active -= 1;
                self.check_in(connection, limits, maintenance)
            }
            // The connection joins this slot's own, if `max` has room for it.
            LeaseKind::FromOtherSlot(_) => {
                self.active -= 1;
                self.open += 1;
                self.check_in(connection, limits, maintenance)
            }
            LeaseKind::PipelineSlot(id) => {
                self.active -= 1;
                self.free_pipeline_slot(id);
                None
            }
            LeaseKind::PipelineConnection(id) => {
                self.close_pipeline(id);
                self.check_in(connection, limits, maintenance)
            }
            LeaseKind::H2BackendStream(id) => {
                self.active -= 1;
                self.h2_connections.end_stream(id, limits)
            }
            LeaseKind::H2Connection(id) => {
                self.h2_connections.remove(id);
                self.check_in(connection, limits, maintenance)
            }
            LeaseKind::DialAhead => {
                self.dialling_ahead -= 1;
                self.check_in(connection, limits, maintenance)
            }
        }
    }

    fn free_pipeline_slot(&mut self, id: u64) {
        if let Some(pipeline) = self.pipelines.iter_mut().find(|pipeline| pipeline.id == id) {
            pipeline.in_flight -= 1;
        }
    }

    /// Closes a pipeline to new requests. Its task ends after the last response.
    pub fn close_pipeline(&mut self, id: u64) {
        self.pipelines.retain(|pipeline| pipeline.id != id);
    }

    pub fn close_pipeline_if_empty(&mut self, id: u64) {
        self.pipelines
            .retain(|pipeline| pipeline.id != id || pipeline.in_flight > 0);
    }
}
