//! The parts of a rule's `match` that no index covers, and the order of rules with the same path.

use std::cmp::Reverse;

use rota_http::RequestHead;
use rota_protocol::config::{CookieMatch, HeaderMatch, Match, PathRegex, QueryMatch};

/// Decides whether a rule matches a request, once the host and path indexes have led to that rule.
#[derive(Clone)]
pub struct Matcher {
    /// Whether the `*` of a wildcard host covers only one label.
    is_single_label: bool,
    pub merges_slashes: bool,
    pub priority: i32,
    /// `None` if the host and path are enough, as they are for most rules.
    conditions: Option<Box<Conditions>>,
}

#[derive(Clone)]
struct Conditions {
    path_regex: Option<PathRegex>,
    methods: Box<[String]>,
    /// Each with its regex, if it is one.
    headers: Box<[(HeaderMatch, Option<PathRegex>)]>,
    cookies: Box<[CookieMatch]>,
    parameters: Box<[(QueryMatch, Option<PathRegex>)]>,
}

impl Matcher {
    pub fn new(r#match: &Match, is_single_label: bool) -> Self {
        // A regex without a priority goes before every prefix.
        let default_priority = match r#match.path_regex {
            Some(_) => i32::MAX,
            None => 0,
        };
        Self {
            is_single_label,
            merges_slashes: r#match.merge_slashes,
            priority: r#match.priority.unwrap_or(default_priority),
            conditions: Conditions::new(r#match).map(Box::new),
        }
    }

    /// Returns the key that sorts rules with the same path: by higher priority, then those that
    /// name a method, then by more headers, cookies and query parameters.
    pub fn sort_key(&self) -> impl Ord + use<> {
        let conditions = self.conditions.as_deref();
        let takes_any_method = conditions.is_none_or(|conditions| conditions.methods.is_empty());
        let counts = conditions.map(|it| (it.headers.len(), it.cookies.len(), it.parameters.len()));
        (
            Reverse(self.priority),
            takes_any_method,
            Reverse(counts.unwrap_or_default()),
        )
    }

    /// Returns the rule's regex as text, which is empty if it has none.
    pub fn pattern(&self) -> &str {
        let regex = self
            .conditions
            .as_ref()
            .and_then(|it| it.path_regex.as_ref());
        regex.map_or("", PathRegex::pattern)
    }

    /// Checks `request` with `path` in place of its own. `is_multi_label` says whether a wildcard
    /// had to cover several labels of its host.
    ///
    /// Returns `None` if a regex with look-around cannot decide.
    pub fn matches(
        &self,
        request: &RequestHead,
        path: &[u8],
        is_multi_label: bool,
    ) -> Option<bool> {
        if is_multi_label && self.is_single_label {
            return Some(false);
        }
        match &self.conditions {
            Some(conditions) => conditions.matches(request, path),
            None => Some(true),
        }
    }
}

impl Conditions {
    fn new(r#match: &Match) -> Option<Self> {
        let Match {
            methods,
            headers,
            cookies,
            query_params,
            ..
        } = r#match;
        let path_regex = r#match.compiled_regex();
        if path_regex.is_none()
            && methods.is_empty()
            && headers.is_empty()
            && cookies.is_empty()
            && query_params.is_empty()
        {
            return None;
        }
        let compile = |is_regex: bool, value: &str| is_regex.then(|| PathRegex::new(value).ok())?;
        Some(Self {
            path_regex,
            methods: methods.as_slice().into(),
            headers: headers
                .iter()
                .map(|it| (it.clone(), compile(it.regex, &it.value)))
                .collect(),
            cookies: cookies.as_slice().into(),
            parameters: query_params
                .iter()
                .map(|it| (it.clone(), compile(it.regex, &it.value)))
                .collect(),
        })
    }

    fn matches(&self, request: &RequestHead, path: &[u8]) -> Option<bool> {
        let has_method = |method: &String| method.as_bytes() == request.method();
        let is_match = |value: &[u8], expected: &str, regex: &Option<PathRegex>| match regex {
            Some(regex) => regex.is_match(value),
            None => value == expected.as_bytes(),
        };
        let has_header = |(header, regex): &(HeaderMatch, _)| {
            let mut values = request.fields.values(&header.name);
            values.any(|value| is_match(value, &header.value, regex))
        };
        let has_parameter = |(parameter, regex): &(QueryMatch, _)| {
            form_urlencoded::parse(request.query().unwrap_or_default())
                .find(|(name, _)| *name == parameter.name)
                .is_some_and(|(_, value)| is_match(value.as_bytes(), &parameter.value, regex))
        };
        let has_cookie = |it: &CookieMatch| request.cookie(&it.name) == Some(it.value.as_bytes());
        let has_the_rest = (self.methods.is_empty() || self.methods.iter().any(has_method))
            && self.headers.iter().all(has_header)
            && self.cookies.iter().all(has_cookie)
            && self.parameters.iter().all(has_parameter);
        match &self.path_regex {
            Some(regex) if has_the_rest => regex.try_match(path),
            _ => Some(has_the_rest),
        }
    }
}

/// Returns the rule's `pathPrefix` without trailing slashes. It is empty if any path matches.
pub fn path_prefix(r#match: &Match) -> &str {
    let prefix = r#match.path_prefix.as_deref().unwrap_or_default();
    prefix.trim_end_matches('/')
}
