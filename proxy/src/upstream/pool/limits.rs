//! A pool's settings as they apply to one worker.

use std::time::Duration;

use rota_protocol::config::{self, Algorithm};

use crate::os::cpu;

/// A worker's place among the workers of its pod, which divide each limit between them.
#[derive(Clone, Copy, Default)]
pub struct WorkerSlot {
    pub index: u32,
    /// The number of slots. Zero is taken as one.
    pub count: u32,
}

/// How many connections to each endpoint the slot's previous worker is about to send.
#[derive(Clone, Copy, PartialEq)]
pub enum Expected {
    None,
    Min,
    Max,
}

/// A pool's settings, with this worker's share of `min`, `max` and the queue's size.
#[derive(Clone, Copy)]
pub struct Limits {
    pub slot: u32,
    pub algorithm: Algorithm,
    pub min: u32,
    pub max: u32,
    /// Whether the user has set `max`. Only then does it count the connections that clients hold.
    pub is_max_set: bool,
    pub pipeline_depth: u32,
    pub queue_size: usize,
    /// How many consecutive failures eject an endpoint. Zero turns ejection off.
    pub max_failures: u32,
    pub ejection_duration: Duration,
    pub idle_timeout: Duration,
    pub connect_timeout: Duration,
    pub tunnel_timeout: Option<Duration>,
    pub expected: Expected,
    /// Whether this worker is in [`DrainStage::Early`](super::DrainStage::Early).
    pub is_early_drain: bool,
    /// Zero means no limit.
    max_requests: u32,
}

impl Limits {
    pub fn new(pool: &config::Pool, slot: WorkerSlot) -> Self {
        let share = |total| cpu::share(total, slot.index, slot.count.max(1));
        let queue_size = pool.queue.size.get();
        Self {
            slot: slot.index,
            algorithm: pool.load_balancing.algorithm,
            min: share(pool.connections.min.get()),
            max: share(pool.connections.limit()).max(1),
            is_max_set: pool.connections.max.is_some(),
            pipeline_depth: pool.pipelining.depth.get(),
            // Unless the queue is turned off, every worker gets at least one place.
            queue_size: share(queue_size).max(queue_size.min(1)) as usize,
            max_failures: pool.ejection.consecutive_failures.get(),
            ejection_duration: pool.ejection.duration.get(),
            idle_timeout: pool.connections.idle_timeout.get(),
            connect_timeout: pool.timeouts.connect.get(),
            tunnel_timeout: pool.timeouts.tunnel.map(|timeout| timeout.get()),
            expected: Expected::None,
            is_early_drain: false,
            max_requests: pool.connections.max_requests.get(),
        }
    }

    /// Returns how many more requests a connection may carry.
    pub fn requests_left(&self, requests_served: u32) -> u32 {
        if self.max_requests == 0 {
            u32::MAX
        } else {
            self.max_requests.saturating_sub(requests_served)
        }
    }
}
