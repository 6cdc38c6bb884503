//! Changes to headers that depend on the request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check_each;
use crate::config::headers::{TOKEN, check_name};
use crate::config::{Template, check_value_regex, sparse};
use crate::decode::FieldError;
use crate::units::Count;

/// Changes to headers, with variables. They are applied in order, after requestHeaders and
/// responseHeaders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HeaderRules {
    /// Changes to the headers that the backend gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub request: Vec<HeaderRule>,
    /// Changes to the headers that the client gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub response: Vec<HeaderRule>,
}

/// Sets, adds or removes one header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeaderRule {
    /// The header's name. To remove every header that starts alike, end it with *.
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub name: String,
    /// The value, with variables. If it is empty, the header is only removed.
    #[serde(default, skip_serializing_if = "Template::is_empty")]
    pub value: Template,
    /// Whether headers of the same name are kept.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub append: bool,
    /// Limits the change to responses with these statuses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub statuses: Vec<Count<100, 999>>,
}

impl HeaderRule {
    /// The statuses that nginx's `add_header` applies to.
    pub const SUCCESSES: [u16; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];

    pub fn set(name: &str, value: impl Into<Template>) -> Self {
        Self {
            name: name.to_owned(),
            value: value.into(),
            ..Self::default()
        }
    }

    pub fn check(&self) -> Result<(), FieldError> {
        check_name(&self.name).map_err(|error| FieldError::new("name", error.to_string()))?;
        if self.name.ends_with('*') && (self.append || !self.value.is_empty()) {
            return Err(FieldError::new("name", "a name with * can only be removed"));
        }
        self.value.check("value")
    }
}

impl HeaderRules {
    pub fn is_empty(&self) -> bool {
        self.request.is_empty() && self.response.is_empty()
    }

    pub fn check(&self) -> Result<(), FieldError> {
        check_request_rules("request", &self.request)?;
        check_each("response", &self.response, HeaderRule::check)
    }
}

pub(super) fn check_request_rules(field: &str, rules: &[HeaderRule]) -> Result<(), FieldError> {
    check_each(field, rules, |rule| {
        if !rule.statuses.is_empty() {
            return Err(FieldError::new("statuses", "a request has no status"));
        }
        if rule.name.eq_ignore_ascii_case("host") && (rule.append || rule.value.is_empty()) {
            return Err(FieldError::new("name", "a request has exactly one Host"));
        }
        rule.check()
    })
}

/// Corrects the URLs and cookies of a backend that does not know where clients see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResponseRewrite {
    /// Replaces the start of the URL in Location and Refresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Replacement>,
    /// Replaces a cookie's whole Domain. Its case and a leading dot do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cookie_domain: Option<Replacement>,
    /// Replaces the start of a cookie's Path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cookie_path: Option<Replacement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replacement {
    /// The text to replace, with variables.
    pub from: Template,
    /// The text to put there, with variables.
    pub to: Template,
    /// Whether from is a regular expression, without variables. It must then match the whole value,
    /// and to may have $1 to $9.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub regex: bool,
}

impl Replacement {
    pub fn pattern(&self) -> Option<&str> {
        self.regex.then_some(&self.from.0)
    }

    pub fn check(&self) -> Result<(), FieldError> {
        let groups = match self.pattern() {
            Some(pattern) => check_value_regex(pattern).map_err(|why| FieldError::new("from", why)),
            None => self.from.check("from").map(|()| 0),
        };
        self.to.check_with_groups("to", groups?)
    }
}

impl ResponseRewrite {
    /// Returns each replacement that is set, with the name of its field.
    pub fn replacements(&self) -> impl Iterator<Item = (&'static str, &Replacement)> {
        let all = [
            ("location", &self.location),
            ("cookieDomain", &self.cookie_domain),
            ("cookiePath", &self.cookie_path),
        ];
        all.into_iter()
            .filter_map(|(field, replacement)| Some((field, replacement.as_ref()?)))
    }

    pub(in crate::config) fn check(&self) -> Result<(), FieldError> {
        self.replacements()
            .try_for_each(|(field, it)| it.check().map_err(|error| error.within(field)))
    }
}
