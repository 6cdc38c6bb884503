//! One host and port that clients have asked for: its pool, and the state of its DNS lookup.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rota_protocol::config::{self, Address, Forward};
use rota_protocol::units::Count;
use tokio::sync::watch;
use tokio::time::Instant;

use super::EgressError;
use crate::upstream::pool::{EndpointConfig, EndpointStatus, Pool, Target, WorkerSlot};

/// How long after their expiry the addresses may still be used, while a new lookup runs.
pub const MAX_STALENESS: Duration = Duration::from_secs(60);

pub struct Destination {
    pub pool: Arc<Pool>,
    /// The result of the last lookup, or `None` while requests must wait for the next.
    result: watch::Sender<Option<Result<(), EgressError>>>,
    /// When the next lookup is due, or `None` while one is running.
    expiry: Mutex<Option<Instant>>,
}

impl Destination {
    /// Creates a destination with an empty pool, whose first lookup is due immediately.
    pub fn new(address: &Address, rules: &Forward) -> Self {
        let mut settings = config::Pool::default();
        settings.connections.max = Some(Count::new(1_000_000));
        settings.connections.reuse = rules.reuse;
        Self {
            pool: Arc::new(Pool::new(&address.to_string(), settings, None)),
            result: watch::Sender::new(None),
            expiry: Mutex::new(Some(Instant::now())),
        }
    }

    /// Returns whether the addresses expired too long ago to be used.
    pub fn is_stale(&self) -> bool {
        self.expiry
            .lock()
            .is_some_and(|expiry| expiry.elapsed() > MAX_STALENESS)
    }

    /// Returns whether requests can use the pool without waiting for a lookup.
    pub fn has_addresses(&self) -> bool {
        matches!(*self.result.borrow(), Some(Ok(())))
    }

    /// Returns whether a lookup is due and none is running. If so, the caller must run one, and
    /// then call [`finish_lookup`](Self::finish_lookup).
    pub fn try_start_lookup(&self) -> bool {
        let mut expiry = self.expiry.lock();
        expiry.take_if(|expiry| Instant::now() >= *expiry).is_some()
    }

    /// Makes requests wait for the running lookup instead of using the result of the last.
    pub fn discard_result(&self) {
        self.result.send_replace(None);
    }

    /// Replaces the pool's endpoints.
    pub fn set_addresses(&self, addresses: Vec<SocketAddr>) {
        let endpoint =
            |address| EndpointConfig::new(Target::plain(address), 1, EndpointStatus::Ready);
        let endpoints = addresses.into_iter().map(endpoint).collect();
        self.pool
            .set_endpoints(Some(endpoints), WorkerSlot::default());
    }

    /// Wakes the waiting requests with `result`, which stays valid until `expiry`.
    pub fn finish_lookup(&self, result: Result<(), EgressError>, expiry: Instant) {
        self.result.send_replace(Some(result));
        *self.expiry.lock() = Some(expiry);
    }

    pub async fn wait_until_resolved(&self) -> Result<(), EgressError> {
        let mut receiver = self.result.subscribe();
        let result = receiver.wait_for(Option::is_some).await;
        match result.as_deref() {
            Ok(Some(result)) => result.clone(),
            Ok(None) | Err(_) => Err(EgressError::NoAddress),
        }
    }
}
