use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DNS_LABEL, MAX_FLEET_NAME};

/// A request to look up in a fleet's routes. It is never sent to a backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "RouteQuery",
    status = "QueryStatus"
)]
#[kube(
    namespaced,
    doc = "Asks the operator what a fleet would do with a request for one of this namespace's \
           routes. kubectl rota explain creates one, and deletes it again."
)]
#[serde(rename_all = "camelCase")]
pub struct QuerySpec {
    /// The name of a ProxyFleet.
    #[schemars(length(max = MAX_FLEET_NAME), regex(pattern = DNS_LABEL))]
    pub fleet: String,
    /// The request's URL, with http:// or https://.
    #[schemars(length(max = 16_384))]
    pub url: String,
    /// The request's method. Defaults to GET.
    #[schemars(length(max = 64))]
    pub method: Option<String>,
    /// Header lines, such as "Accept: text/html".
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 8192)))]
    pub headers: Vec<String>,
    /// The name of the listener that gets the request. Defaults to the one for the URL's scheme and
    /// port. A port of a Gateway has the name NAMESPACE/NAME:PORT.
    #[schemars(length(max = 323))]
    pub listener: Option<String>,
    /// The client's IP address. Defaults to 192.0.2.1.
    #[schemars(with = "Option<String>", length(max = 64))]
    pub client: Option<IpAddr>,
}

/// The operator's response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has
    /// responded.
    pub observed_generation: i64,
    /// The node whose proxy was asked.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub node: String,
    /// What that proxy would do, as JSON. It is set only if a rule of this namespace gets the
    /// request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1_048_576))]
    pub explanation: Option<String>,
    /// Why the query could not be looked up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1_048_576))]
    pub error: Option<String>,
}
