//! One route, compiled for all its hosts and listeners.

use std::sync::Arc;

use rota_protocol::config::{self, Config, RouteProtocol};
use rustls::sign::CertifiedKey;
use serde_json::value::RawValue;
use tracing::{debug, warn};

use super::mentions::{Mention, MentionId, Mentions};
use crate::exchange::rules::rule::Rule;
use crate::filter::email_script_rule;
use crate::net::tls::Certificates;
use crate::policy::client_certificate::CertificateCheck;
use crate::routing::RouteRules;
use crate::telemetry::metrics::RouteMetrics;
use crate::upstream::pool::Registry;

/// The parts of a config that routes refer to.
#[derive(Clone, Copy)]
pub struct RouteContext<'a> {
    /// Has the listeners, and the names of the certificates.
    pub settings: &'a Config,
    pub pools: &'a Registry,
    pub certificates: &'a Certificates,
}

pub struct CompiledRoute {
    pub text: Box<RawValue>,
    pub name: Arc<str>,
    pub rules: RouteRules<Rule>,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub mentions: Box<[MentionId]>,
    /// Sorted.
    hosts: Box<[String]>,
    listeners: Box<[String]>,
    protocol: RouteProtocol,
}

impl CompiledRoute {
    /// Compiles the route that is at `position` in the config. `metrics_of` takes its name.
    pub fn new(
        text: Box<RawValue>,
        position: usize,
        context: RouteContext,
        mentions: &Mentions,
        metrics_of: impl FnOnce(&str) -> Arc<RouteMetrics>,
    ) -> Self {
        let mut regexes = Vec::new();
        let keep_regexes = |route: &config::Route| {
            regexes.extend(
                route
                    .rules
                    .iter()
                    .filter_map(|rule| rule.r#match.compiled_regex()),
            );
        };
        let has_pool = |name: &str| context.pools.get(name).is_some();
        let (mut route, problem) =
            context
                .settings
                .read_route_lenient(&text, position, &has_pool, keep_regexes);
        debug!(route = route.name, "compiling a route");
        if let Some(problem) = &problem {
            warn!("this release cannot serve a part of the config, which answers 503: {problem}");
        }
        route.hosts.sort_unstable();
        let metrics = metrics_of(&route.name);
        let certificate = route
            .tls
            .as_ref()
            .and_then(|tls| tls.certificate.as_deref());
        let pools = route.rules.iter().flat_map(config::Rule::pool_names);
        let mentioned = hosts_of(&route.hosts)
            .map(Mention::Host)
            .chain([Mention::Name(&route.name)])
            .chain(pools.map(|(_, name)| Mention::Pool(name)))
            .chain(certificate.map(Mention::Certificate))
            .chain(problem.map(|_| Mention::Problem));
        Self {
            text,
            name: metrics.name.clone(),
            rules: compile_rules(&route, &metrics, context.pools),
            certificate: context.certificates.get(certificate),
            mentions: mentioned.map(|mention| mentions.id(mention)).collect(),
            hosts: route.hosts.into(),
            listeners: route.listeners.into(),
            protocol: route.protocol,
        }
    }

    /// Returns the route's hosts, or a single `None` if it names no host.
    pub fn hosts(&self) -> impl Iterator<Item = Option<&str>> {
        hosts_of(&self.hosts)
    }

    pub fn has_host(&self, host: Option<&str>) -> bool {
        match host {
            Some(host) => self
                .hosts
                .binary_search_by_key(&host, String::as_str)
                .is_ok(),
            None => self.hosts.is_empty(),
        }
    }

    pub fn is_attached_to(&self, listener: &config::Listener) -> bool {
        listener.takes(self.protocol)
            && (self.listeners.is_empty() || self.listeners.contains(&listener.name))
    }
}

fn hosts_of(hosts: &[String]) -> impl Iterator<Item = Option<&str>> {
    let named = hosts.iter().map(|host| Some(host.as_str()));
    named.chain(hosts.is_empty().then_some(None))
}

fn compile_rules(
    route: &config::Route,
    metrics: &Arc<RouteMetrics>,
    pools: &Registry,
) -> RouteRules<Rule> {
    let clients = route
        .tls
        .as_ref()
        .and_then(|tls| tls.client_certificates.as_deref());
    let certificates = match clients.map(CertificateCheck::new).transpose() {
        Ok(check) => check.map(Arc::new),
        Err(why) => {
            warn!(
                route = route.name,
                "cannot check client certificates, so the route answers 503: {why}"
            );
            let close = |rule: &config::Rule| config::Rule {
                r#match: rule.r#match.clone(),
                unavailable: Some(why.clone()),
                ..config::Rule::default()
            };
            let rules = route.rules.iter().map(close).collect();
            return compile_rules(
                &config::Route {
                    rules,
                    tls: None,
                    ..route.clone()
                },
                metrics,
                pools,
            );
        }
    };
    // A route that hides email addresses also serves the script that shows them again.
    let hides_emails = |rule: &config::Rule| {
        rule.html
            .as_ref()
            .is_some_and(|html| html.obfuscate_emails && !html.dry_run)
    };
    let script = route
        .rules
        .iter()
        .position(hides_emails)
        .map(|index| (index, email_script_rule()));
    let rules = route
        .rules
        .iter()
        .enumerate()
        .chain(script.iter().map(|(index, rule)| (*index, rule)))
        .map(|rule| {
            (
                &rule.1.r#match,
                Rule::new(route, rule, certificates.as_ref(), metrics, pools),
            )
        });
    let mut rules = RouteRules::new(route.single_label_wildcards, rules);
    rules.concerns_connections = certificates.is_some() || route.protocol != RouteProtocol::Http;
    rules
}
