//! Moves connections from a pool to the same pool in another worker.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::debug;

use super::endpoint::Endpoint;
use super::lease::LeaseKind;
use super::limits::Expected;
use super::state::State;
use super::{Connection, EndpointConfig, EndpointStatus, FrozenH2, Target};
use crate::ipc::BackendInfo;
use crate::net::socket::Socket;

/// Where a draining worker's pools send their idle connections.
pub type IdleSender = mpsc::UnboundedSender<IdleConnection>;

pub enum IdleConnection {
    Http1(BackendInfo, Connection),
    Http2(FrozenH2),
}

/// How far a worker's drain has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DrainStage {
    /// The worker is about to serve its last requests, and keeps one connection to each endpoint
    /// for them. The connections that it has transferred still count towards its `max`.
    Early,
    /// Some clients have stayed, and the worker dials whatever they need.
    Late,
    /// The worker is about to exit.
    Last,
}

impl DrainStage {
    /// Returns how long a connection stays idle before it is transferred.
    pub(super) fn idle_timeout(self) -> Duration {
        match self {
            Self::Early => Duration::from_millis(20),
            Self::Late => Duration::from_secs(1),
            Self::Last => Duration::ZERO,
        }
    }
}

#[derive(Clone)]
pub struct IdleTransfer {
    pub sender: IdleSender,
    pub stage: DrainStage,
}

impl Target {
    /// Describes a new connection to this target for another worker.
    pub(super) fn describe(&self, pool: &str, home_slot: u32) -> BackendInfo {
        BackendInfo {
            pool: pool.into(),
            target_id: self.transfer_id(),
            address: self.address,
            home_slot,
            requests_served: 0,
            idle: Duration::ZERO,
            keep_alive_timeout: None,
        }
    }
}

impl Connection {
    /// Describes the connection for another worker.
    pub(super) fn describe(&self, pool: &str, target: &Target, home_slot: u32) -> BackendInfo {
        BackendInfo {
            requests_served: self.requests_served,
            idle: self.idle().unwrap_or_default().time,
            keep_alive_timeout: self.keep_alive_timeout,
            ..target.describe(pool, home_slot)
        }
    }

    /// Rebuilds a connection that another worker has described.
    pub fn restore(info: &BackendInfo, socket: Socket) -> Self {
        Self {
            socket,
            requests_served: info.requests_served,
            idle_since: Instant::now().checked_sub(info.idle),
            keep_alive_timeout: info.keep_alive_timeout,
        }
    }
}

/// The sending worker.
impl State {
    pub fn start_idle_transfer(&mut self, transfer: &IdleTransfer) {
        self.idle_transfer = Some(transfer.clone());
        self.update_limits();
        self.requeue();
        // The task sleeps until a deadline that it worked out from the previous idle timeout.
        self.maintenance.wake_by_ref();
    }

    /// Disposes of a usable connection that has been removed from an endpoint. A draining worker
    /// transfers it.
    pub fn transfer_or_close(&mut self, key: usize, connection: Connection) {
        let Some(transfer) = &self.idle_transfer else {
            return;
        };
        let endpoint = &mut self.endpoints[key];
        endpoint.transferred += 1;
        let info = connection.describe(&self.name, &endpoint.config.target, self.limits.slot);
        debug!(pool = &*self.name, backend = %info.address, "transferring an idle connection");
        // If the receiver is gone, the connection is closed.
        let _ = transfer
            .sender
            .send(IdleConnection::Http1(info, connection));
    }
}

/// The receiving worker.
impl State {
    pub fn expect(&mut self, expected: Expected) {
        self.expected = expected;
        self.update_limits();
        self.rebalance();
    }

    /// Counts a connection from another worker as leased. Returns the key of its endpoint and the
    /// kind of its lease.
    pub fn adopt(&mut self, info: &BackendInfo) -> (usize, LeaseKind) {
        let key = self.endpoint_for_transfer(info);
        let endpoint = &mut self.endpoints[key];
        endpoint.active += 1;
        // Another slot's connections are not charged to this slot's share of `max`, or they could
        // leave no room for its requests.
        if info.home_slot != self.limits.slot {
            return (key, LeaseKind::FromOtherSlot(info.home_slot));
        }
        endpoint.open += 1;
        (key, LeaseKind::Exclusive)
    }

    /// Finds the endpoint that a connection was opened for, or adds one that has left the pool.
    pub fn endpoint_for_transfer(&mut self, info: &BackendInfo) -> usize {
        let known = self.endpoints.iter().find(|(_, endpoint)| {
            let target = &endpoint.config.target;
            target.address == info.address && target.transfer_id() == info.target_id
        });
        if let Some((key, _)) = known {
            return key;
        }
        let backend = info.address;
        debug!(pool = &*self.name, %backend, "no endpoint matches a transferred connection");
        // A forward proxy may not have looked up its destination yet. If the address is among the
        // results, this endpoint comes back into use.
        let config = EndpointConfig::new(Target::unknown(info), 1, EndpointStatus::Removed);
        self.endpoints.insert(Endpoint::new(config))
    }
}
