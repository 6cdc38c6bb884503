//! How a fleet serves Ingresses.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::OBJECT_NAME;

/// What a fleet needs to take over from ingress-nginx. `kubectl rota migrate` writes this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSettings {
    /// Other controllers' classes, such as nginx, whose Ingresses the fleet serves too. Their
    /// IngressClass objects need not exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253), regex(pattern = OBJECT_NAME)))]
    pub classes: Vec<String>,
    /// Whether the fleet's addresses go into the status of its Ingresses, which DNS records are
    /// made from. Turn it off while another controller serves the same Ingresses.
    pub write_addresses: bool,
    /// Defaults for all Ingresses, with the keys and values of ingress-nginx's ConfigMap.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 128, "additionalProperties" = {"type": "string", "maxLength": 262_144}))]
    #[schemars(extend("x-kubernetes-validations" = [known_keys()]))]
    pub settings: BTreeMap<String, String>,
}

impl Default for IngressSettings {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            write_addresses: true,
            settings: BTreeMap::new(),
        }
    }
}

impl IngressSettings {
    /// The keys that are the default for the annotation of the same name.
    pub const ANNOTATION_DEFAULTS: [&str; 23] = [
        "app-root",
        "custom-http-errors",
        "denylist-source-range",
        "disable-proxy-intercept-errors",
        "force-ssl-redirect",
        "limit-rate",
        "limit-rate-after",
        "load-balance",
        "proxy-buffering",
        "proxy-connect-timeout",
        "proxy-cookie-domain",
        "proxy-cookie-path",
        "proxy-next-upstream",
        "proxy-next-upstream-timeout",
        "proxy-next-upstream-tries",
        "proxy-read-timeout",
        "proxy-redirect-from",
        "proxy-redirect-to",
        "proxy-request-buffering",
        "proxy-send-timeout",
        "service-upstream",
        "ssl-redirect",
        "whitelist-source-range",
    ];
    /// The keys of the default auth service. Each is `global-` and the name of an annotation.
    pub const GLOBAL_AUTH: [&str; 10] = [
        "global-auth-always-set-cookie",
        "global-auth-cache-duration",
        "global-auth-cache-key",
        "global-auth-method",
        "global-auth-request-redirect",
        "global-auth-response-headers",
        "global-auth-signin",
        "global-auth-signin-redirect-param",
        "global-auth-snippet",
        "global-auth-url",
    ];
    /// The keys that have no annotation.
    pub const OTHERS: [&str; 4] = [
        "limit-conn-status-code",
        "limit-req-status-code",
        "location-snippet",
        "no-auth-locations",
    ];

    pub fn keys() -> impl Iterator<Item = &'static str> {
        Self::ANNOTATION_DEFAULTS
            .into_iter()
            .chain(Self::GLOBAL_AUTH)
            .chain(Self::OTHERS)
    }

    /// Reads each field of a malformed fleet's `ingress` by itself, so that a mistake elsewhere
    /// lifts no restriction.
    pub fn read_leniently(value: &Value) -> Self {
        let as_text = |(key, value): (&String, &Value)| {
            (
                key.clone(),
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            )
        };
        Self {
            classes: Deserialize::deserialize(&value["classes"]).unwrap_or_default(),
            write_addresses: value["writeAddresses"] != false,
            settings: value["settings"]
                .as_object()
                .into_iter()
                .flatten()
                .map(as_text)
                .collect(),
        }
    }
}

fn known_keys() -> Value {
    let keys = Vec::from_iter(IngressSettings::keys());
    json!({
        "rule": format!("self.all(key, key in {})", json!(keys)),
        "message": format!("the keys that Rota reads are {}", keys.join(", ")),
    })
}
