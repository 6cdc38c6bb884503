use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::headers::{TOKEN, check_token};
use crate::config::sparse;
use crate::decode::FieldError;
use crate::units::Count;

const ATTRIBUTE: &str = r"^[^\x00-\x1f\x7f;]+$";

/// Gives each client a cookie that keeps it on one endpoint. The cookie is valid on every node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    /// The cookie's name.
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub cookie: String,
    pub mode: AffinityMode,
    /// Whether a client also stays with its pool, if the rule has several. A pool whose weight is 0
    /// keeps no client.
    pub keep_pool: bool,
    /// Whether a client stays with the endpoint of a retry. If not, its next request tries the
    /// first endpoint again.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub change_on_failure: bool,
    /// The cookie's Path.
    #[schemars(length(max = 4096), regex(pattern = ATTRIBUTE))]
    pub path: String,
    /// The cookie's Domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 254), regex(pattern = ATTRIBUTE))]
    pub domain: Option<String>,
    /// For how many seconds the cookie lasts. If unset, it lasts until the browser is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age_seconds: Option<Count<0, 2_000_000_000>>,
    /// The cookie's SameSite: Strict, Lax or None. NoneIfKnown is None, except for the old browsers
    /// that misread it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_site: Option<SameSite>,
    /// Whether the cookie is Secure even if the request was not HTTPS.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub secure: bool,
}

impl Default for Affinity {
    fn default() -> Self {
        Self {
            cookie: "rota-affinity".into(),
            mode: AffinityMode::Persistent,
            keep_pool: true,
            change_on_failure: false,
            path: "/".into(),
            domain: None,
            max_age_seconds: None,
            same_site: None,
            secure: false,
        }
    }
}

/// With Persistent, a client stays for as long as its endpoint is usable. With Balanced, a new
/// endpoint also takes its share of the clients from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AffinityMode {
    Persistent,
    Balanced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SameSite {
    Strict,
    Lax,
    None,
    NoneIfKnown,
}

impl Affinity {
    /// Whether `text` can be the value of a cookie's attribute.
    pub fn is_attribute(text: &str) -> bool {
        !text.is_empty() && !text.contains(|c: char| c == ';' || c.is_ascii_control())
    }

    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        for (field, text) in [("path", Some(&self.path)), ("domain", self.domain.as_ref())] {
            if text.is_some_and(|text| !Self::is_attribute(text)) {
                let reason = "must not be empty, or contain ; or a control character";
                return Err(FieldError::new(field, reason));
            }
        }
        check_token("cookie", &self.cookie)
    }
}
