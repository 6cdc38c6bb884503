use kube::CustomResource;
use rota_protocol::config::{
    Connections, Ejection, HealthCheck, IdempotenceRule, LoadBalancing, Pipelining, PoolProtocol,
    Queue, Retries, Timeouts,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Condition, PoolTls};

/// The pool's backends, and how the proxy connects to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "UpstreamPool",
    category = "rota",
    category = "rota-routes",
    status = "PoolStatus"
)]
#[kube(
    namespaced,
    doc = "Backends that the routes of its namespace can send requests to.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Healthy",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Healthy\")].status"
    ),
    printcolumn(
        name = "Resolved",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Resolved\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.connections.reuse != 'PerClient' || self.pipelining.depth == 1",
        "message": "must be 1 when connections.reuse is PerClient",
        "fieldPath": ".pipelining.depth",
    },
    {
        "rule": "self.protocol != 'HTTP2' || self.connections.reuse == 'Shared'",
        "message": "must be Shared when the protocol is HTTP2",
        "fieldPath": ".connections.reuse",
    },
    {
        "rule": "self.protocol != 'HTTP2' || self.pipelining.depth == 1",
        "message": "must be 1 when the protocol is HTTP2",
        "fieldPath": ".pipelining.depth",
    },
]))]
pub struct PoolSpec {
    /// The backends that requests are sent to.
    #[schemars(length(min = 1, max = 1024))]
    pub backends: Vec<Backend>,
    /// The protocol of the backends. gRPC needs HTTP2, which is cleartext unless tls is set.
    #[serde(default)]
    pub protocol: PoolProtocol,
    pub tls: Option<PoolTls>,
    /// Whether requests go to each Service's cluster IP and not to its pods, as some service meshes
    /// need. It does not apply to a Service without one, or with endpoints that a user has written.
    #[serde(default, rename = "useClusterIP")]
    pub use_cluster_ip: bool,
    #[serde(default)]
    pub load_balancing: LoadBalancing,
    #[serde(default)]
    pub connections: Connections,
    #[serde(default)]
    pub pipelining: Pipelining,
    #[serde(default)]
    pub queue: Queue,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub retries: Retries,
    /// Rules that override which requests count as idempotent. The first matching rule wins.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub idempotence: Vec<IdempotenceRule>,
    pub health_check: Option<HealthCheck>,
    #[serde(default)]
    pub ejection: Ejection,
}

/// The state of the pool, as the operator last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has seen
    /// the pool.
    pub observed_generation: i64,
    /// Ready means that the objects that tls refers to are usable, every backend was found and is
    /// allowed, and there is at least one endpoint. WithinLimits is present only while it is false:
    /// a fleet's namespaceLimits have capped a setting. The other conditions come from the pods
    /// that serve the pool. Healthy means that no endpoint fails the health check. Resolved means
    /// that every DNS name has an address. WithinMax means that connections.max did not have to be
    /// raised.
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
