//! A route: hosts and rules, and the fleets that should serve them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_protocol::config::{self, GatewayPart, Match, RouteProtocol, Rule, check_host};
use rota_protocol::decode::FieldError;

use super::{Certificate, Diagnostic, Kind, Origin};
use crate::resources::{CaRef, UsersRef};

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
    pub protocol: RouteProtocol,
    pub sends_proxy_protocol: bool,
    pub tls: Option<RouteTls>,
    /// A part of a Gateway is served on that Gateway's own address, so its hosts have no owner.
    /// Where one of its backends is missing, only that backend's share of requests fails.
    pub gateway: Option<GatewayPart>,
    /// Each pool that a rule names is a [`Backend`](super::Backend) in the route's namespace.
    pub rules: Arc<[Rule]>,
    /// By the index of a rule with `basic_auth`: the Secret that its users come from.
    pub users: BTreeMap<usize, UsersRef>,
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
#[derive(Default, PartialEq)]
pub struct RouteTls {
    pub certificate: Option<Certificate>,
    /// Whether cleartext requests are redirected to HTTPS.
    pub redirect: bool,
    pub hsts: bool,
    pub clients: Option<Arc<ClientAuth>>,
}

/// What a route asks of its clients' certificates.
#[derive(PartialEq)]
pub struct ClientAuth {
    /// Each with its namespace, which need not be the route's.
    pub cas: Vec<(String, CaRef)>,
    /// Has no CAs yet.
    pub settings: config::ClientCertificates,
}

impl Route {
    /// Makes a part of a Gateway, without listeners, hosts or rules.
    pub fn of_gateway(origin: &Arc<Origin>, name: String, fleet: &str, part: GatewayPart) -> Self {
        Self {
            origin: origin.clone(),
            name,
            parents: [fleet.to_owned()].into(),
            listeners: Arc::default(),
            hosts: Arc::default(),
            single_label_wildcards: false,
            protocol: RouteProtocol::Http,
            sends_proxy_protocol: false,
            tls: None,
            gateway: Some(part),
            rules: Arc::default(),
            users: BTreeMap::new(),
            regex_stand_ins: Box::default(),
            backend_kind: "UpstreamPool",
            // It owns no hosts.
            status_lists_hosts: true,
            error: None,
        }
    }

    pub fn namespace(&self) -> &str {
        &self.origin.key.namespace
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.tls.as_ref()?.certificate.as_ref()
    }

    /// Whether the routes differ only in their rules, and those name the same backends and regexes
    /// and restrict the same requests. Nothing else in a rule concerns other routes. A route with
    /// credentials never counts, since only attaching it fills those in.
    pub fn uses_the_same_as(&self, other: &Self) -> bool {
        let Self {
            origin,
            name,
            parents,
            listeners,
            hosts,
            single_label_wildcards,
            protocol,
            sends_proxy_protocol,
            tls,
            gateway,
            rules: _,
            users,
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
            && (self.protocol, self.sends_proxy_protocol) == (*protocol, *sends_proxy_protocol)
            && self.tls == *tls
            && self.gateway == *gateway
            && self.client_auth().is_none()
            && self.users.is_empty()
            && users.is_empty()
            && self.backend_kind == *backend_kind
            && self.status_lists_hosts == *status_lists_hosts
            && self.error == *error
            && self.backend_names() == other.backend_names()
            && self.regexes().eq(other.regexes())
            && self.restricted_matches().eq(other.restricted_matches())
    }

    /// Whether adding the route can change nothing but its namespace's usage: it claims no host,
    /// and has no certificate, users, restriction or path regex.
    pub fn is_independent(&self) -> bool {
        self.gateway == Some(GatewayPart::Route)
            && self.users.is_empty()
            && self.regexes().next().is_none()
            && self.restricted_rules().next().is_none()
    }

    pub fn client_auth(&self) -> Option<&ClientAuth> {
        self.tls.as_ref()?.clients.as_deref()
    }

    /// Whether it has a restriction that the operator of 0.1.0 ignores. That operator closes an
    /// Ingress with any restriction but a limit, and serves no Gateway.
    pub(super) fn has_new_restrictions(&self) -> bool {
        let has_limits = |rule: &Rule| rule.limits.as_ref().is_some_and(|it| it.refuses());
        match self.origin.kind {
            Kind::ProxyRoute => {}
            Kind::Ingress => return self.rules.iter().any(has_limits),
            _ => return false,
        }
        let is_new = |rule: &Rule| {
            has_limits(rule)
                || rule.basic_auth.is_some()
                || rule.external_auth.is_some()
                || rule.header_rules.is_some()
                || !rule.deny_clients.is_empty()
                || !rule.r#match.cookies.is_empty()
                || !rule.r#match.query_params.is_empty()
                || rule.pools.iter().any(|pool| pool.header_rules.is_some())
                || rule.r#match.headers.iter().any(|header| header.regex)
        };
        self.protocol != RouteProtocol::Http
            || self.client_auth().is_some()
            || self.rules.iter().any(is_new)
    }

    /// Lists the rules that may turn some clients away, or all.
    pub fn restricted_rules(&self) -> impl Iterator<Item = &Rule> {
        let are_all = self.client_auth().is_some();
        self.rules
            .iter()
            .filter(move |rule| are_all || rule.is_restricted())
    }

    fn restricted_matches(&self) -> impl Iterator<Item = &Match> {
        self.restricted_rules().map(|rule| &rule.r#match)
    }

    fn backend_names(&self) -> BTreeSet<&str> {
        let pools = self.rules.iter().flat_map(Rule::pool_names);
        pools.map(|(_, name)| name).collect()
    }

    fn regexes(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| &rule.r#match.path_regex)
    }

    /// Marks the route as invalid, so that its rules respond with 503.
    pub fn invalidate(&mut self, error: &FieldError) {
        let error = Diagnostic::invalid(&self.origin, error);
        self.rules = unavailable_rules(&self.rules, &error.to_string());
        self.error = Some(Box::new(error));
        self.users.clear();
        if let Some(tls) = &mut self.tls {
            tls.clients
                .take_if(|it| it.settings.check_settings().is_err());
        }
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
    Rule::unavailable(r#match, short_reason(reason))
}

/// Cuts a reason that goes into a config.
pub fn short_reason(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(MAX_REASON_LENGTH)]
}

/// Keeps only the broadest of a match's paths, and drops invalid regexes for headers and queries.
/// Returns `None` if the match is still invalid.
pub fn usable_match(original: &Match) -> Option<Match> {
    let mut r#match = original.clone();
    if r#match.path_prefix.is_some() {
        r#match.path_regex = None;
    }
    if r#match.path_prefix.is_some() || r#match.path_regex.is_some() {
        r#match.path = None;
    }
    r#match
        .headers
        .retain(|it| !it.regex || config::check_value_regex(&it.value).is_ok());
    r#match
        .query_params
        .retain(|it| !it.regex || config::check_value_regex(&it.value).is_ok());
    r#match.check().is_ok().then_some(r#match)
}
