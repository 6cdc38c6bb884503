//! One route, compiled for all its hosts and listeners.

use std::sync::Arc;

use rota_protocol::config::{self, Config, GatewayPart, RouteProtocol};
use rustls::sign::CertifiedKey;
use serde_json::value::RawValue;
use tracing::{debug, warn};

use super::mentions::{Mention, MentionId, Mentions};
use crate::exchange::rules::gateway::GatewayListener;
use crate::exchange::rules::rule::Rule;
use crate::filter::email_script_rule;
use crate::net::tls::Certificates;
use crate::policy::client_certificate::CertificateCheck;
use crate::routing::{FallThrough, RouteRules};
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
    /// Set if the route stands for a listener of a Gateway.
    pub gateway_listener: Option<Arc<GatewayListener>>,
    pub mentions: Box<[MentionId]>,
    /// Sorted.
    hosts: Box<[String]>,
    pub listeners: Box<[String]>,
    protocol: RouteProtocol,
    is_of_gateway: bool,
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
        let gateway_ports = route.listeners.iter().filter(|_| route.gateway.is_some());
        let mentioned = hosts_of(&route.hosts)
            .map(Mention::Host)
            .chain([Mention::Name(&route.name)])
            .chain(pools.map(|(_, name)| Mention::Pool(name)))
            .chain(certificate.map(Mention::Certificate))
            .chain(gateway_ports.map(|name| Mention::GatewayPort(name)))
            .chain(problem.as_ref().map(|_| Mention::Problem));
        let certificate = context.certificates.get(certificate);
        let certificates = certificate_check(&route);
        let gateway_listener = (route.gateway == Some(GatewayPart::Listener)).then(|| {
            let lacks_certificate = route.tls.is_some() && certificate.is_none();
            Arc::new(GatewayListener {
                protocol: route.protocol,
                fall_through: FallThrough::as_far_as(route.hosts.first().map(String::as_str)),
                certificates: certificates.clone().unwrap_or_default(),
                is_usable: problem.is_none() && certificates.is_ok() && !lacks_certificate,
            })
        });
        Self {
            text,
            name: metrics.name.clone(),
            rules: match certificates {
                Ok(check) => compile_rules(&route, check, &metrics, context.pools),
                Err(why) => compile_rules(&closed(&route, &why), None, &metrics, context.pools),
            },
            certificate,
            gateway_listener,
            mentions: mentioned.map(|mention| mentions.id(mention)).collect(),
            hosts: route.hosts.into(),
            listeners: route.listeners.into(),
            protocol: route.protocol,
            is_of_gateway: route.gateway.is_some(),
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
        listener.takes(self.protocol, self.is_of_gateway)
            && (self.listeners.is_empty() || self.listeners.contains(&listener.name))
    }
}

fn hosts_of(hosts: &[String]) -> impl Iterator<Item = Option<&str>> {
    let named = hosts.iter().map(|host| Some(host.as_str()));
    named.chain(hosts.is_empty().then_some(None))
}

fn certificate_check(route: &config::Route) -> Result<Option<Arc<CertificateCheck>>, String> {
    let settings = route
        .tls
        .as_ref()
        .and_then(|tls| tls.client_certificates.as_deref());
    let check = settings.map(|settings| CertificateCheck::new(settings).map(Arc::new));
    check.transpose().inspect_err(|why| {
        warn!(
            route = route.name,
            "cannot check client certificates, so the route answers 503: {why}"
        );
    })
}

/// Returns the route with rules that respond with 503.
fn closed(route: &config::Route, why: &str) -> config::Route {
    let close = |rule: &config::Rule| config::Rule::unavailable(rule.r#match.clone(), why);
    config::Route {
        rules: route.rules.iter().map(close).collect(),
        tls: None,
        ..route.clone()
    }
}

fn compile_rules(
    route: &config::Route,
    certificates: Option<Arc<CertificateCheck>>,
    metrics: &Arc<RouteMetrics>,
    pools: &Registry,
) -> RouteRules<Rule> {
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
