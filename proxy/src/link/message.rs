//! What the supervisor and a worker say to each other. They may be of different releases, so these only ever grow.

use std::borrow::Cow;
use std::net::SocketAddr;

use rota_protocol::control::{EndpointChange, Published};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::metrics::Counts;
use crate::pool::Findings;
use crate::tls::TicketKey;

/// From the supervisor to a worker.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Order<'a> {
    /// The first message, with the board's memory. The worker is pinned by now, so the threads that it starts are too.
    Start {
        slot: u32,
        threads: u32,
        row: u32,
    },
    TicketKeys(Vec<TicketKey>),
    /// With the listening socket of each of `ports`, in that order.
    Configure {
        published: Cow<'a, Published>,
        findings: Cow<'a, Findings>,
        ports: Vec<u16>,
    },
    ChangeEndpoints(Cow<'a, EndpointChange>),
    Findings(Cow<'a, Findings>),
    /// With the client's socket.
    Adopt(Connection),
    /// Stop accepting, and exit when no client is left. Clients are handed over if others will go on serving.
    Drain {
        hand_over: bool,
    },
}

/// From a worker to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Report {
    /// It serves this config. The first such report says that it is ready.
    Configured { revision: String },
    /// It cannot serve the latest config, and keeps the one before, if it has one.
    Refused { reason: String },
    /// What it has counted since it last said so.
    Counts(Counts),
    /// With the client's socket.
    HandOver(Connection),
}

/// A client's connection between two requests, on its way to another worker.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    /// The listener that accepted it.
    pub port: u16,
    pub client: SocketAddr,
    pub stage: Stage,
    /// What has been read of its next request.
    pub input: Vec<u8>,
    /// What a newer worker has to say about it. The supervisor passes that on.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Accepted,
    /// It is past any PROXY header.
    Greeted,
    /// It is past any TLS handshake.
    Open,
}
