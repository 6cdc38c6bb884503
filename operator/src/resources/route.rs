use kube::CustomResource;
use rota_protocol::config::{
    Affinity, Cidr, Compression, Cors, ErrorPages, ExternalAuth, FilterRef, HeaderEdits,
    HeaderRules, Html, Limits, MAX_LISTENERS, MAX_MIRRORS, Match, MaxBodySize, Mirror, PoolRef,
    ProxyHeaders, Redirect, Respond, ResponseRewrite, Rewrite, RouteProtocol, RuleTimeouts,
    RuleTracing, Satisfy, body_size_schema,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Condition, DNS_LABEL, MAX_FLEET_NAME, RouteBasicAuth, RouteTls};

const MAX_FLEETS: usize = 32;
const MAX_HOSTS: usize = 256;

/// Where the route is served, and its rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "rota.dev",
    version = "v1alpha1",
    kind = "ProxyRoute",
    category = "rota",
    category = "rota-routes",
    status = "RouteStatus"
)]
#[kube(
    namespaced,
    doc = "Which requests go to which pools.",
    printcolumn(name = "Fleets", type_ = "string", json_path = ".spec.fleets"),
    printcolumn(name = "Hosts", type_ = "string", json_path = ".spec.hosts"),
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
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct RouteSpec {
    /// The names of the ProxyFleets that serve the route.
    #[schemars(length(min = 1, max = MAX_FLEETS), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = MAX_FLEET_NAME), regex(pattern = DNS_LABEL)))]
    pub fleets: Vec<String>,
    /// The names of the listeners that serve the route. If unset, all do, except forward proxies,
    /// which serve no routes. A TCP route must name its listeners.
    #[serde(default)]
    #[schemars(length(max = MAX_LISTENERS), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub listeners: Vec<String>,
    /// The hosts to match: exact names, or wildcards such as *.example.com. In each fleet, a host
    /// belongs to the namespace that claimed it first, unless the fleet's hostOwnership or
    /// hostAssignments say otherwise. If unset, the route matches any host that no other route
    /// names.
    #[serde(default)]
    #[schemars(length(max = MAX_HOSTS))]
    #[schemars(extend("x-kubernetes-list-type" = "set", "items" = host_schema()))]
    pub hosts: Vec<String>,
    #[serde(default)]
    pub protocol: RouteProtocol,
    /// Whether the backend of a TLS or TCP route first gets a PROXY header of version 1, which
    /// names the client.
    #[serde(default)]
    pub send_proxy_protocol: bool,
    pub tls: Option<RouteTls>,
    /// The rules. The most specific match wins, regardless of their order here.
    #[schemars(length(min = 1, max = 256))]
    pub rules: Vec<RouteRule>,
}

fn host_schema() -> Value {
    json!({"type": "string", "maxLength": 253, "x-kubernetes-validations": [{
        "rule": "self.matches('^([*][.])?[-a-z0-9_]{1,63}([.][-a-z0-9_]{1,63})*$')",
        "message": "must be a lower-case host name without a port, \
                    such as example.com or *.example.com",
    }]})
}

