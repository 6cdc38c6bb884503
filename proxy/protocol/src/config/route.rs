use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Weight, sparse};
use crate::decode::FieldError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// For logs. The operator writes `namespace/name`.
    pub name: String,
    /// Empty: every listener but the forward proxies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<String>,
    /// Exact names, or wildcards such as `*.example.com`. Empty: any host that no other route names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub r#match: Match,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolRef>,
    /// Why the rule cannot be served. It keeps its match and answers 503, so that its requests never fall through
    /// to a broader rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// Which requests a rule takes. An exact path goes before any prefix, and a longer prefix before a shorter one.
/// Unset: every request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.path) || !has(self.pathPrefix)", "message": "set path or pathPrefix, not both"},
]))]
pub struct Match {
    /// The whole path, without the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = path_rules()))]
    pub path: Option<String>,
    /// The first segments of the path: /api takes /api and /api/users, but not /apiary.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = path_rules()))]
    pub path_prefix: Option<String>,
}

/// A pool, and its share of a rule's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRef {
    /// The name of an UpstreamPool in the route's namespace.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"))]
    pub name: String,
    /// Its share, relative to the rule's other pools. With 0 it gets no requests.
    #[serde(default = "super::pool::default_weight")]
    pub weight: Weight,
}

impl Match {
    pub fn check(&self) -> Result<(), FieldError> {
        match (&self.path, &self.path_prefix) {
            (Some(_), Some(_)) => Err(FieldError::new("", "set path or pathPrefix, not both")),
            (Some(path), None) => check_path(path).map_err(|reason| FieldError::new("path", reason)),
            (None, Some(path)) => check_path(path).map_err(|reason| FieldError::new("pathPrefix", reason)),
            (None, None) => Ok(()),
        }
    }
}

/// [`check_path`], for the API server.
fn path_rules() -> serde_json::Value {
    serde_json::json!([
        {"rule": "self.startsWith('/')", "message": "must start with /"},
        {
            "rule": r"!self.matches('[?# [:cntrl:]]')",
            "message": "must not contain ?, #, a space or a control character",
        },
        {
            "rule": r"!self.matches('(?i)//|\\\\|%2f|%5c|/([.]|%2e){1,2}(/|$)')",
            "message": r"must not contain //, \, %2F, %5C, or a . or .. segment",
        },
    ])
}

/// Refuses a path that no request could match.
fn check_path(path: &str) -> Result<(), String> {
    let lower = path.to_ascii_lowercase();
    let problem = if !path.starts_with('/') {
        "must start with /"
    } else if path.contains(|c: char| matches!(c, '?' | '#' | ' ') || c.is_ascii_control()) {
        "must not contain ?, #, a space or a control character"
    } else if ["//", "\\", "%2f", "%5c"].iter().any(|separator| lower.contains(separator)) {
        "must not contain //, \\, %2F or %5C"
    } else if lower.replace("%2e", ".").split('/').any(|segment| matches!(segment, "." | "..")) {
        "must not contain a . or .. segment"
    } else {
        return Ok(());
    };
    Err(format!("{path:?} {problem}"))
}

/// Accepts a lower-case DNS name or IPv4 address, with `*.` before it or not.
pub fn check_host(host: &str) -> Result<(), String> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    if host.len() <= 253 && host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label) {
        Ok(())
    } else {
        Err(format!("{host:?} is not a lower-case host name without a port, such as example.com or *.example.com"))
    }
}
