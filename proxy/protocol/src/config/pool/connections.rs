use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::{BoundedDuration, Count, Timeout};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PoolProtocol {
    #[default]
    #[serde(rename = "HTTP1")]
    Http1,
    #[serde(rename = "HTTP2")]
    Http2,
}

/// Limits on the connections to backends. Each number is per endpoint and per pod, however many
/// workers the pod has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.min <= (has(self.max) ? self.max : 1024)",
    "message": "must not be more than max, which is 1024 unless set",
    "fieldPath": ".min",
}]))]
pub struct Connections {
    /// How many connections are opened in advance, and reopened when they close.
    pub min: Count<0, 65_535>,
    /// The maximum number of open connections. Further requests wait in the queue. Every worker may
    /// open at least one. If unset, the limit is 1024, and does not count tunnels, responses that
    /// are streaming, and uploads that wait for their client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Count<1, 1_000_000>>,
    /// How long an idle connection stays open while there are more than min. If the backend
    /// announces a shorter timeout, that is used.
    pub idle_timeout: Timeout,
    /// How many requests a connection carries before it is closed. 0 means no limit.
    pub max_requests: Count<0, 1_000_000_000>,
    /// With Shared, any request may use any connection. With PerClient, each backend connection
    /// belongs to one client connection, and is closed with it.
    pub reuse: Reuse,
}

impl Connections {
    /// Returns `max`, or the limit that applies without it.
    pub fn limit(&self) -> u32 {
        self.max.map_or(1024, |max| max.get())
    }
}

impl Default for Connections {
    fn default() -> Self {
        Self {
            min: Count::new(0),
            max: None,
            idle_timeout: BoundedDuration::seconds(60),
            max_requests: Count::new(0),
            reuse: Reuse::Shared,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reuse {
    Shared,
    PerClient,
}

/// HTTP/1.1 pipelining. Once connections.max is reached, idempotent requests are sent on a busy
/// connection without waiting for the earlier responses. This relies on the backend sending exactly
/// one response to each request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Pipelining {
    /// The maximum number of requests in flight on one connection. 1 turns pipelining off.
    pub depth: Count<1, 65_535>,
    /// How long one response may delay the requests behind it. After that, they are resent on other
    /// connections.
    pub max_wait: Timeout,
}

impl Default for Pipelining {
    fn default() -> Self {
        Self {
            depth: Count::new(1),
            max_wait: BoundedDuration::seconds(1),
        }
    }
}

/// The queue of requests that wait for a connection. Clients take turns in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Queue {
    /// How many requests may wait, per pod. Further requests get a 503.
    pub size: Count<0, 10_000_000>,
    /// How long a request may wait. After that it gets a 503.
    pub timeout: Timeout,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            size: Count::new(10_000),
            timeout: BoundedDuration::seconds(10),
        }
    }
}

/// How long to wait for a backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    /// How long to wait for a connection to open.
    pub connect: Timeout,
    /// How long to wait for the backend to read the request or send more of the response, or for
    /// either side of a two-way stream to send something. This limits the time without progress,
    /// not the total time. When it expires, the client gets a 504.
    pub response: Timeout,
    /// How long a WebSocket or another tunnel may be idle in both directions. Defaults to the
    /// listener's idleTimeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Timeout>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: BoundedDuration::seconds(5),
            response: BoundedDuration::seconds(60),
            tunnel: None,
        }
    }
}