/// A match, and what to do with the requests that it matches. Set exactly one of pools, redirect
/// and respond.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.pools), has(self.redirect), has(self.respond)]\
                 .filter(given, given).size() == 1",
        "message": "set exactly one of pools, redirect and respond",
    },
    only_with_pools("rewrite"),
    only_with_pools("requestHeaders"),
    only_with_a_prefix("rewrite"),
    only_with_a_prefix("redirect"),
]))]
pub struct RouteRule {
    #[serde(default)]
    pub r#match: Match,
    /// The pools that share the rule's requests. While a pool with a weight above 0 is missing, the
    /// rule's requests get a 503.
    #[serde(default)]
    #[schemars(length(min = 1, max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pools: Vec<PoolRef>,
    pub redirect: Option<Redirect>,
    pub respond: Option<Respond>,
    pub rewrite: Option<Rewrite>,
    /// Changes to the headers that the backend gets, applied in the order remove, set, add. This is
    /// allowed only with pools.
    #[serde(default)]
    pub request_headers: HeaderEdits,
    /// Changes to the headers that the client gets, applied in the order remove, set, add.
    #[serde(default)]
    pub response_headers: HeaderEdits,
    /// The largest request body. A larger one gets a 413. Defaults to the fleet's
    /// defaultMaxBodySize.
    #[serde(default)]
    #[schemars(schema_with = "body_size_schema")]
    pub max_body_size: Option<MaxBodySize>,
    /// Whether a request body of unknown length is buffered, so that the backend gets a
    /// Content-Length. WSGI and FastCGI applications need that. Do not set it for gRPC or other
    /// streams.
    #[serde(default)]
    pub buffer_request_body: bool,
    #[serde(default)]
    pub proxy_headers: ProxyHeaders,
    /// Whether the rule's requests are left out of the access log.
    #[serde(default)]
    pub skip_access_log: bool,
    /// CIDR ranges of the clients that the rule serves. Other clients get a 403, so an empty list
    /// denies everyone. If unset, every client is served.
    #[schemars(length(max = 4096))]
    pub allow_clients: Option<Vec<Cidr>>,
    /// CIDR ranges of the clients that get a 403, whatever else would let them in.
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub deny_clients: Vec<Cidr>,
    pub basic_auth: Option<RouteBasicAuth>,
    pub external_auth: Option<Box<ExternalAuth>>,
    #[serde(default)]
    pub satisfy: Satisfy,
    pub limits: Option<Box<Limits>>,
    pub timeouts: Option<Box<RuleTimeouts>>,
    pub cors: Option<Box<Cors>>,
    pub affinity: Option<Box<Affinity>>,
    pub header_rules: Option<Box<HeaderRules>>,
    pub response_rewrite: Option<Box<ResponseRewrite>>,
    pub error_pages: Option<Box<ErrorPages>>,
    /// Pools that get a copy of each request.
    #[serde(default)]
    #[schemars(length(max = MAX_MIRRORS))]
    pub mirrors: Vec<Mirror>,
    pub tracing: Option<Box<RuleTracing>>,
    /// Custom filters. A request passes through them in this order, and its response in the reverse
    /// order.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub filters: Vec<FilterRef>,
    pub html: Option<Html>,
    pub compression: Option<Compression>,
}

fn only_with_pools(field: &str) -> Value {
    json!({
        "rule": format!("!has(self.{field}) || has(self.pools)"),
        "message": "set it only with pools: no other request goes to a backend",
        "fieldPath": format!(".{field}"),
    })
}

fn only_with_a_prefix(field: &str) -> Value {
    json!({
        "rule": format!(
            "!has(self.{field}) || !has(self.{field}.pathPrefix) || \
             !has(self.match) || !has(self.match.path) && !has(self.match.pathRegex)"
        ),
        "message": "replaces a prefix, and the rule's match has none: use path",
        "fieldPath": format!(".{field}.pathPrefix"),
    })
}

impl RouteSpec {
    /// Reads from a malformed spec which requests it matches and which certificate it uses, if that
    /// is possible. The rules of the result have only their matches.
    pub fn outline(spec: &Value) -> Option<Self> {
        let rules = spec["rules"].as_array()?.iter();
        let rules = rules
            .map(|rule| json!({"match": Match::deserialize(&rule["match"]).unwrap_or_default()}));
        let mut outline = spec.as_object()?.clone();
        outline.retain(|field, _| {
            matches!(
                field.as_str(),
                "fleets" | "listeners" | "hosts" | "protocol"
            )
        });
        outline.insert("rules".into(), rules.collect());
        outline.insert(
            "tls".into(),
            json!(RouteTls::deserialize(&spec["tls"]).ok()),
        );
        Self::deserialize(outline).ok()
    }
}

/// The state of the route, as the operator last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteStatus {
    /// The generation of the spec that this status describes. It is -1 until the operator has seen
    /// the route.
    pub observed_generation: i64,
    /// Ready means that the whole route is in the config of each of its fleets.
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The state of the route in each fleet that the spec names.
    #[schemars(length(max = MAX_FLEETS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub fleets: Vec<Attachment>,
}

impl RouteStatus {
    pub fn in_fleet(&self, fleet: &str) -> Option<&Attachment> {
        self.fleets
            .iter()
            .find(|attachment| attachment.name == fleet)
    }
}

/// The state of the route in one fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    /// The fleet's name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The hosts that the route has claimed in this fleet, which other namespaces therefore cannot
    /// use. A route without hosts claims *. Hosts that namespaces share are not listed.
    #[serde(default)]
    #[schemars(length(max = MAX_HOSTS), inner(length(max = 253)))]
    pub hosts: Vec<String>,
    /// Ready means that the whole route is in this fleet's config.
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
