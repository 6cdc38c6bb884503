//! Authentication: by password, or by asking another service.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::headers::check_request_rules;
use super::{HeaderRule, POOL_NAME, PasswordHash, check_each, check_text};
use crate::config::headers::{TOKEN, check_name, check_token};
use crate::config::{Template, sparse};
use crate::decode::FieldError;
use crate::units::{Count, Timeout};

/// Asks for a user name and a password (RFC 7617).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BasicAuth {
    #[serde(default)]
    pub realm: String,
    /// Each user's hash, as in an htpasswd file.
    pub users: BTreeMap<String, String>,
}

impl BasicAuth {
    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        check_text("realm", &self.realm)?;
        for (user, hash) in &self.users {
            PasswordHash::parse(hash)
                .map_err(|why| FieldError::new(format!("users.{user}"), format!("it {why}")))?;
        }
        Ok(())
    }
}

/// Asks a service about each request, with the request's headers and without its body. A 2xx lets
/// the request pass, and a 401 or a 403 goes to the client. After any other status, or a failure,
/// the client gets a 500.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalAuth {
    /// The name of the service's UpstreamPool. While it is missing, the rule's requests get a 503.
    #[schemars(length(min = 1, max = 253), regex(pattern = POOL_NAME))]
    pub pool: String,
    /// The path and query to ask, with variables.
    pub path: Template,
    /// The method to ask with. Defaults to GET.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = TOKEN))]
    pub method: Option<String>,
    /// Changes to the headers that the service gets, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub request_headers: Vec<HeaderRule>,
    /// The headers of the service's response that the backend gets. The client's own headers with
    /// these names are always removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 256), regex(pattern = TOKEN)))]
    pub response_headers: Vec<String>,
    /// The URL that a client is redirected to in place of a 401, with variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<Template>,
    /// Whether the client gets the service's cookies with any response, and not only with a success
    /// or a redirect.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub always_set_cookie: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<AuthCache>,
}

/// Lets each worker remember the service's responses. One that sets a cookie, or whose
/// Cache-Control forbids it, is not remembered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuthCache {
    /// The variables that the response depends on, such as $http_authorization. A request for which
    /// they are empty does not use the cache.
    pub key: Template,
    /// How long responses are remembered. The first entry for a status counts.
    #[schemars(length(min = 1, max = 8))]
    pub durations: Vec<CacheDuration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheDuration {
    /// The statuses that this is for. If unset, it is for a 2xx, a 401 and a 403.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub statuses: Vec<Count<100, 999>>,
    /// How long such a response is remembered.
    pub duration: Timeout,
}

impl ExternalAuth {
    pub fn check(&self) -> Result<(), FieldError> {
        check_path("path", &self.path)?;
        if let Some(method) = &self.method {
            check_token("method", method)?;
        }
        check_request_rules("requestHeaders", &self.request_headers)?;
        check_each("responseHeaders", &self.response_headers, |name| {
            if name.eq_ignore_ascii_case("host") {
                return Err(FieldError::new("", "the service cannot set Host"));
            }
            check_name(name)
        })?;
        if let Some(url) = &self.sign_in {
            url.check("signIn")?;
        }
        let cache = self.cache.as_ref();
        cache.map_or(Ok(()), |cache| cache.key.check("cache.key"))
    }
}

/// Checks the path and query of a request that the proxy makes itself.
pub(super) fn check_path(field: &str, path: &Template) -> Result<(), FieldError> {
    if !path.0.starts_with(['/', '$']) || path.0.contains([' ', '#']) {
        let reason = format!("{:?} must start with /, and have no space or #", path.0);
        return Err(FieldError::new(field, reason));
    }
    path.check(field)
}

/// Whether a client has to pass All of allowClients, basicAuth and externalAuth, or Any one of
/// those that are set. denyClients and client certificates apply either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Satisfy {
    #[default]
    All,
    Any,
}
