//! The actions of a rule: rewrite the request, redirect it, or send a fixed response.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Match;
use crate::config::check_host;
use crate::config::regex_groups;
use crate::decode::FieldError;
use crate::units::{Count, GI, Port, Size};

pub type MaxBodySize = Size<0, { 1024 * GI }>;

/// Returns the CRD schema of a body size.
///
/// The usual CEL rules for a size cost too much to repeat for every rule of a route, because
/// Kubernetes 1.30 ignores `maxLength` when it estimates the cost of an int-or-string. So a pattern
/// enforces the range, and one cheap CEL rule explains the most likely mistake.
pub fn body_size_schema(_: &mut SchemaGenerator) -> Schema {
    let ambiguous =
        ["k", "K", "m", "M", "g", "G", "B"].map(|unit| format!("!string(self).endsWith('{unit}')"));
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 0,
        "maximum": 1024 * GI,
        "maxLength": 20,
        "pattern": "^([0-9]{1,12}|[0-9]{1,9}Ki|[0-9]{1,6}Mi|([0-9]{1,3}|10[01][0-9]|102[0-4])Gi)$",
        "x-kubernetes-validations": [{
            "rule": ambiguous.join(" && "),
            "message": "must be a whole number of bytes, Ki, Mi or Gi: \
                        for nginx's 10m, write 10Mi",
        }],
    })
}

/// The CRD patterns for the paths and prefixes that [`check_new_path`] accepts.
const NEW_PATH: &str = r"^/[^\x00-\x20\x7f#]*$";
const NEW_PREFIX: &str = r"^/[^\x00-\x20\x7f#?]*$";

fn path_or_prefix_rule() -> serde_json::Value {
    serde_json::json!({
        "rule": "!has(self.path) || !has(self.pathPrefix)",
        "message": "set path or pathPrefix, not both",
    })
}

/// Changes the path or the host of the request that the backend gets. The query is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [path_or_prefix_rule()]))]
pub struct Rewrite {
    /// Replaces the whole path. If the rule has a pathRegex, $1 to $9 stand for its capture groups.
    /// A trailing ? drops the request's query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), regex(pattern = NEW_PATH))]
    pub path: Option<String>,
    /// Replaces the part of the path that the rule's pathPrefix matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), regex(pattern = NEW_PREFIX))]
    pub path_prefix: Option<String>,
    /// Replaces the Host header: a lower-case name, with an optional port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 260),
        regex(pattern = r"^[-a-z0-9_]{1,63}(\.[-a-z0-9_]{1,63})*(:[0-9]{1,5})?$")
    )]
    pub host: Option<String>,
}

impl Rewrite {
    pub fn check(&self, r#match: &Match) -> Result<(), FieldError> {
        let is_port = |text: &str| {
            (1..=5).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
        };
        let host = self.host.as_deref().map(|host| match host.split_once(':') {
            Some((name, port)) if is_port(port) => name,
            _ => host,
        });
        check_new_host(host)?;
        check_new_path(self.path.as_deref(), self.path_prefix.as_deref(), r#match)
    }
}

/// Redirects the client to another URL. The query and any part that is unset here are copied from
/// the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [path_or_prefix_rule(), {
    "rule": "has(self.scheme) || has(self.host) || has(self.port) || \
             has(self.path) || has(self.pathPrefix)",
    "message": "set a scheme, host, port, path or pathPrefix, or it leads to itself",
}]))]
pub struct Redirect {
    /// The new scheme: http or https.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
    /// The new host: a lower-case name, without a port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        regex(pattern = r"^[-a-z0-9_]{1,63}(\.[-a-z0-9_]{1,63})*$")
    )]
    pub host: Option<String>,
    /// The new port. Defaults to the scheme's standard port if scheme is set, and otherwise to the
    /// port that the client used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// Replaces the whole path. If the rule has a pathRegex, $1 to $9 stand for its capture groups.
    /// A trailing ? drops the request's query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), regex(pattern = NEW_PATH))]
    pub path: Option<String>,
    /// Replaces the part of the path that the rule's pathPrefix matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), regex(pattern = NEW_PREFIX))]
    pub path_prefix: Option<String>,
    /// The status code: 301, 302, 303, 307 or 308.
    #[schemars(extend("enum" = REDIRECT_STATUSES))]
    pub status: Count<301, 308>,
}

