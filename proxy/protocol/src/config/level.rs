//! Config levels: which fields each release can read, and how a config is lowered for an older one.
//!
//! A proxy rejects a whole config that has one unknown setting, and responds with 503 for a route
//! or pool that has an unknown field. So each release that adds a field raises
//! [`ConfigLevel::CURRENT`], and defines here how the field is lowered. Most fields are simply
//! dropped. If a field restricts which clients a rule serves, lowering must make the rule
//! unavailable instead.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::mem::take;

use elf::ElfStream;
use elf::endian::AnyEndian;
use serde::{Deserialize, Serialize};

use super::{
    Certificate, Config, ListenerProtocol, LoadBalancing, MetricDetail, Pool, PrivateKey,
    ProxyHeaders, Route, RouteProtocol, Rule, Satisfy,
};

/// Why a rule responds with 503 once it has been lowered.
const TOO_OLD: &str = "the rule has a policy that this release of the proxy cannot enforce";
/// The host of a route whose listeners have been removed. With no listener and no host, it would
/// match every request.
const NOBODYS_HOST: &str = "withheld.invalid";

/// How much of the config's format a release knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConfigLevel(pub u8);

impl ConfigLevel {
    /// Release 0.1.0, which does not report a level.
    pub const FIRST: Self = Self(1);
    /// Release 0.2.0.
    pub const SECOND: Self = Self(2);
    pub const CURRENT: Self = Self::SECOND;

    /// Reads the level of a proxy binary without running it. The level is one byte in an ELF
    /// section.
    pub fn of_binary(binary: File) -> Self {
        let read = || {
            let mut elf = ElfStream::<AnyEndian, _>::open_stream(binary).ok()?;
            let section = *elf.section_header_by_name(".rota.config_level").ok()??;
            elf.section_data(&section).ok()?.0.first().copied()
        };
        read().map_or(Self::FIRST, Self)
    }
}

impl Default for ConfigLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for ConfigLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The names of the fields that lowering removed from a config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Withheld(BTreeSet<&'static str>);

impl Withheld {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns `was_set`.
    fn record(&mut self, field: &'static str, was_set: bool) -> bool {
        if was_set {
            self.0.insert(field);
        }
        was_set
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().copied()).join(", "))
    }
}

/// A part of a config that can be made readable for an older release.
pub trait Lower {
    /// Removes the fields that `level` does not know, and records them in `withheld`.
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld);
}

impl Lower for Config {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND {
            withheld.record(
                "backendAddresses.requireAllow",
                take(&mut self.backend_addresses.require_allow),
            );
            withheld.record(
                "metrics.detail",
                take(&mut self.metrics.detail) != MetricDetail::Route,
            );
            withheld.record("tracing", self.tracing.take().is_some());
            self.listeners.retain(|listener| {
                !withheld.record("Gateways", listener.gateway)
                    && !withheld.record("TCP listeners", listener.protocol == ListenerProtocol::Tcp)
            });
        }
        for certificate in self.certificates.values_mut() {
            certificate.lower(level, withheld);
        }
        for route in &mut self.routes {
            route.lower(level, withheld);
        }
        for pool in self.pools.values_mut() {
            pool.lower(level, withheld);
        }
    }
}

