//! One port of a worker, as its connections see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::Site;
use crate::metrics::ListenerMetrics;

pub struct Listener {
    pub port: u16,
    pub site: ArcSwap<Site>,
    pub metrics: ListenerMetrics,
    drain: AtomicU8,
    drain_changed: Notify,
}

/// What happens to the connections of a port that no longer accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// Each moves to another worker, as soon as it is between two requests. One that cannot is told to close.
    HandOver = 1,
    /// Each is told to close with its next answer. This can follow a `HandOver`, and is final.
    Close = 2,
}

impl Listener {
    pub fn new(port: u16, site: Arc<Site>) -> Self {
        let (site, metrics) = (ArcSwap::new(site), ListenerMetrics::default());
        Self { port, site, metrics, drain: AtomicU8::new(0), drain_changed: Notify::new() }
    }

    pub fn drain(&self) -> Option<Drain> {
        [None, Some(Drain::HandOver), Some(Drain::Close)][usize::from(self.drain.load(Ordering::Acquire))]
    }

    pub fn set_drain(&self, how: Drain) {
        self.drain.fetch_max(how as u8, Ordering::Release);
        self.drain_changed.notify_waiters();
    }

    /// Ready at the next [`Self::set_drain`] after this call.
    pub fn drain_changed(&self) -> Notified<'_> {
        self.drain_changed.notified()
    }
}
