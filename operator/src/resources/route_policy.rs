use kube::CustomResource;
use rota_protocol::config::{
    Affinity, Cidr, Compression, ErrorPages, ExternalAuth, FilterRef, HeaderRules, Html, Limits,
    MaxBodySize, ResponseRewrite, RuleTracing, Satisfy, body_size_schema,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PolicyStatus, RouteBasicAuth};

/// Settings for the rules of HTTPRoutes and GRPCRoutes in the same namespace that name the policy
/// in an ExtensionRef filter. Each field means what it does in a rule of a ProxyRoute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "RoutePolicy",
    plural = "routepolicies",
    category = "rota",
    category = "rota-routes",
    status = "PolicyStatus"
)]
#[kube(
    namespaced,
    doc = "Authentication, limits and filters for the routes of Gateway API.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct RoutePolicySpec {
    /// CIDR ranges of the clients that the rule serves. Other clients get a 403, so an empty list
    /// denies everyone. If unset, every client is served.
    #[schemars(length(max = 4096))]
    pub allow_clients: Option<Vec<Cidr>>,
    /// CIDR ranges of the clients that get a 403, whatever else would let them in.
    #[schemars(length(max = 4096))]
    pub deny_clients: Option<Vec<Cidr>>,
    pub basic_auth: Option<RouteBasicAuth>,
    pub external_auth: Option<Box<ExternalAuth>>,
    pub satisfy: Option<Satisfy>,
    pub limits: Option<Box<Limits>>,
    /// The largest request body. A larger one gets a 413. Defaults to the fleet's
    /// defaultMaxBodySize.
    #[serde(default)]
    #[schemars(schema_with = "body_size_schema")]
    pub max_body_size: Option<MaxBodySize>,
    /// Whether a request body of unknown length is buffered, so that the backend gets a
    /// Content-Length.
    pub buffer_request_body: Option<bool>,
    /// Whether the rule's requests are left out of the access log.
    pub skip_access_log: Option<bool>,
    pub affinity: Option<Box<Affinity>>,
    pub header_rules: Option<Box<HeaderRules>>,
    pub response_rewrite: Option<Box<ResponseRewrite>>,
    pub error_pages: Option<Box<ErrorPages>>,
    pub tracing: Option<Box<RuleTracing>>,
    /// Custom filters. A request passes through them in this order, and its response in the reverse
    /// order.
    #[schemars(length(max = 32))]
    pub filters: Option<Vec<FilterRef>>,
    pub html: Option<Html>,
    pub compression: Option<Compression>,
}
