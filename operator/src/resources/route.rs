use kube::CustomResource;
use rota_protocol::config::{MAX_LISTENERS, Match, PoolRef};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Condition, DNS_LABEL, MAX_FLEET_NAME};

const MAX_FLEETS: usize = 32;
const MAX_HOSTS: usize = 256;

/// Where the route is served, and its rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "rota.dev", version = "v1alpha1", kind = "ProxyRoute", category = "rota", status = "RouteStatus")]
#[kube(
    namespaced,
    doc = "Which requests go to which pools.",
    printcolumn(name = "Fleets", type_ = "string", json_path = ".spec.fleets"),
    printcolumn(name = "Hosts", type_ = "string", json_path = ".spec.hosts"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct RouteSpec {
    /// The names of the ProxyFleets that serve it.
    #[schemars(length(min = 1, max = MAX_FLEETS), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = MAX_FLEET_NAME), regex(pattern = DNS_LABEL)))]
    pub fleets: Vec<String>,
    /// The names of the listeners that serve it. Unset: every listener but the forward proxies, which take no
    /// routes.
    #[serde(default)]
    #[schemars(length(max = MAX_LISTENERS), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub listeners: Vec<String>,
    /// Exact names, or wildcards such as *.example.com. In each fleet, a host belongs to the namespace that claimed it
    /// first. Unset: any host that no other route names.
    #[serde(default)]
    #[schemars(length(max = MAX_HOSTS), extend("x-kubernetes-list-type" = "set", "items" = host()))]
    pub hosts: Vec<String>,
    /// The most specific match wins, whatever the order here.
    #[schemars(length(min = 1, max = 256))]
    pub rules: Vec<RouteRule>,
}

fn host() -> Value {
    json!({"type": "string", "maxLength": 253, "x-kubernetes-validations": [{
        "rule": "self.matches('^([*][.])?[-a-z0-9_]{1,63}([.][-a-z0-9_]{1,63})*$')",
        "message": "must be a lower-case host name without a port, such as example.com or *.example.com",
    }]})
}

/// Some requests, and the pools that answer them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteRule {
    #[serde(default)]
    pub r#match: Match,
    /// The pools that share the rule's requests. While one that has a share is missing, the rule answers 503.
    #[schemars(length(min = 1, max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pools: Vec<PoolRef>,
}

impl RouteSpec {
    /// Which requests a malformed spec takes, if that much can be read. Its rules have no pools.
    pub fn outline(spec: &Value) -> Option<Self> {
        let rules = spec["rules"].as_array()?.iter();
        let rules =
            rules.map(|rule| json!({"match": Match::deserialize(&rule["match"]).unwrap_or_default(), "pools": []}));
        let mut outline = spec.as_object()?.clone();
        outline.retain(|field, _| matches!(field.as_str(), "fleets" | "listeners" | "hosts"));
        outline.insert("rules".into(), rules.collect());
        Self::deserialize(outline).ok()
    }
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteStatus {
    /// The generation of the spec that this describes; -1 until the operator has seen the route.
    pub observed_generation: i64,
    /// Ready: the route is in the config of each of its fleets, whole.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// An entry for each fleet that the spec names.
    #[schemars(length(max = MAX_FLEETS))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub fleets: Vec<Attachment>,
}

impl RouteStatus {
    pub fn in_fleet(&self, fleet: &str) -> Option<&Attachment> {
        self.fleets.iter().find(|attachment| attachment.name == fleet)
    }
}

/// The route in one fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    /// The fleet's name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The hosts that the route holds there, against later claims from other namespaces.
    #[serde(default)]
    #[schemars(length(max = MAX_HOSTS), inner(length(max = 253)))]
    pub hosts: Vec<String>,
    /// Ready: the route is in this fleet's config, whole.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