const REDIRECT_STATUSES: [u32; 5] = [301, 302, 303, 307, 308];

impl Default for Redirect {
    fn default() -> Self {
        Self {
            scheme: None,
            host: None,
            port: None,
            path: None,
            path_prefix: None,
            status: Count::new(302),
        }
    }
}

impl Redirect {
    pub(super) fn check(&self, r#match: &Match) -> Result<(), FieldError> {
        if !REDIRECT_STATUSES.contains(&self.status.get()) {
            return Err(FieldError::new(
                "status",
                format!("must be 301, 302, 303, 307 or 308, not {}", self.status),
            ));
        }
        let unchanged = Self {
            status: self.status,
            ..Self::default()
        };
        if *self == unchanged {
            return Err(FieldError::new(
                "",
                "set a scheme, host, port, path or pathPrefix, or it leads to itself",
            ));
        }
        check_new_host(self.host.as_deref())?;
        check_new_path(self.path.as_deref(), self.path_prefix.as_deref(), r#match)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

/// A fixed response. Its type is text/plain, unless the rule's responseHeaders set a Content-Type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(self.status in [204, 205, 304]) || !has(self.body) || self.body == ''",
    "message": "a 204, 205 or 304 has no body",
    "fieldPath": ".body",
}]))]
pub struct Respond {
    /// The status code.
    pub status: Count<200, 599>,
    /// The body. It must be empty for the status 204, 205 or 304.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1_048_576))]
    pub body: String,
}

impl Default for Respond {
    fn default() -> Self {
        Self {
            status: Count::new(200),
            body: String::new(),
        }
    }
}

impl Respond {
    pub(super) fn check(&self) -> Result<(), FieldError> {
        match self.status.get() {
            status @ (204 | 205 | 304) if !self.body.is_empty() => {
                Err(FieldError::new("body", format!("a {status} has no body")))
            }
            _ => Ok(()),
        }
    }
}

fn check_new_host(host: Option<&str>) -> Result<(), FieldError> {
    match host.filter(|host| host.starts_with('*') || check_host(host).is_err()) {
        Some(host) => Err(FieldError::new(
            "host",
            format!("{host:?} is not a lower-case name, such as example.com"),
        )),
        None => Ok(()),
    }
}

fn check_new_path(
    whole: Option<&str>,
    prefix: Option<&str>,
    r#match: &Match,
) -> Result<(), FieldError> {
    let (field, path) = match (whole, prefix) {
        (None, None) => return Ok(()),
        (Some(path), None) => ("path", path),
        (None, Some(path)) => ("pathPrefix", path),
        (Some(_), Some(_)) => return Err(FieldError::new("", "set path or pathPrefix, not both")),
    };
    let pattern = r#match.path_regex.as_deref();
    let regex = pattern.and_then(|pattern| regex_groups(pattern).ok());
    let groups = path
        .split('$')
        .skip(1)
        .filter_map(|after| after.chars().next()?.to_digit(10));
    let starts_with_group = regex.is_some() && matches!(path.as_bytes(), [b'$', b'0'..=b'9', ..]);
    let problem = if !path.starts_with('/') && !starts_with_group {
        "must start with /"
    } else if path.contains(|c: char| matches!(c, '#' | ' ') || c.is_ascii_control()) {
        "must not contain #, a space or a control character"
    } else if prefix.is_some() && path.contains('?') {
        "must not contain ?"
    } else if prefix.is_some() && (r#match.path.is_some() || regex.is_some()) {
        "replaces a prefix, and the rule's match has none: use path"
    } else if regex
        .zip(groups.max())
        .is_some_and(|(count, last)| last as usize > count)
    {
        "names a group that the rule's pathRegex does not have"
    } else {
        return Ok(());
    };
    Err(FieldError::new(field, format!("{path:?} {problem}")))
}
