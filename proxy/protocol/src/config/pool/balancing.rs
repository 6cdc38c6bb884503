use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Template;
use crate::config::headers::{TOKEN, check_token};
use crate::decode::FieldError;
use crate::units::Count;

/// How an endpoint is chosen for each request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.hashOn) == (self.algorithm == 'ConsistentHash')",
    "message": "set it if and only if the algorithm is ConsistentHash",
    "fieldPath": ".hashOn",
}]))]
pub struct LoadBalancing {
    /// LeastRequests prefers endpoints with fewer requests in flight. RoundRobin uses the endpoints
    /// in turn. ConsistentHash sends requests with the same value of hashOn to the same endpoint,
    /// on every worker and node. All three respect weights.
    pub algorithm: Algorithm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash_on: Option<HashOn>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Algorithm {
    #[default]
    LeastRequests,
    RoundRobin,
    ConsistentHash,
}

/// The value that ConsistentHash hashes. Set exactly one of cookie, header, key and clientIP. A
/// request without the cookie or the header is balanced by LeastRequests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.cookie), has(self.header), has(self.key), has(self.clientIP) && \
        self.clientIP]\
             .exists_one(given, given)",
    "message": "set exactly one of cookie, header, key and clientIP: true",
}]))]
pub struct HashOn {
    /// Hashes the value of the cookie with this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub cookie: Option<String>,
    /// Hashes the value of the header with this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub header: Option<String>,
    /// Hashes the client's IP address.
    #[serde(default, rename = "clientIP", skip_serializing_if = "Option::is_none")]
    pub client_ip: Option<bool>,
    /// Hashes text with variables, such as $host$request_uri.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Template>,
    /// Spreads the requests with one value over up to this many endpoints, which are always the
    /// same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Count<1, 1024>>,
}

impl LoadBalancing {
    pub(super) fn check(&self) -> Result<(), FieldError> {
        if self.hash_on.is_some() != (self.algorithm == Algorithm::ConsistentHash) {
            return Err(FieldError::new(
                "hashOn",
                "set it if and only if the algorithm is ConsistentHash",
            ));
        }
        let Some(hash_on) = &self.hash_on else {
            return Ok(());
        };
        let by_client_ip = hash_on.client_ip == Some(true);
        match (&hash_on.cookie, &hash_on.header, &hash_on.key, by_client_ip) {
            (Some(name), None, None, false) => check_token("hashOn.cookie", name),
            (None, Some(name), None, false) => check_token("hashOn.header", name),
            (None, None, Some(key), false) => key.check("hashOn.key"),
            (None, None, None, true) => Ok(()),
            _ => Err(FieldError::new(
                "hashOn",
                "set exactly one of cookie, header, key and clientIP: true",
            )),
        }
    }
}
