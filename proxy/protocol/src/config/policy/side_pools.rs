//! Pools that get a request besides the one that serves it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::check_path;
use super::headers::check_request_rules;
use super::{HeaderRule, POOL_NAME};
use crate::config::{Template, sparse};
use crate::decode::FieldError;
use crate::units::Count;

pub const MAX_MIRRORS: usize = 16;

/// Sends a copy of each request to another pool, and drops the response. The client never waits
/// for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mirror {
    /// The name of an UpstreamPool.
    #[schemars(length(min = 1, max = 253), regex(pattern = POOL_NAME))]
    pub pool: String,
    /// The path and query of the copy, with variables. Defaults to those that the backend gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Template>,
    /// Changes to the headers of the copy, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub request_headers: Vec<HeaderRule>,
    /// Whether the copy has no body. Otherwise a request is copied only if its body fits the
    /// retries.replayBuffer of the pool that serves it.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub skip_body: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fraction: Option<Fraction>,
}

/// The share of requests that are copied, chosen at random. If unset, all are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fraction {
    /// How many requests are copied, out of each denominator.
    pub numerator: Count<0, 2_147_483_647>,
    /// Defaults to 100, which makes numerator a percentage.
    #[serde(default = "Fraction::percent")]
    pub denominator: Count<1, 2_147_483_647>,
}

impl Fraction {
    pub const fn percent() -> Count<1, 2_147_483_647> {
        Count::new(100)
    }
}

impl Mirror {
    pub fn check(&self) -> Result<(), FieldError> {
        if let Some(path) = &self.path {
            check_path("path", path)?;
        }
        if self
            .fraction
            .is_some_and(|it| it.numerator.get() > it.denominator.get())
        {
            return Err(FieldError::new(
                "fraction.numerator",
                "must not be above the denominator",
            ));
        }
        check_request_rules("requestHeaders", &self.request_headers)
    }
}

/// Replaces error responses with the response of another pool to a GET for /. That pool gets the
/// status in X-Code, the client's Accept in X-Format, and the path in X-Original-URI.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorPages {
    /// The statuses to replace.
    #[schemars(length(min = 1, max = 256))]
    pub statuses: Vec<Count<400, 599>>,
    /// The name of an UpstreamPool. While it is unset or fails, the client gets the status with the
    /// proxy's own plain page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), regex(pattern = POOL_NAME))]
    pub pool: Option<String>,
    /// Changes to the headers that this pool gets, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub request_headers: Vec<HeaderRule>,
    /// Whether only the proxy's own errors are replaced, and not those of a backend.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub only_own_errors: bool,
}

impl ErrorPages {
    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        check_request_rules("requestHeaders", &self.request_headers)
    }
}