impl Lower for Route {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level >= ConfigLevel::SECOND {
            return;
        }
        if withheld.record("Gateways", self.gateway.is_some()) {
            *self = Self {
                name: take(&mut self.name),
                hosts: vec![NOBODYS_HOST.into()],
                ..Self::default()
            };
            return;
        }
        let mut must_close = false;
        if let Some(tls) = &mut self.tls {
            withheld.record("tls.hsts", take(&mut tls.hsts));
            let clients = tls.client_certificates.take();
            must_close |= withheld.record("tls.clientCertificates", clients.is_some());
        }
        self.send_proxy_protocol = false;
        let protocol = take(&mut self.protocol);
        must_close |= withheld.record("TLS and TCP routes", protocol != RouteProtocol::Http);
        if protocol == RouteProtocol::Tcp {
            self.listeners.clear();
            self.hosts = vec![NOBODYS_HOST.into()];
        }
        self.rules.retain_mut(|rule| {
            // A redirect or a fixed response may be what keeps clients from a path.
            let guards_path = rule.pools.is_empty() && rule.r#match.has_look_around();
            let is_restricted = must_close || guards_path || rule.is_restricted();
            let is_broader = lower_match(rule, withheld);
            let has_lost_restriction = lower_rule(rule, withheld);
            if has_lost_restriction || must_close || is_broader {
                *rule = Rule::unavailable(take(&mut rule.r#match), TOO_OLD);
            }
            // A rule that restricts nothing leaves its requests to the next one that matches.
            is_restricted || has_lost_restriction || !is_broader
        });
    }
}

/// Lowers a match for the first level. Returns whether it has lost a condition.
fn lower_match(rule: &mut Rule, withheld: &mut Withheld) -> bool {
    let r#match = &mut rule.r#match;
    withheld.record("match.mergeSlashes", take(&mut r#match.merge_slashes));
    let has_look_around = r#match.has_look_around();
    if has_look_around {
        r#match.path_regex = Some(".*".into());
    }
    let regexes = r#match
        .headers
        .extract_if(.., |header| header.regex)
        .count();
    withheld.record("look-around in match.pathRegex", has_look_around)
        | withheld.record("match.headers.regex", regexes > 0)
        | withheld.record(
            "match.queryParams",
            !take(&mut r#match.query_params).is_empty(),
        )
        | withheld.record("match.cookies", !take(&mut r#match.cookies).is_empty())
}

/// Lowers the rest of a rule for the first level. Returns whether it has lost a restriction.
fn lower_rule(rule: &mut Rule, withheld: &mut Withheld) -> bool {
    withheld.record("bufferRequestBody", take(&mut rule.buffer_request_body));
    withheld.record(
        "proxyHeaders",
        take(&mut rule.proxy_headers) != ProxyHeaders::Standard,
    );
    withheld.record("skipAccessLog", take(&mut rule.skip_access_log));
    withheld.record("cors", rule.cors.take().is_some());
    withheld.record("affinity", rule.affinity.take().is_some());
    withheld.record("responseRewrite", rule.response_rewrite.take().is_some());
    withheld.record("errorPages", rule.error_pages.take().is_some());
    withheld.record("mirrors", !take(&mut rule.mirrors).is_empty());
    withheld.record("tracing", rule.tracing.take().is_some());
    withheld.record("timeouts", rule.timeouts.take().is_some());
    rule.source_index = None;
    let edited_pools = rule
        .pools
        .iter_mut()
        .filter_map(|it| it.header_rules.take());
    let has_pool_headers = edited_pools.count() > 0;
    rule.satisfy = Satisfy::All;
    let limits = rule.limits.take();
    withheld.record("limits", limits.is_some());
    // Without its header rules, a client could set what the backend trusts, or read what it hides.
    withheld.record(
        "headerRules",
        rule.header_rules.take().is_some() || has_pool_headers,
    ) | withheld.record("unresolved", rule.unresolved.take().is_some())
        | withheld.record("denyClients", !take(&mut rule.deny_clients).is_empty())
        | withheld.record("basicAuth", rule.basic_auth.take().is_some())
        | withheld.record("externalAuth", rule.external_auth.take().is_some())
        | limits.is_some_and(|limits| limits.refuses())
}

impl Lower for Pool {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND
            && let Some(hash_on) = &mut self.load_balancing.hash_on
        {
            withheld.record("hashOn.spread", hash_on.spread.take().is_some());
            if withheld.record("hashOn.key", hash_on.key.is_some()) {
                self.load_balancing = LoadBalancing::default();
            }
        }
        // The server name may be one that other workloads have too.
        if level < ConfigLevel::SECOND
            && let Some(tls) = &mut self.tls
            && withheld.record(
                "tls.subjectAltNames",
                !take(&mut tls.subject_alt_names).is_empty(),
            )
        {
            self.backends.clear();
        }
        if let Some(tls) = &mut self.tls
            && let Some(certificate) = &mut tls.client_certificate
        {
            certificate.lower(level, withheld);
        }
    }
}

/// A certificate that the older release cannot load is emptied, so the handshakes that need it
/// fail.
impl Lower for Certificate {
    fn lower(&mut self, level: ConfigLevel, withheld: &mut Withheld) {
        if level < ConfigLevel::SECOND && self.needs_aws_lc() {
            withheld.record("a certificate's version or type of key", true);
            *self = Self {
                chain: String::new(),
                key: PrivateKey(String::new()),
            };
        }
    }
}
