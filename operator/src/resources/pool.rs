use std::fmt;

use kube::CustomResource;
use rota_protocol::config::{self, Connections, Timeouts, Weight};
use rota_protocol::units::Port;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Condition, DNS_LABEL};

/// The pool's backends, and how connections to them are kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "rota.dev", version = "v1alpha1", kind = "UpstreamPool", category = "rota", status = "PoolStatus")]
#[kube(
    namespaced,
    doc = "Backends that the routes of its namespace can send requests to.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct PoolSpec {
    /// Where requests go.
    #[schemars(length(min = 1, max = 1024))]
    pub backends: Vec<Backend>,
    #[serde(default)]
    pub connections: Connections,
    #[serde(default)]
    pub timeouts: Timeouts,
}

/// A Service or an address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.service) != has(self.address)", "message": "set exactly one of service and address"},
]))]
pub struct Backend {
    pub service: Option<ServiceRef>,
    /// An IP address with a port, such as 10.0.0.7:8080 or [fd00::7]:8080.
    #[schemars(length(max = 260), extend("x-kubernetes-validations" = [{
        "rule": r"self.matches('^(\\[[0-9A-Fa-f:.]+\\]|[-A-Za-z0-9_.]+):[1-9][0-9]{0,4}$')",
        "message": "must be an address with a port, such as 10.0.0.7:8080 or [fd00::7]:8080",
    }]))]
    pub address: Option<String>,
    /// The share of each of its endpoints, relative to the pool's others. With 0 it gets no requests.
    #[serde(default = "default_weight")]
    pub weight: Weight,
}

fn default_weight() -> Weight {
    config::Backend::default().weight
}

/// A port of a Service in the pool's namespace. Requests go straight to its endpoints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceRef {
    /// The Service's name.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The name or the number of one of the Service's ports; not its targetPort.
    #[schemars(schema_with = "PortRef::schema")]
    pub port: PortRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be the name of a port, or a number from 1 to 65535")]
pub enum PortRef {
    Number(Port),
    Name(String),
}

impl PortRef {
    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 1,
            "maximum": 65535,
            "maxLength": 63,
            "pattern": DNS_LABEL,
        })
    }
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation of the spec that this describes; -1 until the operator has seen the pool.
    pub observed_generation: i64,
    /// Ready: every backend was found and may be dialled, and there is an endpoint.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
