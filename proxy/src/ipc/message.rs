//! The messages between the supervisor and a worker. Their serialized names never change.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use rota_protocol::config::ConfigPatch;
use rota_protocol::control::{EndpointChange, PublishedConfig};
use rota_protocol::inspect::ExplainRequest;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{BackendInfo, Discovered, HealthChange, MoveOffer};
use crate::telemetry::metrics::Metrics;

/// A message from the supervisor to a worker.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToWorker<'a> {
    /// The first message. Its descriptor is the memory of the shared counters. The worker is
    /// already pinned to its CPUs, so the threads that it starts are too.
    Start {
        slot: u32,
        threads: u32,
        /// Which of the shared counters are this worker's.
        #[serde(rename = "row")]
        counters_index: u32,
    },
    /// The keys for TLS session tickets, newest first.
    TicketKeys(Vec<TicketKey>),
    /// The listening sockets of these ports, if the next [`Self::Configure`] cannot carry them all.
    Sockets(Vec<u16>),
    /// A whole config. Its descriptors are the listening sockets of `ports`, in that order.
    Configure {
        published: Cow<'a, PublishedConfig>,
        #[serde(rename = "findings")]
        discovered: Cow<'a, Discovered>,
        ports: Vec<u16>,
    },
    /// A change to some routes, pools, endpoints and certificates.
    #[serde(rename = "amend")]
    PatchConfig(Cow<'a, ConfigPatch>),
    /// What a 0.1.0 supervisor sends in place of a patch that changes only endpoints.
    ChangeEndpoints(Cow<'a, EndpointChange>),
    /// New results of DNS lookups or health checks, or a new number of slots.
    #[serde(rename = "findings")]
    Discovered(Cow<'a, Discovered>),
    /// New results of health checks alone, in order. A 0.1.0 worker does not know this message.
    Health(Vec<HealthChange>),
    /// Another worker's client, with its sockets. The worker must send a
    /// [`ToSupervisor::MoveDecision`] before it touches them.
    #[serde(rename = "adopt")]
    MoveOffer(MoveOffer),
    /// The outcome of this worker's [`ToSupervisor::MoveOffer`].
    #[serde(rename = "verdict")]
    MoveDecision {
        id: usize,
        #[serde(rename = "isTaken")]
        is_accepted: bool,
    },
    /// An idle backend connection of the slot's previous worker, with the descriptors of its
    /// [`ToSupervisor::IdleConnection`]. It may arrive before the first config.
    #[serde(rename = "inherit")]
    IdleConnection(BackendInfo),
    /// No more [`ToWorker::IdleConnection`]s will arrive.
    #[serde(rename = "inheritNoMore")]
    IdleTransferDone,
    /// Stop accepting, and exit when no client is left.
    Drain {
        /// Whether to offer the clients to other workers. False when the whole proxy stops.
        #[serde(rename = "handOver")]
        move_clients: bool,
    },
    /// The worker responds with a [`ToSupervisor::QueryResult`].
    #[serde(rename = "ask")]
    Query {
        id: u64,
        #[serde(rename = "question")]
        query: Query,
    },
}

/// A request for information that only workers have.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Query {
    /// The result is a `ResponseCounts` for each route.
    Traffic,
    /// The result is a `WorkerTotals`. A 0.1.0 worker does not know this query.
    Measurements,
    /// The result is a `PoolStats` for each pool whose name starts with `prefix`.
    Pools { prefix: String },
    /// The result is a `PoolStats` for each pool. The worker sends a [`ToSupervisor::Metrics`]
    /// first.
    Metrics,
    /// The result is `Ok` with an `Explanation`, or `Err` with why the request is invalid.
    Explain(ExplainRequest),
}

/// A message from a worker to the supervisor.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToSupervisor {
    /// The worker serves this config. The first such message also means that it is ready.
    Configured { revision: String },
    /// The worker cannot serve the latest config. It keeps the previous one, if it has one.
    Refused { reason: String },
    /// What the worker has counted since its last such message.
    Metrics(Metrics),
    /// The pools whose backends the worker has failed to reach since its last metrics, each with
    /// the cause. A 0.1.0 supervisor drops this message.
    UnreachablePools(BTreeMap<String, String>),
    /// A client for another worker to take, with its sockets.
    #[serde(rename = "handOver")]
    MoveOffer(MoveOffer),
    /// The response to a [`ToWorker::MoveOffer`].
    #[serde(rename = "verdict")]
    MoveDecision {
        id: usize,
        #[serde(rename = "isTaken")]
        is_accepted: bool,
        /// How many clients the offer has brought. Absent means one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        clients: Option<u32>,
    },
    /// An idle backend connection for the slot's next worker, with its socket. With TLS or HTTP/2,
    /// a memory file with the connection's state comes before that.
    #[serde(rename = "bequeath")]
    IdleConnection {
        slot: u32,
        #[serde(rename = "deed")]
        backend: BackendInfo,
    },
    /// The response to a [`ToWorker::Query`].
    #[serde(rename = "answer")]
    QueryResult {
        id: u64,
        /// Null if the worker could not send the real result.
        #[serde(rename = "answer")]
        result: Box<RawValue>,
    },
}

/// An AES-256 key for TLS session tickets, which all the workers of a pod share.
#[derive(Clone, Serialize, Deserialize)]
pub struct TicketKey(pub [u8; 32]);

impl fmt::Debug for TicketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
