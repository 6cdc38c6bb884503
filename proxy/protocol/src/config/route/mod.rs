//! A route: which requests it matches, and what the proxy does with them.

mod actions;
mod filters;
mod matching;
mod rule;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::actions::{MaxBodySize, Redirect, Respond, Rewrite, Scheme, body_size_schema};
pub use self::filters::{Coding, Compression, FilterRef, Html, HtmlEdit};
pub use self::matching::{CookieMatch, HeaderMatch, Match, QueryMatch};
pub use self::rule::{PoolField, Rule, Unresolved};
use super::policy::POOL_NAME;
use super::{HeaderRules, RouteTls, Weight, sparse};
use crate::decode::FieldError;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// The name in logs and metrics. The operator writes `namespace/name`.
    pub name: String,
    /// The listeners that serve the route. If empty, all do, except forward proxies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<String>,
    /// Exact names, or wildcards such as `*.example.com`. If empty, the route matches any host that
    /// no other route names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Whether a wildcard in `hosts` matches exactly one label, as in an Ingress.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub single_label_wildcards: bool,
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub protocol: RouteProtocol,
    /// Whether the backend of a TLS or TCP route first gets a PROXY header of version 1.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub send_proxy_protocol: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<RouteTls>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayPart>,
    pub rules: Vec<Rule>,
}

/// What a route is to a Gateway. Such a route is served on the Gateway's ports that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GatewayPart {
    /// One of the Gateway's listeners: a protocol, at most one host, TLS settings, and no rules. A
    /// request or a connection belongs to the listener with the most specific host, or is refused.
    Listener,
    /// A request that matches no rule of its host goes on to the rules of broader hosts, as far as
    /// the host of its listener.
    Route,
}

/// What a route's clients speak. With HTTP, each request is routed by itself. With TLS, a
/// connection to an HTTPS listener is chosen by its server name and passed to a backend. It is
/// decrypted on the way only if the route has tls. With TCP, every connection of a TCP listener is
/// passed on. A TLS or TCP route has one rule, with only pools, allowClients, denyClients and
/// limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum RouteProtocol {
    #[default]
    Http,
    Tls,
    Tcp,
}

impl Route {
    /// Checks that the route has only what its protocol can use.
    pub fn check_protocol(&self) -> Result<(), FieldError> {
        let is_only_for_connections = |rule: &Rule| {
            let usable = Rule {
                pools: rule.pools.clone(),
                allow_clients: rule.allow_clients.clone(),
                deny_clients: rule.deny_clients.clone(),
                limits: rule
                    .limits
                    .clone()
                    .filter(|it| it.header.is_none() && it.bandwidth.is_none()),
                skip_access_log: rule.skip_access_log,
                unresolved: rule.unresolved.clone(),
                unavailable: rule.unavailable.clone(),
                ..Rule::default()
            };
            *rule == usable && rule.pools.iter().all(|it| it.header_rules.is_none())
        };
        let is_listener = self.gateway == Some(GatewayPart::Listener);
        let asks_clients = self
            .tls
            .as_ref()
            .is_some_and(|tls| tls.client_certificates.is_some());
        let (field, reason) = match self.protocol {
            _ if self.gateway.is_some() && self.listeners.is_empty() => {
                ("listeners", "a part of a Gateway needs a listener")
            }
            _ if is_listener && (self.hosts.len() > 1 || !self.rules.is_empty()) => (
                "gateway",
                "a Gateway's listener has at most one host, and no rules",
            ),
            RouteProtocol::Http if self.send_proxy_protocol => (
                "sendProxyProtocol",
                "set it only with the protocol TLS or TCP",
            ),
            RouteProtocol::Http => return Ok(()),
            RouteProtocol::Tls if self.hosts.is_empty() && self.gateway.is_none() => {
                ("hosts", "a TLS route needs a host")
            }
            RouteProtocol::Tcp if !self.hosts.is_empty() => ("hosts", "a TCP route has no hosts"),
            RouteProtocol::Tcp if self.listeners.is_empty() => {
                ("listeners", "a TCP route needs a listener")
            }
            RouteProtocol::Tcp if self.tls.is_some() => {
                ("tls", "set it only with the protocol HTTP or TLS")
            }
            _ if asks_clients => (
                "tls.clientCertificates",
                "set it only with the protocol HTTP",
            ),
            _ if is_listener => return Ok(()),
            _ if self.rules.len() != 1 || !is_only_for_connections(&self.rules[0]) => (
                "rules",
                "a TLS or TCP route has one rule, with only pools, allowClients, denyClients, and \
                 limits on rates and concurrency by address",
            ),
            _ => return Ok(()),
        };
        Err(FieldError::new(field, reason))
    }
}

/// Which headers tell a backend about the client. Standard sends X-Forwarded-For, X-Forwarded-Host,
/// X-Forwarded-Port, X-Forwarded-Proto, X-Request-Id and Via. IngressNginx sends what ingress-nginx
/// does: it adds X-Real-IP and X-Scheme, and sends CDN-Loop instead of Via.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProxyHeaders {
    #[default]
    Standard,
    IngressNginx,
}

/// A pool, and its share of a rule's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRef {
    /// The name of an UpstreamPool in the route's namespace.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(regex(pattern = POOL_NAME))]
    pub name: String,
    /// The pool's weight, relative to the rule's other pools. With 0 it gets no requests.
    #[serde(default = "super::pool::default_weight")]
    pub weight: Weight,
    /// Changes to the headers of this pool's requests and responses, after the rule's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header_rules: Option<Box<HeaderRules>>,
}

impl PoolRef {
    pub fn new(name: impl Into<String>, weight: Weight) -> Self {
        Self {
            name: name.into(),
            weight,
            header_rules: None,
        }
    }
}
