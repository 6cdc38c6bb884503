//! A route: which requests it matches, and what the proxy does with them.

mod actions;
mod filters;
mod matching;
mod path_regex;
mod regex_cache;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::actions::{MaxBodySize, Redirect, Respond, Rewrite, Scheme, body_size_schema};
pub use self::filters::{Coding, Compression, FilterRef, Html, HtmlEdit};
pub use self::matching::{HeaderMatch, Match};
pub use self::path_regex::{
    CheckedRegex, PathRegex, compiled_regex_size, is_small_regex, regex_groups,
};
use super::{Cidr, HeaderEdits, RouteTls, Weight, sparse};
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<RouteTls>,
    pub rules: Vec<Rule>,
}

/// A rule has exactly one of `pools`, `redirect` and `respond`, unless it is unavailable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub r#match: Match,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Redirect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub respond: Option<Respond>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<Rewrite>,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub request_headers: HeaderEdits,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub response_headers: HeaderEdits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_body_size: Option<MaxBodySize>,
    /// Whether a request body of unknown length is buffered, so that the backend gets a
    /// `Content-Length`.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub buffer_request_body: bool,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub proxy_headers: ProxyHeaders,
    /// Whether the rule's requests are left out of the access log.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub skip_access_log: bool,
    /// The clients that the rule serves. If unset, it serves all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_clients: Option<Vec<Cidr>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<FilterRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub html: Option<Html>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// Why the rule cannot be served. The rule keeps its match and responds with 503, so that its
    /// requests never fall through to a broader rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

impl Rule {
    /// Checks the constraints that decoding does not enforce. Whether the pools exist is not
    /// checked.
    pub fn check(&self) -> Result<(), FieldError> {
        // While this is held, the other checks do not parse the regex again.
        let regex = self.r#match.path_regex.as_deref().map(CheckedRegex::new);
        self.check_without_compiling()?;
        match regex {
            Some(Err(reason)) => Err(FieldError::new("match.pathRegex", reason)),
            _ => Ok(()),
        }
    }

    /// Like [`Self::check`], but does not find a `pathRegex` that is too large to compile.
    pub fn check_without_compiling(&self) -> Result<(), FieldError> {
        self.r#match.check().map_err(within("match"))?;
        self.check_action()?;
        if let Some(html) = &self.html {
            html.check().map_err(within("html"))?;
        }
        if let Some(compression) = &self.compression
            && compression.algorithms.is_empty()
        {
            return Err(FieldError::new(
                "compression.algorithms",
                "name at least one of zstd, br and gzip",
            ));
        }
        self.request_headers
            .check()
            .map_err(within("requestHeaders"))?;
        self.response_headers
            .check()
            .map_err(within("responseHeaders"))
    }

    /// Checks that the rule has exactly one action, and only the settings that apply to it.
    fn check_action(&self) -> Result<(), FieldError> {
        let actions = [
            !self.pools.is_empty(),
            self.redirect.is_some(),
            self.respond.is_some(),
        ];
        if actions.iter().filter(|is_set| **is_set).count() != 1 && self.unavailable.is_none() {
            return Err(FieldError::new(
                "",
                "set exactly one of pools, redirect and respond",
            ));
        }
        for (field, is_set) in [
            ("rewrite", self.rewrite.is_some()),
            ("requestHeaders", !self.request_headers.is_empty()),
        ] {
            if is_set && self.pools.is_empty() {
                return Err(FieldError::new(
                    field,
                    "set it only with pools: no other request goes to a backend",
                ));
            }
        }
        if let Some(redirect) = &self.redirect {
            redirect.check(&self.r#match).map_err(within("redirect"))?;
        }
        if let Some(respond) = &self.respond {
            respond.check().map_err(within("respond"))?;
        }
        if let Some(rewrite) = &self.rewrite {
            rewrite.check(&self.r#match).map_err(within("rewrite"))?;
        }
        Ok(())
    }
}

fn within(field: &'static str) -> impl Fn(FieldError) -> FieldError {
    move |error| error.within(field)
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
    #[schemars(regex(
        pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
    ))]
    pub name: String,
    /// The pool's weight, relative to the rule's other pools. With 0 it gets no requests.
    #[serde(default = "super::pool::default_weight")]
    pub weight: Weight,
}
