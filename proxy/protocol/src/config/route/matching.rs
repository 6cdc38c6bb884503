use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::headers::{TOKEN, check_token};
use crate::config::regex::needs_backtracking;
use crate::config::sparse;
use crate::config::{PathRegex, check_value_regex, regex_groups};
use crate::decode::FieldError;

/// The conditions that a request must all meet to match the rule. If unset, every request matches.
/// When several rules match, an exact path wins over a pathRegex, a pathRegex over any prefix, and
/// a longer prefix over a shorter one. Ties go to the higher priority, then to a rule with methods,
/// then to the rule with the most headers, then the most cookies, and then the most query
/// parameters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.path), has(self.pathPrefix), has(self.pathRegex)]\
             .filter(given, given).size() <= 1",
    "message": "set only one of path, pathPrefix and pathRegex",
}]))]
pub struct Match {
    /// Matches the whole path, without the query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = path_rules()))]
    pub path: Option<String>,
    /// Matches whole segments at the start of the path: /api matches /api and /api/users, but not
    /// /apiary.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = path_rules()))]
    pub path_prefix: Option<String>,
    /// A regular expression in RE2 syntax, with look-around. It must match the whole path, after
    /// percent-decoding.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub path_regex: Option<String>,
    /// The request must have one of these methods, such as GET. If unset, any method matches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 64), regex(pattern = METHOD)))]
    pub methods: Vec<String>,
    /// The request must have all of these headers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub headers: Vec<HeaderMatch>,
    /// The request must have all of these cookies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub cookies: Vec<CookieMatch>,
    /// The request's query must have all of these parameters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub query_params: Vec<QueryMatch>,
    /// Among rules with the same path, the higher priority wins, and unset counts as 0. A pathRegex
    /// with a priority ranks like a prefix of that many bytes, and after every pathRegex without
    /// one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -32768, max = 32767))]
    pub priority: Option<i32>,
    /// Whether repeated slashes count as one, as in nginx. //api then matches /api instead of
    /// getting a 400. The backend gets the merged path if the rule rewrites the path, or if the
    /// unmerged path could be mistaken for another rule's. As in nginx, a path gets a 400 if it
    /// climbs above the root, or has %00 or an invalid escape.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub merge_slashes: bool,
}

/// Methods are case-sensitive, so one in lower case would never match.
const METHOD: &str = "^[-_0-9A-Z]+$";

/// A header that a request must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeaderMatch {
    /// The header's name. It is case-insensitive.
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub name: String,
    /// The exact value. If the header is repeated, one of its lines must have this value.
    #[schemars(length(max = 4096))]
    pub value: String,
    /// Whether value is a regular expression in RE2 syntax, which must match a whole line's value.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub regex: bool,
}

/// A cookie that a request must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CookieMatch {
    /// The cookie's name.
    #[schemars(length(max = 256), regex(pattern = TOKEN))]
    pub name: String,
    /// The exact value.
    #[schemars(length(max = 4096))]
    pub value: String,
}

/// A parameter that a request's query must have. Its name and value are compared after
/// percent-decoding, and a + counts as a space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueryMatch {
    /// The parameter's name. It is case-sensitive.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The exact value. If the parameter is repeated, its first value counts.
    #[schemars(length(max = 4096))]
    pub value: String,
    /// Whether value is a regular expression in RE2 syntax, which must match the whole value.
    #[serde(default, skip_serializing_if = "sparse::is_default")]
    pub regex: bool,
}

impl Match {
    /// Returns the compiled `pathRegex`, if there is a valid one.
    pub fn compiled_regex(&self) -> Option<PathRegex> {
        PathRegex::new(self.path_regex.as_deref()?).ok()
    }

    pub fn has_look_around(&self) -> bool {
        self.path_regex.as_deref().is_some_and(needs_backtracking)
    }

    /// Checks only the syntax of a `pathRegex`. [`Rule::check`](super::Rule::check) compiles it.
    pub fn check(&self) -> Result<(), FieldError> {
        match (&self.path, &self.path_prefix, &self.path_regex) {
            (None, None, None) => {}
            (Some(path), None, None) => {
                check_path(path).map_err(|reason| FieldError::new("path", reason))?;
            }
            (None, Some(prefix), None) => {
                check_path(prefix).map_err(|reason| FieldError::new("pathPrefix", reason))?;
            }
            (None, None, Some(pattern)) => {
                regex_groups(pattern).map_err(|reason| FieldError::new("pathRegex", reason))?;
            }
            _ => {
                let reason = "set only one of path, pathPrefix and pathRegex";
                return Err(FieldError::new("", reason));
            }
        }
        for (index, method) in self.methods.iter().enumerate() {
            if method.is_empty()
                || !method
                    .bytes()
                    .all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_'))
            {
                let reason = format!("{method:?} is not a method in upper case, such as GET");
                return Err(FieldError::new(format!("methods[{index}]"), reason));
            }
        }
        for (index, header) in self.headers.iter().enumerate() {
            check_token(&format!("headers[{index}].name"), &header.name)?;
            if header.regex {
                check_value_regex(&header.value)
                    .map_err(|why| FieldError::new(format!("headers[{index}].value"), why))?;
            }
        }
        for (index, parameter) in self.query_params.iter().enumerate() {
            if parameter.regex {
                check_value_regex(&parameter.value)
                    .map_err(|why| FieldError::new(format!("queryParams[{index}].value"), why))?;
            }
        }
        for (index, cookie) in self.cookies.iter().enumerate() {
            check_token(&format!("cookies[{index}].name"), &cookie.name)?;
        }
        Ok(())
    }
}

/// Returns the CEL rules that do the same as [`check_path`].
fn path_rules() -> serde_json::Value {
    serde_json::json!([
        {"rule": "self.startsWith('/')", "message": "must start with /"},
        {
            "rule": r"!self.matches('[?#; [:cntrl:]]')",
            "message": "must not contain ?, #, ;, a space or a control character",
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
    } else if path.contains(|c: char| matches!(c, '?' | '#' | ';' | ' ') || c.is_ascii_control()) {
        "must not contain ?, #, ;, a space or a control character"
    } else if ["//", "\\", "%2f", "%5c"]
        .iter()
        .any(|separator| lower.contains(separator))
    {
        "must not contain //, \\, %2F or %5C"
    } else if lower
        .replace("%2e", ".")
        .split('/')
        .any(|segment| matches!(segment, "." | ".."))
    {
        "must not contain a . or .. segment"
    } else {
        return Ok(());
    };
    Err(format!("{path:?} {problem}"))
}
