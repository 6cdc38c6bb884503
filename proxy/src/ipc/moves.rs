//! How a worker describes a connection that it passes to another worker.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Packet;

/// A client connection that one worker offers to another.
///
/// The descriptors that come with it are, in order: the client's socket, the tunnel's backend
/// socket if there is a tunnel, and one socket for each of `per_client_backends`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveOffer {
    /// Matches the decision to this offer.
    pub id: usize,
    /// The port of the listener that accepted the client.
    pub port: u16,
    /// Set if that is a Gateway's. The receiver's config has to agree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_port: Option<String>,
    pub client: SocketAddr,
    pub stage: Stage,
    /// The bytes of the client's next request that have been read already.
    pub input: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<TunnelState>,
    /// The backend connections that only this client uses.
    #[serde(rename = "own", default, skip_serializing_if = "Vec::is_empty")]
    pub per_client_backends: Vec<BackendInfo>,
    /// Whether the only descriptor is a socket over which the sender passes a snapshot of any
    /// number of clients. The fields above then describe none of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transfer: bool,
    /// Fields that a newer worker added. The supervisor relays them, and a worker that does not
    /// know them declines the offer.
    #[serde(flatten)]
    pub unknown_fields: Map<String, Value>,
}

impl MoveOffer {
    pub fn of_transfer(id: usize) -> Self {
        Self {
            id,
            port: 0,
            gateway_port: None,
            client: ([0, 0, 0, 0], 0).into(),
            stage: Stage::Open,
            input: Vec::new(),
            tunnel: None,
            per_client_backends: Vec::new(),
            transfer: true,
            unknown_fields: Map::new(),
        }
    }

    /// Encodes the offer as the message `wrap`. If a large offer loses its memory file on the way,
    /// its id still arrives with an unknown field, so the receiver declines it.
    pub fn pack<M: Serialize>(
        self,
        wrap: fn(Self) -> M,
        sockets: Vec<OwnedFd>,
    ) -> io::Result<Packet> {
        let fallback = Self {
            gateway_port: None,
            input: Vec::new(),
            tunnel: None,
            per_client_backends: Vec::new(),
            unknown_fields: Map::from_iter([("isLost".into(), true.into())]),
            ..self
        };
        let sockets = sockets.into_iter().map(Arc::new).collect();
        Packet::new(&wrap(self), sockets)?.with_fallback(&wrap(fallback))
    }
}

/// How far the set-up of a client connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Accepted,
    /// The PROXY protocol header has been read, if the listener expects one.
    #[serde(rename = "Greeted")]
    ProxyHeaderDone,
    /// The TLS handshake is complete too, if the listener has TLS.
    Open,
}

/// The backend side of a WebSocket or CONNECT tunnel.
#[derive(Debug, Serialize, Deserialize)]
pub struct TunnelState {
    /// `None` if no pool of a 0.1.0 worker counts the backend connection.
    #[serde(rename = "deed")]
    pub backend: Option<BackendInfo>,
    /// The bytes still to be written: first those for the backend, then those for the client.
    pub unsent: [Vec<u8>; 2],
}

/// What a worker needs to put another worker's backend connection into its own pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendInfo {
    pub pool: String,
    /// The id of the pool's target: its address, and digests of any headers that it sets and of
    /// any settings for TLS or HTTP/2.
    #[serde(rename = "target")]
    pub target_id: String,
    pub address: SocketAddr,
    /// The slot whose share of `connections.max` the connection was opened under.
    #[serde(rename = "home")]
    pub home_slot: u32,
    #[serde(rename = "served")]
    pub requests_served: u32,
    /// How long the connection has been idle.
    pub idle: Duration,
    /// How long the connection may stay idle, according to the backend's `Keep-Alive` header.
    #[serde(rename = "announced")]
    pub keep_alive_timeout: Option<Duration>,
}

impl BackendInfo {
    /// In `target_id`, this comes before the digest of the settings for TLS or HTTP/2.
    pub const TRANSPORT_MARK: char = '~';

    pub fn is_cleartext_http1(&self) -> bool {
        !self.target_id.contains(Self::TRANSPORT_MARK)
    }

    /// Describes a connection that no pool counts.
    pub fn without_pool() -> Self {
        let address = SocketAddr::from(([0, 0, 0, 0], 0));
        Self {
            pool: String::new(),
            target_id: address.to_string(),
            address,
            home_slot: 0,
            requests_served: 0,
            idle: Duration::ZERO,
            keep_alive_timeout: None,
        }
    }
}
