//! An HTTP route: hosts and rules, and the fleets that should serve them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rota_protocol::config::{Match, Rule, check_host};
use rota_protocol::decode::FieldError;

use super::{Certificate, Diagnostic, Origin};

/// Every rule of an invalid route repeats the reason, which may quote a long value.
const MAX_REASON_LENGTH: usize = 512;

/// One route of a proxy config, before its hosts, backends and certificate are resolved. An object
/// can become several routes. The lists are shared with the source that read them.
#[derive(PartialEq)]
pub struct Route {
    pub origin: Arc<Origin>,
    /// The name in a config, and so in logs and metrics. All routes of one object have the same.
    pub name: String,
    /// The names of the fleets that should serve the route.
    pub parents: Arc<[String]>,
    /// The names of listeners in those fleets. Empty means every listener that takes routes.
    pub listeners: Arc<[String]>,
    /// Empty means any host that no other route names.
    pub hosts: Arc<[String]>,
    /// Whether `*.example.com` matches one label only, rather than names of any depth.
    pub single_label_wildcards: bool,
    pub tls: Option<RouteTls>,
    /// Each of a rule's `pools` names a [`Backend`](super::Backend) in the route's namespace.
    pub rules: Arc<[Rule]>,
    /// Pairs of a regex in `rules`, and the regex that its rule gets if it is too large to compile.
    /// Without such a stand-in, the rule then matches nothing.
    pub regex_stand_ins: Box<[(String, String)]>,
    /// What messages call the backends that the rules name.
    pub backend_kind: &'static str,
    /// Whether the object's status lists the hosts that it owns. If it does not, a new operator
    /// also looks for them in the fleet's saved config.
    pub status_lists_hosts: bool,
    /// Why the route is invalid. Its `rules` are then [`unavailable_rules`].
    pub error: Option<Box<Diagnostic>>,
}

/// How a route's hosts are served over HTTPS.
#[derive(PartialEq)]
pub struct RouteTls {
    pub certificate: Option<Certificate>,
    /// Whether cleartext requests are redirected to HTTPS.
    pub redirect: bool,
    pub hsts: bool,
}

impl Route {
    pub fn namespace(&self) -> &str {
        &self.origin.key.namespace
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }

    /// Whether the routes differ only in their rules, and those name the same backends and regexes
    /// and restrict the same requests. Nothing else in a rule concerns other routes.
    pub fn uses_the_same_as(&self, other: &Self) -> bool {
        let Self {
            origin,
            name,
            parents,
            listeners,
            hosts,
            single_label_wildcards,
            tls,
            rules: _,
            regex_stand_ins: _,
            backend_kind,
            status_lists_hosts,
            error,
        } = other;
        self.origin == *origin
            && self.name == *name
            && self.parents == *parents
            && self.listeners == *listeners
            && self.hosts == *hosts
            && self.single_label_wildcards == *single_label_wildcards
            && self.tls == *tls
            && self.backend_kind == *backend_kind
            && self.status_lists_hosts == *status_lists_hosts
            && self.error == *error
            && self.backend_names() == other.backend_names()
            && self.regexes().eq(other.regexes())
            && self.restricted_matches().eq(other.restricted_matches())
    }

    /// Lists the rules that may turn some clients away, or all. A custom filter may authenticate.
    pub fn restricted_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| {
            rule.allow_clients.is_some()
                || rule.unavailable.is_some()
                || !rule.filters.is_empty()
                || rule
                    .respond
                    .as_ref()
                    .is_some_and(|it| it.status.get() >= 400)
        })
    }

    fn restricted_matches(&self) -> impl Iterator<Item = &Match> {
        self.restricted_rules().map(|rule| &rule.r#match)
    }

    fn backend_names(&self) -> BTreeSet<&str> {
        let pools = self.rules.iter().flat_map(|rule| &rule.pools);
        pools.map(|pool| pool.name.as_str()).collect()
    }

    fn regexes(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| &rule.r#match.path_regex)
    }

    /// Marks the route as invalid, so that its rules respond with 503.
    pub fn invalidate(&mut self, error: &FieldError) {
        let error = Diagnostic::invalid(&self.origin, error);
        self.rules = unavailable_rules(&self.rules, &error.to_string());
        self.error = Some(Box::new(error));
    }
}

/// Validates hosts and rules as the proxy will. Whether a regex is too large is left to `compile`,
/// which compiles only as many as the namespace may have.
pub fn check_route(hosts: &[String], rules: &[Rule]) -> Result<(), FieldError> {
    for (index, host) in hosts.iter().enumerate() {
        check_host(host).map_err(|why| FieldError::new(format!("spec.hosts[{index}]"), why))?;
    }
    for (index, rule) in rules.iter().enumerate() {
        rule.check_without_compiling()
            .map_err(|error| error.within(format_args!("spec.rules[{index}]")))?;
    }
    Ok(())
}

/// Returns rules that respond with 503 to the requests that `rules` match, so that those requests
/// do not fall through to another route.
pub fn unavailable_rules(rules: &[Rule], reason: &str) -> Arc<[Rule]> {
    rules
        .iter()
        .filter_map(|rule| usable_match(&rule.r#match))
        .map(|r#match| unavailable_rule(r#match, reason))
        .collect()
}

/// Returns a rule that responds with 503.
pub fn unavailable_rule(r#match: Match, reason: &str) -> Rule {
    let reason = &reason[..reason.floor_char_boundary(MAX_REASON_LENGTH)];
    Rule {
        r#match,
        unavailable: Some(reason.to_owned()),
        ..Rule::default()
    }
}

/// Keeps only the broadest of a match's paths. Returns `None` if the match is still invalid.
fn usable_match(original: &Match) -> Option<Match> {
    let mut r#match = original.clone();
    if r#match.path_prefix.is_some() {
        r#match.path_regex = None;
    }
    if r#match.path_prefix.is_some() || r#match.path_regex.is_some() {
        r#match.path = None;
    }
    r#match.check().is_ok().then_some(r#match)
}
