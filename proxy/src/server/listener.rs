//! One port of a worker, as its connections see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::budget::Budget;
use crate::exchange::ListenerConfig;
use crate::telemetry::metrics::ListenerMetrics;

pub struct Listener {
    pub port: u16,
    pub config: ArcSwap<ListenerConfig>,
    pub metrics: ListenerMetrics,
    pub budget: Arc<Budget>,
    /// The current [`ListenerState`].
    state: AtomicU32,
    state_changed: Notify,
}

/// What happens to the connections of a listener that no longer accepts. A later one of these can
/// follow an earlier one, and never the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// Each connection moves to another worker.
    Move = 0b001,
    /// Some connections may never be able to move. Those with TLS or HTTP/2 are closed after their
    /// next response, unless they move first.
    MoveOrClose = 0b011,
    /// Each connection is closed after its next response.
    Close = 0b111,
}

/// What a listener asks of its connections, in one number that is cheap to compare: a [`Drain`] in
/// the three lowest bits, then [`ENDING`], and above that a count of the calls to rebalance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ListenerState(u32);

const DRAIN_BITS: u32 = 0b111;
/// The worker is about to end, and its connections with it.
const ENDING: u32 = 0b1000;

impl ListenerState {
    pub fn is_ending(self) -> bool {
        self.0 & ENDING != 0
    }

    pub fn drain(self) -> Option<Drain> {
        match self.0 & DRAIN_BITS {
            0 => None,
            0b001 => Some(Drain::Move),
            0b011 => Some(Drain::MoveOrClose),
            _ => Some(Drain::Close),
        }
    }
}

impl Listener {
    pub fn new(port: u16, config: Arc<ListenerConfig>, budget: Arc<Budget>) -> Self {
        Self {
            port,
            config: ArcSwap::new(config),
            metrics: ListenerMetrics::default(),
            budget,
            state: AtomicU32::new(0),
            state_changed: Notify::new(),
        }
    }

    pub fn state(&self) -> ListenerState {
        ListenerState(self.state.load(Ordering::Acquire))
    }

    /// Ready at the first change of the state after this call.
    pub fn state_changed(&self) -> Notified<'_> {
        self.state_changed.notified()
    }

    pub fn set_drain(&self, drain: Drain) {
        self.state.fetch_or(drain as u32, Ordering::Release);
        self.state_changed.notify_waiters();
    }

    /// Asks the clients of WebSockets to close them.
    pub fn set_ending(&self) {
        self.state.fetch_or(ENDING, Ordering::Release);
        self.state_changed.notify_waiters();
    }

    /// Makes each connection check whether it should move, although the listener goes on.
    pub fn rebalance(&self) {
        self.state.fetch_add(ENDING << 1, Ordering::Release);
        self.state_changed.notify_waiters();
    }
}
