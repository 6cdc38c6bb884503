use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_each;
use crate::config::headers::{TOKEN, check_token};
use crate::config::sparse;
use crate::decode::FieldError;
use crate::units::Count;

const ORIGIN: &str =
    r"^(\*|null|[a-zA-Z][-+.a-zA-Z0-9]*://((\*\.)?[-._:\[\]a-zA-Z0-9]+|\*(:[0-9]+)?))$";

/// Lets pages of other origins call the rule. The proxy responds to their OPTIONS requests itself,
/// before any authentication, and adds the Access-Control headers to every other response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cors {
    /// Origins such as https://shop.example.com or https://*.example.com:8443, where * is one
    /// label. A * alone allows every origin, and browsers then send no credentials.
    #[schemars(length(max = 1024), inner(length(max = 300), regex(pattern = ORIGIN)))]
    pub allow_origins: Vec<String>,
    /// The methods that a page may use, besides GET, HEAD and POST.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 64), regex(pattern = TOKEN)))]
    pub allow_methods: Vec<String>,
    /// The request headers that a page may set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 256), regex(pattern = TOKEN)))]
    pub allow_headers: Vec<String>,
    /// The response headers that a page may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 256), regex(pattern = TOKEN)))]
    pub expose_headers: Vec<String>,
    /// Whether a page may send cookies and other credentials.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub allow_credentials: bool,
    /// For how many seconds a browser may remember the response to a preflight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_age_seconds: Option<Count<0, 2_000_000_000>>,
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub mode: CorsMode,
}

/// Whose rules apply. With GatewayAPI, the * in an origin is any number of labels, and the proxy
/// responds to the preflights of every origin but to no other OPTIONS request. Together with
/// allowCredentials, a * as an origin, a method or a header then allows what the browser asks for,
/// so the origin * lets every site use the user's cookies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CorsMode {
    #[default]
    IngressNginx,
    #[serde(rename = "GatewayAPI")]
    GatewayApi,
}

impl Cors {
    /// Whether `text` can be one of `allow_origins`.
    pub fn is_origin(text: &str) -> bool {
        let consists_of = |text: &str, others: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        matches!(text, "*" | "null")
            || text.split_once("://").is_some_and(|(scheme, host)| {
                let is_any_host = host == "*"
                    || host
                        .strip_prefix("*:")
                        .is_some_and(|port| port.parse::<u16>().is_ok());
                consists_of(scheme, "-+.")
                    && (is_any_host
                        || consists_of(host.strip_prefix("*.").unwrap_or(host), "-._:[]"))
            })
    }

    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        check_each("allowOrigins", &self.allow_origins, |origin| {
            if Self::is_origin(origin) {
                return Ok(());
            }
            let reason = format!("{origin:?} is not an origin, such as https://example.com");
            Err(FieldError::new("", reason))
        })?;
        for (field, names) in [
            ("allowMethods", &self.allow_methods),
            ("allowHeaders", &self.allow_headers),
            ("exposeHeaders", &self.expose_headers),
        ] {
            check_each(field, names, |name| check_token("", name))?;
        }
        Ok(())
    }
}
