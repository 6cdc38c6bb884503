//! A rule: a match, the policies that a request has to pass, and an action.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::policy::check_each;
use crate::config::{
    Affinity, BasicAuth, CheckedRegex, Cidr, Compression, Cors, ErrorPages, ExternalAuth,
    FilterRef, HeaderEdits, HeaderRules, Html, Limits, MAX_MIRRORS, Match, MaxBodySize, Mirror,
    PoolRef, ProxyHeaders, Redirect, Respond, ResponseRewrite, Rewrite, RuleTimeouts, RuleTracing,
    Satisfy, sparse,
};
use crate::decode::FieldError;

/// A rule has exactly one of `pools`, `redirect` and `respond`, unless it is unavailable or all of
/// its requests are unresolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub r#match: Match,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unresolved: Option<Box<Unresolved>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Redirect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub respond: Option<Respond>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewrite: Option<Rewrite>,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub request_headers: HeaderEdits,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub response_headers: HeaderEdits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_body_size: Option<MaxBodySize>,
    /// Whether a request body of unknown length is buffered, so that the backend gets a
    /// `Content-Length`.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub buffer_request_body: bool,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub proxy_headers: ProxyHeaders,
    /// Whether the rule's requests are left out of the access log.
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub skip_access_log: bool,
    /// The clients that the rule serves. If unset, it serves all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_clients: Option<Vec<Cidr>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny_clients: Vec<Cidr>,
    #[serde(skip_serializing_if = "sparse::is_default")]
    pub satisfy: Satisfy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<Box<BasicAuth>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_auth: Option<Box<ExternalAuth>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Box<Limits>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeouts: Option<Box<RuleTimeouts>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cors: Option<Box<Cors>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Box<Affinity>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_rules: Option<Box<HeaderRules>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_rewrite: Option<Box<ResponseRewrite>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_pages: Option<Box<ErrorPages>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Box<RuleTracing>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<FilterRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub html: Option<Html>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// Why the rule cannot be served. The rule keeps its match and responds with 503, so that its
    /// requests never fall through to a broader rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// The position that `explain` reports for the rule, if one rule of the user's object has
    /// become several here. Defaults to its position in the route.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_index: Option<u32>,
}

/// The share of a rule's requests that gets a 500, since what they were meant for does not exist
/// or cannot be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unresolved {
    /// Relative to the weights of the rule's pools.
    pub weight: u32,
    pub reason: String,
}

/// Where a rule names a pool. It is displayed as the path of that field.
#[derive(Clone, Copy, PartialEq)]
pub enum PoolField {
    Pools(usize),
    ExternalAuth,
    Mirror(usize),
    ErrorPages,
}

impl fmt::Display for PoolField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pools(index) => write!(f, "pools[{index}].name"),
            Self::ExternalAuth => f.write_str("externalAuth.pool"),
            Self::Mirror(index) => write!(f, "mirrors[{index}].pool"),
            Self::ErrorPages => f.write_str("errorPages.pool"),
        }
    }
}

impl Rule {
    /// Makes a rule that responds with 503.
    pub fn unavailable(r#match: Match, reason: impl Into<String>) -> Self {
        Self {
            r#match,
            unavailable: Some(reason.into()),
            ..Self::default()
        }
    }

    /// Adds to the share of requests that gets a 500. The first reason is kept.
    pub fn add_unresolved(&mut self, weight: u32, reason: &str) {
        let reason = reason.to_owned();
        let share = self
            .unresolved
            .get_or_insert(Box::new(Unresolved { weight: 0, reason }));
        share.weight = share.weight.saturating_add(weight);
    }

    /// Lists every pool that the rule sends something to.
    pub fn pool_names(&self) -> impl Iterator<Item = (PoolField, &str)> {
        let pools = self.pools.iter().enumerate();
        let mirrors = self.mirrors.iter().enumerate();
        let error_pool = self.error_pages.iter().flat_map(|pages| &pages.pool);
        pools
            .map(|(index, pool)| (PoolField::Pools(index), &pool.name))
            .chain(
                self.external_auth
                    .iter()
                    .map(|auth| (PoolField::ExternalAuth, &auth.pool)),
            )
            .chain(mirrors.map(|(index, mirror)| (PoolField::Mirror(index), &mirror.pool)))
            .chain(error_pool.map(|pool| (PoolField::ErrorPages, pool)))
            .map(|(field, name)| (field, name.as_str()))
    }

    /// Lists the regexes for headers and queries, which are all but the `pathRegex`.
    pub fn value_regexes(&self) -> impl Iterator<Item = &str> {
        let headers = self.r#match.headers.iter().filter(|header| header.regex);
        let parameters = self.r#match.query_params.iter().filter(|it| it.regex);
        let replacements = self
            .response_rewrite
            .iter()
            .flat_map(|it| it.replacements());
        headers
            .map(|header| header.value.as_str())
            .chain(parameters.map(|parameter| parameter.value.as_str()))
            .chain(replacements.filter_map(|(_, replacement)| replacement.pattern()))
    }

    /// Whether the rule may turn some clients away, or all. A custom filter may authenticate.
    pub fn is_restricted(&self) -> bool {
        self.allow_clients.is_some()
            || !self.deny_clients.is_empty()
            || self.basic_auth.is_some()
            || self.external_auth.is_some()
            || self.limits.as_ref().is_some_and(|limits| limits.refuses())
            || self.unavailable.is_some()
            || (self.unresolved.is_some() && self.pools.is_empty())
            || !self.filters.is_empty()
            || self
                .respond
                .as_ref()
                .is_some_and(|it| it.status.get() >= 400)
    }

    /// Checks the constraints that decoding does not enforce. Whether the pools exist is not
    /// checked.
    pub fn check(&self) -> Result<(), FieldError> {
        // While this is held, the other checks do not parse the regex again.
        let regex = self.r#match.path_regex.as_deref().map(CheckedRegex::new);
        self.check_without_compiling()?;
        match regex {
            Some(Err(reason)) => Err(FieldError::new("match.pathRegex", reason)),
            _ => Ok(()),
        }
    }

    /// Like [`Self::check`], but does not find a `pathRegex` that is too large to compile.
    pub fn check_without_compiling(&self) -> Result<(), FieldError> {
        self.r#match.check().map_err(within("match"))?;
        self.check_action()?;
        self.check_policies()?;
        if let Some(html) = &self.html {
            html.check().map_err(within("html"))?;
        }
        if let Some(compression) = &self.compression
            && compression.algorithms.is_empty()
        {
            return Err(FieldError::new(
                "compression.algorithms",
                "name at least one of zstd, br and gzip",
            ));
        }
        self.request_headers
            .check()
            .map_err(within("requestHeaders"))?;
        self.response_headers
            .check()
            .map_err(within("responseHeaders"))
    }

    fn check_policies(&self) -> Result<(), FieldError> {
        fn check<T>(
            field: &'static str,
            policy: &Option<Box<T>>,
            check: fn(&T) -> Result<(), FieldError>,
        ) -> Result<(), FieldError> {
            policy
                .as_deref()
                .map_or(Ok(()), check)
                .map_err(within(field))
        }
        check("basicAuth", &self.basic_auth, BasicAuth::check)?;
        check("externalAuth", &self.external_auth, ExternalAuth::check)?;
        check("limits", &self.limits, Limits::check)?;
        check("cors", &self.cors, Cors::check)?;
        check("affinity", &self.affinity, Affinity::check)?;
        check("headerRules", &self.header_rules, HeaderRules::check)?;
        check_each("pools", &self.pools, |pool| {
            check("headerRules", &pool.header_rules, HeaderRules::check)
        })?;
        check(
            "responseRewrite",
            &self.response_rewrite,
            ResponseRewrite::check,
        )?;
        check("errorPages", &self.error_pages, ErrorPages::check)?;
        check("tracing", &self.tracing, |tracing| {
            tracing
                .span_name
                .as_ref()
                .map_or(Ok(()), |name| name.check("spanName"))
        })?;
        if self.mirrors.len() > MAX_MIRRORS {
            return Err(FieldError::new(
                "mirrors",
                format!("must have at most {MAX_MIRRORS} entries"),
            ));
        }
        check_each("mirrors", &self.mirrors, Mirror::check)
    }

    /// Checks that the rule has exactly one action, and only the settings that apply to it.
    fn check_action(&self) -> Result<(), FieldError> {
        let forwards = !self.pools.is_empty() || self.unresolved.is_some();
        let actions = [forwards, self.redirect.is_some(), self.respond.is_some()];
        if actions.iter().filter(|is_set| **is_set).count() != 1 && self.unavailable.is_none() {
            return Err(FieldError::new(
                "",
                "set exactly one of pools, redirect and respond",
            ));
        }
        for (field, is_set) in [
            ("rewrite", self.rewrite.is_some()),
            ("requestHeaders", !self.request_headers.is_empty()),
            (
                "headerRules.request",
                self.header_rules
                    .as_ref()
                    .is_some_and(|it| !it.request.is_empty()),
            ),
            ("affinity", self.affinity.is_some()),
            ("responseRewrite", self.response_rewrite.is_some()),
            ("mirrors", !self.mirrors.is_empty()),
        ] {
            if is_set && !forwards {
                return Err(FieldError::new(
                    field,
                    "set it only with pools: no other request goes to a backend",
                ));
            }
        }
        if let Some(redirect) = &self.redirect {
            redirect.check(&self.r#match).map_err(within("redirect"))?;
        }
        if let Some(respond) = &self.respond {
            respond.check().map_err(within("respond"))?;
        }
        if let Some(rewrite) = &self.rewrite {
            rewrite.check(&self.r#match).map_err(within("rewrite"))?;
        }
        Ok(())
    }
}

fn within(field: &'static str) -> impl Fn(FieldError) -> FieldError {
    move |error| error.within(field)
}
